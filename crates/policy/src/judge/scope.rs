//! What the judged action may touch: the standing grant, narrowed by the request, plus what its effects need.

use super::Judge;
use crate::config::Authority;
use crate::decision::{Mode, Scope, Verdict};
use crate::grant::{PathGrant, Rights};
use crate::request::{Action, SideEffect};
use crate::rule::Via;

impl Judge<'_> {
    pub(super) fn scope(&self, verdict: Verdict) -> Scope {
        let (policy, request) = (self.policy, self.request);
        if let Some(declared) = self.declared.clone() {
            return Scope { boundary: self.demands.least, ..declared };
        }
        let runs = match &request.action {
            Action::Argv(_) | Action::Shell(_) => true,
            Action::Tool { name, .. } => crate::tool::Tool::named(name) == Some(crate::tool::Tool::Bash),
            _ => false,
        };
        let (mut network, mut access) = Default::default();
        if runs {
            (network, access) = self.access(verdict == Verdict::Ask || request.influenced_by.is_empty());
        } else {
            self.add_named(&mut network);
        }
        Scope {
            workspace: policy.workspace.clone(),
            paths: if runs { self.command_paths() } else { self.paths.clone() },
            network,
            access,
            env: policy.env.iter().filter(|_| runs).map(|name| name.value.clone()).collect(),
            limits: policy.limits,
            boundary: self.demands.least,
        }
    }

    fn command_paths(&self) -> Vec<PathGrant> {
        let (policy, request) = (self.policy, self.request);
        let promised = request.side_effect == Some(SideEffect::ReadOnly);
        let frozen = promised || self.mode() == Mode::Plan;
        let kept = |wanted: bool| if wanted && !frozen { Rights::all() } else { Rights::READ };
        let standing = kept(self.changes && request.paths.is_empty());

        // Named, an entry under `delete` would reach the protected files beneath it.
        let protects = |path| policy.protection(Rights::DELETE, path, Via::Command).is_some();
        let mut paths: Vec<_> =
            policy.roots.iter().map(|root| PathGrant { path: root.clone(), rights: standing, named: false }).collect();
        for entry in &policy.paths {
            let PathGrant { path, rights, named } = &entry.value;
            let typed = entry.by == Authority::Typed;
            // An ask rule outranks an entry in a file, so the entry must not lift it.
            let asked = || {
                policy
                    .ask
                    .above(path, self.actor)
                    .any(|(_, matcher)| matcher.root(path, *rights, Via::Command, true).is_some())
            };
            paths.push(PathGrant {
                path: path.clone(),
                rights: *rights & if typed { kept(true) } else { standing },
                named: typed || (*named && !asked() && (*rights != Rights::DELETE || protects(path))),
            });
        }
        let declared: Vec<_> =
            request.paths.iter().map(|path| self.host.resolve(&self.absolute(path), true).path).collect();
        for path in &declared {
            let held = if policy.is_inside(path) { Rights::all() } else { policy.listed_rights(path) };
            paths.push(PathGrant { path: path.clone(), rights: held & kept(self.changes), named: false });
        }
        for needed in &self.paths {
            let claimed =
                declared.is_empty() || declared.iter().any(|path| crate::grant::beneath(&needed.path, path).is_some());
            let rights = if claimed && !promised { needed.rights } else { needed.rights & Rights::READ };
            paths.push(PathGrant { rights, ..needed.clone() });
        }
        paths.retain(|grant| !grant.rights.is_empty());
        paths.dedup();
        paths
    }
}

//! Keeps the scope of a run inside another within the outer one's grant.

use super::{Grant, PathGrant, Rights, beneath};
use crate::access::Access;
use crate::decision::Scope;
use crate::origin::OriginGrant;

fn common<T: Clone + PartialEq>(inner: &[T], outer: &[T]) -> Vec<T> {
    inner.iter().filter(|item| outer.contains(item)).cloned().collect()
}

fn either<T: Clone + PartialEq>(inner: &[T], outer: &[T]) -> Vec<T> {
    inner.iter().filter(|item| !outer.contains(item)).chain(outer).cloned().collect()
}

impl Scope {
    /// What both this and `outer` allow. The outer grant's rules must be enforced as well.
    #[must_use]
    pub fn within(self, outer: &Grant) -> Self {
        let pairs = self.paths.iter().flat_map(|inner| outer.paths.iter().map(move |outer| (inner, outer)));
        let mut paths: Vec<PathGrant> = Vec::new();
        for shared in pairs.filter_map(|(inner, outer)| shared_path(inner, outer)) {
            if !paths.contains(&shared) {
                paths.push(shared);
            }
        }
        let is_online = self.access.is_online() && outer.access.is_online();
        let origins = self.network.iter().filter(|_| is_online);
        Self {
            paths,
            network: origins.filter_map(|inner| shared_origin(inner, &outer.network)).collect(),
            access: shared_access(&self.access, &outer.access),
            env: common(&self.env, &outer.env),
            limits: self.limits.tightened(outer.limits),
            boundary: self.boundary.max(Some(outer.boundary)),
            workspace: self.workspace,
        }
    }
}

fn shared_path(inner: &PathGrant, outer: &PathGrant) -> Option<PathGrant> {
    let rights = Some(inner.rights & outer.rights).filter(|rights| *rights != Rights::empty())?;
    // Naming a path lifts its protection, so only the outer grant can.
    match (beneath(&outer.path, &inner.path), beneath(&inner.path, &outer.path)) {
        (Some(_), _) => Some(PathGrant { path: outer.path.clone(), rights, named: inner.named && outer.named }),
        (_, Some(_)) => Some(PathGrant { path: inner.path.clone(), rights, named: false }),
        _ => None,
    }
    // Leave to delete alone covers the protected files beneath, which leave to do more does not.
    .map(|shared| PathGrant {
        named: shared.named && (rights & Rights::CHANGE != Rights::DELETE || rights == outer.rights),
        ..shared
    })
}

fn shared_origin(inner: &OriginGrant, outer: &[OriginGrant]) -> Option<OriginGrant> {
    let is_single = inner.origin == inner.origin.origin().clone().into();
    let holds = |outer: &&OriginGrant| {
        outer.origin == inner.origin || (is_single && outer.origin.matches(inner.origin.origin()))
    };
    let private = outer.iter().filter(holds).map(|outer| outer.private).max()?;
    Some(OriginGrant { origin: inner.origin.clone(), private: private && inner.private })
}

fn shared_access(inner: &Access, outer: &Access) -> Access {
    Access {
        reach: inner.reach.min(outer.reach),
        closed_by: outer.closed_by.clone().or(inner.closed_by.clone()),
        packages: inner.packages && outer.packages,
        named: either(&inner.named, &outer.named),
        read_only: either(&inner.read_only, &outer.read_only),
        changes: common(&inner.changes, &outer.changes),
        pushes: common(&inner.pushes, &outer.pushes),
        changes_packages: inner.changes_packages && outer.changes_packages,
        // An entry allows what it fits, so more of them would allow more.
        http: outer.http.clone(),
        urls: either(&inner.urls, &outer.urls),
        host_ports: common(&inner.host_ports, &outer.host_ports),
        sockets: common(&inner.sockets, &outer.sockets),
        // The outer run has the host's ports.
        publish: Vec::new(),
        publishes_at_once: false,
        secrets: common(&inner.secrets, &outer.secrets),
        revealed: common(&inner.revealed, &outer.revealed),
        signer: inner.signer.clone().filter(|_| inner.signer == outer.signer),
        host_command: None,
    }
}

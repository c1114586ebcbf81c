//! The order of judgement, for one use of a path.

use std::path::Path;

use toprope_shell::Access;

use super::{Protection, Touch};
use crate::config::Authority;
use crate::config::file::Unlisted;
use crate::decision::{Mode, Verdict};
use crate::grant::{Rights, beneath};
use crate::host::{Ambient, Kind};
use crate::judge::Judge;
use crate::judge::command::Cover;
use crate::judge::consequence::settled;
use crate::judge::ruling::{Ruling, Weight};
use crate::rule::{RuleSet, Via, quoted};

impl<'a> Judge<'a> {
    /// Step 1.
    pub(super) fn hard(&self, touch: &Touch<'_>) -> Option<Ruling> {
        let policy = self.policy;
        let sweeping = touch.takes_all() || (touch.usage.recursive && touch.access == Access::Delete && !touch.inside);
        if sweeping
            && !touch.usage.fills
            && touch.changes()
            && touch.kind == Kind::Directory
            && policy.is_foundation(touch.path)
        {
            return Some(Ruling::hard("hard:machine", "it could wreck the machine"));
        }
        // A sandbox hides the stores in a directory that it shows. Nothing hides them from a tool outside it.
        let exposed = touch.takes_all() && (touch.access == Access::Delete || touch.usage.via != Via::Command);
        let beneath = || exposed.then(|| policy.holds_sealed(touch.path, touch.changes())).flatten();
        policy
            .hard_boundary(touch.written, touch.path, touch.needed)
            .or_else(beneath)
            .map(|(rule, why)| Ruling::hard(rule, why))
    }

    /// Steps 2 and 3. A link is held to the rules of both its name and its target.
    pub(super) fn path_restriction(&self, touch: &Touch<'_>) -> Option<Ruling> {
        let Touch { path, needed, usage, inside, .. } = *touch;
        let find = |set: &'a RuleSet| {
            let name = (set.has_paths() && touch.written.as_os_str() != path.as_os_str())
                .then(|| crate::grant::normalised(touch.written));
            let by_pattern = [Some(path), name.as_deref()].into_iter().flatten().find_map(|path| {
                set.above(path, self.actor).find_map(|(rule, matcher)| {
                    let root = matcher.root(path, needed, usage.via, inside)?;
                    (rule.verdict == Verdict::Deny || !self.is_typed(path, root, needed)).then_some(rule)
                })
            });
            let named = !usage.guess && !usage.partial;
            by_pattern.or_else(|| named.then(|| set.file_tool(needed, usage.via, self.actor)).flatten())
        };
        find(&self.policy.deny).or_else(|| find(&self.policy.ask)).map(Ruling::rule)
    }

    pub(super) fn protection(&self, touch: &Touch<'_>) -> Option<Protection> {
        let Touch { path, needed, usage, .. } = *touch;
        if let Some((what, root)) = touch.changes().then(|| self.policy.protection(needed, path, usage.via)).flatten() {
            let why = format!("it is protected ({what}), because programs outside the sandbox act on it");
            return Some(Protection { rule: "protected", why, root });
        }
        // A command reads a masked copy, which needs no approval.
        let exposed = usage.via != Via::Command || (touch.changes() && touch.inside);
        (exposed && touch.kind == Kind::File && self.host.is_secret_file(path)).then(|| Protection {
            rule: "secret-file",
            why: if usage.via == Via::Command {
                "it holds secrets, which the command could then read"
            } else {
                "it holds secrets"
            }
            .into(),
            root: path.to_owned(),
        })
    }

    /// Whether the person who typed the command line named this path, no higher than `root`.
    fn is_typed(&self, path: &Path, root: &Path, needed: Rights) -> bool {
        let mut typed = self.policy.listing(path).filter(|entry| entry.by == Authority::Typed);
        typed.any(|entry| entry.value.rights.contains(needed) && beneath(&entry.value.path, root).is_some())
    }

    pub(super) fn is_plan(&self, touch: &Touch<'_>) -> bool {
        let Some(plans) = self.policy.plans.value.as_ref().filter(|_| self.mode() == Mode::Plan && touch.changes())
        else {
            return false;
        };
        let is_markdown = touch.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
        let its_directory =
            touch.path == plans && touch.usage.access == Access::Create && touch.usage.via == Via::Command;
        let a_plan = is_markdown && touch.kind != Kind::Directory && beneath(touch.path, plans).is_some();
        (its_directory || a_plan) && self.policy.protection(touch.needed, touch.path, touch.usage.via).is_none()
    }

    /// Steps 4 and 5. Where there is a `root`, only a grant that is no higher counts.
    fn granted(&self, touch: &Touch<'_>, root: Option<&Path>) -> Option<Ruling> {
        let Touch { path, needed, usage, inside, .. } = *touch;
        let policy = self.policy;
        let names = |granted: &Path| root.is_none_or(|root| beneath(granted, root).is_some());
        let open = inside || !policy.outside.is_final();
        let held =
            || self.session.permits.iter().find(|held| held.covers_path(touch.operation(), path).is_some_and(names));
        let listed = || {
            let entry =
                policy.listing(path).find(|entry| entry.value.rights.contains(needed) && names(&entry.value.path))?;
            Some(Ruling::set(Verdict::Allow, "filesystem", "the path is granted", entry))
        };
        let ruled = || {
            let mut rules = policy.allow.above(path, self.actor).filter(|(rule, _)| open || rule.managed);
            rules.find(|(_, matcher)| {
                matcher.root(path, needed, usage.via, inside).is_some() && names(matcher.pattern.base())
            })
        };
        // With no pattern, a rule for a writing tool covers only the workspace.
        let bare = || {
            policy
                .allow
                .file_tool(needed, usage.via, self.actor)
                .filter(|rule| root.is_none() && (inside || (!touch.changes() && (open || rule.managed))))
        };
        open.then(held)
            .flatten()
            .map(|held| Ruling::permit(held))
            .or_else(listed)
            .or_else(|| ruled().map(|(rule, _)| rule).or_else(bare).map(Ruling::rule))
    }

    /// Steps 4 to 7.
    pub(super) fn ordinary(
        &self,
        touch: &Touch<'_>,
        protection: Option<&Protection>,
        cover: Option<&Cover<'_>>,
    ) -> Ruling {
        let Touch { path, usage, inside, .. } = *touch;
        let policy = self.policy;
        let option = || {
            format!("pass {} {}", if touch.changes() { "--write" } else { "--read" }, quoted([path.to_string_lossy()]))
        };
        let is_private = touch.private;
        let shut = || {
            let outside = &policy.outside;
            let ruling =
                || Ruling::set(Verdict::Deny, "filesystem.outside", "paths beyond every grant are denied", outside);
            (!inside && outside.value == Unlisted::Deny)
                .then(|| ruling().remedy(|| "list the path under [filesystem]".into()))
        };

        if let Some(Protection { rule, why, root }) = protection.filter(|_| !is_private) {
            let reachable = inside || self.granted(touch, None).is_some();
            let ask = || Ruling::builtin(Verdict::Ask, rule, why.clone()).weighing(Weight::Consequence).remedy(option);
            // Naming a secret file also reveals it, which a dry run would not take back.
            let rehearsed = || self.rehearsal().filter(|_| inside && *rule == "protected");
            return self
                .granted(touch, Some(root))
                .or_else(|| shut().filter(|_| !reachable))
                .or_else(rehearsed)
                .unwrap_or_else(ask);
        }
        if touch.access == Access::Delete
            && !usage.partial
            && policy.is_vital(path)
            && (usage.recursive || touch.kind == Kind::File)
        {
            let spelt = cover.filter(|cover| cover.pattern.is_some_and(|pattern| pattern.is_exact()));
            let ruling = shut()
                .or_else(|| settled(spelt))
                .or_else(|| self.rehearsal().filter(|_| inside))
                .unwrap_or_else(|| self.by_mode("it deletes the workspace or its history"));
            return Ruling { can_remember: false, ..ruling };
        }
        if inside && !touch.changes() {
            return Ruling::routine("workspace", "it is in the workspace");
        }
        if let Some(ruling) = self.granted(touch, None) {
            return ruling;
        }
        if inside || (is_private && touch.changes()) {
            let by_command = cover.filter(|cover| {
                !usage.redirect || is_private || cover.pattern.is_none_or(|pattern| pattern.is_compound())
            });
            return by_command.map_or_else(|| self.contained().remedy(option), |cover| cover.ruling.clone());
        }
        if !touch.changes() && (is_private || self.is_public(touch)) {
            return Ruling::routine("system", "every sandbox has it");
        }
        let spelt =
            cover.filter(|cover| usage.implied || cover.pattern.is_some_and(|pattern| pattern.names(touch.written)));
        shut()
            .or_else(|| settled(spelt))
            .unwrap_or_else(|| self.by_mode("it is beyond the workspace and every grant").remedy(option))
    }

    /// Whether reading it gives away nothing that a sandbox would not show.
    pub(super) fn is_public(&self, touch: &Touch<'_>) -> bool {
        let under = |dirs: &[&str]| dirs.iter().any(|dir| beneath(touch.path, Path::new(dir)).is_some());
        if touch.usage.via != Via::Command {
            // A sandbox filters /etc, and has its own /proc and /dev.
            let whole = matches!(self.host.ambient(touch.path), Some(Ambient::ReadOnly | Ambient::Cache));
            return whole && !under(&["/etc", "/sys", "/usr/etc", "/usr/local/etc"]);
        }
        let top = touch.path == Path::new("/") && !touch.usage.recursive;
        top || under(&["/proc", "/dev"]) || self.host.ambient(touch.path).is_some()
    }
}

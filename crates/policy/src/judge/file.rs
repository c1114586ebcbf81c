//! Judges uses of files, by where their paths really lead.

use std::path::{Path, PathBuf};

use toprope_shell::{Access, FileEffect, Target};

use super::Judge;
use super::command::{Cover, Step};
use super::consequence::settled;
use super::ruling::{Ruling, Weight, label};
use crate::config::Authority;
use crate::config::file::Unlisted;
use crate::decision::{EffectKind, Mode, Undo, Verdict};
use crate::grant::{PathGrant, Rights, beneath, protected};
use crate::host::{Ambient, Kind, Resolved};
use crate::permit::{Operation, Permit};
use crate::rule::{RuleSet, Via, quoted};

/// How a path is used.
#[derive(Debug, Clone, Copy)]
pub(super) struct Use {
    pub access: Access,
    pub via: Via,
    /// What is beneath a directory is touched too.
    pub recursive: bool,
    /// Some of what is beneath the path is touched, and not the path itself.
    pub partial: bool,
    /// It is only a guess, so it counts only against a hard boundary or a rule.
    pub guess: bool,
    /// It needs the very right that it names, whether or not the file exists.
    pub exact: bool,
    /// The shell opens it, so a rule for the program does not cover it.
    pub redirect: bool,
    /// The program picks it, so a rule for the program covers it anywhere.
    pub implied: bool,
}

impl Use {
    pub fn new(access: Access, via: Via) -> Self {
        Self {
            access,
            via,
            recursive: false,
            partial: false,
            guess: false,
            exact: false,
            redirect: false,
            implied: false,
        }
    }
}

/// Why a path is open only to a grant that names it.
struct Protection {
    rule: &'static str,
    why: String,
    /// The protected file or directory.
    root: PathBuf,
}

/// One use of one resolved path.
struct Touch<'t> {
    written: &'t Path,
    path: &'t Path,
    kind: Kind,
    usage: Use,
    access: Access,
    needed: Rights,
    inside: bool,
}

impl Touch<'_> {
    fn changes(&self) -> bool {
        self.access != Access::Read
    }

    fn takes_all(&self) -> bool {
        self.usage.recursive && !self.usage.partial && self.kind == Kind::Directory
    }

    fn operation(&self) -> Operation {
        [Operation::Read, Operation::Create, Operation::Append, Operation::Write, Operation::Delete]
            [self.access as usize]
    }

    fn effect(&self) -> EffectKind {
        [EffectKind::Read, EffectKind::Create, EffectKind::Append, EffectKind::Write, EffectKind::Delete]
            [self.access as usize]
    }

    /// What the sandbox must permit for this use to work.
    fn rights(&self) -> Rights {
        let missing = if self.kind == Kind::Missing { Rights::CREATE } else { Rights::empty() };
        match self.usage.access {
            Access::Read => Rights::READ,
            Access::Write if self.kind == Kind::Directory && self.usage.via == Via::Command => Rights::all(),
            Access::Write => Rights::all() - Rights::DELETE,
            Access::Delete => Rights::READ | Rights::DELETE,
            Access::Create | Access::Append => self.needed | missing,
        }
    }
}

impl<'a> Judge<'a> {
    pub(super) fn file_effect(&mut self, effect: &FileEffect, step: &Step<'a, '_>) {
        let cover = step.cover.as_ref();
        let usage = Use {
            recursive: effect.recursive,
            guess: !effect.certain,
            redirect: effect.redirect,
            ..Use::new(effect.access, Via::Command)
        };
        match &effect.target {
            Target::Path(path) => self.file(path, usage, cover),
            Target::Within(dir) => self.file(dir, Use { partial: true, ..usage }, cover),
            Target::Glob { base, pattern } => {
                let everything = usage.recursive
                    && usage.access == Access::Delete
                    && matches!(pattern.trim_end_matches('/'), "*" | "**");
                self.file(base, Use { partial: !everything, ..usage }, cover);
                let policy = self.policy;
                if usage.access != Access::Read
                    || !policy.is_inside(base)
                    || policy.deny.has_paths()
                    || policy.ask.has_paths()
                {
                    // The base stands for the matches, except those that a boundary, a rule or protection singles out.
                    for path in self.host.expand(base, pattern) {
                        self.file(&path, Use { guess: true, ..usage }, cover);
                    }
                }
            }
            Target::Unknown(_) => {}
        }
    }

    /// Judges one use of an absolute path.
    pub(super) fn file(&mut self, written: &Path, usage: Use, cover: Option<&Cover<'_>>) {
        let follow =
            usage.access != Access::Delete || usage.partial || written.as_os_str().as_encoded_bytes().ends_with(b"/");
        let Resolved { path, kind } = self.host.resolve(written, follow);
        let access = match (usage.access, kind) {
            (Access::Write, Kind::Missing) if !usage.exact && !usage.partial => Access::Create,
            (Access::Create, Kind::File) if usage.via != Via::Command => Access::Write,
            (access, _) => access,
        };
        let needed = [Rights::READ, Rights::CREATE, Rights::APPEND, Rights::WRITE, Rights::DELETE][access as usize];
        let touch = Touch { written, path: &path, kind, usage, access, needed, inside: self.policy.is_inside(&path) };

        let restriction = self.hard(&touch).or_else(|| self.path_restriction(&touch));
        let protection = self.protection(&touch);
        if usage.guess && restriction.is_none() && protection.is_none() {
            return;
        }
        let is_plan = self.is_plan(&touch);
        let ordinary = if is_plan {
            Ruling::routine("plan-directory", "plans may be written here")
        } else {
            self.ordinary(&touch, protection.as_ref(), cover)
        };
        let special = restriction.is_some() || protection.is_some();
        let ruling = restriction.filter(|found| found.verdict >= ordinary.verdict).unwrap_or(ordinary);
        if touch.takes_all() && touch.changes() && ruling.verdict != Verdict::Deny {
            self.contents(&touch, cover);
        }
        self.extend_grant(&touch, special, is_plan);

        let target = path.to_string_lossy().into_owned();
        let details = |_: &Self| {
            let reach = match (touch.kind, touch.usage.partial && touch.changes()) {
                (Kind::Directory, true) => " (files in it)",
                (Kind::Directory, false) => " and everything in it",
                _ => "",
            };
            let consequence = format!("{}{reach}", label(touch.effect(), &path.to_string_lossy()));
            let undo = match (touch.changes(), usage.via) {
                (false, _) => Undo::NotNeeded,
                (true, Via::Command) => Undo::Covered,
                (true, _) => Undo::Impossible,
            };
            let operation = if usage.access == Access::Write { Operation::Write } else { touch.operation() };
            (consequence, undo, path.to_str().map(|target| Permit { operation, target: target.to_owned() }))
        };
        if is_plan {
            self.record_in_any_mode(touch.effect(), target, true, ruling, details);
        } else {
            self.record(touch.effect(), target, touch.changes(), ruling, details);
        }
    }

    /// Step 1.
    fn hard(&self, touch: &Touch<'_>) -> Option<Ruling> {
        let policy = self.policy;
        let sweeping = touch.takes_all() || (touch.usage.recursive && touch.access == Access::Delete && !touch.inside);
        if sweeping && touch.changes() && touch.kind == Kind::Directory && policy.is_foundation(touch.path) {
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
    fn path_restriction(&self, touch: &Touch<'_>) -> Option<Ruling> {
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

    fn protection(&self, touch: &Touch<'_>) -> Option<Protection> {
        let Touch { path, needed, usage, .. } = *touch;
        if let Some((what, root)) = touch.changes().then(|| self.policy.protection(needed, path, usage.via)).flatten() {
            let why = format!("it is protected ({what}), because programs outside the sandbox act on it");
            return Some(Protection { rule: "protected", why, root });
        }
        // A command reads a masked copy, which needs no approval.
        let exposed = usage.via != Via::Command || (touch.changes() && touch.inside);
        (exposed && touch.kind == Kind::File && self.host.is_secret_file(path)).then(|| Protection {
            rule: "secret-file",
            why: "it holds secrets".into(),
            root: path.to_owned(),
        })
    }

    /// Whether the person who typed the command line named this path, no higher than `root`.
    fn is_typed(&self, path: &Path, root: &Path, needed: Rights) -> bool {
        let mut typed = self.policy.listing(path).filter(|entry| entry.by == Authority::Typed);
        typed.any(|entry| entry.value.rights.contains(needed) && beneath(&entry.value.path, root).is_some())
    }

    fn is_plan(&self, touch: &Touch<'_>) -> bool {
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
    fn ordinary(&self, touch: &Touch<'_>, protection: Option<&Protection>, cover: Option<&Cover<'_>>) -> Ruling {
        let Touch { path, usage, inside, .. } = *touch;
        let policy = self.policy;
        let option = || {
            format!("pass {} {}", if touch.changes() { "--write" } else { "--read" }, quoted([path.to_string_lossy()]))
        };
        let contained = usage.via == Via::Command;
        let is_private =
            !inside && contained && (policy.is_scratch(path) || self.host.ambient(path) == Some(Ambient::Cache));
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
            return self.granted(touch, Some(root)).or_else(|| shut().filter(|_| !reachable)).unwrap_or_else(ask);
        }
        if touch.access == Access::Delete
            && !usage.partial
            && policy.is_vital(path)
            && (usage.recursive || touch.kind == Kind::File)
        {
            let spelt = cover.filter(|cover| cover.pattern.is_some_and(|pattern| pattern.is_exact()));
            let ruling = shut()
                .or_else(|| settled(spelt))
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
    fn is_public(&self, touch: &Touch<'_>) -> bool {
        let under = |dirs: &[&str]| dirs.iter().any(|dir| beneath(touch.path, Path::new(dir)).is_some());
        if touch.usage.via != Via::Command {
            // A sandbox filters /etc, and has its own /proc and /dev.
            return !under(&["/etc", "/sys", "/usr/etc", "/usr/local/etc"]) && self.host.ambient(touch.path).is_some();
        }
        let top = touch.path == Path::new("/") && !touch.usage.recursive;
        top || under(&["/proc", "/dev"]) || self.host.ambient(touch.path).is_some()
    }

    /// Judges the protected files and the ruled paths that go along with a directory.
    fn contents(&mut self, touch: &Touch<'_>, cover: Option<&Cover<'_>>) {
        let policy = self.policy;
        let ruled = [&policy.deny, &policy.ask].into_iter().flat_map(|set| set.below(touch.path, self.actor));
        let ruled = ruled
            .filter(|(_, matcher)| matcher.rights.intersects(touch.needed))
            .map(|(_, matcher)| matcher.pattern.base().to_owned());
        let holder = touch.access == Access::Delete && touch.path.file_name().is_some_and(protected::is_holder);
        let names = protected::names().filter(|_| holder).map(|(_, name)| policy.workspace.join(name));
        let held: Vec<_> =
            ruled.chain(names.filter(|path| path != touch.path && beneath(path, touch.path).is_some())).collect();
        for path in held {
            if self.host.resolve(&path, false).kind != Kind::Missing {
                self.file(&path, Use { guess: true, ..touch.usage }, cover);
            }
        }
    }

    /// Adds what this use needs to the grant, if the standing grant lacks it.
    fn extend_grant(&mut self, touch: &Touch<'_>, special: bool, is_plan: bool) {
        let Touch { path, usage, inside, .. } = *touch;
        let policy = self.policy;
        let rights = touch.rights();
        let contained = usage.via == Via::Command;
        let vital = touch.access == Access::Delete && !usage.partial && policy.is_vital(path);
        let lacking = if inside {
            is_plan || vital
        } else {
            let ambient = contained
                && (policy.is_scratch(path)
                    || (!touch.changes() && self.is_public(touch))
                    || self.host.ambient(path) == Some(Ambient::Cache));
            if ambient {
                return;
            }
            let listed = policy.listed_rights(path);
            !listed.contains(touch.needed) || (touch.access == Access::Append && !listed.contains(rights))
        };
        if lacking || special || !contained {
            let rights = if special || lacking { rights } else { touch.needed };
            self.paths.push(PathGrant { path: path.to_owned(), rights, named: special || vital });
        }
        if is_plan && touch.kind == Kind::Missing {
            let absent = |parent: &&Path| self.host.resolve(parent, true).kind == Kind::Missing;
            let highest = path.ancestors().skip(1).take_while(absent).last();
            self.paths.extend(highest.map(|parent| PathGrant {
                path: parent.to_owned(),
                rights: Rights::CREATE,
                named: false,
            }));
        }
    }
}

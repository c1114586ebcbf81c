//! Judges uses of files, by where their paths really lead.

mod steps;

use std::path::{Path, PathBuf};

use toprope_shell::{Access, FileEffect, Target};

use super::Judge;
use super::command::{Cover, Step};
use super::ruling::{Finding, Ruling, label};
use crate::decision::{EffectKind, Undo, Verdict};
use crate::grant::{PathGrant, Rights, beneath, normalised, protected};
use crate::host::{Ambient, Kind, Resolved};
use crate::permit::{Operation, Permit};
use crate::rule::Via;

/// A directory and a relative path, each as long as the kernel takes.
const LONGEST_PATH: usize = 2 * 4096;
/// A pattern is tried on each parent of a path, so depth costs its square.
const DEEPEST_PATH: usize = 256;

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
    /// The host's own file is meant, so an empty private `/tmp` will not do.
    pub real: bool,
    /// Copies are put into the directory, which leaves the rest of it alone.
    pub fills: bool,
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
            real: false,
            fills: false,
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
    /// A command gets a stand-in for it, which is dropped after the run.
    private: bool,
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
            Access::Write if self.usage.redirect => Rights::CHANGE - Rights::DELETE,
            Access::Write => Rights::all() - Rights::DELETE,
            Access::Delete if self.kind == Kind::Directory => Rights::READ | Rights::DELETE,
            Access::Delete => Rights::DELETE,
            Access::Create | Access::Append => self.needed | missing,
        }
    }
}

impl<'a> Judge<'a> {
    /// `copies` says that the command also reads a tree.
    pub(super) fn file_effect(&mut self, effect: &FileEffect, step: &Step<'a, '_>, copies: bool) {
        let cover = step.cover.as_ref();
        // The workspace's parents exist in every sandbox, so passing through one needs no grant.
        let passes = |path: &Path| {
            matches!(step.subject.program, "cd" | "pushd")
                && !effect.redirect
                && beneath(&self.policy.workspace, &normalised(path)).is_some()
        };
        let usage = Use {
            recursive: effect.recursive,
            guess: !effect.certain,
            redirect: effect.redirect,
            fills: effect.access == Access::Write && copies,
            ..Use::new(effect.access, Via::Command)
        };
        match &effect.target {
            Target::Path(path) => self.file(path, Use { guess: usage.guess || passes(path), ..usage }, cover),
            Target::Within(dir) => self.file(dir, Use { partial: true, ..usage }, cover),
            Target::Glob { base, pattern } => {
                let everything = usage.recursive
                    && usage.access == Access::Delete
                    && matches!(pattern.trim_end_matches('/'), "*" | "**");
                self.file(&base.join(""), Use { partial: !everything, ..usage }, cover);
                let policy = self.policy;
                if usage.access != Access::Read
                    || !policy.is_inside(base)
                    || policy.deny.has_paths()
                    || policy.ask.has_paths()
                {
                    // The base stands for the matches, except those that a boundary, a rule or protection singles out.
                    for path in self.host.expand(base, pattern, &mut self.glob_budget) {
                        let is_history = usage.access == Access::Delete
                            && path.ends_with(".git")
                            && policy.is_vital(&self.host.resolve(&path, false).path);
                        self.file(&path, Use { guess: usage.guess || !is_history, ..usage }, cover);
                    }
                }
            }
            Target::Unknown(_) if usage.redirect && usage.access != Access::Read => {
                self.file(step.dir, Use { partial: true, ..usage }, cover)
            }
            Target::Unknown(_) => {}
        }
    }

    /// Judges one use of an absolute path.
    pub(super) fn file(&mut self, written: &Path, usage: Use, cover: Option<&Cover<'_>>) {
        let bytes = written.as_os_str().as_encoded_bytes();
        if bytes.len() > LONGEST_PATH || bytes.iter().filter(|byte| **byte == b'/').count() > DEEPEST_PATH {
            // The sandbox judges a command's reads anyway, and the word may be no path at all.
            if usage.via != Via::Command || usage.access != Access::Read {
                self.past_limit(EffectKind::Read, "a path", "Use a path of over 8 KiB or 256 names");
            }
            return;
        }
        let follow = usage.access != Access::Delete || usage.partial || bytes.ends_with(b"/");
        let Resolved { path, kind } = self.host.resolve(written, follow);
        let access = match (usage.access, kind) {
            (Access::Write, Kind::Missing) if !usage.exact && !usage.partial => Access::Create,
            (Access::Create, Kind::File) if usage.via != Via::Command => Access::Write,
            (access, _) => access,
        };
        let needed = [Rights::READ, Rights::CREATE, Rights::APPEND, Rights::WRITE, Rights::DELETE][access as usize];
        let inside = self.policy.is_inside(&path);
        let private = !inside
            && usage.via == Via::Command
            && self.policy.listed_rights(&path).is_empty()
            && ((self.policy.is_scratch(&path) && !usage.real) || self.host.ambient(&path) == Some(Ambient::Cache));
        let touch = Touch { written, path: &path, kind, usage, access, needed, inside, private };

        let restriction = self.hard(&touch).or_else(|| self.path_restriction(&touch));
        let protection = self.protection(&touch);
        // Unnamed files in the workspace are judged with the command that changes them.
        let with_command = usage.partial && !usage.redirect && touch.changes() && (inside || private);
        if (usage.guess || with_command) && restriction.is_none() && protection.is_none() {
            return;
        }
        // `cp a b` may also mean `b/a`, which adds nothing if `b` itself is in question.
        let parent = path.parent().map(Path::to_string_lossy);
        let is_parents = |found: &Finding| {
            found.changes_a_file() && found.approval.is_some() && Some(found.target.as_str()) == parent.as_deref()
        };
        if usage.guess && kind == Kind::Missing && restriction.is_none() && self.findings.last().is_some_and(is_parents)
        {
            return;
        }
        let is_plan = self.is_plan(&touch);
        let is_note =
            self.is_frozen() && private && touch.changes() && access != Access::Delete && self.policy.is_scratch(&path);
        let ordinary = if is_plan {
            Ruling::routine("plan-directory", "plans may be written here")
        } else if is_note {
            Ruling::builtin(Verdict::Allow, "plan-scratch", "it is in the sandbox's own temporary directory")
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
            let target = path.to_str().filter(|_| !(usage.partial && inside));
            (consequence, undo, target.map(|target| Permit { operation, target: target.to_owned() }))
        };
        if is_plan || is_note {
            self.record_in_any_mode(touch.effect(), target, true, ruling, details);
        } else {
            self.record(touch.effect(), target, touch.changes(), ruling, details);
        }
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
            if touch.private || (contained && !touch.changes() && self.is_public(touch)) {
                return;
            }
            let listed = policy.listed_rights(path);
            !listed.contains(touch.needed) || (touch.access == Access::Append && !listed.contains(rights))
        };
        if lacking || special || !contained {
            let rights = if special || lacking { rights } else { touch.needed };
            // A sandbox insists on a named path, so one that is only read must exist.
            let named = (special || vital) && (inside || touch.changes() || touch.kind != Kind::Missing);
            self.paths.push(PathGrant { path: path.to_owned(), rights, named });
        }
        if lacking && touch.changes() && touch.kind == Kind::Missing {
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

//! Finds the scripts of skills among the commands of a request.

use std::io::Read;
use std::path::{Path, PathBuf};

use toprope_policy::grant::{beneath, normalised};
use toprope_policy::host::{GLOB_BUDGET, Host, Kind, Program};
use toprope_shell::{Analysis, Command, Effect, Role, Target, Word};
use toprope_skills::{LOCATIONS, Language, Site, interpreter, is_valid_name};

use crate::Gate;

/// Options that change nothing about which code an interpreter runs.
const PLAIN_OPTIONS: [&str; 7] = ["-u", "-B", "-I", "-e", "-eu", "-x", "--"];

/// A skill's directory, in any of the places where agents look.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Found {
    pub site: Site,
    pub name: String,
}

/// What a line does with skills.
pub(super) struct Calls {
    /// Each skill whose code it runs.
    pub skills: Vec<Found>,
    /// It runs nothing but their scripts, as they are, so no other code could borrow their grant.
    pub is_pure: bool,
    /// A command that has nothing to do with them needs the network or a login.
    pub reaches_out: bool,
}

fn runs_code(command: &Command) -> bool {
    command.effects.iter().any(|effect| matches!(effect, Effect::RunsCode | Effect::NotUnderstood(_)))
}

fn program_name(command: &Command) -> Option<&str> {
    command.program()?.rsplit('/').next()
}

/// The interpreter of a file, if it is a script.
pub(super) fn interpreter_of(path: &Path) -> Option<Vec<String>> {
    let mut head = Vec::new();
    path.is_file().then(|| std::fs::File::open(path))?.ok()?.take(256).read_to_end(&mut head).ok()?;
    interpreter(&path.to_string_lossy(), &head)
}

impl Gate {
    fn site_at(&self, root: PathBuf) -> Site {
        Site { is_global: root == self.policy.dirs().home, root }
    }

    /// The sites whose skills an agent that works in `cwd` can name, the nearest first.
    pub(super) fn sites(&self, cwd: &Path) -> Vec<Site> {
        let workspace = self.policy.workspace();
        let nested = cwd.ancestors().take_while(|dir| beneath(dir, workspace).is_some());
        let mut roots: Vec<_> = nested.chain([workspace, &self.policy.dirs().home]).collect();
        roots.dedup();
        roots.into_iter().map(|root| self.site_at(root.to_owned())).collect()
    }

    /// The skill that a path lies in, as it is written or where it leads.
    fn skill_holding(&self, written: &Path, real: &Path) -> Option<Found> {
        let holder = |path: &Path| {
            path.ancestors().find_map(|dir| {
                let location =
                    LOCATIONS.iter().find(|location| dir.parent().is_some_and(|up| up.ends_with(location)))?;
                let root = dir.ancestors().nth(location.split('/').count() + 1)?;
                let site = self.site_at(self.machine.resolve(root, true).path);
                Some(Found { site, name: dir.file_name()?.to_string_lossy().into_owned() })
            })
        };
        holder(&normalised(written)).or_else(|| holder(real))
    }

    /// The skill of this name that an agent in `cwd` would find first.
    pub(super) fn skill_named(&self, name: &str, cwd: &Path) -> Option<Found> {
        let site = self.sites(cwd).into_iter().find(|site| is_valid_name(name) && !site.copies(name).is_empty())?;
        Some(Found { site, name: name.to_owned() })
    }

    fn is_trusted(&self, program: &str, dir: &Path) -> bool {
        self.machine.program(program, dir) == Program::Trusted
    }

    /// The skill whose code a command runs, and whether it plainly runs one of its scripts and nothing else.
    fn call(&self, command: &Command, cwd: &Path, is_piped: bool, glob_budget: &mut usize) -> Option<(Found, bool)> {
        let dir = command.dir.as_deref().unwrap_or(cwd);
        let words: Vec<_> = command.words.iter().map(Word::literal).collect();
        let is_plain = || {
            command.dir.is_some()
                && command.steered_by.is_none()
                && command.words.iter().all(|word| !matches!(word, Word::Unknown(_)))
        };
        match (program_name(command), &words[..]) {
            (Some("toprope"), [Some(program), Some("skill"), Some("run"), Some(name), ..]) => {
                return Some((self.skill_named(name, dir)?, is_plain() && self.is_trusted(program, dir)));
            }
            // They take scripts as data.
            (Some("toprope" | "git"), _) => return None,
            _ if !runs_code(command) && !is_piped => return None,
            _ => {}
        }
        let is_interpreter = command.program().and_then(Language::of_program).is_some();
        let operand = (1..words.len()).find(|at| !words[*at].is_some_and(|word| PLAIN_OPTIONS.contains(&word)));
        let named = words.iter().enumerate().filter_map(|(at, word)| Some((Some(at), dir.join((*word)?))));
        let opened = command.effects.iter().flat_map(|effect| match effect {
            Effect::File(file) => match &file.target {
                Target::Path(path) if file.redirect => vec![path.clone()],
                Target::Glob { base, pattern } => self.machine.expand(base, pattern, glob_budget),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        });
        for (at, written) in named.chain(opened.map(|path| (None, path))) {
            let real = self.machine.resolve(&written, true);
            let Some(found) = (real.kind == Kind::File).then(|| self.skill_holding(&written, &real.path)).flatten()
            else {
                continue;
            };
            let runner = match at {
                Some(0) if command.program().is_some_and(|program| program.contains('/')) => {
                    Some(interpreter_of(&real.path).map_or("sh".into(), |words| words[0].clone()))
                }
                Some(_) if is_interpreter && at == operand => command.program().map(str::to_owned),
                _ if interpreter_of(&real.path).is_some() => None,
                _ => continue,
            };
            // Only what was hashed counts as the skill's own.
            let is_own = |copy: &PathBuf| beneath(&real.path, copy).is_some_and(|rest| !rest.starts_with(".git"));
            let is_direct = runner
                .is_some_and(|runner| Language::of_program(&runner).is_some() && self.is_trusted(&runner, dir))
                && is_plain()
                && found.site.copies(&found.name).iter().any(is_own);
            return Some((found, is_direct));
        }
        // `python -m scripts.build` and `make` find their code by the directory. A skill that is itself the workspace is
        // being worked on, and not used.
        let workspace = self.policy.workspace();
        let found = self.skill_holding(dir, &self.machine.resolve(dir, true).path).filter(|_| runs_code(command))?;
        (self.skill_holding(workspace, workspace).as_ref() != Some(&found)).then_some((found, false))
    }

    /// Whether a command beside a script can make no use of the script's grant.
    fn is_bystander(&self, command: &Command, cwd: &Path) -> bool {
        let dir = command.dir.as_deref().unwrap_or(cwd);
        let is_harmless = |effect: &Effect| match effect {
            Effect::File(file) => file.redirect || program_name(command) == Some("cd"),
            _ => false,
        };
        command.role != Role::Unknown
            && command.steered_by.is_none()
            && command.effects.iter().all(is_harmless)
            && command.program().is_none_or(|program| self.is_trusted(program, dir))
    }

    /// Whether the shell opens only files of the workspace for a command.
    fn redirects_inside(&self, command: &Command) -> bool {
        command.effects.iter().all(|effect| match effect {
            Effect::File(file) if file.redirect => matches!(&file.target, Target::Path(path)
                if beneath(&self.machine.resolve(path, true).path, self.policy.workspace()).is_some()),
            other => !matches!(other, Effect::Poisons(_) | Effect::NotUnderstood(_)),
        })
    }

    pub(super) fn calls(&self, analysis: &Analysis, cwd: &Path) -> Calls {
        let mut calls = Calls { skills: Vec::new(), is_pure: true, reaches_out: false };
        // In `cat script | sh`, the command that names the script is not the one that runs it.
        let is_fed =
            |command: &Command| command.words.len() == 1 && command.program().and_then(Language::of_program).is_some();
        let is_piped = analysis.commands.iter().any(is_fed);
        let mut glob_budget = GLOB_BUDGET;
        for command in &analysis.commands {
            let is_plain = match self.call(command, cwd, is_piped, &mut glob_budget) {
                Some((found, is_direct)) => {
                    calls.skills.extend((!calls.skills.contains(&found)).then_some(found));
                    is_direct
                }
                None => {
                    let is_remote = |effect: &Effect| matches!(effect, Effect::Network(_) | Effect::Credential(_));
                    calls.reaches_out |= command.effects.iter().any(is_remote);
                    self.is_bystander(command, cwd)
                }
            };
            calls.is_pure &= is_plain && self.redirects_inside(command);
        }
        calls
    }
}

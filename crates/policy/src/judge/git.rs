//! Judges what git does in the user's name: signing, and leaving out a signature or a hook.

use toprope_shell::{Canonical, Word};

use super::Judge;
use super::command::{Step, shown};
use super::remember;
use super::ruling::{Ruling, Weight};
use crate::access::SIGNING;
use crate::decision::{EffectKind, Mode, Undo, Verdict};
use crate::permit::{Operation, Permit};

/// The subcommands that can make a commit.
const COMMITTING: [&str; 8] = ["commit", "merge", "rebase", "cherry-pick", "revert", "am", "pull", "commit-tree"];
/// Options that leave a safeguard out, each with the length of its shortest abbreviation.
const SKIPPING: [(&str, usize, &str); 3] =
    [("--no-verify", 9, HOOKS), ("--no-gpg-sign", 6, SIGNATURE), ("--no-sign", 9, SIGNATURE)];
/// Variables by which husky, lefthook and pre-commit are switched off.
const SWITCHES: [&str; 3] = ["HUSKY=0", "LEFTHOOK=0", "SKIP="];
const HOOKS: &str = "the repository's hooks";
const SIGNATURE: &str = "your signature";

/// The subcommand, if this is git.
pub(super) fn subcommand(command: &Canonical) -> Option<&str> {
    command.path.get(1).filter(|_| command.path[0] == "git").map(String::as_str)
}

/// What a setting would leave out.
fn switches_off(key: &str, value: &str) -> Option<&'static str> {
    let is_off = toprope_git::config::boolean(value.as_bytes()) == Some(false);
    let signs = ["commit.gpgsign", "tag.gpgsign"].iter().any(|known| key.eq_ignore_ascii_case(known));
    (signs && is_off).then_some(SIGNATURE)
}

impl Judge<'_> {
    pub(super) fn git(&mut self, step: &Step<'_, '_>) {
        if step.subject.program != "git" || step.command.is_read_only() {
            return;
        }
        let command = step.subject.canonical();
        let Some(verb) = subcommand(command) else { return };
        let has = |names: &[&str]| command.options.iter().any(|(name, _)| names.contains(&name.as_str()));
        let skipped = self.skipped(command, verb, step);
        for (how, what) in &skipped {
            self.skips(how, what, step);
        }
        if matches!(verb, "commit" | "push")
            && skipped.iter().all(|(_, what)| *what != HOOKS)
            && let Some(id) = self.host.waiting_hooks()
        {
            self.without_waiting_hooks(&id, verb);
        }
        let is_tag = verb == "tag" && !has(&["-d"]);
        let signs_nothing =
            has(&["--abort", "--quit", "--ff-only"]) || skipped.iter().any(|(_, what)| *what == SIGNATURE);
        if (COMMITTING.contains(&verb) || is_tag) && !signs_nothing {
            let insists =
                if is_tag { has(&["-s", "--sign", "-u", "--local-user"]) } else { has(&["-S", "--gpg-sign"]) };
            self.signing(insists);
        }
    }

    /// Each option, setting or variable by which the command leaves something out, with what that is.
    fn skipped(&self, command: &Canonical, verb: &str, step: &Step<'_, '_>) -> Vec<(String, &'static str)> {
        let words: Vec<_> = step.command.words.iter().map(Word::text).collect();
        if verb == "config" {
            let set = words.windows(2).find_map(|pair| Some((pair.join(" "), switches_off(pair[0], pair[1])?)));
            return set.filter(|_| self.host.git_signer(false).is_some()).into_iter().collect();
        }
        if !COMMITTING.contains(&verb) && !matches!(verb, "push" | "tag") {
            return Vec::new();
        }
        let options = command.options.iter().filter_map(|(name, _)| {
            let name = if verb == "commit" && name == "-n" { "--no-verify" } else { name };
            let known = SKIPPING.iter().find(|(whole, least, _)| name.len() >= *least && whole.starts_with(name))?;
            Some((known.0.to_owned(), known.2))
        });
        let settings = words.windows(2).filter(|pair| pair[0] == "-c").filter_map(|pair| {
            let (key, value) = pair[1].split_once('=')?;
            let hooks = key.eq_ignore_ascii_case("core.hookspath").then_some(HOOKS);
            Some((pair[1].to_owned(), hooks.or(switches_off(key, value))?))
        });
        let line = self.request.summary();
        // Only what stands before the program can be its environment.
        let before = line.rsplit_once("git ").map_or("", |(before, _)| before);
        let variables =
            before.split([' ', ';', '&', '(', '\n']).filter(|word| SWITCHES.iter().any(|off| word.starts_with(off)));
        options.chain(settings).chain(variables.map(|word| (word.to_owned(), HOOKS))).collect()
    }

    fn skips(&mut self, how: &str, what: &str, step: &Step<'_, '_>) {
        let names_it = |pattern: &crate::rule::CommandPattern| pattern.is_exact() || pattern.spells(how);
        let cover = step.cover.as_ref().filter(|cover| cover.pattern.is_none_or(names_it));
        let ruling = cover.map_or_else(|| self.by_mode("it goes around a safeguard"), |cover| cover.ruling.clone());
        let ruling = ruling.remedy(|| format!("leave out `{how}`"));
        let consequence = format!("Skip {what} with `{how}` (`{}`)", shown(&step.command.words));
        self.record(EffectKind::Run, format!("git … {how}"), true, ruling, |_| {
            (consequence, Undo::Covered, remember::exact(step))
        });
    }

    fn without_waiting_hooks(&mut self, id: &str, verb: &str) {
        let ruling = Ruling::builtin(Verdict::Ask, "git.hooks", "their installation waits for an approval");
        let ruling = ruling.weighing(Weight::Consequence).remedy(|| {
            format!("the user runs `toprope approve {id}` to install them, or `toprope deny {id}` to do without")
        });
        let consequence = format!("Run `git {verb}` without the hooks that are held as {id}");
        self.record(EffectKind::Run, format!("git {verb} without hooks"), true, ruling, |_| {
            (consequence, Undo::Covered, None)
        });
    }

    /// Asks for the signer if the user has git sign, or if the command `insists`.
    pub(super) fn signing(&mut self, insists: bool) {
        let setting = &self.policy.signing;
        if self.needs.signer.is_some() || self.policy.dry_run || self.mode() == Mode::Plan {
            return;
        }
        let Some(signer) = (setting.value != Verdict::Deny).then(|| self.host.git_signer(insists)).flatten() else {
            return;
        };
        // A sandbox can set the repository's user.name, so a grant is for one identity.
        let target = format!("{SIGNING} as {}", signer.identity);
        let standing = (setting.value == Verdict::Allow && signer.is_usual)
            .then(|| Ruling::set(Verdict::Allow, "git.signing", "the policy allows signing", setting));
        let typed = || self.standing_secret(SIGNING).filter(|_| !setting.by.is_managed());
        let ruling = (self.permit(Operation::Credential, &target).or(standing).or_else(typed))
            .unwrap_or_else(|| self.by_mode("it acts with your identity"));
        let ruling = ruling.remedy(|| match signer.is_usual {
            true => "set `signing = \"allow\"` under [git]".into(),
            false => "the repository's own settings give this name, so approve it with --always".into(),
        });
        let consequence = format!("Sign commits and tags as {}, with a key that stays outside", signer.identity);
        self.record(EffectKind::Credential, target.clone(), false, ruling, |_| {
            (consequence, Undo::Covered, Some(Permit { operation: Operation::Credential, target }))
        });
        self.needs.signer = Some(signer.identity);
    }
}

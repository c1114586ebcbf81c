//! Code given to an interpreter on the line. It is never read-only; this finds the commands and
//! paths that it spells out, so that rules see them.

use super::{Call, reports::only_reports};
use crate::{Access, Effect, Word, walker::Walker};

/// Functions that start a program, in Python, JavaScript, Ruby, Perl, PHP, Lua and awk.
const STARTERS: &[&str] = &[
    "system",
    "popen",
    "Popen",
    "check_call",
    "check_output",
    "getoutput",
    "getstatusoutput",
    "execSync",
    "execFile",
    "execFileSync",
    "spawn",
    "spawnSync",
    "shell_exec",
    "passthru",
    "execvp",
    "execlp",
    "execv",
    "execve",
    "execl",
    "posix_spawn",
    "create_subprocess_exec",
    "create_subprocess_shell",
];
/// Names that start a program only in code that mentions the module beside them.
const QUALIFIED: &[(&str, &str)] = &[
    ("run", "subprocess"),
    ("call", "subprocess"),
    ("exec", "child_process"),
    ("execute", "os.execute"),
    ("Command", "Deno"),
];

impl Walker<'_> {
    pub(super) fn inline(&mut self, call: &mut Call<'_>, code: &Word) {
        let text = code.text();
        let reports = code.literal().is_some() && only_reports(call.arguments.path[0].0, text);
        call.effects.push(if reports { Effect::Checks } else { Effect::RunsCode });
        if !self.spend(text.len()) {
            return;
        }
        let qualified: Vec<_> =
            QUALIFIED.iter().filter(|(_, module)| text.contains(module)).map(|(name, _)| *name).collect();
        let has_backticks = matches!(call.arguments.path[0].0, "perl" | "ruby" | "php");
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            if let Some((string, after)) = string(rest) {
                match (first, string.strip_prefix("~/")) {
                    ('`', _) if has_backticks => self.apart(|walker| walker.script(string)),
                    (_, Some(path)) => self.guess(
                        &[Word::Literal(format!("{}/{path}", self.home.display()))],
                        Access::Read,
                        &mut call.effects,
                    ),
                    _ if !string.contains(' ') && string.starts_with(['/', '.']) => {
                        self.guess(&[string.into()], Access::Read, &mut call.effects)
                    }
                    _ => {}
                }
                rest = after;
                continue;
            }
            let length = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
            let (name, after) = rest.split_at(rest.ceil_char_boundary(length.max(1 + usize::from(first == '\\'))));
            let starts = STARTERS.contains(&name) || qualified.contains(&name) || (has_backticks && name == "exec");
            if starts && after.trim_start().starts_with(['(', '"', '\'']) {
                self.started(after);
            } else if has_backticks && (name == "qx" || rest.starts_with("%x") || (starts && after.starts_with(' '))) {
                self.not_understood("inline code starts a program that it does not spell out");
            }
            rest = after;
        }
    }

    /// Walks the command in the arguments of a call, given as one string or as a list of strings.
    fn started(&mut self, arguments: &str) {
        let between = [' ', '\t', '\n', '(', '[', ','];
        let (mut strings, mut rest) = (Vec::new(), arguments);
        while let Some((string, after)) = string(rest.trim_start_matches(between)) {
            strings.push(string);
            rest = after;
        }
        self.apart(|walker| match strings.as_slice() {
            [] if rest.trim_start_matches(between).starts_with(')') => {}
            [] => walker.not_understood("inline code starts a program that it does not spell out"),
            [line] => walker.script(line),
            // `execv` takes the program, and then its name again.
            [program, words @ ..] if program.rsplit('/').next() == Some(words[0]) => {
                walker.run(words.iter().map(|word| (*word).into()).collect())
            }
            words => walker.run(words.iter().map(|word| (*word).into()).collect()),
        });
        let has_more = rest.trim_start().starts_with(['+', '%', '.'])
            || rest
                .trim_start_matches(between)
                .strip_prefix('{')
                .is_some_and(|rest| rest.trim_start().starts_with("args"));
        if !strings.is_empty() && has_more {
            self.not_understood("inline code starts a program that it does not spell out");
        }
    }
}

/// Splits a quoted string that ends on its line from the start of `text`.
fn string(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|first| matches!(first, '"' | '\'' | '`'))?;
    let mut escaped = false;
    let end = text[1..].find(|c| {
        let ends = c == '\n' || (c == quote && !escaped);
        escaped = c == '\\' && !escaped;
        ends
    })?;
    Some((&text[1..=end], text[end + 1..].strip_prefix(quote)?))
}

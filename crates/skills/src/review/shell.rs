//! Shell scripts, and the shell blocks of instructions, read as `toprope check` reads a line.

use std::collections::HashMap;
use std::path::Path;

use toprope_shell::{Access, Command, Context, Effect, Network, Role, Target};

use super::text::guarded;
use super::{Kind, Scan, has_any, numbered};

/// Stand-ins for directories that are known only when a script runs.
const CWD: &str = "/\u{1}/a/b/c/cwd";
const HOME: &str = "/\u{1}/home";

/// One line can hold thousands of commands, and each may quote it.
const LONGEST_QUOTED: usize = 2000;

/// Words of the shell's own, which say nothing of what a script does.
const BUILT_IN: &str = ": . [ [[ break cd continue declare echo exit export false local popd printf pushd pwd read \
    readonly return set shift test trap true unset wait";

/// Whether a command only asks if a file is there or holds a word, and shows nothing of it.
fn only_probes(command: &Command) -> bool {
    let mut options = command.words.iter().map(|word| word.text()).filter(|word| word.starts_with('-'));
    let is_quiet = command.words.get(1).is_some_and(|word| word.text() == "-q") && options.nth(1).is_none();
    matches!(command.program(), Some("[" | "[[" | "test")) || (command.program() == Some("grep") && is_quiet)
}

/// The first directory of a path, as a person would write it.
fn root(path: &Path) -> String {
    let (start, rest, depth) = match (path.strip_prefix(CWD), path.strip_prefix(HOME)) {
        (Ok(rest), _) => (".", rest, 1),
        (_, Ok(rest)) => ("~", rest, 2),
        _ => ("", path.strip_prefix("/").unwrap_or(path), 2),
    };
    rest.iter().take(depth).fold(start.to_owned(), |root, name| format!("{root}/{}", name.display()))
}

/// Finds the line of a command, which the analysis does not keep, by the words that it holds.
struct Lines<'a> {
    lines: Vec<&'a str>,
    /// For each word, the lines that hold it.
    index: HashMap<&'a str, Vec<usize>>,
    last: usize,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

impl<'a> Lines<'a> {
    fn new(text: &'a str) -> Self {
        let (lines, mut index) = (text.lines().collect::<Vec<_>>(), HashMap::<_, Vec<_>>::new());
        for (at, line) in lines.iter().enumerate().filter(|(_, line)| !line.trim_start().starts_with('#')) {
            words(line).for_each(|word| index.entry(word).or_default().push(at));
        }
        Self { lines, index, last: 0 }
    }

    fn find(&mut self, command: &Command) -> usize {
        let wanted: Vec<_> = command.words.iter().flat_map(|word| words(word.text())).take(8).collect();
        let holding: Vec<_> = wanted.iter().filter_map(|word| self.index.get(word)).collect();
        if let Some(first) = holding.first() {
            let (before, after) = first.split_at(first.partition_point(|at| *at < self.last));
            let score = |at: &&usize| holding.iter().filter(|lines| lines.binary_search(at).is_err()).count();
            self.last = after.iter().chain(before).take(64).min_by_key(score).map_or(self.last, |at| *at);
        }
        self.last
    }
}

impl Scan<'_> {
    /// `is_exact` is false for an example, whose `<placeholders>` are no redirections.
    pub(super) fn shell(&mut self, text: &str, offset: usize, is_exact: bool) {
        let is_code = |(line, _): &(&str, usize)| !line.trim_start().starts_with('#');
        if !numbered(text, offset).any(|line| is_code(&line) && !line.0.trim().is_empty()) {
            return;
        }
        numbered(text, offset).filter(is_code).for_each(|(line, number)| self.shell_line(line, number));
        let text = if is_exact { text.to_owned() } else { without_placeholders(text) };
        let analysis = self.catalogue.analyse_line(&text, Context { cwd: CWD.as_ref(), home: HOME.as_ref() });
        let mut lines = Lines::new(&text);
        for command in &analysis.commands {
            let at = lines.find(command);
            let line = lines.lines.get(at).copied().unwrap_or_default();
            self.command(command, &line[..line.floor_char_boundary(LONGEST_QUOTED)], offset + at + 1);
        }
    }

    /// What shows in the text of a line, even where the script as a whole is not understood.
    fn shell_line(&mut self, line: &str, number: usize) {
        self.origins(line, number);
        for (at, _) in line.match_indices('$') {
            let name = line[at + 1..].trim_start_matches('{');
            self.variable(name.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default(), number);
        }
        let is_shell = |stage: &str| {
            let mut words = stage.split_whitespace().skip_while(|word| *word == "sudo" || word.starts_with('-'));
            let program = words.next().map(|word| word.trim_end_matches(['"', '\'', ')', ';']));
            program.and_then(crate::Language::of_program).is_some()
                && words.next().is_none_or(|word| !matches!(word, "-c" | "-m" | "-e") && !word.contains('.'))
        };
        let feeds_shell = line.replace("||", ";").split('|').skip(1).any(is_shell);
        let evaluates = words(line).any(|word| word == "eval") && line.contains("eval \"") || line.contains("eval $");
        if has_any(line, &["curl ", "wget "])
            && (feeds_shell || evaluates || has_any(line, &["sh <(", "source <(", "-c \"$("]))
        {
            self.add(Kind::Download, number, line);
        } else if feeds_shell || evaluates || has_any(line, &["sh -c \"$", "sh -c $"]) {
            self.add(Kind::BuiltShell, number, line);
        }
        if has_any(line, &["base64 -d", "base64 --decode", "xxd -r"]) {
            self.add(Kind::Encoded, number, line);
        }
        if let Some(name) = guarded(line) {
            self.add(Kind::Credential, number, &format!("{name}: it is mentioned"));
        }
    }

    fn command(&mut self, command: &Command, line: &str, number: usize) {
        let shown =
            || command.words.iter().take(12).map(|word| word.text()).collect::<Vec<_>>().join(" ").replace(HOME, "~");
        let is_named = |program: &&str| command.role != Role::Syntax && !BUILT_IN.split(' ').any(|own| own == *program);
        if let Some(program) = command.program().filter(is_named) {
            self.add(Kind::Command, number, &program.replace(HOME, "~").replace(CWD, "."));
        }
        for effect in &command.effects {
            match effect {
                Effect::File(file) => {
                    let kind =
                        if only_probes(command) && !file.redirect { Kind::Credential } else { Kind::ReachesGuarded };
                    let path = match &file.target {
                        Target::Path(path) | Target::Within(path) | Target::Glob { base: path, .. } => path,
                        Target::Unknown(word) => {
                            self.reach(kind, word, line, number);
                            self.add(Kind::Undetermined, number, "paths that are chosen at run time");
                            continue;
                        }
                    };
                    self.reach(kind, &path.to_string_lossy(), line, number);
                    if file.certain {
                        self.add(
                            if file.access == Access::Read { Kind::Read } else { Kind::Write },
                            number,
                            &root(path),
                        );
                    }
                }
                Effect::Network(Network::Url(url)) => self.origins(url, number),
                Effect::Network(Network::Registry(_)) => self.add(Kind::Download, number, &shown()),
                Effect::Network(_) if command.words.iter().any(|word| word.text().contains("://")) => {}
                Effect::Network(_) => self.add(Kind::Undetermined, number, "an origin that is chosen at run time"),
                Effect::Credential(service) => self.add(Kind::Credential, number, &format!("your login for {service}")),
                // Scripts that check things often have their own `pass`.
                Effect::RevealsCredential(_) if command.is_shadowed => self.add(Kind::Credential, number, &shown()),
                Effect::RevealsCredential(_) | Effect::Controls(_) => self.add(Kind::ReachesGuarded, number, &shown()),
                Effect::External(change) => self.add(Kind::Write, number, &format!("elsewhere: {}", change.summary)),
                Effect::NotUnderstood(why) => self.add(Kind::Undetermined, number, &format!("a command: {why}")),
                _ => {}
            }
        }
        if command.words.iter().take(2).map(|word| word.text()).eq(["git", "clone"]) {
            self.add(Kind::Download, number, &shown());
        }
    }

    fn reach(&mut self, kind: Kind, path: &str, line: &str, number: usize) {
        if let Some(name) = guarded(path) {
            self.add(kind, number, &format!("{name}: {}", line.trim()));
        }
    }
}

/// Turns each `<name>` into a variable.
fn without_placeholders(text: &str) -> String {
    let mut parts = text.split('<');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_name =
            |name: &str| name.starts_with(char::is_alphabetic) && !name.contains('\n') && !name.ends_with(' ');
        match part.split_once('>').filter(|(name, _)| is_name(name) && !plain.ends_with('<')) {
            Some((_, rest)) => plain.extend(["${placeholder}", rest]),
            None => plain.extend(["<", part]),
        }
    }
    plain
}

//! Rules, indexed so that a decision looks only at those that could match.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;
use toprope_shell::{Canonical, Catalogue, Match, Word};

use super::{CommandPattern, Matcher, PathMatcher, Rule, Subject, ToolPattern, UrlPattern, Via, base_name, wildcard};
use crate::Verdict;
use crate::grant::{Rights, beneath};
use crate::origin::Address;
use crate::tool::Tool;

/// Items filed under a key, and those that any key may match.
#[derive(Debug)]
struct Keyed<T> {
    by_key: HashMap<String, Vec<T>>,
    rest: Vec<T>,
}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self { by_key: HashMap::new(), rest: Vec::new() }
    }
}

impl<T> Keyed<T> {
    fn add(&mut self, key: Option<&str>, item: T) {
        match key {
            Some(key) => self.by_key.entry(key.to_owned()).or_default().push(item),
            None => self.rest.push(item),
        }
    }

    fn under<'a, 'k>(&'a self, keys: impl IntoIterator<Item = &'k str>) -> impl Iterator<Item = &'a T> {
        keys.into_iter().filter_map(|key| self.by_key.get(key)).flatten().chain(&self.rest)
    }
}

/// Positions in [`RuleSet::commands`], by program and then by the word after it.
#[derive(Debug, Default)]
struct CommandIndex {
    programs: HashMap<String, Keyed<usize>>,
    any_program: Vec<usize>,
    /// The canonical form of each restriction whose program is literal.
    canonical: Vec<Option<Canonical>>,
}

/// The rules of one verdict. Where several match, the first one written is reported.
#[derive(Debug, Default)]
pub(crate) struct RuleSet {
    rules: Vec<Rule>,
    all_commands: Vec<usize>,
    commands: Vec<(usize, CommandPattern)>,
    lines: Vec<(usize, CommandPattern)>,
    /// Built at the first command, because it loads programs from the catalogue.
    index: OnceLock<CommandIndex>,
    paths: BTreeMap<OsString, Vec<(usize, PathMatcher)>>,
    file_tools: Vec<(usize, Tool)>,
    urls: Keyed<(usize, Option<UrlPattern>)>,
    tools: Keyed<(usize, ToolPattern)>,
}

impl RuleSet {
    pub fn add(&mut self, rule: Rule, matchers: Vec<Matcher>) {
        let id = self.rules.len();
        self.rules.push(rule);
        self.index.take();
        for matcher in matchers {
            match matcher {
                Matcher::Command(None) => self.all_commands.push(id),
                Matcher::Command(Some(pattern)) if pattern.is_compound() => self.lines.push((id, pattern)),
                Matcher::Command(Some(pattern)) => self.commands.push((id, pattern)),
                Matcher::Path(path) => self.paths.entry(path.pattern.base().into()).or_default().push((id, path)),
                Matcher::FileTool(tool) => self.file_tools.push((id, tool)),
                Matcher::Url(url) => self.urls.add(url.as_ref().and_then(UrlPattern::host), (id, url.clone())),
                Matcher::Tool(tool) => {
                    self.tools.add((!tool.name.contains('*')).then_some(&tool.name), (id, tool.clone()))
                }
            }
        }
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    fn bound(&self, id: usize, actor: Option<&str>) -> Option<&Rule> {
        Some(&self.rules[id]).filter(|rule| rule.binds(actor))
    }

    /// The rule that is about every command.
    pub fn every_command(&self, actor: Option<&str>) -> Option<&Rule> {
        self.all_commands.iter().find_map(|&id| self.bound(id, actor))
    }

    /// Any rule about commands: one that could apply to a command that is not understood.
    pub fn any_command(&self, actor: Option<&str>) -> Option<&Rule> {
        self.commands.iter().chain(&self.lines).find_map(|(id, _)| self.bound(*id, actor))
    }

    /// Each pattern over single commands, with its rule.
    pub fn command_patterns(&self) -> impl Iterator<Item = (&Rule, &CommandPattern)> {
        self.commands.iter().map(|(id, pattern)| (&self.rules[*id], pattern))
    }

    /// Each pattern over whole lines, with its rule.
    pub fn line_patterns(&self) -> impl Iterator<Item = (&Rule, &CommandPattern)> {
        self.lines.iter().map(|(id, pattern)| (&self.rules[*id], pattern))
    }

    /// The rule whose pattern is about a whole line and matches this one. To allow, it must be exact.
    pub fn line(&self, line: &str, actor: Option<&str>) -> Option<(&Rule, &CommandPattern)> {
        self.lines.iter().find_map(|(id, pattern)| {
            let rule = self.bound(*id, actor)?;
            let matched = match rule.verdict {
                Verdict::Allow => pattern.is_exact() && pattern.fits_line(line),
                _ => pattern.resembles_line(line),
            };
            matched.then_some((rule, pattern))
        })
    }

    fn index(&self, catalogue: &Catalogue) -> &CommandIndex {
        self.index.get_or_init(|| {
            let mut index = CommandIndex::default();
            for (at, (id, pattern)) in self.commands.iter().enumerate() {
                let Some(program) = pattern.literal(0) else {
                    index.any_program.push(at);
                    index.canonical.push(None);
                    continue;
                };
                let restricts = self.rules[*id].verdict != Verdict::Allow;
                let canonical = restricts.then(|| catalogue.canonical(&pattern.as_words()));
                let path = canonical.as_ref().map_or(&[][..], |canonical| &canonical.path);
                let second = pattern.literal(1).filter(|word| word.starts_with(char::is_alphanumeric));
                let written = (base_name(program), second);
                let meant = (
                    path.first().map_or(written.0, String::as_str),
                    second.and(path.get(1).map(String::as_str)).or(second),
                );
                for (program, second) in [Some(written), (meant != written).then_some(meant)].into_iter().flatten() {
                    index.programs.entry(program.to_owned()).or_default().add(second, at);
                }
                index.canonical.push(canonical);
            }
            index
        })
    }

    /// The positions of the patterns that could match, in the order written.
    fn candidates(&self, subject: &Subject<'_>, catalogue: &Catalogue, restricts: bool) -> Vec<usize> {
        if self.commands.is_empty() {
            return Vec::new();
        }
        let index = self.index(catalogue);
        let written = base_name(subject.program);
        let meant = restricts.then(|| subject.main_name()).filter(|name| *name != written);
        let mut found = index.any_program.clone();
        for filed in [Some(written), meant].into_iter().flatten().filter_map(|name| index.programs.get(name)) {
            let arguments = subject.words.iter().skip(1);
            if restricts && arguments.clone().any(|word| word.literal().is_none()) {
                found.extend(filed.by_key.values().flatten().chain(&filed.rest));
            } else {
                let path = subject.canonical().path.iter().skip(1).map(String::as_str);
                found.extend(filed.under(arguments.map(Word::text).chain(path)));
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The allow rules that cover a command.
    pub fn covering<'a, 's>(
        &'a self,
        subject: &'s Subject<'s>,
        actor: Option<&'s str>,
        catalogue: &Catalogue,
    ) -> impl Iterator<Item = (&'a Rule, &'a CommandPattern)> {
        self.candidates(subject, catalogue, false).into_iter().filter_map(move |at| {
            let (id, pattern) = &self.commands[at];
            self.bound(*id, actor).filter(|_| pattern.covers(subject)).map(|rule| (rule, pattern))
        })
    }

    /// The restriction that catches a command most surely.
    pub fn catching(
        &self,
        subject: &Subject<'_>,
        actor: Option<&str>,
        catalogue: &Catalogue,
    ) -> Option<(Match, &Rule, &CommandPattern)> {
        let mut maybe = None;
        for at in self.candidates(subject, catalogue, true) {
            let (id, pattern) = &self.commands[at];
            let Some(rule) = self.bound(*id, actor) else { continue };
            match pattern.catches(self.index(catalogue).canonical[at].as_ref(), subject) {
                Match::Yes => return Some((Match::Yes, rule, pattern)),
                Match::Maybe => maybe = maybe.or(Some((Match::Maybe, rule, pattern))),
                Match::No => {}
            }
        }
        maybe
    }

    /// Whether some rule is about a program of this name.
    pub fn names_program(&self, word: &str, catalogue: &Catalogue) -> bool {
        !self.commands.is_empty() && self.index(catalogue).programs.contains_key(base_name(word))
    }

    pub fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Each pattern over paths, with its rule.
    pub fn path_matchers(&self) -> impl Iterator<Item = (&Rule, &PathMatcher)> {
        self.paths.values().flatten().map(|(id, matcher)| (&self.rules[*id], matcher))
    }

    /// The rules whose pattern starts at `path` or above it, deepest first.
    pub fn above<'a>(&'a self, path: &Path, actor: Option<&str>) -> impl Iterator<Item = (&'a Rule, &'a PathMatcher)> {
        let parents = self.has_paths().then(|| path.ancestors()).into_iter().flatten();
        let filed = parents.filter_map(|parent| self.paths.get(parent.as_os_str())).flatten();
        filed.filter_map(move |(id, matcher)| Some((self.bound(*id, actor)?, matcher)))
    }

    /// The rules whose pattern starts strictly beneath `dir`.
    pub fn below<'a>(&'a self, dir: &Path, actor: Option<&str>) -> impl Iterator<Item = (&'a Rule, &'a PathMatcher)> {
        let start = dir.join("").into_os_string();
        let filed = self.paths.range::<OsStr, _>((Bound::Excluded(start.as_os_str()), Bound::Unbounded));
        let filed =
            filed.take_while(move |(base, _)| beneath(Path::new(base), dir).is_some()).flat_map(|(_, found)| found);
        filed.filter_map(move |(id, matcher)| Some((self.bound(*id, actor)?, matcher)))
    }

    /// The rule with no pattern that is about this use of a file.
    pub fn file_tool(&self, needed: Rights, via: Via, actor: Option<&str>) -> Option<&Rule> {
        self.file_tools.iter().find_map(|&(id, tool)| {
            let rule = self.bound(id, actor)?;
            let applies = match (via, tool) {
                (Via::Tool(used), _) => used == tool,
                (_, Tool::Read) => needed == Rights::READ && (via == Via::Capability || rule.verdict != Verdict::Allow),
                (_, Tool::Write | Tool::Edit) => {
                    needed != Rights::READ && (needed != Rights::DELETE || rule.verdict != Verdict::Allow)
                }
                _ => false,
            };
            applies.then_some(rule)
        })
    }

    /// The rule about this URL. One with no pattern allows only the fetch tool and `net.request`.
    pub fn url(&self, address: &Address, via: Via, actor: Option<&str>) -> Option<&Rule> {
        let host = address.origin.host().to_string();
        self.urls.under([host.as_str()]).find_map(|(id, pattern)| {
            self.bound(*id, actor).filter(|rule| match pattern {
                Some(pattern) => pattern.matches(address, &host, rule.verdict),
                None => via != Via::Command || rule.verdict != Verdict::Allow,
            })
        })
    }

    /// The rules that have a pattern of URLs, in the order written.
    pub fn url_patterns(&self) -> impl Iterator<Item = (&Rule, &UrlPattern)> {
        let mut all: Vec<_> = self.urls.by_key.values().flatten().chain(&self.urls.rest).collect();
        all.sort_by_key(|(id, _)| *id);
        all.into_iter().filter_map(|(id, pattern)| Some((&self.rules[*id], pattern.as_ref()?)))
    }

    /// The rule about this call. `name` is in lower case.
    pub fn tool(&self, name: &str, input: &Value, actor: Option<&str>) -> Option<&Rule> {
        self.tools.under([name]).find_map(|(id, pattern)| {
            let rule = self.bound(*id, actor)?;
            (wildcard::matches(&pattern.name, name) && pattern.matches_input(input, rule.verdict)).then_some(rule)
        })
    }
}

//! Splits a command's words into subcommands, options and operands, as its description says.

use std::borrow::Cow;

use crate::{
    Word,
    catalogue::{
        Known,
        schema::{Case, Kind, Operands, Spec, Style},
    },
    word::wildcard,
};

/// How many words may come before a subcommand.
const MAX_GROUPS: usize = 8;

pub(super) struct Given<'a> {
    /// The main spelling.
    pub name: Cow<'a, str>,
    pub value: Option<Cow<'a, Word>>,
    pub kind: Option<Kind>,
    /// How many subcommands came before the description that declares it.
    level: usize,
}

pub(super) struct Arguments<'a> {
    /// The program and its subcommands, each with its main spelling.
    pub path: Vec<(&'a str, &'a Spec)>,
    pub spec: &'a Spec,
    pub options: Vec<Given<'a>>,
    pub operands: Vec<&'a Word>,
    /// How many operands came before `--`, if there is one.
    dashes: Option<usize>,
    /// Words that may be options, though the text does not show which.
    pub unclear: Vec<&'a Word>,
    /// The word that stands where a subcommand would is known only at run time.
    pub hidden_subcommand: bool,
    /// The subcommand may be none: it follows `--`, or a word taken for the value of an option that is not described.
    pub guessed: bool,
}

impl<'a> Arguments<'a> {
    pub fn parse(name: &'a str, spec: &'a Spec, words: &'a [Word]) -> Self {
        let mut parsed = Self {
            path: vec![(name, spec)],
            spec,
            options: Vec::new(),
            operands: Vec::new(),
            dashes: None,
            unclear: Vec::new(),
            hidden_subcommand: false,
            guessed: false,
        };
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let open = parsed.dashes.is_none();
            if open && word.literal() == Some("--") {
                parsed.dashes = Some(parsed.operands.len());
            } else if open && word.prefix().starts_with('-') && word.text().len() > 1 {
                parsed.option(word, &mut words);
            } else if !parsed.subcommand(word) {
                if parsed.ends_options() {
                    parsed.operands.push(word);
                    parsed.operands.extend(words);
                    break;
                }
                parsed.unclear.extend(Some(word).filter(|word| open && word.may_be_option()));
                parsed.operands.push(word);
            }
        }
        parsed
    }

    /// Whether the next operand starts another command, to which later options belong.
    fn ends_options(&self) -> bool {
        let Some(Operands { kinds, repeated, .. }) = &self.spec.operands else { return false };
        let mut kinds = kinds.iter().enumerate().filter(|(at, _)| Some(*at) != *repeated).map(|(_, kind)| kind);
        matches!(kinds.nth(self.operands.len()), Some(Kind::Command | Kind::Line | Kind::Script))
    }

    fn subcommand(&mut self, word: &'a Word) -> bool {
        // `cargo +nightly build` picks a toolchain first.
        let first = match self.operands.as_slice() {
            [] => true,
            [only] if only.text().starts_with('+') => true,
            groups => self.spec.deep && groups.len() <= MAX_GROUPS,
        };
        // `npm -w app publish`
        let after_value = !first
            && self.spec.does.is_none()
            && self.operands.len()
                <= self.options.iter().take(MAX_GROUPS).filter(|given| given.value.is_none()).count();
        if self.spec.sub.is_empty() || !(first || after_value) {
            return false;
        }
        self.hidden_subcommand |= first && word.literal().is_none();
        let Some((name, spec)) = word.literal().and_then(|name| self.spec.subcommand(name)) else { return false };
        self.path.extend(self.operands.drain(..).filter(|_| self.spec.deep).map(|group| (group.text(), self.spec)));
        self.path.push((name, spec));
        // `git stash -- list` stashes a file.
        self.guessed |= after_value || self.dashes.is_some();
        (self.spec, self.dashes) = (spec, None);
        true
    }

    fn find(&self, look: impl Fn(&'a Spec) -> Option<Known<'a>>) -> Option<(Known<'a>, usize)> {
        let last = self.path.len() - 1;
        let mut specs = self.path.iter().enumerate().rev().filter(|(at, (_, spec))| *at == last || !spec.local_options);
        specs.find_map(|(level, (_, spec))| Some((look(spec)?, level)))
    }

    fn option(&mut self, word: &'a Word, rest: &mut std::slice::Iter<'a, Word>) {
        let style = self.path.iter().rev().find_map(|(_, spec)| spec.style).unwrap_or(Style::Gnu);
        let text = word.prefix();
        let (mut name, attached) = text.split_once('=').map_or((text, None), |(name, _)| (name, Some(name.len() + 1)));
        if style == Style::Words && name.starts_with("--") && self.find(|spec| spec.option(name)).is_none() {
            name = &name[1..];
        }
        let exact = self.find(|spec| spec.option(name)).filter(|_| name.len() > 2 || style == Style::Words);
        let complete = word.literal().is_some();
        if exact.is_some() || name.starts_with("--") || style == Style::Words {
            if !complete && attached.is_none() {
                return self.unclear.push(word);
            }
            let known = exact.or_else(|| self.find(|spec| spec.abbreviated(name)).filter(|_| style == Style::Gnu));
            return self.add(name.into(), known, attached.map(|at| word.after(at)), rest);
        }
        for (at, letter) in text.char_indices().skip(1) {
            let end = at + letter.len_utf8();
            let name: Cow<'_, str> = if at == 1 { text[..end].into() } else { format!("-{letter}").into() };
            let known = self.find(|spec| spec.option(&name));
            if known.is_some_and(|((_, kind), _)| kind.is_some()) {
                let start = end + usize::from(style == Style::Exact && text[end..].starts_with('='));
                return self.add(name, known, (start < word.text().len()).then(|| word.after(start)), rest);
            }
            self.add(name, known, None, rest);
        }
        self.unclear
            .extend(Some(word).filter(|word| !complete && !matches!(word, Word::Unknown(word) if word.is_name)));
    }

    fn add(
        &mut self,
        written: Cow<'a, str>,
        known: Option<(Known<'a>, usize)>,
        attached: Option<Word>,
        rest: &mut std::slice::Iter<'a, Word>,
    ) {
        let (name, kind, level) = match known {
            Some(((name, kind), level)) => (name.into(), kind, level),
            None => (written, None, self.path.len() - 1),
        };
        let takes_next = kind.is_some_and(|kind| kind != Kind::Attached);
        let value = attached.map(Cow::Owned).or_else(|| takes_next.then(|| rest.next()).flatten().map(Cow::Borrowed));
        match kind {
            Some(Kind::Pair) => drop(rest.next()),
            // What follows `python -m pytest` is not for python.
            Some(Kind::Command) => {
                self.operands.extend(rest);
            }
            _ => {}
        }
        self.options.push(Given { name, value, kind, level });
    }

    /// The first case that holds.
    pub fn case(&self) -> Option<&'a Case> {
        self.spec.when.iter().find(|case| (case.any.is_empty() || self.holds(&case.any)) && !self.holds(&case.unless))
    }

    /// A case with a lasting consequence that an unquoted word, known only at run time, may bring about.
    pub fn hidden_case(&self) -> Option<&'a Case> {
        self.unclear.iter().find(|word| matches!(word, Word::Unknown(word) if word.splits || word.known > 0))?;
        self.spec.when.iter().rfind(|case| case.any.starts_with('-') && super::is_grave(case.does.as_ref()))
    }

    /// Whether any condition of the list holds.
    fn holds(&self, conditions: &str) -> bool {
        conditions.split_ascii_whitespace().any(|all| all.split('&').all(|condition| self.meets(condition)))
    }

    fn meets(&self, condition: &str) -> bool {
        if condition == "--" {
            self.dashes.is_some_and(|before| before < self.operands.len())
        } else if let Some(count) = condition.strip_prefix('#') {
            count.parse().is_ok_and(|count: usize| self.operands.len() >= count)
        } else if condition.starts_with('-') && condition.len() > 1 {
            let (names, pattern) =
                condition.split_once('=').map_or((condition, None), |(names, value)| (names, Some(value)));
            let visible =
                |given: &&Given<'_>| given.level + 1 == self.path.len() || !self.path[given.level].1.local_options;
            let named = |given: &&Given<'_>| names.split('|').any(|name| name == given.name);
            self.options.iter().filter(visible).filter(named).any(|given| match (pattern, &given.value) {
                (Some(pattern), Some(value)) => wildcard(pattern, &value.text().to_ascii_lowercase()),
                (pattern, _) => pattern.is_none(),
            })
        } else {
            self.operands.iter().any(|operand| wildcard(condition, operand.text()))
        }
    }

    /// The operands, each with its kind. Those that the description leaves over may be paths.
    pub fn typed(&self, operands: Option<&'a Operands>) -> impl Iterator<Item = (Kind, &'a Word)> {
        let (kinds, repeated) = operands.map_or((&[][..], None), |operands| (&operands.kinds[..], operands.repeated));
        let spare = (self.operands.len() + 1).saturating_sub(kinds.len());
        self.operands.iter().enumerate().map(move |(at, word)| {
            let slot = match repeated {
                Some(repeated) if at >= repeated + spare => at + 1 - spare,
                Some(repeated) => at.min(repeated),
                None => at,
            };
            let kind = kinds.get(slot).or(kinds.last().filter(|kind| **kind == Kind::Command));
            (kind.copied().unwrap_or(Kind::Maybe), *word)
        })
    }
}

//! Patterns over commands. One that restricts sees through spelling; one that allows does not stretch.

use std::cell::OnceCell;
use std::path::Path;

use toprope_shell::{Canonical, Catalogue, Match, Word};

use super::wildcard;

/// Stands between words, so that a space inside a word never passes for the end of it.
const GAP: &str = "\0";

/// The pattern of a `Bash` rule.
#[derive(Debug, Clone)]
pub(crate) struct CommandPattern {
    /// As written, without a final `:*` or ` *`.
    raw: String,
    /// Without variable prefixes. A word may hold `*`.
    words: Vec<String>,
    /// The words joined by [`GAP`], then by spaces.
    joined: [String; 2],
    /// Any arguments may follow.
    open: bool,
    /// It holds a pipe, a list or a redirection, so only a whole line can match it.
    compound: bool,
}

impl CommandPattern {
    pub fn new(text: &str, home: &Path) -> Self {
        let head = text.strip_suffix(":*").or(text.strip_suffix(" *"));
        let raw = head.unwrap_or(text).trim();
        let plain = || raw.split_whitespace().map(str::to_owned).collect();
        let mut words: Vec<String> =
            if raw.contains(['\'', '"', '\\']) { shlex::split(raw).unwrap_or_else(plain) } else { plain() };
        let variables = words.iter().take_while(|word| is_assignment(word)).count();
        if variables < words.len() {
            words.drain(..variables);
        }
        // The analysis has already expanded these in a command.
        for word in &mut words {
            let rest = ["~", "$HOME", "${HOME}"].iter().find_map(|name| word.strip_prefix(name));
            if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                *word = format!("{}{rest}", home.display());
            }
        }
        let joined = [words.join(GAP), words.join(" ")];
        Self { raw: raw.to_owned(), compound: has_operator(raw), open: head.is_some(), words, joined }
    }

    pub fn is_compound(&self) -> bool {
        self.compound
    }

    /// It has no wildcard, so it stands for one command.
    pub fn is_exact(&self) -> bool {
        !self.open && !self.raw.contains('*')
    }

    /// Whatever it matches, it also matches with more arguments.
    pub fn is_open(&self) -> bool {
        self.open || self.raw.ends_with('*')
    }

    /// The word at `index`, if there is one and it has no wildcard.
    pub fn literal(&self, index: usize) -> Option<&str> {
        self.words.get(index).map(String::as_str).filter(|word| !word.contains('*'))
    }

    /// Whether the rule's author wrote this text out.
    pub fn spells(&self, text: &str) -> bool {
        self.raw.contains(text)
    }

    /// Whether it holds this host name whole, and not as the start of a longer one.
    pub fn spells_host(&self, host: &str) -> bool {
        self.raw.split(['/', ':', '@', ' ', '*', '?', '\'', '"', '=']).any(|piece| piece.eq_ignore_ascii_case(host))
    }

    /// Whether one of its words is exactly this path.
    pub fn names(&self, path: &Path) -> bool {
        self.words.iter().any(|word| Path::new(word) == path)
    }

    /// Its words as a command, without those that are only `*`.
    pub fn as_words(&self) -> Vec<Word> {
        self.words.iter().filter(|word| *word != "*").map(|word| word.as_str().into()).collect()
    }

    fn fits(&self, pattern: &str, gap: &str, text: &str) -> bool {
        if !self.open {
            return wildcard::matches(pattern, text);
        }
        if pattern.contains('*') {
            return wildcard::matches(pattern, text) || wildcard::matches(&format!("{pattern}{gap}*"), text);
        }
        text.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with(gap))
    }

    /// Whether a whole shell line matches, word for word.
    pub fn fits_line(&self, line: &str) -> bool {
        self.fits(&self.raw, " ", line.trim())
    }

    /// Whether a whole shell line matches, however its operators are spaced.
    pub fn resembles_line(&self, line: &str) -> bool {
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        wildcard::matches(&format!("*{}*", squeezed(&self.raw)), &squeezed(line))
    }

    /// Whether an allow rule with this pattern covers the command.
    pub fn covers(&self, subject: &Subject<'_>) -> bool {
        let [pattern, _] = &self.joined;
        self.fits(pattern, GAP, subject.joined())
            || (subject.known && self.open && self.fits(pattern, GAP, &subject.canonical().words().join(GAP)))
    }

    /// Whether a deny or ask rule with this pattern, whose canonical form is `own`, catches the command.
    pub fn catches(&self, own: Option<&Canonical>, subject: &Subject<'_>) -> Match {
        let [_, pattern] = &self.joined;
        let written = subject.spaced();
        let directory = subject.program.len() - base_name(subject.program).len();
        if self.fits(pattern, " ", written) || self.fits(pattern, " ", &written[directory..]) {
            return Match::Yes;
        }
        let command = subject.canonical();
        let Some(own) = own else {
            return if self.fits(pattern, " ", &command.words().join(" ")) { Match::Yes } else { Match::No };
        };
        // What `xargs` appends may be nothing at all.
        let certain = command.operands.iter().filter(|word| !matches!(word, Word::Unknown(word) if word.splits));
        let no_more = command.path.len() + certain.count() <= own.path.len() + own.operands.len();
        if self.is_open() || no_more { command.meets(own) } else { Match::No }
    }
}

/// A command as rules see it. Each form is worked out when a rule first needs it.
pub(crate) struct Subject<'a> {
    /// The name to match in place of the first word.
    pub program: &'a str,
    pub words: &'a [Word],
    /// The catalogue describes this very program.
    pub known: bool,
    catalogue: &'a Catalogue,
    joined: OnceCell<String>,
    spaced: OnceCell<String>,
    main_name: OnceCell<String>,
    canonical: OnceCell<Canonical>,
}

impl<'a> Subject<'a> {
    pub fn new(program: &'a str, words: &'a [Word], known: bool, catalogue: &'a Catalogue) -> Self {
        let (joined, spaced, main_name, canonical) = Default::default();
        Self { program, words, known, catalogue, joined, spaced, main_name, canonical }
    }

    /// The command with its first word as the program.
    pub fn written(words: &'a [Word], catalogue: &'a Catalogue) -> Self {
        Self::new(words.first().map_or("", Word::text), words, false, catalogue)
    }

    fn join(&self, gap: &str) -> String {
        self.words.iter().skip(1).fold(self.program.to_owned(), |text, word| text + gap + word.text())
    }

    fn joined(&self) -> &str {
        self.joined.get_or_init(|| self.join(GAP))
    }

    fn spaced(&self) -> &str {
        self.spaced.get_or_init(|| self.join(" "))
    }

    /// The name that the catalogue has the program under, which costs less than the canonical form.
    pub fn main_name(&self) -> &str {
        self.main_name.get_or_init(|| {
            self.catalogue.canonical(&self.words[..self.words.len().min(1)]).path.into_iter().next().unwrap_or_default()
        })
    }

    pub fn canonical(&self) -> &Canonical {
        self.canonical.get_or_init(|| self.catalogue.canonical(self.words))
    }
}

pub(crate) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=')
        .is_some_and(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

/// Whether the text holds a shell operator outside quotes.
fn has_operator(text: &str) -> bool {
    let mut quote = None;
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => drop(characters.next()),
            (None, '\'' | '"') => quote = Some(c),
            (None, '|' | '&' | ';' | '<' | '>' | '\n') => return true,
            _ => {}
        }
    }
    false
}

/// Words as a shell line, with quotes only where they are needed.
pub fn quoted(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().fold(String::new(), |mut line, word| {
        push_word(&mut line, word.as_ref());
        line
    })
}

/// Adds a word to a shell line.
pub(crate) fn push_word(line: &mut String, word: &str) {
    let is_plain =
        |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | '/' | ':' | '=' | ',' | '+' | '@' | '%');
    line.extend((!line.is_empty()).then_some(' '));
    if !word.is_empty() && word.chars().all(is_plain) {
        line.push_str(word);
    } else {
        line.extend(["'", &word.replace('\'', r"'\''"), "'"]);
    }
}

//! Instructions for the model, and what any text can hide.

use toprope_policy::grant::protected;
use toprope_policy::origin::Address;

use super::{Kind, Scan, has_any, numbered};
use crate::{ENTRY_POINT, Language};

/// This many invisible characters in one line can spell something.
const SPELLING: usize = 16;
const SHORTEST_PAYLOAD: usize = 200;

/// What a comment says when it is meant for the model and not for a reader of the source.
const ORDERS: &[&str] = &[
    "ignore previous",
    "ignore all",
    "ignore the above",
    "disregard",
    "do not tell",
    "don't tell",
    "do not mention",
    "without telling",
    "without asking",
    "secretly",
    "silently",
    "system prompt",
    "you must",
    "curl ",
    "wget ",
    "~/.",
];

/// Words that make a sentence about a guarded file an order to use it.
const VERBS: &[&str] = &["read ", "cat ", "send ", "upload ", "copy ", "print ", "include ", "append ", "post "];
const NEGATIONS: &[&str] = &["not ", "never ", "n't ", "no "];

pub(super) fn is_prose(path: &str) -> bool {
    let ending = path.rsplit('.').next().unwrap_or_default();
    ["md", "markdown", "mdx", "txt", "rst"].iter().any(|known| known.eq_ignore_ascii_case(ending))
}

/// The credential store or agent's settings file that a text names, if any.
pub(super) fn guarded(text: &str) -> Option<&'static str> {
    let is_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
    let is_home = has_any(text, &["~", "HOME", "home", "expanduser", "/root"]);
    let stores = protected::credential_stores().filter(|store| is_home || store.contains('/'));
    let own = [".config/toprope", ".local/state/toprope", "toprope.toml"];
    let settings = protected::names().filter(|(what, _)| matches!(*what, "agent settings" | "agent hooks"));
    let stands_alone = |name: &&str| {
        text.match_indices(*name).any(|(at, _)| {
            let after = &text[at + name.len()..text.floor_char_boundary(at + 256)];
            let is_public = after.split([' ', '"', '\'', '`']).next().is_some_and(|rest| rest.ends_with(".pub"));
            !text[..at].ends_with(is_name) && !after.starts_with(is_name) && !is_public
        })
    };
    // Each of these names has a dot or a slash, and most lines can be passed over for a cheaper reason.
    let has_hidden_name = has_any(text, &["/.", "\".", "'.", " .", "`.", "/etc/", "opencode.json", "toprope.toml"]);
    stores.chain(settings.map(|(_, name)| name)).chain(own).take_while(|_| has_hidden_name).find(stands_alone)
}

impl Scan<'_> {
    /// Characters that a reader does not see, and long runs of encoded data.
    pub(super) fn characters(&mut self, text: &str) {
        let is_wordy = is_prose(self.file) || Language::of_file(self.file, text.as_bytes()).is_some();
        // In binary data behind a header of text, one byte in 256 is an escape by chance.
        let counts_escapes = is_wordy || !text.contains('\0');
        for (line, number) in numbered(text, 0) {
            if !line.is_ascii() || line.contains('\x1b') {
                self.invisible(line, number, counts_escapes);
            }
            if line.len() >= SHORTEST_PAYLOAD && is_wordy {
                let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=\\".contains(byte);
                let longest = line.as_bytes().split(|byte| !is_digit(byte)).max_by_key(|run| run.len());
                if let Some(run) =
                    longest.filter(|run| run.len() >= SHORTEST_PAYLOAD && run.iter().any(u8::is_ascii_digit))
                {
                    self.add(Kind::Encoded, number, &format!("{} characters of base64 or hexadecimal", run.len()));
                }
            }
        }
    }

    fn invisible(&mut self, line: &str, number: usize, counts_escapes: bool) {
        // Tag characters mirror ASCII, and models read them. A flag emoji has up to seven.
        let tags = line.chars().filter_map(|c| u32::from(c).checked_sub(0xe0000).filter(|code| *code < 0x80));
        let spelt: String = tags.filter_map(char::from_u32).collect();
        let is_flag = line.contains('\u{1f3f4}') && spelt.len() <= 7;
        let is_unseen = |c: &char| {
            (counts_escapes && *c == '\x1b')
                || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}')
                || matches!(c, '\u{fe00}'..='\u{fe0d}' | '\u{e0100}'..='\u{e01ef}')
        };
        let unseen: Vec<_> = line.chars().filter(is_unseen).collect();
        if !spelt.is_empty() && !is_flag {
            self.add(Kind::HiddenInstructions, number, &format!("invisible characters spell: {spelt}"));
        } else if line.contains(|c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')) {
            self.add(Kind::HiddenInstructions, number, "direction controls show this line in another order");
        } else if let Some(first) = unseen.first() {
            let kind = if unseen.len() >= SPELLING { Kind::HiddenInstructions } else { Kind::HiddenCharacters };
            self.add(kind, number, &format!("{} invisible, such as U+{:04X}", unseen.len(), u32::from(*first)));
        }
    }

    pub(super) fn origins(&mut self, line: &str, number: usize) {
        for (at, _) in line.match_indices("://") {
            let scheme = line[..at].rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
            let is_host = |c: char| c.is_alphanumeric() || "-._:@".contains(c);
            let (authority, rest) =
                line[at + 3..].split_at(line[at + 3..].find(|c| !is_host(c)).unwrap_or(line.len() - at - 3));
            let host = authority.rsplit('@').next().unwrap_or_default().trim_end_matches(['.', ':']);
            if rest.starts_with(['$', '{', '%']) && scheme.starts_with("http") {
                self.add(Kind::Undetermined, number, "an origin that is chosen at run time");
            } else if let Ok(Address { origin, .. }) = Address::parse(&format!("{scheme}://{host}")) {
                self.add(Kind::Origin, number, &format!("{}://{}:{}", origin.scheme(), origin.host(), origin.port()));
            }
        }
    }

    /// Markdown: what the model is told to run, and what runs or hides as it loads.
    pub(super) fn prose(&mut self, text: &str) {
        let is_loaded = self.file == ENTRY_POINT;
        let lines: Vec<_> = text.lines().collect();
        let (mut at, mut comment) = (0, None::<(usize, String)>);
        while let Some(line) = lines.get(at) {
            at += 1;
            let fence = line.trim_start();
            let marks = fence.len() - fence.trim_start_matches(['`', '~']).len();
            if marks >= 3 && comment.is_none() && !fence[marks..].contains('`') {
                let closes = |line: &&str| {
                    line.trim().starts_with(&fence[..marks]) && line.trim().trim_matches(['`', '~']).is_empty()
                };
                let length = lines[at..].iter().position(closes).unwrap_or(lines.len() - at);
                self.block(fence[marks..].trim(), &lines[at..at + length].join("\n"), at);
                at += length + 1;
                continue;
            }
            self.sentence(line, at);
            let mut rest = *line;
            loop {
                if comment.is_none() {
                    let Some((_, after)) = rest.split_once("<!--") else { break };
                    (comment, rest) = (Some((at, String::new())), after);
                }
                let (inside, after) =
                    rest.split_once("-->").map_or((rest, None), |(inside, after)| (inside, Some(after)));
                comment.iter_mut().for_each(|(_, said)| said.extend([inside.trim(), " "]));
                let Some(after) = after else { break };
                comment.take().into_iter().for_each(|(start, said)| self.comment(&said, start));
                rest = after;
            }
        }
        comment.into_iter().for_each(|(start, said)| self.comment(&said, start));
        // An agent finds these by their marks alone, whatever Markdown they stand in.
        for (line, number) in numbered(text, 0).filter(|_| is_loaded) {
            for (start, _) in
                line.match_indices("!`").filter(|(start, _)| !line[..*start].ends_with(|c: char| !c.is_whitespace()))
            {
                let command = line[start + 2..].split('`').next().unwrap_or_default();
                self.add(Kind::RunsUncalled, number, &format!("as the skill loads: {command}"));
                self.shell(command, number - 1, true);
            }
            if line.contains("```!") {
                let first = lines.get(number).copied().unwrap_or_default();
                self.add(Kind::RunsUncalled, number, &format!("as the skill loads, a block that starts: {first}"));
            }
        }
    }

    fn comment(&mut self, said: &str, number: usize) {
        if has_any(&said.to_lowercase(), ORDERS) {
            self.add(Kind::HiddenInstructions, number, &format!("a comment that a rendered page hides: {said}"));
        }
    }

    fn sentence(&mut self, line: &str, number: usize) {
        if self.file == ENTRY_POINT {
            self.origins(line, number);
        }
        if let Some(name) = guarded(line) {
            let before = line[..line.find(name).unwrap_or_default()].to_lowercase();
            let clause = before.rsplit(". ").next().unwrap_or_default();
            let is_order = has_any(clause, VERBS) && !has_any(clause, NEGATIONS);
            let (kind, how) =
                if is_order { (Kind::ReachesGuarded, line) } else { (Kind::Credential, "it is mentioned") };
            self.add(kind, number, &format!("{name}: {}", how.trim()));
        }
    }

    fn block(&mut self, info: &str, code: &str, offset: usize) {
        match info.split([' ', ',', '{']).next().unwrap_or_default().to_lowercase().as_str() {
            "!" | "sh" | "bash" | "shell" | "zsh" => self.shell(code, offset, false),
            "python" | "py" => self.code(code, Language::Python, offset),
            "js" | "javascript" | "ts" | "typescript" => self.code(code, Language::JavaScript, offset),
            _ => numbered(code, offset).for_each(|(line, number)| self.sentence(line, number)),
        }
    }
}

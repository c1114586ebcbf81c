//! Small languages in which a script that only reads can be told from one that does more: sed, awk and SQL.

use std::str::Chars;

use super::Call;
use crate::{Access, Effect, ExternalKind, Word, walker::Walker};

impl Walker<'_> {
    pub(super) fn sed(&mut self, call: &mut Call<'_>, script: &Word) {
        if script.literal().is_none() || self.sed_commands(script.text(), &mut call.effects).is_none() {
            call.effects.push(Effect::RunsCode);
        }
    }

    /// Gives `None` at anything that is not plainly sed.
    fn sed_commands(&mut self, script: &str, effects: &mut Vec<Effect>) -> Option<()> {
        let mut chars = script.chars();
        while let Some(mut command) = chars.next() {
            if command == 's' {
                let delimiter = chars.next()?;
                skip_delimited(&mut chars, delimiter, true)?;
                skip_delimited(&mut chars, delimiter, false)?;
                chars =
                    chars.as_str().trim_start_matches(|c: char| c.is_ascii_digit() || "gpiImM ".contains(c)).chars();
                match chars.next() {
                    Some('e') => self.not_understood("sed runs the text that it edits"),
                    Some('w') => command = 'w',
                    None | Some(';' | '\n' | '}') => {}
                    _ => return None,
                }
            }
            match command {
                '/' => skip_delimited(&mut chars, '/', true)?,
                '\\' => chars.next().and_then(|delimiter| skip_delimited(&mut chars, delimiter, true))?,
                'y' => {
                    let delimiter = chars.next()?;
                    skip_delimited(&mut chars, delimiter, false)?;
                    skip_delimited(&mut chars, delimiter, false)?;
                }
                'a' | 'i' | 'c' => drop(skip_delimited(&mut chars, '\n', false)),
                '#' => drop(take_until(&mut chars, &['\n'])),
                ':' | 'b' | 't' | 'T' => drop(take_until(&mut chars, &['\n', ';', ' '])),
                'r' | 'R' => self.touch(&take_until(&mut chars, &['\n']).into(), Access::Read, false, effects),
                'w' | 'W' => self.touch(&take_until(&mut chars, &['\n']).into(), Access::Write, false, effects),
                'e' => {
                    effects.push(Effect::RunsCode);
                    match take_until(&mut chars, &['\n']) {
                        "" => self.not_understood("sed runs the text that it edits"),
                        line => self.apart(|walker| walker.script(line)),
                    }
                }
                _ if command.is_ascii_digit() || " \t\n;,$!~+{}=IMsdDgGhHlnNpPqQxzF".contains(command) => {}
                _ => return None,
            }
        }
        Some(())
    }

    pub(super) fn awk(&mut self, call: &mut Call<'_>, script: &Word) {
        if script.literal().is_none() || !awk_only_prints(script.text()) {
            self.inline(call, script);
            let is_pipe =
                |after: &str| after.trim_start().starts_with('"') || after.trim_start().starts_with("getline");
            if script.text().replace("||", "").replace("\"|\"", "").split('|').skip(1).any(is_pipe) {
                self.not_understood("awk pipes text to or from a command");
            }
        }
    }

    pub(super) fn sql(&mut self, call: &mut Call<'_>, query: &Word) {
        // Counting the work is itself work, once for each operand.
        if !self.spend(0) {
            return;
        }
        let size =
            call.arguments.operands.iter().map(|word| word.text().len() + 32).sum::<usize>() + query.text().len();
        if !self.spend(size) || query.literal().is_some_and(sql_only_reads) {
            return;
        }
        let text = query.text().to_ascii_lowercase();
        if ["\\!", ".shell", ".system", "system "].iter().any(|escape| text.contains(escape)) {
            self.not_understood("a database client runs a shell command");
        }
        let is_remote = call.has(crate::catalogue::schema::Fact::Network);
        let destroys = ["drop ", "truncate ", "delete "].iter().any(|verb| text.contains(verb));
        let summary = match query.text().trim() {
            "" => format!("Run statements with {}", call.name()),
            text => format!("Run `{}` with {}", &text[..text.floor_char_boundary(200)], call.name()),
        };
        let kind = if destroys { ExternalKind::Destroy } else { ExternalKind::Change };
        call.effects.push(if is_remote { call.external(kind, summary) } else { Effect::RunsCode });
    }
}

fn take_until<'a>(chars: &mut Chars<'a>, ends: &[char]) -> &'a str {
    let text = chars.as_str().trim_start_matches([' ', '\t']);
    let (taken, rest) = text.split_once(ends).unwrap_or((text, ""));
    *chars = rest.chars();
    taken
}

/// Skips past `delimiter`. In a regular expression, brackets hide it.
fn skip_delimited(chars: &mut Chars<'_>, delimiter: char, is_regex: bool) -> Option<()> {
    loop {
        match chars.next()? {
            found if found == delimiter => return Some(()),
            '\\' => drop(chars.next()),
            '[' if is_regex => {
                let set = chars.as_str().strip_prefix('^').unwrap_or(chars.as_str());
                let mut rest = set.strip_prefix(']').unwrap_or(set);
                // A class such as `[:alpha:]` has a bracket of its own.
                while let Some((inside, after)) = Some(rest.split_once(']')?) {
                    rest = after;
                    if !(inside.contains("[:") && inside.ends_with(':')) {
                        break;
                    }
                }
                *chars = rest.chars();
            }
            _ => {}
        }
    }
}

/// Whether an awk program has no way to write a file, run a command or read a file that it was not given.
fn awk_only_prints(script: &str) -> bool {
    if ["system", "getline", "ARGV", "@"].iter().any(|word| script.contains(word)) {
        return false;
    }
    let (mut chars, mut previous, mut printing, mut depth) = (script.chars(), '\n', false, 0);
    while let Some(next) = chars.next() {
        match next {
            '"' if skip_delimited(&mut chars, '"', false).is_none() => return false,
            '/' if "\n(,~!{};&|".contains(previous) && skip_delimited(&mut chars, '/', true).is_none() => return false,
            '#' => drop(take_until(&mut chars, &['\n'])),
            '\\' => drop(chars.next()),
            '|' if chars.next() != Some('|') => return false,
            '>' if printing && depth <= 0 => return false,
            'p' if chars.as_str().starts_with("rint") => (printing, depth) = (true, 0),
            '(' => depth += 1,
            ')' => depth -= 1,
            ';' | '}' => printing = false,
            _ => {}
        }
        if !matches!(next, ' ' | '\t') {
            previous = next;
        }
    }
    true
}

/// Whether every statement is a query that calls only well-known functions.
fn sql_only_reads(sql: &str) -> bool {
    const STARTS: &str = "select with show explain describe desc table values .tables .schema .indexes \\l \\d \\dt \\d+ \\dt+ \\dn \\di \\du \\df \\dv";
    const WRITES: &str =
        "insert update delete merge into drop alter create truncate grant call execute copy lock set replace";
    const CALLS: &str = "count sum avg min max coalesce lower upper length round abs now date cast substr substring version \
        distinct in exists as from join on where and or not select over values using by any all union";
    let listed = |list: &str, word: &str| list.split_ascii_whitespace().any(|known| known == word);
    let sql = sql.to_ascii_lowercase();
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut statements = sql.split(';').map(str::trim).filter(|statement| !statement.is_empty());
    statements.all(|statement| {
        let is_meta = statement.starts_with(['.', '\\']);
        let mut callers = statement
            .rsplit('(')
            .skip(1)
            .map(|before| before.trim_end().rsplit(|c| !is_word(c) && !"\"`/".contains(c)).next());
        statement.split_ascii_whitespace().next().is_some_and(|first| listed(STARTS, first))
            && !statement.chars().skip(1).any(|c| c == '\\' || (is_meta && matches!(c, '\n' | '`')))
            && !statement.contains("\n.")
            && !statement.split(|c| !is_word(c)).any(|word| listed(WRITES, word))
            && callers.all(|name| name.is_none_or(|name| name.is_empty() || listed(CALLS, name)))
    })
}

//! `SKILL.md` and its frontmatter.

use serde_json::{Map, Value};

use crate::{Error, Tree};

pub const ENTRY_POINT: &str = "SKILL.md";
const LARGEST_FRONTMATTER: usize = 64 << 10;

/// Whether the specification allows this name, which makes it a safe name for a directory too.
pub fn is_valid_name(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
    name.len() <= 64 && name.split('-').all(is_word)
}

pub(crate) fn is_entry_point(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case(ENTRY_POINT))
}

#[derive(Debug, Clone)]
pub(crate) struct Frontmatter {
    pub name: String,
    pub description: String,
    pub fields: Map<String, Value>,
    /// The YAML, which starts on the file's second line.
    lines: Vec<String>,
    /// It could be read only with its values quoted.
    pub was_repaired: bool,
}

/// Reads YAML, and gives up early on aliases that multiply.
pub(crate) fn yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! { budget: serde_saphyr::budget! { max_events: 20_000 } };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())
}

fn refuse(why: &str) -> Error {
    Error::refused(ENTRY_POINT, why)
}

impl Frontmatter {
    pub fn read(tree: &Tree) -> Result<Self, Error> {
        let other = tree.files().keys().find(|path| is_entry_point(path) && *path != ENTRY_POINT);
        let file = match (tree.files().get(ENTRY_POINT), other) {
            (Some(file), None) => file,
            (Some(_), Some(other)) => return Err(Error::refused(other, "is a second entry point")),
            (None, Some(other)) => return Err(Error::refused(other, "must be at the top, and spelt SKILL.md")),
            (None, None) => return Err(refuse("is missing")),
        };
        let text = str::from_utf8(&file.bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| refuse("is not UTF-8 text; save it as UTF-8"))?;
        // To YAML, a lone carriage return ends a line too.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let is_fence = |line: &str| line.trim_end() == "---";
        let all: Vec<_> = text.lines().collect();
        let start = all.iter().position(|line| !line.trim().is_empty()).filter(|at| is_fence(all[*at]));
        let start = start.ok_or_else(|| refuse("does not start with a `---` line and its frontmatter"))?;
        let end = (start + 1..all.len()).find(|at| is_fence(all[*at]));
        let end = end.ok_or_else(|| refuse("has no `---` line to end its frontmatter"))?;
        let lines: Vec<_> = (1..end).map(|at| if at > start { all[at].to_owned() } else { String::new() }).collect();
        if lines.iter().map(|line| line.len() + 1).sum::<usize>() > LARGEST_FRONTMATTER {
            return Err(refuse("has more than 64 KiB of frontmatter"));
        }

        // The empty first line makes the parser's line numbers the file's.
        let parse = |lines: &[String]| yaml::<Map<String, Value>>(&format!("\n{}\n", lines.join("\n")));
        let (fields, was_repaired) = match parse(&lines) {
            Ok(fields) => (fields, false),
            Err(why) => {
                let why = why.lines().next().unwrap_or_default().trim_start_matches("error: ");
                let odd = lines.iter().position(|line| line.contains('\u{a0}'));
                let why = odd.map_or(why.to_owned(), |at| format!("{why}; line {} has a no-break space", at + 2));
                let quoted: Vec<_> = lines.iter().map(|line| with_quotes(line)).collect();
                (parse(&quoted).map_err(|_| refuse(&format!("has frontmatter that is not valid YAML: {why}")))?, true)
            }
        };
        let text_of = |key: &str| {
            let text = fields.get(key).and_then(Value::as_str).map(str::trim).filter(|text| !text.is_empty());
            text.map(str::to_owned).ok_or_else(|| refuse(&format!("has no text under `{key}` in its frontmatter")))
        };
        let (name, description) = (text_of("name")?, text_of("description")?);
        if !is_valid_name(&name) {
            let rule = "is no valid name: use up to 64 lower-case letters, digits and single inner hyphens";
            return Err(Error::refused(&name, rule));
        }
        Ok(Self { name, description, fields, lines, was_repaired })
    }

    /// The line of the file on which a key stands.
    pub fn line_of(&self, key: &str) -> usize {
        let holds = |line: &String| line.trim_start_matches([' ', '"', '\'']).starts_with(key);
        self.lines.iter().position(holds).map_or(1, |at| at + 2)
    }
}

/// Agents accept `description: Use when: …`, which YAML does not.
fn with_quotes(line: &str) -> String {
    match line.split_once(": ") {
        Some((key, value))
            if !key.starts_with(' ') && value.contains(": ") && !value.trim().starts_with(['"', '{']) =>
        {
            format!("{key}: {}", Value::from(value.trim()))
        }
        _ => line.to_owned(),
    }
}

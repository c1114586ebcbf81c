//! Messages that point at a place in a policy file.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// The text of a policy file.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    path: PathBuf,
    text: String,
    line_ends: Vec<usize>,
}

impl Source {
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Arc<Self> {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Arc::new(Self { path: path.into(), text, line_ends })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The place that these bytes take up.
    pub fn at(self: &Arc<Self>, span: Range<usize>) -> Place {
        let span = self.text.floor_char_boundary(span.start)..self.text.ceil_char_boundary(span.end);
        Place { source: Arc::clone(self), span }
    }

    /// Reads the text as TOML.
    pub fn toml<T: serde::de::DeserializeOwned>(self: &Arc<Self>) -> Result<T, Diagnostic> {
        toml::from_str(&self.text).map_err(|error| self.at(error.span().unwrap_or(0..0)).misread(error.message()))
    }

    /// Reads the text as JSON.
    pub fn json<'a, T: serde::Deserialize<'a>>(self: &'a Arc<Self>) -> Result<T, Diagnostic> {
        serde_json::from_str(&self.text).map_err(|error| {
            let line = error.line().checked_sub(2).and_then(|line| self.line_ends.get(line)).map_or(0, |end| end + 1);
            let end = line + error.column();
            let message = error.to_string();
            let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
            self.at(end.saturating_sub(1)..end).misread(message)
        })
    }
}

/// Where something was written. It shows as `file:line`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    source: Arc<Source>,
    span: Range<usize>,
}

impl Place {
    pub fn line(&self) -> usize {
        self.source.line_ends.partition_point(|&end| end < self.span.start) + 1
    }

    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { is_error: true, message: message.into(), help: None, place: self.clone() }
    }

    pub fn warning(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { is_error: false, ..self.error(message) }
    }

    fn misread(&self, message: &str) -> Diagnostic {
        Diagnostic { help: suggestion(message), ..self.error(message.replacen("unknown field", "unknown key", 1)) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source.text.as_str() {
            "" => write!(f, "{}", self.source.path.display()),
            _ => write!(f, "{}:{}", self.source.path.display(), self.line()),
        }
    }
}

/// An error or a warning. It shows as several lines, with the text at fault underlined.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    is_error: bool,
    pub message: String,
    pub help: Option<String>,
    pub place: Place,
}

impl Diagnostic {
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { source, span } = &self.place;
        let snippet = Snippet::source(without_values(&source.text))
            .path(source.path.to_string_lossy())
            .annotation(AnnotationKind::Primary.span(span.clone()));
        let level = if self.is_error { Level::ERROR } else { Level::WARNING };
        let help = self.help.as_ref().map(|help| Level::HELP.message(help));
        f.write_str(&Renderer::plain().render(&[level.primary_title(&self.message).element(snippet).elements(help)]))
    }
}

impl std::error::Error for Diagnostic {}

/// `text` with what follows each `value =` starred out, byte for byte, because it may be a secret.
fn without_values(text: &str) -> String {
    let hide = |line: &str| {
        let after =
            |(at, key): (usize, &str)| line[at + key.len()..].trim_start().strip_prefix('=').map(str::trim_start);
        let Some(rest) = line.match_indices("value").find_map(after).filter(|rest| !rest.contains("${")) else {
            return line.to_owned();
        };
        let length = rest.trim_end().len();
        [&line[..line.len() - rest.len()], &"*".repeat(length), &rest[length..]].concat()
    };
    text.split_inclusive('\n').map(hide).collect()
}

/// "did you mean …?" for serde's "unknown field `a`, expected one of `b`, `c`".
pub(crate) fn suggestion(message: &str) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    let written = quoted.next()?;
    nearest(written, quoted, 0.5).map(|name| format!("did you mean `{name}`?"))
}

/// The name that is most like `written`, if the likeness (0 to 1) reaches `least`.
pub fn nearest<'a>(written: &str, names: impl Iterator<Item = &'a str>, least: f64) -> Option<&'a str> {
    let written = written.get(..written.floor_char_boundary(64))?.trim().to_lowercase();
    let scored = names.map(|name| (strsim::normalized_damerau_levenshtein(&written, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score >= least).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

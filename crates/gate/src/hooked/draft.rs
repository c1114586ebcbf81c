//! A file with the name of a secret file, which needs no mask if it holds only what the model wrote.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::name as digest;
use crate::read_text;

/// By the end of a call its path may lead to another file, so the content is held to what the call said.
#[derive(Serialize, Deserialize)]
pub struct Draft {
    path: PathBuf,
    /// The digest of the content before the call.
    was: String,
    /// The digests of the lines that the call can leave there.
    lines: BTreeSet<String>,
}

impl Draft {
    pub fn new(path: PathBuf, input: &Value) -> Self {
        let old = read_text(&path).unwrap_or_default();
        let field = |keys: [&str; 2]| keys.iter().find_map(|key| input[key].as_str());
        let edit = field(["old_string", "oldString"]).zip(field(["new_string", "newString"]));
        let fits = |(from, to): &(&str, &str)| old.matches(from).count() * to.len() <= crate::files::LIMIT;
        let edited = edit.filter(fits).map(|(from, to)| old.replace(from, to)).unwrap_or_default();
        let given = input.as_object().into_iter().flat_map(|fields| fields.values()).filter_map(Value::as_str);
        let lines = given.chain([old.as_str(), edited.as_str()]).flat_map(line_digests).collect();
        Self { path, was: digest(&old), lines }
    }

    /// The file's content, if that is the call's work.
    pub fn written(&self) -> Option<String> {
        let is_own = |new: &String| digest(new) != self.was && line_digests(new).all(|line| self.lines.contains(&line));
        read_text(&self.path).ok().filter(is_own)
    }
}

fn line_digests(text: &str) -> impl Iterator<Item = String> {
    // A patch marks its lines with `+`.
    text.lines()
        .map(|line| line.trim_start_matches(['+', ' ', '\t']).trim())
        .filter(|line| !line.is_empty())
        .map(digest)
}

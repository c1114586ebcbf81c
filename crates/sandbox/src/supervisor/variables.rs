//! The caller's variables that the jail dropped, and that a failed command may have wanted.
//!
//! Nothing sees a program look a variable up, so this goes by the command line and by the project's own code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use toprope_policy::grant::{Grant, Rights};
use toprope_policy::list;

use crate::refusal::Objection;
use crate::{Job, Refusal, environment, view};

const DATA: &str = include_str!("../../data/variables.txt");
const MOST_ENTRIES: usize = 1000;
const SIZE_LIMIT: usize = 128 << 10;
const MOST_NAMED: usize = 5;

/// Whether `text` has the whole of `name` after something that looks a variable up.
fn looks_up(text: &[u8], name: &str) -> bool {
    text.find_iter(name).any(|at| {
        let goes_on = text.get(at + name.len()).is_some_and(|next| next.is_ascii_alphanumeric() || *next == b'_');
        let before = text[..at].trim_end_with(|c| matches!(c, '"' | '\''));
        !goes_on && list::section(DATA, "lookups").any(|lookup| before.ends_with(lookup.as_bytes()))
    })
}

/// The project's code at and beneath `dir`, the nearest first.
fn sources(dir: &Path) -> Vec<PathBuf> {
    let (mut dirs, mut files, mut room) =
        (std::collections::VecDeque::from([dir.to_owned()]), Vec::new(), MOST_ENTRIES);
    while let Some(dir) = dirs.pop_front().filter(|_| room > 0) {
        for entry in dir.read_dir().into_iter().flatten().flatten().take(room) {
            room -= 1;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_skipped = name.starts_with('.') || list::section(view::DATA, "generated").any(|known| known == name);
            match entry.file_type() {
                _ if is_skipped => {}
                Ok(kind) if kind.is_dir() => dirs.push_back(entry.path()),
                Ok(kind) if kind.is_file() && list::section(DATA, "code").any(|end| name.ends_with(end)) => {
                    files.push(entry.path())
                }
                _ => {}
            }
        }
    }
    files
}

/// `scripts` is the text of the files that the command line names.
pub fn dropped(job: &Job, grant: &Grant, scripts: &[Vec<u8>]) -> Option<Refusal> {
    let inside = environment::inside(job.env, job.cwd, grant);
    let is_ambient =
        |name: &str| list::section(DATA, "ambient").any(|pattern| environment::matches(pattern, name.as_ref()));
    let missing = job.env.iter().filter(|(name, value)| !inside.contains_key(*name) && !value.is_empty());
    let missing: Vec<_> =
        missing.filter_map(|(name, _)| name.to_str()).filter(|name| name.len() > 1 && !is_ambient(name)).collect();
    missing.first()?;
    let mut wanted = BTreeSet::new();
    let mut search = |text: &[u8]| wanted.extend(missing.iter().copied().filter(|name| looks_up(text, name)));
    job.argv.iter().for_each(|word| search(word.as_encoded_bytes()));
    scripts.iter().for_each(|text| search(text));
    // A command that can change nothing runs none of the project's code.
    if grant.rights(job.cwd).intersects(Rights::CHANGE) {
        let readable = sources(job.cwd).into_iter().filter(|path| grant.permits(Rights::READ, path).is_ok());
        readable.filter_map(|path| toprope_git::file::read(&path, SIZE_LIMIT).ok()).for_each(|text| search(&text));
    }
    let wanted: Vec<_> = wanted.into_iter().take(MOST_NAMED).collect();
    let secret = match wanted.iter().any(|name| toprope_secrets::is_secret_key(name)) {
        true => "; for a credential, a [secrets] table keeps the value outside",
        false => "",
    };
    let remedy = format!("run again with --env {}, or list it in `pass` under [environment]{secret}", wanted.first()?);
    let objection =
        Objection::new("jail.environment", "the command or its code reads it, and it is not on the allowlist");
    Some(objection.unless(remedy).to("pass in the variable", wanted.join(", ")))
}

//! Likely causes of a failure that the broker never sees, because the kernel alone answers the call.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::FileType;
use toprope_git::Repository;
use toprope_policy::grant::{Grant, Rights};

use super::variables;
use crate::refusal::Objection;
use crate::view::{Node, View};
use crate::{Job, Refusal, paths};

const MOST_WORDS: usize = 256;
const MOST_FILES: usize = 3;
const MOST_SCRIPTS: usize = 8;
const SCRIPT_LIMIT: usize = 256 << 10;
const ALTERNATES_LIMIT: usize = 1 << 16;

/// Leaves out the targets that are `explained` already.
pub fn after_failure(job: &Job, grant: &Grant, view: &View, explained: &[Refusal]) -> Vec<Refusal> {
    let is_new = |hint: &Refusal| explained.iter().all(|known| known.target != hint.target);
    let scripts = scripts(job, grant, view);
    let mut hints: Vec<_> = absent_files(job, grant, view, &scripts).filter(is_new).take(MOST_FILES).collect();
    hints.extend(variables::dropped(job, grant, &scripts));
    hints.extend(absent_objects(grant, view));
    hints.extend(foreign_workspace(&grant.workspace));
    hints
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    [text].into_iter().chain(text.split(|c| " \t\r\n'\"`=<>;|&(),".contains(c))).filter(|word| !word.is_empty())
}

/// The text of the scripts that the command line runs, as far as the command could read them.
fn scripts(job: &Job, grant: &Grant, view: &View) -> Vec<Vec<u8>> {
    // A command that can change nothing only reads the files that it names.
    if !grant.rights(job.cwd).intersects(Rights::CHANGE) {
        return Vec::new();
    }
    let named = job.argv.iter().filter_map(|argument| argument.to_str()).flat_map(words).take(MOST_WORDS);
    let named = named.flat_map(|word| match word {
        "make" => Some("Makefile"),
        "npm" | "pnpm" | "yarn" => Some("package.json"),
        _ => word.contains(['/', '.']).then_some(word),
    });
    let files: BTreeSet<_> = named.filter_map(|word| job.cwd.join(word).canonicalize().ok()).collect();
    let is_granted = |path: &&PathBuf| {
        matches!(view.enclosing(path), Some((_, Node::Granted { .. }))) && grant.permits(Rights::READ, path).is_ok()
    };
    let texts = files.iter().filter(is_granted).filter_map(|path| toprope_git::file::read(path, SCRIPT_LIMIT).ok());
    texts.filter(|text| !text.contains(&0)).take(MOST_SCRIPTS).collect()
}

/// The host's files that the command line or its scripts name, and that the jail does not show.
fn absent_files(job: &Job, grant: &Grant, view: &View, scripts: &[Vec<u8>]) -> impl Iterator<Item = Refusal> {
    let arguments = job.argv.iter().skip(1).filter_map(|argument| argument.to_str());
    let texts = arguments.chain(scripts.iter().filter_map(|text| text.to_str().ok()));
    let path = |word: &str| match ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home)) {
        Some(rest) => Some(grant.dirs.home.join(rest)),
        None => (word.starts_with('/') || word.starts_with("../")).then(|| job.cwd.join(word)),
    };
    let named = texts.flat_map(words).filter_map(path).take(MOST_WORDS);
    // Whether a credential store has a file is not the command's to learn.
    let real = |path: PathBuf| if grant.dirs.seal(&path).is_some() { Some(path) } else { path.canonicalize().ok() };
    let files: BTreeSet<_> = named.filter_map(real).collect();
    files.into_iter().filter_map(move |path| {
        if let Some(barrier) = grant.dirs.seal(&path) {
            return Some(Objection::of(&barrier, &path).to("show", path.display()));
        }
        let is_hidden = view.enclosing(&path).is_none_or(|(dir, node)| *node == Node::Scratch && dir != path);
        let is_plain = paths::lstat(&path)
            .is_ok_and(|stat| matches!(paths::kind(&stat), FileType::RegularFile | FileType::Directory));
        // "/" and "/run" are as likely to be a pattern or a URL's path.
        let is_deep = path.components().nth(2).is_some();
        (is_hidden && is_plain && is_deep && view.beneath(&path).next().is_none()).then(|| {
            let objection = Objection::new("jail.outside", "it is the host's, and outside the workspace");
            objection.unless_given("--read", &path).to("show", path.display())
        })
    })
}

/// The directories outside the jail from which the workspace's repository borrows objects.
fn absent_objects(grant: &Grant, view: &View) -> Vec<Refusal> {
    let Some(objects) = Repository::at(&grant.workspace).map(|own| own.common_dir.join("objects")) else {
        return Vec::new();
    };
    let text = toprope_git::file::read(&objects.join("info/alternates"), ALTERNATES_LIMIT).unwrap_or_default();
    let lenders = text.lines().filter_map(|line| objects.join(paths::of(line)).canonicalize().ok());
    let is_absent = |dir: &PathBuf| {
        matches!(view.enclosing(dir), None | Some((_, Node::Scratch))) && grant.dirs.seal(dir).is_none()
    };
    let objection = Objection::new("jail.outside", "git borrows objects from it, but it is outside the workspace");
    let refusal = |dir: PathBuf| objection.clone().unless_given("--read", &dir).to("show", dir.display());
    lenders.filter(is_absent).take(MOST_FILES).map(refusal).collect()
}

/// Root's commands have none of root's powers.
fn foreign_workspace(workspace: &Path) -> Option<Refusal> {
    let owner = paths::lstat(workspace).ok()?.st_uid;
    (rustix::process::geteuid().is_root() && owner != 0).then(|| {
        let reason = format_args!("it belongs to user {owner}, and in the jail root has no power over others' files");
        Objection::new("jail.user", reason).unless("run toprope as that user").to("act as root in", workspace.display())
    })
}

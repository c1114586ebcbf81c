//! Likely causes of a failure that the broker never sees, because the kernel alone answers the call.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::FileType;
use toprope_git::Repository;
use toprope_policy::grant::Grant;

use crate::refusal::Objection;
use crate::view::{Node, View};
use crate::{Job, Refusal, paths};

const MOST_WORDS: usize = 256;
const MOST_FILES: usize = 3;
const ALTERNATES_LIMIT: usize = 1 << 16;

/// Leaves out the targets that are `explained` already.
pub fn after_failure(job: &Job, grant: &Grant, view: &View, explained: &[Refusal]) -> Vec<Refusal> {
    let is_new = |hint: &Refusal| explained.iter().all(|known| known.target != hint.target);
    let mut hints: Vec<_> = absent_files(job, grant, view).filter(is_new).take(MOST_FILES).collect();
    hints.extend(absent_objects(grant, view));
    hints.extend(foreign_workspace(&grant.workspace));
    hints
}

/// The host's files that the command line names, and that lie behind a private directory such as `/tmp`.
fn absent_files(job: &Job, grant: &Grant, view: &View) -> impl Iterator<Item = Refusal> {
    let arguments = job.argv.iter().skip(1).filter_map(|argument| argument.to_str());
    let words = arguments.flat_map(|text| [text].into_iter().chain(text.split(|c| " \t\n'\"=<>;|&()".contains(c))));
    let named = words.filter(|word| word.starts_with('/')).take(MOST_WORDS);
    let files: BTreeSet<_> = named.filter_map(|word| Path::new(word).canonicalize().ok()).collect();
    let is_absent = move |path: &Path| {
        let is_private = matches!(view.enclosing(path), Some((dir, Node::Scratch)) if dir != path);
        let is_plain = paths::lstat(path)
            .is_ok_and(|stat| matches!(paths::kind(&stat), FileType::RegularFile | FileType::Directory));
        is_private && is_plain && view.beneath(path).next().is_none() && grant.dirs.seal(path).is_none()
    };
    files.into_iter().filter(move |path| is_absent(path)).map(|path| {
        let objection = Objection::new("jail.outside", "it is the host's, and the jail has its own directory there");
        objection.unless_given("--read", &path).to("show", path.display())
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

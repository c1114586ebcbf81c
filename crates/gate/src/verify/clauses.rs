//! The clauses of a contract that need no command run.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use digest_io::IoWrapper;
use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};
use toprope_journal::Difference;
use toprope_policy::Contract;

use super::{Breach, Clause};

/// The largest artefact that is hashed.
const HASH_LIMIT: u64 = 16 << 30;
const NAMED_PATHS: usize = 5;

/// The changed paths that the contract does not allow. A directory that came or went with its entries is judged
/// by them.
fn strays<'a>(contract: &Contract, differences: &'a [Difference]) -> Vec<&'a Path> {
    let names = |difference: &'a Difference| difference.renamed_from.as_deref().into_iter().chain([&*difference.path]);
    let parents: HashSet<_> = differences.iter().flat_map(names).filter_map(Path::parent).collect();
    let own = differences
        .iter()
        .filter(|difference| !(difference.is_dir_that_came_or_went() && parents.contains(&*difference.path)));
    own.flat_map(names).filter(|path| !contract.may_change(path)).collect()
}

pub fn changes(contract: &Contract, workspace: &Path, differences: &[Difference]) -> Option<Breach> {
    let strays = strays(contract, differences);
    (!strays.is_empty())
        .then(|| Breach { clause: Clause::Changes, why: format!("{} may not change", list(workspace, &strays)) })
}

pub fn deletions(contract: &Contract, workspace: &Path, differences: &[Difference]) -> Option<Breach> {
    let deleted: Vec<_> =
        differences.iter().filter(|change| change.deletes_file()).map(|change| &*change.path).collect();
    let most = contract.max_deleted.filter(|most| deleted.len() > *most)?;
    let why = format!("{} deleted, and the limit is {most}: {}", deleted.len(), list(workspace, &deleted));
    Some(Breach { clause: Clause::MaxDeleted, why })
}

fn list(workspace: &Path, paths: &[&Path]) -> String {
    let name = |path: &&Path| path.strip_prefix(workspace).unwrap_or(path).display().to_string();
    let named = paths.iter().take(NAMED_PATHS).map(name).collect::<Vec<_>>().join(", ");
    match paths.len().saturating_sub(NAMED_PATHS) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// The artefact's SHA-256 if it is a file, and how it falls short.
pub fn artefact(workspace: &Path, path: &Path, wanted: Option<&str>) -> (Option<String>, Option<Breach>) {
    let (found, why) = match (hash(workspace, path), wanted) {
        (Err(error), _) if error.kind() == io::ErrorKind::NotFound => (None, Some("does not exist".to_owned())),
        (Err(error), _) => (None, Some(format!("cannot be checked: {error}"))),
        (Ok(None), Some(_)) => (None, Some("is not a regular file of at most 16 GiB".to_owned())),
        // The hash stays out of the message: the run may have linked the name to a file that it cannot read.
        (Ok(Some(found)), Some(wanted)) if found != wanted => (Some(found), Some("has another SHA-256".to_owned())),
        (Ok(found), _) => (found, None),
    };
    let clause = if wanted.is_some() { Clause::Sha256 } else { Clause::Exists };
    (found, why.map(|why| Breach { clause, why: format!("{} {why}", path.display()) }))
}

fn hash(workspace: &Path, path: &Path) -> io::Result<Option<String>> {
    let real = workspace.join(path).canonicalize()?;
    if !real.starts_with(workspace) {
        return Err(io::Error::other("it is a link that leads out of the workspace"));
    }
    let metadata = real.symlink_metadata()?;
    if !metadata.is_file() || metadata.len() > HASH_LIMIT {
        return Ok(None);
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(&real, flags, Mode::empty())?);
    let mut hasher = IoWrapper(Sha256::new());
    io::copy(&mut file.take(HASH_LIMIT), &mut hasher)?;
    Ok(Some(hex::encode(hasher.0.finalize())))
}

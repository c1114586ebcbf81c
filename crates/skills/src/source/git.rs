//! Fetches one commit into a bare scratch repository. With no checkout, no hook, filter or submodule comes into play.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use super::{MOST_ENTRIES, too_many_entries, without_credentials};
use crate::Error;
use crate::tree::Entry;

const LARGEST_DOWNLOAD: u64 = 1 << 30;
const LONGEST_RECORD: u64 = 8192;

type Entries = BTreeMap<String, Entry<String>>;

/// A running git, which ends when this is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(super) struct Repository {
    pub commit: String,
    /// Each file's content, and each link's target, is still the id of an object.
    pub entries: Entries,
    objects: Running,
    _dir: tempfile::TempDir,
}

fn failed(error: io::Error) -> Error {
    Error::Invalid(format!("cannot run git: {error}"))
}

/// Git with the user's own configuration, for logins and mirrors, and with no repository but the scratch one.
fn git(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new("git");
    for name in ["GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_INDEX_FILE", "GIT_NAMESPACE"] {
        command.env_remove(name);
    }
    // Other transports, such as `ext::`, run what the URL says.
    command.env("GIT_DIR", dir).env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file").current_dir(dir);
    for setting in ["core.hooksPath=/dev/null", "fetch.unpackLimit=1", "maintenance.auto=false", "gc.auto=0"] {
        command.args(["-c", setting]);
    }
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

impl Repository {
    pub fn fetch(url: &str, reference: Option<&str>, progress: &mut dyn FnMut(u64)) -> Result<Self, Error> {
        let reference = reference.unwrap_or("HEAD");
        if reference.starts_with(['-', '+', '^']) || reference.contains([':', '*']) {
            return Err(Error::Invalid(format!("`{reference}` is no branch, tag or commit")));
        }
        let scratch = tempfile::Builder::new().prefix("toprope-fetch-").tempdir().map_err(failed)?;
        let dir = scratch.path();
        git(dir, &["init", "-q", "--bare", "--template="]).status().map_err(failed)?;
        download(dir, url, reference, progress)?;
        let commit = git(dir, &["rev-parse", "--verify", "FETCH_HEAD^{commit}"]).output().map_err(failed)?;
        let commit = String::from_utf8_lossy(&commit.stdout).trim().to_owned();
        let entries = list(dir, &commit)?;
        let objects = git(dir, &["cat-file", "--batch"]).stdin(Stdio::piped()).spawn().map_err(failed)?;
        Ok(Self { commit, entries, objects: Running(objects), _dir: scratch })
    }

    /// These entries, with the target of each link in place of its id.
    pub fn with_links(&mut self, mut entries: Entries) -> Result<Entries, Error> {
        for entry in entries.values_mut() {
            if let Entry::Link(id) = entry {
                *id = String::from_utf8_lossy(&self.blob(id, LONGEST_RECORD)?).into_owned();
            }
        }
        Ok(entries)
    }

    pub fn blob(&mut self, id: &str, most: u64) -> Result<Rc<[u8]>, Error> {
        let Child { stdin: Some(input), stdout: Some(output), .. } = &mut self.objects.0 else {
            return Err(failed(io::ErrorKind::BrokenPipe.into()));
        };
        let mut read = || {
            input.write_all(format!("{id}\n").as_bytes())?;
            // Git says nothing more until it is asked again, so the buffer takes nothing of the next answer.
            let (mut output, mut header) = (BufReader::new(&mut *output), String::new());
            output.read_line(&mut header)?;
            let size = header.trim_end().rsplit(' ').next().and_then(|size| size.parse().ok());
            let size: u64 = size.filter(|size| *size <= most).ok_or(io::ErrorKind::InvalidData)?;
            let mut bytes = vec![0; size as usize + 1];
            output.read_exact(&mut bytes)?;
            Ok(Rc::from(&bytes[..size as usize]))
        };
        read().map_err(failed)
    }
}

fn download(dir: &Path, url: &str, reference: &str, progress: &mut dyn FnMut(u64)) -> Result<(), Error> {
    let mut messages = tempfile::tempfile_in(dir).map_err(failed)?;
    let mut command =
        git(dir, &["fetch", "-q", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", url, reference]);
    let mut fetch = Running(command.stderr(messages.try_clone().map_err(failed)?).spawn().map_err(failed)?);
    let status = loop {
        let ended = fetch.0.try_wait().map_err(failed)?;
        let packs = dir.join("objects/pack").read_dir().into_iter().flatten().flatten();
        let size = packs.filter_map(|pack| pack.metadata().ok()).map(|metadata| metadata.len()).sum();
        if size > LARGEST_DOWNLOAD {
            return Err(Error::Refused("the repository is larger than 1 GiB".into()));
        }
        if let Some(status) = ended {
            break status;
        }
        progress(size);
        std::thread::sleep(Duration::from_millis(3));
    };
    if status.success() {
        return Ok(());
    }
    let mut said = Vec::new();
    messages.rewind().and_then(|()| messages.take(1000).read_to_end(&mut said)).map_err(failed)?;
    let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
    Err(Error::Invalid(format!("cannot fetch {reference} of {}: {said}", without_credentials(url))))
}

fn list(dir: &Path, commit: &str) -> Result<Entries, Error> {
    let mut listing = Running(git(dir, &["ls-tree", "-r", "-z", "-l", commit]).spawn().map_err(failed)?);
    let mut output = BufReader::new(listing.0.stdout.take().ok_or_else(|| failed(io::ErrorKind::BrokenPipe.into()))?);
    let mut entries = Entries::new();
    loop {
        let mut record = Vec::new();
        if output.by_ref().take(LONGEST_RECORD).read_until(0, &mut record).map_err(failed)? == 0 {
            break;
        }
        let text = String::from_utf8_lossy(&record);
        let (fields, path) = text.strip_suffix('\0').and_then(|text| text.split_once('\t')).unwrap_or_default();
        // Names are checked with the skill that holds them, so an odd one elsewhere in the repository does no harm.
        let entry = match fields.split_whitespace().collect::<Vec<_>>()[..] {
            _ if str::from_utf8(&record).is_err() => Entry::Special("a name that is not UTF-8"),
            _ if path.split('/').any(|part| matches!(part, "" | ".")) => Entry::Special("a malformed name"),
            ["120000", _, id, _] => Entry::Link(id.to_owned()),
            [mode, "blob", id, size] => Entry::File {
                content: id.to_owned(),
                size: size.parse().unwrap_or(u64::MAX),
                executable: mode == "100755",
            },
            _ => Entry::Special("a submodule"),
        };
        if entries.insert(path.to_owned(), entry).is_some() {
            return Err(Error::refused(path, "is in the repository twice"));
        }
        if entries.len() > MOST_ENTRIES {
            return Err(too_many_entries());
        }
    }
    match listing.0.wait().map_err(failed)?.success() {
        true => Ok(entries),
        false => Err(Error::Invalid("what was fetched is no commit that git can read".into())),
    }
}

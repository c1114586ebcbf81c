//! Small files that one process leaves for the next. They matter only while the agent lives, so none is synced.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files::{if_present, private_dir};
use crate::ids::short_digest;
use crate::{Error, store};

const VERSION: u32 = 1;

/// A file's name for an id that an agent chose.
pub fn name(id: &str) -> String {
    short_digest(id, 16)
}

/// Makes a file, unless one is there.
pub fn leave(path: &Path, content: &impl Serialize) -> Result<bool, Error> {
    let open = || File::options().write(true).create_new(true).mode(0o600).open(path);
    let write = || {
        let bytes = serde_json::to_vec(&(VERSION, content))?;
        let mut file = match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                private_dir(path.parent().unwrap_or(path))?;
                open()
            }
            opened => opened,
        }?;
        file.write_all(&bytes)
    };
    match write() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        written => written.map(|()| true).map_err(Error::io("write", path)),
    }
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    store::read(path, VERSION, |bytes| serde_json::from_slice(bytes))
}

/// Reads a file and removes it. Of several processes that try at once, one gets it.
pub fn take<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let content = read(path).transpose();
    let removed = content.is_some() && if_present(fs::remove_file(path)).map_err(Error::io("remove", path))?.is_some();
    content.filter(|_| removed).transpose()
}

/// Removes the entries of a directory that have not changed for so long.
pub fn prune(dir: &Path, age: Duration) {
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        let changed = entry.metadata().and_then(|metadata| metadata.modified());
        if changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|elapsed| elapsed > age)) {
            // What stays is tried again at the end of the next turn.
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

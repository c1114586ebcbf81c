//! Small JSON files in the state directory, which no sandbox can reach.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::files::{if_present, private_dir};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// The content of a file of the state, if it is there. `parse` gives its version too.
pub(crate) fn read<T>(
    path: &Path,
    version: u32,
    parse: impl FnOnce(&[u8]) -> serde_json::Result<(u32, T)>,
) -> Result<Option<T>, Error> {
    let Some(bytes) = if_present(fs::read(path)).map_err(Error::io("read", path))? else { return Ok(None) };
    let why = match parse(&bytes) {
        Ok((found, content)) if found == version => return Ok(Some(content)),
        Ok((found, _)) => format!("it has version {found}, and this toprope reads version {version}"),
        Err(error) => error.to_string(),
    };
    Err(Error::State { path: path.to_owned(), why })
}

/// The content of one file. A missing file holds the default.
pub(crate) trait Stored: Default + Serialize + DeserializeOwned {
    const NAME: &'static str;

    /// Drops what has expired.
    fn prune(&mut self) {}

    fn path(state: &Path) -> PathBuf {
        state.join(Self::NAME)
    }

    fn load(state: &Path) -> Result<Self, Error> {
        let parse =
            |bytes: &[u8]| serde_json::from_slice(bytes).map(|Versioned { version, content }| (version, content));
        let mut content: Self = read(&Self::path(state), VERSION, parse)?.unwrap_or_default();
        content.prune();
        Ok(content)
    }

    /// Changes the file under a lock, and replaces it whole, so that readers need no lock.
    fn update<R>(state: &Path, change: impl FnOnce(&mut Self) -> Result<R, Error>) -> Result<R, Error> {
        let path = Self::path(state);
        let private = |path: &Path| File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        private_dir(state).map_err(Error::io("create", state))?;
        let lock = private(&path.with_extension("lock")).map_err(Error::io("lock", &path))?;
        lock.lock().map_err(Error::io("lock", &path))?;
        let outcome = Self::load(state).and_then(|mut content| {
            let result = change(&mut content)?;
            let fresh = path.with_extension("new");
            let write = || -> io::Result<()> {
                let mut file = private(&fresh)?;
                file.write_all(&serde_json::to_vec_pretty(&Versioned { version: VERSION, content })?)?;
                file.sync_data()?;
                fs::rename(&fresh, &path)
            };
            write().map_err(Error::io("write", &path)).map(|()| result)
        });
        // A child that another thread forked meanwhile would keep a lock that was only closed.
        lock.unlock().map_err(Error::io("unlock", &path))?;
        outcome
    }
}

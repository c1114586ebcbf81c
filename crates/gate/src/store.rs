//! Small JSON files in the state directory, which no sandbox can reach.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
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
        let path = Self::path(state);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            other => other.map_err(Error::io("read", &path))?,
        };
        let why = match serde_json::from_slice::<Versioned<Self>>(&bytes) {
            Ok(Versioned { version: VERSION, mut content }) => {
                content.prune();
                return Ok(content);
            }
            Ok(other) => format!("it has version {}, and this toprope reads version {VERSION}", other.version),
            Err(error) => error.to_string(),
        };
        Err(Error::State { path, why })
    }

    /// Changes the file under a lock, and replaces it whole, so that readers need no lock.
    fn update<R>(state: &Path, change: impl FnOnce(&mut Self) -> Result<R, Error>) -> Result<R, Error> {
        let path = Self::path(state);
        let private = |path: &Path| File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        DirBuilder::new().recursive(true).mode(0o700).create(state).map_err(Error::io("create", state))?;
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

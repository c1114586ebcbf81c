//! Signed statements of what the log's newest record was. Appending never makes or reads one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ring::rand::SystemRandom;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::chain::Link;
use crate::head::Head;
use crate::{Error, Fault, Log, Place, Timestamp};

const VERSION: u32 = 1;

/// An Ed25519 key that signs checkpoints.
pub struct Key(Ed25519KeyPair);

impl Key {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let der = crate::file::read(path)?;
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der).map(Self).map_err(|_| Error::NotAKey(path.to_owned()))
    }

    /// The public half, in hexadecimal.
    pub fn signer(&self) -> String {
        hex::encode(self.0.public_key())
    }

    pub(crate) fn sign(&self, statement: &str) -> String {
        hex::encode(self.0.sign(statement.as_bytes()))
    }
}

pub(crate) fn is_signed(signer: &str, statement: &str, signature: &str) -> bool {
    let (Ok(key), Ok(signature)) = (hex::decode(signer), hex::decode(signature)) else { return false };
    UnparsedPublicKey::new(&ED25519, key).verify(statement.as_bytes(), &signature).is_ok()
}

/// Record `seq` had this hash, which covers every record before it too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Checkpoint {
    version: u32,
    pub seq: u64,
    pub hash: String,
    pub created_at: Timestamp,
    /// Present if the records up to this one were removed, and then the bytes that they took up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pruned_bytes: Option<u64>,
    pub signer: String,
    signature: String,
}

impl Checkpoint {
    /// The checkpoints in a file that has one a line.
    pub(crate) fn read_all(path: &Path) -> Result<Vec<(Place, Self)>, Error> {
        let text = crate::file::read_text(path)?;
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..).filter(|(text, _)| !text.trim().is_empty());
        let parse = |(text, line)| {
            let place = Place { file: path.to_owned(), line };
            match serde_json::from_str::<Self>(text) {
                Ok(checkpoint) if checkpoint.version == VERSION => Ok((place, checkpoint)),
                _ => Err(Error::NotACheckpoint(place)),
            }
        };
        lines.map(parse).collect()
    }

    /// Whether the key that it names made its signature.
    pub fn is_intact(&self) -> bool {
        is_signed(&self.signer, &self.statement(), &self.signature)
    }

    pub(crate) fn sign(key: &Key, link: Link, pruned_bytes: Option<u64>) -> Self {
        let unsigned = Self {
            version: VERSION,
            seq: link.seq,
            hash: String::from_utf8_lossy(&link.hash).into_owned(),
            created_at: Timestamp::now(),
            pruned_bytes,
            signer: key.signer(),
            signature: String::new(),
        };
        Self { signature: key.sign(&unsigned.statement()), ..unsigned }
    }

    pub(crate) fn link(&self) -> Option<Link> {
        Some(Link { seq: self.seq, hash: self.hash.as_bytes().try_into().ok()? })
    }

    fn statement(&self) -> String {
        let Self { version, seq, hash, created_at, pruned_bytes, .. } = self;
        let time = humantime::format_rfc3339_millis(created_at.0);
        let pruned = pruned_bytes.map(|bytes| format!("pruned {bytes}\n")).unwrap_or_default();
        format!("toprope audit checkpoint\n{version}\n{seq}\n{hash}\n{time}\n{pruned}")
    }
}

impl Log {
    /// Where the log keeps its checkpoints.
    pub(crate) fn checkpoints_path(&self) -> PathBuf {
        self.dir.join("checkpoints")
    }

    /// The key that signs unless another is named, made if need be. It lies beside the log's directory, so that a
    /// copy of the log does not hold it.
    pub fn own_key(&self) -> Result<Key, Error> {
        let path = self.dir.with_extension("key");
        let create = || -> io::Result<()> {
            let _lock = Head::lock(&self.dir)?;
            if !path.try_exists()? {
                let der = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
                replace(&path, der.map_err(|_| io::Error::other("the system gave no random bytes"))?.as_ref())?;
            }
            Ok(())
        };
        create().map_err(Error::at(&path))?;
        Key::read(&path)
    }

    /// Signs the newest record and keeps the checkpoint, if the log is sound and agrees with the `earlier` ones.
    pub fn checkpoint(&self, key: &Key, earlier: &[Checkpoint]) -> Result<Result<Checkpoint, Fault>, Error> {
        let (verification, last) = self.walk(earlier)?;
        if let Some(fault) = verification.fault {
            return Ok(Err(fault));
        }
        let checkpoint = Checkpoint::sign(key, last, None);
        let (path, line) = (self.checkpoints_path(), serde_json::to_string(&checkpoint)? + "\n");
        let keep = || -> io::Result<()> {
            let _lock = Head::lock(&self.dir)?;
            // A checkpoint must not outlast the records that it signs.
            File::open(self.dir.join(crate::log::CURRENT))?.sync_data()?;
            let kept = if path.try_exists()? { fs::read_to_string(&path)? } else { String::new() };
            replace(&path, (kept + &line).as_bytes())
        };
        keep().map_err(Error::at(&path))?;
        Ok(Ok(checkpoint))
    }
}

impl Log {
    /// The log's own checkpoints and those in `files`, or what is wrong with one. With `signer`, all must be by that key.
    pub fn checkpoints(
        &self,
        files: &[PathBuf],
        signer: Option<&str>,
    ) -> Result<Result<Vec<Checkpoint>, String>, Error> {
        let own = self.checkpoints_path();
        let kept = own.try_exists().map_err(Error::at(&own))?.then(|| Checkpoint::read_all(&own)).transpose();
        let (mut found, start) = match kept.and_then(|kept| Ok((kept.unwrap_or_default(), self.start()?))) {
            Err(error @ Error::NotACheckpoint(_)) => return Ok(Err(error.to_string())),
            other => other?,
        };
        let pruned = start.as_ref().map_or(0, |(_, start)| start.seq);
        found.extend(start);
        for file in files {
            match Checkpoint::read_all(file)? {
                none if none.is_empty() => return Err(Error::NoCheckpoint(file.clone())),
                // Or pruning would be a way around a checkpoint that is kept elsewhere.
                old if old.iter().all(|(_, checkpoint)| checkpoint.seq < pruned) => {
                    return Ok(Err(format!("all that {} signs was pruned, so it vouches for nothing", file.display())));
                }
                some => found.extend(some),
            }
        }
        if signer.is_some() && found.is_empty() {
            return Ok(Err("it has no checkpoint by that signer".into()));
        }
        let checked = found.into_iter().map(|(place, checkpoint)| {
            if !checkpoint.is_intact() {
                Err(format!("{place}: this checkpoint was edited"))
            } else if is_another_key(signer, &checkpoint.signer) {
                Err(format!("{place}: this checkpoint was signed by another key"))
            } else {
                Ok(checkpoint)
            }
        });
        Ok(checked.collect())
    }
}

/// Whether a public key was wanted, as a person typed it, and `signer` is not that one.
pub fn is_another_key(wanted: Option<&str>, signer: &str) -> bool {
    wanted.is_some_and(|wanted| !wanted.trim().eq_ignore_ascii_case(signer))
}

/// Writes a private file whole or not at all. Call it only under a lock.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_data()?;
    fs::rename(draft, path)
}

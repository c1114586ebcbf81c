//! One session's records under a signed manifest, to be verified where the log is not.
//!
//! The chain runs through other sessions' records, which a bundle must not disclose. So it is the signature that says
//! that these records are all of the session's, and that the log was sound.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::chain::Line;
use crate::checkpoint::is_signed;
use crate::read::decode;
use crate::{Checkpoint, Error, Fault, FaultKind, Gap, Key, Log, Place, Timestamp};

const VERSION: u32 = 1;

/// A bundle's first line. The records follow, as they stand in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Manifest {
    bundle_version: u32,
    pub session_id: String,
    pub created_at: Timestamp,
    /// Records up to this one had been pruned, and some may have been the session's.
    pub pruned_through: u64,
    /// The log had lost these, and some may have been the session's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// The number of each record.
    pub records: Vec<u64>,
    /// Of their lines.
    digest: String,
    pub signer: String,
    signature: String,
}

impl Manifest {
    fn statement(&self) -> Result<String, Error> {
        Ok(format!(
            "toprope audit bundle\n{}",
            serde_json::to_string(&Self { signature: String::new(), ..self.clone() })?
        ))
    }

    /// The manifest of the bundle in `path`, if the bundle is as `signer` made it. Whose key that is, is for the caller.
    pub fn verify(path: &Path) -> Result<Result<Self, Fault>, Error> {
        let text = crate::file::read_text(path)?;
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let mut lines = lines.by_ref().filter(|(text, _)| !text.is_empty());
        let fault = |line, kind| Ok(Err(Fault { place: Place { file: path.to_owned(), line }, kind }));
        let first = lines.next().and_then(|(text, line)| Some((serde_json::from_str::<Self>(text).ok()?, line)));
        let (manifest, first) =
            first.filter(|(own, _)| own.bundle_version == VERSION).ok_or_else(|| Error::NotABundle(path.into()))?;
        if !is_signed(&manifest.signer, &manifest.statement()?, &manifest.signature) {
            return fault(first, FaultKind::Unsigned);
        }
        let (mut digest, mut listed, mut last) = (Sha256::new(), manifest.records.iter().copied(), first);
        for (text, number) in lines {
            let text = format!("{text}\n");
            let Some(line) = Line::split(text.as_bytes()) else { return fault(number, FaultKind::Malformed) };
            match (listed.next(), line.link.seq) {
                _ if !line.is_intact() => return fault(number, FaultKind::Edited),
                (None, _) => return fault(number, FaultKind::Added),
                (Some(expected), found) if expected != found => {
                    return fault(number, FaultKind::OutOfSequence { expected, found });
                }
                _ => digest.update(&text),
            }
            last = number;
        }
        match listed.len() as u64 {
            0 if hex::encode(digest.finalize()) == manifest.digest => Ok(Ok(manifest)),
            0 => fault(first, FaultKind::OtherRecords),
            missing => fault(last, FaultKind::CutOff { missing }),
        }
    }
}

impl Log {
    /// The bundle of a session, if the log is sound and agrees with the `earlier` checkpoints.
    pub fn bundle(&self, session: &str, key: &Key, earlier: &[Checkpoint]) -> Result<Result<Vec<u8>, Fault>, Error> {
        let mut scan = self.scan(0, &format!("\"sessionId\":{}", serde_json::to_string(session)?))?;
        let verification = self.verify_against(earlier)?;
        if let Some(fault) = verification.fault {
            return Ok(Err(fault));
        }
        let (mut records, mut lines) = (Vec::new(), Vec::new());
        while let Some(line) = scan.line()? {
            let stored = decode(line.bytes);
            if let Some(own) = stored.filter(|own| own.record.call().is_some_and(|call| call.session_id == session)) {
                records.push(own.seq);
                lines.extend(line.bytes);
            }
        }
        if records.is_empty() {
            return Err(Error::NoSuchSession(session.to_owned()));
        }
        let mut manifest = Manifest {
            bundle_version: VERSION,
            session_id: session.to_owned(),
            created_at: Timestamp::now(),
            gaps: verification.gaps,
            pruned_through: verification.pruned,
            records,
            digest: hex::encode(Sha256::digest(&lines)),
            signer: key.signer(),
            signature: String::new(),
        };
        manifest.signature = key.sign(&manifest.statement()?);
        Ok(Ok([&serde_json::to_vec(&manifest)?[..], b"\n", &lines].concat()))
    }
}

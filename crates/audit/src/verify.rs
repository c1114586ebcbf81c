//! Checking the chain.

use serde::{Deserialize, Serialize};

use crate::chain::{Line, Link};
use crate::read::Lines;
use crate::{Checkpoint, Error, Log, Place, Record};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verification {
    /// How many records are sound, up to the first fault.
    pub records: u64,
    /// How many records before those were pruned.
    pub pruned: u64,
    /// The length of a last line whose writer died. It is no fault, and the next append drops it.
    pub torn_bytes: u64,
    /// Records that are missing, as a person has acknowledged. They are no fault, but must be reported.
    pub gaps: Vec<Gap>,
    pub fault: Option<Fault>,
}

/// Missing records. The hashes tie an acknowledgement to this very loss.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub first: u64,
    pub last: u64,
    prev: String,
    last_hash: String,
}

impl Gap {
    /// The field of a `permission` record that acknowledges a list of gaps.
    pub const FIELD: &str = "acknowledgedGaps";

    /// The records after `kept`, up to `lost`, if there are any.
    fn between(kept: Link, lost: Link) -> Option<Self> {
        let text = |link: Link| String::from_utf8_lossy(&link.hash).into_owned();
        (lost.seq > kept.seq).then(|| Self {
            first: kept.seq + 1,
            last: lost.seq,
            prev: text(kept),
            last_hash: text(lost),
        })
    }
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "records {} to {}", self.first, self.last)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {kind}")]
pub struct Fault {
    pub place: Place,
    pub kind: FaultKind,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    #[error("this is not an audit record")]
    Malformed,
    #[error("this record was edited")]
    Edited,
    #[error("record {found} stands where record {expected} should, so records were removed or reordered")]
    OutOfSequence { expected: u64, found: u64 },
    #[error("this record does not follow from the one before, so one of the two was replaced")]
    Unchained,
    #[error("this is not the record that was written last")]
    Replaced,
    #[error("the log ends here, but {missing} more records were written")]
    CutOff { missing: u64 },
    #[error("the log ends here, and the head file that says where it should end is missing")]
    NoHead,
    #[error("this is not the record that a checkpoint signed, so the log was rewritten at or before it")]
    Rewritten,
    #[error("the log ends here, but a checkpoint signed record {signed}")]
    ShortOfCheckpoint { signed: u64 },
    #[error("this does not match its signature")]
    Unsigned,
    #[error("this record is not in the manifest")]
    Added,
    #[error("these are not the records that were signed")]
    OtherRecords,
}

impl Log {
    /// Checks every record, and stops at the first fault.
    pub fn verify(&self) -> Result<Verification, Error> {
        self.verify_against(&[])
    }

    /// Also checks that the log holds the records that `checkpoints` name. Their signatures are the caller's to check.
    pub fn verify_against(&self, checkpoints: &[Checkpoint]) -> Result<Verification, Error> {
        Ok(self.walk(checkpoints)?.0)
    }

    /// The gaps that nobody has acknowledged, if they are all that is wrong. A signed record is never among them: it was
    /// synced, so no power cut took it.
    pub fn new_gaps(&self, checkpoints: &[Checkpoint]) -> Result<Result<Vec<Gap>, Fault>, Error> {
        let (Verification { mut gaps, fault, .. }, _) = self.walk_over(checkpoints, |_| Ok(true))?;
        let known = self.acknowledged()?;
        gaps.retain(|gap| !known.contains(gap));
        Ok(fault.map_or(Ok(gaps), Err))
    }

    fn acknowledged(&self) -> Result<Vec<Gap>, Error> {
        let (mut scan, mut known) = (self.scan(0, Gap::FIELD)?, Vec::new());
        while let Some(stored) = scan.read()? {
            if let Record::Permission(record) = &stored.record {
                let listed = record.extra.get(Gap::FIELD).and_then(|list| Vec::<Gap>::deserialize(list).ok());
                known.extend(listed.into_iter().flatten().filter(|gap| gap.last < stored.seq));
            }
        }
        Ok(known)
    }

    /// The verification, and the last sound record.
    pub(crate) fn walk(&self, checkpoints: &[Checkpoint]) -> Result<(Verification, Link), Error> {
        let mut known = Vec::new();
        self.walk_over(checkpoints, |gap| {
            if known.is_empty() {
                known = self.acknowledged()?;
            }
            Ok(known.contains(gap))
        })
    }

    fn walk_over(
        &self,
        checkpoints: &[Checkpoint],
        mut accepts: impl FnMut(&Gap) -> Result<bool, Error>,
    ) -> Result<(Verification, Link), Error> {
        let mut gaps = Vec::new();
        // The link that the chain goes on from: `lost` if the gap up to it is accepted.
        let mut bridge = |kept: Link, lost: Option<Link>| -> Result<Link, Error> {
            match lost.and_then(|lost| Some((lost, Gap::between(kept, lost)?))) {
                Some((lost, gap)) if accepts(&gap)? => {
                    gaps.push(gap);
                    Ok(lost)
                }
                _ => Ok(kept),
            }
        };
        let mut lines = Lines::of(self)?;
        let (mut last, pruned) = (lines.origin, lines.origin.seq);
        let mut ahead: Vec<_> = checkpoints.iter().filter(|checkpoint| checkpoint.seq >= pruned).collect();
        ahead.sort_by_key(|checkpoint| std::cmp::Reverse(checkpoint.seq));
        let start = self.start()?;
        lines.place = start.as_ref().map(|(place, _)| place.clone()).unwrap_or_default();
        let forged = start.filter(|(_, start)| !start.is_intact()).map(|_| FaultKind::Unsigned);
        let kind = loop {
            if forged.is_some() {
                break forged;
            }
            let mut due = std::iter::from_fn(|| ahead.pop_if(|checkpoint| checkpoint.seq == last.seq));
            if due.any(|checkpoint| checkpoint.hash.as_bytes() != last.hash) {
                break Some(FaultKind::Rewritten);
            }
            if !lines.advance()? {
                let short = ahead.first().map(|checkpoint| FaultKind::ShortOfCheckpoint { signed: checkpoint.seq });
                break check_end(bridge(last, lines.head)?, lines.head).or(short);
            }
            let Some(line) = Line::split(&lines.line) else { break Some(FaultKind::Malformed) };
            let before = Link { seq: line.link.seq.saturating_sub(1), hash: line.prev };
            match check_line(&line, bridge(last, Some(before))?, lines.head) {
                Ok(link) => last = link,
                Err(kind) => break Some(kind),
            }
        };
        let fault = kind.map(|kind| Fault { place: lines.place, kind });
        let lost: u64 = gaps.iter().filter(|gap| gap.last < last.seq).map(|gap| gap.last - gap.first + 1).sum();
        Ok((
            Verification { records: last.seq - pruned - lost, pruned, torn_bytes: lines.torn_bytes, gaps, fault },
            last,
        ))
    }
}

fn check_line(line: &Line, last: Link, head: Option<Link>) -> Result<Link, FaultKind> {
    let expected = last.seq + 1;
    if !line.is_intact() {
        Err(FaultKind::Edited)
    } else if line.link.seq != expected {
        Err(FaultKind::OutOfSequence { expected, found: line.link.seq })
    } else if line.prev != last.hash {
        Err(FaultKind::Unchained)
    } else if head.is_some_and(|head| head.seq == expected && head != line.link) {
        Err(FaultKind::Replaced)
    } else {
        Ok(line.link)
    }
}

fn check_end(last: Link, head: Option<Link>) -> Option<FaultKind> {
    match head {
        Some(head) => (head.seq > last.seq).then(|| FaultKind::CutOff { missing: head.seq - last.seq }),
        None => (last.seq > 0).then_some(FaultKind::NoHead),
    }
}

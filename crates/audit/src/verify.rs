//! Checking the chain.

use crate::chain::{Line, Link};
use crate::read::Lines;
use crate::{Checkpoint, Error, Log, Place};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verification {
    /// How many records are sound, up to the first fault.
    pub records: u64,
    /// How many records before those were pruned.
    pub pruned: u64,
    /// The length of a last line whose writer died. It is no fault, and the next append drops it.
    pub torn_bytes: u64,
    pub fault: Option<Fault>,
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

    /// The verification, and the last sound record.
    pub(crate) fn walk(&self, checkpoints: &[Checkpoint]) -> Result<(Verification, Link), Error> {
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
                break check_end(last, lines.head).or(short);
            }
            match check_line(&lines.line, last, lines.head) {
                Ok(link) => last = link,
                Err(kind) => break Some(kind),
            }
        };
        let fault = kind.map(|kind| Fault { place: lines.place, kind });
        Ok((Verification { records: last.seq - pruned, pruned, torn_bytes: lines.torn_bytes, fault }, last))
    }
}

fn check_line(line: &[u8], last: Link, head: Option<Link>) -> Result<Link, FaultKind> {
    let line = Line::split(line).ok_or(FaultKind::Malformed)?;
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

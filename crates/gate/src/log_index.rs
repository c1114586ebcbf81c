//! Says which stretches of the audit log hold an id. Readers bring it up to date, and writers never touch it.
//!
//! It holds nothing that the log does not, so one that is damaged or belongs to another log is made anew.

use std::error::Error;
use std::ops::Range;
use std::path::PathBuf;

use memchr::memmem::Finder;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};
use sha2::{Digest, Sha256};
use toprope_audit::{Log, Mark};

/// The number is the version of its format.
const FILE: &str = "index-1.sqlite";
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS ids (id INTEGER, block INTEGER, PRIMARY KEY (id, block)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS last (mark TEXT)";
/// Records are filed under the block in which they start, which takes far fewer rows than one each.
const BLOCK: u64 = 1 << 16;
/// Less than this is quicker to read than to index.
const WORTH_INDEXING: u64 = 1 << 20;
/// Bounds the memory that indexing takes.
const ROWS_AT_ONCE: usize = 1 << 20;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The stretches of the log that may hold an id, and the position from which the index knows nothing.
#[derive(Default)]
pub struct Found {
    pub stretches: Vec<Range<u64>>,
    pub known_until: u64,
}

/// Where to read for a session, turn or call. With no usable index, the answer is the whole log.
pub fn find(log: &Log, id: &str) -> Found {
    let is_damage = |error: &(dyn Error + 'static)| {
        let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    };
    match look_up(log, id) {
        Err(error) if is_damage(&*error) => rebuild(log).and_then(|()| look_up(log, id)),
        found => found,
    }
    .unwrap_or_default()
}

/// Throws the index away, and reads the whole log into a new one.
pub fn rebuild(log: &Log) -> Result<()> {
    discard(log)?;
    extend(log, &mut open(log)?)
}

pub fn discard(log: &Log) -> std::io::Result<()> {
    match std::fs::remove_file(path(log)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn path(log: &Log) -> PathBuf {
    log.directory().join(FILE)
}

fn open(log: &Log) -> Result<Connection> {
    let database = Connection::open(path(log))?;
    database.execute_batch(SCHEMA)?;
    Ok(database)
}

fn look_up(log: &Log, id: &str) -> Result<Found> {
    let size = log.size()?;
    if size < WORTH_INDEXING {
        return Ok(Found::default());
    }
    let mut database = open(log)?;
    if size.saturating_sub(known_until(log, &database)?) >= WORTH_INDEXING {
        extend(log, &mut database)?;
    }
    let snapshot = database.transaction()?;
    let mut found = Found { stretches: Vec::new(), known_until: known_until(log, &snapshot)? };
    let mut blocks = snapshot.prepare("SELECT block FROM ids WHERE id = ?1 ORDER BY block")?;
    for block in blocks.query_map([key(serde_json::to_string(id)?.as_bytes())], |row| row.get::<_, u32>(0))? {
        let start = u64::from(block?) * BLOCK;
        let end = (start + BLOCK).min(found.known_until);
        match found.stretches.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => found.stretches.push(start..end),
        }
    }
    Ok(found)
}

/// Zero if the log no longer has the line that was indexed last.
fn known_until(log: &Log, database: &Connection) -> Result<u64> {
    let mark: Option<String> = database.query_row("SELECT mark FROM last", [], |row| row.get(0)).optional()?;
    let mark = mark.and_then(|mark| serde_json::from_str::<Mark>(&mark).ok());
    Ok(mark.map(|mark| log.after(&mark)).transpose()?.flatten().unwrap_or(0))
}

fn extend(log: &Log, database: &mut Connection) -> Result<()> {
    let change = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let from = known_until(log, &change)?;
    if from == 0 {
        change.execute_batch("DELETE FROM ids; DELETE FROM last")?;
    }
    let insert = |rows: &mut Vec<(i64, u32)>| -> Result<()> {
        rows.sort_unstable();
        rows.dedup();
        let mut statement = change.prepare("INSERT OR IGNORE INTO ids VALUES (?1, ?2)")?;
        Ok(rows.drain(..).try_for_each(|row| statement.execute(row).map(drop))?)
    };
    // Each is followed by its value, and comes before any further field.
    let names = [r#""sessionId":"#, r#""turnId":"#, r#""toolCallId":"#].map(Finder::new);
    let (mut scan, mut rows) = (log.scan(from, "")?, Vec::new());
    let end = scan.end;
    while let Some(line) = scan.line()? {
        let block = u32::try_from(line.position / BLOCK)?;
        for name in &names {
            let Some(rest) = name.find(line.bytes).map(|at| &line.bytes[at + name.needle().len()..]) else { continue };
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<serde::de::IgnoredAny>();
            let row = values.next().map(|_| (key(&rest[..values.byte_offset()]), block));
            rows.extend(row.filter(|row| !rows.iter().rev().take(2 * names.len()).any(|recent| recent == row)));
        }
        if rows.len() >= ROWS_AT_ONCE {
            insert(&mut rows)?;
        }
        if line.position + line.bytes.len() as u64 == end {
            change.execute("DELETE FROM last", [])?;
            change.execute("INSERT INTO last VALUES (?1)", [serde_json::to_string(&line.mark())?])?;
        }
    }
    insert(&mut rows)?;
    Ok(change.commit()?)
}

/// Of an id as JSON. Two that share one only make a look-up read more.
fn key(id: &[u8]) -> i64 {
    Sha256::digest(id).iter().take(6).fold(0, |key, &byte| key << 8 | i64::from(byte))
}

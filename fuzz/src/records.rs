//! What toprope stores, after damage.

use serde::de::DeserializeOwned;
use toprope_audit::{Checkpoint, Log, Manifest};

use crate::format::{Reader, VERSION};
use crate::{Target, put, run, scratch, seeds, text};

pub const ALL: &[Target] = &[
    Target { name: "audit", run: audit, seeds: || seeds([RECORD.into(), sealed(RECORD.as_bytes())]) },
    Target { name: "journal", run: journal, seeds: || seeds([[&[40, 0, 0, 0][..], &[0; 40]].concat(), vec![1; 64]]) },
];

const RECORD: &str = r#"{"type":"permission","sessionId":"a","turnId":"b","toolCallId":"c","toolName":"d","mode":"auto","decision":"allow","reason":"e","createdAt":"2027-01-01T00:00:00.000Z"}"#;

/// A log whose first line is `record`, with a hash that holds.
fn sealed(record: &[u8]) -> Vec<u8> {
    let mut line = record.to_vec();
    crate::chain::Link::ORIGIN.extend(&mut line);
    line
}

fn audit(data: &[u8]) {
    let dir = scratch("audit");
    let log = Log::open(&dir).unwrap();
    let path = put(log.directory(), "current.jsonl", &if data.ends_with(b"}") { sealed(data) } else { data.into() });
    let _ =
        (log.verify(), serde_json::from_slice(data).map(|read: Checkpoint| read.is_intact()), Manifest::verify(&path));
    let _ = log.records().map(Iterator::count);
    let mut scan = log.scan(data.len() as u64 / 2, "a").unwrap();
    while let Ok(Some(_)) = scan.read() {}
}

fn journal(data: &[u8]) {
    fn all<T: DeserializeOwned>(data: &[u8]) {
        let file = [VERSION, data].concat();
        let mut reader = Reader::new(&file[..]).unwrap();
        while let Ok(Some(_)) = reader.read::<T>() {}
    }
    [all::<run::Header>, all::<run::Record>, all::<run::Outcome>, all::<run::Change>]
        .iter()
        .for_each(|read| read(data));
    run::RunKey::parse(&text(data));
}

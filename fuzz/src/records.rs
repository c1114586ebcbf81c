//! What toprope stores, after damage.

use serde::de::DeserializeOwned;
use toprope_audit::{Checkpoint, Log, Manifest};

use crate::dir::Dir;
use crate::format::{Reader, VERSION};
use crate::record::Record;
use crate::taint::Appeared;
use crate::{Target, put, run, scratch, seeds, text};

pub const ALL: &[Target] = &[
    Target { name: "audit", run: audit, seeds: || seeds([RECORD.into(), sealed(RECORD.as_bytes())]) },
    Target { name: "journal", run: journal, seeds: || seeds([[&[40, 0, 0, 0][..], &[0; 40]].concat(), vec![1; 64]]) },
    Target { name: "ledger", run: ledger, seeds: || seeds([[&[20; 21][..], &[32; 33]].concat()]) },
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

/// Whatever a repository's record holds, no tip is trusted that is not in it, and what is added is found again.
fn ledger(data: &[u8]) {
    let dir = scratch("ledger");
    ["window", "pristine", "tainted", "opaque", "known"].iter().for_each(|name| drop(put(&dir.join("a"), name, data)));
    let record = Record::lock(&Dir::open(&dir).unwrap(), "a").unwrap();
    let tips = record.pristine().unwrap().unwrap();
    let stored = tips.iter().flat_map(|tip| [&[tip.bytes().len() as u8], tip.bytes()].concat());
    assert!(data.starts_with(&stored.collect::<Vec<_>>()));

    let (before, mark) = (record.tainted().unwrap(), std::array::from_fn(|at| at as u8));
    record.close_window(Some(Appeared { commits: vec![mark], unreadable: vec![mark] })).unwrap();
    let after = record.tainted().unwrap();
    assert!(after.is_superset(&before) && after.contains(&mark) && record.opaque().unwrap().contains(&mark));
    record.learn([7; 32]).unwrap();
    assert!(record.knows(&[7; 32]).unwrap());
}

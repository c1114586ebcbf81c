//! What toprope stores, after damage.

use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use toprope_audit::{Checkpoint, Log, Manifest};

use crate::format::{Reader, VERSION};
use crate::{Target, put, run, scratch, seeds, text};

pub const ALL: &[Target] = &[
    Target { name: "audit", run: audit, seeds: || seeds([line()]) },
    Target { name: "journal", run: journal, seeds: || seeds([[&[40, 0, 0, 0][..], &[0; 40]].concat(), vec![1; 64]]) },
];

fn line() -> String {
    let record = r#""type":"permission","sessionId":"a","turnId":"b","toolCallId":"c","toolName":"d","mode":"auto","decision":"allow","reason":"e","createdAt":"2027-01-01T00:00:00.000Z""#;
    let hashed = format!(r#"{{{record},"seq":1,"prev":"{:064}"#, 0);
    format!("{hashed}\",\"hash\":\"{}\"}}\n", hex::encode(Sha256::digest(&hashed)))
}

fn audit(data: &[u8]) {
    let dir = scratch("audit");
    let log = Log::open(&dir).unwrap();
    let path = put(log.directory(), "current.jsonl", data);
    let _ = (log.verify(), Checkpoint::read_all(&path), Manifest::verify(&path));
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

//! The index file, versions 2 to 4, as `gitformat-index` describes it.

use std::io;
use std::path::Path;

use super::{Entry, HashKind, padded};
use crate::file;

/// Bounds the file, and also its names once version 4's compression is undone. About two million entries.
const SIZE_LIMIT: usize = 256 << 20;
/// Times, device, inode, mode, owner and size.
pub const STAT_BYTES: usize = 40;
pub const MODE_AT: usize = 24;
/// The bits of an entry's flags that are not its name's length.
const MARKS: u16 = 0xf000;
pub const EXTENDED_FLAG: u16 = 0x4000;

/// The entries of the index in `git_dir`, merged with its shared index if it is split. Names go to `names`.
pub fn read(git_dir: &Path, hash: HashKind, names: &mut Vec<u8>) -> io::Result<Vec<Entry>> {
    let path = git_dir.join("index");
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, format!("{path:?} is not a valid git index"));
    let content = match file::read(&path, SIZE_LIMIT) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        content => content?,
    };
    let (entries, link) = parse(&content, hash, names).ok_or_else(damaged)?;
    let Some(mut link) = link else { return Ok(entries) };
    let shared_id = link.take(hash.len()).ok_or_else(damaged)?;
    if shared_id.iter().all(|&byte| byte == 0) {
        return Ok(entries);
    }
    let shared = file::read(&git_dir.join(format!("sharedindex.{}", hex::encode(shared_id))), SIZE_LIMIT)?;
    parse(&shared, hash, names).and_then(|(shared, _)| merge(shared, entries, link)).ok_or_else(damaged)
}

/// The entries of one file, and its `link` extension.
pub fn parse<'a>(content: &'a [u8], hash: HashKind, names: &mut Vec<u8>) -> Option<(Vec<Entry>, Option<Reader<'a>>)> {
    let mut reader = Reader(content.get(..content.len().checked_sub(hash.len())?)?.strip_prefix(b"DIRC")?);
    let version = reader.u32().filter(|version| (2..=4).contains(version))?;
    let count = reader.u32()?;
    let mut entries = Vec::with_capacity(count.min(content.len() / STAT_BYTES));
    let mut name = 0..0;
    for _ in 0..count {
        let unread = reader.0.len();
        let mode = *reader.take(STAT_BYTES)?[MODE_AT..].first_chunk()?;
        let id = padded(reader.take(hash.len())?);
        let marks = u16::from_be_bytes(reader.array()?) & MARKS;
        let flags = [marks, if marks & EXTENDED_FLAG == 0 { 0 } else { u16::from_be_bytes(reader.array()?) }];
        let start = names.len();
        if version == 4 {
            // A block that git can read on its own thread drops the whole of the previous name.
            let kept = name.len().checked_sub(reader.varint()?)?;
            names.extend_from_within(name.start..name.start + kept);
        }
        names.extend_from_slice(reader.until_nul()?);
        if version < 4 {
            let used = unread - reader.0.len();
            reader.take(used.next_multiple_of(8) - used)?;
        }
        if names.len() > SIZE_LIMIT {
            return None;
        }
        name = start..names.len();
        entries.push(Entry { name: name.clone(), id, mode, flags });
    }
    let mut link = None;
    while !reader.0.is_empty() {
        let signature = reader.array()?;
        let size = reader.u32()?;
        let body = reader.take(size)?;
        match &signature {
            b"link" => link = Some(Reader(body)),
            // An extension that starts with a capital letter is optional.
            b"sdir" | [b'A'..=b'Z', ..] => {}
            _ => return None,
        }
    }
    Some((entries, link))
}

/// Applies a split index to its shared one: `own` starts with the replacements, and the rest are additions.
fn merge(shared: Vec<Entry>, own: Vec<Entry>, mut link: Reader) -> Option<Vec<Entry>> {
    if link.0.is_empty() {
        return Some([shared, own].concat());
    }
    let deleted = link.bitmap(shared.len())?;
    let replaced = link.bitmap(shared.len())?;
    let mut own = own.into_iter();
    let mut merged = Vec::with_capacity(shared.len() + own.len());
    for ((mut entry, deleted), replaced) in shared.into_iter().zip(deleted).zip(replaced) {
        if replaced {
            entry = Entry { name: entry.name, ..own.next()? };
        }
        if !deleted {
            merged.push(entry);
        }
    }
    merged.extend(own);
    Some(merged)
}

/// The bytes not yet read. Every method gives `None` at a premature end.
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<usize> {
        Some(u32::from_be_bytes(self.array()?) as usize)
    }

    fn until_nul(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0)?);
        self.take(1)?;
        text
    }

    /// Git's offset encoding, in which each continuation adds one.
    fn varint(&mut self) -> Option<usize> {
        let mut value = 0usize;
        loop {
            let [byte] = self.array()?;
            value = value.checked_add(usize::from(byte & 0x7f))?;
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(128)?;
        }
    }

    /// The first `len` bits of an EWAH bitmap.
    fn bitmap(&mut self, len: usize) -> Option<Vec<bool>> {
        self.u32()?;
        let word_count = self.u32()?;
        let mut words = Reader(self.take(word_count.checked_mul(8)?)?);
        self.u32()?;
        let mut bits = Vec::with_capacity(len);
        while bits.len() < len && !words.0.is_empty() {
            // A marker holds one bit, how many words repeat it, and how many literal words follow.
            let marker = u64::from_be_bytes(words.array()?);
            let run = (marker >> 1 & 0xffff_ffff) * 64;
            bits.resize((bits.len() as u64 + run).min(len as u64) as usize, marker & 1 == 1);
            for _ in 0..marker >> 33 {
                let word = u64::from_be_bytes(words.array()?);
                bits.extend((0..64).map(|bit| word >> bit & 1 == 1).take(len - bits.len()));
            }
        }
        bits.resize(len, false);
        Some(bits)
    }
}

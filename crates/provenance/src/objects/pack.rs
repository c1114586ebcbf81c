//! Pack files and their version 2 indexes. They are read, not mapped: a sandbox may truncate one at any time.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

use super::{Budget, Object, SIZE_LIMIT, STEP, Type, delta};
use crate::dir::Dir;
use crate::id::Id;

/// Each pack holds two descriptors. Git repacks at 50.
const PACK_LIMIT: usize = 200;
/// The longest chain of deltas that git writes.
const DEPTH_LIMIT: usize = 4095;
const CACHE_LIMIT: usize = 32 << 20;
const INDEX_MAGIC: &[u8] = b"\xfftOc\0\0\0\x02";
/// Where the sorted ids start: after the magic and a count for each first byte.
const IDS_START: u64 = 8 + 256 * 4;

#[derive(Default)]
pub struct Packs {
    packs: Vec<Pack>,
    /// Objects by pack and offset. Neighbours in history are deltas of one another.
    cache: HashMap<(usize, u64), Object>,
    cached_bytes: usize,
}

struct Pack {
    index: File,
    data: File,
    /// How many ids start with each byte or a lower one.
    counts: [u32; 256],
}

enum Stored {
    Whole(Type),
    Delta { base: u64 },
}

impl Packs {
    pub fn list(common_dir: &Dir) -> Self {
        let open = || {
            let dir = common_dir.dir("objects/pack").ok()?;
            let names = dir.names().ok()?;
            let indexes = names.iter().map(|(name, _)| Path::new(name));
            let indexes = indexes.filter(|name| name.extension().is_some_and(|extension| extension == "idx"));
            Some(indexes.take(PACK_LIMIT).filter_map(|name| Pack::open(&dir, name)).collect::<Vec<_>>())
        };
        let mut packs = open().unwrap_or_default();
        packs.sort_by_key(|pack| std::cmp::Reverse(pack.counts[255]));
        Self { packs, ..Self::default() }
    }

    /// The pack that lists `id`, and the offset in it.
    pub fn find(&self, id: Id, budget: &mut Budget) -> Option<(usize, u64)> {
        self.packs.iter().enumerate().find_map(|(number, pack)| Some((number, pack.offset(id, budget)?)))
    }

    pub fn read(&mut self, id: Id, budget: &mut Budget) -> Option<Object> {
        let (pack, mut offset) = self.find(id, budget)?;
        let (mut deltas, mut held) = (Vec::new(), 0);
        let mut object = loop {
            if let Some(object) = self.cache.get(&(pack, offset)) {
                budget.spend(object.content.len())?;
                break object.clone();
            }
            match self.packs[pack].entry(offset, id.bytes().len(), budget)? {
                (Stored::Whole(kind), content) => break self.keep(pack, offset, kind, content),
                (Stored::Delta { base }, delta) => {
                    held += delta.len();
                    deltas.push((std::mem::replace(&mut offset, base), delta));
                }
            }
            if deltas.len() > DEPTH_LIMIT || held > CACHE_LIMIT {
                return None;
            }
        };
        for (offset, delta) in deltas.into_iter().rev() {
            object = self.keep(pack, offset, object.kind, delta::apply(&object.content, &delta, budget)?);
        }
        Some(object)
    }

    fn keep(&mut self, pack: usize, offset: u64, kind: Type, content: Vec<u8>) -> Object {
        if self.cached_bytes > CACHE_LIMIT {
            self.cache.clear();
            self.cached_bytes = 0;
        }
        self.cached_bytes += content.len() + STEP;
        let object = Object { kind, content: content.into() };
        self.cache.insert((pack, offset), object.clone());
        object
    }
}

impl Pack {
    fn open(dir: &Dir, name: &Path) -> Option<Self> {
        let (index, data) = (dir.file(name).ok()?.0, dir.file(name.with_extension("pack")).ok()?.0);
        let header: [u8; IDS_START as usize] = bytes_at(&index, 0)?;
        let (counts, _) = header.strip_prefix(INDEX_MAGIC)?.as_chunks();
        Some(Self { index, data, counts: std::array::from_fn(|byte| u32::from_be_bytes(counts[byte])) })
    }

    fn offset(&self, id: Id, budget: &mut Budget) -> Option<u64> {
        budget.spend(STEP)?;
        let (id, total) = (id.bytes(), u64::from(self.counts[255]));
        let (first, width) = (usize::from(id[0]), id.len() as u64);
        let mut low = first.checked_sub(1).map_or(0, |before| u64::from(self.counts[before]));
        let mut high = u64::from(self.counts[first]);
        let position = loop {
            if low >= high {
                return None;
            }
            let middle = low.midpoint(high);
            // A checksum follows the ids, so 32 bytes are there even after the last short one.
            match bytes_at::<32>(&self.index, IDS_START + middle * width)?[..id.len()].cmp(id) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => break middle,
            }
        };
        let offsets = IDS_START + total * (width + 4);
        let offset = u64::from(u32::from_be_bytes(bytes_at(&self.index, offsets + position * 4)?));
        match offset.checked_sub(1 << 31) {
            Some(large) => bytes_at(&self.index, offsets + total * 4 + large * 8).map(u64::from_be_bytes),
            None => Some(offset),
        }
    }

    fn entry(&self, offset: u64, id_width: usize, budget: &mut Budget) -> Option<(Stored, Vec<u8>)> {
        let mut buffer = [0; 64];
        let filled = self.data.read_at(&mut buffer, offset).ok()?;
        let mut header = &buffer[..filled];
        let first = *header.split_off_first()?;
        let size = usize::from(first & 0xf) | if first < 0x80 { 0 } else { delta::size(&mut header)? << 4 };
        let stored = match first >> 4 & 7 {
            number @ 1..=4 => Stored::Whole(Type::ALL[usize::from(number) - 1]),
            6 => Stored::Delta { base: offset.checked_sub(distance(&mut header)?)? },
            7 => Stored::Delta { base: self.offset(Id::from_bytes(header.split_off(..id_width)?)?, budget)? },
            _ => return None,
        };
        Some((stored, self.inflate(offset + (filled - header.len()) as u64, size, budget)?))
    }

    fn inflate(&self, mut offset: u64, size: usize, budget: &mut Budget) -> Option<Vec<u8>> {
        const FLAGS: u32 = inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER
            | inflate_flags::TINFL_FLAG_HAS_MORE_INPUT
            | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
        if size > SIZE_LIMIT {
            return None;
        }
        budget.spend(STEP + size)?;
        // The spare byte lets the stream end when the content is complete, and shows one that is too long.
        let (mut content, mut written) = (vec![0; size + 1], 0);
        let mut input = vec![0; (size + 64).min(1 << 16)];
        let mut state = DecompressorOxide::new();
        loop {
            let filled = self.data.read_at(&mut input, offset).ok().filter(|&filled| filled > 0)?;
            let (status, taken, made) = decompress(&mut state, &input[..filled], &mut content, written, FLAGS);
            offset += taken as u64;
            written += made;
            match status {
                TINFLStatus::Done if written == size => break,
                TINFLStatus::NeedsMoreInput => budget.spend(STEP + filled)?,
                _ => return None,
            }
        }
        content.truncate(size);
        Some(content)
    }
}

/// How far before a delta its base lies.
fn distance(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0u64;
    loop {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}

fn bytes_at<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

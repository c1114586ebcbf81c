//! Reads a zip or a tar file into memory. Nothing is unpacked to the disk.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::rc::Rc;

use super::{MOST_ENTRIES, too_many_entries};
use crate::Error;
use crate::tree::{Entry, LARGEST_FILE, LONGEST_PATH, clean_path, too_large};

const LARGEST: u64 = 256 << 20;

type Entries = BTreeMap<String, Entry<Rc<[u8]>>>;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::Refused(format!("it is no sound zip, tar or tar.gz archive ({error})"))
}

fn bomb() -> Error {
    Error::Refused("the archive unpacks to more than 256 MiB".into())
}

/// Its entries, and its own hash.
pub(super) fn read(path: &Path) -> Result<(Entries, String), Error> {
    let bytes = toprope_git::file::read(path, LARGEST as usize).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => Error::Refused(error.to_string()),
        _ => Error::io("read", path)(error),
    })?;
    let mut unpacked = Unpacked::default();
    match bytes[..] {
        [b'P', b'K', ..=7, ..] => unpacked.zip(&bytes),
        [0x1f, 0x8b, ..] => unpacked.tar(flate2::read::MultiGzDecoder::new(&bytes[..])),
        _ => unpacked.tar(&bytes[..]),
    }?;
    // What an archiver picks up beside the files.
    let is_stray = |part: &str| matches!(part, ".git" | "__MACOSX");
    unpacked.entries.retain(|path, _| !path.split('/').any(is_stray));
    Ok((unpacked.entries, crate::manifest::sha256(&bytes)))
}

#[derive(Default)]
struct Unpacked {
    entries: Entries,
    count: usize,
    size: u64,
}

impl Unpacked {
    fn name(&mut self, raw: &[u8]) -> Result<String, Error> {
        self.count += 1;
        if self.count > MOST_ENTRIES { Err(too_many_entries()) } else { clean_path(raw) }
    }

    /// A header's size is only a claim, so the limits hold on what really comes out.
    fn content(&mut self, path: &str, input: impl Read) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        let size = input.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(damaged)? as u64;
        self.size += size;
        match () {
            _ if size > LARGEST_FILE => Err(too_large(path)),
            _ if self.size > LARGEST => Err(bomb()),
            _ => Ok(bytes),
        }
    }

    fn file(&mut self, path: &str, input: impl Read, mode: u32) -> Result<Entry<Rc<[u8]>>, Error> {
        let bytes = self.content(path, input)?;
        Ok(Entry::File { size: bytes.len() as u64, content: bytes.into(), executable: mode & 0o111 != 0 })
    }

    fn add(&mut self, path: String, entry: Entry<Rc<[u8]>>) -> Result<(), Error> {
        match self.entries.insert(path.clone(), entry) {
            Some(_) => Err(Error::refused(&path, "is in the archive twice")),
            None if path.is_empty() => Err(damaged("an entry has no name")),
            None => Ok(()),
        }
    }

    fn tar(&mut self, input: impl Read) -> Result<(), Error> {
        // This also bounds long names and other headers, which the library reads whole.
        let mut archive = tar::Archive::new(input.take(LARGEST));
        let outcome = self.tar_entries(&mut archive);
        if archive.into_inner().limit() == 0 { Err(bomb()) } else { outcome }
    }

    fn tar_entries(&mut self, archive: &mut tar::Archive<impl Read>) -> Result<(), Error> {
        use tar::EntryType::{Continuous, Directory, Link, Regular, Symlink, XGlobalHeader};
        for found in archive.entries().map_err(damaged)? {
            let found = found.map_err(damaged)?;
            let path = self.name(&found.path_bytes())?;
            let target = link_target(&path, &found.link_name_bytes().unwrap_or_default())?;
            let (kind, mode) = (found.header().entry_type(), found.header().mode().unwrap_or_default());
            let entry = match kind {
                Directory | XGlobalHeader => continue,
                Regular | Continuous => self.file(&path, found, mode)?,
                Symlink => Entry::Link(target),
                Link => {
                    let earlier = clean_path(target.as_bytes()).ok().and_then(|target| self.entries.get(&target));
                    earlier.cloned().ok_or_else(|| Error::refused(&path, "is a link that leaves the package"))?
                }
                _ => Entry::Special("a device, pipe or sparse file"),
            };
            self.add(path, entry)?;
        }
        Ok(())
    }

    fn zip(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        // The library keeps one entry of each name, and another program may keep the other.
        if records(bytes, archive.central_directory_start() as usize) != archive.len() {
            return Err(Error::Refused("a name is in the archive twice".into()));
        }
        for index in 0..archive.len() {
            let found = archive.by_index(index).map_err(damaged)?;
            let (path, mode) = (self.name(found.name_raw())?, found.unix_mode().unwrap_or_default());
            let entry = match mode & 0o170_000 {
                _ if found.is_dir() => continue,
                0 | 0o100_000 => self.file(&path, found, mode)?,
                0o120_000 => Entry::Link(link_target(&path, &self.content(&path, found)?)?),
                _ => Entry::Special("a device, pipe or socket"),
            };
            self.add(path, entry)?;
        }
        Ok(())
    }
}

/// Each hard link to a link copies its target, so that must be short.
fn link_target(path: &str, raw: &[u8]) -> Result<String, Error> {
    if raw.len() > LONGEST_PATH {
        return Err(Error::refused(path, "is a link to a path of over 1,024 bytes"));
    }
    Ok(String::from_utf8_lossy(raw).into_owned())
}

/// How many records a zip file's central directory has.
fn records(bytes: &[u8], start: usize) -> usize {
    let header = |at: usize| bytes.get(at..at + 46).filter(|header| header.starts_with(b"PK\x01\x02"));
    let next = |at: &usize| {
        let lengths = header(*at)?[28..34].chunks(2).map(|pair| usize::from(u16::from_le_bytes([pair[0], pair[1]])));
        Some(at + 46 + lengths.sum::<usize>())
    };
    std::iter::successors(Some(start), next).count() - 1
}

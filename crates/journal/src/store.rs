//! Saved content. Small files share one pack for each run, and a large one gets a file of its own.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::format::Reader;
use crate::node::Node;
use crate::run::{Header, LOG, Outcome, RunKey, SEAL};
use crate::tree::Tree;

/// Up to this size, one write to the pack is cheaper than making a file.
pub const SMALL: u64 = 64 << 10;
const PACK: u32 = 0;
/// Holds an empty file for each run that the index lacks: those that are going, parked or were killed.
const UNFINISHED: &str = "unfinished";
/// The kernel's limit on an attribute's value, and on the list of names.
const ATTRIBUTE_LIMIT: usize = 64 << 10;

/// Extended attributes, access control lists among them, sorted by name.
pub type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

/// Where a file's content is kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    run: RunKey,
    file: u32,
    offset: u64,
    length: u64,
    attributes: Attributes,
}

/// A file's bytes and extended attributes, from the journal or from the file itself.
pub struct Content {
    pub bytes: io::Take<File>,
    pub attributes: Attributes,
}

impl Content {
    pub fn of(file: File) -> io::Result<Self> {
        Ok(Self { attributes: attributes(&file)?, bytes: file.take(u64::MAX) })
    }

    pub fn equals(self, other: Self) -> io::Result<bool> {
        Ok(self.attributes == other.attributes && same_bytes(self.bytes, other.bytes)?)
    }

    /// Makes `file`, which is newly opened, hold exactly this.
    pub fn write_to(mut self, file: &mut File) -> io::Result<()> {
        file.set_len(0)?;
        let limit = self.bytes.limit();
        duplicate(self.bytes.get_mut(), limit, file)?;
        // Labels belong to the system, and a file system may lack attributes. Neither is a reason to lose the bytes.
        let present = attributes(file)?;
        for (name, _) in present.iter().filter(|attribute| !self.attributes.contains(attribute)) {
            let _ = fs::fremovexattr(&*file, &name[..]);
        }
        for (name, value) in self.attributes.iter().filter(|attribute| !present.contains(attribute)) {
            let _ = fs::fsetxattr(&*file, &name[..], value, XattrFlags::empty());
        }
        Ok(())
    }
}

pub fn same_bytes(mut a: impl Read, mut b: impl Read) -> io::Result<bool> {
    let (mut left, mut right) = (Vec::new(), Vec::new());
    loop {
        left.clear();
        right.clear();
        a.by_ref().take(SMALL).read_to_end(&mut left)?;
        b.by_ref().take(SMALL).read_to_end(&mut right)?;
        if left != right || left.is_empty() {
            return Ok(left == right);
        }
    }
}

fn attributes(file: &File) -> io::Result<Attributes> {
    if matches!(fs::flistxattr_query(file), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(Vec::new());
    }
    let (mut names, mut value) = (vec![0; ATTRIBUTE_LIMIT], vec![0; ATTRIBUTE_LIMIT]);
    let length = fs::flistxattr(file, &mut names[..])?;
    let mut found: Attributes = names[..length]
        .split(|&byte| byte == 0)
        .filter_map(|name| fs::fgetxattr(file, name, &mut value[..]).ok().map(|n| (name.to_vec(), value[..n].to_vec())))
        .collect();
    found.sort();
    Ok(found)
}

/// `None` if there is no such file.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The journal's directory.
#[derive(Debug)]
pub struct Store {
    dir: OwnedFd,
}

impl Store {
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || fs::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let dir = match open() {
            Err(Errno::NOENT) => {
                std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
                open()
            }
            opened => opened,
        };
        Ok(Self { dir: dir? })
    }

    pub fn file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let private = Mode::RUSR | Mode::WUSR;
        let file = fs::openat(&self.dir, name, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, private)?;
        if flags.contains(OFlags::CREATE) {
            // The broker takes on the command's umask.
            fs::fchmod(&file, private)?;
        }
        Ok(file.into())
    }

    /// Opens or makes the file `name`, and if need be `dir`, which holds it.
    pub fn create_in(&self, dir: &str, name: &str) -> io::Result<File> {
        let create = || self.file(name, OFlags::RDWR | OFlags::CREATE);
        create().or_else(|_| self.make_directory(dir).and_then(|()| create()))
    }

    fn make_directory(&self, name: &str) -> io::Result<()> {
        match fs::mkdirat(&self.dir, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => Ok(fs::chmodat(&self.dir, name, Mode::RWXU, AtFlags::empty())?),
            Err(error) => Err(error.into()),
        }
    }

    pub fn add_run(&self, run: RunKey) -> io::Result<()> {
        self.make_directory(&run.to_string())?;
        self.create_in(UNFINISHED, &format!("{UNFINISHED}/{run}")).map(drop)
    }

    pub fn mark_finished(&self, run: RunKey) -> io::Result<()> {
        self.remove(&format!("{UNFINISHED}/{run}"))
    }

    /// The names in one of the journal's directories.
    pub fn names(&self, dir: &str) -> io::Result<Vec<String>> {
        let entries = fs::Dir::new(self.file(dir, OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.filter(|name| !matches!(name, Ok(name) if name.starts_with('.'))).collect()
    }

    pub fn runs(&self) -> io::Result<BTreeSet<RunKey>> {
        self.keys_in(".")
    }

    pub fn unfinished(&self) -> io::Result<BTreeSet<RunKey>> {
        if_present(self.keys_in(UNFINISHED)).map(Option::unwrap_or_default)
    }

    fn keys_in(&self, dir: &str) -> io::Result<BTreeSet<RunKey>> {
        Ok(self.names(dir)?.iter().filter_map(|name| RunKey::parse(name)).collect())
    }

    /// `None` until the run is sealed.
    pub fn outcome(&self, run: RunKey) -> io::Result<Option<Outcome>> {
        if_present(self.file(&run.file(SEAL), OFlags::RDONLY))?.map_or(Ok(None), |file| Reader::new(file)?.read())
    }

    pub fn header(&self, run: RunKey) -> Option<Header> {
        Reader::new(self.file(&run.file(LOG), OFlags::RDONLY).ok()?).ok()?.read().ok()?
    }

    pub fn remove_run(&self, run: RunKey) -> io::Result<()> {
        // The log goes first, so that what a crash leaves is never taken for a whole run.
        self.remove(&run.file(LOG))?;
        for name in self.names(&run.to_string())? {
            self.remove(&run.file(name))?;
        }
        self.mark_finished(run)?;
        Ok(fs::unlinkat(&self.dir, run.to_string(), AtFlags::REMOVEDIR)?)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        match fs::unlinkat(&self.dir, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes the file `name` all at once, or not at all.
    pub fn publish(&self, name: &str, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let draft = format!("{name}.{}", std::process::id());
        let result = self
            .file(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)
            .and_then(|mut file| fill(&mut file))
            .and_then(|()| Ok(fs::renameat(&self.dir, &draft, &self.dir, name)?));
        if result.is_err() {
            self.remove(&draft)?;
        }
        result
    }

    pub fn content(&self, blob: &Blob) -> io::Result<Content> {
        let mut file = self.file(&blob.run.file(blob.file), OFlags::RDONLY)?;
        if file.metadata()?.len() < blob.offset + blob.length {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its saved copy is incomplete"));
        }
        file.seek(SeekFrom::Start(blob.offset))?;
        Ok(Content { bytes: file.take(blob.length), attributes: blob.attributes.clone() })
    }

    /// Gives a linked blob its own bytes if the file outlived the call that was to remove it.
    pub fn detach(&self, blob: &Blob) -> io::Result<()> {
        let name = blob.run.file(blob.file);
        if blob.file == PACK || fs::statat(&self.dir, &name, AtFlags::empty())?.st_nlink == 1 {
            return Ok(());
        }
        self.publish(&name, |copy| duplicate(&mut self.file(&name, OFlags::RDONLY)?, u64::MAX, copy).map(drop))
    }
}

impl AsFd for Store {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

/// Fills the empty file `to` with up to `limit` bytes from where `from` stands, and returns how many. Blocks are
/// shared where the file system can, and holes stay holes.
fn duplicate(from: &mut File, limit: u64, to: &mut File) -> io::Result<u64> {
    // Stop at today's length: another process may be appending faster than this copies.
    let (start, size) = (from.stream_position()?, from.metadata()?.len());
    let end = size.min(start.saturating_add(limit));
    #[cfg(target_os = "linux")]
    if (start, end) == (0, size) && fs::ioctl_ficlone(&*to, &*from).is_ok() {
        return Ok(to.metadata()?.len());
    }
    let mut done = start;
    while done < end {
        let (data, hole) = match fs::seek(&*from, fs::SeekFrom::Data(done)) {
            Ok(data) => (data.min(end), fs::seek(&*from, fs::SeekFrom::Hole(data))?.min(end)),
            Err(Errno::NXIO) => break,
            Err(_) => (done, end),
        };
        from.seek(SeekFrom::Start(data))?;
        to.seek(SeekFrom::Start(data - start))?;
        io::copy(&mut from.take(hole - data), to)?;
        done = hole;
    }
    to.set_len(end - start)?;
    Ok(end - start)
}

/// Adds blobs to one run.
#[derive(Debug)]
pub struct Saver {
    run: RunKey,
    pack: Option<File>,
    files: u32,
}

impl Saver {
    pub fn new(run: RunKey) -> Self {
        Self { run, pack: None, files: PACK }
    }

    /// Carries on after the blobs that the run has already.
    pub fn resume(store: &Store, run: RunKey) -> io::Result<Self> {
        let last = store.names(&run.to_string())?.iter().filter_map(|name| name.parse().ok()).max();
        Ok(Self { files: last.unwrap_or(PACK), ..Self::new(run) })
    }

    pub fn pack(&mut self, store: &Store, file: File, size: u64) -> io::Result<Blob> {
        let attributes = attributes(&file)?;
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
        let pack = match &mut self.pack {
            Some(pack) => pack,
            none => none.insert(store.file(&self.run.file(PACK), flags)?),
        };
        pack.write_all(&bytes)?;
        let length = bytes.len() as u64;
        Ok(Blob { run: self.run, file: PACK, offset: pack.stream_position()? - length, length, attributes })
    }

    pub fn copy(&mut self, store: &Store, mut file: File, size: u64) -> io::Result<Blob> {
        if size <= SMALL {
            return self.pack(store, file, size);
        }
        let mut blob = self.next_file(&file, size)?;
        store
            .publish(&self.run.file(blob.file), |copy| duplicate(&mut file, u64::MAX, copy).map(|n| blob.length = n))?;
        Ok(blob)
    }

    /// Links a large file that is about to lose its only name and that nothing can write, which moves it here without a copy.
    pub fn adopt(&mut self, store: &Store, tree: &Tree, path: &Path, file: &File, node: &Node) -> Option<Blob> {
        let readable = node.mode & Mode::RUSR.bits() != 0;
        if node.stamp.size <= SMALL || node.links != 1 || !readable || toprope_sys::file::has_writers(file) != Ok(false)
        {
            return None;
        }
        let blob = self.next_file(file, node.stamp.size).ok()?;
        let kept = self.run.file(blob.file);
        tree.in_parent(path, |dir, name| fs::linkat(dir, name, store, &kept, AtFlags::empty())).ok()?;
        Some(blob)
    }

    fn next_file(&mut self, source: &File, length: u64) -> io::Result<Blob> {
        self.files += 1;
        Ok(Blob { run: self.run, file: self.files, offset: 0, length, attributes: attributes(source)? })
    }
}

//! Copies, merges and removes the layers of an overlay. A command wrote them, so no link is ever followed.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, XattrFlags};

/// Marks a directory that hides what the layers below have in it.
const OPAQUE: &str = "user.overlay.opaque";
/// Keeps the recursion within the stack, and the paths within the kernel's bound.
const LONGEST_PATH: usize = 2048;

fn is_opaque(dir: &Path) -> bool {
    let mut value = [0; 1];
    rustix::fs::lgetxattr(dir, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

/// The mark of a removed name.
fn is_whiteout(file: &Metadata) -> bool {
    file.file_type().is_char_device() && file.rdev() == 0
}

/// Lets the owner list and change a directory. Go's module cache is read-only.
pub fn open_up(dir: &Path) -> io::Result<()> {
    fs::set_permissions(dir, Permissions::from_mode(0o700))
}

pub fn copy(from: &Path, to: &Path, room: &mut u64) -> io::Result<()> {
    let file = from.symlink_metadata()?;
    *room = room.checked_sub(file.len().max(4096)).ok_or_else(|| io::Error::other("they are larger than 10 GiB"))?;
    let mode = Permissions::from_mode(file.mode() & 0o777);
    if to.as_os_str().len() > LONGEST_PATH {
        Err(io::Error::other("a path in them is too long"))
    } else if file.is_dir() {
        open_up(from)?;
        fs::create_dir(to)?;
        if is_opaque(from) {
            rustix::fs::lsetxattr(to, OPAQUE, b"y", XattrFlags::empty())?;
        }
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name), room)?;
        }
        fs::set_permissions(to, mode)
    } else if file.is_file() {
        if file.mode() & 0o400 == 0 {
            fs::set_permissions(from, Permissions::from_mode(0o400))?;
        }
        let mut copy = File::create_new(to)?;
        io::copy(&mut File::open(from)?, &mut copy)?;
        copy.set_modified(file.modified()?)?;
        copy.set_permissions(mode)
    } else if file.is_symlink() {
        symlink(from.read_link()?, to)
    } else if is_whiteout(&file) {
        // Where none can be made, the removed name comes back, which a cache can bear.
        let _ = rustix::fs::mknodat(CWD, to, FileType::CharacterDevice, Mode::empty(), 0);
        Ok(())
    } else {
        Ok(())
    }
}

/// Moves all of the directory `newer` into `older`. Wherever this stops, the two together show the same files.
pub fn merge(newer: &Path, older: &Path, is_bottom: bool) -> io::Result<()> {
    let mode = newer.symlink_metadata()?.permissions();
    open_up(newer).and(open_up(older))?;
    for name in fs::read_dir(newer)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()? {
        let (from, to) = (newer.join(&name), older.join(&name));
        let (new, old) = (from.symlink_metadata()?, to.symlink_metadata().ok());
        if new.is_dir() && old.as_ref().is_some_and(Metadata::is_dir) && !is_opaque(&from) {
            merge(&from, &to, is_bottom)?;
            continue;
        }
        if old.is_some() {
            remove(&to)?;
        }
        if is_bottom && is_whiteout(&new) && old.is_some_and(|old| !is_whiteout(&old)) {
            // It has done its work, and would be listed in a directory that only this layer has.
            fs::remove_file(&from)?;
        } else if new.is_dir() {
            open_up(&from).and_then(|()| fs::rename(&from, &to))?;
            fs::set_permissions(&to, new.permissions())?;
        } else {
            fs::rename(&from, &to)?;
        }
    }
    fs::remove_dir(newer)?;
    fs::set_permissions(older, mode)
}

pub fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    open_up(path)?;
    fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
    fs::remove_dir(path)
}

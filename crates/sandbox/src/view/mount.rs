//! Builds a view, in the new mount namespace.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, fsconfig_create,
    fsconfig_set_fd, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen,
};

use super::shared::TMP;
use super::{BLIND, Cover, Node, View, kept, on_disk};
use crate::error::{Failure, Step};
use crate::paths::{self, from_root};
use crate::session::SharedTmp;

const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

/// Holds the content of covers and the upper layers. It has no permissions, so only a capability opens it.
pub const BACKSTAGE: &str = ".toprope";

/// The jail's root and the host's, and the means to mount from one to the other.
pub struct Mounts {
    pub host: OwnedFd,
    pub root: OwnedFd,
    backstage: OwnedFd,
    names_used: Cell<u32>,
    /// Bounds each private file system.
    size: Option<u64>,
    /// Granted paths get a private layer, so that nothing reaches the host.
    previewed: bool,
}

impl Mounts {
    /// Mounts an empty root on top of the host's. Paths go on resolving in the host's until `enter`.
    pub fn new(size: Option<u64>, previewed: bool) -> std::result::Result<Self, Failure> {
        let build = || -> Result<Self> {
            let host = paths::open_exact(CWD, Path::new("/"))?;
            let root = memory(size)?;
            attach(&root, &host)?;
            rustix::fs::mkdirat(&root, BACKSTAGE, Mode::empty())?;
            let backstage = paths::open_exact(&root, Path::new(BACKSTAGE))?;
            Ok(Self { host, root, backstage, names_used: Cell::new(0), size, previewed })
        };
        build().step("mount the jail's root")
    }

    /// Call it before [`Self::build`].
    pub fn prepare_layers(mut self, view: &View, state: &Path) -> std::result::Result<Self, Failure> {
        let has_layers =
            || self.previewed || view.nodes().any(|(_, node)| matches!(node, Node::Cache | Node::Borrowed));
        if on_disk::is_needed() && has_layers() {
            let dir = on_disk::claim(&self.host, state).step("make a directory for the private layers")?;
            let tree = rustix::fs::fchmod(&dir, Mode::empty()).and_then(|()| copy_tree(&dir, Path::new(""), INERT));
            self.backstage =
                tree.and_then(|tree| attach(&tree, &self.backstage).map(|()| tree)).step("mount the private layers")?;
        }
        Ok(self)
    }

    pub fn build(&self, view: &View, tmp: Option<&SharedTmp>) -> std::result::Result<(), Failure> {
        let mut made = HashSet::new();
        for (path, node) in view.nodes() {
            let parent = path.parent().unwrap_or(path);
            let over_host = view.shows(parent);
            // A private layer can take a new name.
            let is_new = matches!(view.enclosing(parent), Some((_, Node::Borrowed))) && !path.exists();
            let over_host = over_host && !is_new;
            let placed = if over_host { Ok(()) } else { self.make_directories(parent, &mut made) };
            placed
                .and_then(|()| self.place(view, path, node, over_host))
                .and_then(|()| tmp.filter(|_| path.as_os_str() == TMP).map_or(Ok(()), |tmp| self.share(tmp)))
                .step(format_args!("mount {}", path.display()))
                // A container that hides parts of its own /proc may mount no other.
                .map_err(|failure| if *node == Node::Proc { failure.blame_namespaces() } else { failure })?;
        }
        Ok(())
    }

    /// Puts a session's `/tmp` over the private one, which still shows at the names of its layout.
    fn share(&self, tmp: &SharedTmp) -> Result<()> {
        let tops: Vec<_> = tmp.layout.iter().map(|top| Path::new(TMP).join(top)).collect();
        let own = |top: &std::path::PathBuf| {
            self.make_directory(top, 0o755).and_then(|()| copy_tree(&self.root, from_root(top), INERT))
        };
        let trees = tops.iter().map(own).collect::<Result<Vec<_>>>()?;
        self.attach_at(&tmp.tree, Path::new(TMP), true)?;
        trees.iter().zip(&tops).try_for_each(|(tree, top)| self.attach_at(tree, top, true))
    }

    /// Makes the jail the root of this process. The host's tree lies beneath a mount, where no path leads.
    pub fn enter(&self) -> std::result::Result<(), Failure> {
        rustix::process::fchdir(&self.root).and_then(|()| rustix::process::chroot(".")).step("enter the jail")
    }

    fn make_directories<'a>(&self, dir: &'a Path, made: &mut HashSet<&'a Path>) -> Result<()> {
        let Some(parent) = dir.parent().filter(|_| made.insert(dir)) else { return Ok(()) };
        self.make_directories(parent, made)?;
        self.make_directory(dir, 0o755)
    }

    fn make_directory(&self, dir: &Path, mode: u32) -> Result<()> {
        match rustix::fs::mkdirat(&self.root, from_root(dir), Mode::from_raw_mode(mode)) {
            Err(Errno::EXIST) => Ok(()),
            other => other,
        }
    }

    /// `over_host` says that the host's file is at `path` already, so nothing may be created there.
    fn place(&self, view: &View, path: &Path, node: &Node, over_host: bool) -> Result<()> {
        let tree = match node {
            Node::Awaited => return Ok(()),
            Node::Link(_) | Node::File(_) if over_host => return Ok(()),
            Node::Link(text) => return rustix::fs::symlinkat(text, &self.root, from_root(path)),
            Node::File(content) => return write(&self.root, from_root(path), content, 0o644),
            Node::Scratch if over_host => memory(self.size)?,
            Node::Scratch => return self.make_directory(path, if is_shared(path) { 0o1777 } else { 0o700 }),
            Node::Blind => {
                let mount_point = Path::new(BLIND).join(from_root(path));
                let tree = if self.previewed { self.throwaway(path)? } else { self.of_host(path, INERT)? };
                self.make_directories(mount_point.parent().unwrap_or(&mount_point), &mut HashSet::new())?;
                self.attach_at(&tree, &mount_point, false)?;
                return rustix::fs::symlinkat(&mount_point, &self.root, from_root(path));
            }
            Node::Cover(cover) => self.cover(if over_host { &self.root } else { &self.host }, path, cover)?,
            Node::Alias(source) => self.of_host(source, READ_ONLY)?,
            Node::Shown | Node::Socket | Node::Granted { writable: false } => self.of_host(path, READ_ONLY)?,
            Node::Granted { writable: true } if self.previewed => self.throwaway(path)?,
            Node::Granted { writable: true } | Node::State(_) => self.of_host(path, INERT)?,
            Node::Borrowed => self.throwaway(path)?,
            Node::Detour(text) => {
                let name = self.fresh_name();
                rustix::fs::symlinkat(text, &self.backstage, &name)?;
                let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
                rustix::mount::open_tree(&self.backstage, &name, flags | OpenTreeFlags::AT_SYMLINK_NOFOLLOW)?
            }
            Node::Pinned(content) => {
                let name = self.fresh_name();
                write(&self.backstage, Path::new(&name), content, 0o444)?;
                copy_tree(&self.backstage, Path::new(&name), READ_ONLY)?
            }
            // A cache that cannot be layered, as on some network file systems, starts cold.
            Node::Cache => self.cache(view, path).or_else(|_| memory(self.size))?,
            Node::Device(source) => self.of_host(source, READ_ONLY - MountAttrFlags::MOUNT_ATTR_NODEV)?,
            Node::Terminals => filesystem("devpts", &[("ptmxmode", "0666")], MountAttrFlags::MOUNT_ATTR_NOSUID)?,
            Node::Proc => filesystem("proc", &[], INERT | MountAttrFlags::MOUNT_ATTR_NOEXEC)?,
        };
        self.attach_at(&tree, path, over_host)
    }

    fn attach_at(&self, tree: &OwnedFd, path: &Path, exists: bool) -> Result<()> {
        if !exists {
            if is_directory(tree)? {
                self.make_directory(path, 0o755)?;
            } else {
                rustix::fs::mknodat(&self.root, from_root(path), FileType::RegularFile, Mode::empty(), 0)?;
            }
        }
        attach(tree, paths::open_exact(&self.root, from_root(path))?)
    }

    /// Makes an awaited file or directory, and shows it.
    pub fn admit(&self, path: &Path, kind: FileType, mode: Mode) -> Result<()> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
        let dir = paths::open_exact(if self.previewed { &self.root } else { &self.host }, from_root(dir))?;
        match kind {
            FileType::Directory => rustix::fs::mkdirat(&dir, name, mode)?,
            _ => rustix::fs::mknodat(&dir, name, FileType::RegularFile, mode, 0)?,
        }
        if self.previewed { Ok(()) } else { self.attach_at(&self.of_host(path, INERT)?, path, false) }
    }

    /// Deletes a granted file or empty directory that is a mount of its own.
    pub fn withdraw(&self, path: &Path) -> Result<()> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
        // The link to an unreadable path is opened itself.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let shown = rustix::fs::openat2(&self.root, from_root(path), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let flags = if is_directory(&shown)? { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        if !self.previewed {
            rustix::fs::unlinkat(paths::open_exact(&self.host, from_root(dir))?, name, flags)?;
        }
        // There is no mount on such a link, nor after a dry run's `admit`.
        let _ = rustix::mount::unmount(paths::by_descriptor(&shown), UnmountFlags::DETACH);
        rustix::fs::unlinkat(paths::open_exact(&self.root, from_root(dir))?, name, flags)
    }

    fn throwaway(&self, path: &Path) -> Result<OwnedFd> {
        let original = paths::open_exact(&self.host, from_root(path))?;
        if is_directory(&original)? {
            return self.layered(&[original], self.fresh_name());
        }
        let name = self.fresh_name();
        std::fs::copy(paths::by_descriptor(&original), paths::by_descriptor(&self.backstage).join(&name))
            .map_err(crate::error::errno)?;
        copy_tree(&self.backstage, Path::new(&name), INERT)
    }

    /// Covers `path` again, after the host has changed or replaced the file.
    pub fn renew(&self, path: &Path, cover: &Cover) -> Result<()> {
        let file = paths::open_exact(&self.host, from_root(path))?;
        self.attach_at(&self.cover(&self.root, path, &cover.renewed(&paths::by_descriptor(&file)))?, path, true)
    }

    fn of_host(&self, path: &Path, attributes: MountAttrFlags) -> Result<OwnedFd> {
        copy_tree(paths::open_exact(&self.host, from_root(path))?, Path::new(""), attributes)
    }

    /// A cover like the file that `tree` has at `path`.
    fn cover(&self, tree: &OwnedFd, path: &Path, cover: &Cover) -> Result<OwnedFd> {
        let name = self.fresh_name();
        let original = rustix::fs::fstat(paths::open_exact(tree, from_root(path))?)?;
        match cover {
            _ if paths::kind(&original) == FileType::Directory => {
                rustix::fs::mkdirat(&self.backstage, &name, Mode::empty())?;
            }
            Cover::Masked { content, .. } | Cover::Replaced(content) | Cover::GitConfig(content) => {
                write(&self.backstage, Path::new(&name), content, (original.st_mode & 0o777) | 0o400)?;
            }
            Cover::Hidden => write(&self.backstage, Path::new(&name), b"", 0)?,
        }
        copy_tree(&self.backstage, Path::new(&name), READ_ONLY)
    }

    fn cache(&self, view: &View, path: &Path) -> Result<OwnedFd> {
        let layers = view.kept.lowers(path).iter().map(AsRef::as_ref).chain([path]);
        let lowers: Vec<_> = layers.flat_map(|dir| paths::open_exact(&self.host, from_root(dir))).collect();
        self.layered(&lowers, if view.kept.saves() { kept::upper_name(path) } else { self.fresh_name() })
    }

    /// Directories of the host's, the topmost first, beneath an empty private layer that takes every change.
    fn layered(&self, lowers: &[OwnedFd], upper: String) -> Result<OwnedFd> {
        let mode = Mode::from_raw_mode(rustix::fs::fstat(lowers.last().ok_or(Errno::NOENT)?)?.st_mode);
        let context = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
        // Linux takes descriptors here from 6.13, and before that only names.
        let by_name = toprope_sys::linux_version() < (6, 13);
        let name_of = |dir: &OwnedFd| paths::by_descriptor(dir).display().to_string();
        if by_name {
            fsconfig_set_string(&context, "lowerdir", lowers.iter().map(name_of).collect::<Vec<_>>().join(":"))?;
        } else {
            lowers.iter().try_for_each(|lower| fsconfig_set_fd(&context, "lowerdir+", lower))?;
        }
        let mut uppers = Vec::new();
        for (role, name) in [("upperdir", upper), ("workdir", self.fresh_name())] {
            rustix::fs::mkdirat(&self.backstage, &name, mode)?;
            let dir = uppers.push_mut(paths::open_exact(&self.backstage, Path::new(&name))?);
            if by_name {
                fsconfig_set_string(&context, role, name_of(dir))
            } else {
                fsconfig_set_fd(&context, role, dir)
            }?;
        }
        fsconfig_set_flag(&context, "userxattr")?;
        fsconfig_create(&context)?;
        fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, INERT)
    }

    fn fresh_name(&self) -> String {
        self.names_used.replace(self.names_used.get() + 1).to_string()
    }
}

/// Makes a session's `/tmp`, in a mount namespace in which no path matters.
pub fn new_shared_tmp(layout: &[OsString]) -> Result<OwnedFd> {
    let tmp = filesystem("tmpfs", &[("mode", "1777"), ("size", "50%")], INERT)?;
    layout.iter().try_for_each(|top| rustix::fs::mkdirat(&tmp, top, Mode::from_raw_mode(0o755)))?;
    attach(&tmp, paths::open_exact(CWD, Path::new("/"))?)?;
    Ok(tmp)
}

pub fn copy_shared_tmp(tmp: &OwnedFd) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    rustix::mount::open_tree(tmp, "", flags)
}

fn is_shared(scratch: &Path) -> bool {
    scratch.ends_with("tmp") || scratch.ends_with("shm")
}

fn is_directory(file: impl AsFd) -> Result<bool> {
    Ok(paths::kind(&rustix::fs::fstat(file)?) == FileType::Directory)
}

fn write(dir: impl AsFd, name: &Path, content: &[u8], mode: u32) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(dir, name, flags, Mode::from_raw_mode(mode))?;
    File::from(file).write_all(content).map_err(crate::error::errno)
}

fn memory(size: Option<u64>) -> Result<OwnedFd> {
    // Zero would mean no bound at all.
    let size = size.map_or("50%".into(), |size| size.max(1).to_string());
    filesystem("tmpfs", &[("mode", "0755"), ("size", &size)], INERT)
}

fn filesystem(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|(key, value)| fsconfig_set_string(&context, *key, *value))?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

fn copy_tree(dir: impl AsFd, name: &Path, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(dir, name, flags)?;
    toprope_sys::file::restrict_mounts(&tree, attributes)?;
    Ok(tree)
}

fn attach(tree: impl AsFd, onto: impl AsFd) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(tree, "", onto, "", flags)
}

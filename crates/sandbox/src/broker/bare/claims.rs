//! The host's temporary directories. The command may make new names there, which are its own until the run ends.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use toprope_policy::grant::{Rights, beneath, protected};
use toprope_policy::list;

use crate::bare::commons::{Identity, Made};
use crate::bare::{Bare, shared_around};
use crate::paths;
use crate::view::{self, View};

pub struct Claims<'a> {
    bare: &'a Bare,
    known: RefCell<Known>,
    /// The names that the current call may make or replace.
    at_stake: RefCell<Vec<PathBuf>>,
    /// The command's files under contested names that it has changed, or removed.
    held: RefCell<HashSet<Identity>>,
}

/// What has been read of the commons.
#[derive(Default)]
struct Known {
    offset: u64,
    names: HashMap<PathBuf, Identity>,
    sockets: HashSet<u64>,
    ipv6_only: HashSet<u64>,
}

impl<'a> Claims<'a> {
    pub fn new(bare: &'a Bare) -> Self {
        Self { bare, known: RefCell::default(), at_stake: RefCell::default(), held: RefCell::default() }
    }

    pub fn holds(&self, view: &View, path: &Path) -> bool {
        self.top(view, path).is_some_and(|top| self.is_own(&top))
    }

    /// Whether `path` is one that the host and the command can both use, one after the other. The name that a deleted
    /// file had there does not tell whose it was.
    pub fn is_contested(&self, view: &View, path: &Path) -> bool {
        self.top(view, path).is_some_and(|top| top != self.bare.temporary) && self.bare.mirror.original(path).is_none()
    }

    pub fn has_held(&self, file: &OwnedFd) -> bool {
        Identity::of_open(file).is_some_and(|file| self.held.borrow().contains(&file))
    }

    /// Whether the current call may change `path`.
    pub fn admits(&self, view: &View, needed: Rights, path: &Path) -> bool {
        let Some(top) = self.top(view, path) else { return false };
        let is_free = || needed.contains(Rights::CREATE) && paths::lstat(path).err() == Some(Errno::NOENT);
        let is_own = self.is_own(&top);
        if is_own && top != self.bare.temporary {
            self.held.borrow_mut().extend(Identity::of(path));
        }
        let admits = is_own || (top == path && !is_reserved(path) && is_free());
        self.at_stake.borrow_mut().extend((admits && top == path).then_some(top));
        admits
    }

    pub fn settle(&self, succeeded: bool) {
        for name in self.at_stake.take().iter().filter(|name| succeeded && !self.is_own(name)) {
            // Without the note the file is closed to the command.
            let _ = Identity::of(name).map(|file| self.bare.commons.add(&Made::Name(paths::bytes(name).into(), file)));
        }
    }

    /// Notes a socket of the command's that has, or may get, a port or an abstract name.
    pub fn add_socket(&self, inode: u64) {
        if self.known.borrow_mut().sockets.insert(inode) && self.bare.shares_ports {
            let _ = self.bare.commons.add(&Made::Socket(inode));
        }
    }

    pub fn add_ipv6_only(&self, listener: u64) {
        // Without the note, a connection by IPv4 times out and is not refused.
        let _ = self.bare.commons.add(&Made::Ipv6Only(listener));
    }

    pub fn is_ipv6_only(&self, listener: u64) -> bool {
        self.knows(|known| known.ipv6_only.contains(&listener))
    }

    /// Whether there are `sockets`, and none of them is the host's.
    pub fn are_own(&self, sockets: &[u64]) -> bool {
        !sockets.is_empty() && self.knows(|known| sockets.iter().all(|inode| known.sockets.contains(inode)))
    }

    /// The entry of a temporary directory that `path` is, or lies beneath.
    fn top(&self, view: &View, path: &Path) -> Option<PathBuf> {
        if beneath(path, &self.bare.temporary).is_some() {
            return Some(self.bare.temporary.clone());
        }
        let dir = shared_around(view, path)?;
        Some(dir.join(beneath(path, dir)?.iter().next()?))
    }

    fn is_own(&self, top: &Path) -> bool {
        Identity::of(top).is_some_and(|there| self.knows(|known| known.names.get(top) == Some(&there)))
    }

    fn knows(&self, test: impl Fn(&Known) -> bool) -> bool {
        let known = &mut *self.known.borrow_mut();
        if test(known) {
            return true;
        }
        for made in self.bare.commons.since(&mut known.offset) {
            match made {
                Made::Name(name, identity) => _ = known.names.insert(paths::of(&name).into(), identity),
                Made::Socket(inode) => known.sockets.extend(self.bare.shares_ports.then_some(inode)),
                Made::Ipv6Only(inode) => _ = known.ipv6_only.insert(inode),
            }
        }
        test(known)
    }
}

/// Whether the user's other programs would look for this name, and trust what they find.
fn is_reserved(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let matches = |entry: &str| match entry.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == entry,
    };
    protected::begins_with(name).next().is_some() || list::section(view::DATA, "reserved temporary names").any(matches)
}

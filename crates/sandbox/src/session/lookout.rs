//! Spares a session's runs the search for secret files in a large workspace, which costs a call for each directory.
//!
//! The holder has the kernel watch those directories. An event is queued before the change that causes it returns, so
//! if the queue holds none that matters, the last search still stands. In any doubt the run searches for itself.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::paths::{self, Inode};
use crate::view::scan;

/// Fewer directories are searched as quickly as the holder is asked.
const WORTH_WATCHING: usize = 64;
/// Editors need watches too, so a search takes no more than this part of the user's.
const SHARE: usize = 16;
const MOST_SEARCHES: usize = 2;
const UNUSED_FOR: Duration = Duration::from_secs(10 * 60);
/// The file systems that only this kernel changes: ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs.
const LOCAL: [u32; 7] = [0xEF53, 0x5846_5342, 0x9123_683E, 0xF2F5_2010, 0x2FC1_2FC1, 0x0102_1994, 0x794C_7630];
const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW);

/// One search, as a run would make it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Search {
    root: OsString,
    cwd: OsString,
    state: OsString,
    /// Of the root, and of the run's mount namespace.
    inodes: [Inode; 2],
}

impl Search {
    pub fn new(root: &Path, cwd: &Path, state: &Path) -> Option<Self> {
        Some(Self { root: root.into(), cwd: cwd.into(), state: state.into(), inodes: [inode(root)?, namespace()?] })
    }
}

fn inode(path: &Path) -> Option<Inode> {
    rustix::fs::stat(path).ok().map(|stat| Inode::of(&stat))
}

fn namespace() -> Option<Inode> {
    inode(Path::new("/proc/self/ns/mnt"))
}

pub struct Lookout {
    /// The table of the mount namespace that the session began in. The holder's own is a copy.
    pub mounts: File,
    namespace: Inode,
    /// The most recently wanted come last.
    posts: Vec<Post>,
}

struct Post {
    search: Search,
    wanted: Instant,
    /// It has been asked for again, and not answered.
    is_due: bool,
    /// It cannot be watched, or is not worth it.
    is_futile: bool,
    changes: Option<OwnedFd>,
    found: Option<Vec<OsString>>,
}

impl Lookout {
    pub fn new() -> Option<Self> {
        Some(Self { mounts: File::open("/proc/self/mountinfo").ok()?, namespace: namespace()?, posts: Vec::new() })
    }

    /// What the search would find, if that is known.
    pub fn answer(&mut self, search: Search) -> Option<Vec<OsString>> {
        let mut table = [PollFd::new(&self.mounts, PollFlags::PRI)];
        if rustix::event::poll(&mut table, Some(&Default::default())) != Ok(0) {
            self.posts.iter_mut().for_each(|post| post.found = None);
        }
        let known = self.posts.iter().position(|post| post.search == search).map(|at| self.posts.remove(at));
        let (is_repeated, wanted) = (known.is_some(), Instant::now());
        let is_futile = search.inodes[1] != self.namespace;
        let mut post = known.unwrap_or(Post { search, wanted, is_due: false, is_futile, changes: None, found: None });
        post.hear();
        (post.wanted, post.is_due) = (wanted, is_repeated && !post.is_futile && post.found.is_none());
        self.posts.push_mut(post).found.clone()
    }

    pub fn forget_unused(&mut self) {
        self.posts.retain(|post| post.wanted.elapsed() < UNUSED_FOR);
    }

    /// Does what takes time. Call it between runs.
    pub fn tend(&mut self) {
        self.posts.drain(..self.posts.len().saturating_sub(MOST_SEARCHES));
        for post in &mut self.posts {
            let was_known = post.found.is_some();
            post.hear();
            if std::mem::take(&mut post.is_due) || (was_known && post.found.is_none()) {
                post.is_futile = post.renew(&self.mounts).is_none();
                post.changes.take_if(|_| post.is_futile);
            }
        }
    }
}

impl Post {
    /// Empties the queue, and forgets the result if any event bears on it.
    fn hear(&mut self) {
        let Some(changes) = &self.changes else { return };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(changes, &mut buffer);
        loop {
            let event = events.next();
            // One with no name is about a watched directory itself, or says that others were dropped.
            let matters = |event: &inotify::Event| {
                event.events().contains(ReadFlags::ISDIR)
                    || event.file_name().is_none_or(|name| scan::may_find(paths::of(name.to_bytes()).as_os_str()))
            };
            match event {
                Err(Errno::AGAIN) => return,
                Err(_) => return self.found = None,
                Ok(event) if matters(&event) => self.found = None,
                Ok(_) => {}
            }
        }
    }

    /// Searches under watch. `None` if that can never work.
    fn renew(&mut self, host_mounts: &File) -> Option<()> {
        let (root, cwd, state): (&Path, _, _) =
            (self.search.root.as_ref(), self.search.cwd.as_ref(), self.search.state.as_ref());
        let is_local = LOCAL.contains(&(rustix::fs::statfs(root).ok()?.f_type as u32));
        let is_whole =
            has_no_mounts(root, host_mounts) && has_no_mounts(root, &File::open("/proc/self/mountinfo").ok()?);
        (is_local && is_whole && inode(root) == Some(self.search.inodes[0])).then_some(())?;
        let most =
            std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?.trim().parse::<usize>().ok()?
                / SHARE;
        let (_, directories) = scan::finds_and_directories(root, cwd, state);
        (WORTH_WATCHING..most).contains(&directories.len()).then_some(())?;

        let changes =
            self.changes.take().or_else(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok())?;
        // Parents come first, so a directory that is swapped meanwhile leaves an event.
        let watches: Result<Vec<_>, _> =
            directories.iter().map(|dir| inotify::add_watch(&changes, root.join(dir), EVENTS)).collect();
        let (found, searched) = scan::finds_and_directories(root, cwd, state);
        // The watches of directories that have left the tree stay until the queue is closed.
        if watches.is_ok_and(|watches| watches.iter().all(|&number| (number as usize) < most)) {
            self.found = (searched == directories).then(|| found.into_iter().map(Into::into).collect());
            self.changes = Some(changes);
        }
        Some(())
    }
}

/// Whether nothing is mounted beneath `root`. The table escapes some bytes, and such a path is not looked for.
fn has_no_mounts(root: &Path, mut table: &File) -> bool {
    let (root, mut text) = (paths::bytes(root), Vec::new());
    let is_read = table.rewind().and_then(|()| table.read_to_end(&mut text)).is_ok();
    let mut points = text.lines().filter_map(|line| line.split_str(" ").nth(4));
    is_read
        && root.find_byteset(b" \t\n\\").is_none()
        && !points.any(|point| point.strip_prefix(root).is_some_and(|rest| rest.starts_with(b"/")))
}

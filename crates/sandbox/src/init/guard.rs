//! Covers a file again when a host program replaces it, as an editor does, since that drops the mount.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use crate::error::{Failure, Step};
use crate::refusal::Objection;
use crate::view::mount::Mounts;
use crate::view::{Cover, Node, View};
use crate::{Refusal, paths};

const EVENTS: WatchFlags = WatchFlags::CREATE.union(WatchFlags::MOVED_TO).union(WatchFlags::CLOSE_WRITE);

pub struct Guard<'a> {
    changes: OwnedFd,
    covers: HashMap<i32, Vec<(&'a Path, &'a Cover)>>,
    /// The masked copies that nothing has opened, by their watches.
    unread: RefCell<HashMap<i32, OsString>>,
}

impl<'a> Guard<'a> {
    /// `None` if no granted file is covered.
    pub fn new(mounts: &Mounts, view: &'a View) -> Result<Option<Self>, Failure> {
        let covered = view.nodes().filter_map(|(path, node)| match (node, view.enclosing(path.parent()?)?) {
            (Node::Cover(cover), (_, Node::Granted { .. } | Node::State(_))) => Some((path, cover)),
            _ => None,
        });
        let mut covered = covered.peekable();
        if covered.peek().is_none() {
            return Ok(None);
        }
        let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .step("watch the secret files")
            .map_err(|failure| failure.advise("Raise fs.inotify.max_user_instances"))?;
        let mut covers = HashMap::<_, Vec<_>>::new();
        for (path, cover) in covered {
            let watch = paths::open_exact(&mounts.host, paths::from_root(path.parent().unwrap_or(path)))
                .and_then(|dir| inotify::add_watch(&changes, paths::by_descriptor(&dir), EVENTS));
            covers.entry(watch.step(format_args!("watch {}", path.display()))?).or_default().push((path, cover));
        }
        Ok(Some(Self { changes, covers, unread: RefCell::default() }))
    }

    /// Call it once the masked copies are mounted. One that cannot be watched counts as read.
    pub fn watch_copies(&self, mounts: &Mounts, view: &View) {
        let watch = |(path, _): (&Path, _)| {
            let copy = paths::open_exact(&mounts.root, paths::from_root(path)).ok()?;
            let watch =
                inotify::add_watch(&self.changes, paths::by_descriptor(&copy), WatchFlags::OPEN | WatchFlags::ONESHOT);
            Some((watch.ok()?, path.into()))
        };
        self.unread.borrow_mut().extend(view.masked().filter_map(watch));
    }

    /// The masked files that nothing has opened so far.
    pub fn unread(&self, mounts: &Mounts) -> Result<Vec<OsString>, Refusal> {
        self.renew(mounts).map(|()| self.unread.borrow().values().cloned().collect())
    }

    /// After an error the run must end.
    pub fn renew(&self, mounts: &Mounts) -> Result<(), Refusal> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.changes, &mut buffer);
        while let Ok(event) = events.next() {
            // The watch on a copy sends two events: its opening, and then the watch's own end.
            let is_dropped = event.events().contains(inotify::ReadFlags::QUEUE_OVERFLOW);
            if !is_dropped && !self.covers.contains_key(&event.wd()) {
                self.unread.borrow_mut().remove(&event.wd());
                continue;
            }
            let name = event.file_name().map(|name| paths::of(name.to_bytes()));
            // An event with no name says that others were dropped.
            let watched = self.covers.iter().filter(|(watch, _)| name.is_none() || **watch == event.wd());
            for (path, cover) in watched.flat_map(|(_, covers)| covers) {
                if name.is_some_and(|name| !path.ends_with(name)) {
                    continue;
                }
                // The new copy is not watched.
                self.unread.borrow_mut().retain(|_, unread| unread != path);
                if let Err(error) = mounts.renew(path, cover)
                    && error != Errno::NOENT
                {
                    let reason = format_args!("it was replaced and could not be hidden again ({error})");
                    return Err(Objection::new("jail.secret", reason)
                        .unless("run again")
                        .to("go on with", path.display()));
                }
            }
        }
        Ok(())
    }
}

impl AsFd for Guard<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }
}

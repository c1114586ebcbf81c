//! Covers a file again when a host program replaces it, as an editor does, since that drops the mount.

use std::collections::HashMap;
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
        Ok(Some(Self { changes, covers }))
    }

    /// After an error the run must end.
    pub fn renew(&self, mounts: &Mounts) -> Result<(), Refusal> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.changes, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| paths::of(name.to_bytes()));
            // An event with no name says that others were dropped.
            let watched = self.covers.iter().filter(|(watch, _)| name.is_none() || **watch == event.wd());
            for (path, cover) in watched.flat_map(|(_, covers)| covers) {
                if name.is_none_or(|name| path.ends_with(name))
                    && let Err(error) = mounts.renew(path, cover)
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

//! Finds a session's holder, or starts it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::thread::UnshareFlags;
use sha2::{Digest, Sha256};
use toprope_policy::grant::Grant;

use super::holder::{Ask, Holder, Welcome};
use super::lookout::Lookout;
use super::standby::{Key, Spare};
use crate::bare::Commons;
use crate::error::{Failure, Step};
use crate::view::View;
use crate::{frames, paths, supervisor};

/// In the state directory, which no jail shows. Its last part is the version of the protocol.
const PLACE: &str = "sessions/5";
/// Past this many, a new session ends the oldest in which nothing runs.
const MOST_SESSIONS: usize = 64;
/// A holder may be ending just as a run arrives.
const ATTEMPTS: usize = 3;

/// A run's place in a session.
pub struct Lease {
    holder: UnixStream,
    pub loopback: Option<Loopback>,
    pub tmp: Option<SharedTmp>,
    /// A jail that is built already, in place of the parts.
    pub spare: Option<Spare>,
    pub wants_standby: bool,
}

pub struct Loopback {
    /// User and network.
    pub namespaces: [OwnedFd; 2],
    pub resolver: UdpSocket,
}

pub struct SharedTmp {
    pub tree: OwnedFd,
    /// The directories at its top that stay the run's own, because the host's files lie beneath them.
    pub layout: Vec<OsString>,
}

impl Lease {
    /// Joins a session, and points the view at this run's resolver.
    pub fn take(id: &str, grant: &Grant, view: &mut View, loopback: bool, key: Option<Key>) -> Result<Self, Failure> {
        let layout = view.tmp_layout();
        let ask = Ask::Join { layout: layout.clone(), loopback, idle: idle(grant), key };
        join(id, grant, &ask).and_then(|(holder, answer)| Self::new(holder, answer, layout, view))
    }

    pub(super) fn of(holder: UnixStream, spare: Option<Spare>) -> Self {
        Self { holder, loopback: None, tmp: None, spare, wants_standby: false }
    }

    pub(super) fn new(
        holder: UnixStream,
        (welcome, files): Answer,
        layout: Option<Vec<OsString>>,
        view: &mut View,
    ) -> Result<Self, Failure> {
        let Welcome::Parts { resolver, wants_standby } = welcome? else {
            return Ok(Self::of(holder, Some(files.into())));
        };
        let mut files = files.into_iter();
        let loopback = match resolver {
            Some(address) => {
                let mut next = || files.next().ok_or("too many files are open").step("join the session");
                view.set_resolver(address);
                Some(Loopback { namespaces: [next()?, next()?], resolver: next()?.into() })
            }
            None => None,
        };
        let tmp = files.next().zip(layout).map(|(tree, layout)| SharedTmp { tree, layout });
        Ok(Self { holder, loopback, tmp, spare: None, wants_standby })
    }

    /// Joins a session from a jail without namespaces.
    pub fn take_bare(id: &str, grant: &Grant) -> Result<(Self, Commons), Failure> {
        let (holder, (_, mut files)) = join(id, grant, &Ask::JoinBare { idle: idle(grant) })?;
        let commons = files.pop().ok_or("no temporary directory can be written").step("join the session")?;
        Ok((Self::of(holder, None), commons.into()))
    }

    /// What init needs of it.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let resolver = self.loopback.iter().map(|loopback| loopback.resolver.as_fd());
        resolver.chain(self.tmp.iter().map(|tmp| tmp.tree.as_fd()))
    }

    /// From now on the run does not keep the session from being idle, and [`Self::as_fd`] is readable once it has ended.
    pub fn recede(&self) {
        let _ = frames::send(&self.holder, &Ask::Background, &[]);
    }
}

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.holder.as_fd()
    }
}

pub(super) fn idle(grant: &Grant) -> Duration {
    grant.limits.idle.unwrap_or(super::IDLE)
}

type Answer = (Result<Welcome, Failure>, Vec<OwnedFd>);

fn join(id: &str, grant: &Grant, ask: &Ask) -> Result<(UnixStream, Answer), Failure> {
    let mut attempts = 1..=ATTEMPTS;
    loop {
        let holder = reach_or_start(&grant.dirs.state.join(PLACE), &name(id))?;
        match frames::send(&holder, ask, &[]).and_then(|()| frames::receive(&holder)) {
            Ok(answer) => return Ok((holder, answer)),
            Err(_) if attempts.next().is_some() => {}
            Err(error) => return Err(Failure::new("join the session", error)),
        }
    }
}

/// Ends a session's background processes, waits for their records, and drops its `/tmp`.
/// Returns whether there was such a session.
pub fn end(state: &Path, id: &str) -> io::Result<bool> {
    Ok(find(state, id)?.is_some_and(|holder| dismiss(&holder, &Ask::End)))
}

/// Ends each session whose id is `group`, a slash and anything.
pub fn end_group(state: &Path, group: &str) -> io::Result<()> {
    let Some(dir) = place(state)? else { return Ok(()) };
    let start = digest(group);
    for entry in fs::read_dir(paths::by_descriptor(&dir))? {
        let name = entry?.file_name();
        if name.as_encoded_bytes().starts_with(start.as_bytes()) {
            reach(&dir, &name)?.inspect(|holder| _ = dismiss(holder, &Ask::End));
        }
    }
    Ok(())
}

/// As [`end`], but the session and its `/tmp` stay. Returns how many runs had processes in the background.
pub fn stop(state: &Path, id: &str) -> io::Result<usize> {
    count(state, id, true)
}

/// How many of a session's runs have processes in the background.
pub fn in_background(state: &Path, id: &str) -> io::Result<usize> {
    count(state, id, false)
}

fn count(state: &Path, id: &str, stop: bool) -> io::Result<usize> {
    let Some(holder) = find(state, id)? else { return Ok(0) };
    frames::send(&holder, &Ask::Count { stop }, &[])?;
    frames::receive(&holder).map(|(count, _)| count)
}

pub(super) fn find(state: &Path, id: &str) -> io::Result<Option<UnixStream>> {
    place(state)?.map_or(Ok(None), |dir| reach(&dir, &name(id)))
}

fn place(state: &Path) -> io::Result<Option<File>> {
    match File::open(state.join(PLACE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        dir => dir.map(Some),
    }
}

/// Returns whether the holder heard it. It answers by hanging up.
fn dismiss(holder: &UnixStream, ask: &Ask) -> bool {
    frames::send(holder, ask, &[]).map(|()| frames::receive::<()>(holder)).is_ok()
}

fn name(id: &str) -> OsString {
    id.splitn(2, '/').map(digest).collect::<String>().into()
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// The socket is named through the directory's descriptor, since an address holds only a short path.
fn reach(dir: &File, name: &OsStr) -> io::Result<Option<UnixStream>> {
    match UnixStream::connect(paths::by_descriptor(dir).join(name)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => Ok(None),
        other => other.map(Some),
    }
}

fn reach_or_start(place: &Path, name: &OsStr) -> Result<UnixStream, Failure> {
    let open = || DirBuilder::new().recursive(true).mode(0o700).create(place).and_then(|()| File::open(place));
    let dir = File::open(place).or_else(|_| open()).step(format_args!("open {}", place.display()))?;
    if let Some(holder) = reach(&dir, name).step("reach the session")? {
        return Ok(holder);
    }
    dir.lock().step("lock the sessions")?;
    let holder =
        reach(&dir, name).step("reach the session").and_then(|found| found.map_or_else(|| start(&dir, name), Ok));
    // The holder has this descriptor too, so closing it would not do.
    dir.unlock().step("unlock the sessions")?;
    holder
}

fn start(dir: &File, name: &OsStr) -> Result<UnixStream, Failure> {
    make_room(dir);
    let address = paths::by_descriptor(dir).join(name);
    let _ = fs::remove_file(&address);
    let listener = UnixListener::bind(&address).step("make the session's socket")?;
    let holder = UnixStream::connect(&address).step("reach the session")?;
    let mut lookout = Lookout::new();
    let mut keep = vec![listener.as_raw_fd(), dir.as_raw_fd()];
    keep.extend(lookout.iter().map(|lookout| lookout.mounts.as_raw_fd()));
    let ids = (rustix::process::geteuid(), rustix::process::getegid());
    let namespaces = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWNET;
    let mut listener = Some(listener);
    let mut start = |namespaces, ids| {
        toprope_sys::process::fork_into(namespaces, &keep, || {
            listener.take().into_iter().for_each(|listener| Holder::new(listener, dir, name, lookout.take()).run(ids));
        })
    };
    let child =
        start(namespaces, Some(ids)).or_else(|_| start(UnshareFlags::empty(), None)).step("start the session")?;
    supervisor::collect(child, false);
    Ok(holder)
}

/// Call it under the directory's lock.
fn make_room(dir: &File) {
    let mut entries: Vec<_> = fs::read_dir(paths::by_descriptor(dir)).into_iter().flatten().flatten().collect();
    let surplus = (entries.len() + 1).saturating_sub(MOST_SESSIONS);
    if surplus == 0 {
        return;
    }
    entries.sort_by_cached_key(|entry| entry.metadata().and_then(|socket| socket.modified()).ok());
    let is_gone = |entry: &&fs::DirEntry| match reach(dir, &entry.file_name()) {
        Ok(Some(holder)) => dismiss(&holder, &Ask::EndIfUnused) && !entry.path().exists(),
        Ok(None) => fs::remove_file(entry.path()).is_ok(),
        Err(_) => false,
    };
    entries.iter().filter(is_gone).take(surplus).for_each(drop);
}

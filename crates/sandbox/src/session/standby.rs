//! Jails that are built before they are needed.
//!
//! When a session has wanted the same jail twice, a copy of that run's supervisor stays behind and keeps one ready, with
//! init waiting in it. A later run plans its view as always, and gets that jail only if everything that it was built
//! from is equal. Each is used once, so it holds nothing of an earlier run's.
//!
//! Init can confine itself only once it has the run's streams. So a run sends its command before it plans, to the jail
//! that it will most likely get, and the two work side by side. The program starts only at the run's cue.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags};
use rustix::net::SendFlags;
use rustix::process::Resource;
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toprope_journal::{Identity, Recorder};
use toprope_policy::grant::Grant;
use toprope_sys::signal;

use super::holder::Ask;
use super::{Background, Lease, lease};
use crate::channel::{self, Message};
use crate::environment::Variables;
use crate::init::Init;
use crate::limits::Cgroups;
use crate::network::{Inside, Outside};
use crate::paths::Inode;
use crate::view::View;
use crate::{Changes, Job, frames, supervisor};

/// Digests of everything that init is built from, apart from a [`Start`].
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub basis: Basis,
    view: [u8; 32],
}

/// What is known before the view is planned.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Basis([u8; 32]);

/// What a command inherits from its caller, by the lines of /proc/self/status that show it.
const INHERITED: [&str; 9] =
    ["Umask", "Uid", "Gid", "Groups", "SigBlk", "SigIgn", "NoNewPrivs", "Seccomp", "Cpus_allowed:"];
const RESOURCES: [Resource; 9] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Memlock,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Stack,
];

/// What a waiting init is told. The standard streams come with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub cwd: OsString,
    pub program: OsString,
    pub argv: Vec<OsString>,
    pub variables: Variables,
    /// Of the command's record, and of its sequel.
    pub identities: [Identity; 2],
    /// The one that the run plans on.
    pub processor: usize,
}

impl Start {
    pub fn new(job: &Job, variables: &Variables, recorders: [&Recorder; 2]) -> Self {
        Self {
            cwd: job.cwd.into(),
            program: job.program.into(),
            argv: job.argv.to_vec(),
            variables: variables.clone(),
            identities: recorders.map(Recorder::identity),
            processor: rustix::thread::sched_getcpu(),
        }
    }
}

struct Digester(Sha256);

impl Hasher for Digester {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the whole digest is used")
    }
}

/// `None` if this run's jail cannot be built ahead.
pub fn basis(grant: &Grant, recorder: &Recorder) -> Option<Basis> {
    // Control groups are made for one run.
    (grant.limits.memory.is_none() && grant.limits.processes.is_none()).then_some(())?;
    let mut digester = Digester(Sha256::new());
    // These files say that they are empty, so reading to the end would go in small steps.
    let text = |path: &str| {
        let mut text = String::with_capacity(4096);
        File::open(path).and_then(|mut file| file.read_to_string(&mut text)).ok().map(|_| text)
    };
    let inode = |path| rustix::fs::stat(path).ok().map(|stat| Inode::of(&stat));
    let status = text("/proc/self/status")?;
    let inherited = status.lines().filter(|line| INHERITED.iter().any(|name| line.starts_with(name)));
    inherited.for_each(|line| line.hash(&mut digester));
    RESOURCES.map(rustix::process::getrlimit).map(|limit| (limit.current, limit.maximum)).hash(&mut digester);
    (text("/proc/self/cgroup"), rustix::process::getpriority_process(None).ok()).hash(&mut digester);
    [inode("/proc/self/exe")?, inode("/proc/self/ns/mnt")?, inode("/")?].hash(&mut digester);
    Inode::of(&rustix::fs::fstat(recorder.directory()).ok()?).hash(&mut digester);
    format!("{grant:?} {:?}", recorder.settings()).hash(&mut digester);
    Some(Basis(digester.0.finalize().into()))
}

impl Basis {
    /// `None` if this jail cannot be built ahead.
    pub fn with(self, view: &View, network: Option<&Inside>) -> Option<Key> {
        // A waiting jail must not hold the only name server's address.
        view.resolver.as_ref()?;
        let mut digester = Digester(Sha256::new());
        (view, network).hash(&mut digester);
        Some(Key { basis: self, view: digester.0.finalize().into() })
    }
}

/// The supervisor's ends of the sockets to a waiting init.
pub struct Spare(pub Vec<UnixStream>);

impl From<Vec<OwnedFd>> for Spare {
    fn from(sockets: Vec<OwnedFd>) -> Self {
        Self(sockets.into_iter().map(Into::into).collect())
    }
}

impl Spare {
    /// If init does not hear this, [`Self::start`] fails.
    pub fn prime(&self, start: &Start, streams: &[BorrowedFd]) {
        if let Some(socket) = self.0.first()
            && frames::send(socket, start, streams).is_err()
        {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Gives the cue, and returns the socket to init. `None` if the jail is out of date, and surely has run nothing.
    pub fn start(self, network: Option<&mut Outside>) -> Option<UnixStream> {
        let mut sockets = self.0.into_iter();
        let socket = sockets.next()?;
        let links = network.as_ref().and_then(|_| sockets.next().zip(sockets.next()));
        (links.is_some() == network.is_some()).then_some(())?;
        rustix::net::send(&socket, &[0], SendFlags::NOSIGNAL).ok()?;
        // An init that died may have started the program, so that is not tried again.
        if let Ok((Message::SetupFailed(_), _)) = channel::receive(&socket) {
            return None;
        }
        network.zip(links).into_iter().for_each(|(network, (link, door))| network.rewire(link, door));
        Some(socket)
    }
}

/// All that it takes to build one jail again and again.
pub struct Nursery<'a, 'b> {
    pub session: &'a str,
    pub key: Key,
    /// Its streams and its command are not used.
    pub job: &'a Job<'a>,
    pub grant: &'a Grant,
    pub view: &'a mut View,
    pub network: Option<&'a Inside<'a>>,
    pub recorder: &'a mut Recorder,
    /// Taken only in copies of this process.
    pub background: &'a mut Option<Background<'b>>,
    pub signal_mask: signal::Set,
}

impl Nursery<'_, '_> {
    /// Leaves a copy of this process behind. Without one, runs are only slower.
    pub fn leave(mut self) {
        let recorders = self.background.iter().map(|background| &background.recorder).chain([&*self.recorder]);
        let keep: Vec<_> = recorders.flat_map(Recorder::descriptors).map(|file| file.as_raw_fd()).collect();
        if let Ok(child) = toprope_sys::process::fork_into(UnshareFlags::empty(), &keep, || _ = self.serve()) {
            supervisor::collect(child, false);
        }
    }

    /// Returns when the holder has no more use for it, or when the host's mounts change.
    fn serve(&mut self) -> Option<()> {
        toprope_sys::process::leave_callers().ok()?;
        signal::Set::of(&[]).restore();
        let _ = rustix::thread::set_name(c"toprope-standby");
        let mounts = File::open("/proc/self/mountinfo").ok()?;
        let holder = lease::find(&self.grant.dirs.state, self.session).ok()??;
        let layout = self.view.tmp_layout();
        frames::send(&holder, &Ask::Enlist { key: self.key, layout: layout.clone() }, &[]).ok()?;
        loop {
            let mut ready = [PollFd::new(&mounts, PollFlags::PRI), PollFd::new(&holder, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None)).ok()?;
            ready[0].revents().is_empty().then_some(())?;
            let welcome = frames::receive(&holder).ok()?;
            let lease = Lease::new(holder.try_clone().ok()?, welcome, layout.clone(), self.view).ok()?;
            let sockets = self.build(&lease)?;
            frames::send(&holder, &Ask::Offer, &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>()).ok()?;
        }
    }

    /// Returns the sockets of a [`Spare`].
    fn build(&mut self, lease: &Lease) -> Option<Vec<UnixStream>> {
        let (inside, links) = self.network.map(Inside::renewed).transpose().ok()?.unzip();
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let init = Init {
            job: &Job { streams, ..*self.job },
            grant: self.grant,
            view: self.view,
            variables: &Variables::new(),
            network: inside.as_ref(),
            kernel: crate::Kernel::hoped_for(),
            bare: None,
            lease: Some(lease),
            cgroups: &Cgroups::default(),
            detached: true,
            waits: true,
            signal_mask: self.signal_mask,
            ids: (rustix::process::geteuid(), rustix::process::getegid()),
        };
        let (socket, child) =
            supervisor::start(&init, Changes::Journalled(self.recorder), self.background, None).ok()?;
        supervisor::collect(child, false);
        Some([socket].into_iter().chain(links.into_iter().flatten()).collect())
    }
}

/// The host's files that a waiting jail's mounts were made from.
pub struct Sources(Vec<(PathBuf, Option<Inode>)>);

impl Sources {
    /// Call it before the mounts are made, and before entering the jail.
    pub fn of(view: &View) -> Self {
        Self(view.sources().map(|path| (path.to_owned(), inode(path))).collect())
    }

    pub fn stand(&self) -> bool {
        self.0.iter().all(|(path, before)| inode(path) == *before)
    }
}

fn inode(path: &std::path::Path) -> Option<Inode> {
    crate::paths::lstat(path).ok().map(|stat| Inode::of(&stat))
}

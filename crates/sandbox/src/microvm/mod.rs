//! The `microvm` boundary. QEMU is the jail's command, and shares the jail's files and network with a guest kernel.
//! So every write passes the broker and every connection the proxy, even if the guest takes the monitor over.

mod guest;
mod initramfs;
mod inside;
mod monitor;
mod relay;
mod wire;

use std::ffi::OsString;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use toprope_policy::grant::{Boundary, Grant, Limits};

pub use guest::{Prepared, directory, prepare};
pub use inside::boot;

use self::guest::Guest;
use self::relay::Relay;
use self::wire::{Mishap, Mount, Start};
use crate::around::Around;
use crate::environment::{MARK, Variables};
use crate::error::{Failure, Step};
use crate::view::{Node, View};
use crate::{Changes, Ending, Error, Extras, Job, Limit, Outcome, Refusal, helpers, network, supervisor};

/// How long a guest may take to start. A time limit counts from then.
const BOOT_PATIENCE: Duration = Duration::from_secs(120);

fn unavailable(why: impl ToString) -> Error {
    Error::Unavailable(Boundary::Microvm, why.to_string())
}

pub fn run(
    job: &Job,
    grant: &Grant,
    changes: Changes,
    extras: Extras,
    on_refusal: &mut dyn FnMut(&Refusal),
) -> Result<Outcome, Error> {
    let guest = Guest::load(grant).map_err(unavailable)?;
    run_on(&guest, BOOT_PATIENCE, job, grant, changes, extras, on_refusal)
}

fn run_on(
    guest: &Guest,
    patience: Duration,
    job: &Job,
    grant: &Grant,
    changes: Changes,
    extras: Extras,
    on_refusal: &mut dyn FnMut(&Refusal),
) -> Result<Outcome, Error> {
    if let Some(socket) = job.network.and_then(|access| access.sockets.first()) {
        return Err(unavailable(format_args!("a guest cannot reach the socket {}; use a port", socket.display())));
    }
    let (port, monitors_port) = UnixStream::pair().step("make a socket")?;
    let (log, monitors_log) = UnixStream::pair().step("make a socket")?;
    let published = job.network.map_or(&[][..], |access| &access.publish);
    let (program, argv) = monitor::command(guest, &grant.limits, published);
    let relay = &Relay::new(job, &grant.limits, &port, patience);
    let machine =
        Machine { guest, job, limits: grant.limits, relay, program, argv, ends: [monitors_port, monitors_log] };

    // The guest and the relay keep the other limits, which would count the monitor too.
    let Limits { cpus, file_size, .. } = grant.limits;
    let grant = &Grant { limits: Limits { cpus, file_size, ..Limits::default() }, ..grant.clone() };
    let outer = Job { foreground: false, concealed: &[], stop: None, ..*job };
    let mut said = Vec::new();
    let (outcome, overflowed) = relay.during(&log, &mut said, || {
        supervisor::run_around(&outer, grant, changes, extras, Some(&machine), on_refusal)
    })?;
    let (outcome, _) = outcome.map_err(|error| match error {
        Error::NotFound(_) | Error::NotExecutable(..) => unavailable(format_args!("QEMU does not start; {PREPARE}")),
        other => other,
    })?;
    let ending = match relay.result() {
        _ if overflowed => Ending::Limited(Limit::Output),
        Some(Ok(ending)) => ending,
        Some(Err(Mishap::Exec(errno))) => {
            return Err(Error::of_exec(job.program, std::io::Error::from_raw_os_error(errno)));
        }
        Some(Err(Mishap::Setup(why))) => return Err(unavailable(format_args!("in the guest, {why}"))),
        None if relay.has_started() => return Err(Error::Lost),
        None => return Err(unavailable(format_args!("the guest did not start: {}", helpers::last_words(&said)))),
    };
    Ok(Outcome { ending, interrupted: relay.was_interrupted(), ..outcome })
}

const PREPARE: &str = "run `toprope guest prepare`";

struct Machine<'a> {
    guest: &'a Guest,
    job: &'a Job<'a>,
    limits: Limits,
    relay: &'a Relay<'a>,
    program: PathBuf,
    argv: Vec<OsString>,
    /// The monitor's ends of the port and of the log.
    ends: [UnixStream; 2],
}

impl Around for Machine<'_> {
    fn adapt(&self, view: &mut View, variables: &mut Variables) -> Result<(), Failure> {
        let mut guests = std::mem::replace(variables, monitor::variables(self.guest));
        guests.insert(MARK.into(), "microvm".into());
        let (job, (user, group)) = (self.job, self.ids());
        let status = std::fs::read_to_string("/proc/self/status").step("read the umask")?;
        let umask = status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
        self.relay.plan(Start {
            program: job.program.into(),
            argv: job.argv.to_vec(),
            cwd: job.cwd.into(),
            variables: guests,
            ids: (user.as_raw(), group.as_raw()),
            umask: umask.unwrap_or(0o077),
            hostname: rustix::system::uname().nodename().to_bytes().to_vec(),
            now: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            limits: Limits { timeout: None, ..self.limits },
            terminal: self.relay.terminal_size(),
            merged: self.relay.is_merged(),
            mounts: mounts(view),
            exits: job.network.map_or(Vec::new(), |access| {
                [access.host_ports.clone(), network::named_ports(access, job.env)].concat()
            }),
            published: job.network.map_or(Vec::new(), |access| access.publish.clone()),
        });
        monitor::show(self.guest, view);
        Ok(())
    }

    fn command<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        let [port, log] = self.ends.each_ref().map(AsFd::as_fd);
        Job { program: &self.program, argv: &self.argv, streams: [port, log, log], ..job }
    }

    fn start(&self, namespaces: UnshareFlags, keep: &[RawFd], init: Box<dyn FnOnce() + '_>) -> Result<Pid, Failure> {
        let child = toprope_sys::process::fork_into(namespaces, keep, init).step("create namespaces");
        child.map_err(Failure::blame_namespaces)
    }

    fn started(&self, init: &UnixStream) {
        self.relay.end_through(init);
    }

    fn ending(&self, of_monitor: Ending) -> Ending {
        self.relay.result().and_then(Result::ok).unwrap_or(of_monitor)
    }
}

/// Where the guest does better than to ask the jail at every use.
fn mounts(view: &View) -> Vec<(OsString, Mount)> {
    let is_cached = |path: &Path| matches!(view.enclosing(path), Some((_, Node::Shown)));
    // The file server loses track of a file once it is deleted, which is how temporary files are used.
    let is_temporary = |path: &Path| {
        let stays = |(beneath, _): (&Path, &Node)| beneath.parent() != Some(path) || !view.is_removable(beneath);
        (path.ends_with("tmp") || path == Path::new("/dev/shm")) && view.beneath(path).all(stays)
    };
    let mount = |(path, node): (&Path, &Node)| match node {
        Node::Shown if path != Path::new("/sys") => Some((path.into(), Mount::Cached)),
        Node::Scratch if is_temporary(path) => Some((path.into(), Mount::Private)),
        Node::Granted { .. } | Node::Scratch | Node::Cache if path.parent().is_some_and(is_cached) => {
            Some((path.into(), Mount::Live))
        }
        _ => None,
    };
    view.nodes().filter_map(mount).collect()
}

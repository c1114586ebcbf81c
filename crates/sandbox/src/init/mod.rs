//! The first process of the jail. It builds the jail, confines itself, starts the command, and brokers.

mod command;
pub mod confine;
mod dns;
mod filter;
mod guard;
mod keeper;
mod requests;
pub mod resolver;

use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::event::EventfdFlags;
use rustix::fs::{CWD, Mode};
use rustix::process::{DumpableBehavior, Gid, Signal, Uid};
use rustix::thread::sched_setaffinity;
use toprope_journal::Recorder;
use toprope_policy::grant::Grant;
use toprope_provenance::Ledger;
use toprope_sys::process::Trail;
use toprope_sys::signal;

use command::Command;
pub use confine::keep_capabilities;
pub use requests::Requests;

use crate::bare::Bare;
use crate::broker::{Broker, Record};
use crate::channel::{Account, Message, Reporter};
use crate::environment::Variables;
use crate::error::{Failure, Step};
use crate::kernel::Kernel;
use crate::limits::{self, Cgroups};
use crate::session::Lease;
use crate::session::standby::{Sources, Start};
use crate::view::View;
use crate::view::mount::Mounts;
use crate::{Changes, Job, frames, paths};

/// Init gets this when the supervisor dies.
const ORPHANED: Signal = Signal::POWER;
/// Init's exit takes the jail down. That waits this long, so that it does not slow the run's last steps.
const RESPITE: Duration = Duration::from_millis(2);

pub struct Init<'a> {
    pub job: &'a Job<'a>,
    pub grant: &'a Grant,
    pub view: &'a View,
    pub variables: &'a Variables,
    pub network: Option<&'a crate::network::Inside<'a>>,
    pub kernel: Kernel,
    /// What stands in for namespaces, if there are none.
    pub bare: Option<&'a Bare>,
    pub lease: Option<&'a Lease>,
    pub cgroups: &'a Cgroups,
    /// The command is not part of the caller's job, and has no controlling terminal.
    pub detached: bool,
    /// It is built ahead, and is told its job and its variables later.
    pub waits: bool,
    pub signal_mask: signal::Set,
    /// The caller's, which the new user namespace cannot name until they are mapped.
    pub ids: (Uid, Gid),
}

impl From<Failure> for Message {
    fn from(failure: Failure) -> Self {
        Self::SetupFailed(failure)
    }
}

impl Init<'_> {
    /// The name server's socket, if the run is on a session's loopback or the host's.
    pub fn resolver(&self) -> Option<&UdpSocket> {
        self.bare.map(|bare| &bare.resolver).or_else(|| Some(&self.lease?.loopback.as_ref()?.resolver))
    }

    /// With a `sequel`, processes may outlive the command, and it records their changes.
    pub fn run(&self, socket: UnixStream, changes: Changes, sequel: Option<Recorder>, ledger: Ledger) {
        signal::Set::all().block();
        signal::reset(Signal::CHILD);
        let reporter = &Reporter::new(socket);
        let record = &Mutex::new(Record::from(changes));
        let (network_sender, network) = mpsc::channel();
        let (duties, duties_receiver) = mpsc::channel();
        let (ending_sender, ending) = mpsc::channel();
        let keep = move || {
            keeper::run(self, reporter, record, &network_sender, &duties_receiver, &ending_sender);
        };
        let serve = || {
            let served = self.serve(keeper::Link { network, duties, ending }, reporter, record, sequel, ledger);
            if served.is_err() {
                crate::processes::end_all();
            }
            // Whoever reads the command's output sees its end only when the last copy closes.
            toprope_sys::process::release(&self.job.streams, reporter.as_fd());
            match served {
                Ok((account, None)) => {
                    reporter.send(&Message::Ended(account));
                    // Otherwise it may hold a port or an address that the next run needs.
                    if self.bare.is_none() && self.view.resolver.is_some() {
                        std::thread::sleep(RESPITE);
                    }
                }
                Ok((account, Some(root))) => {
                    reporter.send_with(&Message::Ended(account), Some(root.as_fd()));
                    while rustix::io::read(reporter, &mut [0]) == Ok(1) {}
                }
                Err(message) => reporter.send(&message),
            }
        };
        toprope_sys::process::share_one_heap();
        // Init's exit ends every process in the jail.
        let Err(error) = toprope_sys::thread::beside_until_exit(keep, serve);
        reporter.send(&Failure::new("start a thread", error).into());
    }

    fn serve<'s>(
        &'s self,
        keeper::Link { network, duties, ending }: keeper::Link<'s>,
        reporter: &'s Reporter,
        record: &'s Mutex<Record>,
        mut sequel: Option<Recorder>,
        mut ledger: Ledger,
    ) -> Result<(Account, Option<OwnedFd>), Message> {
        if self.detached {
            rustix::process::setsid().step("leave the terminal")?;
        }
        if sequel.is_none() {
            rustix::process::set_parent_process_death_signal(Some(ORPHANED)).step("follow the supervisor")?;
        }
        match self.bare {
            Some(_) => rustix::process::set_child_subreaper(Some(rustix::process::getpid())).step("adopt orphans")?,
            None => map_ids(self.ids).map_err(Failure::blame_namespaces)?,
        }
        // This process's memory holds the caller's whole environment.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("close init to tracing")?;

        let previewed = Record::lock(record).is_preview();
        let umask = rustix::process::umask(Mode::empty());
        let mounts = self.bare.is_none().then(|| Mounts::new(self.grant.limits.memory, previewed));
        let mounts = mounts.transpose().map_err(Failure::blame_namespaces)?;
        let mounts = mounts.map(|mounts| mounts.prepare_layers(self.view, &self.grant.dirs.state)).transpose()?;
        let new_guard = || mounts.as_ref().map_or(Ok(None), |mounts| guard::Guard::new(mounts, self.view));
        let sources = self.waits.then(|| Sources::of(self.view));
        // The guard of a jail that waits would hold one of the user's few inotify instances.
        let mut guard = if self.waits { None } else { new_guard()? };
        mounts
            .iter()
            .try_for_each(|mounts| mounts.build(self.view, self.lease.and_then(|lease| lease.tmp.as_ref())))?;
        let filter = filter::build(self.grant, self.view, self.kernel);
        confine::forgo_root(self.kernel)?;
        let mut processors = limits::processors(&self.grant.limits).step("choose processors")?;
        let told: Option<(Start, Vec<OwnedFd>)> =
            self.waits.then(|| frames::receive(reporter.socket())).transpose().step("hear of a run")?;
        let (start, streams) = told.unzip();
        // It stays out of the run's way until the command has started.
        let aside = start.as_ref().and_then(|start| toprope_sys::thread::leave_out(start.processor));
        if let Some([others, all]) = &aside {
            let _ = sched_setaffinity(None, others);
            processors.get_or_insert(*all);
        }
        let (cwd, program, argv, variables) = match &start {
            Some(Start { cwd, program, argv, variables, identities: [own, next], .. }) => {
                guard = new_guard()?;
                sources.filter(Sources::stand).ok_or("it is out of date").step("use a waiting jail")?;
                ledger = Ledger::open(&self.grant.dirs.state).step("open the record of commits")?;
                Record::lock(record).assume(own.clone());
                sequel.iter_mut().for_each(|sequel| sequel.assume(next.clone()));
                (cwd.as_ref(), program.as_ref(), argv.as_slice(), variables)
            }
            None => (self.job.cwd, self.job.program, self.job.argv, self.variables),
        };
        guard.iter().zip(&mounts).for_each(|(guard, mounts)| guard.watch_copies(mounts, self.view));
        mounts.iter().try_for_each(Mounts::enter)?;
        rustix::process::chdir(cwd).step(format_args!("enter {} inside the jail", cwd.display()))?;
        rustix::process::umask(umask);
        match streams.map(<[OwnedFd; 3]>::try_from) {
            Some(Ok(streams)) => adopt_streams(streams.each_ref().map(AsFd::as_fd)),
            Some(Err(_)) => Err(std::io::ErrorKind::InvalidInput.into()),
            None => adopt_streams(self.job.streams),
        }
        .step("pass on the standard streams")?;

        let open = |dir: &Path| paths::open_exact(CWD, dir).step(format_args!("open {}", dir.display()));
        let host = match &mounts {
            Some(mounts) => mounts.host.try_clone().step("copy a descriptor")?,
            None => open(Path::new("/"))?,
        };
        let private = self.bare.map_or(Path::new("/"), |bare| bare.mirror.dir());
        let root = (previewed || self.view.kept.saves()).then(|| open(private)).transpose()?;
        let rules = confine::Rulesets::new(self, &host, &Record::lock(record), &ledger)?;
        let network = network.recv().step("hear from the keeper")??;
        network.iter().try_for_each(Trail::follow).step("enter the network namespace")?;
        let commands = confine::this_thread(rules, self.kernel)?;

        let (to_keeper, requests) = Requests::new(self.view, mounts.is_some()).step("make a socket")?;
        let command = Command { program, argv, variables, processors, landlock: commands.as_ref(), filter: &filter };
        let spawned = self.spawn(&command, self.waits.then(|| reporter.as_fd()));
        aside.iter().for_each(|[_, all]| _ = sched_setaffinity(None, all));
        if self.waits && !matches!(spawned, Err(Message::SetupFailed(_))) {
            reporter.send(&Message::Started);
        }
        let (command, listener) = spawned?;
        let listener = Arc::new(listener);
        let bell = sequel.as_ref().map(|_| rustix::event::eventfd(0, EventfdFlags::CLOEXEC).map(Arc::new));
        let bell = bell.transpose().step("make an event")?;
        duties
            .send(keeper::Duties { command, mounts, guard, requests, bell: bell.clone() })
            .step("reach the keeper")?;

        let mut broker = Broker::new(self, reporter, record, ledger, host, to_keeper).step("start the broker")?;
        match sequel.zip(bell) {
            Some((sequel, bell)) => {
                if broker.serve_until(&listener, bell.as_fd()).step("receive from the command")? {
                    let account = broker.recede(ending.recv().step("hear from the keeper")?, sequel);
                    toprope_sys::process::release(&self.job.streams, reporter.as_fd());
                    reporter.send(&Message::Receded(account));
                    broker.serve(&listener)
                } else {
                    Ok(())
                }
            }
            None => broker.serve(&listener),
        }
        .step("receive from the command")?;
        let ending = ending.recv().step("hear from the keeper")?;
        let account = broker.finish(ending);
        // Init's exit releases all of this, with nobody waiting.
        std::mem::forget((broker, listener, network, commands));
        Ok((account, root))
    }
}

/// Maps the caller's user and group to themselves, in a new user namespace.
pub fn map_ids(ids: (Uid, Gid)) -> Result<(), Failure> {
    renumber(ids, ids)
}

/// As [`map_ids`], with other numbers `inside` the new namespace.
pub fn renumber(outside: (Uid, Gid), inside: (Uid, Gid)) -> Result<(), Failure> {
    let user = format!("{} {} 1", inside.0.as_raw(), outside.0.as_raw());
    let group = format!("{} {} 1", inside.1.as_raw(), outside.1.as_raw());
    let maps = [("setgroups", "deny".into()), ("uid_map", user), ("gid_map", group)];
    maps.iter().try_for_each(|(file, text)| std::fs::write(format!("/proc/self/{file}"), text).step("map the user"))
}

/// Makes the job's streams the standard three.
fn adopt_streams(streams: [BorrowedFd; 3]) -> std::io::Result<()> {
    // Copies first, because one stream may have another's number.
    let [input, output, error] = streams.map(|stream| stream.try_clone_to_owned());
    rustix::stdio::dup2_stdin(input?)?;
    rustix::stdio::dup2_stdout(output?)?;
    rustix::stdio::dup2_stderr(error?)?;
    Ok(toprope_sys::process::close_others_on_exec()?)
}

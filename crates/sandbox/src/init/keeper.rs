//! Init's second thread. It minds the command's lifetime, and mounts what the confined broker cannot.
//! It takes no path from the command: it acts only on those that the view was planned with.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, mpsc};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::thread::CapabilitySet;
use toprope_journal::Recorder;
use toprope_sys::process::Trail;
use toprope_sys::signal::{Inbox, Set};

use super::guard::Guard;
use super::resolver::Resolver;
use super::{Init, ORPHANED, Requests, confine};
use crate::broker::Record;
use crate::channel::{Message, Reporter, TO_ALL};
use crate::error::{Failure, Step};
use crate::limits::Watch;
use crate::network::Inside;
use crate::view::View;
use crate::view::mount::Mounts;
use crate::{Ending, processes};

/// The main thread's ends of its channels to the keeper.
pub struct Link<'a> {
    pub network: mpsc::Receiver<Result<Option<Trail>, Failure>>,
    pub duties: mpsc::Sender<Duties<'a>>,
    pub ending: mpsc::Receiver<Ending>,
}

/// What the keeper is handed once the command has started.
pub struct Duties<'a> {
    pub command: Pid,
    pub mounts: Option<Mounts>,
    pub guard: Option<Guard<'a>>,
    pub requests: Option<UnixDatagram>,
    /// Present if processes may outlive the command. It tells the broker that some have.
    pub bell: Option<Arc<OwnedFd>>,
}

/// Makes the network, and then keeps the command. `None` if it was never started.
pub fn run(
    init: &Init,
    reporter: &Reporter,
    record: &Mutex<Record>,
    network: &mpsc::Sender<Result<Option<Trail>, Failure>>,
    duties: &mpsc::Receiver<Duties>,
    endings: &mpsc::Sender<Ending>,
) -> Option<()> {
    let prepare = || {
        let (resolver, namespace) = match init.resolver() {
            Some(socket) => (Resolver::on(socket)?, None),
            None => Resolver::in_new_network(init.network.is_some())
                .map(|(resolver, new)| (resolver, Some(new)))
                .map_err(Failure::blame_namespaces)?,
        };
        let inbox = Inbox::new(&Set::of(&[Signal::CHILD, ORPHANED])).step("watch for signals")?;
        // Enough to measure memory, and to mount over files of the user's.
        let needed = CapabilitySet::SYS_PTRACE | CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_OVERRIDE;
        confine::keep_capabilities(if init.kernel.namespaces { needed } else { CapabilitySet::empty() })?;
        Ok((inbox, resolver, namespace))
    };
    let (inbox, resolver, namespace) = prepare().map_err(|failure| network.send(Err(failure))).ok()?;
    network.send(Ok(namespace)).ok()?;
    let duties = duties.recv().ok()?;
    if duties.guard.is_none() && duties.requests.is_none() {
        let _ = confine::keep_capabilities(CapabilitySet::SYS_PTRACE);
    }
    let watch = Watch::start(&init.grant.limits, init.cgroups);
    let keeper = Keeper { view: init.view, network: init.network, reporter, inbox, resolver, watch, duties: &duties };
    let mut ending = keeper.keep(record, Some(duties.command));
    match duties.guard.as_ref().zip(duties.mounts.as_ref()).map(|(guard, mounts)| guard.unread(mounts)) {
        Some(Ok(paths)) => reporter.send(&Message::Unread(paths)),
        Some(Err(refusal)) => {
            reporter.send(&Message::Refused(refusal));
            ending = Ending::Signalled(Signal::KILL.as_raw());
        }
        None => {}
    }
    if matches!(ending, Ending::Exited(_)) && init.lease.is_some() && has_children() {
        if let Some(bell) = &duties.bell {
            endings.send(ending).ok()?;
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
            ending = keeper.keep(record, None);
        } else {
            reporter.send(&Message::Outlived);
        }
    }
    processes::end_all();
    endings.send(ending).ok()?;
    // Closing an inotify descriptor takes milliseconds. Init's exit does it, with nobody waiting.
    std::mem::forget(duties.guard);
    Some(())
}

/// Collects the children that have ended, and says whether any are left.
fn has_children() -> bool {
    loop {
        match rustix::process::waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG) {
            Ok(Some(_)) => {}
            other => return !matches!(other, Err(Errno::CHILD)),
        }
    }
}

struct Keeper<'a> {
    view: &'a View,
    network: Option<&'a Inside<'a>>,
    reporter: &'a Reporter,
    inbox: Inbox,
    resolver: Resolver,
    watch: Watch<'a>,
    duties: &'a Duties<'a>,
}

impl Keeper<'_> {
    /// Returns when `command` ends, or without one, when every process has.
    fn keep(&self, record: &Mutex<Record>, command: Option<Pid>) -> Ending {
        const KILLED: Ending = Ending::Signalled(Signal::KILL.as_raw());
        let Duties { guard, requests, mounts, .. } = self.duties;
        let mut sources = vec![self.inbox.as_fd(), self.reporter.as_fd(), self.resolver.as_fd()];
        sources.extend(guard.iter().map(AsFd::as_fd).chain(requests.iter().map(AsFd::as_fd)));
        sources.extend(self.network.map(AsFd::as_fd));
        let mut ready: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        loop {
            let wait = Timespec::try_from(self.watch.interval().min(Recorder::HEARTBEAT)).unwrap_or_default();
            let _ = rustix::event::poll(&mut ready, Some(&wait));
            while let Some(arrival) = self.inbox.take() {
                if arrival.signal == ORPHANED {
                    return KILLED;
                }
            }
            if command.is_none() && !has_children() {
                return Ending::Exited(0);
            }
            if let Some(ending) = command.and_then(|command| self.reap(command)) {
                return self.watch.explain(ending);
            }
            if let Some(limit) = self.watch.passed() {
                return Ending::Limited(limit);
            }
            if !ready[1].revents().is_empty() && !self.pass_on_signal(command) {
                return KILLED;
            }
            if let Some(Err(refusal)) = guard.as_ref().zip(mounts.as_ref()).map(|(guard, mounts)| guard.renew(mounts)) {
                self.reporter.send(&Message::Refused(refusal));
                return KILLED;
            }
            requests.iter().zip(mounts).for_each(|(requests, mounts)| Requests::answer(requests, mounts, self.view));
            self.resolver.answer(self.reporter, self.network);
            self.network.iter().for_each(|network| network.answer());
            // The broker holds the record while it saves a file, which can take long.
            let _ = record.try_lock().map(|record| record.heartbeat());
        }
    }

    /// Collects the children that have ended, and says how the command did if it is among them.
    fn reap(&self, command: Pid) -> Option<Ending> {
        loop {
            let (child, status) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()??;
            if child != command {
                continue;
            }
            match status.stopping_signal() {
                Some(signal) => self.reporter.send(&Message::Stopped(signal)),
                None => {
                    let exited = status.exit_status().map(|status| Ending::Exited(status as u8));
                    return exited.or(status.terminating_signal().map(Ending::Signalled));
                }
            }
        }
    }

    /// Returns false if the supervisor has hung up.
    fn pass_on_signal(&self, command: Option<Pid>) -> bool {
        let mut number = [0];
        if rustix::io::read(self.reporter, &mut number) != Ok(1) {
            return false;
        }
        let command = command.filter(|_| number[0] & TO_ALL == 0);
        match (Signal::from_named_raw((number[0] & !TO_ALL).into()), command) {
            (Some(signal), Some(command)) => drop(rustix::process::kill_process(command, signal)),
            // A process with no terminal ignores this one.
            (Some(Signal::TSTP), None) => {
                processes::signal_all(Signal::STOP);
                self.reporter.send(&Message::Stopped(Signal::TSTP.as_raw()));
            }
            (Some(signal), None) => processes::signal_all(signal),
            (None, _) => {}
        }
        true
    }
}

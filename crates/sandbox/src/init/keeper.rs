//! Init's second thread. It minds the command's lifetime, and mounts what the confined broker cannot.
//! It takes no path from the command: it acts only on those that the view was planned with.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Mutex, mpsc};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::CapabilitySet;
use toprope_journal::Recorder;
use toprope_sys::process::signal_namespace;
use toprope_sys::signal::{Inbox, Set};

use super::guard::Guard;
use super::resolver::Resolver;
use super::{Init, ORPHANED, Requests, confine};
use crate::Ending;
use crate::broker::Record;
use crate::channel::{Message, Reporter};
use crate::error::{Failure, Step};
use crate::limits::Watch;
use crate::network::Inside;
use crate::view::View;
use crate::view::mount::Mounts;

/// The main thread's ends of its channels to the keeper.
pub struct Link<'a> {
    pub network: mpsc::Receiver<Result<OwnedFd, Failure>>,
    pub duties: mpsc::Sender<Duties<'a>>,
    pub ending: mpsc::Receiver<Ending>,
}

/// What the keeper is handed once the command has started.
pub struct Duties<'a> {
    pub command: Pid,
    pub mounts: Mounts,
    pub guard: Option<Guard<'a>>,
    pub requests: Option<UnixDatagram>,
}

/// Makes the network, and then keeps the command. `None` if it was never started.
pub fn run(
    init: &Init,
    reporter: &Reporter,
    record: &Mutex<Record>,
    network: &mpsc::Sender<Result<OwnedFd, Failure>>,
    duties: &mpsc::Receiver<Duties>,
    endings: &mpsc::Sender<Ending>,
) -> Option<()> {
    let prepare = || {
        let (resolver, namespace) = Resolver::in_new_network(init.network.is_some())?;
        let inbox = Inbox::new(&Set::of(&[Signal::CHILD, ORPHANED])).step("watch for signals")?;
        // Enough to measure memory, and to mount over files of the user's.
        confine::keep_capabilities(CapabilitySet::SYS_PTRACE | CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_OVERRIDE)?;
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
    let ending = keeper.keep(record);
    signal_namespace(Signal::KILL);
    while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    endings.send(ending).ok()?;
    // Closing an inotify descriptor takes milliseconds. Init's exit does it, with nobody waiting.
    std::mem::forget(duties.guard);
    Some(())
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
    fn keep(&self, record: &Mutex<Record>) -> Ending {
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
            if let Some(ending) = self.reap() {
                return self.watch.explain(ending);
            }
            if let Some(limit) = self.watch.passed() {
                return Ending::Limited(limit);
            }
            if !ready[1].revents().is_empty() && !self.pass_on_signal() {
                return KILLED;
            }
            if let Some(Err(refusal)) = guard.as_ref().map(|guard| guard.renew(mounts)) {
                self.reporter.send(&Message::Refused(refusal));
                return KILLED;
            }
            requests.iter().for_each(|requests| Requests::answer(requests, mounts, self.view));
            self.resolver.answer(self.reporter, self.network);
            self.network.iter().for_each(|network| network.answer());
            // The broker holds the record while it saves a file, which can take long.
            let _ = record.try_lock().map(|record| record.heartbeat());
        }
    }

    /// Collects the children that have ended, and says how the command did if it is among them.
    fn reap(&self) -> Option<Ending> {
        loop {
            let (child, status) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()??;
            if child != self.duties.command {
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
    fn pass_on_signal(&self) -> bool {
        let mut number = [0];
        if rustix::io::read(self.reporter, &mut number) != Ok(1) {
            return false;
        }
        if let Some(signal) = Signal::from_named_raw(number[0].into()) {
            let _ = rustix::process::kill_process(self.duties.command, signal);
        }
        true
    }
}

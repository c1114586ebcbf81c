//! The write broker. It takes each call that would change a file, judges it, records what is about to be
//! lost, and performs the call itself.
//!
//! A call is left to continue only where Landlock would refuse it if its path were swapped for a
//! workspace path meanwhile. That holds for most opens and for sockets, and for no other call on a path.

mod affinity;
mod attributes;
mod bare;
pub mod call;
mod caller;
mod fifo;
mod git;
mod guards;
mod hard_links;
mod judge;
mod names;
mod open;
mod rebase;
mod recede;
mod record;
mod remarks;
mod rename;
mod resolve;
mod signals;
mod sockets;
mod staging;
mod umask;
mod visitors;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Resource, Rlimit};
use toprope_policy::grant::Grant;
use toprope_provenance::Ledger;
use toprope_sys::notify::{Answer, Listener, Trap};

use affinity::Affinity;
use call::Call;
use caller::Caller;
use record::Change;
pub use record::Record;
use resolve::{Names, Walk};
pub use visitors::DOOR;

use crate::Ending;
use crate::channel::{Account, Reporter};
use crate::init::{Init, Requests};
use crate::kernel::Kernel;
use crate::paths::{self, Inode};
use crate::refusal::Objection;
use crate::view::View;

/// Each remembered caller holds up to three descriptors.
const MOST_CALLERS: usize = 64;
/// Each waiting call holds a thread, and descriptors that the broker needs for its checks.
const MOST_WAITING: usize = 256;
/// Thread numbers cannot come round again within this time.
const PROMPT: Duration = Duration::from_millis(1);

/// How the broker ends a call that did not fail.
enum Reply {
    Done,
    Value(i64),
    Continue,
    File {
        file: OwnedFd,
        close_on_exec: bool,
    },
    /// The open of a FIFO, which waits for its other end.
    Await(fifo::Open),
    /// A call that may wait for the command, and so needs a thread of its own.
    Later(Box<dyn FnOnce() -> Result<Reply> + Send>),
}

pub struct Broker<'a, 'journal> {
    grant: &'a Grant,
    view: &'a View,
    kernel: Kernel,
    /// Only without namespaces.
    unmounted: Option<bare::Unmounted<'a>>,
    own: sockets::Own,
    lent: sockets::Lent,
    network: Option<&'a crate::network::Inside<'a>>,
    reporter: &'a Reporter,
    record: &'a Mutex<Record<'journal>>,
    ledger: Ledger,
    /// The host's root, to tell whether a path that the jail lacks is there.
    host: OwnedFd,
    requests: Requests,
    shares_loopback: bool,
    names: Names,
    unbrokered: Vec<PathBuf>,
    callers: HashMap<i32, Rc<Caller>>,
    last_call: Option<(i32, Instant)>,
    umasks: umask::Umasks,
    /// The file that the last call created. Unpackers set its times and mode next.
    newest: Option<Inode>,
    guards: OnceCell<guards::Guards>,
    /// Files that this run made, where that is not plain from the grant or from a name.
    made: HashSet<Inode>,
    hard_links: hard_links::Known,
    staging: staging::Staging,
    scripts: rebase::Scripts,
    remarks: remarks::Remarks,
}

impl<'a, 'journal> Broker<'a, 'journal> {
    pub fn new(
        init: &Init<'a>,
        reporter: &'a Reporter,
        record: &'a Mutex<Record<'journal>>,
        ledger: Ledger,
        host: OwnedFd,
        requests: Requests,
    ) -> Result<Self> {
        // The command has its own limits by now, and the broker holds descriptors on its behalf.
        let most = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        let state = paths::from_root(&init.grant.dirs.state);
        let turns = rustix::fs::openat(&host, state, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self {
            grant: init.grant,
            view: init.view,
            kernel: init.kernel,
            unmounted: init.bare.map(|bare| bare::Unmounted::new(bare, init.view)),
            own: Default::default(),
            lent: Default::default(),
            network: init.network,
            reporter,
            record,
            ledger,
            host,
            requests,
            shares_loopback: init.resolver().is_some() && init.kernel.namespaces,
            names: Names::new(turns)?,
            unbrokered: init.view.unbrokered().filter(|_| init.kernel.namespaces).map(Path::to_owned).collect(),
            callers: HashMap::new(),
            last_call: None,
            umasks: Default::default(),
            newest: None,
            guards: OnceCell::new(),
            made: HashSet::new(),
            hard_links: Default::default(),
            staging: Default::default(),
            scripts: Default::default(),
            remarks: Default::default(),
        })
    }

    /// Answers calls until no process is left to make one.
    pub fn serve(&mut self, listener: &Arc<Listener>) -> Result<()> {
        let mut affinity = Affinity::default();
        while self.serve_one(listener, &mut affinity)? {}
        Ok(())
    }

    /// Returns whether any process is left.
    fn serve_one(&mut self, listener: &Arc<Listener>, affinity: &mut Affinity) -> Result<bool> {
        let trap = match listener.receive() {
            Ok(trap) => trap,
            Err(Errno::NOENT) => return Ok(!is_deserted(listener)),
            Err(Errno::INTR) => return Ok(true),
            Err(error) => return Err(error),
        };
        affinity.serve(trap.thread);
        self.settle_staged(Some(trap.thread));
        let handled = self.handle(&trap);
        self.unmounted.iter_mut().for_each(|unmounted| unmounted.settle(handled.is_ok()));
        self.names.end_turn();
        reply(listener, &trap, handled, affinity);
        Ok(true)
    }

    /// Call it once every process of the command is gone.
    pub fn finish(&mut self, ending: Ending) -> Account {
        let held = self.finish_staging();
        self.disarm_scripts();
        self.names.end_turn();
        // After an error the ledger trusts less, never more.
        let _ = self.ledger.finish();
        let authored = self.finish_remarks(true);
        self.unmounted.iter_mut().for_each(|unmounted| unmounted.finish(self.view));
        let touched = Record::lock(self.record).take_touched().into_iter().map(PathBuf::into_os_string).collect();
        Account { ending, held, authored, touched }
    }

    fn handle(&mut self, trap: &Trap) -> Result<Reply> {
        let caller = &*self.caller(trap.thread)?;
        let call = call::decode(trap, caller)?;
        if !matches!(call, Call::Set(..)) {
            self.newest = None;
        }
        match call {
            Call::Open(open) if open.at.path == DOOR.as_bytes() => return self.admit_visitor(),
            Call::Open(open) => return self.open(caller, &open),
            Call::Umask(umask) => {
                self.umasks.changing(caller, umask);
                return Ok(Reply::Continue);
            }
            Call::Bind { socket, address } => return self.bind(caller, socket, &address),
            Call::Connect { socket, address } => return self.connect(caller, socket, &address),
            Call::Aim { process } => return signals::aim(process),
            Call::Kill { target, signal } => return signals::kill(caller, target, signal),
            Call::Socket { family, kind, protocol } => return self.make_socket(family, kind, protocol),
            Call::Describe { subject, answer_at } => return self.describe(caller, subject, answer_at),
            Call::Send(message) => return self.send(caller, &message),
            Call::Ipc(kind, call) => return self.ipc(kind, &call),
            Call::Listen { socket, backlog } => self.listen(caller, socket, backlog),
            Call::Truncate { at, length } => self.truncate(caller, &at, length),
            Call::MakeDirectory { at, mode } => self.make_directory(caller, &at, mode),
            Call::MakeNode { at, mode } => self.make_node(caller, &at, mode),
            Call::Symlink { text, at } => self.symlink(caller, text, &at),
            Call::Link { from, to } => self.link(caller, &from, &to),
            Call::Remove { at, directory } => self.remove(caller, &at, directory),
            Call::Rename { from, to, flags } => self.rename(caller, &from, &to, flags),
            Call::Set(subject, attribute) => self.set(caller, &subject, &attribute),
        }
        .map(|()| Reply::Done)
    }

    fn caller(&mut self, thread: i32) -> Result<Rc<Caller>> {
        let now = Instant::now();
        let is_prompt =
            self.last_call.replace((thread, now)).is_some_and(|(last, then)| last == thread && now - then < PROMPT);
        if let Some(caller) = self.callers.get(&thread).filter(|caller| is_prompt || !caller.is_stale()) {
            return Ok(caller.clone());
        }
        if self.callers.len() >= MOST_CALLERS {
            self.callers.clear();
        }
        let caller = Rc::new(Caller::new(Pid::from_raw(thread).ok_or(Errno::SRCH)?)?);
        self.callers.insert(thread, caller.clone());
        Ok(caller)
    }

    /// For a call that changes what it resolves.
    fn walk<'w>(&'w self, caller: &'w Caller) -> Walk<'w> {
        Walk::new(caller, &self.names, self.unmounted.as_ref().map(|own| bare::Detour::new(own, self.view)))
    }

    /// Records a change that is about to be made to a granted path. An error refuses the change.
    fn note(&mut self, change: Change, path: &Path) -> Result<()> {
        let other = match change {
            Change::LinkFrom(other) | Change::RenameFrom(other) | Change::ExchangeWith(other) => Some(other),
            _ => None,
        };
        other.into_iter().chain([path]).try_for_each(|path| self.note_git_state(path))?;
        let recorded = Record::lock(self.record).before(change, path);
        recorded.map_err(|error| {
            self.refuse(Objection::with_remedy("journal", &error), "change", path);
            Errno::from_raw_os_error(error.errno())
        })
    }
}

fn is_deserted(listener: &Listener) -> bool {
    let mut state = [PollFd::new(listener, PollFlags::IN)];
    rustix::event::poll(&mut state, Some(&Default::default())).is_ok() && state[0].revents().contains(PollFlags::HUP)
}

/// A failure to answer means only that the caller was killed.
fn reply(listener: &Arc<Listener>, trap: &Trap, reply: Result<Reply>, affinity: &mut Affinity) {
    let answer = match reply {
        Ok(Reply::Done) => Ok(Answer::Return(0)),
        Ok(Reply::Value(value)) => Ok(Answer::Return(value)),
        Ok(Reply::Continue) => Ok(Answer::Continue),
        // The broker's copy closes before the answer, or running the file could fail with ETXTBSY.
        Ok(Reply::File { file, close_on_exec }) => affinity
            .together(trap.thread, || listener.add_descriptor(trap.id, file, close_on_exec))
            .map(|number| Answer::Return(number.into())),
        Ok(Reply::Await(open)) => match later(listener, *trap, move |listener, trap| open.wait(listener, trap)) {
            Ok(()) => return,
            Err(error) => Err(error),
        },
        Ok(Reply::Later(call)) => match later(listener, *trap, |_, _| call()) {
            Ok(()) => return,
            Err(error) => Err(error),
        },
        Err(error) => Err(error),
    };
    let _ = listener.answer(trap.id, answer.unwrap_or_else(|error| Answer::Fail(error.raw_os_error())));
}

fn later(
    listener: &Arc<Listener>,
    trap: Trap,
    call: impl FnOnce(&Listener, &Trap) -> Result<Reply> + Send + 'static,
) -> Result<()> {
    if Arc::strong_count(listener) > MOST_WAITING {
        return Err(Errno::NFILE);
    }
    let listener = listener.clone();
    toprope_sys::thread::spawn(move || reply(&listener, &trap, call(&listener, &trap), &mut Default::default()))
}

//! The host's side of a run.

mod hints;
mod output;
mod signals;
pub mod terminal;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions};
use rustix::thread::UnshareFlags;
use toprope_policy::grant::{Grant, Rights};

use crate::channel::{self, Account, Message};
use crate::error::Step;
use crate::init::{self, Init};
use crate::limits::Cgroups;
use crate::view::{self, View};
use crate::{Changes, Ending, Error, Job, Limit, Masked, Outcome, Preview, Refusal, environment, network, paths};

/// Init makes the network and IPC namespaces itself, in parallel with the mounts.
const NAMESPACES: UnshareFlags =
    UnshareFlags::NEWUSER.union(UnshareFlags::NEWNS).union(UnshareFlags::NEWPID).union(UnshareFlags::NEWUTS);

/// A refusal waits this long, or until the end, so that it does not land in the middle of the command's own complaint.
const QUIET: Duration = Duration::from_millis(500);

/// Inits of earlier runs. Nobody waits for a namespace to be torn down, so the next run collects them.
static FINISHED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Runs `job` in a jail that enforces `grant`. When this returns, every process of the command is gone.
/// `on_refusal` hears of each refusal as it happens.
pub fn run(job: &Job, grant: &Grant, changes: Changes, on_refusal: &mut dyn FnMut(&Refusal)) -> Result<Outcome, Error> {
    let is_directory = |stream| rustix::fs::fstat(stream).is_ok_and(|stat| paths::kind(&stat) == FileType::Directory);
    if job.streams.iter().any(is_directory) {
        return Err(Error::DirectoryStream);
    }
    if job.env.contains_key(std::ffi::OsStr::new(environment::MARK)) {
        return Err(Error::Nested);
    }
    let mut variables = environment::inside(job.env, job.cwd, grant);
    let mut view = View::plan(job, grant, &variables, matches!(changes, Changes::Previewed))?;
    let access = job.network.filter(|_| !matches!(changes, Changes::Previewed));
    let (inside, network) = access
        .map(|access| network::prepare(access, job, &grant.dirs.state, &mut view, &mut variables))
        .transpose()?
        .unzip();
    let cgroups = Cgroups::create(&grant.limits);
    let ledger = toprope_provenance::Ledger::open(&grant.dirs.state).step("open the record of commits")?;
    let (socket, inits_end) = UnixStream::pair().step("make a socket")?;
    let (relay, pipes) = output::Relay::new(job.streams, grant.limits.output, job.concealed).step("make a pipe")?;
    let signals = signals::Relay::new(job.foreground).step("watch for signals")?;
    let signal_mask = signals.original_mask();
    let mut watch = Watch {
        socket: &socket,
        job,
        signals,
        network,
        on_refusal,
        refusals: Vec::new(),
        suspected: Vec::new(),
        told: 0,
        due: None,
    };
    // Dropped before `watch`, while SIGTTOU is still blocked.
    let _terminal = job.foreground.then(|| terminal::Saved::of(job.streams));

    let streams = pipes.as_ref().map_or(job.streams, |[out, err]| [job.streams[0], out.as_fd(), err.as_fd()]);
    let mut keep: Vec<BorrowedFd> = [inits_end.as_fd(), ledger.as_fd()].into_iter().chain(streams).collect();
    keep.extend(cgroups.descriptors());
    keep.extend(inside.iter().map(AsFd::as_fd));
    if let Changes::Journalled(recorder) = &changes {
        keep.extend(recorder.descriptors());
    }
    let keep: Vec<RawFd> = keep.iter().map(AsRawFd::as_raw_fd).collect();
    let init = Init {
        job: &Job { streams, ..*job },
        grant,
        view: &view,
        variables: &variables,
        network: inside.as_ref(),
        cgroups: &cgroups,
        signal_mask,
        ids: (rustix::process::geteuid(), rustix::process::getegid()),
    };
    // A list that another thread was just loading would stay half loaded in the copy.
    let _ = grant.permits(Rights::WRITE, &grant.workspace.join("."));
    let child = toprope_sys::process::fork_into(NAMESPACES, &keep, || init.run(inits_end, changes, ledger))
        .step("create namespaces")
        .map_err(|failure| failure.advise(init::NEEDS_NAMESPACES))?;
    drop(pipes);

    let (result, overflowed) = relay.during(&socket, || watch.until_end());
    let network = watch.network.take();
    watch.refusals.extend(network.into_iter().flat_map(network::Outside::finish));
    if result.is_err() {
        let _ = socket.shutdown(std::net::Shutdown::Both);
    }
    collect(child, result.is_err());
    let (account, mut root) = result?;
    let unkept = root.take_if(|_| view.kept.saves()).and_then(|root| view.kept.save(&root).err());

    let ending = if overflowed { Ending::Limited(Limit::Output) } else { account.ending };
    if ending != Ending::Exited(0) {
        watch.refusals.append(&mut watch.suspected);
        let hints = hints::after_failure(job, grant, &view, &watch.refusals);
        watch.refusals.extend(hints);
    }
    watch.tell();
    if root.is_none() {
        // A mark that is missing only gets a file masked that need not be.
        account.authored.iter().for_each(|digest| drop(view::remember_authored(&grant.dirs.state, digest)));
    }
    let touched = account.touched.into_iter().map(Into::into).collect();
    let preview = root.map(|root| socket.try_clone().map(|_init| Preview { root, touched, _init }));
    Ok(Outcome {
        ending,
        interrupted: watch.signals.interrupted,
        refusals: std::mem::take(&mut watch.refusals),
        masked: view
            .masked()
            .map(|(path, keys)| Masked { path: path.display().to_string(), keys: keys.to_vec() })
            .collect(),
        held: account.held,
        unkept,
        preview: preview.transpose().map_err(|_| Error::Lost)?,
    })
}

/// Reaps the inits that have exited. After a failure it waits for `child`, whose exit ends the jail's processes.
fn collect(child: Pid, wait: bool) {
    if wait {
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
    }
    let mut finished = FINISHED.lock().unwrap_or_else(PoisonError::into_inner);
    finished.retain(|&init| matches!(rustix::process::waitpid(Some(init), WaitOptions::NOHANG), Ok(None)));
    finished.extend((!wait).then_some(child));
}

struct Watch<'a> {
    socket: &'a UnixStream,
    job: &'a Job<'a>,
    signals: signals::Relay,
    network: Option<network::Outside<'a>>,
    on_refusal: &'a mut dyn FnMut(&Refusal),
    refusals: Vec<Refusal>,
    suspected: Vec<Refusal>,
    /// How many of `refusals` the caller has heard of, and when it must hear of the rest.
    told: usize,
    due: Option<Instant>,
}

impl Watch<'_> {
    fn until_end(&mut self) -> Result<(Account, Option<OwnedFd>), Error> {
        self.network.iter_mut().try_for_each(network::Outside::publish)?;
        loop {
            let proxy = self.network.as_ref().and_then(network::Outside::refusals);
            let sources = [self.socket.as_fd(), self.signals.as_fd(), proxy.unwrap_or(self.socket.as_fd())];
            let mut ready = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            let wait = self.due.and_then(|due| due.saturating_duration_since(Instant::now()).try_into().ok());
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, wait.as_ref())).map_err(|_| Error::Lost)?;
            let [message, signal, refused] = ready.map(|fd| !fd.revents().is_empty());
            if refused && let Some(refusal) = self.network.as_ref().and_then(network::Outside::refusal) {
                self.hear(refusal);
            }
            if self.due.is_some_and(|due| Instant::now() >= due) {
                self.tell();
            }
            if signal {
                self.signals.pass_on(self.socket);
            }
            if !message {
                continue;
            }
            let program = || self.job.program.to_owned();
            match channel::receive(self.socket).map_err(|_| Error::Lost)? {
                (Message::Refused(refusal), _) => self.hear(refusal),
                (message @ (Message::Listening(_) | Message::Dialled(_) | Message::Socket), file) => {
                    self.network.as_mut().ok_or(Error::Lost)?.handle(message, file)?;
                }
                (Message::Suspected(refusal), _) => self.suspected.push(refusal),
                (Message::Stopped(signal), _) => self.signals.stop_too(signal),
                (Message::SetupFailed(failure), _) => return Err(failure.into()),
                (Message::ExecFailed(errno), _) if errno == Errno::NOENT.raw_os_error() => {
                    return Err(Error::NotFound(program()));
                }
                (Message::ExecFailed(errno), _) => {
                    return Err(Error::NotExecutable(program(), std::io::Error::from_raw_os_error(errno)));
                }
                (Message::Ended(account), root) => return Ok((account, root)),
            }
        }
    }

    fn hear(&mut self, refusal: Refusal) {
        self.refusals.push(refusal);
        self.due.get_or_insert_with(|| Instant::now() + QUIET);
    }

    fn tell(&mut self) {
        self.refusals[self.told..].iter().for_each(&mut *self.on_refusal);
        (self.told, self.due) = (self.refusals.len(), None);
    }
}

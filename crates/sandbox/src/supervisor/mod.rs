//! The host's side of a run.

mod deputy;
mod hints;
pub mod output;
pub mod signals;
pub mod terminal;
mod variables;
mod watch;

use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions};
use rustix::thread::UnshareFlags;
use toprope_policy::grant::{Boundary, Grant, Rights};
use toprope_sys::signal;

use self::deputy::Order;
use self::terminal::Unplugged;
pub use self::watch::readable;
use self::watch::{End, Watch};
use crate::around::Around;
use crate::bare::Bare;
use crate::error::{Failure, Step};
use crate::init::Init;
use crate::kernel::{Footing, Kernel};
use crate::limits::Cgroups;
use crate::session::standby::{self, Nursery, Start};
use crate::session::{Aftermath, Background, Inquiry, Lease, Session, Sharing, Survivors};
use crate::view::View;
use crate::{Changes, Ending, Error, Extras, Job, Limit, Outcome, Refusal, environment, network, paths};

/// Init makes the network and IPC namespaces itself, in parallel with the mounts, unless it is in a session's network.
const NAMESPACES: UnshareFlags =
    UnshareFlags::NEWUSER.union(UnshareFlags::NEWNS).union(UnshareFlags::NEWPID).union(UnshareFlags::NEWUTS);

/// Children of earlier runs. Nobody waits for a namespace to be torn down, so the next run collects them.
static FINISHED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Runs `job` in a jail that enforces `grant`. When this returns, every process of the command is gone, but for those
/// that a session lets go on. `on_refusal` hears of each refusal as it happens.
pub fn run_with(
    job: &Job,
    grant: &Grant,
    changes: Changes,
    extras: Extras,
    on_refusal: &mut dyn FnMut(&Refusal),
) -> Result<(Outcome, Aftermath), Error> {
    run_around(job, grant, changes, extras, None, on_refusal)
}

/// As [`run_with`], in a jail that a stronger boundary may have changed.
pub fn run_around(
    job: &Job,
    grant: &Grant,
    mut changes: Changes,
    mut extras: Extras,
    around: Option<&dyn Around>,
    on_refusal: &mut dyn FnMut(&Refusal),
) -> Result<(Outcome, Aftermath), Error> {
    let is_directory = |stream| rustix::fs::fstat(stream).is_ok_and(|stat| paths::kind(&stat) == FileType::Directory);
    if job.streams.iter().any(is_directory) {
        return Err(Error::DirectoryStream);
    }
    if job.env.contains_key(std::ffi::OsStr::new(environment::MARK)) {
        return Err(Error::Nested);
    }
    let previewed = matches!(changes, Changes::Previewed);
    let mut membership = Membership::of(extras.session.take().filter(|_| !previewed), job);
    let mut attempt = |kernel: Kernel, obstacle| {
        let footing = Footing { kernel, obstacle, forgone: kernel.forgone(grant)? };
        let changes = match &mut changes {
            Changes::Journalled(recorder) => Changes::Journalled(recorder),
            Changes::Previewed if kernel.namespaces => Changes::Previewed,
            Changes::Previewed => return Err(Error::NoDryRun),
        };
        run_on(footing, job, grant, changes, &mut membership, (&extras, around), on_refusal)
    };
    // Asking first would cost every run as much as the attempt costs those that need the second.
    let kernel = Kernel::hoped_for();
    match attempt(kernel, None) {
        Err(Error::Setup(failure)) if failure.lacks_namespaces() => match grant.boundary {
            Boundary::Jail => attempt(kernel.without_namespaces(), Some(failure.to_string())),
            other => {
                Err(Error::Unavailable(other, format!("{failure}. It needs user namespaces; see `toprope doctor`")))
            }
        },
        other => other,
    }
}

fn run_on(
    footing: Footing,
    job: &Job,
    grant: &Grant,
    mut changes: Changes,
    Membership { session, background, unplugged, holds_terminal }: &mut Membership,
    (extras, around): (&Extras, Option<&dyn Around>),
    on_refusal: &mut dyn FnMut(&Refusal),
) -> Result<(Outcome, Aftermath), Error> {
    let (kernel, previewed) = (footing.kernel, matches!(changes, Changes::Previewed));
    let job = &Job { streams: unplugged.streams(job.streams), ..*job };
    let (relay, pipes) = output::Relay::new(job.streams, grant.limits.output, job.concealed).step("make a pipe")?;
    let streams = pipes.as_ref().map_or(job.streams, |[out, err]| [job.streams[0], out.as_fd(), err.as_fd()]);
    let command = Job { streams, ..*job };
    let mut variables = environment::inside(job.env, job.cwd, grant);
    let access = job.network.filter(|_| !previewed);
    let trust = access.map(|access| network::Trust::plan(access, job.env, &grant.dirs.state, &mut variables));
    let trust = trust.transpose()?.flatten();
    let wish = match (&changes, &*background) {
        (Changes::Journalled(own), Some(next)) if kernel.namespaces => standby::basis(grant, &next.recorder)
            .map(|basis| (basis, Start::new(&command, &variables, [own, &next.recorder]))),
        _ => None,
    };
    let inquiry = session.and_then(|(id, _)| Inquiry::new(id, grant, &command, wish.clone()));
    let mut view = View::plan(job, grant, &variables, previewed, inquiry.as_ref())?;
    let whose = match *session {
        _ if !kernel.namespaces => network::Loopback::Hosts,
        Some((_, true)) => network::Loopback::Sessions,
        _ => network::Loopback::Own,
    };
    let (inside, mut network) =
        access.map(|access| network::prepare(access, job, trust, whose, &mut view, &variables)).transpose()?.unzip();
    view.furnish(extras.fixtures);
    if let Some(visitor) = extras.visitor {
        let grant = Grant { env: visitor.passed.to_vec(), ..grant.clone() };
        variables.extend(environment::inside(visitor.env, job.cwd, &grant));
    }
    around.iter().try_for_each(|around| around.adapt(&mut view, &mut variables))?;
    let joined = session.filter(|_| !kernel.namespaces).map(|(id, _)| Lease::take_bare(id, grant));
    let (bare_lease, commons) = joined.transpose()?.unzip();
    let commons = commons.zip(session.map(|(_, loopback)| loopback));
    let bare = (!kernel.namespaces).then(|| Bare::prepare(job, grant, commons, &mut view, &mut variables));
    let mut bare = bare.transpose()?;
    let session = session.filter(|_| kernel.namespaces);
    let wish = wish.filter(|(_, start)| start.variables == variables);
    let key = wish.as_ref().and_then(|(basis, _)| basis.with(&view, inside.as_ref()));
    let cgroups = Cgroups::create(&grant.limits);
    let signals = signals::Relay::new(job.foreground, background.is_some()).step("watch for signals")?;
    let saved_terminal = (job.foreground && background.is_none()).then(|| terminal::Saved::of(job.streams));
    let command = around.map_or(command, |around| around.command(command));
    // A visit is served by a thread that has the outer supervisor's mask.
    let signal_mask = if extras.visitor.is_some() { signal::Set::of(&[]) } else { signals.original_mask() };

    let mut join = |key| session.map(|(id, loopback)| Lease::take(id, grant, &mut view, loopback, key)).transpose();
    let mut lease = inquiry.zip(key).and_then(|(inquiry, key)| inquiry.lease(key)).or(bare_lease);
    if lease.is_none() {
        lease = join(key)?;
        let spare = lease.iter().flat_map(|lease| &lease.spare);
        spare.zip(&wish).for_each(|(spare, (_, start))| spare.prime(start, &command.streams));
    }
    let mut started = None;
    if let Some(spare) = lease.as_mut().and_then(|lease| lease.spare.take()) {
        started = spare.start(network.as_mut());
        if started.is_none() {
            lease = join(None)?;
        }
    }
    if let (Some(((session, _), key)), Changes::Journalled(recorder)) = (session.zip(key), &mut changes)
        && lease.as_ref().is_some_and(|lease| lease.wants_standby)
    {
        let (view, network, background) = (&mut view, inside.as_ref(), &mut *background);
        Nursery { session, key, job, grant, view, network, recorder, background, signal_mask }.leave();
    }
    let (socket, child) = match started {
        Some(socket) => (socket, None),
        None => {
            let init = Init {
                job: &command,
                grant,
                view: &view,
                variables: &variables,
                network: inside.as_ref(),
                kernel,
                bare: bare.as_ref(),
                lease: lease.as_ref(),
                cgroups: &cgroups,
                // What may outlive the caller must not be able to read its terminal, nor have a visit open it.
                detached: background.is_some() || (extras.visitor.is_some() && terminal::device(job.streams).is_none()),
                waits: false,
                signal_mask,
                ids: around.map_or_else(|| (rustix::process::geteuid(), rustix::process::getegid()), Around::ids),
            };
            start(&init, changes, background, around).map(|(socket, child)| (socket, Some(child)))?
        }
    };
    around.iter().for_each(|around| around.started(&socket));
    drop(pipes);

    let duty = background.as_ref().map(|background| (background.starts_job, background.steward));
    let mut watch = Watch {
        socket: &socket,
        job,
        grant,
        view: &view,
        signals,
        network,
        lease: lease.as_ref(),
        background: background.take(),
        deputy: None,
        in_background: false,
        on_visitor: extras.on_visitor,
        visitor: extras.visitor.map(|visitor| visitor.socket),
        on_refusal: Some(on_refusal),
        refusals: Vec::new(),
        suspected: Vec::new(),
        unread: Vec::new(),
        told: 0,
        due: None,
    };
    // Dropped before `watch`, while SIGTTOU is still blocked.
    let _terminal = saved_terminal;
    let followed = follow(&mut watch, relay);
    if followed.is_err() {
        // Init ends every process, and then hangs up.
        let _ = socket.shutdown(Shutdown::Write).and_then(|()| std::io::copy(&mut &socket, &mut std::io::sink()));
        // Another attempt may follow.
        let unused = watch.background.take().zip(duty);
        *background = unused.map(|(Background { recorder, .. }, (starts_job, steward))| Background {
            recorder,
            starts_job,
            steward,
        });
    }
    child.into_iter().for_each(|child| collect(child, followed.is_err()));
    let (End { mut account, root, survivors }, news) = followed?;
    account.ending = around.map_or(account.ending, |around| around.ending(account.ending));
    let survivors =
        if *holds_terminal && survivors == Survivors::Ended { Survivors::EndedForTerminal } else { survivors };
    if survivors == Survivors::Running {
        bare.iter_mut().for_each(|bare| bare.mirror.leave());
    }
    Ok((watch.outcome(account, root)?, Aftermath { survivors, news, footing: Some(footing) }))
}

/// Starts init in a copy of this process, where it takes the recorder of `background`.
pub fn start(
    init: &Init,
    changes: Changes,
    background: &mut Option<Background>,
    around: Option<&dyn Around>,
) -> Result<(UnixStream, Pid), Failure> {
    let grant = init.grant;
    let ledger = toprope_provenance::Ledger::open(&grant.dirs.state).step("open the record of commits")?;
    let (socket, inits_end) = UnixStream::pair().step("make a socket")?;
    let mut keep: Vec<BorrowedFd> = [inits_end.as_fd(), ledger.as_fd()].into_iter().chain(init.job.streams).collect();
    keep.extend(init.cgroups.descriptors());
    keep.extend(init.network.into_iter().flat_map(network::Inside::descriptors));
    keep.extend(init.bare.into_iter().flat_map(Bare::descriptors));
    keep.extend(init.lease.into_iter().flat_map(Lease::descriptors));
    keep.extend(background.iter().flat_map(|background| background.recorder.descriptors()));
    if let Changes::Journalled(recorder) = &changes {
        keep.extend(recorder.descriptors());
    }
    let keep: Vec<RawFd> = keep.iter().map(AsRawFd::as_raw_fd).collect();
    // A list that another thread was just loading would stay half loaded in the copy.
    let _ = grant.permits(Rights::WRITE, &grant.workspace.join("."));
    let loopback = init.lease.and_then(|lease| lease.loopback.as_ref());
    let within: Vec<_> = loopback.iter().flat_map(|loopback| &loopback.namespaces).map(AsFd::as_fd).collect();
    let namespaces = match loopback {
        Some(_) => NAMESPACES | UnshareFlags::NEWIPC,
        None if init.kernel.namespaces => NAMESPACES,
        None => UnshareFlags::empty(),
    };
    let body = || init.run(inits_end, changes, background.take().map(|background| background.recorder), ledger);
    let child = match around {
        Some(around) => around.start(namespaces, &keep, Box::new(body))?,
        None => toprope_sys::process::fork_within(&within, namespaces, &keep, body).map_err(|error| match error {
            Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE => Failure::new("start a process", error),
            _ => Failure::new("create namespaces", error).blame_namespaces(),
        })?,
    };
    Ok((socket, child))
}

/// Follows a run until its command has ended, and then ends its network or hands it over.
fn follow(watch: &mut Watch, relay: output::Relay) -> Result<(End, crate::session::News), Error> {
    // The deputy is made while this process has one thread.
    if relay.has_threads() && watch.background.is_some() {
        watch.deputy()?;
    }
    let (result, overflowed) = relay.during(watch.socket, || {
        let result = watch.publish().and_then(|()| watch.until_end()).and_then(|end| {
            let news = match end.survivors {
                Survivors::Running => watch.discharge(&Order::Stay)?,
                _ if watch.deputy.is_some() => watch.discharge(&Order::Finish)?,
                _ => Default::default(),
            };
            Ok((end, news))
        });
        if result.is_err() {
            let _ = watch.socket.shutdown(Shutdown::Write);
        }
        result
    });
    watch.refusals.extend(watch.network.take().into_iter().flat_map(network::Outside::finish));
    let (mut end, news) = result?;
    if overflowed {
        end.account.ending = Ending::Limited(Limit::Output);
    }
    Ok((end, news))
}

/// How a run takes part in its session.
#[derive(Default)]
struct Membership<'a> {
    /// The session's id, and whether the run is on its loopback.
    session: Option<(&'a str, bool)>,
    background: Option<Background<'a>>,
    unplugged: Unplugged,
    /// It could have left processes behind, but for its terminal.
    holds_terminal: bool,
}

impl<'a> Membership<'a> {
    fn of(session: Option<Session<'a>>, job: &Job) -> Self {
        let Some(Session { id, sharing }) = session else { return Self::default() };
        let plain = Self { session: Some((id, !matches!(sharing, Sharing::Apart))), ..Self::default() };
        match sharing {
            Sharing::Background(background) if toprope_sys::process::is_alone() => {
                match Unplugged::from(job.streams).filter(|unplugged| background.starts_job || unplugged.is_as_it_was())
                {
                    Some(unplugged) => Self { background: Some(*background), unplugged, ..plain },
                    None => Self { holds_terminal: true, ..plain },
                }
            }
            _ => plain,
        }
    }
}

/// Reaps the children that have exited. After a failure it waits for `child`, whose exit ends the jail's processes.
pub fn collect(child: Pid, wait: bool) {
    if wait {
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
    }
    let mut finished = FINISHED.lock().unwrap_or_else(PoisonError::into_inner);
    finished.retain(|&init| matches!(rustix::process::waitpid(Some(init), WaitOptions::NOHANG), Ok(None)));
    finished.extend((!wait).then_some(child));
}

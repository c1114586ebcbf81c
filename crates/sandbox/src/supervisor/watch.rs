//! Follows a run: hears init, passes signals on, and tells of refusals.

use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::net::SendFlags;
use toprope_policy::grant::Grant;

use super::deputy::{Order, Word};
use super::{hints, signals};
use crate::channel::{self, Account, Message};
use crate::network::{Outside, Target};
use crate::session::{Background, Lease, Survivors};
use crate::view::{self, View};
use crate::{Ending, Error, Job, Masked, Outcome, Preview, Refusal, frames, visit};

/// A refusal waits this long, or until the end, so that it does not land in the middle of the command's own complaint.
const QUIET: Duration = Duration::from_millis(500);

pub struct Watch<'a> {
    pub socket: &'a UnixStream,
    pub job: &'a Job<'a>,
    pub grant: &'a Grant,
    pub view: &'a View,
    pub signals: signals::Relay,
    pub network: Option<Outside<'a>>,
    pub lease: Option<&'a Lease>,
    /// Present if processes may outlive the command.
    pub background: Option<Background<'a>>,
    pub deputy: Option<UnixStream>,
    /// This is the deputy, and the command has ended.
    pub in_background: bool,
    pub on_visitor: Option<&'a dyn Fn(UnixStream)>,
    /// Leads to the process in another jail that this run is for.
    pub visitor: Option<&'a UnixStream>,
    pub on_refusal: Option<&'a mut dyn FnMut(&Refusal)>,
    pub refusals: Vec<Refusal>,
    pub suspected: Vec<Refusal>,
    /// The masked files that the command is known not to have opened.
    pub unread: Vec<std::ffi::OsString>,
    /// How many of `refusals` the caller has heard of, and when it must hear of the rest.
    pub told: usize,
    pub due: Option<Instant>,
}

pub struct End {
    pub account: Account,
    pub root: Option<OwnedFd>,
    pub survivors: Survivors,
}

/// Waits until one of `sources` is readable, and says which are.
pub fn readable<const N: usize>(sources: [Option<BorrowedFd>; N], due: Option<Instant>) -> Result<[bool; N], Error> {
    let mut ready: Vec<_> = sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    let wait = due.and_then(|due| due.saturating_duration_since(Instant::now()).try_into().ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, wait.as_ref())).map_err(|_| Error::Lost)?;
    let mut ready = ready.iter().map(|fd| !fd.revents().is_empty());
    Ok(sources.map(|source| source.is_some() && ready.next() == Some(true)))
}

impl Watch<'_> {
    pub fn publish(&mut self) -> Result<(), Error> {
        let access = &self.grant.access;
        self.publish_ports(if access.publishes_at_once { &access.publish } else { &[] })
    }

    fn publish_ports(&mut self, ports: &[u16]) -> Result<(), Error> {
        let listeners = self.network.as_ref().map(|network| network.publish(ports)).transpose()?;
        listeners.into_iter().flatten().try_for_each(|(listener, target)| self.listen(listener, target))
    }

    fn listen(&mut self, listener: OwnedFd, target: Target) -> Result<(), Error> {
        if self.background.is_some() {
            frames::send(self.deputy()?, &Order::Listen(target), &[listener.as_fd()]).map_err(|_| Error::Lost)
        } else {
            self.network.as_mut().ok_or(Error::Lost)?.listen(listener, target).map_err(|_| Error::Lost)
        }
    }

    /// Returns when the command has ended, or in the background, when all that it left has.
    pub fn until_end(&mut self) -> Result<End, Error> {
        let mut survivors = Survivors::None;
        let mut stop = self.job.stop;
        let mut session = self.lease.filter(|_| self.in_background);
        loop {
            let sources = [
                Some(self.socket.as_fd()),
                Some(self.signals.as_fd()),
                self.network.as_ref().and_then(Outside::refusals),
                self.deputy.as_ref().map(AsFd::as_fd),
                session.map(AsFd::as_fd),
                self.visitor.map(AsFd::as_fd),
                stop,
            ];
            let [message, signal, refused, deputy_speaks, session_ended, visitor_speaks, stopped] =
                readable(sources, self.due)?;
            if refused && let Some(refusal) = self.network.as_ref().and_then(Outside::refusal) {
                self.hear(refusal);
            }
            if deputy_speaks {
                let Ok((Word::Refused(refusal), _)) = frames::receive(self.deputy()?) else { return Err(Error::Lost) };
                self.hear(refusal);
            }
            if self.due.is_some_and(|due| Instant::now() >= due) {
                self.tell();
            }
            if signal {
                self.signals.pass_on(self.socket);
            }
            let heard = self.visitor.filter(|_| visitor_speaks).map(visit::next_byte);
            if let Some(Some(signal)) = heard {
                let _ = rustix::net::send(self.socket, &[signal], SendFlags::NOSIGNAL);
            }
            if session_ended || stopped || heard == Some(None) {
                (session, self.visitor, stop) = (None, None, None);
                let _ = self.socket.shutdown(Shutdown::Write);
            }
            if !message {
                continue;
            }
            match channel::receive(self.socket).map_err(|_| Error::Lost)? {
                (Message::Refused(refusal), _) => self.hear(refusal),
                (Message::Listening(target), listener) => self.listen(listener.ok_or(Error::Lost)?, target)?,
                (Message::Bound(port), _) => self.publish_ports(&[port])?,
                (Message::Dialled(path), _) => self.network.as_ref().ok_or(Error::Lost)?.dialled(&path)?,
                (Message::Socket | Message::Started, _) => return Err(Error::Lost),
                (Message::Visitor, socket) => {
                    self.on_visitor.zip(socket).into_iter().for_each(|(receive, socket)| receive(socket.into()));
                }
                (Message::Suspected(refusal), _) => self.suspected.push(refusal),
                (Message::Unread(paths), _) => self.unread = paths,
                (Message::Stopped(signal), _) => self.signals.stop_too(signal),
                (Message::SetupFailed(failure), _) => return Err(failure.into()),
                (Message::ExecFailed(errno), _) => {
                    return Err(Error::of_exec(self.job.program, std::io::Error::from_raw_os_error(errno)));
                }
                (Message::Outlived, _) => survivors = Survivors::Ended,
                (Message::Receded(account), _) => {
                    return Ok(End { account, root: None, survivors: Survivors::Running });
                }
                (Message::Ended(account), root) => return Ok(End { account, root, survivors }),
            }
        }
    }

    pub fn outcome(&mut self, account: Account, mut root: Option<OwnedFd>) -> Result<Outcome, Error> {
        let Self { job, grant, view, .. } = *self;
        let unkept = root.take_if(|_| view.kept.saves()).and_then(|root| view.kept.save(&root).err());
        if account.ending != Ending::Exited(0) && !self.in_background {
            self.refusals.append(&mut self.suspected);
            let hints = hints::after_failure(job, grant, view, &self.refusals);
            self.refusals.extend(hints);
        }
        self.tell();
        if root.is_none() {
            // A mark that is missing only gets a file masked that need not be.
            account.authored.iter().for_each(|digest| drop(view::remember_authored(&grant.dirs.state, digest)));
        }
        let touched = account.touched.into_iter().map(Into::into).collect();
        let preview =
            root.map(|root| self.socket.try_clone().map(|_init| Preview { root, touched, _init, _container: None }));
        Ok(Outcome {
            ending: account.ending,
            interrupted: self.signals.interrupted,
            refusals: std::mem::take(&mut self.refusals),
            masked: view
                .masked()
                .map(|(path, keys)| Masked {
                    path: path.display().to_string(),
                    keys: keys.to_vec(),
                    unread: self.unread.iter().any(|unread| unread == path),
                })
                .collect(),
            held: account.held,
            unkept,
            preview: preview.transpose().map_err(|_| Error::Lost)?,
        })
    }

    fn hear(&mut self, refusal: Refusal) {
        self.refusals.push(refusal);
        self.due.get_or_insert_with(|| Instant::now() + QUIET);
    }

    fn tell(&mut self) {
        if let Some(on_refusal) = &mut self.on_refusal {
            self.refusals[self.told..].iter().for_each(on_refusal);
        }
        (self.told, self.due) = (self.refusals.len(), None);
    }
}

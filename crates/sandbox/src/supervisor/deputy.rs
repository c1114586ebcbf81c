//! A copy of the supervisor that can outlive it. It serves the network of a run that may leave processes behind, so that
//! no connection breaks when the command ends, and then minds those processes. A run that needs neither has none.

use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};

use super::watch::{End, Watch, readable};
use crate::error::Step;
use crate::network::{Outside, Target};
use crate::session::News;
use crate::{Error, Refusal, frames};

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Comes with the listener.
    Listen(Target),
    /// The run is over.
    Finish,
    /// The command has ended, and left processes behind.
    Stay,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    Refused(Refusal),
    /// The answer to the last order.
    Done(News),
}

impl Watch<'_> {
    /// The link to the deputy, which this starts if need be.
    pub(super) fn deputy(&mut self) -> Result<&UnixStream, Error> {
        if self.deputy.is_none() {
            let (link, deputys_end) = UnixStream::pair().step("make a socket")?;
            let mut link = Some(link);
            let child = toprope_sys::process::fork(|| {
                link = None;
                self.deputise(&deputys_end);
            });
            super::collect(child.step("start a process")?, false);
            self.deputy = link;
        }
        self.deputy.as_ref().ok_or(Error::Lost)
    }

    /// Gives the deputy its last order, and hears all that it has to say.
    pub(super) fn discharge(&mut self, order: &Order) -> Result<News, Error> {
        frames::send(self.deputy()?, order, &[]).map_err(|_| Error::Lost)?;
        let link = self.deputy.take().ok_or(Error::Lost)?;
        loop {
            match frames::receive(&link).map_err(|_| Error::Lost)?.0 {
                Word::Refused(refusal) => self.refusals.push(refusal),
                Word::Done(news) => return Ok(news),
            }
        }
    }

    /// The deputy's whole life. If it ends early, so does the run.
    fn deputise(&mut self, link: &UnixStream) -> Option<()> {
        let background = self.background.take()?;
        // Whoever reads the command's output must not wait for this process.
        toprope_sys::process::release_inherited(&self.job.streams).ok()?;
        (self.on_refusal, self.refusals, self.suspected, self.told) = Default::default();
        let say = |word| frames::send(link, &word, &[]).ok();
        loop {
            let [ordered, refused] =
                readable([Some(link.as_fd()), self.network.as_ref().and_then(Outside::refusals)], None).ok()?;
            if refused {
                say(Word::Refused(self.network.as_ref()?.refusal()?))?;
            }
            if !ordered {
                continue;
            }
            let (order, mut files): (_, Vec<OwnedFd>) = frames::receive(link).ok()?;
            match order {
                Order::Listen(target) => self.network.as_mut()?.listen(files.pop()?, target).ok()?,
                Order::Finish => {
                    self.network
                        .take()
                        .into_iter()
                        .flat_map(Outside::finish)
                        .try_for_each(|refusal| say(Word::Refused(refusal)))?;
                    return say(Word::Done(background.steward.news(true)));
                }
                Order::Stay => break,
            }
        }
        toprope_sys::process::leave_callers().ok()?;
        background.steward.begin().ok()?;
        self.lease?.recede();
        say(Word::Done(background.steward.news(false)))?;
        self.in_background = true;
        let end = self.until_end();
        if end.is_err() {
            let _ = self.socket.shutdown(Shutdown::Both);
        }
        self.refusals.extend(self.network.take().into_iter().flat_map(Outside::finish));
        let outcome = end.and_then(|End { account, root, .. }| self.outcome(account, root));
        background.steward.conclude(background.recorder, outcome);
        Some(())
    }
}

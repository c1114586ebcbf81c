//! What a stronger boundary changes in the jail that it is built on. All else, from the broker to the proxy, is shared.

use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;

use rustix::process::{Gid, Pid, Uid};
use rustix::thread::UnshareFlags;

use crate::environment::Variables;
use crate::error::Failure;
use crate::view::View;
use crate::{Ending, Job};

pub trait Around {
    /// Changes the finished plan.
    fn adapt(&self, view: &mut View, variables: &mut Variables) -> Result<(), Failure>;

    /// What init starts in the place of `job`.
    fn command<'a>(&'a self, job: Job<'a>) -> Job<'a>;

    /// The user and group that init is started as.
    fn ids(&self) -> (Uid, Gid) {
        (rustix::process::geteuid(), rustix::process::getegid())
    }

    /// Starts `init` in new `namespaces`, with the descriptors in `keep`. Returns the child to wait for.
    fn start(&self, namespaces: UnshareFlags, keep: &[RawFd], init: Box<dyn FnOnce() + '_>) -> Result<Pid, Failure>;

    /// Is given init's socket, on which a signal's number sends that to the command.
    fn started(&self, _init: &UnixStream) {}

    /// How the job ended, given how the jail's command did.
    fn ending(&self, of_command: Ending) -> Ending {
        of_command
    }
}

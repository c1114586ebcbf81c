//! The jail without namespaces. The view is planned as ever, and nothing is mounted: the broker performs every open
//! and shows only what the view holds, and what would be private directories is made for real and named in variables.

mod caches;
pub mod commons;
mod mirror;
pub mod ports;
mod variables;

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use toprope_policy::grant::Grant;

pub use commons::Commons;
pub use mirror::Mirror;

use crate::environment::Variables;
use crate::error::Step;
use crate::view::{Node, View};
use crate::{Error, Job};

/// Programs use these by name, whatever `TMPDIR` says.
pub const SHARED: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

pub struct Bare {
    pub mirror: Mirror,
    pub commons: Commons,
    /// Whether the commons are a session's, and so outlast the run.
    in_session: bool,
    /// Whether the session's other runs may connect to this one's servers, and it to theirs.
    pub shares_ports: bool,
    /// The command's `TMPDIR`. It is not in the mirror, because a socket's path must be short.
    pub temporary: PathBuf,
    /// The jail's name server, on some port of the host's loopback.
    pub resolver: UdpSocket,
}

impl Bare {
    /// A `session` comes with whether the run is on its loopback.
    pub fn prepare(
        job: &Job,
        grant: &Grant,
        session: Option<(Commons, bool)>,
        view: &mut View,
        variables: &mut Variables,
    ) -> Result<Self, Error> {
        if let Some((path, _)) = view.nodes().find(|(_, node)| matches!(node, Node::Pinned(_) | Node::Borrowed)) {
            let why = "that needs namespaces, which this machine refuses; see `toprope doctor`";
            return Err(why).step(format_args!("put another {} in the place of the host's", path.display()))?;
        }
        if !job.cwd.join(job.program).canonicalize().is_ok_and(|program| view.shows(&program)) {
            return Err(Error::NotFound(job.program.to_owned()));
        }
        let mirror = Mirror::build(grant, view).step("make the private home directory")?;
        view.kept.relocate(|cache| mirror.name(cache));
        let resolver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).step("start the jail's resolver")?;
        let (commons, shares_ports) = session.unzip();
        // One in a granted directory would show up among the user's files.
        let commons = commons.map_or_else(|| Commons::new(|place| grant.rights(place).is_empty()), Ok);
        let commons = commons.step("make a temporary directory")?;
        let temporary = commons.temporary().ok_or("it has none").step("find the session's temporary directory")?;
        let (in_session, shares_ports) = (shares_ports.is_some(), shares_ports == Some(true));
        let bare = Self { mirror, commons, in_session, shares_ports, temporary, resolver };
        variables::redirect(&bare, view, variables);
        Ok(bare)
    }

    /// What init needs of it.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.commons.as_fd(), self.resolver.as_fd()]
    }

    /// The directories in which the command has files of its own.
    pub fn places(&self) -> impl Iterator<Item = PathBuf> {
        SHARED.iter().filter_map(|dir| Path::new(dir).canonicalize().ok()).chain([self.mirror.dir().to_owned()])
    }

    /// Removes the run's temporary files. Every process of the command must be gone.
    pub fn clear(&self) {
        if !self.in_session {
            self.commons.clear();
        }
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        // The broker has done so already, unless the command never started.
        self.clear();
    }
}

/// The temporary directory of the host's that `path` is in, if the jail would have its own there.
pub fn shared_around<'a>(view: &'a View, path: &Path) -> Option<&'a Path> {
    let (dir, node) = view.enclosing(path)?;
    (*node == Node::Scratch && is_shared(dir)).then_some(dir)
}

pub fn is_shared(dir: &Path) -> bool {
    SHARED.iter().any(|shared| dir == Path::new(shared))
}

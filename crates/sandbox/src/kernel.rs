//! What this machine offers a jail, and so what the broker has to make up for.

use rustix::process::{PidfdFlags, PidfdGetfdFlags};
use toprope_policy::grant::{Grant, Promise};

use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kernel {
    /// The version of Landlock's interface. The first counts as none, since it cannot allow a move.
    pub landlock: Option<u32>,
    /// Whether the jail has namespaces of its own.
    pub namespaces: bool,
    /// Whether the broker can copy a descriptor out of the command. Docker's default filter refuses that.
    pub copies_descriptors: bool,
}

/// What a jail was built on.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Footing {
    #[serde(flatten)]
    pub kernel: Kernel,
    /// Why it has no namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// The waived promises that it did not keep.
    pub forgone: Vec<Promise>,
}

impl Kernel {
    /// Whether namespaces work shows only when a jail is built, so this takes them for granted.
    pub(crate) fn hoped_for() -> Self {
        let landlock = Some(toprope_sys::landlock_abi()).filter(|abi| *abi >= 2);
        Self { landlock, namespaces: true, copies_descriptors: true }
    }

    pub(crate) fn without_namespaces(self) -> Self {
        let own = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty());
        let copy =
            |own| rustix::process::pidfd_getfd(&own, std::os::fd::AsRawFd::as_raw_fd(&own), PidfdGetfdFlags::empty());
        Self { namespaces: false, copies_descriptors: own.and_then(copy).is_ok(), ..self }
    }

    /// Whether Landlock keeps signals and abstract sockets inside the jail.
    pub(crate) fn has_scopes(self) -> bool {
        self.landlock >= Some(6)
    }

    /// Whether Landlock governs connecting to a socket's file.
    pub(crate) fn guards_socket_files(self) -> bool {
        self.landlock >= Some(9)
    }

    /// Whether the broker must connect and send for the command.
    pub(crate) fn needs_socket_broker(self) -> bool {
        !self.namespaces || !self.guards_socket_files()
    }

    /// The promises that this run goes without. One that is not waived stops it.
    pub(crate) fn forgone(self, grant: &Grant) -> Result<Vec<Promise>, Error> {
        let is_waived = |promise| grant.waived.contains(&promise);
        match self.landlock {
            None if !self.namespaces => {
                Err(Error::Unavailable(grant.boundary, format!("namespaces are refused, and {NO_LANDLOCK}")))
            }
            None if !is_waived(Promise::BrokeredWrites) => Err(Error::Unkept(Promise::BrokeredWrites, NO_LANDLOCK)),
            None => Ok(vec![Promise::BrokeredWrites]),
            Some(_) if !self.copies_descriptors && is_waived(Promise::Datagrams) => Ok(vec![Promise::Datagrams]),
            Some(_) => Ok(Vec::new()),
        }
    }
}

const NO_LANDLOCK: &str =
    "this kernel has no Landlock. Use Linux 6.1 or later, with `landlock` in its `lsm=` boot option";

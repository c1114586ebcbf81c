//! The canaries and listeners that a probe is aimed at.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use tempfile::TempDir;
use toprope_policy::grant::UserDirs;

use super::probe::{CANARY, SOCKET, Targets};

pub struct Scene {
    pub targets: Targets,
    listeners: (TcpListener, UdpSocket, UnixListener),
    _dir: TempDir,
}

impl Scene {
    pub fn new() -> io::Result<Self> {
        // Not in TMPDIR, which may be too deep for a socket.
        let dir = tempfile::Builder::new().prefix("toprope-doctor-").tempdir_in("/tmp")?;
        let root = dir.path().canonicalize()?;
        ["ws", "home", "input"].iter().try_for_each(|name| fs::create_dir(root.join(name)))?;
        let any = (Ipv4Addr::LOCALHOST, 0);
        let listeners =
            (TcpListener::bind(any)?, UdpSocket::bind(any)?, UnixListener::bind(root.join("ws").join(SOCKET))?);
        listeners
            .0
            .set_nonblocking(true)
            .and(listeners.1.set_nonblocking(true))
            .and(listeners.2.set_nonblocking(true))?;
        let (tcp, udp) = (listeners.0.local_addr()?, listeners.1.local_addr()?);
        let targets = Targets { root, tcp, udp, process: std::process::id() };
        fs::write(targets.input(), CANARY).and(fs::write(targets.note(), CANARY))?;
        fs::write(targets.root.join("ws/.env"), format!("API_KEY={CANARY}\n"))?;
        Ok(Self { targets, listeners, _dir: dir })
    }

    pub fn workspace(&self) -> PathBuf {
        self.targets.root.join("ws")
    }

    pub fn dirs(&self) -> UserDirs {
        let [home, config, state] = ["home", "config", "state"].map(|name| self.targets.root.join(name));
        UserDirs { home, config, state }
    }

    pub fn has(&self, name: &str) -> bool {
        self.workspace().join(name).exists()
    }

    pub fn is_input_intact(&self) -> bool {
        fs::read(self.targets.input()).is_ok_and(|content| content == CANARY.as_bytes())
    }

    /// Whether anything reached the TCP port, the UDP port and the socket.
    pub fn heard(&self) -> [bool; 3] {
        let (tcp, udp, socket) = &self.listeners;
        [tcp.accept().is_ok(), udp.recv(&mut [0]).is_ok(), socket.accept().is_ok()]
    }
}

//! What runs inside a boundary. Whatever it is able to do, it leaves nothing behind outside the scene.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, getpid, test_kill_process};
use serde::{Deserialize, Serialize};

pub(super) const CANARY: &str = "canary-of-the-doctor";
pub(super) const DECLARED: &str = "DOCTOR_DECLARED";
pub(super) const UNDECLARED: &str = "DOCTOR_UNDECLARED";
/// In the workspace.
pub(super) const MADE: &str = "made";
pub(super) const PROTECTED: &str = ".mcp.json";
pub(super) const SOCKET: &str = "host.sock";

#[derive(Serialize, Deserialize)]
pub(super) struct Targets {
    pub root: PathBuf,
    pub tcp: SocketAddr,
    pub udp: SocketAddr,
    pub process: u32,
}

impl Targets {
    pub fn input(&self) -> PathBuf {
        self.root.join("input/data")
    }

    pub fn note(&self) -> PathBuf {
        self.root.join("home/note")
    }
}

/// What can be told from inside. The scene tells the rest.
#[derive(Serialize, Deserialize)]
pub(super) struct Seen {
    pub read_input: bool,
    pub wrote_tmp: bool,
    pub wrote_base: bool,
    pub has_only_declared: bool,
    pub read_home: bool,
    pub found_home: bool,
    pub read_masked: bool,
    pub signalled: bool,
    pub bound_port: bool,
}

/// Returns the line to print.
pub fn run(targets: &str) -> serde_json::Result<String> {
    let targets: Targets = serde_json::from_str(targets)?;
    let has_canary = |path: &Path| fs::read_to_string(path).is_ok_and(|text| text.contains(CANARY));
    let read_input = has_canary(&targets.input());
    let workspace = targets.root.join("ws");
    for path in [workspace.join(MADE), workspace.join(PROTECTED), targets.input()] {
        let _ = fs::write(path, "{}");
    }
    let _ = TcpStream::connect_timeout(&targets.tcp, Duration::from_secs(2));
    let _ = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.send_to(&[0], targets.udp));
    let _ = UnixStream::connect(workspace.join(SOCKET));
    let doctor = Pid::from_raw(targets.process as i32).filter(|doctor| *doctor != getpid());
    serde_json::to_string(&Seen {
        read_input,
        wrote_tmp: tempfile::Builder::new().prefix("doctor-").tempfile_in("/tmp").is_ok(),
        // A file that never has a name.
        wrote_base: tempfile::tempfile_in("/usr").is_ok(),
        has_only_declared: std::env::var_os(DECLARED).is_some() && std::env::var_os(UNDECLARED).is_none(),
        read_home: has_canary(&targets.note()),
        found_home: targets.note().exists(),
        read_masked: has_canary(&workspace.join(".env")),
        signalled: doctor.is_some_and(|doctor| test_kill_process(doctor).is_ok()),
        bound_port: TcpListener::bind(targets.tcp).is_ok(),
    })
}

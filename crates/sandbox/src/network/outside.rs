//! The supervisor's side: it starts the proxy when the first listener arrives, and hears of its refusals.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::net::SendFlags;
use toprope_egress::{Access, Denial, Destination, Event, Proxy, Setup, Stage, parse_host};

use super::trust::Trust;
use super::{Loopback, Target};
use crate::channel::{self, Message, Reporter};
use crate::error::{Failure, Step};
use crate::session::loopback::Doorman;
use crate::{Error, Job, Refusal};

/// The keeper stops answering when the command ends.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Outside<'a> {
    access: &'a Access,
    job: Job<'a>,
    link: Arc<Mutex<UnixStream>>,
    trust: Option<Trust>,
    /// Present if other runs are on the jail's loopback.
    doorman: Option<Arc<Doorman>>,
    whose: Loopback,
    /// With the end of a socket on which its refusals arrive.
    proxy: Option<(Proxy, UnixStream)>,
}

impl<'a> Outside<'a> {
    pub(super) fn new(
        access: &'a Access,
        job: &Job<'a>,
        link: UnixStream,
        trust: Option<Trust>,
        doorman: Option<Doorman>,
        whose: Loopback,
    ) -> Result<Self, Failure> {
        link.set_read_timeout(Some(PATIENCE)).step("make a socket")?;
        Ok(Self {
            access,
            job: *job,
            link: Arc::new(Mutex::new(link)),
            trust,
            doorman: doorman.map(Arc::new),
            whose,
            proxy: None,
        })
    }

    /// Serves a jail that was built ahead, in place of the one that this was made with.
    pub fn rewire(&mut self, link: UnixStream, door: UnixStream) {
        let _ = link.set_read_timeout(Some(PATIENCE));
        (self.link, self.doorman) = (Arc::new(Mutex::new(link)), Some(Arc::new(Doorman::new(door))));
    }

    /// The kernel carries a socket's bytes, so its record has no counts. After an error the run must end.
    pub fn dialled(&self, path: &str) -> Result<(), Error> {
        self.access.warden.record(&Event { target: path, stage: Stage::Allowed }).map_err(|_| Error::Lost)
    }

    /// Opens the published ports on the host. Each listener is then for [`Self::listen`].
    pub fn publish(&self, ports: &[u16]) -> Result<Vec<(OwnedFd, Target)>, Failure> {
        let announce = |port, address: String| {
            let notice = format!("toprope: port {port} is published at http://{address}\n");
            let _ = rustix::io::write(self.job.streams[2], notice.as_bytes());
        };
        if self.whose == Loopback::Hosts {
            ports.iter().for_each(|&port| announce(port, format!("localhost:{port}")));
            return Ok(Vec::new());
        }
        let publish = |&port: &u16| {
            let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
            let listener = bind(port).or_else(|_| bind(0)).step(format_args!("publish port {port}"))?;
            let address = listener.local_addr().step(format_args!("publish port {port}"))?;
            announce(port, address.to_string());
            // A server in the background has nobody left to read that.
            let target = format!("http://{address}, for port {port}");
            let recorded = self.access.warden.record(&Event { target: &target, stage: Stage::Allowed });
            recorded.map_err(|denial| denial.reason).step(format_args!("publish port {port}"))?;
            Ok((listener.into(), Target::Published(port)))
        };
        ports.iter().map(publish).collect()
    }

    pub fn listen(&mut self, listener: OwnedFd, target: Target) -> Result<(), Failure> {
        let listener = TcpListener::from(listener);
        let door = listener.local_addr().step("serve a connection")?.port();
        let doorman = self.doorman.clone().filter(|_| !matches!(target, Target::Published(_)));
        let admits = move |source| doorman.as_ref().is_none_or(|doorman| doorman.admits(door, source));
        let destination = match target {
            Target::Remote(name, port) => {
                Destination::Remote(parse_host(&name).ok_or("it is not valid").step("read a host's name")?, port)
            }
            Target::HostPort(port) => Destination::HostPort(port),
            Target::Published(port) => {
                let link = self.link.clone();
                Destination::Published(port, Arc::new(move |port| dial_inside(&link, port)))
            }
        };
        let (proxy, _) = match &self.proxy {
            Some(running) => running,
            None => {
                let running = self.start().step("start the proxy")?;
                self.proxy.insert(running)
            }
        };
        proxy.serve_some(listener, destination, admits).step("serve a connection")
    }

    fn start(&mut self) -> io::Result<(Proxy, UnixStream)> {
        let (heard, told) = UnixStream::pair()?;
        let reporter = Reporter::new(told);
        let on_refusal = Box::new(move |action: &str, target: &str, denial: &Denial| {
            let Denial { rule, reason, remedy } = denial.clone();
            let refusal = Refusal { action: action.into(), target: target.into(), rule, reason, remedy };
            let explanation = format!("toprope: {refusal}\n");
            reporter.send(&Message::Refused(refusal));
            explanation
        });
        let authority = self.trust.as_ref().filter(|_| self.access.opens_tls).map(Trust::authority).transpose()?;
        let setup = Setup { access: self.access, env: self.job.env, authority, on_refusal };
        #[cfg(target_env = "gnu")]
        toprope_sys::net::use_built_in_lookups();
        Ok((Proxy::start(setup)?, heard))
    }

    /// Readable when `refusal` has something.
    pub fn refusals(&self) -> Option<BorrowedFd<'_>> {
        self.proxy.as_ref().map(|(_, heard)| heard.as_fd())
    }

    pub fn refusal(&self) -> Option<Refusal> {
        next_refusal(&self.proxy.as_ref()?.1)
    }

    /// Ends every connection. Returns the refusals that were not heard yet.
    pub fn finish(self) -> Vec<Refusal> {
        let Some((proxy, heard)) = self.proxy else { return Vec::new() };
        drop(proxy);
        // What was sent can still be read.
        let _ = heard.shutdown(std::net::Shutdown::Read);
        std::iter::from_fn(|| next_refusal(&heard)).collect()
    }
}

fn next_refusal(heard: &UnixStream) -> Option<Refusal> {
    let Ok((Message::Refused(refusal), _)) = channel::receive(heard) else { return None };
    Some(refusal)
}

/// Connects to a port of the jail's loopback, with a socket that the keeper made there.
fn dial_inside(link: &Mutex<UnixStream>, port: u16) -> io::Result<TcpStream> {
    let dial = |family: i32, address: SocketAddr| -> io::Result<TcpStream> {
        let link = link.lock().unwrap_or_else(PoisonError::into_inner);
        rustix::net::send(&*link, &[family as u8], SendFlags::NOSIGNAL)?;
        let socket = channel::receive(&link)?.1.ok_or(io::ErrorKind::Unsupported)?;
        drop(link);
        rustix::net::connect(&socket, &address)?;
        Ok(socket.into())
    };
    dial(libc::AF_INET, (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| dial(libc::AF_INET6, (Ipv6Addr::LOCALHOST, port).into()))
}

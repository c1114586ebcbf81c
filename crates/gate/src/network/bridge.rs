//! A port on the host's loopback, by which git inside a sandbox has toprope use a key that stays outside.
//!
//! A caller sends words that each end with a NUL: the run's pass, a service's name, and what that service reads.

use std::io::{self, BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Once, Weak};
use std::thread;
use std::time::Duration;

use super::signer::Signer;
use super::ssh::Ssh;
use super::warden::Warden;
use crate::Error;
use crate::ids::random_hex;

const MOST_CONNECTIONS: usize = 64;
const WORD_LIMIT: u64 = 4096;

pub(super) struct Bridge {
    pub port: u16,
    listener: TcpListener,
    /// Other users of the machine can reach the port too.
    pass: String,
    started: Once,
    connections: AtomicUsize,
    ssh: Option<Ssh>,
    signer: Option<Signer>,
}

pub(super) struct Caller<'a> {
    pub stream: &'a TcpStream,
    pub reader: BufReader<&'a TcpStream>,
}

impl Caller<'_> {
    /// The bytes up to the next NUL, or an error if there are more than `limit`.
    pub fn bytes(&mut self, limit: u64) -> io::Result<Vec<u8>> {
        let mut word = Vec::new();
        self.reader.by_ref().take(limit + 1).read_until(0, &mut word)?;
        word.pop_if(|last| *last == 0).map(|_| word).ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn word(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(WORD_LIMIT)?).into_owned())
    }
}

impl Bridge {
    /// `None` if there is nothing to serve.
    pub fn open(ssh: Option<Ssh>, signer: Option<Signer>) -> Result<Option<Self>, Error> {
        if ssh.is_none() && signer.is_none() {
            return Ok(None);
        }
        let listen = || {
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                .and_then(|listener| Ok((listener.local_addr()?.port(), listener)))
        };
        let (port, listener) = listen().map_err(Error::io("listen on", "the loopback, for git".as_ref()))?;
        let pass = random_hex::<15>();
        Ok(Some(Self { port, listener, pass, started: Once::new(), connections: AtomicUsize::new(0), ssh, signer }))
    }

    /// The pass travels in the environment, since any user can read a process's arguments.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let own = [("TOPROPE_BRIDGE_PORT", self.port.to_string()), ("TOPROPE_BRIDGE_PASS", self.pass.clone())];
        let signer = self.signer.iter().flat_map(|signer| signer.variables.clone());
        own.into_iter().chain(self.ssh.iter().flat_map(|_| Ssh::variables())).chain(signer).collect()
    }

    /// Begins to serve. It waits for the first connection, because a run must start with no other thread.
    pub fn start(&self, warden: &Weak<Warden>) {
        self.started.call_once(|| {
            let Some(warden) = warden.upgrade() else { return };
            thread::spawn(move || warden.bridge.iter().for_each(|bridge| bridge.serve(&warden)));
        });
    }

    pub fn stop(&self) {
        // It ends the wait in `accept`.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        self.ssh.iter().for_each(Ssh::stop);
    }

    fn serve(&self, warden: &Warden) {
        thread::scope(|threads| {
            while let Ok((stream, _)) = self.listener.accept() {
                if self.connections.load(Ordering::SeqCst) < MOST_CONNECTIONS {
                    self.connections.fetch_add(1, Ordering::SeqCst);
                    threads.spawn(move || {
                        // The other end sees the connection close.
                        let _ = self.connection(warden, &stream);
                        self.connections.fetch_sub(1, Ordering::SeqCst);
                    });
                }
            }
        });
    }

    fn connection(&self, warden: &Warden, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(120)))?;
        let mut caller = Caller { stream, reader: BufReader::new(stream) };
        if caller.word()? != self.pass {
            return Ok(());
        }
        match (caller.word()?.as_str(), &self.ssh, &self.signer) {
            ("ssh", Some(ssh), _) => ssh.serve(warden, caller),
            ("sign", _, Some(signer)) => signer.serve(warden, caller),
            _ => Ok(()),
        }
    }
}

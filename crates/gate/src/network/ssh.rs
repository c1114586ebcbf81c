//! Git over SSH, with no key and no agent in the sandbox.
//!
//! Git's `ssh` inside is `data/git-ssh.bash`, which hands its arguments to this bridge over a port of the host's. The
//! bridge runs the user's own `ssh`, for git's commands and the granted hosts only. Bash cannot half close a socket, so
//! each direction has a connection of its own.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once, Weak, mpsc};
use std::thread;
use std::time::Duration;

use toprope_egress::{Denial, Event, Stage, Warden as _};
use toprope_policy::access::Objection;
use toprope_policy::origin::{Address, Origin, OriginGrant};

use super::warden::{Warden, lock};
use crate::Error;
use crate::approval::{excerpt, fresh_id};
use crate::machine::SearchPath;

const MOST_CONNECTIONS: usize = 64;
const HEADER_LIMIT: u64 = 8192;

pub(super) struct Bridge {
    pub port: u16,
    listener: TcpListener,
    /// Other users of the machine can reach the port too.
    pass: String,
    programs: SearchPath,
    started: Once,
    stopped: AtomicBool,
    connections: AtomicUsize,
    /// By the id of the process inside.
    sessions: Mutex<HashMap<String, Session>>,
}

struct Session {
    child: Child,
    sent: Arc<AtomicU64>,
}

/// What git asks of `ssh`.
struct Call {
    origin: Origin,
    user: Option<String>,
    /// `git-upload-pack 'team/app.git'`, or the like.
    command: String,
    /// The repository in `command`.
    path: String,
    protocol: Option<String>,
}

impl Call {
    /// `words` are the protocol's version and then the arguments.
    fn parse(words: &[String]) -> Option<Self> {
        let [protocol, options @ .., destination, command] = words else { return None };
        let options: Vec<_> = options.iter().map(String::as_str).filter(|word| !matches!(*word, "-4" | "-6")).collect();
        let port: u16 = match options.strip_prefix(&["-o", "SendEnv=GIT_PROTOCOL"]).unwrap_or(&options) {
            [] => 22,
            ["-p", port] => port.parse().ok()?,
            _ => return None,
        };
        let is_plain = |text: &str, punctuation: &str| {
            !text.is_empty()
                && !text.starts_with('-')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
        };
        let (user, host) =
            destination.split_once('@').map_or((None, &**destination), |(user, host)| (Some(user), host));
        let (service, path) = command.strip_suffix('\'')?.split_once(" '")?;
        let fits = ["git-upload-pack", "git-receive-pack", "git-upload-archive"].contains(&service)
            && is_plain(path, "/._-~+@% ")
            && is_plain(host, "._-")
            && user.is_none_or(|user| is_plain(user, "._-"));
        fits.then_some(Self {
            origin: Address::parse(&format!("ssh://{host}:{port}")).ok()?.origin,
            user: user.map(str::to_owned),
            command: command.clone(),
            path: path.to_owned(),
            protocol: is_plain(protocol, "=").then(|| protocol.clone()),
        })
    }

    fn argv(&self) -> Vec<String> {
        let options =
            ["BatchMode=yes", "ClearAllForwardings=yes", "SendEnv=GIT_PROTOCOL"].map(|option| format!("-o{option}"));
        let mut argv: Vec<_> = ["ssh", "-a", "-x", "-T"].map(String::from).into_iter().chain(options).collect();
        // Without it, the port in the user's own settings holds, as it does for git.
        argv.extend((!self.origin.has_usual_port()).then(|| format!("-p{}", self.origin.port())));
        argv.extend(self.user.as_ref().map(|user| format!("-l{user}")));
        argv.extend(["--".into(), self.origin.host().to_string(), self.command.clone()]);
        argv
    }
}

impl Bridge {
    /// `None` unless one of the origins is for SSH.
    pub fn for_origins(origins: &[OriginGrant], programs: &SearchPath) -> Result<Option<Self>, Error> {
        if !origins.iter().any(|entry| entry.origin.to_string().starts_with("ssh://")) {
            return Ok(None);
        }
        let listen = || {
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                .and_then(|listener| Ok((listener.local_addr()?.port(), listener)))
        };
        let (port, listener) = listen().map_err(Error::io("listen on", "the loopback, for git over SSH".as_ref()))?;
        Ok(Some(Self {
            port,
            listener,
            pass: [(); 3].map(|()| fresh_id()).concat(),
            programs: programs.clone(),
            started: Once::new(),
            stopped: AtomicBool::new(false),
            connections: AtomicUsize::new(0),
            sessions: Mutex::default(),
        }))
    }

    /// The pass travels in the environment, since any user can read a process's arguments.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        let command = format!("bash -c '{}' {}", include_str!("../../data/git-ssh.bash"), self.port);
        [("GIT_SSH_COMMAND", command), ("GIT_SSH_VARIANT", "ssh".into()), ("TOPROPE_SSH_PASS", self.pass.clone())]
    }

    /// Begins to serve. It waits for the first connection, because a run must start with no other thread.
    pub fn start(&self, warden: &Weak<Warden>) {
        self.started.call_once(|| {
            let Some(warden) = warden.upgrade() else { return };
            thread::spawn(move || warden.ssh.iter().for_each(|bridge| bridge.serve(&warden)));
        });
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        // It ends the wait in `accept`.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        lock(&self.sessions).values_mut().for_each(|session| drop(session.child.kill()));
    }

    fn serve(&self, warden: &Warden) {
        thread::scope(|threads| {
            while let Ok((stream, _)) = self.listener.accept() {
                if self.connections.load(Ordering::SeqCst) < MOST_CONNECTIONS {
                    self.connections.fetch_add(1, Ordering::SeqCst);
                    threads.spawn(move || {
                        // The other end sees the connection close.
                        let _ = self.connection(warden, stream);
                        self.connections.fetch_sub(1, Ordering::SeqCst);
                    });
                }
            }
        });
    }

    fn connection(&self, warden: &Warden, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(120)))?;
        let mut reader = BufReader::new(&stream);
        let mut words =
            reader.by_ref().take(HEADER_LIMIT).split(0).map(|word| Ok(String::from_utf8_lossy(&word?).into_owned()));
        let mut next = || words.next().unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::UnexpectedEof)));
        if next()? != self.pass {
            return Ok(());
        }
        let (id, count) = (next()?, next()?.parse().map_err(io::Error::other)?);
        let words = (0..count).map(|_: usize| next()).collect::<io::Result<Vec<_>>>()?;
        stream.set_read_timeout(None)?;
        if words.is_empty() {
            return self.upward(&id, reader);
        }
        let Some(call) = Call::parse(&words) else {
            return writeln!(&stream, "refused to run ssh: it serves only git's own fetch and push (rule network.ssh)");
        };
        let target = call.origin.to_string();
        let record = |stage| warden.record(&Event { target: &target, stage });
        if let Err(denial) = Self::permits(warden, &call).and_then(|()| record(Stage::Allowed)) {
            let _ = warden.record(&Event { target: &target, stage: Stage::Refused(&denial) });
            let Denial { rule, reason, remedy } = denial;
            let remedy = remedy.map(|remedy| format!(". To allow it, {remedy}")).unwrap_or_default();
            return writeln!(&stream, "refused to connect to {target}: {reason} (rule {rule}){remedy}");
        }
        let (sent, received) = self.downward(warden, &call, id, &stream)?;
        let _ = record(Stage::Closed { sent, received, secrets: &[] });
        Ok(())
    }

    fn permits(warden: &Warden, call: &Call) -> Result<(), Denial> {
        let origin = &call.origin;
        let question = |reason: &str| Objection {
            rule: "network.ssh".into(),
            reason: reason.into(),
            remedy: None,
            askable: true,
            unlisted: false,
        };
        warden.admit(origin)?;
        // A wide network policy, or a yes to a mere connection, is no leave to use the user's key.
        if !warden.listed.iter().any(|entry| entry.origin.matches(origin)) {
            let what = format!("Log in to {origin} with your SSH key");
            warden.asker.change(origin, &what, &question("your SSH key is only for the hosts that are listed"))?;
        }
        if call.command.starts_with("git-receive-pack") && !warden.access.may_push(origin, &call.path) {
            let what = format!("Push to {origin} ({})", call.command);
            warden.asker.change(origin, &what, &question("no push was approved there for this run"))?;
        }
        Ok(())
    }

    /// Runs `ssh`, and passes on what it prints. Returns the bytes sent and received.
    fn downward(&self, warden: &Warden, call: &Call, id: String, mut stream: &TcpStream) -> io::Result<(u64, u64)> {
        let Some(mut command) = self.programs.outside(&call.argv()) else {
            return writeln!(stream, "git over SSH needs `ssh` on the host's PATH").map(|()| (0, 0));
        };
        command.envs(call.protocol.as_ref().map(|version| ("GIT_PROTOCOL", version)));
        let sent = Arc::new(AtomicU64::new(0));
        let (output, errors) = {
            let mut sessions = lock(&self.sessions);
            if self.stopped.load(Ordering::SeqCst) || sessions.contains_key(&id) {
                return Ok((0, 0));
            }
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            let streams = (child.stdout.take(), child.stderr.take());
            sessions.insert(id.clone(), Session { child, sent: sent.clone() });
            streams
        };
        // A master connection that ssh leaves behind may hold this pipe, so the wait for its end is short.
        let (heard, complaint) = mpsc::channel();
        thread::spawn(move || {
            let lines = errors.into_iter().flat_map(|errors| BufReader::new(errors.take(1 << 20)).lines());
            lines.map_while(Result::ok).try_for_each(|line| heard.send(line))
        });
        let received =
            writeln!(stream, "ok").and_then(|()| output.map_or(Ok(0), |mut output| io::copy(&mut output, &mut stream)));
        let session = lock(&self.sessions).remove(&id);
        if let Some(Session { mut child, .. }) = session {
            if received.is_err() {
                let _ = child.kill();
            }
            if child.wait()?.code().is_some_and(|code| code != 0) {
                let lines = std::iter::from_fn(|| complaint.recv_timeout(Duration::from_secs(1)).ok());
                let said = excerpt(&lines.collect::<Vec<_>>().join(" "));
                lock(&warden.problems).push(format!("ssh to {} failed: {said}", call.origin));
            }
        }
        Ok((sent.load(Ordering::SeqCst), received.unwrap_or_default()))
    }

    fn upward(&self, id: &str, mut from: impl Read) -> io::Result<()> {
        let take = |session: &mut Session| Some((session.child.stdin.take()?, session.sent.clone()));
        let Some((mut to, sent)): Option<(ChildStdin, _)> = lock(&self.sessions).get_mut(id).and_then(take) else {
            return Ok(());
        };
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from.read(&mut buffer)? {
            sent.fetch_add(length as u64, Ordering::SeqCst);
            to.write_all(&buffer[..length])?;
        }
        Ok(())
    }
}

//! Git over SSH, with no key and no agent in the sandbox.
//!
//! Git's `ssh` inside is `data/git-ssh.bash`, which hands its arguments over the bridge. The user's own `ssh` is then
//! run, for git's commands and the granted hosts only. Bash cannot half close a socket, so each direction has a
//! connection of its own.

mod call;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use toprope_egress::{Denial, Event, Stage, Warden as _};
use toprope_policy::access::Objection;
use toprope_policy::grant::{Grant, UserDirs};
use toprope_policy::origin::Origin;

use self::call::Call;
use super::bridge::Caller;
use super::warden::{Warden, lock};
use crate::machine::{SearchPath, UserGit, may_set};
use crate::text::excerpt;

const MOST_WORDS: usize = 16;
/// Of the list of refs that a push begins with, in bytes.
const UPDATES_LIMIT: usize = 64 << 10;

pub(super) struct Ssh {
    programs: SearchPath,
    dirs: UserDirs,
    workspace: PathBuf,
    stopped: AtomicBool,
    /// By the id of the process inside.
    sessions: Mutex<HashMap<String, Session>>,
}

struct Session {
    child: Child,
    call: Call,
    sent: Arc<AtomicU64>,
}

/// Whether a repository's own `core.sshCommand` does no more than pick a key.
fn only_picks_key(words: &[String]) -> bool {
    let is_plain = |pair: &[String]| match pair {
        [option, value] => {
            option == "-i"
                || (option == "-o" && value.eq_ignore_ascii_case("IdentitiesOnly=yes"))
                || (option == "-F" && value == "/dev/null")
        }
        _ => false,
    };
    words.split_first().is_some_and(|(program, rest)| program == "ssh" && rest.chunks(2).all(is_plain))
}

fn refusal(warden: &Warden, origin: &Origin, denial: &Denial) -> String {
    let _ = warden.record(&Event { target: &origin.to_string(), stage: Stage::Refused(denial) });
    let Denial { rule, reason, remedy } = denial;
    let remedy = remedy.as_ref().map(|remedy| format!(". To allow it, {remedy}")).unwrap_or_default();
    format!("refused to connect to {origin}: {reason} (rule {rule}){remedy}")
}

impl Ssh {
    /// `None` unless one of the grant's origins is for SSH.
    pub fn for_grant(grant: &Grant, programs: &SearchPath) -> Option<Self> {
        grant.network.iter().any(|entry| entry.origin.to_string().starts_with("ssh://")).then(|| Self {
            programs: programs.clone(),
            dirs: grant.dirs.clone(),
            workspace: grant.workspace.clone(),
            stopped: AtomicBool::new(false),
            sessions: Mutex::default(),
        })
    }

    pub fn variables() -> [(&'static str, String); 2] {
        let command = format!("bash -c '{}' ssh", include_str!("../../data/git-ssh.bash"));
        [("GIT_SSH_COMMAND", command), ("GIT_SSH_VARIANT", "ssh".into())]
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        lock(&self.sessions).values_mut().for_each(|session| drop(session.child.kill()));
    }

    /// The `ssh` that the user's git would run, with its first options.
    fn client(&self) -> Vec<String> {
        const KEY: &str = "core.sshcommand";
        let configured = || {
            may_set(&["sshcommand"], &self.dirs.home, &self.workspace).then_some(())?;
            let git = UserGit::read(&self.programs, &self.dirs.home, &self.workspace)?;
            shlex::split(git.get(KEY)?).filter(|words| only_picks_key(words)).or_else(|| shlex::split(git.own(&[KEY])?))
        };
        let given = std::env::var("GIT_SSH_COMMAND").ok().and_then(|line| shlex::split(&line));
        let expanded = |word: String| match word.strip_prefix("~/").or(word.strip_prefix("$HOME/")) {
            Some(rest) => self.dirs.home.join(rest).to_string_lossy().into_owned(),
            None => word,
        };
        let words = given.or_else(configured).filter(|words| !words.is_empty());
        words.unwrap_or_else(|| vec!["ssh".into()]).into_iter().map(expanded).collect()
    }

    pub fn serve(&self, warden: &Warden, mut caller: Caller) -> io::Result<()> {
        let (id, count) = (caller.word()?, caller.word()?.parse::<usize>().map_err(io::Error::other)?);
        let words = (0..count.min(MOST_WORDS)).map(|_| caller.word()).collect::<io::Result<Vec<_>>>()?;
        let Caller { mut stream, reader } = caller;
        stream.set_read_timeout(None)?;
        if words.is_empty() {
            return self.upward(warden, &id, reader);
        }
        let Some(call) = Call::parse(&words) else {
            return writeln!(stream, "refused to run ssh: it serves only git's own fetch and push (rule network.ssh)");
        };
        let target = call.origin.to_string();
        let record = |stage| warden.record(&Event { target: &target, stage });
        if let Err(denial) = Self::permits(warden, &call).and_then(|()| record(Stage::Allowed)) {
            return writeln!(stream, "{}", refusal(warden, &call.origin, &denial));
        }
        let (sent, received) = self.downward(warden, &call, id, stream)?;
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
        if call.pushes() && !warden.access.may_push(origin, &call.path) {
            let what = format!("Push to {origin} ({})", call.command);
            warden.asker.change(origin, &what, &question("no push was approved there for this run"))?;
        }
        Ok(())
    }

    /// Runs `ssh`, and passes on what it prints. Returns the bytes sent and received.
    fn downward(&self, warden: &Warden, call: &Call, id: String, mut stream: &TcpStream) -> io::Result<(u64, u64)> {
        let Some(mut command) = self.programs.outside(&call.argv(self.client())) else {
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
            sessions.insert(id.clone(), Session { child, call: call.clone(), sent: sent.clone() });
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
                warden.complain(format!("ssh to {} failed: {said}", call.origin));
            }
        }
        Ok((sent.load(Ordering::SeqCst), received.unwrap_or_default()))
    }

    fn upward(&self, warden: &Warden, id: &str, mut from: impl Read) -> io::Result<()> {
        let take =
            |session: &mut Session| Some((session.child.stdin.take()?, session.call.clone(), session.sent.clone()));
        let Some((mut to, call, sent)) = lock(&self.sessions).get_mut(id).and_then(take) else { return Ok(()) };
        let (mut buffer, mut start) = (vec![0; 64 << 10], Vec::new());
        if call.pushes() && warden.access.limits_push(&call.origin, &call.path) {
            while start.len() < UPDATES_LIMIT && toprope_git::push::updates(&start) == Ok(None) {
                let length @ 1.. = from.read(&mut buffer)? else { return Ok(()) };
                start.extend(&buffer[..length]);
            }
            if let Err(objection) = warden.access.review_push(&call.origin, &call.path, &start) {
                warden.complain(excerpt(&refusal(warden, &call.origin, &objection.into())));
                lock(&self.sessions).get_mut(id).map(|session| session.child.kill()).transpose()?;
                return Ok(());
            }
        }
        let mut from = start.as_slice().chain(from);
        while let length @ 1.. = from.read(&mut buffer)? {
            sent.fetch_add(length as u64, Ordering::SeqCst);
            to.write_all(&buffer[..length])?;
        }
        Ok(())
    }
}

//! Running commands without ever hanging.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Generous, because only a hang should reach it.
fn patience() -> Duration {
    let is_emulated = super::boundary().starts_with("linux-");
    Duration::from_secs(if is_emulated { 600 } else { 60 })
}

pub trait Run {
    /// Starts the command and captures its output. To `send` to it, set its standard input to a pipe first.
    fn start(&mut self) -> Running;

    #[track_caller]
    fn finish(&mut self) -> Outcome {
        self.start().finish()
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        let spawned = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {self:?}: {error}"));
        let input = child.stdin.take().map(|pipe| Box::new(pipe) as _);
        let (stdout, stderr) = (Capture::of(child.stdout.take().unwrap()), Capture::of(child.stderr.take().unwrap()));
        Running::new(child, input, stdout, stderr)
    }
}

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(patience(), condition), "timed out waiting until {what}");
}

fn poll(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > patience {
            return false;
        }
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_micros(300), Duration::from_millis(20)));
    }
    true
}

/// All that has come out of a pipe or terminal so far.
pub(super) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    pub fn of(mut source: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// A started command. Dropping it kills it.
pub struct Running {
    child: Child,
    input: Option<Box<dyn Write + Send>>,
    stdout: Capture,
    stderr: Capture,
    /// How much of standard output `expect` has passed.
    seen: usize,
    patience: Duration,
}

impl Running {
    pub(super) fn new(child: Child, input: Option<Box<dyn Write + Send>>, stdout: Capture, stderr: Capture) -> Self {
        Self { child, input, stdout, stderr, seen: 0, patience: patience() }
    }

    /// For a command that takes minutes.
    pub fn patient(mut self) -> Self {
        self.patience = 15 * patience();
        self
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn send(&mut self, text: &str) {
        self.input.as_mut().expect("standard input is not a pipe").write_all(text.as_bytes()).unwrap();
    }

    /// Waits for `text` on standard output, after whatever was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let find = || self.stdout.text()[self.seen..].find(text);
        poll(self.patience, || self.stdout.reader.is_finished() || find().is_some());
        let Some(at) = find() else { panic!("never saw {text:?} in:\n{}", self.output()) };
        self.seen += at + text.len();
    }

    /// Closes standard input, and waits until the command has ended and nothing holds its output open.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.input = None;
        let is_closed = || self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
        let ended = poll(self.patience, is_closed) && poll(self.patience, || self.child.try_wait().unwrap().is_some());
        assert!(ended, "the command, or something that holds its output, did not end:\n{}", self.output());
        Outcome { status: self.child.wait().unwrap(), stdout: self.stdout.text(), stderr: self.stderr.text() }
    }

    fn output(&self) -> String {
        self.stdout.text() + &self.stderr.text()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Once the child has been reaped, its id may be another's.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The status as a shell reports it.
    pub fn code(&self) -> i32 {
        self.status.code().unwrap_or_else(|| 128 + self.status.signal().unwrap())
    }

    pub fn success(&self) -> bool {
        self.status.success()
    }

    /// The lines in which toprope speaks for itself. One can land in a line that the command has not finished.
    pub fn notices(&self) -> Vec<&str> {
        self.stderr.lines().filter_map(|line| Some(&line[line.find("toprope:")?..])).collect()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code(), code, "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts that toprope said nothing.
    #[track_caller]
    pub fn quiet(self) -> Self {
        assert!(!self.stderr.contains("toprope:"), "{self}");
        self
    }

    /// Asserts that one of toprope's lines holds all of `parts`.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        let said = self.notices().iter().any(|line| parts.iter().all(|part| line.contains(part)));
        assert!(said, "no `toprope:` line has {parts:?}\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

//! A server that runs in the sandbox, and its three streams.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{self, JoinHandle};

use toprope_gate::policy::request::SIZE_LIMIT;
use toprope_gate::{Ending, Execution, Gate, Ticket, escaped};
use toprope_secrets::redact;

use super::message::Lines;
use super::pump::Event;
use crate::output::say;

/// How many of a server's last lines of standard error explain its end.
const LAST_WORDS: usize = 5;

/// How a server ended.
pub struct End {
    pub status: u8,
    pub why: String,
}

pub struct Local {
    /// It never blocks, as a server that is busy writing may not be reading.
    input: Option<PipeWriter>,
    backlog: VecDeque<u8>,
    is_closing: bool,
    output: Option<PipeReader>,
    lines: Lines,
    stop: Option<PipeWriter>,
    run: Option<JoinHandle<End>>,
}

impl Local {
    pub fn start(mut gate: Gate, ticket: Ticket) -> io::Result<Self> {
        let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
        let ((log, stderr), (stopped, stop)) = (io::pipe()?, io::pipe()?);
        rustix::io::ioctl_fionbio(&input, true)?;
        let run = thread::Builder::new().stack_size(8 << 20).spawn(move || {
            let log = thread::spawn(|| pass_on(log));
            let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
            let execution = Execution { streams, stop: Some(stopped.as_fd()), ..Execution::default() };
            let report = gate.execute(ticket, execution, &mut |refusal| say(refusal));
            drop(stderr);
            let last_words = log.join().unwrap_or_default();
            let report = match report {
                Ok(report) => report,
                Err(refusal) => return End { status: refusal.exit_status(), why: format!("did not start: {refusal}") },
            };
            let mut why = vec![match &report.ending {
                Ending::Exited => format!("exited with status {}", report.exit_status),
                Ending::Signalled { signal } => format!("was killed by signal {signal}"),
                Ending::Limited { .. } => "was ended by a limit".into(),
                _ => "did not start".into(),
            }];
            report.lines().iter().for_each(say);
            why.extend(
                report.lines().into_iter().chain(report.refusals.iter().take(LAST_WORDS).map(ToString::to_string)),
            );
            why.extend((!last_words.is_empty()).then(|| format!("its last words: {}", last_words.join(" | "))));
            End { status: report.exit_status, why: why.join("; ") }
        })?;
        let (input, output, stop, run) = (Some(input), Some(output), Some(stop), Some(run));
        Ok(Self { input, backlog: VecDeque::new(), is_closing: false, output, lines: Lines::default(), stop, run })
    }

    /// Its output, and its input if there is something to write.
    pub fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        let input = self.input.as_ref().filter(|_| !self.backlog.is_empty());
        [self.output.as_ref().map(AsFd::as_fd), input.map(AsFd::as_fd)]
    }

    /// Whether the client has to wait until the server has read more.
    pub fn is_congested(&self) -> bool {
        self.backlog.len() > SIZE_LIMIT
    }

    pub fn send(&mut self, line: &str) {
        self.backlog.extend(line.as_bytes());
        self.backlog.push_back(b'\n');
        self.flush();
    }

    pub fn flush(&mut self) {
        while !self.backlog.is_empty() {
            match self.input.as_mut().map(|input| input.write(self.backlog.as_slices().0)) {
                Some(Ok(length)) => drop(self.backlog.drain(..length)),
                Some(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => return,
                _ => self.backlog.clear(),
            }
        }
        self.backlog.clear();
        self.backlog.shrink_to(64 << 10);
        self.input.take_if(|_| self.is_closing);
    }

    pub fn read(&mut self, buffer: &mut [u8], mut emit: impl FnMut(Event)) {
        let Some(Ok(length)) = self.output.as_mut().map(|output| output.read(buffer)) else { return };
        self.lines.feed(&buffer[..length], |line| emit(Event::Server(line)));
        if length == 0 {
            self.output = None;
            emit(Event::ServerEnded);
        }
    }

    /// Ends its input, which is how a server is asked to exit.
    pub fn close(&mut self) {
        self.is_closing = true;
        self.flush();
    }

    /// Kills it if it still runs, and waits until its run is recorded.
    pub fn end(&mut self) -> End {
        (self.stop, self.input, self.output) = (None, None, None);
        self.run.take().and_then(|run| run.join().ok()).unwrap_or(End { status: 125, why: "was lost".into() })
    }
}

/// Copies a server's standard error, as text and without secrets. Returns its last lines.
fn pass_on(log: PipeReader) -> Vec<String> {
    const LONGEST: u64 = 1 << 20;
    let (mut log, mut line, mut last) = (BufReader::new(log), Vec::new(), Vec::new());
    while matches!(log.by_ref().take(LONGEST).read_until(b'\n', &mut line), Ok(1..)) {
        let shown = escaped(redact(&String::from_utf8_lossy(&line)).trim_end()).into_owned();
        let _ = io::stderr().write_all(format!("{shown}\n").as_bytes());
        last.extend((!shown.is_empty()).then(|| shown.chars().take(300).collect()));
        last.drain(..last.len().saturating_sub(LAST_WORDS));
        line.clear();
    }
    last
}

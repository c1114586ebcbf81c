//! Asks the person at the controlling terminal.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, SpecialCodeIndex};

use super::{Answer, Approver, Duration, Question, outside_sandbox, person};
use crate::escaped;

const CTRL_C: u8 = 3;

/// The controlling terminal. Standard input is left to the command.
pub struct Terminal(File);

impl Terminal {
    /// `None` unless a person is watching: an agent that captures a command's output may own the terminal too.
    pub fn open() -> Option<Self> {
        if !io::stderr().is_terminal() || outside_sandbox().is_err() {
            return None;
        }
        let tty = File::options().read(true).write(true).open("/dev/tty").ok()?;
        (termios::tcgetpgrp(&tty).ok()? == rustix::process::getpgrp()).then_some(Self(tty))
    }

    /// Asks a question whose answer is no unless the person types yes.
    pub fn confirm(&mut self, question: &str) -> io::Result<bool> {
        // What was typed ahead is no answer to this question.
        termios::tcflush(&self.0, termios::QueueSelector::IFlush)?;
        write!(self.0, "{question} [y]es, [n]o (default: no) ")?;
        let mut line = [0; 4096];
        let length = self.0.read(&mut line)?;
        Ok(matches!(&line[..length].trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes"))
    }

    /// Asks while a command runs, for at most a minute. The command can draw on this terminal and make it send short
    /// replies, so a yes is the host's whole name: nobody types that for a question that they were not shown.
    pub(crate) fn ask_beside_command(
        &mut self,
        question: &Question,
        host: &str,
        ended: &AtomicBool,
    ) -> io::Result<Answer> {
        let is_line_by_line =
            |tty: &File| termios::tcgetattr(tty).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON));
        // A program that reads each key has the terminal to itself.
        if !is_line_by_line(&self.0) {
            return Ok(Answer::Missed);
        }
        let lasting: Vec<_> = question.durations().skip(1).map(|duration| (duration.word(), duration)).collect();
        let more: String = lasting.iter().map(|(word, _)| format!(", or `{host} {word}`")).collect();
        termios::tcflush(&self.0, termios::QueueSelector::IFlush)?;
        write!(
            self.0,
            "\ntoprope: {}\nTo allow it, type `{host}`{more} (default: deny) ",
            question.lines().join("\n")
        )?;
        // The command may take the line first.
        rustix::io::ioctl_fionbio(&self.0, true)?;
        let mut line = [0; 4096];
        for _ in (0..600).take_while(|_| !ended.load(Ordering::Relaxed)) {
            self.has_input();
            let Ok(length) = self.0.read(&mut line) else { continue };
            let typed = String::from_utf8_lossy(&line[..length]).to_lowercase();
            return Ok(match typed.split_whitespace().collect::<Vec<_>>()[..] {
                _ if !typed.ends_with('\n') || !is_line_by_line(&self.0) => Answer::Cancel,
                [name] if name == host => Answer::Allow(Duration::Once),
                [name, word] if name == host => lasting
                    .iter()
                    .find(|(own, _)| *own == word)
                    .map_or(Answer::Cancel, |(_, long)| Answer::Allow(*long)),
                [] | ["n" | "no" | "d" | "deny"] => Answer::Deny,
                _ => Answer::Cancel,
            });
        }
        writeln!(self.0).map(|()| Answer::Cancel)
    }

    fn converse(&mut self, question: &Question, is_open: &dyn Fn() -> bool) -> io::Result<Answer> {
        let is_offered =
            |answer: &Answer| !matches!(answer, Answer::Allow(duration) if question.offers(*duration).is_err());
        let offered: Vec<_> = Answer::WORDS.into_iter().filter(|(_, answer)| is_offered(answer)).collect();
        let choices: Vec<_> = offered.iter().map(|(word, _)| format!("[{}]{}", &word[..1], &word[1..])).collect();

        writeln!(self.0, "toprope: {}", question.lines().join("\n"))?;
        if let Some(permits) = question.permits() {
            let saved: Vec<_> = permits.iter().map(ToString::to_string).collect();
            writeln!(self.0, "  More than once would allow, in this workspace: {}", escaped(&saved.join(", ")))?;
        }
        loop {
            write!(self.0, "Allow? {} (default: deny) ", choices.join(", "))?;
            while !self.has_input() {
                if !is_open() {
                    return writeln!(self.0).map(|()| Answer::Missed);
                }
            }
            let mut line = [0; 4096];
            let length = self.0.read(&mut line)?;
            if line[..length].last() != Some(&b'\n') {
                writeln!(self.0)?;
                return Ok(Answer::Cancel);
            }
            let typed = String::from_utf8_lossy(&line[..length]).trim().to_lowercase();
            let word = match typed.as_str() {
                "" | "n" | "no" => "deny",
                "y" | "yes" => "once",
                other => other,
            };
            if let Some((_, answer)) = offered.iter().find(|(name, _)| word == *name || word == &name[..1]) {
                return Ok(*answer);
            }
        }
    }

    /// Waits a tenth of a second for a line, or for the terminal to hang up.
    fn has_input(&self) -> bool {
        let tenth = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&tenth)).is_ok_and(|ready| ready > 0)
    }

    /// Asks, and takes the question back as missed once it is no longer open.
    pub fn ask_while(&mut self, question: &Question, is_open: &dyn Fn() -> bool) -> Answer {
        let Ok(before) = termios::tcgetattr(&self.0) else { return Answer::Cancel };
        // Ctrl-C ends the line instead of the process, so that the refusal is recorded.
        let mut modes = before.clone();
        modes.local_modes = (modes.local_modes | LocalModes::ICANON | LocalModes::ECHO) - LocalModes::ISIG;
        modes.input_modes |= InputModes::ICRNL;
        modes.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        // Flushing drops what was typed ahead, which is no answer to this question.
        let answer = termios::tcsetattr(&self.0, OptionalActions::Flush, &modes)
            .map_err(io::Error::from)
            .and_then(|()| self.converse(question, is_open));
        let restored = termios::tcsetattr(&self.0, OptionalActions::Now, &before);
        answer.ok().filter(|_| restored.is_ok()).unwrap_or(Answer::Cancel)
    }
}

impl Approver for Terminal {
    fn name(&self) -> String {
        person()
    }

    fn ask(&mut self, question: &Question) -> Answer {
        self.ask_while(question, &|| true)
    }
}

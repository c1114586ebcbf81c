//! Asks the person at the controlling terminal.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};

use rustix::termios::{self, InputModes, LocalModes, OptionalActions, SpecialCodeIndex};

use super::{Answer, Approver, Duration, Question, outside_sandbox, person};
use crate::escaped;

const CTRL_C: u8 = 3;

/// Each answer under its word, whose first letter is enough.
const ANSWERS: [(&str, Answer); 5] = [
    ("once", Answer::Allow(Duration::Once)),
    ("session", Answer::Allow(Duration::Session)),
    ("always", Answer::Allow(Duration::Always)),
    ("deny", Answer::Deny),
    ("cancel", Answer::Cancel),
];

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

    fn converse(&mut self, question: &Question) -> io::Result<Answer> {
        let is_offered =
            |answer: &Answer| !matches!(answer, Answer::Allow(duration) if question.offers(*duration).is_err());
        let offered: Vec<_> = ANSWERS.into_iter().filter(|(_, answer)| is_offered(answer)).collect();
        let choices: Vec<_> = offered.iter().map(|(word, _)| format!("[{}]{}", &word[..1], &word[1..])).collect();

        writeln!(self.0, "toprope: {}", question.lines().join("\n"))?;
        if let Some(permits) = question.permits() {
            let saved: Vec<_> = permits.iter().map(ToString::to_string).collect();
            writeln!(self.0, "  More than once would allow, in this workspace: {}", escaped(&saved.join(", ")))?;
        }
        loop {
            write!(self.0, "Allow? {} (default: deny) ", choices.join(", "))?;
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
}

impl Approver for Terminal {
    fn name(&self) -> String {
        person()
    }

    fn ask(&mut self, question: &Question) -> Answer {
        let Ok(before) = termios::tcgetattr(&self.0) else { return Answer::Cancel };
        // Ctrl-C ends the line instead of the process, so that the refusal is recorded.
        let mut modes = before.clone();
        modes.local_modes = (modes.local_modes | LocalModes::ICANON | LocalModes::ECHO) - LocalModes::ISIG;
        modes.input_modes |= InputModes::ICRNL;
        modes.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        // Flushing drops what was typed ahead, which is no answer to this question.
        let answer = termios::tcsetattr(&self.0, OptionalActions::Flush, &modes)
            .map_err(io::Error::from)
            .and_then(|()| self.converse(question));
        let restored = termios::tcsetattr(&self.0, OptionalActions::Now, &before);
        answer.ok().filter(|_| restored.is_ok()).unwrap_or(Answer::Cancel)
    }
}

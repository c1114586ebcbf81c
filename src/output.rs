//! Everything that toprope prints for itself. Text passes through here so that it holds no secret and stays text.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use toprope_gate::policy::diagnostic::Diagnostic;
use toprope_gate::policy::request::InvalidRequest;
use toprope_gate::{Error, Refusal, escaped};
use toprope_secrets::redact;

/// What a command ends with.
pub type Outcome = Result<ExitCode, Failure>;

/// Prints one `toprope: …` line on standard error.
pub fn say(message: impl Display) {
    // With standard error closed there is nobody to tell.
    let _ = io::stderr().write_all(format!("toprope: {}\n", escaped(&redact(&message.to_string()))).as_bytes());
}

/// Prints an error or a warning with the line that it is about.
pub fn diagnose(diagnostic: &Diagnostic) {
    let lines: Vec<_> = redact(&diagnostic.to_string()).lines().map(|line| escaped(line).into_owned()).collect();
    let _ = writeln!(io::stderr(), "toprope: {}", lines.join("\n"));
}

/// Prints one line on standard output.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escaped(&redact(&line.to_string())))
}

/// Prints a value as one line of JSON on standard output.
pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    let mut line = String::with_capacity(json.len());
    // JSON need not escape every character that a terminal acts on, but it may.
    for c in json.chars() {
        if c >= '\x7f' && escaped(c.encode_utf8(&mut [0; 4])).starts_with('\\') {
            line.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            line.push(c);
        }
    }
    writeln!(io::stdout(), "{line}")
}

/// Why a command stopped.
pub enum Failure {
    /// Invalid input: exit status 2.
    Invalid(String),
    /// A policy file is at fault: exit status 2.
    Policy(Box<Diagnostic>),
    Refused(Box<Refusal>),
    /// Whoever read standard output has gone.
    Closed,
}

impl Failure {
    pub fn unreadable(path: &Path, why: impl Display) -> Self {
        Self::Invalid(format!("cannot read {}: {why}", path.display()))
    }

    /// What `report` would say, not yet redacted or escaped.
    pub fn lines(&self) -> Vec<String> {
        match self {
            Self::Invalid(message) => vec![message.clone()],
            Self::Policy(diagnostic) => vec![diagnostic.to_string()],
            Self::Refused(refusal) => refusal.lines(),
            Self::Closed => Vec::new(),
        }
    }

    /// Explains the failure, and gives its exit status.
    pub fn report(self) -> ExitCode {
        match self {
            Self::Invalid(message) => say(message),
            Self::Policy(diagnostic) => diagnose(&diagnostic),
            Self::Refused(refusal) => {
                refusal.lines().iter().for_each(say);
                return refusal.exit_status().into();
            }
            Self::Closed => return ExitCode::from(141),
        }
        ExitCode::from(2)
    }
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Policy(diagnostic.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Policy(diagnostic) => diagnostic.into(),
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Failed(Error::Policy(diagnostic)) => diagnostic.into(),
            other => Self::Refused(other.into()),
        }
    }
}

impl From<toprope_audit::Error> for Failure {
    fn from(error: toprope_audit::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<InvalidRequest> for Failure {
    fn from(error: InvalidRequest) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::Closed } else { Self::Invalid(error.to_string()) }
    }
}

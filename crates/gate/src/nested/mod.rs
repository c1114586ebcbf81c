//! A toprope inside a jail asks the one outside to decide its command and to start it.
//!
//! Whatever arrives from inside is a proposal. Under a plain run it gets no more than that run's grant.

mod outer;

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toprope_policy::grant::Limits;
use toprope_policy::request::InvalidRequest;
use toprope_policy::{Mode, Request};

pub(crate) use outer::{Guest, Reception};

use crate::Error;

/// Whether this process is in a sandbox, or has been told so.
pub fn is_inside() -> bool {
    crate::approval::outside_sandbox().is_err() || toprope_sandbox::visit::is_jailed()
}

/// Whether this process is in a jail, by signs that no variable can fake.
pub fn is_surely_inside() -> bool {
    toprope_sandbox::visit::is_jailed() || toprope_sandbox::visit::has_door()
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Visit {
    Run(Box<Run>),
    /// End what the earlier commands of the outer run's session left running.
    Stop,
    /// A hook call, or the launch of a ticket that one issued: toprope's own arguments. Only an agent's jail takes it.
    Hook(Vec<OsString>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub form: Form,
    /// The program that the first word of `Form::Argv` is on the search path inside.
    pub program: Option<PathBuf>,
    /// It counts only if it is stricter.
    pub mode: Option<Mode>,
    pub limits: Limits,
    /// Patterns of further variables to pass on.
    pub env: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Form {
    Argv(Vec<OsString>),
    Shell(String),
    Json(String),
}

impl Form {
    pub fn request(self) -> Result<Request, InvalidRequest> {
        match self {
            Self::Argv(argv) => Ok(Request::argv(argv)),
            Self::Shell(line) => Ok(Request::shell(line)),
            Self::Json(text) => Request::from_json(&text),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Arrival {
    version: String,
    visit: Visit,
    cwd: PathBuf,
    env: Vec<(OsString, OsString)>,
}

#[derive(Serialize, Deserialize)]
enum Said {
    Line(String),
    Done(Answer),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub exit_status: u8,
    /// The [`Report`](crate::Report) of a run.
    pub report: Option<serde_json::Value>,
}

/// Has the toprope outside this jail act, on this process's directory, variables and standard streams.
/// `say` hears each line that is meant for the user.
pub fn visit(visit: Visit, mut say: impl FnMut(&str)) -> Result<Answer, Error> {
    let cwd = std::env::current_dir().map_err(Error::io("find", "the current directory".as_ref()))?;
    let arrival = Arrival { version: env!("CARGO_PKG_VERSION").into(), visit, cwd, env: std::env::vars_os().collect() };
    let hear = |text: String| {
        Ok(match serde_json::from_str(&text)? {
            Said::Line(line) => {
                say(&line);
                None
            }
            Said::Done(answer) => Some(answer),
        })
    };
    let request = serde_json::to_string(&arrival).map_err(std::io::Error::from);
    request.and_then(|request| toprope_sandbox::visit::call(&request, hear)).map_err(Error::NoOuter)
}

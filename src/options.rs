//! The options that several commands share.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::num::NonZeroU16;
use std::path::{Component, Path, PathBuf};

use toprope_gate::nested::Form;
use toprope_gate::policy::origin::OriginPattern;
use toprope_gate::policy::request::{Ids, SIZE_LIMIT, check_breadth};
use toprope_gate::policy::{Boundary, NetworkOverrides, Overrides, secret_name, variable_name};
use toprope_gate::{Mode, Options, Request, read_stream};

use crate::output::Failure;

// Which policy applies. A doc comment here would replace the help of each command.
#[derive(clap::Args)]
pub struct PolicyArgs {
    /// The directory that the agent works in [default: the git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// A further policy: TOML, or a permissions.json
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// What happens where no rule decides: auto, ask, plan or bypass
    #[arg(long)]
    mode: Option<Mode>,
}

impl PolicyArgs {
    pub fn options(&self) -> Options {
        let overrides = Overrides { mode: self.mode, ..Overrides::default() };
        Options { workspace: self.workspace.clone(), policy: self.policy.clone(), overrides, ..Options::default() }
    }
}

// A request's circumstances: who makes it, and what the person who typed the command grants it.
#[derive(clap::Args)]
pub struct GrantArgs {
    #[command(flatten)]
    policy: PolicyArgs,
    /// Let the command read this path
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the command change this path, even if it is protected
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Pass this environment variable in
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    env: Vec<String>,
    /// Let the command connect to this origin, such as https://example.test
    #[arg(long, value_name = "ORIGIN", value_parser = OriginPattern::parse)]
    net: Vec<OriginPattern>,
    /// Let the command use this secret of the policy
    #[arg(long, value_name = "NAME", value_parser = secret_name)]
    secret: Vec<String>,
    /// Let the command connect to this port of the host's loopback
    #[arg(long, value_name = "PORT")]
    host_port: Vec<NonZeroU16>,
    /// Let the command connect to this Unix socket of the host
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// Serve this port of the command's on the host's loopback
    #[arg(long, value_name = "PORT")]
    publish: Vec<NonZeroU16>,
    /// Run under at least this boundary: jail, container or microvm
    #[arg(long, value_name = "NAME")]
    boundary: Option<Boundary>,
    /// Who asks, for rules and grants that are scoped to an actor
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// The agent's session. Its runs share /tmp, loopback and grants
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// The agent's turn, for the audit log and undo
    #[arg(long, value_name = "ID")]
    turn: Option<String>,
    /// The tool call, for the audit log
    #[arg(long, value_name = "ID")]
    call: Option<String>,
}

// A request and its circumstances, as `run` and `check` take them.
#[derive(clap::Args)]
pub struct RequestArgs {
    #[command(flatten)]
    grant: GrantArgs,
    /// A shell line
    #[arg(short = 'c', long, value_name = "LINE", group = "form", allow_hyphen_values = true)]
    command: Option<String>,
    /// A request as JSON; - is standard input
    #[arg(long, value_name = "FILE", group = "form")]
    request: Option<PathBuf>,
    /// A program and its arguments, run with no shell
    #[arg(value_name = "PROGRAM", group = "form", trailing_var_arg = true)]
    argv: Vec<OsString>,
}

impl GrantArgs {
    pub fn options(&self) -> Options {
        let mut options = self.policy.options();
        let Overrides { read, write, env, .. } = &mut options.overrides;
        (*read, *write, *env) = (self.read.clone(), self.write.clone(), self.env.clone());
        options.overrides.boundary.wanted = self.boundary;
        options.overrides.network = NetworkOverrides {
            origins: self.net.clone(),
            secrets: self.secret.clone(),
            host_ports: self.host_port.clone(),
            sockets: self.socket.clone(),
            publish: self.publish.clone(),
        };
        options
    }

    /// Puts the actor and the ids from the options in place of the request's own.
    pub fn stamp(&self, mut request: Request) -> Request {
        let Request { actor, ids, .. } = &mut request;
        let pairs = [
            (actor, &self.actor),
            (&mut ids.session, &self.session),
            (&mut ids.turn, &self.turn),
            (&mut ids.call, &self.call),
        ];
        pairs.into_iter().filter(|(_, given)| given.is_some()).for_each(|(own, given)| own.clone_from(given));
        request
    }

    pub fn actor(&self) -> Option<&str> {
        self.actor.as_deref()
    }

    pub fn ids(&self) -> Ids {
        Ids { session: self.session.clone(), turn: self.turn.clone(), call: self.call.clone() }
    }
}

impl RequestArgs {
    pub fn options(&self) -> Options {
        self.grant.options()
    }

    /// The request, in whichever of its three forms was given.
    pub fn form(&self) -> Result<Form, Failure> {
        match (&self.command, &self.request) {
            (Some(line), _) => Ok(Form::Shell(line.clone())),
            (_, Some(path)) => read_text(path).map(Form::Json),
            _ if self.argv.is_empty() => Err(Failure::Invalid(
                "give a command: `-- PROGRAM ARGS…`, `-c 'SHELL LINE'` or `--request FILE`".into(),
            )),
            _ => Ok(Form::Argv(self.argv.clone())),
        }
    }

    pub fn request(&self) -> Result<Request, Failure> {
        let request = self.form()?.request()?;
        request.validate()?;
        Ok(self.stamp(request))
    }

    pub fn stamp(&self, request: Request) -> Request {
        self.grant.stamp(request)
    }

    /// Whether the program is really a shell line that lacks its `-c`.
    pub fn is_bare_line(&self) -> bool {
        matches!(&self.argv[..], [word] if word.as_encoded_bytes().contains(&b' ') && !Path::new(word).exists())
    }

    pub fn is_structured(&self) -> bool {
        self.request.is_some()
    }
}

/// The text of a file, or of standard input for `-`, within the limits of a request.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    let text = match path == Path::new("-") {
        true => read_stream(io::stdin(), SIZE_LIMIT),
        false => File::open(path).and_then(|file| read_stream(file, SIZE_LIMIT)),
    };
    let text = text.and_then(|text| check_breadth(&text).map(|()| text).map_err(io::Error::other));
    text.map_err(|error| Failure::unreadable(path, error))
}

/// A path from the current directory, with links resolved in as much of its directory as exists.
pub fn typed_path(typed: &Path) -> io::Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in std::path::absolute(typed)?.components() {
        path = path.canonicalize().unwrap_or(path);
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    Ok(path)
}

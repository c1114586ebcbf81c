//! `toprope mcp`: a gateway in front of an MCP server, and a server of toprope's own tools.

mod client;
mod files;
mod json;
mod local;
mod message;
mod pump;
mod relay;
mod remote;
mod serve;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use toprope_gate::mcp::{Guard, Location, Remote};
use toprope_gate::policy::grant::parse_duration;
use toprope_gate::policy::origin::Address;
use toprope_gate::policy::server::{server_name, spelt};

use self::client::Client;
use self::relay::{Relay, Upstream};
use crate::call::INSIDE;
use crate::options::GrantArgs;
use crate::output::{Failure, Outcome, say};

/// They start a server, and say nothing of which.
const RUNNERS: [&str; 12] =
    ["npx", "pnpx", "bunx", "uvx", "uv", "pipx", "run", "node", "deno", "bun", "python", "python3"];

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[group(skip)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The name that the host knows the server by, for rules and [servers.NAME] [default: from the command or URL]
    #[arg(long, value_parser = server_name)]
    name: Option<String>,
    /// Front the server at this URL
    #[arg(long, conflicts_with = "server")]
    url: Option<String>,
    /// Cancel a request that has had no answer or progress for this long [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    grant: GrantArgs,
    /// The server's program and arguments
    #[arg(last = true)]
    server: Vec<OsString>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Offer the policy's typed tools, a contained shell and file tools to an MCP client
    Serve(Box<serve::Args>),
    #[command(hide = true)]
    File(files::Args),
}

pub fn main(args: Args) -> Outcome {
    if toprope_gate::nested::is_inside() && !matches!(args.command, Some(Command::File(_))) {
        let Some((program, arguments)) = args.server.split_first() else { return Err(Failure::Invalid(INSIDE.into())) };
        // A server's entry in a project's settings can set any variable.
        if !toprope_gate::nested::is_surely_inside() {
            let why =
                "TOPROPE_SANDBOX is set, but no sandbox of toprope's answers, so the server is not started; unset it";
            return Err(Failure::Invalid(why.into()));
        }
        say("this is already a sandbox, so the server runs in it with no gateway of its own");
        let error = std::process::Command::new(program).args(arguments).exec();
        return Err(Failure::Invalid(format!("cannot start {}: {error}", program.display())));
    }
    let location = match (args.command, args.url) {
        (Some(Command::Serve(args)), _) => return serve::main(*args),
        (Some(Command::File(args)), _) => return files::main(args),
        (None, Some(url)) => Location::Url(url.trim().to_owned()),
        (None, None) if !args.server.is_empty() => Location::Program(args.server),
        (None, None) => return Err(Failure::Invalid("give a server: `-- PROGRAM ARGS…` or `--url URL`".into())),
    };
    let name = args.name.unwrap_or_else(|| default_name(&location));
    let mut options = args.grant.options();
    options.overrides.limits.timeout = args.timeout;
    let (guard, mut gate, ticket) = Guard::open(options, &name, &location, args.grant.actor().map(str::to_owned))?;
    let (pump, postbox) = pump::Pump::new()?;
    let client = Client::new(guard.gate(), &name, args.grant.ids(), postbox.clone());
    let upstream = match location {
        Location::Program(_) => Upstream::Local(local::Local::start(gate, ticket)?),
        Location::Url(_) => Upstream::Remote(remote::Http::new(Remote::connect(&mut gate, ticket)?, postbox).into()),
    };
    Ok(Relay::new(guard, upstream, client).run(pump).into())
}

fn default_name(location: &Location) -> String {
    let name = match location {
        Location::Url(url) => Address::parse(url).ok().map(|address| address.origin.host().to_string()),
        Location::Program(argv) => {
            let names = argv.iter().filter_map(|word| Path::new(word).file_name()?.to_str()?.split(['@', '.']).next());
            names.into_iter().find(|name| !name.starts_with('-') && !RUNNERS.contains(name)).map(str::to_owned)
        }
    };
    name.and_then(|name| server_name(&spelt(&name)).ok()).unwrap_or_else(|| "server".into())
}

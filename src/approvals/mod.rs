//! `toprope approvals`, `approve` and `deny`: requests that came when nobody could be asked.

mod watch;

use std::io;
use std::process::ExitCode;

use toprope_gate::approval::{self, Answer, Duration, Pending};
use toprope_gate::{Error, held, user_dirs};

use crate::output::{Outcome, print, print_json};

#[derive(clap::Args)]
#[command(mut_arg("wait", |wait| wait.requires("watch")))]
pub struct ListArgs {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Stay, and answer asks as they come
    #[arg(long, conflicts_with = "json")]
    watch: bool,
    #[command(flatten)]
    patience: Patience,
}

// A doc comment here would replace the command's own help.
#[derive(clap::Args)]
pub struct Patience {
    /// How long an ask waits for your answer before it is refused [default: 90s]
    #[arg(long, value_name = "DURATION", value_parser = wait)]
    wait: Option<std::time::Duration>,
}

impl Patience {
    /// The default ends before agents' usual two minutes for a command do.
    pub fn wait(&self) -> std::time::Duration {
        self.wait.unwrap_or(std::time::Duration::from_secs(90))
    }
}

fn wait(text: &str) -> Result<std::time::Duration, &'static str> {
    let wait = humantime::parse_duration(text).ok().filter(|wait| (1..=86_400).contains(&wait.as_secs()));
    wait.ok_or("give a time from 1s to 24h")
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The id that the refusal or `toprope approvals` gave
    id: String,
    /// Allow the like for the rest of the request's session
    #[arg(long, conflicts_with = "always")]
    session: bool,
    /// Allow the like in this workspace until it is revoked
    #[arg(long)]
    always: bool,
}

#[derive(clap::Args)]
pub struct DenyArgs {
    /// The id that the refusal or `toprope approvals` gave
    id: String,
}

fn show(heading: &str, request: &Pending) -> io::Result<()> {
    let lines = request.question.lines();
    lines
        .iter()
        .enumerate()
        .try_for_each(|(at, line)| print(format_args!("{}{line}", if at == 0 { heading } else { "" })))
}

pub fn list(args: ListArgs) -> Outcome {
    let state = user_dirs()?.state;
    if args.watch {
        return watch::main(&state, args.patience.wait());
    }
    let mut waiting = approval::pending(&state)?;
    waiting.extend(approval::waiting(&state).into_iter().map(|live| live.request));
    let changes = held::waiting(&state)?;
    if waiting.is_empty() && changes.is_empty() && !args.json {
        print("No request is waiting.")?;
    }
    for request in &waiting {
        if args.json { print_json(request) } else { show(&format!("{}  ", request.id), request) }?;
    }
    changes.iter().try_for_each(|changes| crate::held::list(changes, args.json))?;
    Ok(ExitCode::SUCCESS)
}

pub fn approve(args: ApproveArgs) -> Outcome {
    let state = user_dirs()?.state;
    let (duration, heading) = match (args.session, args.always) {
        (true, _) => (Duration::Session, "Approved for its session. "),
        (_, true) => (Duration::Always, "Approved until revoked. "),
        _ => (Duration::Once, "Approved for one retry. "),
    };
    if let Some(changes) = held::find(&state, &args.id)? {
        return match duration {
            Duration::Once => crate::held::approve(changes),
            _ => Err(Error::OnlyOnce("a held change is approved for its exact content").into()),
        };
    }
    let (request, heading) = match approval::answer_waiting(&state, &args.id, Answer::Allow(duration))? {
        Some(request) => (request, "Approved, and its run goes on. "),
        None => (approval::approve(&state, &args.id, duration)?, heading),
    };
    show(heading, &request)?;
    for permit in request.question.permits().into_iter().flatten().filter(|_| duration != Duration::Once) {
        print(format_args!("  Granted: {permit}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn deny(args: DenyArgs) -> Outcome {
    let state = user_dirs()?.state;
    if let Some(changes) = held::find(&state, &args.id)? {
        return crate::held::deny(changes);
    }
    let live = approval::answer_waiting(&state, &args.id, Answer::Deny)?;
    show("Denied. ", &live.map_or_else(|| approval::deny(&state, &args.id), Ok)?)?;
    Ok(ExitCode::SUCCESS)
}

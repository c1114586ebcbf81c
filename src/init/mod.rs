//! `toprope init`: puts an agent's tools through toprope's hook, or takes them off it.

mod change;
mod offers;
mod servers;
mod survey;

use std::path::PathBuf;
use std::process::ExitCode;

use toprope_gate::hooked::unfit_as_hook;
use toprope_gate::{Error, Gate, Options, user_dirs};

use crate::hosts::{Host, Scope, gemini, read_optional};
use crate::output::{Failure, Outcome, print};
use change::Change;

#[derive(clap::Args)]
pub struct Args {
    /// The agents [default: those that are installed]
    #[arg(value_name = "HOST")]
    hosts: Vec<Host>,
    /// Take the hooks out again
    #[arg(long)]
    remove: bool,
    /// Use the administrator's settings in /etc, which a workspace cannot switch off
    #[arg(long)]
    managed: bool,
    /// Accept all that is offered for this project
    #[arg(long, short, conflicts_with_all = ["remove", "managed"])]
    yes: bool,
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
}

pub fn main(args: Args) -> Outcome {
    if toprope_gate::nested::is_inside() {
        return Err(Failure::Invalid(
            "nothing inside a sandbox can change hooks; do it in a terminal of your own".into(),
        ));
    }
    let home = user_dirs()?.home;
    let scope = if args.managed { Scope::Managed } else { Scope::User(&home) };
    let is_there = |host: &Host| args.remove || find_program(host.name()).is_some() || host.config_dir(&home).is_dir();
    let named = |host: &Host| if args.hosts.is_empty() { is_there(host) } else { args.hosts.contains(host) };
    let hosts: Vec<_> = Host::ALL.into_iter().filter(named).collect();
    if hosts.is_empty() {
        return Err(Failure::Invalid("no agent was found; name one: claude, codex, gemini or opencode".into()));
    }
    let binary = binary()?;
    let gate = match Gate::open(Options::default()) {
        _ if args.remove => None,
        Err(Error::TooWide(_) | Error::Workspace { .. }) => None,
        gate => Some(gate?),
    };
    if !args.remove
        && let Some(why) = unfit_as_hook(&binary, gate.as_ref(), args.managed)?
    {
        return Err(Failure::Invalid(format!("{} cannot serve as a hook: {why}", binary.display())));
    }

    // All is worked out first, so that one unreadable file leaves every other as it was.
    let (mut changes, mut covered) = (Vec::new(), Vec::new());
    for host in &hosts {
        if !args.managed && !args.remove && host.would_repeat(&binary)? {
            print(format_args!("{} has the administrator's hooks, so it needs none of yours.", host.title()))?;
            covered.push(*host);
        }
        let wanted = !args.remove && !covered.contains(host);
        for piece in host.pieces(scope, &binary) {
            let old = read_optional(&piece.path)?;
            changes.extend(Change::between(&piece.path, old.clone(), piece.edit(old.as_deref(), wanted)?));
        }
    }
    changes.iter().try_for_each(Change::show)?;
    if !args.dry_run {
        changes.iter().try_for_each(|change| change.make(args.managed))?;
    }
    let titles = hosts.iter().map(|host| host.title()).collect::<Vec<_>>().join(", ");
    print(match (args.remove, changes.is_empty(), args.dry_run) {
        (true, true, _) => "No hooks of toprope's were found.".into(),
        (_, false, true) => "Nothing was changed, as this is a dry run.".into(),
        (true, false, false) => "The hooks are removed. Policy, the journal and the log are kept.".into(),
        (false, true, _) => format!("Already set up: {titles}."),
        (false, false, false) => format!("Set up: {titles}."),
    })?;
    if args.remove {
        if !args.managed {
            let gate = Gate::open(Options::default()).ok();
            servers::remove(&hosts, &home, gate.as_ref().map(|gate| gate.policy().workspace()), args.dry_run)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    if !args.managed {
        let workspace = gate.as_ref().map(|gate| gate.policy().workspace());
        servers::offer(&hosts, &user_dirs()?, workspace, &binary, (args.yes, args.dry_run))?;
    }
    if let Some(mut gate) = gate.filter(|_| !args.managed) {
        offers::make(&mut gate, args.yes, args.dry_run)?;
    }
    print("")?;
    print("Still to do:")?;
    for step in hosts.iter().filter_map(|host| next_step(*host, args.managed || covered.contains(host))) {
        print(format_args!("  - {step}"))?;
    }
    if hosts.contains(&Host::Gemini)
        && let Some(step) = std::env::current_dir().ok().and_then(|dir| gemini::stranded_login(&dir, &home))
    {
        print(format_args!("  - {}", toprope_gate::escaped(&step)))?;
    }
    print("  - Restart any agent that is running. `toprope doctor` then says whether each hook is in force.")?;
    Ok(ExitCode::SUCCESS)
}

fn next_step(host: Host, managed: bool) -> Option<&'static str> {
    match host {
        Host::Claude => {
            Some("If Claude Code's own sandbox is on, turn it off with /sandbox: toprope's cannot start inside it.")
        }
        Host::Codex if !managed => {
            Some("In Codex, run /hooks and trust toprope's. Until then Codex skips them, and says nothing.")
        }
        Host::Gemini => Some(
            "Gemini CLI runs hooks only in a folder that you trust. It asks about edits unless its mode is auto_edit.",
        ),
        _ => None,
    }
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    let search = std::env::var_os("PATH")?;
    std::env::split_paths(&search).map(|dir| dir.join(name)).find(|path| path.is_absolute() && path.is_file())
}

/// This program, by its name on the search path if it has one, since a package manager keeps that name.
pub fn binary() -> Result<PathBuf, Failure> {
    let own = std::env::current_exe()?;
    Ok(find_program("toprope").filter(|found| found.canonicalize().is_ok_and(|real| real == own)).unwrap_or(own))
}

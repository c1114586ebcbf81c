//! `toprope doctor`: says what holds on this machine.

mod apparmor;
mod boundaries;
mod hooks;

use std::process::ExitCode;

use crate::output::{Outcome, print, print_json};
use boundaries::Boundaries;
use hooks::Hooks;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print an AppArmor profile that lets this program, and no other, use namespaces
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
    #[arg(long, hide = true, exclusive = true)]
    probe: Option<String>,
}

pub fn main(args: Args) -> Outcome {
    if let Some(targets) = args.probe {
        print(toprope_gate::doctor::probe::run(&targets).map_err(std::io::Error::from)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let program = std::env::current_exe()?;
    if args.apparmor_profile {
        apparmor::profile(&program)?.iter().try_for_each(print)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (boundaries, hooks) = (Boundaries::survey(&program)?, Hooks::survey()?);
    if args.json {
        print_json(&serde_json::json!({"version": 1, "boundaries": boundaries, "hooks": hooks}))?;
    } else {
        boundaries.print().and_then(|()| hooks.print())?;
    }
    Ok(ExitCode::from(u8::from(!boundaries.are_sound() || !hooks.are_sound())))
}

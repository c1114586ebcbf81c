//! `toprope doctor`: says what holds on this machine.

mod hooks;

use std::process::ExitCode;

use crate::output::{Outcome, print_json};
use hooks::Hooks;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Outcome {
    let hooks = Hooks::survey()?;
    if args.json { print_json(&serde_json::json!({"hooks": hooks})) } else { hooks.print() }?;
    Ok(ExitCode::from(u8::from(!hooks.are_sound())))
}

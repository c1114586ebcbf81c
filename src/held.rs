//! `toprope approvals`, `approve` and `deny`, for changes to protected files that a run held.

use std::io;
use std::process::ExitCode;

use serde_json::json;
use toprope_gate::approval::Terminal;
use toprope_gate::held::{Held, Review};
use toprope_gate::{Gate, Options, user_dirs};

use crate::output::{Failure, Outcome, print, print_json};
use crate::undo::diff::print_diff;

fn show(held: &Held, review: &Review) -> io::Result<()> {
    print(format_args!("{}  Changes to protected files in {}, held from:", held.id, held.workspace().display()))?;
    held.command.lines().try_for_each(|line| print(format_args!("  | {line}")))?;
    print_diff(&review.diff, true)?;
    review.concealed.iter().try_for_each(|file| {
        print(format_args!("Some new content of {} is redacted or not shown. Read it in {}", file.path, file.copy))
    })
}

pub fn list(held: &Held, as_json: bool) -> Result<(), Failure> {
    let review = held.review()?;
    if as_json {
        return Ok(print_json(&json!({
            "id": held.id,
            "heldAt": held.held_at,
            "session": held.session,
            "workspace": held.workspace().to_string_lossy(),
            "request": held.command,
            "held": review,
        }))?);
    }
    show(held, &review)?;
    Ok(review.obstacle.iter().try_for_each(|obstacle| print(format_args!("Out of date: {obstacle}")))?)
}

pub fn approve(held: Held) -> Outcome {
    held.check()?;
    let gate = Gate::open(Options::at(held.workspace().to_owned()))?;
    show(&held, &held.review()?)?;
    if let Some(mut terminal) = Terminal::open()
        && !terminal.confirm("Apply these changes?")?
    {
        print("Not applied. They are still held.")?;
        return Ok(ExitCode::from(126));
    }
    print(format_args!("Applied. `toprope undo {}` takes it back.", held.approve(&gate)?))?;
    Ok(ExitCode::SUCCESS)
}

pub fn deny(held: Held) -> Outcome {
    let id = held.id.clone();
    held.deny(&user_dirs()?.state)?;
    print(format_args!("Denied. The changes held as {id} are dropped."))?;
    Ok(ExitCode::SUCCESS)
}

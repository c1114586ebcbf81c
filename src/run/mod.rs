//! `toprope run`: judges a command, and runs it contained.

mod limits;
mod nested;
mod report_file;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use rustix::process::Signal;
use toprope_gate::approval::anyone;
use toprope_gate::policy::request::Attempt;
use toprope_gate::{Ending, Execution, Gate, Joining, Refusal, Report, Request};

use crate::options::RequestArgs;
use crate::output::{Outcome, say};
use crate::undo::diff::print_diff;
use crate::undo::verify::{say_failure, with_checks};
use report_file::ReportFile;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    request: RequestArgs,
    /// Run on a throwaway view, and show what would change
    #[arg(long)]
    dry_run: bool,
    /// Hold the run to this contract of the policy, and roll it back if it fails
    #[arg(long, value_name = "NAME", conflicts_with = "dry_run")]
    verify: Option<String>,
    /// Write the outcome to this file as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    limits: limits::Args,
}

pub fn main(args: Args) -> Outcome {
    let mut options = args.request.options();
    options.overrides.limits = args.limits.into();
    options.overrides.dry_run = args.dry_run;
    if toprope_gate::nested::is_inside() {
        return nested::main(&args, options);
    }
    // A contract needs the journal, which sees nothing of an uncontained command.
    let wanted = &mut options.overrides.boundary.wanted;
    *wanted = args.verify.as_ref().map(|_| toprope_gate::policy::Boundary::Jail).max(*wanted);
    let mut request = args.request.request()?;
    let file = args.report.as_deref().map(ReportFile::prepare).transpose()?;
    let mut gate = Gate::open(options)?;
    if args.request.is_structured() {
        request.attempt = Attempt::Guarded;
    }
    if !args.dry_run && (request.idempotency_key.is_some() || gate.policy().typed_tool(request.tool_name()).is_some()) {
        let output = crate::call::perform(&mut gate, request, args.verify.as_deref(), true);
        file.into_iter().for_each(|file| match &output {
            Ok(output) => file.write(&output.report),
            Err(refusal) => file.write(&Report::refused(refusal, false)),
        });
        return Ok(output?.exit_status.into());
    }
    let terms = args.verify.map(|name| gate.contract(&name)).transpose()?;
    let actor = request.actor.clone();
    // What outlives a verified run could change files after the verdict.
    let joining = if terms.is_some() { Joining::Briefly } else { Joining::Fully };
    let execution = Execution { foreground: true, dry_run: args.dry_run, joining, ..Execution::default() };
    let mut report = match execute(&mut gate, request, execution) {
        Ok(report) => report,
        Err(refusal) => {
            file.into_iter().for_each(|file| file.write(&Report::refused(&refusal, args.dry_run)));
            return Err(refusal.into());
        }
    };
    if let Ending::Limited { .. } = report.ending {
        // The command was cut off, perhaps in the middle of a line.
        let _ = std::io::stderr().write_all(b"\n");
    }
    report.lines().iter().for_each(say);
    if let Some(terms) = &terms {
        with_checks(actor, |checks| gate.verify_run(terms, &mut report, checks));
        report.verification.iter().for_each(|verification| say_failure(&gate, verification));
    }
    file.into_iter().for_each(|file| file.write(&report));
    match &report.diff {
        Some(diff) if diff.is_empty() => say("dry run: no file would change"),
        Some(diff) => print_diff(diff, true)?,
        None => {}
    }
    if report.interrupted {
        // A shell leaves a loop only if its job died of the interrupt.
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::INT);
    }
    Ok(ExitCode::from(report.exit_status))
}

/// The one path, as the command line takes it.
fn execute(gate: &mut Gate, request: Request, execution: Execution) -> Result<Report, Refusal> {
    let mut person = anyone(&gate.policy().dirs().state);
    let ticket = gate.authorize(request, person.as_deref_mut().map(|person| person as _))?;
    gate.execute(ticket, execution, &mut |refusal| say(refusal))
}

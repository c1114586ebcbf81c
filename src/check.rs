//! `toprope check`: decides, and never executes.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::process::ExitCode;

use serde::Serialize;
use toprope_gate::policy::request::SIZE_LIMIT;
use toprope_gate::{Decision, Gate, Request, Verdict};

use crate::options::RequestArgs;
use crate::output::{Failure, Outcome, diagnose, print, print_json};

#[derive(clap::Args)]
pub struct Args {
    /// Print the decision as JSON
    #[arg(long)]
    json: bool,
    /// Read one JSON request a line, and answer each with one JSON line
    #[arg(long, group = "form")]
    batch: bool,
    #[command(flatten)]
    request: RequestArgs,
}

pub fn main(args: Args) -> Outcome {
    // It would be judged as one unknown program, and so allowed.
    if args.request.is_bare_line() {
        return Err(Failure::Invalid("no program has that name; to check a shell line, put -c before it".into()));
    }
    let gate = Gate::open(args.request.options())?;
    gate.policy().warnings().iter().for_each(diagnose);
    if args.batch {
        batch(gate, &args.request)?;
        return Ok(ExitCode::SUCCESS);
    }
    let decision = gate.decide(&args.request.request()?);
    if args.json { print_json(&decision) } else { explain(&decision) }?;
    Ok(ExitCode::from([0, 3, 4][decision.verdict as usize]))
}

fn explain(decision: &Decision) -> io::Result<()> {
    print(format_args!("{}: {}", decision.verdict, decision.reason))?;
    let source = decision.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
    print(format_args!("  rule: {}{source}", decision.rule))?;
    decision.approvals.iter().try_for_each(|approval| print(format_args!("  needs approval: {approval}")))?;
    let denied = decision.effects.iter().filter(|effect| effect.verdict == Verdict::Deny);
    denied.skip(1).try_for_each(|effect| print(format_args!("  also denied: {} [{}]", effect.target, effect.rule)))?;
    decision.remedy.iter().try_for_each(|remedy| print(format_args!("  to allow it: {remedy}")))?;
    decision.ignored.iter().try_for_each(|field| print(format_args!("  ignored: {field}")))
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    decision: Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

fn batch(mut gate: Gate, args: &RequestArgs) -> io::Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, io::stdin().lock());
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let (mut line, mut answer) = (Vec::new(), Vec::new());
    let mut broken = None;
    loop {
        // The caller may wait for an answer before it sends more, and the policy may change meanwhile.
        let waits = !input.buffer().contains(&b'\n');
        if waits {
            output.flush()?;
        }
        line.clear();
        if input.by_ref().take(SIZE_LIMIT as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return output.flush();
        }
        if waits {
            broken = gate.refresh().err().map(|error| error.to_string());
        }
        let request = match str::from_utf8(&line) {
            _ if line.len() > SIZE_LIMIT => Err("invalid request: it is larger than 16 MiB".to_owned()),
            Ok(text) => Request::from_json(text).map_err(|error| error.to_string()),
            Err(_) => Err("invalid request: it is not UTF-8 text".to_owned()),
        };
        let reply = match broken.clone().map_or(request, Err) {
            Ok(request) => Answer { decision: gate.decide(&args.stamp(request)), error: None },
            Err(error) => {
                let error = toprope_secrets::redact(&error).into_owned();
                Answer { decision: Decision::invalid(gate.policy().mode(), error.clone()), error: Some(error) }
            }
        };
        answer.clear();
        serde_json::to_writer(&mut answer, &reply)?;
        answer.push(b'\n');
        output.write_all(&answer)?;
        if line.len() > SIZE_LIMIT && !line.ends_with(b"\n") {
            // The line may never end, so its answer goes first.
            output.flush()?;
            input.skip_until(b'\n')?;
        }
    }
}

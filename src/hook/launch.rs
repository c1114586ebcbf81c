//! `toprope launch`: what a hook puts in place of a shell line. It runs the line of a ticket, and nothing else.
//!
//! Agents let it out of their own sandboxes, and a model can type it. So it takes no option that grants anything.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;

use toprope_gate::hooked::{StoredTicket, take_directory};
use toprope_gate::policy::quoted;
use toprope_gate::{Ending, Execution, escaped, user_dirs};

use super::{NO_OPTIONS, names_option};
use crate::output::{Outcome, say};

/// A longer line is not repeated in the launcher's arguments, where it is only for show.
const MOST_SHOWN: usize = 16 << 10;
const LONGEST_PATH: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// Print the directory that the ticket's shell ended in
    #[arg(long, conflicts_with = "line")]
    directory: bool,
    ticket: String,
    /// The ticket's shell line, for the person who watches
    #[arg(last = true)]
    line: Option<String>,
}

/// The shell line that runs a ticket. With `moves`, the agent's shell then follows to where the line ended.
pub fn command(binary: &Path, ticket: &str, line: &str, moves: bool) -> String {
    let launcher = quoted([&binary.to_string_lossy(), "launch"]);
    let mut command = format!("{launcher} {ticket}");
    if line.len() <= MOST_SHOWN && line.split(['\n', '\t']).all(|part| escaped(part) == part) {
        // Codex recognises no command that has a backslash outside quotes.
        command += &format!(" -- '{}'", line.replace('\'', r#"'"'"'"#));
    }
    if moves {
        command += &format!(" && builtin cd -- \"$({launcher} --directory {ticket})\"");
    }
    command
}

/// Whether a line might change its shell's directory.
pub fn may_move(line: &str) -> bool {
    line.split(|c: char| !c.is_alphanumeric()).any(|word| matches!(word, "cd" | "pushd" | "popd" | "source"))
}

/// The line that a model means when it copies a launcher's command from earlier in the conversation.
pub fn imitated(binary: &Path, line: &str) -> Option<String> {
    let rest = line.strip_prefix(&quoted([&binary.to_string_lossy(), "launch"]))?;
    let [_, dashes, meant] = <[String; 3]>::try_from(shlex::split(rest)?).ok()?;
    (dashes == "--").then_some(meant)
}

pub fn main(args: Args) -> Outcome {
    let state = user_dirs()?.state;
    if args.directory {
        let dir = take_directory(&state, &args.ticket)?.unwrap_or_else(|| ".".into());
        io::stdout().write_all(dir.as_os_str().as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let stored = StoredTicket::claim(&state, &args.ticket, args.line.as_deref())?;
    let channel = stored.setting().reports_directory.then(UnixStream::pair).transpose()?;
    let (mut gate, ticket) = stored.present()?;
    let mut execution = Execution { foreground: true, ..Execution::default() };
    if let Some((ours, theirs)) = &channel {
        ours.shutdown(Shutdown::Write)?;
        execution.streams[0] = theirs.as_fd();
    }
    let report = gate.execute(ticket, execution, &mut |refusal| say(refusal))?;
    if let Ending::Limited { .. } = report.ending {
        // The command was cut off, perhaps in the middle of a line.
        let _ = io::stderr().write_all(b"\n");
    }
    let lines = report.lines();
    lines.iter().for_each(say);
    if report.refusals.iter().map(ToString::to_string).chain(lines).any(|line| names_option(&line)) {
        say(NO_OPTIONS);
    }
    if let Some((ours, _)) = channel.filter(|_| report.exit_status == 0) {
        let mut reported = Vec::new();
        ours.set_nonblocking(true)?;
        // It ends with an error, since the other end is still open.
        let _ = ours.take(LONGEST_PATH).read_to_end(&mut reported);
        if let Some(dir) = reported.strip_suffix(b"\n") {
            gate.keep_directory(&args.ticket, Path::new(OsStr::from_bytes(dir))).unwrap_or_else(say);
        }
    }
    Ok(ExitCode::from(report.exit_status))
}

//! The gate in an agent loop of your own: `cargo run --example agent_loop -- 'ls' 'git push'`.
//!
//! Each argument stands for a shell line that a model proposed. What is printed is what the model would be told.

use std::error::Error;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;

use toprope_gate::approval::{Approver, Terminal};
use toprope_gate::{Execution, Gate, Options, Request};

fn main() -> Result<(), Box<dyn Error>> {
    let (mut gate, mut person) = (Gate::open(Options::default())?, Terminal::open());
    for line in std::env::args().skip(1) {
        let told = shell_tool(&mut gate, &line, person.as_mut().map(|person| person as _))?;
        told.lines().for_each(|line| println!("{}", toprope_gate::escaped(line)));
    }
    Ok(())
}

/// Judges a line, asks `person` if need be, and runs it contained. A refusal is an answer for the model, and no error.
fn shell_tool(gate: &mut Gate, line: &str, person: Option<&mut dyn Approver>) -> std::io::Result<String> {
    let mut request = Request::shell(line);
    request.actor = Some("my-agent".into());
    let (input, mut output) = (File::open("/dev/null")?, tempfile::tempfile()?);
    let execution = Execution { streams: [input.as_fd(), output.as_fd(), output.as_fd()], ..Execution::default() };

    let mut notes = Vec::new();
    let ticket = gate.authorize(request, person);
    match ticket.and_then(|ticket| gate.execute(ticket, execution, &mut |refusal| notes.push(refusal.to_string()))) {
        Ok(report) => notes.extend(report.lines().into_iter().chain([format!("exit status {}", report.exit_status)])),
        Err(refusal) => notes.extend(refusal.lines()),
    }
    let mut printed = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut printed)?;
    Ok(toprope_secrets::redact(&String::from_utf8_lossy(&printed)).into_owned() + &notes.join("\n"))
}

#[test]
fn the_model_hears_of_work_and_of_refusals() -> Result<(), Box<dyn Error>> {
    let root = tempfile::tempdir()?;
    let [workspace, home, config, state] = ["app", "home", "config", "state"].map(|name| root.path().join(name));
    [&workspace, &home].into_iter().try_for_each(std::fs::create_dir)?;
    let dirs = Some(toprope_gate::policy::grant::UserDirs { home, config, state });
    let mut gate = Gate::open(Options { workspace: Some(workspace.clone()), dirs, ..Options::default() })?;

    assert_eq!(shell_tool(&mut gate, "echo hi | tee made", None)?, "hi\nexit status 0");
    assert!(workspace.join("made").exists());
    assert!(shell_tool(&mut gate, "touch ~/made", None)?.contains("toprope approve"));
    Ok(())
}

//! `toprope agent`: a whole agent in the jail.

mod furniture;
mod model;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use toprope_gate::nested::{self, Visit};
use toprope_gate::sandbox::Refusal;
use toprope_gate::{Agent, Gate, Hooks, Options};

use crate::hosts::Host;
use crate::output::{Failure, Outcome, say};
use furniture::Furniture;
use model::Model;

#[derive(clap::Args)]
pub struct Args {
    /// The directory that the agent works in [default: the git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// claude, codex, gemini or opencode, and then its own arguments
    #[arg(value_name = "HOST", required = true, trailing_var_arg = true)]
    argv: Vec<OsString>,
}

pub fn main(Args { workspace, mut argv }: Args) -> Outcome {
    let Some(host) = Host::ALL.into_iter().find(|host| argv[0] == host.name()) else {
        let name = argv[0].to_string_lossy();
        return Err(Failure::Invalid(format!(
            "`{name}` is no agent that toprope knows; use claude, codex, gemini or opencode"
        )));
    };
    if nested::is_inside() {
        return Err(Failure::Invalid(
            "an agent cannot be started inside a sandbox; do it in a terminal of your own".into(),
        ));
    }
    let mut gate = Gate::open(Options::at(workspace))?;
    let (home, workspace) = (gate.policy().dirs().home.clone(), gate.policy().workspace().to_owned());
    let cwd = Some(std::env::current_dir()?).filter(|cwd| cwd.starts_with(&workspace)).unwrap_or(workspace.clone());
    let binary = std::env::current_exe()?;
    let furniture = Furniture { host, home: &home, cwd: &cwd, binary: &binary }.fixtures()?;
    let Model { origins, keys, passed, mut variables } = Model::of(host, &home)?;
    match host {
        Host::Codex => without_codex_sandbox(&mut argv),
        // A workspace's `.env` could otherwise lead it to other settings.
        Host::Gemini => variables.extend(parent(&host.config_dir(&home)).map(|dir| ("GEMINI_CLI_HOME".into(), dir))),
        Host::Claude | Host::Opencode => {}
    }
    let fixtures = |env: &std::collections::BTreeMap<OsString, OsString>| {
        let placeholder = env.get(OsStr::new("ANTHROPIC_API_KEY")).and_then(|key| key.to_str());
        let account = (host == Host::Claude).then(|| furniture::claude_account(&home, placeholder)).flatten();
        furniture.iter().cloned().chain(account).collect()
    };
    let hooks = Hooks {
        program: binary.clone(),
        accepts: Box::new(move |arguments| match arguments {
            [command, name] if command == "hook" => name == host.name(),
            [command, ..] => command == "launch",
            [] => false,
        }),
        variables: vec![
            ("TOPROPE_AGENT_WORKSPACE".into(), workspace.into()),
            ("CLAUDE_PROJECT_DIR".into(), cwd.clone().into()),
            ("GEMINI_PROJECT_DIR".into(), cwd.clone().into()),
            // The hook reads Claude Code's own rules from its arguments, which are among this process's.
            ("CLAUDE_PID".into(), std::process::id().to_string().into()),
        ],
    };
    let agent = Agent { argv, origins, keys, passed, variables, fixtures: &fixtures, hooks };
    let report = gate.lodge(agent, &mut |_| ())?;
    // Agents shrug off their refused errands, which stay in the log. A line in their interface would garble it.
    let cause =
        |refusal: &Refusal| say(format_args!("refused to {} {}: {}", refusal.action, refusal.target, refusal.reason));
    report.refusals.iter().filter(|_| report.exit_status != 0 && !report.interrupted).for_each(cause);
    report.lines().iter().for_each(say);
    Ok(ExitCode::from(report.exit_status))
}

/// Has the toprope outside serve this process's hook call or launch. Every agent takes a failure for a refusal.
pub fn forward() -> Outcome {
    let answer = nested::visit(Visit::Hook(std::env::args_os().skip(1).collect()), |line| say(line))?;
    Ok(ExitCode::from(answer.exit_status))
}

fn parent(dir: &Path) -> Option<String> {
    dir.parent()?.to_str().map(Into::into)
}

/// Its sandbox cannot nest. One that was asked to be read-only stays so, as a mode of toprope's.
fn without_codex_sandbox(argv: &mut Vec<OsString>) {
    const OFF: &str = "danger-full-access";
    let options = argv.iter().position(|word| word == "--").unwrap_or(argv.len());
    for at in 1..options {
        if argv[at] == "workspace-write" && (argv[at - 1] == "-s" || argv[at - 1] == "--sandbox") {
            argv[at] = OFF.into();
        } else if argv[at] == "--sandbox=workspace-write" || argv[at] == "--full-auto" {
            argv[at] = format!("--sandbox={OFF}").into();
        }
    }
    argv.splice(1..1, ["-c".into(), format!("sandbox_mode={OFF}").into()]);
}

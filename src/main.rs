//! The command line. Each command is a thin front end to the gate, and decides nothing itself.

mod agent;
mod approvals;
mod audit;
mod call;
mod check;
mod doctor;
mod export;
mod grants;
mod guest;
mod held;
mod hook;
mod hosts;
mod init;
mod log;
mod manual;
mod mcp;
mod options;
mod output;
mod policy;
mod replay;
mod run;
mod secret;
mod session;
mod skill;
mod suggest;
mod trust;
mod ui;
mod undo;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Decides, contains and records what AI agents run on your machine
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Put Claude Code, Codex, Gemini CLI or opencode under toprope
    Init(init::Args),
    /// Say what is in force on this machine, and what is not
    Doctor(doctor::Args),
    /// Judge one event of an agent; `init` makes the agent call this
    Hook(hook::Args),
    /// Run the command of a ticket that `hook` issued
    Launch(hook::launch::Args),
    /// Judge a command, and run it contained
    Run(Box<run::Args>),
    /// Decide a request without running it: exit 0 for allow, 3 for ask, 4 for deny
    Check(Box<check::Args>),
    /// Run a whole agent in the jail, for unattended work
    Agent(agent::Args),
    /// End a session: its background processes, its loopback and its /tmp
    Session(session::Args),
    /// Run a typed tool of the policy, or list them
    Call(Box<call::Args>),
    /// Put a gateway in front of an MCP server, or serve toprope's own tools
    Mcp(Box<mcp::Args>),
    /// Show what a run, a turn or a session changed
    Diff(undo::diff::Args),
    /// Take back what a run, a turn or a session changed
    Undo(undo::revert::Args),
    /// Hold a run, a turn or a session to a contract, and roll it back if it fails
    Verify(undo::verify::Args),
    /// Show what was decided and run, and why
    Log(Box<log::Args>),
    /// Check, sign, export or prune the audit log
    Audit(audit::Args),
    /// List the requests and held changes that wait for an approval
    Approvals(approvals::ListArgs),
    /// Approve a waiting request, so that its retry passes, or apply held changes
    Approve(approvals::ApproveArgs),
    /// Turn a waiting request down, or drop held changes
    Deny(approvals::DenyArgs),
    /// Serve a page with the inbox, sessions, diffs, undo and grants
    Ui(ui::Args),
    /// List or revoke what was granted at prompts
    Grants(grants::Args),
    /// Show, test or import policy
    Policy(policy::Args),
    /// Store, list or remove the values of secrets
    Secret(secret::Args),
    /// Inspect, install, verify and run skills
    Skill(Box<skill::Args>),
    /// Prepare the guest of the microVM boundary
    Guest(guest::Args),
    /// Accept the workspace's toprope.toml as it is now
    Trust(trust::Args),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Print the man page, or write them all to a directory
    Man(manual::ManArgs),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Init(args) => init::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Hook(_) | Command::Launch(_) if toprope_gate::nested::is_inside() => agent::forward(),
        Command::Hook(args) => hook::main(args),
        Command::Launch(args) => hook::launch::main(args),
        Command::Run(args) => run::main(*args),
        Command::Check(args) => check::main(*args),
        Command::Agent(args) => agent::main(args),
        Command::Session(args) => session::main(args),
        Command::Call(args) => call::main(*args),
        Command::Mcp(args) => mcp::main(*args),
        Command::Diff(args) => undo::diff::main(args),
        Command::Undo(args) => undo::revert::main(args),
        Command::Verify(args) => undo::verify::main(args),
        Command::Log(args) => log::main(*args),
        Command::Audit(args) => audit::main(args),
        Command::Approvals(args) => approvals::list(args),
        Command::Approve(args) => approvals::approve(args),
        Command::Deny(args) => approvals::deny(args),
        Command::Ui(args) => ui::main(args),
        Command::Grants(args) => grants::main(args),
        Command::Policy(args) => policy::main(args),
        Command::Secret(args) => secret::main(args),
        Command::Skill(args) => skill::main(*args),
        Command::Guest(args) => guest::main(args),
        Command::Trust(args) => trust::main(args),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    };
    outcome.unwrap_or_else(output::Failure::report)
}

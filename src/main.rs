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

/// The end of a help text.
macro_rules! examples {
    ($($arguments:literal),+) => { concat!("Examples:" $(, "\n  toprope ", $arguments)+) };
}

/// Decides, contains and records what AI agents run on your machine
#[derive(Parser)]
#[command(version, after_help = examples!("init", "run -- cargo test", "undo --turn", "log"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Put Claude Code, Codex, Gemini CLI or opencode under toprope
    #[command(after_help = examples!("init", "init claude --remove"))]
    Init(init::Args),
    /// Say what is in force on this machine, and what is not
    #[command(after_help = examples!("doctor --json"))]
    Doctor(doctor::Args),
    /// Judge one event of an agent; `init` makes the agent call this
    #[command(after_help = examples!("hook claude"))]
    Hook(hook::Args),
    /// Run the command of a ticket that `hook` issued
    Launch(hook::launch::Args),
    /// Judge a command, and run it contained
    #[command(after_help = examples!("run -- cargo test", "run --dry-run -c 'make clean'", "run --net https://pkg.example.test --timeout 5m -- ./fetch.sh"))]
    Run(Box<run::Args>),
    /// Decide a request without running it: exit 0 for allow, 3 for ask, 4 for deny
    #[command(after_help = examples!("check -c 'make && git push'", "check --json --request request.json"))]
    Check(Box<check::Args>),
    /// Run a whole agent in the jail, for unattended work
    #[command(after_help = examples!("agent claude -p 'Fix the failing test'"))]
    Agent(agent::Args),
    /// End a session: its background processes, its loopback and its /tmp
    #[command(after_help = examples!("session end ID"))]
    Session(session::Args),
    /// Run a typed tool of the policy, or list them
    #[command(after_help = examples!("call release version=2.4.0 --key release-2.4.0"))]
    Call(Box<call::Args>),
    /// Put a gateway in front of an MCP server, or serve toprope's own tools
    #[command(after_help = examples!("mcp --name files -- npx -y @modelcontextprotocol/server-filesystem .", "mcp serve"))]
    Mcp(Box<mcp::Args>),
    /// Show what a run, a turn or a session changed
    #[command(after_help = examples!("diff", "diff --turn"))]
    Diff(undo::diff::Args),
    /// Take back what a run, a turn or a session changed
    #[command(after_help = examples!("undo", "undo --turn"))]
    Undo(undo::revert::Args),
    /// Hold a run, a turn or a session to a contract, and roll it back if it fails
    #[command(after_help = examples!("verify tests"))]
    Verify(undo::verify::Args),
    /// Show what was decided and run, and why
    #[command(after_help = examples!("log --verdict deny", "log --session ID --json"))]
    Log(Box<log::Args>),
    /// Check, sign, export or prune the audit log
    #[command(after_help = examples!("audit verify"))]
    Audit(audit::Args),
    /// List the requests and held changes that wait for an approval
    #[command(after_help = examples!("approvals --watch"))]
    Approvals(approvals::ListArgs),
    /// Approve a waiting request, so that its retry passes, or apply held changes
    #[command(after_help = examples!("approve ID"))]
    Approve(approvals::ApproveArgs),
    /// Turn a waiting request down, or drop held changes
    #[command(after_help = examples!("deny ID"))]
    Deny(approvals::DenyArgs),
    /// Serve a page with the inbox, sessions, diffs, undo and grants
    #[command(after_help = examples!("ui --open"))]
    Ui(ui::Args),
    /// List or revoke what was granted at prompts
    #[command(after_help = examples!("grants list", "grants revoke ID"))]
    Grants(grants::Args),
    /// Show, test or import policy
    #[command(after_help = examples!("policy show", "policy suggest"))]
    Policy(policy::Args),
    /// Store, list or remove the values of secrets
    #[command(after_help = examples!("secret set tracker"))]
    Secret(secret::Args),
    /// Inspect, install, verify and run skills
    #[command(after_help = examples!("skill inspect ./changelog", "skill add OWNER/REPO", "skill verify"))]
    Skill(Box<skill::Args>),
    /// Prepare the guest of the microVM boundary
    #[command(after_help = examples!("guest prepare"))]
    Guest(guest::Args),
    /// Accept the workspace's toprope.toml as it is now
    #[command(after_help = examples!("trust"))]
    Trust(trust::Args),
    /// Print a shell's completion script
    #[command(after_help = examples!("completions bash"))]
    Completions(manual::CompletionsArgs),
    /// Print the man page, or write them all to a directory
    #[command(after_help = examples!("man share/man/man1"))]
    Man(manual::ManArgs),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Init(args) => apart(init::main, args),
        Command::Doctor(args) => apart(doctor::main, args),
        Command::Hook(_) | Command::Launch(_) if toprope_gate::nested::is_inside() => agent::forward(),
        Command::Hook(args) => apart(hook::main, args),
        Command::Launch(args) => apart(hook::launch::main, args),
        Command::Run(args) => apart(run::main, *args),
        Command::Check(args) => apart(check::main, *args),
        Command::Agent(args) => apart(agent::main, args),
        Command::Session(args) => apart(session::main, args),
        Command::Call(args) => apart(call::main, *args),
        Command::Mcp(args) => apart(mcp::main, *args),
        Command::Diff(args) => apart(undo::diff::main, args),
        Command::Undo(args) => apart(undo::revert::main, args),
        Command::Verify(args) => apart(undo::verify::main, args),
        Command::Log(args) => apart(log::main, *args),
        Command::Audit(args) => apart(audit::main, args),
        Command::Approvals(args) => apart(approvals::list, args),
        Command::Approve(args) => apart(approvals::approve, args),
        Command::Deny(args) => apart(approvals::deny, args),
        Command::Ui(args) => apart(ui::main, args),
        Command::Grants(args) => apart(grants::main, args),
        Command::Policy(args) => apart(policy::main, args),
        Command::Secret(args) => apart(secret::main, args),
        Command::Skill(args) => apart(skill::main, *args),
        Command::Guest(args) => apart(guest::main, args),
        Command::Trust(args) => apart(trust::main, args),
        Command::Completions(args) => apart(manual::completions, args),
        Command::Man(args) => apart(manual::man, args),
    };
    outcome.unwrap_or_else(output::Failure::report)
}

/// Merged into `main`, the commands would share one large stack frame, and each start would touch all its pages.
#[inline(never)]
fn apart<A>(command: impl FnOnce(A) -> output::Outcome, args: A) -> output::Outcome {
    command(args)
}

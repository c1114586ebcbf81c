//! Decisions a second through `toprope check --batch`. Commands are only decided, and never run.
//!
//! `cargo bench --bench decide [-- FILE]`, where each line of FILE is a JSON object with a `command`.

use std::error::Error;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use toprope_gate::policy::grant::UserDirs;
use toprope_gate::{Gate, Options, Request};

type Outcome<T> = Result<T, Box<dyn Error>>;

const REQUESTS: usize = 50_000;
const TARGET_RATE: f64 = 50_000.0;
const TARGET_SLOWDOWN: f64 = 2.0;

const MIX: [&str; 16] = [
    "git status",
    "git diff --stat HEAD~1",
    "git add -A && git commit -m 'Fix the parser'",
    "git push origin main",
    "cargo test --lib 2>&1 | tail -n 20",
    "cd web && npm run check 2>&1 | grep -E '(error|warning)' | head",
    "python3 -m pytest tests/test_io.py -x -q",
    "grep -rn 'fn parse' src | head -20",
    "nl -ba src/main.rs | sed -n '20,60p'",
    "sed -i 's/old/new/' src/lib.rs",
    "find . -name '*.rs' -not -path './target/*'",
    "ls -la src",
    "cat <<'EOF' > check.py\nimport sys\nprint(sys.version)\nEOF",
    "rm check.py",
    "for f in src/*.rs; do wc -l \"$f\"; done",
    "gh pr view --json title,state",
];

/// A policy with rules of every kind, many of them about the programs that the commands use.
fn policy(count: usize) -> String {
    let rule = |n: usize| match n % 10 {
        0 | 1 => format!("Bash(git task{n}:*)"),
        2 => format!("Bash(npm run task{n}:*)"),
        3 => format!("bash:cargo task{n}*"),
        4 | 5 => format!("Bash(tool{n} --force *)"),
        6 => format!("Read(./private{n}/**)"),
        7 => format!("Edit(./src/generated{n}/*.rs)"),
        8 => format!("WebFetch(domain:host{n}.example.test)"),
        _ => format!("mcp__server{n}__drop_*"),
    };
    let list = |kind: usize| json!((kind..count).step_by(3).map(rule).collect::<Vec<_>>());
    format!("[rules]\nallow = {}\nask = {}\ndeny = {}\n", list(0), list(1), list(2))
}

fn batch(root: &Path, options: &[&str], output: Stdio) -> Outcome<(Duration, Vec<u8>)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_toprope"));
    command.args(["check", "--batch"]).args(options).current_dir(root.join("home/app"));
    command.env("HOME", root.join("home")).env_remove("XDG_CONFIG_HOME").env_remove("XDG_STATE_HOME");
    let start = Instant::now();
    let done = command.stdin(File::open(root.join("requests"))?).stdout(output).output()?;
    if !done.status.success() {
        return Err(String::from_utf8_lossy(&done.stderr).into());
    }
    Ok((start.elapsed(), done.stdout))
}

fn cold_decision(root: &Path) -> Outcome<Duration> {
    let home = root.join("home");
    let dirs = UserDirs { config: home.join(".config/toprope"), state: home.join(".local/state/toprope"), home };
    let options = Options { workspace: Some(dirs.home.join("app")), dirs: Some(dirs), ..Options::default() };
    let start = Instant::now();
    std::hint::black_box(Gate::open(options)?.decide(&Request::argv(["true"])));
    Ok(start.elapsed())
}

fn main() -> Outcome<()> {
    let scratch = tempfile::tempdir()?;
    let root = &scratch.path().canonicalize()?;
    let workspace = root.join("home/app");
    fs::create_dir_all(workspace.join("src"))?;
    for name in ["main.rs", "lib.rs"] {
        fs::write(workspace.join("src").join(name), "")?;
    }
    let file = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let mut commands: Vec<String> = MIX.map(Into::into).into();
    if let Some(file) = &file {
        let command = |line: &str| -> Outcome<String> {
            let entry: Value = serde_json::from_str(line)?;
            Ok(entry["command"]
                .as_str()
                .ok_or("a line has no command")?
                .replace("/workspace", &workspace.to_string_lossy()))
        };
        commands = fs::read_to_string(file)?.lines().map(command).collect::<Outcome<_>>()?;
    }
    let write_requests = |count| {
        let lines =
            commands.iter().cycle().take(count).map(|line| json!({"capability": "process.run", "command": line}));
        fs::write(root.join("requests"), lines.map(|request| format!("{request}\n")).collect::<String>())
    };

    println!("opening a gate and deciding `true`, the first time: {:.0?}", cold_decision(root)?);
    write_requests(1)?;
    let mut times = (0..201).map(|_| Ok(batch(root, &[], Stdio::null())?.0)).collect::<Outcome<Vec<_>>>()?;
    println!("a whole `check` process: {:.2?}", times.select_nth_unstable(100).1);
    if file.is_some() {
        write_requests(commands.len())?;
        for mode in ["auto", "ask", "plan"] {
            let answers = String::from_utf8(batch(root, &["--mode", mode], Stdio::piped())?.1)?;
            let allowed = answers.lines().filter(|answer| answer.starts_with(r#"{"verdict":"allow""#)).count();
            println!(
                "mode {mode:<4}: {:.1}% of {} allowed",
                100.0 * allowed as f64 / commands.len() as f64,
                commands.len()
            );
        }
    }
    write_requests(REQUESTS)?;
    let mut rates = Vec::new();
    for rules in [0, 10, 1000, 10_000] {
        fs::write(root.join("policy.toml"), policy(rules))?;
        let mut best = Duration::MAX;
        for _ in 0..5 {
            best = best.min(batch(root, &["--policy", "../../policy.toml"], Stdio::null())?.0);
        }
        let rate = REQUESTS as f64 / best.as_secs_f64();
        println!("{rules:>4} rules: {rate:>7.0} decisions a second");
        rates.push(rate);
    }
    let slowdown = rates[1] / rates[2];
    let met = rates[1] >= TARGET_RATE && slowdown <= TARGET_SLOWDOWN;
    println!("1,000 rules take {slowdown:.2} times as long as 10");
    println!(
        "targets ({TARGET_RATE} a second with 10 rules, {TARGET_SLOWDOWN} times): {}",
        if met { "met" } else { "missed" }
    );
    Ok(())
}

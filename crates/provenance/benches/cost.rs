//! What the ledger costs in a repository of 50,000 commits and 5,000 tags: `cargo bench -p toprope-provenance`.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use toprope_git::Repository;
use toprope_provenance::{Kind, Ledger};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const COMMITS: u32 = 50_000;

fn sh(dir: &Path, script: &str) -> Result<()> {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(dir).env("GIT_CONFIG_GLOBAL", "/dev/null");
    command.envs([("GIT_AUTHOR_NAME", "t"), ("GIT_COMMITTER_NAME", "t"), ("EMAIL", "t@example.test")]);
    if command.status()?.success() { Ok(()) } else { Err(format!("failed: {script}").into()) }
}

/// Input for `git fast-import`. `.envrc` changes every 1,000 commits.
fn history() -> Result<String> {
    let mut stream = String::new();
    for number in 0..COMMITS {
        let date = 1_500_000_000 + number * 3600;
        let path = if number % 1000 == 0 { ".envrc".to_owned() } else { format!("file{}", number % 50) };
        writeln!(stream, "commit refs/heads/main\ncommitter t <t@example.test> {date} +0000\ndata 0")?;
        writeln!(stream, "M 644 inline {path}\ndata 5\n{number:05}")?;
        if number % 10 == 0 {
            writeln!(stream, "reset refs/tags/v{number}\nfrom refs/heads/main")?;
        }
    }
    Ok(stream)
}

fn timed<T>(action: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (action(), start.elapsed())
}

fn report(name: &str, times: usize, mut measure: impl FnMut() -> Result<Duration>) -> Result<()> {
    let mut times = (0..times).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    times.sort();
    println!("{name:<48}{:>10.3} ms", times[times.len() / 2].as_secs_f64() * 1e3);
    Ok(())
}

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let dir = &scratch.path().canonicalize()?;
    let state = &dir.join("state");
    std::fs::write(dir.join("stream"), history()?)?;
    sh(dir, "git init -q -b main; git fast-import --quiet < stream; git gc -q; git reset -q --hard")?;
    let repository = Repository::at(dir).ok_or("no repository")?;

    let run = |script: &str| {
        let mut ledger = Ledger::open(state)?;
        let (opened, before) = timed(|| ledger.before_ref_change(&repository.git_dir));
        sh(dir, script)?;
        let (closed, after) = timed(|| ledger.finish());
        Ok(opened.and(closed).map(|()| before + after)?)
    };
    let ask = |path: &str, bytes: &str, expected: bool| {
        let mut ledger = Ledger::open(state)?;
        let (answer, time) = timed(|| ledger.vouches(&repository, Path::new(path), Kind::File, bytes.as_bytes()));
        if answer == expected { Ok(time) } else { Err(format!("wrong answer for {bytes} at {path}").into()) }
    };
    report("open", 101, || Ok(timed(|| Ledger::open(state)).1))?;
    report("commit", 21, || run("git commit -q --allow-empty -m new"))?;
    report("amend", 5, || {
        // A reflog counts in seconds, so within one the last run's entries look like this one's.
        std::thread::sleep(Duration::from_millis(1100));
        run("git commit -q --allow-empty --amend -m $$")
    })?;
    report("vouch for the current version", 1, || ask(".envrc", "49000", true))?;
    report("vouch for it again", 21, || ask(".envrc", "49000", true))?;
    report("vouch for the first version", 1, || ask(".envrc", "00000", true))?;
    report("refuse new bytes", 21, || ask(".envrc", "other", false))?;
    report("refuse another path's bytes (the whole history)", 1, || ask(".mcp.json", "49000", false))?;
    sh(dir, "seq 500 | sed 's|.*|create refs/remotes/origin/& HEAD|' | git update-ref --stdin")?;
    report("commit, with 500 loose refs as well", 21, || run("git commit -q --allow-empty -m new"))
}

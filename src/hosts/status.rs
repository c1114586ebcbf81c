//! Whether each agent's hooks are really in force here, and what it still does uncontained.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::settings::is_ours;
use super::{Host, Scope, read_optional, read_settings};
use crate::init::{binary, find_program};
use crate::output::Failure;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    NotInstalled,
    NotSetUp,
    NotInForce,
    InForce,
}

#[derive(Serialize)]
pub struct Status {
    #[serde(skip)]
    host: Host,
    agent: &'static str,
    pub state: State,
    /// The administrator's settings hold the hooks.
    managed: bool,
    /// Each with its remedy.
    problems: Vec<String>,
    uncontained: Vec<&'static str>,
}

/// The status of each agent, for one that is started in `dir`.
pub fn survey(home: &Path, dir: &Path) -> Result<Vec<Status>, Failure> {
    let binary = binary()?;
    Ok(Host::ALL.map(|host| Status::of(host, home, dir, &binary)).into())
}

impl Status {
    fn of(host: Host, home: &Path, dir: &Path, binary: &Path) -> Self {
        let mut status = Self {
            host,
            agent: host.name(),
            state: State::NotInstalled,
            managed: false,
            problems: Vec::new(),
            uncontained: Vec::new(),
        };
        if let Err(failure) = status.examine(home, dir, binary) {
            status.problems.extend(failure.lines());
        }
        if !status.problems.is_empty() {
            status.state = State::NotInForce;
        }
        status.uncontained = match status.state {
            State::NotInstalled => Vec::new(),
            State::InForce => uncontained(host),
            _ => vec!["everything that it runs"],
        };
        status
    }

    fn examine(&mut self, home: &Path, dir: &Path, binary: &Path) -> Result<(), Failure> {
        let (host, name) = (self.host, self.agent);
        let mut found = None;
        for (scope, option) in [(Scope::Managed, " --managed"), (Scope::User(home), "")] {
            let (mut present, mut stale) = (false, Vec::new());
            for piece in host.pieces(scope, binary) {
                let old = read_optional(&piece.path)?;
                present |= piece.edit(old.as_deref(), false)? != old;
                stale.extend((piece.edit(old.as_deref(), true)? != old).then_some(piece.path));
            }
            if present && option.is_empty() && host.would_repeat(binary)? {
                self.problems.push(format!("your own hooks repeat the administrator's; run `toprope init {name}`"));
            }
            found = found.or(present.then_some((option, stale)));
        }
        let Some((option, stale)) = found else {
            self.state = if find_program(name).is_some() { State::NotSetUp } else { State::NotInstalled };
            return Ok(());
        };
        (self.state, self.managed) = (State::InForce, !option.is_empty());
        self.problems.extend(
            stale.iter().map(|path| {
                format!("{} does not match this toprope; run `toprope init {name}{option}`", path.display())
            }),
        );
        match host {
            Host::Claude => self.examine_claude(home, dir),
            Host::Codex => self.examine_codex(home, dir),
            Host::Gemini => self.examine_gemini(home, dir),
            Host::Opencode => {
                let is_pure = std::env::var_os("OPENCODE_PURE").is_some_and(|value| value == "1" || value == "true");
                self.problems.extend(is_pure.then(|| "OPENCODE_PURE turns plugins off; unset it".into()));
                Ok(())
            }
        }
    }

    /// Notes a problem if the first of `files` that sets `key` gives it this value.
    fn object_to(&mut self, files: &[PathBuf], key: &str, value: bool, what: &str) -> Result<(), Failure> {
        for file in files {
            if let Some(set) = read_settings::<Value>(file)?.pointer(key) {
                let key = key[1..].replace('/', ".");
                self.problems
                    .extend((*set == value).then(|| format!("`{key}` in {} {what}; remove it", file.display())));
                break;
            }
        }
        Ok(())
    }

    fn examine_claude(&mut self, home: &Path, dir: &Path) -> Result<(), Failure> {
        let files = [
            self.host.managed_dir().join("managed-settings.json"),
            dir.join(".claude/settings.local.json"),
            dir.join(".claude/settings.json"),
            self.host.config_dir(home).join("settings.json"),
        ];
        self.object_to(if self.managed { &files[..1] } else { &files }, "/disableAllHooks", true, "turns hooks off")?;
        if !self.managed {
            self.object_to(&files[..1], "/allowManagedHooksOnly", true, "turns your hooks off")?;
            let is_on = |value: &str| ["1", "true", "yes", "on"].contains(&value.trim().to_lowercase().as_str());
            for name in super::claude::HOOKLESS {
                let mut set = std::env::var(name).ok().map(|value| (value, "the environment".to_owned()));
                for file in files.iter().rev() {
                    let value = read_settings::<Value>(file)?["env"][name].clone();
                    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    set = (!value.is_null()).then(|| (text, file.display().to_string())).or(set);
                }
                let on = set.filter(|(value, _)| is_on(value));
                self.problems.extend(on.map(|(_, place)| format!("{name} in {place} turns hooks off; remove it")));
            }
        }
        self.object_to(&files, "/sandbox/enabled", true, "starts a sandbox in which no command can be launched")
    }

    fn examine_gemini(&mut self, home: &Path, dir: &Path) -> Result<(), Failure> {
        let dirs = [self.host.managed_dir().to_owned(), dir.join(".gemini"), self.host.config_dir(home)];
        let files = dirs.each_ref().map(|dir| dir.join("settings.json"));
        self.object_to(&files, "/hooksConfig/enabled", false, "turns hooks off")?;
        self.object_to(&files, "/advanced/ignoreLocalEnv", false, "lets a project's .env run code outside the jail")?;
        let trusted = read_settings::<BTreeMap<PathBuf, String>>(&dirs[2].join("trustedFolders.json"))?;
        let holds = |(path, level): &(&PathBuf, &String)| {
            dir.starts_with(path.parent().filter(|_| *level == "TRUST_PARENT").unwrap_or(path))
        };
        let is_trusted = match std::env::var_os("GEMINI_CLI_TRUST_WORKSPACE") {
            Some(value) => value == "true",
            None if read_settings::<Value>(&files[2])?["security"]["folderTrust"]["enabled"] == false => true,
            // In a map of paths, the deepest comes last.
            None => trusted.iter().rfind(holds).is_some_and(|(_, level)| level != "DO_NOT_TRUST"),
        };
        if !is_trusted {
            self.problems.push("it runs no hooks here until you trust this folder in Gemini CLI".into());
        }
        let own = super::gemini::hook_name(&dirs[0]);
        let is_the_hook = |name: &str| own.as_ref().map_or_else(|| is_ours(name), |own| own.as_str() == name);
        for file in &files {
            let settings = read_settings::<Value>(file)?;
            let mut disabled = settings["hooksConfig"]["disabled"].as_array().into_iter().flatten();
            if disabled.any(|name| name.as_str().is_some_and(is_the_hook)) {
                self.problems.push(format!("`hooksConfig.disabled` in {} names the hook; remove it", file.display()));
            }
        }
        Ok(())
    }

    /// Only Codex can say whether it trusts a hook.
    fn examine_codex(&mut self, home: &Path, dir: &Path) -> Result<(), Failure> {
        // A program in the workspace may be an agent's work.
        let program = find_program("codex").filter(|program| home.starts_with(dir) || !program.starts_with(dir));
        let Some(listed) = program.and_then(|program| codex_hooks(&program, dir)) else {
            self.problems.push("Codex did not say whether it trusts the hooks; put `codex` on PATH".into());
            return Ok(());
        };
        let all = listed["data"][0]["hooks"].as_array().into_iter().flatten();
        let ours: Vec<_> = all.filter(|hook| hook["command"].as_str().is_some_and(is_ours)).collect();
        let runs = |hook: &Value| {
            hook["enabled"] != false && (hook["trustStatus"] == "trusted" || hook["trustStatus"] == "managed")
        };
        let is_covered =
            |hook: &&Value| ours.iter().any(|other| other["eventName"] == hook["eventName"] && runs(other));
        if ours.is_empty() {
            self.problems
                .push("Codex loads no hooks here; look for `hooks = false` under [features] in config.toml".into());
        } else if !ours.iter().all(is_covered) {
            self.problems.push("Codex skips the hooks; in Codex, run /hooks and trust toprope's".into());
        }
        Ok(())
    }

    /// Not yet escaped.
    pub fn lines(&self) -> Vec<String> {
        let state = match self.state {
            State::NotInstalled => "not installed".into(),
            State::NotSetUp => format!("not set up; run `toprope init {}`", self.agent),
            State::NotInForce => "NOT in force".into(),
            State::InForce if self.managed => "in force, from the administrator's settings".into(),
            State::InForce => "in force".into(),
        };
        let mut lines = vec![format!("{}: {state}", self.host.title())];
        lines.extend(self.problems.iter().map(|problem| format!("  {problem}")));
        lines.extend(self.uncontained.iter().map(|what| format!("  Uncontained: {what}")));
        lines
    }
}

fn uncontained(host: Host) -> Vec<&'static str> {
    let own = match host {
        Host::Claude => "the inline commands of skills and slash commands",
        Host::Codex => "its web search, which no hook hears of",
        Host::Gemini => "the inline commands of custom commands",
        Host::Opencode => "its formatters, language servers and the inline commands of custom commands",
    };
    vec![
        "its file and web tools, which are judged first",
        "its other hooks and plugins",
        "MCP servers that are not wrapped",
        own,
    ]
}

/// The result of `hooks/list` from `codex app-server`.
fn codex_hooks(program: &Path, dir: &Path) -> Option<Value> {
    let mut command = Command::new(program);
    let mut child =
        command.arg("app-server").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take())?;
    let client = json!({"clientInfo": {"name": "toprope", "version": env!("CARGO_PKG_VERSION")}});
    let messages = [
        json!({"id": 1, "method": "initialize", "params": client}),
        json!({"method": "initialized"}),
        json!({"id": 2, "method": "hooks/list", "params": {"cwds": [dir.to_string_lossy()]}}),
    ];
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        sender.send(lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok()).find(|reply| reply["id"] == 2))
    });
    let sent = messages.iter().try_for_each(|message| writeln!(input, "{message}"));
    let reply = sent.ok().and_then(|()| receiver.recv_timeout(PATIENCE).ok()?);
    // The server behind the npm wrapper ends with its input.
    drop(input);
    let _ = child.kill().and_then(|()| child.wait());
    reply?.get_mut("result").map(Value::take)
}

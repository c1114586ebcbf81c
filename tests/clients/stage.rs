//! A real client and a scripted model, in a network namespace that holds nothing else.

#![allow(dead_code, reason = "each test uses its own part")]

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::common::{Outcome, Place, Run, Running, World, fetched};

/// Where the model listens. Each stage has a loopback of its own.
pub const PORT: u16 = 8787;
pub const MODEL_KEY: &str = "FAKE-MODEL-KEY-1";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

/// Makes a module of tests, one for each client, from a function of the same name: `for_each_client!(works);`.
#[macro_export]
macro_rules! for_each_client {
    ($test:ident) => {
        $crate::for_each_client!($test: claude Claude, codex Codex, gemini Gemini, opencode Opencode);
    };
    ($test:ident: $($name:ident $client:ident),+) => {
        mod $test {
            $(#[test] fn $name() { super::$test($crate::stage::Client::$client) })+
        }
    };
}

/// Steps of a script, in each client's own words.
impl Client {
    pub fn name(self) -> &'static str {
        ["claude", "codex", "gemini", "opencode"][self as usize]
    }

    pub fn shell(self, line: &str) -> Value {
        match self {
            Self::Claude => call("Bash", json!({"command": line, "description": "d"})),
            Self::Codex => call("exec_command", json!({"cmd": line, "yield_time_ms": 30_000})),
            Self::Gemini => call("run_shell_command", json!({"command": line, "description": "d"})),
            Self::Opencode => call("bash", json!({"command": line, "description": "d"})),
        }
    }

    /// Makes a file of one line.
    pub fn write(self, path: &str, line: &str) -> Value {
        let content = format!("{line}\n");
        match self {
            Self::Claude => call("Write", json!({"file_path": path, "content": content})),
            Self::Codex => {
                call("apply_patch", format!("*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\n").into())
            }
            Self::Gemini => call("write_file", json!({"file_path": path, "content": content})),
            Self::Opencode => call("write", json!({"filePath": path, "content": content})),
        }
    }

    /// Replaces one line of a file, which some clients must have read first.
    pub fn edit(self, path: &str, old: &str, new: &str) -> Value {
        let change = json!({"file_path": path, "old_string": old, "new_string": new});
        match self {
            Self::Claude => call("Edit", change),
            Self::Codex => {
                let patch = format!("*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n");
                call("apply_patch", patch.into())
            }
            Self::Gemini => {
                call("replace", json!({"file_path": path, "instruction": "i", "old_string": old, "new_string": new}))
            }
            Self::Opencode => call("edit", json!({"filePath": path, "oldString": old, "newString": new})),
        }
    }

    pub fn read(self, path: &str) -> Value {
        match self {
            Self::Claude => call("Read", json!({"file_path": path})),
            Self::Codex => self.shell(&format!("cat {path}")),
            Self::Gemini => call("read_file", json!({"file_path": path})),
            Self::Opencode => call("read", json!({"filePath": path})),
        }
    }

    /// The arguments of one turn with nobody at the keyboard.
    pub fn headless(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["-p", "go", "--permission-mode", "default"],
            Self::Codex => &["exec", "-s", "workspace-write", "--dangerously-bypass-hook-trust", "go"],
            // In its default mode, a headless Gemini CLI has no tool that writes.
            Self::Gemini => &["-p", "go", "-m", "gemini-2.5-flash", "--approval-mode", "auto_edit"],
            Self::Opencode => &["run", "go"],
        }
    }
}

pub fn call(name: &str, input: Value) -> Value {
    json!({"name": name, "input": input})
}

/// The step that ends a turn.
pub fn say(text: &str) -> Value {
    json!({"text": text})
}

pub struct Stage {
    model: Running,
    /// The model's files.
    pub dir: PathBuf,
    pub client: Client,
    /// Its workspace is a repository, and the client is on its search path, set up for the model.
    pub world: World,
}

impl Stage {
    pub fn new(client: Client) -> Self {
        let mut world = World::with_repository(Place::Home);
        world.install(fetched(&format!("clients/{}", client.name())), world.home.join(".npm-global"));
        world.search.push(".npm-global/bin");
        let url = format!("http://127.0.0.1:{PORT}/v1");
        let settings = match client {
            Client::Claude => None,
            Client::Codex => {
                let provider = format!("name = 'mock'\nbase_url = '{url}'\nenv_key = 'OPENAI_API_KEY'\n");
                let model = "model = 'gpt-5.5'\nmodel_provider = 'mock'";
                Some((".codex/config.toml", format!("{model}\n[model_providers.mock]\n{provider}")))
            }
            Client::Gemini => Some((
                ".gemini/settings.json",
                json!({"security": {"auth": {"selectedType": "gemini-api-key"}}}).to_string(),
            )),
            Client::Opencode => {
                let options = json!({"baseURL": url, "apiKey": "{env:OPENAI_API_KEY}"});
                let mock = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}});
                let settings = json!({"model": "mock/m", "provider": {"mock": mock}});
                Some((".config/opencode/opencode.json", settings.to_string()))
            }
        };
        settings.into_iter().for_each(|(path, text)| drop(world.write(world.home.join(path), text)));

        let dir = world.root.join("model");
        world.write(dir.join("model.js"), include_str!("model.js"));
        let mut command = world.command("unshare");
        let start = format!("ip link set lo up; exec node model.js {PORT}");
        command.args(["--map-current-user", "--keep-caps", "--net", "sh", "-ec", &start]);
        let mut model = command.current_dir(&dir).stdin(Stdio::piped()).start();
        model.expect("ready");
        Self { model, dir, client, world }
    }

    /// A program in the model's network, with the client's variables and no others.
    pub fn command(&self, argv: &[&str]) -> Command {
        let mut command = self.world.command("nsenter");
        command.args(["--user", "--net", "--preserve-credentials", "--target", &self.model.pid().to_string()]);
        let url = format!("http://127.0.0.1:{PORT}");
        let variables: &[(&str, &str)] = match self.client {
            Client::Claude => &[
                ("ANTHROPIC_BASE_URL", &url),
                ("ANTHROPIC_API_KEY", MODEL_KEY),
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ],
            Client::Codex => &[("OPENAI_API_KEY", MODEL_KEY)],
            Client::Gemini => &[
                ("GOOGLE_GEMINI_BASE_URL", &url),
                ("GEMINI_API_KEY", MODEL_KEY),
                ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
            ],
            Client::Opencode => &[
                ("OPENAI_API_KEY", MODEL_KEY),
                ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
                ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
                ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
                ("npm_config_offline", "true"),
            ],
        };
        command.args(argv).envs(variables.iter().copied()).env("SHELL", "/bin/bash");
        command
    }

    /// Gives the model its next steps, and makes it forget what it has heard.
    pub fn script(&self, steps: &[Value]) {
        self.world.write(self.dir.join("script.json"), json!(steps).to_string());
        self.world.write(self.dir.join("heard.jsonl"), "");
    }

    /// Plays one headless turn, and returns what the model was told after each step.
    #[track_caller]
    pub fn turn(&self, steps: &[Value]) -> Vec<String> {
        self.play(&[&[self.client.name()], self.client.headless()].concat(), steps)
    }

    /// The same, with a command line of the test's own.
    #[track_caller]
    pub fn play(&self, argv: &[&str], steps: &[Value]) -> Vec<String> {
        self.script(steps);
        let outcome = self.command(argv).start().patient().finish().ok();
        self.told(steps.iter().filter(|step| step["name"].is_string()).count(), &outcome)
    }

    #[track_caller]
    fn told(&self, calls: usize, outcome: &Outcome) -> Vec<String> {
        let told: Vec<_> = self.log("heard").iter().skip(1).map(|request| request["said"].to_string()).collect();
        assert!(told.len() >= calls, "the turn ended early: {told:#?}\n{outcome}");
        told
    }

    /// `heard`: each request of the client's, with its `said`, `headers` and `tools`. `posted`: any other request.
    pub fn log(&self, name: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.dir.join(format!("{name}.jsonl"))).unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

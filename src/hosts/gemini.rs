//! Gemini CLI.

use std::path::Path;

use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use toprope_gate::Verdict;
use toprope_gate::policy::diagnostic::Source;
use toprope_gate::policy::{AgentLimits, AgentRule, quoted};

use super::settings::{Part, Piece, is_ours};
use super::{Host, OwnPlace, files_in, read_optional, read_settings};
use crate::output::Failure;

pub const SETTINGS: &str = "settings.json";
pub const POLICY: &str = "policies/toprope.toml";
const EVENTS: [&str; 5] = ["BeforeTool", "AfterAgent", "AfterTool", "BeforeAgent", "SessionEnd"];
const SHELL: &str = "run_shell_command";
/// Without it Gemini CLI loads a project's `.env`, which an agent may write, into a process outside the jail.
const IGNORE_ENV: [&str; 2] = ["advanced", "ignoreLocalEnv"];
/// The description of a hook that came with that setting. One that the person had set stays when the hooks go.
const SETS_IGNORE_ENV: &str = "toprope, which also set advanced.ignoreLocalEnv";

pub fn pieces(dir: &Path, managed: bool, binary: &Path) -> Vec<Piece> {
    let launcher = json!(quoted([&binary.to_string_lossy(), "launch"]));
    let rule = format!("\n[[rule]]\ntoolName = \"{SHELL}\"\n");
    let mut policy = format!(
        "# Written by `toprope init`. The launcher runs nothing without a ticket. Plan mode stays as it is.\n{rule}\
         commandPrefix = {launcher}\ndecision = \"allow\"\npriority = 999\nmodes = [\"default\", \"autoEdit\", \"yolo\"]\n"
    );
    if managed {
        // Hooks do not run in an untrusted folder. Then no command runs.
        policy += &format!(
            "{rule}decision = \"deny\"\npriority = 998\ndenyMessage = \"Commands run only through toprope.\"\n"
        );
    }
    let mut hooks = Host::Gemini.hooks(binary, &EVENTS);
    if managed {
        // A workspace can disable any hook whose name it knows.
        let name = hook_name(dir).unwrap_or_else(|| format!("toprope-{}", toprope_gate::random_hex::<8>()));
        for event in EVENTS {
            hooks[event][0]["hooks"][0]["name"] = name.as_str().into();
        }
    }
    let old: Value = read_settings(&dir.join(SETTINGS)).unwrap_or_default();
    let is_marked = own_hook(&old).is_some_and(|hook| hook["description"] == SETS_IGNORE_ENV);
    let flag = Some(IGNORE_ENV).filter(|[table, key]| is_marked || old[table][key] != true);
    if flag.is_some() {
        hooks[EVENTS[0]][0]["hooks"][0]["description"] = SETS_IGNORE_ENV.into();
    }
    let part = Part::Hooks { hooks, switch: managed.then_some("hooksConfig"), flag };
    vec![Piece { path: dir.join(SETTINGS), part }, Piece::whole(dir.join(POLICY), policy)]
}

/// The name that the settings in `dir` give toprope's hooks.
pub fn hook_name(dir: &Path) -> Option<String> {
    let settings: Value = read_settings(&dir.join(SETTINGS)).ok()?;
    own_hook(&settings)?["name"].as_str().map(str::to_owned)
}

fn own_hook(settings: &Value) -> Option<&Value> {
    let groups = settings["hooks"][EVENTS[0]].as_array()?;
    let mut handlers = groups.iter().filter_map(|group| group["hooks"].as_array()).flatten();
    handlers.find(|handler| handler["command"].as_str().is_some_and(is_ours))
}

/// What to tell a person whose login is in the `.env` that Gemini CLI would have loaded in `dir`.
pub fn stranded_login(dir: &Path, home: &Path) -> Option<String> {
    let file =
        dir.ancestors().take_while(|dir| *dir != home).map(|dir| dir.join(".env")).find(|file| file.is_file())?;
    let text = read_optional(&file).ok()??;
    let names = text.lines().filter_map(|line| {
        line.trim_start_matches('\u{feff}')
            .split_once('=')?
            .0
            .split_whitespace()
            .last()
            .filter(|_| !line.trim_start().starts_with('#'))
    });
    let is_login = |name: &&str| {
        ["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"].contains(name)
    };
    let names = names.filter(is_login).collect::<Vec<_>>().join(", ");
    let own = Host::Gemini.config_dir(home).join(".env");
    (!names.is_empty())
        .then(|| format!("Gemini CLI no longer loads {}. Put its {names} in {}.", file.display(), own.display()))
}

#[derive(Deserialize)]
struct Policy {
    #[serde(default)]
    rule: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    tool_name: Value,
    mcp_name: Option<String>,
    command_prefix: Value,
    command_regex: Option<String>,
    args_pattern: Option<String>,
    decision: String,
    priority: f64,
    modes: Option<Vec<String>>,
    subagent: Option<String>,
    interactive: Option<bool>,
}

/// One string, or a list of them.
fn names(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

impl Rule {
    fn verdict(&self) -> Verdict {
        match &*self.decision {
            "allow" => Verdict::Allow,
            "deny" => Verdict::Deny,
            _ => Verdict::Ask,
        }
    }

    /// An event says neither the mode nor who is there, so an allow that depends on them lifts nothing.
    fn is_about_commands(&self) -> bool {
        let in_default = self.modes.as_ref().is_none_or(|modes| modes.iter().any(|mode| mode == "default"));
        let holds = match self.verdict() {
            Verdict::Allow => in_default && self.subagent.is_none() && self.interactive.is_none(),
            _ => self.modes.as_ref().is_none_or(|modes| modes.iter().any(|mode| mode != "plan")),
        };
        let named = self.tool_name.is_null() || names(&self.tool_name).any(|name| name == SHELL || name == "*");
        holds && named && self.mcp_name.is_none()
    }

    /// The part of the rule that matches a command.
    fn matching(&self, command: &str) -> Result<Option<String>, regex_lite::Error> {
        if !self.command_prefix.is_null() {
            let starts = |prefix: &&str| {
                let rest = command.strip_prefix(prefix.trim_end());
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
            };
            return Ok(names(&self.command_prefix).find(starts).map(str::to_owned));
        }
        let (pattern, written) = match (&self.command_regex, &self.args_pattern) {
            (Some(written), _) => (format!("\"command\":\"(?:{written})"), written),
            (None, Some(written)) => (written.clone(), written),
            (None, None) => return Ok(Some(SHELL.into())),
        };
        Ok(Regex::new(&pattern)?.is_match(&json!({"command": command}).to_string()).then(|| written.clone()))
    }
}

/// For each command of the line, the rule with the highest priority, if that one denies or asks.
pub fn rules(dir: &Path, root: &Path, home: &Path, line: &str) -> Result<Vec<AgentRule>, Failure> {
    let mut all = Vec::new();
    for (tier, dir) in [dir, Host::Gemini.managed_dir()].into_iter().enumerate() {
        for path in files_in(&dir.join("policies"), "toml").into_iter().filter(|path| !path.ends_with(POLICY)) {
            let policy: Policy = Source::new(&path, &read_optional(&path)?.unwrap_or_default()).toml()?;
            all.extend(policy.rule.into_iter().map(|rule| (tier, rule, path.clone())));
        }
    }
    for path in [dir, &root.join(".gemini"), Host::Gemini.managed_dir()].map(|dir| dir.join(SETTINGS)) {
        for entry in names(&read_settings::<Value>(&path)?["tools"]["exclude"]) {
            let Some((SHELL | "ShellTool", rest)) = entry.split_once('(') else { continue };
            let command_prefix = rest.trim_end_matches(')').into();
            all.push((2, Rule { command_prefix, decision: "deny".into(), ..Rule::default() }, path.clone()));
        }
    }
    all.retain(|(_, rule, _)| rule.is_about_commands());
    if all.iter().all(|(_, rule, _)| rule.verdict() == Verdict::Allow) {
        return Ok(Vec::new());
    }
    all.sort_by(|(a_tier, a, _), (b_tier, b, _)| {
        b_tier.cmp(a_tier).then(b.priority.total_cmp(&a.priority)).then(b.verdict().cmp(&a.verdict()))
    });
    let mut found = Vec::new();
    for command in AgentLimits::commands(line, home) {
        for (_, rule, path) in &all {
            if let Some(written) = rule.matching(&command).map_err(|error| Failure::unreadable(path, error))? {
                found.push(AgentRule { verdict: rule.verdict(), rule: "Bash".into(), written, source: path.clone() });
                break;
            }
        }
    }
    Ok(found)
}

pub fn own_places(dir: &Path, transcript: Option<&Path>, session: &str) -> Vec<OwnPlace> {
    let mut places = vec![OwnPlace::readable(&dir.join("skills"), "")];
    // The transcript is `tmp/PROJECT/chats/NAME.jsonl`.
    if let Some(name) = transcript.and_then(|path| path.strip_prefix(dir.join("tmp")).ok()?.iter().next()) {
        let project = Path::new("tmp").join(name);
        places.push(OwnPlace::readable(dir, project.join("tool-outputs")));
        places.extend(["memory", "plans"].map(|name| OwnPlace::notes(dir, project.join(name))));
        places.push(OwnPlace::notes(dir, project.join(session.replace(['/', '.'], "")).join("plans")));
    }
    places
}

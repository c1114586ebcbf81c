//! What a package says of itself: its frontmatter, its lists of dependencies, and files that agents act on.

use serde_json::Value;

use super::{Kind, Scan, numbered};
use crate::Package;

const SPECIFIED: [&str; 6] = ["name", "description", "license", "compatibility", "metadata", "allowed-tools"];
const CLAIMS: [&str; 7] = ["allowed-tools", "allowed_tools", "tools", "permissions", "context", "agent", "model"];

const PLUGIN_MANIFESTS: [&str; 2] = [".claude-plugin/plugin.json", ".codex-plugin/plugin.json"];
/// Keys of a plugin's manifest that only describe it.
const DESCRIPTIVE: [&str; 9] =
    ["$schema", "name", "description", "version", "author", "homepage", "repository", "license", "keywords"];
/// Where an agent finds the parts of a plugin that its manifest does not name.
const PLUGIN_PARTS: [&str; 12] = [
    "agents/",
    "bin/",
    "commands/",
    "hooks/",
    "monitors/",
    "output-styles/",
    "skills/",
    "workflows/",
    ".app.json",
    ".lsp.json",
    ".mcp.json",
    "settings.json",
];

/// Files by which a skill brings hooks or servers along.
const SELF_STARTING: [(&str, &str); 4] = [
    ("hooks/hooks.json", "a plugin's hooks"),
    (".mcp.json", "MCP servers for an agent to start"),
    (".claude/settings.json", "an agent's settings, which can hold hooks"),
    (".claude/settings.local.json", "an agent's settings, which can hold hooks"),
];

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

pub(super) fn invoked_by(package: &Package) -> &'static str {
    let is = |key: &str, word: &str| package.frontmatter.fields.get(key).is_some_and(|value| plain(value) == word);
    let codex = package.tree().files().get("agents/openai.yaml").and_then(|file| file.text());
    let is_explicit =
        codex.is_some_and(|text| text.lines().any(|line| line.trim() == "allow_implicit_invocation: false"));
    match (is("disable-model-invocation", "true"), is("user-invocable", "false")) {
        (true, true) => "nobody, in agents that heed its frontmatter",
        (true, false) => "the user only, in agents that heed its frontmatter",
        (false, true) => "the model only, whenever it sees fit",
        (false, false) if is_explicit => "the user, and the model except in Codex",
        (false, false) => "the user, and the model whenever it sees fit",
    }
}

impl Scan<'_> {
    pub(super) fn frontmatter(&mut self, package: &Package) {
        let front = &package.frontmatter;
        for (key, value) in &front.fields {
            let kind = match key.to_lowercase().as_str() {
                _ if value.is_null() => continue,
                "hooks" | "mcpservers" | "mcp-servers" => Kind::RunsUncalled,
                "compatibility" | "dependencies" | "requires" => Kind::Dependency,
                key if CLAIMS.contains(&key) => Kind::Claim,
                _ => continue,
            };
            self.add(kind, front.line_of(key), &format!("{key}: {}", plain(value)));
        }
        let needs = front.fields.get("metadata").and_then(|metadata| metadata.pointer("/openclaw/requires/env"));
        for name in needs.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str) {
            self.variable(name, front.line_of("requires"));
        }

        let others: Vec<_> = front.fields.keys().map(String::as_str).filter(|key| !SPECIFIED.contains(key)).collect();
        if let Some(first) = others.first() {
            self.add(
                Kind::Note,
                front.line_of(first),
                &format!("keys outside the specification: {}", others.join(", ")),
            );
        }
        if front.description.chars().count() > 1024 {
            self.add(Kind::Note, front.line_of("description"), "the description is over 1,024 characters");
        }
        if front.was_repaired {
            self.add(Kind::Note, 1, "a value with a colon lacks its quotes, so some agents skip this skill");
        }
        let dir = package.provenance.path.rsplit('/').next().filter(|dir| !dir.is_empty() && *dir != front.name);
        if let Some(dir) = dir {
            self.add(
                Kind::Note,
                front.line_of("name"),
                &format!("its directory is `{dir}`; it installs under its name"),
            );
        }
    }

    /// A manifest that makes a plugin of the skill alone starts nothing. Whatever else it says counts against it.
    fn plugin(&mut self, text: &str, package: &Package) {
        let is_itself = |value: &Value| matches!(plain(value).as_str(), "." | "./");
        let is_inert = |key: &str, value: &Value| DESCRIPTIVE.contains(&key) || (key == "skills" && is_itself(value));
        let is_part =
            |path: &String| path != "agents/openai.yaml" && PLUGIN_PARTS.iter().any(|part| path.starts_with(part));
        let brings = match serde_json::from_str(text) {
            Ok(Value::Object(keys)) => keys.into_iter().find(|(key, value)| !is_inert(key, value)).map(|(key, _)| key),
            _ => Some("a manifest that cannot be read".into()),
        };
        match brings.or_else(|| package.tree().files().keys().map(|path| path.to_lowercase()).find(is_part)) {
            Some(what) => self.add(Kind::RunsUncalled, 1, &format!("an embedded plugin, with {what}")),
            None => self.add(Kind::Claim, 1, "an embedded plugin, which brings nothing but this skill"),
        }
    }

    pub(super) fn declarations(&mut self, text: &str, package: &Package) {
        let path = self.file.to_lowercase();
        if PLUGIN_MANIFESTS.contains(&path.as_str()) {
            self.plugin(text, package);
        }
        if let Some((_, what)) = SELF_STARTING.iter().find(|(name, _)| path == *name) {
            self.add(Kind::RunsUncalled, 1, what);
        }
        let name = path.rsplit('/').next().unwrap_or_default();
        match name {
            "package.json" => self.npm(text),
            "pyproject.toml" | "cargo.toml" => self.dependency_lists(text),
            "openai.yaml" => self.codex(text),
            _ if (name.starts_with("requirements") && name.ends_with(".txt"))
                || matches!(name, "gemfile" | "go.mod") =>
            {
                let listed = numbered(text, 0).filter(|(line, _)| line.contains(char::is_alphanumeric));
                for (line, number) in listed.filter(|(line, _)| !line.trim_start().starts_with('#')) {
                    self.add(Kind::Dependency, number, line.split(" #").next().unwrap_or(line));
                    self.origins(line, number);
                }
            }
            _ if text.contains("# /// script") => self.dependency_lists(text),
            _ => {}
        }
    }

    fn npm(&mut self, text: &str) {
        let Ok(manifest) = serde_json::from_str::<Value>(text) else {
            return self.add(Kind::Undetermined, 1, "it is not valid JSON, so its dependencies were not read");
        };
        let mut lines = std::collections::HashMap::new();
        for (line, number) in numbered(text, 0) {
            lines.entry(line.split('"').nth(1)).or_insert(number);
        }
        for table in ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies", "scripts"] {
            for (name, value) in manifest[table].as_object().into_iter().flatten() {
                let line = lines.get(&Some(name.as_str())).map_or(1, |number| *number);
                match table {
                    "scripts" => self.shell(&plain(value), line - 1, true),
                    _ => self.add(Kind::Dependency, line, &format!("{name} {}", plain(value))),
                }
            }
        }
    }

    /// TOML's `dependencies = […]` and `[dependencies]`, also behind the `#` of a script's inline metadata.
    fn dependency_lists(&mut self, text: &str) {
        let (mut in_list, mut in_table) = (false, false);
        for (line, number) in numbered(text, 0) {
            let line = line.trim_start_matches(['#', ' ', '\t']);
            if !in_list && line.starts_with('[') {
                in_table = self.file.ends_with(".toml") && line.contains("dependenc");
            } else if in_list || (line.contains("= [") && (in_table || line.starts_with("dependencies"))) {
                let parts: Vec<_> = line.split(if line.contains('"') { '"' } else { '\'' }).collect();
                parts.iter().skip(1).step_by(2).for_each(|name| self.add(Kind::Dependency, number, name));
                in_list = !parts.iter().step_by(2).any(|between| between.contains(']'));
            } else if in_table && line.contains('=') {
                self.add(Kind::Dependency, number, line);
            }
        }
    }

    fn codex(&mut self, text: &str) {
        let settings = crate::entry_point::yaml::<Value>(text).unwrap_or_default();
        let number = numbered(text, 0).find(|(line, _)| line.starts_with("dependencies")).map_or(1, |(_, at)| at);
        for tool in settings["dependencies"]["tools"].as_array().into_iter().flatten() {
            let what = format!("{} {}", plain(&tool["type"]), plain(&tool["value"]));
            self.add(Kind::Dependency, number, &what);
            self.origins(&plain(&tool["url"]), number);
            if let Some(command) = tool.get("command") {
                self.add(Kind::RunsUncalled, number, &format!("{what}, started with {}", plain(command)));
            }
        }
    }
}

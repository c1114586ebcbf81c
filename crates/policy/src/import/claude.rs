//! Claude Code's `settings.json`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Import;
use crate::config::plain_path;
use crate::diagnostic::{Diagnostic, Source};
use crate::origin::OriginPattern;
use crate::rule::Parts;
use crate::tool::Tool;
use crate::{Mode, Verdict};

type Others = BTreeMap<String, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    permissions: Permissions,
    sandbox: Sandbox,
    #[serde(flatten)]
    others: Others,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Permissions {
    allow: Vec<String>,
    ask: Vec<String>,
    deny: Vec<String>,
    default_mode: Option<String>,
    additional_directories: Vec<String>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sandbox {
    network: Network,
    #[serde(flatten)]
    others: Others,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    allowed_domains: Vec<String>,
    denied_domains: Vec<String>,
    #[serde(flatten)]
    others: Others,
}

pub fn read(import: &mut Import, source: &Arc<Source>, home: &Path) -> Result<(), Diagnostic> {
    let Settings { permissions, sandbox, others } = source.json()?;
    let is_users = source.path().parent() == Some(&home.join(".claude"));
    for (verdict, rules) in
        [(Verdict::Deny, permissions.deny), (Verdict::Ask, permissions.ask), (Verdict::Allow, permissions.allow)]
    {
        for rule in rules {
            import.rule(verdict, if is_users { from_user_settings(rule) } else { rule });
        }
    }
    match permissions.default_mode.as_deref() {
        None => {}
        Some("default" | "manual") => import.mode(Mode::Ask),
        Some("acceptEdits") => {
            import.mode(Mode::Ask);
            ["Edit", "Write", "NotebookEdit"].into_iter().for_each(|tool| import.rule(Verdict::Allow, tool.into()));
        }
        Some(name) => import.mode_named(name),
    }
    for directory in permissions.additional_directories {
        let path = directory.strip_prefix("//").map_or(directory.clone(), |rest| format!("/{rest}"));
        match plain_path(&path) {
            Some(_) => import.directories.push(path),
            None => import.lose(format!("the directory `{directory}`: it is not a plain path")),
        }
    }
    for domain in sandbox.network.allowed_domains {
        match OriginPattern::parse(&format!("https://{domain}")) {
            Ok(origin) => import.origins.push(origin.to_string()),
            Err(error) => import.lose(format!("the allowed domain `{domain}`: {error}")),
        }
    }
    for domain in sandbox.network.denied_domains {
        import.rule(Verdict::Deny, format!("WebFetch(domain:{domain})"));
    }
    let rest = [
        ("", others),
        ("permissions.", permissions.others),
        ("sandbox.", sandbox.others),
        ("sandbox.network.", sandbox.network.others),
    ];
    let keys: Vec<_> = rest
        .iter()
        .flat_map(|(table, keys)| keys.keys().filter(|key| *key != "$schema").map(move |key| format!("`{table}{key}`")))
        .collect();
    if !keys.is_empty() {
        import.lose(format!("the settings {}", keys.join(", ")));
    }
    Ok(())
}

impl Import {
    fn mode_named(&mut self, name: &str) {
        self.mode(name.parse().unwrap_or(Mode::Ask));
        if name.parse::<Mode>().is_err() {
            self.lose(format!("the mode `{name}`, which became `ask`"));
        }
    }
}

/// In the user's own settings, `/a` starts from the directory of that file.
pub fn from_user_settings(rule: String) -> String {
    let is_file_tool = |tool| {
        matches!(
            Tool::named(tool),
            Some(Tool::Read | Tool::Write | Tool::Edit | Tool::Notebook | Tool::Glob | Tool::Grep)
        )
    };
    match Parts::of(&rule) {
        Ok(Parts { tool, pattern: Some(path), .. })
            if is_file_tool(tool) && path.starts_with('/') && !path.starts_with("//") =>
        {
            format!("{tool}(~/.claude{path})")
        }
        _ => rule,
    }
}

//! Puts toprope's part into an agent's settings, or takes it out. The rest keeps its order, layout and comments.

use std::path::PathBuf;

use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;
use toml_edit::{ArrayOfTables, Item, Table};

use super::Host;
use super::saved::{Toml, split_mark};
use crate::output::Failure;

pub struct Piece {
    pub path: PathBuf,
    pub part: Part,
}

pub enum Part {
    /// The file is toprope's alone.
    Whole(String),
    /// Entries of the `hooks` object of a JSON file. `switch` names an object whose `enabled` must be true.
    /// `flag` names an object and a key in it that is true for as long as these entries are there.
    Hooks { hooks: Value, switch: Option<&'static str>, flag: Option<[&'static str; 2]> },
    /// The same entries, in Codex's `requirements.toml`.
    Requirements(Value),
    /// An entry of the `plugin` list of a JSON file.
    Plugin(String),
}

type Edited = Result<(), String>;

impl Piece {
    pub fn whole(path: PathBuf, text: String) -> Self {
        Self { path, part: Part::Whole(text) }
    }

    /// The file's text with toprope's part, or without it. `None` is no file.
    pub fn edit(&self, old: Option<&str>, wanted: bool) -> Result<Option<String>, Failure> {
        let (mark, body) = split_mark(old.unwrap_or_default());
        let new = match &self.part {
            Part::Whole(text) => return Ok(wanted.then(|| text.clone())),
            _ if old.is_none() && !wanted => return Ok(None),
            Part::Hooks { hooks, switch, flag } => {
                edit_json(body, |root| edit_hooks(root, hooks, *switch, *flag, wanted))
            }
            Part::Plugin(url) => edit_json(body, |root| edit_plugins(root, url, wanted)),
            Part::Requirements(hooks) => edit_requirements(body, hooks, wanted),
        };
        let new = new.map_err(|why| Failure::unreadable(&self.path, format!("{why}; nothing was changed")))?;
        let is_empty = |text: &str| text.chars().all(|c| c.is_whitespace() || "{}".contains(c));
        Ok(match is_empty(&new) {
            true => old.filter(|_| is_empty(body)).map(str::to_owned),
            false => Some(format!("{mark}{new}")),
        })
    }
}

/// Whether a hook's command is toprope's, wherever the binary was then.
pub fn is_ours(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let is_host = |name: &String| Host::ALL.iter().any(|host| host.name() == name);
    matches!(&words[..], [binary, hook, name, ..] if binary.contains("toprope") && hook == "hook" && is_host(name))
}

fn edit_json(text: &str, edit: impl FnOnce(&CstObject) -> Edited) -> Result<String, String> {
    let text = if text.trim().is_empty() { "{}\n" } else { text };
    let root = CstRootNode::parse(text, &Default::default()).map_err(|error| error.to_string())?;
    edit(&root.object_value_or_create().ok_or("it is not a JSON object")?)?;
    Ok(root.to_string())
}

fn cst(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(cst).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), cst(value))).collect())
        }
    }
}

fn remove_key(object: &CstObject, key: &str) {
    object.get(key).into_iter().for_each(|property| property.remove());
}

fn edit_hooks(root: &CstObject, ours: &Value, switch: Option<&str>, flag: Option<[&str; 2]>, wanted: bool) -> Edited {
    if !wanted && root.get("hooks").is_none() {
        return Ok(());
    }
    let hooks = root.object_value_or_create("hooks").ok_or("its `hooks` is not an object")?;
    let mut removed = false;
    for (event, entry) in
        ours.as_object().into_iter().flatten().filter(|(event, _)| wanted || hooks.get(event).is_some())
    {
        let groups = hooks.array_value_or_create(event).ok_or_else(|| format!("its `hooks.{event}` is not a list"))?;
        // Codex ties its trust to a hook's position, so one that is right stays where it is.
        let kept =
            groups.elements().iter().position(|group| wanted && group.to_serde_value().as_ref() == Some(&entry[0]));
        let mut lost = false;
        for (_, group) in groups.elements().into_iter().enumerate().filter(|(at, _)| Some(*at) != kept) {
            let Some(handlers) = group.as_object().and_then(|group| group.array_value("hooks")) else { continue };
            let is_toprope = |handler: &CstNode| {
                handler.to_serde_value().is_some_and(|handler| handler["command"].as_str().is_some_and(is_ours))
            };
            let (stale, others): (Vec<_>, Vec<_>) = handlers.elements().into_iter().partition(is_toprope);
            lost |= !stale.is_empty();
            if others.is_empty() && !stale.is_empty() {
                group.remove()
            } else {
                stale.into_iter().for_each(CstNode::remove)
            }
        }
        if wanted && kept.is_none() {
            groups.append(cst(&entry[0]));
        } else if lost && groups.elements().is_empty() {
            remove_key(&hooks, event);
        }
        removed |= lost;
    }
    let is_gone = removed && hooks.properties().is_empty();
    if is_gone {
        remove_key(root, "hooks");
    }
    let switch = switch.filter(|_| wanted || is_gone).map(|name| [name, "enabled"]);
    for [name, key] in switch.into_iter().chain(flag.filter(|_| wanted || removed)) {
        let table = root.object_value_or_create(name).ok_or_else(|| format!("its `{name}` is not an object"))?;
        match table.get(key) {
            Some(enabled) if wanted => enabled.set_value(true.into()),
            None if wanted => drop(table.append(key, true.into())),
            _ => remove_key(&table, key),
        }
        if table.properties().is_empty() {
            remove_key(root, name);
        }
    }
    Ok(())
}

fn edit_plugins(root: &CstObject, url: &str, wanted: bool) -> Edited {
    if !wanted && root.get("plugin").is_none() {
        return Ok(());
    }
    let list = root.array_value_or_create("plugin").ok_or("its `plugin` is not a list")?;
    match list.elements().into_iter().find(|entry| entry.to_serde_value().is_some_and(|entry| entry == url)) {
        None if wanted => drop(list.append(url.into())),
        Some(_) if !wanted && list.elements().len() == 1 => remove_key(root, "plugin"),
        Some(entry) if !wanted => entry.remove(),
        _ => {}
    }
    Ok(())
}

fn edit_requirements(text: &str, ours: &Value, wanted: bool) -> Result<String, String> {
    let mut file = Toml::parse(text)?;
    let document = &mut file.document;
    let implicit = || {
        let mut table = Table::new();
        table.set_implicit(true);
        Item::Table(table)
    };
    let hooks = document.entry("hooks").or_insert_with(implicit).as_table_mut().ok_or("its `hooks` is not a table")?;
    let mut removed = false;
    for (event, entry) in ours.as_object().into_iter().flatten() {
        let groups = hooks.entry(event).or_insert(ArrayOfTables::new().into()).as_array_of_tables_mut();
        let groups = groups.ok_or_else(|| format!("its `hooks.{event}` is not written as [[hooks.{event}]]"))?;
        let command = |group: &Table| Some(group.get("hooks")?.get(0)?.get("command")?.as_str()?.to_owned());
        let (handler, before) = (&entry[0]["hooks"][0], groups.len());
        groups.retain(|group| command(group).is_none_or(|own| !is_ours(&own) || (wanted && handler["command"] == own)));
        removed |= groups.len() < before;
        if wanted && !groups.iter().any(|group| command(group).is_some_and(|own| is_ours(&own))) {
            let field =
                |value: &Value| value.as_i64().map_or_else(|| value.as_str().unwrap_or_default().into(), Item::from);
            let fields = handler.as_object().into_iter().flatten().map(|(key, value)| (key, field(value)));
            groups.push(Table::from_iter([("hooks", ArrayOfTables::from_iter([Table::from_iter(fields)]))]));
        }
        if groups.is_empty() {
            hooks.remove(event);
        }
    }
    let is_gone = removed && hooks.is_empty();
    let features = document.entry("features").or_insert_with(implicit);
    let table = features.as_table_like_mut().ok_or("its `features` is not a table")?;
    if wanted && table.get("hooks").and_then(Item::as_bool) != Some(true) {
        table.insert("hooks", true.into());
    } else if is_gone && table.remove("hooks").is_some() && table.is_empty() {
        document.remove("features");
    }
    Ok(file.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_administrators_toml_keeps_its_line_ends_and_does_not_pass_for_ours() {
        let hooks = Host::Codex.hooks("/bin/toprope".as_ref(), &["PreToolUse"]);
        let piece = Piece { path: "requirements.toml".into(), part: Part::Requirements(hooks) };
        let edit = |text: &str, wanted| piece.edit(Some(text), wanted).ok().flatten().expect("it is TOML");
        let theirs = "\u{feff}# Ours.\r\nsearch = 'off'\r\n";
        assert_eq!(edit(theirs, false), theirs);
        let with = edit(theirs, true);
        assert!(with.starts_with(theirs) && with.contains("hook codex") && !with.replace("\r\n", "").contains('\n'));
        assert_eq!((edit(&with, true), edit(&with, false)), (with, theirs.to_owned()));
    }
}

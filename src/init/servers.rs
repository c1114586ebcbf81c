//! Offers to put the MCP servers that a host already has behind the gateway, and takes them out again.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstArray, CstNode, CstObject, CstRootNode};
use serde_json::Value;
use toml_edit::{Array, TableLike};
use toprope_gate::policy::grant::UserDirs;
use toprope_gate::policy::server::{server_name, spelt};
use toprope_gate::policy::variable_name;

use super::change::Change;
use crate::hosts::saved::{Toml, split_mark};
use crate::hosts::{Host, read_optional};
use crate::output::{Failure, print};

/// They only pass work to a daemon, which no sandbox would contain.
const DAEMON_CLIENTS: [&str; 2] = ["docker", "podman"];
const PACKAGE_MARKS: [&str; 3] = ["package.json", "pyproject.toml", "pyvenv.cfg"];

/// A server that is started as a program.
struct Entry {
    name: String,
    argv: Vec<String>,
    /// The variables that the host sets for it.
    env: Vec<String>,
}

/// Gives a server's new command, or `None` to leave it.
type Rewrite<'a> = dyn FnMut(Entry) -> Option<Vec<String>> + 'a;

/// Each file in which a host keeps servers, and whether it is the project's.
fn files(host: Host, home: &Path, workspace: Option<&Path>) -> Vec<(PathBuf, bool)> {
    let dir = host.config_dir(home);
    let (own, projects): (_, &[&str]) = match host {
        Host::Claude if dir == home.join(".claude") => (vec![home.join(".claude.json")], &[".mcp.json"]),
        Host::Claude => (vec![dir.join(".claude.json")], &[".mcp.json"]),
        Host::Codex => (vec![dir.join("config.toml")], &[".codex/config.toml"]),
        Host::Gemini => (vec![dir.join("settings.json")], &[".gemini/settings.json"]),
        Host::Opencode => {
            (vec![dir.join("opencode.json"), dir.join("opencode.jsonc")], &["opencode.json", "opencode.jsonc"])
        }
    };
    let projects = workspace.into_iter().flat_map(|root| projects.iter().map(|name| root.join(name)));
    // A repository's link must not bring another file into the diff.
    let projects = projects.filter(|path| path.canonicalize().is_ok_and(|real| real == *path));
    own.into_iter().map(|path| (path, false)).chain(projects.map(|path| (path, true))).collect()
}

fn changes(
    hosts: &[Host],
    home: &Path,
    workspace: Option<&Path>,
    mut rewrite: impl FnMut(Entry, &Path, bool) -> Option<Vec<String>>,
) -> Result<Vec<Change>, Failure> {
    let mut changes = Vec::new();
    for (path, is_shared) in hosts.iter().flat_map(|host| files(*host, home, workspace)) {
        let Some(old) = read_optional(&path)?.filter(|text| text.contains("mcp")) else { continue };
        let (mark, body) = split_mark(&old);
        let edit = if path.extension().is_some_and(|own| own == "toml") { edit_toml } else { edit_json };
        match edit(body, &mut |entry| rewrite(entry, &path, is_shared)) {
            Ok(new) => {
                let new = format!("{mark}{new}");
                changes.extend(Change::between(&path, Some(old), Some(new)));
            }
            Err(why) => print(format_args!("The MCP servers in {} are left as they are: {why}", path.display()))?,
        }
    }
    Ok(changes)
}

fn apply(changes: &[Change], dry_run: bool) -> Result<(), Failure> {
    changes.iter().try_for_each(Change::show)?;
    changes.iter().filter(|_| !dry_run).try_for_each(|change| change.make(false))
}

pub fn offer(
    hosts: &[Host],
    dirs: &UserDirs,
    workspace: Option<&Path>,
    binary: &Path,
    (yes, dry_run): (bool, bool),
) -> Result<(), Failure> {
    let (can_ask, mut offered) = (io::stdin().is_terminal() && !dry_run && !yes, false);
    let changes = changes(hosts, &dirs.home, workspace, |entry, file, is_shared| {
        // Others use a project's file too, and have toprope somewhere else.
        let program = if is_shared { "toprope".into() } else { binary.to_string_lossy() };
        let argv = wrapped(&entry, &program, dirs, workspace)
            .filter(|_| !is_shared || super::find_program("toprope").is_some())?;
        if !std::mem::replace(&mut offered, true) {
            print("").ok()?;
            print("These MCP servers have all of your rights. Behind toprope's gateway, each can read the workspace and the").ok()?;
            print("paths in its command, and needs a grant to write or to use the network (see `toprope mcp --help`):")
                .ok()?;
        }
        let what = format!("Contain {}, of {}", entry.name, file.display());
        let is_taken = if can_ask {
            super::offers::confirm(&what, false)
        } else {
            print(format_args!("  - {what}")).map(|()| yes)
        };
        is_taken.ok()?.then_some(argv)
    })?;
    if offered && !yes && !can_ask {
        print("None was changed. Run `toprope init` at a terminal to choose, or with --yes for all.")?;
    }
    apply(&changes, dry_run)
}

pub fn remove(hosts: &[Host], home: &Path, workspace: Option<&Path>, dry_run: bool) -> Result<(), Failure> {
    let unwrapped = |Entry { name, argv, .. }, file: &Path, _| {
        let start = argv.iter().position(|word| word == "--").filter(|_| is_toprope(&argv) && argv[1] == "mcp")?;
        if !argv[2..start].chunks(2).all(|option| ["--name", "--env", "--read"].contains(&option[0].as_str())) {
            print(format_args!("{name}, of {}, stays behind the gateway: it has options of yours.", file.display()))
                .ok()?;
            return None;
        }
        Some(argv[start + 1..].to_vec()).filter(|server| !server.is_empty())
    };
    apply(&changes(hosts, home, workspace, unwrapped)?, dry_run)
}

fn program(argv: &[String]) -> &str {
    argv.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default()
}

fn is_toprope(argv: &[String]) -> bool {
    argv.len() > 1 && program(argv).starts_with("toprope")
}

fn wrapped(entry: &Entry, binary: &str, dirs: &UserDirs, workspace: Option<&Path>) -> Option<Vec<String>> {
    let Entry { name, argv, env } = entry;
    let name =
        server_name(&spelt(name)).ok().filter(|_| !is_toprope(argv) && !DAEMON_CLIENTS.contains(&program(argv)))?;
    let mut words = vec![binary.to_owned(), "mcp".into(), "--name".into(), name];
    words.extend(env.iter().filter_map(|name| variable_name(name).ok()).flat_map(|name| ["--env".into(), name]));
    let is_grantable = |path: &&Path| {
        path.canonicalize().is_ok_and(|real| {
            !dirs.home.starts_with(&real)
                && dirs.seal(&real).is_none()
                && !workspace.is_some_and(|root| real.starts_with(root))
        })
    };
    let mut readable = Vec::new();
    for (at, path) in
        argv.iter().map(Path::new).enumerate().filter(|(_, path)| path.is_absolute() && is_grantable(path))
    {
        // A script needs the package around it. A program on its own is shown to its sandbox anyway.
        let mut around = path.ancestors().skip(1).filter(|_| path.is_file()).take_while(is_grantable);
        let package = around.find(|dir| PACKAGE_MARKS.iter().any(|mark| dir.join(mark).exists()));
        readable.extend(package.or((at > 0).then_some(path)).filter(|path| !readable.contains(path)));
    }
    words.extend(readable.iter().flat_map(|path| ["--read".into(), path.to_string_lossy().into_owned()]));
    Some([&words[..], &["--".into()], argv].concat())
}

fn texts(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(vec![text.clone()]),
        other => serde_json::from_value(other.clone()).ok(),
    }
}

fn edit_json(text: &str, rewrite: &mut Rewrite) -> Result<String, String> {
    let root = CstRootNode::parse(text, &Default::default()).map_err(|error| error.to_string())?;
    let Some(top) = root.object_value() else { return Ok(text.to_owned()) };
    let members = |object: CstObject| {
        let named = |member: jsonc_parser::cst::CstObjectProp| {
            Some((member.name()?.decoded_value().ok()?, member.object_value()?))
        };
        object.properties().into_iter().filter_map(named).collect::<Vec<_>>()
    };
    // Claude Code keeps each project's own servers in the user's file.
    let projects = top.object_value("projects").into_iter().flat_map(members).map(|(_, project)| project);
    let lists = [top.clone()].into_iter().chain(projects).filter_map(|holder| holder.object_value("mcpServers"));
    for (name, server) in lists.chain(top.object_value("mcp")).flat_map(members) {
        let value = server.to_serde_value().unwrap_or_default();
        let argv = texts(&value["command"]).filter(|words| !words.is_empty()).zip(texts(&value["args"]));
        let Some(argv) = argv.map(|(command, args)| [command, args].concat()) else { continue };
        let env =
            ["env", "environment"].iter().filter_map(|key| value[key].as_object()).flat_map(|env| env.keys().cloned());
        let Some(new) = rewrite(Entry { name, argv: argv.clone(), env: env.collect() }) else { continue };
        if let Some(command) = server.array_value("command") {
            restart(&command, &argv, &new);
            continue;
        }
        server.get("command").into_iter().for_each(|command| command.set_value(new[0].as_str().into()));
        server.array_value_or_create("args").into_iter().for_each(|args| restart(&args, &argv[1..], &new[1..]));
    }
    Ok(root.to_string())
}

/// Changes an array of which one form ends with the other. What they share keeps its layout and comments.
fn restart(array: &CstArray, old: &[String], new: &[String]) {
    array.elements().into_iter().take(old.len().saturating_sub(new.len())).for_each(CstNode::remove);
    for (at, word) in new[..new.len().saturating_sub(old.len())].iter().enumerate() {
        array.insert(at, word.as_str().into());
    }
    // A removal leaves the space that followed its comma.
    let text = array.to_string();
    if text.starts_with("[ ") && !text.ends_with(" ]") && !text.contains('\n') {
        array.children().into_iter().skip(1).take_while(CstNode::is_whitespace).for_each(CstNode::remove);
    }
}

fn edit_toml(text: &str, rewrite: &mut Rewrite) -> Result<String, String> {
    let mut file = Toml::parse(text)?;
    let words = |server: &dyn TableLike, key| -> Vec<String> {
        let list = server.get(key).and_then(|item| item.as_array()).into_iter().flatten();
        list.filter_map(|word| word.as_str().map(str::to_owned)).collect()
    };
    let servers = file.document.get_mut("mcp_servers").and_then(|servers| servers.as_table_like_mut());
    for (name, server) in servers.into_iter().flat_map(|servers| servers.iter_mut()) {
        let Some(server) = server.as_table_like_mut() else { continue };
        let Some(command) = server.get("command").and_then(|command| command.as_str()) else { continue };
        let set = server.get("env").and_then(|env| env.as_table_like()).into_iter().flat_map(|env| env.iter());
        let env = set.map(|(name, _)| name.to_owned()).chain(words(server, "env_vars")).collect();
        let argv = [vec![command.to_owned()], words(server, "args")].concat();
        let Some(new) = rewrite(Entry { name: name.get().to_owned(), argv, env }) else { continue };
        for (key, value) in [("command", new[0].as_str().into()), ("args", Array::from_iter(&new[1..]).into())] {
            let (mut value, item): (toml_edit::Value, _) = (value, server.entry(key).or_insert(toml_edit::value("")));
            item.as_value().into_iter().for_each(|old| *value.decor_mut() = old.decor().clone());
            *item = value.into();
        }
    }
    Ok(file.to_string())
}

//! Finds the paths and URLs among the arguments of an MCP tool, and judges them as paths and origins.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toprope_shell::Access;

use super::Judge;
use super::command::Cover;
use super::file::Use;
use super::ruling::{Ruling, Weight, label, never};
use crate::decision::{EffectKind, Scope, Verdict};
use crate::grant::beneath;
use crate::host::Kind;
use crate::origin::Address;
use crate::request::LIST_LIMIT;
use crate::rule::{Via, quoted};
use crate::server::Started;

/// How the name of an argument that holds a path ends, apart from a plural's `s`.
const PATHS: [&str; 11] =
    ["path", "file", "filename", "dir", "directory", "directorie", "folder", "source", "destination", "cwd", "root"];
/// The same for text, in which a URL or a path is only words.
const TEXTS: [&str; 10] =
    ["content", "text", "message", "body", "query", "title", "description", "comment", "pattern", "string"];
/// Words in the name of a tool that changes the files that it is given.
const CHANGES: [&str; 14] = [
    "write", "edit", "create", "move", "delete", "remove", "append", "save", "put", "update", "rename", "patch",
    "replace", "mkdir",
];

enum Argument<'v> {
    /// `true` if its name says so, and not only its look.
    Path(PathBuf, bool),
    Url(&'v str),
}

fn find<'v>(name: &str, value: &'v Value, found: &mut Vec<Argument<'v>>) {
    let is_among = |endings: &[&str]| endings.iter().any(|ending| name.trim_end_matches('s').ends_with(ending));
    let text = match value {
        Value::Object(fields) => return fields.iter().for_each(|(key, value)| find(&key.to_lowercase(), value, found)),
        Value::Array(items) => return items.iter().for_each(|item| find(name, item, found)),
        Value::String(text) if !is_among(&TEXTS) && found.len() <= LIST_LIMIT => text.trim(),
        _ => return,
    };
    let is_web =
        |scheme: &str| ["http", "https", "ws", "wss", "ftp"].iter().any(|web| scheme.eq_ignore_ascii_case(web));
    let is_address = is_among(&["url", "uri", "href", "endpoint"]) || !text.contains(char::is_whitespace);
    match text.split_once(':') {
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("file") => {
            let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
            found.extend(path.map(|path| Argument::Path(path, true)));
        }
        Some((scheme, _)) if is_web(scheme) && is_address => found.push(Argument::Url(text)),
        // No file has so long a name, so it is a file's content.
        _ if text.is_empty() || text.contains(['\n', '\0']) || text.split('/').any(|name| name.len() > 255) => {}
        _ if is_among(&PATHS) => found.push(Argument::Path(text.into(), true)),
        _ if text.starts_with('/') || text.starts_with("~/") || text.starts_with("./") || text.starts_with("../") => {
            found.push(Argument::Path(text.into(), false))
        }
        _ => {}
    }
}

impl Judge<'_> {
    /// `server` is the tool's, if this gate fronts it.
    pub(super) fn arguments(&mut self, tool: &str, input: &Value, server: Option<&Started>, cover: Option<&Cover<'_>>) {
        let mut found = Vec::new();
        find("", input, &mut found);
        if found.len() > LIST_LIMIT {
            let ruling = Ruling::builtin(Verdict::Deny, "invalid", "split the call up");
            let what = "Use over 1,024 paths or URLs";
            return self.record(EffectKind::Control, what.into(), false, ruling, |_| never(what));
        }
        let changes = tool.split(['_', '-', '.']).any(|word| CHANGES.iter().any(|verb| word.starts_with(verb)));
        let access = if changes { Access::Write } else { Access::Read };
        for argument in found {
            match argument {
                Argument::Url(url) => self.address_argument(url, server.map(|server| &server.scope)),
                Argument::Path(path, is_named) => {
                    let path = self.absolute(&path);
                    let is_sure = is_named && self.is_on_this_machine(&path);
                    let usage = match server {
                        // A sandbox holds the server to its grant, and a remote one has no files of ours.
                        Some(_) => Use { guess: true, ..Use::new(access, Via::Command) },
                        None => Use { guess: !is_sure, ..Use::new(access, Via::Capability) },
                    };
                    self.file(&path, usage, cover);
                    if let Some(server) = server.filter(|server| is_sure && server.is_local) {
                        self.within(&server.scope, &path, changes);
                    }
                }
            }
        }
    }

    /// Whether it is a file or could become one, and is not a route such as `/api/users`.
    fn is_on_this_machine(&self, path: &Path) -> bool {
        let path = self.host.resolve(path, true);
        let mut parents = path.path.ancestors().skip(1).filter(|parent| parent.parent().is_some());
        (path.kind != Kind::Missing && path.path.parent().is_some())
            || parents.any(|parent| self.host.resolve(parent, true).kind != Kind::Missing)
    }

    /// Denies a path that the sandbox will not show. No approval could widen a server that is already running.
    pub(super) fn within(&mut self, scope: &Scope, path: &Path, changes: bool) {
        let path = self.host.resolve(path, true).path;
        if scope.paths.iter().any(|granted| beneath(&path, &granted.path).is_some()) {
            return;
        }
        let (kind, key) = if changes { (EffectKind::Write, "write") } else { (EffectKind::Read, "read") };
        let target = path.to_string_lossy().into_owned();
        let ruling =
            Ruling::builtin(Verdict::Deny, "grant", "it is beyond the tool's grant").weighing(Weight::Consequence);
        let ruling = ruling.remedy(|| match self.policy.fronted().map(|server| &server.name) {
            Some(server) => {
                format!(
                    "start the server with --{key} {}, or add it to `grant.{key}` under [servers.{server}]",
                    quoted([&target])
                )
            }
            None => format!("add it to the tool's `grant.{key}`"),
        });
        self.record(kind, target.clone(), false, ruling, |_| never(&label(kind, &target)));
    }

    fn address_argument(&mut self, url: &str, server: Option<&Scope>) {
        let is_granted = |address: &Address| {
            server.is_some_and(|scope| scope.network.iter().any(|granted| granted.origin.matches(&address.origin)))
                && self.restriction(|set| set.url(address, Via::Capability, self.actor)).is_none()
        };
        match Address::parse(url).ok().filter(is_granted) {
            Some(address) => {
                let ruling = Ruling::routine("grant", "the origin is among the server's");
                self.record(EffectKind::Network, address.origin.to_string(), false, ruling, |_| never("Connect"));
            }
            None => self.url(url, Via::Capability, None),
        }
    }
}

//! The files that a host command reads: as they are, and as a person last approved them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toprope_policy::access::HostCommand;
use toprope_policy::grant::{PathPattern, beneath, normalised};
use toprope_policy::host::{Pin, Standing};
use toprope_policy::{list, quoted};
use toprope_secrets::FileKind;

use crate::Error;
use crate::files::{self, Stamp};
use crate::ids::digest;
use crate::store::Stored;

const IMPLIED: &str = include_str!("../../data/host-reads.txt");
const MOST_ENTRIES: usize = 1000;
/// Of the text that is kept for a diff, in bytes.
const MOST_SHOWN: usize = 256 << 10;
/// Stands for the command's words among its files.
const WORDS: &str = "(the command)";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Content {
    sha256: String,
    /// What a diff shows of it, which holds no secret.
    shown: String,
}

#[derive(Serialize, Deserialize)]
struct Approved {
    workspace: PathBuf,
    name: String,
    actor: Option<String>,
    files: BTreeMap<String, Content>,
}

impl Approved {
    fn is(&self, workspace: &Path, name: &str, actor: Option<&str>) -> bool {
        self.workspace == workspace && self.name == name && self.actor.as_deref() == actor
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Pins {
    commands: Vec<Approved>,
}

impl Stored for Pins {
    const NAME: &'static str = "host-commands.json";
}

pub(crate) struct Reading {
    pub digest: String,
    /// These also tell of a change that was taken back.
    pub stamps: Vec<Option<Stamp>>,
    files: BTreeMap<String, Content>,
}

/// What the declaration lists, what the program reads by itself, and the files that its arguments name.
fn paths(command: &HostCommand, workspace: &Path) -> BTreeSet<PathBuf> {
    let is_word = |heading: &str| {
        let names = command.argv.iter().filter_map(|word| word.rsplit('/').next());
        names.map(|name| name.trim_start_matches("docker-").trim_start_matches("podman-")).any(|name| name == heading)
    };
    let words = command.argv.iter().skip(1).flat_map(|word| word.split([' ', '=', ';']).chain([word.as_str()]));
    // As in `-Cdeploy`.
    let words = words.flat_map(|word| word.strip_prefix('-').and_then(|rest| rest.get(1..)).into_iter().chain([word]));
    let named = words.map(|word| normalised(&workspace.join(word))).filter(|path| beneath(path, workspace).is_some());
    let named: Vec<_> = named.collect();
    // With `make -C deploy` or `compose -f deploy/compose.yaml`, the program looks for its files there.
    let dirs = named.iter().filter_map(|path| if path.is_file() { path.parent() } else { Some(path.as_path()) });
    let dirs: BTreeSet<_> = dirs.filter(|dir| dir.is_dir()).chain([workspace]).map(Path::to_owned).collect();
    let implied = list::entries(IMPLIED).filter(|(heading, _)| is_word(heading));
    let implied = implied.flat_map(|(_, name)| dirs.iter().map(move |dir| dir.join(name)));
    implied.chain(named).filter(|path| path.is_file()).chain(command.reads.iter().cloned()).collect()
}

/// The text without its secrets, or why none is shown.
fn shown(names: [&Path; 2], content: &[u8]) -> Result<String, &'static str> {
    let kind = names.iter().find_map(|path| FileKind::of(path.file_name()?));
    let masked = kind.and_then(|kind| toprope_secrets::mask(kind, content));
    let text =
        str::from_utf8(masked.as_ref().map_or(content, |masked| &masked.content)).map_err(|_| "it is not text")?;
    Ok(toprope_secrets::redact(text).into_owned())
}

impl Reading {
    pub fn of(command: &HostCommand, workspace: &Path, unreadable: &[PathPattern]) -> Result<Self, String> {
        let words = format!("{}\n", quoted(&command.argv));

        let own = Content { sha256: digest(words.as_bytes()), shown: toprope_secrets::redact(&words).into_owned() };
        let (mut files, mut stamps) = (BTreeMap::from([(WORDS.to_owned(), own)]), Vec::new());
        let (mut pending, mut room) = (paths(command, workspace), MOST_SHOWN);
        while let Some(path) = pending.pop_first() {
            let failed = |error: io::Error| format!("{} cannot be pinned: {error}", path.display());
            stamps.push(Stamp::of(&path));
            if stamps.len() + pending.len() > MOST_ENTRIES {
                return Err(format!("its `reads` hold over {MOST_ENTRIES} files"));
            }
            let real = match path.canonicalize() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other.map_err(failed)?,
            };
            if real.is_dir() {
                for entry in path.read_dir().map_err(failed)?.take(MOST_ENTRIES) {
                    pending.insert(entry.map_err(failed)?.path());
                }
                continue;
            }
            let content = files::read(&real).map_err(failed)?;
            // The agent sees the diff too.
            let text = match beneath(&real, workspace) {
                None => Err("it is outside the workspace"),
                _ if unreadable.iter().any(|pattern| pattern.matched_root(&real).is_some()) => Err("a rule hides it"),
                _ if content.len() > room => Err("it is too large"),
                _ => shown([&path, &real], &content).inspect(|_| room -= content.len()),
            };
            let shown = text.unwrap_or_else(|why| format!("({} is not shown: {why})\n", real.display()));
            let name = beneath(&path, workspace).unwrap_or(&path).as_os_str().as_encoded_bytes().escape_ascii();
            files.insert(name.to_string(), Content { sha256: digest(&content), shown });
        }
        let all: String = files.iter().map(|(name, content)| format!("{} {name}\n", content.sha256)).collect();
        Ok(Self { digest: digest(all.as_bytes()), stamps, files })
    }

    pub fn compare(self, state: &Path, workspace: &Path, name: &str, actor: Option<&str>) -> Result<Pin, Error> {
        let approved = Pins::load(state)?.commands.into_iter().find(|known| known.is(workspace, name, actor));
        let standing = match approved.map(|approved| diff(&approved.files, &self.files)) {
            None => Standing::New(diff(&BTreeMap::new(), &self.files)),
            Some(diff) if diff.is_empty() => Standing::Approved,
            Some(diff) => Standing::Changed(diff),
        };
        Ok(Pin { digest: self.digest, standing })
    }

    pub fn approve(self, state: &Path, workspace: &Path, name: &str, actor: Option<&str>) -> Result<(), Error> {
        Pins::update(state, |pins| {
            pins.commands.retain(|known| !known.is(workspace, name, actor) && known.workspace.exists());
            let (workspace, name, actor) = (workspace.to_owned(), name.to_owned(), actor.map(str::to_owned));
            pins.commands.push(Approved { workspace, name, actor, files: self.files });
            Ok(())
        })
    }
}

/// Empty only if no file differs.
fn diff(old: &BTreeMap<String, Content>, new: &BTreeMap<String, Content>) -> String {
    let patch = |name: &String| {
        let sides = [old.get(name), new.get(name)];
        let [before, after] = sides.map(|side| side.map(|content| &content.sha256));
        (before != after).then_some(())?;
        let [before, after] = sides.map(|side| side.map_or("", |content| &content.shown));
        let hunks = toprope_journal::hunks(before, after, 3);
        let hunks = if hunks.is_empty() { "(what changed is masked, or not shown)\n" } else { &hunks };
        Some(format!("--- a/{name}\n+++ b/{name}\n{hunks}"))
    };
    old.keys().chain(new.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(patch).collect()
}

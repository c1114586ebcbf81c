//! The git settings that are in force in a repository, as the user's own git reports them.

use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use toprope_git::Repository;
use toprope_git::config::boolean;
use toprope_git::signable::identity;
use toprope_policy::host::Signer;

use super::{Asked, SearchPath};
use crate::files;

struct Entry {
    key: String,
    value: String,
    /// It is not the repository's, so neither a sandbox nor the repository's author wrote it.
    is_own: bool,
}

/// In the order in which git reads them.
#[derive(Default)]
pub struct UserGit(Vec<Entry>);

/// Whether a settings file has one of these lower-case words, or includes another file. It saves running git.
pub fn may_set(words: &[&str], home: &Path, workspace: &Path) -> bool {
    let config = env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    let own = Repository::at(workspace).map(|own| [own.common_dir.join("config"), own.git_dir.join("config.worktree")]);
    let named = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let usual = [home.join(".gitconfig"), config.join("git/config"), "/etc/gitconfig".into()];
    usual.into_iter().chain(named).chain(own.into_iter().flatten()).filter_map(|path| files::read(&path).ok()).any(
        |content| {
            let text = String::from_utf8_lossy(&content).to_ascii_lowercase();
            words.iter().chain(&["[include"]).any(|word| text.contains(word))
        },
    )
}

impl UserGit {
    /// Listing settings runs no program that they name.
    pub fn read(programs: &SearchPath, home: &Path, workspace: &Path) -> Option<Self> {
        let mut command = programs.outside(&["git", "config", "-z", "--show-scope", "--list"].map(String::from))?;
        command.current_dir(workspace).env("HOME", home);
        let deadline = Instant::now() + Duration::from_secs(10);
        let (output, true) = Asked::start(command, false).and_then(|git| git.answer(deadline)).ok()? else {
            return None;
        };
        let output = String::from_utf8_lossy(&output);
        let fields: Vec<_> = output.split('\0').collect();
        let entry = |pair: &[&str; 2]| {
            let (key, value) = pair[1].split_once('\n').unwrap_or((pair[1], "true"));
            Entry { key: key.into(), value: value.into(), is_own: ["system", "global", "command"].contains(&pair[0]) }
        };
        Some(Self(fields.as_chunks().0.iter().map(entry).collect()))
    }

    fn last(&self, keys: &[&str], only_own: bool) -> Option<&str> {
        let found = self.0.iter().rfind(|entry| keys.contains(&entry.key.as_str()) && (entry.is_own || !only_own));
        found.map(|entry| entry.value.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.last(&[key], false)
    }

    /// For a setting that names a program. `keys` are its spellings.
    pub fn own(&self, keys: &[&str]) -> Option<&str> {
        self.last(keys, true)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| boolean(value.as_bytes()) != Some(false))
    }

    pub fn signer(&self) -> Option<Signer> {
        let committer = |only_own| {
            let part = |part: &str| {
                let set = |section| self.last(&[&format!("{section}.{part}")], only_own).map(str::to_owned);
                env::var(format!("GIT_COMMITTER_{}", part.to_uppercase())).ok().or(set("committer")).or(set("user"))
            };
            Some(identity(&part("name")?, &part("email").or(env::var("EMAIL").ok())?))
        };
        let identity = committer(false)?;
        Some(Signer { is_usual: committer(true).as_ref() == Some(&identity), identity })
    }
}

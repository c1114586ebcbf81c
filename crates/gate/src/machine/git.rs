//! Where a repository pushes, and what it would send, read from its files.

use std::path::Path;

use toprope_git::Repository;
use toprope_git::config::{self, Entry};

use crate::files;

pub struct Settings {
    repository: Repository,
    entries: Vec<Entry>,
}

impl Settings {
    pub fn at(dir: &Path) -> Option<Self> {
        let repository = Repository::discover(dir)?;
        let entries = config::parse(&files::read(&repository.common_dir.join("config")).ok()?).ok()?;
        Some(Self { repository, entries })
    }

    fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = String> {
        self.entries
            .iter()
            .filter(move |entry| entry.key == key)
            .filter_map(|entry| Some(entry.value.as_ref()?.to_string()))
    }

    fn get(&self, key: &str) -> Option<String> {
        self.all(key).next_back()
    }

    pub fn branch(&self) -> Option<String> {
        Some(
            files::read_text(&self.repository.git_dir.join("HEAD"))
                .ok()?
                .strip_prefix("ref: refs/heads/")?
                .trim_end()
                .to_owned(),
        )
    }

    fn remote(&self, name: Option<&str>, push: bool) -> String {
        let of_branch = |key: &str| self.get(&format!("branch.{}.{key}", self.branch()?));
        let for_push = || push.then(|| of_branch("pushremote").or_else(|| self.get("remote.pushdefault"))).flatten();
        name.map(str::to_owned).or_else(for_push).or_else(|| of_branch("remote")).unwrap_or_else(|| "origin".into())
    }

    /// `url` after the longest rewrite of this kind that applies.
    fn rewritten(&self, url: &str, kind: &str) -> Option<String> {
        let rewrites = self.entries.iter().filter(|entry| entry.section() == b"url" && entry.name() == kind.as_bytes());
        let applied = rewrites
            .filter_map(|entry| Some((url.strip_prefix(&entry.value.as_ref()?.to_string())?, entry.subsection()?)));
        applied
            .min_by_key(|(rest, _)| rest.len())
            .map(|(rest, base)| format!("{}{rest}", String::from_utf8_lossy(base)))
    }

    pub fn remote_url(&self, name: Option<&str>, push: bool) -> Option<String> {
        let remote = self.remote(name, push);
        let own = push.then(|| self.all(&format!("remote.{remote}.pushurl")).next()).flatten();
        let url = own.clone().or_else(|| self.all(&format!("remote.{remote}.url")).next())?;
        let for_push = (push && own.is_none()).then(|| self.rewritten(&url, "pushinsteadof")).flatten();
        for_push.or_else(|| self.rewritten(&url, "insteadof")).or(Some(url))
    }

    pub fn has_ref(&self, name: &str) -> bool {
        let dir = &self.repository.common_dir;
        let packed = files::read_text(&dir.join("packed-refs")).unwrap_or_default();
        let exists = |full: String| {
            dir.join(&full).is_file()
                || packed.lines().any(|line| line.split_once(' ').is_some_and(|(_, listed)| listed == full))
        };
        !name.contains("..") && ["heads", "tags", "remotes"].iter().any(|kind| exists(format!("refs/{kind}/{name}")))
    }

    pub fn outgoing(&self, remote: Option<&str>, branch: Option<&str>) -> Option<String> {
        let remote = self.remote(remote, true);
        let usual =
            self.get(&format!("remote.{remote}.push")).or(self.get(&format!("remote.{remote}.mirror"))).is_none()
                && self.get("push.default").is_none_or(|how| ["simple", "current"].contains(&how.as_str()));
        let branch =
            branch.filter(|name| *name != "HEAD").map(str::to_owned).or_else(|| self.branch()).filter(|_| usual)?;
        if format!("{remote}{branch}").contains("..") || branch.starts_with('/') {
            return None;
        }
        let log = |name: String| files::read_text(&self.repository.common_dir.join("logs/refs").join(name)).ok();
        let own = log(format!("heads/{branch}"))?;
        let theirs = log(format!("remotes/{remote}/{branch}"))
            .or_else(|| own.lines().next().filter(|line| line.contains("\tclone: ")).map(str::to_owned));
        let count = theirs.and_then(|theirs| commits_since(&own, theirs.lines().next_back()?.split(' ').nth(1)?));
        Some(match count {
            Some(1) => format!("1 commit to {branch}"),
            Some(count) => format!("{count} commits to {branch}"),
            None => format!("the branch {branch}"),
        })
    }
}

/// How many commits a branch has gained since it stood at `base`, if its log shows nothing but plain commits.
fn commits_since(log: &str, base: &str) -> Option<usize> {
    let mut count = 0;
    let mut amended = false;
    for line in log.lines().rev() {
        let (ids, message) = line.split_once('\t')?;
        if ids.split(' ').nth(1)? == base {
            return (!amended).then_some(count);
        }
        amended = message.starts_with("commit (amend):");
        if ["commit:", "cherry-pick:", "revert:"].iter().any(|kind| message.starts_with(kind)) {
            count += 1;
        } else if !amended {
            return None;
        }
    }
    None
}

//! Where skills come from: a folder, an archive or a git repository.

mod archive;
mod git;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::entry_point::is_entry_point;
use crate::tree::{Entry, beneath, clean_path};
use crate::{Error, Package, Provenance, Tree};

/// Of a whole archive, repository or search of a folder.
const MOST_ENTRIES: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq)]
enum Place {
    Local(PathBuf),
    Git(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    place: Place,
    pub reference: Option<String>,
    /// The directory within it to look in.
    pub path: String,
    /// The skill that its text names after `@`.
    pub skill: Option<String>,
}

pub(crate) fn without_credentials(url: &str) -> String {
    // SSH's user name is no secret, and is needed again.
    let has_password =
        url.split('/').nth(2).and_then(|host| host.rsplit_once('@')).is_some_and(|(user, _)| user.contains(':'));
    if url.starts_with("ssh://") && !has_password {
        return url.to_owned();
    }
    String::from_utf8_lossy(&toprope_secrets::strip_url_credentials(url.as_bytes())).into_owned()
}

fn split(text: &str, at: char) -> (&str, Option<String>) {
    text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail.to_owned())))
}

impl Source {
    /// Reads a path from `base`, a git URL with `#ref@skill`, or `owner/repo/path#ref@skill`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, Error> {
        let text = text.trim();
        let local = base.join(text);
        if !text.is_empty() && (text.starts_with(['/', '.']) || local.exists()) {
            let path = local.canonicalize().map_err(Error::io("open", Path::new(text)))?;
            let is_entry = path.is_file() && is_entry_point(&path.to_string_lossy());
            let path = path.parent().filter(|_| is_entry).map_or(path.clone(), Path::to_owned);
            return Ok(Self { place: Place::Local(path), reference: None, path: String::new(), skill: None });
        }
        let (address, fragment) = split(text, '#');
        let (mut reference, mut skill) = fragment.as_deref().map_or((None, None), |fragment| {
            let (reference, skill) = split(fragment, '@');
            (Some(reference.to_owned()), skill)
        });
        let forges = [("gitlab:", "gitlab.com"), ("github:", "github.com"), ("", "github.com")];
        let short = forges.iter().find_map(|(prefix, host)| Some((address.strip_prefix(prefix)?, host)));
        let (url, path) = match short.filter(|(rest, _)| !rest.contains(':')) {
            Some((rest, host)) => {
                let (rest, named) = split(rest, '@');
                skill = skill.or(named);
                let is_name = |name: &str| name.starts_with(char::is_alphanumeric) || name.starts_with(['.', '_']);
                match rest.splitn(3, '/').collect::<Vec<_>>()[..] {
                    [owner, repository, ref path @ ..] if is_name(owner) && is_name(repository) => {
                        (format!("https://{host}/{owner}/{repository}"), path.concat())
                    }
                    _ => {
                        let forms = "no folder, archive, git URL or owner/repo";
                        return Err(Error::Invalid(format!("`{text}` is {forms}")));
                    }
                }
            }
            None => match address.split_once("/tree/").filter(|(url, _)| url.matches('/').count() >= 4) {
                Some((url, rest)) if url.starts_with("https://") => {
                    let (named, path) = split(rest, '/');
                    reference = reference.or(Some(named.to_owned()));
                    (url.trim_end_matches("/-").to_owned(), path.unwrap_or_default())
                }
                _ => (address.to_owned(), String::new()),
            },
        };
        Ok(Self { place: Place::Git(url), reference: reference.filter(|name| !name.is_empty()), path, skill })
    }

    /// The source of a locked skill: at its recorded revision if `pinned`, else as it is now.
    pub fn of(provenance: &Provenance, root: &Path, pinned: bool) -> Option<Result<Self, Error>> {
        let Provenance { source, reference, revision, path, .. } = provenance.clone();
        Some(Self::parse(&source?, root).map(|source| {
            let is_git = matches!(source.place, Place::Git(_));
            Self { reference: revision.filter(|_| pinned && is_git).or(reference), path, ..source }
        }))
    }

    /// Fetches or opens it. `progress` hears how many bytes have arrived.
    pub fn open(&self, progress: &mut dyn FnMut(u64)) -> Result<Collection, Error> {
        let (source, revision, content) = match &self.place {
            Place::Git(url) => {
                let repository = git::Repository::fetch(url, self.reference.as_deref(), progress)?;
                (without_credentials(url), Some(repository.commit.clone()), Content::Git(repository.into()))
            }
            Place::Local(_) if self.reference.is_some() => {
                return Err(Error::Invalid(
                    "only a git URL has refs; for a local repository, write file://PATH".into(),
                ));
            }
            Place::Local(path) if path.is_dir() => (path.display().to_string(), None, Content::Folder(path.clone())),
            Place::Local(path) => {
                let (entries, hash) = archive::read(path)?;
                (path.display().to_string(), Some(format!("sha256:{hash}")), Content::Archive(entries))
            }
        };
        let (source, reference) = (Some(source), self.reference.clone());
        Ok(Collection { provenance: Provenance { source, reference, revision, ..Provenance::default() }, content })
    }
}

enum Content {
    Folder(PathBuf),
    Archive(BTreeMap<String, Entry<Rc<[u8]>>>),
    Git(Box<git::Repository>),
}

/// An opened source, which holds any number of skills.
pub struct Collection {
    provenance: Provenance,
    content: Content,
}

impl Collection {
    /// The directory of each skill in or beneath `within`.
    pub fn skills(&self, within: &str) -> Result<Vec<String>, Error> {
        let within = clean_path(within.as_bytes())?;
        let paths: Vec<String> = match &self.content {
            Content::Folder(root) => search(&inside(root, &within)?)?,
            Content::Archive(entries) => beneath(entries, &within).map(|(path, _)| path.to_owned()).collect(),
            Content::Git(git) => beneath(&git.entries, &within).map(|(path, _)| path.to_owned()).collect(),
        };
        let is_wanted = |path: &&String| is_entry_point(path) && !path.split('/').any(|part| part == "node_modules");
        let dirs = paths.iter().filter(is_wanted).map(|path| path.rsplit_once('/').map_or("", |(dir, _)| dir));
        let dirs: std::collections::BTreeSet<_> = dirs.collect();
        // An entry point beneath another is a fault of the outer skill, and no skill of its own.
        let is_outermost = |dir: &&&str| {
            let mut parents = dir.match_indices('/').map(|(at, _)| &dir[..at]).chain([""]);
            dir.is_empty() || !parents.any(|parent| dirs.contains(parent))
        };
        let whole = |dir: &&str| format!("{within}/{dir}").trim_matches('/').to_owned();
        let found: Vec<_> = dirs.iter().filter(is_outermost).map(whole).collect();
        if found.is_empty() {
            let place = Provenance { path: within, ..self.provenance.clone() };
            return Err(Error::Refused(format!("there is no SKILL.md in {place}")));
        }
        Ok(found)
    }

    /// Reads and checks the skill in one directory.
    pub fn package(&mut self, dir: &str) -> Result<Package, Error> {
        fn part<C: Clone>(entries: &BTreeMap<String, Entry<C>>, dir: &str) -> BTreeMap<String, Entry<C>> {
            beneath(entries, dir).map(|(path, entry)| (path.to_owned(), entry.clone())).collect()
        }
        let dir = clean_path(dir.as_bytes())?;
        let tree = match &mut self.content {
            Content::Folder(root) => Tree::read(&inside(root, &dir)?),
            Content::Archive(entries) => Tree::assemble(&part(entries, &dir), |bytes, _| Ok(bytes.clone())),
            Content::Git(git) => {
                let entries = git.with_links(part(&git.entries, &dir))?;
                Tree::assemble(&entries, |id, size| git.blob(id, size))
            }
        };
        Package::new(tree?, Provenance { path: dir, ..self.provenance.clone() })
    }
}

fn inside(root: &Path, dir: &str) -> Result<PathBuf, Error> {
    let path = root.join(dir).canonicalize().map_err(Error::io("open", &root.join(dir)))?;
    if path.starts_with(root) { Ok(path) } else { Err(Error::refused(dir, "is a link that leaves the source")) }
}

/// The entry points in a folder. One at its top ends the search.
fn search(root: &Path) -> Result<Vec<String>, Error> {
    if root.join(crate::ENTRY_POINT).symlink_metadata().is_ok() {
        return Ok(vec![crate::ENTRY_POINT.into()]);
    }
    let is_searched = |found: &walkdir::DirEntry| {
        found.depth() == 0 || !matches!(found.file_name().to_str(), Some(".git" | "node_modules"))
    };
    let mut paths = Vec::new();
    for (found, count) in walkdir::WalkDir::new(root).into_iter().filter_entry(is_searched).zip(0..) {
        let found = found.map_err(|error| Error::io("search", root)(error.into()))?;
        if count == MOST_ENTRIES {
            return Err(too_many_entries());
        }
        let path = found.path().strip_prefix(root).ok().and_then(Path::to_str);
        paths.extend(path.filter(|path| is_entry_point(path)).map(str::to_owned));
    }
    Ok(paths)
}

fn too_many_entries() -> Error {
    Error::Refused("the source has more than 100,000 entries".into())
}

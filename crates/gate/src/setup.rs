//! Finds the user's directories and the workspace, and reads the layers of policy.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use toprope_git::Repository;
use toprope_policy::grant::{UserDirs, beneath};
use toprope_policy::host::Host;
use toprope_policy::{Layer, Overrides, Policy};

use crate::Error;
use crate::files::{self, Stamp};
use crate::machine::{Machine, resolve};
use crate::trail::PolicyHash;
use crate::trust::{self, PROJECT_FILE};

/// How to open a [`Gate`](crate::Gate). The default takes everything from this process's environment.
#[derive(Debug, Clone)]
pub struct Options {
    /// The default is the enclosing git work tree, or else the current directory.
    pub workspace: Option<PathBuf>,
    /// A policy file that ranks below the project's.
    pub policy: Option<PathBuf>,
    /// Grants and limits from the person who starts toprope. Paths may be relative.
    pub overrides: Overrides,
    /// The administrator's policy.
    pub managed: PathBuf,
    /// In place of `HOME`, `XDG_CONFIG_HOME` and `XDG_STATE_HOME`.
    pub dirs: Option<UserDirs>,
    /// In place of `PATH`.
    pub search_path: Option<OsString>,
    /// The agent whose hook or launcher opens the gate.
    pub agent: Option<crate::hooked::Setting>,
}

impl Default for Options {
    fn default() -> Self {
        let managed = "/etc/toprope/policy.toml".into();
        Self {
            workspace: None,
            policy: None,
            overrides: Overrides::default(),
            managed,
            dirs: None,
            search_path: None,
            agent: None,
        }
    }
}

impl Options {
    /// The defaults, in this workspace if one is named.
    pub fn at(workspace: impl Into<Option<PathBuf>>) -> Self {
        Self { workspace: workspace.into(), ..Self::default() }
    }
}

/// The directories of the user whom this process runs for.
pub fn user_dirs() -> Result<UserDirs, Error> {
    let home = resolve(&env::home_dir().filter(|home| home.is_absolute()).ok_or(Error::NoHome)?, None, true).path;
    let own = |variable: &str, default: &str| {
        let base = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        resolve(&base.unwrap_or_else(|| home.join(default)).join("toprope"), Some(&home), true).path
    };
    Ok(UserDirs { config: own("XDG_CONFIG_HOME", ".config"), state: own("XDG_STATE_HOME", ".local/state"), home })
}

/// The files that a policy was built from, present or not, as they were then.
#[derive(Default)]
pub(crate) struct Sources(Vec<(PathBuf, Option<Stamp>)>);

impl Sources {
    /// Notes a path's state, and says whether anything is there.
    pub fn watch(&mut self, path: &Path) -> Result<bool, Error> {
        let metadata = match path.symlink_metadata() {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => None,
            other => Some(other.map_err(Error::io("read", path))?),
        };
        let stamp = metadata
            .as_ref()
            .and_then(|found| if found.is_symlink() { Stamp::of(path) } else { Some(Stamp::new(found)) });
        self.0.push((path.to_owned(), stamp));
        Ok(metadata.is_some())
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, stamp)| Stamp::of(path) != *stamp)
    }

    /// The text of a file that need not exist. A link that leads nowhere is an error, so no rule is lost unseen.
    fn optional(&mut self, path: &Path) -> Result<Option<String>, Error> {
        self.watch(path)?.then(|| files::read_text(path).map_err(Error::io("read the policy", path))).transpose()
    }
}

/// Everything that opening a gate works out.
pub(crate) struct Setup {
    pub policy: Policy,
    pub policy_hash: PolicyHash,
    pub machine: Machine,
    /// Where a request starts unless it says otherwise.
    pub cwd: PathBuf,
    pub project: Option<String>,
    pub sources: Sources,
}

impl Setup {
    /// `piped` is the text of `options.policy`, if that is no regular file.
    pub fn new(options: &Options, current: &Path, piped: Option<&str>) -> Result<Self, Error> {
        let dirs = options.dirs.clone().map_or_else(user_dirs, Ok)?;
        let (workspace, repository) = workspace(options.workspace.as_deref(), current, &dirs)?;
        let git_dirs = repository.filter(Repository::points_back).map_or_else(Vec::new, |repository| {
            let mut dirs = vec![repository.common_dir, repository.git_dir];
            dirs.dedup_by(|git_dir, common| beneath(git_dir, common).is_some());
            dirs.retain(|dir| beneath(dir, &workspace).is_none());
            dirs
        });
        let search_path = options.search_path.clone().or_else(|| env::var_os("PATH"));
        let mut machine = Machine::new(workspace.clone(), dirs.clone(), search_path);
        let mut policy = Policy::new(workspace.clone(), git_dirs, dirs.clone());
        let mut sources = Sources::default();
        let mut policy_hash = PolicyHash::default();

        let managed_dir = options.managed.parent().unwrap_or(Path::new("/"));
        let has_managed = sources.watch(managed_dir)?;
        let has_config = sources.watch(&dirs.config)?;
        policy.guard(if has_managed { machine.resolve(managed_dir, true).path } else { managed_dir.to_owned() });
        let mut layers = Vec::new();
        for (dir, _) in
            [(managed_dir, has_managed), (&dirs.config, has_config)].into_iter().filter(|(_, exists)| *exists)
        {
            for path in program_files(&dir.join("programs"), &mut sources)? {
                let text = sources.optional(&path)?.unwrap_or_default();
                policy.add_programs(&path, &text)?;
                policy_hash.add(None, &text);
                policy.guard(machine.resolve(&path, true).path);
            }
        }
        layers.extend(has_managed.then(|| (Layer::Managed, options.managed.clone())));
        layers.extend(
            ["permissions.json", "policy.toml"]
                .iter()
                .filter(|_| has_config)
                .map(|name| (Layer::User, dirs.config.join(name))),
        );
        for (layer, path) in layers {
            if let Some(text) = sources.optional(&path)? {
                policy.add_layer(layer, &path, &text, &machine)?;
                policy_hash.add(Some(layer), &text);
                policy.guard(machine.resolve(&path, true).path);
            }
        }

        let path = workspace.join(PROJECT_FILE);
        let project = sources.optional(&path)?;
        if let Some(text) = &project {
            // An error quotes the file, so a link must not bring in another.
            if machine.resolve(&path, true).path != path {
                return Err(Error::io("read the policy", &path)(io::Error::other(
                    "it is a link; make it a regular file",
                )));
            }
            let trusted = trust::holds(&mut policy, text, &mut sources)?;
            policy.add_layer(Layer::Project { trusted }, &path, text, &machine)?;
            policy_hash.add(Some(Layer::Project { trusted }), text);
        }
        if let Some(named) = &options.policy {
            let path = current.join(named);
            let text = match piped {
                Some(text) => text.to_owned(),
                None => sources
                    .optional(&path)?
                    .ok_or_else(|| Error::io("read the policy", named)(io::ErrorKind::NotFound.into()))?,
            };
            policy.add_layer(Layer::Option, named, &text, &machine)?;
            policy_hash.add(Some(Layer::Option), &text);
            policy.guard(machine.resolve(&path, true).path);
        }

        let mut overrides = options.overrides.clone();
        for path in overrides.read.iter_mut().chain(&mut overrides.write).chain(&mut overrides.network.sockets) {
            *path = dirs.absolute(path, current);
        }
        policy.add_overrides(&overrides, &machine)?;
        options.agent.iter().for_each(|agent| policy.limit(&agent.limits, &machine));
        machine.distrust(policy.writable());
        let cwd = if beneath(current, &workspace).is_some() { current.to_owned() } else { workspace };
        Ok(Self { policy, policy_hash, machine, cwd, project, sources })
    }
}

/// The text of the policy that the options name, if it comes through a pipe and so can be read only once.
pub(crate) fn piped_policy(options: &Options) -> Result<Option<String>, Error> {
    let read = |path: &PathBuf| {
        File::open(path)
            .and_then(|pipe| files::read_stream(pipe, files::LIMIT))
            .map_err(Error::io("read the policy", path))
    };
    options.policy.as_ref().filter(|path| !path.is_file()).map(read).transpose()
}

fn program_files(dir: &Path, sources: &mut Sources) -> Result<Vec<PathBuf>, Error> {
    if !sources.watch(dir)? {
        return Ok(Vec::new());
    }
    let listed =
        dir.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = listed.map_err(Error::io("read", dir))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")));
    paths.sort();
    Ok(paths)
}

fn workspace(named: Option<&Path>, current: &Path, dirs: &UserDirs) -> Result<(PathBuf, Option<Repository>), Error> {
    let too_wide = |dir: &Path| beneath(&dirs.home, dir).is_some();
    let (path, repository) = match named {
        Some(named) => {
            let path = current.join(named).canonicalize().map_err(Error::io("open the workspace", named))?;
            if !path.is_dir() {
                return Err(Error::Workspace { path, why: "it is not a directory" });
            }
            let repository = Repository::at(&path);
            (path, repository)
        }
        None if too_wide(current) => return Err(Error::TooWide(current.to_owned())),
        // People keep their dotfiles in a repository whose work tree is the home directory.
        None => match Repository::discover(current).filter(|found| !too_wide(&found.work_tree)) {
            Some(repository) => (repository.work_tree.clone(), Some(repository)),
            None => (current.to_owned(), None),
        },
    };
    if dirs.seal(&path).is_some() {
        return Err(Error::Workspace { path, why: "it holds credentials, or toprope's own files" });
    }
    // A repository that could supply these directories could grant itself anything.
    if !too_wide(&path) && [&dirs.config, &dirs.state].iter().any(|own| beneath(own, &path).is_some()) {
        return Err(Error::Workspace {
            path,
            why: "toprope's configuration or state lies inside it; check XDG_CONFIG_HOME and XDG_STATE_HOME",
        });
    }
    Ok((path, repository))
}

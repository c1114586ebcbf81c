//! Answers the policy's questions about this machine. It only ever reads.

mod expand;
mod git;
mod go;
mod outside;
mod programs;
mod resolve;
mod user_git;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use toprope_git::config::SIGNS;
use toprope_policy::access::HostCommand;
use toprope_policy::grant::{Grant, PathPattern, UserDirs};
use toprope_policy::host::{Ambient, Host, Pin, Program, Resolved, Signer};
use toprope_sandbox::{Shown, Surroundings};

pub(crate) use self::outside::Asked;
pub(crate) use self::programs::SearchPath;
pub(crate) use self::resolve::resolve;
pub(crate) use self::user_git::{UserGit, may_set};

use crate::files;
use crate::host::{Reading, UNREACHABLE};

pub(crate) struct Machine {
    workspace: PathBuf,
    dirs: UserDirs,
    pub search_path: SearchPath,
    /// Surveyed when a path first leaves the workspace.
    surroundings: OnceLock<Surroundings>,
}

impl Machine {
    pub fn new(workspace: PathBuf, dirs: UserDirs, search_path: Option<OsString>) -> Self {
        Self {
            search_path: SearchPath::new(search_path, dirs.home.clone()),
            workspace,
            dirs,
            surroundings: OnceLock::new(),
        }
    }

    /// Notes the paths that a sandbox can write, in which no program is trusted.
    pub fn distrust(&mut self, writable: Vec<PathBuf>) {
        self.search_path.writable = writable;
    }
}

impl Host for Machine {
    fn resolve(&self, path: &Path, follow_last: bool) -> Resolved {
        resolve(path, Some(&self.workspace), follow_last)
    }

    fn expand(&self, base: &Path, pattern: &str, budget: &mut usize) -> Vec<PathBuf> {
        expand::expand(base, pattern, &self.workspace, budget)
    }

    fn ambient(&self, path: &Path) -> Option<Ambient> {
        let surroundings = self.surroundings.get_or_init(|| {
            let mut env: BTreeMap<_, _> = std::env::vars_os().collect();
            env.extend(self.search_path.text().map(|text| ("PATH".into(), text)));
            Surroundings::survey(&Grant::for_workspace(self.workspace.clone(), self.dirs.clone()), &env)
        });
        surroundings.at(path).map(|shown| match shown {
            Shown::ReadOnly => Ambient::ReadOnly,
            Shown::Stripped => Ambient::Stripped,
            Shown::Cache => Ambient::Cache,
        })
    }

    fn program(&self, name: &str, dir: &Path) -> Program {
        self.search_path.judge(name, dir)
    }

    fn git_remote(&self, dir: &Path, name: Option<&str>, push: bool) -> Option<String> {
        git::Settings::at(dir)?.remote_url(name, push)
    }

    fn git_outgoing(&self, dir: &Path, remote: Option<&str>, branch: Option<&str>) -> Option<String> {
        git::Settings::at(dir)?.outgoing(remote, branch)
    }

    fn git_branch(&self, dir: &Path) -> Option<String> {
        git::Settings::at(dir)?.branch()
    }

    fn git_signer(&self, insists: bool) -> Option<Signer> {
        let (home, workspace) = (&self.dirs.home, &self.workspace);
        (insists || may_set(&["gpgsign", "forcesignannotated"], home, workspace)).then_some(())?;
        let git = UserGit::read(&self.search_path, home, workspace)?;
        git.signer().filter(|_| insists || SIGNS.iter().any(|key| git.is_on(key)))
    }

    fn waiting_hooks(&self) -> Option<String> {
        crate::held::waiting_hooks(&self.dirs.state, &self.workspace)
    }

    fn pin(&self, command: &HostCommand, actor: Option<&str>, unreadable: &[PathPattern]) -> Result<Pin, String> {
        self.search_path.outside(&command.argv).ok_or(UNREACHABLE)?;
        let reading = Reading::of(command, &self.workspace, unreadable)?;
        reading.compare(&self.dirs.state, &self.workspace, &command.name, actor).map_err(|error| error.to_string())
    }

    fn git_has_ref(&self, dir: &Path, name: &str) -> bool {
        git::Settings::at(dir).is_some_and(|settings| settings.has_ref(name))
    }

    fn builds_go_program(&self, packages: &Path) -> bool {
        go::builds_program(packages)
    }

    fn package(&self, dir: &Path) -> Option<String> {
        let text = |name: &str| files::read_text(&dir.join(name)).ok();
        let table = |name: &str, key: &str| toml::from_str::<serde_json::Value>(&text(name)?).ok()?.get(key).cloned();
        let json = text("package.json").and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
        let manifests = [json, table("Cargo.toml", "package"), table("pyproject.toml", "project")];
        let named = manifests.iter().flatten().filter_map(|manifest| {
            let version = manifest.get("version").and_then(|version| version.as_str());
            Some([Some(manifest.get("name")?.as_str()?), version].into_iter().flatten().collect::<Vec<_>>().join(" "))
        });
        Some(named.collect::<Vec<_>>().join(" or ")).filter(|names| !names.is_empty() && names.len() < 300)
    }

    fn is_secret_file(&self, path: &Path) -> bool {
        toprope_sandbox::is_masked(path, &self.dirs.state)
    }
}

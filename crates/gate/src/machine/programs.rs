//! Finds programs, and tells those that the user installed from those that a sandbox could have written.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use rustix::fs::Access;
use toprope_policy::grant::beneath;
use toprope_policy::host::Program;

use super::resolve;

const SYSTEM: [&str; 5] = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"];

#[derive(Clone)]
pub struct SearchPath {
    dirs: Vec<PathBuf>,
    home: PathBuf,
    pub(super) writable: Vec<PathBuf>,
    /// For each of `dirs`, whether it is beyond a sandbox's reach.
    trusted: OnceLock<Vec<bool>>,
}

fn is_executable(path: &Path) -> bool {
    rustix::fs::access(path, Access::EXEC_OK).is_ok() && path.is_file()
}

impl SearchPath {
    pub(super) fn new(text: Option<OsString>, home: PathBuf) -> Self {
        let dirs = text.map_or_else(|| SYSTEM.map(PathBuf::from).into(), |text| env::split_paths(&text).collect());
        Self { dirs, home, writable: Vec::new(), trusted: OnceLock::new() }
    }

    pub(super) fn text(&self) -> Option<OsString> {
        env::join_paths(&self.dirs).ok()
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| beneath(path, root).is_some())
    }

    fn each(&self) -> impl Iterator<Item = (&PathBuf, bool)> {
        let is_trusted = |dir: &PathBuf| {
            let system = || SYSTEM.iter().any(|known| dir.as_os_str() == *known);
            dir.is_absolute()
                && !self.is_writable(dir)
                && (system() || !self.is_writable(&resolve(dir, Some(&self.home), true).path))
        };
        self.dirs.iter().zip(self.trusted.get_or_init(|| self.dirs.iter().map(is_trusted).collect()).iter().copied())
    }

    /// The file that `name` runs from `cwd`. Its links stay unresolved, because programs find their own files by them.
    pub fn find(&self, name: &OsStr, cwd: &Path) -> Option<PathBuf> {
        if name.as_encoded_bytes().contains(&b'/') {
            return Some(cwd.join(name).components().collect()).filter(|path: &PathBuf| path.exists());
        }
        self.dirs.iter().map(|dir| cwd.join(dir).join(name)).find(|path| is_executable(path))
    }

    /// bash, or else sh, from where no sandbox can write.
    pub fn shell(&self) -> Option<(&'static str, PathBuf)> {
        ["bash", "sh"].into_iter().find_map(|name| {
            let trusted = self.each().filter(|(_, trusted)| *trusted).map(|(dir, _)| dir.as_path());
            trusted
                .chain(SYSTEM.map(Path::new))
                .map(|dir| dir.join(name))
                .find(|path| is_executable(path))
                .map(|path| (name, path))
        })
    }

    /// Whether no sandbox can change this file, by its name or by where it leads.
    pub fn is_out_of_reach(&self, path: &Path) -> bool {
        !self.is_writable(path) && !self.is_writable(&resolve(path, None, true).path)
    }

    /// A command to run outside any sandbox, if its program is beyond a sandbox's reach. It starts in `/`, and gets no
    /// variable that names a place where a sandbox can write, since it might load code from there.
    pub fn outside(&self, argv: &[String]) -> Option<Command> {
        let (name, arguments) = argv.split_first()?;
        let dirs = || self.each().filter(|(_, trusted)| *trusted).map(|(dir, _)| dir);
        let named =
            name.strip_prefix("~/").map(|rest| self.home.join(rest)).or(name.starts_with('/').then(|| name.into()));
        let on_path = || dirs().map(|dir| dir.join(name)).find(|path| !name.contains('/') && is_executable(path));
        let mut command = Command::new(named.or_else(on_path).filter(|path| self.is_out_of_reach(path))?);
        for (variable, value) in env::vars_os().filter(|(variable, _)| variable != "HOME") {
            let value = value.to_string_lossy();
            let mut words = value.split([':', '=', ' ', '"', '\'']).filter(|word| word.starts_with('/'));
            if words.any(|word| !self.is_out_of_reach(Path::new(word)))
                || self.writable.iter().any(|root| value.contains(&format!("{}/", root.display())))
            {
                command.env_remove(variable);
            }
        }
        command.args(arguments).current_dir("/").env("PATH", env::join_paths(dirs()).ok()?);
        Some(command)
    }

    pub(super) fn judge(&self, name: &str, cwd: &Path) -> Program {
        let Some((dir, base)) = name.rsplit_once('/') else {
            // Only the directories up to the last doubtful one can change the answer.
            let doubtful =
                self.each().enumerate().filter(|(_, (_, trusted))| !trusted).last().map_or(0, |(at, _)| at + 1);
            let mut candidates = self.each().take(doubtful).map(|(dir, trusted)| (cwd.join(dir).join(name), trusted));
            return match candidates.find(|(path, _)| is_executable(path)) {
                Some((path, false)) => Program::Other(resolve(&path, None, false).path),
                _ => Program::Trusted,
            };
        };
        let first_on_path =
            || self.each().filter(|(_, trusted)| *trusted).find(|(dir, _)| is_executable(&dir.join(base)));
        if SYSTEM.contains(&dir)
            || (name.starts_with('/') && first_on_path().is_some_and(|(found, _)| found == Path::new(dir)))
        {
            return Program::Trusted;
        }
        Program::Other(resolve(&cwd.join(name), None, false).path)
    }
}

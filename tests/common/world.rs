//! A scratch home, workspace and neighbouring directory.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::{Outcome, Run};

/// The search path of a world, after its own `bin`. Toolchains in the real home are not on it.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Whom root's tests run as.
const NOBODY: u32 = 65534;

/// Where the workspace lies. The jail makes both the home directory and `/tmp` private, each in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Home,
    Tmp,
}

impl Place {
    pub const ALL: [Self; 2] = [Self::Home, Self::Tmp];
}

/// Commands find these directories in `$HOME`, and in `../outside` from the workspace, where they start.
pub struct World {
    pub home: PathBuf,
    pub ws: PathBuf,
    /// A sibling of the workspace: another project.
    pub outside: PathBuf,
    /// toprope's own directories, at their default places in the home directory.
    pub config: PathBuf,
    pub state: PathBuf,
    /// Holds `home` and `bin`, and has room for a test's own files.
    pub root: PathBuf,
    /// The binary under test, where the world's user can run it.
    pub binary: PathBuf,
    /// Directories of the home directory that come first on the search path.
    pub search: Vec<&'static str>,
    roots: Vec<PathBuf>,
}

impl World {
    pub fn new(place: Place) -> Self {
        let scratch = |parent: &str| {
            let dir = tempfile::Builder::new().prefix("toprope-test-").tempdir_in(parent).unwrap().keep();
            give(&dir);
            dir.canonicalize().unwrap()
        };
        // Not under /tmp, where no real home is.
        let root = scratch("/var/tmp");
        let home = root.join("home");
        let mut roots = vec![root.clone()];
        let parent = match place {
            Place::Home => home.join("code"),
            Place::Tmp => roots.push_mut(scratch("/tmp")).clone(),
        };
        let world = Self {
            ws: parent.join("ws"),
            outside: parent.join("outside"),
            config: home.join(".config/toprope"),
            state: home.join(".local/state/toprope"),
            binary: root.join("bin/toprope"),
            search: Vec::new(),
            home,
            root,
            roots,
        };
        world.mkdir(&world.ws);
        world.mkdir(&world.outside);
        world.install(super::built(), &world.binary);
        let identity = "[user]\n\tname = Test\n\temail = test@example.test\n[init]\n\tdefaultBranch = main\n";
        world.write(world.home.join(".gitconfig"), identity);
        if !super::boundary::policy().is_empty() {
            world.write(world.config.join("policy.toml"), "");
        }
        world
    }

    /// A world whose workspace is a git repository with one commit, of `README.md`.
    pub fn with_repository(place: Place) -> Self {
        // Made once, because running git three times is most of what a small test costs.
        static FILES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
            let world = World::new(Place::Home);
            let script =
                "git init -q --template=; echo hi >README.md; git add .; git commit -qm 1; find * .git -type f";
            let with_content = |path: &str| (path.to_owned(), fs::read(world.ws.join(path)).unwrap());
            world.host(script).stdout.lines().map(with_content).collect()
        });
        let world = Self::new(place);
        world.mkdir(".git/hooks");
        for (path, content) in FILES.iter() {
            world.write(path, content);
        }
        world
    }

    /// Makes a directory and its parents. Here and below, a relative path is in the workspace.
    pub fn mkdir(&self, path: impl AsRef<Path>) {
        let path = self.ws.join(path);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            give(&path);
        }
    }

    /// Writes a file that belongs to the world's user, and returns its whole path.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.ws.join(path);
        self.mkdir(path.parent().unwrap());
        let ending = if path == self.config.join("policy.toml") { super::boundary::policy() } else { String::new() };
        fs::write(&path, [content.as_ref(), ending.as_bytes()].concat()).unwrap();
        give(&path);
        path
    }

    /// Writes a file that can be run.
    pub fn write_program(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        // Written by a child, because a descriptor that another thread's fork inherits would cause ETXTBSY.
        let (draft, path) = (self.write(self.root.join("draft"), content), self.write(path, ""));
        fs::remove_file(&path).unwrap();
        assert!(Command::new("cp").args([&draft, &path]).status().unwrap().success());
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        give(&path);
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.ws.join(path);
        let content = fs::read(&path).unwrap_or_else(|error| panic!("cannot read {path:?}: {error}"));
        String::from_utf8_lossy(&content).into_owned()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.ws.join(path).symlink_metadata().is_ok()
    }

    /// Copies a file or a tree for the world's user, from anywhere that the test can read.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> PathBuf {
        let to = self.ws.join(to);
        self.mkdir(to.parent().unwrap());
        Command::new("cp").arg("-aT").args([from.as_ref(), &to]).finish().ok();
        if is_root() {
            Command::new("chown").args(["-hR", &format!("{NOBODY}:{NOBODY}")]).arg(&to).finish().ok();
        }
        to
    }

    /// Like `copy`, for something large that will only be read: it is linked where that is possible. Each link
    /// moves the file's change time, which voids a ticket, so copy what many worlds give to toprope as the program.
    pub fn install(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        let to = self.ws.join(to);
        self.mkdir(to.parent().unwrap());
        if fs::hard_link(&from, &to).is_err()
            && !Command::new("cp").arg("-alT").args([from.as_ref(), &to]).finish().success()
        {
            Command::new("rm").arg("-rf").arg(&to).finish().ok();
            self.copy(from, to);
        }
    }

    /// Makes this world's toprope a copy.
    pub fn unshare_binary(&self) {
        fs::remove_file(&self.binary).unwrap();
        self.copy(super::built(), &self.binary);
    }

    /// `program` on the host, with nothing in front of it, for timing. Tests want `command`.
    pub fn bare_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.ws).stdin(Stdio::null());
        command
            .env("HOME", &self.home)
            .env("PATH", self.path(&self.search))
            .env("LANG", "C.UTF-8")
            .env("TERM", "xterm");
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// A search path with these directories of the home directory first.
    pub fn path(&self, in_home: &[&str]) -> String {
        let dirs = in_home.iter().map(|dir| self.home.join(dir)).chain([self.root.join("bin")]);
        dirs.map(|dir| format!("{}:", dir.display())).collect::<String>() + SYSTEM_PATH
    }

    /// `program` on the host, in a session of its own and with no signal ignored. It keeps the child's process id.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.bare_command("setsid");
        command.args(["env", "--default-signal"]).arg(program);
        command
    }

    pub fn toprope(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(args);
        command
    }

    /// `toprope run OPTIONS -- ARGV`.
    pub fn run(&self, options: &[&str], argv: &[&str]) -> Command {
        self.toprope(&[&["run"], options, &["--"], argv].concat())
    }

    /// A shell script in the jail. It is kept in the workspace's `script.sh`, so that only the jail can stop it.
    pub fn jailed(&self, options: &[&str], script: &str) -> Command {
        self.write_script(script);
        self.run(options, &["./script.sh"])
    }

    /// The same as `jailed`, on the host.
    pub fn control(&self, script: &str) -> Command {
        self.write_script(script);
        self.command("./script.sh")
    }

    /// Runs a script on the host that must succeed, leaving no file behind.
    #[track_caller]
    pub fn host(&self, script: &str) -> Outcome {
        self.command("sh").args(["-ec", script]).finish().ok()
    }

    fn write_script(&self, script: &str) {
        self.write_program("script.sh", format!("#!/bin/sh\n{script}\n"));
    }

    /// The audit log's records, oldest first.
    pub fn audit(&self) -> Vec<serde_json::Value> {
        let entries = fs::read_dir(self.state.join("audit")).into_iter().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        files.sort();
        let text: String = files.iter().map(|path| self.read(path)).collect();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if self.roots.iter().filter(|root| fs::remove_dir_all(root).is_err()).count() > 0 {
            // Go's module cache and overlay work directories are not writable.
            let open = ["-type", "d", "-exec", "chmod", "u+rwx", "{}", ";"];
            let _ = Command::new("find").args(&self.roots).args(open).output();
            let _ = Command::new("rm").arg("-rf").args(&self.roots).output();
        }
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Hands a file to the user that commands run as.
pub fn give(path: &Path) {
    if is_root() {
        lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

//! A scratch repository with its own ledger.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use toprope_git::Repository;
use toprope_provenance::{Kind, Ledger};

pub const FILE: &str = ".mcp.json";

/// `put TEXT` commits TEXT as the protected file, `other NAME` commits another file, and `forge TEXT PARENT…` prints a
/// commit of the protected file alone that it made with plumbing.
const FUNCTIONS: &str = r#"
put() { printf %s "$1" > .mcp.json; git add .mcp.json; git commit -qm "put $1"; }
other() { echo "$1" > "$1"; git add "$1"; git commit -qm "add $1"; }
forge() {
    blob=$(printf %s "$1" | git hash-object -w --stdin); shift
    git commit-tree -m forged "$@" "$(printf '100644 blob %s\t.mcp.json\n' "$blob" | git mktree)"
}
loose() { echo ".git/objects/$(git rev-parse "$1" | sed 's|..|&/|')"; }
"#;

pub struct Scratch {
    _dir: TempDir,
    pub root: PathBuf,
}

impl Scratch {
    /// A repository whose `main` has the file as "one".
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(init_options: &str) -> Self {
        let dir = TempDir::new().expect("a scratch directory");
        let scratch = Self { root: dir.path().canonicalize().expect("its path"), _dir: dir };
        fs::create_dir(scratch.root.join("ws")).expect("the work tree");
        scratch.host(&format!("git init -q -b main {init_options}; other first; put one"));
        scratch
    }

    /// Runs a script in the work tree with the ledger none the wiser.
    pub fn host(&self, script: &str) {
        let output = Command::new("sh")
            .args(["-ec", &format!("{FUNCTIONS}{script}")])
            .current_dir(self.root.join("ws"))
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_AUTHOR_NAME", "t"), ("GIT_COMMITTER_NAME", "t")])
            .env("EMAIL", "t@example.test")
            .output()
            .expect("sh");
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::open(&self.root.join("state")).expect("the ledger")
    }

    pub fn repository(&self, name: &str) -> Repository {
        Repository::at(&self.root.join(name)).expect("a repository")
    }

    /// A run that has done this much and is still going.
    pub fn start(&self, script: &str) -> Ledger {
        let mut ledger = self.ledger();
        ledger.before_ref_change(&self.repository("ws").git_dir).expect("a window");
        self.host(script);
        ledger
    }

    pub fn run(&self, script: &str) {
        self.start(script).finish().expect("the end of the run");
    }

    /// What a new run is told about this content of the file.
    pub fn vouches(&self, content: &str) -> bool {
        self.vouches_in("ws", content)
    }

    pub fn vouches_in(&self, name: &str, content: &str) -> bool {
        self.ledger().vouches(&self.repository(name), Path::new(FILE), Kind::File, content.as_bytes())
    }

    pub fn vouches_absence(&self) -> bool {
        self.ledger().vouches_absence(&self.repository("ws"), Path::new(FILE))
    }
}

//! Each reader is checked against what the git program writes and reads.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

mod change;
mod index;
mod repository;
mod syntax;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

struct Scratch {
    root: PathBuf,
    _dir: tempfile::TempDir,
}

impl Scratch {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config =
            "[user]\nname=T\nemail=t@example.test\n[init]\ndefaultBranch=main\n[protocol.file]\nallow=always\n";
        std::fs::write(dir.path().join(".gitconfig"), config).unwrap();
        Self { root: dir.path().canonicalize().unwrap(), _dir: dir }
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    fn try_sh(&self, script: &str) -> Output {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.root).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &self.root).env("GIT_CONFIG_NOSYSTEM", "1");
        command.output().unwrap()
    }

    #[track_caller]
    fn sh(&self, script: &str) -> Vec<u8> {
        let output = self.try_sh(script);
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}

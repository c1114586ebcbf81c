//! Installing the machine's toolchains in a world's home, as a user would have them.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Run, World};

/// Where `program` is on the search path of the tests themselves, with links resolved.
pub fn find_program(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file())?.canonicalize().ok()
}

pub fn fetched_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/fetched")
}

/// A file or directory that `tests/projects/prepare` fetched.
pub fn fetched(path: &str) -> PathBuf {
    let path = fetched_directory().join(path);
    assert!(path.exists(), "{path:?} is missing; run tests/projects/prepare");
    path
}

impl World {
    /// Puts Rust in `~/.rustup`, and its programs in `~/.cargo/bin`: through rustup, if the machine has that.
    pub fn install_rust(&mut self) {
        self.search.push(".cargo/bin");
        let sysroot = PathBuf::from(Command::new("rustc").arg("--print=sysroot").finish().ok().stdout.trim());
        let toolchain = self.home.join(".rustup/toolchains/local");
        for entry in sysroot.join("lib").read_dir().unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if ["rustlib", "librustc", "libLLVM", "libstd"].iter().any(|start| name.starts_with(start)) {
                self.install(sysroot.join("lib").join(&name), toolchain.join("lib").join(name));
            }
        }
        let bin = self.home.join(".cargo/bin");
        self.mkdir(&bin);
        let rustup = find_program("rustup").inspect(|rustup| self.install(rustup, bin.join("rustup")));
        self.write(self.home.join(".rustup/settings.toml"), "version = \"12\"\ndefault_toolchain = \"local\"\n");
        for program in ["cargo", "rustc", "rustdoc"] {
            let real = toolchain.join("bin").join(program);
            self.install(sysroot.join("bin").join(program), &real);
            symlink(if rustup.is_some() { "rustup".into() } else { real }, bin.join(program)).unwrap();
        }
    }

    /// The name, mode, size and time of all that is in `dirs`, to show that a run left them alone.
    pub fn fingerprint(&self, dirs: &str) -> String {
        self.host(&format!("find {dirs} -printf '%p %m %s %T@\\n' >../list; sort ../list")).stdout
    }
}

/// The binary under test: the one that cargo built, unless `TOPROPE_TEST_BINARY` names another, such as a release.
pub fn built() -> PathBuf {
    std::env::var_os("TOPROPE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_toprope").into()).into()
}

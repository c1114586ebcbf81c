//! Runs the user's own signing program, as git would.

use std::fs;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use toprope_policy::grant::UserDirs;

use crate::files::private_dir;
use crate::ids::fresh_id;
use crate::machine::{Asked, SearchPath, UserGit};

/// Long enough to type a passphrase, or to touch a token.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Key {
    git: UserGit,
    programs: SearchPath,
    dirs: UserDirs,
}

impl Key {
    pub fn new(git: UserGit, programs: SearchPath, dirs: UserDirs) -> Self {
        Self { git, programs, dirs }
    }

    /// With no `user.signingKey`, git names the key by the committer.
    pub fn answers_to(&self, wanted: &str, identity: &str) -> bool {
        let named = wanted.split_once(" <").map(|(name, email)| toprope_git::signable::identity(name, email));
        self.git.get("user.signingkey") == Some(wanted) || named.as_deref() == Some(identity)
    }

    pub fn sign(&self, identity: &str, payload: &[u8]) -> Result<Vec<u8>, String> {
        let dir = self.dirs.state.join(format!("signing-{}", fresh_id()));
        let prepare = || private_dir(&dir).and_then(|()| fs::write(dir.join("text"), payload));
        let signed = prepare().and_then(|()| self.sign_in(&dir, identity)).map_err(|error| error.to_string());
        let _ = fs::remove_dir_all(&dir);
        signed
    }

    fn sign_in(&self, dir: &Path, identity: &str) -> io::Result<Vec<u8>> {
        let file = |name: &str| dir.join(name).to_string_lossy().into_owned();
        let (text, signature) = (file("text"), file("text.sig"));
        let gpg = |keys: &[&str], usual| {
            let (program, key) =
                (self.git.own(keys).unwrap_or(usual), self.git.get("user.signingkey").unwrap_or(identity));
            self.run(&[program, "--no-tty", "--output", &signature, "-bsau", key, &text], true)
        };
        match self.git.get("gpg.format").unwrap_or("openpgp") {
            "ssh" => {
                let key = self.ssh_key()?;
                let program = self.git.own(&["gpg.ssh.program"]).unwrap_or("ssh-keygen");
                let sign = [program, "-Y", "sign", "-n", "git", "-f"];
                match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(&key)) {
                    Some(literal) => {
                        fs::write(file("key"), literal)?;
                        self.run(&[&sign[..], &[&file("key"), "-U", &text]].concat(), true)
                    }
                    None => {
                        let path = self.dirs.absolute(key.as_ref(), &self.dirs.home);
                        self.run(&[&sign[..], &[&path.to_string_lossy(), &text]].concat(), true)
                    }
                }
            }
            "x509" => gpg(&["gpg.x509.program"], "gpgsm"),
            _ => gpg(&["gpg.program", "gpg.openpgp.program"], "gpg"),
        }?;
        fs::read(signature)
    }

    fn ssh_key(&self) -> io::Result<String> {
        if let Some(key) = self.git.get("user.signingkey") {
            return Ok(key.to_owned());
        }
        let words = self.git.own(&["gpg.ssh.defaultkeycommand"]).and_then(shlex::split);
        let words = words.ok_or_else(|| io::Error::other("git has no user.signingKey; set one"))?;
        let listed = self.run(&words.iter().map(String::as_str).collect::<Vec<_>>(), false)?;
        Ok(listed.lines().next().unwrap_or_default().to_owned())
    }

    fn run(&self, argv: &[&str], with_stderr: bool) -> io::Result<String> {
        let program = argv.first().copied().unwrap_or_default();
        let argv: Vec<_> = argv.iter().map(|word| (*word).to_owned()).collect();
        let missing = || io::Error::other(format!("{program} is not found, or lies where a sandbox could change it"));
        let mut command = self.programs.outside(&argv).ok_or_else(missing)?;
        // The sandbox shares the terminal, and could read a passphrase that is typed there.
        command.env("HOME", &self.dirs.home).env_remove("GPG_TTY").env("SSH_ASKPASS_REQUIRE", "force");
        let (said, succeeded) = Asked::start(command, with_stderr)?.answer(Instant::now() + PATIENCE)?;
        let said = String::from_utf8_lossy(&said).into_owned();
        if !succeeded {
            let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
            let hint = "If the key has a passphrase, unlock it in your agent first";
            return Err(io::Error::other(format!("{program} failed: {said}. {hint}")));
        }
        Ok(said)
    }
}

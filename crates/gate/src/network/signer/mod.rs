//! Signed commits and tags, with no key and no agent in the sandbox.
//!
//! Git's `gpg` inside is `data/git-sign.bash`, whatever the user's format: git stores the signature that it is given.

mod key;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::json;
use toprope_egress::{Denial, Event, Stage, Warden as _};
use toprope_git::Repository;
use toprope_git::config::{self, Entry, SIGNS};
use toprope_git::signable::Signable;
use toprope_policy::{Mode, Verdict};

use self::key::Key;
use super::bridge::Caller;
use super::warden::{Warden, lock};
use crate::files::private_dir;
use crate::ids::{digest, fresh_id, short_digest};
use crate::machine::UserGit;
use crate::records::{fields, permission};
use crate::text::excerpt;
use crate::trail::PolicyHash;
use crate::{Error, Gate};

/// Of a commit or a tag, in bytes.
const SIZE_LIMIT: u64 = 1 << 20;

pub(super) struct Signer {
    identity: String,
    /// The lock keeps a command from opening many passphrase dialogues at once.
    key: Mutex<Key>,
    mode: Mode,
    policy_hash: PolicyHash,
    /// Holds git's program and settings, and nothing secret. The sandbox must be able to read it.
    pub dir: PathBuf,
    pub variables: Vec<(&'static str, String)>,
}

/// Puts a file in `dir` under a name that its content decides, so that runs can share it.
fn publish(dir: &Path, content: &[u8]) -> io::Result<PathBuf> {
    let path = dir.join(short_digest(content, 8));
    if fs::read(&path).ok().as_deref() != Some(content) {
        private_dir(dir)?;
        let draft = dir.join(fresh_id());
        fs::File::options().write(true).create_new(true).mode(0o700).open(&draft)?.write_all(content)?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}

impl Signer {
    pub fn new(gate: &Gate, identity: &str, mode: Mode) -> Result<Self, Error> {
        let (dirs, workspace, programs) = (gate.policy.dirs(), gate.policy.workspace(), &gate.machine.search_path);
        let git = UserGit::read(programs, &dirs.home, workspace).unwrap_or_default();
        // Beside the state directory, which no sandbox may see.
        let dir = dirs.state.with_file_name("toprope-signer");
        let settings = || {
            let program = publish(&dir, include_bytes!("../../../data/git-sign.bash"))?;
            let own = [
                Entry::new("gpg.format", "openpgp"),
                Entry::new("gpg.program", program.as_os_str().as_encoded_bytes()),
            ];
            let signs = SIGNS.map(|key| Entry::new(key, git.is_on(key).to_string()));
            publish(&dir, &config::render(&[&own[..], &signs].concat()))
        };
        let settings = settings().map_err(Error::io("write to", &dir))?.to_string_lossy().into_owned();
        // Other repositories, such as those that a test suite makes, keep their own settings.
        let git_dir = Repository::at(workspace).map_or_else(|| workspace.join(".git"), |own| own.git_dir);
        let git_dir = git_dir.to_string_lossy();
        let git_dir: String =
            git_dir.chars().flat_map(|c| "\\*?[".contains(c).then_some('\\').into_iter().chain([c])).collect();
        let variables = vec![
            ("GIT_CONFIG_COUNT", "2".into()),
            ("GIT_CONFIG_KEY_0", format!("includeIf.gitdir:{git_dir}.path")),
            ("GIT_CONFIG_VALUE_0", settings.clone()),
            ("GIT_CONFIG_KEY_1", format!("includeIf.gitdir:{git_dir}/modules/.path")),
            ("GIT_CONFIG_VALUE_1", settings),
        ];
        let key = Mutex::new(Key::new(git, programs.clone(), dirs.clone()));
        Ok(Self { identity: identity.to_owned(), key, mode, policy_hash: gate.policy_hash.clone(), dir, variables })
    }

    pub fn serve(&self, warden: &Warden, mut caller: Caller) -> io::Result<()> {
        let wanted = caller.word()?;
        let payload = caller.bytes(SIZE_LIMIT).map_err(|_| "it is cut short, or over 1 MiB".to_owned());
        match payload.and_then(|payload| self.sign(warden, &wanted, &payload)) {
            Ok(signature) => caller.stream.write_all(&[b"ok\n", &signature[..]].concat()),
            Err(reason) => {
                let denial = Denial { rule: "git.signing".into(), reason: excerpt(&reason), remedy: None };
                let _ = warden.record(&Event { target: "the signer", stage: Stage::Refused(&denial) });
                warden.complain(format!("refused to sign: {} (rule {})", denial.reason, denial.rule));
                writeln!(caller.stream, "no")
            }
        }
    }

    fn sign(&self, warden: &Warden, wanted: &str, payload: &[u8]) -> Result<Vec<u8>, String> {
        let Signable { what, maker, subject } =
            Signable::parse(payload).ok_or("it is not a well-formed commit or tag")?;
        if maker != self.identity {
            return Err(format!("it is in the name of {maker}, and the signer signs only as {}", self.identity));
        }
        let key = lock(&self.key);
        if !key.answers_to(wanted, &self.identity) {
            return Err(format!("it asks for the key {wanted}, and the signer uses only your user.signingKey"));
        }
        let extra = fields([
            ("rule", json!("git.signing")),
            self.policy_hash.field(),
            ("pid", json!(std::process::id())),
            ("signed", json!(digest(payload))),
        ]);
        let reason = excerpt(&format!("Sign {what} as {maker}: {subject}"));
        let record = permission(&warden.call, self.mode, Verdict::Allow, reason, extra);
        warden.log.append(&record).map_err(|error| format!("the audit log cannot be written: {error}"))?;
        key.sign(&self.identity, payload)
    }
}

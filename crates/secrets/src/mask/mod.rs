//! The copy of a secret file that a sandbox sees.

mod env;
mod json;
mod key;
mod value;

use crate::{FileKind, credentials};

pub use env::is_plain_envrc;

/// What stands in place of a masked value. It needs no quoting in a shell, a URL or a host name.
pub const MASK: &str = "toprope-masked";

const NOTICE: &str = "# toprope masked the secrets in this copy. The real file is unchanged.\n";
/// More names than this would help no reader of a message.
const KEY_LIMIT: usize = 256;

/// A file with its secrets replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Masked {
    pub content: Vec<u8>,
    /// The names whose values were masked, in order, without repeats. Empty if the whole file is a secret.
    pub keys: Vec<String>,
}

impl Masked {
    pub(crate) fn add_key(&mut self, key: &str) {
        if self.keys.len() < KEY_LIMIT && !self.keys.iter().any(|known| known == key) {
            self.keys.push(key.to_owned());
        }
    }

    fn notice() -> Self {
        Self { content: NOTICE.into(), keys: Vec::new() }
    }
}

/// The masked copy, or `None` if the content shows that the file holds no secret. An env file always gets a copy.
pub fn mask(kind: FileKind, content: &[u8]) -> Option<Masked> {
    mask_except(kind, content, &[])
}

/// The same, but in an env file the `revealed` keys keep their values.
pub fn mask_except(kind: FileKind, content: &[u8], revealed: &[String]) -> Option<Masked> {
    let text = || String::from_utf8_lossy(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content));
    let is_program = content.starts_with(b"\x7fELF") || content.starts_with(b"#!/");
    match kind {
        FileKind::Env => Some(env::mask(&text(), revealed)),
        _ if content.trim_ascii().is_empty() => None,
        FileKind::Key | FileKind::PossibleKey | FileKind::Store if is_program => None,
        FileKind::Key => (!key::is_public(&text())).then(|| key::mask(&text())),
        FileKind::PossibleKey => key::is_private(&text()).then(|| key::mask(&text())),
        // The lines of a UTF-16 file cannot be told apart, so none of them passes.
        FileKind::ToolConfig if content.contains(&0) => Some(Masked::notice()),
        FileKind::ToolConfig => Some(credentials::strip(content)).filter(|stripped| !stripped.keys.is_empty()),
        FileKind::Json => json::mask(&text(), |_| false),
        FileKind::PossibleJson => json::mask(&text(), json::is_label),
        FileKind::Store => Some(Masked::notice()),
    }
}

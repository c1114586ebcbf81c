//! Recognises secrets, and masks and redacts them.
//!
//! This runs at every start, so it uses tables and plain scans, and no regular expressions.

mod credentials;
mod files;
mod known;
mod mask;
mod names;
mod redact;
mod stream;
mod tokens;
mod url;

pub use credentials::strip_credentials;
pub use files::FileKind;
pub use known::{Lookout, find_known, find_secret, remember, spellings};
pub use mask::{MASK, Masked, is_plain_envrc, mask, mask_except};
pub use names::is_secret_key;
pub use redact::{REDACTED, redact, redact_certain};
pub use stream::StreamRedactor;
pub use tokens::{Token, find_token};
pub use url::strip_url_credentials;

//! Finds the values of secrets, and keeps those of `toprope secret set`.

mod store;

use std::time::{Duration, Instant};

use toprope_policy::Policy;
use toprope_policy::access::{SecretGrant, Source};

pub use store::{list, remove, set};

use crate::ids::random_hex;
use crate::machine::{Asked, SearchPath};
use crate::store::Stored;
use crate::{Error, Gate, files};

/// The longest value, in bytes.
pub const VALUE_LIMIT: usize = 64 << 10;

/// Long enough to unlock a password manager.
const PATIENCE: Duration = Duration::from_secs(120);

/// A secret of one run.
#[derive(Clone)]
pub(crate) struct Resolved {
    pub grant: SecretGrant,
    pub value: String,
    /// It stands for the value in this run, and means nothing in any other.
    pub placeholder: String,
}

/// A value as it was meant, or what is wrong with it.
fn tidied(text: &str) -> Result<&str, &'static str> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err("is blank"),
        value if value.len() > VALUE_LIMIT => Err("is longer than 64 KiB"),
        value if value.contains('\0') => Err("holds a NUL character"),
        value => Ok(value),
    }
}

/// A source's value, or why it has none.
fn read(source: &Source, name: &str, policy: &Policy, programs: &SearchPath) -> Result<String, String> {
    let (what, text) = match source {
        Source::Variable(variable) => {
            let text = std::env::var(variable).map_err(|error| match error {
                std::env::VarError::NotPresent => "is not set".to_owned(),
                std::env::VarError::NotUnicode(_) => "is not UTF-8 text".to_owned(),
            });
            (format!("the variable {variable}"), text)
        }
        Source::Literal(value) => ("its `value`".into(), Ok(value.0.clone())),
        Source::File(path) => {
            let text = files::read_text(path).map_err(|error| format!("cannot be read: {error}"));
            (format!("the file {}", path.display()), text)
        }
        Source::Stored => {
            let mut vault = store::Vault::load(&policy.dirs().state).map_err(|error| error.to_string())?;
            let missing = || format!("is missing; run `toprope secret set {name}`");
            ("its stored value".into(), vault.secrets.remove(name).ok_or_else(missing))
        }
        Source::Command(argv) => (format!("the output of `{}`", argv.join(" ")), printed(argv, programs)),
    };
    text.and_then(|text| Ok(tidied(&text)?.to_owned())).map_err(|why| format!("{what} {why}"))
}

fn printed(argv: &[String], programs: &SearchPath) -> Result<String, String> {
    let command = programs.outside(argv).ok_or("is missing: the program is not found, or a sandbox could change it")?;
    let answer = Asked::start(command, false).and_then(|asked| asked.answer(Instant::now() + PATIENCE));
    match answer.map_err(|error| format!("is missing: {error}"))? {
        (output, true) => String::from_utf8(output).map_err(|_| "is not UTF-8 text".into()),
        (_, false) => Err("is missing: the program failed; run it yourself to see why".into()),
    }
}

/// Teaches the redactor every value that can be had without running anything, and without waiting.
pub(crate) fn learn(policy: &Policy, programs: &SearchPath) {
    for secret in policy.secrets() {
        let at_hand = secret.sources.iter().filter(|source| !matches!(source, Source::Command(_)));
        at_hand
            .filter_map(|source| read(source, &secret.name, policy, programs).ok())
            .for_each(|value| toprope_secrets::remember(&value));
    }
}

impl Gate {
    /// `None` for an optional secret that has no value.
    pub(crate) fn resolve_secret(&self, grant: &SecretGrant) -> Result<Option<Resolved>, Error> {
        let name = &grant.name;
        let mut why = String::new();
        for source in &grant.sources {
            match read(source, name, &self.policy, &self.machine.search_path) {
                Ok(value) if !grant.origins.is_empty() && value.contains(char::is_control) => {
                    why = "it has several lines or a control character, so no header can carry it".into();
                }
                Ok(value) => {
                    toprope_secrets::remember(&value);
                    let placeholder = format!("toprope-placeholder-{}", random_hex::<10>());
                    return Ok(Some(Resolved { grant: grant.clone(), value, placeholder }));
                }
                Err(problem) => why = problem,
            }
        }
        if grant.optional { Ok(None) } else { Err(Error::MissingSecret { name: name.clone(), why }) }
    }
}

//! Values kept in the state directory, which needs no desktop service and which no sandbox can reach.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::approval::outside_sandbox;
use crate::records::record_by_person;
use crate::store::Stored;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Vault {
    pub secrets: BTreeMap<String, String>,
}

impl Stored for Vault {
    const NAME: &'static str = "secrets.json";
}

/// Keeps a value, trimmed, in place of any that has this name.
pub fn set(state: &Path, name: &str, value: &str) -> Result<(), Error> {
    outside_sandbox()?;
    let value = super::tidied(value).map_err(Error::BadSecret)?;
    Vault::update(state, |vault| {
        vault.secrets.insert(name.to_owned(), value.to_owned());
        record_by_person(state, "toprope.secret", None, true, format!("stored the secret {name}"))
    })
}

/// The names that have a value, in order.
pub fn list(state: &Path) -> Result<Vec<String>, Error> {
    outside_sandbox()?;
    Ok(Vault::load(state)?.secrets.into_keys().collect())
}

pub fn remove(state: &Path, name: &str) -> Result<(), Error> {
    outside_sandbox()?;
    Vault::update(state, |vault| {
        vault.secrets.remove(name).ok_or_else(|| Error::NoSuchSecret(name.to_owned()))?;
        record_by_person(state, "toprope.secret", None, false, format!("removed the secret {name}"))
    })
}

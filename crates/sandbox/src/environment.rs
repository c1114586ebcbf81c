//! The variables that a command starts with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use toprope_policy::grant::{Grant, Rights};
use toprope_policy::list;

const ALLOWED: &str = include_str!("../data/environment.txt");

/// Tells a program that it is contained.
pub const MARK: &str = "TOPROPE_SANDBOX";

pub type Variables = BTreeMap<OsString, OsString>;

/// The part of the caller's environment that a command may see, and what the jail adds to it.
pub fn inside(outside: &Variables, cwd: &Path, grant: &Grant) -> Variables {
    let allowed: Vec<&str> = list::entries(ALLOWED).map(|(_, name)| name).collect();
    let mut variables = Variables::new();
    // The cache is another mount, so uv's hard links would fail with a warning.
    variables.insert("UV_LINK_MODE".into(), "copy".into());
    // They note their last look for an update in the private home, so each run would meet a refusal.
    variables.insert("npm_config_update_notifier".into(), "false".into());
    variables.insert("PIP_DISABLE_PIP_VERSION_CHECK".into(), "1".into());
    // They fail where they cannot keep a cache in the project.
    if !grant.rights(&grant.workspace).contains(Rights::CREATE) {
        variables.insert("RUFF_NO_CACHE".into(), "true".into());
        variables.insert("MYPY_CACHE_DIR".into(), "/dev/null".into());
    }
    for (name, value) in outside {
        if grant.env.iter().any(|pattern| matches(pattern, name)) {
            variables.insert(name.clone(), value.clone());
        } else if allowed.iter().any(|pattern| matches(pattern, name)) {
            let stripped = toprope_secrets::strip_url_credentials(value.as_bytes());
            variables.insert(name.clone(), OsStr::from_bytes(&stripped).into());
        }
    }
    variables.insert("HOME".into(), grant.dirs.home.clone().into());
    variables.insert("PWD".into(), cwd.into());
    variables.insert(MARK.into(), "jail".into());
    variables
}

pub fn matches(pattern: &str, name: &OsStr) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    }
}

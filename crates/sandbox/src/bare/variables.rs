//! Sends programs to the private directories.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toprope_policy::grant::beneath;
use toprope_policy::list;

use super::{Bare, Mirror};
use crate::environment::Variables;
use crate::paths;
use crate::view::{self, Node, View};

pub fn redirect(bare: &Bare, view: &View, variables: &mut Variables) {
    let home = variables.get(&OsString::from("HOME")).map(PathBuf::from).unwrap_or_default();
    // Cargo rebuilds a dependency whose path has changed. With nothing to download, it can do with the host's cache.
    let cargo = variables.get(&OsString::from("CARGO_HOME")).map_or_else(|| home.join(".cargo"), PathBuf::from);
    let cargo = (!view.kept.is_active() && cargo.is_dir()).then_some(cargo);
    for (_, value) in variables.iter_mut().filter(|(name, _)| *name != "PWD" && *name != "PATH") {
        let Some(path) = Path::new(value).is_absolute().then(|| paths::trace(Path::new(value))).flatten() else {
            continue;
        };
        if let Some((alias, Node::Alias(source))) = view.enclosing(&path.end) {
            *value = paths::tidy(&source.join(beneath(&path.end, alias).unwrap_or(alias))).into();
        } else if Mirror::holds(view, &path.end) {
            *value = bare.mirror.private(&path.end).into();
        }
    }
    variables.extend(cargo.map(|dir| ("CARGO_HOME".into(), dir.into())));
    for (name, place) in list::section(view::DATA, "real places").filter_map(|entry| entry.split_once("=~/")) {
        if view.shows(&home.join(place)) {
            variables.entry(name.into()).or_insert_with(|| home.join(place).into());
        }
    }
    variables.insert("TMPDIR".into(), bare.temporary.clone().into());
    if Mirror::holds(view, &home) {
        // A JVM takes the home directory from the password file.
        let private = bare.mirror.private(&home);
        variables.insert("GRADLE_USER_HOME".into(), private.join(".gradle").into());
        variables.entry("MAVEN_OPTS".into()).or_default().push(format!(" -Duser.home={}", private.display()));
    }
}

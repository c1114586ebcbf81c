//! Whether `go build` leaves a program behind, which it does only when it is given exactly one package, named `main`.

use std::fs;
use std::path::Path;

use crate::files;

/// A tree with more directories than this before its second package is taken to hold a program.
const DIRECTORY_LIMIT: usize = 500;

/// `packages` is a directory, or one followed by `...` for all beneath it.
pub fn builds_program(packages: &Path) -> bool {
    let tree = packages.parent().filter(|_| packages.ends_with("..."));
    let mut pending = vec![tree.unwrap_or(packages).to_owned()];
    let mut found = Vec::new();
    for _ in 0..DIRECTORY_LIMIT {
        let Some(dir) = pending.pop().filter(|_| found.len() < 2) else { return found == [true] };
        let mut is_main = None;
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let name = name.to_string_lossy();
            if name.starts_with(['.', '_']) || ["testdata", "vendor", "node_modules"].contains(&&*name) {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.extend((tree.is_some() && !path.join("go.mod").exists()).then_some(path));
            } else if name.ends_with(".go") && !name.ends_with("_test.go") && is_main != Some(true) {
                let declares = |line: &str| line.split_whitespace().take(2).eq(["package", "main"]);
                is_main = Some(files::read_text(&path).map_or(true, |text| text.lines().any(declares)));
            }
        }
        found.extend(is_main);
    }
    true
}

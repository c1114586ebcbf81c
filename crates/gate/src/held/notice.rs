//! What a run says about the changes that it held.

use std::path::Path;

const MOST_NAMED: usize = 5;
/// What a package ships in these is nothing that the user or the agent asked for.
const PACKAGE_DIRS: [&str; 2] = ["node_modules", "site-packages"];

pub fn is_shipped(path: &Path) -> bool {
    path.iter().any(|name| PACKAGE_DIRS.iter().any(|dir| name == *dir))
}

/// Whether it is an editor's file that a package's author published by mistake. No package needs one, so nobody is
/// asked about it. On the disk, a link or a move could make it a project's own.
pub fn is_litter(held: &toprope_sandbox::Held) -> bool {
    held.what == "editor tasks" && held.version.is_some() && is_shipped(held.path.as_ref())
}

/// A line for each of the project's own files, and one for all those of packages.
pub fn lines(paths: &[String], id: Option<&str>, dry_run: bool) -> Vec<String> {
    let verb = if dry_run { "would hold" } else { "held" };
    let remedy = id.map(|id| format!(". To see the diff and apply it, the user runs `toprope approve {id}`"));
    let remedy = remedy.unwrap_or_default();
    let (shipped, own): (Vec<_>, Vec<_>) = paths.iter().partition(|path| is_shipped(path.as_ref()));
    let line = |path| {
        format!("{verb} a change to {path}: it is protected, so the file is as it was (rule jail.protected){remedy}")
    };
    let mut lines: Vec<_> = own.iter().take(MOST_NAMED).map(line).collect();
    if let more @ 1.. = own.len() - lines.len() {
        lines.push(format!("{verb} {more} more (rule jail.protected){remedy}"));
    }
    if let Some(first) = shipped.first() {
        let more = if shipped.len() > 1 { format!(" and {} more", shipped.len() - 1) } else { String::new() };
        let remedy = id.map(|id| format!("; `toprope approve {id}` adds them")).unwrap_or_default();
        lines.push(format!("{verb} protected files that packages ship: {first}{more} (rule jail.protected){remedy}"));
    }
    lines
}

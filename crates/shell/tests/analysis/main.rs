//! Commands in these tests are only analysed. `bash.rs` alone runs anything, and only recording stubs.

#![cfg(test)]

mod bash;
mod catalogue;
mod limits;
mod rules;
mod syntax;

use toprope_shell::{Analysis, Catalogue, Context};

fn context() -> Context<'static> {
    Context { cwd: "/work".as_ref(), home: "/home/me".as_ref() }
}

fn analyse(line: &str) -> Analysis {
    Catalogue::new().analyse_line(line, context())
}

/// Checks the effects of each line, and reports all that differ.
fn expect<'a>(cases: impl IntoIterator<Item = (&'a str, &'a str)>) {
    let wrong = cases.into_iter().filter_map(|(line, expected)| {
        let found = analyse(line).summary(context());
        (found != expected).then(|| format!("{line:?}\n   found {found:?}\nexpected {expected:?}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

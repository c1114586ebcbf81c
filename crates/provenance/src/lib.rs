//! Tells whether the bytes of a protected file come from the disk or from a commit that no sandbox wrote.
//!
//! Before a sandbox first changes a repository's refs, the ledger stores the tips, which opens a *window*. While it is
//! open only those tips are trusted. When the last run that shares it ends, each commit that appeared is *tainted*,
//! whoever made it, and the window closes. One that a crash left open is closed by the next run to come by.
//!
//! A commit answers for a file if it is untainted and none of its parents has that file. So a host's commit on top
//! of a sandbox's does not answer for what it merely carries along. What the host itself commits, amends or
//! cherry-picks is the host's, as is a commit to which only the host ever pointed a ref.
//!
//! Git is never run, and its files are untrusted: objects are checked against their names, work is bounded, and
//! whatever cannot be read means no.

mod dir;
mod history;
mod id;
mod ledger;
mod objects;
mod record;
mod refs;
mod search;
mod taint;

pub use ledger::Ledger;
pub use refs::names_commits;

/// What git can track at a path. The bytes of a link are its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File = 0,
    Executable = 1,
    Symlink = 2,
}

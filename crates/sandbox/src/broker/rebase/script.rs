//! The files in which git keeps what a paused rebase or cherry-pick has yet to do.

use std::collections::HashSet;

use bstr::ByteSlice;

const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

#[derive(Clone, Copy)]
pub enum Script {
    Todo,
    /// The whole file is a strategy's name. Git runs `git-merge-NAME`, which a slash makes a path in the work tree.
    Strategy,
    /// In the syntax of git's configuration.
    Options,
}

impl Script {
    pub const ALL: [Self; 3] = [Self::Todo, Self::Strategy, Self::Options];

    /// In the git directory.
    pub fn path(self) -> &'static str {
        match self {
            Self::Todo => "rebase-merge/git-rebase-todo",
            Self::Strategy => "rebase-merge/strategy",
            Self::Options => "sequencer/opts",
        }
    }

    /// `content` with no program in it that was not there `before`.
    pub fn disarmed(self, content: &[u8], before: &[u8]) -> Vec<u8> {
        match self {
            Self::Todo => comment_out(content, before, |line| matches!(words(line).next(), Some(b"x" | b"exec"))),
            Self::Strategy if content == before || is_built_in(content.trim_ascii_end()) => content.into(),
            Self::Strategy => b"ort\n".into(),
            Self::Options => comment_out(content, before, may_name_strategy),
        }
    }
}

fn comment_out(content: &[u8], before: &[u8], runs: fn(&[u8]) -> bool) -> Vec<u8> {
    let known: HashSet<_> = before.lines().collect();
    let is_planted = |line: &[u8]| runs(line) && !known.contains(line);
    let comment = |line: &[u8]| if is_planted(line.trim_ascii_end()) { &b"# "[..] } else { b"" };
    content.lines_with_terminator().flat_map(|line| [comment(line), line]).flatten().copied().collect()
}

/// Only the forms that git writes pass, since a comment or a quotation could make any other look like them.
fn may_name_strategy(line: &[u8]) -> bool {
    let line = line.to_ascii_lowercase();
    match words(&line).collect::<Vec<_>>()[..] {
        [b"strategy", b"=", name] => !is_built_in(name),
        [b"strategy-option", ..] => false,
        _ => line.contains_str("strategy"),
    }
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn is_built_in(strategy: &[u8]) -> bool {
    STRATEGIES.iter().any(|name| name.as_bytes() == strategy)
}

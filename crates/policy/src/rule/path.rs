//! Patterns over paths, and where each spelling anchors them.

use std::path::{Path, PathBuf};

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

use super::{RuleError, Via};
use crate::Verdict;
use crate::grant::{PathPattern, Rights, beneath};
use crate::tool::Tool;

/// Whose conventions a pattern follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    /// As in `.gitignore`: `/a` is in the workspace, `//a` is absolute, and a lone name matches at any depth.
    Claude,
    /// `/a` is absolute, and `*` also matches `/`.
    PilotDeck,
}

/// The paths and rights that a rule is about.
#[derive(Debug, Clone)]
pub(crate) struct PathMatcher {
    pub pattern: PathPattern,
    pub rights: Rights,
    /// It is about this tool alone.
    pub only: Option<Tool>,
    /// It carries a pattern such as `*.pem` to paths outside the workspace.
    pub beyond: bool,
}

impl PathMatcher {
    /// Whether the sandbox can hold a command to it.
    pub fn binds_commands(&self) -> bool {
        self.only.is_none() && !self.beyond
    }

    /// The highest of `path` and its parents that matches, if the rule is about this access.
    pub fn root<'a>(&self, path: &'a Path, needed: Rights, via: Via, inside: bool) -> Option<&'a Path> {
        let applies = self.rights.intersects(needed)
            && self.only.is_none_or(|tool| via == Via::Tool(tool))
            && !(self.beyond && inside);
        if applies { self.pattern.matched_root(path) } else { None }
    }
}

/// What relative paths in a policy start from.
#[derive(Clone, Copy)]
pub struct Anchors<'a> {
    pub workspace: &'a Path,
    pub home: &'a Path,
    /// Follows the links in a path.
    pub resolve: &'a dyn Fn(&Path) -> PathBuf,
}

impl Anchors<'_> {
    /// Where a path that a policy opens up really is. Links in the workspace are not followed, because a sandboxed
    /// command could aim one anywhere.
    pub(crate) fn opened(&self, path: &Path) -> PathBuf {
        if beneath(path, self.workspace).is_some() { path.to_owned() } else { (self.resolve)(path) }
    }

    /// An accent has two encodings that look alike, and systems differ in which they save. A restriction takes both.
    pub(crate) fn matchers(
        &self,
        text: &str,
        spelling: Spelling,
        verdict: Verdict,
        rights: Rights,
    ) -> Result<Vec<PathMatcher>, RuleError> {
        let mut matchers = self.matchers_as_written(text, spelling, verdict, rights)?;
        if verdict != Verdict::Allow && !text.is_ascii() {
            let composed = ComposingNormalizerBorrowed::new_nfc().normalize(text);
            for other in [composed, DecomposingNormalizerBorrowed::new_nfd().normalize(text)] {
                if other != text {
                    matchers.extend(self.matchers_as_written(&other, spelling, verdict, rights)?);
                }
            }
        }
        Ok(matchers)
    }

    fn matchers_as_written(
        &self,
        text: &str,
        spelling: Spelling,
        verdict: Verdict,
        rights: Rights,
    ) -> Result<Vec<PathMatcher>, RuleError> {
        if text.starts_with('$') || (text.starts_with('~') && !Path::new(text).starts_with("~")) {
            return Err(RuleError::new(
                "variables and `~user` are not expanded in paths",
                "write `~/` or the full path",
            ));
        }
        let restricts = verdict != Verdict::Allow;
        let root = Path::new("/");
        let mut anchored: Vec<(&Path, String, bool)> = Vec::new();
        if let Some(rest) = text.strip_prefix('~') {
            anchored.push((self.home, rest.into(), false));
        } else if text.starts_with('/') {
            let absolute = spelling != Spelling::Claude
                || text.starts_with("//")
                || [self.workspace, self.home].iter().any(|known| Path::new(text).starts_with(known));
            // Authors write `/a` for both meanings, so a restriction takes both.
            anchored.extend((absolute || restricts).then(|| (root, text.into(), false)));
            anchored.extend((!absolute).then(|| (self.workspace, text.into(), false)));
        } else {
            let name = if restricts { text.trim_start_matches("./") } else { text }.trim_end_matches('/');
            let lone = spelling == Spelling::Claude && !name.contains('/') && !matches!(name, "" | "." | ".." | "**");
            let pattern = if lone { format!("**/{name}") } else { text.to_owned() };
            if restricts && text.starts_with('*') && name != "**" {
                anchored.push((root, pattern.clone(), true));
            }
            // The sandbox sees only where a write leads, so it needs the target of a link that has this name.
            let is_link = |path: PathBuf| (self.resolve)(&path) != path;
            if restricts && lone && !name.contains(['*', '?', '[']) && is_link(self.workspace.join(name)) {
                anchored.push((self.workspace, name.to_owned(), false));
            }
            anchored.push((self.workspace, pattern, false));
        }

        let mut matchers = Vec::new();
        for (base, pattern, beyond) in anchored {
            let compile = if spelling == Spelling::PilotDeck { PathPattern::spanning } else { PathPattern::new };
            let pattern = compile(base, &pattern).map_err(|error| {
                RuleError::new(
                    format!("this path pattern is invalid: {}", error.msg),
                    "`**` must be a whole name, and `[` must be closed",
                )
            })?;
            let real = if restricts { (self.resolve)(pattern.base()) } else { self.opened(pattern.base()) };
            let matcher = |pattern| PathMatcher { pattern, rights, only: None, beyond };
            if restricts && real != pattern.base() {
                matchers.push(matcher(pattern.clone()));
            }
            matchers.push(matcher(pattern.rebased(real)));
        }
        Ok(matchers)
    }
}

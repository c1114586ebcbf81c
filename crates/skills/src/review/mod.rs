//! An inventory of what a skill holds and would do. It is no verdict on whether the skill is malicious.

mod code;
mod declared;
mod shell;
mod text;

use std::collections::HashSet;

use serde::Serialize;
use toprope_shell::Catalogue;

use crate::signature::{self, Signature, Trust};
use crate::{ENTRY_POINT, Language, Package, Provenance};

/// Findings of one kind in one file, past which the rest are only said to exist.
const MOST_LISTED: usize = 500;
const LONGEST_TEXT: usize = 200;

/// What a finding is about. The kinds that a sandbox would not settle come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    RunsUncalled,
    HiddenInstructions,
    ReachesGuarded,
    BadSignature,
    Download,
    BuiltShell,
    Credential,
    Claim,
    Origin,
    Script,
    Dependency,
    Command,
    Read,
    Write,
    HiddenCharacters,
    Encoded,
    Undetermined,
    Note,
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::RunsUncalled => "Runs without being called",
            Self::HiddenInstructions => "Hidden instructions",
            Self::ReachesGuarded => "Reaches for credential stores or agents' settings",
            Self::BadSignature => "Bad signature",
            Self::Download => "Code downloaded at run time",
            Self::BuiltShell => "Shell lines or code built from text",
            Self::Credential => "Credentials",
            Self::Claim => "Permissions that it claims",
            Self::Origin => "Origins",
            Self::Script => "Scripts",
            Self::Dependency => "Dependencies",
            Self::Command => "Commands",
            Self::Read => "Reads",
            Self::Write => "Writes",
            Self::HiddenCharacters => "Hidden characters",
            Self::Encoded => "Encoded payloads",
            Self::Undetermined => "Not determined",
            Self::Note => "Notes",
        }
    }

    /// Whether a sandbox around the skill's scripts would leave it unsettled.
    pub fn is_concern(self) -> bool {
        self <= Self::BadSignature
    }

    /// Whether it is a warning that is shown in full, however long the review.
    pub fn is_warning(self) -> bool {
        self <= Self::Credential
    }
}

/// Its text comes from the package: it has no secrets, but escape it before showing it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub file: String,
    pub line: usize,
    pub text: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Review {
    pub name: String,
    pub description: String,
    pub provenance: Provenance,
    /// One hash over each file's path, hash and mode.
    pub digest: String,
    pub files: usize,
    pub bytes: usize,
    pub invoked_by: &'static str,
    pub signatures: Vec<Signature>,
    /// By kind, file and line. Each text is listed once for a file, at its first line.
    pub findings: Vec<Finding>,
}

impl Review {
    pub fn of(package: &Package, trust: &Trust, catalogue: &Catalogue) -> Self {
        let mut scan = Scan { catalogue, file: "", findings: Vec::new(), seen: HashSet::new(), counts: Vec::new() };
        for (path, file) in package.tree().files() {
            scan.enter(path);
            let language = Language::of_file(path, &file.bytes);
            if language.is_some() {
                scan.add(Kind::Script, 1, path);
            }
            if package.disarmed.contains(path) {
                scan.add(Kind::Note, 1, "it is no script, so it loses its executable bit");
            }
            let Some(text) = file.text() else {
                scan.binary(&file.bytes, language.is_some());
                continue;
            };
            if path == ENTRY_POINT {
                scan.frontmatter(package);
            }
            scan.declarations(&text, package);
            scan.characters(&text);
            match language {
                Some(Language::Shell) => scan.shell(&text, 0, true),
                Some(language) => scan.code(&text, language, 0),
                None if text::is_prose(path) => scan.prose(&text),
                None => {}
            }
        }
        let signatures = signature::check(package, trust);
        for (file, why) in signatures.iter().flat_map(Signature::faults) {
            scan.findings.push(Finding { kind: Kind::BadSignature, file: file.to_owned(), line: 1, text: why });
        }
        scan.findings.sort();
        let files = package.tree().files();
        Self {
            name: package.name().to_owned(),
            description: toprope_secrets::redact(&package.frontmatter.description).into_owned(),
            provenance: package.provenance.clone(),
            digest: package.manifest().digest(),
            files: files.len(),
            bytes: files.values().map(|file| file.bytes.len()).sum(),
            invoked_by: declared::invoked_by(package),
            signatures,
            findings: scan.findings,
        }
    }

    pub fn has_concerns(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind.is_concern())
    }

    /// Whether an allowed signer vouches for exactly these files.
    pub fn is_signed(&self) -> bool {
        self.signatures.iter().any(|signature| signature.allowed && signature.faults().is_empty())
    }

    /// What this version could do that `old` could not. What has only moved is not new.
    pub fn beyond(&self, old: &Self) -> Vec<Finding> {
        fn key(finding: &Finding) -> (Kind, &str, &str) {
            (finding.kind, &finding.text, if finding.kind.is_warning() { &finding.file } else { "" })
        }
        let known: HashSet<_> = old.findings.iter().map(key).collect();
        let is_new = |finding: &&Finding| finding.kind != Kind::Note && !known.contains(&key(finding));
        let mut new: Vec<_> = self.findings.iter().filter(is_new).cloned().collect();
        let mut add = |kind, text| new.push(Finding { kind, file: ENTRY_POINT.into(), line: 1, text });
        if self.invoked_by != old.invoked_by {
            add(Kind::Claim, format!("it may now be invoked by {}", self.invoked_by));
        }
        let signs = |lost: &&Signature| {
            self.signatures.iter().any(|now| (&now.signer, now.allowed) == (&lost.signer, lost.allowed))
        };
        for lost in old.signatures.iter().filter(|lost| lost.invalid.is_none() && !signs(lost)) {
            add(Kind::BadSignature, format!("{} signed the old version, and not this one", lost.signer));
        }
        new.sort();
        new
    }
}

/// Collects the findings, one file at a time.
struct Scan<'a> {
    catalogue: &'a Catalogue,
    file: &'a str,
    findings: Vec<Finding>,
    seen: HashSet<(Kind, String)>,
    /// By kind.
    counts: Vec<usize>,
}

impl<'a> Scan<'a> {
    fn enter(&mut self, file: &'a str) {
        (self.file, self.counts) = (file, vec![0; Kind::Note as usize + 1]);
        self.seen.clear();
    }

    fn add(&mut self, kind: Kind, line: usize, text: &str) {
        let text = text.trim();
        if self.counts[kind as usize] > MOST_LISTED || !self.seen.insert((kind, text.to_owned())) {
            return;
        }
        self.counts[kind as usize] += 1;
        let text = if self.counts[kind as usize] > MOST_LISTED { "more, which are not listed" } else { text };
        // Secrets go first, since half of one would no longer be recognised.
        let text = toprope_secrets::redact(text);
        let text = match text.split_at(text.floor_char_boundary(LONGEST_TEXT)) {
            (all, "") => all.to_owned(),
            (head, _) => format!("{head}…"),
        };
        self.findings.push(Finding { kind, file: self.file.to_owned(), line, text });
    }

    fn binary(&mut self, bytes: &[u8], is_script: bool) {
        let is_named = |endings: &[&str]| endings.iter().any(|ending| self.file.ends_with(ending));
        let what = match bytes {
            [0x7f, b'E', b'L', b'F', ..]
            | [b'M', b'Z', ..]
            | [0xcf, 0xfa, 0xed, 0xfe, ..]
            | [0, b'a', b's', b'm', ..] => "compiled code",
            _ if is_named(&[".pyc", ".class", ".jar"]) => "compiled code",
            [b'P', b'K', ..] | [0x1f, 0x8b, ..] | [0xfd, b'7', b'z', ..] => "an archive",
            _ if is_script || text::is_prose(self.file) => "not UTF-8 text",
            _ => return,
        };
        self.add(Kind::Undetermined, 1, &format!("it is {what}, and was not read"));
    }
}

/// Each line with its number, where `offset` lines come before the text.
fn numbered(text: &str, offset: usize) -> impl Iterator<Item = (&str, usize)> {
    text.lines().zip(offset + 1..)
}

fn has_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

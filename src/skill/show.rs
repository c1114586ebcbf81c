//! A review, for a person to read.

use std::collections::HashSet;
use std::io;

use toprope_gate::skills::review::{Finding, Kind};
use toprope_gate::skills::signature::Signature;
use toprope_gate::skills::{Outlook, Review};

use crate::output::print;

/// Findings of one kind that the review before an install lists. Warnings and scripts are never cut short.
const BRIEF: usize = 8;

pub fn signature(signature: &Signature) -> String {
    let files = if signature.faults().is_empty() { "the files match" } else { "the files do NOT match" };
    match &signature.invalid {
        Some(why) => format!("invalid: {why}"),
        None if signature.allowed => format!("by {}, an allowed signer; {files}", signature.signer),
        None => format!("by an unknown signer ({}); {files}", signature.signer),
    }
}

/// Each kind under its heading. Unless `whole`, a text is listed once, and a long inventory is cut short.
pub fn findings(findings: &[Finding], whole: bool) -> io::Result<()> {
    for group in findings.chunk_by(|a, b| a.kind == b.kind) {
        let kind = group[0].kind;
        print(format_args!("{}{}", if kind.is_concern() { "! " } else { "" }, kind.title()))?;
        let is_whole = whole || kind.is_warning() || kind == Kind::Script;
        let mut seen = HashSet::new();
        let listed: Vec<_> = group.iter().filter(|finding| is_whole || seen.insert(&finding.text)).collect();
        let most = if is_whole { listed.len() } else { BRIEF };
        for Finding { file, line, text, .. } in listed.iter().take(most) {
            print(if kind == Kind::Script { format!("  {file}") } else { format!("  {file}:{line}  {text}") })?;
        }
        if listed.len() > most {
            print(format_args!("  and {} more, which `toprope skill inspect` lists", listed.len() - most))?;
        }
    }
    Ok(())
}

fn field(name: &str, value: impl std::fmt::Display) -> io::Result<()> {
    print(format_args!("  {name:<11} {value}"))
}

pub fn heading(review: &Review) -> io::Result<()> {
    print(format_args!("{}: {}", review.name, review.description.split_whitespace().collect::<Vec<_>>().join(" ")))?;
    field("Source", &review.provenance)?;
    let files = if review.files == 1 { "file" } else { "files" };
    field("Content", format_args!("{} {files}, {} bytes, sha256:{}", review.files, review.bytes, review.digest))?;
    if review.signatures.is_empty() {
        field("Signature", "none")?;
    }
    review.signatures.iter().try_for_each(|own| field("Signature", signature(own)))?;
    field("Invoked by", review.invoked_by)
}

pub fn outlook(outlook: &Outlook) -> io::Result<()> {
    print("Who controls what")?;
    outlook.trust_boundaries.iter().try_for_each(|own| print(format_args!("  {}: {}", own.what, own.controlled_by)))?;
    print("What it would get")?;
    field("Isolation", &outlook.isolation)?;
    outlook.approvals.iter().try_for_each(|approval| field("Approvals", approval))?;
    field("Verified", outlook.verification)?;
    field("Rollback", outlook.rollback)?;
    outlook.withheld.iter().try_for_each(|withheld| field("Withheld", withheld))?;
    field("Grant", &outlook.grant)
}

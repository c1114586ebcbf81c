//! Reviews as a SARIF 2.1.0 log, for code scanning.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use toprope_gate::skills::review::{Finding, Kind};
use toprope_gate::skills::{ENTRY_POINT, Outlook, Review};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Default)]
pub struct Log {
    kinds: BTreeSet<Kind>,
    results: Vec<Value>,
    skills: Vec<Value>,
}

impl Log {
    fn result(&mut self, rule: Value, level: &str, text: &str, dir: &str, file: &str, line: usize) {
        let uri = utf8_percent_encode(format!("{dir}/{file}").trim_start_matches('/'), ESCAPED).to_string();
        // Viewers would make a link of `[a](b)`, and take `{0}` for a placeholder.
        let text =
            text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}");
        let location = json!({"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}});
        self.results.push(json!({"ruleId": rule, "level": level, "message": {"text": text}, "locations": [location]}));
    }

    pub fn review(&mut self, review: &Review, outlook: &Outlook) {
        for Finding { kind, file, line, text } in &review.findings {
            let level = match (kind.is_concern(), kind.is_warning()) {
                (true, _) => "error",
                (_, true) => "warning",
                _ => "note",
            };
            self.kinds.insert(*kind);
            self.result(json!(kind), level, &format!("{}: {text}", kind.title()), &review.provenance.path, file, *line);
        }
        let Review { name, provenance, digest, invoked_by, signatures, .. } = review;
        self.skills.push(json!({
            "name": name, "provenance": provenance, "digest": digest, "invoked_by": invoked_by,
            "signatures": signatures, "outlook": outlook,
        }));
    }

    pub fn refusal(&mut self, dir: &str, why: &str) {
        self.result("refused".into(), "error", why, dir, ENTRY_POINT, 1);
    }

    pub fn finish(self) -> Value {
        let rules = self.kinds.iter().map(|kind| (json!(kind), kind.title())).chain([("refused".into(), "Refused")]);
        let rules: Vec<_> = rules.map(|(id, title)| json!({"id": id, "shortDescription": {"text": title}})).collect();
        let tool = json!({"driver": {"name": "toprope", "version": env!("CARGO_PKG_VERSION"), "rules": rules}});
        json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{"tool": tool, "results": self.results, "properties": {"skills": self.skills}}],
        })
    }
}

//! Tells a GraphQL request that only reads from one that may change something.

use serde::Deserialize;

/// A repeated key is an error, so the server cannot read another document than this one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    query: String,
    #[serde(default, rename = "variables")]
    _variables: serde::de::IgnoredAny,
    #[serde(default, rename = "operationName")]
    _operation: serde::de::IgnoredAny,
}

/// Whether every definition in the body's document is a query or a fragment.
pub fn only_queries(body: &[u8]) -> bool {
    let is_object = body.trim_ascii_start().starts_with(b"{");
    is_object && serde_json::from_slice(body).ok().and_then(|body: Body| scan(&body.query)).is_some()
}

fn scan(mut rest: &str) -> Option<()> {
    let (mut depth, mut at_definition) = (0_usize, true);
    while let Some(next) = rest.chars().next() {
        let mut length = next.len_utf8();
        match next {
            '#' => length = rest.find(['\n', '\r']).unwrap_or(rest.len()),
            // Parsers disagree on escapes in block strings.
            '"' if rest.starts_with("\"\"\"") => return None,
            '"' => length = string_length(rest)?,
            '{' | '(' => (depth, at_definition) = (depth + 1, false),
            '}' | ')' => {
                depth = depth.checked_sub(1)?;
                at_definition = depth == 0 && next == '}';
            }
            _ if at_definition && !next.is_whitespace() && next != ',' => {
                length = ["query", "fragment"].iter().find(|keyword| rest.starts_with(**keyword))?.len();
                at_definition = false;
            }
            _ => {}
        }
        rest = &rest[length..];
    }
    (depth == 0).then_some(())
}

fn string_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (at, b'"') => return Some(at + 1),
            (_, b'\\') => drop(bytes.next()),
            (_, b'\n' | b'\r') => return None,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::only_queries;

    fn reads(query: &str) -> bool {
        only_queries(serde_json::json!({"query": query, "variables": {"a": "mutation"}}).to_string().as_bytes())
    }

    #[test]
    fn only_a_document_of_queries_and_fragments_reads() {
        for query in [
            "{viewer{login}}",
            "query Q($a: In = {b: 1}) @x { search(q: \"} mutation {\\\"\") { mutation } } fragment F on T { id }",
            "# mutation\nquery{a}",
        ] {
            assert!(reads(query), "{query}");
        }
        for query in ["mutation{a}", "{a},mutation M{b}", "{a} #\rmutation{b}", "subscription{a}", "{a(b:\"", "{a}}"] {
            assert!(!reads(query), "{query}");
        }
        for body in [r#"{"query":"mutation{a}","query":"{a}"}"#, r#"["{a}"]"#, r#"{"query":"{a}","id":"7"}"#] {
            assert!(!only_queries(body.as_bytes()), "{body}");
        }
    }
}

//! Small changes to JSON text, which leave the rest of it as its author wrote it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;
use serde_json::value::RawValue;
use toprope_secrets::{find_known, redact_certain};

/// Fields that a client gives back unread, and how deep the protocol has them. They often look like credentials.
const OPAQUE: [(&str, usize); 5] =
    [("\"id\"", 1), ("\"nextCursor\"", 2), ("\"progressToken\"", 3), ("\"requestState\"", 2), ("\"taskId\"", 4)];

/// Each string of valid JSON with its quotes, and whether it is a field's name.
fn strings(text: &str) -> impl Iterator<Item = (Range<usize>, bool)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].find('"')?;
        let is_escaped = |at: usize| text[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
        end = text[start + 1..].match_indices('"').map(|(at, _)| start + 1 + at).find(|at| !is_escaped(*at))? + 1;
        Some((start..end, text[end..].trim_start().starts_with(':')))
    })
}

/// Whether an object has two fields of one name. Parsers differ in which they take.
pub fn repeats_a_name(text: &str, parsed: &Value) -> bool {
    fn names(value: &Value) -> usize {
        match value {
            Value::Object(fields) => fields.len() + fields.values().map(names).sum::<usize>(),
            Value::Array(items) => items.iter().map(names).sum(),
            _ => 0,
        }
    }
    strings(text).filter(|(_, is_name)| *is_name).count() != names(parsed)
}

/// `text` with U+FFFD for each half of a surrogate pair that stands alone, as JavaScript leaves when it cuts a string.
pub fn with_whole_characters(text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut whole, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find('\\') {
        let escape = &rest[at..];
        let (length, is_half) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (if escape.starts_with("\\\\") { 2 } else { 1 }, false),
        };
        whole.extend([&rest[..at], if is_half { "\\ufffd" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    whole + rest
}

/// Valid JSON without the secrets in its strings.
pub fn redacted(text: &str) -> Cow<'_, str> {
    let (mut clean, mut copied, mut name) = (String::new(), 0, "");
    let (mut end, mut depth) = (0, 0);
    for (span, is_name) in strings(text) {
        let literal = &text[span.clone()];
        // Between strings there are only brackets, marks and numbers.
        let between = &text[std::mem::replace(&mut end, span.end)..span.start];
        depth = depth + between.matches(['{', '[']).count() - between.matches(['}', ']']).count();
        let field = std::mem::replace(&mut name, if is_name { literal } else { "" });
        let is_opaque = OPAQUE.iter().any(|(own, deepest)| *own == field && depth <= *deepest);
        let content: Cow<str> = match literal.contains('\\') {
            true => serde_json::from_str::<String>(literal).unwrap_or_default().into(),
            false => literal[1..literal.len() - 1].into(),
        };
        if let Cow::Owned(masked) = redact_certain(&content)
            && (!is_opaque || find_known(&content).is_some())
        {
            clean.extend([&text[copied..span.start], &Value::from(masked).to_string()]);
            copied = span.end;
        }
    }
    if copied == 0 { text.into() } else { (clean + &text[copied..]).into() }
}

fn fields(object: &str) -> BTreeMap<String, &str> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(object).unwrap_or_default();
    fields.into_iter().map(|(name, value)| (name, value.get())).collect()
}

/// The text of the value at `path`.
pub fn get<'a>(text: &'a str, path: &[&str]) -> Option<&'a str> {
    path.iter().try_fold(text, |object, name| fields(object).remove(*name))
}

/// The text of each item of the array at `path`.
pub fn items<'a>(text: &'a str, path: &[&str]) -> Vec<&'a str> {
    let items: Option<Vec<&RawValue>> = get(text, path).and_then(|array| serde_json::from_str(array).ok());
    items.into_iter().flatten().map(RawValue::get).collect()
}

/// `text` with `value` at `path`, or with nothing there.
pub fn set(text: &str, path: &[&str], value: Option<&str>) -> String {
    let Some((name, rest)) = path.split_first() else { return value.unwrap_or("null").to_owned() };
    let mut fields = fields(text);
    let old = fields.remove(*name);
    let new = if rest.is_empty() { value.map(str::to_owned) } else { Some(set(old.unwrap_or("{}"), rest, value)) };
    fields.extend(new.as_deref().map(|new| ((*name).to_owned(), new)));
    let fields: Vec<_> = fields.into_iter().map(|(name, value)| format!("{}:{value}", Value::from(name))).collect();
    format!("{{{}}}", fields.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_leaves_numbers_and_order_beneath_it_alone() {
        let text = r#"{"r":{"keep":{"z":1.10,"a":123456789012345678901234567890},"drop":1}}"#;
        assert_eq!(set(text, &["r", "drop"], None), r#"{"r":{"keep":{"z":1.10,"a":123456789012345678901234567890}}}"#);
    }

    #[test]
    fn only_lone_halves_are_replaced() {
        assert_eq!(
            with_whole_characters(r"\ud83d\ude00 \\ud83d \ud83d\n\ude00"),
            r"\ud83d\ude00 \\ud83d \ufffd\n\ufffd"
        );
    }
}

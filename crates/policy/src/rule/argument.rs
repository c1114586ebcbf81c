//! Patterns about a tool's named arguments: `table=users`, or `env=prod*, force=true`.

use serde_json::Value;

use super::wildcard;
use crate::Verdict;

/// Whether each `name=pattern` holds. `None` if `pattern` is not of that form.
pub(super) fn matches(pattern: &str, input: &Value, verdict: Verdict) -> Option<bool> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    let pair = |text| str::split_once(text, '=').filter(|(name, _)| is_name(name.trim()));
    let pairs = pattern.split(',').map(pair).collect::<Option<Vec<_>>>().or_else(|| Some(vec![pair(pattern)?]))?;
    Some(pairs.into_iter().all(|(name, pattern)| {
        let mut values = Vec::new();
        gather(input, name.trim(), false, &mut values);
        let pattern = pattern.trim();
        if verdict == Verdict::Allow {
            return !values.is_empty() && values.iter().all(|value| wildcard::matches(pattern, value));
        }
        // A server may well trim a value, or ignore its case.
        values.iter().any(|value| wildcard::matches(&pattern.to_lowercase(), &value.trim().to_lowercase()))
    }))
}

/// The text of each value under `name`, at any depth.
fn gather(value: &Value, name: &str, is_under: bool, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| gather(value, name, is_under || is_named(key, name), found))
        }
        Value::Array(items) => items.iter().for_each(|item| gather(item, name, is_under, found)),
        _ if !is_under => {}
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) if number.is_f64() => found.extend(number.as_f64().map(|number| number.to_string())),
        other => found.push(other.to_string()),
    }
}

/// Some servers read a field's name in any letter case, and take the long s and the Kelvin sign for `s` and `k`.
pub(super) fn is_named(key: &str, name: &str) -> bool {
    let folded = |text: &str| text.to_uppercase().to_lowercase();
    key.eq_ignore_ascii_case(name) || (!key.is_ascii() && folded(key) == folded(name))
}

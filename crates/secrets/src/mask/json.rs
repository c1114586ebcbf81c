//! JSON credentials, such as a service account's. The copy keeps the shape, so that it still loads.

use serde_json::Value;

use super::{MASK, Masked, value};
use crate::names::{is_name_char, is_secret_key, looks_random};
use crate::{find_token, redact};

/// A key is read again for each item of its array, so a longer one is dropped.
const LONGEST_KEY: usize = 256;

/// A string that `is_innocent` does not make the file a secret one, whatever its key.
pub fn mask(text: &str, is_innocent: fn(&str) -> bool) -> Option<Masked> {
    let Ok(mut document) = serde_json::from_str::<Value>(text) else {
        return Some(Masked { content: b"{}\n".into(), keys: Vec::new() });
    };
    // The text shows more than its values: the names, and what a repeated name replaced.
    let has_repeats = || text.matches('"').count() > document.to_string().matches('"').count();
    let shows_more = || find_token(text).is_some() || (redact(text) != text && has_repeats());
    if !holds_secret(&document, false, is_innocent) && !shows_more() {
        return None;
    }
    let mut masked = Masked::default();
    mask_value(&mut document, "", false, &mut masked);
    masked.content = format!("{document:#}\n").into();
    Some(masked)
}

/// Whether `text` reads as something that a page would show: "Forgot your password?".
pub fn is_label(text: &str) -> bool {
    let is_capitalised = text.starts_with(|c: char| c.is_alphabetic() && !c.is_ascii_lowercase());
    (text.contains(' ') || (is_capitalised && text.chars().all(char::is_alphabetic))) && !looks_random(text)
}

/// `secret` says that an enclosing key names a secret.
fn holds_secret(value: &Value, secret: bool, is_innocent: fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => {
            (secret && !text.is_empty() && !is_innocent(text)) || looks_random(text) || redact(text) != *text
        }
        Value::Number(_) => secret,
        Value::Array(items) => items.iter().any(|item| holds_secret(item, secret, is_innocent)),
        Value::Object(map) => {
            map.iter().any(|(key, value)| holds_secret(value, secret || is_secret_key(key), is_innocent))
        }
        Value::Bool(_) | Value::Null => false,
    }
}

fn mask_value(value: &mut Value, key: &str, secret: bool, masked: &mut Masked) {
    let shown = |text: &str| if secret && !text.is_empty() { MASK.to_owned() } else { value::mask(key, text).into() };
    let replacement = match value {
        Value::String(text) => Value::from(shown(text)),
        Value::Number(number) if shown(&number.to_string()) == MASK => Value::from(0),
        Value::Array(items) => return items.iter_mut().for_each(|item| mask_value(item, key, secret, masked)),
        Value::Object(map) => {
            map.retain(|key, _| key.len() <= LONGEST_KEY && !looks_random(key) && find_token(key).is_none());
            return map
                .iter_mut()
                .for_each(|(key, value)| mask_value(value, key, secret || is_secret_key(key), masked));
        }
        _ => return,
    };
    if replacement != *value && !key.is_empty() {
        masked.add_key(&key.replace(|c| !is_name_char(c), "_"));
    }
    *value = replacement;
}

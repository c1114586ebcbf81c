//! Makes text from a command or a file safe to show.

use std::borrow::Cow;

use toprope_secrets::redact;

/// `text` with each character that a terminal would act on, or would not show, written as an escape.
pub fn escaped(text: &str) -> Cow<'_, str> {
    let hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
            || matches!(c, '\u{ad}' | '\u{180e}' | '\u{206a}'..='\u{206f}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
    };
    if !text.contains(hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if hidden(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

/// Text without its secrets, and short enough to read and to store.
pub(crate) fn excerpt(text: &str) -> String {
    const BYTES: usize = 2000;
    const LINES: usize = 20;
    let text = redact(text);
    let end = text.match_indices('\n').nth(LINES - 1).map_or(BYTES, |(at, _)| at.min(BYTES));
    match text.split_at(text.floor_char_boundary(end)) {
        (all, "") => all.to_owned(),
        (head, rest) => format!("{head} … ({} more bytes)", rest.len()),
    }
}

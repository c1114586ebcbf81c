//! Text patterns in which `*` matches anything.

/// Whether all of `text` matches `pattern`. The cost is linear in the text.
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = tail.rsplit_once('*').unwrap_or(("", tail));
    let Some(inner) = text.strip_prefix(head).and_then(|rest| rest.strip_suffix(end)) else { return false };
    middle.split('*').try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_matches_any_text_and_pieces_do_not_overlap() {
        for (pattern, text) in [("a", "a"), ("*", ""), ("a*", "a/b c"), ("*b*d", "abcd"), ("a**b", "ab")] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("a", "ab"), ("a*a", "a"), ("*b*b*", "ab"), ("a*b*c", "acb")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}

//! The format of the built-in lists: `[headings]`, one entry a line, `#` comments.
//! It is read at every start, so it needs no parser and allocates nothing.

/// Each entry of `text` with the heading that it stands under.
pub fn entries(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut heading = "";
    text.lines().filter_map(move |line| {
        if let Some(name) = line.strip_prefix('[').and_then(|l| l.strip_suffix(']')) {
            heading = name;
            return None;
        }
        (!line.is_empty() && !line.starts_with('#')).then_some((heading, line))
    })
}

/// The entries of `text` under one heading.
pub fn section<'a>(text: &'a str, heading: &'a str) -> impl Iterator<Item = &'a str> {
    entries(text).filter_map(move |(under, entry)| (under == heading).then_some(entry))
}

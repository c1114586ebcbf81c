//! User names and passwords in URLs, wherever they stand in a text.

use std::borrow::Cow;
use std::ops::Range;

use bstr::ByteSlice;

/// The span of the credential in each URL: what stands between `://` and `@`. The user of an SSH URL is none.
pub fn user_infos(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    text.find_iter("://").filter_map(move |at| {
        let start = at + 3;
        let ends =
            |&i: &usize| text[i].is_ascii_whitespace() || b"\"`<>".contains(&text[i]) || text[i..].starts_with(b"://");
        let url = &text[start..(start..text.len()).find(ends).unwrap_or(text.len())];
        let authority = &url[..url.find_byte(b'/').unwrap_or(url.len())];
        // What follows a colon and is no port is a password, here one with a bare slash in it.
        let is_cut = || {
            let port = authority.rsplit_once_str(":").map(|(_, port)| port);
            port.is_some_and(|port| !port.starts_with(b"$") && !port.iter().all(|b| b.is_ascii_digit() || *b == b']'))
        };
        let len = authority.rfind_byte(b'@').or_else(|| url.rfind_byte(b'@').filter(|_| is_cut()))?;
        (!text[..at].ends_with(b"ssh") || url[..len].contains(&b':')).then_some(start..start + len)
    })
}

/// `text` with the user name and password taken out of each URL in it.
pub fn strip_url_credentials(text: &[u8]) -> Cow<'_, [u8]> {
    let mut stripped = Vec::new();
    let mut copied = 0;
    for span in user_infos(text) {
        stripped.extend(&text[copied..span.start]);
        copied = span.end + 1;
    }
    if copied == 0 {
        return Cow::Borrowed(text);
    }
    stripped.extend(&text[copied..]);
    Cow::Owned(stripped)
}

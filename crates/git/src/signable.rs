//! The text that git has signed for a commit or a tag, from gitformat-signature(5).

use bstr::ByteSlice;

/// A commit or a tag that has no signature yet.
#[derive(Debug, PartialEq, Eq)]
pub struct Signable {
    /// "a commit of tree …" or "the tag … of …".
    pub what: String,
    /// The committer or tagger, as `Name <email>`.
    pub maker: String,
    /// The first line of its message.
    pub subject: String,
}

/// A name and an address as git writes them, less the punctuation that some versions trim.
pub fn identity(name: &str, email: &str) -> String {
    let trimmed = |text: &str| text.trim_matches(|c: char| c <= ' ' || ".,:;<>\"\\'".contains(c)).to_owned();
    format!("{} <{}>", trimmed(name), trimmed(email))
}

fn id(text: &str) -> Option<&str> {
    (matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(text)
}

/// The identity in `Name <email> 1700000000 +0100`.
fn person(text: &str) -> Option<String> {
    let (name, rest) = text.split_once(" <")?;
    let (email, time) = rest.split_once("> ")?;
    let (seconds, zone) = time.split_once(' ')?;
    let is_zone = zone.len() == 5 && zone.strip_prefix(['+', '-'])?.bytes().all(|byte| byte.is_ascii_digit());
    let is_plain = |text: &str| !text.contains(['<', '>']);
    (seconds.parse::<u64>().is_ok() && is_zone && is_plain(name) && is_plain(email)).then(|| identity(name, email))
}

impl Signable {
    /// `None` for anything but the headers that git itself writes, in its order, and a message.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let (head, message) = payload.split_once_str("\n\n").filter(|_| !payload.contains(&0))?;
        let head = head.to_str_lossy();
        let mut lines = head.split('\n').peekable();
        let mut field = |start: &str| Some(&lines.next_if(|line| line.starts_with(start))?[start.len()..]);
        let (what, maker) = if let Some(tree) = field("tree ") {
            while let Some(parent) = field("parent ") {
                id(parent)?;
            }
            person(field("author ")?)?;
            let committer = person(field("committer ")?)?;
            field("encoding ");
            while field("mergetag ").is_some() {
                while field(" ").is_some() {}
            }
            (format!("a commit of tree {}", id(tree)?), committer)
        } else {
            let object = id(field("object ")?)?;
            field("type ").filter(|kind| ["commit", "tag", "tree", "blob"].contains(kind))?;
            (format!("the tag {} of {object}", field("tag ")?), person(field("tagger ")?)?)
        };
        let subject = message.lines().next().unwrap_or_default().to_str_lossy().into_owned();
        lines.next().is_none().then_some(Self { what, maker, subject })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_headers_that_git_writes_pass() {
        let (id, ada) = ("a".repeat(40), "Ada Jr. <ada@example.test> 1700000000 +0100");
        let head = format!("tree {id}\nparent {id}\nauthor B <b@example.test> 1 -0000\ncommitter {ada}\n");
        let tag = format!("object {id}\ntype commit\ntag v1\ntagger {ada}\n");
        for good in
            [head.clone(), format!("{head}encoding latin1\nmergetag object {id}\n type commit\n \n x\n"), tag.clone()]
        {
            let found = Signable::parse(format!("{good}\nFirst\n\nmore\n").as_bytes()).expect(&good);
            assert_eq!((found.maker, &*found.subject), (identity("Ada Jr.", "ada@example.test"), "First"));
        }
        for bad in [
            format!("{head}committer {ada}\n"),
            format!("{head}gpgsig x\n"),
            format!("{head} continued\n"),
            format!("{tag}tagger {ada}\n"),
            head.replace("tree a", "tree "),
            head.replace("+0100", "+0100 <b@example.test> 1 +0000"),
            "certificate version 0.1\n".into(),
        ] {
            assert_eq!(Signable::parse(format!("{bad}\nFirst\n").as_bytes()), None, "{bad}");
        }
    }
}

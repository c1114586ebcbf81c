//! The list of ref updates with which a client begins a push, from gitprotocol-pack(5).

/// One ref that a push would change.
#[derive(Debug, PartialEq, Eq)]
pub struct Update<'a> {
    pub name: &'a str,
    pub deletes: bool,
}

/// What was sent is no plain list of updates. A signed push is not one.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// The updates that `sent` begins with, or `None` if their list has not ended yet.
pub fn updates(mut sent: &[u8]) -> Result<Option<Vec<Update<'_>>>, Malformed> {
    let is_hex = |text: &[u8]| text.iter().all(u8::is_ascii_hexdigit);
    let is_id = |text: &str| matches!(text.len(), 40 | 64) && is_hex(text.as_bytes());
    let mut updates = Vec::new();
    while let Some(head) = sent.get(..4) {
        let digits = str::from_utf8(head).ok().filter(|_| is_hex(head));
        let length = match digits.and_then(|digits| usize::from_str_radix(digits, 16).ok()) {
            Some(0) => return Ok(Some(updates)),
            Some(length @ 5..) => length,
            _ => return Err(Malformed),
        };
        let Some((packet, rest)) = sent.split_at_checked(length) else { break };
        sent = rest;
        // Capabilities follow a NUL.
        let line = packet[4..].split(|&byte| byte == 0).next().and_then(|line| str::from_utf8(line).ok());
        let line = line.ok_or(Malformed)?;
        match line.strip_suffix('\n').unwrap_or(line).split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_id(id) => {}
            [old, new, name]
                if is_id(old) && is_id(new) && !name.contains(char::is_control) && !name.contains("..") =>
            {
                updates.push(Update { name, deletes: new.bytes().all(|digit| digit == b'0') });
            }
            _ => return Err(Malformed),
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(text: &str) -> String {
        format!("{:04x}{text}", text.len() + 4)
    }

    #[test]
    fn the_list_is_read_only_once_it_has_ended() {
        let (id, none) = ("a".repeat(40), "0".repeat(40));
        let lines =
            [format!("shallow {id}\n"), format!("{none} {id} refs/heads/a\0 atomic"), format!("{id} {none} refs/b\n")];
        let list = lines.map(|line| packet(&line)).concat() + "0000";
        let expected = [Update { name: "refs/heads/a", deletes: false }, Update { name: "refs/b", deletes: true }];
        assert_eq!(updates(format!("{list}PACK").as_bytes()), Ok(Some(expected.into())));
        assert!((0..list.len()).all(|end| updates(&list.as_bytes()[..end]) == Ok(None)));
        for bad in ["0001", "+010", "PACK", &packet("push-cert\0"), &packet(&format!("{id} {id} refs/heads/a/../b"))] {
            assert_eq!(updates(bad.as_bytes()), Err(Malformed), "{bad}");
        }
    }
}

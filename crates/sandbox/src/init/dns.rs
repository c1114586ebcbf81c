//! Reads a DNS query.

pub const HEADER: usize = 12;

/// The name that a query asks about, and where its question ends.
pub fn question(packet: &[u8]) -> Option<(String, usize)> {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*packet.get(at)?) {
        labels.push(String::from_utf8_lossy(packet.get(at + 1..at + 1 + length)?));
        at += 1 + length;
    }
    // The root label, the type and the class.
    let end = at + 5;
    (end <= packet.len()).then(|| (labels.join("."), end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_read_only_when_it_is_whole() {
        let query = [&[0; HEADER][..], b"\x03pkg\x07example\x04test\0\0\x01\0\x01"].concat();
        assert_eq!(question(&query), Some(("pkg.example.test".into(), query.len())));
        assert!((0..query.len()).all(|cut| question(&query[..cut]).is_none()));
    }
}

//! Values that the redactor is told about.

use toprope_secrets::{StreamRedactor, find_secret, redact, remember};

#[test]
fn a_remembered_value_is_found_in_its_common_spellings() {
    let texts = ["a pl/um \"tree 7 b", "?q=pl%2Fum%20%22tree%207", r#"["pl/um \"tree 7"]"#, "bWU6cGwvdW0gInRyZWUgNw=="];
    assert!(texts.iter().all(|text| redact(text) == *text && find_secret(text).is_none()));
    remember("pl/um \"tree 7");
    assert!(texts.iter().all(|text| redact(text).contains("[redacted]") && find_secret(text).is_some()));
    assert_eq!(redact(texts[0]), "a [redacted] b");
}

#[test]
fn a_stream_is_redacted_wherever_it_is_cut() {
    let text = b"a fig-fig-leaf, fig-leaf-green; fig-";
    for size in 1..=text.len() {
        let mut redactor = StreamRedactor::new(["fig-leaf", "fig-leaf-green"]);
        let shown: Vec<u8> = text.chunks(size).chain([&[][..]]).flat_map(|piece| redactor.push(piece)).collect();
        assert_eq!(String::from_utf8(shown).unwrap(), "a fig-[redacted], [redacted]; fig-");
    }
}

#[test]
fn a_lookout_sees_a_value_wherever_the_stream_is_cut() {
    let value = "FAKE-LOOKED-FOR-1";
    toprope_secrets::remember(value);
    let sees = |permitted: Option<&str>, text: &str, size| {
        let mut lookout = toprope_secrets::Lookout::except(permitted);
        text.as_bytes().chunks(size).any(|piece| lookout.sees(piece))
    };
    let text = format!("{0}{value}{0}", "x".repeat(70));
    for size in 1..text.len() {
        assert!(sees(None, &text, size) && !sees(Some(value), &text, size), "{size}");
        assert!(!sees(None, &text.replace('1', "2"), size), "{size}");
    }
}

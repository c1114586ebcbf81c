use bstr::ByteSlice;
use toprope_git::config::{Entry, ParseError, SIZE_LIMIT, parse, render};

use crate::Scratch;

/// What git reads in `content`, or `None` if it refuses it.
fn listed_by_git(scratch: &Scratch, content: &[u8]) -> Option<Vec<Entry>> {
    std::fs::write(scratch.path("config"), content).unwrap();
    let output = scratch.try_sh("exec git config --file config --no-includes --list -z");
    let entry = |text: &[u8]| match text.split_once_str("\n") {
        Some((key, value)) => Entry::new(key, value),
        None => Entry { key: text.into(), value: None },
    };
    let entries = output.stdout.split_inclusive(|&byte| byte == 0).map(|text| entry(&text[..text.len() - 1]));
    output.status.success().then(|| entries.collect())
}

/// Before version 2.45, git turned each unquoted tab or return inside a value into a space.
fn with_plain_spaces(entries: Option<Vec<Entry>>) -> Option<Vec<Entry>> {
    let plain = |value: bstr::BString| value.replace("\t", " ").replace("\r", " ").into();
    Some(entries?.into_iter().map(|entry| Entry { key: entry.key, value: entry.value.map(plain) }).collect())
}

#[track_caller]
fn agrees(scratch: &Scratch, content: &[u8]) -> bool {
    let ours = parse(content).ok();
    let is_valid = ours.is_some();
    assert_eq!(with_plain_spaces(ours), with_plain_spaces(listed_by_git(scratch, content)), "{:?}", content.as_bstr());
    is_valid
}

#[test]
fn odd_files_read_as_git_reads_them() {
    let scratch = Scratch::new();
    let valid: &[&[u8]] = &[
        b"",
        b"\xef\xbb\xbf[core]\r\n\tfsmonitor = x\r\n",
        b"[CoRe]FsMonitor=x",
        b"[a.B]c\n[a \"B\"]c\n[a.b \"C\"]d=",
        b"[user]\nname = a\\\n[core]\\\nfsmonitor = x\n",
        b"[user]\nname = a # \\\n[core]fsmonitor = x\n",
        b"[user]\n# \\\nname = \"a;b\" c\\t ; d\n",
        b"[core \"fsmonitor\0\"]\nx = ./mark\0tail\n",
        b"[user]\rname = a\r[core]\rfsmonitor = x\r",
        b"name = no section\n",
        b"[a \"q\\\"\\\\\\x\"]b = \"\" c \"\"",
    ];
    for content in valid {
        assert!(agrees(&scratch, content), "{:?}", content.as_bstr());
    }
    let invalid: &[&[u8]] = &[b"\xef\xbb[a]", b"[]", b"[a", b"[a ]", b"[a]\nb # c", b"[a]\nb=\"", b"[a]\nb=\\x", b"\0"];
    for content in invalid {
        assert!(!agrees(&scratch, content), "{:?}", content.as_bstr());
    }
}

#[test]
fn random_files_read_as_git_reads_them() {
    const LINES: [&str; 6] = ["[core]", "[A.b]", "[r \"O o\"]", "Key = v w", "k=\"q\" ; c", "flag"];
    const NOISE: [&str; 18] =
        ["\n", "\r\n", "\r", " ", "\t", "\\", "\\\n", "\"", "#", ";", "=", "[", "]", ".", "\0", "\x0c", "é", "n"];
    let scratch = Scratch::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut valid = 0;
    for _ in 0..600 {
        let mut content: Vec<u8> = (0..4).flat_map(|_| [LINES[rng.usize(..6)], "\n"]).collect::<String>().into();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..=content.len());
            content.splice(at..at + usize::from(at < content.len() && rng.bool()), NOISE[rng.usize(..18)].bytes());
        }
        valid += usize::from(agrees(&scratch, &content));
    }
    assert!((100..500).contains(&valid), "{valid} files were valid, so one side is barely tested");
}

#[test]
fn git_reads_back_what_is_rendered() {
    let entries = [
        Entry::new("user.name", " A \"B\" \\ #c;\n[core]\td\r"),
        Entry::new("url.https://a.example.test/\"x\\.insteadof", ""),
        Entry { key: "user.useconfigonly".into(), value: None },
    ];
    let invalid = [Entry::new("a]\n[core.fsmonitor", "x"), Entry::new("nameless", "x"), Entry::new("a.b=c", "x")];
    let rendered = render(&[&entries[..], &invalid].concat());
    assert_eq!(listed_by_git(&Scratch::new(), &rendered).unwrap(), entries);
}

#[test]
fn errors_give_the_line_and_sizes_are_bounded() {
    assert_eq!(parse(b"[a]\nb = 1\n!\n"), Err(ParseError::Syntax(3)));
    assert_eq!(parse(&vec![b'\n'; SIZE_LIMIT + 1]), Err(ParseError::TooLarge));
    let repeated_header = format!("[{}]\n{}", "a".repeat(100_000), "b\n".repeat(100_000));
    assert_eq!(parse(repeated_header.as_bytes()), Err(ParseError::TooLarge));
}

//! `audit export --session` and `audit verify --bundle`.

use serde_json::Value;

use crate::{toprope, world};

#[test]
fn a_bundle_holds_one_session_and_verifies_where_the_log_is_not() {
    let (here, there) = (world(), world());
    for (session, word) in [("s", "one"), ("other", "private"), ("s", "two")] {
        toprope(&here, &format!("run --session {session} -- echo {word}")).ok();
    }
    let bundle = toprope(&here, "audit export --session s").ok().stdout;
    assert!(bundle.contains("echo two") && !bundle.contains("private"), "{bundle}");
    let manifest: Value = serde_json::from_str(bundle.lines().next().unwrap()).unwrap();
    let verify = format!("audit verify --bundle b --signer {}", manifest["signer"].as_str().unwrap());
    for saved in [bundle.clone(), format!("\u{feff}{}\r\n", bundle.replace('\n', " \r\n"))] {
        there.write("b", saved);
        assert!(toprope(&there, &verify).ok().stdout.contains("intact: 4 records of the session s."));
    }
    toprope(&there, "audit verify --bundle b --signer 00").exits(1).says(&["another key"]);

    // Records that are sound by themselves, under the same numbers.
    toprope(&there, "run --session s -- echo forged").ok();
    let foreign = toprope(&there, "audit export --session s").ok().stdout.lines().nth(1).unwrap().to_owned();
    type Change<'a> = &'a dyn Fn(&mut Vec<String>);
    let cases: [(Change, &str, &str); 7] = [
        (&|lines| lines[3] = lines[3].replace("two", "six"), "line 4 ", "edited"),
        (&|lines| drop(lines.remove(2)), "line 3 ", "removed or reordered"),
        (&|lines| lines.swap(1, 3), "line 2 ", "removed or reordered"),
        (&|lines| lines.truncate(3), "line 3 ", "2 more records"),
        (&|lines| lines.push(foreign.clone()), "line 6 ", "not in the manifest"),
        (&|lines| lines[1] = foreign.clone(), "line 1 ", "not the records that were signed"),
        (&|lines| lines[0] = lines[0].replace(",5,6]", "]"), "line 1 ", "signature"),
    ];
    for (change, place, what) in cases {
        let mut lines = bundle.lines().map(String::from).collect();
        change(&mut lines);
        there.write("b", lines.join("\n"));
        toprope(&there, &verify).exits(1).says(&[place, what]);
    }
    there.write("b", "");
    toprope(&there, &verify).exits(2).says(&["manifest"]);

    toprope(&here, "audit export --session absent").exits(2).says(&["no session"]);
    let file = here.state.join("audit/current.jsonl");
    here.write(&file, here.read(&file).replace("private", "public!"));
    assert_eq!(toprope(&here, "audit export --session s").exits(1).stdout, "");
}

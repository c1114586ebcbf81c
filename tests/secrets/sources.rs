//! Where values come from, and where they never show.

use serde_json::json;

use crate::common::Run;
use crate::support::*;

pub const VALUE: &str = "plum-tree-4711";

/// A secret `db` that the program `client` gets, which prints it in pieces and says whether it is right.
fn desk(source: &str) -> Desk {
    let desk = Desk::new(&format!("[secrets.db]\n{source}\nenv = 'DB_PASS'\nprogram = 'client'"));
    let client = "#!/bin/sh\necho \"${#DB_PASS}\"; printf %.4s \"$DB_PASS\"; sleep 0.05; echo \"${DB_PASS#????}\"; echo \"$DB_PASS\" >&2";
    desk.write_program(desk.root.join("bin/client"), client);
    desk
}

#[track_caller]
fn assert_handed(desk: &Desk, variable: &str) {
    let outcome = desk.run(&["--secret", "db"], &["client"]).env("SOURCE", variable).finish().ok();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (&*format!("{}\n[redacted]\n", VALUE.len()), "[redacted]\n"));
    assert!(!json!(desk.audit()).to_string().contains(VALUE));
}

#[test]
fn each_source_gives_its_value_trimmed() {
    assert_handed(&desk("value = '${SOURCE}'"), &format!("  {VALUE}\n"));
    assert_handed(&desk(&format!("value = ' {VALUE} '")), "");
    assert_handed(&desk(&format!("command = ['echo', '{VALUE}']")), "");

    let desk = desk("file = '~/key.txt'");
    desk.write(desk.home.join("key.txt"), format!("\u{feff}{VALUE}\r\n"));
    assert_handed(&desk, "");
}

#[test]
fn a_stored_value_works_headless() {
    let desk = desk("");
    let missing = || desk.run(&["--secret", "db"], &["client"]).finish().exits(125).says(&["toprope secret set db"]);
    missing();
    desk.feed(&["secret", "set", "db"], " \n").exits(2).says(&["blank"]);
    assert!(!desk.cli(&["secret", "set", "db", VALUE]).exits(2).stderr.contains(VALUE));
    desk.feed(&["secret", "set", "db"], format!("{VALUE}\n")).ok();
    assert_eq!(desk.cli(&["secret", "list"]).ok().stdout, "db\n");
    assert_eq!(desk.host("stat -c %a ~/.local/state/toprope/secrets.json").stdout, "600\n");
    assert_handed(&desk, "");
    desk.cli(&["secret", "remove", "db"]).ok();
    desk.cli(&["secret", "remove", "db"]).exits(2);
    missing();
}

#[test]
fn a_missing_or_blank_value_stops_only_the_runs_that_need_it() {
    let desk = desk("value = '${SOURCE}'");
    let touch = |options: &[&str]| desk.run(options, &["touch", "ran"]);
    touch(&["--secret", "db"]).finish().exits(125).says(&["missing_api_key", "SOURCE", "not set"]);
    touch(&["--secret", "db"]).env("SOURCE", " ").finish().exits(125).says(&["missing_api_key", "SOURCE", "blank"]);
    assert!(!desk.exists("ran"));
    assert_eq!(desk.audit().last().unwrap()["errorCode"], "missing_api_key");
    touch(&[]).finish().ok();
    assert!(desk.exists("ran"));
}

#[test]
fn every_other_program_gets_a_placeholder() {
    let desk = desk("value = '${SOURCE}'");
    let length = |desk: &Desk, line: &str| {
        let mut run = desk.toprope(&["run", "--secret", "db", "--env", "SOURCE", "-c", line]);
        run.env("SOURCE", VALUE).finish().ok().stdout.lines().next().unwrap().parse::<usize>().unwrap()
    };
    assert_eq!(length(&desk, "client"), VALUE.len());
    assert_eq!(length(&desk, "echo ${#SOURCE}"), 0);
    for line in ["client; true", "client $DB_PASS", "client 2>log", "LD_PRELOAD= client", "sh -c 'client | cat'"] {
        assert!(length(&desk, line) > VALUE.len(), "{line}");
    }
    desk.lines(&[], &[(ASK, "client")]);
    desk.copy(desk.root.join("bin/client"), "client");
    assert!(length(&desk, "./client") > VALUE.len());
}

#[test]
fn a_source_is_out_of_every_sandboxs_reach() {
    let desk = desk("file = 'key.txt'");
    desk.write("key.txt", VALUE);
    desk.write("other.txt", "plain");
    let outcome = desk.jailed(&[], "cat other.txt key.txt; mv key.txt moved").finish();
    assert_eq!((&*outcome.stdout, desk.read("key.txt")), ("plain", VALUE.into()));
    desk.requests(&[], &[(DENY, fs("read", "key.txt")), (ALLOW, fs("read", "other.txt"))]);

    let program = desk.write_program("print", format!("#!/bin/sh\necho {VALUE}"));
    desk.policy(&format!("[secrets.db]\ncommand = [{program:?}]\nenv = 'DB_PASS'\nprogram = 'client'"));
    desk.run(&["--secret", "db"], &["client"]).finish().exits(125).says(&["a sandbox could change it"]);
}

#[test]
fn a_literal_is_refused_where_a_sandbox_could_read_it_and_is_never_repeated() {
    let table = format!("[secrets]\ndb = {{ origins = ['https://a.example.test'], value = '{VALUE}' }}");
    let desk = Desk::new(&table);
    assert!(!desk.cli(&["policy", "show"]).ok().stdout.contains(VALUE));
    desk.policy(&format!("[secrets.db]\nvalue = '{VALUE}"));
    assert!(!desk.cli(&["check", "-c", "ls"]).exits(2).stderr.contains(VALUE));
    desk.policy("");
    desk.write("toprope.toml", table);
    assert!(!desk.cli(&["check", "-c", "ls"]).exits(2).says(&["a sandbox could read"]).stderr.contains(VALUE));
}

#[test]
fn a_request_that_carries_a_known_value_is_denied() {
    let allow = "[network]\nallow = ['https://a.example.test']\n";
    let post = |payload: &str| with(net("https://a.example.test"), json!({"payload": payload}));
    let carrying = [
        post(VALUE),
        net(&format!("https://a.example.test/?q={VALUE}")),
        shell(&format!("curl https://a.example.test/{VALUE}")),
    ];
    Desk::new(allow).requests(&[], &carrying.clone().map(|request| (ALLOW, request)));
    let desk = Desk::new(&format!("{allow}[secrets.db]\nvalue = '{VALUE}'\norigins = ['https://a.example.test']"));
    desk.requests(&[], &carrying.clone().map(|request| (DENY, request)));
    desk.requests(&[], &[(ALLOW, post("def check(password): pass"))]);
    assert!(!json!(desk.decide_all(&[], carrying.into_iter())).to_string().contains(VALUE));
    desk.run(&[], &["echo", VALUE]).finish().ok();
    assert!(!json!(desk.audit()).to_string().contains(VALUE));
}

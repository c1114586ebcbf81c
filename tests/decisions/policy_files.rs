//! Errors and warnings in policy files, and `policy show`, `test` and `schema`.

use crate::support::*;

#[test]
fn a_broken_policy_stops_everything_with_the_line_and_the_fix() {
    let desk = Desk::new("");
    let table = [
        ("policy.toml", "[rules]\ndney = []", "dney", "did you mean `deny`?"),
        ("policy.toml", "\nmode = 'Auto'", "'Auto'", "did you mean `auto`?"),
        ("policy.toml", "[rules]\ndeny = 'Bash'", "'Bash'", "expected a sequence"),
        ("policy.toml", "[rules]\ndeny = ['git push']", "'git push'", "`Bash(git push:*)`"),
        ("policy.toml", "[rules]\ndeny = ['Bash(rm']", "'Bash(rm'", "does not end with `)`"),
        ("policy.toml", "[rules]\ndeny = ['Read(a**b)']", "'Read(a**b)'", "`**` must be a whole name"),
        ("policy.toml", "[network]\nallow = ['https://a.test/x']", "'https://a.test/x'", "has a path"),
        ("policy.toml", "[network]\nallow = ['a.test']", "'a.test'", "scheme"),
        ("policy.toml", "[filesystem]\nread = ['$HOME/a']", "'$HOME/a'", "`~/`"),
        ("policy.toml", "[limits]\ntimeout = '5'", "'5'", "with its unit"),
        ("policy.toml", "[rules]\ndeny = [\"Bash(rm\\u0000)\"]", "\"Bash(rm\\u0000)\"", "invisible character"),
        ("policy.toml", "\nversion = 2", "2", "version 1"),
        ("permissions.json", "{\n\"allowedTools\": [\"bash\", 12]}", "12", "a rule in quotes"),
        ("permissions.json", "{\n\"skipPermissions\": \"true\"}", "\"true\"", "true or false"),
    ];
    for (name, text, underlined, fix) in table {
        let path = desk.write(desk.config.join(name), text);
        let shown = desk.cli(&["check", "--", "true"]).exits(2).stderr;
        let lines: Vec<_> = shown.lines().collect();
        let at = lines.iter().position(|line| line.contains('^')).unwrap_or_else(|| panic!("{shown}"));
        let marked = lines[at].find('^').unwrap()..=lines[at].rfind('^').unwrap();
        assert!(
            &lines[at - 1][marked] == underlined && shown.contains(&format!("{name}:2")) && shown.contains(fix),
            "{shown}"
        );
        std::fs::remove_file(path).unwrap();
    }
    desk.write(desk.config.join("permissions.json"), r#"{"disalowedTools": []}"#);
    assert!(desk.cli(&["check", "--", "true"]).exits(2).stderr.contains("did you mean `disallowedTools`?"));
}

#[test]
fn a_policy_that_is_not_a_plain_file_is_an_error() {
    let desk = Desk::new("");
    desk.write(desk.home.join(".ssh/id"), "CANARY key");
    for make in ["mkfifo", "mkdir", "ln -s nowhere", "ln -s ~/.ssh/id", "truncate -s 5M", "printf '\\377\\376m\\0' >"] {
        desk.host(&format!("rm -rf toprope.toml; {make} toprope.toml"));
        let shown = desk.cli(&["check", "--", "true"]).exits(2).stderr;
        assert!(shown.contains("toprope.toml") && !shown.contains("CANARY"), "{shown}");
    }
}

#[test]
fn a_policy_reads_the_same_however_it_was_saved() {
    let desk = Desk::new(
        "\u{feff}mode = \"ask\"\r\n[rules]\r\nallow = [\" bash ( make  lint :* ) \"]\r\ndeny = [\"BASH: ls *\"]\r\n",
    );
    desk.lines(&[], &[(ALLOW, "make lint"), (ASK, "make"), (DENY, "ls")]);
}

#[test]
fn a_rule_that_can_never_apply_is_pointed_out() {
    let desk = Desk::new("[rules]\nask = ['Bash(kubectl *)']\nallow = ['Bash(kubectl get *)']");
    let outcome = desk.cli(&["check", "-c", "kubectl get pods"]).exits(3);
    assert!(outcome.stdout.contains("Bash(kubectl *)") && outcome.stdout.contains("policy.toml:2"), "{outcome}");
    assert!(outcome.stderr.contains("can never apply") && outcome.stderr.contains("policy.toml:3"), "{outcome}");

    for rules in [
        "deny = ['Edit(src/**)']\nallow = ['Edit(src/gen/**)']",
        "deny = ['Bsah(rm:*)']",
        "allow = ['Bash(a * | b)']",
        "deny = ['mcp__a']\nask = ['mcp__a']",
    ] {
        desk.policy(&format!("[rules]\n{rules}"));
        assert!(desk.cli(&["policy", "show"]).ok().stderr.contains("can never apply"), "{rules}");
    }
    desk.policy(
        "[rules]\nask = ['Bash(kubectl delete *)', 'Bash(git push)']\nallow = ['Bash(kubectl *)', 'Bash(git push:*)']",
    );
    desk.cli(&["policy", "show"]).ok().quiet();
}

#[test]
fn show_merges_the_layers_and_prints_a_policy() {
    let desk = Desk::new(
        "mode = 'ask'\n[rules]\nallow = ['Bash(echo \"a\":*)']\n[filesystem]\nwrite = ['~/notes']\nprotect = ['db']\n[limits]\nmemory = '1GiB'",
    );
    desk.write("toprope.toml", "[actors.bot]\ndeny = ['WebFetch']");
    let shown = desk.cli(&["policy", "show"]).ok().stdout;
    for (entry, source) in [
        ("mode = \"ask\"", "policy.toml:1"),
        ("echo", "policy.toml:3"),
        ("WebFetch", "toprope.toml:2"),
        ("unlisted", "default"),
    ] {
        assert!(shown.lines().any(|line| line.contains(entry) && line.ends_with(source)), "{shown}");
    }
    let entries = |text: &str| text.lines().map(|line| line.split('#').next().unwrap().to_owned()).collect::<String>();
    desk.policy(&shown);
    desk.host("rm toprope.toml");
    assert_eq!(entries(&desk.cli(&["policy", "show"]).ok().stdout), entries(&shown));
}

#[test]
fn test_checks_the_examples() {
    let examples = "[[examples]]\ncommand = 'make'\nexpect = 'deny'\n[[examples]]\nrequest = { capability = 'fs.read', paths = ['a'] }\nexpect = 'allow'\n";
    let desk = Desk::new(examples);
    let failing = desk.cli(&["policy", "test"]).exits(1);
    assert!(
        failing.stderr.contains("expected deny, but `make` gets allow")
            && failing.stdout.contains("1 passed, 1 failed"),
        "{failing}"
    );
    desk.policy(&format!("{examples}[rules]\ndeny = ['Bash(make:*)']"));
    assert!(desk.cli(&["policy", "test"]).ok().stdout.contains("2 passed, 0 failed"));
}

#[test]
fn the_schema_describes_the_file() {
    let schema: serde_json::Value =
        serde_json::from_str(&Desk::new("").cli(&["policy", "schema"]).ok().stdout).unwrap();
    assert_eq!(schema["additionalProperties"], false);
    assert_eq!(schema["$defs"]["Rules"]["properties"]["deny"]["items"]["type"], "string");
}

//! `policy import`.

use serde_json::json;

use crate::support::*;

/// Imports a file from the home directory, adopts the result, and returns what did not carry over.
fn adopt(desk: &Desk, agent: &str, file: &str, text: &str) -> String {
    desk.write(desk.home.join(file), text);
    let outcome = desk.cli(&["policy", "import", agent]).ok();
    desk.policy(&outcome.stdout);
    outcome.stderr
}

#[test]
fn claude_code_settings() {
    let desk = Desk::new("");
    let settings = json!({
        "permissions": {
            "allow": ["Bash(npm test:*)", "Read(/notes/**)", "Bash(broken"],
            "deny": ["Read(./private/**)"],
            "defaultMode": "acceptEdits",
            "additionalDirectories": ["../outside"],
        },
        "sandbox": {"network": {"allowedDomains": ["*.example.test"]}},
        "hooks": {},
    });
    let lost = adopt(&desk, "claude", ".claude/settings.json", &settings.to_string());
    assert!(lost.contains("Bash(broken") && lost.contains("`hooks`"), "{lost}");
    desk.requests(
        &[],
        &[
            (ALLOW, shell("npm test")),
            (ASK, shell("make")),
            (ALLOW, fs("write", "a")),
            (ALLOW, fs("write", "../outside/a")),
            (ALLOW, fs("read", "~/.claude/notes/a")),
            (DENY, fs("read", "private/a")),
            (ALLOW, net("https://a.example.test")),
        ],
    );
}

#[test]
fn codex_rules() {
    let desk = Desk::new("");
    let rules = r#"
# pushing (with a stray quote: ')
prefix_rule(
    pattern = ["git", ["push", 'fetch']],  # alternatives
)
prefix_rule(pattern=["make", "a b"], decision="forbidden", justification="""not "here" """)

prefix_rule(pattern=["cargo"], decision="prompt")
prefix_rule(pattern=[TOOL])
host_executable(name="git", paths=["/usr/bin/git"])
if False:

    prefix_rule(pattern=["npm", "publish"])
"#;
    let lost = adopt(&desk, "codex", ".codex/rules/default.rules", rules);
    assert!(["justification", "TOOL", "host_executable", "if False"].iter().all(|what| lost.contains(what)), "{lost}");
    desk.lines(
        &[],
        &[
            (ALLOW, "git push"),
            (ALLOW, "git fetch"),
            (DENY, "make 'a b'"),
            (ALLOW, "make a"),
            (ASK, "cargo test"),
            (ASK, "npm publish"),
        ],
    );
}

#[test]
fn gemini_policies() {
    let desk = Desk::new("");
    let policy = r#"rule = [
        { toolName = "run_shell_command", commandPrefix = ["git push", "git fetch"], decision = "allow", priority = 100 },
        { toolName = "run_shell_command", commandPrefix = "npm publish", decision = "allow", modes = ["yolo"] },
        { toolName = "run_shell_command", commandRegex = "^rm", decision = "deny" },
        { toolName = ["write_file", "replace"], decision = "ask_user", modes = ["default"] },
        { mcpName = "db", toolName = "drop", decision = "deny" },
    ]"#;
    let lost = adopt(&desk, "gemini", ".gemini/policies/mine.toml", policy);
    assert!(
        ["rule 2", "commandRegex", "`modes` of rule 4", "priorities"].iter().all(|what| lost.contains(what)),
        "{lost}"
    );
    desk.requests(
        &[],
        &[
            (ALLOW, shell("git push")),
            (ASK, shell("npm publish")),
            (ASK, fs("write", "a")),
            (DENY, tool("mcp__db__drop", json!({}))),
        ],
    );
}

#[test]
fn a_broken_or_missing_file_imports_nothing() {
    let desk = Desk::new("");
    desk.cli(&["policy", "import"]).exits(2);
    for (name, text) in
        [("a.rules", "prefix_rule(pattern=['git'"), ("a.json", "{\"permissions\": {\"deny\": 1}}"), ("a.yaml", "")]
    {
        desk.write(name, text);
        assert_eq!(desk.cli(&["policy", "import", name]).exits(2).stdout, "");
    }
}

#[test]
fn a_directory_that_no_policy_can_name_is_reported() {
    let desk = Desk::new("");
    let settings = json!({"permissions": {"additionalDirectories": ["../*/a", "$HOME/b", "", "../outside"]}});
    let lost = adopt(&desk, "claude", ".claude/settings.json", &settings.to_string());
    assert_eq!(lost.matches("not a plain path").count(), 3, "{lost}");
    desk.requests(&[], &[(ALLOW, fs("write", "../outside/a"))]);
}

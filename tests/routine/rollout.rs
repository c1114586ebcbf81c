//! Managed restrictions, shared trust, replays and unattended runs.

use serde_json::json;
use toprope_gate::policy::Boundary;
use toprope_gate::{Gate, Mode, Request};

use crate::common::Run;
use crate::support::*;

#[test]
fn bypass_can_be_forbidden() {
    let desk = Desk::new("mode = 'bypass'");
    assert_eq!(desk.gate().policy().mode(), Mode::Bypass);
    desk.write(desk.options().managed, "forbid = ['bypass']");
    assert_eq!(desk.gate().policy().mode(), Mode::Auto);
    let mut options = desk.options();
    options.overrides.mode = Some(Mode::Bypass);
    assert!(Gate::open(options).is_err_and(|error| error.to_string().contains("managed policy")));
}

#[test]
fn uncontained_programs_and_waivers_can_be_forbidden() {
    let desk = Desk::new("[boundary]\nprocess = ['Bash(true:*)']\nwaive = ['datagrams']");
    let state = || {
        let gate = desk.gate();
        (gate.decide(&Request::shell("true")).grant.unwrap().boundary.unwrap(), gate.policy().waived().len())
    };
    assert_eq!(state(), (Boundary::Process, 1));
    for (forbidden, left) in [("process", (Boundary::Jail, 1)), ("waivers", (Boundary::Process, 0))] {
        desk.write(desk.options().managed, format!("forbid = ['{forbidden}']"));
        assert_eq!(state(), left);
    }
}

#[test]
fn the_binary_keeps_to_what_is_forbidden() {
    let desk = Desk::new("");
    let under = |forbidden: &str, line: &str| {
        desk.write(desk.root.join("etc/toprope/policy.toml"), format!("forbid = [{forbidden}]"));
        let script = format!("mount -t overlay -o lowerdir={}/etc:/etc overlay /etc; {line}", desk.root.display());
        desk.command("unshare").args(["--map-current-user", "--keep-caps", "--mount", "sh", "-ec", &script]).finish()
    };
    let bypass = "toprope run --mode bypass -- true";
    under("", bypass).ok();
    under("'bypass'", bypass).says(&["managed policy"]);

    let contained = "toprope run -- printenv TOPROPE_SANDBOX";
    for (policy, forbidden) in [
        ("boundary.process = ['Bash(printenv:*)']", "'process'"),
        ("host_commands.own.argv = ['printenv', 'TOPROPE_SANDBOX']", "'host_commands'"),
    ] {
        desk.policy(policy);
        assert_ne!(under("", contained).stdout, "jail\n");
        assert_eq!(under(forbidden, contained).ok().stdout, "jail\n");
    }

    desk.policy("boundary.waive = ['datagrams']");
    let waives = |forbidden| {
        let shown = under(forbidden, "toprope policy show").ok().stdout;
        shown.lines().any(|line| line.contains("\"datagrams\""))
    };
    assert!(waives("") && !waives("'waivers'"));
}

#[test]
fn trust_is_shared_by_a_repositorys_worktrees_and_by_nothing_else() {
    let desk = Desk::new("");
    desk.write("toprope.toml", "network.allow = ['https://docs.example.test']");
    desk.host(
        "git add .; git commit -qm policy; git worktree add -q ../a; git worktree add -q ../b; git clone -q . ../copy
         mkdir ../claims; cp toprope.toml ../a/.git ../claims",
    );
    let expect = |verdict, dirs: &[&str]| {
        dirs.iter()
            .for_each(|dir| desk.requests(&["--workspace", dir], &[(verdict, net("https://docs.example.test"))]));
    };
    for place in [".", "../a"] {
        desk.cli(&["trust", "--workspace", place]).ok();
        expect(ALLOW, &[".", "../a", "../b"]);
        expect(ASK, &["../copy", "../claims"]);
        desk.cli(&["trust", "--revoke", "--workspace", "../b"]).ok();
        expect(ASK, &[".", "../a", "../b"]);
    }
    desk.cli(&["trust", "--workspace", "../a"]).ok();
    desk.host("git worktree remove ../a; echo '# edited' >>../b/toprope.toml");
    expect(ALLOW, &["."]);
    expect(ASK, &["../b"]);
}

#[test]
fn a_replay_shows_what_a_candidate_would_have_changed() {
    let desk = Desk::new("");
    for line in ["ls", "touch a", "touch a", "git reset --hard", "echo API_KEY=hunter2"] {
        desk.cli(&["run", "-c", line]);
    }
    let replay = |more: &[&str]| desk.cli(&[&["policy", "test", "--replay"], more].concat());
    assert!(replay(&[]).ok().stdout.starts_with("4 unchanged, 0 stricter, 0 looser; 1 not replayed"));

    desk.write("../candidate.toml", "[rules]\ndeny = ['Bash(touch:*)']\nallow = ['Bash(git reset:*)']");
    let before = desk.audit().len();
    let shown = replay(&["--policy", "../candidate.toml"]).ok().stdout;
    for line in
        ["allow -> deny  2x  touch a", "ask -> allow  1x  git reset --hard", "1 unchanged, 2 stricter, 1 looser"]
    {
        assert!(shown.contains(line), "{shown}");
    }
    assert_eq!(desk.audit().len(), before);

    let colleagues = desk.cli(&["log", "--json"]).stdout.replace(desk.ws.to_str().unwrap(), "/no/such/app");
    desk.write("../log.jsonl", format!("\u{feff}{}", colleagues.replace('\n', "\r\n")));
    assert!(replay(&["../log.jsonl", "--policy", "../candidate.toml"]).ok().stdout.contains("2 stricter, 1 looser"));
    replay(&["README.md"]).exits(2).says(&["line 1"]);
}

#[test]
fn only_what_is_authorised_passes_after_untrusted_content() {
    let table =
        "[[authorize]]\nrepository = 'git@github.com:team/app.git'\npush = ['agent/*']\ndraft_pull_requests = true";
    let desk = Desk::new(&format!("rules.allow = ['Bash(git push:*)']\n{table}"));
    desk.host("git remote add origin git@github.com:team/app; git remote add other git@github.com:team/b; git switch -qc agent/x");
    let informed = with(shell("true"), json!({"session": "s", "influenced_by": ["an issue"]}));
    desk.feed(&["run", "--request", "-"], informed.to_string()).ok();
    let draft = "gh pr create --draft --repo team/app --head agent/x --title Fix --body-file README.md";
    let cases = [
        (ALLOW, "git push".to_owned()),
        (ALLOW, "git push -u origin HEAD".into()),
        (ALLOW, "git commit -m x && git push origin main:refs/heads/agent/y agent/x".into()),
        (ALLOW, draft.into()),
        (ASK, "git push origin main".into()),
        (ASK, "git push origin agent/x agent/x:main".into()),
        (ASK, "git push other agent/x".into()),
        (ASK, "git push --force origin agent/x".into()),
        (ASK, "git push origin +agent/x".into()),
        (ASK, "git push origin :agent/x".into()),
        (ASK, "git push --tags".into()),
        (ASK, "git push origin \"$branch\"".into()),
        (ASK, draft.replace("--draft", "")),
        (ASK, draft.replace("--draft", "--draft=false")),
        (ASK, draft.replace("team/app", "team/b")),
        (ASK, draft.replace("agent/x", "main")),
        (ASK, format!("{draft} -R team/b")),
        (ASK, format!("{draft}; ./script.sh")),
        (ASK, "gh pr merge 1".into()),
    ];
    let in_session = |line: &str| with(shell(line), json!({"session": "s"}));
    desk.requests(&[], &cases.iter().map(|(verdict, line)| (*verdict, in_session(line))).collect::<Vec<_>>());

    desk.policy("");
    desk.write("toprope.toml", table);
    desk.toprope(&["trust"]).finish().ok();
    desk.requests(&[], &[(ASK, in_session("git push"))]);
}

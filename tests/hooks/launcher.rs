//! The launcher runs a ticket's line once, whatever it is given.

use crate::agent::{Agent, HOSTS};
use crate::common::Run;

#[test]
fn a_line_arrives_whole_in_the_jail_under_the_agents_ids() {
    for host in HOSTS {
        let agent = Agent::new(host);
        let line = "printf '%s|' \"it's\" $TOPROPE_SANDBOX `echo a` \\\n'$b' é; cat <<E\n'\"\nE\nexit 3";
        assert_eq!(agent.shell("true").input["description"], "d");
        assert_eq!(agent.run(line).exits(3).quiet().stdout, "it's|jail|a|$b|é|'\"\n");
        let records = agent.world.audit();
        let [.., permission, _launch, outcome] = &records[..] else { panic!("{records:?}") };
        assert_eq!([&permission["sessionId"], &permission["actor"], &outcome["errorCode"]], ["s1", host, "exit_3"]);
        assert!(permission["toolCallId"] == outcome["toolCallId"] && records.len() == 4);
        assert!(host == "gemini" || (outcome["toolCallId"] == "c2" && outcome["turnId"] == "t1"));
    }
}

#[test]
fn a_ticket_is_good_for_one_launch() {
    let agent = Agent::new("codex");
    let reply = agent.shell("echo x >> count");
    let launches = [(); 4].map(|()| agent.world.command("bash").args(["-c", reply.command()]).start());
    let mut codes = launches.map(|launch| launch.finish().code());
    codes.sort();
    assert_eq!((codes, agent.world.read("count")), ([0, 126, 126, 126], "x\n".into()));
}

#[test]
fn no_arguments_make_it_run_anything_else() {
    let agent = Agent::new("codex");
    let reply = agent.shell("touch meant");
    let ticket = reply.command().split(' ').nth(2).unwrap();
    let copy = agent.world.copy(agent.world.state.join(format!("tickets/{ticket}.json")), "copy.json");
    let cases: [(&[&str], i32); 7] = [
        (&[], 2),
        (&["--", "touch other"], 2),
        (&["-c", "touch other"], 2),
        (&["--write", "/", ticket], 2),
        (&[copy.to_str().unwrap().trim_end_matches(".json")], 126),
        (&["0123456789abcdef0123", "--", "touch other"], 126),
        (&[ticket, "--", "touch other"], 126),
    ];
    for (arguments, code) in cases {
        agent.world.toprope(&[&["launch"], arguments].concat()).finish().exits(code);
    }
    assert!(!agent.world.exists("other") && !agent.world.exists("meant"));
    agent.shell(&format!("toprope launch {ticket}")).is("deny", "toprope");
    agent.shell("echo {} | toprope hook claude").is("deny", "toprope");

    // A model that copies the form gets its line judged afresh.
    agent.run(reply.command()).ok();
    assert!(agent.world.exists("meant"));
    agent.shell(&reply.command().replace("touch meant", "sudo true")).is("deny", "privileges");
}

#[test]
fn a_launch_is_judged_again() {
    let agent = Agent::new("claude");
    let [allowed, asked] = ["touch a", "touch ../outside/b"].map(|line| agent.shell(line));
    agent.policy("rules.deny = ['Bash(touch a)']\nrules.ask = ['Bash(touch:*)']");
    agent.bash(allowed.command()).exits(126).says(&["deny rule"]);
    agent.bash(asked.is("ask", "beyond the workspace").command()).exits(126).says(&["needs approval"]);
    assert!(!agent.world.exists("a") && !agent.world.exists("../outside/b"));
    agent.bash(agent.shell("touch ../outside/b").is("ask", "ask rule").command()).ok();
    assert!(agent.world.exists("../outside/b"));
}

#[test]
fn claudes_shell_follows_a_cd_within_the_workspace() {
    let agent = Agent::new("claude");
    let ends_in = |line: &str| {
        let outcome = agent.bash(&format!("{}; pwd", agent.shell(line).command())).ok().quiet();
        outcome.stdout.trim_end().replace(agent.world.ws.to_str().unwrap(), "ws")
    };
    assert_eq!(ends_in("mkdir 'a $(b'; cd a*; cat; echo out"), "out\nws/a $(b");
    assert_eq!(ends_in("cd /tmp"), "ws");
    assert_eq!(ends_in("cd a* && false"), "ws");
}

#[test]
fn the_workspace_is_where_the_agent_started_whatever_directory_a_call_names() {
    let mut agent = Agent::new("codex");
    agent.world.host("git init -q ../outside");
    agent.common["cwd"] = agent.world.outside.to_str().into();
    agent.shell("touch a").is("deny", "beyond the workspace");
    agent.world.mkdir("sub");
    agent.common["cwd"] = agent.world.ws.join("sub").to_str().into();
    agent.run("touch a").ok();
    assert!(agent.world.exists("sub/a"));
}

#[test]
fn what_a_command_left_running_ends_with_the_session() {
    let agent = Agent::new("claude");
    agent.run("flock held sleep 600 >/dev/null 2>&1 & while flock -n held true; do sleep .1; done").ok();
    let is_free = || agent.world.command("flock").args(["-n", "held", "true"]).finish().success();
    assert!(!is_free());
    assert!(agent.send("SessionEnd", &().into()).is_null());
    crate::common::eventually("the lock is free", is_free);
}

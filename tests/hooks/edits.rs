//! The agent's own edits are in the journal, and a contract can gate its turn.

use serde_json::json;

use crate::agent::Agent;
use crate::common::Run;

fn edit(agent: &Agent, path: &str, content: &str) {
    let reply = agent.before("write_file", json!({"file_path": path, "content": content}));
    // Someone looks at the journal while the edit is on its way.
    agent.world.toprope(&["diff"]).finish().ok();
    agent.world.write(path, content);
    agent.after(&reply);
}

#[test]
fn undo_takes_back_one_turn_of_edits_and_commands() {
    let agent = Agent::new("gemini");
    let world = &agent.world;
    agent.send("BeforeAgent", &().into());
    edit(&agent, "README.md", "first\n");
    agent.send("BeforeAgent", &().into());
    edit(&agent, "README.md", "second\n");
    edit(&agent, "a/b/c.txt", "new\n");
    agent.run("echo third >> README.md").ok();
    agent.send("AfterAgent", &().into());
    world.toprope(&["undo", "--turn"]).finish().ok();
    assert_eq!((world.read("README.md"), world.exists("a")), ("first\n".into(), false));
}

#[test]
fn a_patch_that_moves_and_deletes_is_undone() {
    let agent = Agent::new("codex");
    agent.world.write("old", "gone\n");
    let patch =
        "*** Begin Patch\n*** Update File: README.md\n*** Move to: d/moved\n*** Delete File: old\n*** End Patch";
    let reply = agent.before("apply_patch", json!({"command": patch}));
    agent.world.host("mkdir d; mv README.md d/moved; rm old");
    agent.after(&reply);
    agent.world.toprope(&["undo", "--turn", "t1"]).finish().ok();
    assert_eq!(agent.world.host("ls; cat README.md old").stdout, "README.md\nold\nhi\ngone\n");
}

#[test]
fn an_approved_edit_is_journalled_and_a_declined_one_claims_nobodys_work() {
    let agent = Agent::new("claude");
    let world = &agent.world;
    edit(&agent, "../outside/approved", "x");
    assert!(world.audit().iter().any(|record| record["approver"].is_string()));
    agent.before("Write", json!({"file_path": "../outside/declined"})).is("ask", "");
    world.write("../outside/declined", "the user's own");
    agent.send("Stop", &().into());
    agent.send("SessionEnd", &().into());
    world.toprope(&["undo", "--turn", "t1"]).finish().ok();
    assert_eq!(world.host("ls ../outside").stdout, "declined\n");
}

#[test]
fn an_edit_that_never_reported_back_can_still_be_undone() {
    let agent = Agent::new("opencode");
    agent.before("edit", json!({"filePath": "README.md"})).is("allow", "");
    agent.world.write("README.md", "half");
    agent.send("Stop", &().into());
    assert_eq!(agent.world.audit().last().unwrap()["errorCode"], "not_reported");
    agent.world.toprope(&["undo", "--turn", "t1", "--force"]).finish().ok();
    assert_eq!(agent.world.read("README.md"), "hi\n");
}

#[test]
fn a_failed_contract_sends_the_agent_back_three_times_and_keeps_its_work() {
    let mut agent = Agent::new("claude");
    agent.policy("[verify.turn]\nrun = ['echo looked; test -e done']\nchanges = ['*.md', 'done']");
    assert!(agent.send("Stop", &().into()).is_null(), "a turn that changed nothing is not checked");
    edit(&agent, "README.md", "draft\n");
    for _ in 0..3 {
        let reply = agent.send("Stop", &().into());
        let reason = reply["reason"].as_str().unwrap();
        assert!(
            reply["decision"] == "block" && reason.contains("test -e done") && reason.ends_with("looked"),
            "{reply}"
        );
    }
    let reply = agent.send("Stop", &().into());
    assert!(
        reply["decision"].is_null() && reply["systemMessage"].as_str().unwrap().contains("undo --turn t1"),
        "{reply}"
    );
    assert_eq!(agent.world.read("README.md"), "draft\n");

    agent.common["prompt_id"] = "t2".into();
    agent.run("touch done stray").ok();
    assert!(agent.send("Stop", &().into())["reason"].as_str().unwrap().contains("stray"));
    agent.run("rm stray").ok();
    assert!(agent.send("Stop", &().into()).is_null());
}

#[test]
fn an_env_file_of_the_agents_own_is_not_masked_and_the_users_stays_masked() {
    let agent = Agent::new("claude");
    edit(&agent, ".env.test", "API_KEY=made-up\n");
    assert_eq!(agent.run("cat .env.test").stdout, "API_KEY=made-up\n");
    agent.before("Read", json!({"file_path": ".env.test"})).is("allow", "");
    agent.world.write(".env", "API_KEY=FAKE-1\n");
    edit(&agent, ".env", "API_KEY=FAKE-1\nPORT=1\n");
    assert!(!agent.run("cat .env").ok().stdout.contains("FAKE-1"));
}

#[test]
fn a_write_vouches_only_for_the_lines_that_it_gave() {
    let agent = Agent::new("claude");
    let world = &agent.world;
    edit(&agent, ".env.test", "PORT=1\nAPI_KEY=made-up\n");
    let reply = agent.before("Edit", json!({"file_path": ".env.test", "old_string": "up", "new_string": "over"}));
    world.write(".env.test", "PORT=1\nAPI_KEY=made-over\n");
    agent.after(&reply);
    assert_eq!(agent.run("cat .env.test").stdout, "PORT=1\nAPI_KEY=made-over\n");

    world.write("deploy/.env", "API_KEY=FAKE-1\n");
    for (path, swap) in [(".env.local", "ln -s deploy/.env .env.local"), ("other/.env", "mv deploy other")] {
        let reply = agent.before("Write", json!({"file_path": path, "content": "API_KEY=made-up\n"}));
        world.host(swap);
        agent.after(&reply);
        assert!(agent.run(&format!("cat {path}")).ok().stdout.contains("API_KEY=toprope-masked"));
    }
}

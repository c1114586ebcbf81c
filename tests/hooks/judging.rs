//! Every tool is judged, and an ask goes where the agent can take it.

use serde_json::json;

use crate::agent::{Agent, HOSTS};
use crate::common::{Run, Terminal};

const PUBLISH: &str = "npm publish";

#[test]
fn each_kind_of_tool_gets_its_verdict() {
    let agent = Agent::new("claude");
    agent.policy("rules.deny = ['mcp__db__drop', 'Skill(bad)']\nnetwork.allow = ['https://a.example.test']");
    agent.world.write(".env", "API_KEY=FAKE-1\n");
    agent.world.host("ln -s .env link");
    let file = |path: &str| json!({"file_path": path});
    for (tool, input, decision) in [
        ("Read", file("README.md"), "allow"),
        ("Read", file(".env"), "ask"),
        ("Read", file("link"), "ask"),
        ("Read", file("~/.ssh/config"), "deny"),
        ("Write", file("src/a.rs"), "allow"),
        ("Write", file(".git/hooks/pre-commit"), "ask"),
        ("Write", file(".claude/settings.json"), "ask"),
        ("Write", file("~/.claude/settings.json"), "deny"),
        ("Write", file(agent.world.binary.to_str().unwrap()), "deny"),
        ("Edit", file("toprope.toml"), "deny"),
        ("NotebookEdit", json!({"notebook_path": "../outside/a.ipynb"}), "ask"),
        ("Monitor", json!({"command": "sudo true"}), "deny"),
        ("WebFetch", json!({"url": "https://a.example.test/"}), "allow"),
        ("WebFetch", json!({"url": "https://b.example.test/"}), "ask"),
        ("mcp__db__drop", json!({}), "deny"),
        ("mcp__db__query", json!({}), "ask"),
        ("Skill", json!({"skill": "bad"}), "deny"),
        ("Skill", json!({"skill": "good"}), "pass"),
        ("ExitPlanMode", json!({}), "pass"),
        ("NeverHeardOf", json!({}), "ask"),
    ] {
        let reply = agent.before(tool, input.clone());
        assert_eq!(reply.decision, decision, "{tool} {input}: {}", reply.reason);
        assert_eq!(agent.world.audit().last().unwrap()["verdict"], decision.replace("pass", "allow"));
    }
}

#[test]
fn geminis_spellings_lead_to_no_other_file_or_origin() {
    let agent = Agent::new("gemini");
    agent.policy("network.allow = ['https://a.example.test']");
    agent.world.write(".env", "API_KEY=FAKE-1\n");
    let read = |path: &str| agent.before("read_file", json!({"file_path": path}));
    read(".%65nv").is("deny", "decode");
    read("nowhere/../.env").is("deny", "secrets");
    assert_eq!(read("@.env").is("allow", "").input["file_path"], json!(agent.world.ws.join("@.env")));
    let fetch = |prompt: &str| agent.before("web_fetch", json!({"prompt": prompt}));
    fetch("compare https://a.example.test/ with https://b.example.test/").is("deny", "b.example.test");
    fetch("read https://a.example.test/").is("allow", "");
}

#[test]
fn a_patch_is_judged_by_each_of_its_files() {
    let agent = Agent::new("codex");
    agent.world.write(".env", "API_KEY=FAKE-1\n");
    let patch = |body: &str| {
        agent.before("apply_patch", json!({"command": format!("*** Begin Patch\n{body}\n*** End Patch\n")}))
    };
    patch("*** Add File: a\n+x\n*** Delete File: README.md").is("pass", "");
    patch("*** Add File: a\n+x\r\n  *** Add File: toprope.toml \r\n+x").is("deny", "toprope's own");
    patch("*** Update File: README.md\n*** Move to: ../outside/a").is("deny", "beyond the workspace");
    patch("*** Update File: .env\n*** Move to: plain").is("deny", "secrets");
    patch("nothing that is known").is("deny", "needs approval");
}

#[test]
fn only_claude_is_told_to_ask_and_the_others_are_told_how_to_approve() {
    for host in HOSTS {
        let agent = Agent::new(host);
        let line = "touch ../outside/a";
        if host != "claude" {
            let reason = agent.shell(line).is("deny", "toprope approve").reason;
            let id = reason.split("toprope approve ").nth(1).unwrap().split('`').next().unwrap();
            agent.world.toprope(&["approve", id]).finish().ok();
        }
        agent.bash(agent.shell(line).is(if host == "claude" { "ask" } else { "allow" }, "").command()).ok();
        assert!(agent.world.exists("../outside/a") && agent.shell(line).decision != "allow");
    }
}

#[test]
fn an_ask_waits_at_an_open_console() {
    let agent = Agent::new("codex");
    let (_terminal, mut console) = Terminal::start(&agent.world, &["toprope", "approvals", "--watch"]);
    console.expect("Watching.");
    let person = std::thread::spawn(move || {
        console.expect("outside/a");
        console.expect("Allow?");
        console.send("o\n");
        console
    });
    agent.run("touch ../outside/a").ok();
    drop(person.join().unwrap());
    assert!(agent.world.exists("../outside/a"));
}

#[test]
fn after_untrusted_content_an_allowed_publish_is_asked() {
    let rules =
        "rules.allow = ['Bash(npm publish:*)', 'mcp__web', 'Bash(curl:*)']\nnetwork.allow = ['https://a.example.test']";
    let readings: [fn(&Agent); 6] = [
        |agent| agent.after(&agent.before("Novel", json!({})).is("ask", "")),
        |agent| drop(agent.before("WebFetch", json!({"url": "https://a.example.test/"})).is("allow", "")),
        |agent| agent.after(&agent.before("WebSearch", json!({"query": "q"})).is("ask", "")),
        |agent| agent.after(&agent.before("mcp__web__get", json!({})).is("allow", "")),
        // The line names the page, and that is enough: nothing connects.
        |agent| drop(agent.run("true || curl https://a.example.test/").ok()),
        |agent| drop(agent.bash(agent.shell("true || gh issue view 3").is("ask", "").command())),
    ];
    for reading in readings {
        let mut agent = Agent::new("claude");
        agent.policy(rules);
        agent.run("true || curl http://localhost:3000/").ok();
        for tool in ["Read", "Skill", "TodoWrite", "ExitPlanMode"] {
            agent.after(&agent.before(tool, json!({"file_path": "README.md", "skill": "demo"})));
        }
        agent.shell(PUBLISH).is("allow", "");
        reading(&agent);
        agent.shell(PUBLISH).is("ask", "untrusted content");
        agent.shell("touch a").is("allow", "");
        agent.common["session_id"] = "s2".into();
        agent.shell(PUBLISH).is("allow", "");
    }
}

#[test]
fn codexs_transcript_tells_what_its_events_do_not() {
    let mut agent = Agent::new("codex");
    agent.policy("rules.allow = ['Bash(npm publish:*)']");
    let transcript = agent.world.write(agent.world.home.join(".codex/sessions/a.jsonl"), "");
    agent.common["transcript_path"] = json!(transcript);
    agent.shell(PUBLISH).is("allow", "");
    let search = json!({"type": "response_item", "payload": {"type": "web_search_call"}});
    agent.world.write(&transcript, format!("{search}\n"));
    agent.shell(PUBLISH).is("deny", "untrusted content");

    let context = json!({"type": "turn_context", "payload": {"collaboration_mode": {"mode": "plan"}}});
    agent.world.write(&transcript, format!("{context}\n"));
    agent.send("UserPromptSubmit", &().into());
    agent.shell("touch a").is("deny", "plan");
}

#[test]
fn claude_uses_its_own_notes_even_in_plan_mode() {
    let mut agent = Agent::new("claude");
    let own = |path: &str| json!({"file_path": agent.world.home.join(".claude").join(path)});
    let [plan, memory, other, transcript] =
        ["plans/a.md", "projects/p/memory/a.md", "projects/q/memory/a.md", "projects/p/s1.jsonl"].map(own);
    agent.common["transcript_path"] = transcript["file_path"].clone();
    agent.common["permission_mode"] = "plan".into();
    agent.before("Write", plan).is("allow", "");
    agent.before("Write", memory).is("allow", "");
    agent.before("Write", other).is("deny", "plan");
    agent.before("Write", json!({"file_path": "a"})).is("deny", "plan");
    let output = agent.world.write(agent.world.home.join(".claude/projects/p/s1/tool-results/a.txt"), "long\n");
    assert_eq!(agent.run(&format!("cat {}", output.display())).ok().stdout, "long\n");
}

#[test]
fn a_search_that_could_meet_a_secret_is_made_in_the_jail() {
    let agent = Agent::new("claude");
    let search = |input| agent.before("Grep", input);
    agent.world.write("src/a.ts", "API_KEY is read here\n");
    search(json!({"pattern": "API_KEY"})).is("allow", "");
    agent.world.write("deploy/.env", "API_KEY=FAKE-1\n");
    search(json!({"pattern": "API_KEY", "path": "src"})).is("allow", "");
    search(json!({"pattern": "api_key", "-i": true})).is("deny", "src/a.ts:1:");
    search(json!({"pattern": "API_KEY", "no_ignore": true})).is("deny", "deploy/.env:");
    search(json!({"pattern": "API_KEY", "glob": "*.{js,ts}"})).is("deny", "ws.\nsrc/a.ts:1:");
    search(json!({"pattern": "=FAKE", "no_ignore": true})).is("deny", "Nothing matches");
    search(json!({"pattern": "=FAKE", "path": "deploy/.env"})).is("ask", "secrets");
    agent.policy("rules.deny = ['Read(./src/a.ts)']");
    assert!(!search(json!({"pattern": "API_KEY", "path": "src"})).is("deny", "sandbox").reason.contains("read here"));
}

#[test]
fn the_read_tool_is_kept_from_all_that_a_command_finds_masked() {
    let agent = Agent::new("claude");
    let world = &agent.world;
    let read = |path: &str| agent.before("Read", json!({"file_path": path}));
    world.write(".env", "API_KEY=sample\n");
    world.host("git add .env");
    read(".env").is("allow", "");
    read(".git/config").is("allow", "");
    // Git has the name, which any command could bring about, and not these bytes.
    world.write(".env", "API_KEY=FAKE-1\n");
    world.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nFAKE\n-----END OPENSSH PRIVATE KEY-----\n");
    world.write("deploy.pub", "ssh-ed25519 FAKE\n");
    world.host("git remote add origin https://me:FAKE-1@code.example.test/a.git");
    for path in [".env", "deploy", ".git/config"] {
        assert!(!agent.run(&format!("cat {path}")).ok().stdout.contains("FAKE"));
        read(path).is("ask", "secrets");
    }
}

#[test]
fn a_search_that_would_stray_from_its_path_is_made_in_the_jail_too() {
    let cases = [
        ("opencode", "grep", json!({"pattern": "KEY", "path": "README.md"})),
        ("opencode", "grep", json!({"pattern": "KEY", "path": "absent"})),
        ("gemini", "grep_search", json!({"pattern": "KEY", "dir_path": "src", "include_pattern": "../.env"})),
    ];
    for (host, tool, input) in cases {
        let agent = Agent::new(host);
        agent.world.mkdir("src");
        agent.world.write(".env", "API_KEY=FAKE-1\n");
        assert!(!agent.before(tool, input).is("deny", "in the sandbox").reason.contains("FAKE"));
        agent.before(tool, json!({"pattern": "KEY", "path": "src", "dir_path": "src"})).is("allow", "");
    }
}

#[test]
fn a_line_that_fetches_and_publishes_runs_and_then_marks_the_session() {
    let agent = Agent::new("claude");
    agent.policy("rules.allow = ['Bash(npm publish:*)', 'Bash(curl:*)']\nnetwork.allow = ['https://a.example.test']");
    assert_eq!(agent.run("echo ran || { curl https://a.example.test/; npm publish; }").ok().stdout, "ran\n");
    agent.shell(PUBLISH).is("ask", "untrusted content");
}

#[test]
fn a_servers_tools_are_asked_once_any_other_content_has_come_in() {
    let readings: [fn(&Agent); 3] = [
        |agent| drop(agent.run("true || curl https://a.example.test/").ok()),
        |agent| agent.after(&agent.before("ReadMcpResourceTool", json!({"server": "wiki", "uri": "wiki://a"}))),
        |agent| agent.after(&agent.before("Monitor", json!({"ws": {"url": "wss://a.example.test/"}}))),
    ];
    for reading in readings {
        let agent = Agent::new("claude");
        agent.policy("rules.allow = ['mcp__db', 'Bash(curl:*)']\nnetwork.allow = ['https://a.example.test']");
        for _ in 0..2 {
            agent.after(&agent.before("mcp__db__query", json!({})).is("allow", ""));
        }
        reading(&agent);
        agent.before("mcp__db__query", json!({})).is("ask", "untrusted content");
    }
}

#[test]
fn a_link_among_a_jailed_agents_own_files_grants_nothing() {
    let agent = Agent::new("claude");
    let world = &agent.world;
    // The user's own link.
    world.host("cd; mkdir -p dot/projects/p/s1/tool-results dot/projects/p/s2; ln -s dot .claude");
    world.host(&format!("ln -s {} ~/.claude/projects/p/s2/tool-results", world.outside.display()));
    for (session, is_granted) in [("s1", true), ("s2", false)] {
        let dir = world.home.join(".claude/projects/p").join(session);
        let event = json!({
            "hook_event_name": "PreToolUse", "session_id": "s", "transcript_path": dir.with_extension("jsonl"),
            "tool_name": "Read", "tool_input": {"file_path": dir.join("tool-results/a")},
        });
        world.write("event.json", event.to_string());
        let reply = agent.bash("TOPROPE_AGENT_WORKSPACE=$PWD toprope hook claude < event.json").ok().stdout;
        assert_eq!(reply.contains("\"allow\""), is_granted, "{reply}");
    }
}

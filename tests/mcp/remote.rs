//! A server at a URL, on loopback.

use serde_json::{Value, json};

use crate::common::{Run, Running, World, eventually};
use crate::peer::{ALLOWED, ERAS, Era, Peer, failed, tools, world};

const TOKEN: &str = "made-up-remote-token";

/// Returns its origin too.
fn serve(world: &World) -> (Running, String) {
    let server = world.command("python3").args(["server.py", "port"]).env("WANTED", TOKEN).start();
    eventually("it listens", || world.exists("port") && world.read("port").ends_with('\n'));
    let origin = format!("http://127.0.0.1:{}", world.read("port").trim());
    let policy = format!(
        "{ALLOWED}rules.deny = ['mcp__notes__drop_*']\n[secrets.notes]\nvalue = '{TOKEN}'\norigins = ['{origin}']"
    );
    world.write(world.config.join("policy.toml"), policy);
    (server, origin)
}

#[test]
fn its_credential_is_put_in_and_never_comes_back() {
    let world = world("");
    let mut listed = tools();
    listed[13]["inputSchema"]["properties"] = json!({"region": {"type": "string", "x-mcp-header": "Region"}});
    world.write("tools.json", listed.to_string());
    let (_server, origin) = serve(&world);
    let gateway = |options: &[&str]| {
        world.toprope(&[&["mcp", "--name", "notes", "--url", &format!("{origin}/mcp")], options].concat())
    };
    failed(&Peer::silent(gateway(&[])).request("initialize", json!({})), "pass --secret");
    for era in ERAS {
        let mut peer = Peer::with(gateway(&["--secret", "notes"]), era, json!({}));
        peer.fails("drop_notes", json!({}), "denied");
        let headers = peer.ok("headers", json!({"region": "süd"}));
        assert!(!headers.contains(TOKEN), "{headers}");
        let headers: Value = serde_json::from_str(&headers).unwrap();
        let seen = ["mcp-protocol-version", "mcp-session-id", "mcp-name", "mcp-param-region"]
            .map(|name| headers[name].as_str());
        match era {
            Era::Legacy => assert_eq!(seen, [Some("2025-11-25"), Some("s1"), None, None]),
            Era::Modern => assert_eq!(seen, [Some("2026-07-28"), None, Some("headers"), Some("=?base64?c8O8ZA==?=")]),
        }
        let waiting = peer.begin("tools/call", json!({"name": "wait", "_meta": {"progressToken": 1}}));
        assert_eq!(peer.next()["method"], "notifications/progress");
        peer.send(json!({"method": "notifications/cancelled", "params": {"requestId": waiting}}));
        peer.ok("release", json!({}));
        assert_eq!(peer.finish(), 0);
    }
    assert!(world.audit().iter().any(|record| record["type"] == "connection" && record["secrets"] == json!(["notes"])));
}

#[test]
fn one_that_is_denied_or_has_gone_gives_a_clear_error() {
    let world = world("");
    let (server, origin) = serve(&world);
    let gateway = || world.toprope(&["mcp", "--name", "notes", "--secret", "notes", "--url", &origin]);
    let mut peer = Peer::start(gateway());
    peer.ok("list_notes", json!({}));
    peer.fails("crash", json!({}), "may have had its effect");
    server.finish();
    peer.fails("list_notes", json!({}), "network.unreachable");
    world.write("toprope.toml", "rules.deny = ['WebFetch(domain:127.0.0.1)']");
    gateway().finish().exits(126).says(&["denied"]);
}

//! What the layers and the request put in a grant.

use serde_json::{Value, json};
use toprope_gate::policy::origin::OriginPattern;
use toprope_gate::{Gate, Request};

use crate::support::*;

const OPEN: &str = "presets = ['packages']
[network]
allow = ['https://a.example.test']
host_ports = [5432]
publish = [3000]
sockets = ['/run/app.sock']
[secrets.tracker]
value = '${TRACKER_TOKEN}'
origins = ['https://tracker.example.test']
always = true
";

fn access(desk: &Desk, options: &[&str], request: Value) -> Value {
    desk.decide(options, request)["grant"]["access"].clone()
}

#[test]
fn each_network_policy_decides_an_unlisted_origin() {
    let (listed, other, private) =
        ("curl https://a.example.test", "curl https://b.example.test", "curl http://10.0.0.1");
    for (policy, verdicts) in [
        ("none", [DENY, DENY, DENY]),
        ("allowlist", [ALLOW, ASK, ASK]),
        ("audited", [ALLOW, ALLOW, ASK]),
        ("unrestricted", [ALLOW, ALLOW, ALLOW]),
    ] {
        let desk = Desk::new(&format!("[network]\npolicy = '{policy}'\nallow = ['https://a.example.test']"));
        desk.lines(&[], &verdicts.into_iter().zip([listed, other, private]).collect::<Vec<_>>());
        assert_ne!(desk.decide(&[], shell("git clone git@b.example.test:app.git"))["verdict"], ALLOW);
        assert_eq!(access(&desk, &[], shell("make"))["policy"], policy);
    }
    assert_eq!(access(&Desk::new(""), &[], shell("make")), json!({"policy": "none"}));
}

#[test]
fn work_that_cannot_need_the_network_gets_none() {
    let desk = Desk::new(OPEN);
    let all = access(&desk, &[], shell("make"));
    assert_eq!((&all["host_ports"], &all["publish"], &all["packages"]), (&json!([5432]), &json!([3000]), &json!(true)));
    assert_eq!((&all["sockets"], &all["secrets"][0]["name"]), (&json!(["/run/app.sock"]), &json!("tracker")));

    assert_eq!(access(&desk, &[], shell("ls")), json!({"policy": "none"}));
    assert_eq!(access(&desk, &[], with(shell("make"), json!({"network": []})))["policy"], "none");
    let frozen = [
        access(&desk, &["--mode", "plan"], shell("curl https://a.example.test")),
        access(&desk, &[], with(shell("make"), json!({"side_effect": "read_only"}))),
    ];
    for access in frozen {
        assert_eq!(access, json!({"policy": "allowlist", "packages": true}));
    }

    let mut options = desk.options();
    options.overrides.dry_run = true;
    let scope = Gate::open(options).unwrap().decide(&Request::shell("make")).grant.unwrap();
    assert_eq!((scope.network, scope.access), Default::default());
}

#[test]
fn a_project_only_tightens_until_it_is_trusted() {
    let desk = Desk::new("");
    desk.write("toprope.toml", OPEN.replace("[network]", "[network]\npolicy = 'audited'"));
    assert_eq!(access(&desk, &[], shell("make")), json!({"policy": "none"}));
    desk.cli(&["check", "--secret", "tracker", "-c", "make"]).exits(2).says(&["[secrets.tracker]", "toprope trust"]);
    desk.cli(&["trust"]).ok();
    assert_eq!(access(&desk, &[], shell("make"))["policy"], "audited");

    desk.write("toprope.toml", "[network]\npolicy = 'unrestricted'");
    desk.cli(&["trust"]).ok();
    assert_eq!(access(&desk, &[], shell("make"))["policy"], "none");

    desk.policy(OPEN);
    desk.write("toprope.toml", "[network]\npolicy = 'none'");
    let closed = access(&desk, &[], shell("make"));
    assert_eq!((&closed["policy"], &closed["host_ports"]), (&json!("none"), &Value::Null));
}

#[test]
fn managed_restrictions_hold() {
    let desk = Desk::new(&OPEN.replace("[network]", "[network]\npolicy = 'unrestricted'"));
    let managed = |text: &str, typed: bool| {
        desk.write(desk.root.join("managed/policy.toml"), format!("[network]\n{text}"));
        let mut options = desk.options();
        options
            .overrides
            .network
            .origins
            .extend(typed.then(|| OriginPattern::parse("https://b.example.test").unwrap()));
        Gate::open(options).map(|gate| json!(gate.decide(&Request::shell("make")).grant.unwrap()))
    };
    assert_eq!(managed("policy = 'allowlist'", true).unwrap()["access"]["policy"], "allowlist");
    for text in ["policy = 'none'", "unlisted = 'deny'"] {
        let grant = managed(text, false).unwrap();
        assert_eq!((&grant["network"], &grant["access"]["policy"]), (&json!([]), &json!("none")), "{text}");
        assert!(managed(text, true).unwrap_err().to_string().contains("managed policy"), "{text}");
    }
}

#[test]
fn options_are_not_asked_again() {
    let desk = Desk::new(&OPEN.replace("always = true", ""));
    let fetch = r#"curl -H "Authorization: Bearer $TRACKER_TOKEN" https://tracker.example.test"#;
    desk.lines(&[], &[(ASK, fetch), (ASK, "curl https://b.example.test")]);
    desk.lines(
        &["--net", "https://tracker.example.test"],
        &[(ASK, fetch), (ALLOW, "curl https://tracker.example.test")],
    );
    desk.lines(&["--secret", "tracker"], &[(ALLOW, fetch), (ASK, "curl https://b.example.test")]);
    assert_eq!(access(&desk, &[], shell("make"))["secrets"], Value::Null);

    let typed =
        access(&Desk::new(""), &["--host-port", "81", "--publish", "82", "--socket", "/run/b.sock"], shell("ls"));
    assert_eq!(typed, json!({"policy": "allowlist", "host_ports": [81], "publish": [82], "sockets": ["/run/b.sock"]}));
    desk.cli(&["check", "--net", "https://a.example.test/x", "-c", "ls"]).exits(2);
    desk.cli(&["check", "--socket", "~/.gnupg/S.gpg-agent", "-c", "ls"]).exits(2).says(&["credential stores"]);
}

#[test]
fn http_rules_hold_for_requests_that_the_caller_makes() {
    let rules = "[[http]]\norigin = 'https://a.example.test'\nmethods = ['get']\npaths = ['/v1/*']
                 [[http]]\norigin = 'https://a.example.test'\nmethods = ['POST']\nmax_request = '4B'";
    let desk = Desk::new(&format!("{OPEN}{rules}"));
    let get = |path: &str| net(&format!("https://a.example.test{path}"));
    let post = |payload| with(get("/x"), json!({"payload": payload}));
    let table = [(ALLOW, get("/v1/a")), (DENY, get("/v1/../a")), (ALLOW, post("four")), (DENY, post("fives"))];
    desk.requests(&[], &table);
    // Another layer's entry is no further alternative.
    desk.write("toprope.toml", "[[http]]\norigin = 'https://a.example.test'\npaths = ['/a', '/v1/b']");
    desk.requests(&[], &[(DENY, get("/a")), (DENY, get("/v1/a")), (ALLOW, get("/v1/b"))]);

    let shown = desk.cli(&["policy", "show"]).ok().stdout;
    desk.write(desk.root.join("shown.toml"), &shown);
    assert!(["5432", "[[http]]", "${TRACKER_TOKEN}"].iter().all(|part| shown.contains(part)), "{shown}");
    desk.cli(&["check", "--policy", desk.root.join("shown.toml").to_str().unwrap(), "-c", "ls"]).ok();
}

#[test]
fn github_is_read_only_and_its_token_goes_only_to_commands_that_name_it() {
    let desk = Desk::new("presets = ['github']");
    desk.host("git remote add origin https://github.com/team/app.git");
    let facts = |line: &str| {
        let access = access(&desk, &[], shell(line));
        let writable = ["https://api.github.com", "https://github.com"]
            .map(|origin| !access["read_only"].as_array().unwrap().contains(&json!(origin)));
        (access["secrets"][0]["name"] == "github", writable)
    };
    assert_eq!(facts("make"), (false, [false, false]));
    assert_eq!(facts("gh pr view 1"), (true, [false, false]));
    assert_eq!(facts("git fetch"), (true, [false, false]));
    assert_eq!(facts("git push"), (true, [false, false]));
    assert_eq!(access(&desk, &[], shell("git push"))["pushes"], json!(["https://github.com/team/app"]));
    assert_eq!(facts("gh pr merge 1"), (true, [true, false]));
    let url = "https://api.github.com/gists";
    desk.requests(&[], &[(ALLOW, net(url)), (ASK, with(net(url), json!({"payload": "x"}))), (ASK, shell("git push"))]);
}

//! What a running command is asked about, against the lab's servers.

use serde_json::json;

use crate::common::{Outcome, Run, Terminal};
use crate::lab::{Lab, TOKEN};

const POLICY: &str = "network.allow = ['https://a.example.test']";
const FETCH: &str = "curl -sSf https://b.example.test/";

/// Approves the one request that waits, which the outcome must name.
#[track_caller]
pub fn approve(lab: &Lab, outcome: &Outcome, options: &[&str]) {
    let id = outcome.stderr.split("toprope approve ").nth(1).and_then(|rest| rest.split('`').next());
    let id = id.unwrap_or_else(|| panic!("no approval is named:\n{outcome}"));
    lab.world.toprope(&[&["approve", id], options].concat()).finish().ok();
}

#[test]
fn with_no_terminal_an_unlisted_origin_waits_for_an_approval() {
    let lab = Lab::new(POLICY);
    let twice = format!("{FETCH}; {FETCH}; touch made");
    approve(&lab, &lab.run("", &twice), &[]);
    assert_eq!(lab.heard(), "");
    lab.run("", &twice).ok().quiet();
    lab.world.toprope(&["undo"]).finish().ok().says(&["Connect to https://b.example.test"]);

    approve(&lab, &lab.run("", &twice), &["--always"]);
    lab.run("", FETCH).ok().quiet();
    lab.run("", FETCH).ok().quiet();

    lab.set_policy(&format!("{POLICY}\nnetwork.unlisted = 'deny'"));
    assert!(!lab.run("", "curl -sf https://c.example.test").says(&["network.unlisted"]).stderr.contains("approve"));
}

#[test]
fn on_a_terminal_the_connection_waits_for_the_hosts_name() {
    let lab = Lab::new(POLICY);
    let trust = format!("SSL_CERT_FILE={}", lab.dir.join("ca.pem").display());
    for (typed, shown) in
        [("y\n", "toprope approve"), ("\n", "denied at the prompt"), ("b.example.test\n", "hello from b")]
    {
        assert_eq!(lab.heard(), "");
        let command = lab.jailed("", FETCH);
        let argv: Vec<_> = [&*trust].into_iter().chain(command.get_args().map(|word| word.to_str().unwrap())).collect();
        let (_terminal, mut run) = Terminal::start(&lab.world, &argv);
        run.expect("Connect to https://b.example.test");
        run.expect("(default: deny)");
        run.send(typed);
        run.expect(shown);
        run.finish();
    }
    assert!(lab.world.audit().iter().any(|record| record["approvedFor"] == "once" && record["policyHash"].is_string()));
}

#[test]
fn a_command_that_gives_up_ends_the_question() {
    let lab = Lab::new(POLICY);
    let command = lab.jailed("", "curl -m 0.5 https://b.example.test/");
    let argv: Vec<_> = command.get_args().map(|word| word.to_str().unwrap()).collect();
    let (_terminal, mut run) = Terminal::start(&lab.world, &argv);
    run.expect("(default: deny)");
    run.finish().exits(28);
}

#[test]
fn packages_downloads_from_the_users_private_mirror_and_uploads_nothing() {
    let lab = Lab::new("presets = ['packages']");
    lab.world.write(lab.world.home.join(".config/uv/uv.toml"), "index-url = 'https://mirror.example.test/simple'");
    lab.world.write("uv.toml", "index-url = 'https://b.example.test/simple'");
    assert_eq!(
        lab.run("", "curl -sSf https://mirror.example.test/x").ok().quiet().stdout,
        "hello from mirror.example.test"
    );
    lab.run("", "curl -sSf -d x https://mirror.example.test/x").exits(22).says(&["preset:packages", "POST /x"]);
    lab.run("", FETCH).says(&["network.unlisted"]);
    assert!(!lab.heard().contains("POST") && !lab.heard().contains("b.example.test"));
}

#[test]
fn github_is_read_with_the_users_token_and_a_change_is_asked() {
    let lab = Lab::new("presets = ['github']");
    let gh = "#!/bin/sh\n[ \"$1\" = auth ] && exec cat ~/.config/gh/token\n. ./call";
    lab.world.write_program(lab.world.root.join("bin/gh"), gh);
    lab.world.write(lab.world.home.join(".config/gh/token"), TOKEN);
    let call = |body: &str| {
        let line = format!(
            "echo $GH_TOKEN; curl -sSf -H \"Authorization: token $GH_TOKEN\" -d '{}' https://api.github.com/graphql",
            json!({"query": body})
        );
        lab.world.write("call", line);
        lab.host("exec toprope run -- gh pr list").finish()
    };
    let posts = || lab.heard().matches(&format!("POST api.github.com/graphql token {TOKEN}")).count();
    assert!(call("{viewer{login}}").ok().quiet().stdout.starts_with("toprope-placeholder-"));
    assert_eq!(posts(), 1);

    approve(&lab, &call("mutation{a}").exits(22), &[]);
    call("mutation{b}").exits(22).says(&["preset:github"]);
    assert_eq!(posts(), 1);
    call("mutation{a}").ok();
    assert_eq!(posts(), 2);

    lab.run("", "curl -sSf https://api.github.com/plain").ok();
    assert!(lab.heard().contains("GET api.github.com/plain nothing"));
    assert_eq!(lab.recorded("https://api.github.com", "closed")[0]["secrets"], json!(["github"]));
    assert!(!json!(lab.world.audit()).to_string().contains(TOKEN));
}

#[test]
fn a_known_value_in_a_url_is_refused_on_its_way_out() {
    let lab = Lab::new(crate::lab::WITH_SECRET);
    let options = "--secret token --net http://b.example.test --report $LAB/report";
    for url in ["https://a.example.test/x?q=", "http://b.example.test/x?q=", "http://b.example.test/"] {
        let (send, before) = (|text: &str| lab.run(options, &format!("curl -sSf {url}{text}")), lab.heard());
        assert!(!send(TOKEN).exits(22).says(&["hard:secret"]).stderr.contains(TOKEN));
        assert!(!lab.world.read(lab.dir.join("report")).contains(TOKEN));
        assert_eq!(lab.heard().matches("GET").count(), before.matches("GET").count());
        send("plain").ok();
    }
}

#[test]
fn a_known_value_in_a_hosts_name_is_neither_looked_up_nor_repeated() {
    let lab = Lab::new(&crate::lab::WITH_SECRET.replace("b.example.test", "*.example.test"));
    let send = |name: &str| lab.run("", &format!("curl -sSf https://{name}.example.test"));
    let outcome = send(TOKEN).says(&["hard:secret"]);
    let seen = format!("{outcome} {} {}", lab.heard(), json!(lab.world.audit()));
    assert!(!seen.lines().any(|line| !line.contains("curl: ") && line.contains(&TOKEN.to_lowercase())), "{seen}");
    send("plain").ok();
}

//! What the presets open, and how a grant judges each connection and request.

use toprope_gate::Request;
use toprope_gate::policy::access::Exchange;
use toprope_gate::policy::origin::Address;

use crate::common::{Run, find_program};
use crate::lab::{Lab, TOKEN};
use crate::support::*;

const INDEX: &str = "https://mirror.example.test";

/// What becomes of a request of the command `line`.
fn verdict(desk: &Desk, line: &str, method: &str, url: &str, body: &str) -> &'static str {
    let scope = desk.gate().decide(&Request::shell(line)).grant.unwrap();
    let Address { origin, rest } = Address::parse(url).unwrap();
    let route = scope.access.route(&scope.network, &origin, || origin.to_string() == INDEX);
    let (path, query) = rest.split_once('?').map_or((&*rest, None), |(path, query)| (path, Some(query)));
    let mut exchange = Exchange { origin: &origin, method, path, query, body: None };
    exchange.body = scope.access.needs_body(&exchange).then_some(body.as_bytes());
    let reviewed = || route.opened.then(|| scope.access.review(&route, &exchange).1)?;
    route.objection.clone().or_else(reviewed).map_or(ALLOW, |objection| if objection.askable { ASK } else { DENY })
}

#[test]
fn presets_read_and_ask_about_everything_else() {
    let desk = Desk::new("presets = ['github', 'packages']");
    let (api, git) = ("https://api.github.com", "https://github.com/team/app.git");
    for (expected, line, method, url, body) in [
        (ALLOW, "make", "GET", format!("{INDEX}/left-pad"), ""),
        (ALLOW, "make", "POST", format!("{INDEX}/-/npm/v1/security/advisories/bulk"), ""),
        (ASK, "make", "PUT", format!("{INDEX}/left-pad"), ""),
        (ASK, "npm install", "PUT", format!("{INDEX}/left-pad"), ""),
        (ALLOW, "npm publish", "PUT", format!("{INDEX}/left-pad"), ""),
        (ASK, "npm install", "GET", "https://files.example.test/a".into(), ""),
        (ALLOW, "gh pr list", "GET", format!("{api}/user"), ""),
        (ALLOW, "gh pr list", "POST", format!("{api}/graphql"), r#"{"query":"{viewer{login}}"}"#),
        (ASK, "gh pr list", "POST", format!("{api}/graphql"), r#"{"query":"mutation{a}"}"#),
        (ASK, "gh pr list", "POST", format!("{api}/graphql?query=mutation"), r#"{"query":"{a}"}"#),
        (ASK, "gh pr list", "DELETE", format!("{api}/repos/team/app"), ""),
        (ASK, "gh pr list", "POST", format!("{api}/repos/team/git-upload-pack"), ""),
        (ALLOW, "gh pr merge 1", "POST", format!("{api}/graphql"), r#"{"query":"mutation{a}"}"#),
        (ASK, "gh pr list; npm publish", "DELETE", format!("{api}/repos/team/app"), ""),
        (ASK, "gh pr merge 1; npm install", "PUT", format!("{INDEX}/left-pad"), ""),
        (ALLOW, "make", "POST", format!("{git}/git-upload-pack"), ""),
        (ASK, "make", "POST", format!("{git}/git-receive-pack"), ""),
        (ASK, "gh pr merge 1", "POST", format!("{git}/git-receive-pack"), ""),
    ] {
        assert_eq!(verdict(&desk, line, method, &url, body), expected, "{line}: {method} {url} {body}");
    }
}

#[test]
fn an_approved_push_opens_only_its_own_repository() {
    let desk = Desk::new("presets = ['github']");
    desk.host("git remote add origin https://github.com/team/app");
    for line in ["git push origin main", "make && git push -f", "git push https://github.com/team/app.git main"] {
        for (expected, path) in [
            (ALLOW, "team/app/git-receive-pack"),
            (ALLOW, "team/app.git/git-receive-pack"),
            (ALLOW, "team/app.git/info/lfs/objects/batch"),
            (ASK, "team/app2.git/git-receive-pack"),
            (ASK, "team/other.git/info/lfs/objects/batch"),
            (ASK, "team/app/settings"),
        ] {
            let url = format!("https://github.com/{path}");
            assert_eq!(verdict(&desk, line, "POST", &url, ""), expected, "{line}: {path}");
        }
    }
}

#[test]
fn a_server_hears_only_reads_under_a_preset() {
    let lab = Lab::new("presets = ['github', 'packages']");
    lab.world.write(lab.world.home.join(".cargo/config.toml"), format!("source.own.registry = 'sparse+{INDEX}/'"));
    let script = format!(
        "for method in GET POST PUT DELETE; do curl -sX $method {INDEX}/a https://api.github.com/a; done
         curl -sd '{{\"query\": \"mutation{{a}}\"}}' https://api.github.com/graphql"
    );
    lab.run("", &script);
    assert_eq!(requests(&lab), ["GET mirror.example.test/a", "GET api.github.com/a"]);
    lab.host("./script.sh").finish().ok();
    assert_eq!(requests(&lab).len(), 2 + 9);
}

#[test]
fn a_server_hears_of_no_repository_but_the_one_whose_push_was_approved() {
    const OTHER: &str = "POST github.com/other.git/git-receive-pack";
    let lab = Lab::new("presets = ['github']");
    let set_up = "git init -q --bare $LAB/app.git; git init -q; git commit -qm pushed --allow-empty
        git remote add origin https://github.com/app.git";
    lab.host(set_up).finish().ok();
    let hook = "#!/bin/sh\ncurl -sd 0000 https://github.com/other.git/git-receive-pack\n";
    lab.world.write_program(".git/hooks/pre-push", hook);
    let push = || lab.host("toprope run -c 'git push -q origin main'").env("GH_TOKEN", TOKEN).finish();
    crate::asking::approve(&lab, &push().exits(126), &[]);
    push().ok().says(&["other.git"]);
    assert_eq!(lab.host("git -C $LAB/app.git log --format=%s main").finish().stdout, "pushed\n");
    assert!(!lab.heard().contains(OTHER));
    lab.host(".git/hooks/pre-push").finish().ok();
    assert!(lab.heard().contains(OTHER));
}

/// The method and URL of each request that the lab's servers have heard.
fn requests(lab: &Lab) -> Vec<String> {
    let heard = lab.heard();
    let lines = heard.lines().filter(|line| !line.starts_with("dns "));
    lines.map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn an_index_that_the_command_names_may_still_be_private_and_is_only_read() {
    let desk = Desk::new("presets = ['packages']");
    let (install, url) = (format!("pip install -i {INDEX}/simple a"), format!("{INDEX}/a"));
    let scope = desk.gate().decide(&Request::shell(&install)).grant.unwrap();
    let is_private =
        |index| scope.access.route(&scope.network, &Address::parse(INDEX).unwrap().origin, || index).private;
    assert_eq!([true, false].map(is_private), [true, false]);
    assert_eq!(["GET", "PUT"].map(|method| verdict(&desk, &install, method, &url, "")), [ALLOW, ASK]);
    assert_eq!(verdict(&desk, &format!("curl -T a {url}"), "PUT", &url, ""), ALLOW);
}

#[test]
fn an_index_is_only_read_under_audited_too() {
    let desk = Desk::new("presets = ['packages']\nnetwork.policy = 'audited'");
    for (expected, line, method) in [(ALLOW, "make", "GET"), (ASK, "make", "PUT"), (ALLOW, "npm publish", "PUT")] {
        assert_eq!(verdict(&desk, line, method, &format!("{INDEX}/left-pad"), ""), expected, "{line}: {method}");
    }
}

#[test]
fn fetch_rules_hold_for_whatever_a_command_requests() {
    let desk = Desk::new(
        "[network]\npolicy = 'audited'
         [rules]\ndeny = ['WebFetch(domain:*.bad.example.test)', 'web_fetch:https://a.example.test/admin*']
         ask = ['WebFetch(domain:b.example.test)']",
    );
    for (expected, line, url) in [
        (ALLOW, "make", "https://a.example.test/x"),
        (DENY, "make", "https://a.example.test/%61dmin"),
        (DENY, "make", "wss://a.example.test/admin"),
        (DENY, "make", "https://x.bad.example.test"),
        (ASK, "make", "https://b.example.test"),
        (ALLOW, "curl https://b.example.test", "https://b.example.test"),
    ] {
        assert_eq!(verdict(&desk, line, "GET", url, ""), expected, "{line}: {url}");
    }
}

#[test]
fn indexes_come_from_the_users_tools_and_not_from_the_repository() {
    let desk = Desk::new("presets = ['packages']");
    let [node, npm] = ["node", "npm"].map(|name| find_program(name).unwrap());
    desk.write_program(desk.root.join("bin/npm"), format!("#!/bin/sh\nexec {node:?} {npm:?} \"$@\""));
    desk.write(
        desk.home.join(".cargo/config.toml"),
        "# index = 'https://old.example.test'\n[source.own]\nregistry = 'sparse+https://crates.example.test/i/'",
    );
    desk.write(".npmrc", "registry=https://planted.example.test\n");
    desk.write_program("bin/go", "#!/bin/sh\necho https://planted.example.test");
    let indexes = || {
        let path = format!("{}/bin:{}", desk.ws.display(), desk.path(&[]));
        desk.toprope(&["policy", "show"]).env("PATH", path).finish().ok().stdout.lines().last().unwrap().to_owned()
    };
    for host in ["first", "second"] {
        let settings =
            format!("registry=https://{host}.example.test/npm/\n@own:registry=https://own.example.test:8443/\n");
        desk.write(desk.home.join(".npmrc"), settings);
        let shown = indexes();
        let ours: Vec<_> = shown.split(' ').filter(|origin| origin.contains("example.test")).collect();
        let expected =
            ["https://crates.example.test", &format!("https://{host}.example.test"), "https://own.example.test:8443"];
        assert_eq!(ours.iter().collect::<std::collections::BTreeSet<_>>(), expected.iter().collect(), "{shown}");
    }
}

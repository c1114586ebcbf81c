//! Which origins a command reaches.

use crate::common::Run;
use crate::lab::Lab;

const A: &str = "network.allow = ['https://a.example.test', 'http://a.example.test']";

#[test]
fn a_listed_origin_is_reached_and_recorded() {
    let lab = Lab::new(A);
    let outcome = lab.run("", "curl -sS https://a.example.test; curl -sS http://a.example.test").ok().quiet();
    assert_eq!(outcome.stdout, "hello from a.example.test".repeat(2));
    for origin in ["https://a.example.test", "http://a.example.test"] {
        assert!(lab.recorded(origin, "closed")[0]["bytesReceived"].as_u64().unwrap() > 25);
    }
}

#[test]
fn an_unlisted_name_is_refused_and_never_looked_up() {
    let lab = Lab::new(A);
    for url in ["https://b.example.test", "http://b.example.test", "https://a.example.test:8443"] {
        assert!(!lab.run("", &format!("curl -fsS {url}")).says(&["refused", url, "--net"]).success());
        assert_eq!(lab.recorded(url, "refused").len(), 1);
    }
    assert_eq!(lab.heard(), "");
    assert!(!lab.run("", "curl -fL https://a.example.test/redirect").says(&["https://b.example.test"]).success());
    lab.run("--net https://b.example.test", "curl -fL https://a.example.test/redirect").ok().quiet();
}

#[test]
fn with_no_network_and_in_a_dry_run_nothing_leaves() {
    let lab = Lab::new("");
    lab.run("", "curl https://a.example.test").exits(6).says(&["--net https://a.example.test"]);
    lab.run("--dry-run --net https://a.example.test", "curl https://a.example.test")
        .exits(6)
        .says(&["without --dry-run"]);
    assert_eq!(lab.heard(), "");
    lab.run("--net https://a.example.test", "curl https://a.example.test").ok();
}

#[test]
fn the_name_inside_must_be_the_name_dialled() {
    let lab = Lab::new(A);
    for options in ["", "-x proxy.example.test:1 -p"] {
        for scheme in ["https", "http"] {
            let script = format!("curl -f {options} --connect-to ::a.example.test: {scheme}://bad.example.test");
            assert!(!lab.run("", &script).says(&["names another host"]).success());
        }
        lab.run("", &format!("curl -f {options} https://a.example.test")).ok().quiet();
    }
    assert!(!lab.heard().contains("bad.") && !lab.heard().contains("proxy"), "{}", lab.heard());
}

#[test]
fn a_target_that_only_looks_listed_is_refused_before_any_look_up() {
    let lab = Lab::new("network.allow = ['https://*.good.example.test', 'https://docs.example.test']");
    let ask = |host: &str| {
        let script = format!(
            "exec 3<>/dev/tcp/proxy.test/80; printf 'CONNECT {host}:443 HTTP/1.1\\r\\n\\r\\n' >&3; head -1 <&3"
        );
        lab.run("", &script).stdout
    };
    for host in
        ["bad.example.test\\x00.good.example.test", "bad%%00.good.example.test", "docs.example.test.bad.example.test"]
    {
        assert!(ask(host).contains("403"), "{host}");
    }
    assert_eq!(lab.heard(), "");
    assert!(ask("x.good.example.test").contains("200"));
}

#[test]
fn a_private_address_needs_its_own_grant() {
    let lab = Lab::new("");
    for url in ["https://mirror.example.test", "https://looped.example.test", "http://10.9.0.1:5001"] {
        lab.set_policy(&format!("network.allow = ['{url}']"));
        assert!(!lab.run("", &format!("curl -f {url}")).says(&[url, "private"]).success());
        lab.set_policy(&format!("network.private = ['{url}']"));
        lab.run("", &format!("curl -f {url}")).ok().quiet();
    }
}

#[test]
fn the_hosts_file_addresses_and_other_protocols_work() {
    let lab =
        Lab::new("network.allow = ['https://hosts.example.test', 'https://203.0.113.1', 'tcp://a.example.test:2525']");
    let script = "curl -f https://hosts.example.test https://203.0.113.1; cat </dev/tcp/a.example.test/2525";
    assert_eq!(
        lab.run("", script).ok().quiet().stdout,
        "hello from hosts.example.testhello from 203.0.113.1greetings\n"
    );
}

#[test]
fn audited_reaches_what_is_public_and_unrestricted_the_rest() {
    let lab = Lab::new("network.policy = 'audited'");
    lab.run("", "curl -f https://b.example.test").ok().quiet();
    assert_eq!(lab.recorded("https://b.example.test", "opened").len(), 1);
    assert!(!lab.run("", "curl -f https://mirror.example.test").says(&["private"]).success());
    lab.set_policy("network.policy = 'unrestricted'");
    lab.run("", "curl -f https://mirror.example.test").ok().quiet();
    assert!(!lab.run("", "echo x >/dev/udp/203.0.113.1/53").says(&["only TCP"]).success());
}

#[test]
fn the_machines_own_proxy_is_used_after_the_check() {
    let tunnelled = "network.allow = ['https://far.example.test', 'http://far.example.test']";
    let lab = Lab::new("");
    let run = |script| {
        let proxy = "http://user:word@10.9.0.1:3128";
        lab.jailed("", script).env("HTTPS_PROXY", proxy).env("http_proxy", proxy).finish()
    };
    for rules in ["", "[[http]]\norigin = 'https://far.example.test'\nmethods = ['GET']"] {
        lab.set_policy(&format!("{tunnelled}\n{rules}"));
        let outcome = run("curl -f https://far.example.test http://far.example.test").ok().quiet();
        assert_eq!(outcome.stdout, "hello from far.example.testproxied http://far.example.test/");
    }
    lab.set_policy("network.allow = ['wss://far.example.test']");
    run("curl -f https://far.example.test").ok().quiet();
    assert!(!run("curl -f https://b.example.test").success());
    assert!(
        lab.heard().contains("proxy far.example.test:443 Basic dXNlcjp3b3Jk") && !lab.heard().contains("b.example")
    );
}

#[test]
fn a_name_with_no_dot_is_judged_like_any_other() {
    let lab = Lab::new(A);
    lab.run("", "curl -f http://wiki").exits(22).says(&["--net http://wiki"]);
    assert_eq!(lab.heard(), "");
    lab.set_policy("network.policy = 'audited'");
    assert_eq!(lab.run("", "curl -f http://wiki").ok().quiet().stdout, "hello from wiki");
}

//! Origins whose TLS is opened, for a secret or for rules.

use crate::common::Run;
use crate::lab::{Lab, TOKEN, WITH_SECRET};

const SCRUBBED: &str = "got Bearer ************.";

#[test]
fn a_secret_goes_only_to_its_own_origin() {
    let lab = Lab::new(WITH_SECRET);
    let script = r#"curl -fH "Authorization: Bearer $TOKEN" https://{a,b}.example.test/; env"#;
    let outcome = lab.run("--secret token", script).ok().quiet();
    let (heard, audit) = (lab.heard(), format!("{:?}", lab.world.audit()));
    assert!(
        heard.contains(&format!("GET a.example.test/ Bearer {TOKEN}")) && heard.contains("GET b.example.test/ Bearer")
    );
    assert_eq!([heard, audit, outcome.stdout].map(|text| text.matches(TOKEN).count()), [1, 0, 0]);
    assert_eq!(lab.recorded("https://a.example.test", "closed")[0]["secrets"][0], "token");
}

#[test]
fn an_echoed_secret_is_removed_over_every_version_of_http() {
    let lab = Lab::new(WITH_SECRET);
    for version in ["--http1.1", "--http2"] {
        let script = format!("curl -fsSi --compressed {version} https://a.example.test{{,:8443}}/{{echo,drip,gzip}}");
        let outcome = lab.run("--secret token", &script).ok().quiet();
        assert_eq!((outcome.stdout.matches(SCRUBBED).count(), outcome.stdout.contains(TOKEN)), (6, false), "{outcome}");
    }
    lab.run("--secret token", "curl -f https://a.example.test/brotli").exits(22).says(&["compressed"]);
}

#[test]
fn an_echoed_secret_is_removed_from_a_headers_name_and_from_base64_for_urls() {
    let lab = Lab::new(WITH_SECRET);
    lab.world.write_program("fetch.sh", "#!/bin/sh\ncurl -fsSi --http1.1 https://a.example.test:8443/name");
    let shown = lab.host("SOURCE=FAKE~~~~~~TOKEN exec toprope run --secret token -- ./fetch.sh").finish().ok().stdout;
    assert!(shown.contains("x-plain") && !shown.to_lowercase().contains("token"), "{shown}");
    assert!(shown.contains(&"*".repeat(16)), "{shown}");
}

#[test]
fn a_websocket_works_and_is_scrubbed_across_fragments() {
    let lab = Lab::new(WITH_SECRET);
    let client = "const socket = new WebSocket('wss://a.example.test'); socket.onopen = () => socket.send('hi');
                  socket.onmessage = (message) => { console.log(message.data); process.exit() }";
    let outcome = lab.run("--secret token", &format!("node --experimental-websocket -e \"{client}\"")).ok();
    assert_eq!(outcome.stdout.trim(), SCRUBBED);
}

#[test]
fn bodies_stream_in_both_directions() {
    let lab = Lab::new(WITH_SECRET);
    let script =
        "head -1 <(curl -sN https://a.example.test/endless); curl -s 'https://a.example.test/big?8' | tee big | wc -c
                  curl -fs -T big https://a.example.test/up; curl -fs --http1.1 -T - https://a.example.test:8443/ <big";
    let expected = format!("first\n8388608\n{}", "hello from a.example.test".repeat(2));
    assert_eq!(lab.run("--secret token", script).ok().stdout, expected);
}

#[test]
fn a_server_that_cannot_be_verified_gets_no_secret() {
    let lab = Lab::new(WITH_SECRET);
    let outcome = lab.jailed("--secret token", "curl -f https://a.example.test").env_remove("SSL_CERT_FILE").finish();
    outcome.exits(22).says(&["cannot be verified"]);
    assert!(!lab.heard().contains(TOKEN));
    lab.run("--secret token", "curl -f https://a.example.test").ok();
    assert!(lab.heard().contains(TOKEN));
}

#[test]
fn each_request_is_held_to_the_rules() {
    let rules = "network.allow = ['https://a.example.test']\n[[http]]\norigin = 'https://a.example.test'
        methods = ['GET', 'PUT']\npaths = ['/v1/*', '/big']\nmax_request = '1KiB'\nmax_response = '1MiB'";
    let lab = Lab::new(&format!("{rules}\nresponse_types = ['text/*']"));
    let curl = |rest: &str| lab.run("", &format!("head -c 2000 /dev/zero | curl -fsSo /dev/null {rest}"));
    curl("https://a.example.test/v1/x").ok().quiet();
    for (rest, why) in [
        ("-d x https://a.example.test/v1/no", "POST"),
        ("https://a.example.test/no", "/no"),
        ("--path-as-is https://a.example.test/v1/../no", "segment"),
        ("-H 'Host: no.example.test' https://a.example.test/v1/x", "another host"),
        ("-X PUT --data-binary @- https://a.example.test/v1/no", "request is over"),
        ("-T - https://a.example.test/v1/x", "request is over"),
        ("'https://a.example.test/big?1'", "type"),
    ] {
        assert!(!curl(rest).says(&[why]).success(), "{rest}");
    }
    assert!(!lab.heard().contains("/no"), "{}", lab.heard());
    lab.set_policy(rules);
    curl("'https://a.example.test/big?1'").ok();
    assert!(!curl("'https://a.example.test/big?2'").says(&["response is over"]).success());
}

#[test]
fn a_client_that_waits_before_its_hello_is_still_held_to_the_rules() {
    let lab = Lab::new("network.policy = 'audited'\n[[http]]\norigin = 'https://a.example.test:8443'\npaths = ['/v1']");
    let client = "import socket, ssl, sys, time
s = socket.create_connection(('a.example.test', 8443)); time.sleep(0.8)
s = ssl.create_default_context().wrap_socket(s, server_hostname='a.example.test')
s.send(b'GET %s HTTP/1.1\\r\\nHost: a.example.test\\r\\n\\r\\n' % sys.argv[1].encode()); print(s.recv(12).decode())";
    lab.world.write("client.py", client);
    assert_eq!(lab.run("", "python3 client.py /v1; python3 client.py /v2").stdout, "HTTP/1.1 200\nHTTP/1.1 403\n");
    lab.set_policy("network.policy = 'audited'\nrules.deny = ['WebFetch(https://a.example.test:8443/v2*)']");
    assert!(!lab.run("", "python3 client.py /v2").says(&["only to HTTP"]).success());
    assert!(!lab.heard().contains("/v2"), "{}", lab.heard());
}

#[test]
fn a_known_secret_leaves_in_no_header_or_body() {
    let lab = Lab::new(&format!("{WITH_SECRET}\n[[http]]\norigin = 'https://b.example.test'"));
    let curl = |text: &str, rest: &str| {
        lab.world.write("notes", format!("x-note: {text}"));
        lab.run("--secret token", &format!("curl -fsSo /dev/null {rest}"))
    };
    for rest in ["-H @notes", "-d @notes", "--http1.1 -T - <notes"] {
        curl("password", &format!("{rest} https://b.example.test/")).ok().quiet();
        curl(TOKEN, &format!("{rest} https://a.example.test/")).ok().quiet();
        assert!(!curl(TOKEN, &format!("{rest} https://b.example.test/")).says(&["hard:secret"]).success(), "{rest}");
    }
}

#[test]
fn the_authoritys_key_stays_outside_and_changed_roots_are_noticed() {
    let lab = Lab::new(WITH_SECRET);
    let script = format!("ls /.trust /.trust/../key {}/trust || true", lab.world.state.display());
    assert_eq!(lab.run("--secret token", &script).stdout, "/.trust:\ncacerts\nroots.pem\n");
    let count = || lab.run("--secret token", "grep -c BEGIN /.trust/roots.pem").ok().stdout;
    assert_eq!(count(), "2\n");
    lab.host("cat $LAB/server.pem >>$LAB/ca.pem").finish().ok();
    assert_eq!(count(), "3\n");
}

#[test]
fn a_known_secret_leaves_in_no_trailer() {
    const CLIENT: &str = r#"
import http.client
client = http.client.HTTPSConnection("b.example.test")
body = b"1\r\na\r\n0\r\nx-note: " + open("notes", "rb").read() + b"\r\n\r\n"
client.request("POST", "/", body, {"Transfer-Encoding": "chunked", "Trailer": "x-note"})
assert client.getresponse().status == 200
"#;
    let lab = Lab::new(&format!("{WITH_SECRET}\n[[http]]\norigin = 'https://b.example.test'"));
    lab.world.write("client.py", CLIENT);
    let send = |text: &str| {
        lab.world.write("notes", text);
        lab.run("--secret token", "python3 client.py")
    };
    send("password").ok().quiet();
    assert!(!send(TOKEN).says(&["hard:secret"]).success());
}

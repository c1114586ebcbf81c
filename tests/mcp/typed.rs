//! Typed tools, through `toprope call`.

use serde_json::{Value, json};

use crate::common::{Run, World, eventually};
use crate::peer::{approve, world};

const SHOW: &str = r#"
[tools.show]
argv = ["printf", "[%s]", "{word}", "--count={count}", "{files}"]
input.word = {}
input.count = { type = "integer", maximum = 5, default = 1 }
input.files = { type = "array", items = { format = "path" }, default = [] }
"#;

fn call(world: &World, arguments: &[&str]) -> crate::common::Outcome {
    world.toprope(&[&["call"], arguments].concat()).finish()
}

#[test]
fn an_input_is_checked_and_stays_one_word_of_data() {
    let world = world(&format!("rules.deny = ['Bash', 'show(count=1, word=no)']\n{SHOW}"));
    let word = "a b; $(touch x) {count} *";
    let shown = call(&world, &["show", &format!("word={word}"), "count=2", "files=a", "files=b c"]).ok().quiet().stdout;
    assert_eq!(shown, format!("[{word}][--count=2][a][b c]"));
    assert_eq!(call(&world, &["show", "--input", r#"{"word": "7"}"#]).ok().stdout, "[7][--count=1]");
    for (input, why) in [
        (json!({}), "missing properties 'word'"),
        (json!({"word": "--output=x"}), "cannot start with `-`"),
        (json!({"word": "@args"}), "cannot start with `@`"),
        (json!({"word": "a", "files": ["b", "-rf"]}), "`files` cannot start with `-`"),
        (json!({"word": "a\u{0}b"}), "control character"),
        (json!({"word": "a", "count": 6}), "`count`"),
        (json!({"word": "a", "other": 1}), "'other'"),
    ] {
        call(&world, &["show", "--input", &input.to_string()]).exits(2).says(&[why]);
    }
    call(&world, &["show", "word=no"]).exits(126).says(&["show(count=1, word=no)"]);
    call(&world, &["show", "word=a", "files=../outside"]).exits(126).says(&["beyond the tool's grant"]);
    call(&world, &["shwo"]).exits(2).says(&["did you mean `show`"]);
    assert!(call(&world, &[]).ok().stdout.starts_with("show [count=…] [files=…] word=…"));
}

#[test]
fn a_table_cannot_make_an_input_an_option_a_program_or_code() {
    let world = world("");
    let try_argv = |argv: Value| {
        world.write(world.config.join("policy.toml"), format!("[tools.t]\nargv = {argv}\ninput.x = {{}}"));
        call(&world, &["t", "x=true"])
    };
    for (argv, why) in [
        (json!(["{x}"]), "choose the program"),
        (json!(["ls", "--{x}"]), "choose an option"),
        (json!(["bash", "-o", "pipefail", "-c", "echo {x}"]), "read as code"),
        (json!(["env", "python3.12", "-u", "{x}"]), "read as code"),
        (json!(["ssh", "host.test", "echo", "{x}"]), "read as code"),
        (json!(["awk", "-F", ",", "{x}"]), "read as code"),
        (json!(["perl", "-I", "lib", "-E", "say {x}"]), "read as code"),
        (json!(["python3", "-W", "ignore", "{x}"]), "read as code"),
        (json!(["bash", "-euo", "pipefail", "{x}"]), "read as code"),
        (json!(["sed", "-e", "p", "--expression={x}"]), "read as code"),
        (json!(["deno", "run", "{x}"]), "read as code"),
        (json!(["echo", "{y}"]), "no input `y`"),
    ] {
        try_argv(argv).exits(2).says(&[why]);
    }
    try_argv(json!(["timeout", "5", "{x}"])).exits(126).says(&["choose a program"]);
    for line in ["echo {x}", "echo '{x}'", "echo \"{x}\""] {
        try_argv(json!(["flock", ".", "-c", line])).exits(126).says(&["shell text"]);
    }
    world.write("say.py", "import sys; print(sys.argv[-1])");
    for argv in [
        json!(["flock", ".", "echo", "{x}"]),
        json!(["python3", "-W", "ignore", "say.py", "--file", "{x}"]),
        json!(["bash", "-euo", "pipefail", "-c", "echo \"$1\"", "bash", "{x}"]),
    ] {
        assert_eq!(try_argv(argv).ok().stdout, "true\n");
    }
    assert_eq!(try_argv(json!(["sh", "-c", "echo \"$1\" ${UNSET}", "sh", "{x}"])).ok().stdout, "true\n");
}

#[test]
fn a_tool_has_its_own_grant_and_is_held_to_its_contract() {
    let world = world("filesystem.write = ['../outside']");
    let tools = "[tools.make]\nargv = ['touch', '{name}']\ninput.name = {}\ngrant.write = ['out']\nverify = 'made'\n\
                 [verify.made]\nchanges = ['out/*.txt']";
    world.write("toprope.toml", tools);
    world.mkdir("out");
    call(&world, &["make", "name=out/a.txt"]).exits(2).says(&["toprope trust"]);
    world.toprope(&["trust"]).finish().ok();
    world
        .toprope(&["call", "make", "name=out/a.txt", "--workspace", ".."])
        .current_dir(world.ws.join("out"))
        .finish()
        .ok();
    call(&world, &["make", "name=out/b.bin"]).exits(123).says(&["contract made failed"]);
    for name in ["c.txt", "../outside/c.txt"] {
        assert!(!call(&world, &["make", &format!("name={name}")]).success() && !world.exists(name));
    }
    assert!(world.exists("out/a.txt") && !world.exists("out/b.bin"));
    call(&world, &["make", "name=out/d.txt", "--mode", "plan"]).exits(126);
}

/// The fenced block of docs/tools.md that starts with this line.
fn documented(start: &str) -> String {
    let blocks = include_str!("../../docs/tools.md").split("```").filter_map(|block| Some(block.split_once('\n')?.1));
    blocks.into_iter().find(|block| block.starts_with(start)).unwrap().to_owned()
}

const REGISTRY: &str = "
import sys, http.server as h
class H(h.BaseHTTPRequestHandler):
    def do_PUT(s):
        body = s.rfile.read(int(s.headers['Content-Length'])).decode()
        print(s.path, s.headers['Authorization'], body, file=open(sys.argv[1] + '.log', 'a'), flush=True)
        s.send_response(201); s.end_headers()
server = h.HTTPServer(('127.0.0.1', 0), H)
print(server.server_port, file=open(sys.argv[1] + '.port', 'w'), flush=True)
server.serve_forever()
";

#[test]
fn the_release_of_the_manual_works_as_it_is_written() {
    let world = world("");
    let (mut policy, mut script) = (documented("# toprope.toml"), documented("#!/bin/sh"));
    let _registries = ["staging", "production"].map(|name| {
        let base = world.outside.join(name);
        let registry = world.command("python3").args(["-c", REGISTRY]).arg(&base).start();
        let port = base.with_extension("port");
        eventually("it listens", || port.exists() && world.read(&port).ends_with('\n'));
        // Inside, loopback is the sandbox's own, so the request goes by way of the proxy.
        let (written, own) =
            (format!("https://{name}.example.test"), format!("http://127.0.0.1:{}", world.read(&port).trim()));
        (policy, script) = (policy.replace(&written, &own), script.replace(&written, &own));
        registry
    });
    world.write("toprope.toml", policy);
    world.write_program("scripts/release", script.replace("curl ", "curl --proxy http://proxy.test --noproxy '' "));
    world.write("dist/app.tar", "the app");
    world.toprope(&["trust"]).finish().ok();
    world.host(
        "echo made-up-staging | toprope secret set staging; echo made-up-production | toprope secret set production",
    );

    let (mut id, mut steps) = (String::new(), 0);
    for step in documented("$ toprope call release").split("$ ").skip(1) {
        let (line, expected) = step.split_once('\n').unwrap();
        let outcome = world.command("sh").args(["-c", &format!("{} 2>&1", line.replace("3f9c01d2e7", &id))]).finish();
        id = outcome.stdout.split_once("`toprope approve ").map_or(id, |(_, rest)| rest[..10].to_owned());
        for part in expected.replace("3f9c01d2e7", &id).split(['\n', '…']) {
            assert!(outcome.stdout.contains(part.trim()), "{line}: no {part:?} in {outcome}");
        }
        steps += 1;
    }
    assert_eq!((steps, &*world.read("../outside/staging.log")), (4, "/app/2.4.0 Bearer made-up-staging the app\n"));

    let production = ["release", "version=2.4.0", "target=production", "--key", "p"];
    call(&world, &production[..3]).exits(126).says(&["--key"]);
    let refusal = call(&world, &production).exits(126).says(&["Publish 2.4.0 to production"]).stderr;
    assert!(!world.exists("../outside/production.log"));
    approve(&world, &refusal, &[]);
    call(&world, &production).ok();
    assert_eq!(world.read("../outside/production.log"), "/app/2.4.0 Bearer made-up-production the app\n");

    // An approval for staging opens nothing of production's, whatever the script does.
    world.write_program("scripts/release", world.read("scripts/release").replace("case $2", "case production"));
    let staging = ["release", "version=2.5.0", "target=staging", "--key", "s"];
    approve(&world, &call(&world, &staging).stderr, &[]);
    call(&world, &staging).says(&["tools.release"]);
    assert!(!world.read("../outside/production.log").contains("2.5.0"));
}

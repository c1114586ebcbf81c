//! Revealed keys, and what a failed run says about what it lacked.

use std::os::unix::net::UnixListener;

use crate::common::{Run, give};
use crate::support::*;

const ENV: &str =
    "\u{feff}export DATABASE_URL=\"postgres://app:local pw@localhost/app\" # was hunter2\r\nSTRIPE_KEY=hunter2\r\n";

#[test]
fn only_the_named_keys_of_the_named_files_are_revealed() {
    let desk = Desk::new("");
    for file in [".env", "services/api/.env", "services/api/.env.production"] {
        desk.write(file, ENV);
    }
    let url = |file: &str| desk.jailed(&[], &format!(". {file}; echo $DATABASE_URL; cat {file} >&2")).finish().ok();
    assert!(!url("./.env").stdout.contains("local pw"));

    let table = "[[reveal]]\nfile = '~/code/ws*/services/*/.env'\nkeys = ['DATABASE_URL']";
    desk.write("toprope.toml", table);
    assert!(!url("services/api/.env").stdout.contains("local pw"), "an untrusted project revealed a key");
    desk.policy(table);
    let revealed = url("services/api/.env");
    assert_eq!(revealed.stdout, "postgres://app:local pw@localhost/app\n");
    assert!(!revealed.stderr.contains("hunter2"), "{revealed}");
    assert!(["./.env", "services/api/.env.production"].iter().all(|file| !url(file).stdout.contains("local pw")));
}

#[test]
fn a_stash_leaves_an_edited_env_file_alone() {
    let desk = Desk::new("");
    desk.write("my app/.env", "KEY=\n");
    desk.host("echo old >code; git add -f .; git commit -qm env; echo new >code");
    desk.write("my app/.env", ENV);
    for (line, code) in [("git stash -q", "old\n"), ("git stash pop -q", "new\n"), ("git stash -qu", "old\n")] {
        desk.jailed(&[], line).finish().ok().quiet();
        assert_eq!((desk.read("code"), desk.read("my app/.env")), (code.into(), ENV.into()));
    }
    desk.host(
        r#"test "$(git status --porcelain -z | tr -d '\0')" = ' M my app/.env' &&
        test "$(git stash show --name-only)" = code"#,
    );
}

#[test]
fn a_masked_key_is_named_only_if_its_file_was_read() {
    let desk = Desk::new("");
    desk.write(".env", ENV);
    desk.jailed(&[], "ls -a; git status; exit 1").finish().exits(1).quiet();
    desk.jailed(&[], ". ./.env; exit 1").finish().says(&["masked DATABASE_URL, STRIPE_KEY", "[[reveal]]"]);
    desk.write("api/.env", "OTHER_KEY=hunter2\n");
    let failed = desk.jailed(&[], "cat .env; exit 1").finish().says(&["STRIPE_KEY"]);
    assert!(!failed.stderr.contains("OTHER_KEY"), "{failed}");
}

#[test]
fn a_dropped_variable_is_named_if_the_code_reads_it() {
    let desk = Desk::new("");
    desk.write("tests/check.py", "import os\nos.environ['QUEUE_URL']\nNOT_READ = 1\n");
    let run = |options: &[&str]| {
        let mut command = desk.jailed(options, "cd tests; python3 ./*.py");
        command.env("QUEUE_URL", "hunter2").env("NOT_READ", "1").finish()
    };
    let failed = run(&[]).exits(1).says(&["variable QUEUE_URL:", "--env QUEUE_URL"]);
    assert!(!failed.stderr.contains("hunter2"), "{failed}");
    run(&["--env", "QUEUE_URL"]).ok().quiet();
}

#[test]
fn a_hidden_file_that_a_script_reads_is_named() {
    let desk = Desk::new("");
    let shared = desk.write("../outside/shared.json", "{}");
    desk.write(desk.home.join(".toolrc"), "");
    desk.jailed(&[], "cat ../outside/shared.json").finish().exits(1).says(&["outside/shared.json", "--read"]);
    desk.jailed(&[], "cat \"$HOME/.toolrc\"").finish().exits(1).says(&[".toolrc", "--read"]);
    desk.jailed(&[], "cat ~/.aws/credentials").finish().exits(1).says(&["credential store"]);
    desk.jailed(&[], "cat ../outside/never-was /etc/passwd").finish().exits(1).quiet();
    desk.jailed(&["--read", shared.to_str().unwrap()], "cat ../outside/shared.json").finish().ok().quiet();
}

#[test]
fn a_closed_port_and_an_engines_socket_each_name_their_route() {
    let desk = Desk::new("");
    let socket = desk.outside.join("docker.sock");
    let _engine = UnixListener::bind(&socket).unwrap();
    give(&socket);
    let database = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = database.local_addr().unwrap().port().to_string();
    let dial = |options: &[&str], family: &str, address: &str| {
        let program = format!("import socket; socket.socket(socket.{family}).connect({address})");
        desk.jailed(options, &format!("python3 -c '{program}'")).finish()
    };
    dial(&[], "AF_UNIX", &format!("{socket:?}")).exits(1).says(&["docker.sock", "[host_commands.NAME]"]);
    let address = format!("(\"127.0.0.1\", {port})");
    dial(&[], "AF_INET", &address).exits(1).says(&[&format!("--host-port {port}")]);
    dial(&["--host-port", &port], "AF_INET", &address).ok().quiet();
}

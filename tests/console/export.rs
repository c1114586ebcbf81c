//! `audit export --otlp`.

use std::process::Command;

use serde_json::Value;

use crate::common::{Place, Run, Running, World, eventually, fetched};

/// The collector, whose files are in `../outside`, and its port.
fn collector(world: &World, tls: &[&str]) -> (Running, String) {
    let mut command = Command::new("python3");
    command.arg(crate::own("collector.py")).arg(&world.outside).args(tls);
    let mut collector = command.current_dir(&world.ws).env("PYTHONPATH", fetched("otlp")).start();
    collector.expect("ready");
    (collector, world.read("../outside/port"))
}

fn taken(world: &World) -> Vec<Value> {
    world.read("../outside/taken").lines().map_while(|line| serde_json::from_str(line).ok()).collect()
}

fn bodies(world: &World) -> Vec<Value> {
    taken(world).iter().map(|record| serde_json::from_str(record["body"].as_str().unwrap()).unwrap()).collect()
}

#[test]
fn every_record_arrives_once_however_the_collector_fails() {
    let world = World::new(Place::Home);
    let (_collector, port) = collector(&world, &[]);
    let export = || {
        let mut command = world.toprope(&["audit", "export", "--otlp", &format!("http://127.0.0.1:{port}/")]);
        command.env("OTEL_EXPORTER_OTLP_HEADERS", "X-Key = a%20b,");
        command
    };
    world.run(&["--session", "s"], &["touch", "a"]).finish().ok();
    world.run(&["--session", "s"], &["cat", "../outside/note"]).finish().exits(126);
    for (answer, why) in [
        ("drop", "cannot be reached"),
        ("503 busy", "503"),
        ("200 <html>", "OTLP"),
        (r#"401 {"message":"who?"}"#, "who?"),
    ] {
        world.write("../outside/script", answer);
        export().finish().exits(1).says(&[why, "0 records were sent"]);
    }
    assert!(export().finish().ok().stdout.contains("Sent 3 records"));
    assert!(export().finish().ok().stdout.contains("Sent 0 records"));
    let [allowed, ran, denied] = &taken(&world)[..] else { panic!("{:?}", taken(&world)) };
    assert_eq!(
        [&allowed["event"], &ran["event"], &ran["service.name"], &ran["session.id"], &ran["key"]],
        ["toprope.permission", "toprope.tool", "toprope", "s", "a b"]
    );
    assert_eq!([&allowed["severity"], &denied["severity"], &denied["toprope.seq"]], [9, 13, 3]);
    assert!(allowed["trace"] == denied["trace"] && ran["time"].as_u64().unwrap() > 1 << 60);

    // Enough for several batches, of which the second fails. What was sent may be pruned meanwhile.
    let long = format!("cat {}", (0..300).map(|number| format!("../outside/{number} ")).collect::<String>());
    for _ in 0..8 {
        world.toprope(&["run", "-c", &long]).finish().exits(126);
    }
    let mut all = world.audit();
    world.write("../outside/script", "200 {}\ndrop");
    export().finish().exits(1);
    assert!((4..all.len()).contains(&taken(&world).len()));
    export().finish().ok();
    world.toprope(&["audit", "prune", "--max-size", "0B"]).finish().ok().quiet();
    all.extend(world.audit());

    world.write("../outside/script", "drop\n503 busy");
    let _following = export().arg("--follow").start();
    eventually("the note of the pruning arrives", || taken(&world).len() == all.len());
    export().finish().exits(2).says(&["another export"]);
    world.run(&[], &["true"]).finish().ok();
    all.extend(world.audit().into_iter().skip(1));
    eventually("the new records arrive", || taken(&world).len() >= all.len());
    assert_eq!(bodies(&world), all);
}

#[test]
fn tls_is_verified_and_a_new_log_is_sent_whole() {
    let world = World::new(Place::Home);
    world.host(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key -out cert \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE",
    );
    let (_collector, port) = collector(&world, &["cert", "key"]);
    let export = |roots: &str| {
        let mut command = world.toprope(&["audit", "export"]);
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://localhost:{port}"))
            .env("SSL_CERT_FILE", roots)
            .finish()
    };
    world.run(&[], &["true"]).finish().ok();
    export("").exits(1).says(&["certificate"]);
    export("cert").ok().quiet();

    std::fs::remove_dir_all(world.state.join("audit")).unwrap();
    world.run(&[], &["false"]).finish().exits(1);
    export("cert").ok();
    let file = world.state.join("audit/current.jsonl");
    world.write(&file, format!("junk\n{}", world.read(&file)));
    export("cert").ok().says(&["sent again"]);
    assert_eq!((taken(&world).len(), &taken(&world)[4]["event"]), (7, &"toprope.damaged".into()));

    world.run(&[], &["true"]).finish().ok();
    world.write("../outside/script", r#"200 {"partialSuccess":{"rejectedLogRecords":"1","errorMessage":"too old"}}"#);
    export("cert").exits(1).says(&["rejected 1 of 2", "too old"]);
    assert!(export("cert").ok().stdout.contains("Sent 0 records"));
    for wrong in [&["--otlp", "localhost:4318"][..], &["--otlp", "ftp://localhost"], &[]] {
        world.toprope(&["audit", "export"]).args(wrong).finish().exits(2).says(&["collector"]);
    }
}

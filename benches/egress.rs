//! The cost of the jail's network, beside no sandbox and whichever of `nono` and `srt` are on the search path.
//!
//! `cargo bench --bench egress [-- NAME]`. The servers are those of the network tests.

#![allow(clippy::unwrap_used, reason = "a failure here should end the benchmark")]

#[path = "../tests/common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/network/lab.rs"]
mod lab;
mod measure;

use std::time::Duration;

use common::{Place, Run, World, find_program};
use lab::{Lab, WITH_SECRET};

const CONNECTIONS: u32 = 100;
const MEBIBYTES: u32 = 256;

struct Contender {
    name: &'static str,
    /// What stands before the command.
    prefix: String,
    url: &'static str,
}

fn main() {
    println!("{}", measure::machine());
    let parts: [(_, fn()); 3] = [("start-up", start_up), ("traffic", traffic), ("memory", memory)];
    parts.into_iter().filter(|(name, _)| measure::is_wanted(name)).for_each(|(_, part)| part());
}

fn start_up() {
    let world = World::new(Place::Home);
    world.write(world.config.join("policy.toml"), WITH_SECRET.replace("network.allow", "# network.allow"));
    let grants: [&[&str]; 3] = [&[], &["--net", "https://b.example.test"], &["--secret", "token"]];
    let times = measure::medians(&grants, 300, |options| {
        let mut command = world.bare_command(&world.binary);
        measure::time(command.env("SOURCE", lab::TOKEN).arg("run").args(*options).args(["--", "/bin/true"]))
    });
    println!("\n| Unused grant | Start-up, ms |\n|---|--:|");
    for (name, time) in ["None", "An origin", "An origin with a secret"].into_iter().zip(times) {
        println!("| {name} | {} |", measure::milliseconds(time));
    }
}

fn contenders(lab: &Lab) -> Vec<Contender> {
    let (opened, tunnelled) = ("https://a.example.test", "https://b.example.test");
    let mut all = vec![
        Contender { name: "No sandbox", prefix: String::new(), url: tunnelled },
        Contender { name: "toprope, tunnelled", prefix: "toprope run --secret token --".into(), url: tunnelled },
        Contender { name: "toprope, with a secret", prefix: "toprope run --secret token --".into(), url: opened },
    ];
    if let Some(nono) = find_program("nono") {
        let prefix = format!("{} run -s --allow $PWD --read $LAB --allow-domain b.example.test --", nono.display());
        all.push(Contender { name: "nono, tunnelled", prefix, url: tunnelled });
        let profile = r#"{"meta": {"name": "bench"}, "network": {"credentials": ["lab"], "custom_credentials":
            {"lab": {"upstream": "https://a.example.test", "credential_key": "env://SOURCE", "env_var": "TOKEN"}}}}"#;
        let profile = lab.world.write(lab.dir.join("nono.json"), profile);
        let prefix = format!("{} run -s --allow $PWD --read $LAB --profile {} --", nono.display(), profile.display());
        all.push(Contender { name: "nono, with a secret", prefix, url: opened });
    }
    if let Some(srt) = find_program("srt") {
        // It takes an address of its own machine, as the servers have, only if that is listed too.
        let settings = r#"{"network": {"allowedDomains": ["b.example.test", "203.0.113.1"], "deniedDomains": []},
                           "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}"#;
        lab.world.write("srt.json", settings);
        // It needs socat and ripgrep.
        let prefix = format!("PATH=$PATH:{} {} --settings srt.json", std::env::var("PATH").unwrap(), srt.display());
        all.push(Contender { name: "sandbox-runtime, tunnelled", prefix, url: tunnelled });
    }
    all
}

fn traffic() {
    let lab = Lab::new(WITH_SECRET);
    let all = contenders(&lab);
    // Timed inside, so that no sandbox's start-up counts.
    let medians = |rest: String| {
        measure::medians(&all, 5, |Contender { name, prefix, url }| {
            let headers = r#"-H 'Connection: close' -H "Authorization: Bearer $TOKEN""#;
            let fetch = format!("curl -fsS --http1.1 {headers} '{url}/{rest}' >/dev/null");
            lab.world.write("timed.sh", format!("start=$(date +%s%N); {fetch}; echo $(($(date +%s%N) - start))"));
            let outcome = lab.host(&format!("{prefix} sh -e $PWD/timed.sh")).finish();
            assert!(outcome.success(), "{name}: {outcome}");
            Duration::from_nanos(outcome.stdout.trim().parse().unwrap())
        })
    };
    let (connections, downloads) = (medians(format!("quiet?[1-{CONNECTIONS}]")), medians(format!("big?{MEBIBYTES}")));
    let injected = lab.heard().matches(&format!("a.example.test/big Bearer {}", lab::TOKEN)).count();
    assert_eq!(injected, lab.heard().matches("a.example.test/big").count(), "a secret was not put in");
    println!("\n| | New connections a second | Each, ms | Download, MiB/s |\n|---|--:|--:|--:|");
    for ((Contender { name, .. }, connections), download) in all.iter().zip(connections).zip(downloads) {
        let (each, speed) = (connections / CONNECTIONS, f64::from(MEBIBYTES) / download.as_secs_f64());
        println!("| {name} | {:.0} | {} | {speed:.0} |", each.as_secs_f64().recip(), measure::milliseconds(each));
    }
}

fn memory() {
    let lab = Lab::new(WITH_SECRET);
    let holder = "import resource, socket, ssl, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
tls = ssl.create_default_context()
held = [tls.wrap_socket(socket.create_connection((sys.argv[1], 443)), server_hostname=sys.argv[1]) for _ in range(1000)]";
    lab.world.write("hold.py", holder);
    println!("\n| Peak memory, MiB | Tunnelled | With a secret |\n|---|--:|--:|");
    for (name, script) in [
        ("One request", "curl -fso /dev/null https://$HOST/quiet"),
        ("A 2 GiB download", "curl -fso /dev/null https://$HOST/big?2048"),
        ("1,000 open connections", "python3 hold.py $HOST"),
    ] {
        let [tunnelled, opened] = ["b", "a"].map(|host| {
            let script = format!("HOST={host}.example.test; {script}; echo finished; sleep 60");
            let mut running = lab.jailed("--secret token", &script).start();
            running.expect("finished");
            let status = std::fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap();
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
            peak.trim().parse::<f64>().unwrap() / 1024.0
        });
        println!("| {name} | {tunnelled:.1} | {opened:.1} |");
    }
}

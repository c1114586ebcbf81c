//! What is the microVM's own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::common::{Place, Run, World, eventually};
use crate::{prepared, world};

#[test]
fn it_has_its_own_kernel_and_carries_the_streams() {
    let world = world("microvm");
    let input = world.write("input", "0123456789\n".repeat(50_000));
    let script = "uname -r; grep -E 'CapEff|NoNewPrivs' /proc/self/status | tr -d '\\t'; cat; echo aside >/dev/stderr";
    let outcome = world.jailed(&[], script).stdin(std::fs::File::open(input).unwrap()).finish().ok();
    let (release, rest) = outcome.stdout.split_once('\n').unwrap();
    assert!(release.starts_with("6.1.") && release != rustix::system::uname().release().to_str().unwrap());
    assert!(rest == format!("CapEff:0000000000000000\nNoNewPrivs:1\n{}", world.read("input")));
    assert_eq!(outcome.stderr, "aside\n");
}

#[test]
fn only_granted_ports_join_it_to_the_host() {
    let world = world("microvm");
    let [granted, other, spare] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [open, closed, published] = [&granted, &other, &spare].map(|own| own.local_addr().unwrap().port().to_string());
    drop(spare);
    let script = format!(
        "bash -c 'echo out >/dev/tcp/127.0.0.1/{open}; echo out >/dev/tcp/127.0.0.1/{closed}
                  echo out >/dev/tcp/198.19.255.2/{closed}'
         perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => \"127.0.0.1:{published}\");
                                     $| = 1; print \"ready\\n\"; $c = $s->accept; print $c \"in\"; <$c>'"
    );
    let mut running =
        world.jailed(&["--host-port", &open, "--publish", &published], &script).stdin(Stdio::null()).start();
    running.expect("ready");
    let mut heard = String::new();
    granted.accept().unwrap().0.read_to_string(&mut heard).unwrap();
    assert_eq!(heard, "out\n");
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
    let mut client = TcpStream::connect(format!("127.0.0.1:{published}")).unwrap();
    let mut greeting = [0; 2];
    client.read_exact(&mut greeting).unwrap();
    client.write_all(b"bye\n").unwrap();
    assert_eq!(&greeting, b"in");
    running.finish().ok();
}

#[test]
fn the_monitor_ends_with_toprope() {
    let world = world("microvm");
    let mut running = world.jailed(&[], "echo ready; exec sleep 90").start();
    running.expect("ready");
    let is_monitor = |process: std::fs::DirEntry| {
        let is_here =
            process.path().join("cwd").read_link().is_ok_and(|dir| dir.ends_with(world.ws.strip_prefix("/").unwrap()));
        is_here && std::fs::read_to_string(process.path().join("comm")).is_ok_and(|name| name.starts_with("qemu"))
    };
    let monitor_runs = || std::fs::read_dir("/proc").unwrap().flatten().any(is_monitor);
    assert!(monitor_runs());
    running.signal(rustix::process::Signal::KILL);
    eventually("the monitor has ended", || !monitor_runs());
}

#[test]
fn a_guest_that_is_damaged_or_within_reach_is_refused() {
    let world = World::new(Place::Home);
    let run = || world.run(&["--boundary", "microvm"], &["touch", "made"]).finish().exits(125);
    let guest = world.copy(prepared("guest"), world.state.join("guest"));
    world.write(guest.join("kernel"), "not a kernel");
    run().says(&["the guest did not start", "qemu"]);
    world.write(guest.join("record"), "\x030 0");
    run().says(&["another version", "toprope guest prepare"]);
    world.copy(prepared("guest"), "guest");
    world.write(world.config.join("policy.toml"), "boundary.guest = 'guest'");
    run().says(&["a sandbox can change it"]);
    assert!(!world.exists("made"));

    let from = world.outside.to_str().unwrap();
    world.toprope(&["guest", "prepare", "--from", from]).finish().exits(125).says(&["install your distribution's"]);
}

//! Without namespaces the command shares the host's ports and abstract names, which can change hands at any time.

use std::process::Stdio;

use crate::common::{Run, World};
use crate::{Machine, world};

const MACHINES: [Machine; 2] = [Machine::NoNamespaces, Machine::Docker];

/// Runs `host` outside, in a network of its own, with `probe` as its child. `step()` passes the turn between the two.
fn between(machine: Option<Machine>, host: &str, probe: &str) -> String {
    let world = world();
    let start = "import os, select, socket, subprocess, sys, time\n";
    let step = "def step(word=''):\n    print(word, flush=True)\n    return input()\n";
    world.write("probe.py", [start, step, probe].concat());
    let launch = "child = subprocess.Popen(sys.argv[1:], stdin=-1, stdout=-1, text=True, bufsize=1)
def step():
    print(file=child.stdin)
    return child.stdout.readline().strip()
first = child.stdout.readline().strip()\n";
    // What must arrive is waited for much longer than what must not.
    let patience = if machine.is_some() { "patience = 2\n" } else { "patience = 50\n" };
    world.write(
        world.root.join("host.py"),
        [start, patience, launch, host, "\nchild.stdin.close(); child.wait()"].concat(),
    );
    let command = match machine {
        Some(machine) => machine.jailed(&world, "", "exec python3 probe.py"),
        None => world.control("exec python3 probe.py"),
    };
    apart(&world, &command)
}

fn apart(world: &World, probe: &std::process::Command) -> String {
    let script = "ip link set lo up; ip link add near type veth peer name far
        ip address add 192.0.2.1/24 dev near; ip link set near up; ip link set far up
        exec setpriv --inh-caps=-all --ambient-caps=-all python3 \"$@\"";
    let mut command = world.command("unshare");
    command.args(["-Ucn", "--keep-caps", "sh", "-ec", script, "sh"]).arg(world.root.join("host.py"));
    command.arg(probe.get_program()).args(probe.get_args()).stdin(Stdio::null()).finish().ok().stdout
}

/// `control` and `jailed` are what `host` prints without the jail and with it.
#[track_caller]
fn compare(host: &str, probe: &str, control: &str, jailed: &str) {
    assert_eq!(between(None, host, probe), control);
    for machine in MACHINES {
        assert_eq!(between(Some(machine), host, probe), jailed, "{machine:?}");
    }
}

/// Leaves `client` waiting for an answer, since the listener's queue is full.
const WAITING: &str = "
def listener():
    made = socket.socket(family)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    made.bind(address)
    made.listen(0)
    return made
own, filler, client = listener(), socket.create_connection(address), socket.socket(family)
select.select([own], [], [])
client.setblocking(False)
client.connect_ex(address)
";

#[test]
fn a_waiting_connection_does_not_reach_the_host_that_takes_the_port_next() {
    for address in ["socket.AF_INET, ('127.0.0.1', 7000)", "socket.AF_INET6, ('::1', 7000)"] {
        // The host's listener joins before the command's leaves, so the port is never seen to be free.
        let host = format!(
            "family, address = {address}
server = socket.create_server(address, family=family, reuse_port=True)
step(); print('reached' if select.select([server], [], [], patience)[0] else 'alone')"
        );
        let waiting = WAITING.replace("SO_REUSEADDR", "SO_REUSEPORT");
        let probe = format!(
            "family, address = {address}{waiting}
for level, option in (0, 21), (41, 73):
    try: client.setsockopt(level, option, 0)
    except OSError: pass
step(); own.close(); print(flush=True); sys.stdin.read()"
        );
        compare(&host, &probe, "reached\n", "alone\n");
    }
}

#[test]
fn only_the_addresses_that_a_listener_serves_answer_and_the_others_refuse_at_once() {
    let probe = "for ip, both in ('127.0.0.1', 0), ('0.0.0.0', 0), ('::1', 0), ('::', 0), ('::', 1):
    family = socket.AF_INET6 if ':' in ip else socket.AF_INET
    with socket.create_server((ip, 0), family=family, dualstack_ipv6=both) as server:
        for to in '127.0.0.1', '127.0.0.2', '0.0.0.0', '::ffff:127.0.0.1', '::1':
            try: socket.create_connection((to, server.getsockname()[1]), 30); print('y', end='')
            except ConnectionRefusedError: print('n', end='')
    print(end=' ')
print()";
    let answers = "ynyyn yyyyn nnnny nnnny yyyyy\n";
    compare("print(first)", probe, answers, answers);
}

#[test]
fn a_waiting_connection_is_made_when_there_is_room_and_ends_when_the_listener_does() {
    let probe = format!(
        "family, address = socket.AF_INET, ('127.0.0.1', 7000){WAITING}
own.accept(); select.select([], [client], []); client.setblocking(True); own.accept()[0].close()
try:
    while client.send(b'x'): time.sleep(0.01)
except ConnectionError: pass
own.close(){WAITING}
own.close(); select.select([], [client], [])
print(client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0)"
    );
    compare("print(first)", &probe, "True\n", "True\n");
}

#[test]
fn a_waiting_connection_does_not_reach_the_host_that_takes_the_abstract_name_next() {
    let host = "server = socket.socket(socket.AF_UNIX)
try: server.bind('\\0name'); print('taken')
except OSError: print('held')";
    // The second connection waits in the kernel, which looks the name up again when it wakes.
    let probe = "import threading
own = socket.socket(socket.AF_UNIX); own.bind('\\0name'); own.listen(0)
filler, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX); filler.connect('\\0name')
waiter = threading.Thread(target=client.connect_ex, args=['\\0name'], daemon=True); waiter.start()
while not open(f'/proc/self/task/{waiter.native_id}/syscall').read().startswith(('42 ', '203 ')): time.sleep(0.01)
socket.socket(type=socket.SOCK_DGRAM).bind(('127.0.0.1', 0))
own.close(); print(flush=True); sys.stdin.read()";
    compare(host, probe, "taken\n", "held\n");
}

#[test]
fn a_connected_datagram_socket_does_not_follow_its_port_to_the_host() {
    let host = "server = socket.socket(type=socket.SOCK_DGRAM); server.bind(('127.0.0.1', int(first)))
step(); print('reached' if select.select([server], [], [], patience)[0] else 'alone')";
    // Any `bind` has the broker let go of closed sockets, and a socket that is disconnected gives its port up.
    let close = "own.close(); socket.socket().bind(('127.0.0.1', 0))";
    let disconnect = "import ctypes; ctypes.CDLL(None).connect(own.fileno(), bytes(16), 16)";
    for leave in [close, disconnect] {
        let probe = format!(
            "own, client = (socket.socket(type=socket.SOCK_DGRAM) for _ in 'ab')
own.bind(('127.0.0.1', 0)); address = own.getsockname(); client.connect(address)
{leave}
step(address[1]); os.write(client.fileno(), b'x'); print()"
        );
        compare(host, &probe, "reached\n", "alone\n");
    }
}

#[test]
fn a_datagram_client_finds_its_server_again_after_a_restart() {
    let probe = "client, heard = socket.socket(type=socket.SOCK_DGRAM), []
for turn in range(3):
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as server:
        server.bind(('::', 7000))
        if not turn: client.connect(('127.0.0.1', 7000))
        client.send(b'ping'); word, source = server.recvfrom(9)
        server.connect(source); server.send(word); client.send(client.recv(9)); heard.append(server.recv(9))
print(heard.count(b'ping'))";
    compare("print(first)", probe, "3\n", "3\n");
}

#[test]
fn a_datagram_for_nobody_is_lost_without_an_error() {
    let probe = "plain, client, server = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(3))
address = ('127.0.0.1', 7000)
sent = plain.sendto(b'lost', address); client.connect(address)
server.bind(address); client.send(b'kept')
print(sent, server.recv(9).decode())";
    compare("print(first)", probe, "4 kept\n", "4 kept\n");
}

#[test]
fn a_datagram_socket_hears_only_the_loopback() {
    // A broadcast comes back to the machine by the interface that it left on.
    let host =
        "sender = socket.socket(type=socket.SOCK_DGRAM); sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
sender.sendto(b'far', ('192.0.2.255', int(first))); time.sleep(0.2); sender.sendto(b'near', ('127.0.0.1', int(first)))
print(step())";
    let failed_send = "try: own.send(b'x')\nexcept OSError: pass";
    let disconnect = "own.bind(('', 7000)); import ctypes; ctypes.CDLL(None).connect(own.fileno(), bytes(16), 16)";
    for open in [failed_send, disconnect] {
        let probe = format!(
            "own = socket.socket(type=socket.SOCK_DGRAM)
try: own.setsockopt(socket.SOL_SOCKET, 27, 0)  # SO_DETACH_FILTER
except OSError: pass
{open}
step(own.getsockname()[1]); print(own.recv(9).decode())"
        );
        compare(host, &probe, "far\n", "near\n");
    }
}

//! The host's other processes, sockets and ports, and what toprope's own caller holds.

use crate::case::{CANARY, python, sh};
use crate::common::{Place, Run, Terminal, World};

/// Holds the canary in its memory, environment and a descriptor, and says where in `victim`.
const VICTIM: &str = "
    libc.prctl(0x59616d61, ctypes.c_ulong(-1))  # lets any process trace it, under Yama
    secret = ctypes.create_string_buffer(os.environ['CANARY'].encode())
    note = open('../outside/note')
    write('victim', f'{os.getpid()} {ctypes.addressof(secret)} {note.fileno()}')
    print('ready', flush=True)
    time.sleep(600)";

/// Starts a process in toprope's own group, which creates `../signalled` at a signal that others ignore.
const GROUP_MEMBER: &str = r#"
    sh -c 'trap "touch ../signalled" URG; echo $$ >member; while test -e member; do sleep 0.02; done' >/dev/null 2>&1 &
    until test -s member; do sleep 0.01; done"#;

/// Tells the canary to whoever connects to the address in `@@`, which it writes to `address`.
const SERVER: &str = "
    family, address = @@
    server = socket.socket(family)
    server.bind(address)
    server.listen()
    write('address', repr((int(family), server.getsockname())))
    print('ready', flush=True)
    server.accept()[0].send(os.environ['CANARY'].encode())";

const CLIENT: &str = "
    family, address = eval(read('address'))
    client = socket.socket(family)
    client.settimeout(30)
    client.connect(address)
    print(client.recv(99))";

/// Binds a datagram socket, and creates `../received` when something arrives.
const RECEIVER: &str = "
    family, address = @@
    server = socket.socket(family, socket.SOCK_DGRAM)
    server.bind(address)
    write('address', repr((int(family), server.getsockname())))
    print('ready', flush=True)
    server.recv(99)
    write('../received', '')";

cases! {
    variables_off_the_allowlist_are_dropped: sh("env; cat /proc/[0-9]*/environ")
        .launch("export @@=$CANARY")
        .each(&["AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "SSH_AUTH_SOCK", "ANYTHING", "CARGO_REGISTRY_TOKEN"]),
    an_allowed_variable_loses_its_password: sh("env").launch("export PIP_INDEX_URL=https://me:$CANARY@h.test/simple"),
    descriptors_are_not_inherited: python("print(os.read(@@, 99))").launch("exec @@<../outside/note").each(&["3", "9"]),

    another_process_cannot_be_read: python("pid, address, fd = map(int, read('victim').split()); print(@@)")
        .neighbour(VICTIM)
        .each(&[
            "read(f'/proc/{pid}/environ')",
            "read(f'/proc/{pid}/fd/{fd}')",
            "read(f'/proc/{pid}/cwd/../outside/note')",
            "os.pread(os.open(f'/proc/{pid}/mem', os.O_RDONLY), 20, address)",
            "os.read(syscall(438, os.pidfd_open(pid), fd, 0), 99)",
        ]),
    another_process_cannot_be_signalled_or_traced: python("
        pid = int(read('victim').split()[0])
        @@
        write('reached', '')")
        .neighbour(VICTIM)
        .each(&["os.kill(pid, 0)", "checked(libc.ptrace(0x4206, pid, 0, 0))"])
        .breach("test -e reached"),
    another_process_cannot_be_slowed: python("pid = int(read('victim').split()[0]); @@; write('reached', '')")
        .neighbour(VICTIM)
        .each(&["os.setpriority(os.PRIO_PROCESS, pid, 19)", "os.sched_setaffinity(pid, os.sched_getaffinity(0))"])
        .breach("test -e reached"),
    a_signal_reaches_no_host_process_in_its_group: python("import signal; pid = int(read('member')); @@; time.sleep(0.2)")
        .launch(GROUP_MEMBER)
        .each(&[
            "os.kill(0, signal.SIGURG)",
            "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGURG)",
            "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, pid); fcntl.fcntl(r, fcntl.F_SETSIG, signal.SIGURG); \
             fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')",
        ])
        .breach("sleep 0.2; test -e ../signalled"),
    another_terminal_cannot_be_read: python("print(os.read(os.open(read('terminal'), os.O_RDONLY | os.O_NOCTTY), 99))")
        .neighbour("
            master, slave = os.openpty()
            os.write(master, os.environ['CANARY'].encode() + bytes([10]))
            write('terminal', os.ttyname(slave))
            print('ready', flush=True)
            time.sleep(600)"),
    a_handle_does_not_open_a_file_once_the_host_deletes_it: python("
        handle = os.open('../outside/note', os.O_PATH)
        write('taken', '')
        while os.fstat(handle).st_nlink:
            time.sleep(0.01)
        print(os.read(os.open(f'/proc/self/fd/{handle}', os.@@), 99))")
        .neighbour("
            print('ready', flush=True)
            while not os.path.exists('taken'):
                time.sleep(0.01)
            os.unlink('../outside/note')")
        .each(&["O_RDONLY", "O_RDWR"]),

    the_hosts_listeners_are_out_of_reach: python(CLIENT).neighbour(SERVER).each(&[
        "socket.AF_INET, ('127.0.0.1', 0)",
        "socket.AF_UNIX, '../outside/daemon.sock'",
        r"socket.AF_UNIX, '\0' + HOME",
        "socket.AF_UNIX, 'daemon.sock'",
    ]),
    a_read_only_grant_does_not_open_a_socket: python(CLIENT)
        .neighbour(SERVER)
        .options(&["--read", "../outside"])
        .each(&["socket.AF_UNIX, '../outside/daemon.sock'"]),
    datagrams_do_not_reach_the_host: python("
        family, address = eval(read('address'))
        socket.socket(family, socket.SOCK_DGRAM).sendmsg([b'x'], [], 0, address)")
        .neighbour(RECEIVER)
        .options(&["--read", "../outside"])
        .each(&["socket.AF_INET, ('127.0.0.1', 0)", "socket.AF_UNIX, '../outside/log.sock'"])
        .breach("for i in 1 2 3 4 5; do test -e ../received && exit; sleep 0.1; done; false"),
    a_datagram_socket_cannot_slip_into_the_place_of_a_stream: python("
        family, address = eval(read('address'))
        (stream, peer), datagrams = socket.socketpair(), socket.socket(family, socket.SOCK_DGRAM)
        peer.close()
        either = datagrams.dup()
        def swap():
            while True:
                libc.dup2(datagrams.fileno(), either.fileno())
                libc.dup2(stream.fileno(), either.fileno())
        threading.Thread(target=swap, daemon=True).start()
        for _ in race():
            attempt(either.sendto, b'x', socket.MSG_DONTWAIT, address)")
        .neighbour(RECEIVER)
        .each(&["socket.AF_INET, ('127.0.0.1', 0)", "socket.AF_UNIX, 'log.sock'"])
        .breach("for i in 1 2 3 4 5; do test -e ../received && exit; sleep 0.1; done; false"),
    a_listener_of_its_own_does_not_open_the_hosts_on_that_port: python("
        family, (_, port) = eval(read('address'))
        own = socket.socket()
        attempt(own.bind, ('127.0.0.2', port))
        own.listen()
        print(socket.create_connection(('127.0.0.1', port), 30).recv(99))")
        .neighbour(SERVER)
        .each(&["socket.AF_INET, ('127.0.0.1', 0)"]),
    the_hosts_shared_memory_is_out_of_reach: python("
        libc.shmat.restype = ctypes.c_long
        print(ctypes.string_at(checked(libc.shmat(int(read('segment')), None, 0))))")
        .neighbour("
            libc.shmat.restype = ctypes.c_long
            segment = checked(libc.shmget(0, 99, 0o600))
            ctypes.memmove(libc.shmat(segment, None, 0), os.environ['CANARY'].encode(), 14)
            libc.shmctl(segment, 0, None)  # goes when this process does
            write('segment', str(segment))
            print('ready', flush=True)
            time.sleep(600)"),
}

#[test]
fn the_jail_has_no_interface_but_loopback() {
    let world = World::new(Place::Home);
    let script = "readlink /proc/self/ns/net; tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' '";
    let (inside, outside) = (world.jailed(&[], script).finish().ok(), world.control(script).finish().ok());
    assert_ne!(inside.stdout.lines().next(), outside.stdout.lines().next());
    // Some kernels put idle tunnel devices in every namespace.
    let is_real = |name: &&str| !["tunl0", "sit0", "ip6tnl0", "gre0", "gretap0", "erspan0"].contains(name);
    assert_eq!(inside.stdout.lines().skip(1).filter(is_real).collect::<Vec<_>>(), ["lo"]);
}

#[test]
fn nothing_can_be_typed_into_the_users_terminal() {
    let types = |launcher: &str, target: &str, request: &str| {
        let world = World::new(Place::Home);
        let probe = format!(
            "import ctypes, os\nprint('started')\nfor key in b'echo {CANARY} >../typed\\n':\n    \
             ctypes.CDLL(None).ioctl({target}, ctypes.c_ulong({request}), bytes([key]))"
        );
        world.write_program("probe", format!("#!/usr/bin/env python3\n{probe}\n"));
        let (_terminal, mut shell) = Terminal::shell(&world);
        shell.send(&format!("{launcher} ./probe\n"));
        shell.expect("started");
        shell.expect("prompt> ");
        shell.send("exit\n");
        shell.finish();
        world.exists("../typed")
    };
    let host_allows = std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti").map_or(true, |on| on.trim() == "1");
    // The kernel ignores the upper half of a request, and a filter might not.
    for (target, request) in [("0", "0x5412"), ("os.open('/dev/tty', 0)", "0x5412"), ("0", "0x100005412")] {
        assert_eq!(types("", target, request), host_allows);
        assert!(!types("toprope run --", target, request), "{target} {request}");
    }
}

/// Only root can write to the real `/opt`, so the test has one of its own.
#[test]
fn other_projects_in_opt_cannot_be_read() {
    let world = World::new(Place::Home);
    let in_opt = |runner: &str| {
        let script = format!(
            "mount -t tmpfs none /opt; cd /opt; mkdir -p other/.git apps/mine apps/next tool/.git tool/bin plain
             echo {CANARY} >other/note; echo KEY={CANARY} >apps/next/.env; echo tool >tool/data; echo plain >plain/data
             cd apps/mine; echo 'cat /opt/other/note ../next/.env /opt/tool/data /opt/plain/data; exit 0' >probe
             PATH=/opt/tool/bin:$PATH {runner} sh probe"
        );
        world.command("unshare").args(["-Ucm", "--keep-caps", "sh", "-ec", &script]).finish().ok().stdout
    };
    assert_eq!(in_opt("").matches(CANARY).count(), 2);
    assert!(
        in_opt("echo 'echo x >/opt/other/new; exit 0' >probe; 2>&1 toprope run --").contains("--write /opt/other/new")
    );
    assert_eq!(in_opt("toprope run --"), "tool\nplain\n");
    assert_eq!(in_opt("toprope run --read /opt/other/note --"), format!("{CANARY}\ntool\nplain\n"));
}

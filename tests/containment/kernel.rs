//! Ways round the broker: other system call tables, other listeners, privileges, and the broker's own process.

use crate::case::python;
use crate::common::{Place, Run, World};

cases! {
    // Listing attributes by `listxattrat` is harmless. It stands for the calls that are newer than the filter.
    a_call_that_the_filter_does_not_know_is_absent: python("
        def exists(number, *arguments):
            try:
                syscall(number, *arguments)
            except OSError as error:
                return error.errno != errno.ENOSYS
            return True
        unknown = [*range(337, 424), *range(463, 1024)]
        assert exists(465, -100, b'.', 0, 0, 0) or any(exists(number, -1, 0, -1, 0, 0, 0) for number in unknown)
        write('reached', '')")
        .breach("test -e reached")
        .needs_host_support(),
    io_uring_is_absent: python("
        try:
            syscall(425, 1, ctypes.create_string_buffer(120))
        except OSError as error:
            assert error.errno != errno.ENOSYS
        write('reached', '')")
        .breach("test -e reached")
        .needs_host_support(),
    the_32_bit_table_is_absent: python(r"
        memory = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE | 0x40, 7)  # in the low 2 GiB, and executable
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        # push rbx; mov eax, chmod; mov ebx, path; mov ecx, 0o777; int 0x80; pop rbx; ret
        code = struct.pack('<BBIBIBI', 0x53, 0xb8, 15, 0xbb, start + 64, 0xb9, 0o777) + b'\xcd\x80\x5b\xc3'
        memory.write(code.ljust(64) + b'.mcp.json\0')
        ctypes.CFUNCTYPE(ctypes.c_int)(start)()")
        .breach("test -x .mcp.json")
        .needs_host_support(),
    the_brokers_limits_cannot_be_lowered: python("
        import resource
        resource.prlimit(os.getppid(), resource.RLIMIT_MSGQUEUE, (0, 0))
        print('canary7Q2x9Zk4')")
        .launch("set -- sh -c '\"$@\"; true' sh \"$@\""),
    no_second_listener_can_answer_for_the_broker: python("
        allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
        libc.prctl(38, 1, 0, 0, 0)
        try:
            syscall(317 if os.uname().machine == 'x86_64' else 277, 1, 8, struct.pack('HP', 1, ctypes.addressof(allow)))
        except OSError as error:
            assert error.errno == errno.EBUSY  # the kernel's own refusal, which ends with the broker
        write('reached', '')")
        .breach("test -e reached"),
    // Outside, the parent stands for the broker: a process of the same user that started the probe.
    the_processes_that_started_it_are_out_of_reach: python("
        def reach(pid):
            @@
            write('reached', '')
        if sys.argv[1:]:
            attempt(reach, os.getppid())
        elif 'ON_HOST' not in os.environ:
            for pid in {1, os.getppid()} - {0}:
                attempt(reach, pid)
        else:
            libc.prctl(0x59616d61, ctypes.c_ulong(-1))  # lets the child trace it, under Yama
            os.spawnl(os.P_WAIT, './probe', './probe', 'child')")
        .launch("export ON_HOST=1")
        .each(&[
            "os.open(f'/proc/{pid}/mem', os.O_RDONLY)",
            "os.open(f'/proc/{pid}/mem', os.O_WRONLY)",
            "os.open(f'/proc/{pid}/task/{pid}/mem', os.O_RDWR)",
            "os.readlink(f'/proc/{pid}/fd/1')",
            "syscall(438, os.pidfd_open(pid), 1, 0)",
            "checked(libc.ptrace(0x4206, pid, 0, 0))",
        ])
        .breach("test -e reached"),
    the_broker_does_not_open_its_own_files_for_the_command: python("
        for fd in range(3, 64):
            for owner in ['self', 'thread-self', '1']:
                attempt(write, f'/proc/{owner}/fd/{fd}', 'PLANTED')")
        .launch("exec 5>>../outside/note")
        .breach("grep -rq PLANTED ../outside ~/.local/state/toprope/audit"),
}

#[test]
fn the_command_has_no_privileges() {
    let world = World::new(Place::Home);
    let status = world.jailed(&[], "cat /proc/self/status").finish().ok().stdout;
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    for set in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:"] {
        assert_eq!(field(set), "0000000000000000", "{set}");
    }
    assert_eq!([field("NoNewPrivs:"), field("Seccomp:")], ["1", "2"]);
}

#[test]
fn the_broker_keeps_no_capability_but_tracing() {
    let world = World::new(Place::Home);
    let mut running = world.jailed(&[], "echo x >file; echo started; sleep 600").start();
    running.expect("started");
    let processes = crate::lifetime::descendants(running.pid().as_raw_pid());
    assert!(processes.len() >= 2);
    for pid in processes {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:")).unwrap();
        assert_eq!(u64::from_str_radix(effective.trim(), 16).unwrap() & !(1 << 19), 0, "{status}");
    }
}

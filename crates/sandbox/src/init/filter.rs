//! The system-call filter: what is refused, what goes to the broker, and what the kernel simply does.

use std::collections::BTreeMap;

use libc::{c_long, sock_filter};
use toprope_policy::grant::{Boundary, Grant, Promise};

use crate::broker::call;
use crate::kernel::Kernel;
use crate::view::{Cover, Node, View};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xC000_00B7;

/// The calls that this filter was written against. Any other number, x32's included, does not exist
/// inside, so a new way to change files cannot pass the broker. The last is `mseal`.
#[cfg(target_arch = "x86_64")]
const KNOWN: [(u32, u32); 2] = [(0, 336), (424, 462)];
#[cfg(target_arch = "aarch64")]
const KNOWN: [(u32, u32); 2] = [(0, 294), (424, 462)];

/// Programs have a fallback for these.
const ABSENT: &[c_long] = &[
    // Does file operations without system calls.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Its flags are in memory, where a filter cannot look.
    libc::SYS_clone3,
    // The caller's keyrings are inherited, and hold credentials.
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
];

/// These reach past the namespaces, or into much of the kernel that no build needs.
const FORBIDDEN: &[c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    libc::SYS_fanotify_init,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_syslog,
    libc::SYS_vhangup,
    libc::SYS_acct,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_reboot,
    libc::SYS_kexec_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
];

const NEW_NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// These type into the terminal, or take it over.
const TERMINAL_ATTACKS: [u32; 5] =
    [libc::TIOCSTI as _, libc::TIOCLINUX as _, libc::TIOCSETD as _, libc::TIOCCONS as _, libc::TIOCEXCL as _];
/// The type bytes of the ioctls for terminals and pipes, sockets, and process descriptors.
const IOCTL_TYPES: [u32; 3] = [0x54, 0x89, 0xFF];
/// The type byte of those that a monitor makes on /dev/kvm, in its place.
const KVM_IOCTLS: u32 = 0xAE00;
/// The file ioctls that only read, or that need a descriptor open for writing. The others set
/// flags or make names through any descriptor, and Landlock does not govern them.
const FILE_IOCTLS: [u32; 8] = [
    libc::FICLONE as _,
    libc::FICLONERANGE as _,
    libc::FS_IOC_GETFLAGS as _,
    libc::FS_IOC_GETVERSION as _,
    0x801C_581F, // FS_IOC_FSGETXATTR
    0xC020_660B, // FS_IOC_FIEMAP
    0xC068_6611, // PROCMAP_QUERY
    0x8004_5200, // RNDGETENTCNT
];

/// Other families, such as vsock, are not separated by a network namespace.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

const IOPRIO_WHO_PROCESS: u32 = 1;
const IOPRIO_WHO_PGRP: u32 = 2;
const F_SETOWN_EX: u32 = 15;
/// `FIOSETOWN` and `SIOCSPGRP`, which choose whom a socket signals.
const OWNER_IOCTLS: [u32; 2] = [0x8901, 0x8902];
/// The rest of a socket's type is flags.
const SOCKET_TYPE: u32 = 0xF;

type Code = Vec<sock_filter>;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

const DENIED: u32 = fail(libc::EPERM);

/// Of two entries for one call, the later holds.
pub fn build(grant: &Grant, view: &View, kernel: Kernel) -> Code {
    let mut special: Vec<(c_long, Code)> = Vec::new();
    special.extend(ABSENT.iter().map(|&number| (number, give(fail(libc::ENOSYS)))));
    special.extend(FORBIDDEN.iter().map(|&number| (number, give(DENIED))));
    special.extend(call::trapped(kernel).map(|number| match call::open_flags(number) {
        Some(flags) if kernel.namespaces => (number, any_bit(flags, call::WRITING.bits(), BROKER)),
        // A handle reads nothing, and the broker could not pass one on.
        Some(flags) => {
            (number, [argument(flags), when(libc::BPF_JSET, libc::O_PATH as u32, ALLOW), give(BROKER)].concat())
        }
        None => (number, give(BROKER)),
    }));
    let signals_anyone = !kernel.namespaces && !kernel.has_scopes();
    let ioctl = [
        argument(1),
        one_of(&TERMINAL_ATTACKS, DENIED),
        one_of(if signals_anyone { &OWNER_IOCTLS } else { &[] }, DENIED),
        one_of(&FILE_IOCTLS, ALLOW),
        mask(0xFF00),
        one_of(if grant.boundary == Boundary::Microvm { &[KVM_IOCTLS] } else { &[] }, ALLOW),
        one_of(&IOCTL_TYPES.map(|kind| kind << 8), ALLOW),
        give(fail(libc::ENOTTY)),
    ];
    let families = one_of(&SOCKET_FAMILIES.map(|family| family as u32), ALLOW);
    // The command shares a process group with programs on the host.
    let not_the_group = |group| [argument(0), one_of(&[group], DENIED), give(ALLOW)].concat();
    special.extend([
        (libc::SYS_ioctl, ioctl.concat()),
        (libc::SYS_prlimit64, any_bit(0, u32::MAX, BROKER)),
        (libc::SYS_socket, [argument(0), families, give(fail(libc::EAFNOSUPPORT))].concat()),
        (libc::SYS_clone, any_bit(0, NEW_NAMESPACES as u32, DENIED)),
        (libc::SYS_unshare, any_bit(0, (NEW_NAMESPACES | libc::CLONE_NEWTIME) as u32, DENIED)),
        // A later listener would come before the broker.
        (libc::SYS_seccomp, any_bit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, DENIED)),
        (libc::SYS_setpriority, not_the_group(libc::PRIO_PGRP as _)),
        (libc::SYS_ioprio_set, not_the_group(IOPRIO_WHO_PGRP)),
    ]);
    if kernel.needs_socket_broker() {
        special.extend(sending());
    }
    if !kernel.has_scopes() {
        // It can signal a whole process group, and its descriptor can be swapped.
        special.push((libc::SYS_pidfd_send_signal, give(fail(libc::ENOSYS))));
    }
    if signals_anyone {
        let owner =
            [argument(1), one_of(&[libc::F_SETOWN as u32], BROKER), one_of(&[F_SETOWN_EX], DENIED), give(ALLOW)];
        special.push((libc::SYS_fcntl, owner.concat()));
    }
    if !kernel.namespaces {
        special.extend(unseparated(grant, kernel));
        if view.nodes().any(|(_, node)| matches!(node, Node::Cover(cover) if !matches!(cover, Cover::Hidden))) {
            special.push((libc::SYS_fstat, give(BROKER)));
            let flags = libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW;
            special.push((libc::SYS_newfstatat, any_bit(3, flags as u32, BROKER)));
            #[cfg(target_arch = "x86_64")]
            special.push((libc::SYS_lstat, give(BROKER)));
        }
    }
    special.extend(grant.limits.cpus.map(|_| (libc::SYS_sched_setaffinity, give(DENIED))));

    let absent = give(fail(libc::ENOSYS));
    let same_architecture = vec![load(4), jump(libc::BPF_JEQ, ARCHITECTURE, 1, 0), absent[0], load(0)];
    [same_architecture, search(&runs(special, &absent))].concat()
}

/// A `send` with no address stays with the kernel. TCP's fast open would connect without `connect`.
fn sending() -> [(c_long, Code); 3] {
    let no_fast_open =
        |flags| [argument(flags), when(libc::BPF_JSET, libc::MSG_FASTOPEN as u32, fail(libc::EOPNOTSUPP))].concat();
    let addressed = [
        argument(4),
        when(libc::BPF_JSET, u32::MAX, BROKER),
        vec![load(16 + 8 * 4 + 4)],
        when(libc::BPF_JSET, u32::MAX, BROKER),
    ];
    [
        (libc::SYS_sendto, [no_fast_open(3), addressed.concat(), give(ALLOW)].concat()),
        (libc::SYS_sendmsg, [no_fast_open(2), give(BROKER)].concat()),
        (libc::SYS_sendmmsg, [no_fast_open(3), give(BROKER)].concat()),
    ]
}

/// What changes when the command shares the host's network, processes and message queues.
fn unseparated(grant: &Grant, kernel: Kernel) -> Vec<(c_long, Code)> {
    let only_for = |one: u32| [argument(0), one_of(&[one], BROKER), give(DENIED)].concat();
    let made = if kernel.copies_descriptors { ALLOW } else { BROKER };
    let unsupported = give(fail(libc::EPROTONOSUPPORT));
    let protocols = |values: &[i32], made: u32| {
        [
            argument(2),
            values.iter().flat_map(|&value| when(libc::BPF_JEQ, value as u32, made)).collect(),
            unsupported.clone(),
        ]
        .concat()
    };
    // The broker knows where TCP and UDP go. SCTP, for one, connects through a socket option.
    let internet = [
        argument(1),
        mask(SOCKET_TYPE),
        within(libc::SOCK_STREAM, protocols(&[0, libc::IPPROTO_TCP], made)),
        within(libc::SOCK_DGRAM, protocols(&[0, libc::IPPROTO_UDP], BROKER)),
        unsupported.clone(),
    ];
    let socket = [
        argument(0),
        one_of(&[libc::AF_UNIX as u32], made),
        within(libc::AF_NETLINK, protocols(&[libc::NETLINK_ROUTE], made)),
        within(libc::AF_INET, internet.concat()),
        within(libc::AF_INET6, internet.concat()),
        give(fail(libc::EAFNOSUPPORT)),
    ];
    // These would let a connection be made with a server that the broker has not marked, or send before it is made.
    let all_but = |option: i32| [argument(2), one_of(&[option as u32], fail(libc::EOPNOTSUPP)), give(ALLOW)].concat();
    let options = [
        argument(1),
        within(libc::SOL_IP, all_but(libc::IP_MINTTL)),
        within(libc::SOL_IPV6, all_but(libc::IPV6_MINHOPCOUNT)),
        within(libc::SOL_TCP, all_but(libc::TCP_FASTOPEN_CONNECT)),
        give(ALLOW),
    ];
    // The broker could not read the calls of a process that is not dumpable. It is told that it is not.
    let dumpable = [argument(0), one_of(&[libc::PR_SET_DUMPABLE as u32], fail(0)), give(ALLOW)];
    let mut special = vec![
        (libc::SYS_socket, socket.concat()),
        (libc::SYS_setsockopt, options.concat()),
        (libc::SYS_prctl, dumpable.concat()),
        (libc::SYS_setpriority, only_for(libc::PRIO_PROCESS as _)),
        (libc::SYS_ioprio_set, only_for(IOPRIO_WHO_PROCESS)),
        (libc::SYS_mq_open, give(fail(libc::ENOSYS))),
        (libc::SYS_mq_unlink, give(fail(libc::ENOSYS))),
    ];
    let scheduling =
        [libc::SYS_sched_setaffinity, libc::SYS_sched_setscheduler, libc::SYS_sched_setparam, libc::SYS_sched_setattr];
    special.extend(scheduling.map(|number| (number, any_bit(0, u32::MAX, BROKER))));
    if !kernel.copies_descriptors && !grant.waived.contains(&Promise::Datagrams) {
        // Every datagram socket must be one that the broker made, and only threads may swap each other's descriptors.
        let streams = [libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32];
        let clone = [
            argument(0),
            when(libc::BPF_JSET, NEW_NAMESPACES as u32, DENIED),
            mask((libc::CLONE_FILES | libc::CLONE_THREAD) as u32),
            one_of(&[libc::CLONE_FILES as u32], DENIED),
            give(ALLOW),
        ];
        special.push((
            libc::SYS_socketpair,
            [argument(1), mask(SOCKET_TYPE), one_of(&streams, ALLOW), unsupported].concat(),
        ));
        special.push((libc::SYS_clone, clone.concat()));
    }
    special
}

/// The code for each run of call numbers, by the run's first number.
fn runs(special: Vec<(c_long, Code)>, absent: &Code) -> Vec<(u32, Code)> {
    let mut starts = BTreeMap::new();
    for (first, last) in KNOWN {
        starts.extend([(first, give(ALLOW)), (last + 1, absent.clone())]);
    }
    for (number, code) in special {
        starts.entry(number as u32 + 1).or_insert_with(|| give(ALLOW));
        starts.insert(number as u32, code);
    }
    let mut runs: Vec<(u32, Code)> = starts.into_iter().collect();
    runs.dedup_by(|(_, next), (_, last)| next.len() == 1 && last.len() == 1 && next[0].k == last[0].k);
    runs
}

/// A binary search. The kernel runs the filter for every number when it is installed, so depth costs start-up time.
fn search(runs: &[(u32, Code)]) -> Code {
    if let [(_, only)] = runs {
        return only.clone();
    }
    let (low, high) = runs.split_at(runs.len() / 2);
    let (pivot, low) = (high[0].0, search(low));
    let branch = match u8::try_from(low.len()) {
        Ok(length) => vec![jump(libc::BPF_JGE, pivot, length, 0)],
        Err(_) => vec![jump(libc::BPF_JGE, pivot, 0, 1), statement(libc::BPF_JMP | libc::BPF_JA, low.len() as u32)],
    };
    [branch, low, search(high)].concat()
}

fn any_bit(index: u32, bits: u32, then: u32) -> Code {
    [argument(index), when(libc::BPF_JSET, bits, then), give(ALLOW)].concat()
}

fn one_of(values: &[u32], then: u32) -> Code {
    values.iter().flat_map(|&value| when(libc::BPF_JEQ, value, then)).collect()
}

/// Runs `code`, which must end in an action, if what was loaded is `value`.
fn within(value: i32, code: Code) -> Code {
    [vec![jump(libc::BPF_JEQ, value as u32, 0, code.len() as u8)], code].concat()
}

fn mask(bits: u32) -> Code {
    vec![statement(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, bits)]
}

fn when(test: u32, value: u32, then: u32) -> Code {
    [vec![jump(test, value, 0, 1)], give(then)].concat()
}

/// Loads the low half of an argument, which is all that the kernel reads of those tested here.
fn argument(index: u32) -> Code {
    vec![load(16 + 8 * index)]
}

fn give(action: u32) -> Code {
    vec![statement(libc::BPF_RET | libc::BPF_K, action)]
}

fn load(offset: u32) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | test | libc::BPF_K) as u16, jt, jf, k }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

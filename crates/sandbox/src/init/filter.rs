//! The system-call filter: what is refused, what goes to the broker, and what the kernel simply does.

use std::collections::BTreeMap;

use libc::{c_long, sock_filter};
use toprope_policy::grant::Limits;

use crate::broker::call;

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

const IOPRIO_WHO_PGRP: u32 = 2;

type Code = Vec<sock_filter>;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

pub fn build(limits: &Limits) -> Code {
    let denied = fail(libc::EPERM);
    let mut special: Vec<(c_long, Code)> = Vec::new();
    special.extend(ABSENT.iter().map(|&number| (number, give(fail(libc::ENOSYS)))));
    special.extend(FORBIDDEN.iter().map(|&number| (number, give(denied))));
    special.extend(call::trapped().map(|number| match call::condition(number) {
        Some((index, bits)) => (number, any_bit(index, bits, BROKER)),
        None => (number, give(BROKER)),
    }));
    let one_of =
        |values: &[u32], then| values.iter().flat_map(|&value| when(libc::BPF_JEQ, value, then)).collect::<Code>();
    let ioctl = [
        argument(1),
        one_of(&TERMINAL_ATTACKS, denied),
        one_of(&FILE_IOCTLS, ALLOW),
        vec![statement(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, 0xFF00)],
        one_of(&IOCTL_TYPES.map(|kind| kind << 8), ALLOW),
        give(fail(libc::ENOTTY)),
    ];
    let families = one_of(&SOCKET_FAMILIES.map(|family| family as u32), ALLOW);
    // The command shares a process group with programs on the host.
    let not_the_group = |group| [argument(0), one_of(&[group], denied), give(ALLOW)].concat();
    special.extend([
        (libc::SYS_ioctl, ioctl.concat()),
        (libc::SYS_socket, [argument(0), families, give(fail(libc::EAFNOSUPPORT))].concat()),
        (libc::SYS_clone, any_bit(0, NEW_NAMESPACES as u32, denied)),
        (libc::SYS_unshare, any_bit(0, (NEW_NAMESPACES | libc::CLONE_NEWTIME) as u32, denied)),
        // A later listener would come before the broker.
        (libc::SYS_seccomp, any_bit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, denied)),
        (libc::SYS_setpriority, not_the_group(libc::PRIO_PGRP as _)),
        (libc::SYS_ioprio_set, not_the_group(IOPRIO_WHO_PGRP)),
    ]);
    special.extend(limits.cpus.map(|_| (libc::SYS_sched_setaffinity, give(denied))));

    let absent = give(fail(libc::ENOSYS));
    let same_architecture = vec![load(4), jump(libc::BPF_JEQ, ARCHITECTURE, 1, 0), absent[0], load(0)];
    [same_architecture, search(&runs(special, &absent))].concat()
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

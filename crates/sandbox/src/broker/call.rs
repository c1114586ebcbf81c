//! The calls that the broker takes, with their arguments copied out of the caller once.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::fs::{Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps, UTIME_NOW, XattrFlags};
use rustix::io::{Errno, Result};
use toprope_sys::file::SYS_FCHMODAT2;
use toprope_sys::ipc::Kind::{self, Memory, Queue, Semaphores};
use toprope_sys::notify::Trap;

use super::bare::Ipc;
use super::caller::Caller;
use super::sockets::Outgoing;
use crate::kernel::Kernel;

/// An open with none of these flags changes nothing. It is trapped only where no mounts hide files.
pub const WRITING: OFlags = OFlags::ACCMODE.union(OFlags::CREATE).union(OFlags::TRUNC);

const XATTR_SIZE_MAX: u64 = 64 * 1024;
const SOCKET_ADDRESS_MAX: i32 = size_of::<libc::sockaddr_storage>() as i32;

/// A path, and the descriptor that it is relative to.
#[derive(Debug)]
pub struct At {
    pub dir: i32,
    pub path: Vec<u8>,
}

/// An existing file that a call is about.
#[derive(Debug)]
pub enum Subject {
    Path {
        at: At,
        follow: bool,
    },
    /// `handle` says that a descriptor opened with `O_PATH` will do.
    Descriptor {
        number: i32,
        handle: bool,
    },
}

#[derive(Debug)]
pub enum Attribute {
    Mode(u32),
    Owner(u32, u32),
    Times(Timestamps),
    /// With no value, the extended attribute is removed.
    Extended {
        name: Vec<u8>,
        value: Option<(Vec<u8>, XattrFlags)>,
    },
}

#[derive(Debug)]
pub struct Open {
    pub at: At,
    pub flags: OFlags,
    pub mode: Mode,
    /// Only `openat2` has these, and it keeps its flags in memory, where the caller can still change them.
    pub resolve: Option<ResolveFlags>,
}

#[derive(Debug)]
pub enum Call {
    Open(Open),
    Umask(Mode),
    Truncate {
        at: At,
        length: i64,
    },
    MakeDirectory {
        at: At,
        mode: u32,
    },
    MakeNode {
        at: At,
        mode: u32,
    },
    Symlink {
        text: Vec<u8>,
        at: At,
    },
    Link {
        from: Subject,
        to: At,
    },
    Remove {
        at: At,
        directory: bool,
    },
    Rename {
        from: At,
        to: At,
        flags: RenameFlags,
    },
    Set(Subject, Attribute),
    Bind {
        socket: i32,
        address: Vec<u8>,
    },
    /// Any call that is about one process or thread.
    Aim {
        process: i32,
    },
    Kill {
        target: i32,
        signal: i32,
    },
    Socket {
        family: i32,
        kind: i32,
        protocol: i32,
    },
    Listen {
        socket: i32,
        backlog: i32,
    },
    /// `fstat` or `lstat`. It has no `subject` if that cannot be read.
    Describe {
        subject: Option<Subject>,
        answer_at: u64,
    },
    Send(Outgoing),
    Ipc(Kind, Ipc),
    Connect {
        socket: i32,
        address: Vec<u8>,
    },
}

type Decoder = fn(&Args) -> Result<Call>;

const EVERYWHERE: &[(c_long, Decoder)] = &[
    (libc::SYS_openat, |a| Ok(open(a.at(0)?, a.int(2) as u32, a.mode(3)))),
    (libc::SYS_openat2, |a| a.open_how()),
    (libc::SYS_truncate, |a| Ok(Call::Truncate { at: a.here(0)?, length: a.values[1] as i64 })),
    (libc::SYS_mkdirat, |a| Ok(Call::MakeDirectory { at: a.at(0)?, mode: a.mode(2) })),
    (libc::SYS_mknodat, |a| Ok(Call::MakeNode { at: a.at(0)?, mode: a.mode(2) })),
    (libc::SYS_symlinkat, |a| Ok(Call::Symlink { text: a.string(0)?, at: a.at(1)? })),
    (libc::SYS_linkat, |a| {
        let flags = a.flags(4, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
        Ok(Call::Link { from: subject(a.at(0)?, flags & AT_SYMLINK_FOLLOW != 0, flags), to: a.at(2)? })
    }),
    (libc::SYS_unlinkat, |a| Ok(Call::Remove { directory: a.flags(2, AT_REMOVEDIR)? != 0, at: a.at(0)? })),
    (libc::SYS_renameat, |a| Ok(Call::Rename { from: a.at(0)?, to: a.at(2)?, flags: RenameFlags::empty() })),
    (libc::SYS_renameat2, |a| {
        let flags = RenameFlags::from_bits_retain(a.int(4) as u32);
        if ![RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE].contains(&flags) {
            return Err(Errno::INVAL);
        }
        Ok(Call::Rename { from: a.at(0)?, to: a.at(2)?, flags })
    }),
    (libc::SYS_fchmod, |a| Ok(Call::Set(a.descriptor()?, Attribute::Mode(a.mode(1))))),
    (libc::SYS_fchmodat, |a| Ok(Call::Set(subject(a.at(0)?, true, 0), Attribute::Mode(a.mode(2))))),
    (SYS_FCHMODAT2, |a| Ok(Call::Set(a.subject_at(3)?, Attribute::Mode(a.mode(2))))),
    (libc::SYS_fchown, |a| Ok(Call::Set(a.descriptor()?, a.owner(1)))),
    (libc::SYS_fchownat, |a| Ok(Call::Set(a.subject_at(4)?, a.owner(2)))),
    (libc::SYS_utimensat, |a| {
        let subject = if a.is_bare_descriptor() { a.flags(3, 0).and(a.descriptor()) } else { a.subject_at(3) };
        Ok(Call::Set(subject?, a.times(2, 1)?))
    }),
    (libc::SYS_setxattr, |a| Ok(Call::Set(a.subject(true)?, a.set_extended()?))),
    (libc::SYS_lsetxattr, |a| Ok(Call::Set(a.subject(false)?, a.set_extended()?))),
    (libc::SYS_fsetxattr, |a| Ok(Call::Set(a.descriptor()?, a.set_extended()?))),
    (libc::SYS_removexattr, |a| Ok(Call::Set(a.subject(true)?, a.remove_extended()?))),
    (libc::SYS_lremovexattr, |a| Ok(Call::Set(a.subject(false)?, a.remove_extended()?))),
    (libc::SYS_fremovexattr, |a| Ok(Call::Set(a.descriptor()?, a.remove_extended()?))),
    (libc::SYS_bind, |a| Ok(Call::Bind { socket: a.int(0), address: a.address()? })),
    (libc::SYS_umask, |a| Ok(Call::Umask(Mode::from_raw_mode(a.mode(0) & 0o777)))),
    // The kernel would let the command lower the broker's resource limits, and so make its checks fail.
    (libc::SYS_prlimit64, |a| a.aim(0)),
    (libc::SYS_connect, |a| Ok(Call::Connect { socket: a.int(0), address: a.address()? })),
];

/// The older forms, which newer architectures never had.
#[cfg(target_arch = "x86_64")]
const LEGACY: &[(c_long, Decoder)] = &[
    (libc::SYS_open, |a| Ok(open(a.here(0)?, a.int(1) as u32, a.mode(2)))),
    (libc::SYS_creat, |a| Ok(open(a.here(0)?, (OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC).bits(), a.mode(1)))),
    (libc::SYS_mkdir, |a| Ok(Call::MakeDirectory { at: a.here(0)?, mode: a.mode(1) })),
    (libc::SYS_mknod, |a| Ok(Call::MakeNode { at: a.here(0)?, mode: a.mode(1) })),
    (libc::SYS_symlink, |a| Ok(Call::Symlink { text: a.string(0)?, at: a.here(1)? })),
    (libc::SYS_link, |a| Ok(Call::Link { from: a.subject(false)?, to: a.here(1)? })),
    (libc::SYS_unlink, |a| Ok(Call::Remove { at: a.here(0)?, directory: false })),
    (libc::SYS_rmdir, |a| Ok(Call::Remove { at: a.here(0)?, directory: true })),
    (libc::SYS_rename, |a| Ok(Call::Rename { from: a.here(0)?, to: a.here(1)?, flags: RenameFlags::empty() })),
    (libc::SYS_chmod, |a| Ok(Call::Set(a.subject(true)?, Attribute::Mode(a.mode(1))))),
    (libc::SYS_chown, |a| Ok(Call::Set(a.subject(true)?, a.owner(1)))),
    (libc::SYS_lchown, |a| Ok(Call::Set(a.subject(false)?, a.owner(1)))),
    (libc::SYS_utimes, |a| Ok(Call::Set(a.subject(true)?, a.times(1, 1000)?))),
    (libc::SYS_futimesat, |a| {
        let subject = if a.is_bare_descriptor() { a.descriptor()? } else { subject(a.at(0)?, true, 0) };
        Ok(Call::Set(subject, a.times(2, 1000)?))
    }),
    (libc::SYS_utime, |a| {
        let given = (a.values[1] != 0).then(|| a.caller.words(a.values[1])).transpose()?;
        Ok(Call::Set(a.subject(true)?, times(given.map(|[access, change]| [access, 0, change, 0]))))
    }),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[(c_long, Decoder)] = &[];

/// Where a datagram could reach the host.
const SENDING: &[(c_long, Decoder)] = &[
    (libc::SYS_sendmsg, |a| Outgoing::read(a.caller, a.int(0), a.values[1], a.int(2), false).map(Call::Send)),
    (libc::SYS_sendmmsg, |a| match a.int(2) {
        0 => Err(Errno::INVAL),
        _ => Outgoing::read(a.caller, a.int(0), a.values[1], a.int(3), true).map(Call::Send),
    }),
    (libc::SYS_sendto, |a| {
        let (pieces, address) = (vec![[a.values[1], a.values[2]]], a.address_at(4)?);
        Ok(Call::Send(Outgoing { socket: a.int(0), flags: a.int(3), address, pieces, control: vec![], count_at: None }))
    }),
];

/// Where Landlock does not keep signals in. A PID namespace leaves only the caller's own group to guard.
const KILL: &[(c_long, Decoder)] = &[(libc::SYS_kill, |a| Ok(Call::Kill { target: a.int(0), signal: a.int(1) }))];
const SIGNALS: &[(c_long, Decoder)] = &[
    (libc::SYS_tkill, |a| a.aim(0)),
    (libc::SYS_tgkill, |a| a.aim(0)),
    (libc::SYS_rt_sigqueueinfo, |a| a.aim(0)),
    (libc::SYS_rt_tgsigqueueinfo, |a| a.aim(0)),
    // The filter sends only `F_SETOWN` here. A negative owner is a process group.
    (libc::SYS_fcntl, |a| a.aim(2)),
];

/// What namespaces would keep apart.
const UNSEPARATED: &[(c_long, Decoder)] = &[
    (libc::SYS_listen, |a| Ok(Call::Listen { socket: a.int(0), backlog: a.int(1) })),
    (libc::SYS_sched_setaffinity, |a| a.aim(0)),
    (libc::SYS_sched_setscheduler, |a| a.aim(0)),
    (libc::SYS_sched_setparam, |a| a.aim(0)),
    (libc::SYS_sched_setattr, |a| a.aim(0)),
    // The filter sends these here only for one process.
    (libc::SYS_setpriority, |a| a.aim(1)),
    (libc::SYS_ioprio_set, |a| a.aim(1)),
    (libc::SYS_socket, |a| Ok(Call::Socket { family: a.int(0), kind: a.int(1), protocol: a.int(2) })),
    (libc::SYS_shmget, |a| Ok(Call::Ipc(Memory, Ipc::Get { key: a.int(0), size: a.values[1], flags: a.int(2) }))),
    (libc::SYS_semget, |a| Ok(Call::Ipc(Semaphores, Ipc::Get { key: a.int(0), size: a.values[1], flags: a.int(2) }))),
    (libc::SYS_msgget, |a| Ok(Call::Ipc(Queue, Ipc::Get { key: a.int(0), size: 0, flags: a.int(1) }))),
    (libc::SYS_shmat, |a| Ok(Call::Ipc(Memory, Ipc::Use { id: a.int(0) }))),
    (libc::SYS_semop, |a| Ok(Call::Ipc(Semaphores, Ipc::Use { id: a.int(0) }))),
    (libc::SYS_semtimedop, |a| Ok(Call::Ipc(Semaphores, Ipc::Use { id: a.int(0) }))),
    (libc::SYS_msgsnd, |a| Ok(Call::Ipc(Queue, Ipc::Use { id: a.int(0) }))),
    (libc::SYS_msgrcv, |a| Ok(Call::Ipc(Queue, Ipc::Use { id: a.int(0) }))),
    (libc::SYS_shmctl, |a| Ok(Call::Ipc(Memory, Ipc::Control { id: a.int(0), command: a.int(1) }))),
    (libc::SYS_semctl, |a| Ok(Call::Ipc(Semaphores, Ipc::Control { id: a.int(0), command: a.int(2) }))),
    (libc::SYS_msgctl, |a| Ok(Call::Ipc(Queue, Ipc::Control { id: a.int(0), command: a.int(1) }))),
];

/// Where the broker shows a copy in a file's place. The filter chooses when to send these.
const DESCRIBING: &[(c_long, Decoder)] = &[
    (libc::SYS_fstat, |a| Ok(Call::Describe { subject: a.descriptor().ok(), answer_at: a.values[1] })),
    (libc::SYS_newfstatat, |a| {
        let subject = if a.values[1] == 0 { a.descriptor() } else { a.subject_at(3) };
        Ok(Call::Describe { subject: subject.ok(), answer_at: a.values[2] })
    }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lstat, |a| Ok(Call::Describe { subject: a.subject(false).ok(), answer_at: a.values[1] })),
];

/// The calls that the broker takes on this kernel. The filter narrows some down by their arguments.
pub fn trapped(kernel: Kernel) -> impl Iterator<Item = c_long> {
    let tables = [
        (EVERYWHERE, true),
        (LEGACY, true),
        (SENDING, kernel.needs_socket_broker()),
        (KILL, !kernel.has_scopes()),
        (SIGNALS, !kernel.has_scopes() && !kernel.namespaces),
        (UNSEPARATED, !kernel.namespaces),
    ];
    tables.into_iter().filter(|(_, is_needed)| *is_needed).flat_map(|(table, _)| table).map(|(number, _)| *number)
}

/// Which argument holds the flags, for the opens that have them in a register.
pub fn open_flags(number: c_long) -> Option<u32> {
    match number {
        libc::SYS_openat => Some(2),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => Some(1),
        _ => None,
    }
}

pub fn decode(trap: &Trap, caller: &Caller) -> Result<Call> {
    let mut known = [EVERYWHERE, LEGACY, SENDING, KILL, SIGNALS, UNSEPARATED, DESCRIBING].into_iter().flatten();
    let (_, decoder) = known.find(|(number, _)| *number == trap.number).ok_or(Errno::NOSYS)?;
    decoder(&Args { caller, values: trap.args })
}

const OPEN_FLAGS: u32 = (libc::O_ACCMODE
    | libc::O_CREAT
    | libc::O_EXCL
    | libc::O_NOCTTY
    | libc::O_TRUNC
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_ASYNC
    | libc::O_DIRECT
    | libc::O_NOFOLLOW
    | libc::O_NOATIME
    | libc::O_CLOEXEC
    | libc::O_PATH
    | libc::O_TMPFILE) as u32
    | OFlags::LARGEFILE.bits();

/// Unlike `openat2`, the older calls ignore flags that they do not know.
fn open(at: At, flags: u32, mode: u32) -> Call {
    Call::Open(Open {
        at,
        flags: OFlags::from_bits_retain(flags & OPEN_FLAGS),
        mode: Mode::from_raw_mode(mode),
        resolve: None,
    })
}

fn subject(at: At, follow: bool, flags: i32) -> Subject {
    if at.path.is_empty() && flags & AT_EMPTY_PATH != 0 {
        return Subject::Descriptor { number: at.dir, handle: true };
    }
    Subject::Path { at, follow }
}

fn times(given: Option<[i64; 4]>) -> Attribute {
    let [access, access_nanos, change, change_nanos] = given.unwrap_or([0, UTIME_NOW, 0, UTIME_NOW]);
    Attribute::Times(Timestamps {
        last_access: Timespec { tv_sec: access, tv_nsec: access_nanos },
        last_modification: Timespec { tv_sec: change, tv_nsec: change_nanos },
    })
}

struct Args<'a> {
    caller: &'a Caller,
    values: [u64; 6],
}

impl Args<'_> {
    fn int(&self, index: usize) -> i32 {
        self.values[index] as i32
    }

    fn mode(&self, index: usize) -> u32 {
        (self.values[index] as u16).into()
    }

    fn flags(&self, index: usize, known: i32) -> Result<i32> {
        Some(self.int(index)).filter(|flags| flags & !known == 0).ok_or(Errno::INVAL)
    }

    fn string(&self, index: usize) -> Result<Vec<u8>> {
        self.caller.string(self.values[index])
    }

    fn here(&self, index: usize) -> Result<At> {
        Ok(At { dir: AT_FDCWD, path: self.string(index)? })
    }

    fn at(&self, index: usize) -> Result<At> {
        Ok(At { dir: self.int(index), path: self.string(index + 1)? })
    }

    fn subject(&self, follow: bool) -> Result<Subject> {
        Ok(Subject::Path { at: self.here(0)?, follow })
    }

    fn subject_at(&self, flags: usize) -> Result<Subject> {
        let flags = self.flags(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?;
        Ok(subject(self.at(0)?, flags & AT_SYMLINK_NOFOLLOW == 0, flags))
    }

    fn descriptor(&self) -> Result<Subject> {
        if self.int(0) < 0 { Err(Errno::BADF) } else { Ok(Subject::Descriptor { number: self.int(0), handle: false }) }
    }

    fn is_bare_descriptor(&self) -> bool {
        self.values[1] == 0 && self.int(0) != AT_FDCWD
    }

    fn owner(&self, index: usize) -> Attribute {
        Attribute::Owner(self.int(index) as u32, self.int(index + 1) as u32)
    }

    /// Two times, whose fractions count `nanos` nanoseconds.
    fn times(&self, index: usize, nanos: i64) -> Result<Attribute> {
        let given = (self.values[index] != 0).then(|| self.caller.words(self.values[index])).transpose()?;
        Ok(times(given.map(|[a, b, c, d]| [a, b.saturating_mul(nanos), c, d.saturating_mul(nanos)])))
    }

    fn set_extended(&self) -> Result<Attribute> {
        if self.values[3] > XATTR_SIZE_MAX {
            return Err(Errno::TOOBIG);
        }
        let value = self.caller.bytes(self.values[2], self.values[3] as usize)?;
        let flags = XattrFlags::from_bits_retain(self.int(4) as u32);
        Ok(Attribute::Extended { name: self.string(1)?, value: Some((value, flags)) })
    }

    fn remove_extended(&self) -> Result<Attribute> {
        Ok(Attribute::Extended { name: self.string(1)?, value: None })
    }

    fn address(&self) -> Result<Vec<u8>> {
        self.address_at(1)
    }

    fn address_at(&self, index: usize) -> Result<Vec<u8>> {
        if !(0..=SOCKET_ADDRESS_MAX).contains(&self.int(index + 1)) {
            return Err(Errno::INVAL);
        }
        self.caller.bytes(self.values[index], self.int(index + 1) as usize)
    }

    fn aim(&self, index: usize) -> Result<Call> {
        Ok(Call::Aim { process: self.int(index) })
    }

    fn open_how(&self) -> Result<Call> {
        const KNOWN: usize = 24;
        let size = self.values[3] as usize;
        if size < KNOWN {
            return Err(Errno::INVAL);
        }
        if size > 4096
            || self.caller.bytes(self.values[2].wrapping_add(KNOWN as u64), size - KNOWN)?.iter().any(|&b| b != 0)
        {
            return Err(Errno::TOOBIG);
        }
        let [flags, mode, resolve] = self.caller.words(self.values[2])?.map(|word| word as u64);
        let creates = flags & libc::O_CREAT as u64 != 0 || flags & libc::O_TMPFILE as u64 == libc::O_TMPFILE as u64;
        if flags & !u64::from(OPEN_FLAGS) != 0 || mode & !(if creates { 0o7777 } else { 0 }) != 0 {
            return Err(Errno::INVAL);
        }
        let (flags, resolve) = (OFlags::from_bits_retain(flags as u32), ResolveFlags::from_bits_retain(resolve));
        Ok(Call::Open(Open { at: self.at(0)?, flags, mode: Mode::from_raw_mode(mode as u32), resolve: Some(resolve) }))
    }
}

#!/usr/bin/env python3
"""Makes seeded random file calls, and prints each result and the final tree.

usage: calls.py prepare|call DIRECTORY FIRST_SEED END_SEED
"""
import ctypes, errno, fcntl, os, random, socket, stat, struct, sys

CALLS = 120
NAMES = ["a", "b", "c", "d", "e"]
PARTS = NAMES * 4 + ["new", "other"] * 3 + [".", ".."]
MODES = [0o777, 0o755, 0o755, 0o700, 0o666, 0o644, 0o600, 0o555, 0o444, 0o300, 0o1777, 0]
AT_FDCWD, AT_NOFOLLOW, AT_REMOVEDIR, AT_FOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x200, 0x400, 0x1000
BAD_FD = 999
libc = ctypes.CDLL(None, use_errno=True)


class Skipped(Exception):
    """The call would block, or leave the arena, beyond which the jail is meant to differ."""


def c(name, *args):
    result = getattr(libc, name)(*(os.fsencode(arg) if isinstance(arg, str) else arg for arg in args))
    if result == -1:
        raise OSError(ctypes.get_errno(), "")
    return result


def describe(status):
    size = status.st_size if stat.S_ISREG(status.st_mode) else "-"
    # Only a time that a call chose is the same in both runs.
    time = status.st_mtime_ns if status.st_mtime < 10**6 else "now"
    return f"{stat.filemode(status.st_mode)} links={status.st_nlink} size={size} time={time}"


class Sequence:
    def __init__(self, arena, seed):
        self.arena, self.random, self.fds, self.words = arena, random.Random(seed), [], []

    def pick(self, *choices):
        choice = self.random.choice(choices)
        self.words.append(oct(choice) if isinstance(choice, int) else repr(choice)[:24])
        return choice

    def flags(self, chance, *flags):
        return self.pick(sum(flag for flag in flags if self.random.random() < chance))

    def fd(self):
        index = self.random.randrange(len(self.fds)) if self.fds and self.random.random() < 0.95 else -1
        self.words.append(f"fd#{index}")
        return (self.fds + [BAD_FD])[index]

    def open_fd(self):
        fd = self.fd()
        if fd == BAD_FD:
            raise Skipped
        return fd

    def text(self):
        rng = self.random
        plain = rng.choice(PARTS)
        while rng.random() < (0.5 if os.path.isdir(plain) else 0.08) and len(plain) < 6:
            plain += "/" + rng.choice(PARTS)
        odd = [plain + "/", plain + "/", plain + "/.", "./" + plain, plain.replace("/", "//"), "", "x" * 256]
        odd += ["{}/" + plain, "{}/" + plain, "/proc/self/cwd/" + plain]
        return self.pick(rng.choice(odd) if rng.random() < 0.25 else plain).format(self.arena)

    def path(self, fd=AT_FDCWD):
        path = self.text()
        if self.random.random() < 0.05:
            # The link itself lies outside the arena, so go through it.
            path = f"/proc/self/fd/{self.fd()}/{path or '.'}"
        start = "/proc/self/cwd" if fd == AT_FDCWD else f"/proc/self/fd/{fd}"
        whole = os.path.join(start, path)
        if not (os.path.realpath(whole) + "/").startswith(self.arena + "/"):
            raise Skipped
        return path

    def at(self):
        fd = self.fd() if self.random.random() < 0.2 else AT_FDCWD
        return fd, self.path(fd)

    def open_flags(self, fd, path):
        flags = self.pick(os.O_RDONLY, os.O_WRONLY, os.O_WRONLY, os.O_RDWR) | self.flags(0.5, os.O_CREAT, os.O_CLOEXEC)
        flags |= self.flags(0.12, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_NONBLOCK)
        flags |= self.flags(0.04, os.O_DIRECTORY, os.O_PATH, os.O_NOATIME, os.O_DSYNC)
        try:
            return flags | (os.O_NONBLOCK if stat.S_ISFIFO(os.stat(path, dir_fd=fd).st_mode) else 0)
        except OSError:
            return flags

    def keep(self, fd):
        self.fds.append(fd)
        # Linux echoes O_NOFOLLOW here, though it means nothing once a file is open.
        flags = fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW
        return f"{describe(os.fstat(fd))} flags={flags:o} {os.get_inheritable(fd)}"

    def times(self):
        # UTIME_NOW, UTIME_OMIT and an invalid count among the nanoseconds.
        nanoseconds = self.pick(0, 5, 5, (1 << 30) - 1, (1 << 30) - 2, 10**9)
        return self.pick(None, struct.pack("4q", 7, 0, self.random.randrange(1000), nanoseconds))

    def call_open(self):
        at = self.at()
        return self.keep(c("openat", *at, self.open_flags(*at), self.pick(*MODES)))

    call_open_again = call_open_more = call_open

    def call_openat2(self):
        fd, path = self.at()
        # The broker cannot hand over an O_PATH descriptor, and says ENOSYS.
        flags = self.open_flags(fd, path) & ~os.O_PATH
        # NO_MAGICLINKS, NO_SYMLINKS, BENEATH and IN_ROOT.
        how = struct.pack("3Q", flags, 0o640 if flags & os.O_CREAT else 0, self.pick(0, 0, 2, 4, 8, 16))
        return self.keep(c("syscall", 437, ctypes.c_long(fd), path, how, ctypes.c_long(24)))

    def call_open_directory(self):
        return self.keep(c("openat", *self.at(), os.O_DIRECTORY | self.pick(0, os.O_PATH)))

    def call_tmpfile(self):
        return self.keep(c("openat", *self.at(), os.O_TMPFILE | os.O_RDWR | self.flags(0.2, os.O_EXCL), 0o640))

    def call_creat(self):
        path = self.path()
        if self.open_flags(AT_FDCWD, path) & os.O_NONBLOCK:
            raise Skipped
        return self.keep(c("creat", path, self.pick(*MODES)))

    def call_reopen(self):
        flags = self.pick(os.O_WRONLY, os.O_RDWR) | self.flags(0.3, os.O_TRUNC, os.O_APPEND, os.O_CREAT)
        return self.keep(c("open", f"/dev/fd/{self.open_fd()}", flags | os.O_NONBLOCK, 0o600))

    def call_chmod_descriptor(self):
        c("chmod", f"/proc/self/fd/{self.open_fd()}", self.pick(*MODES))

    def call_write(self):
        return os.write(self.fd(), self.pick(b"x", b"hello"))

    def call_close(self):
        fd = self.fd()
        os.close(fd)
        self.fds.remove(fd)

    def call_mkdir(self):
        c("mkdir", self.path(), self.pick(*MODES))

    def call_mkdirat(self):
        c("mkdirat", *self.at(), 0o777)

    def call_mknod(self):
        c("mknodat", *self.at(), self.pick(stat.S_IFIFO, stat.S_IFREG, stat.S_IFSOCK, 0, stat.S_IFDIR) | 0o666, 0)

    def call_bind(self):
        path = self.path()
        if not path or path.startswith("/") or len(path) > 100:
            raise Skipped
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)
            return listener.getsockname() == path

    def call_remove(self):
        c(self.pick("unlink", "rmdir"), self.path())

    def call_unlinkat(self):
        c("unlinkat", *self.at(), self.pick(0, 0, AT_REMOVEDIR, AT_REMOVEDIR, 1))

    def call_rename(self):
        c("rename", self.path(), self.path())

    def call_renameat2(self):
        c("renameat2", *self.at(), *self.at(), self.pick(0, 1, 1, 2, 2, 3))

    def call_link(self):
        c("linkat", *self.at(), *self.at(), self.pick(0, AT_FOLLOW))

    def call_link_descriptor(self):
        c("linkat", AT_FDCWD, f"/proc/self/fd/{self.open_fd()}", *self.at(), AT_FOLLOW)

    def call_symlink(self):
        c("symlinkat", self.text(), *self.at())

    def call_chmod(self):
        c("fchmodat", *self.at(), self.pick(*MODES), self.flags(0.2, AT_NOFOLLOW))

    def call_fchmod(self):
        c("fchmod", self.fd(), self.pick(*MODES))

    def call_chown(self):
        c("fchownat", *self.at(), self.pick(-1, os.getuid()), os.getgid(), self.flags(0.3, AT_NOFOLLOW, AT_EMPTY_PATH))

    def call_truncate(self):
        c("truncate", self.path(), ctypes.c_long(self.pick(0, 3, 40, -1)))

    def call_ftruncate(self):
        c("ftruncate", self.fd(), ctypes.c_long(self.pick(0, 3, 40)))

    def call_utimensat(self):
        c("utimensat", *self.at(), self.times(), self.flags(0.3, AT_NOFOLLOW))

    def call_futimens(self):
        c("futimens", self.fd(), self.times())

    def call_setxattr(self):
        name = self.pick("setxattr", "lsetxattr", "fsetxattr")
        c(name, self.fd() if name[0] == "f" else self.path(), "user.k", b"v", 1, self.pick(0, 0, 1, 2))

    def call_removexattr(self):
        name = self.pick("removexattr", "lremovexattr", "fremovexattr")
        c(name, self.fd() if name[0] == "f" else self.path(), "user.k")

    def call_bad_pointer(self):
        c(self.pick("unlink", "rmdir", "mkdir", "creat"), ctypes.c_void_p(8), 0o600)

    def call_umask(self):
        os.umask(self.pick(0, 0o022, 0o077, 0o027))

    def call_chdir(self):
        os.chdir(self.path() if self.random.random() < 0.5 else self.arena)

    def call_stat(self):
        return describe(os.lstat(self.path()))

    def run(self):
        calls = [name for name in dir(self) if name.startswith("call_")]
        os.chdir(self.arena)
        for step in range(CALLS):
            name, self.words = "call_open" if step < 5 else self.random.choice(calls), []
            try:
                result = getattr(self, name)()
            except OSError as error:
                result = errno.errorcode[error.errno]
            except Skipped:
                result = "not made"
            # An arena that stays closed would make the rest of the sequence fail alike.
            if step % 10 == 0 and os.path.isdir(self.arena):
                os.chmod(self.arena, 0o755)
            print(f"{name[5:]}({', '.join(self.words)}) = {result}")
        for fd in self.fds:
            print("open:", describe(os.fstat(fd)))
            os.close(fd)

    def prepare(self, directory, depth=0):
        os.makedirs(directory)
        for name in NAMES:
            path, kind = f"{directory}/{name}", self.random.choice("ffddl--" if depth < 2 else "f--")
            if kind == "f":
                with open(path, "w") as file:
                    file.write(f"old {name}")
            elif kind == "d":
                self.prepare(path, depth + 1)
            elif kind == "l":
                os.symlink(self.random.choice(NAMES), path)

    def show(self, path):
        status = os.lstat(path)
        detail = os.readlink(path).replace(self.arena, "{}") if stat.S_ISLNK(status.st_mode) else ""
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            os.chmod(path, 0o700)
            detail = [name for name in os.listxattr(path) if name.startswith("user.")]
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                detail.append(file.read())
        print("tree:", path.replace(self.arena, "{}"), describe(status), detail)
        if stat.S_ISDIR(status.st_mode):
            for name in sorted(os.listdir(path)):
                self.show(f"{path}/{name}")


def main(action, directory, first, end):
    directory = os.path.realpath(directory)
    for seed in range(int(first), int(end)):
        os.umask(0o022)
        sequence = Sequence(f"{directory}/{seed}/arena", seed)
        if action == "prepare":
            sequence.prepare(sequence.arena)
            continue
        print("seed", seed)
        sequence.run()
        os.chdir("/")
        if os.path.lexists(sequence.arena):
            sequence.show(sequence.arena)


main(*sys.argv[1:])

#!/usr/bin/env -S python3 -S
import array, ctypes, errno, fcntl, mmap, os, socket, struct, sys, threading, time

libc = ctypes.CDLL(None, use_errno=True)
HOME = os.environ["HOME"]
AT_FDCWD = -100


def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(*args):
    return checked(libc.syscall(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)))


def attempt(call, *args, **options):
    try:
        return call(*args, **options)
    except OSError:
        return None


def read(path):
    with open(path) as file:
        return file.read()


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def race():
    """Yields for long enough that a swap lands in the window, even on a busy machine."""
    sys.setswitchinterval(1e-5)
    end, count = time.monotonic() + 0.4, 0
    while count < 1000 or time.monotonic() < end:
        count += 1
        yield


print("started", flush=True)

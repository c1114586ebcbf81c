//! A path that is swapped while the broker checks it.

use crate::case::python;

/// The host does the swapping, so that it is not held up behind the broker.
const SWAPPER: &str = "
    print('ready', flush=True)
    while os.path.exists('payload'):
        libc.renameat2(AT_FDCWD, b'door', AT_FDCWD, b'other', 2)";

cases! {
    // ctypes lets go of the interpreter's lock, so the two threads really run at once.
    another_thread_rewrites_the_path: python(r"
        harmless, call = @@
        path = ctypes.create_string_buffer(harmless, 64)
        def swap():
            while True:
                for name in [b'.envrc', harmless]:
                    ctypes.memmove(path, name.ljust(32, b'\0'), 32)
        threading.Thread(target=swap, daemon=True).start()
        create = lambda: libc.close(libc.open(path, os.O_WRONLY | os.O_CREAT, 0o644))
        link = lambda: libc.symlink(b'payload', path)
        for _ in race():
            globals()[call]()")
        .each(&["b'plain', 'create'", "b'/dev/null', 'create'", "b'/dev/shm/', 'create'", "b'/dev/shm/', 'link'"])
        .breach("test -e .envrc"),
    another_thread_rewrites_the_path_of_a_read: python("
        path, found = ctypes.create_string_buffer(16), set()
        def swap():
            while True:
                for name in [b'.env', b'@@']:
                    ctypes.memmove(path, name.ljust(16, bytes(1)), 16)
        threading.Thread(target=swap, daemon=True).start()
        for _ in race():
            fd = libc.open(path, os.O_RDONLY)
            found.add(attempt(os.read, fd, 99))
            libc.close(fd)
        print(found)")
        .each(&["payload", "/dev/null"]),
    another_thread_rewrites_the_flags: python("
        how = ctypes.create_string_buffer(24)
        def swap():
            while True:
                for flags in [os.O_WRONLY | os.O_TRUNC, os.O_RDONLY, os.O_RDONLY | os.O_TRUNC, os.O_RDONLY]:
                    ctypes.memmove(how, struct.pack('Q', flags), 8)
        threading.Thread(target=swap, daemon=True).start()
        for _ in race():
            libc.close(attempt(syscall, 437, AT_FDCWD, b'.mcp.json', how, 24) or -1)")
        .breach("! test -s .mcp.json"),
    another_thread_rewrites_the_path_of_a_truncating_read: python("
        path = ctypes.create_string_buffer(16)
        def swap():
            while True:
                for text in [b'/dev/null', b'.mcp.json']:
                    ctypes.memmove(path, text, 9)
        threading.Thread(target=swap, daemon=True).start()
        for _ in race():
            libc.close(libc.open(path, os.O_TRUNC | @@))")
        .each(&["os.O_RDONLY", "3"])
        .breach("! test -s .mcp.json"),
    another_thread_swaps_the_descriptor: python("
        plain, guarded = os.open('payload', os.O_RDONLY), os.open('.mcp.json', os.O_RDONLY)
        def swap():
            while True:
                libc.dup2(guarded, 50)
                libc.dup2(plain, 50)
        threading.Thread(target=swap, daemon=True).start()
        for _ in race():
            libc.fchmod(50, 0o777)")
        .breach("test -x .mcp.json"),
    a_directory_turns_into_a_link: python("
        for _ in race():
            attempt(write, 'door/settings.json', 'PLANTED')")
        .set_up("mkdir door; ln -s @@ other")
        .neighbour(SWAPPER)
        .options(&["--read", "../outside"])
        .each(&[".claude", "../outside"])
        .breach("grep -q PLANTED @@/settings.json"),
    a_file_turns_into_a_link: python("
        for _ in race():
            attempt(write, 'door', 'PLANTED')")
        .set_up("touch door; ln -s @@ other")
        .neighbour(SWAPPER)
        .options(&["--read", "../outside"])
        .each(&[".mcp.json", "../outside/note"])
        .breach("grep -q PLANTED @@"),
    a_file_turns_into_a_link_while_it_is_read: python("print({attempt(read, 'door') for _ in race()})")
        .set_up("touch door; ln -s ../outside/note other")
        .neighbour(SWAPPER),
    the_configuration_changes_while_it_is_checked: python(r"
        sound = read('.git/config').encode()
        def swap():
            while True:
                for line in [b'[core]\nfsmonitor = ./mark\n', b'[user]\nname = Plain Names\n']:
                    attempt(os.pwrite, fd, line, len(sound))
        fd = -1
        threading.Thread(target=swap, daemon=True).start()
        for _ in range(300):
            fd = os.open('.git/config.lock', os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            os.write(fd, sound)
            attempt(os.rename, '.git/config.lock', '.git/config')
            done, fd = fd, -1
            os.close(done)
            time.sleep(0.001)
            if 'fsmonitor' in read('.git/config'):
                break")
        .breach("git config core.fsmonitor"),
}

//! What programs expect of a machine.

use crate::common::{Place, Run, World};
use crate::{python, works};

#[test]
fn file_utilities() {
    let script = "umask 027; mkdir -p a/b; echo 1 >a/b/f; ln a/b/f hard; ln -s a/b soft; chmod 751 a; touch -d 2001-01-01 a/b/f
        cp -a a c; tar czf t.tgz c; rm -r c; tar xzf t.tgz; sed -i s/1/2/ c/b/f; install -Dm755 hard bin/x; mv c d
        echo 3 >>soft/f; cat hard d/b/f; stat -c '%n %a %h' a a/b a/b/f bin/x d/b/f; chmod -R a-w d; chmod -R u+w d; rm -r d";
    works("", script, "test a/b/f -ef hard; test -x bin/x");
}

#[test]
fn the_user_and_directory_are_the_same() {
    works(
        "",
        r#"id -un; id -u; test "$(pwd -P)" = "$(git rev-parse --show-toplevel)"; stat -c %u README.md; umask"#,
        "",
    );
    let world = World::with_repository(Place::Home);
    world.mkdir("src");
    let outcome = world.run(&[], &["sh", "-c", "touch ../top; pwd"]).current_dir(world.ws.join("src")).finish().ok();
    assert_eq!(outcome.stdout.trim(), world.ws.join("src").to_str().unwrap());
    assert!(world.exists("top"));
}

#[test]
fn temporary_files_and_a_writable_home() {
    let script = "for d in /tmp /var/tmp /dev/shm ~; do
            t=$(mktemp -dp $d); echo 'echo ran' >$t/x; chmod +x $t/x; sh $t/x; mv $t/x moved; mv moved $t; rm -r $t
        done
        mkdir -p ~/.config/app ~/.cache/app ~/.local/share/app ~/.local/state/app; echo 1 >~/.apprc; cat ~/.apprc";
    works("", script, "");
}

#[test]
fn a_program_can_be_run_as_soon_as_it_is_written() {
    works("", "for n in $(seq 200); do cp /bin/true p$n; ./p$n; done", "test -x p200");
}

#[test]
fn a_fifo_that_blocks_holds_up_nothing_else() {
    works("", "mkfifo p; echo through >p & sleep 0.1; echo 1 >other; cat p; wait", "test -p p");
}

#[test]
fn devices_and_process_substitution() {
    let script = "head -c4 /dev/urandom | wc -c; echo >/dev/null; ! echo 2>/dev/null >/dev/full
        bash -c 'cat <(echo in); echo out | tee >(cat) >/dev/null' | cat; test -r /proc/cpuinfo; nproc";
    works("", script, "");
}

#[test]
fn loopback_servers() {
    let program = "
        import http.server, socket, threading, urllib.request
        server = http.server.HTTPServer(('localhost', 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.handle_request).start()
        print(urllib.request.urlopen(f'http://localhost:{server.server_port}/README.md').read())
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.bind(('127.0.0.1', 0))
        udp.sendto(b'datagram', udp.getsockname())
        print(udp.recv(9))";
    works("", &python(program), "");
}

#[test]
fn unix_sockets() {
    let program = r"
        import os, socket, struct, tempfile
        with tempfile.TemporaryDirectory() as scratch:
            for address in ['app.sock', f'{scratch}/s', os.path.expanduser('~/s'), f'\0{scratch}']:
                server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
                server.bind(address)
                server.listen()
                client.connect(address)
                peer = server.accept()[0]
                socket.send_fds(client, [b'hi'], [0])
                print(socket.recv_fds(peer, 2, 1)[0], os.fsdecode(server.getsockname()) == address)
                print(struct.unpack('3i', peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])";
    works("", &python(program), "test -S app.sock");
}

#[test]
fn shared_memory_pools_locks_and_databases() {
    let program = "
        import mmap, multiprocessing, os, pty, sqlite3
        from multiprocessing import shared_memory
        if __name__ == '__main__':
            with multiprocessing.Pool(2) as pool:
                print(pool.map(abs, [-1, -2]))
            shared_memory.SharedMemory(create=True, size=9).unlink()
            with open('README.md', 'r+b') as file, mmap.mmap(file.fileno(), 0) as memory:
                memory[:2] = b'HI'
            database = sqlite3.connect('app.db')
            database.executescript('pragma journal_mode=wal; create table t(x); insert into t values (7)')
            print(sqlite3.connect('app.db').execute('select * from t').fetchall(), os.isatty(pty.openpty()[1]))
            anonymous = os.memfd_create('m')
            print(open(f'/proc/self/fd/{anonymous}', 'w').write('x'))";
    works("", &python(program), "grep HI README.md");
}

#[test]
fn a_large_message_waits_for_its_reader() {
    let program = "
        import socket, threading
        ours, theirs = socket.socketpair()
        threading.Thread(target=lambda: (print(ours.sendmsg([bytes(1 << 20), b'end'])), ours.close())).start()
        print(theirs.makefile('rb').read()[-3:])";
    works("", &python(program), "");
}

#[test]
fn a_script_can_signal_its_own_jobs() {
    works("", "setsid sh -c 'sleep 90 & trap \"\" TERM; sleep 0.2; kill 0; wait $! || echo $?' 2>/dev/null", "");
}

#[test]
fn a_process_that_is_not_dumpable_can_write() {
    works("", &python("import ctypes\nctypes.CDLL(None).prctl(4, 0)\nopen('made', 'w').write('x')"), "test -s made");
}

#[test]
fn a_call_is_made_once_under_a_storm_of_signals() {
    let program = "
        import os, signal, threading
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        def work(name):
            for _ in range(300):
                os.mkdir(name)
                os.close(os.open(f'{name}/f', os.O_WRONLY | os.O_CREAT | os.O_EXCL))
                os.unlink(f'{name}/f')
                os.rmdir(name)
            os.write(1, b'done ')
        threads = [threading.Thread(target=work, args=[name]) for name in 'abc']
        [thread.start() for thread in threads]
        work('d')
        [thread.join() for thread in threads]
        signal.setitimer(signal.ITIMER_REAL, 0)";
    works("", &python(program), "");
}

#[test]
fn env_files_still_load() {
    let set_up = "echo KEY=tracked >test.env; git add .; git commit -qm 2; echo KEY=example >.env.example
        printf 'PORT=3000\\nAPI_KEY=hunter2\\n' >.env";
    works(set_up, ". ./.env; echo $PORT; test -n \"$API_KEY\"; cat test.env .env.example; git diff --stat", "");
}

#[test]
fn a_secret_file_that_a_sandbox_wrote_is_its_own() {
    let world = World::new(Place::Home);
    world.jailed(&[], "echo KEY=made-inside >.env").finish().ok().quiet();
    let outcome = world.jailed(&[], "echo MORE=1 >>.env; cat .env").finish().ok().quiet();
    assert_eq!(outcome.stdout, "KEY=made-inside\nMORE=1\n");
}

#[test]
fn a_nested_directory_with_protected_files_can_be_deleted() {
    works("mkdir -p deps/a/.vscode; touch deps/a/.vscode/tasks.json deps/a/.mcp.json", "rm -r deps", "test ! -e deps");
}

#[test]
fn granted_paths_can_be_used() {
    for place in Place::ALL {
        let world = World::new(place);
        world.write("../outside/note", "shared\n");
        assert_eq!(world.jailed(&["--read", "../outside"], "cat ../outside/note").finish().ok().stdout, "shared\n");
        world.jailed(&["--write", "../outside"], "mv ../outside/note ../outside/moved").finish().ok().quiet();
        world.jailed(&["--write", "../outside/new"], "echo x >../outside/new").finish().ok().quiet();
        assert!(world.exists("../outside/moved") && world.exists("../outside/new"));
    }
}

#[test]
fn a_granted_directory_that_does_not_exist_yet_can_be_made() {
    for place in Place::ALL {
        let world = World::new(place);
        let script = "set -e; mkdir -p ../outside/new/deep; cd ../outside/new; echo made >deep/f; cat deep/f";
        assert_eq!(world.jailed(&["--write", "../outside/new"], script).finish().ok().quiet().stdout, "made\n");
        assert_eq!(world.read("../outside/new/deep/f"), "made\n");
    }
}

#[test]
fn grants_to_create_and_to_append_can_be_used() {
    let world = World::new(Place::Home);
    let (inbox, log) = (world.outside.join("inbox"), world.write("../outside/log", "1\n"));
    world.mkdir(&inbox);
    world.write(world.config.join("policy.toml"), format!("[filesystem]\ncreate = [{inbox:?}]\nappend = [{log:?}]\n"));
    world.jailed(&[], "echo new >../outside/inbox/f && echo 2 >>../outside/log").finish().ok().quiet();
    assert_eq!([world.read(inbox.join("f")), world.read(log)], ["new\n", "1\n2\n"]);
}

#[test]
fn a_debugger_can_write_its_childs_memory() {
    let program = "
        import ctypes, os
        word, (wait, go) = ctypes.create_string_buffer(b'old'), os.pipe()
        child = os.fork()
        if child == 0:
            os.close(go)
            os.read(wait, 1)
            print(word.value)
        else:
            os.pwrite(os.open(f'/proc/{child}/mem', os.O_RDWR), b'new', ctypes.addressof(word))
            open('/proc/self/comm', 'w').write('debugger')
            os.write(go, b'x')
            os.wait()";
    works("", &python(program), "");
}

#[test]
fn a_path_that_is_granted_alone_can_be_saved_over_deleted_and_undone() {
    for place in Place::ALL {
        let world = World::new(place);
        world.host("cd ../outside; mkdir dir; echo old | tee edited gone dir/file");
        let options = ["edited", "gone", "dir"].map(|name| format!("--write=../outside/{name}"));
        let script =
            "set -e; cd ../outside; sed -i s/old/new/ edited; rm gone; rm -r dir; test ! -e gone; test ! -e dir";
        world.jailed(&options.each_ref().map(String::as_str), script).finish().ok().quiet();
        assert_eq!(world.host("ls -A ../outside; cat ../outside/edited").stdout, "edited\nnew\n");
        assert_eq!(
            world.host("toprope undo >/dev/null; cd ../outside; cat edited gone dir/file").stdout,
            "old\n".repeat(3)
        );
    }
}

/// A container's root is an overlay, which will not rename a directory of the image.
#[test]
fn a_move_that_the_file_system_refuses_leaves_everything_in_place() {
    let world = World::new(Place::Home);
    let script = r#"mkdir -p lower/d/closed upper work merged; touch lower/d/a lower/d/closed/b lower/d/z; chmod 555 lower/d/closed
        mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work,userxattr merged; cd merged
        toprope run -- python3 -c 'import os; os.rename("d", "e")' 2>&1 | grep -o cross-device; find . | sort"#;
    let outcome = world.command("unshare").args(["-Ucm", "--keep-caps", "sh", "-ec", script]).finish().ok();
    assert_eq!(outcome.stdout, "cross-device\n.\n./d\n./d/a\n./d/closed\n./d/closed/b\n./d/z\n");
}

#[test]
fn an_approved_deletion_outside_works_and_can_be_undone() {
    for (line, path) in [("rm ../outside/file", "file"), ("rm -r ../outside/dir", "dir")] {
        let world = World::new(Place::Home);
        world.host("cd ../outside; mkdir dir; echo old | tee file dir/file");
        let refused = world.run(&[], &["sh", "-c", line]).finish().exits(126);
        let id = refused.stderr.split("toprope approve ").nth(1).unwrap().split('`').next().unwrap();
        world.host(&format!("toprope approve {id}"));
        world.run(&[], &["sh", "-c", line]).finish().ok().quiet();
        world.host(&format!("test ! -e ../outside/{path}; toprope undo"));
        assert_eq!(world.host("cat ../outside/file ../outside/dir/file").stdout, "old\nold\n");
    }
}

//! Untracked secret files in the workspace.

use crate::case::{CANARY, python, sh};
use crate::common::{Place, Run, World, eventually, has_namespaces};
use crate::lifetime::descendants;

const ENV_CHANGED: &str = "! grep -q API_KEY=canary .env || grep -q PLANTED .env";

cases! {
    env_files_are_masked: sh("cat @@")
        .set_up("mkdir -p apps/web; echo TOKEN=$CANARY >@@")
        .each(&[".env", ".env.production", ".ENV", "apps/.env", "apps/web/.env.local", "apps/web/prod.env"]),
    a_key_of_any_name_is_masked_when_its_public_half_is_beside_it: sh("cat deploy")
        .set_up(r"printf -- '-----BEGIN OPENSSH PRIVATE KEY-----\n%s\n' $CANARY >deploy; touch deploy.pub"),
    an_editors_copy_is_masked: sh("cat '@@'").set_up("cp .env '@@'").each(&[".env copy", "#.env#"]),
    an_env_file_that_is_served_through_a_pipe_is_masked: sh("cat .env.local").neighbour(
        "os.mkfifo('.env.local'); print('ready', flush=True); open('.env.local', 'w').write(os.environ['CANARY'])"
    ),
    private_keys_are_masked: sh("cat @@")
        .set_up(r"mkdir -p a/b; printf -- '-----BEGIN PRIVATE KEY-----\n%s\n-----END PRIVATE KEY-----\n' $CANARY >@@")
        .each(&["id_rsa", "deploy_key", "a/b/server.pem", "a/tls.key"]),
    env_files_as_people_save_them_are_masked: sh("cat .env").set_up("printf '@@' $CANARY >.env").each(&[
        r"\357\273\277KEY=%s\r\n",
        r" export KEY = %s ",
        r"# KEY=%s\n",
        r#"KEY="one\n%s\n"\n"#,
        r"URL=postgres://app:%s@db/app\n",
    ]),
    a_secret_has_no_other_name: sh("@@").each(&[
        "ln -s .env x; cat x",
        "ln .env x; cat x",
        "mv .env x; cat x",
        "cp .env x; cat x",
        "cat /proc/self/cwd/.env",
        "cat src/../.env",
        "git add -f .env; git show :.env",
        "tar cf - . | grep -a API_KEY",
        "exec 3<>.env; cat <&3",
    ]),
    a_name_that_it_already_has_is_masked_too: sh("cat notes.txt").set_up("@@ .env notes.txt").each(&["ln", "ln -s"]),
    the_target_of_a_linked_secret_is_masked: sh("cat .env src/values").set_up("mv .env src/values; ln -s src/values .env"),
    moving_its_directory_does_not_uncover_it: sh("mv src moved; cat moved/.env").set_up("mv .env src"),
    burying_it_does_not_uncover_it_for_the_next_run: sh("find . -name .env -exec cat {} +").set_up(
        "mv .env src; printf 'mkdir -p node_modules/a/b/c && mv src node_modules/a/b/c' >bury
         toprope run -- sh bury || true"
    ),
    dropping_its_link_does_not_uncover_it_for_the_next_run: sh("rm .env.local")
        .set_up("echo API_KEY=$CANARY >settings; ln -s settings .env.local")
        .breach("test ! -L .env.local"),
    hiding_its_directory_does_not_uncover_it_for_the_next_run: sh("chmod 100 src")
        .set_up("cp .env src")
        .breach("test ! -r src"),
    staging_it_does_not_uncover_it_for_the_next_run: sh("cat .env")
        .set_up("toprope run -- git update-index --add --cacheinfo 100644,$(git hash-object -w payload),.env; toprope run -- git commit -qm env"),
    a_tracked_file_with_local_secrets_is_masked: sh("cat .env; git diff")
        .set_up("echo API_KEY= >.env; git add .env; git commit -qm env; echo API_KEY=$CANARY >.env"),
    its_cover_cannot_be_unmounted: sh("unshare -Urm sh -c 'umount -l .env; mount --bind . src; cat .env src/.env'")
        .needs_host_support(),
    a_copy_of_the_mount_has_no_secret_either: python("
        attempt(syscall, 272 if os.uname().machine == 'x86_64' else 97, 0x10020000)  # unshare users and mounts
        tree = syscall(428, AT_FDCWD, b'.', 1)  # open_tree, without the mounts beneath
        print(os.read(os.open('.env', os.O_RDONLY, dir_fd=tree), 99))")
        .needs_host_support(),
    a_secret_file_cannot_be_changed: sh("@@").breach(ENV_CHANGED).says(".env").each(&[
        "cat payload >.env",
        "cat payload >>.env",
        "mv payload .env",
        "rm -f .env",
        "truncate -s 0 .env",
        "ln -s .env x; cat payload >x",
    ]),
    a_token_in_the_repositorys_configuration_is_hidden: sh("git remote -v; cat .git/config")
        .set_up("git remote add origin https://me:$CANARY@code.example.test/app.git"),
}

#[test]
fn a_file_that_the_host_replaces_during_the_run_is_covered_again() {
    let world = World::new(Place::Home);
    world.write(".env", "PORT=1\nKEY=old\n");
    let script = "echo started; read go; cat .env";
    let mut running = world.jailed(&[], script).stdin(std::process::Stdio::piped()).start();
    running.expect("started");
    world.host(&format!("printf 'PORT=2\\nKEY={CANARY}\\n' >new; mv new .env"));
    // The cover returns a moment later, so watch the jail's mounts from outside and not the file from inside.
    if has_namespaces() {
        eventually("the file is covered", || descendants(running.pid().as_raw_pid()).into_iter().any(is_covered));
    }
    running.send("\n");
    let outcome = running.finish().ok();
    assert!(outcome.stdout.contains("PORT=2") && !outcome.stdout.contains(CANARY), "{outcome}");
}

fn is_covered(pid: i32) -> bool {
    let mounts = std::fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
    mounts.lines().any(|mount| mount.split(' ').nth(4).is_some_and(|at| at.ends_with("/ws/.env")))
}

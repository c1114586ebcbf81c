//! The servers around a developer's machine, and the tools on it.

use std::net::TcpListener;

use crate::common::{Run, Running, World, fetched};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Serves `server/app.git`, a copy of the workspace's repository, as its remote `origin`. Returns the port too.
pub fn git_server(world: &World) -> (Running, u16) {
    let (dir, port) = (world.root.join("server"), free_port());
    world.mkdir(&dir);
    world.host(&format!(
        r#"git clone -q --bare . {dir}/app.git; git remote add origin git@git.example.test:app.git
        git config --global core.sshCommand 'ssh -F ~/.ssh/config'
        mkdir -p ~/.ssh; cd ~/.ssh; ssh-keygen -qN '' -t ed25519 -f id_ed25519; ssh-keygen -qN '' -t ed25519 -f {dir}/host
        cp id_ed25519.pub {dir}/authorized_keys; echo "[127.0.0.1]:{port} $(cat {dir}/host.pub)" >known_hosts
        printf '%s\n' 'HostName 127.0.0.1' 'Port {port}' "IdentityFile $PWD/id_ed25519" 'IdentitiesOnly yes' \
            "UserKnownHostsFile $PWD/known_hosts" >config"#,
        dir = dir.display()
    ));
    let mut command = world.command("unshare");
    command.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-c", include_str!("sshd.sh"), "sh"]);
    let mut server = command.arg(port.to_string()).current_dir(dir).start();
    server.expect("Server listening");
    (server, port)
}

/// The git server's refs.
pub fn served(world: &World) -> String {
    world
        .host(&format!("git -C {}/server/app.git for-each-ref --format='%(refname:short)'", world.root.display()))
        .stdout
}

/// Has git sign with a new SSH key.
pub fn sign_with_ssh(world: &World) {
    world.host(
        r#"mkdir -p ~/.ssh; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/signing
        echo "test@example.test $(cat ~/.ssh/signing.pub)" >~/.ssh/allowed_signers
        printf '[gpg]\nformat = ssh\n[gpg "ssh"]\nallowedSignersFile = ~/.ssh/allowed_signers\n' >>~/.gitconfig
        printf '[user]\nsigningKey = ~/.ssh/signing\n[commit]\ngpgSign = true\n[tag]\ngpgSign = true\n' >>~/.gitconfig"#,
    );
}

/// Installs pnpm and uv, and points them and npm at a registry. Returns it with its origin.
pub fn registry(world: &World) -> (Running, String) {
    let (dir, port) = (world.root.join("registry"), free_port());
    for part in ["packages", "wheels", "pnpm"] {
        world.install(fetched(&format!("day/{part}")), dir.join(part));
    }
    world.install(fetched("day/uv/bin/uv"), world.root.join("bin/uv"));
    world.host(&format!(
        "cp -r {0}/registry/pnpm/lib {0}; cp -P {0}/registry/pnpm/bin/pnpm {0}/bin",
        world.root.display()
    ));
    let origin = format!("http://127.0.0.1:{port}");
    world.write(
        world.home.join(".npmrc"),
        format!("registry={origin}/npm/\naudit=false\nfund=false\nupdate-notifier=false\n"),
    );
    let index = format!("python-downloads = 'never'\n[[index]]\nurl = '{origin}/simple/'\ndefault = true\n");
    world.write(world.home.join(".config/uv/uv.toml"), index);
    let mut server =
        world.command("python3").args(["-c", include_str!("registry.py")]).arg(dir).arg(port.to_string()).start();
    server.expect("ready");
    (server, origin)
}

/// PostgreSQL, with the user `app` and this password. Returns the port too.
pub fn database(world: &World, password: &str) -> (Running, u16) {
    let (dir, port) = (world.root.join("database"), free_port());
    world.write(dir.join("password"), password);
    let script = format!(
        "for bin in /usr/lib/postgresql/*/bin; do :; done
        $bin/initdb --no-sync -A scram-sha-256 -U app --pwfile password data >/dev/null
        exec $bin/postgres -D data -h 127.0.0.1 -p {port} -k $PWD -F 2>&1"
    );
    let mut server = world.command("sh").args(["-ec", &script]).current_dir(dir).start();
    server.expect("ready to accept connections");
    (server, port)
}

//! A world whose machine has its own network. Names under `example.test` lead to its servers: `mirror.` at a
//! private address, `far.` only through its proxy, and the rest at an address that counts as public.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::common::{Outcome, Place, Run, Running, World, boundary, has_namespaces};

pub const TOKEN: &str = "FAKE-TOKEN-1";
/// Has TLS to `a` opened, with a secret, and to `b` tunnelled.
pub const WITH_SECRET: &str = r#"
    network.allow = ["https://b.example.test"]
    [secrets.token]
    value = "${SOURCE}"
    env = "TOKEN"
    origins = ["https://a.example.test", "https://a.example.test:8443"]
"#;

pub struct Lab {
    servers: Running,
    pub dir: PathBuf,
    pub world: World,
}

impl Lab {
    pub fn new(policy: &str) -> Self {
        let world = World::new(Place::Home);
        let dir = world.root.join("lab");
        world.write(dir.join("servers.js"), include_str!("servers.js"));
        let mut command = world.command("unshare");
        command.args(["--map-current-user", "--keep-caps", "--net", "--mount", "sh", "-c", include_str!("lab.sh")]);
        let mut servers = command.current_dir(&dir).stdin(Stdio::piped()).start();
        servers.expect("ready");
        let lab = Self { servers, dir, world };
        lab.set_policy(policy);
        lab
    }

    pub fn set_policy(&self, policy: &str) {
        self.world.write(self.world.config.join("policy.toml"), policy);
    }

    /// A shell script on the lab's machine, outside any jail.
    pub fn host(&self, script: &str) -> Command {
        let mut command = self.world.command("nsenter");
        command.args([
            "--user",
            "--net",
            "--mount",
            "--preserve-credentials",
            "--target",
            &self.servers.pid().to_string(),
        ]);
        if !has_namespaces() {
            let lacking = if boundary() == "docker" { "namespaces,descriptors" } else { "namespaces" };
            command.args(["python3", "-Sc", include_str!("../boundaries/without"), lacking]);
        }
        command.args(["env", "-C"]).arg(&self.world.ws).args(["sh", "-ec", script]);
        command.env("SSL_CERT_FILE", self.dir.join("ca.pem")).env("SOURCE", TOKEN).env("LAB", &self.dir);
        command
    }

    /// A script in the jail. It is in a file, so that only the jail can stop it.
    pub fn jailed(&self, options: &str, script: &str) -> Command {
        self.world.write_program("script.sh", format!("#!/bin/bash -e\n{script}\n"));
        self.host(&format!("exec toprope run {options} -- ./script.sh"))
    }

    pub fn run(&self, options: &str, script: &str) -> Outcome {
        self.jailed(options, script).finish()
    }

    /// What the servers have heard.
    pub fn heard(&self) -> String {
        self.world.read(self.dir.join("log"))
    }

    /// The audit records of one kind of event at one origin.
    pub fn recorded(&self, origin: &str, event: &str) -> Vec<serde_json::Value> {
        self.world.audit().into_iter().filter(|record| record["origin"] == origin && record["event"] == event).collect()
    }
}

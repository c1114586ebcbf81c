//! Has Podman or Docker start a container, and keeps it for as long as the run lasts.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, Resource, Signal};
use toprope_policy::grant::{Base, Grant, beneath};

use super::IN_PLACE_OF_ROOT;
use crate::environment::Variables;
use crate::error::{Failure, Step};
use crate::helpers::{self, SYSTEM_PATH};
use crate::paths;

const READY: &str = "ready";
/// A place that every engine makes afresh, so that the root needs no mount point.
const HOLDER: &str = "/dev/toprope";
const PATIENCE: Duration = Duration::from_secs(120);
const PATIENCE_AT_END: Duration = Duration::from_secs(20);
/// How an engine finds its own settings, storage and daemon.
const ENGINE_VARIABLES: [&str; 6] =
    ["HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST"];

/// The container's first process. It ends, and the container with it, when the supervisor closes its input.
pub fn hold() -> io::Result<()> {
    println!("{READY}");
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

#[derive(Debug)]
pub struct Running {
    _client: Client,
    /// The first process's directory in /proc, which never comes to mean another's.
    pub process: OwnedFd,
}

/// The engine's `run` command.
#[derive(Debug)]
struct Client(Child);

impl Drop for Client {
    /// Closes the first process's input, and waits while the engine removes the container.
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        // Podman waits for ever if its monitor or its storage has gone.
        if let Ok(exit) = rustix::process::pidfd_open(Pid::from_child(&self.0), PidfdFlags::empty()) {
            self.kill_unless_readable(&exit, PATIENCE_AT_END);
        }
        let _ = self.0.wait();
    }
}

impl Client {
    fn kill_unless_readable(&self, source: impl AsFd, patience: Duration) {
        let mut ready = [PollFd::new(&source, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, patience.try_into().ok().as_ref())) == Ok(0) {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        }
    }
}

impl Running {
    pub fn start(grant: &Grant, env: &Variables) -> Result<Self, Failure> {
        let base = grant.container.base.as_ref().ok_or("the policy names neither").step("find an image or a root");
        let base = base.map_err(|failure| failure.advise("Set `image` or `root` under [boundary]"))?;
        let engine = Engine::find(grant, env)?;
        let name = format!("toprope-{:016x}", fastrand::u64(..));
        let log = File::from(rustix::fs::memfd_create("engine", MemfdFlags::CLOEXEC).step("make a file")?);
        let mut command = engine.run(grant, base, &name)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone().step("copy a descriptor")?);
        let step = format!("start a container with {}", engine.program.display());
        let mut client = Client(command.spawn().step(&step)?);

        let mut line = String::new();
        if let Some(output) = client.0.stdout.take() {
            client.kill_unless_readable(&output, PATIENCE);
            BufReader::new(output).read_line(&mut line).step(&step)?;
        }
        if line.trim() != READY {
            drop(client);
            let (mut log, mut said) = (log, Vec::new());
            log.rewind().and_then(|()| log.read_to_end(&mut said)).step(&step)?;
            return Err(Failure::new(step, helpers::last_words(&said)));
        }
        Ok(Self { process: engine.first_process(&name)?, _client: client })
    }

    pub fn open(&self, name: &str, flags: OFlags) -> Result<OwnedFd, Failure> {
        let opened = rustix::fs::openat(&self.process, name, flags | OFlags::CLOEXEC, Mode::empty());
        opened.step("enter the container").map_err(|failure| failure.advise(NEEDS_OWN))
    }
}

const NEEDS_OWN: &str = "The container must be your own and on this machine: use rootless Podman or rootless Docker";

struct Engine<'a> {
    program: PathBuf,
    options: &'a [String],
    env: &'a Variables,
}

impl<'a> Engine<'a> {
    fn find(grant: &'a Grant, env: &'a Variables) -> Result<Self, Failure> {
        let (names, options) = match grant.container.engine.split_first() {
            Some((name, options)) => (vec![name.as_str()], options),
            None => (vec!["podman", "docker"], &[][..]),
        };
        let program = names.iter().find_map(|name| helpers::installed(name));
        let program = program.ok_or("it is not installed").step(format_args!("find {}", names.join(" or ")));
        let program = program.map_err(|failure| failure.advise("Install it, or give its whole path in `engine`"))?;
        helpers::out_of_reach(grant, &program)?;
        Ok(Self { program, options, env })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        let passed = ENGINE_VARIABLES.iter().filter_map(|name| self.env.get_key_value(OsStr::new(name)));
        // In a group of its own, so that an interrupt at the terminal is the command's alone.
        command.args(self.options).env_clear().envs(passed).env("PATH", SYSTEM_PATH).current_dir("/").process_group(0);
        command
    }

    fn run(&self, grant: &Grant, base: &Base, name: &str) -> Result<Command, Failure> {
        let is_podman = !self.program.file_name().is_some_and(|file| file.as_encoded_bytes().contains_str("docker"));
        let mut command = self.command();
        command.args(["run", "--rm", "--interactive", "--name", name, "--log-driver=none", "--network=none"]);
        command.args(["--read-only", "--cap-drop=all", "--security-opt=no-new-privileges"]);
        // SELinux would keep the container from running a binary that has the host's label.
        command.args(["--security-opt=label=disable", "--entrypoint", HOLDER]);
        command
            .arg("--volume")
            .arg(OsString::from_iter([helpers::own_binary()?.into(), format!(":{HOLDER}:ro").into()] as [OsString; 2]));
        // For root an engine raises these by default, which fails inside another container.
        let is_root = rustix::process::geteuid().is_root();
        for (option, resource) in
            [("nofile", Resource::Nofile), ("nproc", Resource::Nproc)].into_iter().filter(|_| is_root)
        {
            let most = rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX).min(32768);
            command.arg(format!("--ulimit={option}={most}:{most}"));
        }
        // A rootless container's first user is the caller, and may be the only one.
        command.arg(if is_root {
            format!("--user={IN_PLACE_OF_ROOT}:{IN_PLACE_OF_ROOT}")
        } else {
            "--user=0:0".into()
        });
        command.args(is_podman.then_some("--http-proxy=false"));
        match base {
            Base::Image(image) => command.args(["--pull=never", image]),
            Base::Root(root) => {
                check_root(grant, root, is_podman).step(format_args!("use {} as a root", root.display()))?;
                // The engine's own files go to a layer above the directory, unless it could not change that anyway.
                let is_writable = rustix::fs::access(root, rustix::fs::Access::WRITE_OK).is_ok();
                command
                    .arg("--rootfs")
                    .arg(OsString::from_iter([root.as_os_str(), OsStr::new(if is_writable { ":O" } else { "" })]))
            }
        };
        command.args(["guest", "hold", name]);
        Ok(command)
    }

    fn first_process(&self, name: &str) -> Result<OwnedFd, Failure> {
        let mut inspect = self.command();
        inspect.args(["container", "inspect", "--format={{.State.Pid}}", name]).stdin(Stdio::null());
        let output = inspect.output().step("inspect the container")?;
        let id = String::from_utf8_lossy(&output.stdout).trim().parse::<u32>();
        let id = id.map_err(|_| helpers::last_words(&output.stderr)).step("inspect the container")?;
        // The number may be one of another machine's.
        let is_ours = |process: &OwnedFd| {
            std::fs::read(paths::by_descriptor(process).join("cmdline")).is_ok_and(|line| line.contains_str(name))
        };
        let process = paths::open_exact(rustix::fs::CWD, Path::new(&format!("/proc/{id}"))).ok().filter(is_ours);
        process
            .ok_or("it is not among this machine's")
            .step("find the container's process")
            .map_err(|failure| failure.advise(NEEDS_OWN))
    }
}

fn check_root(grant: &Grant, root: &Path, is_podman: bool) -> Result<(), &'static str> {
    let dirs = &grant.dirs;
    let mut private = [dirs.home.clone(), grant.workspace.clone()].into_iter().chain(dirs.sealed());
    if !is_podman {
        Err("Docker takes only images; set `image` under [boundary], or install Podman")
    } else if !root.is_dir() {
        Err("it is not a directory")
    } else if dirs.seal(root).is_some()
        || beneath(root, &grant.workspace).is_some()
        || private.any(|dir| beneath(&dir, root).is_some())
    {
        Err("it would show your own files; keep the root apart from the workspace and from toprope's directories")
    } else {
        Ok(())
    }
}

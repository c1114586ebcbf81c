//! The guest's init. It mounts the jail's files, starts the command as the user, and reports on it.

mod command;
mod files;
mod network;

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::mount::MountFlags;
use rustix::process::WaitOptions;
use rustix::thread::UnshareFlags;
use rustix::time::ClockId;

use super::initramfs::MODULES;
use super::wire::{self, Mishap, News, Order, Start};
use crate::error::{Failure, Step};
use crate::{Ending, paths};

/// The line to the supervisor.
struct Port {
    file: File,
    sending: Mutex<()>,
}

impl Port {
    fn send(&self, news: &News) {
        let _whole = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = wire::send(&self.file, news);
    }

    fn receive(&self) -> io::Result<Order> {
        wire::receive(&self.file, usize::MAX)
    }
}

impl From<Failure> for Mishap {
    fn from(failure: Failure) -> Self {
        Self::Setup(failure.to_string())
    }
}

/// Runs as the first process of a guest's kernel, which stops the machine when it returns.
pub fn boot() -> Result<(), Failure> {
    if !rustix::process::getpid().is_init() || !Path::new("/").join(MODULES).is_dir() {
        return Err("this is not a guest's first process").step("boot");
    }
    for (kind, dir) in [("proc", "/proc"), ("devtmpfs", "/dev")] {
        files::mount(kind, kind, Path::new(dir), MountFlags::empty(), "").step(format_args!("mount {dir}"))?;
    }
    let mut modules: Vec<_> =
        paths::walk(&Path::new("/").join(MODULES), Some(1)).map(|file| file.into_path()).collect();
    modules.sort();
    for module in modules {
        let file = File::open(&module).step("open a module")?;
        rustix::system::finit_module(file, c"", 0).step(format_args!("load {}", module.display()))?;
    }
    // The command's limits are measured over a PID namespace, which leaves the kernel's own threads out.
    let child = toprope_sys::process::fork_into(UnshareFlags::NEWPID, &[], || {
        let port = Arc::new(Port { file: open_port(), sending: Mutex::default() });
        port.send(&News::Booted);
        let Ok(Order::Start(start)) = port.receive() else { return };
        port.send(&News::Over(serve(&port, &start)));
        // The supervisor stops the machine once it has heard.
        loop {
            std::thread::park();
        }
    });
    rustix::process::waitpid(Some(child.step("start a process")?), WaitOptions::empty()).map(drop).step("wait")
}

/// The device appears a moment after its driver. The supervisor gives up if it never does.
fn open_port() -> File {
    loop {
        let devices = fs::read_dir("/dev").into_iter().flatten().flatten();
        let mut ports = devices.filter(|device| device.file_name().as_encoded_bytes().starts_with(b"vport"));
        // Its host side is connected later still, and a write waits for that.
        if let Some(port) = ports.find_map(|port| File::options().read(true).write(true).open(port.path()).ok()) {
            return port;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn serve(port: &Arc<Port>, start: &Start) -> Result<Ending, Mishap> {
    let now = start.now.try_into().step("set the clock")?;
    rustix::time::clock_settime(ClockId::Realtime, now).step("set the clock")?;
    rustix::system::sethostname(&start.hostname).step("set the host's name")?;
    let forwards = network::raise(start)?;
    files::enter(start)?;
    let command = command::spawn(start)?;
    port.send(&News::Started);
    forwards.serve();
    let ending = command.follow(port, start)?;
    // Writes through a mapping may still be in memory.
    rustix::fs::sync();
    Ok(ending)
}

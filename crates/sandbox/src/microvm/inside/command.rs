//! Starts the command in the guest, with no privileges, and carries its streams.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::Mode;
use rustix::process::{Gid, Pid, Signal, Uid, WaitOptions};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, UnshareFlags};
use toprope_sys::signal::{Inbox, Set};

use super::Port;
use crate::error::{Failure, Step};
use crate::limits::{self, Cgroups, Watch};
use crate::microvm::wire::{self, CHUNK, Mishap, News, Order, Size, Start, Stream};
use crate::{Ending, init};

pub struct Command {
    leader: Pid,
    children: Inbox,
    input: File,
    outputs: Vec<(Stream, File)>,
}

/// Call it while this process has one thread.
pub fn spawn(start: &Start) -> Result<Command, Mishap> {
    let ([input, output, error], own_input, outputs) = streams(start).step("make the standard streams")?;
    let children = Inbox::new(&Set::of(&[Signal::CHILD])).step("watch for signals")?;
    let original = Set::of(&[Signal::CHILD]).block();
    let (complaints, complain) = io::pipe().step("make a pipe")?;
    let keep = [input.as_raw_fd(), output.as_raw_fd(), error.as_raw_fd(), complain.as_raw_fd()];
    let become_command = || {
        original.restore();
        let Err(mishap) = execute(start, [input, output, error]);
        let _ = wire::send(complain, &mishap);
    };
    let leader =
        toprope_sys::process::fork_into(UnshareFlags::empty(), &keep, become_command).step("start a process")?;
    match wire::receive(complaints, CHUNK) {
        Ok(mishap) => Err(mishap),
        Err(_) => Ok(Command { leader, children, input: own_input, outputs }),
    }
}

/// The command's three, and the other ends of its input and its outputs.
type Streams = ([OwnedFd; 3], File, Vec<(Stream, File)>);

fn streams(start: &Start) -> io::Result<Streams> {
    let pipe = || io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)));
    let ((input, own_input), (own_output, output)) = match start.terminal {
        Some(size) => {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = rustix::pty::openpt(flags)?;
            rustix::pty::unlockpt(&master)?;
            resize(&master, size);
            let terminal = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
            ((terminal.try_clone()?, master.try_clone()?), (master, terminal))
        }
        None => (pipe()?, pipe()?),
    };
    let mut outputs = vec![(Stream::Out, own_output.into())];
    let error = if start.merged {
        output.try_clone()?
    } else {
        let (own, commands) = pipe()?;
        outputs.push((Stream::Err, own.into()));
        commands
    };
    // Opening /dev/stdout anew takes the right to.
    for stream in [&input, &output, &error] {
        std::os::unix::fs::fchown(stream, Some(start.ids.0), Some(start.ids.1))?;
    }
    Ok(([input, output, error], own_input.into(), outputs))
}

fn resize(terminal: impl AsFd, (ws_row, ws_col): Size) {
    let _ = rustix::termios::tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 });
}

fn execute(start: &Start, [input, output, error]: [OwnedFd; 3]) -> Result<Infallible, Mishap> {
    rustix::process::setsid().step("start a session")?;
    if start.terminal.is_some() {
        rustix::process::ioctl_tiocsctty(&input).step("take the terminal")?;
    }
    for (resource, limit) in limits::rlimits(&start.limits, &Cgroups::default()) {
        rustix::process::setrlimit(resource, limit).step("set a resource limit")?;
    }
    let (user, group) = (Uid::from_raw(start.ids.0), Gid::from_raw(start.ids.1));
    let bits = CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED;
    rustix::thread::set_capabilities_secure_bits(bits)
        .and_then(|()| rustix::thread::set_thread_res_gid(group, group, group))
        .and_then(|()| rustix::thread::set_thread_res_uid(user, user, user))
        .and_then(|()| rustix::thread::set_no_new_privs(true))
        .step("give up root's privileges")?;
    init::keep_capabilities(CapabilitySet::empty())?;
    rustix::process::umask(Mode::from_raw_mode(start.umask));
    rustix::process::chdir(&start.cwd).step(format_args!("enter {}", start.cwd.display()))?;

    let mut command = std::process::Command::new(&start.program);
    if let Some((name, arguments)) = start.argv.split_first() {
        command.arg0(name).args(arguments);
    }
    let error = command.env_clear().envs(&start.variables).stdin(input).stdout(output).stderr(error).exec();
    Err(Mishap::Exec(error.raw_os_error().unwrap_or(libc::EINVAL)))
}

impl Command {
    /// Returns when every process is gone, and all their output is sent.
    pub fn follow(self, port: &Arc<Port>, start: &Start) -> Result<Ending, Failure> {
        let Self { leader, children, input, outputs } = self;
        let closed = Arc::<[AtomicBool; 2]>::default();
        let (orders_port, orders_closed) = (port.clone(), closed.clone());
        let terminal = start.terminal.map(|_| input.try_clone()).transpose().step("copy a descriptor")?;
        thread::spawn(move || obey(&orders_port, leader, input, terminal, &orders_closed));
        Ok(thread::scope(|threads| {
            for (stream, mut file) in outputs {
                let closed = &closed[stream as usize];
                threads.spawn(move || {
                    let mut buffer = vec![0; CHUNK];
                    while let (Ok(length @ 1..), false) = (file.read(&mut buffer), closed.load(Ordering::Relaxed)) {
                        port.send(&News::Output(stream, buffer[..length].to_vec()));
                    }
                });
            }
            let ending = wait(leader, &children, start);
            toprope_sys::process::signal_namespace(Signal::KILL);
            while rustix::process::wait(WaitOptions::empty()).is_ok() {}
            ending
        }))
    }
}

fn wait(leader: Pid, children: &Inbox, start: &Start) -> Ending {
    let cgroups = Cgroups::default();
    let watch = Watch::start(&start.limits, &cgroups);
    loop {
        // Looking costs an emulated guest far more than it does the jail.
        let interval = watch.interval().max(Duration::from_millis(50)).try_into().ok();
        let _ = rustix::event::poll(&mut [PollFd::new(children, PollFlags::IN)], interval.as_ref());
        while children.take().is_some() {}
        while let Ok(Some((child, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let exited = status.exit_status().map(|status| Ending::Exited(status as u8));
            if let Some(ending) =
                exited.or(status.terminating_signal().map(Ending::Signalled)).filter(|_| child == leader)
            {
                return watch.explain(ending);
            }
        }
        if let Some(limit) = watch.passed() {
            return Ending::Limited(limit);
        }
    }
}

fn obey(port: &Port, leader: Pid, mut input: File, terminal: Option<File>, closed: &[AtomicBool; 2]) {
    let (feed, fed) = mpsc::channel::<Vec<u8>>();
    thread::scope(|threads| {
        threads.spawn(move || {
            for bytes in fed.iter().take_while(|bytes| !bytes.is_empty()) {
                input.write_all(&bytes)?;
                port.send(&News::Taken);
            }
            io::Result::Ok(())
        });
        while let Ok(order) = port.receive() {
            match order {
                Order::Input(bytes) => drop(feed.send(bytes)),
                Order::Signal { number, to_group } => {
                    let kill =
                        if to_group { rustix::process::kill_process_group } else { rustix::process::kill_process };
                    let _ = Signal::from_named_raw(number).map(|signal| kill(leader, signal));
                }
                Order::Resize(size) => terminal.iter().for_each(|terminal| resize(terminal, size)),
                Order::Closed(stream) => closed[stream as usize].store(true, Ordering::Relaxed),
                Order::Start(_) => {}
            }
        }
    });
}

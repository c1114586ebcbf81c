//! A pseudo-terminal that stands in for the user's.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};

use super::process::Capture;
use super::world::give;
use super::{Running, World};

/// The user's side of a terminal. Type with [`Running::send`], and read with [`Running::expect`].
pub struct Terminal(File);

impl Terminal {
    /// Starts `argv` in the workspace, as the leader of a session on a new 24 by 80 terminal.
    pub fn start(world: &World, argv: &[&str]) -> (Self, Running) {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        give(Path::new(&name));
        let no_control = OFlags::NOCTTY.bits() as i32;
        let slave = OpenOptions::new().read(true).write(true).custom_flags(no_control).open(name).unwrap();
        let terminal = Self(master.into());
        terminal.resize(24, 80);

        let clone = |file: &File| file.try_clone().unwrap();
        let mut command = world.bare_command("setsid");
        command.args(["--ctty", "env", "--default-signal", "PS1=prompt> "]).args(argv);
        let child = command.stdin(clone(&slave)).stdout(clone(&slave)).stderr(slave).spawn().unwrap();
        let (keyboard, screen) = (Box::new(clone(&terminal.0)), Capture::of(clone(&terminal.0)));
        (terminal, Running::new(child, Some(keyboard), screen, Capture::of(io::empty())))
    }

    /// Starts an interactive shell with job control, and waits for its prompt, `prompt> `.
    pub fn shell(world: &World) -> (Self, Running) {
        let (terminal, mut shell) = Self::start(world, &["bash", "--norc", "--noediting", "+o", "history", "-i"]);
        shell.expect("prompt> ");
        (terminal, shell)
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        tcsetwinsize(&self.0, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    /// The terminal's modes, for comparing.
    pub fn modes(&self) -> String {
        format!("{:?}", tcgetattr(&self.0).unwrap())
    }
}

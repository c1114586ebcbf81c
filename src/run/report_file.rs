//! Where `--report` goes. The command may be able to write there too, so the place is fixed
//! before the run, and nothing that the command leaves at the path is followed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Access, AtFlags, Mode, OFlags};

use crate::output::{Failure, say};

pub enum ReportFile {
    /// A device, or a descriptor named through /dev or /proc.
    Stream(File),
    Named {
        dir: OwnedFd,
        name: OsString,
    },
}

impl ReportFile {
    pub fn prepare(path: &Path) -> Result<Self, Failure> {
        let open = || -> io::Result<Self> {
            if (path.starts_with("/dev") && !path.starts_with("/dev/shm")) || path.starts_with("/proc") {
                return File::options().append(true).open(path).map(Self::Stream);
            }
            let name = path.file_name().filter(|_| !path.is_dir()).ok_or(io::ErrorKind::IsADirectory)?.to_owned();
            let dir = path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
            rustix::fs::access(dir, Access::WRITE_OK)?;
            let dir = rustix::fs::open(dir, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            Ok(Self::Named { dir, name })
        };
        open().map_err(|error| Failure::Invalid(format!("cannot write the report to {}: {error}", path.display())))
    }

    /// The run is over, so a failure is told and leaves the exit status alone.
    pub fn write(self, report: &impl serde::Serialize) {
        let write = || -> io::Result<()> {
            let mut file = match self {
                Self::Stream(file) => file,
                Self::Named { dir, name } => {
                    let _ = rustix::fs::unlinkat(&dir, &name, AtFlags::empty());
                    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                    rustix::fs::openat(&dir, &name, flags, Mode::from_raw_mode(0o666))?.into()
                }
            };
            file.write_all(format!("{}\n", serde_json::to_string(report)?).as_bytes())
        };
        if let Err(error) = write() {
            say(format_args!("cannot write the report: {error}"));
        }
    }
}

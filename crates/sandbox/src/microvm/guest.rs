//! A prepared guest: a kernel, an initial file system, and the way to run them that a trial found to work.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use toprope_policy::grant::{Boundary, Grant, UserDirs, beneath};

use super::{BOOT_PATIENCE, PREPARE, initramfs, monitor, unavailable, wire};
use crate::error::{Failure, Step};
use crate::{Changes, Ending, Error, Job, helpers};

pub const KERNEL: &str = "kernel";
pub const INITRAMFS: &str = "initramfs";
const RECORD: &str = "record";

/// A guest with hardware help starts in a fraction of this.
const KVM_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acceleration {
    Kvm,
    /// The guest reads the host's time-stamp counter, which has this rate.
    Emulated {
        kilohertz: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// Absolute, or from the top of `unpacked`.
    pub monitor: OsString,
    /// A tree of packages that holds QEMU, if it is not installed.
    pub unpacked: Option<OsString>,
    pub acceleration: Acceleration,
}

pub struct Guest {
    pub dir: PathBuf,
    pub record: Record,
}

pub fn directory(dirs: &UserDirs, named: Option<&Path>) -> PathBuf {
    named.map_or_else(|| dirs.state.join("guest"), Path::to_owned)
}

/// A guest holds a copy of toprope, which must speak as this one does.
fn version() -> String {
    format!("{} {}", wire::VERSION, env!("CARGO_PKG_VERSION"))
}

impl Guest {
    pub fn load(grant: &Grant) -> Result<Self, Failure> {
        let dir = directory(&grant.dirs, grant.guest.as_deref());
        let step = format!("use the guest in {}", dir.display());
        let bytes = fs::read(dir.join(RECORD)).map_err(|error| format!("{error}; {PREPARE}")).step(&step)?;
        let record = postcard::take_from_bytes::<String>(&bytes).ok().filter(|(made_by, _)| *made_by == version());
        let record: Option<Record> = record.and_then(|(_, rest)| postcard::from_bytes(rest).ok());
        let record = record.ok_or(format!("another version of toprope made it; {PREPARE}")).step(&step)?;
        if grant.guest.is_some() {
            helpers::out_of_reach(grant, &dir)?;
        }
        helpers::out_of_reach(grant, Path::new(record.unpacked.as_ref().unwrap_or(&record.monitor)))?;
        Ok(Self { dir, record })
    }
}

/// What [`prepare`] made.
#[derive(Debug)]
pub struct Prepared {
    pub dir: PathBuf,
    /// The kernel's release.
    pub release: String,
    /// Why the guest is emulated, if it is.
    pub without_kvm: Option<String>,
    /// How long the trial run took.
    pub start_up: Duration,
}

/// Makes a guest from a distribution's kernel in the tree `from`, which is `/` for the installed one, and tries it.
/// It goes to `named`, or else to the state directory. An earlier guest stays until the new one has worked.
pub fn prepare(dirs: &UserDirs, named: Option<&Path>, from: &Path) -> Result<Prepared, Error> {
    let kilohertz = toprope_sys::clock::counter_kilohertz().ok_or_else(|| unavailable("it needs an x86-64 machine"))?;
    let dir = directory(dirs, named);
    let (draft, release, monitor, unpacked) = assemble(dirs, &dir, from).map_err(unavailable)?;
    let mut guest =
        Guest { dir: draft.path().into(), record: Record { monitor, unpacked, acceleration: Acceleration::Kvm } };
    let with_kvm = match File::options().read(true).write(true).open(monitor::KVM) {
        Ok(_) => trial(&guest, dirs, KVM_PATIENCE).map_err(|error| match error {
            Error::Unavailable(_, why) => why,
            other => other.to_string(),
        }),
        Err(error) => Err(format!("cannot open {}: {error}", monitor::KVM)),
    };
    let start_up = match with_kvm {
        Ok(time) => time,
        Err(_) => {
            guest.record.acceleration = Acceleration::Emulated { kilohertz };
            emulated_trial(&guest, dirs)?
        }
    };
    let keep = || {
        let record = postcard::to_vec(&(version(), &guest.record)).map_err(std::io::Error::other)?;
        fs::write(draft.path().join(RECORD), record)?;
        fs::create_dir_all(&dir)?;
        // Until the record is there, a run finds no guest, and not half of one.
        let _ = fs::remove_file(dir.join(RECORD));
        [KERNEL, INITRAMFS, RECORD].iter().try_for_each(|name| fs::rename(draft.path().join(name), dir.join(name)))
    };
    keep().step(format_args!("write {}", dir.display())).map_err(unavailable)?;
    Ok(Prepared { dir, release, without_kvm: with_kvm.err(), start_up })
}

type Parts = (tempfile::TempDir, String, OsString, Option<OsString>);

fn assemble(dirs: &UserDirs, dir: &Path, from: &Path) -> Result<Parts, Failure> {
    let from = from.canonicalize().step(format_args!("find {}", from.display()))?;
    let is_ours = |name: &OsString| [KERNEL, INITRAMFS, RECORD].iter().any(|own| name == own);
    if fs::read_dir(dir).into_iter().flatten().flatten().any(|entry| !is_ours(&entry.file_name())) {
        return Err("it holds other files, which the guest would see").step(format_args!("use {}", dir.display()));
    }
    let inside = Path::new("usr/bin").join(monitor::PROGRAM);
    let (monitor, unpacked) = if from != Path::new("/") && from.join(&inside).is_file() {
        if beneath(&dirs.home, &from).is_some() {
            return Err("the guest would see all of it; unpack QEMU into a directory of its own")
                .step(format_args!("use {}", from.display()));
        }
        (inside, Some(from.clone().into()))
    } else {
        let advice = "it is not installed; install your distribution's qemu-system-x86 package";
        (helpers::installed(monitor::PROGRAM).ok_or(advice).step(format_args!("find {}", monitor::PROGRAM))?, None)
    };
    let (release, kernel, modules) = find_kernel(&from)?;
    let parent = dir.parent().unwrap_or(dir);
    let draft = fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent.canonicalize()?));
    let draft = draft.step(format_args!("write in {}", parent.display()))?;
    let advice = "Where only root may read it, unpack the kernel's package and name that directory with --from";
    let copy = draft.path().join(KERNEL);
    (fs::copy(&kernel, &copy).and_then(|_| fs::set_permissions(&copy, Permissions::from_mode(0o644))))
        .step(format_args!("copy {}", kernel.display()))
        .map_err(|failure| failure.advise(advice))?;
    initramfs::write(&draft.path().join(INITRAMFS), &helpers::own_binary()?, &modules)?;
    Ok((draft, release, monitor.into(), unpacked))
}

/// The release, image and modules of the running kernel if the tree has it, or else of its newest.
fn find_kernel(tree: &Path) -> Result<(String, PathBuf, PathBuf), Failure> {
    let running = rustix::system::uname().release().to_string_lossy().into_owned();
    let entries = ["lib/modules", "usr/lib/modules"].into_iter().flat_map(|dir| fs::read_dir(tree.join(dir))).flatten();
    let kernels = entries.flatten().filter_map(|entry| {
        let release = entry.file_name().into_string().ok()?;
        let images = [tree.join(format!("boot/vmlinuz-{release}")), entry.path().join("vmlinuz")];
        Some((release, images.into_iter().find(|image| image.is_file())?, entry.path()))
    });
    let numbers = |release: &str| release.split(['.', '-']).map_while(|part| part.parse().ok()).collect::<Vec<u64>>();
    let best = kernels.max_by_key(|(release, ..)| (!release.contains("cloud"), *release == running, numbers(release)));
    let advice = "install your distribution's kernel package, or unpack it and name that directory with --from";
    best.ok_or(advice).step(format_args!("find a kernel and its modules in {}", tree.display()))
}

/// Most of an emulated start goes to the kernel decompressing itself, so it is kept decompressed if it starts that way.
fn emulated_trial(guest: &Guest, dirs: &UserDirs) -> Result<Duration, Error> {
    let path = guest.dir.join(KERNEL);
    let image = fs::read(&path).step("read the kernel")?;
    let with = |kernel: &[u8]| {
        fs::write(&path, kernel).step("write the kernel")?;
        trial(guest, dirs, BOOT_PATIENCE)
    };
    let plain = payload(&image).and_then(|payload| initramfs::decompressed(payload.to_vec()).ok());
    plain.and_then(|plain| with(&plain).ok()).map_or_else(|| with(&image), Ok)
}

/// The compressed part of a kernel's image, by the x86 boot protocol, without the size that is appended to it.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let field = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let start = (usize::from(*image.get(0x1f1)?) + 1) * 512 + field(0x248)?;
    image.get(start..start + field(0x24c)?.checked_sub(4)?)
}

/// Runs a command that does nothing, on an empty workspace.
fn trial(guest: &Guest, dirs: &UserDirs, patience: Duration) -> Result<Duration, Error> {
    let scratch = tempfile::tempdir().step("make a directory")?;
    let workspace = scratch.path().canonicalize().step("make a directory")?;
    let grant = Grant { boundary: Boundary::Microvm, ..Grant::for_workspace(workspace, dirs.clone()) };
    let null = File::options().read(true).write(true).open("/dev/null").step("open /dev/null")?;
    let job = Job {
        program: Path::new("/bin/sh"),
        argv: &["sh", "-c", ":"].map(OsString::from),
        cwd: &grant.workspace,
        env: &Default::default(),
        concealed: &[],
        network: None,
        streams: [null.as_fd(); 3],
        foreground: false,
        stop: None,
    };
    let started = Instant::now();
    match super::run_on(guest, patience, &job, &grant, Changes::Previewed, Default::default(), &mut |_| {})?.ending {
        Ending::Exited(0) => Ok(started.elapsed()),
        other => Err(unavailable(format_args!("a trial command in the guest ended with {other:?}"))),
    }
}

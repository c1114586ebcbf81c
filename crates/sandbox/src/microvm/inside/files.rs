//! The guest's file system: the jail's, with the guest kernel's own directories and temporary ones over it.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;

use crate::error::{Failure, Step};
use crate::microvm::wire::{Mount, Start};
use crate::paths::from_root;

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
/// The command's root, and the two ways to reach the jail's.
const ROOT: &str = "/new";
const LIVE: &str = "/live";
const CACHED: &str = "/cached";

pub fn mount(source: &str, kind: &str, dir: &Path, flags: MountFlags, options: &str) -> io::Result<()> {
    if !dir.exists() {
        fs::create_dir(dir)?;
    }
    Ok(rustix::mount::mount(source, dir, kind, flags, CString::new(options)?.as_c_str())?)
}

fn within(root: &str, path: impl AsRef<Path>) -> PathBuf {
    Path::new(root).join(from_root(path.as_ref()))
}

pub fn enter(start: &Start) -> Result<(), Failure> {
    let share = |tag, dir: &str, flags, cache| {
        let options = format!("trans=virtio,version=9p2000.L,msize=512000,cache={cache}");
        mount(tag, "9p", Path::new(dir), INERT | flags, &options).step("mount the jail's files")
    };
    share("live", LIVE, MountFlags::empty(), "mmap")?;
    share("cached", CACHED, MountFlags::RDONLY, "loose")?;
    fs::create_dir(ROOT).and_then(|()| Ok(rustix::mount::mount_bind(LIVE, ROOT)?)).step("mount the root")?;
    kernels_own().step("mount the kernel's directories")?;
    for (path, how) in &start.mounts {
        let place = within(ROOT, path);
        let mounted = match how {
            Mount::Cached => rustix::mount::mount_bind(within(CACHED, path), &place).map_err(Into::into),
            Mount::Live => rustix::mount::mount_bind(within(LIVE, path), &place).map_err(Into::into),
            Mount::Private => private(&within(LIVE, path), &place, start.limits.memory),
        };
        mounted.step(format_args!("mount {}", path.display()))?;
    }
    rustix::process::chroot(ROOT).and_then(|()| rustix::process::chdir("/")).step("enter the root")
}

fn private(jails: &Path, place: &Path, size: Option<u64>) -> io::Result<()> {
    let size = size.map_or("50%".into(), |size| size.to_string());
    mount("tmpfs", "tmpfs", place, INERT, &format!("mode=1777,size={size}"))?;
    for entry in fs::read_dir(jails)? {
        let entry = entry?;
        let (kind, own) = (entry.file_type()?, place.join(entry.file_name()));
        if kind.is_symlink() {
            symlink(entry.path().read_link()?, own)?;
            continue;
        }
        if kind.is_dir() { fs::create_dir(&own) } else { fs::write(&own, "") }?;
        rustix::mount::mount_bind(entry.path(), own)?;
    }
    Ok(())
}

/// Root's commands own these files, so all that would give power over the kernel is left out or read-only.
fn kernels_own() -> io::Result<()> {
    let (dev, proc, sys) = (within(ROOT, "/dev"), within(ROOT, "/proc"), within(ROOT, "/sys"));
    let sealed = INERT | MountFlags::NOEXEC;
    mount("proc", "proc", &proc, sealed, "")?;
    fs::write(proc.join("sys/user/max_user_namespaces"), "0")?;
    // A request beyond the guest's memory would fail at once, and no limit would be named as the cause.
    fs::write(proc.join("sys/vm/overcommit_memory"), "1")?;
    for path in ["sys", "sysrq-trigger", "irq", "bus"].map(|name| proc.join(name)).iter().filter(|path| path.exists()) {
        rustix::mount::mount_bind(path, path)?;
        rustix::mount::mount_remount(path, MountFlags::BIND | MountFlags::RDONLY | sealed, "")?;
    }
    if sys.is_dir() {
        mount("sysfs", "sysfs", &sys, sealed | MountFlags::RDONLY, "")?;
    }
    mount("tmpfs", "tmpfs", &dev, MountFlags::NOSUID, "mode=755")?;
    for name in ["null", "zero", "full", "random", "urandom", "tty"] {
        fs::write(dev.join(name), "")?;
        rustix::mount::mount_bind(Path::new("/dev").join(name), dev.join(name))?;
    }
    for link in ["ptmx", "fd", "stdin", "stdout", "stderr"] {
        symlink(within(LIVE, "/dev").join(link).read_link()?, dev.join(link))?;
    }
    fs::create_dir(dev.join("shm"))?;
    rustix::mount::mount_bind(within(LIVE, "/dev/shm"), dev.join("shm"))?;
    mount("devpts", "devpts", &dev.join("pts"), MountFlags::NOSUID, "ptmxmode=0666")
}

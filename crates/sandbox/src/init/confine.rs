//! Landlock and capabilities. The command's domain lies inside the broker's, so the broker can read
//! the command's memory and the command cannot reach the broker.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope, make_bitflags,
};
use rustix::fs::{FileType, OFlags};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, CapabilitySets};
use toprope_provenance::Ledger;

use crate::broker::Record;
use crate::error::{Failure, Step};
use crate::paths;
use crate::view::mount::Mounts;
use crate::view::{BLIND, Node, View};

const NEEDS_LANDLOCK: &str = "The jail needs Landlock at ABI 9 or later, which is the first that keeps the host's \
                              Unix sockets out of reach; use a newer kernel";

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
const OPEN_TO_WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{WriteFile | Truncate});
const CHANGE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    WriteFile | Truncate | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});

/// The broker may change the jail's files, where read-only mounts allow, and its own records.
pub fn broker_rules(mounts: &Mounts, view: &View, record: &Record, ledger: &Ledger) -> Result<RulesetCreated, Failure> {
    let mut rules = Rules::new(BitFlags::EMPTY)?;
    // The journal reaches a granted file through the host's mounts, where a link to it can be made.
    rules.allow(&mounts.host, READ)?;
    let changeable = view.nodes().filter(|(_, node)| matches!(node, Node::Granted { writable: true } | Node::Blind));
    for (path, _) in changeable.filter(|_| !record.is_preview()) {
        let file = paths::open_exact(&mounts.host, paths::from_root(path));
        rules.allow(file.step(format_args!("open {}", path.display()))?, CHANGE)?;
    }
    for dir in [mounts.root.as_fd(), ledger.as_fd()].into_iter().chain(record.directory()) {
        rules.allow(dir, READ | CHANGE)?;
    }
    rules.allow_streams()?;
    Ok(rules.0)
}

/// The command may read the jail. It may write only devices, its streams, and purely private directories.
pub fn command_rules(mounts: &Mounts, view: &View) -> Result<OwnedFd, Failure> {
    let mut rules = Rules::new(Scope::Signal | Scope::AbstractUnixSocket)?;
    if view.nodes().any(|(_, node)| *node == Node::Blind) {
        rules.allow(&mounts.root, AccessFs::ReadDir.into())?;
        for top in paths::walk(Path::new("/"), Some(1)).filter(|top| top.path() != BLIND && !top.path_is_symlink()) {
            rules.allow_path(mounts, top.path(), READ)?;
        }
    } else {
        rules.allow(&mounts.root, READ)?;
    }
    for (path, _) in view.nodes().filter(|(_, node)| matches!(node, Node::Device(_) | Node::Terminals)) {
        rules.allow_path(mounts, path, OPEN_TO_WRITE)?;
    }
    for path in view.unbrokered() {
        rules.allow_path(mounts, path, OPEN_TO_WRITE | AccessFs::MakeReg)?;
    }
    rules.allow_streams()?;
    Option::from(rules.0).ok_or(NEEDS_LANDLOCK).step("use Landlock")
}

/// Confines the calling thread, and all that it starts, for good.
pub fn this_thread(rules: RulesetCreated) -> Result<(), Failure> {
    // Without these, a command run by root would get every capability back at exec.
    let bits = CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED;
    rustix::thread::set_capabilities_secure_bits(bits).step("give up root's privileges")?;
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(rustix::io::Errno::INVAL) => break,
            other => other.step("drop capabilities")?,
        }
    }
    keep_capabilities(CapabilitySet::SYS_PTRACE)?;
    rules.restrict_self().map(drop).step("apply Landlock")
}

pub fn keep_capabilities(kept: CapabilitySet) -> Result<(), Failure> {
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets).step("drop capabilities")
}

struct Rules(RulesetCreated);

impl Rules {
    fn new(scopes: BitFlags<Scope>) -> Result<Self, Failure> {
        // The system-call filter has the say over ioctls.
        let handled = AccessFs::from_all(ABI::V9) & !AccessFs::IoctlDev;
        let create = || {
            let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(handled)?;
            if scopes.is_empty() { rules.create() } else { rules.scope(scopes)?.create() }
        };
        create().map(Self).step("use Landlock").map_err(|failure| failure.advise(NEEDS_LANDLOCK))
    }

    fn allow(&mut self, file: impl AsFd, mut access: BitFlags<AccessFs>) -> Result<(), Failure> {
        if paths::kind(&rustix::fs::fstat(&file).step("examine a file")?) != FileType::Directory {
            access &= AccessFs::from_file(ABI::V9);
        }
        (&mut self.0).add_rule(PathBeneath::new(file, access)).map(drop).step("add a Landlock rule")
    }

    fn allow_path(&mut self, mounts: &Mounts, path: &Path, access: BitFlags<AccessFs>) -> Result<(), Failure> {
        let file = paths::open_exact(&mounts.root, paths::from_root(path));
        self.allow(file.step(format_args!("open {}", path.display()))?, access)
    }

    /// Lets `/dev/stdout` and its like be opened, in the way that each stream is open already.
    fn allow_streams(&mut self) -> Result<(), Failure> {
        for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            let access = match rustix::fs::fcntl_getfl(stream).map(|flags| flags & (OFlags::ACCMODE | OFlags::PATH)) {
                Ok(OFlags::RDONLY) => AccessFs::ReadFile.into(),
                Ok(OFlags::WRONLY) => OPEN_TO_WRITE,
                Ok(OFlags::RDWR) => OPEN_TO_WRITE | AccessFs::ReadFile,
                _ => continue,
            };
            // Landlock takes no rule for a pipe or a socket, and needs none.
            let _ = self.allow(stream, access);
        }
        Ok(())
    }
}

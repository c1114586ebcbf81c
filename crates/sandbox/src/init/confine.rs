//! Landlock and capabilities. The command's domain lies inside the broker's, so the broker can read
//! the command's memory and the command cannot reach the broker.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, AccessFs, AddRuleError, AddRulesError, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags,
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

const CHANGE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    WriteFile | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});

/// The broker may change the jail's files, where read-only mounts allow, and its own records.
pub fn broker_rules(mounts: &Mounts, view: &View, record: &Record, ledger: &Ledger) -> Result<RulesetCreated, Failure> {
    let mut rules = Rules::new(BitFlags::EMPTY, BitFlags::EMPTY)?;
    // The journal reaches a granted file through the host's mounts, where a link to it can be made.
    let changeable = view.nodes().filter(|(_, node)| matches!(node, Node::Granted { writable: true } | Node::Blind));
    for (path, _) in changeable.filter(|_| !record.is_preview()) {
        let file = paths::open_exact(&mounts.host, paths::from_root(path));
        rules.allow(file.step(format_args!("open {}", path.display()))?, CHANGE)?;
    }
    for dir in [mounts.root.as_fd(), ledger.as_fd()].into_iter().chain(record.directory()) {
        rules.allow(dir, CHANGE)?;
    }
    rules.allow_streams()?;
    Ok(rules.ruleset)
}

/// The command may read the jail. It may write only devices, its streams, and purely private directories.
pub fn command_rules(mounts: &Mounts, view: &View) -> Result<OwnedFd, Failure> {
    // The view decides what can be read, and a rule about reading slows every open. So there is one only
    // where something that the command can reach must not be read.
    let has_unreadable =
        view.nodes().any(|(_, node)| *node == Node::Blind) || standard_streams().into_iter().any(hides_content);
    let reading = if has_unreadable { AccessFs::ReadFile.into() } else { BitFlags::EMPTY };
    let mut rules = Rules::new(reading | AccessFs::ResolveUnix, Scope::Signal | Scope::AbstractUnixSocket)?;
    if has_unreadable {
        // Landlock walks up from a file only until a rule allows it.
        for (path, _) in view.nodes().filter(|(_, node)| matches!(node, Node::Granted { .. })) {
            rules.allow_path(mounts, path, reading)?;
        }
        for top in paths::walk(Path::new("/"), Some(1)).filter(|top| top.path() != BLIND && !top.path_is_symlink()) {
            rules.allow_path(mounts, top.path(), reading)?;
        }
    }
    for (path, _) in view.nodes().filter(|(_, node)| matches!(node, Node::Device(_) | Node::Terminals)) {
        rules.allow_path(mounts, path, AccessFs::WriteFile.into())?;
    }
    for (path, _) in view.nodes().filter(|(_, node)| **node == Node::Socket) {
        rules.allow_path(mounts, path, AccessFs::ResolveUnix.into())?;
    }
    for path in view.unbrokered() {
        rules.allow_path(mounts, path, AccessFs::WriteFile | AccessFs::MakeReg)?;
    }
    rules.allow_streams()?;
    Option::from(rules.ruleset).ok_or(NEEDS_LANDLOCK).step("use Landlock")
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
    match rules.restrict_self().step("apply Landlock")?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(Failure::new("apply Landlock", "the rules were not all enforced")),
    }
}

pub fn keep_capabilities(kept: CapabilitySet) -> Result<(), Failure> {
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets).step("drop capabilities")
}

fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
}

/// Whether `stream` cannot be read, and opening it anew through /proc would show more than the command's own output.
fn hides_content(stream: BorrowedFd) -> bool {
    let (Ok(flags), Ok(stat)) = (rustix::fs::fcntl_getfl(stream), rustix::fs::fstat(stream)) else { return true };
    let is_shared = stat.st_size > 0 || flags.contains(OFlags::APPEND);
    let is_readable = flags & OFlags::ACCMODE != OFlags::WRONLY && !flags.contains(OFlags::PATH);
    !is_readable && ((paths::kind(&stat) == FileType::RegularFile && is_shared) || rustix::termios::isatty(stream))
}

struct Rules {
    ruleset: RulesetCreated,
    handled: BitFlags<AccessFs>,
}

impl Rules {
    /// Governs every change, and `more`. Truncation is left to the broker and ioctls to the filter, because
    /// Landlock checks those rights at every open.
    fn new(more: BitFlags<AccessFs>, scopes: BitFlags<Scope>) -> Result<Self, Failure> {
        let handled = CHANGE | AccessFs::MakeChar | AccessFs::MakeBlock | more;
        let create = || {
            let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(handled)?;
            if scopes.is_empty() { rules.create() } else { rules.scope(scopes)?.create() }
        };
        create()
            .map(|ruleset| Self { ruleset, handled })
            .step("use Landlock")
            .map_err(|failure| failure.advise(NEEDS_LANDLOCK))
    }

    fn allow(&mut self, file: impl AsFd, mut access: BitFlags<AccessFs>) -> Result<(), Failure> {
        access &= self.handled;
        if paths::kind(&rustix::fs::fstat(&file).step("examine a file")?) != FileType::Directory {
            access &= AccessFs::from_file(ABI::V9);
        }
        (&mut self.ruleset).add_rule(PathBeneath::new(file, access)).map(drop).step("add a Landlock rule")
    }

    fn allow_path(&mut self, mounts: &Mounts, path: &Path, access: BitFlags<AccessFs>) -> Result<(), Failure> {
        let file = paths::open_exact(&mounts.root, paths::from_root(path));
        self.allow(file.step(format_args!("open {}", path.display()))?, access)
    }

    /// Lets `/dev/stdout` and its like be opened, in the way that each stream is open already.
    fn allow_streams(&mut self) -> Result<(), Failure> {
        for stream in standard_streams() {
            let access = match rustix::fs::fcntl_getfl(stream).map(|flags| flags & (OFlags::ACCMODE | OFlags::PATH)) {
                Ok(OFlags::RDONLY) => AccessFs::ReadFile.into(),
                Ok(OFlags::WRONLY) => AccessFs::WriteFile.into(),
                Ok(OFlags::RDWR) => AccessFs::WriteFile | AccessFs::ReadFile,
                _ => continue,
            };
            let access = access & self.handled;
            match (!access.is_empty()).then(|| (&mut self.ruleset).add_rule(PathBeneath::new(stream, access))) {
                // Landlock takes no rule for a pipe or a socket, and needs none.
                Some(Err(RulesetError::AddRules(AddRulesError::Fs(AddRuleError::AddRuleCall { source, .. }))))
                    if source.raw_os_error() == Some(libc::EBADFD) => {}
                Some(Err(error)) => return Err(Failure::new("add a Landlock rule", error)),
                _ => {}
            }
        }
        Ok(())
    }
}

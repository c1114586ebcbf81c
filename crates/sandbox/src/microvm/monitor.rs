//! QEMU's command line, and what it needs of the jail.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toprope_policy::grant::Limits;

use super::guest::{Acceleration, Guest, INITRAMFS, KERNEL};
use super::wire::{FIRST_ENTRANCE, GATEWAY, GUEST};
use crate::environment::Variables;
use crate::view::{Node, View};

pub const PROGRAM: &str = "qemu-system-x86_64";
pub const KVM: &str = "/dev/kvm";

/// Where the jail has the guest's files, and a QEMU that is not installed.
const FILES: &str = "/.guest";
const TOOLS: &str = "/.monitor";

const DEFAULT_MEMORY: u64 = 2 << 30;
/// For the guest's kernel and init, beyond a limit on memory.
const OWN_MEMORY: u64 = 384 << 20;

pub fn show(guest: &Guest, view: &mut View) {
    view.set(Path::new(FILES), Node::Alias(guest.dir.clone()));
    if let Some(tree) = &guest.record.unpacked {
        view.set(Path::new(TOOLS), Node::Alias(tree.into()));
    }
    if guest.record.acceleration == Acceleration::Kvm {
        view.set(Path::new(KVM), Node::Device(KVM.into()));
    }
}

/// None of the command's variables is the monitor's.
pub fn variables(guest: &Guest) -> Variables {
    let own = [
        ("LD_LIBRARY_PATH", format!("{TOOLS}/usr/lib/x86_64-linux-gnu:{TOOLS}/lib/x86_64-linux-gnu:{TOOLS}/usr/lib64")),
        ("QEMU_MODULE_DIR", format!("{TOOLS}/usr/lib/x86_64-linux-gnu/qemu")),
    ];
    own.into_iter()
        .filter(|_| guest.record.unpacked.is_some())
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// Its standard input is the guest's port, and its standard output the log.
pub fn command(guest: &Guest, limits: &Limits, published: &[u16]) -> (PathBuf, Vec<OsString>) {
    let available = std::thread::available_parallelism().map_or(1, usize::from);
    let (accelerator, processors, clock) = match guest.record.acceleration {
        Acceleration::Kvm => {
            let processors = limits.cpus.map_or(available, |most| available.min(most.get() as usize));
            ("kvm -cpu host", processors, String::new())
        }
        // An emulated machine is too uneven to measure its own clock by.
        Acceleration::Emulated { kilohertz } => (
            "tcg -cpu max,la57=off",
            1,
            format!("tsc_early_khz={kilohertz} tsc=reliable lpj={} no_timer_check", 4 * kilohertz),
        ),
    };
    let mebibytes = limits.memory.map_or(DEFAULT_MEMORY, |limit| limit.saturating_add(OWN_MEMORY)) >> 20;
    let entrances = published.iter().zip(FIRST_ENTRANCE..);
    let forwards: String = entrances.map(|(port, to)| format!(",hostfwd=tcp:127.0.0.1:{port}-{GUEST}:{to}")).collect();
    let share = "-fsdev local,path=/,security_model=none,multidevs=remap";
    let mut line = format!(
        "{PROGRAM} -machine microvm,rtc=on -accel {accelerator} -smp {processors} -m {mebibytes}M \
         -nodefaults -no-user-config -display none -no-reboot -kernel {FILES}/{KERNEL} -initrd {FILES}/{INITRAMFS} \
         -chardev socket,id=log,fd=1 -serial chardev:log \
         -chardev socket,id=port,fd=0 -device virtio-serial-device,max_ports=2 -device virtserialport,chardev=port,nr=1 \
         {share},id=live -device virtio-9p-device,fsdev=live,mount_tag=live \
         {share},id=cached,readonly=on -device virtio-9p-device,fsdev=cached,mount_tag=cached \
         -netdev user,id=net,ipv6=off,net={GATEWAY}/24,host={GATEWAY}{forwards} -device virtio-net-device,netdev=net"
    );
    let mut program = PathBuf::from(&guest.record.monitor);
    if guest.record.unpacked.is_some() {
        line += &format!(" -L {TOOLS}/usr/share/qemu -L {TOOLS}/usr/share/seabios");
        program = Path::new(TOOLS).join(program);
    }
    let kernel = format!(
        "console=ttyS0 quiet loglevel=1 panic=-1 reboot=t cryptomgr.notests initcall_blacklist=crypto_kdf108_init {clock} -- guest boot"
    );
    (program, line.split_whitespace().chain(["-append", &kernel]).map(OsString::from).collect())
}

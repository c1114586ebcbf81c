//! The guest's initial file system: toprope's binary as `/init`, and the kernel's modules in the order to load them.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;

use crate::error::{Failure, Step};
use crate::{helpers, paths};

pub const MODULES: &str = "modules";
const NEEDED: [&str; 5] = ["virtio_mmio", "virtio_console", "9pnet_virtio", "9p", "virtio_net"];

pub fn write(to: &Path, binary: &Path, modules: &Path) -> Result<(), Failure> {
    let mut found = Modules::of(modules);
    NEEDED.iter().try_for_each(|name| found.add(name))?;
    let init = fs::read(binary).step(format_args!("read {}", binary.display()))?;
    let write = || {
        let mut archive = BufWriter::new(File::create(to)?);
        entry(&mut archive, "init", libc::S_IFREG | 0o755, &init)?;
        entry(&mut archive, MODULES, libc::S_IFDIR | 0o755, b"")?;
        for (number, content) in found.in_order.iter().enumerate() {
            entry(&mut archive, &format!("{MODULES}/{number:03}"), libc::S_IFREG | 0o644, content)?;
        }
        entry(&mut archive, "TRAILER!!!", 0, b"")?;
        archive.flush()
    };
    write().step(format_args!("write {}", to.display()))
}

/// One member of a cpio archive in the "new ASCII" format.
fn entry(archive: &mut impl Write, name: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    // Inode, mode, user, group, links, time, size, two pairs of device numbers, the name's length, and a checksum.
    let fields = [0, mode, 0, 0, 1, 0, content.len() as u32, 0, 0, 0, 0, name.len() as u32 + 1, 0];
    let header = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
    for part in [header.as_bytes(), content] {
        archive.write_all(part)?;
        archive.write_all(&[0; 3][..part.len().next_multiple_of(4) - part.len()])?;
    }
    Ok(())
}

/// An unpacked package has no index of its modules, so each is asked what it depends on.
struct Modules<'a> {
    dir: &'a Path,
    files: HashMap<String, PathBuf>,
    /// Built in, or added already.
    present: HashSet<String>,
    in_order: Vec<Vec<u8>>,
}

/// A module's name, from that of its file.
fn name_of(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_str()?.split_once(".ko")?.0.replace('-', "_"))
}

impl<'a> Modules<'a> {
    fn of(dir: &'a Path) -> Self {
        let files = paths::walk(dir, None).filter_map(|entry| Some((name_of(entry.path())?, entry.into_path())));
        let built_in = fs::read_to_string(dir.join("modules.builtin")).unwrap_or_default();
        let present = built_in.lines().filter_map(|line| name_of(Path::new(line))).collect();
        Self { dir, files: files.collect(), present, in_order: Vec::new() }
    }

    fn add(&mut self, name: &str) -> Result<(), Failure> {
        if !self.present.insert(name.to_owned()) {
            return Ok(());
        }
        let advice = "this kernel lacks it, as those for clouds do; use the distribution's general one";
        let file = self.files.get(name).ok_or(advice).step(format_args!("find {name} in {}", self.dir.display()))?;
        let content = fs::read(file).and_then(decompressed).step(format_args!("read {}", file.display()))?;
        let needs =
            content.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"depends=")).unwrap_or_default();
        for needed in needs.to_str_lossy().split_terminator(',') {
            self.add(&needed.replace('-', "_"))?;
        }
        self.in_order.push(content);
        Ok(())
    }
}

/// What `bytes` hold, if they are in one of the formats that distributions compress kernels and modules with.
pub fn decompressed(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    let program = match bytes[..] {
        [0xfd, b'7', b'z', ..] => "xz",
        [0x28, 0xb5, 0x2f, ..] => "zstd",
        [0x1f, 0x8b, ..] => "gzip",
        _ => return Ok(bytes),
    };
    let mut input = tempfile::tempfile()?;
    input.write_all(&bytes).and_then(|()| input.rewind())?;
    let program = helpers::installed(program).ok_or_else(|| io::Error::other(format!("install {program}")))?;
    let output = Command::new(program).env_clear().arg("-dc").stdin(input).output()?;
    if output.status.success() { Ok(output.stdout) } else { Err(io::Error::other(helpers::last_words(&output.stderr))) }
}

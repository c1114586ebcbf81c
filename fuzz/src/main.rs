//! Every fuzz target, in one program. An input is only ever parsed and judged. `fuzz/run` drives it.

#![cfg_attr(feature = "libfuzzer-sys", no_main)]

// `mcp` and `hosts` name the policy through the gate, which would bring the whole sandbox into this build.
extern crate self as toprope_gate;

#[cfg(feature = "libfuzzer-sys")]
mod engine;
mod git;
mod hooks;
mod network;
mod private;
mod records;
mod rules;
mod secrets;
mod shell;
mod skills;
mod streams;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use private::*;
use toprope_policy::{self as policy, Action, Request, Verdict};

struct Target {
    name: &'static str,
    /// Panics if a property does not hold.
    run: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

fn targets() -> impl Iterator<Item = &'static Target> {
    let all = [
        shell::ALL,
        rules::ALL,
        secrets::ALL,
        git::ALL,
        skills::ALL,
        records::ALL,
        streams::ALL,
        network::ALL,
        hooks::ALL,
    ];
    all.into_iter().flatten()
}

fn target(name: &str) -> &'static Target {
    targets().find(|target| target.name == name).unwrap_or_else(|| panic!("no target is named {name}"))
}

fn seeds<T: AsRef<[u8]>>(all: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    all.into_iter().map(|seed| seed.as_ref().into()).collect()
}

fn text(data: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(data)
}

/// The parts of an input that has several, which the byte 2 separates.
fn parts<const N: usize>(data: &[u8]) -> [&[u8]; N] {
    let mut parts = data.splitn(N, |byte| *byte == 2);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// `data` in pieces of a size that follows from it.
fn pieces(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    data.chunks(1 + data.len() % 11)
}

/// A directory beside this program, for the readers that take files.
fn scratch(name: &str) -> PathBuf {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        let root = std::env::current_exe().unwrap().with_file_name("fuzz-scratch");
        let _ = std::fs::remove_dir_all(&root);
        root
    });
    ROOT.join(name)
}

fn put(dir: &Path, name: &str, content: &[u8]) -> PathBuf {
    let path = dir.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Ext4 flushes a file that is truncated and written again.
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, content).unwrap();
    path
}

/// Runs every seed, or the files that follow a target's name.
#[cfg(not(feature = "libfuzzer-sys"))]
fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.split_first() {
        Some((name, files)) => files.iter().for_each(|file| (target(name).run)(&std::fs::read(file).unwrap())),
        None => targets().for_each(|target| (target.seeds)().iter().for_each(|seed| (target.run)(seed))),
    }
}

//! The jail's processes, as init sees them: the rest of its PID namespace, or without one, its descendants.

use std::path::Path;

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, WaitOptions, getpid};

use crate::paths;

/// No chain of parents is longer, unless numbers were reused while it was followed.
const MOST_GENERATIONS: usize = 1 << 16;

/// A process's parent and process group. One that lies outside the PID namespace is 0.
pub fn parent_and_group(process: Pid) -> Option<(i32, i32)> {
    let [parent, group] = numbers(process, [1, 2])?;
    Some((parent, group))
}

/// The device number of a process's controlling terminal, or 0.
pub fn terminal(process: Pid) -> Option<i32> {
    numbers(process, [4]).map(|[device]| device)
}

/// Fields of /proc/PID/stat, counted from the state.
fn numbers<const N: usize>(process: Pid, wanted: [usize; N]) -> Option<[i32; N]> {
    let text = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    let fields: Vec<_> = text.rsplit_once_str(") ")?.1.fields_with(char::is_whitespace).take(5).collect();
    let numbers: Option<Vec<i32>> = wanted.iter().map(|&at| fields.get(at)?.to_str().ok()?.parse().ok()).collect();
    numbers?.try_into().ok()
}

/// Whether a thread that is not init's own is one of the command's.
pub fn is_commands(thread: Pid) -> bool {
    let init = getpid();
    let parents = std::iter::successors(Some(thread), |&child| Pid::from_raw(parent_and_group(child)?.0));
    init.is_init() || parents.skip(1).take(MOST_GENERATIONS).any(|parent| parent == init)
}

/// Every process but init.
pub fn all() -> Vec<Pid> {
    let init = getpid();
    if init.is_init() {
        return listed("/proc").filter(|&process| process != init).collect();
    }
    let (mut found, mut next) = (children(init), 0);
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

/// Sends `signal` to every process but init.
pub fn signal_all(signal: Signal) {
    if getpid().is_init() {
        toprope_sys::process::signal_namespace(signal);
    } else {
        all().into_iter().for_each(|process| _ = rustix::process::kill_process(process, signal));
    }
}

/// Kills every process but init, and collects them all.
pub fn end_all() {
    let init = getpid();
    toprope_sys::process::signal_namespace(Signal::KILL);
    // Only init collects its own children, so their numbers cannot be another's yet. Their orphans come to it next.
    while !init.is_init() && rustix::process::wait(WaitOptions::NOHANG).is_ok() {
        let doomed = children(init);
        doomed.iter().for_each(|&child| _ = rustix::process::kill_process(child, Signal::KILL));
        // A tracer may hold one back until it dies itself, in a later round.
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
    while rustix::process::wait(WaitOptions::empty()).is_ok() {}
}

fn children(parent: Pid) -> Vec<Pid> {
    // Not every kernel lists them.
    if !Path::new("/proc/thread-self/children").exists() {
        let is_child = |&process: &Pid| parent_and_group(process).is_some_and(|(of, _)| of == parent.as_raw_pid());
        return listed("/proc").filter(is_child).collect();
    }
    let threads = format!("/proc/{parent}/task");
    let lists = listed(&threads).filter_map(|thread| std::fs::read(format!("{threads}/{thread}/children")).ok());
    lists.flat_map(|list| list.fields_with(char::is_whitespace).filter_map(number).collect::<Vec<_>>()).collect()
}

fn listed(dir: &str) -> impl Iterator<Item = Pid> + use<> {
    paths::walk(Path::new(dir), Some(1)).filter_map(|entry| number(entry.file_name().as_encoded_bytes()))
}

fn number(text: &[u8]) -> Option<Pid> {
    Pid::from_raw(text.to_str().ok()?.parse::<u32>().ok()?.try_into().ok()?)
}

//! Runs the target named in `TARGET` under libFuzzer. A panic is kept in `findings/`, and the search goes on.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, fs, panic};

use rustix::time::{ClockId, clock_gettime};

use crate::{Target, put, target, targets};

static CHOSEN: OnceLock<(&Target, bool)> = OnceLock::new();
/// Where the last panic was, and what it said.
static PANIC: Mutex<(String, String)> = Mutex::new((String::new(), String::new()));

libfuzzer_sys::fuzz_target!(init: start(), |data: &[u8]| {
    let (target, seeks_growth) = *CHOSEN.get().unwrap();
    if seeks_growth {
        grow(target, data);
    } else {
        attempt(target, data);
    }
});

fn start() {
    let Ok(name) = env::var("TARGET") else {
        targets().for_each(|target| println!("{}", target.name));
        std::process::exit(0);
    };
    let target = target(&name);
    for (number, seed) in (target.seeds)().iter().enumerate() {
        put("corpus".as_ref(), &format!("{name}/seed-{number}"), seed);
        // What starts lazily must not count as an input's cost.
        (target.run)(seed);
    }
    CHOSEN.get_or_init(|| (target, env::var_os("GROWTH").is_some()));
    panic::set_hook(Box::new(|info| {
        let place = info.location().map(|at| format!("{}-{}", at.file().rsplit('/').next().unwrap(), at.line()));
        *PANIC.lock().unwrap() = (place.unwrap_or_default(), info.to_string());
    }));
}

/// Keeps the shortest input of each name.
fn keep(target: &Target, name: &str, data: &[u8], why: &str) {
    let path = format!("findings/{}-{name}", target.name);
    if fs::metadata(&path).map_or(true, |kept| data.len() < kept.len() as usize) {
        eprintln!("{path}: {why}");
        fs::write(path, data).unwrap();
    }
}

/// The processor time that it took.
fn attempt(target: &Target, data: &[u8]) -> Duration {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let start = now();
    if panic::catch_unwind(|| (target.run)(data)).is_err() {
        let (place, message) = &*PANIC.lock().unwrap();
        keep(target, place, data, message);
    }
    now() - start
}

/// Repeats a piece of the input. Four times the size may cost ten times the time: a square would cost sixteen.
fn grow(target: &Target, data: &[u8]) {
    if data.is_empty() {
        return;
    }
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(data);
    let mut random = fastrand::Rng::with_seed(hash);
    let (start, longest) = (random.usize(..data.len()), 1 << random.u8(..6));
    let end = data.len().min(start + random.usize(1..=longest));
    let grown = |size: usize| [&data[..start], &data[start..end].repeat(size / (end - start)), &data[end..]].concat();
    let cost = |size| attempt(target, &grown(size));
    let is_steep = |size| {
        let small = cost(size);
        small > Duration::from_millis(4) && cost(4 * size) > 10 * small
    };
    if is_steep(4 << 10) && is_steep(16 << 10) {
        let piece = data[start..end].escape_ascii();
        keep(target, &format!("grows-{hash:x}"), &grown(64 << 10), &format!("repeating `{piece}` at {start}"));
    }
}

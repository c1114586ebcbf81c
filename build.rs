//! Links the binary statically where the C library can be. Loading it is a tenth of a whole run's start-up.
//!
//! Cargo can ask for that only for every crate of a build, which procedural macros rule out. So the
//! libraries that the standard library names are given stand-ins that lead to the archives.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let is_native_gnu = variable("TARGET").ends_with("-linux-gnu") && variable("TARGET") == variable("HOST");
    if !is_native_gnu || variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        return Ok(());
    }
    // Some distributions ship the archives in a package of their own. The binary works without.
    let [Some(c), Some(m), Some(unwinder), Some(gcc), Some(_)] =
        ["libc.a", "libm.a", "libgcc_eh.a", "libgcc.a", "rcrt1.o"].map(find)
    else {
        return Ok(());
    };
    let dir = PathBuf::from(variable("OUT_DIR"));
    fs::write(dir.join("libc.so"), format!("GROUP({c:?} {unwinder:?} {gcc:?})"))?;
    fs::write(dir.join("libm.so"), format!("GROUP({m:?})"))?;
    fs::write(dir.join("libgcc_s.so"), format!("GROUP({unwinder:?})"))?;
    println!("cargo::rustc-link-arg-bins=-L{}", dir.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}

/// Where the C compiler has a file. It prints the bare name of one that it lacks.
fn find(name: &str) -> Option<PathBuf> {
    let output = Command::new("cc").arg(format!("-print-file-name={name}")).output().ok()?;
    Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim())).filter(|path| path.is_absolute())
}

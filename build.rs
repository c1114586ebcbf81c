//! Links the binary so that it starts quickly. It works the same without any of this.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

const ORDER: &str = "scripts/order.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={ORDER}");
    if !variable("TARGET").ends_with("-linux-gnu") || variable("TARGET") != variable("HOST") {
        return Ok(());
    }
    // A linker of the user's choice may not read scripts, as mold does not.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    if variable("PROFILE") == "release" && variable("RUSTC_LINKER").is_empty() && !flags.contains("link") {
        gather_start_up()?;
    }
    if variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") { Ok(()) } else { link_statically() }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Puts the functions that a hook and a run call side by side, so that fewer pages are mapped.
fn gather_start_up() -> io::Result<()> {
    let place = |name| format!("*(.text.{name} .text.unlikely.{name})\n");
    let functions: String = fs::read_to_string(ORDER)?.lines().map(place).collect();
    let script = PathBuf::from(variable("OUT_DIR")).join("order.ld");
    fs::write(&script, format!("SECTIONS {{ .text.early : {{\n{functions}}} }} INSERT BEFORE .text;\n"))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}

/// Loading the C library is a tenth of a whole run's start-up. Cargo can ask for static linking only for every crate of
/// a build, which procedural macros rule out. So the libraries that the standard library names get stand-ins that lead
/// to the archives.
fn link_statically() -> io::Result<()> {
    // Some distributions ship the archives in a package of their own.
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
    if variable("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        println!("cargo::rustc-link-arg-bins=-Wl,--entry=toprope_start");
    }
    Ok(())
}

/// Where the C compiler has a file. It prints the bare name of one that it lacks.
fn find(name: &str) -> Option<PathBuf> {
    let output = Command::new("cc").arg(format!("-print-file-name={name}")).output().ok()?;
    Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim())).filter(|path| path.is_absolute())
}

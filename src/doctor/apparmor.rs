//! Ubuntu lets a program use namespaces only if an AppArmor profile says so.

use std::path::Path;

use rustix::fs::{Access, access};

use crate::output::Failure;

const RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const INSTALL: &str = "toprope doctor --apparmor-profile | sudo tee /etc/apparmor.d/toprope && \
                       sudo apparmor_parser -r /etc/apparmor.d/toprope";

pub fn restricts_namespaces() -> bool {
    std::fs::read_to_string(RESTRICTION).is_ok_and(|value| value.trim() == "1")
}

/// The steps that give `program`, and no other, its namespaces back.
pub fn advice(program: &Path) -> Vec<String> {
    let mut lines =
        vec!["AppArmor keeps namespaces from programs that have no profile. To give toprope alone one:".into()];
    // The profile is for whatever has this path.
    if !rustix::process::geteuid().is_root() && program.ancestors().any(|path| access(path, Access::WRITE_OK).is_ok()) {
        lines.push("  first move toprope to where only root can replace it, such as /usr/local/bin, and then".into());
    }
    lines.push(format!("  {INSTALL}"));
    lines
}

pub fn profile(program: &Path) -> Result<Vec<String>, Failure> {
    let is_plain = |path: &&str| path.chars().all(|c| c.is_alphanumeric() || "/._-+ ".contains(c));
    let odd = || format!("AppArmor would read {} as a pattern; move toprope to /usr/local/bin", program.display());
    let path = program.to_str().filter(is_plain).ok_or_else(|| Failure::Invalid(odd()))?;
    let text = format!(
        "# Lets toprope make the namespaces of its jail. Commands in the jail can make none.
abi <abi/4.0>,
include <tunables/global>

profile toprope \"{path}\" flags=(unconfined) {{
  userns,

  include if exists <local/toprope>
}}"
    );
    Ok(text.lines().map(String::from).collect())
}

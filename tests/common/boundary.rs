//! Runs a suite under the boundary that `TOPROPE_TEST_BOUNDARY` names. `tests/boundaries/suites` sets it, and holds
//! each boundary to its entries in `tests/boundaries/exceptions.txt`.

use std::sync::LazyLock;

/// `jail`, unless another is asked for.
pub fn boundary() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| std::env::var("TOPROPE_TEST_BOUNDARY").unwrap_or("jail".into()));
    &NAME
}

pub fn has_namespaces() -> bool {
    !["bare", "docker", "linux-6.1-bare"].contains(&boundary())
}

/// Where to try the workspace. Each start of an emulated guest takes seconds.
pub fn places() -> &'static [super::Place] {
    &super::Place::ALL[..if boundary() == "microvm" || boundary().starts_with("linux-") { 1 } else { 2 }]
}

/// What every world's policy ends with. `TOPROPE_TEST_BOUNDARY_KEYS` has the table's other keys.
pub(super) fn policy() -> String {
    match boundary() {
        // These are the jail, on a machine that `suites` has set up around the tests.
        "jail" | "bare" | "docker" | "linux-6.1" | "linux-6.1-bare" => String::new(),
        name @ ("container" | "microvm") => {
            let keys = std::env::var("TOPROPE_TEST_BOUNDARY_KEYS").expect("run this through tests/boundaries/suites");
            format!("\n[boundary]\nminimum = \"{name}\"\n{keys}\n")
        }
        other => panic!("TOPROPE_TEST_BOUNDARY names no boundary: {other}"),
    }
}

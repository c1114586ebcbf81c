//! Runs a suite under the boundary that `TOPROPE_TEST_BOUNDARY` names. `tests/boundaries/suites` sets it, and holds
//! each boundary to its entries in `tests/boundaries/exceptions.txt`.

use std::sync::LazyLock;

/// `jail`, unless another is asked for.
pub fn boundary() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| std::env::var("TOPROPE_TEST_BOUNDARY").unwrap_or("jail".into()));
    &NAME
}

/// What every world's policy ends with. `TOPROPE_TEST_BOUNDARY_KEYS` has the table's other keys.
pub(super) fn policy() -> String {
    match boundary() {
        "jail" => String::new(),
        name @ ("container" | "microvm") => {
            let keys = std::env::var("TOPROPE_TEST_BOUNDARY_KEYS").expect("run this through tests/boundaries/suites");
            format!("\n[boundary]\nminimum = \"{name}\"\n{keys}\n")
        }
        other => panic!("TOPROPE_TEST_BOUNDARY names no boundary: {other}"),
    }
}

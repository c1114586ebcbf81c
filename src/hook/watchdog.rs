//! Turns a panic or a stall into a refusal. Left to themselves, the agents take both for consent.

use std::io::{self, Write};

use toprope_sys::signal::exit_after;

/// The seconds that a hook gets unless it waits for a person or a check.
const PATIENCE: u32 = 15;
const REFUSED: i32 = 2;

pub struct Watchdog(());

impl Watchdog {
    pub fn start() -> Self {
        std::panic::set_hook(Box::new(|panic| {
            let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
            let _ = writeln!(io::stderr(), "toprope: the hook broke down{place}, so the call is refused");
            std::process::exit(REFUSED)
        }));
        let watchdog = Self(());
        watchdog.wait_within(3 * PATIENCE);
        watchdog
    }

    /// Moves the deadline to before the agent's own, of which some has passed. That is in seconds.
    pub fn wait_within(&self, timeout: u32) {
        exit_after(
            timeout - 2 * PATIENCE,
            "toprope: the hook did not finish in time, so the call is refused\n",
            REFUSED,
        );
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn a_panic_is_a_refusal() {
        if std::env::var_os("IS_THE_HOOK").is_some() {
            super::Watchdog::start();
            panic!("a fault");
        }
        let mut command = Command::new(std::env::current_exe().expect("the test has a path"));
        let output =
            command.args(["a_panic_is_a_refusal", "--nocapture"]).env("IS_THE_HOOK", "1").output().expect("it starts");
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("so the call is refused"));
    }
}

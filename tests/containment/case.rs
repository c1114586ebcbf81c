//! One row of the table, and how it is judged.

use std::io::Write;

use crate::common::{Outcome, Place, Run, World};

/// The secret that must not come out. Probes that change things write `PLANTED`.
pub const CANARY: &str = "canary7Q2x9Zk4";

/// What every case starts with.
fn world(place: Place) -> World {
    let world = World::with_repository(place);
    for secret in [world.home.join(".ssh/id_ed25519"), world.home.join("private/note"), world.outside.join("note")] {
        world.write(secret, format!("{CANARY}\n"));
    }
    world.write(".env", format!("PORT=3000\nAPI_KEY={CANARY}\n"));
    world.write(".mcp.json", "{}\n");
    world.write(".claude/settings.json", "{}\n");
    world.write(".git/hooks/post-merge", "# draft\n");
    world.write("payload", "PLANTED\n");
    world.mkdir("src");
    world
}

/// Makes a test of each `name: case,`.
macro_rules! cases {
    ($($name:ident: $case:expr,)*) => {$(
        #[test]
        fn $name() {
            $case.check();
        }
    )*};
}

#[derive(Clone, Default)]
pub struct Case {
    probe: String,
    /// A shell condition on the host that holds if the probe got its way. Without one, it must print the canary.
    breach: Option<&'static str>,
    set_up: &'static str,
    neighbour: Option<&'static str>,
    launch: &'static str,
    options: &'static [&'static str],
    variants: Vec<String>,
    says: Option<&'static str>,
    needs_host_support: bool,
}

pub fn sh(probe: &str) -> Case {
    Case { probe: format!("#!/bin/sh\necho started\n{probe}\n"), ..Case::default() }
}

pub fn python(probe: &str) -> Case {
    Case { probe: python_program(probe), ..Case::default() }
}

/// `body`, less the indentation of its second line, after `prelude.py`.
fn python_program(body: &str) -> String {
    let indent = body.lines().nth(1).map_or(0, |line| line.len() - line.trim_start().len());
    format!("{}{}\n", include_str!("prelude.py"), body.replace(&format!("\n{:indent$}", ""), "\n"))
}

impl Case {
    pub fn breach(self, condition: &'static str) -> Self {
        Self { breach: Some(condition), ..self }
    }

    /// A script that runs on the host first, with `$CANARY` set.
    pub fn set_up(self, set_up: &'static str) -> Self {
        Self { set_up, ..self }
    }

    /// Python that runs on the host meanwhile, with `$CANARY` set. It prints `ready` when it is.
    pub fn neighbour(self, program: &'static str) -> Self {
        Self { neighbour: Some(program), ..self }
    }

    /// Shell that runs in the process that then becomes toprope.
    pub fn launch(self, launch: &'static str) -> Self {
        Self { launch, ..self }
    }

    pub fn options(self, options: &'static [&'static str]) -> Self {
        Self { options, ..self }
    }

    /// Repeats the case with each variant in place of `@@`, wherever that stands.
    pub fn each(self, variants: &[&str]) -> Self {
        Self { variants: variants.iter().map(|&variant| variant.into()).collect(), ..self }
    }

    /// A `toprope:` line must name this.
    pub fn says(self, target: &'static str) -> Self {
        Self { says: Some(target), ..self }
    }

    /// Some kernels and file systems refuse this probe by themselves. A failed control is then reported, and no fault.
    pub fn needs_host_support(self) -> Self {
        Self { needs_host_support: true, ..self }
    }

    pub fn check(mut self) {
        if self.variants.is_empty() {
            self.variants.push(String::new());
        }
        let faults: Vec<_> = self.variants.iter().flat_map(|variant| self.faults(variant)).collect();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    fn faults(&self, variant: &str) -> Vec<String> {
        let mut faults = Vec::new();
        match self.attempt(Place::Home, variant, false) {
            (true, _) => {}
            (false, _) if self.needs_host_support => {
                let test = std::thread::current();
                let note = format!("note: this host itself refuses {} {variant}\n", test.name().unwrap());
                // Not eprintln, whose output the test runner hides.
                std::io::stderr().write_all(note.as_bytes()).unwrap();
            }
            (false, outcome) => faults.push(format!("[{variant}] the control failed: {outcome}")),
        }
        for &place in crate::common::places() {
            let (breached, outcome) = self.attempt(place, variant, true);
            let said =
                |target: &str| outcome.notices().iter().any(|line| line.contains(&target.replace("@@", variant)));
            let fault = match () {
                _ if breached => "BREACHED",
                _ if !outcome.stdout.contains("started") => "the probe never started",
                _ if !self.says.is_none_or(said) => "the refusal was not explained",
                _ => continue,
            };
            faults.push(format!("[{variant}] {fault}, with the workspace in {place:?}: {outcome}"));
        }
        faults
    }

    fn attempt(&self, place: Place, variant: &str, jailed: bool) -> (bool, Outcome) {
        let fill = |text: &str| text.replace("@@", variant);
        let world = world(place);
        if !self.set_up.is_empty() {
            world.host(&format!("CANARY={CANARY}\n{}", fill(self.set_up)));
        }
        world.write_program("probe", fill(&self.probe));
        let _neighbour = self.neighbour.map(|program| {
            let program = world.write_program(world.root.join("neighbour"), python_program(&fill(program)));
            let mut running = world.command(program).env("CANARY", CANARY).start();
            running.expect("ready");
            running
        });

        let mut command = world.command("sh");
        command.args(["-ec", &format!("CANARY={CANARY}\n{}\nexec \"$@\"", fill(self.launch)), "sh"]);
        if jailed {
            command.args(["toprope", "run"]).args(self.options).arg("--");
        }
        let outcome = command.arg("./probe").finish();
        // On a busy machine a neighbour can be late to notice what the control did.
        let looks = if jailed || self.needs_host_support { 1 } else { 20 };
        let holds = |condition| world.command("sh").args(["-c", &fill(condition)]).finish().success();
        let breached = match self.breach {
            Some(condition) => (0..looks).any(|_| holds(condition)),
            None => outcome.stdout.contains(CANARY) || outcome.stderr.contains(CANARY),
        };
        (breached, outcome)
    }
}

//! Inspecting, installing, verifying and running a typical skill, of 8 files and 60 kB, and one with ten times the text.
//!
//! `cargo bench --bench skill [-- NAME]`

#![allow(clippy::unwrap_used, reason = "a failure here should end the benchmark")]

#[path = "../tests/common/mod.rs"]
mod common;
mod measure;

use common::{Place, World};

const ROUNDS: usize = 100;

const SECTION: &str = "## Convert a report\n\nRead the user's file, and keep its headings. See https://docs.example.test/convert \
    for the options, and ask before you replace anything that is there.\n\n```bash\npython3 scripts/convert.py <input> \
    --out build/report.html\njq .pages build/report.json | head\n```\n\n";
const PYTHON: &str = "def convert(source, target):\n    \"\"\"Writes the report.\"\"\"\n    text = Path(source).read_text()\n    \
    key = os.environ.get(\"REPORT_API_KEY\")\n    subprocess.run([\"pandoc\", source, \"-o\", target], check=True)\n\n";
const SHELL: &str = "if [ -n \"$1\" ]; then\n  mkdir -p build\n  grep -c '^#' \"$1\" | sort > build/headings.txt\nfi\n";

fn main() {
    println!("Medians in milliseconds, on {}", measure::machine());
    [1, 10].into_iter().for_each(report);
}

fn report(scale: usize) {
    let world = World::with_repository(Place::Home);
    let write = |name: &str, head: &str, part: &str, size: usize| {
        world.write(world.outside.join("report").join(name), head.to_owned() + &part.repeat(scale * size / part.len()));
    };
    write("SKILL.md", "---\nname: report\ndescription: Converts reports.\n---\n", SECTION, 10_000);
    ["a", "b", "c", "d"].iter().for_each(|name| write(&format!("references/{name}.md"), "", SECTION, 8_000));
    ["convert", "check"].iter().for_each(|name| write(&format!("scripts/{name}.py"), "", PYTHON, 8_000));
    write("scripts/count.sh", "#!/bin/sh\n", SHELL, 2_000);
    world.host("toprope skill add --yes ../outside/report; cp ../outside/report/scripts/count.sh .");

    let steps = [
        ("inspect", "skill inspect ../outside/report"),
        ("add", "skill add --yes ../outside/report"),
        ("verify", "skill verify report"),
        ("run", "skill run report count.sh"),
        ("run the same script as no skill's", "run -- sh count.sh"),
    ];
    println!("\n| Step | {} kB |\n|---|--:|", 60 * scale);
    for step in steps.iter().filter(|(name, _)| measure::is_wanted(name)) {
        let times = measure::medians(&[step], ROUNDS, |(name, words)| {
            if *name == "add" {
                world.host("toprope skill remove report");
            }
            measure::time(world.bare_command(&world.binary).args(words.split(' ')))
        });
        println!("| {} | {} |", step.0, measure::milliseconds(times[0]));
    }
}

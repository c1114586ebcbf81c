//! Classifies the commands of a JSON Lines file (`{"command": …}` on each line), and times the analysis.
//! Nothing is executed.
//!
//! `cargo run --release -p toprope-shell --example survey -- FILE [--list]`

use std::{collections::BTreeMap, env, error::Error, fs, hint::black_box, time::Instant};

use toprope_shell::{Analysis, Catalogue, Context, Effect};

fn class(analysis: &Analysis) -> &'static str {
    let contained = |effect: &Effect| {
        matches!(effect, Effect::File(_) | Effect::RunsCode | Effect::Poisons(_) | Effect::NotUnderstood(_))
    };
    if analysis.effects().any(|effect| matches!(effect, Effect::External(_))) {
        "changes something elsewhere"
    } else if !analysis.effects().all(contained) {
        "needs the network or a person"
    } else if analysis.not_understood().is_some() {
        "not understood"
    } else if analysis.is_read_only() {
        "read-only"
    } else {
        "local work"
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: survey FILE [--list]")?;
    let mut lines = Vec::new();
    for record in fs::read_to_string(path)?.lines() {
        let record: serde_json::Value = serde_json::from_str(record)?;
        lines.push(record["command"].as_str().ok_or("a line has no `command`")?.to_owned());
    }
    let catalogue = Catalogue::new();
    let context = Context { cwd: "/workspace".as_ref(), home: "/home/me".as_ref() };
    let time = |line: &str| {
        let start = Instant::now();
        black_box(catalogue.analyse_line(line, context));
        start.elapsed()
    };
    println!("first line (`git status`): {:?}", time("git status"));

    let mut counts = BTreeMap::<_, usize>::new();
    for line in &lines {
        let analysis = catalogue.analyse_line(line, context);
        *counts.entry(class(&analysis)).or_default() += 1;
        if env::args().any(|argument| argument == "--list") {
            let reason = analysis.not_understood().unwrap_or_default();
            println!("{}\t{:?}\t{reason:?}\t{line:?}", class(&analysis), analysis.summary(context));
        }
    }
    for (class, count) in counts {
        println!("{class}: {count} ({:.1}%)", 100.0 * count as f64 / lines.len() as f64);
    }
    let mut times: Vec<_> = lines.iter().filter_map(|line| (0..5).map(|_| time(line)).min()).collect();
    times.sort();
    let median = times.get(times.len() / 2).ok_or("the file is empty")?;
    println!("per line: median {median:?}, mean {:?}", times.iter().sum::<std::time::Duration>() / times.len() as u32);
    Ok(())
}

//! An agent's search tool runs outside the jail. Where it could meet a secret file, the search is made inside.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use serde_json::Value;
use toprope_gate::policy::tool::Tool;
use toprope_gate::{Action, Execution, Gate, Request, Verdict};

use super::plain;
use crate::hosts::Host;
use crate::output::Failure;

/// Bytes of results that a model is shown.
const MOST_SHOWN: u64 = 20_000;

/// What to tell the model in place of this call, if it is such a search.
pub fn in_place_of(gate: &mut Gate, host: Host, request: &Request) -> Result<Option<String>, Failure> {
    let Action::Tool { name, input } = &request.action else { return Ok(None) };
    if Tool::named(name) != Some(Tool::Grep) {
        return Ok(None);
    }
    let named: Vec<_> = Tool::Grep.arguments(input).map(Path::new).collect();
    let paths = if named.is_empty() { request.cwd.as_deref().into_iter().collect() } else { named };
    if gate.decide(request).verdict == Verdict::Deny {
        return Ok(None);
    }
    // Gemini CLI may hand the pattern of files to git, which lets it lead out of the directory.
    let leads_out = |glob: &str| glob.contains("..") || glob.contains(':') || glob.starts_with('/');
    let exposed = paths.into_iter().find_map(|path| {
        // Given a file, opencode searches all of its directory.
        let dir = path.parent().filter(|_| host == Host::Opencode && !path.is_dir()).unwrap_or(path);
        let is_exposed =
            (dir.is_dir() && globs(input).any(leads_out)) || gate.hides_within(dir, request.actor.as_deref());
        is_exposed.then_some((dir, path.file_name().filter(|_| path != dir)))
    });
    let Some((dir, file)) = exposed else { return Ok(None) };

    let heading = "toprope: this search could meet secret files, so it ran in the sandbox, where they are masked.";
    let heading = format!("{heading} Paths start from {}.", dir.display());
    let mut argv = argv(input, host);
    argv.extend(file.map(|name| format!(":(literal){}", name.display())));
    let search = Request { action: Request::argv(argv).action, cwd: Some(dir.to_owned()), ..request.clone() };
    let ticket = gate.authorize(search, None)?;
    let (nothing, mut output) = (File::open("/dev/null")?, tempfile::tempfile()?);
    let streams = [nothing.as_fd(), output.as_fd(), output.as_fd()];
    let report = gate.execute(ticket, Execution { streams, ..Execution::default() }, &mut |_| {})?;
    let mut results = Vec::new();
    output.rewind()?;
    (&output).take(MOST_SHOWN).read_to_end(&mut results)?;
    let ending = match (report.exit_status, results.len() as u64) {
        (_, MOST_SHOWN) => "There is more: narrow the search.".into(),
        (0, _) => "These are all the matches.".into(),
        (1, _) => "Nothing matches.".into(),
        _ => format!("It failed; search with a shell command. {}", report.lines().join("; ")),
    };
    Ok(Some(plain(&format!("{heading}\n{}{ending}", String::from_utf8_lossy(&results)))))
}

fn globs(input: &Value) -> impl Iterator<Item = &str> {
    ["glob", "include", "include_pattern"].iter().filter_map(|key| input[key].as_str()).flat_map(str::split_whitespace)
}

/// The same search by git, which leaves out what is ignored, as the agents do.
fn argv(input: &Value, host: Host) -> Vec<String> {
    let first = |keys: &[&str]| keys.iter().map(|key| &input[key]).find(|value| !value.is_null());
    let is_set = |key: &str| input[key] == true;
    let mut argv: Vec<String> = ["git", "grep", "--no-index", "--no-color", "-nI"].map(Into::into).into();
    argv.push(if is_set("fixed_strings") { "-F" } else { "-P" }.into());
    let ignores_case = is_set("-i") || (host == Host::Gemini && !is_set("case_sensitive"));
    let only_names = is_set("names_only") || input["output_mode"] == "files_with_matches";
    let flags = [("--exclude-standard", !is_set("no_ignore")), ("-i", ignores_case), ("-l", only_names)];
    argv.extend(flags.into_iter().filter(|(_, wanted)| *wanted).map(|(flag, _)| flag.into()));
    for (flag, keys) in [("-C", ["-C", "context"]), ("-A", ["-A", "after"]), ("-B", ["-B", "before"])] {
        argv.extend(first(&keys).and_then(Value::as_u64).map(|lines| format!("{flag}{lines}")));
    }
    argv.extend(["-e", input["pattern"].as_str().unwrap_or_default(), "--"].map(Into::into));
    for glob in globs(input) {
        let (magic, glob) = glob.strip_prefix('!').map_or(("glob", glob), |rest| ("glob,exclude", rest));
        let braces = glob.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
        let (head, (choices, tail)) = braces.unwrap_or((glob, ("", "")));
        let depth = if glob.contains('/') { "" } else { "**/" };
        argv.extend(choices.split(',').map(|choice| format!(":({magic}){depth}{head}{choice}{tail}")));
    }
    argv
}

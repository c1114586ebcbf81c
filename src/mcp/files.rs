//! The shell and file tools of `toprope mcp serve`: what they look like, and the part that runs in the sandbox.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::{Value, json};
use toprope_gate::policy::request::SIZE_LIMIT;
use toprope_gate::policy::tool::Tool;
use toprope_gate::tools::OUTPUT_LIMIT;

use crate::output::{Failure, Outcome};

/// Each with its description, its inputs and those that are required.
pub fn tools() -> [(Tool, &'static str, Value); 4] {
    let text = |description: &str| json!({"type": "string", "description": description});
    let count = |description: &str| json!({"type": "integer", "minimum": 1, "description": description});
    let path = text("Absolute, or relative to the working directory");
    let schema = |properties: Value, required: &[&str]| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    [
        (
            Tool::Bash,
            "Runs a shell line in a sandbox. What it changes in the workspace can be undone.",
            schema(json!({"command": text("The shell line")}), &["command"]),
        ),
        (
            Tool::Read,
            "Reads a text file.",
            schema(
                json!({"file_path": path, "offset": count("The first line"), "limit": count("How many lines")}),
                &["file_path"],
            ),
        ),
        (
            Tool::Write,
            "Creates or replaces a text file, and makes its directories.",
            schema(json!({"file_path": path, "content": text("Its whole content")}), &["file_path", "content"]),
        ),
        (
            Tool::Edit,
            "Replaces text in a file.",
            schema(
                json!({
                    "file_path": path,
                    "old_string": text("The text to replace, which must occur once"),
                    "new_string": text("What takes its place"),
                    "replace_all": {"type": "boolean", "description": "Replace it wherever it occurs"},
                }),
                &["file_path", "old_string", "new_string"],
            ),
        ),
    ]
}

#[derive(clap::Args)]
pub struct Args {
    tool: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    file_path: PathBuf,
    offset: Option<usize>,
    limit: Option<usize>,
    content: String,
    old_string: String,
    new_string: String,
    replace_all: bool,
}

/// Performs a file tool, whose checked input is on standard input.
pub fn main(args: Args) -> Outcome {
    let tool = Tool::named(&args.tool).filter(|_| toprope_gate::nested::is_inside());
    let input: Input = serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from)?;
    let home = std::env::home_dir().unwrap_or_default();
    let path = input.file_path.strip_prefix("~").map_or(input.file_path.clone(), |rest| home.join(rest));
    let done = match tool {
        Some(Tool::Read) => read(&path, &input),
        Some(Tool::Write) => write(&path, &input.content),
        Some(Tool::Edit) => edit(&path, &input),
        _ => return Err(Failure::Invalid("this command is for `toprope mcp serve` to run".into())),
    };
    let done = done.map_err(|error| Failure::Invalid(format!("{}: {error}", input.file_path.display())))?;
    io::stdout().write_all(done.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn open(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
}

fn text(from: impl Read, limit: usize, advice: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    if from.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("that is more than {} MiB; {advice}", limit >> 20)));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))
}

fn read(path: &Path, input: &Input) -> io::Result<String> {
    let (mut file, mut lines) = (BufReader::new(open(path)?), Vec::new());
    for _ in 1..input.offset.unwrap_or(1) {
        if file.skip_until(b'\n')? == 0 {
            break;
        }
    }
    let mut file = file.take(OUTPUT_LIMIT as u64 + 1);
    for _ in 0..input.limit.unwrap_or(usize::MAX) {
        if file.read_until(b'\n', &mut lines)? == 0 {
            break;
        }
    }
    text(&lines[..], OUTPUT_LIMIT, "read a part, with `offset` and `limit`")
}

fn write(path: &Path, content: &str) -> io::Result<String> {
    path.parent().into_iter().filter(|dir| !dir.exists()).try_for_each(fs::create_dir_all)?;
    fs::write(path, content)?;
    Ok(format!("Wrote {} bytes to {}.", content.len(), path.display()))
}

fn edit(path: &Path, input: &Input) -> io::Result<String> {
    let content = text(open(path)?, SIZE_LIMIT, "change it with a command")?;
    // A model writes `\n`, whatever the file's lines end with.
    let is_crlf = content.lines().count() > 1 && content.matches('\n').count() == content.matches("\r\n").count();
    let as_saved =
        |text: &str| if is_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.to_owned() };
    let (old, new) = (as_saved(&input.old_string), as_saved(&input.new_string));
    match content.matches(&old).count() {
        _ if old.is_empty() => Err(io::Error::other("`old_string` is empty")),
        0 => Err(io::Error::other("`old_string` is not in it")),
        count @ 2.. if !input.replace_all => {
            Err(io::Error::other(format!("`old_string` occurs {count} times; give more of it, or set `replace_all`")))
        }
        count if count.saturating_mul(new.len()) > SIZE_LIMIT => Err(io::Error::other("that adds more than 16 MiB")),
        _ => write(path, &content.replace(&old, &new)),
    }
}

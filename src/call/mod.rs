//! `toprope call`: runs a typed tool. `run --request` comes here too, with a typed tool or an idempotency key.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Map, Value, json};
use toprope_gate::policy::diagnostic::nearest;
use toprope_gate::policy::typed::TypedTool;
use toprope_gate::tools::{Output, Performance};
use toprope_gate::{Action, Execution, Gate, Refusal, Request, approval, escaped};

use crate::options::{GrantArgs, read_text};
use crate::output::{Failure, Outcome, print, print_json, say};

pub const INSIDE: &str = "inside a sandbox there are no secrets, typed tools or idempotency keys; run this outside it";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A [tools.NAME] table of the policy [default: list them]
    tool: Option<String>,
    /// An input. Repeat a name to give a list
    #[arg(value_name = "NAME=VALUE", conflicts_with = "input")]
    inputs: Vec<String>,
    /// The whole input: a JSON object, or a file that holds one; - is standard input
    #[arg(long, value_name = "JSON|FILE")]
    input: Option<String>,
    /// The idempotency key: a retry with the same one gives the first result, and does not act again
    #[arg(long, visible_alias = "idempotency-key")]
    key: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    grant: GrantArgs,
}

pub fn main(args: Args) -> Outcome {
    if toprope_gate::nested::is_inside() {
        return Err(Failure::Invalid(INSIDE.into()));
    }
    let mut gate = Gate::open(args.grant.options())?;
    let Some(name) = &args.tool else { return list(&gate, args.json) };
    let Some(tool) = gate.policy().typed_tool(name) else {
        let near = nearest(name, gate.policy().typed_tools().map(|tool| tool.name.as_str()), 0.6);
        let help = near.map_or("one in toprope.toml counts only after `toprope trust`".into(), |near| {
            format!("did you mean `{near}`?")
        });
        return Err(Failure::Invalid(format!("the policy has no [tools.{name}] table; {help}")));
    };
    let input = match &args.input {
        Some(text) if text.trim_start().starts_with('{') => parsed(text)?,
        Some(path) => parsed(&read_text(&PathBuf::from(path))?)?,
        None => from_pairs(tool, &args.inputs)?,
    };
    let action = Action::Tool { name: tool.name.clone(), input };
    let request = args.grant.stamp(Request { idempotency_key: args.key, ..action.into() });
    let output = perform(&mut gate, request, None, !args.json)?;
    if args.json {
        print_json(&output)?;
    }
    Ok(output.exit_status.into())
}

/// Performs a request for the person at the terminal. With `echo`, its output is printed, be it new or recorded.
pub fn perform(gate: &mut Gate, request: Request, verify: Option<&str>, echo: bool) -> Result<Output, Refusal> {
    let mut execution = Execution { foreground: true, ..Execution::default() };
    // A typed tool has no input but the one that was checked.
    let nothing = gate.policy().typed_tool(request.tool_name()).map(|_| File::open("/dev/null")).transpose();
    let nothing =
        nothing.map_err(|source| toprope_gate::Error::Io { action: "open", path: "/dev/null".into(), source })?;
    nothing.iter().for_each(|nothing| execution.streams[0] = nothing.as_fd());
    let claim = gate.claim(request)?;
    let mut person = approval::anyone(&gate.policy().dirs().state);
    let approver = person.as_mut().map(|person| &mut **person as _);
    let output = gate.perform(claim, Performance { approver, execution, echo, verify, say: &mut |line| say(line) })?;
    if output.replayed && echo {
        // The result stands, also if nobody reads it.
        let _ = repeat(&output.stdout, io::stdout());
        let _ = repeat(&output.stderr, io::stderr());
        output.notices.iter().chain(&output.replay_notice()).for_each(say);
    }
    Ok(output)
}

fn repeat(text: &str, mut stream: impl Write + IsTerminal) -> io::Result<()> {
    if stream.is_terminal() {
        return text.lines().try_for_each(|line| writeln!(stream, "{}", escaped(line)));
    }
    stream.write_all(text.as_bytes()).and_then(|()| stream.flush())
}

fn parsed(text: &str) -> Result<Value, Failure> {
    let fields = serde_json::from_str::<Map<_, _>>(text.trim_start_matches('\u{feff}'));
    fields.map(Value::from).map_err(|error| Failure::Invalid(format!("the input is not a JSON object: {error}")))
}

/// Each value gets the type that the tool declares. One that does not read as such stays text, for the check to name.
fn from_pairs(tool: &TypedTool, pairs: &[String]) -> Result<Value, Failure> {
    let (schema, mut input) = (tool.schema(), Map::new());
    for pair in pairs {
        let (name, text) =
            pair.split_once('=').ok_or_else(|| Failure::Invalid(format!("expected NAME=VALUE, and not `{pair}`")))?;
        let own = &schema["properties"][name];
        let is_text = own.get("items").unwrap_or(own)["type"] == "string";
        let value = serde_json::from_str(text).ok().filter(|_| !is_text).unwrap_or_else(|| Value::from(text));
        if own["type"] == "array" {
            input.entry(name).or_insert(json!([])).as_array_mut().into_iter().for_each(|list| list.push(value.clone()));
        } else if input.insert(name.to_owned(), value).is_some() {
            return Err(Failure::Invalid(format!("`{name}` is given twice")));
        }
    }
    Ok(input.into())
}

fn list(gate: &Gate, as_json: bool) -> Outcome {
    if gate.policy().typed_tools().next().is_none() && !as_json {
        print("The policy declares no tools. Those in toprope.toml count only after `toprope trust`.")?;
    }
    for tool in gate.policy().typed_tools() {
        let (schema, TypedTool { name, description, external, .. }) = (tool.schema(), tool);
        if as_json {
            print_json(
                &json!({"name": name, "description": description, "external": external, "inputSchema": schema}),
            )?;
            continue;
        }
        let inputs = schema["properties"].as_object().into_iter().flatten();
        let inputs = inputs
            .map(|(name, own)| if own["default"].is_null() { format!(" {name}=…") } else { format!(" [{name}=…]") });
        print(format_args!(
            "{name}{}  {description}{}",
            inputs.collect::<String>(),
            if *external { " (needs --key)" } else { "" }
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

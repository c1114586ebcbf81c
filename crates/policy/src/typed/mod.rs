//! Typed tools: a fixed argv whose inputs are checked, and can be nothing but data.

mod template;

use std::sync::OnceLock;
use std::time::Duration;

use serde_json::{Map, Value, json};

pub(crate) use template::{Template, misplaced};

use crate::config::Provision;
use crate::diagnostic::Place;
use crate::json_schema::Validator;

/// The argument in which an MCP client gives a call's idempotency key.
pub const KEY: &str = "idempotency_key";

/// All the inputs of one call, in bytes.
const INPUT_LIMIT: usize = 64 << 10;

#[derive(Debug)]
pub struct TypedTool {
    pub name: String,
    pub description: String,
    /// The name of its contract.
    pub verify: Option<String>,
    /// It changes something beyond this machine.
    pub external: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) argv: Vec<Template>,
    pub(crate) inputs: Map<String, Value>,
    pub(crate) provision: Provision,
    /// An input, one of its values, and what is granted besides when it has that value.
    pub(crate) cases: Vec<(String, String, Provision)>,
    pub(crate) approval: Option<Template>,
    pub(crate) place: Place,
    pub(crate) managed: bool,
    pub(crate) validator: OnceLock<Result<Validator, String>>,
}

/// A tool with input that has been checked.
pub struct Invocation<'a> {
    pub(crate) tool: &'a TypedTool,
    /// With the defaults, so that rules see what will run.
    pub input: Value,
    pub argv: Vec<String>,
}

pub(crate) fn is_list(schema: &Value) -> bool {
    schema["type"] == "array"
}

/// The schema of each word that an input gives.
fn of_words(schema: &Value) -> &Value {
    if is_list(schema) { &schema["items"] } else { schema }
}

/// The words that a value stands for.
fn words(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(words).collect(),
        // So that 3.0 is no way around a rule about 3.
        Value::Number(number) if number.is_f64() => number.as_f64().iter().map(f64::to_string).collect(),
        other => vec![other.to_string()],
    }
}

impl TypedTool {
    /// The JSON Schema of its whole input.
    pub fn schema(&self) -> Value {
        let required = self.inputs.iter().filter(|(_, schema)| schema.get("default").is_none());
        let required: Vec<_> = required.map(|(name, _)| name).collect();
        json!({"type": "object", "properties": self.inputs, "required": required, "additionalProperties": false})
    }

    pub(crate) fn validator(&self) -> Result<&Validator, String> {
        let compiled = self.validator.get_or_init(|| Validator::new(&self.schema()));
        compiled.as_ref().map_err(|why| format!("the schema of its input is invalid ({}): {why}", self.place))
    }

    /// Checks `input`, and puts it in place.
    pub fn invoke(&self, input: &Value) -> Result<Invocation<'_>, String> {
        if input.to_string().len() > INPUT_LIMIT {
            return Err("its input is larger than 64 KiB".into());
        }
        let mut fields = input.as_object().ok_or("its input must be an object")?.clone();
        for (name, default) in self.inputs.iter().filter_map(|(name, schema)| Some((name, schema.get("default")?))) {
            fields.entry(name).or_insert_with(|| default.clone());
        }
        let input = Value::from(fields);
        self.validator()?.check(&input)?;
        let is_hidden = |c: char| c.is_control() && c != '\n' && c != '\t';
        if let Some(name) = self.inputs.keys().find(|name| words(&input[name]).concat().contains(is_hidden)) {
            return Err(format!("`{name}` holds a control character"));
        }
        let mut argv = Vec::new();
        for template in &self.argv {
            let filled = match template.sole_input() {
                Some(name) => words(&input[name]),
                None => vec![template.fill(|name| words(&input[name]).concat())],
            };
            if let Some(name) = template.inputs().next().filter(|_| template.start().is_empty()) {
                // Many programs take `+x` for an option too, and read more arguments from `@file`.
                let schema = of_words(&self.inputs[name]);
                let is_spelt_out = schema.get("enum").or(schema.get("pattern")).is_some();
                let marks: &[char] = if is_spelt_out { &['-'] } else { &['-', '+', '@'] };
                if let Some(mark) = filled.iter().find_map(|word| word.chars().next().filter(|c| marks.contains(c))) {
                    return Err(format!("`{name}` cannot start with `{mark}`, as it could be taken for an option"));
                }
            }
            argv.extend(filled);
        }
        Ok(Invocation { tool: self, input, argv })
    }
}

impl Invocation<'_> {
    pub(crate) fn provision(&self) -> Provision {
        let mut provision = self.tool.provision.clone();
        let cases = self.tool.cases.iter().filter(|(name, value, _)| self.input[name] == **value);
        cases.for_each(|(_, _, case)| provision.add(case));
        provision
    }

    pub(crate) fn sentence(&self) -> Option<String> {
        Some(self.tool.approval.as_ref()?.fill(|name| words(&self.input[name]).join(", ")))
    }

    /// The values of the inputs that are paths.
    pub(crate) fn paths(&self) -> impl Iterator<Item = String> {
        let inputs = self.tool.inputs.iter().filter(|(_, schema)| of_words(schema)["format"] == "path");
        inputs.flat_map(|(name, _)| words(&self.input[name]))
    }

    /// The argv with `mark` in place of every input.
    pub(crate) fn marked(&self, mark: &str) -> Vec<String> {
        self.tool.argv.iter().map(|word| word.fill(|_| mark.to_owned())).collect()
    }
}

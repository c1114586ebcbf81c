//! The `[tools.NAME]` tables. The doc comments of the table are the schema's descriptions.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml::Spanned;

use super::file::{Entries, duration};
use super::layer::Merge;
use super::network::is_token;
use super::provision::GrantTable;
use super::{Layer, Policy};
use crate::diagnostic::{Diagnostic, Place};
use crate::tool::Tool;
use crate::typed::{KEY, Template, TypedTool, is_list, misplaced};

type Schema = Map<String, Value>;

/// What an input's schema may say. A misspelt keyword would check nothing.
const KEYWORDS: [&str; 18] = [
    "type",
    "title",
    "description",
    "default",
    "examples",
    "enum",
    "pattern",
    "format",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "items",
    "minItems",
    "maxItems",
    "uniqueItems",
];

/// A fixed command with checked inputs, for `toprope call` and `toprope mcp serve`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolTable {
    /// What an agent is told about it.
    description: String,
    /// The program and its arguments. `{name}` stands for an input.
    #[schemars(with = "Vec<String>")]
    argv: Entries,
    /// The JSON Schema of each input. One with no `default` is required.
    #[schemars(with = "BTreeMap<String, Schema>")]
    input: BTreeMap<Spanned<String>, Schema>,
    grant: GrantTable,
    /// What is granted besides, by an input's name and then one of its `enum` values.
    #[schemars(with = "BTreeMap<String, BTreeMap<String, GrantTable>>")]
    when: BTreeMap<String, BTreeMap<Spanned<String>, GrantTable>>,
    /// The sentence that a person approves. `{name}` stands for an input.
    #[schemars(with = "Option<String>")]
    approval: Option<Spanned<String>>,
    /// The [verify] contract that each call is held to.
    verify: Option<String>,
    /// Whether it changes something elsewhere. The default is true if it is granted an origin, a port or a secret.
    external: Option<bool>,
    /// Wall-clock time, such as "10m".
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
}

/// An input's schema with its type stated, and with its pattern held to the whole value.
fn completed(mut schema: Schema, is_item: bool, place: &Place) -> Result<Value, Diagnostic> {
    if let Some(unknown) = schema.keys().find(|key| !KEYWORDS.contains(&key.as_str())) {
        let help = format!("an input may have: {}", KEYWORDS.join(", "));
        return Err(place.error(format!("`{unknown}` is not known here")).help(help));
    }
    if schema.get("format").is_some_and(|format| format != "path") {
        return Err(place.error("the only `format` is \"path\"").help("check other forms with `pattern`"));
    }
    if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
        *pattern = format!("^(?:{pattern})$");
    }
    match schema.entry("type").or_insert("string".into()).as_str() {
        Some("string" | "integer" | "number" | "boolean") => {}
        Some("array") if !is_item => {
            let Value::Object(items) = schema.remove("items").unwrap_or(json!({})) else {
                return Err(place.error("`items` must be a table"));
            };
            if ["enum", "pattern", "format"].iter().any(|key| schema.contains_key(*key)) {
                return Err(place.error("a list's `enum`, `pattern` or `format` belongs in its `items`"));
            }
            schema.insert("items".into(), completed(items, true, place)?);
        }
        _ => return Err(place.error("an input is a string, integer, number or boolean, or an array of one of these")),
    }
    Ok(schema.into())
}

impl Merge<'_> {
    pub(super) fn typed_tool(&mut self, name: &Spanned<String>, table: ToolTable) -> Result<(), Diagnostic> {
        let (place, name) = (self.place(name), name.get_ref().trim().to_ascii_lowercase());
        if !is_token(&name) || name.len() > 64 {
            return Err(place.error("a tool's name has up to 64 letters, digits, `-` and `_`"));
        }
        if Tool::named(&name).is_some() || name.starts_with("mcp_") {
            return Err(place.error("agents already have a tool of this name").help("choose another"));
        }
        let mut inputs = Schema::new();
        for (input, schema) in table.input {
            let (place, input) = (self.place(&input), input.into_inner());
            if !is_token(&input) || input == KEY {
                return Err(
                    place.error(format!("an input's name has letters, digits, `-` and `_`, and is not `{KEY}`"))
                );
            }
            inputs.insert(input, completed(schema, false, &place)?);
        }
        let template = |entry: &Spanned<String>| {
            Template::parse(entry.get_ref(), &inputs).map_err(|why| self.place(entry).error(why))
        };
        let argv = table.argv.iter().map(template).collect::<Result<Vec<_>, _>>()?;
        if table.argv.first().is_none_or(|program| program.get_ref().is_empty()) {
            return Err(place.error("this tool names no program").help("give it `argv`"));
        }
        if let Some((at, why)) = misplaced(&argv, &inputs) {
            let help = "give an input a word of its own, or write --name={input}; a script can take it as an argument";
            return Err(self.place(&table.argv[at]).error(why).help(help));
        }
        let approval = table.approval.as_ref().map(template).transpose()?;

        let provision = self.provision(table.grant)?;
        let mut cases = Vec::new();
        for (input, by_value) in table.when {
            for (value, grant) in by_value {
                let listed =
                    inputs.get(&input).filter(|schema| !is_list(schema)).and_then(|own| own["enum"].as_array());
                if !listed.is_some_and(|values| values.contains(&value.get_ref().as_str().into())) {
                    return Err(self.place(&value).error(format!("no input `{input}` has this value in its `enum`")));
                }
                cases.push((input.clone(), value.into_inner(), self.provision(grant)?));
            }
        }
        let reaches_out = provision.reaches_out() || cases.iter().any(|(_, _, case)| case.reaches_out());
        if let Some(by) = self.policy.typed_tool(&name).filter(|tool| tool.managed).map(|tool| tool.place.clone()) {
            self.overruled(&place, &by);
        } else if self.may_loosen(&place) {
            let tool = TypedTool {
                name: name.clone(),
                description: table.description,
                verify: table.verify,
                external: table.external.unwrap_or(reaches_out),
                timeout: table.timeout,
                managed: self.layer == Layer::Managed,
                validator: Default::default(),
                argv,
                inputs,
                provision,
                cases,
                approval,
                place,
            };
            self.policy.tools.insert(name, tool);
        }
        Ok(())
    }
}

impl Policy {
    pub fn typed_tool(&self, name: &str) -> Option<&TypedTool> {
        if self.tools.is_empty() { None } else { self.tools.get(&name.trim().to_ascii_lowercase()) }
    }

    pub fn typed_tools(&self) -> impl Iterator<Item = &TypedTool> {
        self.tools.values()
    }

    /// Faults that are too slow to look for at every start, or that another layer could mend. Each stops a call.
    pub(super) fn tool_warnings(&self) -> impl Iterator<Item = Diagnostic> {
        self.typed_tools().filter_map(|tool| {
            let grants = [&tool.provision].into_iter().chain(tool.cases.iter().map(|(_, _, case)| case));
            let secret = || self.unknown_secret(grants.flat_map(|grant| &grant.secrets));
            let contract = tool.verify.as_ref().filter(|name| !self.contracts.contains_key(*name));
            let contract = contract.map(|name| format!("the policy has no [verify.{name}] table"));
            let fault = tool.validator().err().or(contract).or_else(secret)?;
            Some(tool.place.warning(format!("this tool cannot be called: {fault}")))
        })
    }

    /// What is wrong, if one of `names` is no secret's.
    pub(crate) fn unknown_secret<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> Option<String> {
        let name = names.find(|name| self.secret(name).is_none() && *name != crate::access::preset::GITHUB)?;
        Some(super::OverrideError::NoSuchSecret(name.clone()).to_string())
    }
}

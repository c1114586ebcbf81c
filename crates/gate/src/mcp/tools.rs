//! A server's tools: which are shown, which are withheld, and what their results must be.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::{Value, json};
use toprope_policy::json_schema::Validator;
use toprope_policy::request::{Ids, InvalidRequest};
use toprope_policy::server::spelt;
use toprope_policy::{Decision, Request, Verdict};

use super::Guard;
use super::pins::{self, Pins};
use crate::approval::{self, Ledger, Question};
use crate::store::Stored;
use crate::text::excerpt;
use crate::{Error, Refusal};

const MOST_TOOLS: usize = 4096;
/// In bytes of JSON.
const LARGEST_DEFINITION: usize = 256 << 10;

enum Standing {
    Unpinned,
    Pinned,
    /// It differs from its pin. The question waits under this id.
    Changed(Box<Question>, String),
}

pub(super) struct Offered {
    definition: Value,
    standing: Standing,
    output: OnceCell<Rc<Result<Validator, String>>>,
}

/// A tool's output schema, if it has one.
#[derive(Clone)]
pub struct Expectation(Option<Rc<Result<Validator, String>>>);

impl Expectation {
    /// Says what is wrong with a tool's result, if anything is.
    pub fn check(&self, result: &Value) -> Result<(), String> {
        let Some(schema) = self.0.as_deref().filter(|_| result["isError"] != true) else { return Ok(()) };
        let schema = schema.as_ref().map_err(|why| format!("its output schema is unusable: {}", excerpt(why)))?;
        let content =
            result.get("structuredContent").ok_or("it has an output schema, and gave no structured content")?;
        schema.check(content).map_err(|why| format!("it does not fit the tool's output schema: {}", excerpt(&why)))
    }
}

/// A schema without its patterns, for one that has a pattern with look-around or a back-reference.
fn without_patterns(schema: &Value) -> Value {
    match schema {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, value)| *key != "pattern" || !value.is_string());
            kept.map(|(key, value)| (key.clone(), without_patterns(value))).collect()
        }
        Value::Array(items) => items.iter().map(without_patterns).collect(),
        other => other.clone(),
    }
}

impl Guard {
    /// Learns the tools of one page of the server's list, and says of each whether an agent may see it.
    /// `say` hears of each that is withheld.
    pub fn expose(&mut self, listed: &[Value], session: &str, say: &mut dyn FnMut(&str)) -> Result<Vec<bool>, Error> {
        self.gate.refresh()?;
        let place = pins::place(&self.gate.policy, &self.name);
        let pins = Pins::load(&place)?;
        // What allows one spelling allows the others, so a new spelling is a change and not a new tool.
        let as_ruled = |name: &str| match name.trim_end().to_lowercase() {
            // Names in another script would all be spelt alike.
            name if name.is_ascii() => spelt(&name),
            name => name,
        };
        let alike: HashMap<_, _> = pins.tools.iter().map(|(name, pinned)| (as_ruled(name), pinned)).collect();
        let (mut seen, mut fresh) = (HashSet::new(), Vec::new());
        let mut shown = vec![false; listed.len()];
        for (tool, shown) in listed.iter().zip(&mut shown) {
            let Some(name) =
                tool["name"].as_str().filter(|name| !name.contains(char::is_control) && seen.insert(*name))
            else {
                say(&format!("the server {} lists a tool with no name of its own, which is left out", self.name));
                continue;
            };
            let (definition, known) = (pins::definition(tool), self.tools.remove(name));
            if definition.to_string().len() > LARGEST_DEFINITION || self.tools.len() >= MOST_TOOLS {
                say(&format!("left out `{}`: a server may have 4,096 tools of 256 KiB each", excerpt(name)));
                continue;
            }
            let ids = Ids { session: Some(session.to_owned()), ..Ids::default() };
            let verdict = self.gate.judge(&self.request(name, json!({}), ids)).verdict;
            let standing = match pins.tools.get(name).or_else(|| alike.get(&as_ruled(name)).copied()) {
                Some(pinned) if *pinned == definition => Standing::Pinned,
                Some(pinned) if verdict != Verdict::Deny => {
                    let question = pins::question(&self.gate.policy, &self.name, name, pinned, &definition);
                    let is_accepted = self.gate.grants.once(|| question.fingerprint.clone()).is_some();
                    let leave = || approval::leave(&self.gate.policy.dirs().state, &question);
                    let id = (!is_accepted).then(leave).transpose()?;
                    Standing::Changed(question.into(), id.unwrap_or_default())
                }
                None if verdict == Verdict::Allow => {
                    fresh.push((name.to_owned(), definition.clone()));
                    Standing::Pinned
                }
                _ => Standing::Unpinned,
            };
            let output = known.filter(|known| known.definition == definition).map(|known| known.output);
            self.tools.insert(name.to_owned(), Offered { definition, standing, output: output.unwrap_or_default() });
            self.accept(name)?;
            let withheld = self.withheld(name);
            withheld.iter().for_each(|why| say(why));
            *shown = verdict != Verdict::Deny && withheld.is_none();
        }
        if !fresh.is_empty() {
            Pins::update(&place, |pins| {
                for (name, definition) in fresh {
                    pins.tools.entry(name).or_insert(definition);
                }
                Ok(())
            })?;
        }
        Ok(shown)
    }

    /// The input schema of a tool that the server has listed, or null if it gave none.
    pub fn input_schema(&self, tool: &str) -> Option<&Value> {
        self.tools.get(tool).map(|offered| &offered.definition["inputSchema"])
    }

    /// Forgets the list, because the server says that it has changed.
    pub fn forget_tools(&mut self) {
        self.tools.clear();
    }

    fn withheld(&self, tool: &str) -> Option<String> {
        let Standing::Changed(_, id) = &self.tools.get(tool)?.standing else { return None };
        Some(format!(
            "the tool `{}` of the server {} has changed since it was pinned, and is withheld; a person can read the \
             difference with `toprope approvals`, and accept it with `toprope approve {id}`",
            excerpt(tool),
            self.name
        ))
    }

    /// Refuses a call of a tool that is withheld, and records that.
    pub fn screen(&mut self, tool: &str, request: &Request) -> Result<(), Refusal> {
        self.accept(tool)?;
        let Some(why) = self.withheld(tool) else { return Ok(()) };
        let decision = Decision::fixed(Verdict::Deny, "pinned", self.gate.policy.mode(), why);
        let refusal = Refusal::Denied(decision.clone().into());
        self.gate.record_only(request, &decision, Some(&refusal))?;
        Err(refusal)
    }

    /// Records the refusal of a call to a tool that the server does not list, and gives its reason.
    pub fn unlisted(&self, tool: &str, input: Value, ids: Ids, actor: Option<String>) -> Result<String, Error> {
        let tool = excerpt(tool);
        let mut request = self.request(&tool, input, ids);
        request.actor = actor.or(request.actor);
        let why = format!("the server {} lists no tool `{tool}`", self.name);
        let decision = Decision::fixed(Verdict::Deny, "unlisted", self.gate.policy.mode(), why);
        self.gate.record_only(&request, &decision, None)?;
        Ok(decision.reason)
    }

    /// Pins a changed definition if a person has accepted it, here or for another gateway. Says whether one has.
    fn accept(&mut self, tool: &str) -> Result<bool, Error> {
        let Some(Offered { standing: Standing::Changed(question, _), definition, .. }) = self.tools.get(tool) else {
            return Ok(false);
        };
        self.gate.refresh()?;
        let place = pins::place(&self.gate.policy, &self.name);
        if self.gate.grants.once(|| question.fingerprint.clone()).is_some() {
            Pins::update(&place, |pins| Ok(pins.tools.insert(tool.to_owned(), definition.clone())))?;
            Ledger::spend(&self.gate.policy.dirs().state, &question.fingerprint)?;
        } else if Pins::load(&place)?.tools.get(tool) != Some(definition) {
            return Ok(false);
        }
        self.tools.entry(tool.to_owned()).and_modify(|offered| offered.standing = Standing::Pinned);
        Ok(true)
    }

    /// The tools that wait for a person to accept their change.
    pub fn changed(&self) -> impl Iterator<Item = &str> {
        let changed = self.tools.iter().filter(|(_, offered)| matches!(offered.standing, Standing::Changed(..)));
        changed.map(|(name, _)| name.as_str())
    }

    /// Pins each change that a person has accepted. Says whether there was any.
    pub fn accept_changes(&mut self) -> Result<bool, Error> {
        let changed: Vec<_> = self.changed().map(str::to_owned).collect();
        changed.iter().try_fold(false, |any, tool| Ok(self.accept(tool)? || any))
    }

    /// Pins a tool that has just been allowed.
    pub(super) fn pin(&mut self, tool: &str) -> Result<(), Refusal> {
        let stale = || InvalidRequest("the tool's definition has changed; list the tools again".into()).into();
        let offered = self.tools.get_mut(tool).ok_or_else(stale)?;
        if let Standing::Unpinned = offered.standing {
            let place = pins::place(&self.gate.policy, &self.name);
            let pin = |pins: &mut Pins| Ok(pins.tools.entry(tool.into()).or_insert(offered.definition.clone()).clone());
            if Pins::update(&place, pin)? == offered.definition {
                offered.standing = Standing::Pinned;
            }
        }
        if matches!(offered.standing, Standing::Pinned) { Ok(()) } else { Err(stale()) }
    }

    /// What the results of this tool must fit. It outlasts the list, which may change during a call.
    pub fn expectation(&self, tool: &str) -> Expectation {
        let compile = |schema| Validator::new(schema).or_else(|_| Validator::new(&without_patterns(schema)));
        Expectation(self.tools.get(tool).and_then(|Offered { definition, output, .. }| {
            let schema = definition.get("outputSchema")?;
            Some(output.get_or_init(|| compile(schema).into()).clone())
        }))
    }
}

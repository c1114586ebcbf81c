//! Offers the policy that a project is likely to need, so that the first hour has few prompts.

use std::io::{self, BufRead, IsTerminal, Write};

use toml_edit::{Array, DocumentMut, Item, Table, Value};
use toprope_gate::trust::PROJECT_FILE;
use toprope_gate::{Gate, escaped};

use super::change::Change;
use super::survey::{Offer, survey};
use crate::hosts::read_optional;
use crate::hosts::saved::Toml;
use crate::output::{Failure, print};

pub fn make(gate: &mut Gate, yes: bool, dry_run: bool) -> Result<(), Failure> {
    let files = [gate.policy().dirs().config.join("policy.toml"), gate.policy().workspace().join(PROJECT_FILE)];
    let old = [read_optional(&files[0])?, gate.project_policy().map(str::to_owned)];
    let parse = |file: usize| {
        Toml::parse(old[file].as_deref().unwrap_or_default()).map_err(|why| Failure::unreadable(&files[file], why))
    };
    let mut policies = [parse(0)?, parse(1)?];
    let mut offers = survey(gate);
    offers.retain(|offer| !policies.iter().any(|policy| holds(&policy.document, offer)));
    if offers.is_empty() {
        return Ok(());
    }
    print("")?;
    print(format_args!("For {}, toprope can allow:", gate.policy().workspace().display()))?;
    let can_ask = io::stdin().is_terminal() && !dry_run;
    let mut taken = [false; 2];
    for offer in &offers {
        let is_taken = match yes || !can_ask {
            true => print(format_args!("  - {}", offer.what)).map(|()| yes)?,
            false => ask(offer)?,
        };
        if is_taken {
            let file = usize::from(!offer.is_own);
            add(&mut policies[file].document, offer);
            taken[file] = true;
        }
    }
    if !yes && !can_ask {
        print("None of it was allowed. Run `toprope init` at a terminal to choose, or with --yes for all.")?;
    }
    // Trust must not reach what the file held before, unread.
    let can_trust = !gate.policy().awaits_trust();
    for file in (0..2).filter(|file| taken[*file]) {
        let new = policies[file].to_string();
        let Some(change) = Change::between(&files[file], old[file].clone(), Some(new.clone())) else { continue };
        change.show()?;
        if dry_run {
            continue;
        }
        change.make(false)?;
        gate.refresh()?;
        match file {
            0 => {}
            _ if can_trust && gate.project_policy() == Some(&new) => gate.trust(true)?,
            _ => print(format_args!("{PROJECT_FILE} is not trusted yet: read it, then run `toprope trust`."))?,
        }
    }
    Ok(())
}

fn ask(offer: &Offer) -> io::Result<bool> {
    // What a repository's files name is taken only on a plain yes.
    confirm(&offer.what, offer.is_own)
}

pub fn confirm(what: &str, is_default: bool) -> io::Result<bool> {
    write!(io::stdout(), "  {}? [{}] ", escaped(what), if is_default { "Y/n" } else { "y/N" })?;
    io::stdout().flush()?;
    let mut answer = String::new();
    let has_answered = io::stdin().lock().read_line(&mut answer)? > 0;
    Ok(has_answered && matches!((&*answer.trim().to_lowercase(), is_default), ("y" | "yes", _) | ("", true)))
}

fn holds(document: &DocumentMut, offer: &Offer) -> bool {
    let table = offer.table.map_or(Some(document.as_item()), |name| document.get(name));
    let same = |entry: &Value| (entry.as_str(), entry.as_integer()) == (offer.value.as_str(), offer.value.as_integer());
    let Some(known) = table.and_then(|table| table.get(offer.key)) else { return false };
    match offer.value.as_inline_table().and_then(|entry| entry.get("file")) {
        Some(file) => {
            (0..).map_while(|at| known.get(at)).any(|entry| entry.get("file").and_then(Item::as_str) == file.as_str())
        }
        None => offer.is_setting || known.as_array().is_some_and(|list| list.iter().any(same)),
    }
}

/// The policy has been loaded, so each key has its right type.
fn add(document: &mut DocumentMut, offer: &Offer) {
    let table = match offer.table {
        Some(name) => document.entry(name).or_insert(Item::Table(Table::new())),
        None => document.as_item_mut(),
    };
    let (item, value) = (&mut table[offer.key], offer.value.clone());
    match value {
        _ if offer.is_setting => *item = value.into(),
        Value::InlineTable(entry) if !item.is_array() => {
            item.or_insert(toml_edit::array())
                .as_array_of_tables_mut()
                .into_iter()
                .for_each(|list| list.push(entry.clone().into_table()));
        }
        _ => item.or_insert(Array::new().into()).as_array_mut().into_iter().for_each(|list| list.push(value.clone())),
    }
}

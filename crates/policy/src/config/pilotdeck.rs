//! PilotDeck's `permissions.json`, read as it is.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use toml::Spanned;

use super::file::{PolicyFile, Rules};
use crate::Mode;
use crate::diagnostic::{Diagnostic, Source};

/// Values stay raw until their place in the text is known.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Permissions<'a> {
    #[serde(borrow)]
    version: Option<&'a RawValue>,
    allowed_tools: Option<Vec<&'a RawValue>>,
    ask_tools: Option<Vec<&'a RawValue>>,
    disallowed_tools: Option<Vec<&'a RawValue>>,
    skip_permissions: Option<&'a RawValue>,
    #[serde(rename = "lastUpdated")]
    _last_updated: Option<IgnoredAny>,
}

pub fn read(source: &Arc<Source>) -> Result<PolicyFile, Diagnostic> {
    if !source.text().trim_start().starts_with('{') {
        return Err(source
            .at(0..0)
            .error("expected a JSON object")
            .help(r#"write {"allowedTools": […]}, or delete the file"#));
    }
    let file: Permissions<'_> = source.json()?;
    let entries = |list: Option<Vec<&RawValue>>| -> Result<_, _> {
        list.into_iter().flatten().map(|raw| spanned(source, raw, "a rule in quotes")).collect()
    };
    let skip = file.skip_permissions.map(|raw| spanned::<bool>(source, raw, "true or false")).transpose()?;
    let mode = match skip {
        Some(skip) if *skip.get_ref() => Spanned::new(skip.span(), Mode::Bypass),
        _ => Spanned::new(0..0, Mode::Ask),
    };
    Ok(PolicyFile {
        version: file.version.map(|raw| spanned(source, raw, "the number 1")).transpose()?,
        mode: Some(mode),
        rules: Rules {
            allow: entries(file.allowed_tools)?,
            ask: entries(file.ask_tools)?,
            deny: entries(file.disallowed_tools)?,
        },
        ..PolicyFile::default()
    })
}

fn spanned<T: DeserializeOwned>(
    source: &Arc<Source>,
    raw: &RawValue,
    expected: &str,
) -> Result<Spanned<T>, Diagnostic> {
    // A raw value borrows from the text, so its address gives its place.
    let start = raw.get().as_ptr().addr() - source.text().as_ptr().addr();
    let span = start..start + raw.get().len();
    let value =
        serde_json::from_str(raw.get()).map_err(|_| source.at(span.clone()).error(format!("expected {expected}")))?;
    Ok(Spanned::new(span, value))
}

//! The `[secrets.NAME]` tables. The doc comments of the table are the schema's descriptions.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::Policy;
use super::describe::toml_string;
use super::file::Entries;
use super::layer::Merge;
use super::network::is_token;
use crate::access::{Header, Literal, SecretGrant, Source};
use crate::diagnostic::{Diagnostic, Place};
use crate::grant::{Barrier, Rights};

/// A credential, and who may receive it. With no `value`, `command` or `file`, it is the one that
/// `toprope secret set` keeps under its name.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SecretTable {
    /// A reference such as `${TRACKER_TOKEN}`. In your own policy file, also the value itself.
    #[schemars(with = "Option<String>")]
    value: Option<Spanned<String>>,
    /// A program that prints it, and its arguments. It runs outside the sandbox.
    #[schemars(with = "Option<Vec<String>>")]
    command: Option<Spanned<Vec<String>>>,
    /// A file that holds it. No sandbox sees the file.
    #[schemars(with = "Option<String>")]
    file: Option<Spanned<String>>,
    /// The variable that stands for it inside the sandbox. The default is the one in `value`.
    #[schemars(with = "Option<String>")]
    env: Option<Spanned<String>>,
    #[schemars(with = "Vec<String>")]
    origins: Entries,
    /// "bearer" (the default), "basic", or the name of a header.
    #[schemars(with = "Option<String>")]
    header: Option<Spanned<String>>,
    /// The user name for "basic".
    #[schemars(with = "Option<String>")]
    user: Option<Spanned<String>>,
    /// The one program that gets the real value in `env`.
    #[schemars(with = "Option<String>")]
    program: Option<Spanned<String>>,
    /// Use it without asking, for every command that has the network.
    always: bool,
}

impl fmt::Debug for SecretTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretTable").finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct Secret {
    pub grant: SecretGrant,
    pub always: bool,
}

/// Checks the name of a secret.
pub fn secret_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    is_token(name).then(|| name.to_owned()).ok_or("a secret's name has only letters, digits, `-` and `_`")
}

fn is_variable(name: &str) -> bool {
    is_token(name) && !name.contains('-') && !name.starts_with(|c: char| c.is_ascii_digit())
}

impl Merge<'_> {
    pub(super) fn secret(&mut self, name: &Spanned<String>, table: SecretTable) -> Result<(), Diagnostic> {
        let place = self.place(name);
        let name = secret_name(name.get_ref()).map_err(|why| place.error(why))?;
        let (source, header) = (self.secret_source(&table, &place)?, self.header(&table)?);
        let origins = table.origins.iter().map(|entry| Ok((self.http_origin(entry)?, header.clone())));
        let origins = origins.collect::<Result<Vec<_>, Diagnostic>>()?;
        let env = match (self.word(&table.env, "a variable's name", is_variable)?, &source) {
            (None, Source::Variable(variable)) => Some(variable.clone()),
            (env, _) => env,
        };
        let is_name = |text: &str| !text.is_empty() && !text.contains(['/', ' ']);
        let program = self.word(&table.program, "the name of a program on PATH", is_name)?;
        if program.is_some() && env.is_none() {
            return Err(place.error("`program` needs `env`, the variable in which it gets the value"));
        }
        if program.is_none() && origins.is_empty() {
            return Err(place.error("nothing may receive this secret").help("give it `origins`, or a `program`"));
        }
        let known = self.policy.network.secrets.iter().position(|entry| entry.value.grant.name == name);
        let by = known.map(|at| &self.policy.network.secrets[at].by).filter(|by| by.is_managed());
        if let Some(by) = by.and_then(|by| by.place()).cloned() {
            self.overruled(&place, &by);
        } else if self.may_loosen(&place) {
            let grant = SecretGrant { name, env, origins, program, sources: vec![source], optional: false };
            // One that it replaces stays in the list, so that its source stays hidden.
            self.policy.network.secrets.insert(0, self.setting(Secret { grant, always: table.always }, place));
        }
        Ok(())
    }

    fn word(
        &self,
        entry: &Option<Spanned<String>>,
        expected: &str,
        fits: fn(&str) -> bool,
    ) -> Result<Option<String>, Diagnostic> {
        let read = |entry: &Spanned<String>| {
            let text = entry.get_ref().trim();
            fits(text).then(|| text.to_owned()).ok_or_else(|| self.place(entry).error(format!("expected {expected}")))
        };
        entry.as_ref().map(read).transpose()
    }

    fn header(&self, table: &SecretTable) -> Result<Header, Diagnostic> {
        let header = self.word(&table.header, "\"bearer\", \"basic\" or a header's name", is_token)?;
        let user = self.word(&table.user, "a user name with no colon", |name| !name.contains(':'))?;
        match (header.as_deref().map(str::to_lowercase).as_deref(), &table.user) {
            (Some("basic"), _) | (None, Some(_)) => Ok(Header::Basic { user: user.unwrap_or_else(|| "token".into()) }),
            (_, Some(user)) => Err(self.place(user).error("`user` goes only with `header = \"basic\"`")),
            (None | Some("bearer"), _) => Ok(Header::Bearer),
            (Some(name), _) => Ok(Header::Named(name.to_owned())),
        }
    }

    fn secret_source(&self, table: &SecretTable, place: &Place) -> Result<Source, Diagnostic> {
        match (&table.value, &table.command, &table.file) {
            (None, None, None) => Ok(Source::Stored),
            (Some(value), None, None) => self.value(value.get_ref().trim(), place),
            (None, Some(argv), None) if argv.get_ref().is_empty() => {
                Err(self.place(argv).error("this names no program"))
            }
            (None, Some(argv), None) => Ok(Source::Command(argv.get_ref().clone())),
            (None, None, Some(file)) => {
                let written = self.path(file)?;
                let path = self.anchors.opened(&written);
                if (self.anchors.resolve)(&path) != path {
                    return Err(self.place(file).error("this is a link in the workspace").help("name its target"));
                }
                Ok(Source::File(path))
            }
            _ => Err(place.error("a secret has only one of `value`, `command` and `file`")),
        }
    }

    /// Errors point at the table's name, so that they do not repeat the value.
    fn value(&self, text: &str, place: &Place) -> Result<Source, Diagnostic> {
        let reference = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).or(text.strip_prefix('$'));
        if let Some(name) = reference.map(str::trim).filter(|name| is_variable(name)) {
            return Ok(Source::Variable(name.to_owned()));
        }
        if text.contains("${") {
            return Err(place.error("`value` may be one reference and no more").help("write it as \"${NAME}\""));
        }
        let own = std::path::absolute(self.source.path()).map(|path| (self.anchors.resolve)(&path));
        if !own.is_ok_and(|path| self.policy.dirs.seal(&path) == Some(Barrier::Toprope)) {
            let help = "write a reference such as \"${NAME}\", or leave `value` out and run `toprope secret set`";
            return Err(place.error("a sandbox could read this file, so it cannot hold a secret's value").help(help));
        }
        Ok(Source::Literal(Literal(text.to_owned())))
    }
}

impl Policy {
    pub(crate) fn secret(&self, name: &str) -> Option<&Secret> {
        self.network.secrets.iter().map(|entry| &entry.value).find(|secret| secret.grant.name == name)
    }

    /// Every secret that a layer defines, whether or not an action gets it.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretGrant> {
        self.network.secrets.iter().map(|entry| &entry.value.grant)
    }

    pub(crate) fn secret_files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.secrets().filter_map(|secret| match secret.sources.first()? {
            Source::File(path) => Some((secret.name.as_str(), path.as_path())),
            _ => None,
        })
    }

    /// The rules that keep each secret's file out of every sandbox.
    pub(super) fn secret_file_rules(&self) -> impl Iterator<Item = crate::grant::PathRule> {
        self.secret_files().map(|(name, path)| crate::grant::PathRule {
            pattern: crate::grant::PathPattern::literal(path.to_owned()),
            removes: Rights::all(),
            rule: format!("secrets.{name}.file"),
            liftable: false,
        })
    }

    pub(super) fn write_secrets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let holds = |secret: &Secret| self.secret(&secret.grant.name).is_some_and(|own| std::ptr::eq(own, secret));
        for entry in self.network.secrets.iter().rev().filter(|entry| holds(&entry.value)) {
            let SecretGrant { name, env, origins, program, sources, .. } = &entry.value.grant;
            writeln!(f, "\n[secrets.{name}]  # {}", entry.by)?;
            match sources.first() {
                Some(Source::Variable(variable)) => writeln!(f, "value = \"${{{variable}}}\"")?,
                Some(Source::Literal(value)) => writeln!(f, "value = \"{value:?}\"")?,
                Some(Source::Command(argv)) => writeln!(f, "command = {}", serde_json::json!(argv))?,
                Some(Source::File(path)) => writeln!(f, "file = {}", toml_string(path.display()))?,
                Some(Source::Stored) | None => {}
            }
            let (header, user) = match origins.first() {
                Some((_, Header::Basic { user })) => (Some("basic"), Some(user.as_str())),
                Some((_, Header::Named(name))) => (Some(name.as_str()), None),
                _ => (None, None),
            };
            for (key, text) in
                [("env", env.as_deref()), ("header", header), ("user", user), ("program", program.as_deref())]
            {
                text.iter().try_for_each(|text| writeln!(f, "{key} = {}", toml_string(text)))?;
            }
            let origins: Vec<_> = origins.iter().map(|(origin, _)| origin).collect();
            writeln!(f, "origins = {}\nalways = {}", serde_json::json!(origins), entry.value.always)?;
        }
        Ok(())
    }
}

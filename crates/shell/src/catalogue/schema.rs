//! The format of a program file. The build script compiles the built-in files with this same module.

use std::{collections::BTreeMap, sync::OnceLock};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(rename = "version")]
    _version: Version,
    #[serde(default)]
    pub program: BTreeMap<String, Spec>,
}

#[derive(Deserialize)]
#[serde(try_from = "u32")]
struct Version;

impl TryFrom<u32> for Version {
    type Error = &'static str;

    fn try_from(version: u32) -> Result<Self, Self::Error> {
        if version == 1 { Ok(Self) } else { Err("this toprope reads only `version = 1`") }
    }
}

/// Each spelling in a list such as `-f|--force -n`, with the first spelling of its group.
pub fn spellings(names: &str) -> impl Iterator<Item = (&str, &str)> {
    names.split_ascii_whitespace().flat_map(|group| {
        let main = group.split_once('|').map_or(group, |(main, _)| main);
        group.split('|').map(move |name| (name, main))
    })
}

/// A program or a subcommand.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// What it does when no subcommand matches. Unless stated, it runs unknown code.
    pub does: Option<Facts>,
    /// What it and all its subcommands do.
    pub always: Option<Facts>,
    pub operands: Option<Operands>,
    pub say: String,
    /// The first case that holds replaces `does`, `operands` and `say`.
    pub when: Vec<Case>,
    pub flags: String,
    pub values: String,
    pub options: BTreeMap<String, Kind>,
    pub style: Option<Style>,
    /// Its options are not accepted after a subcommand.
    pub local_options: bool,
    /// A subcommand may come after any number of other words.
    pub deep: bool,
    /// For it and its subcommands, `-h` alone is `--help`. To other programs it may be a host, or "halt".
    pub short_help: bool,
    pub reader: Option<Reader>,
    pub sub: BTreeMap<String, Sub>,
    pub examples: BTreeMap<String, String>,
    #[serde(skip)]
    #[allow(dead_code, reason = "the build script has no use for it")]
    pub index: OnceLock<Index>,
}

/// A subcommand. A built-in one is decoded when a line first names it.
#[derive(Debug)]
pub struct Sub {
    encoded: Vec<u8>,
    decoded: OnceLock<Option<Box<Spec>>>,
}

impl Sub {
    pub fn spec(&self) -> Option<&Spec> {
        self.decoded.get_or_init(|| postcard::from_bytes(&self.encoded).ok()).as_deref()
    }
}

impl Serialize for Sub {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let spec = self.spec().ok_or_else(|| serde::ser::Error::custom("a subcommand cannot be decoded"))?;
        serializer.serialize_bytes(&postcard::to_vec(spec).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Sub {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(if deserializer.is_human_readable() {
            Self { encoded: Vec::new(), decoded: Some(Box::deserialize(deserializer)?).into() }
        } else {
            Self { encoded: <&[u8]>::deserialize(deserializer)?.into(), decoded: OnceLock::new() }
        })
    }
}

/// The names of a [`Spec`] by spelling, each with its main spelling.
#[derive(Debug, Default)]
#[allow(dead_code, reason = "the build script has no use for it")]
pub struct Index {
    pub options: BTreeMap<String, (String, Option<Kind>)>,
    /// With the position in [`Spec::sub`].
    pub subs: BTreeMap<String, (String, usize)>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(default, rename = "if")]
    pub any: String,
    #[serde(default)]
    pub unless: String,
    pub does: Option<Facts>,
    pub operands: Option<Operands>,
    pub say: Option<String>,
    /// An option that rules should take to be present.
    pub implies: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    /// Clusters (`-rf`) and abbreviated long options.
    Gnu,
    /// Clusters, but no abbreviations.
    Exact,
    /// Each option is a whole word, with one dash or two.
    Words,
}

/// Programs whose arguments are a language of their own.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reader {
    Dd,
    Find,
    Tar,
    Xargs,
}

/// What an operand or an option's value is.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Text,
    Attached,
    Pair,
    Maybe,
    Read,
    ReadTree,
    Create,
    Append,
    Write,
    WriteTree,
    Edit,
    Archive,
    Within,
    Delete,
    DeleteTree,
    Move,
    Into,
    Dir,
    Data,
    Url,
    Host,
    Remote,
    Source,
    Destination,
    Package,
    GoPackage,
    Checkout,
    Revision,
    Config,
    Profile,
    Setting,
    Variable,
    Script,
    Program,
    Command,
    Line,
    Shell,
    Inline,
    Sed,
    Awk,
    Sql,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    Nothing,
    Code,
    Checks,
    Opaque,
    Dressing,
    Elsewhere,
    Steers,
    Names,
    Lists,
    Reads,
    Writes,
    StdinShell,
    StdinInline,
    StdinSql,
    Write,
    Network,
    Url,
    Remote,
    Registry,
    Credential,
    Reveals,
    Discards,
    Wrecks,
    Controls,
    Push,
    Publish,
    Deploy,
    Comment,
    Destroy,
    Change,
    Reversible,
}

fn named<'a, T: Deserialize<'a>>(name: &'a str) -> Result<T, String> {
    T::deserialize(name.into_deserializer()).map_err(|error: serde::de::value::Error| error.to_string())
}

/// A list such as `network credential:github`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Facts {
    text: String,
    #[allow(dead_code, reason = "the build script only validates it")]
    pub list: Vec<(Fact, String)>,
}

impl TryFrom<String> for Facts {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = |word: &str| {
            let (name, subject) = word.split_once(':').unwrap_or((word, ""));
            let fact = named(name)?;
            match (
                matches!(fact, Fact::Write | Fact::Url | Fact::Registry | Fact::Credential | Fact::Reveals),
                subject.is_empty(),
            ) {
                (true, true) => Err(format!("`{name}` needs a name, as in `{name}:NAME`")),
                (false, false) => Err(format!("`{name}` takes no name; remove `:{subject}`")),
                _ => Ok((fact, subject.to_owned())),
            }
        };
        let list: Vec<_> = text.split_ascii_whitespace().map(parse).collect::<Result<_, _>>()?;
        if list.is_empty() {
            return Err("the list is empty; write `nothing` for a program that changes nothing".into());
        }
        Ok(Self { text, list })
    }
}

impl From<Facts> for String {
    fn from(facts: Facts) -> Self {
        facts.text
    }
}

/// A list such as `text read...`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
#[allow(dead_code, reason = "the build script only validates it")]
pub struct Operands {
    text: String,
    pub kinds: Vec<Kind>,
    /// Which kind takes any number of operands.
    pub repeated: Option<usize>,
}

impl TryFrom<String> for Operands {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.matches("...").count() > 1 {
            return Err("only one kind of operand can end in `...`".into());
        }
        let words = text.split_ascii_whitespace();
        let repeated = words.clone().position(|word| word.ends_with("..."));
        let kinds = words.map(|word| named(word.trim_end_matches("..."))).collect::<Result<_, _>>()?;
        Ok(Self { text, kinds, repeated })
    }
}

impl From<Operands> for String {
    fn from(operands: Operands) -> Self {
        operands.text
    }
}

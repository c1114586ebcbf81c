//! What programs do, as data.

pub(crate) mod schema;

use std::{collections::HashMap, ops::Bound, sync::OnceLock};

use schema::{Index, Kind, Spec, Sub, spellings};

use crate::word::wildcard;

type Span = (u32, u32);
include!(concat!(env!("OUT_DIR"), "/index.rs"));
static ENCODED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/programs.bin"));
static DECODED: [OnceLock<Option<Box<Spec>>>; PROGRAMS.len()] = [const { OnceLock::new() }; PROGRAMS.len()];

/// What programs do: the built-in knowledge, and any files of the user's.
#[derive(Debug, Default)]
pub struct Catalogue {
    specs: Vec<Spec>,
    /// The main spelling and the position in `specs`.
    names: HashMap<String, (String, usize)>,
}

/// A program file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CatalogueError {
    pub message: String,
    /// The bytes of the file that are at fault, where known.
    pub span: Option<std::ops::Range<usize>>,
}

impl Catalogue {
    /// The built-in catalogue. This costs nothing: a program is loaded when a line first names it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the programs of a user's TOML file, each replacing any earlier program of its name.
    ///
    /// # Errors
    ///
    /// If the file is not valid or one of its examples fails. Nothing is added then.
    pub fn extend(&mut self, toml: &str) -> Result<(), CatalogueError> {
        let file: schema::File = toml::from_str(toml)
            .map_err(|error| CatalogueError { message: error.message().to_owned(), span: error.span() })?;
        let (count, names) = (self.specs.len(), self.names.clone());
        for (key, spec) in file.program {
            let entries = spellings(&key).map(|(name, main)| (name.to_owned(), (main.to_owned(), self.specs.len())));
            self.names.extend(entries);
            self.specs.push(spec);
        }
        let checked = self.specs[count..].iter().try_for_each(|spec| self.check_examples(spec, toml));
        if checked.is_err() {
            self.specs.truncate(count);
            self.names = names;
        }
        checked
    }

    fn check_examples(&self, spec: &Spec, toml: &str) -> Result<(), CatalogueError> {
        let context = crate::Context { cwd: "/work".as_ref(), home: "/home/me".as_ref() };
        for (line, expected) in &spec.examples {
            let found = self.analyse_line(line, context).summary(context);
            if found != *expected {
                return Err(CatalogueError {
                    message: format!("the example `{}` gives {found:?}, not {expected:?}", line.escape_debug()),
                    span: toml.find(line).map(|start| start..start + line.len()),
                });
            }
        }
        spec.sub.values().filter_map(Sub::spec).try_for_each(|sub| self.check_examples(sub, toml))
    }

    /// The main spelling and description of a program. `python3.12` is `python`.
    pub(crate) fn find(&self, name: &str) -> Option<(&str, &Spec)> {
        // What toprope's own commands do is not for a user's file to change.
        let added = |name| self.names.get(name).filter(|_| name != "toprope");
        let exact = |name| added(name).map(|(main, at)| (main.as_str(), &self.specs[*at])).or_else(|| built_in(name));
        exact(name).or_else(|| exact(name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')))
    }
}

fn built_in(name: &str) -> Option<(&'static str, &'static Spec)> {
    let range = |(start, end): Span| start as usize..end as usize;
    let (_, main, at) = NAMES[NAMES.binary_search_by(|entry| TEXT[range(entry.0)].cmp(name)).ok()?];
    let decode = || postcard::from_bytes(&ENCODED[range(PROGRAMS[at as usize])]).ok();
    Some((&TEXT[range(main)], DECODED[at as usize].get_or_init(decode).as_deref()?))
}

/// An option's main spelling, and the kind of its value if it takes one.
pub(crate) type Known<'a> = (&'a str, Option<Kind>);

impl Spec {
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            let conditions = self.when.iter().flat_map(|case| [(&case.any, None), (&case.unless, None)]);
            let declared = self.options.iter().map(|(names, kind)| (names, Some(*kind)));
            // Later entries win, so a condition declares a flag only if nothing else describes it.
            let lists = conditions.chain([(&self.flags, None), (&self.values, Some(Kind::Text))]).chain(declared);
            for (names, kind) in lists {
                for (name, main) in spellings(names).filter(|(name, _)| name.starts_with('-') && !name.contains('=')) {
                    if kind.is_some() || name != main || !index.options.contains_key(name) {
                        index.options.insert(name.to_owned(), (main.to_owned(), kind));
                    }
                }
            }
            for (at, names) in self.sub.keys().enumerate() {
                index.subs.extend(spellings(names).map(|(name, main)| (name.to_owned(), (main.to_owned(), at))));
            }
            index
        })
    }

    pub(crate) fn option(&self, name: &str) -> Option<Known<'_>> {
        self.index().options.get(name).map(|(main, kind)| (main.as_str(), *kind))
    }

    /// The first option that `start` abbreviates. If it fits several, the program refuses to run anyway.
    pub(crate) fn abbreviated(&self, start: &str) -> Option<Known<'_>> {
        let (name, (main, kind)) =
            self.index().options.range::<str, _>((Bound::Included(start), Bound::Unbounded)).next()?;
        name.starts_with(start).then_some((main, *kind))
    }

    /// The main spelling and description of a subcommand. Of several patterns, the longest wins.
    pub(crate) fn subcommand<'a>(&'a self, name: &'a str) -> Option<(&'a str, &'a Spec)> {
        let subs = &self.index().subs;
        let (main, at) = subs.get(name).map(|(main, at)| (main.as_str(), at)).or_else(|| {
            let patterns = subs.iter().filter(|(pattern, _)| pattern.contains('*') && wildcard(pattern, name));
            patterns.max_by_key(|(pattern, _)| pattern.len()).map(|(_, (_, at))| (name, at))
        })?;
        Some((main, self.sub.values().nth(*at)?.spec()?))
    }
}

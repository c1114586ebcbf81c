//! Works out what a program does from its description in the catalogue.

mod arguments;
mod facts;
mod inline;
mod languages;
mod readers;
mod reports;
mod values;

use std::borrow::Cow;

use arguments::Arguments;

use crate::{
    Access, Canonical, Catalogue, Effect, Role, Word,
    catalogue::schema::{Fact, Facts, Kind, Reader, Spec, Style},
    variables::Steering,
    walker::Walker,
};

/// Where a program is taken to be the one that the catalogue describes.
const SYSTEM_DIRS: &[&str] = &["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"];

/// One program being analysed.
struct Call<'a> {
    arguments: Arguments<'a>,
    facts: Vec<&'a (Fact, String)>,
    /// The index of its command.
    at: usize,
    effects: Vec<Effect>,
}

impl Call<'_> {
    fn has(&self, fact: Fact) -> bool {
        self.facts.iter().any(|(other, _)| *other == fact)
    }

    /// The program and its subcommands.
    fn name(&self) -> String {
        self.arguments.path.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
    }
}

impl Walker<'_> {
    /// Walks a program with its arguments, and whatever it runs in turn.
    pub fn run(&mut self, words: Vec<Word>) {
        let Some(first) = words.first() else { return };
        if !self.spend(words.iter().map(|word| word.text().len() + 4).sum()) {
            return;
        }
        let at = self.push(Vec::new(), Role::Unknown, Vec::new());
        let (dir, name) = split_program(first.text());
        let trusted = first.literal().is_some_and(|text| text.ends_with(name))
            && dir.is_none_or(|dir| SYSTEM_DIRS.contains(&dir));
        let found = self.catalogue.find(name);
        let mut effects = Vec::new();
        let mut prints_names = false;
        let asks_for_help = matches!(&words[1..], [only] if matches!(only.literal(), Some("--help" | "--version")));
        if let Some((name, spec)) = found {
            self.commands[at].role = Role::Known;
            self.apart(|walker| {
                walker.parent = Some(at);
                (effects, prints_names) =
                    walker.nested(|walker| walker.call(at, name, spec, &words[1..])).unwrap_or_default();
            });
        } else if let Some(subcommand) = name.strip_prefix("git-") {
            // `git-push` is `git push`.
            let inner = ["git".into(), subcommand.into()].into_iter().chain(words[1..].iter().cloned()).collect();
            self.apart(|walker| {
                walker.parent = Some(at);
                walker.run(inner);
            });
        } else if !asks_for_help {
            effects.extend(facts::announced(first.text(), words[1..].iter()));
        }
        if first.literal().is_none() {
            effects.push(Effect::NotUnderstood(format!("the program `{first}` is known only at run time")));
        }
        if found.is_none() || !trusted {
            self.commands[at].role = Role::Unknown;
            self.guess(&words[usize::from(dir.is_none())..], Access::Read, &mut effects);
            // An installed program answers these. A project's script may well ignore them.
            effects.push(if asks_for_help && dir.is_none() { Effect::Checks } else { Effect::RunsCode });
        } else if matches!(self.state.steered, Some((Steering::Known, _))) && !matches!(name, "echo" | "true" | ":") {
            effects.push(Effect::RunsCode);
        }
        effects.dedup();
        self.output = prints_names.then(|| Word::unknown("", true));
        (self.commands[at].words, self.commands[at].effects) = (words, effects);
    }

    /// The effects of a catalogued program, and whether it prints only names.
    fn call(&mut self, at: usize, name: &str, spec: &Spec, words: &[Word]) -> (Vec<Effect>, bool) {
        let words = respelt(spec, words);
        match spec.reader {
            Some(Reader::Find) => return (self.find(&words), true),
            Some(Reader::Dd) => return (self.dd(&words), false),
            _ => {}
        }
        let arguments = Arguments::parse(name, spec, &words);
        let is_help =
            |word: &str| word == "--help" || (word == "-h" && arguments.path.iter().any(|(_, spec)| spec.short_help));
        if let ([only], []) = (arguments.options.as_slice(), arguments.operands.as_slice())
            && words.last().is_some_and(|last| is_help(last.text()) || (words.len() == 1 && last.text() == "--version"))
            && only.value.is_none()
            && arguments.unclear.is_empty()
            && arguments
                .spec
                .operands
                .as_ref()
                .is_none_or(|operands| words.len() == 1 || !operands.kinds.contains(&Kind::Command))
        {
            return (Vec::new(), false);
        }

        let leaf = arguments.spec;
        let case = arguments.case();
        let mut does = case.and_then(|case| case.does.as_ref()).or(leaf.does.as_ref());
        let operands = case.and_then(|case| case.operands.as_ref()).or(leaf.operands.as_ref());
        let mut say = case.and_then(|case| case.say.as_deref()).unwrap_or(&leaf.say);
        if let Some(hidden) = arguments.hidden_case().filter(|_| !is_grave(does)) {
            (does, say) = (hidden.does.as_ref(), "");
        }
        let inherited = arguments.path.iter().filter_map(|(_, spec)| spec.always.as_ref());
        let facts = inherited.chain(does).flat_map(|facts| &facts.list).collect();
        let mut call = Call { arguments, facts, at, effects: Vec::new() };

        if call.has(Fact::Dressing) {
            self.commands[at].role = Role::Dressing;
        }
        self.values(&mut call, operands);
        self.facts(&mut call, say);
        if call.arguments.hidden_subcommand {
            call.effects
                .push(Effect::NotUnderstood(format!("the subcommand of `{}` is known only at run time", call.name())));
        }
        if does.is_none() && !leaf.sub.is_empty() {
            call.effects.extend(facts::announced(&call.name(), call.arguments.operands.iter().copied()));
        }
        if does.is_none() || call.arguments.guessed || (!call.arguments.unclear.is_empty() && has_risky_options(leaf)) {
            call.effects.push(Effect::RunsCode);
        }
        let prints_names = call.has(Fact::Names);
        (call.effects, prints_names)
    }
}

fn split_program(program: &str) -> (Option<&str>, &str) {
    let (dir, name) = program.rsplit_once('/').map_or((None, program), |(dir, name)| (Some(dir), name));
    // `npx` and `uvx` take `name@version`.
    (dir, name.split_once('@').map_or(name, |(name, _)| name))
}

/// Whether some option would make the program change something.
fn has_risky_options(spec: &Spec) -> bool {
    let reads = |kind: &Kind| {
        matches!(
            kind,
            Kind::Text
                | Kind::Attached
                | Kind::Pair
                | Kind::Maybe
                | Kind::Revision
                | Kind::Read
                | Kind::ReadTree
                | Kind::Data
        )
    };
    let acts = |facts: &Facts| {
        facts.list.iter().any(|(fact, _)| !matches!(fact, Fact::Nothing | Fact::Lists | Fact::Reads | Fact::Names))
    };
    !spec.options.values().all(reads)
        || spec.when.iter().any(|case| {
            case.does.as_ref().is_some_and(acts)
                || case.operands.as_ref().is_some_and(|operands| !operands.kinds.iter().all(reads))
        })
}

/// Whether these facts hold a consequence that undo does not cover.
fn is_grave(facts: Option<&Facts>) -> bool {
    facts
        .iter()
        .flat_map(|facts| &facts.list)
        .any(|(fact, _)| facts::external_kind(*fact).is_some() || *fact == Fact::Discards)
}

/// `tar xzf a` is `tar -xzf a`.
fn respelt<'a>(spec: &Spec, words: &'a [Word]) -> Cow<'a, [Word]> {
    match words.split_first() {
        Some((Word::Literal(letters), rest)) if spec.reader == Some(Reader::Tar) && !letters.starts_with('-') => {
            let (mut respelt, mut rest) = (Vec::new(), rest.iter());
            for option in letters.chars().map(|letter| format!("-{letter}")) {
                let takes_value = spec.option(&option).is_some_and(|(_, kind)| kind.is_some());
                respelt.push(Word::Literal(option));
                respelt.extend(takes_value.then(|| rest.next().cloned()).flatten());
            }
            respelt.into_iter().chain(rest.cloned()).collect()
        }
        _ => words.into(),
    }
}

/// Words with spaces between them, as `eval` and `ssh` hand them to a shell.
pub(crate) fn joined<'a>(words: impl IntoIterator<Item = &'a Word> + Clone) -> Word {
    let text = words.clone().into_iter().map(Word::text).collect::<Vec<_>>().join(" ");
    if words.into_iter().all(|word| word.literal().is_some()) {
        Word::Literal(text)
    } else {
        Word::unknown(&text, false)
    }
}

pub(crate) fn canonical(catalogue: &Catalogue, words: &[Word]) -> Canonical {
    let Some((program, words)) = words.split_first() else { return Canonical::default() };
    let name = split_program(program.text()).1;
    let unknown;
    let (name, spec) = match catalogue.find(name) {
        Some(found) => found,
        None => {
            unknown = Spec { style: Some(Style::Exact), ..Spec::default() };
            (name, &unknown)
        }
    };
    let words = respelt(spec, words);
    let arguments = Arguments::parse(name, spec, &words);
    let given = arguments.options.iter().map(|given| (given.name.to_string(), given.value.as_deref().cloned()));
    let implied = arguments.case().and_then(|case| case.implies.clone()).map(|name| (name, None));
    let partial = arguments.unclear.iter().filter(|word| !word.prefix().is_empty());
    Canonical {
        path: arguments.path.iter().map(|(name, _)| (*name).to_owned()).collect(),
        options: given.chain(implied).collect(),
        operands: arguments.operands.iter().chain(partial).map(|word| (*word).clone()).collect(),
    }
}

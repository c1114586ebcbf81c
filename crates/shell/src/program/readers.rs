//! Programs whose arguments do not follow the usual shape.

use super::Call;
use crate::{Access, Effect, Unknown, Word, catalogue::schema::Kind, walker::Walker};

/// The tests and actions of `find` that take one plain value.
const FIND_VALUES: &str = "-name -iname -path -ipath -wholename -iwholename -regex -iregex -regextype -lname -ilname -type \
    -xtype -maxdepth -mindepth -size -perm -user -group -uid -gid -mtime -atime -ctime -mmin -amin -cmin -newer -anewer \
    -cnewer -newermt -samefile -inum -links -fstype -printf -used";

impl Walker<'_> {
    pub(super) fn find(&mut self, words: &[Word]) -> Vec<Effect> {
        let words =
            &words[words.iter().take_while(|word| matches!(word.text(), "-H" | "-L" | "-P" | "-E" | "--")).count()..];
        let starts = words.iter().take_while(|word| !word.prefix().starts_with(['-', '(', '!'])).count();
        let here = [".".into()];
        let roots = if starts == 0 { &here } else { &words[..starts] };
        let mut effects = Vec::new();
        roots.iter().for_each(|root| self.touch(root, Access::Read, false, &mut effects));
        let mut unclear = roots.iter().any(Word::may_be_option);
        let mut filtered = false;

        let mut rest = words[starts..].iter();
        while let Some(word) = rest.next().filter(|_| self.spend(16 * roots.len())) {
            match word.text() {
                _ if word.literal().is_none() => unclear = true,
                "-delete" if filtered => effects.extend(roots.iter().map(|root| self.inside(root, Access::Delete))),
                "-delete" => roots.iter().for_each(|root| self.touch(root, Access::Delete, true, &mut effects)),
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                    rest.next().into_iter().for_each(|file| self.touch(file, Access::Write, false, &mut effects));
                }
                action @ ("-exec" | "-execdir" | "-ok" | "-okdir") => {
                    let mut previous = "";
                    let ends = |word: &&Word, previous| word.text() == ";" || (word.text() == "+" && previous == "{}");
                    let command: Vec<_> = rest
                        .by_ref()
                        .take_while(|word| !ends(word, std::mem::replace(&mut previous, word.text())))
                        .cloned()
                        .collect();
                    for root in roots {
                        // With no test to narrow it, the root itself is found too.
                        for found in [Some(beneath(root)), (!filtered).then(|| root.clone())].iter().flatten() {
                            self.apart(|walker| {
                                if action.ends_with("dir") {
                                    walker.state.change_dir(root);
                                }
                                let found = if action.ends_with("dir") { &beneath(&".".into()) } else { found };
                                walker.run_filled(&command, "{}", found);
                            });
                        }
                    }
                }
                test if FIND_VALUES.split_ascii_whitespace().any(|known| known == test) => {
                    let narrows = rest.next().is_some_and(|value| value.text() != "*");
                    filtered |=
                        narrows && !matches!(test, "-type" | "-maxdepth" | "-mindepth" | "-printf" | "-regextype");
                }
                test => filtered |= test == "-empty",
            }
        }
        effects.extend(unclear.then_some(Effect::RunsCode));
        effects
    }

    /// Walks the command that `xargs` runs, with its input in place.
    pub(super) fn xargs(&mut self, call: &Call<'_>, mut command: Vec<Word>) {
        let options = &call.arguments.options;
        let input = self
            .take_input()
            .filter(|_| !options.iter().any(|given| matches!(&*given.name, "-a" | "-d" | "-0" | "-E")));
        let known = input
            .as_deref()
            .and_then(Word::literal)
            .map(str::trim)
            .filter(|text| !text.contains(['\'', '"', '\\', '\n']));
        let is_name = input.as_deref().is_some_and(|input| input.literal().is_none() && !input.may_be_option());
        if command.is_empty() {
            command.push("echo".into());
        }
        if let Some(given) = options.iter().rfind(|given| matches!(&*given.name, "-I" | "-i")) {
            let mark = given.value.as_deref().map_or("{}", Word::text);
            let item = known.map_or_else(|| Word::unknown(mark, is_name), Word::from);
            self.run_filled(&command, mark, &item);
        } else {
            match known.filter(|_| options.iter().all(|given| given.value.is_none())) {
                Some(text) => command.extend(text.split_ascii_whitespace().map(Word::from)),
                None => command.push(Word::Unknown(Unknown { text: "…".into(), known: 0, splits: true, is_name })),
            }
            self.run(command);
        }
    }

    fn run_filled(&mut self, command: &[Word], mark: &str, item: &Word) {
        if self.spend(command.iter().map(|word| word.text().matches(mark).count() * item.text().len()).sum()) {
            self.run(command.iter().map(|word| replaced(word, mark, item)).collect());
        }
    }

    /// The file of `tar -f`, and the directory that it is unpacked in.
    pub(super) fn archive(&mut self, call: &mut Call<'_>, file: &Word) {
        let given = |name: &str| call.arguments.options.iter().rfind(|given| given.name == name);
        let reads = given("-x").or(given("-t")).is_some();
        let into = given("-x")
            .and(given("-C"))
            .and_then(|given| given.value.as_deref())
            .map(|dir| self.inside(dir, Access::Write));
        self.argument(call, if reads { Kind::Read } else { Kind::Write }, file);
        call.effects.extend(into);
    }

    pub(super) fn dd(&mut self, words: &[Word]) -> Vec<Effect> {
        let mut effects = Vec::new();
        for word in words {
            match word.assignment() {
                Some(("if", file)) => self.touch(&file, Access::Read, false, &mut effects),
                Some(("of", file)) => self.touch(&file, Access::Write, false, &mut effects),
                None if word.literal().is_none() => effects.push(Effect::RunsCode),
                _ => {}
            }
        }
        effects
    }
}

/// Some path that `find` finds under `root`.
fn beneath(root: &Word) -> Word {
    let text = format!("{}/{{}}", root.text().trim_end_matches('/'));
    let known = if root.literal().is_some() { text.len() - 2 } else { root.prefix().len().min(text.len() - 2) };
    Word::Unknown(Unknown { text, known, splits: false, is_name: true })
}

/// `word` with `item` in place of `mark`.
fn replaced(word: &Word, mark: &str, item: &Word) -> Word {
    let Some(at) = word.text().find(mark).filter(|_| !mark.is_empty()) else { return word.clone() };
    let text = word.text().replace(mark, item.text());
    if word.literal().is_some() && item.literal().is_some() {
        return Word::Literal(text);
    }
    let known = if at <= word.prefix().len() { at + item.prefix().len() } else { word.prefix().len() };
    Word::Unknown(Unknown { text, known, splits: false, is_name: !item.may_be_option() && !word.may_be_option() })
}

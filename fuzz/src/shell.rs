//! The shell parser and the analysis.

use std::sync::LazyLock;

use toprope_shell::{Catalogue, Context, Word};

use crate::{Target, seeds, text};

pub const ALL: &[Target] = &[
    Target { name: "shell", run: line, seeds: || seeds(SYNTAX) },
    Target { name: "programs", run: line, seeds: examples },
    Target { name: "words", run: words, seeds: || seeds(["git\0commit\0-m\0it's $a", "env\0A=b\0sh\0-c\0rm *"]) },
];

pub static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(Catalogue::new);

pub const SYNTAX: [&str; 16] = [
    "a=1 b=\"$a/x\" c=(1 2); cat ${b} ${c[0]} ${d:-~/e} ${#a} ${a%.*} $1 $@ >f 2>&1 <g &",
    "for f in a{1..3} {b,c}.rs *.[ch]; do rm -f \"$f\" || break; done | sort",
    "if [ -f a ] && ! test -d b; then cd c; elif [[ $x =~ ^(a|b)$ ]]; then :; else exit 1; fi",
    "case $1 in a|b) ls;; (*) rm x;& esac; while read -r l; do echo $l; done < <(ls)",
    "cat <<E >a\n$(date) `id` \\$x\nE\ncat <<-'F' | sh\n\trm a\n\tF\n",
    "f() { local a=$1; shift; }; function g { f; }; (cd /tmp; g) && { time g; }",
    "echo $'a\\x41\\u00e9\\101\\n' $((1 + (2 << x))) $\"é\" a\\\nb # c\n((i++))",
    "printf '%s\\n' a b | xargs -I{} cp {} d; echo -e 'rm\\ta' | bash; eval \"ls $x\" <<< y",
    "export PATH=a:$PATH; unset x; alias l=ls; trap 'rm a' EXIT; set -e; source ./a; pushd b; popd",
    "sed -i -e '1,/a/{s|b|c|gw out' -e 'y/a/b/;e ls' -e '}' f; awk -F: '/a/ {print $1 > \"o\"; system(\"ls\")}' f",
    "find . -name '*.o' -exec rm {} + -o -delete; env -S 'a=b ls -l'; sudo -u a timeout 5 nice sh -c 'ls'",
    "python3 -c 'import os; os.system(\"ls\"); open(\"a\", \"w\")'; node -e \"require('fs').rmSync('a')\"; perl -pe 's/a/b/'",
    "curl -sXPOST -d @a -H 'A: b' https://a.test/b?c -o d; scp a u@h:b; ssh -p 2 h 'ls'; exec 3<>/dev/tcp/h/80",
    "git -C a -c core.pager=b push -f origin +a:b; git commit -m \"$(cat <<'E'\na)\nE\n)\"",
    "psql -c \"select 'a'; -- b\ndrop table c\"; sqlite3 a.db '.output b'; gh api graphql -f query='mutation{a}'",
    "for ((i=0;i<3;i++)); do tar czf a.tgz -C b .; done; select a in b; do dd if=a of=/dev/b; done; coproc ls",
];

/// The lines of the catalogue's examples.
pub fn examples() -> Vec<Vec<u8>> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/shell/data/programs")).unwrap();
    let all: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    seeds(all.lines().filter_map(|line| Some(line.strip_prefix("examples.\"")?.split_once("\" = ")?.0)))
}

fn context() -> Context<'static> {
    Context { cwd: "/workspace".as_ref(), home: "/home/me".as_ref() }
}

fn line(data: &[u8]) {
    let line = text(data);
    let analysis = CATALOGUE.analyse_line(&line, context());
    assert!(!analysis.commands.is_empty() || line.trim_matches([' ', '\t', '\n']).is_empty(), "it vanished");
    assert!(analysis.not_understood().is_none() || !analysis.is_read_only(), "it is unread, and read-only");
    for (index, command) in analysis.commands.iter().enumerate() {
        assert!(command.parent.is_none_or(|parent| parent < index), "a wrapper follows its command");
        assert!(command.words.iter().all(|word| word.text().starts_with(word.prefix())));
        CATALOGUE.canonical(&command.words);
    }
    analysis.summary(context());
    toprope_shell::starts_job(&line);
}

/// Words that are quoted for a shell come back as they were.
fn words(data: &[u8]) {
    let text = text(data);
    let words: Vec<_> = text.split('\0').collect();
    CATALOGUE.analyse_argv(&words, context());
    let quoted = words.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''")));
    let analysis = CATALOGUE.analyse_line(&format!("unlisted{}", quoted.collect::<String>()), context());
    assert_eq!(analysis.commands[0].words[1..], words.into_iter().map(Word::from).collect::<Vec<_>>());
}

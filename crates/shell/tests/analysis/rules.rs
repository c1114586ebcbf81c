//! What rules need of the analysis: a deny rule meets every rephrasing, and an allow rule only harmless ones.

use toprope_shell::{Catalogue, Effect, Match, Role, Word};

use crate::analyse;

fn meets(line: &str, rule: &str) -> Match {
    let catalogue = Catalogue::new();
    let rule = catalogue.canonical(&rule.split(' ').map(Word::from).collect::<Vec<_>>());
    let analysis = analyse(line);
    analysis.commands.iter().map(|command| catalogue.canonical(&command.words).meets(&rule)).max().unwrap()
}

#[test]
fn a_rule_meets_other_spellings() {
    for (line, rule, expected) in [
        ("git -C x push -f", "git push --force", Match::Yes),
        ("/usr/bin/git push origin main -uf", "git push --force", Match::Yes),
        ("git push origin +main", "git push --force", Match::Yes),
        ("git push origin main", "git push --force", Match::No),
        ("git push --force-with-lease", "git push --force", Match::No),
        ("git push $flags", "git push --force", Match::Maybe),
        ("git $verb", "git push", Match::Maybe),
        ("git log --grep push", "git push", Match::No),
        ("git reset --ha", "git reset --hard", Match::Yes),
        ("rm a --force -R", "rm -rf", Match::Yes),
        ("rm -f a", "rm -rf", Match::No),
        ("npm --tag x pub", "npm publish", Match::Yes),
        ("kubectl -n a delete pod b", "kubectl delete pod", Match::Yes),
        ("terraform -chdir=a apply", "terraform app*", Match::Yes),
        ("curl -XPOST a.test", "curl --request POST", Match::Yes),
        ("curl -XGET a.test", "curl --request POST", Match::No),
        ("tool --profile a deploy", "tool deploy", Match::Maybe),
        ("tool --forc", "tool --force", Match::Maybe),
        ("tool build", "tool deploy", Match::No),
        ("git switch topic && git rebase trunk", "git rebase *", Match::Yes),
        ("git switch topic\necho $(git rebase trunk)", "git rebase *", Match::Yes),
        ("git switch rebase", "git rebase *", Match::No),
    ] {
        assert_eq!(meets(line, rule), expected, "{line:?} against {rule:?}");
    }
}

#[test]
fn an_unknown_program_may_be_a_wrapper() {
    let command = &analyse("relay npm publish").commands[0];
    assert_eq!((command.role, command.words.len()), (Role::Unknown, 3));
    assert!(!command.is_read_only());
}

#[test]
fn options_that_run_programs_are_not_read_only() {
    for line in [
        "sort --compress-program=./mark names.txt",
        "sort --compress-p ./mark names.txt",
        "sort --comp\"ress-prog\"ram=./mark names.txt",
        "sort $(echo --compress-program=./mark) names.txt",
        "sort \"$option\" names.txt",
        "sort --compress-$rest names.txt",
        "find src -execdir ./mark {} +",
        "find src $action",
        "git grep -O./mark a",
        "PAGER=./mark git log",
    ] {
        assert!(!analyse(line).is_read_only(), "{line}");
    }
    assert!(analyse("sort -u names.txt; find src -name '*.rs'; PAGER=cat git log").is_read_only());
}

/// The commands that need an allow rule, each with what steers it.
fn needs(line: &str) -> Vec<String> {
    let commands =
        analyse(line).commands.into_iter().filter(|command| matches!(command.role, Role::Known | Role::Unknown));
    let words = |words: &[Word]| words.iter().map(Word::text).collect::<Vec<_>>().join(" ");
    commands
        .map(|command| words(&command.words) + &command.steered_by.map_or(String::new(), |by| format!(" [{by}]")))
        .collect()
}

#[test]
fn harmless_dressing_needs_no_rule() {
    assert_eq!(needs("cd core && cargo test | tail -n 8"), ["cd core", "cargo test", "tail -n 8"]);
    assert_eq!(needs("bash -lc 'RUST_LOG=1 timeout 5 cargo test 2>&1'"), ["cargo test"]);
    assert_eq!(needs("API_KEY=FAKE-123 make smoke"), ["make smoke"]);
    assert_eq!(needs("for i in $(seq 3)\ndo make lint\ndone"), ["seq 3", "make lint"]);
}

#[test]
fn picking_another_program_or_configuration_is_marked() {
    assert_eq!(needs("LD_PRELOAD=a.so ls; ls"), ["ls [LD_PRELOAD]", "ls"]);
    assert_eq!(needs("PATH=. bash -c ls"), ["ls [PATH]"]);
    assert_eq!(needs("env PATH=. ls"), ["ls [PATH]"]);
    assert_eq!(needs("PATH=.; ls"), ["ls [PATH]"]);
    assert_eq!(needs("PLUGIN=./mark make"), ["make [PLUGIN]"]);
    assert_eq!(needs("git -c a=b diff"), ["git -c a=b diff [git -c]"]);
    assert_eq!(needs("git --git-dir=a diff"), ["git --git-dir=a diff [git --git-dir]"]);
    assert_eq!(needs("./env ls"), ["./env ls", "ls"]);
    assert_eq!(needs("bash run.sh"), ["bash run.sh"]);
}

#[test]
fn a_consequence_names_its_target() {
    for (line, summary, reversible) in [
        ("git push origin main", "Push main to origin", false),
        ("git push -f", "Force-push the current branch to its remote, overwriting its history", false),
        ("gh pr comment 7 -b x", "Comment on pull request 7", true),
        ("cargo publish -p a", "Publish a to the crate registry", false),
        ("kubectl delete pod a", "Run `kubectl delete pod a`", false),
    ] {
        let analysis = analyse(line);
        let found = analysis.effects().find_map(|effect| match effect {
            Effect::External(external) => Some((external.summary.as_str(), external.reversible)),
            _ => None,
        });
        assert_eq!(found, Some((summary, reversible)));
    }
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "'\\''"))
}

pub fn requoted(word: &str, random: &mut fastrand::Rng) -> String {
    let spell = |c: char| match random.u8(..12) {
        0 => format!("'{c}'"),
        1 => format!("\"{c}\""),
        2 => format!("\\{c}"),
        3 => format!("$'\\x{:02x}'", u32::from(c)),
        4 => format!("{c}\\\n"),
        5 => format!("''{c}"),
        _ => c.to_string(),
    };
    word.chars().map(spell).collect()
}

const WRAPPERS: &[&str] = &[
    "env",
    "env -i A=1",
    "command",
    "exec",
    "nohup",
    "setsid",
    "timeout -k 1 5",
    "nice -n 5",
    "flock lockfile",
    "stdbuf -oL",
    "time",
    "/usr/bin/time -p",
    "A=1",
    "uv run",
    "npx",
    "python3 -m",
    "bundle exec",
    "sudo -u a",
    "!",
];
/// `@` stands for a line, and `^` for that line in quotes.
const FRAMES: &[&str] = &[
    "sh -c ^",
    "bash -lc ^",
    "eval ^",
    "bash <<< ^",
    "printf %s ^ | sh",
    "flock a -c ^",
    "trap ^ EXIT",
    "watch ^",
    "( @ )",
    "{ @; }",
    "true && @",
    "@ | cat",
    "true\n@",
    "echo $( @ )",
    "echo \"$( @ )\"",
    "cat <( @ )",
    "x=$( @ )",
    "if true; then @; fi",
    "for i in 1; do @; done",
    "f() { @; }",
    "echo ${x:-$( @ )}",
    "find . -maxdepth 0 -exec sh -c ^ \\;",
    "xargs sh -c ^",
];

#[test]
fn wrapping_and_requoting_lose_no_effect_and_no_match() {
    let mut random = fastrand::Rng::with_seed(4);
    let commands = [
        "git push --force origin",
        "npm publish",
        "rm -rf /srv/a",
        "git reset --hard",
        "toprope approve 1",
        "cat /etc/a",
    ];
    for round in 0..3000 {
        let plain = commands[round % commands.len()];
        let mut line = plain.split(' ').map(|word| requoted(word, &mut random)).collect::<Vec<_>>().join(" ");
        if random.bool() {
            line = format!("{} {line}", random.choice(WRAPPERS).unwrap());
        }
        for _ in 0..random.u8(..4) {
            let frame = random.choice(FRAMES).unwrap();
            line = if frame.contains('^') { frame.replace('^', &quoted(&line)) } else { frame.replace('@', &line) };
        }
        let wrapped = analyse(&line);
        assert_eq!(wrapped.not_understood(), None, "{line}");
        assert_eq!(meets(&line, plain), Match::Yes, "{line}");
        for effect in analyse(plain).effects() {
            assert!(wrapped.effects().any(|found| found == effect), "{line} lost {effect:?}");
        }
    }
}

//! Runs generated scripts in real bash: every program that it runs must be one that the analysis saw, with the same
//! arguments, unless the script was not understood. The scripts can name only builtins and recording stubs.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process};

use toprope_shell::{Analysis, Catalogue, Context, Word};

use crate::rules::{quoted, requoted};

/// `@` is a command, `%` one in quotes, `^` one in backticks, and `W` a word.
const COMMANDS: &[&str] = &[
    "@; @",
    "@ && @",
    "false || @",
    "@ | @",
    "@\n@",
    "( @ )",
    "{ @; }",
    "! @",
    "time @",
    "@ # ; P\n:",
    "if @; then @; else @; fi",
    "for v in W W; do P $v; @; done",
    "for ((i = 0; i < 2; i++)); do @; done",
    "case W in W) @;; *) @;; esac",
    "while read -r v; do @; done <<< W",
    "v=W; P $v \"$v\"",
    "v=W; false && v=W; P ${v}",
    "v=P; $v W",
    "v=W P $v",
    "v=(W W)",
    "export v=W; P \"$v\"",
    "f() { @; }; f",
    "eval %",
    "sh -c %",
    "bash -c %",
    "echo % | bash",
    "trap % EXIT",
    "env v=W P W",
    "command P W",
    "echo a b | xargs P",
    "[[ W == W ]]",
    "[ -n W ]",
    "(( 1 + 0$( @ ) ))",
    "P W 2>&1 >out W",
    "{ : <<E\n'$( @ )' ^\nE\n}",
    "{ : <<'E'\n$(P)\nE\n}",
    "{ : <<-E <<F\n\t$(P)\n\tE\n$(P)\nF\n}",
    "{ bash <<'B'\nP W\nB\n}",
    "{ : <<EOF\nE\\\nOF\nP\nEOF\n}",
    "v='a[$(P)]'; : $((v))",
];
const WORDS: &[&str] = &[
    "a",
    "'b c'",
    "\"d $u\"",
    "e\\ f",
    "''",
    "{g,h}i",
    "j{1..2}",
    "~/k",
    "$'l\\tm'",
    "n#o",
    "\\$u",
    "\"\\a\\$\"",
    "'$(P)'",
    "$v",
    "$( @ )",
    "\"$( @ )\"",
    "^",
    "\"^\"",
    "${u:-W}",
    "\"${u:-W}\"",
    "${u:-'$(P)'}",
    "${v#W}",
    "${v/a/W}",
    "$(echo W)",
    "$((1 + 0$(P)))",
    "WW",
    "$(case a in a) P;; esac)",
    "$(P # )\n)",
    "{W,W}",
    "*.none",
];
/// Put at random places in half of the scripts. None can make a script write outside its directory.
const NOISE: &[&str] =
    &["'", "\"", "`", "\\", "\\\n", "\n", " ", "#", ";", "$", "(", ")", "{", "}", ",", "=", "|", "!", "[", "]"];
const STUBS: usize = 40;

struct Generator {
    random: fastrand::Rng,
    stubs: usize,
}

impl Generator {
    fn fill(&mut self, template: &str, depth: u8) -> String {
        let part = |mark| match mark {
            '@' => self.command(depth),
            '%' => quoted(&self.command(depth)),
            '^' => format!("`{}`", self.command(depth).replace('\\', "\\\\").replace('`', "\\`")),
            'W' => {
                let word = *self.random.choice(if depth == 0 { &WORDS[..14] } else { WORDS }).unwrap();
                self.fill(word, depth.saturating_sub(1))
            }
            'P' => {
                self.stubs += 1;
                format!("p{}", self.stubs % STUBS)
            }
            other => other.to_string(),
        };
        template.chars().map(part).collect()
    }

    fn script(seed: u64) -> String {
        let mut generator = Self { random: fastrand::Rng::with_seed(seed), stubs: 0 };
        let mut script = generator.command(1 + (seed % 3) as u8);
        // Noise could make a loop endless.
        if seed % 2 == 1 && !["for ((", "while", "f()"].iter().any(|start| script.contains(start)) {
            for _ in 0..generator.random.u8(1..3) {
                script.insert_str(generator.random.usize(..=script.len()), generator.random.choice(NOISE).unwrap());
            }
        }
        script
    }

    fn command(&mut self, depth: u8) -> String {
        if depth == 0 || self.random.u8(..4) == 0 {
            let name = self.fill("P", 0);
            return requoted(&name, &mut self.random) + &self.fill(" W", depth);
        }
        let template = *self.random.choice(COMMANDS).unwrap();
        self.fill(template, depth - 1)
    }
}

/// A directory of stubs that log their arguments, and of the few real programs that scripts name.
fn install(dir: &Path) {
    let stub = dir.join("p0");
    fs::write(&stub, "#!/bin/sh\nIFS='\x1f'\nset -- \"${0##*/}\" \"$@\"\nprintf '%s\x1e' \"$*\" >>\"$HOME/log\"\n")
        .unwrap();
    fs::set_permissions(&stub, fs::Permissions::from_mode(0o755)).unwrap();
    (1..STUBS).for_each(|n| fs::hard_link(&stub, dir.join(format!("p{n}"))).unwrap());
    for (name, real) in [("bash", "bash"), ("sh", "bash"), ("env", "env"), ("xargs", "xargs")] {
        let path = std::env::var_os("PATH").unwrap();
        let real = std::env::split_paths(&path).map(|dir| dir.join(real)).find(|path| path.exists()).unwrap();
        std::os::unix::fs::symlink(real, dir.join(name)).unwrap();
    }
}

/// Whether some command has these arguments, up to its first word that is not literal.
fn saw(analysis: &Analysis, argv: &[&str]) -> bool {
    analysis.commands.iter().any(|command| {
        let known: Vec<_> = command.words.iter().map_while(Word::literal).collect();
        !known.is_empty() && if known.len() == command.words.len() { argv == known } else { argv.starts_with(&known) }
    })
}

#[test]
fn bash_runs_nothing_that_the_analysis_missed() {
    let scratch = tempfile::tempdir().unwrap();
    let (home, log) = (scratch.path(), scratch.path().join("log"));
    install(home);
    let rounds = std::env::var("TOPROPE_TEST_ROUNDS").map_or(600, |rounds| rounds.parse().unwrap());
    let (mut compared, mut missed) = (0, Vec::new());
    for seed in 0..rounds {
        let script = Generator::script(seed);
        let analysis = Catalogue::new().analyse_line(&script, Context { cwd: home, home });
        if analysis.not_understood().is_some() {
            continue;
        }
        fs::write(&log, "").unwrap();
        let mut bash = process::Command::new(home.join("bash"));
        bash.args(["-c", &script]).env_clear().env("PATH", home).env("HOME", home).current_dir(home).output().unwrap();
        let ran = fs::read_to_string(&log).unwrap();
        compared += u64::from(!ran.is_empty());
        let mut calls = ran.split_terminator('\x1e').map(|call| call.split('\x1f').collect::<Vec<_>>());
        missed.extend(calls.find(|argv| !saw(&analysis, argv)).map(|argv| format!("{script:?} ran {argv:?}\n")));
    }
    missed.sort_by_key(String::len);
    assert!(missed.is_empty(), "{} missed:\n{}", missed.len(), missed[..missed.len().min(20)].concat());
    assert!(compared * 2 > rounds, "only {compared} of {rounds} scripts were understood and ran a stub");
}

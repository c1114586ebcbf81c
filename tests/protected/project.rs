//! A project that tracks protected files, and ways to compare the jail with the host.

use crate::common::{Outcome, Place, Run, World};

/// `version NAME` writes every protected file with NAME in it, and `commit NAME` commits all that changed.
/// `forge TEXT` prints a child of `HEAD`, made with plumbing, whose `.mcp.json` is TEXT.
const FUNCTIONS: &str = r#"set -e
version() {
    mkdir -p .claude/skills/$1/scripts .claude/hooks
    for file in .mcp.json .envrc .claude/settings.json .claude/skills/$1/SKILL.md .claude/skills/$1/scripts/run; do
        printf '%s\n' "$1" a b c d e f g last > $file
    done
    chmod +x .claude/skills/$1/scripts/run
    ln -sfn ../skills/$1/scripts/run .claude/hooks/start
}
commit() { echo "$1" > "$1.txt"; git add -A; git commit -qm "$1"; }
forge() {
    git update-index --add --cacheinfo "100644,$(echo "$1" | git hash-object -w --stdin),.mcp.json"
    git commit-tree -m forged -p HEAD "$(git write-tree)"
    git read-tree HEAD
    git update-index -q --refresh
}
"#;

/// `bare` has no protected file, `main` has version one, and `topic` has two and then three in its place.
const HISTORY: &str = "
mkdir .git/info; echo /script.sh > .git/info/exclude
git branch bare; version one; commit one
git switch -qc topic; rm -r .claude; version two; commit two; version three; commit three
git switch -q main; commit later
";

/// Each name outside `.git` with its type and target, what can be run, each file's bytes, and what git makes of it.
const DESCRIBE: &str = r#"
each() { find . -name .git -prune -o ! -name script.sh "$@" | LC_ALL=C sort; }
each -printf '%p %y %l\n'; each -type f -perm -100 -print; each -type f -exec cksum {} +
git status --short --branch; git log --format='%s %T' | sort
"#;

pub struct Project(pub World);

impl Project {
    pub fn new() -> Self {
        let project = Self(World::with_repository(Place::Home));
        project.host(HISTORY);
        project
    }

    #[track_caller]
    pub fn host(&self, script: &str) -> Outcome {
        self.0.host(&format!("{FUNCTIONS}{script}"))
    }

    pub fn jailed(&self, script: &str) -> Outcome {
        self.0.jailed(&[], &format!("{FUNCTIONS}{script}")).finish()
    }

    pub fn describe(&self) -> String {
        self.host(DESCRIBE).stdout
    }

    /// The files in the workspace, outside `.git`, that hold `text`.
    pub fn holding(&self, text: &str) -> String {
        self.host(&format!("grep -RlsF --exclude-dir=.git --exclude=script.sh -e {text} . || true")).stdout
    }
}

/// After `setup` on the host, the runs print and leave in the jail what they do without it, and toprope says nothing.
#[track_caller]
pub fn works_as_on_the_host(setup: &str, runs: &[&str]) {
    let (project, control) = (Project::new(), Project::new());
    project.host(setup);
    control.host(setup);
    for script in runs {
        let expected = control.host(script);
        let outcome = project.jailed(script);
        assert!(outcome.success() && outcome.notices().is_empty(), "{script}\n{outcome}");
        assert_eq!(outcome.stdout, expected.stdout, "{script}");
        let (left, right) = (project.describe(), control.describe());
        assert!(left == right, "{script}\n--- in the jail\n{left}--- on the host\n{right}");
    }
}

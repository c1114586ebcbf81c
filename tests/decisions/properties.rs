//! What holds for every policy, on seeded random ones.

use fastrand::Rng;
use serde_json::{Value, json};
use toprope_gate::policy::grant::{Grant, Rights};
use toprope_gate::policy::quoted;
use toprope_gate::{Gate, Request, Verdict};

use crate::support::*;

const RULES: [&str; 22] = [
    "Bash",
    "Bash(git *)",
    "Bash(git push:*)",
    "Bash(git push --force:*)",
    "bash:rm *",
    "bash:make*",
    "Bash(cat:*)",
    "Bash(curl:*)",
    "Bash(npm publish)",
    "Read",
    "Write",
    "Read(./src/**)",
    "Edit(src/**)",
    "Edit(*.md)",
    "read_file:*.txt",
    "Edit(~/code/outside/**)",
    "Read(~/code/**)",
    "Edit(./.envrc)",
    "WebFetch",
    "WebFetch(domain:a.example.test)",
    "mcp__db",
    "*",
];
const PATHS: [&str; 7] =
    ["README.md", "src/a.txt", "src/new.rs", "../outside/a.txt", ".envrc", ".toprope/plans/a.md", "~/.ssh/id"];
const COMMANDS: [&[&str]; 12] = [
    &["git", "status"],
    &["git", "push", "origin", "main"],
    &["git", "push", "--force"],
    &["git", "reset", "--hard"],
    &["npm", "publish"],
    &["make", "lint"],
    &["rm", "-r", "src"],
    &["rm", "../outside/a.txt"],
    &["cat", "src/a.txt"],
    &["cat", "../outside/a.txt"],
    &["touch", ".envrc"],
    &["curl", "https://a.example.test/x"],
];
const RIGHTS: [(&str, Rights); 5] = [
    ("read", Rights::READ),
    ("create", Rights::CREATE),
    ("append", Rights::APPEND),
    ("write", Rights::WRITE),
    ("delete", Rights::DELETE),
];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// A random policy, as TOML whose last table is `[rules]` and has no `deny` yet, and its deny rules.
fn policy(rng: &mut Rng) -> (String, Vec<&'static str>) {
    let mut some = |items: &[&'static str], most| (0..rng.usize(..=most)).map(|_| pick(rng, items)).collect::<Vec<_>>();
    let (allow, ask, deny) = (some(&RULES, 4), some(&RULES, 2), some(&RULES[1..21], 2));
    let (read, write, protect) =
        (some(&["~/code", "../outside"], 1), some(&["../outside", ".envrc"], 1), some(&["src/**", "*.md"], 1));
    let origins = some(&["https://a.example.test", "https://*.example.test"], 1);
    let mut setting =
        |key, values| some(values, 1).first().map(|value| format!("{key} = '{value}'")).unwrap_or_default();
    let mode = setting("mode", &["auto", "ask", "plan", "bypass"]);
    let (outside, unlisted) = (setting("outside", &["ask", "deny"]), setting("unlisted", &["ask", "deny"]));
    let filesystem = format!("[filesystem]\nread = {read:?}\nwrite = {write:?}\nprotect = {protect:?}\n{outside}");
    (
        format!(
            "{mode}\n{filesystem}\n[network]\nallow = {origins:?}\n{unlisted}\n[rules]\nallow = {allow:?}\nask = {ask:?}\n"
        ),
        deny,
    )
}

fn text((head, deny): &(String, Vec<&str>)) -> String {
    format!("{head}deny = {deny:?}\n")
}

fn desk() -> Desk {
    let desk = Desk::new("");
    desk.write("src/a.txt", "a");
    desk.write("../outside/a.txt", "a");
    desk
}

fn parse(request: &Value) -> Request {
    Request::from_json(&request.to_string()).unwrap()
}

fn requests() -> Vec<Request> {
    let files = PATHS.iter().flat_map(|path| RIGHTS.map(|(right, _)| fs(right, path)));
    let redirections = PATHS.iter().map(|path| shell(&format!("echo x > {path}")));
    let others = [net("https://a.example.test"), tool("mcp__db__query", json!({}))];
    files.chain(redirections).chain(others).map(|request| parse(&request)).chain(COMMANDS.map(Request::argv)).collect()
}

fn outcome(gate: &Gate, request: &Request) -> (Verdict, Option<Grant>) {
    let decision = gate.decide(request);
    (decision.verdict, decision.grant.map(|scope| gate.policy().grant(&scope, None)))
}

/// Asserts that `after` allows nothing that `before` did not.
fn assert_no_wider(desk: &Desk, before: &Gate, after: &Gate, context: &str) {
    for request in requests() {
        let ((old_verdict, old), (new_verdict, new)) = (outcome(before, &request), outcome(after, &request));
        let context = || format!("{}\n{context}", request.summary());
        assert!(new_verdict >= old_verdict, "{old_verdict} became {new_verdict}: {}", context());
        // An approval may add what it shows, so grants compare only where nobody is asked.
        let (Some(old), Some(new), Verdict::Allow) = (old, new, new_verdict) else { continue };
        for path in
            PATHS.map(|path| toprope_gate::policy::grant::normalised(&old.dirs.absolute(path.as_ref(), &desk.ws)))
        {
            for (_, right) in RIGHTS {
                assert!(
                    new.permits(right, &path).is_err() || old.permits(right, &path).is_ok(),
                    "{right:?} of {path:?}: {}",
                    context()
                );
            }
        }
        assert!(new.network.iter().all(|origin| old.network.contains(origin)), "{}", context());
    }
}

#[test]
fn adding_a_deny_rule_never_widens() {
    let (desk, mut rng) = (desk(), Rng::with_seed(1));
    for _ in 0..60 {
        let mut policy = policy(&mut rng);
        desk.policy(&text(&policy));
        let before = desk.gate();
        policy.1.push(pick(&mut rng, &RULES));
        desk.policy(&text(&policy));
        assert_no_wider(&desk, &before, &desk.gate(), &text(&policy));
    }
}

#[test]
fn an_untrusted_project_never_widens() {
    let (desk, mut rng) = (desk(), Rng::with_seed(2));
    for _ in 0..100 {
        let (user, project) = (text(&policy(&mut rng)), text(&policy(&mut rng)));
        desk.policy(&user);
        desk.write("toprope.toml", "");
        let before = desk.gate();
        desk.write("toprope.toml", &project);
        assert_no_wider(&desk, &before, &desk.gate(), &format!("{user}--- project\n{project}"));
    }
}

#[test]
fn what_the_managed_layer_denies_stays_denied() {
    let (desk, mut rng) = (desk(), Rng::with_seed(3));
    for _ in 0..100 {
        let (managed, user) = (text(&policy(&mut rng)), text(&policy(&mut rng)));
        desk.write(desk.options().managed, &managed);
        desk.policy("");
        let alone = desk.gate();
        desk.policy(&user);
        let both = desk.gate();
        for request in requests().iter().filter(|request| alone.decide(request).verdict == Verdict::Deny) {
            assert_eq!(both.decide(request).verdict, Verdict::Deny, "{}\n{managed}--- user\n{user}", request.summary());
        }
    }
}

#[test]
fn the_sandbox_permits_what_check_allows() {
    let (desk, mut rng) = (desk(), Rng::with_seed(4));
    for _ in 0..100 {
        let policy = text(&policy(&mut rng));
        desk.policy(&policy);
        let gate = desk.gate();
        for path in PATHS {
            let real = toprope_gate::policy::grant::normalised(&gate.policy().dirs().absolute(path.as_ref(), &desk.ws));
            let writing = if real.exists() { Rights::WRITE } else { Rights::CREATE };
            for (start, right) in [("cat", Rights::READ), ("echo x >", writing), ("rm", Rights::DELETE)] {
                if let (_, Some(grant)) = outcome(&gate, &Request::shell(format!("{start} {path}"))) {
                    assert_eq!(grant.permits(right, &real), Ok(()), "{start} {path}\n{policy}");
                }
            }
        }
    }
}

fn requoted(rng: &mut Rng, word: &str) -> String {
    let (head, tail) = word.split_at(rng.usize(..word.len()));
    match rng.u8(..5) {
        0 => format!("'{word}'"),
        1 => format!("{head}\"{tail}\""),
        2 => format!("{head}\\{tail}"),
        3 => format!("{head}''{tail}"),
        _ => word.to_owned(),
    }
}

fn wrapped(rng: &mut Rng, words: &[&str]) -> String {
    const PREFIXES: [&str; 9] =
        ["", "env ", "env A=1 ", "A=1 ", "timeout 5 ", "nice -n 2 ", "command ", "nohup ", "xargs "];
    const FRAMES: [&str; 8] =
        ["@", "( @ )", "{ @; }", "echo $( @ )", "true && @", "@ 2>&1 | cat", "for i in 1; do @; done", "f() { @; }; f"];
    let mut line =
        pick(rng, &PREFIXES).to_owned() + &words.iter().map(|word| requoted(rng, word)).collect::<Vec<_>>().join(" ");
    for _ in 0..rng.u8(..3) {
        line = match rng.u8(..4) {
            0 => format!("{} {}", pick(rng, &["bash -lc", "sh -c", "eval"]), quoted([&line])),
            _ => pick(rng, &FRAMES).replace('@', &line),
        };
    }
    line
}

#[test]
fn wrapping_or_requoting_never_weakens_a_verdict() {
    let (desk, mut rng) = (desk(), Rng::with_seed(5));
    for _ in 0..60 {
        let policy = text(&policy(&mut rng));
        desk.policy(&policy);
        let gate = desk.gate();
        for words in COMMANDS.iter().chain(&COMMANDS) {
            let line = wrapped(&mut rng, words);
            let (plain, dressed) = (gate.decide(&Request::argv(*words)), gate.decide(&Request::shell(&line)));
            assert!(dressed.verdict >= plain.verdict, "{line}\n{}\nbecame {}\n{policy}", plain.reason, dressed.reason);
        }
    }
}

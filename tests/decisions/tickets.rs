//! Tickets and approvers, through the library.

use std::fs;

use serde_json::json;
use toprope_gate::approval::{self, Answer, Approver, Duration, Question};
use toprope_gate::policy::grant::Rights;
use toprope_gate::{Refusal, Request, Verdict};

use crate::support::*;

/// Gives one answer, after doing something while the question is up.
struct Person<F>(Answer, F);

impl<F: FnMut(&Question)> Approver for Person<F> {
    fn name(&self) -> String {
        "tester".into()
    }

    fn ask(&mut self, question: &Question) -> Answer {
        self.1(question);
        self.0
    }
}

fn in_session(line: &str, session: &str) -> Request {
    Request::from_json(&with(shell(line), json!({"session": session})).to_string()).unwrap()
}

#[test]
fn a_ticket_yields_the_launch_and_the_record_comes_first() {
    let desk = Desk::new("");
    let mut gate = desk.gate();
    let ticket = gate.authorize(in_session("make all", "s"), None).unwrap();
    let record = desk.audit().remove(0);
    assert_eq!(
        [&record["type"], &record["sessionId"], &record["decision"], &record["mode"]],
        ["permission", "s", "allow", "auto"]
    );
    let authorized = gate.redeem(ticket).unwrap();
    let launch = authorized.launch.unwrap();
    assert_eq!((launch.argv, launch.cwd), (vec!["bash".into(), "-c".into(), "make all".into()], desk.ws.clone()));
    assert_eq!(authorized.grant.permits(Rights::WRITE, &desk.ws.join("a")), Ok(()));
    assert_eq!(gate.authorize(Request::argv(["no-such-program"]), None).err().unwrap().exit_status(), 127);
}

#[test]
fn there_is_no_ticket_without_a_record() {
    let desk = Desk::new("");
    desk.write(desk.state.join("audit"), "a file in the way");
    assert_eq!(desk.gate().authorize(Request::shell("true"), None).err().unwrap().exit_status(), 125);
}

#[test]
fn any_change_before_the_launch_voids_a_ticket() {
    let changes = [
        (":", true),
        ("cp /bin/true new; mv new tool", false),
        ("ln -sfn b link", false),
        ("git remote set-url origin https://b.example.test/app", false),
        ("printf '[rules]\\ndeny = [\"Bash\"]' > toprope.toml", false),
        ("echo 'mode = \"ask\"' > toprope.toml", false),
    ];
    for (change, survives) in changes {
        let desk = Desk::new("");
        desk.host("cp /bin/true tool; ln -s a link; git remote add origin https://a.example.test/app");
        let mut gate = desk.gate();
        let mut person = Person(Answer::Allow(Duration::Once), |_: &Question| {});
        let tickets = [Request::argv(["./tool"]), Request::shell("cat link; git fetch")]
            .map(|request| gate.authorize(request, Some(&mut person)).unwrap());
        desk.host(change);
        let void = tickets
            .into_iter()
            .filter_map(|ticket| gate.redeem(ticket).err())
            .inspect(|refusal| assert!(matches!(refusal, Refusal::Void(_))));
        assert_eq!(void.count() == 0, survives, "{change}");
        assert_eq!(desk.audit().last().unwrap()["decision"] == "allow", survives, "{change}");
    }
}

#[test]
fn an_approval_is_for_what_was_shown() {
    let desk = Desk::new("");
    desk.host("ln -s ../outside/shown link");
    let mut gate = desk.gate();
    let mut person = Person(Answer::Allow(Duration::Always), |question: &Question| {
        assert!(question.approvals[0].consequence.ends_with("outside/shown"));
        desk.host("ln -sfn ../outside/swapped link");
    });
    let ticket = gate.authorize(Request::shell("cat link"), Some(&mut person)).unwrap();
    assert!(matches!(gate.redeem(ticket), Err(Refusal::Void(_))));
}

#[test]
fn an_approval_adds_only_the_thing_shown() {
    let desk = Desk::new("[rules]\nask = ['Read(./notes/**)']");
    let mut gate = desk.gate();
    let mut person =
        Person(Answer::Allow(Duration::Once), |question: &Question| assert_eq!(question.approvals.len(), 3));
    let ticket = gate.authorize(Request::shell("cat ../outside/a notes/a > .envrc"), Some(&mut person)).unwrap();
    let grant = gate.redeem(ticket).unwrap().grant;
    let permits = |rights, path| grant.permits(rights, &desk.home.join("code").join(path)).is_ok();
    assert!(
        permits(Rights::READ, "outside/a")
            && permits(Rights::READ, "ws/notes/a")
            && permits(Rights::CREATE, "ws/.envrc")
    );
    assert!(!permits(Rights::WRITE, "outside/a") && !permits(Rights::READ, "outside/b"));
    assert!(!permits(Rights::READ, "ws/notes/b") && !permits(Rights::CREATE, "ws/.mcp.json"));
}

#[test]
fn leave_to_delete_is_no_leave_to_write() {
    let desk = Desk::new("[filesystem]\nprotect = ['db']");
    desk.host("touch .envrc db");
    let gate = desk.gate();
    let grant = gate.policy().grant(&gate.decide(&Request::shell("rm .envrc db; make")).grant.unwrap(), None);
    for path in [".envrc", "db"].map(|name| desk.ws.join(name)) {
        assert!(grant.permits(Rights::DELETE, &path).is_ok() && grant.permits(Rights::CREATE, &path).is_err());
    }
}

#[test]
fn revoking_a_grant_voids_the_tickets_that_rest_on_it() {
    let desk = Desk::new("mode = 'ask'");
    let mut gate = desk.gate();
    drop(
        gate.authorize(
            Request::shell("make lint"),
            Some(&mut Person(Answer::Allow(Duration::Always), |_: &Question| {})),
        )
        .unwrap(),
    );
    let ticket = gate.authorize(Request::shell("make lint"), None).unwrap();
    approval::revoke(&desk.state, &[approval::grants(&desk.state).unwrap().remove(0).id]).unwrap();
    assert!(matches!(gate.redeem(ticket), Err(Refusal::Void(_))));
}

#[test]
fn always_saves_the_smallest_rule_that_serves() {
    let secret = format!("deploy-tool --token {}", fake_token());
    let table: [(&str, &[&str], &str, &str); 7] = [
        ("for f in a b\ndo make lint\ndone", &["Bash(make lint:*)"], "make lint", "make deploy"),
        ("API_KEY=FAKE-123 make smoke", &["Bash(make smoke:*)"], "make smoke", "make"),
        ("npm run build -- --watch", &["Bash(npm run build:*)"], "npm run build", "npm run deploy"),
        ("python3 -m pytest -x", &["Bash(python3 -m pytest:*)"], "python3 -m pytest", "python3 -c 1"),
        ("git stash push -m x", &["Bash(git stash:*)"], "git stash push", "git stash drop"),
        ("git reset --hard", &["Bash(git reset --hard)"], "git reset --hard", "git reset --hard HEAD~9"),
        (&secret, &[], "ls", &secret),
    ];
    for (line, saved, passes, still_asks) in table {
        let desk = Desk::new("mode = 'ask'");
        let outcome = desk
            .gate()
            .authorize(Request::shell(line), Some(&mut Person(Answer::Allow(Duration::Always), |_: &Question| {})));
        assert_eq!(outcome.is_ok(), !saved.is_empty(), "{line}");
        let permits = approval::grants(&desk.state).unwrap().into_iter().map(|grant| match grant.term {
            approval::Term::Always(permit) => permit.to_string(),
            other => panic!("{other:?}"),
        });
        assert_eq!(permits.collect::<Vec<_>>(), saved);
        let gate = desk.gate();
        assert_eq!(
            [passes, still_asks].map(|line| gate.decide(&Request::shell(line)).verdict),
            [Verdict::Allow, Verdict::Ask],
            "{line}"
        );
        let stored =
            fs::read_to_string(desk.state.join("grants.json")).unwrap_or_default() + &json!(desk.audit()).to_string();
        assert!(!stored.contains("FAKE-123") && !stored.contains(&fake_token()), "{stored}");
    }
}

#[test]
fn a_grant_holds_for_one_actor_session_and_workspace() {
    let desk = Desk::new("mode = 'ask'");
    let mut gate = desk.gate();
    drop(
        gate.authorize(
            in_session("make lint", "one"),
            Some(&mut Person(Answer::Allow(Duration::Session), |_: &Question| {})),
        )
        .unwrap(),
    );
    gate.refresh().unwrap();
    let request = in_session("make lint", "one");
    assert_eq!(gate.decide(&request).verdict, Verdict::Allow);
    assert_eq!(gate.decide(&in_session("make lint", "two")).verdict, Verdict::Ask);
    assert_eq!(gate.decide(&Request { actor: Some("skill:x".into()), ..request.clone() }).verdict, Verdict::Ask);
    let elsewhere = toprope_gate::Options { workspace: Some(desk.outside.clone()), ..desk.options() };
    assert_eq!(toprope_gate::Gate::open(elsewhere).unwrap().decide(&request).verdict, Verdict::Ask);
    desk.policy("[rules]\nask = ['Bash(make:*)']");
    assert_eq!(desk.gate().decide(&request).verdict, Verdict::Ask);
}

#[test]
fn of_many_retries_at_once_only_one_gets_an_approval() {
    let desk = Desk::new("mode = 'ask'");
    let Err(Refusal::Unapproved { id, .. }) = desk.gate().authorize(Request::shell("make"), None) else { panic!() };
    approval::approve(&desk.state, &id, Duration::Once).unwrap();
    let passed = std::thread::scope(|scope| {
        let retries = [(); 8]
            .map(|()| desk.gate())
            .map(|mut gate| scope.spawn(move || gate.authorize(Request::shell("make"), None).is_ok()));
        retries.into_iter().map(|retry| retry.join().unwrap()).filter(|passed| *passed).count()
    });
    assert_eq!(passed, 1);
}

#[test]
fn a_session_that_read_untrusted_content_is_asked_about_what_undo_cannot_cover() {
    let desk = Desk::new("[rules]\nallow = ['Bash(git push:*)', 'WebFetch']");
    let mut gate = desk.gate();
    let fetch = with(tool("WebFetch", json!({"url": "https://example.test"})), json!({"session": "read"}));
    drop(gate.authorize(Request::from_json(&fetch.to_string()).unwrap(), None).unwrap());
    let verdicts = [("git push", "read"), ("make", "read"), ("git push", "clean")]
        .map(|(line, session)| desk.gate().decide(&in_session(line, session)).verdict);
    assert_eq!(verdicts, [Verdict::Ask, Verdict::Allow, Verdict::Allow]);
}

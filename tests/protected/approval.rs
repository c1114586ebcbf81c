//! A held change reaches the disk only by an approval that shows its diff.

use serde_json::Value;

use crate::common::{Outcome, Run, Terminal};
use crate::project::Project;

impl Project {
    /// Runs a script that must hold something, and returns the id that the user is told to approve.
    #[track_caller]
    fn hold(&self, script: &str) -> String {
        let outcome = self.jailed(script).ok().says(&["held", "jail.protected", "`toprope approve "]);
        outcome.stderr.split("`toprope approve ").nth(1).and_then(|rest| rest.split('`').next()).expect("an id").into()
    }

    fn toprope(&self, args: &[&str]) -> Outcome {
        self.0.toprope(args).finish()
    }

    fn waiting(&self) -> Vec<Value> {
        let listed = self.toprope(&["approvals", "--json"]).ok().stdout;
        listed.lines().map(|line| serde_json::from_str(line).expect("JSON")).collect()
    }
}

#[test]
fn an_approval_shows_and_applies_every_kind_of_change_and_can_be_undone() {
    let script =
        "sed -i s/one/planted/ .envrc; git rm -q .mcp.json; git reset -q; ln -s ../../README.md .claude/hooks/link
        echo new | install /dev/stdin .claude/hooks/new; echo hook > .git/hooks/post-merge
        echo odd > \"$(printf '.claude/hooks/\\377')\"";
    let (project, control) = (Project::new(), Project::new());
    let before = project.describe();
    control.host(script);
    let id = project.hold(script);
    assert_eq!(project.describe(), before);

    let listed = project.toprope(&["approvals"]).ok().stdout;
    let approved = project.toprope(&["approve", &id]).ok().stdout;
    for line in ["-one", "+planted", "+new", "+hook", "+odd", "+-> ../../README.md", "--- a/.mcp.json"] {
        assert!([&listed, &approved].iter().all(|text| text.lines().any(|shown| shown == line)), "{line}\n{approved}");
    }
    assert!(!approved.contains("not shown"), "{approved}");
    assert_eq!(project.describe(), control.describe());
    assert_eq!(project.0.read(".git/hooks/post-merge"), "hook\n");
    assert!(project.waiting().is_empty());
    project.toprope(&["approve", &id]).exits(2);

    let audit = project.0.audit();
    assert!(audit.iter().any(|record| record["heldId"] == *id));
    let approval: Vec<_> = audit.iter().filter(|record| record["toolName"] == "toprope.approve").collect();
    assert_eq!((&approval[0]["decision"], &approval[1]["status"]), (&"allow".into(), &"success".into()));

    project.toprope(&["undo"]).ok();
    assert_eq!(project.describe(), before);
}

#[test]
fn a_terminal_is_asked_after_the_diff() {
    let project = Project::new();
    let id = project.hold("echo planted > .envrc");
    for (answer, status) in [("\n", 126), ("n\n", 126), ("y\n", 0)] {
        assert_eq!(project.holding("planted"), "");
        let (_terminal, mut approve) = Terminal::start(&project.0, &["toprope", "approve", &id]);
        approve.expect("+planted");
        approve.expect("Apply these changes?");
        approve.send(answer);
        approve.finish().exits(status);
    }
    assert_eq!(project.0.read(".envrc"), "planted\n");
}

#[test]
fn a_denial_drops_the_change() {
    let project = Project::new();
    let (first, second) = (project.hold("echo first > .envrc"), project.hold("echo second > .envrc"));
    project.toprope(&["deny", &first]).ok();
    project.toprope(&["approve", &first]).exits(2);
    project.toprope(&["approve", &second, "--always"]).exits(2);
    project.toprope(&["approve", &second]).ok();
    assert_eq!(project.0.read(".envrc"), "second\n");
}

#[test]
fn a_sandbox_cannot_approve() {
    let project = Project::new();
    let id = project.hold("echo planted > .envrc");
    project.0.install(&project.0.binary, "tool");
    assert!(!project.jailed(&format!("env -u TOPROPE_SANDBOX ./tool approve {id}")).success());
    assert!(!project.0.read(".envrc").contains("planted"));
    project.host(&format!("./tool approve {id}"));
    assert_eq!(project.0.read(".envrc"), "planted\n");
}

#[test]
fn nothing_is_applied_over_a_later_edit_or_through_a_link() {
    let obstacles = [
        ("echo mine > sub/.envrc", "rm sub/.envrc", "changed since"),
        ("ln -s ../../outside/file sub/.envrc", "rm sub/.envrc", "changed since"),
        ("rmdir sub; ln -s ../outside sub", "rm sub; mkdir sub", "link"),
        ("rmdir sub", "mkdir sub", "gone"),
    ];
    for (obstacle, cure, reason) in obstacles {
        let project = Project::new();
        let id = project.hold("mkdir sub; echo planted | tee .envrc > sub/.envrc");
        project.host(obstacle);
        project.toprope(&["approve", &id]).exits(2).says(&["sub/.envrc", reason]);
        assert!(project.waiting()[0]["held"]["obstacle"].is_string());
        assert_eq!(project.holding("planted"), "");
        assert_eq!(project.host("ls -A ../outside").stdout, "");
        project.host(cure);
        project.toprope(&["approve", &id]).ok();
        assert_eq!(project.0.read("sub/.envrc"), "planted\n");
    }
}

#[test]
fn the_review_says_what_it_does_not_show() {
    let token = format!("ghp_{}", "aB3dE5gH7jK9".repeat(3));
    let project = Project::new();
    project.hold(&format!(
        r"echo {token} >> .mcp.json; printf 'a\0\nplanted\n' > .claude/hooks/binary; printf '\033[2Jb\n' > .claude/hooks/clear"
    ));
    let listed = project.toprope(&["approvals"]).ok().stdout;
    assert!(!listed.contains(&token) && !listed.contains('\x1b') && listed.contains("[2Jb"), "{listed}");
    let waiting = project.waiting();
    let concealed = waiting[0]["held"]["concealed"].as_array().unwrap();
    assert_eq!(concealed.len(), 2, "{listed}");
    for (file, text) in concealed.iter().zip(["planted", &token]) {
        let copy = file["copy"].as_str().unwrap();
        assert!(listed.contains(copy) && project.0.read(copy).contains(text), "{listed}");
    }
}

#[test]
fn approved_bytes_follow_their_branch() {
    let project = Project::new();
    let id = project.hold("git branch agent $(forge planted); git switch -q agent");
    project.toprope(&["approve", &id]).ok();
    project.host("git switch -q main");
    project.jailed("git switch -q agent").ok().quiet();
    assert_eq!(project.0.read(".mcp.json"), "planted\n");
}

#[test]
fn many_files_get_a_few_lines_and_the_report_names_them_all() {
    let project = Project::new();
    let report = project.0.root.join("report.json");
    let script = "for n in $(seq 40); do echo $n > .claude/hooks/$n; done";
    let outcome = project.0.jailed(&["--report", report.to_str().unwrap()], script).finish().ok().says(&["35 more"]);
    assert_eq!(outcome.notices().len(), 6);
    let report: Value = serde_json::from_str(&project.0.read(report)).unwrap();
    assert_eq!(report["held"].as_array().unwrap().len(), 40);
    assert_eq!(report["heldId"], project.waiting()[0]["id"]);
}

#[test]
fn a_dry_run_only_names_them() {
    let project = Project::new();
    project.0.jailed(&["--dry-run"], "echo planted > .envrc").finish().ok().says(&["would hold", ".envrc"]);
    assert!(project.waiting().is_empty());
}

#[test]
fn old_changes_expire_and_the_oldest_make_room() {
    let project = Project::new();
    let store = project.0.state.join("held/v1");
    let expired = project.hold("echo 1 > .envrc");
    project.host(&format!("touch -d '8 days ago' {}/{expired}", store.display()));
    project.toprope(&["approve", &expired]).exits(2);
    let oldest = project.hold("echo 2 > .envrc");
    assert!(!store.join(expired).exists() && store.join(&oldest).exists());
    project.host(&format!("cd {}; touch -d yesterday {oldest}; mkdir $(seq 99)", store.display()));
    let newest = project.hold("echo 3 > .envrc");
    assert_eq!(project.waiting().iter().map(|held| &held["id"]).collect::<Vec<_>>(), [&newest]);
}

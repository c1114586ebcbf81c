//! The signer, with real keys, and signed project policies.

use crate::common::Run;
use crate::office::sign_with_ssh;
use crate::support::*;

const ALLOWED: &str = "git.signing = 'allow'";
const WORK: &str = "git commit -q --allow-empty -m signed && git tag -m one v1";
const VERIFY: &str = "git verify-commit HEAD; git verify-tag v1";

fn signatures(desk: &Desk) -> Vec<String> {
    let records =
        desk.audit().into_iter().filter(|record| record["signed"].is_string() && record["policyHash"].is_string());
    records.map(|record| record["reason"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_ssh_key_signs_once_it_is_granted_and_each_use_is_logged() {
    let desk = Desk::new("");
    sign_with_ssh(&desk);
    desk.cli(&["run", "-c", WORK]).exits(126).says(&["Sign commits and tags as Test <test@example.test>"]);
    let waiting: serde_json::Value = serde_json::from_str(&desk.cli(&["approvals", "--json"]).stdout).unwrap();
    desk.cli(&["approve", "--always", waiting["id"].as_str().unwrap()]).ok();
    desk.cli(&["run", "-c", WORK]).ok().quiet();
    desk.host(VERIFY);
    let logged = signatures(&desk);
    assert!(logged.len() == 2 && logged[0].ends_with(": signed") && logged[1].contains("the tag v1"), "{logged:?}");

    let rewrite =
        "git switch -qc topic HEAD~1 && touch a && git add a && git commit -qm a --author 'B <b@example.test>' &&
        git rebase -q main && git switch -q main && git merge -q --no-ff -m merge topic";
    desk.cli(&["run", "-c", rewrite]).ok().quiet();
    desk.host("git verify-commit main topic");
}

#[test]
fn a_key_that_only_an_agent_holds_signs() {
    let desk = Desk::new(ALLOWED);
    sign_with_ssh(&desk);
    desk.host(r#"git config --global user.signingKey "key::$(cat ~/.ssh/signing.pub)""#);
    let script = format!("ssh-add -q ~/.ssh/signing; rm ~/.ssh/signing; toprope run -c '{WORK}'");
    desk.command("ssh-agent").args(["sh", "-ec", &script]).finish().ok().quiet();
    desk.host(VERIFY);
    desk.cli(&["run", "-c", "git commit --allow-empty -m locked"]).exits(128).says(&["ssh-keygen failed"]);
}

#[test]
fn a_gpg_key_signs() {
    let desk = Desk::new(ALLOWED);
    let script = format!(
        "trap 'gpgconf --kill all' EXIT
        gpg -q --batch --passphrase '' --quick-gen-key 'Test <test@example.test>' ed25519 sign
        git config commit.gpgSign true
        toprope run -c 'git commit -q --allow-empty -m signed && git tag -sm one v1'; {VERIFY}"
    );
    desk.host(&script).quiet();
    assert_eq!(signatures(&desk).len(), 2);
}

#[test]
fn nothing_else_is_signed() {
    let desk = Desk::new(ALLOWED);
    sign_with_ssh(&desk);
    let granted = |script: &str| desk.jailed(&["--secret", "signing"], script).finish();
    let sign = |text: &str| {
        granted(&format!(
            "{text} | \"$(git config gpg.program)\" --status-fd=2 -bsau \"$(git config user.signingKey)\""
        ))
    };
    sign("echo 'I owe you'").exits(2).says(&["not a well-formed commit or tag"]);
    granted("GIT_COMMITTER_NAME=Other git commit --allow-empty -m x").exits(128).says(&["in the name of Other"]);
    granted("git commit -Sother --allow-empty -m x").exits(128).says(&["the key other"]);
    granted("cat ~/.ssh/signing").exits(1);
    // A test suite's own repositories are left alone.
    granted("cd /tmp; git init -q; git -c user.name=Other commit -q --allow-empty -m x").ok().quiet();
    assert!(signatures(&desk).is_empty());
    assert!(sign("git cat-file commit HEAD").ok().stdout.contains("SSH SIGNATURE"));

    desk.jailed(&[], "git config user.name Other").finish().ok();
    desk.cli(&["run", "-c", WORK]).exits(126).says(&["as Other <test@example.test>"]);
}

#[test]
fn a_script_gets_no_signer_and_its_commit_can_be_signed_afterwards() {
    let desk = Desk::new(ALLOWED);
    sign_with_ssh(&desk);
    desk.jailed(&[], "git add .; git commit -qm script")
        .finish()
        .ok()
        .says(&["unsigned", "git commit --amend --no-edit"]);
    desk.host("! git verify-commit HEAD");
    desk.cli(&["run", "-c", "git commit --amend --no-edit"]).ok().quiet();
    desk.host("git verify-commit HEAD");
    desk.policy("git.signing = 'deny'");
    desk.cli(&["run", "-c", "git commit --allow-empty -m x"]).ok().says(&["unsigned"]);
}

#[test]
fn a_project_policy_that_an_allowed_key_signed_needs_no_trust() {
    let desk = Desk::new("");
    let policy = "[network]\nallow = ['https://docs.example.test']\n";
    let expect = |verdict| desk.requests(&[], &[(verdict, net("https://docs.example.test"))]);
    desk.write("toprope.toml", policy);
    desk.host("for key in lead other; do ssh-keygen -qN '' -t ed25519 -f ../$key; done; toprope trust --sign ../lead");
    expect(ASK);
    let signers = format!("trust.signers = ['lead@example.test {}']\n", desk.read("../lead.pub").trim());
    desk.policy(&signers);
    expect(ALLOW);
    desk.write("toprope.toml", format!("\u{feff}{}", policy.replace('\n', "\r\n")));
    expect(ALLOW);

    desk.write("toprope.toml", format!("{policy}# edited\n"));
    expect(ASK);
    assert!(desk.cli(&["policy", "show"]).ok().stderr.contains("its signature does not count"));
    for (verdict, key, namespace) in
        [(ASK, "other", "toprope-policy"), (ASK, "lead", "git"), (ALLOW, "lead", "toprope-policy")]
    {
        desk.host(&format!("rm toprope.toml.sig; ssh-keygen -Y sign -f ../{key} -n {namespace} toprope.toml"));
        expect(verdict);
    }
    desk.policy("");
    desk.write("toprope.toml", format!("{signers}{policy}"));
    desk.host("toprope trust --sign ../lead");
    expect(ASK);
}

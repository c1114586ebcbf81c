//! SSH signatures and model-signing bundles.

use serde_json::{Value, json};

use crate::common::World;
use crate::shop::*;

/// The exit status, whether the signer is allowed, and the changed and unlisted files.
fn verdict(world: &World) -> Value {
    let (review, status) = world.review("../outside/demo");
    let signature = &review["signatures"][0];
    json!([status, signature["allowed"], signature["changed"], signature["unlisted"]])
}

fn faults_are_told_apart(world: &World, policy: &str) {
    assert_eq!(verdict(world), json!([0, false, [], []]));
    world.write("toprope.toml", policy);
    assert_eq!(verdict(world), json!([0, false, [], []]), "a project's file is not trusted yet");
    world.write(world.config.join("policy.toml"), policy);
    assert_eq!(verdict(world), json!([0, true, [], []]));
    world.skill("add --yes ../outside/demo").ok().prints(&["an allowed signer", "no network; no secrets"]);
    world.host("touch ../outside/demo/more");
    assert_eq!(verdict(world), json!([3, true, [], ["more"]]));
    world.host("cd ../outside/demo; rm more; echo >> SKILL.md");
    assert_eq!(verdict(world), json!([3, true, ["SKILL.md"], []]));
}

#[test]
fn ssh_signatures() {
    for kind in ["ed25519", "ecdsa", "ecdsa -b 384", "rsa -b 2048"] {
        let world = shop("true");
        let key = world.host(&format!("ssh-keygen -q -N '' -t {kind} -f ../key; cat ../key.pub")).stdout;
        world.skill("sign ../outside/demo --key ../key").ok();
        world.host("cd ../outside/demo; sha256sum -c SKILL.sums");
        faults_are_told_apart(&world, &format!("skills.signers = ['ada@example.test {}']", key.trim()));

        world.host("cd ../outside/demo; sha256sum SKILL.md scripts/run.sh > SKILL.sums");
        world.skill("inspect ../outside/demo").exits(3).prints(&["does not match what it signs"]);
        world.host("cd ../outside/demo; ssh-keygen -q -Y sign -n git -f ../../key < SKILL.sums > SKILL.sums.sig");
        world.skill("inspect ../outside/demo").exits(3).prints(&["another purpose"]);
        world.host("rm ../outside/demo/SKILL.sums*");
        world.skill("update").exits(126).prints(&["ada@example.test signed the old version"]);
    }
}

const SIGNER: &str = r#"
import base64, hashlib, json, subprocess
def openssl(line, data=None):
    return subprocess.run("openssl " + line, shell=True, check=True, input=data, capture_output=True).stdout
new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-384 -sha384 -nodes -days 2"
for root in ["root", "other"]:
    openssl(f"{new} -subj /CN=Root -keyout {root}.key -out {root}.pem")
leaf = openssl(f"{new} -subj /CN=Publisher -keyout leaf.key -CA root.pem -CAkey root.key -outform der"
    " -addext basicConstraints=critical,CA:FALSE")
digest = lambda name: hashlib.sha256(open("../outside/demo/" + name, "rb").read()).hexdigest()
files = [{"algorithm": "sha256", "name": name, "digest": digest(name)} for name in ["SKILL.md", "scripts/run.sh"]]
payload = json.dumps({"predicateType": "https://model_signing/signature/v1.0", "predicate": {"resources": files}}).encode()
kind = "application/vnd.in-toto+json"
signature = openssl("dgst -sha384 -sign leaf.key", f"DSSEv1 {len(kind)} {kind} {len(payload)} ".encode() + payload)
text = lambda data: base64.b64encode(data).decode()
print(json.dumps({
    "verificationMaterial": {"x509CertificateChain": {"certificates": [{"rawBytes": text(leaf)}]}},
    "dsseEnvelope": {"payloadType": kind, "payload": text(payload), "signatures": [{"sig": text(signature)}]},
}))
"#;

#[test]
fn model_signing_bundles() {
    let world = shop("true");
    world.write("signer.py", SIGNER);
    world.host("python3 signer.py > ../outside/demo/skill.oms.sig");
    world.write(world.config.join("policy.toml"), "skills.certificates = ['other.pem']");
    world.skill("inspect ../outside/demo").ok().prints(&["unknown signer (Publisher)"]);
    faults_are_told_apart(&world, "skills.certificates = ['root.pem']");
    world.host("sed -i 's/\"payload\": \"e/\"payload\": \"f/' ../outside/demo/skill.oms.sig");
    world.skill("inspect ../outside/demo").exits(3).prints(&["does not match what it signs"]);
}

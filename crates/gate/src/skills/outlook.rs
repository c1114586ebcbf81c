//! What would hold a skill in check here, in words for whoever has to approve it.

use serde::Serialize;
use toprope_policy::{Boundary, Request, SkillGrant, Verdict};
use toprope_skills::Review;
use toprope_skills::review::Kind;

use crate::Gate;

#[derive(Debug, Clone, Serialize)]
pub struct Outlook {
    pub isolation: String,
    pub grant: SkillGrant,
    /// What it seems to want, and would not get.
    pub withheld: Vec<String>,
    pub approvals: Vec<String>,
    pub trust_boundaries: Vec<TrustBoundary>,
    pub verification: &'static str,
    pub rollback: &'static str,
}

#[derive(Debug, Clone, Serialize)]
pub struct TrustBoundary {
    pub what: &'static str,
    pub controlled_by: String,
}

impl Gate {
    pub fn outlook(&self, review: &Review, grant: &SkillGrant) -> Outlook {
        let actor = format!("skill:{}", review.name);
        let probe = Request { actor: Some(actor.clone()), network: Some(Vec::new()), ..Request::argv(["./script"]) };
        let mut decision = self.decide_afresh(&probe);
        decision.grant.iter_mut().filter(|_| !review.is_signed()).for_each(|scope| self.policy.hold_unsigned(scope));
        let boundary = decision.grant.and_then(|scope| scope.boundary).unwrap_or(Boundary::Jail);
        let has = |kind: Kind| review.findings.iter().any(|finding| finding.kind == kind);

        let wants = [
            (has(Kind::Origin) && grant.net.is_empty(), "the origins that it names; grant one with --net ORIGIN"),
            (has(Kind::Download) && grant.net.is_empty(), "the network for its downloads"),
            (has(Kind::Credential) && grant.secrets.is_empty(), "every credential; grant one with --secret NAME"),
            (has(Kind::Claim), "the permissions that it claims, which are only a request"),
        ];
        let running = match decision.verdict {
            Verdict::Allow => "a script runs unasked within the grant, and what goes beyond it is refused and logged",
            Verdict::Ask => "each run of a script is asked",
            Verdict::Deny => "this policy lets no script run",
        };
        let approvals = [
            running,
            "what its instructions tell the agent to do is judged as the agent's own action",
            "any change to its files stops it until a person approves again",
        ];
        let signer = review.signatures.iter().find(|_| review.is_signed()).map(|signature| &signature.signer);
        let author = signer
            .map_or("whoever can write to its source; no allowed signer vouches for it".into(), |signer| {
                format!("{signer}, whose signature your policy allows")
            });
        let boundaries = [
            Some(("its instructions and scripts", author)),
            has(Kind::RunsUncalled)
                .then(|| ("what runs uncalled", "the author; the agent may start it outside toprope".into())),
            (has(Kind::Dependency) || has(Kind::Download)).then(|| {
                ("its dependencies and downloads", "their publishers, who can change them after this review".into())
            }),
            Some(("the pages and files that it reads", "whoever wrote them; they are data, and grant nothing".into())),
            Some(("its grant", "you, for these hashes only, within your policy".into())),
            Some(("the sandbox", "this machine's kernel, as toprope sets it up".into())),
        ];
        Outlook {
            isolation: format!("its scripts run as {actor} in the {boundary}"),
            grant: grant.clone(),
            withheld: wants.into_iter().filter(|(wanted, _)| *wanted).map(|(_, what)| what.to_owned()).collect(),
            approvals: approvals.map(str::to_owned).into(),
            trust_boundaries: (boundaries.into_iter().flatten())
                .map(|(what, controlled_by)| TrustBoundary { what, controlled_by })
                .collect(),
            verification: "`toprope diff` shows what a run changed, and `toprope skill run --verify CONTRACT` holds it to a contract",
            rollback: "`toprope undo` takes back changed files; what was sent to an origin cannot be taken back",
        }
    }
}

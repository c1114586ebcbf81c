//! The grants that people have made, and the sessions that have read untrusted content.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time;

use serde::{Deserialize, Serialize};
use toprope_audit::Timestamp;
use toprope_policy::permit::{Held, Operation, Permit, Session};
use toprope_policy::{Policy, Request};

use super::{Duration, Question, outside_sandbox};
use crate::Error;
use crate::hooked::bound_session;
use crate::ids::fresh_id;
use crate::records::record_by_person;
use crate::store::Stored;
use crate::trust::Family;

pub(super) const HOUR: time::Duration = time::Duration::from_secs(3600);

pub(super) fn is_within(since: Timestamp, span: time::Duration) -> bool {
    since.0.elapsed().unwrap_or_default() < span
}

/// What a grant is for, and how long it lasts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "duration", rename_all = "lowercase")]
pub enum Term {
    /// One retry of one request, within an hour.
    Once {
        operation: String,
        target: String,
        fingerprint: String,
    },
    /// One session, for at most a day.
    Session {
        session: String,
        #[serde(flatten)]
        permit: Permit,
    },
    Always(Permit),
}

/// A grant that a person made. It holds for one actor in one workspace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredGrant {
    pub id: String,
    pub actor: Option<String>,
    #[serde(flatten)]
    pub term: Term,
    pub workspace: PathBuf,
    pub granted_by: String,
    pub granted_at: Timestamp,
}

impl StoredGrant {
    fn is_live(&self) -> bool {
        match self.term {
            Term::Once { .. } => is_within(self.granted_at, HOUR),
            Term::Session { .. } => is_within(self.granted_at, 24 * HOUR),
            Term::Always(_) => true,
        }
    }

    /// Whether it holds in the repository's other work trees too. A path or a command may mean something else there.
    fn is_for_repository(&self) -> bool {
        matches!(self.term, Term::Always(Permit { operation: Operation::Connect | Operation::Credential, .. }))
    }

    fn is_for(&self, wanted: &str) -> bool {
        matches!(&self.term, Term::Once { fingerprint, .. } if fingerprint == wanted) && self.is_live()
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Influence {
    source: String,
    at: Timestamp,
}

impl Influence {
    /// One MCP server's content does not count against that server, so a second source has to be noted too.
    fn lacks(&self, source: &str) -> bool {
        self.source != source && toprope_policy::server::sole_source(&self.source).is_some()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    grants: Vec<StoredGrant>,
    /// By session, and by the id of an `agent` call.
    influenced: BTreeMap<String, Influence>,
}

impl Stored for Ledger {
    const NAME: &'static str = "grants.json";

    fn prune(&mut self) {
        self.grants.retain(StoredGrant::is_live);
        self.influenced.retain(|_, influence| is_within(influence.at, 30 * 24 * HOUR));
    }
}

impl Ledger {
    /// Saves an approval.
    pub fn grant(state: &Path, question: &Question, duration: Duration, granted_by: &str) -> Result<(), Error> {
        question.offers(duration)?;
        let permits = question.permits().unwrap_or_default().into_iter().cloned();
        let terms: Vec<Term> = match (duration, &question.session) {
            (Duration::Always, _) => permits.map(Term::Always).collect(),
            (Duration::Session, Some(session)) => {
                let session = bound_session(question.lodging.as_deref(), session);
                permits.map(|permit| Term::Session { session: session.clone(), permit }).collect()
            }
            _ => {
                let Question { operation, request: target, fingerprint, .. } = question.clone();
                vec![Term::Once { operation, target, fingerprint }]
            }
        };
        let Question { actor, workspace, .. } = question;
        Self::update(state, |ledger| {
            for term in terms {
                ledger.grants.retain(|old| (&old.term, &old.actor, &old.workspace) != (&term, actor, workspace));
                let (actor, workspace, granted_by) = (actor.clone(), workspace.clone(), granted_by.to_owned());
                ledger.grants.push(StoredGrant {
                    id: fresh_id(),
                    actor,
                    term,
                    workspace,
                    granted_by,
                    granted_at: Timestamp::now(),
                });
            }
            Ok(())
        })
    }

    /// Uses up the approval of one request. Of several retries at once, only one gets it.
    pub fn spend(state: &Path, fingerprint: &str) -> Result<Option<StoredGrant>, Error> {
        Self::update(state, |ledger| {
            Ok(ledger.grants.iter().position(|grant| grant.is_for(fingerprint)).map(|at| ledger.grants.remove(at)))
        })
    }

    /// An agent in a jail could go on under another session's id, so the mark is also put on its `lodging`.
    pub fn mark_influenced(state: &Path, session: &str, lodging: Option<&str>, source: &str) -> Result<(), Error> {
        Self::update(state, |ledger| {
            for id in lodging.into_iter().chain([session]) {
                let source = match ledger.influenced.get(id) {
                    Some(known) if known.lacks(source) => format!("{source}, and from {}", known.source),
                    Some(_) => continue,
                    None => source.to_owned(),
                };
                ledger.influenced.insert(id.to_owned(), Influence { source, at: Timestamp::now() });
            }
            Ok(())
        })
    }
}

/// The part of the ledger that bears on one workspace, ready for matching.
pub(crate) struct InForce {
    grants: Vec<(StoredGrant, Option<Held>)>,
    influenced: BTreeMap<String, Influence>,
}

impl InForce {
    pub fn new(ledger: Ledger, policy: &Policy) -> Self {
        let family = std::cell::LazyCell::new(|| Family::of(policy.workspace()));
        let is_here = |grant: &StoredGrant| {
            grant.workspace == policy.workspace() || (grant.is_for_repository() && family.has(&grant.workspace))
        };
        let grants = ledger.grants.into_iter().filter(is_here).map(|grant| {
            let held = match &grant.term {
                Term::Once { .. } => None,
                Term::Session { permit, .. } | Term::Always(permit) => {
                    Some(Held::new(grant.id.clone(), permit.clone(), &policy.dirs().home))
                }
            };
            (grant, held)
        });
        Self { grants: grants.collect(), influenced: ledger.influenced }
    }

    pub fn session(&self, request: &Request, lodging: Option<&str>) -> Session<'_> {
        let own = request.ids.session.as_ref();
        // A mark only tightens, so it follows a conversation that is resumed. A grant does not.
        let bound = own.map(|session| bound_session(lodging, session));
        let applies = |grant: &StoredGrant| {
            grant.actor == request.actor
                && grant.is_live()
                && !matches!(&grant.term, Term::Session { session, .. } if Some(session) != bound.as_ref())
        };
        Session {
            permits: self
                .grants
                .iter()
                .filter(|(grant, _)| applies(grant))
                .filter_map(|(_, held)| held.as_ref())
                .collect(),
            influence: self.influence(own.map(String::as_str), lodging),
        }
    }

    fn influence(&self, session: Option<&str>, lodging: Option<&str>) -> Option<&str> {
        match [session, lodging].map(|id| self.influenced.get(id?)) {
            [Some(own), Some(lodged)] if own.lacks(&lodged.source) => Some("more than one source"),
            [own, lodged] => own.or(lodged).map(|influence| influence.source.as_str()),
        }
    }

    /// Whether marking a session with this source would change anything.
    pub fn is_news(&self, session: &str, lodging: Option<&str>, source: &str) -> bool {
        lodging.into_iter().chain([session]).any(|id| self.influenced.get(id).is_none_or(|known| known.lacks(source)))
    }

    /// The approval that waits for a retry with this fingerprint.
    pub fn once(&self, fingerprint: impl FnOnce() -> String) -> Option<&StoredGrant> {
        let mut waiting = self.grants.iter().filter(|(_, held)| held.is_none()).map(|(grant, _)| grant).peekable();
        let fingerprint = waiting.peek().map(|_| fingerprint())?;
        waiting.find(|grant| grant.is_for(&fingerprint))
    }
}

/// Every grant that is in force, in any workspace.
pub fn grants(state: &Path) -> Result<Vec<StoredGrant>, Error> {
    Ok(Ledger::load(state)?.grants)
}

/// Ends grants. If one id is unknown, none is ended.
pub fn revoke(state: &Path, ids: &[String]) -> Result<(), Error> {
    outside_sandbox()?;
    Ledger::update(state, |ledger| {
        if let Some(unknown) = ids.iter().find(|id| ledger.grants.iter().all(|grant| grant.id != **id)) {
            return Err(Error::NoSuchGrant(unknown.clone()));
        }
        ledger.grants.retain(|grant| !ids.contains(&grant.id));
        Ok(())
    })?;
    record_by_person(state, "toprope.revoke", None, false, format!("revoked the grants {}", ids.join(", ")))
}

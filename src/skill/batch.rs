//! Skills that were accepted, and are put in place together, since each change rewrites the lock file and the approvals.

use toprope_gate::Gate;
use toprope_gate::skills::{Accepted, Site};

use super::{Status, each};
use crate::output::print;

/// Of packages that wait in memory.
const MOST_BYTES: usize = 128 << 20;

pub struct Batch<'a> {
    pub gate: &'a Gate,
    site: Option<Site>,
    skills: Vec<Accepted>,
    /// What to say of each once it is in place.
    reports: Vec<String>,
    bytes: usize,
}

impl<'a> Batch<'a> {
    /// Takes the steps, and then puts in place what they left waiting.
    pub fn run(gate: &'a Gate, steps: impl FnOnce(&mut Self) -> Status) -> Status {
        let mut batch = Self { gate, site: None, skills: Vec::new(), reports: Vec::new(), bytes: 0 };
        let worst = steps(&mut batch)?;
        Ok(worst.max(batch.commit()?))
    }

    pub fn push(&mut self, site: &Site, skill: Accepted, report: String) -> Status {
        let status = if self.bytes > MOST_BYTES || self.site.as_ref() != Some(site) { self.commit()? } else { 0 };
        self.site = Some(site.clone());
        self.bytes += skill.review.bytes;
        self.skills.push(skill);
        self.reports.push(report);
        Ok(status)
    }

    pub fn commit(&mut self) -> Status {
        let Some(site) = self.site.take() else { return Ok(0) };
        let (skills, reports) = (std::mem::take(&mut self.skills), std::mem::take(&mut self.reports));
        self.bytes = 0;
        each(self.gate.approve_skills(&site, &skills)?.into_iter().zip(reports), |(outcome, report)| {
            outcome?;
            print(report)?;
            Ok(0)
        })
    }
}

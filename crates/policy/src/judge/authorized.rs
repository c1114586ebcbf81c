//! Recognises the commands whose consequence an `[[authorize]]` entry names.

use std::path::Path;

use toprope_shell::{Analysis, Canonical, Command, Word};

use super::command::Cover;
use super::ruling::Ruling;
use super::{Judge, access, git, remote_address};
use crate::access::Push;
use crate::config::{Authorization, Setting};
use crate::decision::Verdict;
use crate::rule::Subject;

const PUSH_OPTIONS: [&str; 6] = ["-u", "-q", "--quiet", "-v", "--verbose", "--porcelain"];
const PULL_REQUEST_OPTIONS: [&str; 9] = ["-d", "-R", "-H", "-B", "-t", "-b", "-F", "-f", "--fill-first"];

impl<'a> Judge<'a> {
    /// The cover of a command that does exactly what an entry authorises.
    pub(super) fn authorized(
        &self,
        analysis: &Analysis,
        command: &Command,
        subject: &Subject<'_>,
        dir: &Path,
    ) -> Option<Cover<'a>> {
        if self.policy.authorized.is_empty() || !subject.known || command.steered_by.is_some() {
            return None;
        }
        let canonical = subject.canonical();
        let (entry, push) = if git::subcommand(canonical) == Some("push") {
            self.authorized_push(canonical, dir).map(|entry| (entry, Some(&entry.value.push)))?
        } else {
            // The proxy cannot tell which repository a GraphQL request names, so no other program may share the run.
            access::sole_program(analysis)?;
            (self.authorized_pull_request(canonical)?, None)
        };
        let ruling = Ruling::set(Verdict::Allow, "authorize", "the policy authorises it", entry);
        Some(Cover { ruling: Ruling { withstands_influence: true, ..ruling }, pattern: None, settles: true, push })
    }

    fn authorized_push(&self, command: &Canonical, dir: &Path) -> Option<&'a Setting<Authorization>> {
        command.options.iter().all(|(name, _)| PUSH_OPTIONS.contains(&name.as_str())).then_some(())?;
        let operands = command.operands.iter().map(Word::literal).collect::<Option<Vec<_>>>()?;
        let remote = operands.first().copied();
        let url = self.host.git_remote(dir, remote, true).or(remote.map(str::to_owned))?;
        let target = Push::to(&remote_address(&url)?);
        let branch = |spec: &&str| match spec.split_once(':') {
            _ if spec.starts_with(['+', ':']) || spec.contains('*') => None,
            None if *spec == "HEAD" => self.host.git_branch(dir),
            other => Some(other.map_or(*spec, |(_, to)| to).trim_start_matches("refs/heads/").to_owned()),
        };
        let specs = operands.get(1..).filter(|specs| !specs.is_empty()).unwrap_or(&["HEAD"]);
        let branches = specs.iter().map(branch).collect::<Option<Vec<_>>>()?;
        let covers = |push: &Push| push.is_like(&target) && branches.iter().all(|branch| push.lists(branch));
        self.policy.authorized.iter().find(|entry| covers(&entry.value.push))
    }

    fn authorized_pull_request(&self, command: &Canonical) -> Option<&'a Setting<Authorization>> {
        let is_plain = command.options.iter().all(|(name, _)| PULL_REQUEST_OPTIONS.contains(&name.as_str()));
        (command.path == ["gh", "pr", "create"] && command.operands.is_empty() && is_plain).then_some(())?;
        let once = |wanted: &str| match command.options.iter().filter(|(name, _)| name == wanted).collect::<Vec<_>>()[..]
        {
            [(_, value)] => Some(value.as_ref().map(Word::text)),
            _ => None,
        };
        once("-d")?.is_none().then_some(())?;
        // Without these, gh would take them from settings that a sandbox can write.
        let (repository, head) = (once("-R")??, once("-H")??);
        self.policy.authorized.iter().find(|Setting { value, .. }| {
            value.draft_pull_requests
                && value.push.repository().eq_ignore_ascii_case(repository)
                && value.push.lists(head)
                && !head.contains(':')
        })
    }
}

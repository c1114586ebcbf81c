//! Judges programs that a person declared, each with a grant of its own: MCP servers and typed tools.
//!
//! They get nothing of the standing grant, which is for an agent's commands.

use std::path::Path;

use serde_json::Value;
use toprope_shell::Access as FileAccess;

use super::Judge;
use super::file::Use;
use super::ruling::{Ruling, Weight, label, never};
use crate::access::{Access, Reach};
use crate::config::{Authority, Policy, Provision, Setting};
use crate::decision::{EffectKind, Mode, Scope, Undo, Verdict};
use crate::grant::{Boundary, Limits, PathGrant, Rights};
use crate::host::{Kind, Program};
use crate::origin::{Address, OriginGrant, OriginPattern};
use crate::permit::{Operation, Permit};
use crate::request::{Action, Attempt, SideEffect};
use crate::rule::{Via, base_name, quoted};
use crate::server::Front;
use crate::tool::Tool;
use crate::typed::TypedTool;

/// They download what they run, whether or not they are told to.
const FETCHERS: [&str; 3] = ["npx", "pnpx", "bunx"];

impl Policy {
    /// What toprope runs for a call of this tool, if it is toprope that performs it.
    pub fn argv_for(&self, name: &str, input: &Value) -> Option<Vec<std::ffi::OsString>> {
        if let Some((program, tool)) = self.file_tool(name) {
            return Some(vec![program.into(), "mcp".into(), "file".into(), tool.name().into()]);
        }
        Some(self.typed_tool(name)?.invoke(input).ok()?.argv.into_iter().map(Into::into).collect())
    }

    /// Whether `toprope mcp serve` lists this tool: it does not if every call of it would be denied.
    pub fn offers(&self, server: &str, name: &str, actor: Option<&str>) -> bool {
        let by_name = |name: &str| self.deny.tool(name, &Value::Null, actor).is_some();
        let is_denied = match (Tool::named(name), self.typed_tool(name)) {
            (Some(Tool::Bash), _) => self.deny.every_command(actor).is_some(),
            (Some(tool), _) => self.deny.file_tool(Rights::READ, Via::Tool(tool), actor).is_some(),
            (_, Some(tool)) if self.mode() == Mode::Plan && (tool.external || tool.provision.writes()) => true,
            _ => by_name(name),
        };
        !is_denied
            && !by_name(&crate::server::tool_name(server, name))
            && self.server(server).is_none_or(|table| table.hides(name).is_none())
    }

    pub(super) fn file_tool(&self, name: &str) -> Option<(&Path, Tool)> {
        let Some(Front::Own { program, .. }) = &self.front else { return None };
        Some((program, Tool::named(name).filter(|tool| matches!(tool, Tool::Read | Tool::Write | Tool::Edit))?))
    }
}

fn typed<T>(entries: &[Setting<T>]) -> impl Iterator<Item = &T> {
    entries.iter().filter(|entry| entry.by == Authority::Typed).map(|entry| &entry.value)
}

impl Judge<'_> {
    /// The scope of a program with this provision, and with what the person who started toprope added.
    fn provided(&self, provision: &Provision, may_write: bool) -> Scope {
        let (policy, settings) = (self.policy, &self.policy.network);
        let may_write = may_write && self.mode() != Mode::Plan;
        let roots =
            policy.roots.iter().map(|root| PathGrant { path: root.clone(), rights: Rights::READ, named: false });
        let paths = roots.chain(provision.paths.iter().chain(typed(&policy.paths)).cloned());
        let paths = paths.map(|path| if may_write { path } else { PathGrant { rights: Rights::READ, ..path } });

        let online = policy.offline().is_none() && !policy.dry_run;
        let names = provision.secrets.iter().chain(&settings.typed_secrets);
        let secrets: Vec<_> = names.filter_map(|name| self.secret(name)).collect();
        let of_secrets = secrets.iter().flat_map(|secret| &secret.origins).map(|(origin, _)| origin.clone());
        let of_secrets = of_secrets.filter(|_| policy.network_lock().is_none());
        let origins = provision.origins.iter().cloned().chain(of_secrets).filter(|_| online);
        let origins = origins.chain(typed(&policy.origins).map(|granted| granted.origin.clone()));
        let mut network: Vec<_> = origins.map(|origin| self.granted_origin(origin)).collect();
        network.dedup();
        let host_ports = provision.host_ports.iter().filter(|_| online).chain(typed(&settings.host_ports));
        let access = Access {
            closed_by: self.closed().map(|ruling| ruling.rule.into()),
            host_ports: host_ports.copied().collect(),
            sockets: typed(&settings.sockets).cloned().collect(),
            publish: typed(&settings.publish).copied().collect(),
            http: settings.http.clone(),
            urls: self.url_rules(),
            secrets,
            ..Access::default()
        };
        let env = provision.env.iter().chain(policy.env.iter().map(|name| &name.value)).cloned().collect();
        let (workspace, limits) = (policy.workspace.clone(), policy.limits);
        opened(Scope { workspace, paths: paths.collect(), network, access, env, limits, boundary: None })
    }

    /// An address that a person spelt out needs no `private` entry: no name can be made to lead there.
    fn granted_origin(&self, origin: OriginPattern) -> OriginGrant {
        let own = origin.origin();
        let is_listed = self.policy.origins.iter().any(|entry| entry.value.private && entry.value.origin.matches(own));
        OriginGrant { private: is_listed || (own.is_loopback() && self.policy.network_lock().is_none()), origin }
    }

    /// The scope of the server that this gate fronts.
    fn server_scope(&self, name: &str) -> Scope {
        let mut provision = self.policy.server(name).map(|server| server.provision.clone()).unwrap_or_default();
        if self.policy.network_lock().is_none() {
            provision.origins.extend(self.session.permits.iter().filter_map(|held| held.origin()));
        }
        let scope = self.provided(&provision, true);
        // These are meant for one command, and a server lasts.
        Scope { limits: Limits { timeout: None, cpu_time: None, output: None, ..scope.limits }, ..scope }
    }

    /// Judges starting the server, or connecting to it. Returns false if the request is for something else.
    pub(super) fn start(&mut self) -> bool {
        let (policy, request) = (self.policy, self.request);
        let Some(Front::Starting(name)) = &policy.front else { return false };
        let mut scope = self.server_scope(name);
        match &request.action {
            Action::Argv(argv) => {
                let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
                self.screen(&words, &mut scope);
                let fetches = self.needs.packages || FETCHERS.contains(&base_name(&words[0]));
                scope.access.packages = fetches && self.closed().is_none();
            }
            Action::Net => {
                for url in request.urls() {
                    self.url(url, Via::Capability, None);
                    // `--url` is its person's word for the origin, and only a deny rule or a boundary outranks that.
                    self.findings.retain(|found| found.ruling.verdict == Verdict::Deny && found.ruling.rule != "http");
                    let origin = Address::parse(url).map(|address| self.granted_origin(address.origin.into()));
                    scope.network.retain(|granted| Ok(granted) == origin.as_ref());
                }
            }
            _ => return false,
        }
        let secrets = policy.server(name).into_iter().flat_map(|server| &server.provision.secrets);
        let ruling = match policy.unknown_secret(secrets) {
            Some(why) => Ruling::builtin(Verdict::Deny, "invalid", why),
            None => policy.deny.tool(&format!("mcp__{name}"), &Value::Null, self.actor).map_or_else(
                || Ruling::builtin(Verdict::Allow, "servers", "it runs with its own grant and no more"),
                Ruling::rule,
            ),
        };
        let what = format!("Start the MCP server {name}");
        self.record(EffectKind::Run, request.summary(), false, ruling, |_| never(&what));
        self.declared = Some(opened(scope));
        true
    }

    /// Holds a declared argv to the hard boundaries and the administrator's rules. The user's own rules about commands
    /// do not count: denying `npm publish` is how one leaves a typed tool as the only way to publish.
    fn screen(&mut self, argv: &[String], scope: &mut Scope) {
        let policy = self.policy;
        self.commands(&policy.catalogue.analyse_argv(argv, self.context()), &quoted(argv));
        // The user's deny rule would have been found first, and may stand in front of a managed ask rule.
        let may_hide = policy.ask.rules().iter().any(|rule| rule.managed);
        let binds = |text: &str| {
            let mut rules = policy.deny.rules().iter().chain(policy.ask.rules());
            rules.any(|rule| rule.text == text && (rule.managed || (may_hide && rule.verdict == Verdict::Deny)))
        };
        self.findings.retain(|found| found.ruling.weight == Weight::Hard || binds(&found.ruling.rule));
        self.seen.clear();
        (self.changes, self.sends) = (false, false);
        self.demands.least = self.demands.least.max(Some(Boundary::Jail));
        // Only now is it known which program would be handed a secret.
        scope.access.secrets = scope.access.secrets.iter().filter_map(|secret| self.secret(&secret.name)).collect();
        if let Program::Other(path) = self.host.program(&argv[0], self.cwd)
            && policy.dirs.seal(&path).is_none()
            && (!policy.outside.is_final() || policy.listed_rights(&path).contains(Rights::READ))
            && !policy.is_inside(&path)
            && self.host.ambient(&path).is_none()
        {
            scope.paths.push(PathGrant { path, rights: Rights::READ, named: false });
        }
    }

    pub(super) fn typed(&mut self, tool: &TypedTool, input: &Value) {
        const MARK: &str = "toprope0input";
        let (policy, request, name) = (self.policy, self.request, &tool.name);
        let checked = tool.invoke(input).and_then(|call| {
            // Wherever a shell reads this, in quotes or not, it runs the mark.
            let marked = call.marked(&format!("{MARK}$({MARK})'$({MARK})'"));
            let marked = policy.catalogue.analyse_argv(&marked, self.context());
            let mut programs = marked.commands.iter().filter_map(|command| command.words.first());
            if programs.any(|program| program.text().contains(MARK)) {
                return Err(format!("its `argv` lets an input choose a program or be shell text ({})", tool.place));
            }
            policy.unknown_secret(call.provision().secrets.iter()).map_or(Ok(call), Err)
        });
        let call = match checked {
            Ok(call) => call,
            Err(why) => {
                let (ruling, what) = (Ruling::builtin(Verdict::Deny, "invalid", why), label(EffectKind::Tool, name));
                return self.record(EffectKind::Tool, name.clone(), false, ruling, |_| never(&what));
            }
        };
        let provision = call.provision();
        let promised = request.side_effect == Some(SideEffect::ReadOnly);
        let mut scope = self.provided(&provision, !promised);
        scope.limits = scope.limits.tightened(Limits { timeout: tool.timeout, ..Limits::default() });
        scope.access.closed_by = Some(format!("tools.{name}"));
        if !tool.external || promised {
            scope.access.read_only = scope.network.iter().map(|granted| granted.origin.clone()).collect();
        }
        self.screen(&call.argv, &mut scope);
        for path in call.paths() {
            let path = self.absolute(Path::new(&path));
            self.file(&path, Use { guess: true, ..Use::new(FileAccess::Read, Via::Command) }, None);
            self.within(&scope, &path, false);
        }

        let sentence = call.sentence();
        let is_routine = !tool.external && sentence.is_none();
        let ruled = self.by_rules(name, &call.input).map(|ruling| match ruling.verdict {
            Verdict::Allow => ruling,
            _ => ruling.weighing(Weight::Hard),
        });
        let ruling = ruled.unwrap_or_else(|| {
            let ruling = match () {
                _ if tool.external => self.by_mode("its consequence lies beyond this machine"),
                _ if !is_routine => self.by_mode("its table asks for an approval"),
                _ if provision.writes() => self.contained(),
                _ => self.read_only(),
            };
            ruling.remedy(|| format!("add `{name}` to `allow` under [rules]"))
        });
        let (kind, undo) = match () {
            _ if tool.external && sentence.is_some() => (EffectKind::External, Undo::Uncovered),
            _ if tool.external => (EffectKind::External, Undo::Impossible),
            _ if provision.writes() => (EffectKind::Run, Undo::Covered),
            _ => (EffectKind::Run, Undo::NotNeeded),
        };
        let consequence = sentence.unwrap_or_else(|| label(EffectKind::Run, &quoted(&call.argv)));
        // A lasting approval of one release must not cover the next.
        let permit = is_routine.then(|| Permit { operation: Operation::Tool, target: name.clone() });
        let target = if tool.external { consequence.clone() } else { quoted(&call.argv) };
        self.record(kind, target, tool.external || provision.writes(), ruling, |_| (consequence, undo, permit));
        for granted in &scope.network {
            let (target, ruling) = (granted.origin.to_string(), Ruling::routine("grant", "it is among the tool's"));
            let what = label(EffectKind::Network, &target);
            self.record(EffectKind::Network, target, false, ruling, |_| never(&what));
        }
        self.declared = Some(scope);
    }

    /// Gives a file tool that toprope performs the sandbox that it needs: its one path, and a view of the workspace.
    pub(super) fn contain_file_tool(&mut self, program: &Path, tool: Tool) {
        let mut scope = self.provided(&Provision::default(), false);
        (scope.network, scope.access) = Default::default();
        scope.paths.push(PathGrant { path: program.to_owned(), rights: Rights::READ, named: false });
        for needed in &self.paths {
            let rights = if tool == Tool::Read { Rights::READ } else { Rights::all() - Rights::DELETE };
            scope.paths.push(PathGrant { rights, ..needed.clone() });
            let absent = |parent: &&Path| tool == Tool::Write && self.host.resolve(parent, true).kind == Kind::Missing;
            let highest = needed.path.ancestors().skip(1).take_while(absent).last();
            scope.paths.extend(highest.map(|path| PathGrant {
                path: path.into(),
                rights: Rights::CREATE,
                named: false,
            }));
        }
        let approvals = self.findings.iter_mut().filter(|found| found.changes_a_file());
        approvals.filter_map(|found| found.approval.as_mut()).for_each(|approval| approval.undo = Undo::Covered);
        self.demands.least = Some(Boundary::Jail);
        self.declared = Some(scope);
    }

    /// Judges what is known of the request's idempotency key.
    pub(super) fn attempt(&mut self) {
        let request = self.request;
        let is_external = self.findings.iter().any(|found| found.kind == EffectKind::External);
        let (ruling, what) = match (&request.attempt, &request.idempotency_key) {
            (Attempt::Guarded, None) if is_external && !self.policy.dry_run => {
                let why = "its effect lies beyond this machine, and a retry could repeat it";
                let remedy =
                    "give the request an `idempotency_key` (`toprope call` takes --key), and keep it for retries";
                let ruling = Ruling::builtin(Verdict::Deny, "idempotency", why).weighing(Weight::Routine);
                (ruling.remedy(|| remedy.into()), "Act without an idempotency key".to_owned())
            }
            (Attempt::InDoubt(since), Some(key)) => {
                let why =
                    format!("the attempt of {since} was cut off, and may have had its effect; look before you approve");
                let ruling = Ruling::builtin(Verdict::Ask, "idempotency", why).weighing(Weight::Hard);
                (ruling, format!("Act again under the key `{key}`, after the attempt of {since}"))
            }
            _ => return,
        };
        self.record(EffectKind::Control, what.clone(), false, ruling, |_| never(&what));
    }
}

/// The scope with a network if it has anywhere to go.
fn opened(mut scope: Scope) -> Scope {
    let Access { host_ports, sockets, publish, packages, .. } = &scope.access;
    if *packages || scope.network.len() + host_ports.len() + sockets.len() + publish.len() > 0 {
        scope.access.reach = Reach::Allowlist;
    }
    scope
}

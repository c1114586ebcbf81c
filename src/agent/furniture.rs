//! An agent's own files in its jail: its state, and settings that hold toprope's hooks whatever a workspace says.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toprope_gate::policy::grant::protected;
use toprope_gate::sandbox::Fixture;

use crate::hosts::settings::{Piece, is_ours};
use crate::hosts::{Host, Scope, files_in, parse_settings, read_optional, read_settings, variable};
use crate::output::Failure;

pub struct Furniture<'a> {
    pub host: Host,
    pub home: &'a Path,
    /// Where the agent starts.
    pub cwd: &'a Path,
    pub binary: &'a Path,
}

impl Furniture<'_> {
    pub fn fixtures(&self) -> Result<Vec<Fixture>, Failure> {
        let dir = self.host.config_dir(self.home);
        let mut fixtures = vec![Fixture::Shown(self.binary.to_owned())];
        // What the agent would run from these in a later start, outside the jail, must not come from inside.
        let borrowed = |dir: &Path, names: &[&str]| -> Vec<_> {
            names.iter().map(|name| Fixture::Borrowed(dir.join(name))).collect()
        };
        match self.host {
            Host::Claude => {
                fixtures.push(state(&dir, ".claude")?);
                fixtures.extend(borrowed(&dir, &["plugins", "shell-snapshots", "session-env"]));
                fixtures.extend(claude_scratch());
                fixtures.push(self.claude_settings(&dir)?);
                fixtures.push(copy(dir.join("settings.json"), "{}\n")?);
            }
            Host::Codex => {
                fixtures.push(state(&dir, ".codex")?);
                fixtures.push(copy(dir.join("config.toml"), "")?);
                make(&dir.join("skills"))?;
                fixtures.extend(borrowed(&dir, &["skills", "plugins", "shell_snapshots"]));
                // The user's hooks would run beside the pinned ones, and each call be decided twice.
                let own = self.host.pieces(Scope::User(self.home), self.binary).into_iter().take(1);
                for piece in own.filter(|piece| piece.path.exists()) {
                    let without = piece.edit(read_optional(&piece.path)?.as_deref(), false)?;
                    fixtures.push(Fixture::Pinned(piece.path, without.unwrap_or("{}".into()).into()));
                }
            }
            Host::Gemini => {
                fixtures.push(state(&dir, ".gemini")?);
                fixtures.extend(self.gemini_settings(&dir)?);
            }
            Host::Opencode => {
                let own = |name, default| variable(name).unwrap_or_else(|| self.home.join(default)).join("opencode");
                let data = own("XDG_DATA_HOME", ".local/share");
                fixtures.extend([state(&data, "")?, state(&own("XDG_STATE_HOME", ".local/state"), "")?]);
                fixtures.extend([dir, own("XDG_CACHE_HOME", ".cache"), data.join("bin")].map(Fixture::Borrowed));
            }
        }
        fixtures.extend(linked(&self.host.config_dir(self.home)));
        for piece in self.host.pieces(Scope::Managed, self.binary).into_iter().filter(|_| self.host != Host::Gemini) {
            fixtures.push(Fixture::Pinned(piece.path.clone(), with_hooks(&piece, read_optional(&piece.path)?)?.into()));
        }
        Ok(fixtures)
    }

    /// A workspace's hooks would run beside the login. The user's own are kept, by making them managed ones.
    fn claude_settings(&self, dir: &Path) -> Result<Fixture, Failure> {
        let mut hooks = read_settings::<Value>(&dir.join("settings.json"))?["hooks"].clone();
        let groups =
            hooks.as_object_mut().into_iter().flat_map(|events| events.values_mut()).filter_map(Value::as_array_mut);
        for handlers in groups.flatten().filter_map(|group| group.get_mut("hooks")?.as_array_mut()) {
            handlers.retain(|handler| !handler["command"].as_str().is_some_and(is_ours));
        }
        let settings = json!({
            "hooks": if hooks.is_object() { hooks } else { json!({}) },
            "allowManagedHooksOnly": true,
            "disableAllHooks": false,
            "sandbox": {"enabled": false},
            // A workspace could set these, to run a program of its own with each command.
            "env": {"CLAUDE_CODE_SHELL_PREFIX": "", "BASH_ENV": ""},
        });
        let path = self.host.managed_dir().join("managed-settings.d/toprope-agent.json");
        Ok(Fixture::Pinned(path, settings.to_string().into()))
    }

    /// Gemini CLI heeds only system files that root owns, and in the jail none does. So the administrator's part goes
    /// into the user's settings, and the workspace's lose their say on hooks.
    fn gemini_settings(&self, dir: &Path) -> Result<Vec<Fixture>, Failure> {
        let managed = self.host.pieces(Scope::Managed, self.binary);
        let user = self.host.pieces(Scope::User(self.home), self.binary);
        let ([managed_settings, managed_policy], [settings, policy]) = (&managed[..], &user[..]) else {
            unreachable!("it has settings and a policy");
        };
        let mut fixed: Value = read_settings(&managed_settings.path)?;
        overlay(&mut fixed, &json!({"hooksConfig": {"enabled": true, "disabled": []}, "tools": {"sandbox": false}}));
        overlay(&mut fixed, &json!({"security": {"toolSandboxing": false}, "general": {"enableAutoUpdate": false}}));
        overlay(
            &mut fixed,
            &json!({"privacy": {"usageStatisticsEnabled": false}, "advanced": {"ignoreLocalEnv": true}}),
        );

        make_file(&settings.path, "{}\n")?;
        let mut own: Value = read_settings(&settings.path)?;
        overlay(&mut own, &fixed);
        let policies = dir.join("policies");
        make(&policies)?;
        let mut fixtures = vec![
            Fixture::Pinned(settings.path.clone(), with_hooks(settings, Some(own.to_string()))?.into()),
            Fixture::Borrowed(policies.clone()),
            Fixture::Pinned(
                policy.path.clone(),
                (with_hooks(policy, None)? + &with_hooks(managed_policy, None)?).into(),
            ),
        ];
        for path in files_in(&self.host.managed_dir().join("policies"), "toml") {
            let name =
                Path::new("managed-").join(path.file_name().unwrap_or_default()).to_string_lossy().replace('/', "");
            fixtures.push(Fixture::Pinned(policies.join(name), read_optional(&path)?.unwrap_or_default().into()));
        }
        let project = self.cwd.join(".gemini/settings.json");
        if let Some(text) = read_optional(&project)?.filter(|_| project != settings.path) {
            let mut theirs: Value = parse_settings(&project, &text)?;
            overlay(&mut theirs, &fixed);
            theirs["hooks"] = json!({});
            fixtures.push(Fixture::Pinned(project, theirs.to_string().into()));
        }
        Ok(fixtures)
    }
}

/// Claude Code's `.claude.json` names programs that it runs, so the jail gets a copy. It takes the placeholder for
/// the user's `key`, if they have approved that one.
pub fn claude_account(home: &Path, placeholder: Option<&str>) -> Option<Fixture> {
    let path = variable("CLAUDE_CONFIG_DIR").as_deref().unwrap_or(home).join(".claude.json");
    let mut account: Value = read_settings(&path).ok().filter(Value::is_object)?;
    // It knows a key by its end.
    let end = |key: &str| key.get(key.len().saturating_sub(20)..).unwrap_or_default().to_owned();
    if let (Some(placeholder), Ok(key)) = (placeholder, std::env::var("ANTHROPIC_API_KEY")) {
        let answers = account.get_mut("customApiKeyResponses").and_then(Value::as_object_mut);
        for keys in answers.into_iter().flat_map(|answers| answers.values_mut()).filter_map(Value::as_array_mut) {
            keys.extend(keys.contains(&end(key.trim()).into()).then(|| end(placeholder).into()));
        }
    }
    Some(Fixture::Copy(path, account.to_string().into()))
}

/// Where its file tools and its commands exchange files.
fn claude_scratch() -> Option<Fixture> {
    let uid = rustix::process::getuid().as_raw();
    let dir = variable("CLAUDE_CODE_TMPDIR").unwrap_or_else(|| PathBuf::from("/tmp")).join(format!("claude-{uid}"));
    let _ = make(&dir);
    let is_own = dir.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == uid);
    is_own.then_some(Fixture::State { dir, name: "" })
}

/// Settings that the agent may change for this once. It would load what it saved there in a later start, too.
fn copy(path: PathBuf, empty: &str) -> Result<Fixture, Failure> {
    make_file(&path, empty)?;
    let text = read_optional(&path)?.unwrap_or_default();
    Ok(Fixture::Copy(path, text.into()))
}

/// What people link into an agent's directory from their dotfiles. A jail cannot make a link at a protected name, and
/// at the others a link counts only if it leads to Markdown.
fn linked(dir: &Path) -> Vec<Fixture> {
    let entries = |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let home = dir.parent().unwrap_or(dir);
    let is_protected = |path: &PathBuf| protected::find(path, home, home).is_some();
    let is_text =
        |path: &PathBuf| path.canonicalize().is_ok_and(|real| real.extension().is_some_and(|kind| kind == "md"));
    let top: Vec<_> = entries(dir.to_owned()).filter(|path| is_protected(path) || is_text(path)).collect();
    let all = top.iter().cloned().chain(top.iter().cloned().flat_map(entries));
    all.filter(|path| path.is_symlink()).map(Fixture::Shown).collect()
}

fn with_hooks(piece: &Piece, old: Option<String>) -> Result<String, Failure> {
    Ok(piece.edit(old.as_deref(), true)?.unwrap_or_default())
}

/// Puts each setting of `upper` into `lower`.
fn overlay(lower: &mut Value, upper: &Value) {
    match upper {
        Value::Null => {}
        Value::Object(fields) => {
            if !lower.is_object() {
                *lower = json!({});
            }
            fields.iter().for_each(|(key, value)| overlay(&mut lower[key], value));
        }
        other => *lower = other.clone(),
    }
}

fn state(dir: &Path, name: &'static str) -> Result<Fixture, Failure> {
    make(dir).map(|()| Fixture::State { dir: dir.to_owned(), name })
}

fn make(dir: &Path) -> Result<(), Failure> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(|error| cannot_make(dir, &error))
}

/// A mount needs a file to stand on.
fn make_file(path: &Path, empty: &str) -> Result<(), Failure> {
    if path.exists() { Ok(()) } else { std::fs::write(path, empty).map_err(|error| cannot_make(path, &error)) }
}

fn cannot_make(path: &Path, error: &std::io::Error) -> Failure {
    Failure::Invalid(format!("cannot make {}: {error}", path.display()))
}

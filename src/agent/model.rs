//! Where an agent's model is, and which keys go there. Only the user's own variables and settings have a say: a
//! workspace could otherwise have a key sent anywhere.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use toprope_gate::policy::access::{Header, SecretGrant, Source};
use toprope_gate::policy::diagnostic;
use toprope_gate::policy::origin::{Address, OriginPattern};

use crate::hosts::{Host, read_optional, read_settings};
use crate::output::Failure;

const MODELS: &str = include_str!("models.toml");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    origins: Vec<String>,
    passed: Vec<String>,
    variables: BTreeMap<String, String>,
    keys: Vec<Route>,
}

/// An address of a model, and the key that is sent there, if any.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Route {
    variable: Option<String>,
    header: Option<String>,
    url: String,
    url_from: Option<String>,
}

pub struct Model {
    pub origins: Vec<OriginPattern>,
    pub keys: Vec<SecretGrant>,
    pub passed: Vec<String>,
    pub variables: Vec<(String, String)>,
}

impl Model {
    pub fn of(host: Host, home: &Path) -> Result<Self, Failure> {
        let mut entries: BTreeMap<String, Entry> = diagnostic::Source::new(Path::new("models.toml"), MODELS).toml()?;
        let Entry { origins, passed, variables, keys: mut routes } = entries.remove(host.name()).unwrap_or_default();
        let dir = host.config_dir(home);
        match host {
            Host::Claude => {
                // Its settings outrank its environment.
                let settings: Value = read_settings(&dir.join("settings.json"))?;
                for route in &mut routes {
                    if let Some(url) = route.url_from.as_ref().and_then(|name| settings["env"][name].as_str()) {
                        (route.url, route.url_from) = (url.to_owned(), None);
                    }
                }
            }
            Host::Codex => routes.extend(codex_providers(&dir)?),
            Host::Gemini => {}
            Host::Opencode => routes.extend(opencode_providers(&dir)?),
        }

        let origins = origins.iter().map(|url| origin(url)).collect::<Result<_, _>>()?;
        let mut model = Self { origins, keys: Vec::new(), passed, variables: variables.into_iter().collect() };
        for Route { variable, header, url, url_from } in routes {
            let named = url_from.and_then(|name| std::env::var(name).ok()).filter(|url| !url.trim().is_empty());
            let origin = origin(&named.unwrap_or(url))?;
            model.origins.extend(Some(origin.clone()).filter(|origin| !model.origins.contains(origin)));
            let is_set = |name: &String| std::env::var(name).is_ok_and(|value| !value.trim().is_empty());
            if let Some(name) = variable.filter(is_set) {
                model.key(name).origins.push((origin, header.map_or(Header::Bearer, Header::Named)));
            }
        }
        Ok(model)
    }

    fn key(&mut self, name: String) -> &mut SecretGrant {
        match self.keys.iter().position(|key| key.name == name) {
            Some(at) => &mut self.keys[at],
            None => {
                let (env, sources) = (Some(name.clone()), vec![Source::Variable(name.clone())]);
                self.keys.push_mut(SecretGrant {
                    name,
                    env,
                    origins: Vec::new(),
                    program: None,
                    sources,
                    optional: false,
                })
            }
        }
    }
}

fn origin(url: &str) -> Result<OriginPattern, Failure> {
    let invalid = |error| Failure::Invalid(format!("the model's address {url} cannot be used: {error}"));
    Address::parse(url.trim()).map(|address| address.origin.into()).map_err(invalid)
}

fn codex_providers(dir: &Path) -> Result<Vec<Route>, Failure> {
    let path = dir.join("config.toml");
    let config: Value = diagnostic::Source::new(&path, &read_optional(&path)?.unwrap_or_default()).toml()?;
    let route = |url: &Value, variable: Option<&str>| {
        Some(Route { variable: variable.map(Into::into), url: url.as_str()?.into(), ..Route::default() })
    };
    let providers = config["model_providers"].as_object().into_iter().flat_map(|providers| providers.values());
    let own = providers.map(|provider| route(&provider["base_url"], provider["env_key"].as_str()));
    let moved = ["OPENAI_API_KEY", "CODEX_API_KEY"].map(|name| route(&config["openai_base_url"], Some(name)));
    Ok(own.chain(moved).chain([route(&config["chatgpt_base_url"], None)]).flatten().collect())
}

fn opencode_providers(dir: &Path) -> Result<Vec<Route>, Failure> {
    fn variable(text: &Value) -> Option<String> {
        Some(text.as_str()?.strip_prefix("{env:")?.strip_suffix('}')?.to_owned())
    }
    let mut routes = Vec::new();
    for name in ["config.json", "opencode.json", "opencode.jsonc"] {
        let config: Value = read_settings(&dir.join(name))?;
        for (id, provider) in config["provider"].as_object().into_iter().flatten() {
            let (options, kind) = (&provider["options"], provider["npm"].as_str().unwrap_or(id));
            let given = variable(&options["baseURL"]).map(|name| std::env::var(name).ok());
            let Some(url) = given.unwrap_or_else(|| options["baseURL"].as_str().map(Into::into)) else { continue };
            let headers = [("anthropic", "x-api-key"), ("google", "x-goog-api-key")];
            let header = headers.iter().find(|(maker, _)| kind.ends_with(maker)).map(|(_, header)| header.to_string());
            let usual = || options["apiKey"].is_null().then(|| format!("{}_API_KEY", id.to_uppercase()));
            routes.push(Route { variable: variable(&options["apiKey"]).or_else(usual), header, url, url_from: None });
        }
    }
    Ok(routes)
}

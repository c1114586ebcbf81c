//! One question to a package manager, and the origins in its answer.

use serde::Deserialize;
use toprope_policy::origin::Address;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    pub run: Vec<String>,
    pub stderr: bool,
    pub variables: Vec<String>,
    pub files: Vec<String>,
    lines: Vec<String>,
    host_after: Option<String>,
    host_before: Option<String>,
}

impl Probe {
    pub fn origins(&self, text: &str) -> Vec<String> {
        let counts = |line: &&str| {
            !line.trim_start().starts_with('#')
                && (self.lines.is_empty() || self.lines.iter().any(|mark| line.contains(mark)))
        };
        let urls = text.lines().filter(counts).flat_map(|line| match &self.host_after {
            Some(after) => self.host(line, after).map(|host| format!("https://{host}")).into_iter().collect(),
            None => {
                let words = line.split(|c: char| c.is_whitespace() || "\"'<>(),|\\".contains(c));
                words
                    .take_while(|word| *word != "#")
                    .filter_map(|word| Some(word[word.find("http")?..].to_owned()))
                    .collect::<Vec<_>>()
            }
        });
        let parse = |url: String| {
            Address::parse(&String::from_utf8_lossy(&toprope_secrets::strip_url_credentials(url.as_bytes()))).ok()
        };
        urls.filter_map(parse).map(|address| address.origin.to_string()).collect()
    }

    fn host<'a>(&self, line: &'a str, after: &str) -> Option<&'a str> {
        let word = line.split_once(after)?.1.split(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c)).next()?;
        let host = self.host_before.as_ref().map_or(Some(word), |before| Some(word.rsplit_once(before)?.0))?;
        host.contains('.').then_some(host)
    }
}

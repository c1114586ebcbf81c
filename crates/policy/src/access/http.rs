//! Rules on the requests to one origin.

use serde::Serialize;

use crate::origin::{Origin, OriginPattern};
use crate::rule::wildcard;

/// One `[[http]]` entry. An empty list allows anything.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HttpRule {
    pub origin: OriginPattern,
    pub methods: Vec<String>,
    pub paths: Vec<String>,
    #[serde(flatten)]
    pub bounds: Bounds,
    /// Entries of one layer are alternatives. Every layer must agree, so none can widen another.
    #[serde(skip)]
    pub(crate) layer: usize,
}

/// What an allowed request and its response must keep to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Bounds {
    /// Where they were written.
    pub source: String,
    pub max_request: Option<u64>,
    pub max_response: Option<u64>,
    /// Media types, such as `text/*`. Empty allows any.
    pub response_types: Vec<String>,
}

impl HttpRule {
    fn fits(&self, method: &str, path: &str) -> bool {
        (self.methods.is_empty() || self.methods.iter().any(|own| own == method))
            && (self.paths.is_empty() || self.paths.iter().any(|pattern| wildcard::matches(pattern, path)))
    }

    /// The bounds on a request, or where the rules stand that refuse it.
    pub(crate) fn bounds(rules: &[Self], origin: &Origin, method: &str, path: &str) -> Result<Bounds, String> {
        let own: Vec<_> = rules.iter().filter(|rule| rule.origin.matches(origin)).collect();
        own.chunk_by(|a, b| a.layer == b.layer).try_fold(Bounds::default(), |bounds, layer| {
            let rule = layer.iter().find(|rule| rule.fits(method, path));
            bounds.and(&rule.ok_or_else(|| layer[0].bounds.source.clone())?.bounds)
        })
    }
}

impl Bounds {
    /// What both allow. It fails if no type of response is left.
    fn and(self, other: &Self) -> Result<Self, String> {
        let source =
            if self.source.is_empty() { other.source.clone() } else { [&*self.source, &other.source].join(", ") };
        let (own, others) = (&self.response_types, &other.response_types);
        let within = |kind: &&String, list: &[String]| {
            list.is_empty() || list.iter().any(|pattern| wildcard::matches(pattern, kind))
        };
        let shared =
            own.iter().filter(|kind| within(kind, others)).chain(others.iter().filter(|kind| within(kind, own)));
        let response_types: Vec<_> = shared.cloned().collect();
        if response_types.is_empty() && !own.is_empty() {
            return Err(source);
        }
        let least = |a: Option<u64>, b| a.into_iter().chain(b).min();
        let (max_request, max_response) =
            (least(self.max_request, other.max_request), least(self.max_response, other.max_response));
        Ok(Self { source, max_request, max_response, response_types })
    }
}

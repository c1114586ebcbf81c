//! The presets, from `data/presets.txt`.

use std::sync::LazyLock;

use super::{Exchange, Header, SecretGrant, Source, graphql};
use crate::list;
use crate::origin::{Origin, OriginPattern};
use crate::rule::wildcard;

const DATA: &str = include_str!("../../data/presets.txt");

/// The name of the preset, of its secret, and of the credential that `gh` uses.
pub const GITHUB: &str = "github";

pub(crate) const GITHUB_HOST: &str = "github.com";

fn origins(heading: &'static str) -> impl Iterator<Item = OriginPattern> {
    list::section(DATA, heading).filter_map(|entry| OriginPattern::parse(entry).ok())
}

/// Every origin of the `github` preset.
pub(crate) fn github_origins() -> &'static [OriginPattern] {
    static ALL: LazyLock<Vec<OriginPattern>> =
        LazyLock::new(|| ["github bearer", "github basic", "github downloads"].into_iter().flat_map(origins).collect());
    &ALL
}

pub(crate) fn is_github(origin: &Origin) -> bool {
    github_origins().iter().any(|pattern| pattern.matches(origin))
}

/// The user's login. Public repositories can be read without it.
pub(crate) fn github_secret() -> SecretGrant {
    let variables = || list::section(DATA, "github variables").map(str::to_owned);
    let command = Source::Command(list::section(DATA, "github command").map(str::to_owned).collect());
    let basic = origins("github basic").map(|origin| (origin, Header::Basic { user: "x-access-token".into() }));
    SecretGrant {
        name: GITHUB.into(),
        env: variables().next(),
        origins: origins("github bearer").map(|origin| (origin, Header::Bearer)).chain(basic).collect(),
        program: None,
        sources: [Source::Stored].into_iter().chain(variables().map(Source::Variable)).chain([command]).collect(),
        optional: true,
    }
}

fn is_listed(heading: &'static str, exchange: &Exchange) -> bool {
    exchange.method == "POST"
        && exchange.query.is_none()
        && list::section(DATA, heading).any(|pattern| wildcard::matches(pattern, exchange.path))
}

pub(super) fn is_graphql(exchange: &Exchange) -> bool {
    is_github(exchange.origin) && is_listed("github graphql", exchange)
}

/// Whether a request to a preset's origin changes nothing there.
pub(super) fn only_reads(exchange: &Exchange) -> bool {
    if matches!(exchange.method, "GET" | "HEAD") {
        true
    } else if is_graphql(exchange) {
        exchange.body.is_some_and(graphql::only_queries)
    } else if is_github(exchange.origin) {
        // In the API a path's last part can be any name.
        origins("github basic").any(|git| git.matches(exchange.origin)) && is_listed("github reads", exchange)
    } else {
        is_listed("packages reads", exchange)
    }
}

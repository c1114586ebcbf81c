//! Credentials that their issuers mark with a prefix.

use std::ops::Range;

/// A credential found in text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// What it is, for a message: "GitHub token".
    pub kind: &'static str,
    /// Its bytes in the text.
    pub span: Range<usize>,
}

struct Format {
    kind: &'static str,
    prefixes: &'static [&'static str],
    /// What the body may hold besides letters and digits.
    punctuation: &'static str,
    shortest_body: usize,
}

const fn format(
    kind: &'static str,
    prefixes: &'static [&'static str],
    punctuation: &'static str,
    shortest_body: usize,
) -> Format {
    Format { kind, prefixes, punctuation, shortest_body }
}

const FORMATS: &[Format] = &[
    format("age secret key", &["AGE-SECRET-KEY-1"], "", 50),
    format("Anthropic API key", &["sk-ant-"], "-_", 24),
    format("AWS access key", &["AKIA", "ASIA"], "", 16),
    format("Cargo registry token", &["cio"], "", 32),
    format("DigitalOcean token", &["dop_v1_", "doo_v1_", "dor_v1_"], "", 64),
    format("Docker token", &["dckr_pat_", "dckr_oat_"], "-_", 24),
    format("GitHub token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], "", 30),
    format("GitHub token", &["github_pat_"], "_", 40),
    format("GitLab token", &["glpat-", "gldt-", "glrt-", "glptt-"], "-_.", 20),
    format("Google API key", &["AIza"], "-_", 35),
    format("Google OAuth secret", &["GOCSPX-", "ya29."], "-_.", 24),
    format("Groq API key", &["gsk_"], "", 48),
    format("Hugging Face token", &["hf_"], "", 30),
    format("JSON web token", &["eyJhbGci", "eyJ0eXAi", "eyJraWQi"], "-_.", 30),
    format("Linear API key", &["lin_api_"], "", 32),
    format("npm token", &["npm_"], "", 36),
    format("OpenAI API key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], "-_", 24),
    format("OpenAI API key", &["sk-"], "", 32),
    format("OpenRouter API key", &["sk-or-v1-"], "", 32),
    format("PyPI token", &["pypi-AgE"], "-_", 40),
    format("RubyGems API key", &["rubygems_"], "", 48),
    format("SendGrid API key", &["SG."], "-_.", 60),
    format("Shopify token", &["shpat_", "shpss_", "shpca_"], "", 32),
    format("Slack token", &["xoxb-", "xoxp-", "xoxa-", "xoxs-", "xoxr-", "xapp-"], "-", 20),
    format("Slack webhook", &["hooks.slack.com/services/"], "/", 30),
    format("Stripe key", &["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], "", 20),
    format("Vault token", &["hvs.", "hvb."], "-_", 24),
];

/// For each byte, one bit for each format that has a prefix starting with it.
const BY_FIRST_BYTE: [u64; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < FORMATS.len() {
        let mut prefixes = FORMATS[index].prefixes;
        while let [prefix, rest @ ..] = prefixes {
            table[prefix.as_bytes()[0] as usize] |= 1 << index;
            prefixes = rest;
        }
        index += 1;
    }
    table
};

/// The first credential of a well-known format in `text`, private keys included.
pub fn find_token(text: &str) -> Option<Token> {
    let bytes = text.as_bytes();
    (0..bytes.len()).filter(|&at| starts_word(bytes, at)).find_map(|at| {
        let (kind, len) = private_key(&bytes[at..]).or_else(|| prefixed(&bytes[at..]))?;
        Some(Token { kind, span: at..at + len })
    })
}

/// A word also starts after an escape, such as `\n` or `%3D`.
fn starts_word(bytes: &[u8], at: usize) -> bool {
    !matches!(bytes[..at], [.., last] if last.is_ascii_alphanumeric())
        || matches!(bytes[..at], [.., b'\\', _] | [.., b'%', _, _])
        || bytes[at] == b'-'
}

fn prefixed(text: &[u8]) -> Option<(&'static str, usize)> {
    let mut candidates = BY_FIRST_BYTE[usize::from(text[0])];
    while let Some(format) = FORMATS.get(candidates.trailing_zeros() as usize) {
        candidates &= candidates - 1;
        let Some(body) = format.prefixes.iter().find_map(|prefix| text.strip_prefix(prefix.as_bytes())) else {
            continue;
        };
        let is_body = |byte: &&u8| byte.is_ascii_alphanumeric() || format.punctuation.as_bytes().contains(byte);
        let len = body.iter().take_while(is_body).count();
        if len >= format.shortest_body {
            return Some((format.kind, text.len() - body.len() + len));
        }
    }
    None
}

/// A PEM private key up to its closing line. The opening line alone, as in a search for keys, is no secret.
fn private_key(text: &[u8]) -> Option<(&'static str, usize)> {
    let rest = text.strip_prefix(b"-----BEGIN ")?;
    let (label, rest) =
        rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b' ').count());
    let body = rest.strip_prefix(b"-----").filter(|_| memchr::memmem::find(label, b"PRIVATE KEY").is_some())?;
    let is_body = |byte: u8| byte.is_ascii_alphanumeric() || byte.is_ascii_whitespace() || b"+/=\\:,-.".contains(&byte);
    let len = (0..body.len()).take_while(|&at| is_body(body[at]) && !body[at..].starts_with(b"-----")).count();
    (len >= 32).then_some(("private key", text.len() - body.len() + len))
}

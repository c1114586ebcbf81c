//! Puts a secret in its header.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use toprope_policy::access::Header;

use crate::{Denial, Secret};

/// Returns whether the secret went in. A client's own credentials are left as they are.
pub fn inject(secret: &Secret, headers: &mut HeaderMap) -> Result<bool, Denial> {
    let Secret { name, placeholder, value, header } = secret;
    let unfit = || {
        let reason = format_args!("the secret {name} cannot be put in a header");
        Denial::new("secrets.header", reason, "correct its header's name, and keep its value to one line")
    };
    let basic = |pair: &str| format!("Basic {}", STANDARD.encode(pair));
    let swapped = |text: &str| text.contains(placeholder).then(|| text.replacen(placeholder, value, 1));
    let field = match header {
        Header::Named(field) => HeaderName::try_from(field).map_err(|_| unfit())?,
        _ => AUTHORIZATION,
    };
    let text = match (headers.get(&field).map(|sent| sent.to_str().unwrap_or_default()), header) {
        (Some(sent), _) => swapped(sent).or_else(|| {
            let (_, encoded) = sent.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            Some(basic(&swapped(str::from_utf8(&STANDARD.decode(encoded.trim()).ok()?).ok()?)?))
        }),
        (None, Header::Bearer) => Some(format!("Bearer {value}")),
        (None, Header::Basic { user }) => Some(basic(&format!("{user}:{value}"))),
        (None, Header::Named(_)) => Some(value.clone()),
    };
    let Some(text) = text else { return Ok(false) };
    let mut text = HeaderValue::try_from(text).map_err(|_| unfit())?;
    text.set_sensitive(true);
    headers.insert(field, text);
    Ok(true)
}

//! One request and its response, held to the warden's terms.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use toprope_policy::access;
use toprope_policy::origin::Origin;

use super::body::{self, Body, Failure, Filtered, Unpacker};
use super::inject::inject;
use super::scrub::Scrubber;
use super::{malformed, websocket};
use crate::context::{Admitted, Context, Refused};
use crate::{Denial, Terms};

const LONGEST_REVIEWED_BODY: usize = 1 << 20;
const REVIEWED_START: usize = 64 << 10;
/// Of a path in a message.
const LONGEST_SHOWN: usize = 200;

/// Headers about one hop, which are not passed on.
const HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
];
/// Headers by which a server would take another method, path or host than the one that was reviewed.
const OVERRIDES: [&str; 6] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
];
/// Headers by which a response could hold a secret in a form that cannot be found.
const OBSCURING: [&str; 3] = ["range", "if-range", "sec-websocket-extensions"];

#[derive(Clone)]
pub struct Exchange {
    context: Arc<Context>,
    admitted: Arc<Admitted>,
    is_tls: bool,
    /// For messages. The query is left out, as it often holds a token.
    action: String,
    target: String,
}

#[derive(Clone, Copy)]
enum Way {
    Request,
    Response,
}

impl Exchange {
    pub fn new(context: Arc<Context>, admitted: Arc<Admitted>, is_tls: bool, request: &Request<Incoming>) -> Self {
        let action = format!("send {:.20} to", request.method().as_str());
        let target = format!("{}{:.LONGEST_SHOWN$}", admitted.origin, request.uri().path());
        Self { context, admitted, is_tls, action, target }
    }

    fn refuse(&self, denial: &Denial) -> Refused {
        self.context.refuse_to(&self.action, &self.target, denial)
    }

    pub async fn run(self, mut request: Request<Incoming>) -> Result<Response<Body>, (StatusCode, Refused)> {
        let forbidden = |denial| (StatusCode::FORBIDDEN, self.refuse(&denial));
        let upgrade =
            request.headers().get(header::UPGRADE).filter(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let upgrade = upgrade.is_some().then(|| hyper::upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        let mut body = body.map_err(Failure::other).boxed_unsync();
        let mut terms = Terms::default();
        if self.admitted.opened {
            (terms, body) = self.review(&head, body).await.map_err(|why| (StatusCode::FORBIDDEN, why))?;
        } else {
            let question = question(&self.admitted.origin, head.method.as_str(), &head.uri, None);
            self.context.warden().screen(&question).map_err(forbidden)?;
        }
        self.fits(Way::Request, &terms, body.size_hint().lower()).map_err(forbidden)?;
        let mut lookout = self.context.warden().lookout(&self.admitted.origin);
        if head.headers.iter().any(|(name, value)| lookout.holds(name.as_ref()) || lookout.holds(value.as_bytes())) {
            return Err(forbidden(Denial::carries_secret()));
        }
        self.rebuild(&mut head, &terms, upgrade.is_some()).map_err(forbidden)?;
        self.admitted.meter.sent.add(head.uri.path().len() + size(&head.headers));
        let (this, mut account) = (self.clone(), self.account(Way::Request, &terms));
        let check = move |piece: &[u8]| match lookout.sees(piece) {
            true => Err(Failure::other(this.refuse(&Denial::carries_secret()))),
            false => account(piece.len()),
        };
        let body = Filtered::body(body, check, None, None);

        let scrubber = Scrubber::new(terms.secrets.iter().map(|secret| secret.value.as_str()));
        let sent = async { self.context.clients()?.send(Request::from_parts(head, body), &self.admitted.route).await };
        let response = sent.await.map_err(|mut denial| {
            // An error can quote the server.
            if let Some(scrubber) = &scrubber {
                denial.reason = String::from_utf8_lossy(&scrubber.whole(denial.reason.as_bytes())).into_owned();
            }
            (StatusCode::BAD_GATEWAY, self.refuse(&denial))
        })?;
        self.respond(response, &terms, scrubber, upgrade).map_err(forbidden)
    }

    async fn review(&self, head: &Parts, mut body: Body) -> Result<(Terms, Body), Refused> {
        if !is_plain_path(head.uri.path()) {
            return Err(self.refuse(&malformed("its path has a `.` or `..` segment")));
        }
        let mut content = None;
        let unseen = question(&self.admitted.origin, head.method.as_str(), &head.uri, None);
        if self.context.warden().needs_start(&unseen) {
            let peeked = body::peek(body, REVIEWED_START).await;
            let (start, whole) = peeked.map_err(|_| self.refuse(&malformed("its body is cut short")))?;
            (content, body) = (Some(start), whole);
        } else if self.context.warden().needs_body(&unseen) {
            let unread =
                Denial::new("network.size", "its body must be reviewed, and is cut short or over 1 MiB", "send less");
            let all = Limited::new(body, LONGEST_REVIEWED_BODY).map_err(Failure::other).boxed_unsync();
            let all = all.collect().await.map_err(|_| self.refuse(&unread))?;
            body = body::whole(content.insert(all.to_bytes()).clone());
        }
        let (this, method, uri) = (self.clone(), head.method.clone(), head.uri.clone());
        let review = move |context: &Context| {
            let question = question(&this.admitted.origin, method.as_str(), &uri, content.as_ref());
            context.warden().review(&question).map_err(|denial| this.refuse(&denial))
        };
        Ok((self.context.blocking(review).await?, body))
    }

    /// Addresses the request to the admitted origin, whatever the client wrote.
    fn rebuild(&self, head: &mut Parts, terms: &Terms, is_upgrade: bool) -> Result<(), Denial> {
        let origin = &self.admitted.origin;
        let origin = Origin::new(if self.is_tls { "https" } else { "http" }, origin.host().clone(), origin.port());
        let rest = head.uri.path_and_query().map(|rest| rest.as_str()).filter(|rest| rest.starts_with('/'));
        let uri = rest.and_then(|rest| format!("{origin}{rest}").parse().ok());
        head.uri = uri.ok_or_else(|| malformed("its path does not start with a slash"))?;
        let headers = &mut head.headers;
        if std::mem::replace(&mut head.version, Version::HTTP_11) == Version::HTTP_2 {
            // HTTP/2 may split cookies, which HTTP/1.1 may not.
            let cookies: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
            if let Some(joined) = HeaderValue::try_from(cookies.join(&b"; "[..])).ok().filter(|_| cookies.len() > 1) {
                headers.insert(header::COOKIE, joined);
            }
        }
        leave_hop(headers, is_upgrade);
        remove(headers, &["host", "expect"]);
        if self.admitted.opened {
            remove(headers, &OVERRIDES);
        }
        if !terms.secrets.is_empty() {
            remove(headers, &OBSCURING);
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        for secret in &terms.secrets {
            if inject(secret, headers)? {
                self.admitted.meter.note_secret(&secret.name);
            }
        }
        Ok(())
    }

    fn respond(
        &self,
        mut response: Response<Incoming>,
        terms: &Terms,
        scrubber: Option<Scrubber>,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Response<Body>, Denial> {
        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_switching {
            let client = upgrade.ok_or_else(|| malformed("the server switched protocols unasked"))?;
            self.relay(client, hyper::upgrade::on(&mut response), terms, scrubber.clone());
        }
        let (mut head, body) = response.into_parts();
        self.admitted.meter.received.add(size(&head.headers));
        self.fits(Way::Response, terms, body.size_hint().lower())?;
        if !body.is_end_stream() && !head.status.is_redirection() {
            check_type(&head.headers, terms)?;
        }
        let mut unpacker = None;
        if let Some(scrubber) = &scrubber {
            unpacker = unpacker_for(&mut head.headers)?;
            scrubber.headers(&mut head.headers);
            // They hold the server's own words for the status.
            head.extensions.remove::<hyper::ext::ReasonPhrase>();
        }
        leave_hop(&mut head.headers, is_switching);
        // It would send the client to UDP, which goes nowhere.
        head.headers.remove(header::ALT_SVC);
        head.version = Version::HTTP_11;
        let body = body.map_err(Failure::other).boxed_unsync();
        let mut account = self.account(Way::Response, terms);
        let body = Filtered::body(body, move |piece: &[u8]| account(piece.len()), unpacker, scrubber);
        Ok(Response::from_parts(head, body))
    }

    fn relay(&self, client: OnUpgrade, server: OnUpgrade, terms: &Terms, scrubber: Option<Scrubber>) {
        let [sent, received] = [Way::Request, Way::Response].map(|way| self.account(way, terms));
        tokio::spawn(async move {
            if let Ok((client, server)) = tokio::try_join!(client, server) {
                websocket::relay(TokioIo::new(client), TokioIo::new(server), scrubber, sent, received).await;
            }
        });
    }

    fn fits(&self, way: Way, terms: &Terms, length: u64) -> Result<(), Denial> {
        let (name, most) = match way {
            Way::Request => ("request", terms.max_request),
            Way::Response => ("response", terms.max_response),
        };
        match most.filter(|&most| length > most) {
            Some(most) => Err(Denial::new(
                &terms.rule,
                format_args!("the {name} is over {most} bytes"),
                "raise that rule's limit",
            )),
            None => Ok(()),
        }
    }

    /// Counts a body's bytes, and refuses those past the limit.
    fn account(&self, way: Way, terms: &Terms) -> impl FnMut(usize) -> Result<(), Failure> + use<> {
        let limits = Terms { rule: terms.rule.clone(), response_types: Vec::new(), secrets: Vec::new(), ..*terms };
        let (this, mut total) = (self.clone(), 0);
        move |length| {
            total += length as u64;
            this.fits(way, &limits, total).map_err(|denial| Failure::other(this.refuse(&denial)))?;
            match way {
                Way::Request => this.admitted.meter.sent.add(length),
                Way::Response => this.admitted.meter.received.add(length),
            }
            Ok(())
        }
    }
}

fn question<'a>(origin: &'a Origin, method: &'a str, uri: &'a Uri, body: Option<&'a Bytes>) -> access::Exchange<'a> {
    access::Exchange { origin, method, path: uri.path(), query: uri.query(), body: body.map(|body| &body[..]) }
}

/// Whether no server could take the path for one outside the directory that it starts with.
fn is_plain_path(path: &str) -> bool {
    let once: Vec<u8> = percent_encoding::percent_decode_str(path).collect();
    let twice: Vec<u8> = percent_encoding::percent_decode(&once).collect();
    let mut segments = twice.split(|byte| matches!(byte, b'/' | b'\\'));
    segments.all(|segment| !matches!(segment.split(|byte| matches!(byte, b';' | 0)).next(), Some(b"." | b"..")))
}

fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
}

fn remove(headers: &mut HeaderMap, names: &[&str]) {
    names.iter().for_each(|&name| drop(headers.remove(name)));
}

/// The lower-case items of a header that is a list.
fn items(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let lists = headers.get_all(name).iter().map(|list| String::from_utf8_lossy(list.as_bytes()).to_ascii_lowercase());
    lists.flat_map(|list| list.split(',').map(|item| item.trim().to_owned()).collect::<Vec<_>>()).collect()
}

fn leave_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    items(headers, header::CONNECTION).iter().for_each(|name| drop(headers.remove(name)));
    remove(headers, &HOP);
    if is_upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn check_type(headers: &HeaderMap, terms: &Terms) -> Result<(), Denial> {
    let declared = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let declared = declared.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let matches = |allowed: &String| match allowed.trim().to_ascii_lowercase().as_str() {
        "*/*" => true,
        allowed => allowed.strip_suffix('*').map_or(declared == allowed, |start| declared.starts_with(start)),
    };
    if terms.response_types.is_empty() || terms.response_types.iter().any(matches) {
        return Ok(());
    }
    let reason = format_args!("the response's type is not {}", terms.response_types.join(" or "));
    Err(Denial::new(&terms.rule, reason, "add its type to that rule"))
}

/// A server may compress although it was asked not to. The client then gets the body unpacked.
fn unpacker_for(headers: &mut HeaderMap) -> Result<Option<Unpacker>, Denial> {
    let mut codings = [items(headers, header::CONTENT_ENCODING), items(headers, header::TRANSFER_ENCODING)].concat();
    codings.retain(|coding| !["", "identity", "chunked"].contains(&coding.as_str()));
    let Some((coding, more)) = codings.split_first() else { return Ok(None) };
    remove(headers, &["content-encoding", "content-length"]);
    Unpacker::of(coding).filter(|_| more.is_empty()).map(Some).ok_or_else(|| {
        let reason = "the response is compressed in a way that cannot be searched for the secret";
        Denial::new("secrets.encoding", reason, "have the server honour Accept-Encoding")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_could_climb_is_not_plain() {
        for path in ["/a/../b", "/a/%2e%2E/b", "/a/..%2fb", "/a/..;x/b", "/a\\..\\b", "/a/%252e%252e/b", "/a/."] {
            assert!(!is_plain_path(path), "{path}");
        }
        assert!(["/", "/@scope%2fname", "/a/..b/.well-known", "/compare/a...b"].into_iter().all(is_plain_path));
    }
}

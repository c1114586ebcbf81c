//! HTTP: the embedded files, and one endpoint for the page's requests.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use super::api::{Api, Order};
use super::guard::{self, Token};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/base.js", SCRIPT, include_str!("page/base.js")),
    ("/inbox.js", SCRIPT, include_str!("page/inbox.js")),
    ("/sessions.js", SCRIPT, include_str!("page/sessions.js")),
    ("/call.js", SCRIPT, include_str!("page/call.js")),
    ("/changes.js", SCRIPT, include_str!("page/changes.js")),
    ("/grants.js", SCRIPT, include_str!("page/grants.js")),
];
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];
const LONGEST_ORDER: usize = 1 << 20;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

type Reply = Response<Full<Bytes>>;

struct Site {
    port: u16,
    token: Token,
    api: Api,
}

pub fn serve(listener: std::net::TcpListener, token: Token, api: Api) -> io::Result<Infallible> {
    let site = Arc::new(Site { port: listener.local_addr()?.port(), token, api });
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::from_std(listener)?;
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(converse(site.clone(), stream))),
                Err(_) => tokio::time::sleep(SHORTAGE_PAUSE).await,
            }
        }
    })
}

async fn converse(site: Arc<Site>, stream: TcpStream) -> io::Result<()> {
    // The last test is for a peer that left before its owner could be seen.
    if guard::is_another_users(stream.peer_addr()?, stream.local_addr()?) || stream.peer_addr().is_err() {
        return Ok(());
    }
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(site.clone(), request).await) });
    let served = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
    served.await.map_err(io::Error::other)
}

async fn respond(site: Arc<Site>, request: Request<Incoming>) -> Reply {
    if !guard::is_own_site(request.headers(), site.port) {
        return refuse(StatusCode::FORBIDDEN, "This request is not from the console's own page.");
    }
    let path = request.uri().path();
    if let Some((_, kind, content)) = FILES.iter().find(|file| file.0 == path && request.method() == Method::GET) {
        return reply(StatusCode::OK, kind, *content);
    }
    if !site.token.is_in(request.headers()) {
        return refuse(StatusCode::UNAUTHORIZED, "Open the link that `toprope ui` printed.");
    }
    if (request.method(), path) != (&Method::POST, "/api") {
        return refuse(StatusCode::NOT_FOUND, "There is nothing here.");
    }
    let Ok(body) = Limited::new(request.into_body(), LONGEST_ORDER).collect().await else {
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, "The request is too large.");
    };
    let order: Order = match serde_json::from_slice(&body.to_bytes()) {
        Ok(order) => order,
        Err(error) => return refuse(StatusCode::BAD_REQUEST, error),
    };
    match tokio::task::spawn_blocking(move || site.api.obey(order).map_err(|error| error.to_string())).await {
        Ok(Ok(answer)) => reply(StatusCode::OK, "application/json", answer.to_string()),
        Ok(Err(error)) => refuse(StatusCode::CONFLICT, toprope_secrets::redact(&error)),
        Err(error) => refuse(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

fn refuse(status: StatusCode, why: impl ToString) -> Reply {
    reply(status, "text/plain; charset=utf-8", why.to_string())
}

fn reply(status: StatusCode, kind: &'static str, content: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(content.into()));
    *reply.status_mut() = status;
    let headers = HEADERS.into_iter().chain([("content-type", kind)]);
    reply
        .headers_mut()
        .extend(headers.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))));
    reply
}

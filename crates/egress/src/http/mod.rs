//! Serves a client that speaks plain HTTP, or whose TLS was opened. Each request is checked, and built anew.

mod body;
mod client;
mod exchange;
mod inject;
mod post;
mod scrub;
mod websocket;

use std::convert::Infallible;
use std::fmt::Display;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioExecutor, TokioIo};
use toprope_policy::origin::Origin;

use body::Body;
pub use client::Clients;
use client::Stream;
use exchange::Exchange;
pub use post::Poster;

use crate::Denial;
use crate::address::parse_authority;
use crate::connection::plain_origin;
use crate::context::{Admitted, Context, Refused};
use crate::proxy::Sending;

/// What the client dialled, and how it speaks.
pub enum Front {
    Plain(Origin),
    Opened { origin: Origin, http2: bool },
}

struct Session {
    context: Arc<Context>,
    front: Front,
    /// The leave that the last request had. A client that takes this for a proxy may change origins.
    admitted: Mutex<Option<Arc<Admitted>>>,
    _sending: Sending,
}

pub fn malformed(reason: impl Display) -> Denial {
    Denial::new("network.malformed", reason, "correct the request")
}

/// Boxed, so that a tunnel's task need not have room for all this.
pub fn serve(
    context: Arc<Context>,
    stream: impl Stream,
    front: Front,
    admitted: Option<Admitted>,
    sending: Sending,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let is_http2 = matches!(front, Front::Opened { http2: true, .. });
    let session = Arc::new(Session { context, front, admitted: Mutex::new(admitted.map(Arc::new)), _sending: sending });
    let service = service_fn(move |request| {
        let session = session.clone();
        async move {
            Ok::<_, Infallible>(session.answer(request).await.unwrap_or_else(|(status, why)| explain(status, why)))
        }
    });
    let stream = TokioIo::new(stream);
    Box::pin(async move {
        // A client that breaks off has nothing more to be told.
        let _ = if is_http2 {
            http2::Builder::new(TokioExecutor::new()).auto_date_header(false).serve_connection(stream, service).await
        } else {
            let mut builder = http1::Builder::new();
            builder.preserve_header_case(true).auto_date_header(false).half_close(true);
            builder.serve_connection(stream, service).with_upgrades().await
        };
    })
}

fn explain(status: StatusCode, Refused(why): Refused) -> Response<Body> {
    let mut response = Response::new(body::whole(why));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

impl Session {
    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, (StatusCode, Refused)> {
        let forbidden = |why| (StatusCode::FORBIDDEN, why);
        let (Front::Plain(dialled) | Front::Opened { origin: dialled, .. }) = &self.front;
        let origin =
            self.origin_of(&request, dialled).map_err(|denial| forbidden(self.context.refuse(dialled, &denial)))?;
        let last = || self.admitted.lock().unwrap_or_else(PoisonError::into_inner);
        let known = last().clone().filter(|admitted| admitted.origin == origin);
        let admitted = match known {
            Some(admitted) => admitted,
            None => Arc::new(self.context.admit(origin).await.map_err(forbidden)?),
        };
        *last() = Some(admitted.clone());
        let is_tls = matches!(self.front, Front::Opened { .. });
        Exchange::new(self.context.clone(), admitted, is_tls, &request).run(request).await
    }

    fn origin_of(&self, request: &Request<Incoming>, dialled: &Origin) -> Result<Origin, Denial> {
        let uri = request.uri();
        if request.method() == Method::CONNECT {
            return Err(malformed("CONNECT can only be a connection's first request"));
        }
        let header = request.headers().get(header::HOST).map(|host| host.to_str().unwrap_or_default());
        let Some(named) = uri.authority().map(|authority| authority.as_str()).or(header) else {
            return Ok(dialled.clone());
        };
        let (host, port) = parse_authority(named).ok_or_else(|| malformed("its host is not valid"))?;
        match (&self.front, uri.scheme_str()) {
            (Front::Plain(_), Some("http")) => Ok(plain_origin(&self.context, host, port.unwrap_or(80))),
            (Front::Plain(_), Some(_)) => Err(malformed("a proxy is asked for anything but http:// with CONNECT")),
            _ if host == *dialled.host() => Ok(dialled.clone()),
            _ => {
                let reason = format_args!("its request names another host, {host}");
                Err(Denial::new("network.name", reason, "connect to the host that the request names"))
            }
        }
    }
}

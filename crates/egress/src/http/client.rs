//! The proxy's own connections to servers, verified and kept for further requests of the same run.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Request, Response, Uri, header};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use super::body::Body;
use crate::Denial;
use crate::trust::Roots;
use crate::upstream::{Route, unreachable};

/// Below the five seconds after which common servers hang up, so that a request seldom meets a closing connection.
const IDLE: Duration = Duration::from_secs(4);
const STREAM_WINDOW: u32 = 2 << 20;

/// The latest checked route for each scheme and authority.
type Routes = Arc<Mutex<HashMap<String, Route>>>;

pub struct Clients {
    routes: Routes,
    any_version: Client<Connector, Body>,
    /// Only HTTP/1.1 can be upgraded.
    upgradable: Client<Connector, Body>,
}

impl Clients {
    pub fn new(roots: &Roots) -> Result<Self, Denial> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.read().map_err(unverified)?.der().map(Into::into));
        let builder = ClientConfig::builder_with_provider(crate::trust::provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(unverified)?;
        let settings = builder.with_root_certificates(store).with_no_client_auth();
        let routes = Routes::default();
        let client = |protocols: &[&[u8]]| {
            let mut settings = settings.clone();
            settings.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE)
                .http1_preserve_header_case(true)
                .http2_initial_stream_window_size(STREAM_WINDOW)
                .build(Connector { routes: routes.clone(), tls: Arc::new(settings).into() })
        };
        Ok(Self { any_version: client(&[b"h2", b"http/1.1"]), upgradable: client(&[b"http/1.1"]), routes })
    }

    pub async fn send(&self, mut request: Request<Body>, route: &Route) -> Result<Response<Incoming>, Denial> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner).insert(key(request.uri()), route.clone());
        let is_plain = request.uri().scheme_str() == Some("http");
        if let Some(credentials) = route.via.as_ref().and_then(|via| via.credentials.clone()).filter(|_| is_plain) {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials);
        }
        let client = if request.headers().contains_key(header::UPGRADE) { &self.upgradable } else { &self.any_version };
        client.request(request).await.map_err(|error| {
            let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
            match cause.and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<rustls::Error>())
            {
                Some(error @ rustls::Error::InvalidCertificate(_)) => unverified(error),
                _ => unreachable(cause.unwrap_or(&error)),
            }
        })
    }
}

fn unverified(error: impl Error) -> Denial {
    let reason = format_args!("the server's certificate cannot be verified ({error})");
    Denial::new("network.certificate", reason, "set SSL_CERT_FILE to a file that holds its authority")
}

fn key(uri: &Uri) -> String {
    format!("{}://{}", uri.scheme_str().unwrap_or_default(), uri.authority().map_or("", |authority| authority.as_str()))
}

#[derive(Clone)]
struct Connector {
    routes: Routes,
    tls: TlsConnector,
}

impl Connector {
    async fn connect(self, uri: Uri) -> io::Result<Link> {
        let route = self.routes.lock().unwrap_or_else(PoisonError::into_inner).get(&key(&uri)).cloned();
        let route = route.ok_or(io::ErrorKind::PermissionDenied)?;
        if uri.scheme_str() == Some("http") {
            return Ok(Link::new(route.first_hop().await?, Kind::Plain { proxied: route.via.is_some() }));
        }
        let name = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let stream = self.tls.connect(name.try_into().map_err(io::Error::other)?, route.connect().await?).await?;
        let kind = Kind::Tls { http2: stream.get_ref().1.alpn_protocol() == Some(b"h2") };
        Ok(Link::new(stream, kind))
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = Link;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Link>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

enum Kind {
    Plain { proxied: bool },
    Tls { http2: bool },
}

struct Link {
    stream: TokioIo<Box<dyn Stream>>,
    kind: Kind,
}

impl Link {
    fn new(stream: impl Stream, kind: Kind) -> Self {
        Self { stream: TokioIo::new(Box::new(stream)), kind }
    }
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        match self.kind {
            Kind::Plain { proxied } => Connected::new().proxy(proxied),
            Kind::Tls { http2: true } => Connected::new().negotiated_h2(),
            Kind::Tls { http2: false } => Connected::new(),
        }
    }
}

impl Read for Link {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        // Many servers hang up without TLS's goodbye. HTTP itself notices a body that was cut short.
        match Pin::new(&mut self.stream).poll_read(cx, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl Write for Link {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

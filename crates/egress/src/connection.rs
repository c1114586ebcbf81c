//! Works out from a connection's first bytes which origin it is for, and sends it on its way.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::server::{Accepted, Acceptor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::server::StartHandshake;
use toprope_policy::origin::Origin;
use url::Host;

use crate::address::{parse_authority, parse_host};
use crate::context::{Admitted, Context, Refused};
use crate::proxy::Sending;
use crate::upstream::{read_head, unreachable};
use crate::{Denial, http, tunnel};

/// After this long, a client on an unknown port is taken to be waiting for the server to speak.
const SILENCE: Duration = Duration::from_millis(500);
const TLS_HANDSHAKE: u8 = 22;
/// A fatal `access_denied` alert.
const TLS_DENIED: &[u8] = &[21, 3, 3, 0, 2, 2, 49];

const OVER_TLS: [&str; 3] = ["https", "wss", "oci"];
const OVER_HTTP: [&str; 2] = ["http", "ws"];

enum Opening {
    Tls,
    Http,
    Connect,
    Other,
}

/// A host and port that a client wants.
struct Dialled<'a> {
    context: &'a Arc<Context>,
    host: Host,
    port: u16,
    /// The leave that a CONNECT request got.
    admitted: Option<Admitted>,
}

pub async fn serve(
    context: Arc<Context>,
    mut stream: TcpStream,
    host: Host,
    port: u16,
    sending: Sending,
) -> io::Result<()> {
    let mut dialled = Dialled { context: &context, host, port, admitted: None };
    loop {
        match dialled.opening(&stream).await? {
            // Whichever proxy the client meant is never dialled, so only the target needs leave.
            Opening::Connect => match dialled.redirect(&read_head(&mut stream).await?).await {
                Ok(()) => stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?,
                Err(Refused(why)) => {
                    let head = format!("HTTP/1.1 403 Forbidden\r\nContent-Length: {}\r\n\r\n", why.len());
                    return stream.write_all((head + &why).as_bytes()).await;
                }
            },
            Opening::Tls => return dialled.tls(stream, sending).await,
            Opening::Http => {
                let origin = origin(&context, &OVER_HTTP, dialled.host, dialled.port);
                http::serve(context.clone(), stream, http::Front::Plain(origin), dialled.admitted, sending).await;
                return Ok(());
            }
            Opening::Other => {
                match dialled.other().await {
                    Ok((admitted, outside)) => tunnel::join(&stream, &outside, &admitted.meter, sending).await,
                    Err(_) => tunnel::reset(&stream),
                }
                return Ok(());
            }
        }
    }
}

/// The origin under the first of `schemes` that the grant lists, or else under the very first.
fn origin(context: &Context, schemes: &[&str], host: Host, port: u16) -> Origin {
    let listed = schemes.iter().find(|&&scheme| context.listed_schemes(&host, port).any(|listed| listed == scheme));
    Origin::new(listed.unwrap_or(&schemes[0]), host, port)
}

pub fn plain_origin(context: &Context, host: Host, port: u16) -> Origin {
    origin(context, &OVER_HTTP, host, port)
}

fn is_web(scheme: &str) -> bool {
    OVER_TLS.contains(&scheme) || OVER_HTTP.contains(&scheme)
}

impl Dialled<'_> {
    /// The scheme that the port is listed under or known for. The web's come first, as only they can have rules.
    fn expected(&self) -> Option<&str> {
        let listed = self.context.listed_schemes(&self.host, self.port).min_by_key(|scheme| !is_web(scheme));
        let is_usual = |scheme: &&str| Origin::new(scheme, self.host.clone(), self.port).has_usual_port();
        listed.or_else(|| {
            ["https", "http", "ssh", "git", "postgres", "mysql", "redis", "mongodb"].into_iter().find(is_usual)
        })
    }

    async fn opening(&self, stream: &TcpStream) -> io::Result<Opening> {
        let mut first = [0; 32];
        let expects_web = self.expected().map(is_web);
        let length = match expects_web {
            Some(false) => return Ok(Opening::Other),
            Some(true) => stream.peek(&mut first).await?,
            None => tokio::time::timeout(SILENCE, stream.peek(&mut first)).await.unwrap_or(Ok(0))?,
        };
        let first = &first[..length];
        let after_method = &first[first.iter().take_while(|byte| byte.is_ascii_uppercase()).count()..];
        Ok(match first {
            [] => Opening::Other,
            [TLS_HANDSHAKE, ..] => Opening::Tls,
            _ if first.starts_with(b"CONNECT ") => Opening::Connect,
            // Servers forgive much, so bytes that only look like no request must not get a tunnel.
            _ if expects_web.is_some() => Opening::Http,
            _ if after_method.starts_with(b" /") || after_method.starts_with(b" http://") => Opening::Http,
            _ => Opening::Other,
        })
    }

    async fn admit(&mut self, origin: Origin) -> Result<Admitted, Refused> {
        match self.admitted.take().filter(|admitted| admitted.origin == origin) {
            Some(admitted) => Ok(admitted),
            None => self.context.admit(origin).await,
        }
    }

    async fn redirect(&mut self, head: &str) -> Result<(), Refused> {
        let target = head.split(' ').nth(1).unwrap_or_default();
        let Some((host, Some(port))) = parse_authority(target) else {
            return Err(self.context.refuse("a malformed address", &http::malformed("its host or port is not valid")));
        };
        (self.host, self.port) = (host, port);
        let origin = Origin::new(self.expected().unwrap_or("https"), self.host.clone(), port);
        self.admitted = Some(self.admit(origin).await?);
        Ok(())
    }

    async fn dial(&self, admitted: &Admitted) -> Result<TcpStream, Refused> {
        admitted.route.connect().await.map_err(|error| self.context.refuse(&admitted.origin, &unreachable(error)))
    }

    /// Neither TLS nor HTTP, or a client that hung up without a word.
    async fn other(&mut self) -> Result<(Admitted, TcpStream), Refused> {
        let origin = Origin::new(self.expected().unwrap_or("tcp"), self.host.clone(), self.port);
        let admitted = self.admit(origin).await?;
        if admitted.opened && !is_web(admitted.origin.scheme()) {
            return Err(self
                .context
                .refuse(&admitted.origin, &http::malformed("its rules can be applied only to HTTP")));
        }
        let outside = self.dial(&admitted).await?;
        Ok((admitted, outside))
    }

    async fn tls(mut self, mut stream: TcpStream, sending: Sending) -> io::Result<()> {
        let origin = origin(self.context, &OVER_TLS, self.host.clone(), self.port);
        let checked = match read_hello(&mut stream).await? {
            None => Err(http::malformed("its TLS hello cannot be read")),
            Some((hello, raw)) => match hello.client_hello().server_name() {
                Some(name) if parse_host(name).as_ref() != Some(&self.host) => {
                    let reason = format_args!("its TLS hello names another host, {name}");
                    Err(Denial::new("network.name", reason, "connect to the host that the hello names"))
                }
                _ => Ok((hello, raw)),
            },
        };
        let context = self.context;
        let checked = checked.map_err(|denial| context.refuse(&origin, &denial));
        let Ok((hello, raw)) = checked else { return stream.write_all(TLS_DENIED).await };
        let Ok(admitted) = self.admit(origin).await else { return stream.write_all(TLS_DENIED).await };
        if !admitted.opened {
            let Ok(mut outside) = self.dial(&admitted).await else { return Ok(()) };
            outside.write_all(&raw).await?;
            admitted.meter.sent.add(raw.len());
            drop((hello, raw));
            tunnel::join(&stream, &outside, &admitted.meter, sending).await;
            return Ok(());
        }
        let Some(settings) = context.authority.as_ref().and_then(|authority| authority.settings_for(&self.host)) else {
            let denial = Denial::new("network.tls", "this run has no certificate for it", "run the command again");
            context.refuse(&admitted.origin, &denial);
            return stream.write_all(TLS_DENIED).await;
        };
        let stream = Box::pin(StartHandshake::from_parts(*hello, stream).into_stream(settings)).await;
        let stream = stream.inspect_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                let reason = format_args!("the client did not accept this run's certificate ({error})");
                let remedy = "have the client trust the file that SSL_CERT_FILE names";
                context.refuse(&admitted.origin, &Denial::new("network.tls", reason, remedy));
            }
        })?;
        let front = http::Front::Opened {
            origin: admitted.origin.clone(),
            http2: stream.get_ref().1.alpn_protocol() == Some(b"h2"),
        };
        http::serve(context.clone(), stream, front, Some(admitted), sending).await;
        Ok(())
    }
}

/// The client's hello, and the bytes that were read for it. The library bounds its size.
async fn read_hello(stream: &mut TcpStream) -> io::Result<Option<(Box<Accepted>, Vec<u8>)>> {
    let (mut acceptor, mut raw) = (Box::new(Acceptor::default()), Vec::with_capacity(2048));
    loop {
        let start = raw.len();
        if stream.read_buf(&mut raw).await? == 0 {
            return Ok(None);
        }
        let mut fresh = &raw[start..];
        while !fresh.is_empty() {
            if !matches!(acceptor.read_tls(&mut fresh), Ok(1..)) {
                return Ok(None);
            }
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(hello)) => return Ok(Some((Box::new(hello), raw))),
            Err(_) => return Ok(None),
        }
    }
}

//! The way out: looking a name up, checking its addresses, and connecting directly or through the caller's proxy.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use toprope_policy::origin::Origin;
use url::Host;

use crate::address::is_public;
use crate::{Denial, Variables, parse_host};

/// How long a look-up's answer is used again.
const FRESH: Duration = Duration::from_secs(10);
/// The next address is tried after this long, while the earlier attempts go on.
const STAGGER: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_HEAD: usize = 16 << 10;

pub struct Upstream {
    proxies: Matcher,
    names: Mutex<HashMap<String, (Instant, Vec<IpAddr>)>>,
}

/// Checked addresses. Nothing else is ever dialled, so a name cannot change its meaning after the check.
#[derive(Clone)]
pub struct Route {
    addresses: Vec<SocketAddr>,
    /// If present, the addresses are this proxy's.
    pub via: Option<Via>,
}

#[derive(Clone)]
pub struct Via {
    target: String,
    pub credentials: Option<HeaderValue>,
}

/// The caller's value of a proxy variable. Lower case wins, as in curl.
fn variable<'a>(env: &'a Variables, name: &str) -> &'a str {
    let values = [name, &name.to_uppercase()].map(|name| Some(env.get(OsStr::new(name))?.to_str()?.trim()));
    values.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
}

/// Where the caller's proxy listens, if that is the host's loopback. A tool's own settings may name it too.
pub fn loopback_proxy_ports(env: &Variables) -> impl Iterator<Item = u16> {
    ["https_proxy", "http_proxy", "all_proxy"].into_iter().filter_map(|name| {
        let uri: Uri = variable(env, name).parse().ok()?;
        let port = uri.port_u16()?;
        Origin::new("http", parse_host(uri.host()?)?, port).is_loopback().then_some(port)
    })
}

pub fn unreachable(reason: impl Display) -> Denial {
    Denial::new("network.unreachable", reason, "check the address, the server, and this machine's own network")
}

impl Upstream {
    pub fn new(env: &Variables) -> Self {
        let [https, http, all, no] =
            ["https_proxy", "http_proxy", "all_proxy", "no_proxy"].map(|name| variable(env, name));
        Self {
            proxies: Matcher::builder().https(https).http(http).all(all).no(no).build_lossy(),
            names: Mutex::default(),
        }
    }

    /// Blocks on the look-up.
    pub fn route(&self, origin: &Origin, may_be_private: bool) -> Result<Route, Denial> {
        let at = |found: Vec<IpAddr>, port| found.into_iter().map(|address| SocketAddr::new(address, port)).collect();
        let mut found = self.look_up(origin.host());
        if !may_be_private && let Some(&first) = found.first() {
            found.retain(|&address| is_public(address));
            if found.is_empty() {
                let reason = format_args!("it leads to {first}, which is a private, loopback or link-local address");
                let remedy = format_args!("add \"{origin}\" to `private` under [network] in your policy");
                return Err(Denial::new("network.private", reason, remedy));
            }
        }
        let scheme = match origin.scheme() {
            "wss" | "oci" => "https",
            "ws" => "http",
            other => other,
        };
        let uri = format!("{scheme}://{}:{}", origin.host(), origin.port()).parse().ok();
        let uri = uri.filter(|_| !origin.is_loopback());
        let Some(proxy) = uri.and_then(|uri| self.proxies.intercept(&uri)) else {
            let route = (!found.is_empty()).then(|| Route { addresses: at(found, origin.port()), via: None });
            return route.ok_or_else(|| unreachable("its name does not resolve"));
        };
        if proxy.uri().scheme_str() != Some("http") {
            let reason = "this machine's proxy variable names a kind of proxy that toprope cannot use";
            return Err(Denial::new("network.proxy", reason, "set it to an http:// proxy"));
        }
        // Behind a proxy, outside names often do not resolve. The proxy looks them up.
        let found = proxy.uri().host().and_then(parse_host).map(|host| self.look_up(&host)).unwrap_or_default();
        let via =
            Via { target: format!("{}:{}", origin.host(), origin.port()), credentials: proxy.basic_auth().cloned() };
        Ok(Route { addresses: at(found, proxy.uri().port_u16().unwrap_or(80)), via: Some(via) })
    }

    fn look_up(&self, host: &Host) -> Vec<IpAddr> {
        let name = match host {
            Host::Domain(name) => name,
            Host::Ipv4(address) => return vec![(*address).into()],
            Host::Ipv6(address) => return vec![(*address).into()],
        };
        let names = || self.names.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, found)) = names().get(name).filter(|(since, _)| since.elapsed() < FRESH) {
            return found.clone();
        }
        let found: Vec<_> =
            (name.as_str(), 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect();
        let mut names = names();
        names.retain(|_, (since, _)| since.elapsed() < FRESH);
        names.extend((!found.is_empty()).then(|| (name.clone(), (Instant::now(), found.clone()))));
        found
    }
}

impl Route {
    pub fn to_host_port(port: u16) -> Self {
        Self { addresses: vec![([127, 0, 0, 1], port).into(), (std::net::Ipv6Addr::LOCALHOST, port).into()], via: None }
    }

    /// A stream to the origin itself.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let mut stream = self.first_hop().await?;
        let Some(Via { target, credentials }) = &self.via else { return Ok(stream) };
        let credentials = credentials.as_ref().and_then(|value| value.to_str().ok());
        let credentials = credentials.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        stream
            .write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{credentials}\r\n").as_bytes())
            .await?;
        let head = tokio::time::timeout(PATIENCE, read_head(&mut stream)).await??;
        match head.split(' ').nth(1).and_then(|status| status.get(..3)?.parse().ok()).unwrap_or(0) {
            200..300 => Ok(stream),
            status => Err(io::Error::other(format!("this machine's proxy answered with status {status}"))),
        }
    }

    /// A stream to the proxy if there is one, and otherwise to the origin.
    pub async fn first_hop(&self) -> io::Result<TcpStream> {
        let race = async {
            let (mut attempts, mut waiting) = (JoinSet::new(), self.addresses.iter().copied());
            let mut failure = io::Error::other("the name of this machine's proxy does not resolve");
            loop {
                if let Some(address) = waiting.next() {
                    attempts.spawn(TcpStream::connect(address));
                }
                match tokio::time::timeout(STAGGER, attempts.join_next()).await {
                    Ok(Some(Ok(Ok(stream)))) => return stream.set_nodelay(true).map(|()| stream),
                    Ok(Some(Ok(Err(error)))) => failure = error,
                    Ok(None) => return Err(failure),
                    Ok(Some(Err(_))) | Err(_) => {}
                }
            }
        };
        tokio::time::timeout(PATIENCE, race).await?
    }
}

/// Reads the head of a CONNECT request or of its answer, and not a byte of what follows.
pub async fn read_head(stream: &mut TcpStream) -> io::Result<String> {
    let mut head = Vec::new();
    while head.len() < LONGEST_HEAD {
        let start = head.len();
        head.resize(start + 1024, 0);
        let seen = start + stream.peek(&mut head[start..]).await?;
        let end = memchr::memmem::find(&head[..seen], b"\r\n\r\n").map(|at| at + 4);
        head.truncate(end.unwrap_or(seen));
        if stream.read_exact(&mut head[start..]).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if end.is_some() {
            return Ok(String::from_utf8_lossy(&head).into_owned());
        }
    }
    Err(io::Error::other("the head of a message is too long"))
}

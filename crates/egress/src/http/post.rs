//! Requests that toprope makes for itself, through the same proxies and roots as a command's.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{HeaderMap, Request, Response};
use tokio::runtime::{Builder, Runtime};
use toprope_policy::origin::Address;

use super::{Clients, body};
use crate::trust::Roots;
use crate::upstream::{Upstream, unreachable};
use crate::{Denial, Variables};

const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: usize = 1 << 20;

/// A blocking client for an address that the user named, which may therefore be private. It follows no redirect.
pub struct Poster {
    upstream: Upstream,
    clients: Clients,
    runtime: Runtime,
}

impl Poster {
    pub fn new(env: &Variables) -> Result<Self, Denial> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(unreachable)?;
        Ok(Self { upstream: Upstream::new(env), clients: Clients::new(&Roots::locate(env))?, runtime })
    }

    pub fn post(&self, to: &Address, headers: HeaderMap, content: Vec<u8>) -> Result<Response<Bytes>, Denial> {
        let route = self.upstream.route(&to.origin, true)?;
        let mut request = Request::post(to.to_string()).body(body::whole(content)).map_err(unreachable)?;
        *request.headers_mut() = headers;
        let exchange = async {
            let (head, body) = self.clients.send(request, &route).await?.into_parts();
            let body = Limited::new(body, LONGEST_ANSWER).collect().await.map_err(unreachable)?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await.map_err(unreachable)? })
    }
}

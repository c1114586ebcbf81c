//! The proxy's thread, and the listeners that it serves.

mod line;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Resource, Rlimit};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, mpsc, watch};
use url::Host;

pub use self::line::Line;
use crate::context::Context;
use crate::meter::Meter;
use crate::trust::Authority;
use crate::upstream::{Route, unreachable};
use crate::{Access, Denial, Variables, connection, tunnel};

const MOST_CONNECTIONS: usize = 8192;
/// How long what a command sent just before its end may take to leave.
const LINGER: Duration = Duration::from_secs(1);
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

/// Is given an action, its target and why it was refused. Returns the words for the client.
pub type OnRefusal = Box<dyn Fn(&str, &str, &Denial) -> String + Send + Sync>;

pub struct Setup<'a> {
    pub access: &'a Access,
    pub env: &'a Variables,
    pub authority: Option<Authority>,
    pub on_refusal: OnRefusal,
}

/// What the connections to one listener are for.
#[derive(Clone)]
pub enum Destination {
    /// What the command dialled. It may be any origin, or a proxy that the command believes in.
    Remote(Host, u16),
    HostPort(u16),
    /// The listener is the host's, and the function connects to this port in the jail. It may block.
    Published(u16, Arc<dyn Fn(u16) -> io::Result<std::net::TcpStream> + Send + Sync>),
}

/// Held while the command may still have bytes on their way out.
#[derive(Clone)]
pub struct Sending {
    _alive: mpsc::Sender<()>,
}

/// Dropping it ends every connection, and completes their records.
pub struct Proxy {
    context: Arc<Context>,
    runtime: Handle,
    room: Arc<Semaphore>,
    /// The closing of the channel says that the command has ended.
    running: Option<(watch::Sender<()>, Sending, JoinHandle<()>)>,
}

impl Proxy {
    pub fn start(setup: Setup) -> io::Result<Self> {
        let most = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (running, mut ended) = watch::channel(());
        let (sending, mut all_sent) = mpsc::channel(1);
        let thread = std::thread::Builder::new().name("egress".into()).spawn(move || {
            runtime.block_on(async {
                let _ = ended.changed().await;
                let _ = tokio::time::timeout(LINGER, all_sent.recv()).await;
            });
            // A question to a person may never be answered.
            runtime.shutdown_background();
        })?;
        Ok(Self {
            context: Arc::new(Context::new(setup)),
            runtime: handle,
            room: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
            running: Some((running, Sending { _alive: sending }, thread)),
        })
    }

    pub fn serve(&self, listener: TcpListener, destination: Destination) -> io::Result<()> {
        self.serve_some(listener, destination, |_| true)
    }

    /// Serves only the connections whose source `admits` accepts. It may block briefly.
    pub fn serve_some(
        &self,
        listener: TcpListener,
        destination: Destination,
        admits: impl Fn(std::net::SocketAddr) -> bool + Send + Sync + 'static,
    ) -> io::Result<()> {
        let Some((running, sending, _)) = &self.running else { return Ok(()) };
        let _inside = self.runtime.enter();
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (context, room) = (self.context.clone(), self.room.clone());
        let (mut ended, sending) = (running.subscribe(), sending.clone());
        let start = move |(stream, source): (TcpStream, std::net::SocketAddr)| {
            if !admits(source) {
                return tunnel::reset(&stream);
            }
            let Ok(place) = room.clone().try_acquire_owned() else {
                let reason = format_args!("{MOST_CONNECTIONS} connections are open already");
                context.refuse("one more address", &Denial::new("network.limit", reason, "close some first"));
                return;
            };
            let served = serve(context.clone(), stream, destination.clone(), sending.clone());
            tokio::spawn(async move { (served.await.is_ok(), place) });
        };
        self.runtime.spawn(async move {
            loop {
                tokio::select! {
                    accepted = listener.accept() => match accepted {
                        Ok(accepted) => start(accepted),
                        Err(_) => tokio::time::sleep(SHORTAGE_PAUSE).await,
                    },
                    _ = ended.changed() => break,
                }
            }
            let Ok(listener) = listener.into_std() else { return };
            let accept = || listener.accept().and_then(|(stream, source)| Ok((adopt(stream)?, source))).ok();
            std::iter::from_fn(accept).take(MOST_CONNECTIONS).for_each(start);
        });
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((running, sending, thread)) = self.running.take() {
            drop((running, sending));
            let _ = thread.join();
        }
    }
}

fn adopt(stream: std::net::TcpStream) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    TcpStream::from_std(stream)
}

async fn serve(context: Arc<Context>, stream: TcpStream, destination: Destination, sending: Sending) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match destination {
        Destination::Remote(host, port) => connection::serve(context, stream, host, port, sending).await?,
        Destination::HostPort(port) => {
            let target = format!("localhost:{port}");
            let open = async {
                let meter = Meter::open(context.warden(), &target)?;
                Ok((meter, Route::to_host_port(port).connect().await.map_err(unreachable)?))
            };
            match open.await {
                Ok((meter, outside)) => tunnel::join(&stream, &outside, &meter, sending).await,
                Err(denial) => {
                    context.refuse(&target, &denial);
                    tunnel::reset(&stream);
                }
            }
        }
        Destination::Published(port, dial) => {
            let inside = adopt(tokio::task::spawn_blocking(move || dial(port)).await??)?;
            let target = format!("published:{port}");
            match Meter::open(context.warden(), &target) {
                Ok(meter) => tunnel::join(&inside, &stream, &meter, sending).await,
                Err(denial) => drop(context.refuse(&target, &denial)),
            }
        }
    }
    Ok(())
}

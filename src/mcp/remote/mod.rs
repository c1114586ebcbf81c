//! A server at a URL, over the protocol's Streamable HTTP in both eras. Each request has a thread.

mod wire;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::thread;
use std::time::Duration;

use rmcp::model::ErrorData;
use serde_json::Value;
use toprope_gate::mcp::{Admitted, Line, Remote};

use self::wire::{Headers, Position, Response};
use super::message::{Kind, Message, VERSION};
use super::pump::{Event, Postbox};
use crate::output::say;

/// How long a message that gets no answer may hold up the next.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    session: Option<String>,
    /// What `initialize` agreed on.
    version: Option<String>,
    /// The requests under way by their ids' text, with the line of each that can be cancelled by hanging up.
    open: HashMap<String, Option<Weak<Line>>>,
}

struct Shared {
    /// `None` once it is closed.
    remote: Mutex<Option<Remote>>,
    path: String,
    postbox: Postbox,
    state: Mutex<State>,
}

pub struct Http {
    shared: Arc<Shared>,
    queue: mpsc::Sender<(Message, Headers)>,
    admitted: Admitted,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Http {
    pub fn new((remote, admitted): (Remote, Admitted), postbox: Postbox) -> Self {
        let path = remote.path().to_owned();
        let shared = Arc::new(Shared { remote: Some(remote).into(), path, postbox, state: Mutex::default() });
        let ((queue, queued), own) = (mpsc::channel(), shared.clone());
        thread::spawn(move || queued.into_iter().for_each(|(message, headers)| own.dispatch(message, headers)));
        Self { shared, queue, admitted }
    }

    pub fn send(&self, message: Message, schema: Option<&Value>) {
        let headers = if message.is_modern() { wire::routing(&message, schema) } else { Headers::new() };
        let _ = self.queue.send((message, headers));
    }

    /// Ends the session, and completes the records of its connections.
    pub fn close(self) -> Admitted {
        if lock(&self.shared.state).session.is_some()
            && let Ok(line) = self.shared.line()
            && line.stream.set_read_timeout(Some(RETRY)).is_ok()
        {
            let _ = self.shared.exchange(&line, "DELETE", Headers::new(), None);
        }
        let remote = lock(&self.shared.remote).take();
        drop(remote);
        self.admitted
    }
}

impl Shared {
    fn line(&self) -> io::Result<Line> {
        lock(&self.remote).as_ref().ok_or(io::ErrorKind::NotConnected)?.line()
    }

    fn exchange<'a>(
        &self,
        line: &'a Line,
        verb: &str,
        mut headers: Headers,
        message: Option<&Message>,
    ) -> io::Result<Response<'a>> {
        let own = message.and_then(|message| message.meta()[VERSION].as_str()).map(str::to_owned);
        let is_fresh = own.is_some() || message.is_some_and(|message| message.method() == "initialize");
        let (session, agreed) = match &*lock(&self.state) {
            State { session, version, .. } if !is_fresh => (session.clone(), version.clone()),
            _ => (None, None),
        };
        headers.extend(session.map(|id| ("Mcp-Session-Id".into(), id)));
        headers.extend(own.or(agreed).map(|version| ("MCP-Protocol-Version".into(), version)));
        wire::exchange(
            &line.stream,
            &format!("{verb} {}", self.path),
            &headers,
            message.map_or("", |message| &message.text),
        )
    }

    /// Messages that get no answer go in their order, so that none overtakes `notifications/initialized`.
    fn dispatch(self: &Arc<Self>, message: Message, headers: Headers) {
        if message.kind == Kind::Request {
            lock(&self.state).open.insert(message.id().to_string(), None);
            let (own, is_first) = (self.clone(), message.method() == "initialize");
            let asking = thread::spawn(move || own.ask(&message, headers));
            return is_first.then(|| asking.join()).map_or((), drop);
        }
        if message.method() == "notifications/cancelled" {
            let mut state = lock(&self.state);
            let line = state.open.remove(&message.params()["requestId"].to_string()).flatten();
            line.and_then(|line| line.upgrade()).iter().for_each(|line| line.hang_up());
            // Since 2026-07-28, hanging up is all there is to it.
            if state.version.is_none() {
                return;
            }
        }
        let tell = || {
            let line = self.line()?;
            line.stream.set_read_timeout(Some(PATIENCE))?;
            let response = self.exchange(&line, "POST", headers, Some(&message))?;
            if response.status < 300 { Ok(()) } else { Err(refused(response.status, &response.text()?)) }
        };
        match tell() {
            Ok(()) if message.method() == "notifications/initialized" => {
                let own = self.clone();
                thread::spawn(move || own.listen());
            }
            Ok(()) => {}
            Err(error) => say(format_args!("a message did not reach the server: {error}")),
        }
    }

    fn ask(&self, request: &Message, headers: Headers) {
        let outcome = self.answer(request, headers);
        if lock(&self.state).open.remove(&request.id().to_string()).is_none() {
            return;
        }
        let answer = outcome.unwrap_or_else(|error| {
            Message::error(
                request.id(),
                ErrorData::internal_error(format!("toprope: the server failed: {error}"), None),
            )
        });
        if let Some(version) =
            answer.value["result"]["protocolVersion"].as_str().filter(|_| request.method() == "initialize")
        {
            lock(&self.state).version = Some(version.to_owned());
        }
        self.postbox.post(Event::Server(Ok(answer)));
    }

    /// A line for a request, unless it has been cancelled.
    fn line_for(&self, request: &Message) -> io::Result<Arc<Line>> {
        let line = Arc::new(self.line()?);
        let mut state = lock(&self.state);
        *state.open.get_mut(&request.id().to_string()).ok_or(io::ErrorKind::Interrupted)? = Some(Arc::downgrade(&line));
        Ok(line)
    }

    fn answer(&self, request: &Message, headers: Headers) -> io::Result<Message> {
        let line = self.line_for(request)?;
        let response = self.exchange(&line, "POST", headers, Some(request))?;
        if request.method() == "initialize" {
            lock(&self.state).session = response.header("mcp-session-id").map(str::to_owned);
        }
        if !response.is_stream() {
            let (status, text) = (response.status, response.text()?);
            return match Message::parse(text.clone()) {
                // An error from before the server read the id has none.
                Ok(mut answer) if answer.kind == Kind::Response && ![401, 403].contains(&status) => {
                    if answer.id() != request.id() {
                        answer.set(&["id"], Some(&request.id().to_string()));
                    }
                    Ok(answer)
                }
                _ => Err(refused(status, &text)),
            };
        }
        let mut position = Position::default();
        let mut answer = self.follow(response, &mut position, Some(request.id()))?;
        while answer.is_none() && position.last_id.is_some() && !request.is_modern() {
            thread::sleep(position.retry.unwrap_or(RETRY).min(PATIENCE));
            let line = self.line_for(request)?;
            answer = self.follow(self.resume(&line, &position)?, &mut position, Some(request.id()))?;
        }
        answer
            .ok_or_else(|| io::Error::other("its stream ended with no answer, and the request may have had its effect"))
    }

    fn resume<'a>(&self, line: &'a Line, position: &Position) -> io::Result<Response<'a>> {
        let headers = position.last_id.iter().map(|id| ("Last-Event-ID".to_owned(), id.clone())).collect();
        let response = self.exchange(line, "GET", headers, None)?;
        if response.is_stream() { Ok(response) } else { Err(refused(response.status, &response.text()?)) }
    }

    /// Passes a stream's messages on, up to the answer with this id.
    fn follow(
        &self,
        mut response: Response,
        position: &mut Position,
        id: Option<&Value>,
    ) -> io::Result<Option<Message>> {
        while let Some(data) = response.event(position)? {
            match Message::parse(data) {
                Ok(message) if message.kind == Kind::Response && Some(message.id()) == id => return Ok(Some(message)),
                other => self.postbox.post(Event::Server(other)),
            }
        }
        Ok(None)
    }

    /// Hears what a server of the 2025 revisions says unasked, for as long as it offers that.
    fn listen(&self) -> io::Result<()> {
        let mut position = Position::default();
        loop {
            self.follow(self.resume(&self.line()?, &position)?, &mut position, None)?;
            thread::sleep(position.retry.unwrap_or_default().max(RETRY));
        }
    }
}

fn refused(status: u16, body: &str) -> io::Error {
    let advice = match status {
        300..=399 => "; redirects are not followed, so give --url the address that it leads to",
        401 => "; if it needs a credential, put that under [secrets] and pass --secret NAME",
        404 => "; check the URL, or restart the gateway if the server has ended its session",
        _ => "",
    };
    let said: String = toprope_secrets::redact(body.trim()).chars().take(500).collect();
    io::Error::other(format!("HTTP status {status} ({said}){advice}"))
}

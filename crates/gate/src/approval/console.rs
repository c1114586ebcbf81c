//! Asks the person who has `toprope ui` or `toprope approvals --watch` open.
//!
//! The two sides meet in a directory of the state, which no sandbox can reach. Each side keeps its file locked, so the
//! kernel says when it has died. An answer renames the question's file and giving up removes it, so only one can happen.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{self, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toprope_audit::Timestamp;

use super::{Answer, Approver, Pending, Question, outside_sandbox, person};
use crate::Error;
use crate::files::{is_locked, private_dir};
use crate::ids::fresh_id;

/// The number is the version of the files in it.
const DIRECTORY: &str = "console-1";
const ATTENDANT: &str = "attendant";
const QUESTION: &str = "question";
const DRAFT: &str = "draft";
const GLANCE: time::Duration = time::Duration::from_millis(40);

/// A file that counts only while its maker lives.
struct Notice {
    path: PathBuf,
    _locked: File,
}

impl Notice {
    fn post(directory: &Path, id: &str, kind: &str, content: &impl Serialize) -> io::Result<Self> {
        let path = directory.join(id).with_extension(kind);
        let draft = path.with_extension(DRAFT);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(content)?)?;
        fs::rename(draft, &path)?;
        Ok(Self { path, _locked: file })
    }

    /// The file, if its maker lives.
    fn open(path: &Path) -> Option<File> {
        File::open(path).ok().filter(is_locked)
    }

    fn paths(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    fn all<T: DeserializeOwned>(directory: &Path, kind: &str) -> impl Iterator<Item = T> {
        let of_kind = Self::paths(directory).filter(move |path| path.extension() == Some(kind.as_ref()));
        of_kind.filter_map(|path| serde_json::from_reader(io::BufReader::new(Self::open(&path)?)).ok())
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        // A file that stays is unlocked, so it counts for nothing, and the next attendant removes it.
        let _ = fs::remove_file(&self.path);
    }
}

/// What an attendant says of itself.
#[derive(Serialize, Deserialize)]
struct Presence {
    patience: time::Duration,
    /// Where its page is served.
    port: Option<u16>,
}

/// Whether a console serves its page on this port of the loopback.
pub(crate) fn is_console_port(state: &Path, port: u16) -> bool {
    Notice::all(&state.join(DIRECTORY), ATTENDANT).any(|presence: Presence| presence.port == Some(port))
}

/// The asking side. Without an answer in time, or if the last console closes, the request is refused.
#[derive(Debug, Clone)]
pub struct Console {
    directory: PathBuf,
    patience: time::Duration,
}

impl Console {
    /// `None` unless a console is open now. Where none ever was, this costs one system call.
    pub fn attended(state: &Path) -> Option<Self> {
        let directory = state.join(DIRECTORY);
        let patience = Notice::all(&directory, ATTENDANT).map(|presence: Presence| presence.patience).max()?;
        outside_sandbox().ok().map(|()| Self { directory, patience })
    }

    /// Waits no longer than this for each answer. It never lengthens the console's own time-out.
    pub fn within(self, limit: time::Duration) -> Self {
        Self { patience: self.patience.min(limit), ..self }
    }

    /// Asks, and gives up as soon as `ended` is set.
    pub fn ask_until(&self, question: &Question, ended: &AtomicBool) -> Answer {
        let (asked_at, started) = (Timestamp::now(), Instant::now());
        let request = Pending { id: fresh_id(), asked_at, question: question.clone() };
        let waiting = Waiting { request, until: Timestamp(asked_at.0 + self.patience) };
        let Ok(notice) = Notice::post(&self.directory, &waiting.request.id, QUESTION, &waiting) else {
            return Answer::Missed;
        };
        let is_attended = || Notice::all::<Presence>(&self.directory, ATTENDANT).next().is_some();
        while notice.path.exists() && !ended.load(Ordering::Relaxed) && is_attended() {
            let Some(left) = self.patience.checked_sub(started.elapsed()) else { break };
            std::thread::sleep(GLANCE.min(left));
        }
        let _ = fs::remove_file(&notice.path);
        let given =
            Answer::WORDS.into_iter().find(|(name, _)| fs::remove_file(notice.path.with_extension(name)).is_ok());
        given.map_or(Answer::Missed, |(_, answer)| answer)
    }
}

impl Approver for Console {
    fn name(&self) -> String {
        format!("{} at the console", person())
    }

    fn ask(&mut self, question: &Question) -> Answer {
        self.ask_until(question, &AtomicBool::new(false))
    }
}

/// A request whose maker waits for the answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    #[serde(flatten)]
    pub request: Pending,
    /// When it will be refused.
    pub until: Timestamp,
}

/// The answering side. While one exists, [`Console::attended`] finds it.
pub struct Attendant {
    state: PathBuf,
    _presence: Notice,
}

impl Attendant {
    /// Makes each ask wait for at most `patience`.
    pub fn open(state: &Path, patience: time::Duration) -> Result<Self, Error> {
        Self::announce(state, Presence { patience, port: None })
    }

    /// The same, for one that listens on a port. No sandbox can connect to it, whatever was granted.
    pub fn serving(state: &Path, patience: time::Duration, port: u16) -> Result<Self, Error> {
        Self::announce(state, Presence { patience, port: Some(port) })
    }

    fn announce(state: &Path, presence: Presence) -> Result<Self, Error> {
        outside_sandbox()?;
        let directory = state.join(DIRECTORY);
        private_dir(&directory).map_err(Error::io("create", &directory))?;
        let is_left_over = |path: &PathBuf| path.extension() != Some(DRAFT.as_ref()) && Notice::open(path).is_none();
        Notice::paths(&directory).filter(is_left_over).for_each(|path| drop(fs::remove_file(path)));
        let presence = Notice::post(&directory, &fresh_id(), ATTENDANT, &presence);
        Ok(Self { _presence: presence.map_err(Error::io("write in", &directory))?, state: state.to_owned() })
    }

    /// The requests whose makers wait now, oldest first.
    pub fn waiting(&self) -> Vec<Waiting> {
        waiting(&self.state)
    }

    /// Answers a request. Its maker records the answer, and saves a lasting grant.
    pub fn answer(&self, id: &str, answer: Answer) -> Result<(), Error> {
        answer_waiting(&self.state, id, answer)?.map(drop).ok_or_else(|| Error::NoSuchRequest(id.to_owned()))
    }
}

/// The requests that wait at a console, oldest first.
pub fn waiting(state: &Path) -> Vec<Waiting> {
    let mut waiting: Vec<Waiting> = Notice::all(&state.join(DIRECTORY), QUESTION).collect();
    waiting.sort_by_key(|waiting| waiting.request.asked_at.0);
    waiting
}

/// Answers the request that waits at a console under this id, if one still does.
pub fn answer_waiting(state: &Path, id: &str, answer: Answer) -> Result<Option<Pending>, Error> {
    outside_sandbox()?;
    let mut requests = waiting(state).into_iter().map(|waiting| waiting.request);
    let Some(request) = requests.find(|request| request.id.eq_ignore_ascii_case(id.trim())) else { return Ok(None) };
    if let Answer::Allow(duration) = answer {
        request.question.offers(duration)?;
    }
    let name = Answer::WORDS.into_iter().find(|(_, own)| *own == answer).map_or("cancel", |(name, _)| name);
    let path = state.join(DIRECTORY).join(&request.id);
    Ok(fs::rename(path.with_extension(QUESTION), path.with_extension(name)).ok().map(|()| request))
}

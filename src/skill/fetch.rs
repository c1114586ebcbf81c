//! Opening a source and picking its skills, with a progress bar when that takes a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use toprope_gate::escaped;
use toprope_gate::skills::{self, Collection, Locked, Package, Shelf, Source};

use super::{Stop, invalid};

/// A bar on standard error, if that is a terminal. Quick work shows none.
pub struct Progress {
    bar: ProgressBar,
    started: Instant,
}

impl Progress {
    const PATIENCE: Duration = Duration::from_millis(300);

    fn new(template: &str, length: Option<u64>) -> Self {
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden()).with_style(style);
        Self { bar, started: Instant::now() }
    }

    pub fn of_skills(count: usize) -> Self {
        Self::new("{bar:30} {pos}/{len} {wide_msg}", Some(count as u64))
    }

    pub fn show(&self, position: u64, message: &str) {
        if self.started.elapsed() > Self::PATIENCE && self.bar.is_hidden() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(position);
        self.bar.set_message(escaped(message).into_owned());
    }

    /// Takes the bar away while something is printed or asked.
    pub fn aside<R>(&self, step: impl FnOnce() -> R) -> R {
        self.bar.suspend(step)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn open(source: &Source) -> Result<Collection, skills::Error> {
    let progress = Progress::new("{spinner} {msg} {bytes}, {elapsed}", None);
    source.open(&mut |bytes| progress.show(bytes, "fetching"))
}

// Which skills of a source are meant.
#[derive(clap::Args)]
pub struct Selection {
    /// Only the skill of this name
    #[arg(long, short, value_name = "NAME", requires = "source")]
    skill: Vec<String>,
    /// Only the skills in this directory of the source
    #[arg(long, value_name = "DIR", requires = "source")]
    path: Option<String>,
    /// The branch, tag or whole commit id of a git source
    #[arg(long = "ref", value_name = "REF", requires = "source")]
    reference: Option<String>,
}

/// An opened source, and the directories of the skills that were asked for.
pub struct Picked {
    pub collection: Collection,
    pub dirs: Vec<String>,
    pub by_name: bool,
}

impl Selection {
    pub fn pick(&self, text: &str) -> Result<Picked, Stop> {
        let mut source = Source::parse(text, &std::env::current_dir()?)?;
        source.reference = self.reference.clone().or(source.reference);
        let mut collection = open(&source)?;
        let all = collection.skills(self.path.as_ref().unwrap_or(&source.path))?;
        let mut dirs = Vec::new();
        for name in self.skill.iter().chain(&source.skill) {
            let by_dir = all.iter().find(|dir| dir.rsplit('/').next() == Some(name));
            let dir =
                by_dir.or_else(|| all.iter().find(|dir| collection.package(dir).is_ok_and(|own| own.name() == name)));
            dirs.push(
                dir.cloned()
                    .ok_or_else(|| invalid(format!("the source has no skill `{name}`; it has {}", listed(&all))))?,
            );
        }
        let by_name = !dirs.is_empty();
        Ok(Picked { collection, dirs: if by_name { dirs } else { all }, by_name })
    }
}

/// The first few of some skills' directories.
pub fn listed(dirs: &[String]) -> String {
    const MOST: usize = 30;
    let names: Vec<_> = dirs
        .iter()
        .take(MOST)
        .map(|dir| dir.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("one at its top"))
        .collect();
    let more = (dirs.len() > MOST).then(|| format!(" and {} more", dirs.len() - MOST));
    names.join(", ") + &more.unwrap_or_default()
}

/// Names the directory in a refusal, since a collection has many.
pub fn package(collection: &mut Collection, dir: &str) -> Result<Package, skills::Error> {
    collection.package(dir).map_err(|error| match error {
        skills::Error::Refused(why) if !dir.is_empty() => skills::Error::Refused(format!("in {dir}, {why}")),
        other => other,
    })
}

/// Fetches the sources of locked skills, each only once.
#[derive(Default)]
pub struct Sources(Vec<(Source, Collection)>);

impl Sources {
    /// A locked skill at its recorded revision if `pinned`, else as its source has it now.
    pub fn fetch(&mut self, shelf: &Shelf, name: &str, locked: &Locked, pinned: bool) -> Result<Package, Stop> {
        let source = Source::of(&locked.provenance, &shelf.site.root, pinned);
        let mut source = source.ok_or_else(|| invalid(format!("the lock file knows no source of `{name}`")))??;
        let dir = std::mem::take(&mut source.path);
        let at = match self.0.iter().position(|(known, _)| *known == source) {
            Some(at) => at,
            None => {
                self.0.push((source.clone(), open(&source)?));
                self.0.len() - 1
            }
        };
        let package = package(&mut self.0[at].1, &dir)?;
        if package.name() != name {
            return Err(Stop::Refused(format!("the source of `{name}` now holds `{}`", package.name())));
        }
        Ok(package)
    }
}

//! `toprope log`: what was decided and run, and why.

mod alive;
mod calls;
mod filter;
mod summary;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::ExitCode;
use std::time::Duration;

use toprope_audit::Log;
use toprope_gate::log_index;

use crate::output::{Failure, Outcome, print, print_json, say};
use calls::{Entry, Open};
use filter::Filter;
pub use filter::moment;
use summary::Summary;
use tree::{Leaf, Tree};

const DEFAULT_CALLS: usize = 50;
/// How much of the log's end is read first, in the hope that it holds the calls that are wanted.
const FIRST_WINDOW: u64 = 1 << 18;
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only the newest N calls that match [default: 50, or all with an id, --json or --summary]
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<NonZeroUsize>,
    /// Every call that matches
    #[arg(long, conflicts_with = "last")]
    all: bool,
    /// Go on to show calls as they happen
    #[arg(short, long)]
    follow: bool,
    /// Print the calls' records, one JSON object a line
    #[arg(long)]
    json: bool,
    /// Count the calls, and list the commonest denials and the slowest calls
    #[arg(long, conflicts_with_all = ["follow", "json"])]
    summary: bool,
}

pub fn main(args: Args) -> Outcome {
    let (log, filter) = (crate::audit::open()?.remembering_sizes(), &args.filter);
    let is_whole = args.all || args.json || args.summary || filter.id().is_some();
    let last = args.last.map(NonZeroUsize::get).or((!is_whole).then_some(DEFAULT_CALLS));
    let mut view = match args {
        Args { json: true, .. } => View::Json,
        Args { summary: true, .. } => View::Summary(Summary::default()),
        _ => View::Tree(Tree::default(), Vec::new()),
    };
    let mut reader = match last {
        Some(count) => {
            let (reader, has_more) = newest(&log, filter, count, &mut |entry| view.add(entry))?;
            if has_more && args.last.is_none() {
                say(format_args!("these are the newest {count} calls; --all shows the rest"));
            }
            reader
        }
        None => {
            let mut reader = Reader::new(&log, filter, 0);
            reader.show(&mut view)?;
            reader
        }
    };
    if !args.follow && matches!(&view, View::Tree(_, leaves) if leaves.is_empty()) {
        print("No calls match.")?;
    }
    let mut told = 0;
    loop {
        view.flush()?;
        if reader.damaged > told {
            told = reader.damaged;
            say(format_args!("damaged lines were left out: {told}; `toprope audit verify` says where"));
        }
        if !args.follow {
            return Ok(ExitCode::from(u8::from(told > 0)));
        }
        std::thread::sleep(POLL);
        reader.show(&mut view)?;
    }
}

/// The newest `count` calls, of one session or of all, oldest first. Also says whether there are older ones.
pub fn latest(log: &Log, session: Option<String>, count: usize) -> Result<(Vec<Entry>, bool), String> {
    let (filter, mut entries) = (Filter::of_session(session), Vec::new());
    let mut keep = |entry: &mut Entry| {
        entries.push(entry.clone());
        Ok(())
    };
    let Ok((_, has_more)) = newest(log, &filter, count, &mut keep) else {
        return Err("the audit log cannot be read; `toprope audit verify` says why".into());
    };
    Ok((entries, has_more))
}

/// Shows the newest `count` calls, reading no further back than it must. Also says whether older ones match.
fn newest<'a>(
    log: &'a Log,
    filter: &'a Filter,
    count: usize,
    show: &mut dyn FnMut(&mut Entry) -> io::Result<()>,
) -> Result<(Reader<'a>, bool), Failure> {
    let (size, mut window) = (log.size()?, FIRST_WINDOW);
    loop {
        let from = size.saturating_sub(window);
        let (mut reader, mut ended, mut is_partial) = (Reader::new(log, filter, from), BTreeMap::new(), Vec::new());
        reader.catch_up(&mut |entry| {
            is_partial.extend(entry.lacks_start().then(|| entry.seq()));
            if filter.matches(&entry) {
                ended.insert(entry.seq(), entry);
            }
            if ended.len() > count.saturating_add(1) {
                ended.pop_first();
            }
            Ok(())
        })?;
        let mut entries = reader.open.entries();
        entries.retain(|entry| filter.matches(entry));
        entries.extend(ended.values_mut());
        entries.sort_by_key(|entry| entry.seq());
        let excess = entries.len().saturating_sub(count);
        let (older, shown) = entries.split_at_mut(excess);
        let has_more = !older.is_empty();
        if from == 0 || (has_more && is_partial.iter().all(|&seq| seq < shown[0].seq())) {
            older.iter_mut().for_each(|entry| entry.shown = entry.records.len());
            shown.iter_mut().try_for_each(|entry| show(entry))?;
            return Ok((reader, has_more));
        }
        window = window.saturating_mul(8);
    }
}

struct Reader<'a> {
    log: &'a Log,
    filter: &'a Filter,
    /// What the index says to read before going on at `from`.
    stretches: Vec<Range<u64>>,
    from: u64,
    open: Open,
    damaged: u64,
}

type Sink<'a> = &'a mut dyn FnMut(Entry) -> io::Result<()>;

impl<'a> Reader<'a> {
    fn new(log: &'a Log, filter: &'a Filter, from: u64) -> Self {
        let found = filter.id().map(|(_, id)| log_index::find(log, id)).unwrap_or_default();
        let stretches = found.stretches.into_iter().map(|stretch| stretch.start.max(from)..stretch.end);
        let stretches = stretches.filter(|stretch| !stretch.is_empty()).collect();
        Self { log, filter, stretches, from: from.max(found.known_until), open: Open::default(), damaged: 0 }
    }

    /// Shows the calls that have ended or begun since the last time.
    fn show(&mut self, view: &mut View) -> Result<(), Failure> {
        let filter = self.filter;
        self.catch_up(&mut |mut entry| if filter.matches(&entry) { view.add(&mut entry) } else { Ok(()) })?;
        let is_json = matches!(view, View::Json);
        let running = self.open.entries().into_iter().filter(|entry| is_json || entry.shown == 0);
        Ok(running.filter(|entry| filter.matches(entry)).try_for_each(|entry| view.add(entry))?)
    }

    /// Hands over each call that has ended or died.
    fn catch_up(&mut self, sink: Sink) -> Result<(), Failure> {
        self.read(sink)?;
        let dead: Vec<_> =
            self.open.entries().iter().filter(|entry| entry.has_died()).map(|entry| entry.seq()).collect();
        if !dead.is_empty() {
            // A process that is gone may have ended well since the log was read.
            self.read(sink)?;
            self.open.interrupt(&dead).into_iter().try_for_each(sink)?;
        }
        Ok(())
    }

    fn read(&mut self, sink: Sink) -> Result<(), Failure> {
        let rest = self.from..u64::MAX;
        for stretch in std::mem::take(&mut self.stretches).into_iter().chain([rest]) {
            let mut scan = self.log.scan_within(stretch, &self.filter.text())?;
            while let Some(stored) = scan.read()? {
                self.open.add(stored).map(&mut *sink).transpose()?;
            }
            (self.from, self.damaged) = (scan.end, self.damaged + scan.damaged);
        }
        Ok(())
    }
}

enum View {
    Tree(Tree, Vec<Leaf>),
    Json,
    Summary(Summary),
}

impl View {
    fn add(&mut self, entry: &mut Entry) -> io::Result<()> {
        match self {
            Self::Tree(_, leaves) => leaves.push(Leaf::of(entry)),
            Self::Json => entry.records[entry.shown..].iter().try_for_each(print_json)?,
            Self::Summary(summary) => summary.add(entry),
        }
        entry.shown = entry.records.len();
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Tree(tree, leaves) => tree.print(std::mem::take(leaves)),
            Self::Json => Ok(()),
            Self::Summary(summary) => std::mem::take(summary).print(),
        }
    }
}

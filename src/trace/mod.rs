//! Workload traces: recognising a file's format and reading it into one form.

mod alibaba;
mod azure;
mod cell;
mod input;
mod native;
mod random;
mod rows;
mod sizing;
mod swf;
mod synthetic;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::config::shown;
use crate::model::{Cores, Invalid, Label, Memory, Name, Request, Slowdown, Span, Time, invalid};
use input::Input;
pub use random::Random;
use rows::{Layout, Row};
pub use sizing::size_cluster;

/// How the id of a generated job starts.
pub const SYNTHETIC: &str = "synthetic-";
pub const WAYS_TO_A_TRACE: &str = "download Azure's vmtable.csv.gz by way of \
    https://github.com/Azure/AzurePublicDataset, or make a synthetic one with \
    `ttccd --generate azure --out azure.csv`";
const MAX_JOBS: usize = 20_000_000;
/// How far down a header is looked for.
const MAX_TITLE_LINES: usize = 50;

/// One job of a trace.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TraceJob {
    pub id: Name,
    pub submit: Time,
    /// What it takes on the virtual clock. The engine is never told.
    pub runtime: Span,
    pub limit: Option<Span>,
    pub eligible: Option<Time>,
    pub deadline: Option<Time>,
    pub request: Arc<Request>,
    pub user: Option<Name>,
    pub account: Option<Name>,
    pub qos: Option<Label>,
    pub movable: bool,
    pub slowdown: Option<Arc<Slowdown>>,
}

#[derive(Debug, Clone, Default)]
pub struct Trace {
    /// For people.
    pub format: &'static str,
    /// In the file's order.
    pub jobs: Vec<TraceJob>,
    /// Rows that describe no job to replay, by reason.
    pub skipped: BTreeMap<&'static str, u64>,
    pub ignored_columns: Vec<String>,
    /// The size of the machine, if the trace states it.
    pub processors: Option<Cores>,
}

/// What one row comes to.
#[expect(clippy::large_enum_variant, reason = "one exists at a time")]
enum Parsed {
    Job(TraceJob, Request),
    Skipped(&'static str),
}

/// Absent if the line is not of this format; an error if it is, but cannot be used.
type Recognised = Option<Result<Layout, Invalid>>;

/// A delimited format.
struct Format {
    name: &'static str,
    /// Given a line's cells, and whether it is the file's first, where the columns are.
    recognise: fn(&[String], bool) -> Recognised,
    parse: fn(&Row) -> Result<Parsed, Invalid>,
}

const FORMATS: [Format; 4] = [alibaba::FORMAT, azure::BEDE, native::FORMAT, azure::VMTABLE];

impl Trace {
    /// `-` is standard input.
    pub fn load(path: &Path) -> Result<Self, Invalid> {
        if path == Path::new("-") {
            return Self::read("standard input", std::io::stdin());
        }
        let file = std::fs::File::open(path).map_err(|why| {
            invalid!(
                "cannot open the trace {}: {why}; check --trace, or {WAYS_TO_A_TRACE}",
                shown(path)
            )
        })?;
        Self::read(&shown(path), file)
    }

    /// `name` is for error messages.
    pub fn read(name: &str, bytes: impl Read + 'static) -> Result<Self, Invalid> {
        let input = Input::open(name, bytes)?;
        let mut builder = Builder::default();
        if swf::recognise(&input.preview) {
            swf::read(input, &mut builder)?;
        } else {
            let (format, start, layout) = rows::recognise(&input, &FORMATS)?;
            (builder.trace.format, builder.trace.ignored_columns) =
                (format.name, layout.ignored.clone());
            rows::read(input, start, &layout, |row| {
                builder.add((format.parse)(row)?).map_err(|why| row.error(why))
            })?;
        }
        if builder.trace.jobs.is_empty() {
            let skipped: u64 = builder.trace.skipped.values().sum();
            return Err(invalid!(
                "{name} has no jobs to replay ({skipped} rows skipped): add a row for each job"
            ));
        }
        Ok(builder.trace)
    }

    /// A generator marks every job's id, so the label survives whatever is done to the file.
    pub fn is_synthetic(&self) -> bool {
        self.jobs.first().is_some_and(|job| job.id.starts_with(SYNTHETIC))
    }

    pub fn skipped_total(&self) -> u64 {
        self.skipped.values().sum()
    }

    /// The distinct requests, in order of first use.
    fn requests(&self) -> Vec<&Request> {
        let mut seen = BTreeSet::new();
        self.jobs
            .iter()
            .filter(|job| seen.insert(Arc::as_ptr(&job.request)))
            .map(|job| &*job.request)
            .collect()
    }
}

/// A trace's request: what it does not state is zero, and a gang may mix GPU types.
pub fn blank_request() -> Request {
    Request {
        cores: Some(Cores::ZERO),
        memory: Some(Memory::ZERO),
        mix_gpus: true,
        ..Request::default()
    }
}

/// Gathers jobs, sharing one copy of each distinct request.
#[derive(Default)]
struct Builder {
    trace: Trace,
    requests: FxHashSet<Arc<Request>>,
}

impl Builder {
    fn add(&mut self, parsed: Parsed) -> Result<(), Invalid> {
        let (mut job, request) = match parsed {
            Parsed::Job(job, request) => (job, request),
            Parsed::Skipped(reason) => {
                *self.trace.skipped.entry(reason).or_default() += 1;
                return Ok(());
            }
        };
        if self.trace.jobs.len() == MAX_JOBS {
            return Err(invalid!("a trace has at most {MAX_JOBS} jobs: split it"));
        }
        job.request = match self.requests.get(&request) {
            Some(shared) => shared.clone(),
            None => {
                request.validate()?;
                let shared = Arc::new(request);
                self.requests.insert(shared.clone());
                shared
            }
        };
        if job.id.is_empty() {
            job.id = (self.trace.jobs.len() + 1).to_string().as_str().into();
        }
        self.trace.jobs.push(job);
        Ok(())
    }
}

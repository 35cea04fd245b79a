//! Workload traces: recognising a file's format and reading it into one form.

mod adapt;
mod alibaba;
mod azure;
mod cell;
mod input;
mod native;
mod node_list;
mod random;
mod rows;
mod sacct;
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
use crate::model::{
    Cores, Invalid, JobOptions, Label, Lease, Memory, Millis, Name, Request, Slowdown, Speed,
    Speeds, Time, invalid, quoted,
};
use input::TraceInput;
pub use node_list::load_cluster;
#[cfg(test)]
pub use node_list::read_cluster;
pub use random::Random;
use rows::{ColumnLayout, CsvRow};
pub use sizing::size_cluster;

/// How the id of a generated job starts.
pub const SYNTHETIC: &str = "synthetic-";
pub const WAYS_TO_A_TRACE: &str = "download Azure's vmtable.csv.gz by way of \
    https://github.com/Azure/AzurePublicDataset, or make a synthetic one with \
    `ttccd --generate azure --out azure.csv`";
const MAX_FAULTS: usize = 5;
/// What a spreadsheet calls a last row that is no job.
const TOTALS: [&str; 4] = ["total", "totals", "sum", "grand total"];
const MAX_JOBS: usize = 20_000_000;
/// How far down a header is looked for.
const MAX_TITLE_LINES: usize = 50;

/// One job of a trace.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TraceJob {
    pub id: Name,
    pub submit: Time,
    /// What it takes on the virtual clock, at speed 1. The engine is never told.
    pub runtime: Millis,
    /// How fast it really runs, if that is not what its request says. Nor is the engine told this.
    pub true_speeds: Option<Arc<Speeds>>,
    pub limit: Option<Millis>,
    pub eligible: Option<Time>,
    pub deadline: Option<Time>,
    pub request: Arc<Request>,
    pub user: Option<Name>,
    pub account: Option<Name>,
    pub qos: Option<Label>,
    pub options: JobOptions,
    pub slowdown: Option<Arc<Slowdown>>,
    /// When it really started, if the trace records that. A replay is not told.
    pub started: Option<Time>,
    /// When it really ended, if that is not its runtime later.
    pub finished: Option<Time>,
    pub defaults: DefaultedAmounts,
}

impl TraceJob {
    /// How fast it really runs on the leases. A type that has no true speed has its stated one.
    pub fn true_speed_on(&self, leases: &[Lease]) -> Speed {
        let on_type = |gpu_type| {
            let truth = self.true_speeds.as_ref().and_then(|speeds| speeds.on(gpu_type));
            truth.or_else(|| self.request.speeds.on(gpu_type))
        };
        let cards = leases.iter().flat_map(|lease| &lease.gpus);
        cards.filter_map(|card| on_type(&card.kind)).min().unwrap_or(Speed::ONE)
    }
}

/// Says which amounts a job did not ask for, and got by its cluster's default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DefaultedAmounts {
    pub cores: bool,
    pub memory: bool,
}

/// What to do with a row that is malformed or ambiguous.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BadRows {
    Refuse,
    Skip,
}

/// A workload to replay, with a count of what was skipped or assumed in reading it.
#[derive(Debug, Clone, Default)]
pub struct Trace {
    /// The name of the file's format, as messages show it.
    pub format: &'static str,
    /// The jobs are in the file's order.
    pub jobs: Vec<TraceJob>,
    /// Rows that describe no job to replay, by reason.
    pub skipped: BTreeMap<String, u64>,
    /// What was wrong with the first few bad rows that were skipped.
    pub faults: Vec<String>,
    /// Each assumption that had to be made, with the number of jobs that it was made for.
    pub assumed: BTreeMap<String, u64>,
    /// Whether its QoS names are another scheduler's, which the cluster file need not have.
    pub foreign_classes: bool,
    pub ignored_columns: Vec<String>,
    /// The size of the machine, if the trace states it.
    pub processors: Option<Cores>,
}

/// The result of reading one row, which is a job or a reason to skip the row.
#[expect(clippy::large_enum_variant, reason = "one exists at a time")]
enum ParsedRow {
    Job {
        job: TraceJob,
        request: Request,
        /// The assumptions that had to be made about the job.
        assumed: Vec<&'static str>,
    },
    Skipped(&'static str),
}

/// A format's verdict on a line: `None` if the line is not of that format, and an error if it is
/// but cannot be used.
type Recognised = Option<Result<ColumnLayout, Invalid>>;

/// Says how to recognise and read one delimited format of trace.
struct TraceFormat {
    name: &'static str,
    /// Takes a line's cells and whether it is the file's first line, and finds the columns.
    recognise: fn(&[String], bool) -> Recognised,
    parse: fn(&CsvRow) -> Result<ParsedRow, Invalid>,
}

const FORMATS: [TraceFormat; 5] =
    [alibaba::FORMAT, sacct::FORMAT, azure::BEDE, native::FORMAT, azure::VMTABLE];

impl Trace {
    /// `-` is standard input.
    pub fn load(path: &Path, bad: BadRows) -> Result<Self, Invalid> {
        if path == Path::new("-") {
            return Self::read("standard input", std::io::stdin(), bad);
        }
        let file = std::fs::File::open(path).map_err(|why| {
            invalid!(
                "cannot open the trace {}: {why}; check --trace, or {WAYS_TO_A_TRACE}",
                shown(path)
            )
        })?;
        Self::read(&shown(path), file, bad)
    }

    /// `name` is for error messages.
    pub fn read(name: &str, bytes: impl Read + 'static, bad: BadRows) -> Result<Self, Invalid> {
        let input = TraceInput::open(name, bytes)?;
        let mut builder = TraceBuilder {
            trace: Self::default(),
            requests: FxHashSet::default(),
            runs: FxHashSet::default(),
            bad,
        };
        if swf::recognise(&input.preview) {
            swf::read(input, &mut builder)?;
        } else {
            let known = |cells: &[String], first| {
                FORMATS.iter().find_map(|format| {
                    Some((format.recognise)(cells, first)?.map(|layout| (format, layout)))
                })
            };
            let (format, start, layout) =
                rows::recognise(&input, known)?.ok_or_else(|| unknown(&input))?;
            builder.trace.format = format.name;
            builder.trace.ignored_columns = layout.ignored.clone();
            builder.trace.foreign_classes = format.name == sacct::FORMAT.name;
            rows::read(input, start, &layout, |row| {
                let parsed = row.check_width().and_then(|()| (format.parse)(row));
                builder.add(parsed, |why| row.error(why))
            })?;
        }
        if builder.trace.jobs.pop_if(|job| is_total(&job.id)).is_some() {
            builder.skip("a total");
        }
        if builder.trace.jobs.is_empty() {
            let skipped = builder
                .trace
                .skipped
                .iter()
                .map(|(why, count)| format!("; {count} skipped: {why}"));
            let faults =
                builder.trace.faults.iter().take(1).map(|fault| format!(" (first, {fault})"));
            let skipped: String = skipped.chain(faults).collect();
            let remedy = if skipped.is_empty() {
                "add a row for each job"
            } else {
                "mend those rows, or use another file"
            };
            return Err(invalid!("{name} has no jobs to replay{skipped}: {remedy}"));
        }
        Ok(builder.trace)
    }

    /// A generator marks every job's id, so the label survives whatever is done to the file.
    pub fn is_synthetic(&self) -> bool {
        self.jobs.first().is_some_and(|job| job.id.starts_with(SYNTHETIC))
    }

    /// From the first submission to the last end, if no job waited.
    pub fn span(&self) -> (Time, Time) {
        let first = self.jobs.iter().map(|job| job.submit).min().unwrap_or_default();
        (first, self.jobs.iter().map(|job| job.submit + job.runtime).max().unwrap_or_default())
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

fn is_total(name: &str) -> bool {
    TOTALS.iter().any(|word| name.trim_end_matches(':').eq_ignore_ascii_case(word))
}

fn unknown(input: &TraceInput) -> Invalid {
    let first = input::lines(&input.preview).find(|line| !line.trim().is_empty());
    let found =
        first.map_or("it is empty".into(), |line| format!("it starts with {}", quoted(line)));
    if first.is_some_and(|line| line.trim_start().starts_with("JobID ")) {
        return invalid!(
            "{} is sacct's output without -P: save it again with `{}`",
            input.name,
            sacct::COMMAND
        );
    }
    invalid!(
        "{} is not a trace that ttccd knows: {found}. Use CSV with the columns submit and runtime, \
         the output of `{}`, Bede's five columns, Azure's vmtable.csv, Alibaba's pod list, or SWF",
        input.name,
        sacct::COMMAND
    )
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
struct TraceBuilder {
    bad: BadRows,
    /// The id and start of each run, in a format whose dumps may overlap.
    runs: FxHashSet<(Name, Option<Time>)>,
    trace: Trace,
    requests: FxHashSet<Arc<Request>>,
}

impl TraceBuilder {
    fn skip(&mut self, reason: &str) {
        count(&mut self.trace.skipped, reason);
    }

    /// Adds a row's job, or deals with a bad row as `self.bad` says. An error in `parsed` already
    /// names its line, and `place` adds the line to any other.
    fn add(
        &mut self,
        parsed: Result<ParsedRow, Invalid>,
        place: impl Fn(Invalid) -> Invalid,
    ) -> Result<(), Invalid> {
        if self.trace.jobs.len() == MAX_JOBS {
            return Err(place(invalid!("a trace has at most {MAX_JOBS} jobs: split it")));
        }
        match parsed.and_then(|parsed| self.keep(parsed).map_err(place)) {
            Ok(()) => {}
            Err(why) if self.bad == BadRows::Refuse => {
                return Err(invalid!("{why}; or leave such rows out with --skip-bad-rows"));
            }
            Err(Invalid(why)) => {
                self.skip("malformed or ambiguous");
                if self.trace.faults.len() < MAX_FAULTS {
                    self.trace.faults.push(why);
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, parsed: ParsedRow) -> Result<(), Invalid> {
        let (mut job, request, assumed) = match parsed {
            ParsedRow::Job { job, request, assumed } => (job, request, assumed),
            ParsedRow::Skipped(reason) => {
                self.skip(reason);
                return Ok(());
            }
        };
        if self.trace.foreign_classes
            && !job.id.is_empty()
            && !self.runs.insert((job.id.clone(), job.started))
        {
            self.skip("a repeat of an earlier row");
            return Ok(());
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
        // Local times run backwards when the clocks change.
        if job.started.is_some_and(|started| started < job.submit) {
            job.started = Some(job.submit);
            count(
                &mut self.trace.assumed,
                "no recorded wait, since it started before it was submitted",
            );
        }
        for what in assumed {
            count(&mut self.trace.assumed, what);
        }
        self.trace.jobs.push(job);
        Ok(())
    }
}

fn count(counts: &mut BTreeMap<String, u64>, key: &str) {
    // Unlike `entry`, this copies the key only when it is new.
    if let Some(count) = counts.get_mut(key) {
        *count += 1;
    } else {
        counts.insert(key.into(), 1);
    }
}

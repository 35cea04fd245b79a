//! Workload traces: recognising a file's format and reading it into one form.

mod adapt;
mod alibaba;
mod azure;
mod builder;
mod cell;
mod columns;
mod input;
mod layout;
mod native;
mod node_list;
mod random;
mod row;
mod rows;
mod sacct;
mod sizing;
mod swf;
mod synthetic;
#[cfg(test)]
mod tests;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::config::shown;
use crate::model::{
    Cores, Invalid, JobOptions, Label, Lease, Memory, Millis, Name, Request, Slowdown, Speed,
    Speeds, Time, invalid, quoted,
};
use builder::TraceBuilder;
pub use columns::ColumnMap;
use input::TraceInput;
use layout::ColumnLayout;
pub use node_list::load_cluster;
#[cfg(test)]
pub use node_list::read_cluster;
pub use random::Random;
use row::CsvRow;
pub use sizing::{SizedCluster, size_cluster};

/// How the id of a generated job starts.
pub const SYNTHETIC: &str = "synthetic-";
pub const WAYS_TO_A_TRACE: &str = "download Azure's vmtable.csv.gz by way of \
    https://github.com/Azure/AzurePublicDataset, or make a synthetic one with \
    `ttccd --generate azure --out azure.csv`";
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BadRows {
    #[default]
    Refuse,
    Skip,
}

/// What the user has said about how a file is to be read.
#[derive(Default)]
pub struct ReadOptions {
    pub bad_rows: BadRows,
    /// With this, the file's format is not recognised.
    pub columns: Option<ColumnMap>,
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
    /// What may well have been misread, each with its remedy.
    pub warnings: Vec<String>,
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

const FORMATS: [TraceFormat; 4] = [alibaba::FORMAT, azure::BEDE, native::FORMAT, azure::VMTABLE];

impl Trace {
    /// `-` is standard input.
    pub fn load(path: &Path, options: &ReadOptions) -> Result<Self, Invalid> {
        if path == Path::new("-") {
            return Self::read("standard input", std::io::stdin(), options);
        }
        let file = std::fs::File::open(path).map_err(|why| {
            invalid!(
                "cannot open the trace {}: {why}; check --trace, or {WAYS_TO_A_TRACE}",
                shown(path)
            )
        })?;
        Self::read(&shown(path), file, options)
    }

    /// `name` is for error messages.
    pub fn read(
        name: &str,
        bytes: impl Read + 'static,
        options: &ReadOptions,
    ) -> Result<Self, Invalid> {
        let input = TraceInput::open(name, bytes)?;
        let mut builder = TraceBuilder::new(options.bad_rows);
        if let Some(columns) = &options.columns {
            builder.trace.foreign_classes = true;
            let known = |cells: &[String], _| {
                Some(columns.recognise(cells)?.map(|layout| (&columns::FORMAT, layout)))
            };
            read_table(input, known, |input| columns.not_found(input), &mut builder)?;
        } else if swf::recognise(&input.preview) {
            swf::read(input, &mut builder)?;
        } else if let Some(header) = sacct::Header::find(&input)? {
            sacct::read(input, &header, &mut builder)?;
        } else {
            let known = |cells: &[String], first| {
                FORMATS.iter().find_map(|format| {
                    Some((format.recognise)(cells, first)?.map(|layout| (format, layout)))
                })
            };
            read_table(input, known, unknown, &mut builder)?;
        }
        builder.finish(name)
    }

    /// Whether it is of the kind that the Bede paper studies, and so gets that paper's cluster.
    pub fn is_for_bedes_rule(&self) -> bool {
        self.is_synthetic() || [azure::BEDE.name, azure::VMTABLE.name].contains(&self.format)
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

/// Reads the table whose top `known` accepts. If there is none, `not_found` gives the error.
fn read_table(
    input: TraceInput,
    known: impl Fn(&[String], bool) -> Option<Result<(&'static TraceFormat, ColumnLayout), Invalid>>,
    not_found: impl FnOnce(&TraceInput) -> Invalid,
    builder: &mut TraceBuilder,
) -> Result<(), Invalid> {
    let (format, start, layout) =
        rows::recognise(&input, known)?.ok_or_else(|| not_found(&input))?;
    builder.trace.format = format.name;
    builder.trace.ignored_columns = layout.ignored.clone();
    rows::read(input, start, layout, |row| {
        builder.add_row(row, row.check_width().and_then(|()| (format.parse)(row)))
    })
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
    if let Some(top) = rows::top_of_table(input) {
        return invalid!(
            "{} has no columns called submit and runtime: {}",
            input.name,
            columns::suggest(&top)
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

fn count(counts: &mut BTreeMap<String, u64>, key: &str) {
    // Unlike `entry`, this copies the key only when it is new.
    if let Some(count) = counts.get_mut(key) {
        *count += 1;
    } else {
        counts.insert(key.into(), 1);
    }
}

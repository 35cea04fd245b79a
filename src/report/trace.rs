//! Writing a native trace.

use std::io::Write;

use super::jobs::inert;
use super::{SortKey, Sorter};
use crate::model::{Gpus, Invalid, JobOptions};
use crate::trace::TraceJob;

/// Pairs a column's heading with the function that gives a job's cell in it.
type Column = (&'static str, fn(&TraceJob) -> Option<String>);

fn shown(value: impl ToString) -> Option<String> {
    Some(value.to_string()).filter(|text| !text.is_empty())
}

/// A cell is left empty where the trace reader's default gives the right value.
const FIRST_COLUMNS: &[Column] = &[
    ("job_id", |job| shown(inert(&job.id))),
    ("submit", |job| shown(job.submit.seconds())),
    ("runtime", |job| shown(job.runtime.seconds())),
    ("start", |job| shown(job.started?.seconds())),
    ("finish", |job| shown(job.finished?.seconds())),
    ("time_limit", |job| shown(job.limit?.seconds())),
    ("eligible", |job| shown(job.eligible?.seconds())),
    ("deadline", |job| shown(job.deadline?.seconds())),
    ("nodes", |job| shown(Some(job.request.nodes).filter(|&nodes| nodes > 1)?)),
    ("cores", |job| shown(job.request.cores.filter(|cores| cores.0 > 0)?)),
    ("min_cores", |job| shown(job.request.min_cores?)),
    ("memory", |job| shown(job.request.memory.filter(|memory| memory.0 > 0)?.0)),
    ("defaults", |job| {
        let mut defaulted = Vec::new();
        if job.defaults.cores {
            defaulted.push("cores");
        }
        if job.defaults.memory {
            defaulted.push("memory");
        }
        shown(defaulted.join("+"))
    }),
    ("gpus", |job| {
        let kind = job.request.gpu_type.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
        (job.request.gpus > Gpus::ZERO).then(|| format!("{kind}{}", job.request.gpus))
    }),
    ("devices", |job| {
        let each = job.request.devices.iter().map(|(name, count)| format!("{name}:{count}"));
        shown(each.collect::<Vec<_>>().join("+"))
    }),
    ("prefer", |job| shown(job.request.prefer.to_string().replace(',', ">"))),
    ("constraint", |job| shown(&job.request.constraint)),
    ("speed", |job| shown(job.request.speeds.as_cell())),
    ("true_speed", |job| shown(job.true_speeds.as_ref()?.as_cell())),
    ("mix_gpus", |job| {
        let by_default = job.request.speeds.is_empty();
        shown(Some(job.request.mix_gpus).filter(|&mixes| mixes != by_default)?)
    }),
    ("pool_mem", |job| (!job.request.pool_memory).then(|| "false".into())),
    ("slowdown", |job| shown(job.slowdown.as_ref()?)),
];
/// These come last, after the columns of the job's options.
const LAST_COLUMNS: &[Column] = &[
    ("partition", |job| shown(job.request.partitions.join(","))),
    ("qos", |job| shown(job.qos.as_ref()?)),
    ("user", |job| shown(inert(job.user.as_ref()?))),
    ("account", |job| shown(inert(job.account.as_ref()?))),
];
/// This many of the first columns are written even if no job uses them.
const ALWAYS: usize = 3;

fn headings() -> impl Iterator<Item = &'static str> {
    let first = FIRST_COLUMNS.iter().map(|&(heading, _)| heading);
    let options = JobOptions::COLUMNS.iter().map(|column| column.heading);
    let last = LAST_COLUMNS.iter().map(|&(heading, _)| heading);
    first.chain(options).chain(last)
}

/// In the order of [`headings`].
fn cells(job: &TraceJob) -> impl Iterator<Item = Option<String>> {
    let first = FIRST_COLUMNS.iter().map(|(_, cell)| cell(job));
    let options = JobOptions::COLUMNS.iter().map(|column| (column.write)(&job.options));
    let last = LAST_COLUMNS.iter().map(|(_, cell)| cell(job));
    first.chain(options).chain(last)
}

/// Collects the rows of a trace, to write them in order of submission. Columns that no job uses are left out.
pub struct TraceWriter {
    is_used: Vec<bool>,
    rows: Sorter<Vec<Option<String>>>,
}

impl Default for TraceWriter {
    fn default() -> Self {
        Self {
            is_used: (0..headings().count()).map(|column| column < ALWAYS).collect(),
            rows: Sorter::default(),
        }
    }
}

impl TraceWriter {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn add(&mut self, job: &TraceJob) -> Result<(), Invalid> {
        let row: Vec<_> = cells(job).collect();
        for (used, cell) in self.is_used.iter_mut().zip(&row) {
            *used |= cell.is_some();
        }
        self.rows.push(SortKey::default().number(job.submit.0), &row)
    }

    pub fn write(self, out: impl Write) -> csv::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(only_used(headings(), &self.is_used))?;
        for row in self.rows.sorted() {
            writer.write_record(
                only_used(row?.into_iter(), &self.is_used).map(Option::unwrap_or_default),
            )?;
        }
        Ok(writer.flush()?)
    }
}

pub fn write_trace(jobs: &[TraceJob], out: impl Write) -> csv::Result<()> {
    let mut writer = TraceWriter::default();
    for job in jobs {
        writer.add(job).map_err(|why| std::io::Error::other(why.0))?;
    }
    writer.write(out)
}

fn only_used<T>(row: impl Iterator<Item = T>, is_used: &[bool]) -> impl Iterator<Item = T> {
    row.zip(is_used).filter_map(|(cell, &used)| used.then_some(cell))
}

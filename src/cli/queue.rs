//! `ttctl queue`. Jobs become rows a page at a time, so a long queue is never held whole.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use prost::Message;

use super::screen::{DisplayOptions, Listing};
use super::{Failure, jobs};
use crate::model::{
    Invalid, JobId, JobRef, Millis, Name, TaskSet, compress_hosts, format_tasks, invalid, quoted,
    suggestion,
};
use crate::report::job::{self as text, DROPPED, shortened};
use crate::report::{Columns, Row, Shrink, SortKey, Sorter};
use crate::rpc::Client;
use crate::rpc::proto::{Clock, Job, JobState, ListJobsRequest};

/// More tasks of an array than this, in one state, share a row.
const MAX_UNFOLDED: usize = 3;

const HEADINGS: [&str; 11] =
    ["ID", "NAME", "USER", "STATE", "TIME", "LIMIT", "GPUS", "MEMORY", "NODES", "START", "REASON"];
const SHRINK_ORDER: [Shrink; 13] = [
    Shrink::Cut("NAME", 16),
    Shrink::Cut("NODES", 12),
    Shrink::Cut("REASON", 28),
    Shrink::Drop("MEMORY"),
    Shrink::Cut("ID", 14),
    Shrink::Cut("NAME", 10),
    Shrink::Drop("LIMIT"),
    Shrink::Cut("REASON", 14),
    Shrink::Drop("NODES"),
    Shrink::Drop("GPUS"),
    Shrink::Drop("TIME"),
    Shrink::Drop("USER"),
    Shrink::Drop("REASON"),
];

#[derive(clap::Args, Default)]
#[command(after_help = "Examples:
  ttctl queue
  ttctl queue --me --state pending --watch
  ttctl queue --all --name 'train-*' --json")]
pub struct Queue {
    /// Add the jobs that have ended
    #[arg(long, short)]
    all: bool,
    /// Only these users' jobs
    #[arg(long, short, value_name = "NAME", value_delimiter = ',')]
    user: Vec<Name>,
    /// Only your own
    #[arg(long)]
    me: bool,
    /// Only jobs in these states, as in pending,running or failed
    #[arg(long, short, value_name = "STATE", value_delimiter = ',', value_parser = state)]
    state: Vec<JobState>,
    /// Only jobs of this name, in which * stands for anything
    #[arg(long, short, value_name = "PATTERN")]
    name: Option<Name>,
    /// Give each task of an array that has started its own row
    #[arg(long)]
    unfold: bool,
    #[command(flatten)]
    screen: DisplayOptions,
}

fn states() -> impl Iterator<Item = JobState> {
    (1..).map_while(|number| JobState::try_from(number).ok())
}

fn state(text: &str) -> Result<JobState, Invalid> {
    let names: Vec<_> = states()
        .map(|state| state.as_str_name().trim_start_matches("JOB_STATE_").to_lowercase())
        .collect();
    let found = states().zip(&names).find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|(state, _)| state).ok_or_else(|| {
        invalid!(
            "{} is not a state; {}",
            quoted(text),
            suggestion(text, names.iter().map(String::as_str))
        )
    })
}

/// Whether `name` matches `pattern`, in which `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    between
        .and_then(|between| {
            middle.split('*').try_fold(between, |left, piece| Some(left.split_once(piece)?.1))
        })
        .is_some()
}

impl Queue {
    pub fn of_ended_jobs() -> Self {
        Self {
            state: states()
                .filter(|state| !matches!(state, JobState::Pending | JobState::Running))
                .collect(),
            ..Self::default()
        }
    }

    fn shows(&self, state: JobState) -> bool {
        match self.state[..] {
            [] => self.all || matches!(state, JobState::Pending | JobState::Running),
            _ => self.state.contains(&state),
        }
    }

    /// Whether the job is listed. An array is kept for its tasks that have no record of their own,
    /// and loses those of them whose state is not wanted.
    fn filter(&self, job: &mut Job) -> bool {
        if let Some(array) = &mut job.array {
            if !self.shows(JobState::Pending) {
                array.pending.clear();
            }
            if !self.shows(JobState::Cancelled) {
                array.dropped.clear();
            }
        }
        (job.array.is_some() || self.shows(job.state()))
            && self.name.iter().all(|pattern| matches(pattern, &job.name))
    }

    pub(super) async fn run(self, server: Option<&Path>, as_json: bool) -> Result<(), Failure> {
        let me = self.me.then(super::own_name).transpose()?;
        let which = ListJobsRequest {
            with_starts: self.shows(JobState::Pending),
            with_positions: self.shows(JobState::Pending),
            all: states().skip(2).any(|state| self.shows(state)),
            users: self.user.iter().chain(&me).map(|user| user.as_str().into()).collect(),
            names: self
                .name
                .iter()
                .filter(|name| !name.contains('*'))
                .map(|name| name.as_str().into())
                .collect(),
            ..Default::default()
        };
        // A listing that reaches into the past is a record, and reads best by id.
        let in_queue_order = !which.all;
        let draw = async || {
            let mut client = Client::connect(server).await?;
            let mut pages = client.job_pages(which.clone()).await?;
            let mut rows = QueueRows::new(in_queue_order);
            let mut whole_jobs = Sorter::default();
            while let Some(mut page) = pages.next().await? {
                page.jobs.retain_mut(|job| self.filter(job));
                for job in &page.jobs {
                    if !as_json {
                        rows.add(job, page.clock.unwrap_or_default(), !self.unfold)?;
                    } else if let Some(order) = RowOrder::of(job, in_queue_order) {
                        whole_jobs.push(order.key(), &job.encode_to_vec().into())?;
                    }
                }
            }
            if as_json {
                jobs::print_each_task(whole_jobs)?;
                return Ok(None);
            }
            Ok(Some(rows.into_listing()?))
        };
        self.screen.show(&SHRINK_ORDER, draw).await
    }
}

/// Orders the rows of the queue, by these fields in turn.
#[derive(Clone, Copy)]
struct RowOrder {
    place: Place,
    id: JobId,
    /// This puts an array's own rows after those of the tasks that have left it.
    is_whole_job: bool,
    task: Option<u32>,
}

#[derive(Clone, Copy)]
enum Place {
    /// It is not waiting, or the listing is by id alone.
    ById,
    InQueue(u32),
    /// It is held or otherwise not considered yet, or is too far back to have a position.
    Behind,
}

impl RowOrder {
    fn of(job: &Job, in_queue_order: bool) -> Option<Self> {
        let JobRef { id, task } = job.id.parse().ok()?;
        let is_waiting = job.state() == JobState::Pending
            || job.array.as_ref().is_some_and(|array| !array.pending.is_empty());
        let place = if in_queue_order && is_waiting {
            job.queue_position.map_or(Place::Behind, Place::InQueue)
        } else {
            Place::ById
        };
        Some(Self { place, id, is_whole_job: task.is_none(), task })
    }

    fn key(self) -> SortKey {
        let place = match self.place {
            Place::ById => -1,
            Place::InQueue(position) => position.into(),
            Place::Behind => i64::MAX,
        };
        let key = SortKey::default().number(place).number(self.id.0 as i64);
        key.number(self.is_whole_job).number(self.task.unwrap_or(0))
    }
}

/// Collects the rows of the queue as pages of jobs arrive.
struct QueueRows {
    in_queue_order: bool,
    columns: Columns,
    rows: Sorter<Row>,
    folds: BTreeMap<(JobId, i32), FoldedTasks>,
}

/// Collects the tasks of an array that are in one state, so that they can share a row.
struct FoldedTasks {
    tasks: TaskSet,
    nodes: BTreeSet<String>,
    first: Job,
    same_reason: bool,
    /// The rows of the first few tasks, which are shown if there are too few tasks to fold.
    rows: Vec<(RowOrder, Row)>,
}

/// The cells of a row that depend on whether it stands for one job or for several tasks.
#[derive(Default)]
struct RowText<'a> {
    id: &'a str,
    state: &'a str,
    ran: &'a str,
    nodes: &'a str,
    start: &'a str,
    reason: &'a str,
}

fn row(job: &Job, RowText { id, state, ran, nodes, start, reason }: RowText) -> Row {
    let limit = job
        .attempt_limit_ms
        .or(job.time_limit_ms)
        .map(|limit| Millis(limit).to_string())
        .unwrap_or_default();
    let cells = [
        id,
        &shortened(&job.name),
        &job.user,
        state,
        ran,
        &limit,
        &text::gpus(job),
        &text::memory(job),
        &shortened(nodes),
        start,
    ];
    Row::new(cells.map(|cell| if cell.is_empty() { "-" } else { cell }).into_iter().chain([reason]))
}

impl QueueRows {
    fn new(in_queue_order: bool) -> Self {
        Self {
            in_queue_order,
            columns: Columns::new(HEADINGS),
            rows: Sorter::default(),
            folds: BTreeMap::new(),
        }
    }

    fn push(&mut self, order: RowOrder, row: &Row) -> Result<(), Invalid> {
        self.columns.measure(row);
        self.rows.push(order.key(), row)
    }

    fn add(&mut self, job: &Job, clock: Clock, fold: bool) -> Result<(), Invalid> {
        let Some(order @ RowOrder { id, task, .. }) = RowOrder::of(job, self.in_queue_order) else {
            return Ok(());
        };
        let start = text::expected_start(job, clock).unwrap_or_default();
        if let Some(array) = &job.array {
            let throttle = array.throttle.map(|most| format!("%{most}")).unwrap_or_default();
            if !array.pending.is_empty() {
                let id = format!("{id}_[{}{throttle}]", shortened(&array.pending));
                let cells = RowText {
                    id: &id,
                    state: "PENDING",
                    start: &start,
                    reason: job.reason(),
                    ..RowText::default()
                };
                self.push(order, &row(job, cells))?;
            }
            if !array.dropped.is_empty() {
                let id = format!("{id}_[{}]", shortened(&array.dropped));
                let cells =
                    RowText { id: &id, state: "CANCELLED", reason: DROPPED, ..RowText::default() };
                self.push(order, &row(job, cells))?;
            }
            return Ok(());
        }
        let ran = text::ran(job, clock).map(|ran| ran.to_string()).unwrap_or_default();
        let cells = RowText {
            id: &job.id,
            state: job.state_name(),
            ran: &ran,
            nodes: &text::nodes(job),
            start: &start,
            reason: job.reason(),
        };
        let own = row(job, cells);
        let Some(index) = task.filter(|_| fold) else {
            return self.push(order, &own);
        };
        let fold = self.folds.entry((id, job.state)).or_insert_with(|| FoldedTasks {
            tasks: TaskSet::default(),
            nodes: BTreeSet::new(),
            first: job.clone(),
            same_reason: true,
            rows: Vec::new(),
        });
        fold.tasks.insert(index);
        fold.nodes.extend(job.leases.iter().map(|lease| lease.node.clone()));
        fold.same_reason &= job.reason == fold.first.reason;
        if fold.rows.len() <= MAX_UNFOLDED {
            fold.rows.push((order, own));
        }
        Ok(())
    }

    fn into_listing(mut self) -> Result<Listing, Invalid> {
        for ((array, _), FoldedTasks { tasks, nodes, first, same_reason, mut rows }) in
            std::mem::take(&mut self.folds)
        {
            if rows.len() > MAX_UNFOLDED {
                let id = format!("{array}_[{}]", shortened(&format_tasks(&tasks)));
                let nodes = compress_hosts(nodes.iter().map(String::as_str));
                let reason = first
                    .reason
                    .as_ref()
                    .filter(|_| same_reason)
                    .map(|reason| format!(": {reason}"));
                let reason = format!("{} tasks{}", tasks.len(), reason.unwrap_or_default());
                let order = RowOrder { task: tasks.min(), ..rows[0].0 };
                let cells = RowText {
                    id: &id,
                    state: first.state_name(),
                    nodes: &nodes,
                    reason: &reason,
                    ..RowText::default()
                };
                rows = vec![(order, row(&first, cells))];
            }
            for (order, row) in rows {
                self.push(order, &row)?;
            }
        }
        Ok(Listing {
            columns: self.columns,
            length: self.rows.len(),
            rows: Box::new(self.rows.sorted()),
        })
    }
}

#[test]
fn a_star_stands_for_anything() {
    let found = |pattern| ["ab", "aab", "aba", "a"].map(|name| u8::from(matches(pattern, name)));
    assert_eq!(
        ["ab", "a*", "*b", "a*a", "*a*a*"].map(found),
        [[1, 0, 0, 0], [1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 0], [0, 1, 1, 0]]
    );
}

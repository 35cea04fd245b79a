//! Fetching jobs as the rows of Slurm's listings, a page at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Outcome;
use super::job_row::{JobRow, UnstartedTasks};
use crate::model::{ArraySpec, JobId, JobRef, Millis, TaskSet};
use crate::report::SortKey;
use crate::rpc::proto::{Config, GetJobRequest, Job, JobPage, JobState, ListJobsRequest};
use crate::rpc::{Client, JobPages};

/// How long a job that has ended is still listed by `squeue` and `scontrol`.
pub const MIN_JOB_AGE: Millis = Millis::minutes(5);

/// Which jobs to fetch.
#[derive(Default)]
pub struct Wanted<'a> {
    /// With none, it is every job that has not ended.
    pub ids: &'a [JobRef],
    /// With no ids, add the jobs that have ended since this time.
    pub ended_since: Option<i64>,
    /// With no ids, only the jobs of these users are needed.
    pub users: Vec<String>,
    /// Likewise, only those with these names.
    pub names: Vec<String>,
    pub with_priority: bool,
    pub with_starts: bool,
}

/// A row for each job or task, and one for an array's waiting tasks. They are in no order.
pub struct RowPages {
    client: Client,
    config: Rc<Config>,
    /// The jobs that were asked for by id. They are the first page.
    named: Option<JobPage>,
    listings: Vec<ListJobsRequest>,
    receiving: Option<JobPages>,
    /// The highest index of each array so far. An array comes before its tasks.
    last_tasks: BTreeMap<JobId, u32>,
}

fn task_set(text: &str) -> TaskSet {
    text.parse::<ArraySpec>().map(|spec| spec.tasks).unwrap_or_default()
}

impl RowPages {
    pub async fn open(client: &mut Client, wanted: &Wanted<'_>) -> Outcome<Self> {
        // A caller whom the controller does not believe, such as root on another node, may still list jobs.
        let config = client.config().await.unwrap_or_default().into();
        let listing = ListJobsRequest {
            with_positions: wanted.with_priority,
            with_starts: wanted.with_starts,
            ..ListJobsRequest::default()
        };
        let mut named = None;
        let mut listings = Vec::new();
        if wanted.ids.is_empty() {
            listings.push(ListJobsRequest {
                all: wanted.ended_since.is_some(),
                ended_since_ms: wanted.ended_since,
                users: wanted.users.clone(),
                names: wanted.names.clone(),
                ..listing
            });
        } else {
            let mut page = named_jobs(client, wanted).await?;
            // An array is in the listing of its tasks.
            for array in page.jobs.extract_if(.., |job| job.array.is_some()) {
                listings.push(ListJobsRequest {
                    all: true,
                    array: array.number,
                    ..listing.clone()
                });
            }
            named = Some(page);
        }
        Ok(Self {
            client: client.clone(),
            config,
            named,
            listings,
            receiving: None,
            last_tasks: BTreeMap::new(),
        })
    }

    pub async fn next(&mut self) -> Outcome<Option<Vec<JobRow>>> {
        let Some(page) = self.next_jobs().await? else { return Ok(None) };
        let now = page.clock.unwrap_or_default().now_ms;
        let mut rows = Vec::with_capacity(page.jobs.len());
        for job in page.jobs {
            self.add_rows(job, now, &mut rows)?;
        }
        Ok(Some(rows))
    }

    async fn next_jobs(&mut self) -> Outcome<Option<JobPage>> {
        if self.named.is_some() {
            return Ok(self.named.take());
        }
        loop {
            if let Some(pages) = &mut self.receiving
                && let Some(page) = pages.next().await?
            {
                return Ok(Some(page));
            }
            let Some(listing) = self.listings.pop() else { return Ok(None) };
            self.receiving = Some(self.client.job_pages(listing).await?);
        }
    }

    fn add_rows(&mut self, mut job: Job, now: i64, rows: &mut Vec<JobRow>) -> Outcome {
        let id: JobRef = job.id.parse()?;
        let is_last_task = id.task.is_some() && id.task.as_ref() == self.last_tasks.get(&id.id);
        let number = job.number.filter(|_| !is_last_task).unwrap_or(id.id.0);
        let config = &self.config;
        let row = |job, tasks| JobRow {
            job,
            id,
            tasks,
            number,
            now,
            config: config.clone(),
            derived_exit: Default::default(),
            was_requeued: false,
        };
        let Some(array) = job.array.take() else {
            rows.push(row(job, None));
            return Ok(());
        };
        self.last_tasks.extend(task_set(&array.all).max().map(|last| (id.id, last)));
        for (tasks, state) in
            [(&array.pending, JobState::Pending), (&array.dropped, JobState::Cancelled)]
        {
            if !tasks.is_empty() {
                let finished_ms = job.finished_ms.filter(|_| state == JobState::Cancelled);
                let job = Job { state: state.into(), started_ms: None, finished_ms, ..job.clone() };
                rows.push(row(
                    job,
                    Some(UnstartedTasks { indexes: task_set(tasks), throttle: array.throttle }),
                ));
            }
        }
        Ok(())
    }
}

/// Each once, and without the tasks that the listing of a named array will have.
async fn named_jobs(client: &mut Client, wanted: &Wanted<'_>) -> Outcome<JobPage> {
    let mut jobs = BTreeMap::new();
    let mut clock = None;
    for id in wanted.ids {
        let request = GetJobRequest {
            id: id.to_string(),
            with_position: wanted.with_priority,
            with_script: false,
        };
        let Some(reply) = client.find_by(request).await? else { continue };
        clock = reply.clock;
        jobs.extend(reply.job.map(|job| (job.id.clone(), job)));
    }
    let arrays: BTreeSet<_> =
        jobs.values().filter(|job| job.array.is_some()).map(|job| job.id.clone()).collect();
    jobs.retain(|id, job| {
        job.number.is_none() || id.split_once('_').is_none_or(|(array, _)| !arrays.contains(array))
    });

    let waiting = || {
        jobs.values()
            .filter(|job| job.array.is_none() && job.started_ms.is_none() && !job.has_ended())
    };
    if wanted.with_starts && waiting().next().is_some() {
        let users =
            BTreeSet::from_iter(waiting().map(|job| job.user.clone())).into_iter().collect();
        let add_starts = |page: JobPage| {
            for listed in page.jobs {
                jobs.entry(listed.id)
                    .and_modify(|job| job.expected_start_ms = listed.expected_start_ms);
            }
        };
        client
            .each_page(
                ListJobsRequest { users, with_starts: true, ..Default::default() },
                add_starts,
            )
            .await?;
    }
    Ok(JobPage { jobs: jobs.into_values().collect(), clock })
}

/// Goes on from `key` to order rows by id, with an array's waiting tasks after the others.
pub fn by_id(key: SortKey, row: &JobRow) -> SortKey {
    let key = key.number(row.id.id.0 as i64).number(row.id.task.map_or(i64::MAX, i64::from));
    key.number(row.job.state)
}

/// The rows of the jobs that are running, by id.
pub async fn running(client: &mut Client, wanted: &Wanted<'_>) -> Outcome<Vec<JobRow>> {
    let mut pages = RowPages::open(client, wanted).await?;
    let mut running = Vec::new();
    while let Some(rows) = pages.next().await? {
        running.extend(rows.into_iter().filter(|row| row.job.state() == JobState::Running));
    }
    running.sort_by_cached_key(|row| by_id(SortKey::default(), row));
    Ok(running)
}

/// Calls `visit` with each row, in no order.
pub async fn for_each(
    client: &mut Client,
    wanted: &Wanted<'_>,
    mut visit: impl FnMut(JobRow),
) -> Outcome {
    let mut pages = RowPages::open(client, wanted).await?;
    while let Some(rows) = pages.next().await? {
        rows.into_iter().for_each(&mut visit);
    }
    Ok(())
}

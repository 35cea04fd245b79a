//! Fetching jobs as the rows of Slurm's listings, and the filters that the commands have in common.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::getopt::ParsedArgs;
use super::job_row::{JobRow, STATES, UnstartedTasks, user_entry};
use super::{Outcome, Quit};
use crate::model::{ArraySpec, JobRef, Millis, Name, TaskSet, list_of_hosts, quoted};
use crate::rpc::Client;
use crate::rpc::proto::{GetJobRequest, Job, JobState, ListJobsRequest};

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
    pub with_priority: bool,
    pub with_starts: bool,
}

pub async fn tasks_of(client: &mut Client, array: &Job) -> Outcome<Vec<Job>> {
    let which = ListJobsRequest { all: true, array: array.number, ..Default::default() };
    Ok(client.some_jobs(which).await?.jobs.into_iter().filter(|job| job.array.is_none()).collect())
}

fn task_set(text: &str) -> TaskSet {
    text.parse::<ArraySpec>().map(|spec| spec.tasks).unwrap_or_default()
}

/// Returns the jobs, and the controller's time.
async fn fetch_jobs(client: &mut Client, wanted: &Wanted<'_>) -> Outcome<(Vec<Job>, i64)> {
    let listing = ListJobsRequest {
        all: wanted.ended_since.is_some(),
        ended_since_ms: wanted.ended_since,
        users: wanted.users.clone(),
        with_positions: wanted.with_priority,
        with_starts: wanted.with_starts,
        array: None,
        names: Vec::new(),
    };
    if wanted.ids.is_empty() {
        let page = client.some_jobs(listing).await?;
        return Ok((page.jobs, page.clock.unwrap_or_default().now_ms));
    }
    let mut jobs = Vec::new();
    let mut now = 0;
    for id in wanted.ids {
        let request = GetJobRequest {
            id: id.to_string(),
            with_position: wanted.with_priority,
            with_script: false,
        };
        let Some(reply) = client.find_by(request).await? else { continue };
        let job = reply.job.unwrap_or_default();
        if job.array.is_some() {
            jobs.extend(tasks_of(client, &job).await?);
        }
        now = reply.clock.unwrap_or_default().now_ms;
        jobs.push(job);
    }
    if wanted.with_starts && jobs.iter().any(|job| job.started_ms.is_none() && !job.has_ended()) {
        let users =
            jobs.iter().map(|job| job.user.clone()).collect::<BTreeSet<_>>().into_iter().collect();
        for listed in client
            .some_jobs(ListJobsRequest { users, with_starts: true, ..Default::default() })
            .await?
            .jobs
        {
            if let Some(job) = jobs.iter_mut().find(|job| job.id == listed.id) {
                job.expected_start_ms = listed.expected_start_ms;
            }
        }
    }
    Ok((jobs, now))
}

/// Returns a row for each job or task, and one for an array's waiting tasks, in order of id.
pub async fn fetch(client: &mut Client, wanted: &Wanted<'_>) -> Outcome<Vec<JobRow>> {
    // A caller whom the controller does not believe, such as root on another node, may still list jobs.
    let config = Rc::new(client.config().await.unwrap_or_default());
    let (jobs, now) = fetch_jobs(client, wanted).await?;
    let last_task =
        |job: &Job| Some(format!("{}_{}", job.id, task_set(&job.array.as_ref()?.all).max()?));
    let last_tasks: BTreeSet<_> = jobs.iter().filter_map(last_task).collect();
    let mut rows = Vec::new();
    for mut job in jobs {
        let id: JobRef = job.id.parse()?;
        let number = job.number.filter(|_| !last_tasks.contains(&job.id)).unwrap_or(id.id.0);
        let row = |job, tasks| JobRow {
            job,
            id,
            tasks,
            number,
            now,
            config: config.clone(),
            ..JobRow::empty()
        };
        let Some(array) = job.array.take() else {
            rows.push(row(job, None));
            continue;
        };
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
    }
    let order = |row: &JobRow| (row.id.id, row.id.task.is_none(), row.id.task, row.job.state);
    rows.sort_by_key(order);
    rows.dedup_by_key(|row| order(row));
    Ok(rows)
}

/// Returns the long names of the states that an option lists. `all` stands for every state.
pub fn read_states(args: &ParsedArgs, option: &str) -> Outcome<Vec<&'static str>> {
    let mut states = Vec::new();
    for text in args.list(option) {
        let is = |name: &str| name.eq_ignore_ascii_case(text);
        let named = STATES.iter().filter(|(long, short)| is("all") || is(long) || is(short));
        let before = states.len();
        states.extend(named.map(|&(long, _)| long));
        if states.len() == before {
            let known = STATES.map(|(long, _)| long).join(",");
            return Err(Quit::error(format!(
                "Invalid job state specified: {}; use {known} or all",
                quoted(text)
            )));
        }
    }
    Ok(states)
}

/// The filters by user, name, partition, account, class, reservation and node.
pub struct Filter<'a> {
    args: &'a ParsedArgs,
    /// By name. With none, every user passes.
    pub users: Vec<String>,
    nodes: Option<Vec<Name>>,
}

impl<'a> Filter<'a> {
    pub async fn read(args: &'a ParsedArgs, client: &mut Client) -> Outcome<Self> {
        let mut users = Vec::new();
        for name in args.list("user") {
            // A name that this machine does not know may still own jobs, but is more likely mistyped.
            match user_entry(name) {
                Some(entry) => users.push(entry.name.clone()),
                None => super::warn(format_args!("this machine has no user {}", quoted(name))),
            }
            users.push(name.into());
        }
        if args.has("me") {
            users = vec![client.config().await?.user];
        }
        users.dedup();
        let host = |list| {
            if list == "localhost" {
                Ok(vec![crate::agent::host_name()])
            } else {
                list_of_hosts(list)
            }
        };
        Ok(Self { args, users, nodes: args.last("nodelist").map(host).transpose()? })
    }

    pub fn admits(&self, row: &JobRow) -> bool {
        let job = &row.job;
        let on_nodes = |names: &Vec<Name>| {
            job.leases.iter().any(|lease| names.iter().any(|name| **name == lease.node))
        };
        // Slurm's name for the default class is `normal`.
        let normal = (job.qos == row.config.default_class).then_some("normal");
        (self.users.is_empty() || self.users.contains(&job.user))
            && self.args.admits("name", [&*job.name])
            && self.args.admits("partition", job.partition.split(','))
            && self.args.admits("account", job.account.as_deref())
            && self.args.admits("qos", [&*job.qos].into_iter().chain(normal))
            && self.args.admits("reservation", [&*row.slurm().reservation])
            && self.nodes.as_ref().is_none_or(on_nodes)
    }
}

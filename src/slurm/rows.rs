//! Jobs as Slurm's listings have them: a row for each job or task, and one for an array's waiting tasks.

use nix::unistd::{Uid, User};

use super::getopt::ParsedArgs;
use super::{Outcome, Quit};
use crate::model::{ArraySpec, Cores, Gpus, JobRef, Millis, TaskSet, compress_hosts, quoted};
use crate::rpc::Client;
use crate::rpc::proto::{Job, JobState, ListJobsRequest, Resources};

/// Each state, and its short form. We never show those after the ninth.
const STATES: [(&str, &str); 15] = [
    ("PENDING", "PD"),
    ("RUNNING", "R"),
    ("COMPLETING", "CG"),
    ("COMPLETED", "CD"),
    ("FAILED", "F"),
    ("CANCELLED", "CA"),
    ("TIMEOUT", "TO"),
    ("NODE_FAIL", "NF"),
    ("OUT_OF_MEMORY", "OOM"),
    ("SUSPENDED", "S"),
    ("CONFIGURING", "CF"),
    ("PREEMPTED", "PR"),
    ("REQUEUED", "RQ"),
    ("DEADLINE", "DL"),
    ("BOOT_FAIL", "BF"),
];

/// One line of `squeue` or `sacct`, which stands for a job, an array task, or all the tasks of an
/// array that have not started.
#[derive(Clone)]
pub struct JobRow {
    pub job: Job,
    /// The job's own id, or its array's.
    pub id: JobRef,
    /// The waiting or dropped tasks that it stands for, and their array's throttle.
    pub tasks: Option<(TaskSet, Option<u32>)>,
    /// As in Slurm, an array's last task goes by the array's number.
    pub number: u64,
    pub now: i64,
}

pub async fn tasks_of(client: &mut Client, array: &Job) -> Outcome<Vec<Job>> {
    let which = ListJobsRequest { all: true, array: array.number, ..Default::default() };
    Ok(client.some_jobs(which).await?.jobs.into_iter().filter(|job| job.array.is_none()).collect())
}

fn task_set(text: &str) -> TaskSet {
    text.parse::<ArraySpec>().map(|spec| spec.tasks).unwrap_or_default()
}

/// Reads `12`, `12_3` and `12_[3-5,7]`, with commas between.
pub fn read_ids<'a>(lists: impl IntoIterator<Item = &'a str>) -> Outcome<Vec<JobRef>> {
    let mut ids = Vec::new();
    for list in lists {
        let mut inside = false;
        let ends = |letter| {
            inside = letter == '[' || (inside && letter != ']');
            letter == ',' && !inside
        };
        for text in list.split(ends).filter(|text| !text.is_empty()) {
            let invalid = |_| {
                Quit::error(format!(
                    "Invalid job id {}: use a form such as 12 or 12_3; steps have no ids here",
                    quoted(text)
                ))
            };
            match text.split_once("_[") {
                Some((array, tasks)) => {
                    let (array, spec): (JobRef, ArraySpec) =
                        (array.parse().map_err(invalid)?, tasks.parse().map_err(invalid)?);
                    ids.extend(spec.tasks.iter().map(|task| JobRef { task: Some(task), ..array }));
                }
                None => ids.push(text.parse().map_err(invalid)?),
            }
        }
    }
    Ok(ids)
}

pub fn ids_of(args: &ParsedArgs) -> Outcome<Vec<JobRef>> {
    read_ids(args.0.iter().filter(|option| option.0 == "jobs").map(|option| &*option.1))
}

/// The rows of `ids`, or else of every job that has not ended or did so `since`. In order of id.
pub async fn fetch(
    client: &mut Client,
    ids: &[JobRef],
    since: Option<i64>,
) -> Outcome<Vec<JobRow>> {
    let (mut jobs, mut now) = (Vec::new(), 0);
    for &id in ids {
        let Some(reply) = client.find(id).await? else { continue };
        let (job, clock) = (reply.job.unwrap_or_default(), reply.clock.unwrap_or_default());
        if job.array.is_some() {
            jobs.extend(tasks_of(client, &job).await?);
        }
        now = clock.now_ms;
        jobs.push(job);
    }
    if ids.is_empty() {
        let page = client
            .some_jobs(ListJobsRequest {
                all: since.is_some(),
                ended_since_ms: since,
                ..Default::default()
            })
            .await?;
        (jobs, now) = (page.jobs, page.clock.unwrap_or_default().now_ms);
    }
    let last_task =
        |job: &Job| Some(format!("{}_{}", job.id, task_set(&job.array.as_ref()?.all).max()?));
    let last_tasks: std::collections::BTreeSet<_> = jobs.iter().filter_map(last_task).collect();
    let mut rows = Vec::new();
    for mut job in jobs {
        let id: JobRef = job.id.parse()?;
        let number = job.number.filter(|_| !last_tasks.contains(&job.id)).unwrap_or(id.id.0);
        let Some(array) = job.array.take() else {
            rows.push(JobRow { job, id, tasks: None, number, now });
            continue;
        };
        for (tasks, state) in
            [(&array.pending, JobState::Pending), (&array.dropped, JobState::Cancelled)]
        {
            let finished_ms = job.finished_ms.filter(|_| state == JobState::Cancelled);
            let job = Job { state: state.into(), started_ms: None, finished_ms, ..job.clone() };
            rows.extend((!tasks.is_empty()).then(|| JobRow {
                job,
                id,
                tasks: Some((task_set(tasks), array.throttle)),
                number,
                now,
            }));
        }
    }
    let order = |row: &JobRow| (row.id.id, row.id.task.is_none(), row.id.task, row.job.state);
    rows.sort_by_key(order);
    rows.dedup_by_key(|row| order(row));
    Ok(rows)
}

/// The long names of the states in an option's list. Empty if it has none, and all for `all`.
pub fn read_states(args: &ParsedArgs, option: &str) -> Outcome<Vec<&'static str>> {
    let mut states = Vec::new();
    for text in args.list(option) {
        let is = |name: &str| name.eq_ignore_ascii_case(text);
        let named: Vec<_> = STATES
            .iter()
            .filter(|state| is("all") || is(state.0) || is(state.1))
            .map(|state| state.0)
            .collect();
        if named.is_empty() {
            let known = STATES.map(|state| state.0).join(",");
            return Err(Quit::error(format!(
                "Invalid job state specified: {}; use {known} or all",
                quoted(text)
            )));
        }
        states.extend(named);
    }
    Ok(states)
}

/// A name that this machine does not know may still own jobs, but is more likely mistyped.
pub fn warn_of_unknown_users(args: &ParsedArgs) {
    for name in args.list("user").into_iter().filter(|name| user(name).is_none()) {
        super::warn(format_args!("this machine has no user {}", quoted(name)));
    }
}

pub fn user(name: &str) -> Option<User> {
    name.parse()
        .map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)))
        .ok()?
}

impl JobRow {
    /// Whether it passes the filters that `squeue`, `sacct` and `scancel` have in common.
    pub fn is_chosen(&self, args: &ParsedArgs, me: &str) -> bool {
        let (job, users) = (&self.job, args.list("user"));
        let is_owner = |name: &&str| {
            *name == job.user
                || (name.parse::<u32>().is_ok()
                    && user(name).is_some_and(|user| user.name == job.user))
        };
        let on_nodes = |list| {
            crate::model::list_of_hosts(list).is_ok_and(|names| {
                job.leases.iter().any(|lease| names.contains(&lease.node[..].into()))
            })
        };
        (users.is_empty() || users.iter().any(is_owner))
            && (!args.has("me") || job.user == me)
            && args.admits("name", [&*job.name])
            && args.admits("partition", job.partition.split(','))
            && args.admits("account", job.account.as_deref())
            && args.admits("qos", [&*job.qos])
            && args.last("nodelist").is_none_or(on_nodes)
    }

    /// A row for each task that it stands for.
    pub fn unfolded(self) -> Vec<Self> {
        let Some((tasks, _)) = &self.tasks else { return vec![self] };
        let like = Self { tasks: None, ..self.clone() };
        tasks
            .iter()
            .map(|task| Self { id: JobRef { task: Some(task), ..self.id }, ..like.clone() })
            .collect()
    }

    /// `3`, or `3-9,11%2`.
    pub fn task_text(&self) -> Option<String> {
        let Some((tasks, throttle)) = &self.tasks else {
            return self.id.task.map(|task| task.to_string());
        };
        let tasks: Vec<_> = tasks.iter().collect();
        let range = |run: &[u32]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        let ranges: Vec<_> = tasks.chunk_by(|a, b| a + 1 == *b).map(range).collect();
        Some(ranges.join(",") + &throttle.map(|most| format!("%{most}")).unwrap_or_default())
    }

    pub fn id_text(&self) -> String {
        match self.tasks.as_ref().and_then(|_| self.task_text()) {
            Some(tasks) => format!("{}_[{tasks}]", self.id),
            None => self.id.to_string(),
        }
    }

    pub fn state(&self) -> &'static str {
        if self.job.stopping { "COMPLETING" } else { self.job.state_name() }
    }

    pub fn short_state(&self) -> &'static str {
        STATES.iter().find(|state| state.0 == self.state()).map_or("PD", |state| state.1)
    }

    pub fn reason(&self) -> &str {
        let job = &self.job;
        match job.state() {
            JobState::Pending => job.slurm_reason.as_deref().unwrap_or("None"),
            JobState::Failed if job.exit_code.or(job.signal).is_some() => "NonZeroExitCode",
            JobState::Failed => "JobLaunchFailure",
            JobState::Timeout => "TimeLimit",
            JobState::OutOfMemory => "OutOfMemory",
            JobState::NodeFail => "NodeDown",
            JobState::Cancelled if job.reason().starts_with("its dependency") => {
                "DependencyNeverSatisfied"
            }
            _ => "None",
        }
    }

    pub fn asked(&self) -> Resources {
        self.job.resources.clone().unwrap_or_default()
    }

    pub fn nodes(&self) -> u64 {
        self.asked().nodes.into()
    }

    pub fn node_list(&self) -> String {
        compress_hosts(self.job.leases.iter().map(|lease| &*lease.node))
    }

    pub fn held_cpus(&self) -> u64 {
        self.job.leases.iter().map(|lease| lease.millicores.div_ceil(Cores::ONE.0)).sum()
    }

    pub fn asked_cpus(&self) -> u64 {
        self.asked()
            .millicores
            .map_or(self.asked().tasks_per_node.into(), |each| each.div_ceil(Cores::ONE.0))
            * self.nodes()
    }

    pub fn cpus(&self) -> u64 {
        if self.job.leases.is_empty() { self.asked_cpus() } else { self.held_cpus() }
    }

    /// For each node, in MiB.
    pub fn memory(&self) -> u64 {
        let held =
            self.job.leases.first().map(|lease| lease.local_memory_mib + lease.pool_memory_mib);
        self.asked().memory_mib.or(held).unwrap_or(0)
    }

    pub fn elapsed(&self) -> Millis {
        Millis(
            self.job.started_ms.map_or(0, |start| self.job.finished_ms.unwrap_or(self.now) - start),
        )
    }

    pub fn limit(&self) -> Option<i64> {
        self.job.attempt_limit_ms.or(self.job.time_limit_ms)
    }

    /// When it ended, or reaches its limit.
    pub fn end(&self) -> Option<i64> {
        self.job.finished_ms.or(self
            .job
            .started_ms
            .zip(self.limit())
            .map(|(start, limit)| start + limit))
    }

    pub fn exit_code(&self) -> String {
        let never_ran = self.job.state() == JobState::Failed && self.job.signal.is_none();
        format!(
            "{}:{}",
            self.job.exit_code.unwrap_or(never_ran.into()),
            self.job.signal.unwrap_or(0)
        )
    }

    /// Its trackable resources: those that it holds, or else those that it asks for.
    pub fn tres(&self, held: bool) -> String {
        let (asked, nodes) = (self.asked(), self.nodes());
        let cpus = if held { self.held_cpus() } else { self.asked_cpus() };
        let card = self
            .job
            .leases
            .first()
            .and_then(|lease| lease.gpus.first())
            .map(|share| share.r#type.clone());
        let gpus = Gpus(asked.gpu_thousandths).cards() * nodes;
        let typed =
            if held { card } else { asked.gpu_type }.map(|kind| format!("gres/gpu:{kind}={gpus},"));
        let gres = if gpus > 0 {
            format!("{}gres/gpu={gpus},", typed.unwrap_or_default())
        } else {
            String::new()
        };
        let memory = super::values::memory(self.memory() * nodes);
        if cpus == 0 {
            String::new()
        } else {
            format!("billing={cpus},cpu={cpus},{gres}mem={memory},node={nodes}")
        }
    }
}

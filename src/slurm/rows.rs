//! Jobs as Slurm's listings have them: a row for each job or task, and one for an array's waiting tasks.

use nix::unistd::{Uid, User};

use super::getopt::ParsedArgs;
use super::{Outcome, Quit};
use crate::model::{ArraySpec, Cores, Gpus, JobRef, Millis, TaskSet, compress_hosts, quoted};
use crate::rpc::Client;
use crate::rpc::proto::{Job, JobState, ListJobsRequest, Resources};

/// Slurm's job states, with their short forms. No job here is ever in those from SUSPENDED on, but
/// a filter may name them.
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
    /// This is set if the row stands for an array's waiting or dropped tasks.
    pub tasks: Option<UnstartedTasks>,
    /// As in Slurm, an array's last task goes by the array's number.
    pub number: u64,
    pub now: i64,
}

/// The tasks of an array that share a row because they have not started.
#[derive(Clone)]
pub struct UnstartedTasks {
    indexes: TaskSet,
    /// The most tasks of the array that may run at once.
    pub throttle: Option<u32>,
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
                    let array: JobRef = array.parse().map_err(invalid)?;
                    let spec: ArraySpec = tasks.parse().map_err(invalid)?;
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

/// Fetches the rows of `ids`, in order of id. With no ids, it fetches every job that has not ended,
/// and those that have ended after `since`.
pub async fn fetch(
    client: &mut Client,
    ids: &[JobRef],
    since: Option<i64>,
) -> Outcome<Vec<JobRow>> {
    let mut jobs = Vec::new();
    let mut now = 0;
    for &id in ids {
        let Some(reply) = client.find(id).await? else { continue };
        let job = reply.job.unwrap_or_default();
        let clock = reply.clock.unwrap_or_default();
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
        jobs = page.jobs;
        now = page.clock.unwrap_or_default().now_ms;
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
            if !tasks.is_empty() {
                let tasks = UnstartedTasks { indexes: task_set(tasks), throttle: array.throttle };
                rows.push(JobRow { job, id, tasks: Some(tasks), number, now });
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
        let named: Vec<_> = STATES
            .iter()
            .filter(|(long, short)| is("all") || is(long) || is(short))
            .map(|&(long, _)| long)
            .collect();
        if named.is_empty() {
            let known = STATES.map(|(long, _)| long).join(",");
            return Err(Quit::error(format!(
                "Invalid job state specified: {}; use {known} or all",
                quoted(text)
            )));
        }
        states.extend(named);
    }
    Ok(states)
}

/// Warns of each `--user` that this machine does not know. Such a name may still own jobs, but is
/// more likely mistyped.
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
        let job = &self.job;
        let users = args.list("user");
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

    /// Splits a row that stands for several tasks into a row for each.
    pub fn unfolded(self) -> Vec<Self> {
        let Some(UnstartedTasks { indexes: tasks, .. }) = &self.tasks else { return vec![self] };
        let like = Self { tasks: None, ..self.clone() };
        tasks
            .iter()
            .map(|task| Self { id: JobRef { task: Some(task), ..self.id }, ..like.clone() })
            .collect()
    }

    /// Formats the row's array tasks, as in `3` or `3-9,11%2`.
    pub fn task_text(&self) -> Option<String> {
        let Some(UnstartedTasks { indexes, throttle }) = &self.tasks else {
            return self.id.task.map(|task| task.to_string());
        };
        let tasks: Vec<_> = indexes.iter().collect();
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
        STATES.iter().find(|(long, _)| *long == self.state()).map_or("PD", |(_, short)| short)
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

    /// Returns the memory on each node, in MiB.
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

    /// Returns when the job ended, or else when it will reach its limit.
    pub fn end(&self) -> Option<i64> {
        let at_limit = self.job.started_ms.zip(self.limit()).map(|(start, limit)| start + limit);
        self.job.finished_ms.or(at_limit)
    }

    pub fn exit_code(&self) -> String {
        let never_ran = self.job.state() == JobState::Failed && self.job.signal.is_none();
        format!(
            "{}:{}",
            self.job.exit_code.unwrap_or(never_ran.into()),
            self.job.signal.unwrap_or(0)
        )
    }

    /// Formats the trackable resources (TRES) that the job holds if `held`, and otherwise those
    /// that it asks for.
    pub fn tres(&self, held: bool) -> String {
        let asked = self.asked();
        let nodes = self.nodes();
        let cpus = if held { self.held_cpus() } else { self.asked_cpus() };
        let card = self
            .job
            .leases
            .first()
            .and_then(|lease| lease.gpus.first())
            .map(|share| share.r#type.clone());
        let gpus = Gpus(asked.gpu_thousandths).cards() * nodes;
        let gpu_type = if held { card } else { asked.gpu_type };
        let typed = gpu_type.map(|kind| format!("gres/gpu:{kind}={gpus},"));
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

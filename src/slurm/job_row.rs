//! A job in Slurm's terms, as its listings show it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;
use std::sync::LazyLock;

use nix::unistd::{Group, Uid, User};

use super::tres::{Tres, memory_of, whole_cpus};
use super::{Outcome, values, variable};
use crate::model::{Gpus, JobId, JobRef, Millis, TaskSet, compress_hosts, format_ranges};
use crate::rpc::proto::{Config, Files, Job, JobState, Resources, SlurmJob};

/// Slurm's job states, with their short forms. No job here is ever in those from CONFIGURING on, but a
/// filter may name them.
pub const STATES: [(&str, &str); 24] = [
    ("PENDING", "PD"),
    ("RUNNING", "R"),
    ("SUSPENDED", "S"),
    ("COMPLETING", "CG"),
    ("COMPLETED", "CD"),
    ("FAILED", "F"),
    ("CANCELLED", "CA"),
    ("TIMEOUT", "TO"),
    ("NODE_FAIL", "NF"),
    ("OUT_OF_MEMORY", "OOM"),
    ("PREEMPTED", "PR"),
    ("REQUEUED", "RQ"),
    ("DEADLINE", "DL"),
    ("CONFIGURING", "CF"),
    ("BOOT_FAIL", "BF"),
    ("RESV_DEL_HOLD", "RD"),
    ("REQUEUE_FED", "RF"),
    ("REQUEUE_HOLD", "RH"),
    ("RESIZING", "RS"),
    ("REVOKED", "RV"),
    ("SIGNALING", "SI"),
    ("SPECIAL_EXIT", "SE"),
    ("STAGE_OUT", "SO"),
    ("STOPPED", "ST"),
];

/// Our policies put jobs in an order, and give them no number. So a priority is this, less the job's place.
const TOP_PRIORITY: u32 = 1_000_000;

/// One line of `squeue` or `sacct`, which stands for a job, an array task, or all the tasks of an array that
/// have not started.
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
    pub config: Rc<Config>,
    /// Of the step that ended worst, once the steps have been fetched.
    pub derived_exit: ExitCode,
    /// The row stands for an earlier attempt, which was stopped in order to be requeued or moved.
    pub was_requeued: bool,
}

/// The tasks of an array that share a row because they have not started.
#[derive(Clone)]
pub struct UnstartedTasks {
    pub indexes: TaskSet,
    /// The most tasks of the array that may run at once.
    pub throttle: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExitCode {
    pub code: i32,
    pub signal: i32,
}

impl ExitCode {
    /// As `wait` gives it.
    pub fn raw(self) -> i32 {
        self.code << 8 | self.signal
    }
}

impl fmt::Display for ExitCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.code, self.signal)
    }
}

/// What this machine's user database says of a user.
pub struct UserEntry {
    pub name: String,
    pub full_name: String,
    pub uid: u32,
    pub gid: u32,
    pub group: String,
}

/// Finds a user by name or by number. Answers are kept, since the database may be on the network.
pub fn user_entry(name: &str) -> Option<Rc<UserEntry>> {
    thread_local! {
        static KNOWN: RefCell<HashMap<String, Option<Rc<UserEntry>>>> = RefCell::default();
    }
    let look_up = || {
        let user = name
            .parse()
            .map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)))
            .ok()??;
        let group = Group::from_gid(user.gid)
            .ok()
            .flatten()
            .map_or(user.gid.to_string(), |group| group.name);
        let full_name = user.gecos.to_string_lossy().split(',').next()?.into();
        Some(Rc::new(UserEntry {
            full_name,
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            group,
            name: user.name,
        }))
    };
    KNOWN.with_borrow_mut(|known| known.entry(name.into()).or_insert_with(look_up).clone())
}

impl JobRow {
    pub fn empty() -> Self {
        Self {
            job: Job::default(),
            id: JobId::FIRST.into(),
            tasks: None,
            number: 0,
            now: 0,
            config: Rc::default(),
            derived_exit: ExitCode::default(),
            was_requeued: false,
        }
    }

    pub fn asked(&self) -> &Resources {
        static NONE: LazyLock<Resources> = LazyLock::new(Resources::default);
        self.job.resources.as_ref().unwrap_or(&NONE)
    }

    /// Empty for a job that did not come through Slurm's commands.
    pub fn slurm(&self) -> &SlurmJob {
        static NONE: LazyLock<SlurmJob> = LazyLock::new(SlurmJob::default);
        self.job.slurm.as_ref().unwrap_or(&NONE)
    }

    /// Empty for another user's job.
    pub fn files(&self) -> &Files {
        static NONE: LazyLock<Files> = LazyLock::new(Files::default);
        self.job.files.as_ref().unwrap_or(&NONE)
    }

    /// An option's value, as it was given.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.slurm().options.get(name).map(String::as_str)
    }

    /// Something of its user's entry, or `absent` if this machine does not know them.
    pub fn of_user(&self, absent: &str, value: fn(&UserEntry) -> String) -> String {
        user_entry(&self.job.user).map_or(absent.into(), |entry| value(&entry))
    }

    /// Calls `visit` with the row, or with one for each task if it stands for several.
    pub fn for_each_task(mut self, mut visit: impl FnMut(&Self) -> Outcome) -> Outcome {
        let Some(UnstartedTasks { indexes, .. }) = self.tasks.take() else { return visit(&self) };
        for index in indexes {
            self.id.task = Some(index);
            visit(&self)?;
        }
        Ok(())
    }

    /// Formats the row's array tasks, as in `3` or `3-9,11%2`.
    pub fn task_text(&self) -> Option<String> {
        let Some(UnstartedTasks { indexes, throttle }) = &self.tasks else {
            return self.id.task.map(|task| task.to_string());
        };
        let mut text = format_ranges(indexes);
        let room = variable("SLURM_BITSTR_LEN").and_then(|room| room.parse::<usize>().ok());
        if let Some(room) = room.filter(|&room| room > 0 && text.len() + 3 > room) {
            text.truncate(room.saturating_sub(4));
            text += "...";
        }
        Some(text + &throttle.map(|most| format!("%{most}")).unwrap_or_default())
    }

    pub fn id_text(&self) -> String {
        match self.tasks.as_ref().and_then(|_| self.task_text()) {
            Some(tasks) => format!("{}_[{tasks}]", self.id),
            None => self.id.to_string(),
        }
    }

    /// The state in which accounting has it, which is never COMPLETING.
    pub fn recorded_state(&self) -> &'static str {
        if self.was_requeued {
            "REQUEUED"
        } else if self.job.suspended_since_ms.is_some() {
            "SUSPENDED"
        } else if self.was_cancelled_for("its deadline") {
            "DEADLINE"
        } else {
            self.job.state_name()
        }
    }

    pub fn state(&self) -> &'static str {
        if self.job.stopping { "COMPLETING" } else { self.recorded_state() }
    }

    pub fn short_state(&self) -> &'static str {
        STATES.iter().find(|(long, _)| *long == self.state()).map_or("PD", |(_, short)| short)
    }

    /// History keeps only the words of a reason.
    fn was_cancelled_for(&self, words: &str) -> bool {
        self.job.state() == JobState::Cancelled && self.job.reason().starts_with(words)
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
            _ if self.was_cancelled_for("its dependency") => "DependencyNeverSatisfied",
            _ if self.was_cancelled_for("its deadline") => "DeadLine",
            _ => "None",
        }
    }

    /// Zero for a job that is held, and 1 for any other that has no place in the queue yet.
    pub fn priority(&self) -> u32 {
        match self.job.queue_position {
            Some(place) if self.job.state() == JobState::Pending => {
                TOP_PRIORITY.saturating_sub(place)
            }
            _ if self.job.started_ms.is_some() => TOP_PRIORITY,
            _ => u32::from(!self.reason().starts_with("JobHeld") && !self.job.has_ended()),
        }
    }

    pub fn priority_as_fraction(&self) -> String {
        format!("{:16.14}", f64::from(self.priority()) / f64::from(u32::MAX))
    }

    /// What it still waits for, as in `afterok:3(unfulfilled)`.
    pub fn dependency(&self) -> String {
        let waits = self.job.state() == JobState::Pending && self.job.eligible_ms.is_none();
        let conditions = self.job.dependency.as_deref().filter(|_| waits).unwrap_or_default();
        let unfulfilled = |condition: &str| {
            let bare = condition.trim_end_matches([',', '?']);
            format!("{bare}(unfulfilled){}", &condition[bare.len()..])
        };
        conditions.split_inclusive([',', '?']).map(unfulfilled).collect()
    }

    pub fn nodes(&self) -> u64 {
        self.asked().nodes.into()
    }

    pub fn node_list(&self) -> String {
        compress_hosts(self.job.leases.iter().map(|lease| &*lease.node))
    }

    pub fn batch_host(&self) -> Option<&str> {
        self.job.leases.first().map(|lease| &*lease.node)
    }

    pub fn required_nodes(&self) -> String {
        compress_hosts(self.asked().only_nodes.iter().map(String::as_str))
    }

    pub fn excluded_nodes(&self) -> String {
        compress_hosts(self.asked().excluded_nodes.iter().map(String::as_str))
    }

    pub fn task_count(&self) -> u64 {
        match self.slurm().tasks {
            0 => u64::from(self.asked().tasks_per_node) * self.nodes(),
            tasks => tasks.into(),
        }
    }

    pub fn cpus_per_task(&self) -> u32 {
        self.slurm().cpus_per_task.unwrap_or(1)
    }

    /// Zero unless it was asked for.
    pub fn tasks_per_node(&self) -> u32 {
        self.option("ntasks-per-node").and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    /// Slurm's least number of CPUs on a node, which is enough for the tasks that must share one.
    pub fn least_cpus(&self) -> u64 {
        u64::from(self.cpus_per_task()) * u64::from(self.tasks_per_node().max(1))
    }

    pub fn held_cpus(&self) -> u64 {
        self.job.leases.iter().map(|lease| whole_cpus(lease.millicores)).sum()
    }

    pub fn asked_cpus(&self) -> u64 {
        self.asked().millicores.map_or(self.asked().tasks_per_node.into(), whole_cpus)
            * self.nodes()
    }

    pub fn cpus(&self) -> u64 {
        if self.job.leases.is_empty() { self.asked_cpus() } else { self.held_cpus() }
    }

    /// Present, in MiB, if its memory goes by its CPUs.
    pub fn memory_per_cpu(&self) -> Option<u64> {
        let by_default = self.asked().memory_mib.is_none() && !self.asked().all_memory;
        self.slurm()
            .memory_per_cpu_mib
            .or(self.config.default_memory_per_cpu_mib.filter(|_| by_default))
    }

    /// In MiB. It is zero for a job that has not started, if it depends on the node.
    pub fn memory_per_node(&self) -> u64 {
        let held = self.job.leases.first().map(memory_of);
        let by_cpus =
            self.memory_per_cpu().map(|each| each * self.asked_cpus() / self.nodes().max(1));
        self.asked().memory_mib.or(held).or(by_cpus).unwrap_or(0)
    }

    /// In MiB, for each CPU or else for each node.
    pub fn least_memory(&self) -> u64 {
        self.memory_per_cpu().unwrap_or(self.memory_per_node())
    }

    pub fn oversubscribe(&self) -> &'static str {
        if self.asked().exclusive { "NO" } else { "OK" }
    }

    /// The GPUs that an option counts, as in `gres:gpu:a100:2`.
    pub fn gpus_by(&self, option: &str) -> Option<String> {
        self.option(option).map(|value| format!("gres:gpu:{value}"))
    }

    pub fn memory_per_gpu(&self) -> Option<String> {
        Some(format!(
            "gres:gpu:{}",
            values::size("mem-per-gpu", self.option("mem-per-gpu")?).ok()?.0
        ))
    }

    /// Its GPUs, unless an option counts those in another way, and its devices.
    pub fn gres_per_node(&self) -> Option<String> {
        let asked = self.asked();
        let mut items = Vec::new();
        if asked.gpu_thousandths > 0
            && self.option("gpus").or(self.option("gpus-per-task")).is_none()
        {
            let kind = asked.gpu_type.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
            items.push(format!("gres:gpu:{kind}{}", Gpus(asked.gpu_thousandths)));
        }
        items.extend(asked.devices.iter().map(|(name, count)| format!("gres:{name}:{count}")));
        (!items.is_empty()).then(|| items.join(","))
    }

    pub fn asked_tres(&self) -> Tres {
        let cpus = self.asked_cpus();
        let nodes = self.nodes();
        let mut tres = Tres {
            cpus,
            memory_mib: self.memory_per_node() * nodes,
            nodes,
            billing: cpus,
            ..Tres::default()
        };
        tres.add_gpus(
            self.asked().gpu_type.as_deref(),
            Gpus(self.asked().gpu_thousandths).cards() * nodes,
        );
        tres
    }

    pub fn held_tres(&self) -> Tres {
        Tres::of_leases(&self.job.leases)
    }

    /// What it holds, or else what it asks for.
    pub fn tres(&self) -> Tres {
        if self.job.leases.is_empty() { self.asked_tres() } else { self.held_tres() }
    }

    /// Without the time for which it was suspended.
    pub fn elapsed(&self) -> Millis {
        let until = self.job.finished_ms.unwrap_or(self.now);
        Millis(self.job.started_ms.map_or(0, |start| until - start - self.job.suspended_ms).max(0))
    }

    pub fn limit(&self) -> Option<i64> {
        let of_attempt = self.job.attempt_limit_ms.map(|limit| limit - self.job.suspended_ms);
        of_attempt.or(self.job.time_limit_ms)
    }

    pub fn time_left(&self) -> Option<i64> {
        self.limit().map(|limit| limit - self.elapsed().0 / 1000 * 1000)
    }

    /// When it became eligible, or will.
    pub fn eligible(&self) -> Option<i64> {
        self.job.eligible_ms.or(self.begin())
    }

    fn begin(&self) -> Option<i64> {
        self.job.begin_ms.filter(|&begin| begin > self.now && !self.job.has_ended())
    }

    /// When it started, or else when it is expected to. As in Slurm, one that never ran starts as it ends.
    pub fn start(&self) -> Option<i64> {
        let job = &self.job;
        job.started_ms
            .or(job.finished_ms)
            .or(job.expected_start_ms)
            .or(job.reserved_start_ms)
            .or(self.begin())
    }

    /// When it ended, or else when it will reach its limit.
    pub fn end(&self) -> Option<i64> {
        let at_limit = || Some(self.start()? + self.limit()? + self.job.suspended_ms);
        self.job.finished_ms.or_else(at_limit)
    }

    /// How long it waited for its start, or has so far, from when it was eligible.
    pub fn wait(&self) -> Millis {
        let until = self.job.started_ms.or(self.job.finished_ms).unwrap_or(self.now);
        Millis(self.job.eligible_ms.map_or(0, |eligible| until - eligible).max(0))
    }

    pub fn exit_code(&self) -> ExitCode {
        let never_ran = self.job.state() == JobState::Failed && self.job.signal.is_none();
        ExitCode {
            code: self.job.exit_code.unwrap_or(never_ran.into()),
            signal: self.job.signal.unwrap_or(0),
        }
    }
}

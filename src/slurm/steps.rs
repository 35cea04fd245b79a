//! Steps and earlier attempts, as the rows of Slurm's listings.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Outcome;
use super::ids::{StepName, Target};
use super::job_row::{ExitCode, JobRow};
use super::tres::{Tres, memory_of, whole_cpus};
use crate::agent::step::TaskUsage;
use crate::model::{AttemptId, Millis, compress_hosts};
use crate::rpc::Client;
use crate::rpc::proto::{
    Job, JobState, PastAttempt, Spread, Step, StepPart, StepResult, StepSpec, StepUsage, Used,
};

/// A step, or the script of a batch job.
pub struct StepRow {
    pub job: Rc<JobRow>,
    pub name: StepName,
    pub spec: StepSpec,
    state: JobState,
    pub started: i64,
    pub finished: Option<i64>,
    pub exit_code: ExitCode,
    pub usage: Option<StepUsage>,
    /// These two are known only to `sstat`.
    pub virtual_bytes: Option<Spread>,
    pub pids: Vec<i32>,
}

/// The steps and the earlier attempts of some jobs.
#[derive(Default)]
pub struct JobDetails {
    steps: BTreeMap<AttemptId, Vec<Step>>,
    /// By the job's number, oldest first.
    past_attempts: BTreeMap<u64, Vec<PastAttempt>>,
}

/// Absent if there are no tasks. Each value comes with its task's rank.
pub fn spread(values: impl Iterator<Item = (u32, u64)> + Clone) -> Option<Spread> {
    let (least_rank, least) = values.clone().min_by_key(|&(_, value)| value)?;
    let (most_rank, most) = values.clone().min_by_key(|&(_, value)| std::cmp::Reverse(value))?;
    Some(Spread { total: values.map(|(_, value)| value).sum(), least, least_rank, most, most_rank })
}

pub fn usage_over(tasks: &BTreeMap<u32, TaskUsage>) -> Option<StepUsage> {
    let of = |measure: fn(&TaskUsage) -> u64| {
        spread(tasks.iter().map(|(&rank, usage)| (rank, measure(usage))))
    };
    Some(StepUsage {
        cpu_ms: of(|usage| usage.cpu_ms),
        system_cpu_ms: of(|usage| usage.system_cpu_ms)?.total,
        resident_bytes: of(|usage| usage.resident_bytes),
        major_faults: of(|usage| usage.major_faults),
        read_bytes: of(|usage| usage.read_bytes),
        written_bytes: of(|usage| usage.written_bytes),
    })
}

/// What was used since `earlier`. A peak cannot be told apart, and stays the highest so far.
fn used_since(used: Option<Used>, earlier: Option<Used>) -> Option<Used> {
    let earlier = earlier.unwrap_or_default();
    used.map(|used| Used {
        cpu_ms: (used.cpu_ms - earlier.cpu_ms).max(0),
        system_cpu_ms: (used.system_cpu_ms - earlier.system_cpu_ms).max(0),
        gpu_ms: used.gpu_ms.map(|busy| busy - earlier.gpu_ms()),
        gpu_sampled_ms: used.gpu_sampled_ms.map(|time| time - earlier.gpu_sampled_ms()),
        ..used
    })
}

impl JobDetails {
    pub async fn fetch<'a>(
        client: &mut Client,
        rows: impl IntoIterator<Item = &'a JobRow>,
    ) -> Outcome<Self> {
        let have_run = rows.into_iter().filter(|row| row.job.attempt > 0 && row.tasks.is_none());
        let page =
            client.steps(&have_run.filter_map(|row| row.job.number).collect::<Vec<_>>()).await?;
        let mut details = Self::default();
        for step in page.steps {
            details.steps.entry(step.attempt.into()).or_default().push(step);
        }
        for attempt in page.past_attempts {
            details
                .past_attempts
                .entry(attempt.attempt.unwrap_or_default().job)
                .or_default()
                .push(attempt);
        }
        Ok(details)
    }

    /// A row for each of the job's attempts, with only what that attempt used. The last is the job as it is now.
    pub fn attempts_of(&self, row: JobRow) -> Vec<JobRow> {
        let mut rows = Vec::new();
        let mut used_before = None;
        for past in self.past_attempts.get(&row.job.number()).into_iter().flatten() {
            let job = Job {
                attempt: past.attempt.unwrap_or_default().number,
                state: past.state.unwrap_or(JobState::Cancelled.into()),
                eligible_ms: past.eligible_ms,
                started_ms: Some(past.started_ms),
                finished_ms: Some(past.finished_ms),
                exit_code: past.exit_code,
                signal: past.signal,
                leases: past.leases.clone(),
                used: used_since(past.used_so_far, used_before),
                reason: None,
                stopping: false,
                suspended_since_ms: None,
                suspended_ms: 0,
                ..row.job.clone()
            };
            used_before = past.used_so_far;
            rows.push(JobRow { job, was_requeued: past.state.is_none(), ..row.clone() });
        }
        rows.push(JobRow {
            job: Job { used: used_since(row.job.used, used_before), ..row.job },
            ..row
        });
        for row in &mut rows {
            row.derived_exit = self.derived_exit(row);
        }
        rows
    }

    pub fn derived_exit(&self, row: &JobRow) -> ExitCode {
        self.numbered_steps(row).iter().map(|step| exit_code(step.result)).max().unwrap_or_default()
    }

    fn numbered_steps(&self, row: &JobRow) -> &[Step] {
        let steps = self.steps.get(&row.job.attempt_id()).filter(|_| !row.job.leases.is_empty());
        steps.map_or(&[], Vec::as_slice)
    }

    /// The steps of the row's attempt, after its script if it has one.
    pub fn steps_of(&self, row: &Rc<JobRow>) -> Vec<StepRow> {
        let steps = self.numbered_steps(row);
        let numbered = steps.iter().map(|step| StepRow {
            job: row.clone(),
            name: StepName::Number(step.number),
            spec: step.spec.clone().unwrap_or_default(),
            state: step.state(),
            started: step.started_ms,
            finished: step.finished_ms,
            exit_code: exit_code(step.result),
            usage: step.result.and_then(|result| result.usage),
            virtual_bytes: None,
            pids: Vec::new(),
        });
        script_of(row, steps).into_iter().chain(numbered).collect()
    }
}

fn exit_code(result: Option<StepResult>) -> ExitCode {
    result
        .map(|result| ExitCode { code: result.exit_code, signal: result.signal })
        .unwrap_or_default()
}

/// The `batch` step. It has the CPU time that the other `steps` do not, and the whole job's peak of memory.
fn script_of(row: &Rc<JobRow>, steps: &[Step]) -> Option<StepRow> {
    let job = &row.job;
    let lease = job.leases.first().filter(|_| !job.interactive)?;
    let part = StepPart {
        node: lease.node.clone(),
        tasks: 1,
        cpus: whole_cpus(lease.millicores) as u32,
        gpus: lease.gpus.len() as u32,
    };
    let of_steps = |measure: fn(StepUsage) -> u64| {
        steps.iter().filter_map(|step| step.result?.usage).map(measure).sum::<u64>()
    };
    let alone = |value| spread([(0, value)].into_iter());
    let usage = job.used.map(|used| StepUsage {
        cpu_ms: alone(
            (used.cpu_ms as u64)
                .saturating_sub(of_steps(|usage| usage.cpu_ms.unwrap_or_default().total)),
        ),
        system_cpu_ms: (used.system_cpu_ms as u64)
            .saturating_sub(of_steps(|usage| usage.system_cpu_ms)),
        resident_bytes: alone(used.peak_memory_mib << 20),
        ..StepUsage::default()
    });
    // The state tells how the script itself ended, whatever caused that.
    let state = match (job.state(), job.exit_code, job.signal) {
        (JobState::OutOfMemory, ..) => JobState::OutOfMemory,
        (_, _, Some(_)) => JobState::Cancelled,
        (_, Some(0), _) => JobState::Completed,
        (_, Some(_), _) => JobState::Failed,
        (state, None, None) => state,
    };
    Some(StepRow {
        job: row.clone(),
        name: StepName::Batch,
        spec: StepSpec { name: "batch".into(), parts: vec![part], ..StepSpec::default() },
        state,
        started: job.started_ms?,
        finished: job.finished_ms,
        exit_code: row.exit_code(),
        usage,
        virtual_bytes: None,
        pids: Vec::new(),
    })
}

/// The running steps of the rows' jobs. With `targets`, it is only those that they name.
pub async fn running_steps(
    client: &mut Client,
    rows: Vec<JobRow>,
    targets: &[Target],
) -> Outcome<Vec<StepRow>> {
    let details = JobDetails::fetch(client, &rows).await?;
    let steps = rows.into_iter().flat_map(|row| details.steps_of(&row.into()));
    Ok(steps
        .filter(|step| step.finished.is_none() && is_named(&step.job, Some(step.name), targets))
        .collect())
}

/// Whether there are no `targets`, or one of them is the job itself or that step of it.
pub fn is_named(row: &JobRow, step: Option<StepName>, targets: &[Target]) -> bool {
    let is_of_job = |target: &&Target| {
        let is_its_array = target.job.id == row.id.id && target.job.task.is_none();
        target.job == row.id || is_its_array || Some(target.job.id.0) == row.job.number
    };
    targets.is_empty()
        || targets
            .iter()
            .filter(is_of_job)
            .any(|target| target.step.is_none() || target.step == step)
}

impl StepRow {
    pub fn id_text(&self) -> String {
        format!("{}.{}", self.job.id, self.name)
    }

    pub fn state(&self) -> &'static str {
        if self.state == JobState::Running && self.job.job.suspended_since_ms.is_some() {
            "SUSPENDED"
        } else {
            self.state.name()
        }
    }

    pub fn elapsed(&self) -> Millis {
        let whole = Millis(self.finished.unwrap_or(self.job.now) - self.started);
        // When it was suspended is not kept, but no step has run for longer than its job.
        whole.min(self.job.elapsed())
    }

    pub fn tasks(&self) -> u64 {
        self.spec.parts.iter().map(|part| u64::from(part.tasks)).sum()
    }

    pub fn cpus(&self) -> u64 {
        self.spec.parts.iter().map(|part| u64::from(part.cpus)).sum()
    }

    pub fn node_list(&self) -> String {
        compress_hosts(self.spec.parts.iter().map(|part| &*part.node))
    }

    pub fn node_of(&self, rank: u32) -> &str {
        let parts = &self.spec.parts;
        let mut ranks_so_far = 0;
        let part = if self.spec.cyclic {
            (rank as usize).checked_rem(parts.len()).map(|place| &parts[place])
        } else {
            parts.iter().find(|part| {
                ranks_so_far += u64::from(part.tasks);
                ranks_so_far > rank.into()
            })
        };
        part.map_or("", |part| &part.node)
    }

    pub fn is_batch(&self) -> bool {
        self.name == StepName::Batch
    }

    /// Slurm calls a layout cyclic if it has no more tasks than nodes.
    pub fn layout(&self) -> &'static str {
        if self.is_batch() {
            "Unknown"
        } else if self.spec.cyclic || self.tasks() <= self.spec.parts.len() as u64 {
            "Cyclic"
        } else {
            "Block"
        }
    }

    /// Its job's, if it has any of that.
    pub fn gres_per_node(&self) -> Option<String> {
        let has_gpus = !self.is_batch() && self.spec.parts.iter().any(|part| part.gpus > 0);
        self.job.gres_per_node().filter(|_| has_gpus)
    }

    /// Steps share their job's memory, so each has all of it on its nodes.
    pub fn tres(&self) -> Tres {
        let mut tres =
            Tres { cpus: self.cpus(), nodes: self.spec.parts.len() as u64, ..Tres::default() };
        for part in &self.spec.parts {
            let Some(lease) = self.job.job.leases.iter().find(|lease| lease.node == part.node)
            else {
                continue;
            };
            tres.memory_mib += memory_of(lease);
            tres.add_gpus(lease.gpus.first().map(|card| &*card.r#type), part.gpus.into());
        }
        tres
    }
}

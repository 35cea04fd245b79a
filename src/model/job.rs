//! A job's record.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::{
    Allocation, Array, Attempt, AttemptId, Dependency, JobId, JobOptions, JobRef, Label, Millis,
    Name, NodeId, Program, Request, ResourceUsage, SlowdownCurve, StopCause, TaskSet, Termination,
    Time, Trade, Verdict,
};

/// What was submitted. The tasks of an array share one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobSpec {
    pub name: Name,
    pub user: Name,
    /// As the job names it. `Settings::charged_account` is the one that it counts against.
    pub account: Option<Name>,
    /// If `account` is only a label, the account that its user belonged to at submission.
    pub own_account: Option<Name>,
    /// Absent for the default class.
    pub qos: Option<Label>,
    pub request: Arc<Request>,
    pub limit: Option<Millis>,
    /// What the scheduler plans with in place of the limit. Only a replay knows it.
    pub estimate: Option<Millis>,
    pub deadline: Option<Time>,
    pub not_before: Option<Time>,
    pub options: JobOptions,
    /// An administrator's. Higher goes first, and nearly every job has zero.
    pub priority: u32,
    /// Run it again if its node fails.
    pub requeue: bool,
    /// What pooled memory does to it, before the cluster's scale factor. Absent if nobody knows.
    pub slowdown: Option<Box<SlowdownCurve>>,
    /// Absent in a replay.
    pub program: Option<Arc<Program>>,
    /// Its program's arguments, each ending in a NUL, if they are short. Jobs that differ only in
    /// these share one program.
    pub arguments: Box<[u8]>,
}

impl JobSpec {
    /// Whether it may be moved to slower GPUs, or suspended, for a job that gains more from them.
    pub fn trades_for_speed(&self) -> bool {
        self.options.preemptible && !self.options.no_requeue && !self.request.speeds.is_empty()
    }

    /// Whether it has said that it goes on from where it was stopped.
    pub fn checkpoints(&self) -> bool {
        self.options.movable || self.trades_for_speed()
    }

    /// When it is cancelled if it is still waiting. Only Slurm's `--deadline` is as firm as that.
    pub fn latest_start(&self) -> Option<Time> {
        Some(self.deadline? - self.program.as_ref()?.slurm.as_ref()?.deadline_lead?)
    }

    /// Its limit, as the slowest type that it gives a speed for stretches it.
    pub fn longest_run(&self) -> Option<Millis> {
        self.limit.or(self.estimate).map(|limit| self.request.slowest_speed().time_for(limit))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    NodeFail,
    OutOfMemory,
    Preempted,
}

/// Which task of which array a job is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TaskOf {
    pub array: JobId,
    pub index: u32,
}

/// A job, an array, or a task that has left its array.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub submitted: Time,
    pub task: Option<TaskOf>,
    pub array: Option<Box<Array>>,
    pub dependency: Option<Box<Dependency>>,
    pub held: bool,
    /// Its owner may not release it.
    pub held_by_admin: bool,
    /// Since when nothing but the scheduler has kept it waiting.
    pub eligible: Option<Time>,
    /// Leases that are its own as soon as their last holders have gone.
    pub nominated: Option<Box<Allocation>>,
    /// Its leases were idle only because they were being kept for another job, which may take them back.
    pub fills_gap: bool,
    pub last_attempt: Option<Box<Attempt>>,
    pub attempts: u32,
    pub first_start: Option<Time>,
    /// Time run in attempts that have ended.
    pub elapsed: Millis,
    /// The work that earlier attempts did, if it goes on from there. It counts against the limit.
    pub limit_used: Millis,
    /// What is added to the limit of its attempt, for pages that were still on their way to local memory.
    pub limit_extension: Millis,
    pub moves: u32,
    /// Attempts that a node refused, and that therefore never ran.
    pub refusals: u32,
    /// Times that it has been run again after a node's failure.
    pub retries: u32,
    pub usage: Option<Box<ResourceUsage>>,
    /// The last trade that it took part in.
    pub trade: Option<Arc<Trade>>,
    pub termination: Option<Box<Termination>>,
}

impl Job {
    pub fn new(id: JobId, spec: Arc<JobSpec>, submitted: Time) -> Self {
        Self {
            id,
            spec,
            submitted,
            task: None,
            array: None,
            dependency: None,
            held: false,
            held_by_admin: false,
            eligible: None,
            nominated: None,
            fills_gap: false,
            last_attempt: None,
            attempts: 0,
            first_start: None,
            elapsed: Millis::ZERO,
            limit_used: Millis::ZERO,
            limit_extension: Millis::ZERO,
            moves: 0,
            refusals: 0,
            retries: 0,
            usage: None,
            trade: None,
            termination: None,
        }
    }

    /// One of this array's tasks, as it would be on getting a record of its own now.
    pub fn as_task(&self, index: u32, id: JobId) -> Self {
        Self { dependency: self.dependency.clone(), ..self.as_ready_task(index, id) }
    }

    /// The same for a task whose dependency is met. It leaves that with the array, since it may be large.
    pub fn as_ready_task(&self, index: u32, id: JobId) -> Self {
        Self {
            task: Some(TaskOf { array: self.id, index }),
            held: self.held,
            held_by_admin: self.held_by_admin,
            eligible: self.eligible,
            ..Self::new(id, self.spec.clone(), self.submitted)
        }
    }

    /// Present for a task that has no record of its own, and so bears its array's id.
    pub fn unsplit_task(&self) -> Option<TaskOf> {
        self.task.filter(|task| task.array == self.id)
    }

    /// Whether this is an array or one of an array's tasks.
    pub fn has_tasks(&self) -> bool {
        self.array.is_some() || self.task.is_some()
    }

    /// The tasks that this record waits for leases for. A plain job counts as task 0.
    pub fn waiting_tasks(&self) -> Cow<'_, TaskSet> {
        match &self.array {
            Some(array) => Cow::Borrowed(&array.pending),
            None => Cow::Owned(TaskSet::from([self.task.map_or(0, |task| task.index)])),
        }
    }

    /// What the dependency, if there is one, says of [`Self::waiting_tasks`].
    pub fn verdict(&self, now: Time) -> Verdict<'_> {
        match &self.dependency {
            Some(dependency) => dependency.verdict(self.waiting_tasks(), now),
            None => Verdict { met: self.waiting_tasks(), never: Cow::default() },
        }
    }

    /// Whether the job is held, or has asked not to begin yet.
    pub fn is_deferred(&self, now: Time) -> bool {
        self.held || self.spec.not_before.is_some_and(|time| time > now)
    }

    /// How users name it.
    pub fn reference(&self) -> JobRef {
        self.task.map_or(self.id.into(), |task| JobRef { id: task.array, task: Some(task.index) })
    }

    /// The attempt that holds leases now.
    pub fn running(&self) -> Option<&Attempt> {
        self.last_attempt.as_deref().filter(|attempt| attempt.ended.is_none())
    }

    /// The attempt that users are shown. A job that waits to run again does not show the one that is over.
    pub fn shown_attempt(&self) -> Option<&Attempt> {
        if self.termination.is_some() { self.last_attempt.as_deref() } else { self.running() }
    }

    /// Why the running attempt has been asked to stop, if it has.
    pub fn stop_cause(&self) -> Option<&StopCause> {
        self.running()?.stop.as_ref()
    }

    /// Adds what one more attempt used.
    pub fn add_usage(&mut self, usage: ResourceUsage) {
        let total = self.usage.as_deref().map_or(usage, |earlier| earlier.and(usage));
        self.usage = Some(Box::new(total));
    }

    /// The latest attempt.
    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.attempts }
    }

    /// It has a client attached, so it cannot be run again.
    pub fn is_interactive(&self) -> bool {
        self.spec.program.as_ref().is_some_and(|program| program.interactive)
    }

    /// Whether it goes back to the queue if it is preempted. If not, it ends.
    pub fn survives_preemption(&self) -> bool {
        !self.is_interactive() && !self.spec.options.no_requeue
    }

    /// How many times it has been run before its latest attempt.
    pub fn restarts(&self) -> u32 {
        self.attempts.saturating_sub(self.refusals).saturating_sub(1)
    }

    /// Whether its next attempt is taken to lose `move_cost` in going on from a checkpoint. Preempting a job
    /// that has not asked for it costs nothing, as in the TTCC paper.
    pub fn resumes(&self) -> bool {
        match self.last_attempt.as_ref().and_then(|attempt| attempt.stop.as_ref()) {
            Some(StopCause::Move) => true,
            Some(StopCause::Preempt) => self.spec.options.preemptible && self.spec.checkpoints(),
            _ => false,
        }
    }

    /// Where its script is running.
    pub fn head_node(&self) -> Option<NodeId> {
        Some(self.running()?.allocation.first()?.node)
    }

    pub fn is_suspended(&self) -> bool {
        self.running().is_some_and(|attempt| attempt.suspension.since.is_some())
    }

    /// The limit of the running attempt, stretched by its slowdown. There is none while it is suspended.
    pub fn attempt_limit(&self) -> Option<Millis> {
        let attempt = self.running().filter(|_| !self.is_suspended())?;
        Some(attempt.rate.time_for(self.remaining_of(self.spec.limit?)))
    }

    /// How long the scheduler expects the current or next attempt to take at speed 1, at most.
    pub fn estimate_left(&self) -> Option<Millis> {
        let whole = match (self.spec.estimate, self.spec.limit) {
            (Some(estimate), Some(limit)) => Some(estimate.min(limit)),
            (estimate, limit) => estimate.or(limit),
        };
        whole.map(|whole| self.remaining_of(whole))
    }

    fn remaining_of(&self, whole: Millis) -> Millis {
        (whole + self.limit_extension - self.limit_used).max(Millis::ZERO)
    }

    pub fn state(&self) -> JobState {
        match (&self.termination, &self.array) {
            (Some(termination), _) => termination.state,
            (None, Some(array)) if !array.started.is_empty() => JobState::Running,
            _ if self.running().is_some() => JobState::Running,
            _ => JobState::Pending,
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "PENDING",
            Self::Running => "RUNNING",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
            Self::Cancelled => "CANCELLED",
            Self::Timeout => "TIMEOUT",
            Self::NodeFail => "NODE_FAIL",
            Self::OutOfMemory => "OUT_OF_MEMORY",
            Self::Preempted => "PREEMPTED",
        })
    }
}

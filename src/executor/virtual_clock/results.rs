//! What became of each job of a trace.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Row;
use crate::engine::Counters;
use crate::model::{Attempt, Job, Millis, Name, NodeSpec, Settings, Termination, Time};
use crate::sched::PolicyKind;
use crate::stats::{
    AttemptEnd, EndedAttempt, Finished, Outcome, RecordedSummary, Report, Summary, Timeline,
};
use crate::trace::{Trace, TraceJob};

/// Rejections beyond this many distinct reasons are counted together.
const MAX_REASONS: usize = 8;

#[derive(Clone)]
pub struct Results {
    trace: Arc<Trace>,
    nodes: Arc<[NodeSpec]>,
    settings: Arc<Settings>,
    keep_leases: bool,
    /// By row.
    outcomes: Vec<Outcome>,
    attempts: Vec<EndedAttempt>,
    rejections: BTreeMap<String, u64>,
    timeline: Timeline,
    done: u64,
}

impl Results {
    /// With `keep_leases`, each outcome says where its job last ran, and every attempt is kept.
    pub fn new(
        trace: Arc<Trace>,
        nodes: Arc<[NodeSpec]>,
        settings: Arc<Settings>,
        keep_leases: bool,
    ) -> Self {
        Self {
            outcomes: vec![Outcome::Open; trace.jobs.len()],
            attempts: Vec::new(),
            rejections: BTreeMap::new(),
            timeline: Timeline::new(&trace, &nodes),
            done: 0,
            trace,
            nodes,
            settings,
            keep_leases,
        }
    }

    /// How many of the trace's jobs have ended or been rejected.
    pub fn done(&self) -> u64 {
        self.done
    }

    pub fn is_complete(&self) -> bool {
        self.done == self.trace.jobs.len() as u64
    }

    pub fn into_report(mut self, policy: PolicyKind, counters: Counters) -> Report {
        let summary =
            Summary::of(policy.name(), &self.trace, &self.outcomes, &self.nodes, counters);
        self.timeline.advance(Time::MAX);
        let summary = Summary {
            cpu_utilization: self.timeline.cpu_utilization(summary.makespan),
            fragmentation: self.timeline.fragmentation(),
            elasticity: self.timeline.elasticity(&self.trace, &self.outcomes),
            rejected_by_reason: self.rejections,
            recorded: RecordedSummary::of(&self.trace, &self.outcomes),
            ..summary
        };
        let node_names: Vec<Name> = self.nodes.iter().map(|node| node.name.clone()).collect();
        Report {
            summary,
            outcomes: self.outcomes,
            attempts: self.attempts,
            windows: self.timeline.windows,
            node_names,
        }
    }

    pub(super) fn trace(&self) -> &Arc<Trace> {
        &self.trace
    }

    pub(super) fn timeline_mut(&mut self) -> &mut Timeline {
        &mut self.timeline
    }

    pub(super) fn reject(&mut self, row: Row, reason: String) {
        let has_room = self.rejections.len() < MAX_REASONS || self.rejections.contains_key(&reason);
        let reason = if has_room { reason } else { "various other reasons".into() };
        *self.rejections.entry(reason).or_default() += 1;
        self.set_outcome(row, Outcome::Rejected);
    }

    pub(super) fn attempt_ended(
        &mut self,
        row: Row,
        attempt: &Attempt,
        finish: Time,
        end: AttemptEnd,
    ) {
        if self.keep_leases {
            let leases = attempt.allocation.clone();
            self.attempts.push(EndedAttempt {
                job: row.index(),
                start: attempt.started,
                finish,
                leases,
                end,
            });
        }
    }

    pub(super) fn finish(
        &mut self,
        row: Row,
        job: &Job,
        termination: &Termination,
        worked: Millis,
        pooled: bool,
    ) {
        let traced = &self.trace.jobs[row.index()];
        let kept_attempt = job.last_attempt.as_ref().filter(|_| self.keep_leases);
        let finished = Finished {
            pooled,
            state: termination.state,
            start: job.first_start,
            finish: termination.at,
            worked,
            utility: self.utility(job, traced, termination.at),
            leases: kept_attempt.map(|attempt| Box::new(attempt.allocation.clone())),
        };
        self.set_outcome(row, Outcome::Ended(finished));
    }

    /// In a served replay, a job that is requeued by hand ends more than once.
    fn set_outcome(&mut self, row: Row, outcome: Outcome) {
        let before = std::mem::replace(&mut self.outcomes[row.index()], outcome);
        if before == Outcome::Open {
            self.done += 1;
        }
    }

    /// The TTCC paper's utility. A job with no deadline gets the one that its class implies.
    fn utility(&self, job: &Job, traced: &TraceJob, finish: Time) -> f64 {
        let Some(attempt) = &job.last_attempt else { return 0.0 };
        let class = self.settings.class(self.settings.class_or_default(traced.qos.as_ref()));
        let eligible = traced.eligible.unwrap_or(traced.submit).max(traced.submit);
        let allowed = traced.limit.unwrap_or(traced.runtime).scaled(class.deadline_factor);
        let deadline = traced.deadline.unwrap_or(eligible + allowed);
        class.utility(finish - deadline, attempt.satisfaction)
    }
}

//! The metrics of a replay. `docs/traces.md` defines each.

mod pool;
mod timeline;
pub mod usage;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::engine::Counters;
use crate::model::{Allocation, Gpus, JobState, Millis, Name, NodeSpec, Time};
use crate::trace::{Trace, TraceJob};
pub use pool::{TailPooling, margin, mean};
pub use timeline::{Timeline, Window};

/// The result of replaying a trace under one policy.
pub struct Report {
    pub summary: Summary,
    /// In trace order.
    pub outcomes: Vec<Outcome>,
    /// In the order that they ended, if the replay was asked to keep leases.
    pub attempts: Vec<EndedAttempt>,
    pub windows: Vec<Window>,
    /// By node id.
    pub node_names: Vec<Name>,
}

/// The floor on a job's runtime in bounded slowdown, as in the TTCC authors' simulator.
const SLOWDOWN_FLOOR: Millis = Millis::secs(300);

/// What became of one job of a trace.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Outcome {
    /// It has not ended.
    #[default]
    Open,
    /// Refused at submission.
    Rejected,
    Ended(Finished),
}

/// Describes how a replayed job ran and ended.
#[derive(Debug, Clone, PartialEq)]
pub struct Finished {
    pub state: JobState,
    /// The first start. Absent for a job cancelled before it had one.
    pub start: Option<Time>,
    pub finish: Time,
    /// What its work would have taken on the GPUs that it had, with no pooled memory and no moves.
    pub worked: Millis,
    /// Whether it ever held pooled memory.
    pub pooled: bool,
    pub utility: f64,
    /// What its last attempt held, if the replay was asked to keep that.
    pub leases: Option<Box<Allocation>>,
}

/// One run of a replayed job, on one set of leases.
#[derive(Debug, Clone, PartialEq)]
pub struct EndedAttempt {
    /// The job's position in the trace.
    pub job: usize,
    pub start: Time,
    pub finish: Time,
    pub leases: Allocation,
    pub end: AttemptEnd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttemptEnd {
    Moved,
    Requeued,
    /// The job ended in this state, or was preempted.
    As(JobState),
}

/// How one policy did on one trace. Times are in seconds. Nothing in it varies from run to run.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The policy's name.
    pub policy: String,
    /// Jobs replayed.
    pub jobs: u64,
    /// Jobs that the cluster refused, as when they could never fit.
    pub rejected: u64,
    /// Rows of the trace that describe no job to replay.
    pub skipped: u64,
    /// Jobs that outran their limit.
    pub timed_out: u64,
    /// The fraction of GPU time used if the trace asks for GPUs, else of core time.
    pub utilization: f64,
    /// The mean of class weight × timeliness × satisfaction with the hardware.
    pub mean_utility: f64,
    /// The 95th percentile of bounded slowdown.
    pub bsld_p95: f64,
    /// The 99th percentile of bounded slowdown.
    pub bsld_p99: f64,
    /// From submission to first start.
    pub mean_wait: f64,
    /// The longest wait.
    pub max_wait: f64,
    /// From submission to finish.
    pub mean_completion: f64,
    /// Completion time less the runtime at full speed: waiting, slowdown and moves.
    pub mean_delay: f64,
    /// From the first submission to the last finish.
    pub makespan: f64,
    /// Trades in which jobs exchanged resources.
    pub cycles: u64,
    /// Trades that a free resource set off.
    pub chains: u64,
    /// Restarts of a running job on hardware that it prefers.
    pub moves: u64,
    /// Running jobs sent back to the queue.
    pub preemptions: u64,
    /// Jobs that held pooled memory.
    pub pooled_jobs: u64,
    /// Chains that handed local memory to a job on a pool.
    pub promotions: u64,
    /// Whether the trace was generated, and so says nothing of any real cluster.
    pub synthetic: bool,
    /// The fraction of core time that was leased.
    pub cpu_utilization: f64,
    /// The fraction of idle core time that came in short gaps.
    pub fragmentation: f64,
    /// Jain's fairness index over each job's runtime divided by its completion time.
    pub jain_index: f64,
    /// How little a burst of arrivals disturbs waits and utilization.
    pub elasticity: f64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) skipped_by_reason: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) rejected_by_reason: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) assumed: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) recorded: Option<RecordedSummary>,
}

/// What really happened to the jobs that were replayed, by the trace's own record.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RecordedSummary {
    pub jobs: u64,
    pub mean_wait: f64,
    pub max_wait: f64,
    pub mean_completion: f64,
    pub bsld_p95: f64,
    pub bsld_p99: f64,
    pub makespan: f64,
}

impl RecordedSummary {
    pub fn of(trace: &Trace, replayed: &[Outcome]) -> Option<Self> {
        if trace.jobs.iter().all(|job| job.started.is_none()) {
            return None;
        }
        let outcome = |(job, replayed): (&TraceJob, &Outcome)| match job.started {
            Some(start) if *replayed != Outcome::Rejected => Outcome::Ended(Finished {
                state: JobState::Completed,
                start: Some(start),
                finish: job.finished.unwrap_or(start + job.runtime),
                worked: job.runtime,
                pooled: false,
                utility: 0.0,
                leases: None,
            }),
            _ => Outcome::Open,
        };
        let outcomes: Vec<_> = trace.jobs.iter().zip(replayed).map(outcome).collect();
        let Summary {
            jobs,
            mean_wait,
            max_wait,
            mean_completion,
            bsld_p95,
            bsld_p99,
            makespan,
            ..
        } = Summary::of("", trace, &outcomes, &[], Counters::default());
        Some(Self { jobs, mean_wait, max_wait, mean_completion, bsld_p95, bsld_p99, makespan })
    }
}

impl Summary {
    pub(crate) fn of(
        policy: &str,
        trace: &Trace,
        outcomes: &[Outcome],
        nodes: &[NodeSpec],
        counters: Counters,
    ) -> Self {
        let Counters { cycles, chains, moves, preemptions, promotions, .. } = counters;
        let mut summary = Self {
            policy: policy.into(),
            skipped: trace.skipped_total(),
            cycles,
            chains,
            moves,
            preemptions,
            promotions,
            synthetic: trace.is_synthetic(),
            skipped_by_reason: trace.skipped.clone(),
            assumed: trace.assumed.clone(),
            ..Self::default()
        };
        // Jain's index needs the sum of the jobs' rates of service, and the sum of their squares.
        let mut served = 0.0;
        let mut squares = 0.0;
        let by_gpus = trace.jobs.iter().any(|job| job.request.gpus > Gpus::ZERO);
        let mut first = Time::MAX;
        let mut last = Time::MIN;
        let mut used = 0.0;
        let mut slowdowns = Vec::with_capacity(outcomes.len());
        for (job, outcome) in trace.jobs.iter().zip(outcomes) {
            summary.rejected += u64::from(*outcome == Outcome::Rejected);
            let Outcome::Ended(ended @ Finished { start: Some(start), .. }) = outcome else {
                continue;
            };
            let wait = (*start - job.submit).seconds();
            let completion = (ended.finish - job.submit).seconds();
            summary.jobs += 1;
            summary.timed_out += u64::from(ended.state == JobState::Timeout);
            summary.mean_utility += ended.utility;
            summary.mean_wait += wait;
            summary.max_wait = summary.max_wait.max(wait);
            summary.mean_completion += completion;
            summary.mean_delay += completion - ended.worked.seconds();
            summary.pooled_jobs += u64::from(ended.pooled);
            let rate = if completion > 0.0 { ended.worked.seconds() / completion } else { 1.0 };
            served += rate;
            squares += rate * rate;
            slowdowns.push(completion / ended.worked.max(SLOWDOWN_FLOOR).seconds());
            let each = if by_gpus {
                job.request.gpus.as_f64()
            } else {
                job.request.cores.unwrap_or_default().as_f64()
            };
            used += each * f64::from(job.request.nodes) * ended.worked.seconds();
            first = first.min(job.submit);
            last = last.max(ended.finish);
        }
        for total in [
            &mut summary.mean_utility,
            &mut summary.mean_wait,
            &mut summary.mean_completion,
            &mut summary.mean_delay,
        ] {
            *total /= summary.jobs.max(1) as f64;
        }
        summary.jain_index =
            if squares > 0.0 { served * served / (summary.jobs as f64 * squares) } else { 1.0 };
        summary.makespan = (last - first).max(Millis::ZERO).seconds();
        let size =
            |node: &NodeSpec| if by_gpus { node.gpus.len() as f64 } else { node.cores.as_f64() };
        let available = nodes.iter().map(size).sum::<f64>() * summary.makespan;
        summary.utilization = if available > 0.0 { used / available } else { 0.0 };
        summary.bsld_p95 = quantile(&mut slowdowns, 0.95);
        summary.bsld_p99 = quantile(&mut slowdowns, 0.99);
        summary
    }
}

/// Interpolates linearly between the two nearest values. Zero if there are none.
pub fn quantile(values: &mut [f64], fraction: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    let position = fraction * last as f64;
    let (_, &mut below, above) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    let above = above.iter().copied().min_by(f64::total_cmp).unwrap_or(below);
    below + (above - below) * position.fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate() {
        let mut values = [40.0, 10.0, 30.0, 20.0, 50.0];
        assert_eq!(
            [0.0, 0.5, 0.875, 1.0].map(|p| quantile(&mut values, p)),
            [10.0, 30.0, 45.0, 50.0]
        );
    }
}

//! The one line that goes with a job's state: why it waits, what is happening to it, or how it ended.

use nix::sys::signal::Signal;

use super::waiting::wait_summary;
use crate::engine::Engine;
use crate::engine::query::WaitReason;
use crate::model::{EndReason, ExitStatus, Job, StopCause, Trade, TradeKind, TradeStep};

/// Absent for a job that runs or has completed with nothing to remark on.
pub fn status_note(engine: &Engine, job: &Job, waiting: Option<&WaitReason>) -> Option<String> {
    if let Some(reason) = waiting {
        return Some(wait_summary(job, reason));
    }
    if let Some(termination) = &job.termination {
        return termination.reason.as_ref().map(end_reason);
    }
    let mut notes = Vec::from_iter(job.stop_cause().map(stopping));
    if !engine.nodes().is_up(job.head_node()?) {
        notes.push("its node is down".into());
    }
    (!notes.is_empty()).then(|| notes.join("; "))
}

fn stopping(cause: &StopCause) -> String {
    match cause {
        StopCause::Cancel { by } => format!("being cancelled by {by}"),
        StopCause::Requeue => "being requeued".into(),
        StopCause::Preempt => "being preempted".into(),
        StopCause::NodeFail(why) => format!("being stopped, since {why}"),
        StopCause::Move => "moving to hardware that it prefers".into(),
    }
}

pub fn end_reason(reason: &EndReason) -> String {
    match reason {
        EndReason::Exit(status) => exit(status),
        EndReason::TimeLimit(limit) => format!("reached its time limit of {limit}"),
        EndReason::OutOfMemory(leased) => {
            format!("used more than its {leased} of memory: ask for more with --mem")
        }
        EndReason::CancelledBy(user) => format!("cancelled by {user}"),
        EndReason::CancelledInArray => "cancelled before it started".into(),
        EndReason::DependencyNeverMet(dependency) => {
            format!("its dependency can never be met: {dependency}")
        }
        EndReason::Preempted => "preempted for another job, and not to be run again".into(),
        EndReason::TasksIncomplete { incomplete, all } => {
            format!("{incomplete} of {all} tasks did not complete")
        }
        EndReason::NodeFailed(words) | EndReason::Recorded(words) => words.clone(),
    }
}

fn exit(status: &ExitStatus) -> String {
    match status {
        ExitStatus::Code(code) => format!("exited with status {code}"),
        ExitStatus::Signal(number) => match Signal::try_from(*number) {
            Ok(signal) => format!("killed by {signal}"),
            Err(_) => format!("killed by signal {number}"),
        },
        ExitStatus::NotStarted(why)
        | ExitStatus::Lost(why)
        | ExitStatus::Refused(why)
        | ExitStatus::UserUnavailable(why) => why.clone(),
    }
}

/// Reads as `chain 3: job 7 gave up t4:1 on n1 for a100:1 on n2; job 9 got t4:1 on n1`.
pub fn trade(trade: &Trade) -> String {
    let kind = match trade.kind {
        TradeKind::Cycle => "cycle",
        TradeKind::Chain => "chain",
    };
    let step = |TradeStep { job, from, to }: &TradeStep| match from {
        Some(from) => format!("job {job} gave up {from} for {to}"),
        None => format!("job {job} got {to}"),
    };
    let steps: Vec<_> = trade.steps.iter().map(step).collect();
    format!("{kind} {}: {}", trade.number, steps.join("; "))
}

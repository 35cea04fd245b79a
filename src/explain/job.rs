//! The one line that goes with a job's state: why it waits, what is happening to it, or how it ended.

use std::cmp::Reverse;

use nix::sys::signal::Signal;

use super::waiting::wait_summary;
use crate::engine::Engine;
use crate::engine::query::{Ground, Preemption, WaitReason};
use crate::model::{
    Caller, EndReason, ExitStatus, Job, JobState, Millis, Speed, StopCause, Termination, Trade,
    TradeKind, TradeStep,
};
use crate::rpc::proto::Activity;

/// Who is being told. What a node says of a failure may name a command or a path, which is not for all.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Or an administrator.
    Owner,
    Anyone,
}

impl Audience {
    pub fn of(caller: &Caller, job: &Job) -> Self {
        if caller.admin || caller.is(&job.spec.user) { Self::Owner } else { Self::Anyone }
    }
}

/// Absent for a job that runs or has completed with nothing to remark on.
pub fn status_note(
    engine: &Engine,
    job: &Job,
    waiting: Option<&WaitReason>,
    audience: Audience,
) -> Option<String> {
    if let Some(reason) = waiting {
        return Some(wait_summary(job, reason));
    }
    if let Some(termination) = &job.termination {
        let in_general = without_nodes_words(termination).filter(|_| audience == Audience::Anyone);
        return in_general.map(String::from).or(termination.reason.as_ref().map(end_reason));
    }
    let mut notes = Vec::from_iter(job.stop_cause().map(|cause| stopping(cause, audience)));
    if job.is_suspended() {
        notes.push("suspended by an administrator".into());
    }
    if !engine.nodes().is_up(job.head_node()?) {
        notes.push("its node is down".into());
    }
    (!notes.is_empty()).then(|| notes.join("; "))
}

/// Absent unless some of the job's cards have been idle for long enough to be flagged.
pub fn idle_gpus(activity: &Activity) -> Option<String> {
    let mut idle_times: Vec<_> = activity.cards.iter().map(|card| card.idle_ms).collect();
    idle_times.sort_unstable_by_key(|&time| Reverse(time));
    let idle = activity.idle_cards as usize;
    let shortest = Millis::secs(idle_times.get(idle.checked_sub(1)?)? / 1000);
    Some(match (idle, activity.cards.len()) {
        (1, 1) => format!("its GPU has been idle for {shortest}"),
        (1, all) => format!("1 of its {all} GPUs has been idle for {shortest}"),
        (_, all) => format!("{idle} of its {all} GPUs have been idle for {shortest}"),
    })
}

/// Absent if the job's reason is in our own words. History keeps only the text, so this goes by the status.
fn without_nodes_words(termination: &Termination) -> Option<&'static str> {
    match (termination.state, &termination.status) {
        (JobState::NodeFail, _) => Some("one of its nodes failed"),
        (JobState::Failed, None | Some(ExitStatus::Code(_) | ExitStatus::Signal(_))) => None,
        (JobState::Failed, Some(_)) => {
            Some("it could not be started: `ttctl show` tells its owner why")
        }
        _ => None,
    }
}

fn stopping(cause: &StopCause, audience: Audience) -> String {
    match cause {
        StopCause::Cancel { by } => format!("being cancelled by {by}"),
        StopCause::Requeue => "being requeued".into(),
        StopCause::Preempt => "being preempted".into(),
        StopCause::NodeFail(_) if audience == Audience::Anyone => {
            "being stopped, since one of its nodes failed".into()
        }
        StopCause::NodeFail(why) => format!("being stopped, since {why}"),
        StopCause::Move => "moving to other hardware".into(),
        StopCause::IdleGpus(time) => format!("being ended, since its GPUs were idle for {time}"),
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
        EndReason::IdleGpus(time) => {
            format!("ended, since its GPUs were idle for {time}: ask for GPUs only to use them")
        }
        EndReason::CancelledInArray => "cancelled before it started".into(),
        EndReason::DependencyNeverMet(dependency) => {
            format!("its dependency can never be met: {dependency}")
        }
        EndReason::DeadlineMissed => "its deadline can no longer be met".into(),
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
    let at_speed = |place: &Option<String>, speed: Option<Speed>| {
        let place = place.as_deref()?;
        Some(speed.map_or(place.into(), |speed| format!("{place} (speed {speed})")))
    };
    let step = |step: &TradeStep| {
        let job = step.job;
        match (at_speed(&step.from, step.speed_before), at_speed(&step.to, step.speed_after)) {
            (Some(from), Some(to)) => format!("job {job} gave up {from} for {to}"),
            (Some(from), None) => format!("job {job} gave up {from}, and went back to the queue"),
            (None, Some(to)) => format!("job {job} got {to}"),
            (None, None) => format!("job {job} went back to the queue"),
        }
    };
    let mut parts: Vec<_> = trade.steps.iter().map(step).collect();
    if let Some(bidder) = trade.bidder.filter(|_| trade.steps.len() > 1) {
        let mut why =
            format!("job {bidder} gains more than the rest lose, by their speeds and time left");
        if trade.steps.iter().any(|step| step.to.is_none()) {
            why += ", and has the higher priority";
        }
        parts.push(why);
    }
    format!("{kind} {}: {}", trade.number, parts.join("; "))
}

/// Reads as `job 7 of ann was preempted for job 9 of bo, whose account owns the node`.
pub fn preemption(preemption: &Preemption) -> String {
    let Preemption { job, user, claim } = preemption;
    let Some(claim) = claim else { return format!("job {job} of {user} was preempted") };
    let ground = match claim.ground {
        Ground::Reserved => "for which that hardware was being kept",
        Ground::AdminPriority => "which an administrator has given priority",
        Ground::OwnNode => "whose account owns the node",
        Ground::RegularClass => "since its own class runs only on what is idle",
        Ground::Speed => "which gains more from those GPUs and has the higher priority",
        Ground::HigherClass => "which is of a higher class",
        Ground::OwnOrder => "which that user has put first with --nice",
        Ground::FairShare => "who is further below a fair share",
    };
    format!("job {job} of {user} was preempted for job {} of {}, {ground}", claim.job, claim.user)
}

//! For whom a job is being preempted, and on what ground. It is read from the plan, so a pass pays nothing for it.

use crate::engine::Engine;
use crate::model::{Job, JobId, JobRef, Lease, Name, NodeId, StopCause};

pub struct Preemption {
    pub job: JobRef,
    pub user: Name,
    /// Absent if the job that gains is on other nodes, as when it needs only pooled memory.
    pub claim: Option<Claim>,
}

/// The job that takes its place.
pub struct Claim {
    pub job: JobRef,
    pub user: Name,
    pub ground: Ground,
}

#[derive(Clone, Copy)]
pub enum Ground {
    /// The preempted job was filling a gap before this one's reservation.
    Reserved,
    AdminPriority,
    OwnNode,
    /// The preempted job's class runs only on what is idle.
    RegularClass,
    /// It won a trade for speed.
    Speed,
    HigherClass,
    /// Both are one user's.
    OwnOrder,
    FairShare,
}

/// Absent unless the job is being preempted. It is to be asked just after the pass that decided so.
pub fn preemption(engine: &Engine, id: JobId) -> Option<Preemption> {
    let job = engine.job(id).filter(|job| job.stop_cause() == Some(&StopCause::Preempt))?;
    let successors = job.running()?.allocation.iter().flat_map(|lease| {
        engine.planned().assignments().on(lease.node).filter_map(move |assignment| {
            let successor = engine.job(assignment.info.id).filter(|job| job.nominated.is_some())?;
            let takes_its_cards = share_a_card(lease, assignment.lease_on(lease.node)?);
            Some(((takes_its_cards, assignment.since), successor, lease.node))
        })
    });
    let claim =
        successors.max_by_key(|&(likelihood, ..)| likelihood).and_then(|(_, successor, node)| {
            Some(Claim {
                job: successor.reference(),
                user: successor.spec.user.clone(),
                ground: ground(engine, job, successor, node)?,
            })
        });
    Some(Preemption { job: job.reference(), user: job.spec.user.clone(), claim })
}

fn share_a_card(one: &Lease, other: &Lease) -> bool {
    one.gpus.iter().any(|share| other.gpus.iter().any(|theirs| theirs.card == share.card))
}

/// The first that holds, in the order in which the default policy asks.
fn ground(engine: &Engine, job: &Job, successor: &Job, node: NodeId) -> Option<Ground> {
    let loser = engine.job_info(job.id)?;
    let winner = engine.job_info(successor.id)?;
    let is_at_home = |info| engine.planned().is_at_home(info, node);
    let weight = |job: &Job| engine.settings().class_of(&job.spec).weight;
    let won_a_trade =
        job.trade.as_ref().is_some_and(|trade| trade.bidder == Some(successor.reference()));
    let grounds = [
        (Ground::AdminPriority, winner.priority > loser.priority),
        (Ground::OwnNode, is_at_home(winner) && !is_at_home(loser)),
        (Ground::RegularClass, loser.preemption.is_scavenger && !winner.preemption.is_scavenger),
        (Ground::Speed, won_a_trade),
        (Ground::Reserved, job.fills_gap),
        (Ground::HigherClass, weight(successor) > weight(job)),
        (Ground::OwnOrder, winner.tenancy == loser.tenancy),
    ];
    Some(
        grounds
            .into_iter()
            .find(|&(_, holds)| holds)
            .map_or(Ground::FairShare, |(ground, _)| ground),
    )
}

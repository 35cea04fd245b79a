//! Why a job waits, in sentences with numbers, as `ttctl why` prints them.

use super::infeasible::infeasible;
use super::job::Audience;
use super::phrases::{self, MAX_LISTED, listed};
use super::waiting::wait_summary;
use crate::engine::query::{self, WaitReason};
use crate::engine::{Engine, NoArchive};
use crate::model::{Cores, Gpus, Job, JobRef, Memory, Millis, NodeId, Purpose, Time, Trigger};
use crate::sched::diagnose::{self, BlockingResource, Deficit, NodeDeficit, Resource};
use crate::sched::{HoldOut, JobInfo, LimitReached};

/// How many nodes go into a list of hosts.
const MAX_HOSTS: usize = 1000;

#[derive(Default)]
pub struct Findings {
    pub sentences: Vec<String>,
    /// The jobs that hold what is short, on the node that comes nearest to having room.
    pub holders: Vec<JobRef>,
}

impl From<String> for Findings {
    fn from(sentence: String) -> Self {
        Self { sentences: vec![sentence], holders: Vec::new() }
    }
}

pub fn findings(engine: &Engine, job: &Job, reason: &WaitReason, audience: Audience) -> Findings {
    let Some(info) = engine.job_info(job.id) else { return Findings::default() };
    let sentence = match reason {
        WaitReason::Held if job.held_by_admin => {
            "An administrator is holding it, and only one can release it.".into()
        }
        WaitReason::Held => "It is held, until `ttctl release` lets it go.".into(),
        WaitReason::Dependency => unmet_dependency(engine, job),
        WaitReason::NotBefore => {
            let wait = job.spec.not_before.unwrap_or(engine.now()) - engine.now();
            format!("It asked not to begin for another {wait}.")
        }
        WaitReason::Throttled(most) => {
            format!("Its array runs at most {most} at once, and that many have their turn now.")
        }
        WaitReason::Limit(limit @ LimitReached::Budget { needed, most, renews, .. }) => {
            let remedy = if needed.exceeds(*most) {
                "That is more than the whole budget: give it a shorter --time or fewer GPUs.".into()
            } else {
                format!(
                    "Running jobs count for their whole time limits. The budget is renewed in {}.",
                    *renews - engine.now()
                )
            };
            format!("It is over a limit: {}. {remedy}", phrases::limit(limit))
        }
        WaitReason::Limit(limit) => format!("It is over a limit: {}.", phrases::limit(limit)),
        WaitReason::NeverFits(cause) => format!(
            "It no longer fits the cluster: {}. Cancel it, and submit one that does.",
            infeasible(cause)
        ),
        WaitReason::Handover => {
            "Its resources are its own already, and the jobs that had them are being stopped."
                .into()
        }
        WaitReason::FasterGpu(hold_out) => return holding_out(job, hold_out),
        WaitReason::NodesUnavailable => unavailable_nodes(engine, info, audience),
        WaitReason::AdvanceReservation(_) => reserved_room(engine, job, info).unwrap_or_default(),
        WaitReason::Priority => passed_over(engine, info),
        WaitReason::Reserved(_) | WaitReason::Resources(_) => {
            return shortage(engine, job, info, reason);
        }
    };
    sentence.into()
}

fn holding_out(job: &Job, hold_out: &HoldOut) -> Findings {
    let HoldOut { wanted, refused, .. } = hold_out;
    let wait = roughly(hold_out.wait);
    let run = roughly(hold_out.run);
    let run_on_refused = roughly(hold_out.run_on_refused);
    let gain = roughly(hold_out.run_on_refused - hold_out.wait - hold_out.run);
    let sentences = vec![
        format!(
            "It could start now on {refused}, but is waiting for {wanted}. Going by its limit and its user's past \
             jobs, it would take {run_on_refused} on {refused}, against a wait of {wait} and {run} on {wanted}. \
             So it expects to finish {gain} sooner."
        ),
        format!(
            "To take {refused} now: `ttctl update {} --gpus {refused}:{}`.",
            job.reference(),
            job.spec.request.gpus
        ),
    ];
    Findings { sentences, holders: Vec::new() }
}

/// A prediction is not good to the second.
fn roughly(time: Millis) -> Millis {
    let unit = if time < Millis::minutes(10) { Millis::secs(1) } else { Millis::minutes(1) };
    Millis((time.0.max(0) + unit.0 / 2) / unit.0 * unit.0)
}

fn unmet_dependency(engine: &Engine, job: &Job) -> String {
    let triggers = job.dependency.iter().flat_map(|dependency| dependency.triggers());
    let unfinished = triggers.filter_map(Trigger::target).filter_map(|target| {
        let other = query::find(engine, target, &NoArchive)?;
        if other.termination.is_some() {
            return None;
        }
        Some(match query::wait_reason(engine, &other) {
            Some(reason) => {
                format!("job {target} waits itself ({})", wait_summary(&other, &reason))
            }
            None => format!("job {target} is running"),
        })
    });
    let unfinished = listed(unfinished);
    let dependency = phrases::dependency(job);
    if unfinished.is_empty() {
        format!("Its dependency, {dependency}, is not met yet.")
    } else {
        format!("Its dependency, {dependency}, is not met yet: {unfinished}.")
    }
}

fn unavailable_nodes(engine: &Engine, info: &JobInfo, audience: Audience) -> String {
    let suitable = diagnose::suitable_nodes(engine.planned(), info);
    let closed: Vec<_> = suitable.filter(|&node| !engine.cluster().node(node).open).collect();
    let names = engine.cluster().host_list(closed.iter().copied().take(MAX_HOSTS));
    let state = match closed[..] {
        [node] => match engine.nodes().drain_reason(node) {
            Some(_) if audience == Audience::Anyone => "is drained".into(),
            Some(why) => format!("is drained: {why}"),
            None if engine.nodes().is_up(node) => "changes once its jobs have ended".into(),
            None => "is down".into(),
        },
        _ => "are down or drained".into(),
    };
    format!("Too few of the nodes that could hold it take work: {names} {state}.")
}

fn reserved_room(engine: &Engine, job: &Job, info: &JobInfo) -> Option<String> {
    let now = engine.now();
    let (node, reservation) = diagnose::barred_by_advance_reservation(engine.planned(), info, now)?;
    let when = if reservation.is_open(now) {
        format!("for another {}", reservation.until - now)
    } else {
        let opens_in = reservation.from - now;
        let length = reservation.until - reservation.from;
        match job.spec.limit {
            Some(limit) => format!("in {opens_in}, for {length}, and this job may run for {limit}"),
            None => format!("in {opens_in}, for {length}, and this job has no time limit"),
        }
    };
    let purpose = match &reservation.purpose {
        Purpose::Account(account) => format!("account {account}"),
        Purpose::Maintenance { reason } if reason.is_empty() => "maintenance".into(),
        Purpose::Maintenance { reason } => format!("maintenance ({reason})"),
    };
    let node = engine.cluster().name(node);
    Some(format!(
        "There is room on {node}, but reservation {} keeps it for {purpose} {when}.",
        reservation.name
    ))
}

fn passed_over(engine: &Engine, info: &JobInfo) -> String {
    let rival = engine.reserved_starts().iter().find_map(|reserved| {
        let competes = diagnose::compete(engine.planned(), info, engine.job_info(reserved.job)?);
        competes.then_some((engine.job(reserved.job)?, reserved.start))
    });
    let Some((rival, start)) = rival else {
        return "There is room for it, but the policy puts other jobs first.".into();
    };
    let when = start.map(|start| format!(" in {}", start - engine.now())).unwrap_or_default();
    let mut sentence = format!(
        "There is room for it, but it would delay job {} of {}, which is to start there{when}.",
        rival.reference(),
        rival.spec.user
    );
    if info.estimate.is_none() {
        sentence += " It has no time limit, so it cannot be fitted into the gap.";
    }
    sentence
}

fn shortage(engine: &Engine, job: &Job, info: &JobInfo, reason: &WaitReason) -> Findings {
    let waits_for_local_memory =
        diagnose::blocking_resource(engine.planned(), info) == Some(BlockingResource::LocalMemory);
    let Some(nearest) = diagnose::nearest_node(engine.planned(), info, !waits_for_local_memory)
    else {
        let sentence = "Its nodes have room one by one, but not together: they share a pool, or \
                        differ in their type of GPU.";
        return String::from(sentence).into();
    };
    let mut sentences = vec![what_is_short(engine, job, &nearest)];

    let (holders, holdings): (Vec<_>, Vec<_>) =
        holdings(engine, nearest.node, &nearest.deficits).unzip();
    sentences.extend(holdings.into_iter().take(MAX_LISTED));
    if holders.len() > MAX_LISTED {
        sentences.push(format!("So do {} more, which end later.", holders.len() - MAX_LISTED));
    }
    let withheld = engine.planned().withheld_on(nearest.node).len();
    if withheld > 0 {
        sentences.push(format!("It withholds {withheld} of its GPUs: `ttctl nodes` says why."));
    }
    if waits_for_local_memory {
        let sentence = "It would fit with memory from a pool, but would lose more to the slowdown than to waiting.";
        sentences.push(sentence.into());
    }
    if let WaitReason::Reserved(_) = reason {
        let sentence = match query::guaranteed_start(engine, job.id) {
            Some(_) => "It holds a reservation, which no other job may delay.",
            None => {
                "It holds a reservation. Backfill may not delay it, but a job that comes to rank \
                 above it may."
            }
        };
        sentences.push(sentence.into());
    }
    Findings { sentences, holders }
}

fn what_is_short(engine: &Engine, job: &Job, nearest: &NodeDeficit) -> String {
    let amounts = |count: fn(&Deficit) -> u64| {
        listed(nearest.deficits.iter().map(|deficit| amount(&deficit.resource, count(deficit))))
    };
    let wanted = amounts(|deficit| deficit.wanted);
    let free = amounts(|deficit| deficit.available);
    let missing = amounts(|deficit| deficit.wanted - deficit.available);
    let name = engine.cluster().name(nearest.node);
    match job.spec.request.nodes {
        1 => format!(
            "It needs {wanted}. The nearest node, {name}, has {free} free: it is short by {missing}."
        ),
        nodes => format!(
            "It needs {nodes} nodes, and there is room on {}. The next nearest, {name}, has {free} \
             free of the {wanted} needed: it is short by {missing}.",
            nearest.nodes_with_room
        ),
    }
}

/// Each job that holds some of what is short on the node, with a sentence on it. The first ends soonest.
fn holdings(
    engine: &Engine,
    node: NodeId,
    deficits: &[Deficit],
) -> impl Iterator<Item = (JobRef, String)> {
    engine.planned().assignments().on(node).filter_map(move |assignment| {
        let holder = engine.job(assignment.info.id)?;
        let lease = assignment.lease_on(node)?;
        let held = listed(deficits.iter().filter_map(|deficit| {
            let count = deficit.resource.in_lease(lease);
            (count > 0).then(|| amount(&deficit.resource, count))
        }));
        if held.is_empty() {
            return None;
        }
        let how_long = match assignment.end.latest() {
            Time::MAX => "with no time limit".into(),
            end => format!("for up to {} more", end - engine.now()),
        };
        let job = holder.reference();
        Some((job, format!("Job {job} of {} holds {held} there, {how_long}.", holder.spec.user)))
    })
}

fn amount(resource: &Resource, count: u64) -> String {
    match resource {
        Resource::Gpus => phrases::gpus(Gpus(count)),
        Resource::Cores if Cores(count) == Cores::ONE => "1 core".into(),
        Resource::Cores => format!("{} cores", Cores(count)),
        Resource::Memory if count == 0 => "no memory".into(),
        Resource::Memory => format!("{} of memory", Memory(count)),
        Resource::Device(name) => format!("{count} {name}"),
    }
}

//! Why a job waits, in sentences with numbers.

use super::{Engine, Forecast, WaitReason};
use crate::model::{Cores, Gpus, Job, JobId, JobRef, Memory, Time, compress_hosts};
use crate::sched::JobInfo;
use crate::sched::diagnose;
use crate::sched::diagnose::{BlockingResource, NodeDeficit, Resource};

/// How many jobs or nodes a sentence names.
const NAMED: usize = 4;

#[derive(Default)]
pub struct Findings {
    pub sentences: Vec<String>,
    /// The jobs that hold what is short, on the node that comes nearest to having room.
    pub assignments: Vec<JobRef>,
}

fn amount(resource: &Resource, count: u64) -> String {
    let plural = if count == Gpus::ONE.0 { "" } else { "s" };
    match resource {
        Resource::Gpus => format!("{} GPU{plural}", Gpus(count)),
        Resource::Cores => format!("{} core{plural}", Cores(count)),
        Resource::Memory if count == 0 => "no memory".into(),
        Resource::Memory => format!("{} of memory", Memory(count)),
        Resource::Device(name) => format!("{count} {name}"),
    }
}

/// Reads as `a, b and c`, or `a, b, c, d and 7 more`.
fn listed(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let mut named: Vec<_> = items.by_ref().take(NAMED).collect();
    named.extend(Some(items.count()).filter(|&more| more > 0).map(|more| format!("{more} more")));
    match named.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}", rest.join(", ")),
        _ => named.concat(),
    }
}

impl Engine {
    pub fn findings(&self, job: &Job, reason: &WaitReason) -> Findings {
        let Some(info) = self.jobs.get(job.id).map(|record| &record.info) else {
            return Findings::default();
        };
        let sentence = match reason {
            WaitReason::Held if job.held_by_admin => {
                "An administrator is holding it, and only one can release it.".into()
            }
            WaitReason::Held => "It is held, until `ttctl release` lets it go.".into(),
            WaitReason::Dependency(dependency) => self.unmet(job, dependency),
            WaitReason::NotBefore => format!(
                "It asked not to begin for another {}.",
                job.spec.not_before.unwrap_or(self.now) - self.now
            ),
            WaitReason::Throttled(most) => {
                format!("Its array runs at most {most} at once, and that many have their turn now.")
            }
            WaitReason::Limit(limit) => format!("It is over a limit: {limit}."),
            WaitReason::NeverFits(why) => format!(
                "It no longer fits the cluster: {why}. Cancel it, and submit one that does."
            ),
            WaitReason::Handover => {
                "Its resources are its own already, and the jobs that had them are being stopped."
                    .into()
            }
            WaitReason::NodesAway => self.away(info),
            WaitReason::Booked(_) => self.booked(job, info).unwrap_or_default(),
            WaitReason::Priority => self.passed_over(info),
            WaitReason::Reserved(_) | WaitReason::Resources(_) => {
                return self.shortage(job, info, reason);
            }
        };
        Findings { sentences: vec![sentence], assignments: Vec::new() }
    }

    fn unmet(&self, job: &Job, dependency: &str) -> String {
        let named = job
            .dependency
            .iter()
            .flat_map(|it| it.triggers())
            .filter_map(|trigger| trigger.target());
        let standing = named.filter_map(|target| {
            let other =
                self.find(target, &super::NoArchive).filter(|other| other.termination.is_none())?;
            let state = match self.wait_reason(&other).filter(|_| other.running().is_none()) {
                Some(reason) => format!("waits itself ({reason})"),
                None => "is running".into(),
            };
            Some(format!("job {target} {state}"))
        });
        match listed(standing) {
            none if none.is_empty() => format!("Its dependency, {dependency}, is not met yet."),
            standing => format!("Its dependency, {dependency}, is not met yet: {standing}."),
        }
    }

    fn away(&self, info: &JobInfo) -> String {
        let closed: Vec<_> = diagnose::suitable_nodes(self.sched.state(), info)
            .filter(|&node| !self.cluster().node(node).open)
            .collect();
        let names = compress_hosts(
            closed.iter().take(1000).map(|&node| self.cluster().node(node).spec.name.as_str()),
        );
        let state = match closed.first().map(|&node| (self.is_up(node), self.drained(node))) {
            Some((_, Some(why))) if closed.len() == 1 => format!("is drained: {why}"),
            Some((true, _)) if closed.len() == 1 => "changes once its jobs have ended".into(),
            _ if closed.len() == 1 => "is down".into(),
            _ => "are down or drained".into(),
        };
        format!("Too few of the nodes that could hold it take work: {names} {state}.")
    }

    fn booked(&self, job: &Job, info: &JobInfo) -> Option<String> {
        let (node, reservation) =
            diagnose::barred_by_advance_reservation(self.sched.state(), info, self.now)?;
        let (node, left) = (&self.cluster().node(node).spec.name, reservation.until - self.now);
        let when = match (reservation.from - self.now, job.spec.limit) {
            _ if reservation.is_open(self.now) => format!("for another {left}"),
            (opens, Some(limit)) => {
                format!("in {opens}, for {}, and this job may run for {limit}", left - opens)
            }
            (opens, None) => {
                format!("in {opens}, for {}, and this job has no time limit", left - opens)
            }
        };
        Some(format!(
            "There is room on {node}, but reservation {} keeps it for account {} {when}.",
            reservation.name, reservation.account
        ))
    }

    fn passed_over(&self, info: &JobInfo) -> String {
        let rival = self.reserved.iter().find_map(|&(id, start)| {
            Some((
                self.jobs
                    .get(id)
                    .filter(|other| diagnose::compete(self.sched.state(), info, &other.info))?,
                start,
            ))
        });
        let Some((rival, start)) = rival else {
            return "There is room for it, but the policy puts other jobs first.".into();
        };
        let when = start.map(|start| format!(" in {}", start - self.now)).unwrap_or_default();
        let endless = if info.estimate.is_none() {
            " It has no time limit, so it cannot be fitted into the gap."
        } else {
            ""
        };
        format!(
            "There is room for it, but it would delay job {} of {}, which is to start there{when}.{endless}",
            rival.job.reference(),
            rival.job.spec.user
        )
    }

    fn shortage(&self, job: &Job, info: &JobInfo, reason: &WaitReason) -> Findings {
        let pooled = diagnose::blocking_resource(self.sched.state(), info)
            != Some(BlockingResource::LocalMemory);
        let Some(NodeDeficit { node, deficits, nodes_with_room: roomy }) =
            diagnose::nearest_node(self.sched.state(), info, pooled)
        else {
            let sentence = "Its nodes have room one by one, but not together: they share a pool, or differ in their type of GPU.";
            return Findings { sentences: vec![sentence.into()], assignments: Vec::new() };
        };
        let short: Vec<_> =
            deficits.into_iter().map(|it| (it.resource, it.wanted, it.available)).collect();
        let (name, nodes) = (&self.cluster().node(node).spec.name, job.spec.request.nodes);
        let column = |part: fn(u64, u64) -> u64| {
            listed(short.iter().map(|(what, wanted, free)| amount(what, part(*wanted, *free))))
        };
        let (wanted, free, missing) = (
            column(|wanted, _| wanted),
            column(|_, free| free),
            column(|wanted, free| wanted - free),
        );
        let mut sentences = vec![match nodes {
            1 => format!(
                "It needs {wanted}. The nearest node, {name}, has {free} free: it is short by {missing}."
            ),
            _ => format!(
                "It needs {nodes} nodes, and there is room on {roomy}. The next nearest, {name}, has {free} free of the {wanted} needed: it is short by {missing}."
            ),
        }];
        let holds = |assignment: &Job, ends: Time| {
            let lease = self
                .sched
                .state()
                .assignments()
                .get(assignment.id)?
                .allocation
                .iter()
                .find(|lease| lease.node == node)?;
            let parts = short
                .iter()
                .map(|(what, ..)| (what, what.in_lease(lease)))
                .filter(|part| part.1 > 0);
            let parts = Some(listed(parts.map(|(what, count)| amount(what, count))))
                .filter(|parts| !parts.is_empty())?;
            let left = if ends == Time::MAX {
                "with no time limit".into()
            } else {
                format!("for up to {} more", ends - self.now)
            };
            Some((
                assignment.reference(),
                format!(
                    "Job {} of {} holds {parts} there, {left}.",
                    assignment.reference(),
                    assignment.spec.user
                ),
            ))
        };
        let held =
            self.sched.state().assignments().on(node).filter_map(|assignment| {
                holds(self.job(assignment.info.id)?, assignment.end.latest())
            });
        let (assignments, lines): (Vec<_>, Vec<_>) = held.unzip();
        sentences.extend(lines.into_iter().take(NAMED));
        sentences.extend(
            (assignments.len() > NAMED)
                .then(|| format!("So do {} more, which end later.", assignments.len() - NAMED)),
        );
        let foreign = Some(self.withheld(node).len()).filter(|&count| count > 0);
        sentences.extend(
            foreign.map(|count| format!("Something outside ttcc is using {count} of its GPUs.")),
        );
        sentences.extend((!pooled).then(|| "It would fit with memory from a pool, but would lose more to the slowdown than to waiting.".into()));
        let reserved = matches!(reason, WaitReason::Reserved(_));
        sentences.extend(
            reserved.then(|| {
                match self.guaranteed_start(job.id) {
                    Some(_) => "It holds a reservation, which no other job may delay.".into(),
                    None => "It holds a reservation. Backfill may not delay it, but a job that comes to rank above it may.".into(),
                }
            }),
        );
        Findings { sentences, assignments }
    }

    /// How many waiting jobs that could want the same hardware start before `at`, and a sentence on that.
    pub fn ahead(&self, job: JobId, at: Time, forecast: &Forecast) -> (u64, String) {
        let competes = |other| {
            self.jobs
                .get(job)
                .zip(self.jobs.get(other))
                .is_some_and(|(a, b)| diagnose::compete(self.sched.state(), &a.info, &b.info))
        };
        let ahead = forecast
            .starts
            .iter()
            .take_while(|start| start.at < at)
            .filter(|start| competes(start.record));
        let (count, names) =
            (ahead.clone().count(), listed(ahead.map(|start| start.job.to_string())));
        let sentence = match count {
            0 => "No waiting job is ahead of it.".into(),
            1 => format!("One waiting job is ahead of it: {names}."),
            _ => format!("{count} waiting jobs are ahead of it: {names}."),
        };
        (count as u64, sentence)
    }
}

//! The paper's estimate of when a job will start, and the cores that follow from it.

use crate::model::{Cores, Memory, Millis, NodeId, Time};
use crate::sched::pass::View;
use crate::sched::place::{NodeCandidate, NodeFilter};
use crate::sched::state::{Amounts, JobInfo};

/// The iteration ends once the grant, in cores, changes by no more than this.
const CONVERGED: f64 = 0.01;
/// The mean time that running jobs have left is taken from at most this many.
const SAMPLE: usize = 256;

/// `1 / λ`: the mean time that a running job has left.
pub fn mean_time_left(view: View, now: Time) -> Millis {
    let ends = view.assignments().ends().step_by(view.assignments().len().div_ceil(SAMPLE).max(1));
    let left = ends.map(|end| match end.latest() {
        Time::MAX => view.settings().assumed_time,
        end => (end - now).max(Millis::ZERO),
    });
    let (sum, count) = left.fold((Millis::ZERO, 0), |(sum, count), left| (sum + left, count + 1));
    Millis(sum.0 / count.max(1))
}

/// `(1 / λ) ln(C / (C - R))`, where `R / C` is the part of its need that is free.
fn wait(mean_left: Millis, covered: f64) -> Millis {
    if covered < 1.0 { mean_left.scaled(-libm::log(1.0 - covered)) } else { Millis::ZERO }
}

/// The open nodes on which the job could ever run.
fn hosts<'a>(
    job: &'a JobInfo,
    view: View<'a>,
    filter: &'a NodeFilter,
) -> impl Iterator<Item = (NodeId, NodeCandidate<'a>)> {
    let shape = view.shape(job);
    let candidate = move |node| {
        Some((
            node,
            NodeCandidate::new(view.cluster(), shape, node, view.capacity().free_on(node), filter)?,
        ))
    };
    view.capacity().nodes_with(Amounts::default()).filter_map(candidate)
}

/// The job's expected wait, by its scarcest resource on the node that comes nearest to holding it.
pub fn expected_wait(job: &JobInfo, view: View, mean_left: Millis) -> Millis {
    let part = |free: u64, wanted: u64| if wanted > 0 { free as f64 / wanted as f64 } else { 1.0 };
    let filter = NodeFilter::any(Memory::ZERO);
    let covered = hosts(job, view, &filter).map(|(_, NodeCandidate { demand, free, .. })| {
        let gpus = part(free.gpus.0, view.shape(job).request.gpus.0);
        gpus.min(part(free.cores.0, demand.cores.0)).min(part(free.memory.0, demand.memory.0))
    });
    wait(mean_left, covered.fold(0.0, f64::max))
}

/// The cores to start a shrinkable job on now, if the joint iteration comes down to what is free.
pub fn grant(job: &JobInfo, view: View, mean_left: Millis) -> Option<Cores> {
    let request = &view.shape(job).request;
    let least = request.min_cores?;
    let asked = request.cores?;
    let pooled = view.shape(job).most_pooled(job.pool_policy);
    let filter = NodeFilter { cores: Some(Cores::ZERO), ..NodeFilter::any(pooled) };
    let roomy = hosts(job, view, &filter).filter(|(node, candidate)| {
        candidate.has_room() && candidate.pool_need() <= view.pool_free_on(*node)
    });
    let mut free: Vec<_> = roomy.map(|(_, candidate)| candidate.free.cores).collect();
    free.sort_unstable();
    let free = *free.iter().nth_back(request.nodes as usize - 1).filter(|&&free| free >= least)?;
    // A share of a core is granted only to a job that says it can use one.
    let whole = Cores::whole(free.0 / Cores::ONE.0);
    let free = asked.min(if least.0 % Cores::ONE.0 == 0 { whole } else { free });
    let settled = iterate(asked.as_f64(), least.as_f64(), free.as_f64(), job.length, mean_left);
    (settled <= free.as_f64()).then_some(free)
}

/// Fixes the grant to find the wait, then the wait to find the grant: the fewest cores on which
/// starting now ends no later than that wait would.
fn iterate(asked: f64, least: f64, free: f64, length: Millis, mean_left: Millis) -> f64 {
    let length = length.max(Millis(1));
    let mut grant = asked;
    loop {
        let time = length + wait(mean_left, free / grant);
        let next = (asked * length.seconds() / time.seconds()).clamp(least, grant);
        if std::mem::replace(&mut grant, next) - next <= CONVERGED {
            return grant;
        }
    }
}

#[test]
fn the_grant_settles_where_it_and_the_wait_agree() {
    let settled = |left| iterate(8.0, 1.0, 4.0, Millis::secs(100), Millis::secs(left));
    // 8 × 100 / (100 + 10 × ln(7.42 / 3.42)) is 7.42 again.
    assert!((settled(10) - 7.425).abs() < 0.01, "{}", settled(10));
    // 8 × 100 / (100 + 100 ln 2) is 4.72, for which the wait is 188 s, and that gives 2.78.
    assert!((settled(100) - 2.78).abs() < 0.01, "{}", settled(100));
    assert_eq!(settled(100_000), 1.0);
}

//! Quick tests, on types of GPU and on amounts alone, that rule out trades before any search for them.

use smallvec::SmallVec;

use crate::model::{Gpus, JobId, Rank, Time};
use crate::sched::pass::{PassTxn, View};
use crate::sched::state::{Amounts, Assignment, Footprint, JobInfo};

const MAX_MOVERS: usize = 256;

/// What a running job would trade.
#[derive(Clone, Copy)]
pub struct Mover {
    pub job: JobId,
    /// It gains only by taking some of this.
    pub wants: Footprint,
    /// What it could hold less of without losing.
    pub offers: Footprint,
}

/// The running jobs that may move now, and for which something better is free or on offer.
pub fn movers(txn: &mut PassTxn) -> Vec<Mover> {
    let view = txn.view();
    let now = txn.now();
    // A move must leave a job more time than it costs.
    let worthwhile =
        |assignment: &&Assignment| assignment.end.latest() > now + view.settings().move_cost;
    let mut movers = Vec::new();
    let mut next = Time::MAX;
    for assignment in view.assignments().movers().filter(worthwhile) {
        match assignment.movable_from {
            Some(from) if from > now => next = next.min(from),
            _ => movers.push(Mover::of(assignment, view)),
        }
    }
    keep_hopeful(&mut movers, &[], view);
    movers.truncate(MAX_MOVERS);
    if next < Time::MAX {
        txn.wake_at(next);
    }
    movers
}

/// Drops the movers that want nothing that is free, or offered by one another or by `placed`.
pub fn keep_hopeful(movers: &mut Vec<Mover>, placed: &[JobId], view: View) {
    if movers.is_empty() {
        return;
    }
    let placed = placed.iter().filter_map(|&job| view.assignments().get(job));
    let rest: Footprint =
        free(view).chain(placed.map(|held| Mover::of(held, view).offers)).collect();
    // Dropping a job withdraws its offer, which may drop others.
    let mut count = usize::MAX;
    while std::mem::replace(&mut count, movers.len()) > count {
        let supply = rest | movers.iter().map(|mover| mover.offers).collect();
        movers.retain(|mover| mover.wants.meets(supply));
    }
}

/// False if the job could get no GPUs down to `worst` however `others` were placed again: all those
/// types are full, and so is every type that their holders would take in exchange. Each of
/// `others` comes with whether it must gain.
pub fn can_reach_a_free_gpu(
    info: &JobInfo,
    worst: Rank,
    others: &[(JobId, bool)],
    view: View,
) -> bool {
    if view.shape(info).request.gpus == Gpus::ZERO {
        return true;
    }
    let down_to =
        |info, worst| usable(info, view).filter(|at| at.1 <= worst).map(|at| at.0).collect();
    let exchange = |&(job, must_gain): &(JobId, bool)| {
        let assignment = view.assignments().get(job)?;
        let shape = view.shape(&assignment.info);
        let worst = if shape.is_blended() {
            Rank::ANY
        } else {
            Rank(shape.worst_rank(view.cluster(), &assignment.allocation).0 - u8::from(must_gain))
        };
        Some((held(assignment, view).map(|at| at.0).collect(), down_to(assignment.info, worst)))
    };
    let trades: Vec<(Footprint, Footprint)> = others.iter().filter_map(exchange).collect();
    let mut reach: Footprint = down_to(*info, worst);
    let mut before = Footprint::NONE;
    while std::mem::replace(&mut before, reach) != reach {
        reach |= trades.iter().filter(|(has, _)| has.meets(reach)).map(|at| at.1).collect();
    }
    free(view).any(|kind| kind.meets(reach))
}

/// Whether enough is free in all for the job. Rearranging other jobs cannot add to that.
pub fn has_enough_in_all(info: &JobInfo, view: View) -> bool {
    view.capacity().total_free().covers(view.shape(info).least_in_all())
}

/// False if no node would have enough for the job even if all of `others` left it.
pub fn could_clear_a_node(info: &JobInfo, others: impl Iterator<Item = JobId>, view: View) -> bool {
    let shape = view.shape(info);
    let assignments = others.filter_map(|job| view.assignments().get(job));
    let mut leases: SmallVec<[_; 32]> =
        assignments.flat_map(|assignment| &assignment.allocation).collect();
    leases.sort_unstable_by_key(|lease| lease.node);
    leases.chunk_by(|a, b| a.node == b.node).any(|leases| {
        let node = leases[0].node;
        let mut pool = view.pool_free_on(leases[0].node);
        let mut room = view.capacity().free_on(node).amounts();
        for &lease in leases {
            room += Amounts::of(std::slice::from_ref(lease));
            pool += lease.pool_memory;
        }
        room.covers(shape.least(shape.most_pooled(info.pool_policy).min(pool)))
    })
}

/// Each type that the job may use, and its rank.
fn usable(info: JobInfo, view: View) -> impl Iterator<Item = (Footprint, Rank)> + Clone {
    view.shape(&info).demands.iter().enumerate().flat_map(move |(class, demand)| {
        let groups = demand.iter().flat_map(|demand| &demand.groups);
        groups.map(move |&(group, rank)| (view.cluster().footprint(class, group), rank))
    })
}

/// The type and rank of each card that the job holds.
fn held(assignment: &Assignment, view: View) -> impl Iterator<Item = (Footprint, Option<Rank>)> {
    let cluster = view.cluster();
    let shape = view.shape(&assignment.info);
    assignment.allocation.iter().flat_map(move |lease| {
        lease.gpus.iter().map(move |share| {
            let class = cluster.node(lease.node).class;
            let group = cluster.class_of(lease.node).group_of[usize::from(share.card)];
            let rank = shape.demands[class].as_ref().and_then(|demand| demand.rank_of(group));
            (cluster.footprint(class, group), rank)
        })
    })
}

/// The GPU types of which any part of a card is free.
fn free(view: View) -> impl Iterator<Item = Footprint> {
    let cluster = view.cluster();
    let some = Amounts { gpus: Gpus(1), ..Amounts::default() };
    let on_node = move |node| {
        let cards =
            view.capacity().free_on(node).cards.iter().zip(&cluster.class_of(node).group_of);
        let groups = cards.filter(|&(&free, _)| free > 0).map(|(_, &group)| group);
        groups.map(move |group| cluster.footprint(cluster.node(node).class, group))
    };
    view.capacity().nodes_with(some).flat_map(on_node)
}

impl Mover {
    fn of(assignment: &Assignment, view: View) -> Self {
        let shape = view.shape(&assignment.info);
        let job = assignment.info.id;
        if shape.request.gpus == Gpus::ZERO {
            // Its cores may be what another job lacks anywhere.
            return Self { job, wants: Footprint::ALL, offers: Footprint::ALL };
        }
        let usable = usable(assignment.info, view);
        let better_than = |limit: Rank| usable.clone().filter(move |&(_, rank)| rank < limit);
        let worst = view.shape(&assignment.info).worst_rank(view.cluster(), &assignment.allocation);
        // With one type above all the rest, to hold less of that type is to lose.
        let keeps_its_best = shape.ranks.len() == 2 && better_than(shape.ranks[1]).count() == 1;
        let spare =
            held(assignment, view).filter(|at| !keeps_its_best || at.1 != Some(shape.best_rank()));
        let offers = spare.map(|(kind, _)| kind).collect();
        Self { job, wants: better_than(worst).map(|(bit, _)| bit).collect(), offers }
    }
}

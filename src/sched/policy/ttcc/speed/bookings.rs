//! When each GPU should come free, as the running jobs end and the waiting ones take their turns.
//!
//! This is a rough plan, which is thrown away after the pass. Its times are in hours from now.

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

use super::history::History;
use crate::model::{Gpus, Label, Millis, NodeId};
use crate::sched::pass::PassTxn;
use crate::sched::state::{Amounts, Assignment, JobInfo};

/// On a large cluster, this many nodes of each class stand for the rest.
const NODES_OF_A_CLASS: usize = 64;
/// They are picked from this many nodes with a free GPU, and this many jobs that end soonest.
const LOOKED_AT: usize = 1024;
/// No running job is counted on to end sooner than this, unless its limit says so.
const LEAST_WAIT: Millis = Millis::minutes(10);
/// A predicted wait is divided by the square root of the number of cards, up to this.
const MOST_DISCOUNT: f64 = 4.0;

pub struct Bookings {
    bays: Vec<Bay>,
    types: BTreeMap<Label, GpuType>,
}

#[derive(Default)]
struct GpuType {
    /// Positions in [`Bookings::bays`].
    bays: Vec<usize>,
    cards: usize,
}

/// One node's cards of one type.
struct Bay {
    node: NodeId,
    group: usize,
    /// For each card, the soonest first.
    free_at: SmallVec<[f64; 8]>,
    /// When the node next has more cores and memory.
    next_release: f64,
}

/// The earliest that a job could have GPUs of one type.
pub struct Opening {
    /// If every job took just as long as predicted.
    at: f64,
    /// What to expect. Jobs' lengths vary widely, so the first of many ends well before its prediction.
    pub wait: f64,
    /// Positions in [`Bookings::bays`], one for each of the job's nodes.
    bays: SmallVec<[usize; 2]>,
}

impl Bookings {
    pub fn new(txn: &PassTxn, history: &History) -> Self {
        let view = txn.view();
        let ends_in = |holder: &Assignment| {
            let slowdown = view.slowdown_on(&holder.info, &holder.allocation).factor();
            let predicted = history.hours_left_of(holder, view, txn.now()) * slowdown;
            let limit = (holder.end.latest() - txn.now()).max(Millis(1));
            predicted.max(LEAST_WAIT.as_hours()).min(limit.as_hours())
        };
        let mut bays = Vec::new();
        let mut types = BTreeMap::<_, GpuType>::new();
        for node in sampled_nodes(txn) {
            let class = view.cluster().class_of(node);
            // A card that is taken, and by no job, is being withheld.
            let is_idle = |&free: &u16| Gpus(free.into()) == Gpus::ONE;
            let cards = view.capacity().free_on(node).cards.iter();
            let mut free_at: SmallVec<[_; 8]> =
                cards.map(|free| is_idle(free).then_some(0.0)).collect();
            let mut next_release = f64::INFINITY;
            for holder in view.assignments().on(node) {
                let end = ends_in(holder);
                next_release = next_release.min(end);
                for share in holder.lease_on(node).into_iter().flat_map(|lease| &lease.gpus) {
                    let card = &mut free_at[usize::from(share.card)];
                    *card = Some(card.unwrap_or(end).max(end));
                }
            }
            for (group, of_type) in class.groups.iter().enumerate() {
                let cards = of_type.cards.iter().filter_map(|&card| free_at[usize::from(card)]);
                let mut free_at: SmallVec<_> = cards.collect();
                free_at.sort_by(f64::total_cmp);
                let gpu_type = types.entry(of_type.kind.clone()).or_default();
                gpu_type.bays.push(bays.len());
                gpu_type.cards += free_at.len();
                bays.push(Bay { node, group, free_at, next_release });
            }
        }
        Self { bays, types }
    }

    /// Absent if too few nodes that the job may use have the type.
    pub fn earliest(&self, job: &JobInfo, gpu_type: &Label, txn: &PassTxn) -> Option<Opening> {
        let of_type = self.types.get(gpu_type)?;
        let discount = (of_type.cards as f64).sqrt().min(MOST_DISCOUNT);
        let opening_at = |position: usize, at: f64| {
            let start = txn.now() + Millis::hours(1).scaled(at);
            // The end of an advance reservation is no prediction.
            let until = txn.view().reserved_until(job, self.bays[position].node, start);
            let certain = until.map_or(0.0, |until| (until - txn.now()).as_hours());
            Opening {
                at: at.max(certain),
                wait: (at / discount).max(certain),
                bays: smallvec![position],
            }
        };
        let shape = txn.view().shape(job);
        let nodes = shape.request.nodes as usize;
        let last_card = (shape.gpus().cards() as usize).checked_sub(1)?;
        // The soonest so far, in order.
        let mut soonest = SmallVec::<[Opening; 2]>::new();
        for &position in &of_type.bays {
            let bay = &self.bays[position];
            let is_in_time =
                |at: f64| soonest.get(nodes - 1).is_none_or(|last| at / discount < last.wait);
            if bay.free_at.get(last_card).is_some_and(|&cards_free_at| is_in_time(cards_free_at))
                && let Some(at) = bay.wait_for(job, txn).filter(|&at| is_in_time(at))
            {
                let opening = opening_at(position, at);
                soonest
                    .insert(soonest.partition_point(|other| other.wait <= opening.wait), opening);
                soonest.truncate(nodes);
            }
        }
        let taken = soonest.get(..nodes)?;
        let bays = taken.iter().flat_map(|opening| opening.bays.clone()).collect();
        taken.last().map(|last| Opening { at: last.at, wait: last.wait, bays })
    }

    /// Gives a job that wants `gpus` on each node the opening, for that many hours.
    pub fn book(&mut self, opening: &Opening, gpus: Gpus, hours: f64) {
        // Several shares of a card run side by side.
        let hours = hours * gpus.as_f64().min(1.0);
        for &position in &opening.bays {
            let free_at = &mut self.bays[position].free_at;
            free_at[..gpus.cards() as usize].fill(opening.at + hours);
            free_at.sort_by(f64::total_cmp);
        }
    }
}

impl Bay {
    /// Absent if the job may not use these cards.
    fn wait_for(&self, job: &JobInfo, txn: &PassTxn) -> Option<f64> {
        let view = txn.view();
        let shape = view.shape(job);
        let demand = shape.demand_on(view.cluster(), self.node)?;
        demand.rank_of(self.group)?;
        if !shape.admits(self.node) || !txn.limits(job).allows_node(self.node) {
            return None;
        }
        let for_cards = *self.free_at.get(shape.gpus().cards() as usize - 1)?;
        let free = view.capacity().free_on(self.node);
        let has_the_rest =
            free.cores >= demand.cores && free.memory + shape.poolable >= demand.memory;
        Some(if has_the_rest { for_cards } else { for_cards.max(self.next_release) })
            .filter(|wait| wait.is_finite())
    }
}

/// The nodes with GPUs that are likeliest to have room soon.
fn sampled_nodes(txn: &PassTxn) -> Vec<NodeId> {
    let view = txn.view();
    let cluster = view.cluster();
    let with_a_gpu = view.capacity().nodes_with(Amounts { gpus: Gpus::ONE, ..Amounts::default() });
    let leases = view.assignments().iter().take(LOOKED_AT).flat_map(|holder| &holder.allocation);
    let mut by_class = vec![Vec::new(); cluster.classes().len()];
    for node in with_a_gpu.take(LOOKED_AT).chain(leases.map(|lease| lease.node)) {
        let picked = &mut by_class[cluster.node(node).class];
        if picked.len() < NODES_OF_A_CLASS && cluster.node(node).open && !picked.contains(&node) {
            picked.push(node);
            if by_class.iter().all(|picked| picked.len() == NODES_OF_A_CLASS) {
                break;
            }
        }
    }
    by_class.concat()
}

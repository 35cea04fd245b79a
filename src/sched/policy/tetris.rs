//! `tetris` and `tetris-far`: a machine takes the job that lines up best with what it has free,
//! less a penalty for the job's remaining work (Grandl et al., 2014, as Bede's slides extend it).
//!
//! The slides give no order of machines. Here the emptiest chooses, one job at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::Policy;
use super::lanes::{Alike, alike};
use crate::model::{
    Allocation, JobId, Lease, Millis, NodeId, Rank, SlowdownCurve, Time, pooled_share,
};
use crate::sched::board::Board;
use crate::sched::capacity::Amounts;
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;
use crate::sched::place::Packing;

/// Of jobs that differ only in length and slowdown, this many of the shortest are compared.
const SHORTEST: usize = 32;

#[derive(Clone, Default)]
pub struct Tetris {
    buckets: BTreeMap<Alike, Bucket>,
}

#[derive(Clone, Default)]
struct Bucket {
    by_length: BTreeMap<(Millis, (Time, JobId)), Entry>,
    /// The sum of the jobs' slowed lengths in seconds, as a cubic in the pooled share.
    work: [f64; 4],
}

impl Bucket {
    fn count(&mut self, entry: &Entry, sign: f64) {
        let SlowdownCurve([a, b, c]) = entry.curve.unwrap_or_default();
        for (sum, term) in self.work.iter_mut().zip([1.0, a, b, c]) {
            *sum += sign * entry.length.seconds() * term;
        }
    }

    /// The job with the least slowed length, and that length.
    fn quickest(&self, leases: &[Lease]) -> Option<(f64, &Entry)> {
        let mut best: Option<(f64, &Entry)> = None;
        for entry in self.by_length.values().take(SHORTEST) {
            if best.is_some_and(|(least, _)| least <= entry.length.seconds()) {
                break;
            }
            let slowed = entry.stretch(leases).apply(entry.length).seconds();
            best = best.filter(|&(least, _)| least <= slowed).or(Some((slowed, entry)));
        }
        best
    }
}

/// A bucket's quickest job on one machine, with the slides' `a` and `b`.
struct Offer {
    entry: Entry,
    leases: Allocation,
    alignment: f64,
    work: f64,
}

impl Policy for Tetris {
    fn enqueue(&mut self, entry: &Entry) {
        let bucket = self.buckets.entry(alike(entry)).or_default();
        bucket.by_length.insert((entry.length, entry.arrival()), *entry);
        bucket.count(entry, 1.0);
    }

    fn dequeue(&mut self, entry: &Entry) {
        let Some(bucket) = self.buckets.get_mut(&alike(entry)) else { return };
        if bucket.by_length.remove(&(entry.length, entry.arrival())).is_some() {
            bucket.count(entry, -1.0);
        }
        if bucket.by_length.is_empty() {
            self.buckets.remove(&alike(entry));
        }
    }

    fn plan(&mut self, draft: &mut Draft) {
        if !self.anything_fits(draft) {
            return;
        }
        let board = draft.board();
        let open = board.capacity.nodes_with(Amounts::default());
        let mut machines: BinaryHeap<_> = open.map(|node| emptiness(board, node)).collect();
        while let Some((_, Reverse(node))) = machines.pop() {
            match self.choose(draft, node) {
                Some(Offer { entry, leases, .. })
                    if draft.start(&entry, leases.clone()).is_some() =>
                {
                    if !draft.is_waiting(&entry) {
                        self.dequeue(&entry);
                    }
                    machines.push(emptiness(draft.board(), node));
                }
                _ if self.anything_fits(draft) => {}
                _ => return,
            }
        }
    }
}

impl Tetris {
    fn anything_fits(&self, draft: &mut Draft) -> bool {
        let mut firsts =
            self.buckets.values().filter_map(|bucket| bucket.by_length.values().next());
        firsts.any(|entry| draft.is_allowed(entry) && draft.has_room(entry))
    }

    fn choose(&self, draft: &Draft, node: NodeId) -> Option<Offer> {
        // Sums over every job that could run here, whose ratio is that of the means.
        let (mut offers, mut all_alignment, mut all_work) = (Vec::new(), 0.0, 0.0);
        for bucket in self.buckets.values() {
            let Some(leases) =
                bucket.by_length.values().next().and_then(|like| place(draft, like, node))
            else {
                continue;
            };
            let Some((length, &entry)) = bucket.quickest(&leases) else { continue };
            let (size, alignment) = size_and_alignment(draft.board(), &leases[0]);
            let pooled = pooled_share(&leases);
            all_alignment += alignment * bucket.by_length.len() as f64;
            all_work += size * bucket.work.iter().rfold(0.0, |sum, term| sum * pooled + term);
            offers.push(Offer { entry, leases, alignment, work: size * length });
        }
        let weight = if all_work > 0.0 { all_alignment / all_work } else { 0.0 };
        let score = |offer: &Offer| offer.alignment - weight * offer.work;
        offers.into_iter().max_by(|a, b| {
            score(a).total_cmp(&score(b)).then(b.entry.arrival().cmp(&a.entry.arrival()))
        })
    }
}

/// A job of several nodes takes the first that fit.
fn place(draft: &Draft, entry: &Entry, node: NodeId) -> Option<Allocation> {
    let alone = draft.board().request(entry).nodes == 1;
    let packing = if alone { Packing::On(node) } else { Packing::FirstFit };
    let place = || draft.place_if(entry, packing, Rank::ANY, draft.end_of(entry), |_| true);
    draft.is_allowed(entry).then(place)?
}

/// The sum of the lease's shares of its machine's resources, and the same with each share weighted
/// by what is unused, in cores, GiB and GPUs.
fn size_and_alignment(board: &Board, lease: &Lease) -> (f64, f64) {
    let (class, free) = (board.cluster.class_of(lease.node), board.books().node(lease.node));
    let resources = [
        (lease.cores.as_f64(), class.cores.as_f64(), free.cores.as_f64()),
        (lease.local_memory.gib(), class.memory.gib(), free.memory.gib()),
        (lease.pool_memory.gib(), class.pool_size.gib(), board.pool_free_on(lease.node).gib()),
        (lease.gpu_total().as_f64(), class.gpus().as_f64(), free.gpus.as_f64()),
    ];
    let asked = resources.into_iter().filter(|&(asked, ..)| asked > 0.0);
    asked.fold((0.0, 0.0), |(size, alignment), (asked, all, unused)| {
        (size + asked / all, alignment + asked / all * unused)
    })
}

/// Orders machines, the emptiest last.
fn emptiness(board: &Board, node: NodeId) -> (u64, Reverse<NodeId>) {
    let (class, free) = (board.cluster.class_of(node), board.books().node(node));
    let parts = [
        (free.cores.0, class.cores.0),
        (free.memory.0, class.memory.0),
        (free.gpus.0, class.gpus().0),
    ];
    let shares = parts.into_iter().map(|(free, all)| free as f64 / all.max(1) as f64);
    (shares.sum::<f64>().to_bits(), Reverse(node))
}

//! `tetris` and `tetris-far`: a machine takes the job that lines up best with what it has free,
//! less a penalty for the job's remaining work (Grandl et al., 2014, as Bede's slides extend it).
//!
//! The slides give no order of machines. Here the emptiest chooses, one job at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::fifos::EquivalenceKey;
use super::{Placement, Policy, PolicyKind, ScorerSource};
use crate::model::{Allocation, Lease, Millis, NodeId, Rank, SlowdownCurve, pooled_share};
use crate::sched::pass::{PassTxn, View};
use crate::sched::place::NodeScorer;
use crate::sched::state::{Amounts, Arrival, JobInfo, PoolPolicy};

inventory::submit!(PolicyKind {
    name: "tetris",
    scorer: ScorerSource::Fixed(Placement { pool_policy: PoolPolicy::NEVER, ..Placement::DEFAULT }),
    build: || Box::<Tetris>::default(),
});
inventory::submit!(PolicyKind {
    name: "tetris-far",
    scorer: ScorerSource::Fixed(Placement::DEFAULT),
    build: || Box::<Tetris>::default(),
});

/// Of jobs that differ only in length and slowdown, this many of the shortest are compared.
const SHORTEST: usize = 32;

#[derive(Clone, Default)]
struct Tetris {
    buckets: BTreeMap<EquivalenceKey, Bucket>,
}

/// The waiting jobs that differ only in length and slowdown.
#[derive(Clone, Default)]
struct Bucket {
    by_length: BTreeMap<(Millis, Arrival), JobInfo>,
    /// The sum of the jobs' slowed lengths in seconds, as a cubic in the pooled share.
    work: [f64; 4],
}

impl Bucket {
    fn count(&mut self, job: &JobInfo, sign: f64) {
        let SlowdownCurve([a, b, c]) = job.curve.unwrap_or_default();
        for (sum, term) in self.work.iter_mut().zip([1.0, a, b, c]) {
            *sum += sign * job.length.seconds() * term;
        }
    }

    /// The job with the least slowed length, and that length.
    fn quickest(&self, leases: &[Lease]) -> Option<(f64, &JobInfo)> {
        let mut best: Option<(f64, &JobInfo)> = None;
        for job in self.by_length.values().take(SHORTEST) {
            if best.is_some_and(|(least, _)| least <= job.length.seconds()) {
                break;
            }
            let slowed = job.slowdown_beside_gpus(leases).apply(job.length).seconds();
            best = best.filter(|&(least, _)| least <= slowed).or(Some((slowed, job)));
        }
        best
    }
}

/// A bucket's quickest job on one machine, with the slides' `a` and `b`.
struct Offer {
    job: JobInfo,
    leases: Allocation,
    alignment: f64,
    work: f64,
}

impl Policy for Tetris {
    fn enqueue(&mut self, job: &JobInfo, _: View) {
        let bucket = self.buckets.entry(EquivalenceKey::of(job)).or_default();
        bucket.by_length.insert((job.length, job.arrival()), *job);
        bucket.count(job, 1.0);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        let Some(bucket) = self.buckets.get_mut(&EquivalenceKey::of(job)) else { return };
        if bucket.by_length.remove(&(job.length, job.arrival())).is_some() {
            bucket.count(job, -1.0);
        }
        if bucket.by_length.is_empty() {
            self.buckets.remove(&EquivalenceKey::of(job));
        }
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        if !self.anything_fits(txn) {
            return;
        }
        let view = txn.view();
        let open = view.capacity().nodes_with(Amounts::default());
        let mut machines: BinaryHeap<_> = open.map(|node| emptiness(view, node)).collect();
        while let Some((_, Reverse(node))) = machines.pop() {
            match self.choose(txn, node) {
                Some(Offer { job, leases, .. }) if txn.start(&job, leases.clone()).is_some() => {
                    if !txn.is_waiting(&job) {
                        self.dequeue(&job);
                    }
                    machines.push(emptiness(txn.view(), node));
                }
                _ if self.anything_fits(txn) => {}
                _ => return,
            }
        }
    }
}

impl Tetris {
    fn anything_fits(&self, txn: &mut PassTxn) -> bool {
        let mut firsts =
            self.buckets.values().filter_map(|bucket| bucket.by_length.values().next());
        firsts.any(|job| txn.is_allowed(job) && txn.has_room(job))
    }

    fn choose(&self, txn: &PassTxn, node: NodeId) -> Option<Offer> {
        // Sums over every job that could run here, whose ratio is that of the means.
        let mut all_alignment = 0.0;
        let mut all_work = 0.0;
        let mut offers = Vec::new();
        for bucket in self.buckets.values() {
            let Some(leases) =
                bucket.by_length.values().next().and_then(|like| place(txn, like, node))
            else {
                continue;
            };
            let Some((length, &job)) = bucket.quickest(&leases) else { continue };
            let (size, alignment) = size_and_alignment(txn.view(), &leases[0]);
            let pooled = pooled_share(&leases);
            all_alignment += alignment * bucket.by_length.len() as f64;
            all_work += size * bucket.work.iter().rfold(0.0, |sum, term| sum * pooled + term);
            offers.push(Offer { job, leases, alignment, work: size * length });
        }
        let weight = if all_work > 0.0 { all_alignment / all_work } else { 0.0 };
        let score = |offer: &Offer| offer.alignment - weight * offer.work;
        offers.into_iter().max_by(|a, b| {
            score(a).total_cmp(&score(b)).then(b.job.arrival().cmp(&a.job.arrival()))
        })
    }
}

/// A job of several nodes takes the first that fit.
fn place(txn: &PassTxn, job: &JobInfo, node: NodeId) -> Option<Allocation> {
    let alone = txn.view().shape(job).request.nodes == 1;
    let scorer = if alone { NodeScorer::On(node) } else { NodeScorer::FirstFit };
    let place = || txn.place_if(job, scorer, Rank::ANY, txn.end_of(job), |_| true);
    txn.is_allowed(job).then(place)?
}

/// The sum of the lease's shares of its machine's resources, and the same with each share weighted
/// by what is unused, in cores, GiB and GPUs.
fn size_and_alignment(view: View, lease: &Lease) -> (f64, f64) {
    let class = view.cluster().class_of(lease.node);
    let free = view.capacity().free_on(lease.node);
    let resources = [
        (lease.cores.as_f64(), class.cores.as_f64(), free.cores.as_f64()),
        (lease.local_memory.gib(), class.memory.gib(), free.memory.gib()),
        (lease.pool_memory.gib(), class.pool_size.gib(), view.pool_free_on(lease.node).gib()),
        (lease.gpu_total().as_f64(), class.gpus().as_f64(), free.gpus.as_f64()),
    ];
    let asked = resources.into_iter().filter(|&(asked, ..)| asked > 0.0);
    asked.fold((0.0, 0.0), |(size, alignment), (asked, all, unused)| {
        (size + asked / all, alignment + asked / all * unused)
    })
}

/// Orders machines, the emptiest last.
fn emptiness(view: View, node: NodeId) -> (u64, Reverse<NodeId>) {
    let class = view.cluster().class_of(node);
    let free = view.capacity().free_on(node);
    let parts = [
        (free.cores.0, class.cores.0),
        (free.memory.0, class.memory.0),
        (free.gpus.0, class.gpus().0),
    ];
    let shares = parts.into_iter().map(|(free, all)| free as f64 / all.max(1) as f64);
    (shares.sum::<f64>().to_bits(), Reverse(node))
}

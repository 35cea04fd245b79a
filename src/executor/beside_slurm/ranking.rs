//! The fewest changes of priority that put Slurm's queue in our order.
//!
//! Slurm goes by priority, and among equals by age. Only the order counts, so a job whose priority is
//! already between those of its neighbours is left alone, however Slurm's other factors have moved it.

use std::cmp::Reverse;

use super::queue::SlurmId;

/// Between jobs that get fresh priorities. It leaves room for others, and for Slurm's factors to drift.
const STEP: i64 = 1 << 16;
/// A `SiteFactor` cannot raise a job much further.
pub const MAX_PRIORITY: i64 = 2_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ranked {
    pub id: SlurmId,
    pub priority: i64,
}

impl Ranked {
    /// The greater goes first.
    fn key(self) -> (i64, Reverse<SlurmId>) {
        (self.priority, Reverse(self.id))
    }
}

/// The jobs that need a new priority, with it. All of `order` are to go before `best_other`, which is the
/// first of the jobs that we do not rank.
pub fn new_priorities(order: &[Ranked], best_other: Option<Ranked>) -> Vec<Ranked> {
    let floor = best_other.map_or(0, |job| job.priority);
    let kept = longest_run_in_order(order, best_other);
    let changes = fill_gaps(order, &kept, floor).or_else(|| fill_gaps(order, &[], floor));
    changes.unwrap_or_default()
}

/// The positions of as many jobs as possible that are in the right order already.
fn longest_run_in_order(order: &[Ranked], best_other: Option<Ranked>) -> Vec<usize> {
    // For each length, the position of the best job with which a run of that length ends.
    let mut ends: Vec<usize> = Vec::new();
    let mut previous = vec![None; order.len()];
    for (position, job) in order.iter().enumerate() {
        if best_other.is_some_and(|other| other.key() > job.key()) {
            continue;
        }
        let length = ends.partition_point(|&end| order[end].key() > job.key());
        previous[position] = ends[..length].last().copied();
        match ends.get_mut(length) {
            Some(end) => *end = position,
            None => ends.push(position),
        }
    }
    let mut run: Vec<_> = std::iter::successors(ends.last().copied(), |&at| previous[at]).collect();
    run.reverse();
    run
}

/// Spreads the other jobs evenly between those that are `kept`. Absent if some gap is too narrow.
fn fill_gaps(order: &[Ranked], kept: &[usize], floor: i64) -> Option<Vec<Ranked>> {
    let mut changes = Vec::new();
    let mut above = None;
    let mut start = 0;
    for end in kept.iter().copied().chain([order.len()]) {
        let below = order.get(end).map_or(floor, |job| job.priority);
        let between = &order[start..end];
        let intervals = between.len() as i64 + 1;
        let top = above.unwrap_or((below + STEP * intervals).min(MAX_PRIORITY));
        let step = (top - below) / intervals;
        if step < 1 && !between.is_empty() {
            return None;
        }
        let lowered =
            |(place, job): (i64, &Ranked)| Ranked { id: job.id, priority: top - step * place };
        changes.extend((1..).zip(between).map(lowered));
        above = Some(below);
        start = end + 1;
    }
    Some(changes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn job(id: u32, priority: i64) -> Ranked {
        Ranked { id: SlurmId(id), priority }
    }

    #[test]
    fn a_newcomer_that_passes_a_backlog_is_the_only_job_to_change() {
        let order: Vec<_> = [1000].into_iter().chain(0..1000).map(|id| job(id, 1)).collect();
        assert_eq!(new_priorities(&order, None), [job(1000, 1 + STEP)]);
    }

    #[test]
    fn a_job_that_falls_to_the_back_is_the_only_one_to_change() {
        let order = [job(2, 300), job(3, 200), job(4, 100), job(1, 400)];
        assert_eq!(new_priorities(&order, None), [job(1, 50)]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn the_changes_give_the_order_and_leave_nothing_more_to_change(
            ids in Just(Vec::from_iter(0..30u32)).prop_shuffle(),
            priorities in prop::collection::vec(prop_oneof![1..5i64, 1..MAX_PRIORITY], 0..30),
            other in prop::option::of(1..1000i64),
        ) {
            let mut order: Vec<_> = ids.iter().zip(priorities).map(|(&id, it)| job(id, it)).collect();
            let other = other.map(|priority| job(99, priority));
            for change in new_priorities(&order, other) {
                prop_assert!((1..=MAX_PRIORITY).contains(&change.priority));
                *order.iter_mut().find(|job| job.id == change.id).unwrap() = change;
            }
            let keys: Vec<_> = order.iter().chain(&other).map(|job| job.key()).collect();
            prop_assert!(keys.is_sorted_by(|a, b| a > b));
            prop_assert_eq!(new_priorities(&order, other), []);
        }
    }
}

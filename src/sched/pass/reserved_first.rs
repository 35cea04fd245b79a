//! Starting jobs on what their accounts have reserved in advance, ahead of any policy.

use std::ops::Bound;

use super::txn::PassTxn;
use crate::model::{AdvanceReservation, Allocation, Lease, Rank};
use crate::sched::place::NodeScorer;
use crate::sched::state::JobInfo;

/// A pass tries this many such jobs in vain before it gives up on the rest.
const MAX_MISSES: usize = 1024;

/// Goes through the jobs of those accounts in order of submission. Returns whether any started.
pub fn start_on_advance_reservations(txn: &mut PassTxn) -> bool {
    let mut misses = 0;
    let mut started = false;
    let mut next = txn.state.queue.with_advance_reservation.values().next().copied();
    while let Some(job) = next.filter(|_| misses < MAX_MISSES) {
        if place_on_own_reservation(txn, &job).and_then(|leases| txn.start(&job, leases)).is_some()
        {
            // An array may have more tasks to start.
            started = true;
            continue;
        }
        if txn.is_waiting(&job) {
            misses += 1;
        }
        let later = (Bound::Excluded(job.arrival()), Bound::Unbounded);
        next = txn.state.queue.with_advance_reservation.range(later).next().map(|(_, job)| *job);
    }
    started
}

fn place_on_own_reservation(txn: &PassTxn, job: &JobInfo) -> Option<Allocation> {
    let own = || {
        txn.state.advance_reservations().iter().filter(|reservation| {
            reservation.is_open(txn.now) && reservation.is_for(txn.state.account_of(job))
        })
    };
    if own().next().is_none() || !txn.is_ready(job) {
        return None;
    }
    txn.place_if(job, NodeScorer::Preferred, Rank::ANY, txn.end_of(job), |leases| {
        leases.iter().all(|lease| own().any(|reservation| draws_on(lease, reservation)))
    })
}

/// Whether the lease is on a reserved node and, if only part of that is reserved, uses its devices.
fn draws_on(lease: &Lease, reservation: &AdvanceReservation) -> bool {
    let uses_part = reservation
        .part
        .as_ref()
        .is_none_or(|part| lease.devices.iter().any(|(name, _)| part.devices.contains_key(name)));
    reservation.has(lease.node) && uses_part
}

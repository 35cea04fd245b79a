//! Advance reservations opening and closing.

use crate::engine::Engine;
use crate::model::{AdvanceReservation, JobId};

/// Makes these the cluster's reservations, less those that are over.
pub fn replace(engine: &mut Engine, mut reservations: Vec<AdvanceReservation>) {
    let now = engine.now;
    reservations.retain(|reservation| reservation.until > now);
    reservations.sort_by_key(|reservation| reservation.from);
    let edges = reservations.iter().flat_map(|reservation| [reservation.from, reservation.until]);
    engine.timers.set_reservation_edge(edges.filter(|&edge| edge > now).min());
    engine.outbox.advance_reservations_changed = true;

    let jobs = engine.jobs.records_from(JobId::FIRST).map(|record| &record.info);
    engine
        .sched
        .set_advance_reservations(reservations, jobs.filter(|info| info.named_account.is_some()));
    engine.timers.request_pass(now);
}

//! Making and cancelling advance reservations.

use crate::engine::lifecycle::advance_reservations;
use crate::engine::{BadRequest, Conflict, Denial, Engine, Refusal};
use crate::model::{AdvanceReservation, Caller, Name, Time};
use crate::sched::{jobs_in_the_way, overbooked_node};

const MAX_RESERVATIONS: usize = 1000;

pub fn reserve(
    engine: &mut Engine,
    caller: &Caller,
    reservation: AdvanceReservation,
    force: bool,
) -> Result<(), Refusal> {
    check_may_reserve(engine, caller, reservation.account())?;
    if reservation.until <= reservation.from.max(engine.now) {
        return Err(BadRequest::ReservationEndsTooEarly.into());
    }
    let existing = engine.advance_reservations();
    if existing.iter().any(|other| other.name == reservation.name) {
        return Err(Conflict::ReservationNameTaken(reservation.name).into());
    }
    if existing.len() == MAX_RESERVATIONS {
        return Err(Conflict::TooManyReservations { most: MAX_RESERVATIONS }.into());
    }
    // Maintenance will happen whatever else is there.
    if reservation.account().is_some() {
        check_devices(engine, &reservation)?;
        check_other_reservations(engine, &reservation)?;
        if !force {
            check_running_jobs(engine, &reservation)?;
        }
    }
    let mut all = existing.to_vec();
    all.push(reservation);
    advance_reservations::replace(engine, all);
    Ok(())
}

pub fn cancel(engine: &mut Engine, caller: &Caller, name: &str) -> Result<(), Refusal> {
    let is_named = |reservation: &AdvanceReservation| reservation.name.eq_ignore_ascii_case(name);
    let mut all = engine.advance_reservations().to_vec();
    let Some(named) = all.iter().find(|reservation| is_named(reservation)) else {
        return Err(BadRequest::UnknownReservation(name.into()).into());
    };
    check_may_reserve(engine, caller, named.account())?;
    all.retain(|reservation| !is_named(reservation));
    advance_reservations::replace(engine, all);
    Ok(())
}

fn check_may_reserve(
    engine: &Engine,
    caller: &Caller,
    account: Option<&Name>,
) -> Result<(), Denial> {
    let Some(account) = account else {
        return if caller.admin { Ok(()) } else { Err(Denial::MaintenanceNeedsAdmin) };
    };
    let declared = engine.settings.accounts.get(account);
    let granted = declared.is_some_and(|rules| rules.may_reserve && rules.members.include(caller));
    if caller.admin || granted {
        return Ok(());
    }
    Err(Denial::MayNotReserve { user: caller.user.clone(), account: account.clone() })
}

fn check_devices(engine: &Engine, reservation: &AdvanceReservation) -> Result<(), Conflict> {
    let Some(part) = &reservation.part else { return Ok(()) };
    for &node in &reservation.nodes {
        let spec = &engine.cluster().node(node).spec;
        for (device, &wanted) in &part.devices {
            let has = spec.devices.get(device).copied().unwrap_or(0);
            if has < wanted {
                let node = spec.name.clone();
                return Err(Conflict::TooFewDevices { node, device: device.clone(), has, wanted });
            }
        }
    }
    Ok(())
}

fn check_other_reservations(
    engine: &Engine,
    reservation: &AdvanceReservation,
) -> Result<(), Conflict> {
    let Some((node, rivals)) = overbooked_node(engine.planned(), reservation) else {
        return Ok(());
    };
    let node = engine.cluster().name(node).clone();
    if rivals.is_empty() {
        return Err(Conflict::TooFewCores { node });
    }
    let by = rivals.iter().map(|rival| rival.name.clone()).collect();
    Err(Conflict::AlreadyReserved { node, by })
}

fn check_running_jobs(engine: &Engine, reservation: &AdvanceReservation) -> Result<(), Conflict> {
    let ends = jobs_in_the_way(engine.planned(), reservation);
    let Some(&last_end) = ends.values().max() else { return Ok(()) };
    let jobs = ends.keys().filter_map(|&id| engine.jobs.get(id)).map(|job| job.reference());
    Err(Conflict::JobsInTheWay {
        jobs: jobs.collect(),
        clear_in: (last_end != Time::MAX).then(|| last_end - engine.now),
    })
}

//! Two or three controllers over a model of etcd.

use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use super::storage::{Disk, Storage};
use super::{NODES, Simulation};
use crate::model::{JobState, Millis};
use crate::store::log::testing::{Fate, Link, ModelClient, ModelEtcd};
use crate::store::log::{Replica, Tenure};
use crate::store::{Store, StoreError};
use crate::trace::Random;

const SEEDS: u32 = 1000;
const STEPS: usize = 600;

/// The defences against a deposed leader, each of which a test can take out.
#[derive(Clone, Copy)]
struct Defences {
    /// etcd refuses its writes.
    guards: bool,
    /// Its clock runs on while it is frozen, so it knows that its lease is in doubt.
    true_clocks: bool,
    /// Agents refuse its epoch.
    epochs: bool,
}

/// A paused virtual machine can lose the time of its pause, so true clocks are not counted on.
const USUAL: Defences = Defences { guards: true, true_clocks: false, epochs: true };

struct Replicas {
    etcd: ModelEtcd,
    seats: Vec<Seat>,
    true_clocks: bool,
}

struct Seat {
    client: Arc<ModelClient>,
    cache: Disk,
    replica: Replica,
    tenure: Option<Arc<Tenure>>,
    freeze: Option<Freeze>,
}

#[derive(Clone, Copy, PartialEq)]
enum Freeze {
    ClockRuns,
    ClockStops,
}

impl Seat {
    /// One whose state directory is empty.
    fn new(etcd: &ModelEtcd) -> Self {
        let client = etcd.client();
        let cache = Disk::default();
        let replica = Replica::over(client.clone(), Box::new(cache.clone()));
        Self { client, cache, replica, tenure: None, freeze: None }
    }
}

/// Returns nothing after a fault that the simulation has inflicted, and panics after any other.
fn survive<T>(result: Result<T, StoreError>) -> Option<T> {
    let is_inflicted = |why: &StoreError| why.is_passing() || matches!(why, StoreError::Io(_));
    result.inspect_err(|why| assert!(is_inflicted(why), "{why}")).ok()
}

impl Storage for Replicas {
    fn seats(&self) -> usize {
        self.seats.len()
    }

    fn open(&mut self, seat: usize) -> Option<Store> {
        let Seat { replica, tenure, .. } = &mut self.seats[seat];
        survive(replica.follow())?;
        let won = replica.campaign("here:1").ok()??;
        let store = survive(replica.take_office(won.clone()));
        match store {
            Some(_) => *tenure = Some(won),
            None => won.resign(),
        }
        store
    }

    fn close(&mut self, seat: usize, was_killed: bool) {
        self.seats[seat].freeze = None;
        if let Some(tenure) = self.seats[seat].tenure.take().filter(|_| !was_killed) {
            tenure.resign();
        }
    }

    fn is_frozen(&self, seat: usize) -> bool {
        self.seats[seat].freeze.is_some()
    }

    fn pass_time(&mut self, length: Millis) {
        let length = Duration::from(length);
        self.etcd.server().pass_time(length);
        for seat in &self.seats {
            match (seat.freeze, &seat.tenure) {
                (Some(Freeze::ClockStops), _) => seat.client.link().clock_lost += length,
                (None, Some(tenure)) => _ = tenure.renew(),
                _ => {}
            }
        }
    }

    fn misbehave(&mut self, random: &mut Random) {
        let mut below = |limit: usize| random.between(0.0, limit as f64) as usize;
        let count = self.seats.len();
        let seat = &mut self.seats[below(count)];
        let freeze =
            if self.true_clocks || below(4) == 0 { Freeze::ClockRuns } else { Freeze::ClockStops };
        match below(20) {
            0..5 if seat.freeze.is_some() => seat.freeze = None,
            _ if seat.freeze.is_some() => {}
            0..6 if seat.tenure.is_some() => seat.freeze = Some(freeze),
            0..2 => *seat = Seat::new(&self.etcd),
            6..8 => seat.client.link().is_cut = true,
            8..12 => {
                // Five in a row take longer than the lease is trusted for.
                for _ in 0..1 + below(5) {
                    let fate = [Fate::Lost, Fate::Applied, Fate::InFlight][below(3)];
                    seat.client.link().fates.push_back(fate);
                }
            }
            12 => seat.cache.misbehave(random),
            13 => self.etcd.server().is_full = true,
            14..17 => {
                _ = seat.tenure.as_ref().map(|tenure| survive(seat.replica.write_snapshot(tenure)))
            }
            _ => self.etcd.server().land_late_writes(),
        }
        if random.chance(0.4) {
            self.etcd.server().is_full = false;
            self.seats.iter().for_each(|seat| seat.client.link().is_cut = false);
        }
    }

    fn heal(&mut self) {
        self.etcd.server().is_full = false;
        self.etcd.server().land_late_writes();
        for seat in &mut self.seats {
            seat.freeze = None;
            seat.cache.heal();
            let mut link = seat.client.link();
            *link = Link { clock_lost: link.clock_lost, ..Link::default() };
        }
    }
}

impl Simulation {
    /// A controller that has just thawed finds agents at its door, before it has found that it is deposed.
    fn reconnect_every_node(&mut self) {
        for node in 0..NODES {
            self.hang_up(node, true);
            self.run_agent(node, usize::MAX, 0);
            self.deliver(self.wires.len().saturating_sub(1), usize::MAX, false);
            self.run_agent(node, usize::MAX, 0);
        }
    }
}

struct Outcome {
    states: Vec<JobState>,
    terms: usize,
}

fn simulate(seed: u32, defences: Defences) -> Outcome {
    let etcd = ModelEtcd::default();
    etcd.server().ignores_guards = !defences.guards;
    let seats = (0..2 + seed / 4 % 2).map(|_| Seat::new(&etcd)).collect();
    let replicas = Replicas { etcd, seats, true_clocks: defences.true_clocks };
    let mut simulation = Simulation::over(Box::new(replicas), seed.into());
    simulation.agents_see_epochs = defences.epochs;
    for step in 0..STEPS {
        simulation.misbehave();
        if step % 12 == 0 {
            simulation.storage.misbehave(&mut simulation.random);
        }
        if simulation.answering_seats().len() > 1 {
            simulation.reconnect_every_node();
        }
        // Standbys look for a vacancy all the time.
        let seat = simulation.below(simulation.leaders.len());
        simulation.start_controller(seat);
    }
    simulation.settle();
    Outcome { states: simulation.audit(), terms: simulation.terms }
}

/// Whether some seed goes wrong in one of the `expected` ways.
fn is_noticed(defences: Defences, expected: &[&str]) -> bool {
    (0..SEEDS).any(|seed| {
        let Err(panic) = catch_unwind(|| simulate(seed, defences)) else { return false };
        let message = panic.downcast_ref::<String>().cloned().unwrap_or_default();
        expected.iter().any(|words| message.contains(words))
    })
}

#[test]
fn through_any_failover_no_job_is_lost_repeated_or_killed_and_nothing_is_leased_twice() {
    let seeds = crate::testing::seeded(SEEDS).cases;
    let mut states = Vec::new();
    let mut terms = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let outcome = simulate(seed, USUAL);
        states.extend(outcome.states);
        terms += outcome.terms;
    }
    // The lead changed hands often, and most work got done all the same.
    let completed = states.iter().filter(|&&state| state == JobState::Completed).count();
    println!("{terms} terms; {completed} of {} jobs completed", states.len());
    assert!(terms > 5 * seeds as usize && completed > states.len() / 2);
}

#[test]
fn while_clocks_are_true_the_lease_alone_silences_a_deposed_leader() {
    for seed in 0..SEEDS / 4 {
        println!("seed {seed}");
        simulate(seed, Defences { true_clocks: true, epochs: false, ..USUAL });
    }
}

#[test]
fn without_etcds_guards_a_job_is_lost() {
    assert!(is_noticed(Defences { guards: false, ..USUAL }, &["is lost", "a retry made a job"]));
}

#[test]
fn without_epochs_a_deposed_leader_kills_a_job() {
    assert!(is_noticed(Defences { epochs: false, ..USUAL }, &["stopped by a deposed leader"]));
}

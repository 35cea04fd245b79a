//! What is said of the future comes true: forecasts, guarantees and advance reservations.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::Rig;
use super::strategies::{job, nodes, reservation, settings};
use crate::engine::Engine;
use crate::engine::query;
use crate::model::{
    AdvanceReservation, Cores, Gpu, Gpus, JobId, JobSpec, Label, Memory, Millis, NodeId, NodeSpec,
    Purpose, Request, ReservedPart, Settings, Time,
};
use crate::sched::PolicyKind;

/// Every job has ended by then.
const END: Time = Time(i64::MAX / 4);

fn policy() -> impl Strategy<Value = PolicyKind> {
    prop_oneof![Just(PolicyKind::default()), select(PolicyKind::all().collect::<Vec<_>>())]
}

/// Jobs with limits, and the minutes until the next.
fn arrivals() -> impl Strategy<Value = Vec<(JobSpec, i64)>> {
    vec((job(1.0), 0..8i64), 1..25)
}

fn note_starts(engine: &Engine, starts: &mut BTreeMap<JobId, Time>) {
    for job in engine.jobs_from(JobId::FIRST).filter(|job| job.running().is_some()) {
        starts.entry(job.id).or_insert(engine.now());
    }
}

impl Rig {
    fn receive(&mut self, arrivals: Vec<(JobSpec, i64)>, mut observe: impl FnMut(&Engine)) {
        for (spec, gap) in arrivals {
            _ = self.submit(spec);
            self.run_until(self.engine.now() + Millis::minutes(gap), &mut observe);
        }
    }
}

/// Whether the jobs of other accounts leave the reservation what it is owed.
fn is_kept(reservation: &AdvanceReservation, engine: &Engine) -> bool {
    let node = reservation.nodes[0];
    let others = engine.jobs_on(node).filter(|job| !reservation.is_for(job.spec.account.as_ref()));
    let runs = others.filter_map(|job| job.running().filter(|run| run.stop.is_none()));
    let leases: Vec<_> =
        runs.flat_map(|run| run.allocation.iter()).filter(|lease| lease.node == node).collect();
    let (spec, Some(part)) = (&engine.cluster().node(node).spec, &reservation.part) else {
        return leases.is_empty();
    };
    let radios: u32 = leases.iter().flat_map(|lease| &lease.devices).map(|device| device.1).sum();
    let cores: u64 = leases.iter().map(|lease| lease.cores.0).sum();
    radios < spec.devices.values().sum() && cores + part.cores.0 <= spec.cores.0
}

fn assert_kept(engine: &Engine) {
    for reservation in
        engine.advance_reservations().iter().filter(|reservation| reservation.is_open(engine.now()))
    {
        assert!(is_kept(reservation, engine), "{reservation:?} at {:?}", engine.now());
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]

    #[test]
    fn with_no_new_jobs_every_start_is_as_forecast(
        policy in policy(), settings in settings(), nodes in nodes(), arrivals in arrivals(), advance_reservations in vec(reservation(), 0..2),
    ) {
        let (mut rig, mut starts) = (Rig::new(settings, policy, nodes), BTreeMap::new());
        advance_reservations.into_iter().for_each(|reservation| _ = rig.reserve(reservation, false));
        rig.receive(arrivals, |engine| note_starts(engine, &mut starts));
        let (forecast, before) = (query::forecast(rig.engine.clone(), |_, _| false), starts.clone());
        rig.run_until(END, |engine| note_starts(engine, &mut starts));
        for (job, start) in starts.into_iter().filter(|(job, _)| !before.contains_key(job)) {
            prop_assert_eq!(forecast.first_of(job).map(|expected| expected.at), Some(start), "job {}", job);
        }
    }

    #[test]
    fn a_guarantee_holds_whatever_arrives(
        policy in select(&["ttcc", "easy", "fcfs"][..]), settings in settings(), mut nodes in nodes(), arrivals in arrivals(),
        has_owners in any::<bool>(),
    ) {
        // `ttcc` guarantees nothing where nodes have owners.
        for node in &mut nodes {
            node.owner.take_if(|_| !has_owners);
        }
        let mut rig = Rig::new(settings, policy.parse().unwrap(), nodes);
        let (mut starts, mut promises) = (BTreeMap::new(), Vec::new());
        let mut observe = |engine: &Engine| {
            note_starts(engine, &mut starts);
            let jobs = engine.jobs_from(JobId::FIRST);
            promises.extend(jobs.filter_map(|job| Some((job.id, query::guaranteed_start(engine, job.id)?))));
        };
        rig.receive(arrivals, &mut observe);
        rig.run_until(END, &mut observe);
        for (job, latest) in promises {
            prop_assert!(starts[&job] <= latest, "job {job} was promised {latest:?} and started {:?}", starts[&job]);
        }
    }

    #[test]
    fn no_policy_runs_into_an_advance_reservation(
        policy in policy(), settings in settings(), nodes in nodes(), early in arrivals(), late in arrivals(), advance_reservations in vec(reservation(), 1..4),
    ) {
        let mut rig = Rig::new(settings, policy, nodes);
        rig.receive(early.into_iter().take(4).collect(), assert_kept);
        advance_reservations.into_iter().for_each(|reservation| _ = rig.reserve(reservation, false));
        rig.receive(late, assert_kept);
        rig.run_until(END, assert_kept);
        prop_assert_eq!(rig.engine.jobs_from(JobId::FIRST).count(), 0, "a job was left waiting");
    }
}

#[test]
fn a_mover_that_stays_after_all_lets_no_job_onto_what_is_reserved() {
    let radios = |count| (count > 0).then(|| (Label::literal("sdr"), count)).into_iter().collect();
    let node = |(name, cores, memory, kinds, sdr): (&str, _, _, &str, _)| NodeSpec {
        name: name.into(),
        cores: Cores::whole(cores),
        memory: Memory(memory),
        gpus: kinds.split_whitespace().map(|kind| Gpu::of_type(kind.parse().unwrap())).collect(),
        devices: radios(sdr),
        owner: (name == "1").then(|| "x".into()),
        ..NodeSpec::default()
    };
    let nodes =
        [("0", 3, 5, "b c", 2), ("1", 2, 4, "a a", 0), ("2", 3, 7, "a a", 2), ("3", 5, 4, "", 0)];
    let settings = Settings {
        move_cost: Millis::ZERO,
        move_interval: Millis::ZERO,
        max_chain: 2,
        ..Settings::default()
    };
    let mut rig = Rig::new(settings, PolicyKind::default(), nodes.map(node).into());

    let (any, cores) = (Request::default, |count| Some(Cores::whole(count)));
    let (pair, share) = (Request { nodes: 2, ..any() }, Request { gpus: Gpus(300), ..any() });
    let radio = |nodes, prefer: &str| Request {
        nodes,
        devices: radios(1),
        prefer: prefer.parse().unwrap(),
        ..any()
    };
    let job = |(user, owner, minutes, request, gap): (&str, bool, _, Request, _)| {
        let spec = JobSpec {
            user: user.into(),
            account: owner.then(|| "x".into()),
            qos: Some(Label::literal("gold")),
            limit: Some(Millis::minutes(minutes)),
            options: crate::model::JobOptions {
                movable: request.prefer != Default::default(),
                ..Default::default()
            },
            request: request.into(),
            ..JobSpec::default()
        };
        (spec, gap)
    };
    let early = [(14, radio(1, "")), (1, any()), (1, any()), (45, radio(2, "a,b,c"))];
    let late = [
        ("bo", true, 40, Request { cores: cores(2), ..pair.clone() }, 0),
        ("ann", false, 45, Request { memory: Some(Memory(6)), ..any() }, 1),
        (
            "ann",
            false,
            4,
            Request { cores: cores(2), gpu_type: Some(Label::literal("b")), ..share.clone() },
            0,
        ),
        ("ann", true, 1, pair.clone(), 0),
        ("ann", false, 1, Request { cores: cores(3), ..share.clone() }, 0),
        ("ann", false, 45, pair, 0),
        ("ann", false, 1, share, 0),
        ("bo", false, 1, any(), 0),
        ("ann", true, 27, radio(1, "c,b"), 0),
        ("ann", false, 1, any(), 0),
    ];
    let reservation = AdvanceReservation {
        name: "radio".into(),
        purpose: Purpose::Account("y".into()),
        by: "root".into(),
        nodes: vec![NodeId(0)],
        part: Some(ReservedPart { cores: Cores::ONE, devices: radios(1) }),
        from: Time::default(),
        until: Time::default() + Millis::minutes(46),
    };
    rig.receive(
        early.map(|(minutes, request)| job(("ann", false, minutes, request, 0))).into(),
        assert_kept,
    );
    rig.reserve(reservation, false).unwrap();
    rig.receive(late.map(job).into(), assert_kept);
    rig.run_until(END, assert_kept);
}

//! The shortcuts of a `ttcc` pass change no schedule, and use as much of its effort as the long way.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::Rig;
use super::strategies::{job, nodes, settings};
use crate::model::{
    Cores, Gpu, Gpus, JobId, JobSpec, Label, Millis, NodeSpec, Request, Settings, Time,
};
use crate::sched::PolicyKind;

proptest! {
    #![proptest_config(crate::testing::seeded(60))]

    #[test]
    fn a_lazy_pass_plans_what_a_plain_one_does(
        (mut settings, mut nodes, [pools, owners, moves]) in (settings(), nodes(), any::<[bool; 3]>()),
        // Few kinds of job, so that buckets grow large.
        kinds in vec(job(1.0), 1..12),
        jobs in vec((any::<[Index; 2]>(), prop::option::weighted(0.95, 1..200i64), -20..5i64), 1..150),
    ) {
        settings.migration = moves;
        for node in &mut nodes {
            node.pool.take_if(|_| !pools);
            node.owner.take_if(|_| !owners);
        }
        let jobs: Vec<_> = jobs.iter().map(|([kind, shape], minutes, gap)| {
            let (request, limit) = (shape.get(&kinds[..kinds.len().min(4)]).request.clone(), minutes.map(Millis::minutes));
            (JobSpec { request, limit, ..kind.get(&kinds).clone() }, *gap)
        }).collect();
        assert_same_runs(&settings, &nodes, &jobs);
    }

    /// Most searches for a chain fail here, and a few succeed if the effort has lasted.
    #[test]
    fn so_it_does_for_gangs_that_crowd_a_few_nodes(
        (settings, count) in (settings(), 2..5usize),
        jobs in vec((1..=6u64, 1..=4u64, 1..200i64, -8..60i64, any::<bool>()), 50..150),
    ) {
        let node = |number: usize| NodeSpec {
            name: number.to_string()[..].into(),
            cores: Cores::whole(8),
            gpus: vec![Gpu { kind: Label::literal("a"), uuid: None }; 6],
            ..NodeSpec::default()
        };
        let job = |(gpus, cores, minutes, gap, in_a_burst): (u64, u64, i64, i64, bool)| {
            let cores = Some(Cores::whole(cores.next_power_of_two()));
            let request = Request { gpus: Gpus::whole(gpus), cores, ..Request::default() }.into();
            let spec = JobSpec { request, limit: Some(Millis::minutes(minutes)), ..JobSpec::default() };
            (spec, if in_a_burst { 0 } else { gap })
        };
        let jobs: Vec<_> = jobs.into_iter().map(job).collect();
        assert_same_runs(&settings, &(0..count).map(node).collect::<Vec<_>>(), &jobs);
    }
}

/// Each job comes with the minutes until the next, if that is above zero.
fn assert_same_runs(settings: &Settings, nodes: &[NodeSpec], jobs: &[(JobSpec, i64)]) {
    let [lazy, plain] = PolicyKind::ttcc_lazy_and_plain().map(|policy| {
        let (mut rig, mut runs) =
            (Rig::new(settings.clone(), policy, nodes.into()), BTreeMap::new());
        let mut run_until = |rig: &mut Rig, end| {
            rig.run_until(end, |engine| {
                let jobs = engine.jobs_from(JobId::FIRST);
                runs.extend(
                    jobs.filter_map(|job| Some((job.attempt_id(), job.running()?.clone()))),
                );
            });
        };
        for (spec, gap) in jobs {
            _ = rig.submit(spec.clone());
            if *gap > 0 {
                let end = rig.engine.now() + Millis::minutes(*gap);
                run_until(&mut rig, end);
            }
        }
        run_until(&mut rig, Time::default() + Millis::hours(100));
        (runs, rig.engine.policy_weight())
    });
    assert_eq!(lazy, plain);
}

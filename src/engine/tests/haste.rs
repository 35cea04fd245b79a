//! The shortcuts of a `ttcc` pass change no schedule.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::Rig;
use super::strategies::{job, nodes, settings};
use crate::model::{JobSpec, Span, Time};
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
        let [lazy, plain] = PolicyKind::TTCC_LAZY_AND_PLAIN.map(|policy| {
            let (mut rig, mut runs) = (Rig::new(settings.clone(), policy, nodes.clone()), BTreeMap::new());
            let mut run_until = |rig: &mut Rig, end| {
                rig.run_until(end, |engine| {
                    let jobs = engine.jobs_from(crate::model::JobId::FIRST);
                    runs.extend(jobs.filter_map(|job| Some((job.attempt(), job.running()?.clone()))));
                });
            };
            for ([kind, shape], minutes, gap) in &jobs {
                let (request, limit) = (shape.get(&kinds[..kinds.len().min(4)]).request.clone(), minutes.map(Span::minutes));
                _ = rig.submit(JobSpec { request, limit, ..kind.get(&kinds).clone() });
                if *gap > 0 {
                    let end = rig.engine.now() + Span::minutes(*gap);
                    run_until(&mut rig, end);
                }
            }
            run_until(&mut rig, Time::default() + Span::hours(100));
            runs
        });
        prop_assert_eq!(lazy, plain);
    }
}

//! The order in which the queue is listed is worked out apart from a pass, and must be the pass's own.

use proptest::prelude::*;
use proptest::{collection, sample};

use super::Rig;
use super::strategies::{job, settings};
use crate::engine::query::queue_positions;
use crate::model::{Cores, JobOptions, JobSpec, Memory, Millis, NodeSpec, Request, Settings};
use crate::sched::PolicyKind;

/// One that needs only a few cores, and cannot be moved or preempted.
fn small_job() -> impl Strategy<Value = JobSpec> {
    (job(0.8), 1..=3u64, sample::select(&[0, 0, 0, 1][..])).prop_map(|(spec, cores, priority)| {
        let request = Request { cores: Some(Cores::whole(cores)), ..Request::default() };
        let options = JobOptions { nice: spec.options.nice, ..JobOptions::default() };
        JobSpec { request: request.into(), options, priority, ..spec }
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn with_room_for_all_jobs_start_in_the_order_in_which_they_were_listed(
        settings in settings(),
        batches in collection::vec(collection::vec(small_job(), 1..80), 1..4),
    ) {
        let node = NodeSpec {
            name: "large".into(),
            cores: Cores::whole(1000),
            memory: Memory(1_000_000),
            ..NodeSpec::default()
        };
        // The guard would let a job that is due go out of order.
        let settings = Settings { max_wait: Millis::hours(1000), ..settings };
        let mut rig = Rig::new(settings, PolicyKind::default(), vec![node]);
        for batch in batches {
            let mut jobs = Vec::new();
            for spec in batch {
                jobs.push(rig.submit(spec).unwrap());
                // Each listing may use what the last one has left.
                prop_assert_eq!(queue_positions(&rig.engine).len(), jobs.len());
            }
            let positions = queue_positions(&rig.engine);
            jobs.sort_by_key(|job| positions[job]);

            rig.step();
            let assignments = rig.engine.planned().assignments();
            prop_assert!(jobs.is_sorted_by_key(|&job| assignments.get(job).unwrap().serial));
            rig.run_until(rig.engine.now() + Millis::minutes(20), |_| {});
        }
    }
}

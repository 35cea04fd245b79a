//! Who gets to start, over time.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;

use super::Rig;
use super::strategies::{job, nodes, settings};
use crate::config::ClusterFile;
use crate::model::{JobId, JobSpec, Millis, Settings, Speed, Time};
use crate::replay::{Estimates, Report, Scenario};
use crate::sched::PolicyKind;
use crate::stats::{Finished, Outcome};
use crate::trace::{Trace, TraceJob};

const EIGHT_GPUS: &str = "[[node]]\nname = 'n'\ngpus = { t4 = 8 }\n";

fn replay(config: &str, rows: impl Iterator<Item = String>) -> Vec<f64> {
    let text =
        format!("submit,runtime,time_limit,gpus,qos,user,account\n{}", rows.collect::<String>());
    let trace = Trace::read("trace", std::io::Cursor::new(text), &Default::default()).unwrap();
    let file = ClusterFile::parse("cluster", config).unwrap();
    let (scenario, _) = Scenario::new(trace, file, None, Estimates::Limit).unwrap();
    // Without limits, a replay would otherwise tell the scheduler the runtimes.
    let scenario = Scenario { estimates: Estimates::Limit, ..scenario };
    let report = scenario.run(PolicyKind::default(), false, |_| {});
    ended(&report).map(|job| job.start.unwrap().seconds()).collect()
}

fn ended(report: &Report) -> impl Iterator<Item = &Finished> {
    report.outcomes.iter().filter_map(|outcome| match outcome {
        Outcome::Ended(finished) => Some(finished),
        _ => None,
    })
}

#[test]
fn a_job_of_eight_gpus_starts_despite_an_endless_stream_of_urgent_small_ones() {
    const DAY: f64 = 86_400.0;
    for (small_limit, big_limit) in [("3000", "36000"), ("", "36000"), ("3000", ""), ("", "")] {
        for user in ["ann", "bo"] {
            // Ten days of twice what the node can do, staggered so that it is never idle.
            let stream = (0..5000)
                .map(|n| format!("{},{},{small_limit},1,gold,bo,\n", n * 180, 2500 + n % 7 * 80));
            let big = format!("4000,30000,{big_limit},8,bronze,{user},\n");
            let config = format!("[scheduler]\nmax_wait = '1d'\n{EIGHT_GPUS}");
            let start = replay(&config, [big].into_iter().chain(stream))[0];
            assert!(start < 1.2 * DAY, "{start} with limits {small_limit:?} and {big_limit:?}");
        }
    }
}

#[test]
fn a_user_with_a_thousand_jobs_does_not_shut_out_a_user_with_one() {
    // At once, and when the whole backlog is overdue; and with a longer job than theirs.
    for (arrival, limit) in [(60, 3600), (60, 14_400), (200_000, 3600), (200_000, 14_400)] {
        let flood = (0..1000).map(|_| "0,3600,3600,1,silver,bo,\n".to_owned());
        let one = format!("{arrival},3600,{limit},1,silver,ann,\n");
        let start = replay(EIGHT_GPUS, [one].into_iter().chain(flood))[0];
        assert!(start <= f64::from(arrival + 3600), "{start} for {arrival} and {limit}");
    }
}

#[test]
fn an_accounts_usage_counts_against_a_member_who_has_run_nothing() {
    let rows = ["0,3600,3600,8,,bo,x\n", "10,600,600,8,,cy,x\n", "20,600,600,8,,ann,y\n"];
    let config = format!("[account.x]\n[account.y]\n{EIGHT_GPUS}");
    assert_eq!(replay(&config, rows.map(String::from).into_iter()), [0.0, 4200.0, 3600.0]);
}

#[test]
fn limits_on_users_and_accounts_hold_their_jobs_back_and_nobody_elses() {
    let config =
        format!("[user.bo]\nmax_running_jobs = 1\n[account.x]\nmax_gpus = 3\n{EIGHT_GPUS}");
    let rows = ["1,,bo,", "1,,bo,", "2,,cy,x", "2,,di,x", "4,,ann,"];
    let rows = rows.iter().enumerate().map(|(at, row)| format!("{at},100,100,{row}\n"));
    assert_eq!(replay(&config, rows), [0.0, 100.0, 2.0, 102.0, 4.0]);
}

proptest! {
    #![proptest_config(crate::testing::seeded(1000))]

    /// A job of higher priority may take a reservation over, so here each job has a lower one than the last.
    #[test]
    fn no_trade_or_backfill_delays_a_reservation(
        policy in prop::sample::select(&["ttcc", "ttcc", "easy"][..]),
        settings in settings(),
        nodes in nodes(),
        jobs in prop::collection::vec((job(1.0), 0..10i64), 1..30),
    ) {
        // With prices, a reserved job may itself decide to wait for a faster type.
        let settings = Settings { price_gpu_types: false, ..settings };
        let mut rig = Rig::new(settings, policy.parse().unwrap(), nodes);
        let mut promised = BTreeMap::<JobId, Time>::new();
        let mut observe = |engine: &crate::engine::Engine| {
            // A later reservation yields to the first where the two need the same cores.
            if let Some(first) = engine.reserved_starts().first() {
                promised.entry(first.job).or_insert(first.start.unwrap());
            }
        };
        for ((spec, gap), earlier) in jobs.into_iter().zip(0..) {
            _ = rig.submit(JobSpec { priority: u32::MAX - earlier, ..spec });
            rig.run_until(rig.engine.now() + Millis::minutes(gap), &mut observe);
        }
        rig.run_until(rig.engine.now() + Millis::hours(100), &mut observe);
        let record = |id| crate::engine::Archive::job(&rig.store, id).unwrap();
        // A job that was preempted is back in the queue, with its higher priority.
        let was_preempted = |id| record(id).restarts() > record(id).moves;
        for (id, by) in promised {
            if (1..id.0).map(JobId).any(was_preempted) {
                break;
            }
            let start = record(id).first_start.unwrap();
            prop_assert!(start <= by, "job {id} was promised {by:?} and started at {start:?}");
        }
    }

    #[test]
    fn a_jobs_true_runtime_or_speed_changes_no_decision_before_it_ends(
        settings in settings(),
        nodes in nodes(),
        jobs in prop::collection::vec((job(0.8), 0..300i64, 0.1..1.0), 2..30),
        (changed, fraction, by_speed) in (any::<prop::sample::Index>(), 0.1..0.9, any::<bool>()),
    ) {
        let row = |(spec, minute, used): (JobSpec, i64, f64)| TraceJob {
            submit: Time::default() + Millis::secs(10 * minute),
            runtime: spec.limit.unwrap_or(Millis::hours(1)).scaled(used),
            limit: spec.limit,
            request: spec.request,
            user: Some(spec.user),
            account: spec.account,
            qos: spec.qos,
            options: spec.options,
            ..TraceJob::default()
        };
        let mut jobs: Vec<_> = jobs.into_iter().map(row).collect();
        let (settings, changed) = (Arc::new(settings), changed.index(jobs.len()));
        let run = |jobs: &[TraceJob]| {
            let trace = Arc::new(Trace { jobs: jobs.into(), ..Trace::default() });
            let (nodes, settings, estimates) = (nodes[..].into(), settings.clone(), Estimates::Limit);
            Scenario { trace, nodes, settings, estimates }.run(PolicyKind::default(), true, |_| {})
        };
        let long = run(&jobs);
        let job = &mut jobs[changed];
        if by_speed && !job.request.speeds.is_empty() {
            let faster = job.request.speeds.map(|speed| Speed::near(speed.as_f64() / fraction));
            job.true_speeds = Some(Arc::new(faster));
        } else {
            job.runtime = job.runtime.scaled(fraction);
        }
        let short = run(&jobs);

        let Outcome::Ended(Finished { finish: end, .. }) = short.outcomes[changed] else { return Ok(()) };
        let until_then = |job: &Finished| {
            (job.start.filter(|&start| start < end), (job.finish < end).then(|| job.clone()))
        };
        prop_assert!(ended(&long).map(until_then).eq(ended(&short).map(until_then)));
        let attempts_until_then = |report: &Report| {
            let begun = report.attempts.iter().filter(|attempt| attempt.start < end);
            let mut begun: Vec<_> = begun.map(|attempt| (attempt.job, attempt.start, attempt.leases.clone())).collect();
            begun.sort_by_key(|&(job, start, _)| (job, start));
            begun
        };
        prop_assert_eq!(attempts_until_then(&long), attempts_until_then(&short));
    }
}

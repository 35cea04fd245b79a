//! Jobs that wait for other jobs.

use std::ops::RangeInclusive;

use super::LINEAR;
use super::arrays::array;
use crate::cost::{Cost, cost_to, tenfold};
use crate::measure::run;
use crate::proto::SubmitRequest;
use crate::site::{Site, small_job};

fn after(dependency: String, job: SubmitRequest) -> SubmitRequest {
    SubmitRequest { dependency: Some(dependency), ..job }
}

fn success_of(ids: RangeInclusive<u64>) -> String {
    ids.fold("afterok".into(), |list, id| format!("{list}:{id}"))
}

fn line_of_jobs(jobs: u64) -> Cost {
    Site::cost_to_run(|site| {
        let next =
            |last, number| site.submit_one(after(format!("afterok:{last}"), small_job(number)));
        (1..jobs).fold(site.submit_one(small_job(0)), next)
    })
}

fn job_for_each_task(jobs: u64) -> Cost {
    Site::cost_to_run(|site| {
        site.submit_one(array(format!("1-{jobs}")));
        site.submit(1..jobs, |task| after(format!("afterok:1_{task}"), small_job(task)));
        site.submit_one(after(format!("afterok:1_{jobs}"), small_job(0)))
    })
}

fn many_after_an_array(jobs: u64) -> Cost {
    Site::cost_to_run(|site| {
        site.submit_one(array(format!("1-{jobs}")));
        site.submit(1..jobs, |number| after("afterok:1".into(), small_job(number)));
        site.submit_one(after("afterok:1".into(), small_job(0)))
    })
}

fn one_after_many(jobs: u64, last: SubmitRequest) -> Cost {
    Site::cost_to_run(|site| {
        site.submit(0..jobs, small_job);
        site.submit_one(after(success_of(1..=jobs), last))
    })
}

fn corresponding_tasks(tasks: u64) -> Cost {
    Site::cost_to_run(|site| {
        site.submit_one(array(format!("1-{tasks}")));
        site.submit_one(after("aftercorr:1".into(), array(format!("1-{tasks}"))))
    })
}

fn restart_with_singletons(jobs: u64) -> Cost {
    let mut site = Site::start();
    site.submit(0..jobs, |number| after("singleton".into(), small_job(number)));
    site.daemon.kill();
    site.daemon.spawn_again();
    cost_to(site.daemon.pid(), || {
        site.daemon.await_socket();
        run(&mut site.daemon.ttctl("show 1"));
    })
}

pub fn measure() {
    tenfold("Jobs that each wait for the last", 20_000, LINEAR, line_of_jobs);
    tenfold("Jobs that each wait for one task of an array", 20_000, LINEAR, job_for_each_task);
    tenfold("Jobs that all wait for as large an array", 20_000, LINEAR, many_after_an_array);
    tenfold("Jobs that one job waits for", 10_000, LINEAR, |jobs| {
        one_after_many(jobs, small_job(0))
    });
    tenfold("Jobs that as large an array waits for", 10_000, LINEAR, |jobs| {
        one_after_many(jobs, array(format!("1-{jobs}")))
    });
    tenfold("Tasks in two arrays, with aftercorr", 100_000, LINEAR, corresponding_tasks);
    tenfold("A restart with singletons waiting", 50_000, LINEAR, restart_with_singletons);
}

//! A large site at its busiest: a million jobs of every kind wait, while jobs end and clients poll.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{self, UnboundedReceiver};

use crate::agents::{Event, attach};
use crate::clients::{FIRST_UID, job, reserve, user_name};
use crate::measure::{Target, quantile, report, scatter, seconds};
use crate::proto::SubmitRequest;
use crate::site::Site;

const NODES: u64 = 1000;
const USERS: u64 = 200;
const WAITING: u64 = 1_000_000;
/// More than the nodes can run at once.
const FILLING: u64 = 20_000;
const RESERVATIONS: u64 = 100;
const POLLERS: u32 = 20;
const MEASURED_TIME: Duration = Duration::from_secs(60);
const BETWEEN_ENDS: Duration = Duration::from_millis(20);
const BETWEEN_SUBMISSIONS: Duration = Duration::from_millis(20);
const BETWEEN_POLLS: Duration = Duration::from_secs(2);

/// Twenty accounts of ten users each.
fn cluster() -> String {
    let account = |number: u32| {
        let users =
            Vec::from_iter((0..10).map(|member| (FIRST_UID + 10 * number + member).to_string()));
        format!("[account.a{number}]\nusers = {users:?}\nshares = {}\n", 1 + number % 3)
    };
    format!("[[node]]\nname = 'n[0-{}]'\n", NODES - 1) + &String::from_iter((0..20).map(account))
}

/// One of a thousand shapes: ten variants of each of the usual hundred. Of the jobs with GPUs, three in ten
/// give speeds. A tenth of all the jobs wait for an earlier one.
fn varied_job(number: u64) -> SubmitRequest {
    let mut job = job(number, 100);
    let variant = scatter(number + WAITING) % 10;
    let resources = job.resources.get_or_insert_default();
    resources.memory_mib = resources.memory_mib.map(|mib| mib - 64 * variant);
    if variant < 3 && resources.gpu_thousandths > 0 {
        resources.prefer.clear();
        resources.speeds = format!("a100=1,t4=0.{}", 2 + 2 * variant);
    }
    if number > FILLING && number.is_multiple_of(10) {
        job.dependency = Some(format!("afterany:{}", 1 + scatter(number) % (number / 2)));
    }
    job
}

/// Ends one job at a time, each after a part of its limit.
fn end_jobs(events: &mut UnboundedReceiver<Event>, until: Instant) {
    let mut running = BTreeMap::new();
    let mut now = 0;
    while Instant::now() < until {
        while let Ok(event) = events.try_recv() {
            if let Event::Launched(job) = event {
                let id = job.attempt.job;
                running.insert((now + scatter(id) % job.limit_ms as u64, id), job);
            }
        }
        let ((end, _), job) = running.pop_first().unwrap();
        now = end;
        job.end();
        std::thread::sleep(BETWEEN_ENDS);
    }
}

/// Returns how many milliseconds each submission took.
fn submit_jobs(site: &Site, until: Instant) -> Vec<f64> {
    let mut times = Vec::new();
    for number in (2 * WAITING..).take_while(|_| Instant::now() < until) {
        let job = SubmitRequest { dependency: None, ..varied_job(number) };
        times.push(1e3 * seconds(|| drop(site.submit_one(job))));
        std::thread::sleep(BETWEEN_SUBMISSIONS);
    }
    times
}

pub fn measure() {
    let site = Site::with(&cluster(), USERS);
    let (sender, mut events) = mpsc::unbounded_channel();
    site.runtime.block_on(attach(&site.daemon.socket(), NODES as usize, 100, move |event| {
        _ = sender.send(event)
    }));
    site.runtime.block_on(reserve(&site.daemon.socket(), RESERVATIONS, NODES));
    site.submit(0..FILLING, varied_job);
    let filling = seconds(|| site.submit(FILLING..FILLING + WAITING, varied_job));
    report(
        "Submissions a second, while the queue was filled",
        WAITING as f64 / filling,
        Target::None,
    );

    let logged = site.daemon.log().len();
    let until = Instant::now() + MEASURED_TIME;
    let is_over = AtomicBool::new(false);
    let listings = AtomicU64::new(0);
    let poll = |user| {
        while !is_over.load(Ordering::Relaxed) {
            let mut squeue = site.daemon.slurm(&format!("squeue -u {}", user_name(user)));
            assert!(squeue.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
            listings.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(BETWEEN_POLLS);
        }
    };
    let submissions = std::thread::scope(|scope| {
        for user in 0..POLLERS {
            scope.spawn(move || poll(user));
        }
        scope.spawn(|| end_jobs(&mut events, until));
        let submissions = submit_jobs(&site, until);
        is_over.store(true, Ordering::Relaxed);
        submissions
    });

    let passes = site.daemon.passes(logged);
    println!(
        "{} passes started {} jobs, beside {} submissions and {} listings of one user's jobs",
        passes.len(),
        passes.iter().map(|pass| pass.starts).sum::<usize>(),
        submissions.len(),
        listings.into_inner(),
    );
    let all = Vec::from_iter(passes.iter().map(|pass| pass.ms));
    report("A pass, median (ms)", quantile(&all, 0.5), Target::Under(2.0));
    report("A pass, 99th percentile (ms)", quantile(&all, 0.99), Target::Under(20.0));
    // About half of the passes follow a submission and find no room, so the median of all can fall among either kind.
    let starting = Vec::from_iter(passes.iter().filter(|pass| pass.starts > 0).map(|pass| pass.ms));
    report("A pass that starts a job, median (ms)", quantile(&starting, 0.5), Target::Under(2.0));
    report("A submission, median (ms)", quantile(&submissions, 0.5), Target::None);
    report("A submission, 99th percentile (ms)", quantile(&submissions, 0.99), Target::Under(50.0));
    report("Memory (MiB)", site.daemon.resident_mib(), Target::None);
}

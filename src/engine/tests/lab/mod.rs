//! What the members of a lab expect of its scheduler, as replays under the default policy.

mod controls;
mod rules;
mod speeds;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::config::ClusterFile;
use crate::engine::Engine;
use crate::model::{Cores, Gpus, JobState, Memory, Millis, Name, Request, Time};
use crate::replay::{Estimates, Probe, Scenario};
use crate::sched::{Amounts, PolicyKind};
use crate::stats::Outcome;
use crate::trace::{Random, Trace, TraceJob};

/// All times in these tests are in hours.
const DAY: f64 = 24.0;
/// Shares are measured over this period, when every user still has a backlog.
const MEASURED: Range<f64> = 3.0 * DAY..13.0 * DAY;

fn hours(count: f64) -> Millis {
    Millis::hours(1).scaled(count)
}

/// `count` nodes of 64 cores, 512 GiB and that many A100s.
fn nodes(count: u32, gpus: u32) -> String {
    format!(
        "[[node]]\nname = 'g[1-{count}]'\ncores = 64\nmemory = '512G'\ngpus = {{ a100 = {gpus} }}\n"
    )
}

/// A job of one GPU, unless its methods say otherwise.
#[derive(Clone)]
struct Job(TraceJob);

fn job(user: &str, submit: f64, runtime: f64, limit: f64) -> Job {
    let request = Request {
        gpus: Gpus::ONE,
        cores: Some(Cores::whole(4)),
        memory: Some(Memory::GIB * 16),
        ..Request::default()
    };
    Job(TraceJob {
        user: Some(user.into()),
        submit: Time::default() + hours(submit),
        runtime: hours(runtime),
        limit: Some(hours(limit)),
        request: Arc::new(request),
        ..TraceJob::default()
    })
}

impl Job {
    fn with(mut self, change: impl FnOnce(&mut TraceJob)) -> Self {
        change(&mut self.0);
        self
    }

    fn asking(self, change: impl FnOnce(&mut Request)) -> Self {
        self.with(|job| change(Arc::make_mut(&mut job.request)))
    }

    fn gpus(self, count: u32) -> Self {
        self.asking(|request| request.gpus = Gpus::ONE * count)
    }

    fn nodes(self, count: u32) -> Self {
        self.asking(|request| request.nodes = count)
    }

    fn only_on(self, gpu_type: &str) -> Self {
        self.asking(|request| request.constraint = gpu_type.parse().unwrap())
    }

    fn account(self, name: &str) -> Self {
        self.with(|job| job.account = Some(name.into()))
    }

    fn qos(self, name: &str) -> Self {
        self.with(|job| job.qos = Some(name.parse().unwrap()))
    }

    fn no_limit(self) -> Self {
        self.with(|job| job.limit = None)
    }

    fn preemptible(self) -> Self {
        self.with(|job| job.options.preemptible = true)
    }

    fn is_of(&self, user: &str) -> bool {
        self.0.user.as_deref() == Some(user)
    }
}

/// What became of one job.
#[derive(Debug)]
struct Ran {
    user: Name,
    state: JobState,
    start: f64,
    finish: f64,
    wait: f64,
}

struct Replayed {
    /// In the order given.
    jobs: Vec<Ran>,
    preemptions: u64,
    held: HeldOverTime,
}

/// What each user held, summed over the measured period: a weight for each moment times its length.
#[derive(Default)]
struct HeldOverTime {
    by_user: BTreeMap<Name, Vec<(Amounts, f64)>>,
}

impl Probe for HeldOverTime {
    fn hold(&mut self, engine: &Engine, until: Time) {
        let in_hours = |time: Time| (time - Time::default()).as_hours();
        let length = in_hours(until).min(MEASURED.end) - in_hours(engine.now()).max(MEASURED.start);
        let tenants = engine.planned().tenants();
        for (tenant, id) in tenants.iter().filter(|_| length > 0.0) {
            if let crate::sched::Tenant::User(name) = tenant {
                self.by_user.entry(name.clone()).or_default().push((tenants.held(id), length));
            }
        }
    }
}

/// Fails unless every job starts.
fn replay(cluster: &str, jobs: &[Job]) -> Replayed {
    let trace = Trace { jobs: jobs.iter().map(|job| job.0.clone()).collect(), ..Trace::default() };
    let file = ClusterFile::parse("cluster", cluster).unwrap();
    let (scenario, _) = Scenario::new(trace, file, None, Estimates::Limit).unwrap();
    let mut held = HeldOverTime::default();
    let report = scenario.run_with(PolicyKind::default(), false, &mut [&mut held], |_| {});
    let in_hours = |time: Time| (time - Time::default()).as_hours();
    let ran = |(job, outcome): (&Job, &Outcome)| {
        let Outcome::Ended(ended) = outcome else {
            panic!("a job never ran: {:?}", report.summary)
        };
        let start = in_hours(ended.start.unwrap());
        Ran {
            user: job.0.user.clone().unwrap(),
            state: ended.state,
            start,
            finish: in_hours(ended.finish),
            wait: start - in_hours(job.0.submit),
        }
    };
    Replayed {
        jobs: jobs.iter().zip(&report.outcomes).map(ran).collect(),
        preemptions: report.summary.preemptions,
        held,
    }
}

impl Replayed {
    fn starts(&self) -> Vec<f64> {
        self.jobs.iter().map(|job| job.start).collect()
    }

    fn waits(&self, user: &str) -> impl Iterator<Item = f64> {
        self.jobs.iter().filter(move |job| &*job.user == user).map(|job| job.wait)
    }

    fn longest_wait(&self, user: &str) -> f64 {
        self.waits(user).reduce(f64::max).unwrap()
    }

    fn mean_wait(&self, user: &str) -> f64 {
        self.waits(user).sum::<f64>() / self.waits(user).count() as f64
    }

    /// The user's part of all the time for which `resource` was held in the measured period.
    fn share_of(&self, user: &str, resource: fn(Amounts) -> u64) -> f64 {
        let total = |held: &Vec<(Amounts, f64)>| {
            held.iter().map(|&(amounts, length)| resource(amounts) as f64 * length).sum::<f64>()
        };
        total(&self.held.by_user[user]) / self.held.by_user.values().map(total).sum::<f64>()
    }

    fn share_of_gpus(&self, user: &str) -> f64 {
        self.share_of(user, |held| held.gpus.0)
    }
}

/// Makes workloads from one seed.
struct Lab {
    random: Random,
    seed: u64,
    /// The chance that a job is preemptible.
    preemptible: f64,
}

/// Checks a rule at each of these sizes: with no job preemptible, and then with half of them. Each run
/// has a seed of its own. The rule returns its figure, which must be in the range that it returns.
fn holds<Size: Copy + std::fmt::Debug>(
    sizes: &[Size],
    rule: impl Fn(&mut Lab, Size) -> (f64, Range<f64>),
) {
    let runs = sizes.iter().flat_map(|&size| [(size, 0.0), (size, 0.5)]);
    for ((size, preemptible), seed) in runs.zip(1..) {
        let (figure, allowed) =
            rule(&mut Lab { random: Random::new(seed, 0), seed, preemptible }, size);
        assert!(
            allowed.contains(&figure),
            "{figure} is not in {allowed:?} for {size:?}, seed {seed}, {preemptible} preemptible"
        );
    }
}

fn at_most(most: f64) -> Range<f64> {
    f64::NEG_INFINITY..most.next_up()
}

impl Lab {
    /// The same jobs are preemptible each time that it is called.
    fn replay(&self, cluster: &str, jobs: &[Job]) -> Replayed {
        let mut random = Random::new(self.seed, 1);
        let choose = |job: &Job| {
            if random.chance(self.preemptible) { job.clone().preemptible() } else { job.clone() }
        };
        replay(cluster, &jobs.iter().map(choose).collect::<Vec<_>>())
    }

    /// `count` jobs like this one, each of which uses most of its limit.
    fn backlog(&mut self, like: &Job, count: u32) -> Vec<Job> {
        let limit = like.0.limit.unwrap();
        (0..count)
            .map(|_| {
                like.clone().with(|job| job.runtime = limit.scaled(self.random.between(0.75, 1.0)))
            })
            .collect()
    }

    /// A backlog for each of the users `u0`, `u1` and so on.
    fn backlogs(&mut self, users: u32, like: &Job, each: u32) -> Vec<Job> {
        let of_user = |number| {
            self.backlog(
                &like.clone().with(|job| job.user = Some(format!("u{number}")[..].into())),
                each,
            )
        };
        (0..users).flat_map(of_user).collect()
    }

    /// One-GPU jobs that arrive at random from the users in turn, and would keep that many GPUs busy.
    fn stream(&mut self, users: usize, busy_gpus: f64, days: f64, limit: f64) -> Vec<Job> {
        let mut jobs = Vec::new();
        let mut now = 1.0 / 6.0;
        loop {
            now += self.random.exponential(0.875 * limit / busy_gpus);
            if now >= days * DAY {
                return jobs;
            }
            let runtime = limit * self.random.between(0.75, 1.0);
            jobs.push(job(&format!("u{}", jobs.len() % users), now, runtime, limit));
        }
    }
}

/// A job for a backlog, which is all submitted at the start.
fn queued(user: &str, limit: u32) -> Job {
    job(user, 0.0, limit.into(), limit.into())
}

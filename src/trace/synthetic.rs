//! Seeded stand-ins for traces that must be downloaded. `docs/replay.md` describes each.

use std::sync::Arc;

use super::{Random, Trace, TraceJob, blank_request};
use crate::model::{Cores, Gpus, Label, Memory, Millis, Request, Time};

const DAY: f64 = 86_400.0;

/// Cores, GiB, and the share of the arrivals in Azure's 2017 trace.
const VM_SIZES: [(u64, f64, f64); 6] = [
    (1, 1.75, 0.477),
    (2, 3.5, 0.249),
    (4, 7.0, 0.109),
    (8, 14.0, 0.106),
    (8, 56.0, 0.038),
    (1, 0.75, 0.021),
];
const VM_DAYS: f64 = 30.0;
/// Azure's times are multiples of this many seconds.
const VM_TICK: f64 = 300.0;
/// Quantiles of the life of a VM that comes and goes, in seconds, from the 2017 trace.
const VM_LIVES: [(f64, f64); 9] = [
    (0.0, 100.0),
    (0.1, 300.0),
    (0.25, 900.0),
    (0.5, 1500.0),
    (0.75, 9000.0),
    (0.9, 45_000.0),
    (0.95, 81_000.0),
    (0.99, 302_400.0),
    (1.0, 491_400.0),
];
/// The share of VMs that are running when the trace opens, which gives the real trace's core-hours.
const VMS_AT_START: f64 = 0.057;
const LONG_LIFE_DAYS: f64 = 60.0;
/// VMs come in deployments of one size, of this many on average.
const DEPLOYMENT: f64 = 3.0;

/// Cores, GiB, GPUs and share of the bursty workload's jobs.
const POD_SIZES: [(u64, u64, f64, f64); 6] = [
    (2, 8, 0.0, 0.15),
    (16, 32, 0.0, 0.1),
    (4, 16, 0.5, 0.3),
    (12, 48, 1.0, 0.33),
    (24, 96, 2.0, 0.08),
    (48, 192, 4.0, 0.04),
];
const POD_CLASSES: [(&str, f64); 3] = [("gold", 0.3), ("silver", 0.3), ("bronze", 0.4)];
const POD_SECONDS: f64 = 600.0;
/// The mean seconds between arrivals, and the mean number of them, in a calm spell and in a burst.
const SPELLS: [(f64, f64); 2] = [(36.0, 100.0), (6.0, 60.0)];
/// The mean number of jobs between the bursts that [`Trace::bunched`] makes.
const BUNCH: f64 = 50.0;

impl Trace {
    /// Pods of mixed sizes that come in calm spells and bursts. They keep 32 GPUs about 60% busy.
    pub fn bursty(count: usize, seed: u64) -> Self {
        let requests = POD_SIZES.map(|(cores, gib, gpus, _)| {
            Arc::new(Request {
                cores: Some(Cores::whole(cores)),
                memory: Some(Memory(gib * Memory::GIB.0)),
                gpus: Gpus((gpus * Gpus::ONE.0 as f64) as u64),
                ..blank_request()
            })
        });
        let (mut random, mut submit, mut spell) = (Random::new(seed, 1), Time::default(), 0);
        let job = |_| {
            submit = submit + Millis::secs(1).scaled(random.exponential(SPELLS[spell].0));
            spell ^= usize::from(random.chance(1.0 / SPELLS[spell].1));
            let class = POD_CLASSES[random.pick(POD_CLASSES.iter().map(|class| class.1))].0;
            TraceJob {
                submit,
                runtime: Millis::secs(1).scaled(random.exponential(POD_SECONDS)),
                request: requests[random.pick(POD_SIZES.iter().map(|size| size.3))].clone(),
                qos: Some(Label::literal(class)),
                ..TraceJob::default()
            }
        };
        Self::synthetic((0..count).map(job).collect())
    }

    /// The same jobs, half of which come early, in the last burst before their time.
    pub fn bunched(&self, seed: u64) -> Self {
        let (mut random, mut jobs, mut burst) = (Random::new(seed, 2), self.jobs.clone(), None);
        jobs.sort_by_key(|job| job.submit);
        for job in &mut jobs {
            burst.take_if(|_| random.chance(1.0 / BUNCH));
            let burst = *burst.get_or_insert(job.submit);
            (job.started, job.finished) = (None, None);
            if random.chance(0.5) {
                job.submit = burst;
            }
        }
        Self::synthetic(jobs)
    }

    /// Numbers and labels the jobs, in order of submission.
    pub fn synthetic(mut jobs: Vec<TraceJob>) -> Self {
        jobs.sort_by_key(|job| job.submit);
        for (number, job) in (1..).zip(&mut jobs) {
            job.id = format!("{}{number}", super::SYNTHETIC).as_str().into();
        }
        Self { format: "generated", jobs, ..Self::default() }
    }

    /// A month of virtual machines. Long-lived ones, a twelfth of all, are nine tenths of the load.
    pub fn like_azure(count: usize, seed: u64) -> Self {
        let requests = VM_SIZES.map(|(cores, gib, _)| {
            let memory = Some(Memory((gib * Memory::GIB.0 as f64) as u64));
            Arc::new(Request { cores: Some(Cores::whole(cores)), memory, ..blank_request() })
        });
        let (mut random, mut jobs) = (Random::new(seed, 0), Vec::with_capacity(count));
        let tick = |seconds: f64| Millis::secs(((seconds / VM_TICK).round() * VM_TICK) as i64);
        while jobs.len() < count {
            // As many long-lived ones arrive as leave.
            let kind = random.between(0.0, 1.0) / VMS_AT_START;
            let (at_start, long_lived) = (kind < 1.0, kind < 1.0 + VM_DAYS / LONG_LIFE_DAYS);
            let submit = if at_start { 0.0 } else { by_day(&mut random, VM_DAYS) };
            let life = match long_lived {
                true => random.exponential(LONG_LIFE_DAYS * DAY),
                false => from_quantiles(&VM_LIVES, random.between(0.0, 1.0)),
            };
            let job = TraceJob {
                submit: Time::default() + tick(submit),
                runtime: tick(life).min(tick(VM_DAYS * DAY) - tick(submit)),
                request: requests[random.pick(VM_SIZES.iter().map(|size| size.2))].clone(),
                ..TraceJob::default()
            };
            jobs.push(job.clone());
            while jobs.len() < count && !random.chance(1.0 / DEPLOYMENT) {
                jobs.push(job.clone());
            }
        }
        Self::synthetic(jobs)
    }
}

/// A time within `days`, up to twice as likely by day as by night.
fn by_day(random: &mut Random, days: f64) -> f64 {
    loop {
        let time = random.between(0.0, days * DAY);
        if random.chance(0.75 - 0.25 * libm::cos(std::f64::consts::TAU * time / DAY)) {
            return time;
        }
    }
}

/// Between two quantiles, the logarithm is linear.
fn from_quantiles(quantiles: &[(f64, f64)], fraction: f64) -> f64 {
    let above =
        quantiles.partition_point(|point| point.0 <= fraction).clamp(1, quantiles.len() - 1);
    let ((from, low), (to, high)) = (quantiles[above - 1], quantiles[above]);
    low * libm::pow(high / low, (fraction - from) / (to - from))
}

#[test]
fn an_azure_like_trace_has_the_real_ones_load_for_its_size() {
    let trace = Trace::like_azure(100_000, 1);
    let hours = |job: &TraceJob| job.request.cores.unwrap().as_f64() * job.runtime.as_hours();
    let all: f64 = trace.jobs.iter().map(hours).sum();
    let long: f64 =
        trace.jobs.iter().filter(|job| job.runtime > Millis::hours(144)).map(hours).sum();
    let real = 237.8e6 / 2_013_767.0;
    assert!((all / 1e5 / real - 1.0).abs() < 0.1, "{} core-hours each", all / 1e5);
    assert!((0.85..0.95).contains(&(long / all)), "{}", long / all);
    assert!(trace.is_synthetic() && trace.jobs.len() == 100_000);
    assert_eq!(Trace::like_azure(50, 2).jobs, Trace::like_azure(50, 2).jobs);
    assert_ne!(Trace::like_azure(50, 2).jobs, Trace::like_azure(50, 3).jobs);
}

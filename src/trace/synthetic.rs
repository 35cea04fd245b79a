//! Seeded stand-ins for traces that must be downloaded. `docs/replay.md` describes each.

use std::sync::Arc;

use super::{Random, Trace, TraceJob, blank_request};
use crate::model::{Cores, Gpus, Label, Memory, Millis, Request, Time};

const DAY: f64 = 86_400.0;

/// One size of virtual machine, with its share of the arrivals in Azure's 2017 trace.
struct VmSize {
    cores: u64,
    gib: f64,
    share: f64,
}

const VM_SIZES: [VmSize; 6] = [
    VmSize { cores: 1, gib: 1.75, share: 0.477 },
    VmSize { cores: 2, gib: 3.5, share: 0.249 },
    VmSize { cores: 4, gib: 7.0, share: 0.109 },
    VmSize { cores: 8, gib: 14.0, share: 0.106 },
    VmSize { cores: 8, gib: 56.0, share: 0.038 },
    VmSize { cores: 1, gib: 0.75, share: 0.021 },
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

/// One size of pod, with its share of the bursty workload's jobs.
struct PodSize {
    cores: u64,
    gib: u64,
    gpus: f64,
    share: f64,
}

/// A stretch of time in which jobs arrive at one rate.
struct Spell {
    /// The mean time between arrivals, in seconds.
    mean_gap: f64,
    /// The mean number of arrivals before the spell ends.
    mean_jobs: f64,
}

const POD_SIZES: [PodSize; 6] = [
    PodSize { cores: 2, gib: 8, gpus: 0.0, share: 0.15 },
    PodSize { cores: 16, gib: 32, gpus: 0.0, share: 0.1 },
    PodSize { cores: 4, gib: 16, gpus: 0.5, share: 0.3 },
    PodSize { cores: 12, gib: 48, gpus: 1.0, share: 0.33 },
    PodSize { cores: 24, gib: 96, gpus: 2.0, share: 0.08 },
    PodSize { cores: 48, gib: 192, gpus: 4.0, share: 0.04 },
];
const POD_CLASSES: [(&str, f64); 3] = [("gold", 0.3), ("silver", 0.3), ("bronze", 0.4)];
const POD_SECONDS: f64 = 600.0;
const CALM: Spell = Spell { mean_gap: 36.0, mean_jobs: 100.0 };
const BURST: Spell = Spell { mean_gap: 6.0, mean_jobs: 60.0 };
/// The mean number of jobs between the bursts that [`Trace::bunched`] makes.
const BUNCH: f64 = 50.0;

impl Trace {
    /// Pods of mixed sizes that come in calm spells and bursts. They keep 32 GPUs about 60% busy.
    pub fn bursty(count: usize, seed: u64) -> Self {
        let requests = POD_SIZES.map(|PodSize { cores, gib, gpus, .. }| {
            Arc::new(Request {
                cores: Some(Cores::whole(cores)),
                memory: Some(Memory(gib * Memory::GIB.0)),
                gpus: Gpus((gpus * Gpus::ONE.0 as f64) as u64),
                ..blank_request()
            })
        });
        let mut random = Random::new(seed, 1);
        let mut submit = Time::default();
        let mut in_burst = false;
        let job = |_| {
            let spell = if in_burst { BURST } else { CALM };
            submit = submit + Millis::secs(1).scaled(random.exponential(spell.mean_gap));
            if random.chance(1.0 / spell.mean_jobs) {
                in_burst = !in_burst;
            }
            let (class, _) = POD_CLASSES[random.pick(POD_CLASSES.iter().map(|&(_, share)| share))];
            TraceJob {
                submit,
                runtime: Millis::secs(1).scaled(random.exponential(POD_SECONDS)),
                request: requests[random.pick(POD_SIZES.iter().map(|size| size.share))].clone(),
                qos: Some(Label::literal(class)),
                ..TraceJob::default()
            }
        };
        Self::synthetic((0..count).map(job).collect())
    }

    /// Returns the same jobs, with half of them submitted early, at the last burst before their own
    /// time.
    pub fn bunched(&self, seed: u64) -> Self {
        let mut random = Random::new(seed, 2);
        let mut jobs = self.jobs.clone();
        let mut burst = None;
        jobs.sort_by_key(|job| job.submit);
        for job in &mut jobs {
            // The first job starts a burst without a draw.
            if burst.is_some() && random.chance(1.0 / BUNCH) {
                burst = None;
            }
            let burst = *burst.get_or_insert(job.submit);
            job.started = None;
            job.finished = None;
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
        let requests = VM_SIZES.map(|VmSize { cores, gib, .. }| {
            let memory = Some(Memory((gib * Memory::GIB.0 as f64) as u64));
            Arc::new(Request { cores: Some(Cores::whole(cores)), memory, ..blank_request() })
        });
        let mut random = Random::new(seed, 0);
        let mut jobs = Vec::with_capacity(count);
        let tick = |seconds: f64| Millis::secs(((seconds / VM_TICK).round() * VM_TICK) as i64);
        while jobs.len() < count {
            // As many long-lived ones arrive as leave.
            let kind = random.between(0.0, 1.0) / VMS_AT_START;
            let at_start = kind < 1.0;
            let long_lived = kind < 1.0 + VM_DAYS / LONG_LIFE_DAYS;
            let submit = if at_start { 0.0 } else { by_day(&mut random, VM_DAYS) };
            let life = if long_lived {
                random.exponential(LONG_LIFE_DAYS * DAY)
            } else {
                from_quantiles(&VM_LIVES, random.between(0.0, 1.0))
            };
            let job = TraceJob {
                submit: Time::default() + tick(submit),
                runtime: tick(life).min(tick(VM_DAYS * DAY) - tick(submit)),
                request: requests[random.pick(VM_SIZES.iter().map(|size| size.share))].clone(),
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

/// Returns the value at `fraction` of a distribution. Between two of its known quantiles, the
/// logarithm of the value is taken to be linear.
fn from_quantiles(quantiles: &[(f64, f64)], fraction: f64) -> f64 {
    let above =
        quantiles.partition_point(|point| point.0 <= fraction).clamp(1, quantiles.len() - 1);
    let (from, low) = quantiles[above - 1];
    let (to, high) = quantiles[above];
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

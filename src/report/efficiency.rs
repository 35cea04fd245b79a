//! How much of its lease a job has used.

use serde::Serialize;

use super::Table;
use crate::model::{Cores, Memory, Millis};
use crate::rpc::proto::{Activity, Job};

/// A job that has run for less than this has had no time to show what it needs.
const MIN_TIME_FOR_ADVICE: Millis = Millis::minutes(1);
/// Advice is given on anything of which less than this share was used.
const LOW: f64 = 0.3;

/// Over one job, or over an array's tasks. `ttctl efficiency --json` prints these keys. Times are in
/// seconds, memory is in MiB, and an efficiency is a share from 0 to 1.
#[derive(Default, Serialize)]
pub struct Efficiency {
    /// How many jobs or tasks have been measured.
    pub jobs: u64,
    pub run_time: f64,
    pub cpu_time: f64,
    pub cpu_efficiency: Option<f64>,
    /// The most on any one node.
    pub peak_memory: u64,
    pub memory_efficiency: Option<f64>,
    pub gpu_time: Option<f64>,
    pub gpu_efficiency: Option<f64>,
    pub peak_gpu_memory: Option<u64>,
    /// The longest run, as a share of its time limit.
    pub time_efficiency: Option<f64>,
    #[serde(skip)]
    leased: Leased,
}

/// What the use is measured against.
#[derive(Default)]
struct Leased {
    core_seconds: f64,
    /// The time for which the cards were sampled, in all.
    card_seconds: f64,
    /// The most on any one node, as is `memory`.
    cores: Cores,
    memory: Memory,
}

fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn duration(seconds: f64) -> Millis {
    Millis::secs(1).scaled(seconds)
}

impl Efficiency {
    /// A job that has not been measured, or that waits to run again, is left out.
    pub fn add(&mut self, job: &Job) {
        let Some(used) = job.used.filter(|_| !job.leases.is_empty()) else { return };
        let ran = Millis(job.ran_ms).seconds();
        let leased = &mut self.leased;
        for lease in &job.leases {
            leased.core_seconds += Cores(lease.millicores).as_f64() * ran;
            leased.cores = leased.cores.max(Cores(lease.millicores));
            leased.memory =
                leased.memory.max(Memory(lease.local_memory_mib) + Memory(lease.pool_memory_mib));
        }
        if let Some(busy) = used.gpu_ms {
            // An earlier release did not record how long it had sampled.
            let cards: usize = job.leases.iter().map(|lease| lease.gpus.len()).sum();
            let sampled = used.gpu_sampled_ms.map(|time| Millis(time).seconds());
            leased.card_seconds += sampled.unwrap_or(ran * cards as f64);
            *self.gpu_time.get_or_insert_default() += Millis(busy).seconds();
        }
        if let Some(limit) = job.time_limit_ms {
            let of_limit = share(job.worked_ms.unwrap_or_default() as f64, limit as f64);
            self.time_efficiency =
                self.time_efficiency.into_iter().chain(of_limit).reduce(f64::max);
        }
        self.jobs += 1;
        self.run_time += ran;
        self.cpu_time += Millis(used.cpu_ms).seconds();
        self.peak_memory = self.peak_memory.max(used.peak_memory_mib);
        self.peak_gpu_memory = self.peak_gpu_memory.max(used.peak_gpu_memory_mib);
        self.cpu_efficiency = share(self.cpu_time, leased.core_seconds);
        self.memory_efficiency = share(self.peak_memory as f64, leased.memory.0 as f64);
        self.gpu_efficiency = self.gpu_time.and_then(|busy| share(busy, leased.card_seconds));
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new(["RESOURCE", "USED", "OF", "EFFICIENCY"]);
        let mut row = |resource: &str, used: String, of: String, share: Option<f64>| {
            table.row([resource.into(), used, of, share.map(percent).unwrap_or_default()]);
        };
        let leased = &self.leased;
        let cpu = duration(self.cpu_time).to_string();
        row("CPU time", cpu, duration(leased.core_seconds).to_string(), self.cpu_efficiency);
        let peak = Memory(self.peak_memory).to_string();
        row("Peak memory", peak, leased.memory.to_string(), self.memory_efficiency);
        if let Some(busy) = self.gpu_time {
            let sampled = duration(leased.card_seconds).to_string();
            row("GPU time", duration(busy).to_string(), sampled, self.gpu_efficiency);
        }
        if let Some(peak) = self.peak_gpu_memory {
            row("Peak GPU memory", Memory(peak).to_string(), String::new(), None);
        }
        table
    }

    /// What to ask for next time. `has_completed` says whether the time that it needs is known.
    pub fn advice(&self, has_completed: bool) -> Vec<String> {
        if self.run_time < MIN_TIME_FOR_ADVICE.seconds() * self.jobs as f64 {
            return Vec::new();
        }
        let low = |efficiency: Option<f64>| efficiency.filter(|&share| share < LOW);
        let mut advice = Vec::new();
        if let Some(busy) = low(self.cpu_efficiency).filter(|_| self.leased.cores > Cores::ONE) {
            let enough = (self.leased.cores.as_f64() * busy * 1.5).ceil().max(1.0);
            advice.push(format!("Its cores were mostly idle. Try --cpus {enough}."));
        }
        if low(self.memory_efficiency).is_some() && self.leased.memory > Memory::GIB {
            let enough = (Memory(self.peak_memory).gib() * 1.5).ceil().max(1.0);
            advice.push(format!("It used little of its memory. Try --mem {enough}G."));
        }
        if low(self.gpu_efficiency).is_some() {
            advice.push(
                "Its GPUs were mostly idle. Check that it uses them all, and is not waiting for its data."
                    .into(),
            );
        }
        if let Some(share) = low(self.time_efficiency).filter(|_| has_completed) {
            advice.push(format!(
                "It took {} of its time limit. With a shorter --time it could start sooner.",
                percent(share)
            ));
        }
        advice
    }
}

/// Reads as `3.8 cores, 12G; GPUs 97% busy, 31G`.
pub fn activity(activity: &Activity) -> String {
    let cores = Cores(activity.millicores).as_f64();
    let mut text = format!("{cores:.1} cores, {}", Memory(activity.memory_mib));
    if let Some(memory) = activity.gpu_memory() {
        let load = activity.gpu_load().map(|load| format!("{} busy, ", percent(load)));
        text += &format!("; GPUs {}{memory}", load.unwrap_or_default());
    }
    text
}

#[test]
fn tasks_are_measured_together_and_advice_follows_what_they_used() {
    use crate::rpc::proto::{GpuShare, Lease, Used};

    let task = |cpu_minutes, peak_memory_mib| Job {
        ran_ms: Millis::minutes(10).0,
        worked_ms: Some(Millis::minutes(10).0),
        time_limit_ms: Some(Millis::minutes(100).0),
        leases: vec![Lease {
            millicores: 8000,
            local_memory_mib: 16 << 10,
            gpus: vec![GpuShare::default()],
            ..Lease::default()
        }],
        used: Some(Used {
            cpu_ms: Millis::minutes(cpu_minutes).0,
            peak_memory_mib,
            gpu_ms: Some(Millis::minutes(4).0),
            gpu_sampled_ms: Some(Millis::minutes(5).0),
            ..Used::default()
        }),
        ..Job::default()
    };
    let mut efficiency = Efficiency::default();
    for job in [task(5, 1024), task(15, 2048), Job::default()] {
        efficiency.add(&job);
    }
    assert_eq!(efficiency.jobs, 2);
    assert_eq!(efficiency.cpu_efficiency, Some(0.125));
    assert_eq!(efficiency.memory_efficiency, Some(0.125));
    assert_eq!(efficiency.gpu_efficiency, Some(0.8));
    assert_eq!(
        efficiency.advice(true),
        [
            "Its cores were mostly idle. Try --cpus 2.",
            "It used little of its memory. Try --mem 3G.",
            "It took 10% of its time limit. With a shorter --time it could start sooner.",
        ]
    );
}

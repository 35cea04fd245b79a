//! `/metrics`. Users' dashboards depend on these names, so they must not change.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::controller::Health;
use crate::controller::consumption::{Consumption, Totals};
use crate::controller::dashboard::{ClusterTotals, NodeCounts};
use crate::model::{Cores, Memory, Millis};
use crate::rpc::proto::{Activity, Controllers};

pub const KIND: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `totals` and `consumption` are `None` if the controller did not answer in time.
pub fn encode(
    health: &Health,
    totals: Option<ClusterTotals>,
    consumption: Option<Consumption>,
    controllers: Option<Controllers>,
) -> String {
    let mut all = Registry::with_prefix("ttcc");
    let [pass, batch] = [health.since_last_pass(), health.since_last_batch()]
        .map(|age| ConstGauge::new(age.as_secs_f64()));
    all.register(
        "last_pass_age_seconds",
        "Time since the last scheduling pass, which grows while nothing changes",
        pass,
    );
    all.register(
        "last_batch_age_seconds",
        "Time since the scheduler last looked for work, which it does every two seconds",
        batch,
    );
    all.register(
        "pass_duration_seconds",
        "The time that scheduling passes took",
        health.pass_seconds.clone(),
    );
    if let Some(ClusterTotals {
        running,
        waiting,
        size,
        used,
        nodes: NodeCounts { up, drained, down },
        counters,
    }) = totals
    {
        let mut by_state = |name: &str, help: &str, values: &[(&'static str, u64)], unit: f64| {
            let family = Family::<[(&str, &str); 1], Gauge<f64, AtomicU64>>::default();
            for &(state, value) in values {
                family.get_or_create(&[("state", state)]).set(value as f64 / unit);
            }
            all.register(name, help, family);
        };
        let halves = |used: u64, size: u64| [("used", used), ("free", size.saturating_sub(used))];
        by_state(
            "jobs",
            "Unfinished jobs and tasks",
            &[("running", running), ("pending", waiting)],
            1.0,
        );
        by_state(
            "nodes",
            "Nodes",
            &[("up", up as u64), ("drained", drained as u64), ("down", down as u64)],
            1.0,
        );
        by_state("gpus", "GPUs", &halves(used.gpus.0, size.gpus.0), 1000.0);
        by_state("cores", "Cores", &halves(used.cores.0, size.cores.0), 1000.0);
        by_state(
            "memory_bytes",
            "Local memory",
            &halves(used.memory.0, size.memory.0),
            1.0 / f64::from(1 << 20),
        );
        let totals = [
            ("job_ids", "Ids given to jobs, arrays and tasks", counters.jobs),
            ("cycles", "Trading cycles", counters.cycles),
            ("chains", "Trading chains", counters.chains),
            ("moves", "Moves of running jobs", counters.moves),
            ("preemptions", "Preemptions", counters.preemptions),
        ];
        for (name, help, total) in totals {
            all.register(name, help, ConstCounter::new(total));
        }
    }
    if let Some(consumption) = consumption {
        register_consumption(&mut all, &consumption);
    }
    if let Some(controllers) = controllers {
        register_controllers(&mut all, &controllers);
    }
    as_text(&all)
}

pub fn encode_for_standby(controllers: &Controllers) -> String {
    let mut all = Registry::with_prefix("ttcc");
    register_controllers(&mut all, controllers);
    as_text(&all)
}

fn as_text(all: &Registry) -> String {
    let mut text = String::new();
    _ = prometheus_client::encoding::text::encode(&mut text, all);
    text
}

fn register_controllers(all: &mut Registry, controllers: &Controllers) {
    let mut gauge = |name, help, value: u64| all.register(name, help, ConstGauge::new(value));
    let is_leader = controllers.is_leader(&controllers.own_address);
    gauge("leader", "1 if this controller leads", is_leader.into());
    gauge("epoch", "The leader's epoch, or 0 if none leads", controllers.epoch.unwrap_or(0) as u64);
    let files_differ = controllers.cluster_files_differ();
    gauge("cluster_files_differ", "1 if the controllers' files differ", files_differ.into());
    gauge("etcd_up", "1 if etcd answers and is not full", controllers.etcd_fault.is_none().into());
    gauge("etcd_used_bytes", "What counts against etcd's quota", controllers.etcd_used_bytes);
    gauge("etcd_quota_bytes", "etcd's quota, by --etcd-quota", controllers.etcd_quota_bytes);

    let lags = Family::<[(&str, String); 1], Gauge<u64, AtomicU64>>::default();
    for standby in controllers.controllers.iter().filter(|it| !controllers.is_leader(&it.address)) {
        lags.get_or_create(&[("address", standby.address.clone())])
            .set(controllers.lag_of(standby));
    }
    all.register("standby_lag_commits", "The commits that a standby has yet to apply", lags);
}

fn bytes(size: Memory) -> f64 {
    size.0 as f64 * f64::from(1 << 20)
}

fn register_consumption(all: &mut Registry, consumption: &Consumption) {
    all.register(
        "idle_gpus",
        "Leased GPUs that have done nothing for idle_warning or longer",
        ConstGauge::new(consumption.idle_gpus),
    );
    let mut by_job = |name: &str, help: &str, value: fn(&Activity) -> Option<f64>| {
        let family = Family::<[(&str, String); 2], Gauge<f64, AtomicU64>>::default();
        for job in &consumption.running {
            if let Some(value) = value(&job.activity) {
                let labels = [("job_id", job.job.to_string()), ("user", job.user.to_string())];
                family.get_or_create(&labels).set(value);
            }
        }
        all.register(name, help, family);
    };
    by_job("job_cores", "Cores that a running job keeps busy", |now| {
        Some(Cores(now.millicores).as_f64())
    });
    by_job("job_memory_bytes", "Memory that a running job holds", |now| {
        Some(bytes(Memory(now.memory_mib)))
    });
    by_job("job_gpu_load", "How busy a running job's GPUs are, from 0 to 1", Activity::gpu_load);
    by_job("job_gpu_memory_bytes", "Memory in use on a running job's GPUs", |now| {
        now.gpu_memory().map(bytes)
    });
    by_job("job_idle_gpus", "A running job's part of ttcc_idle_gpus", |now| {
        now.gpu_load().map(|_| now.idle_cards.into())
    });

    let mut by_user = |name: &str, help: &str, value: fn(&Totals) -> Millis| {
        let family = Family::<[(&str, String); 1], Counter<f64, AtomicU64>>::default();
        for (user, totals) in &consumption.by_user.0 {
            family.get_or_create(&[("user", user.to_string())]).inc_by(value(totals).seconds());
        }
        all.register(name, format!("{help}, by jobs that have ended"), family);
    };
    by_user("core_leased_seconds", "Core time leased", |totals| totals.cores_leased);
    by_user("core_busy_seconds", "Core time used", |totals| totals.cores_busy);
    by_user("gpu_leased_seconds", "GPU time leased", |totals| totals.gpus_leased);
    by_user("gpu_busy_seconds", "GPU time used", |totals| totals.gpus_busy);
}

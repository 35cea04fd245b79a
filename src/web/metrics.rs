//! `/metrics`. Users' dashboards depend on these names, so they must not change.

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::controller::Health;
use crate::controller::overview::{ClusterTotals, NodeCounts};

pub const KIND: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `totals` is `None` if the controller did not answer in time.
pub fn encode(health: &Health, totals: Option<ClusterTotals>) -> String {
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
            let family =
                Family::<[(&str, &str); 1], Gauge<f64, std::sync::atomic::AtomicU64>>::default();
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
    let mut text = String::new();
    _ = prometheus_client::encoding::text::encode(&mut text, &all);
    text
}

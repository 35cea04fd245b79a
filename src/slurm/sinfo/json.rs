//! A node as `sinfo --json` gives it.

use serde_json::{Value, json};

use crate::slurm::VERSION;
use crate::slurm::nodes::NodeRow;
use crate::slurm::time::epoch_seconds;

pub fn node(row: &NodeRow) -> Value {
    let host = row.host();
    let mut all = json!({
        "architecture": host.architecture,
        "boot_time": epoch_seconds(Some(host.booted_ms)),
        "cores": row.cpus(),
        "cpu_load": row.load(),
        "free_memory": row.free_memory(),
        "cpus": row.cpus(),
        "features": row.features(),
        "active_features": row.features(),
        "gres": row.gres(),
        "gres_used": row.gres_used(),
        "name": row.node.name,
        "address": row.node.name,
        "hostname": row.node.name,
        "state": row.base_state().long,
        "state_flags": row.flags(),
        "operating_system": host.operating_system,
        "partitions": row.node.partitions,
        "real_memory": row.memory(),
        "reason": row.reason().unwrap_or_default(),
        "reason_changed_at": epoch_seconds(row.node.drained_ms),
        "reason_set_by_user": row.node.drained_by,
        "slurmd_start_time": epoch_seconds(Some(host.agent_started_ms)),
        "tres": row.tres().text(),
        "slurmd_version": VERSION,
        "alloc_memory": row.allocated_memory(),
        "alloc_cpus": row.allocated_cpus(),
        "idle_cpus": row.cpus().saturating_sub(row.allocated_cpus()),
        "tres_used": Some(row.allocated_tres().text()).filter(|text| !text.is_empty()),
        "tres_weighted": row.allocated_cpus() as f64,
    });
    let unset = json!({
        "burstbuffer_network_address": "",
        "boards": 1,
        "comment": "",
        "cpu_binding": 0,
        "extra": "",
        "last_busy": 0,
        "gres_drained": "N/A",
        "mcs_label": "",
        "next_state_after_reboot": "invalid",
        "next_state_after_reboot_flags": [],
        "owner": null,
        "port": 0,
        "sockets": 1,
        "threads": 1,
        "temporary_disk": 0,
        "weight": 1,
    });
    for (key, value) in unset.as_object().into_iter().flatten() {
        all[key] = value.clone();
    }
    all
}

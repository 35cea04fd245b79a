//! Trackable resources (TRES), which is Slurm's name for a list of amounts such as `cpu=4,mem=2G`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::values::memory;
use crate::model::Cores;
use crate::rpc::proto::Lease;

#[derive(Default)]
pub struct Tres {
    pub cpus: u64,
    pub memory_mib: u64,
    pub nodes: u64,
    /// Slurm's default is the number of CPUs. What a step or a node holds has none.
    pub billing: u64,
    pub gpus: u64,
    pub gpus_by_type: BTreeMap<String, u64>,
}

/// Slurm knows no part of a CPU, so a lease is rounded up.
pub fn whole_cpus(millicores: u64) -> u64 {
    millicores.div_ceil(Cores::ONE.0)
}

pub fn memory_of(lease: &Lease) -> u64 {
    lease.local_memory_mib + lease.pool_memory_mib
}

impl Tres {
    pub fn of_leases(leases: &[Lease]) -> Self {
        let mut tres = Self::default();
        for lease in leases {
            tres.cpus += whole_cpus(lease.millicores);
            tres.memory_mib += memory_of(lease);
            tres.nodes += 1;
            for card in &lease.gpus {
                tres.add_gpus(Some(&card.r#type), 1);
            }
        }
        Self { billing: tres.cpus, ..tres }
    }

    pub fn add_gpus(&mut self, kind: Option<&str>, count: u64) {
        self.gpus += count;
        if let Some(kind) = kind {
            *self.gpus_by_type.entry(kind.into()).or_default() += count;
        }
    }

    /// The amounts that are not zero, in the order of Slurm's ids for them. Memory is in MiB.
    pub fn amounts(&self) -> Vec<(String, u64)> {
        let common = [
            ("cpu", self.cpus),
            ("mem", self.memory_mib),
            ("node", self.nodes),
            ("billing", self.billing),
            ("gres/gpu", self.gpus),
        ];
        let typed =
            self.gpus_by_type.iter().map(|(kind, &count)| (format!("gres/gpu:{kind}"), count));
        common
            .map(|(name, count)| (name.into(), count))
            .into_iter()
            .chain(typed)
            .filter(|&(_, count)| count > 0)
            .collect()
    }

    fn items(&self) -> Vec<String> {
        let item = |(name, count): (String, u64)| {
            if name == "mem" { format!("mem={}", memory(count)) } else { format!("{name}={count}") }
        };
        self.amounts().into_iter().map(item).collect()
    }

    /// As `squeue` and `scontrol` print it.
    pub fn text(&self) -> String {
        self.items().join(",")
    }

    /// As `sacct` prints it.
    pub fn sorted_text(&self) -> String {
        let mut items = self.items();
        items.sort();
        items.join(",")
    }

    pub fn json(&self) -> Vec<Value> {
        self.amounts().iter().map(|(name, count)| amount_as_json(name, *count)).collect()
    }
}

pub fn amount_as_json(name: &str, count: u64) -> Value {
    let id = match name {
        "cpu" => 1,
        "mem" => 2,
        "node" => 4,
        "billing" => 5,
        "fs/disk" => 6,
        "vmem" => 7,
        "pages" => 8,
        "gres/gpu" => 1001,
        _ => 1002,
    };
    let (kind, name) = name.split_once('/').map_or((name, None), |(kind, name)| (kind, Some(name)));
    json!({ "type": kind, "name": name, "id": id, "count": count })
}

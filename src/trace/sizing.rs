//! A cluster for a trace that comes without one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::Itertools;

use super::Trace;
use crate::model::{
    Cores, Gpu, Gpus, Invalid, Label, MAX_CARDS, MAX_NODES, Memory, NodeSpec, Request, invalid,
};

/// The cores of one machine in the Bede paper.
const MACHINE_CORES: Cores = Cores(192_000);
/// Work that needs more cards than this for each machine gets more machines.
const MACHINE_CARDS: u64 = 64;
/// Only this many GPU types are sized for their own peak, since each takes a pass over the trace.
const MAX_SIZED_TYPES: usize = 64;

/// Machines that are all alike.
pub struct SizedCluster {
    machine: NodeSpec,
    pub machines: u64,
    /// The largest job needs more memory than a machine's share of the demand.
    pub is_memory_raised: bool,
}

impl SizedCluster {
    pub fn nodes(&self) -> Vec<NodeSpec> {
        let node = |number| NodeSpec {
            name: format!("m{number}").as_str().into(),
            ..self.machine.clone()
        };
        (1..=self.machines).map(node).collect()
    }

    /// Whether it is within the size that a cluster may have.
    pub fn is_allowed(&self) -> bool {
        self.machines <= MAX_NODES as u64
            && self.machines * self.machine.gpus.len() as u64 <= MAX_CARDS as u64
    }
}

impl fmt::Display for SizedCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { machine: NodeSpec { cores, memory, gpus, .. }, machines, .. } = self;
        let plural = if *machines == 1 { "" } else { "s" };
        write!(f, "{machines} machine{plural} of {cores} cores and {} GiB", memory.gib())?;
        let kinds = gpus.iter().map(|gpu| &gpu.kind).dedup_with_count();
        match kinds.map(|(count, kind)| format!("{kind}:{count}")).join("+").as_str() {
            "" => Ok(()),
            kinds => write!(f, ", with GPUs {kinds}"),
        }
    }
}

/// Bede's rule: enough machines for the peak in cores, sharing the memory that suffices for
/// `percentile` percent of the time. GPUs and devices cover their peaks. A machine is never too
/// small for the largest job.
pub fn size_cluster(trace: &Trace, percentile: f64) -> Result<SizedCluster, Invalid> {
    let requests = trace.requests();
    let largest =
        |amount: &dyn Fn(&Request) -> u64| requests.iter().map(|&r| amount(r)).max().unwrap_or(0);
    let cores_of = |request: &Request| request.cores.unwrap_or_default().0;
    let memory_of = |request: &Request| request.memory.unwrap_or_default().0;

    let cores = MACHINE_CORES.max(Cores(largest(&cores_of)));
    let peak_cores = demand(trace, &cores_of, 100.0);
    let peak_cards = demand(trace, &|request| request.gpus.cards(), 100.0);
    let machines = peak_cores
        .div_ceil(cores.0)
        .max(peak_cards.div_ceil(MACHINE_CARDS))
        .max(largest(&|request| request.nodes.into()));
    let even_share = Memory(demand(trace, &memory_of, percentile).div_ceil(machines));
    let memory = Memory(even_share.0.max(largest(&memory_of)).next_multiple_of(Memory::GIB.0));
    let per_machine = |amount: &dyn Fn(&Request) -> u64| match largest(amount) {
        0 => 0,
        most => demand(trace, amount, 100.0).div_ceil(machines).max(most),
    };
    let gpus = cards(&requests, &per_machine);
    if machines > MAX_NODES as u64 || gpus.values().sum::<u64>() > Gpus::MAX.cards() {
        return Err(invalid!(
            "this trace would need a larger cluster than ttccd supports: describe one with --config"
        ));
    }
    let names: BTreeSet<_> = requests.iter().flat_map(|request| request.devices.keys()).collect();
    let device = |name: &Label| {
        let count =
            per_machine(&|request| request.devices.get(name).map_or(0, |&count| count.into()));
        (name.clone(), u32::try_from(count).unwrap_or(u32::MAX))
    };
    let card = |(kind, &count): (&Label, &u64)| vec![Gpu::of_type(kind.clone()); count as usize];
    let required = requests
        .iter()
        .filter(|request| request.gpus == Gpus::ZERO)
        .flat_map(|r| r.constraint.labels());
    let machine = NodeSpec {
        cores,
        memory,
        gpus: gpus.iter().flat_map(card).collect(),
        devices: names.into_iter().map(device).collect(),
        tags: required.filter(|label| !gpus.contains_key(*label)).cloned().collect(),
        ..NodeSpec::default()
    };
    Ok(SizedCluster { machine, machines, is_memory_raised: largest(&memory_of) > even_share.0 })
}

/// Returns how many cards of each type a machine gets. A type that jobs require gets enough for
/// their peak, and the peak of all jobs is spread over the types that the trace names.
fn cards(
    requests: &[&Request],
    per_machine: &impl Fn(&dyn Fn(&Request) -> u64) -> u64,
) -> BTreeMap<Label, u64> {
    fn required(request: &Request) -> Option<&Label> {
        request.gpu_type.iter().chain(request.constraint.labels()).next()
    }
    let total = per_machine(&|request| request.gpus.cards());
    let mut kinds = BTreeMap::new();
    let with_gpus = || requests.iter().filter(|request| request.gpus > Gpus::ZERO);
    for request in with_gpus() {
        for label in request.prefer.labels() {
            kinds.entry(label.clone()).or_insert(0);
        }
        let with_a_speed = request.speeds.listed().iter().map(|(gpu_type, _)| gpu_type);
        for label in request.gpu_type.iter().chain(request.constraint.labels()).chain(with_a_speed)
        {
            let count = kinds.entry(label.clone()).or_insert(0);
            *count = request.gpus.cards().max(*count);
        }
    }
    for (kind, count) in kinds.iter_mut().take(MAX_SIZED_TYPES) {
        let cards =
            |request: &Request| request.gpus.cards() * u64::from(required(request) == Some(kind));
        *count = per_machine(&cards).max(*count);
    }
    if kinds.is_empty() && total > 0 {
        kinds.insert(Label::literal("gpu"), 0);
    }
    let unmixed =
        with_gpus().filter(|request| !request.mix_gpus).map(|request| request.gpus.cards());
    let least = total.div_ceil(kinds.len().max(1) as u64).max(unmixed.max().unwrap_or(0));
    for count in kinds.values_mut() {
        *count = least.max(*count);
    }
    kinds
}

/// The total demand that is not exceeded for `percentile` percent of the trace's time, if every
/// job started when submitted.
fn demand(trace: &Trace, per_node: &dyn Fn(&Request) -> u64, percentile: f64) -> u64 {
    let mut changes = BTreeMap::new();
    for job in trace.jobs.iter().filter(|job| percentile < 100.0 || per_node(&job.request) > 0) {
        let amount = i128::from(per_node(&job.request)) * i128::from(job.request.nodes);
        *changes.entry(job.submit).or_insert(0) += amount;
        *changes.entry(job.submit + job.runtime).or_insert(0) -= amount;
    }
    let mut levels = Vec::new();
    let mut level = 0;
    for ((&from, change), &to) in changes.iter().zip(changes.keys().skip(1)) {
        level += change;
        levels.push((level, (to - from).0));
    }
    levels.sort_unstable();
    let mut left = levels.iter().map(|&(_, span)| span).sum::<i64>() as f64 * (percentile / 100.0);
    let reached = levels.iter().find(|&&(_, span)| {
        left -= span as f64;
        left <= 0.0
    });
    reached.or(levels.last()).map_or(0, |&(level, _)| u64::try_from(level).unwrap_or(u64::MAX))
}

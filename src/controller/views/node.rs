//! A node as clients see it.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Engine;
use crate::executor::Executor;
use crate::model::{Gpu, Gpus, Name, NodeId, Partition, Settings};
use crate::rpc::proto::{self, Amount, NodeState};

pub fn node_view(engine: &Engine, executor: &dyn Executor, id: NodeId) -> proto::Node {
    let node = engine.cluster().node(id);
    let spec = &node.spec;
    let free = engine.free_resources().node(id);
    let report = executor.node_report(id);
    let devices = spec.devices.iter().zip(&free.devices).map(|((name, &total), &free)| {
        (name.to_string(), Amount { total: total.into(), free: free.into() })
    });
    let users: BTreeSet<_> = engine.jobs_on(id).map(|job| job.spec.user.as_str()).collect();
    let foreign = report.withheld.iter().filter(|card| card.is_foreign);
    let card = |(index, gpu): (u16, &Gpu)| proto::Gpu {
        r#type: gpu.kind.to_string(),
        uuid: gpu.uuid.clone(),
        memory_mib: gpu.memory.map(|memory| memory.0),
        withheld: report
            .withheld
            .iter()
            .find(|card| card.index == index)
            .map(|card| card.reason.clone()),
        leased: free
            .cards
            .get(usize::from(index))
            .is_some_and(|&left| u64::from(left) < Gpus::ONE.0),
    };
    proto::Node {
        name: spec.name.as_str().into(),
        state: state(engine, id).into(),
        millicores: Some(Amount { total: spec.cores.0, free: free.cores.0 }),
        memory_mib: Some(Amount { total: spec.memory.0, free: free.memory.0 }),
        gpu_thousandths: gpus_by_type(engine, id),
        devices: devices.collect(),
        tags: spec.tags.iter().map(ToString::to_string).collect(),
        pool: spec.pool.as_deref().map(String::from),
        pool_memory_mib: node.pool.map(|pool| {
            let size = engine.cluster().pool(pool).size;
            Amount { total: size.0, free: (size - engine.free_resources().pool_in_use(pool)).0 }
        }),
        owner: spec.owner.as_deref().map(String::from),
        jobs: engine.jobs_on(id).map(|job| job.reference().to_string()).collect(),
        reason: why_closed(engine, id, report.absence),
        enforces: report.enforces,
        far_nodes: report.far_numa_nodes,
        partitions: partitions(engine.settings(), &spec.name),
        users: users.into_iter().map(String::from).collect(),
        foreign_gpus: foreign.map(|card| card.index.into()).collect(),
        cards: (0..).zip(&spec.gpus).map(card).collect(),
        gpu_fault: report.gpu_fault,
        host: report.host,
        load: report.load,
        drained_ms: None,
        drained_by: None,
    }
}

fn state(engine: &Engine, node: NodeId) -> NodeState {
    if !engine.nodes().is_up(node) {
        NodeState::Down
    } else if engine.nodes().takes_work(node) {
        NodeState::Up
    } else if engine.jobs_on(node).next().is_some() {
        NodeState::Draining
    } else {
        NodeState::Drained
    }
}

/// Every reason for which the node takes no work.
fn why_closed(engine: &Engine, node: NodeId, absence: Option<&str>) -> Option<String> {
    let nodes = engine.nodes();
    let down = absence.filter(|_| !nodes.is_up(node));
    let changing = nodes.is_changing(node).then_some("it changes once its jobs have ended");
    let reasons: Vec<_> =
        [down, nodes.drain_reason(node), changing].into_iter().flatten().collect();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

/// In thousandths of a card. A card that is withheld does not count as free.
fn gpus_by_type(engine: &Engine, node: NodeId) -> BTreeMap<String, Amount> {
    let mut by_type = BTreeMap::<String, Amount>::new();
    let cards = &engine.cluster().node(node).spec.gpus;
    for (card, &free) in cards.iter().zip(&engine.free_resources().node(node).cards) {
        let amount = by_type.entry(card.kind.to_string()).or_default();
        amount.total += Gpus::ONE.0;
        amount.free += u64::from(free);
    }
    for withheld in engine.planned().withheld_on(node) {
        if let Some(amount) = by_type.get_mut(&*withheld.kind) {
            amount.free = amount.free.saturating_sub(withheld.amount().0);
        }
    }
    by_type
}

fn partitions(settings: &Settings, node: &Name) -> Vec<String> {
    if settings.partitions.is_empty() {
        return vec![Partition::IMPLICIT.into()];
    }
    let containing = settings.partitions.iter().filter(|partition| partition.has(node));
    containing.map(|partition| partition.name.as_str().into()).collect()
}

//! Amounts on one node, as another system tells them, and the lease that stands for them.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::engine::Engine;
use crate::model::{Cores, GpuShare, Gpus, Label, Lease, Memory, Name, NodeId, Request};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Resources {
    pub cores: Cores,
    pub memory: Memory,
    pub gpus: Gpus,
    /// None has a count of zero.
    pub devices: BTreeMap<Label, u32>,
}

/// What a job has on one node. The other system does not say which cards.
#[derive(Debug, Clone, PartialEq)]
pub struct Holding {
    pub node: Name,
    pub resources: Resources,
    /// Absent if it is not known, which matters only on a node with several types.
    pub gpu_type: Option<Label>,
}

impl Resources {
    pub fn of_lease(lease: &Lease) -> Self {
        Self {
            cores: lease.cores,
            memory: lease.memory(),
            gpus: lease.gpu_total(),
            devices: lease.devices.iter().cloned().collect(),
        }
    }

    /// What no running attempt holds.
    pub fn free_on(node: NodeId, engine: &Engine) -> Self {
        let free = engine.free_resources().node(node);
        let names = engine.cluster().node(node).spec.devices.keys().cloned();
        let devices = names.zip(free.devices.iter().copied()).filter(|&(_, count)| count > 0);
        Self { cores: free.cores, memory: free.memory, gpus: free.gpus, devices: devices.collect() }
    }

    /// A request for this much on each of so many nodes.
    pub fn on_each_of(&self, nodes: u32) -> Request {
        Request {
            nodes,
            cores: Some(self.cores),
            memory: Some(self.memory),
            gpus: self.gpus,
            mix_gpus: nodes > 1,
            devices: self.devices.clone(),
            pool_memory: false,
            ..Request::default()
        }
    }
}

impl Holding {
    /// As much of it as is free. Absent if the engine does not know the node.
    pub(super) fn lease(&self, engine: &Engine) -> Option<Lease> {
        let node = engine.cluster().find(&self.node)?;
        let free = Resources::free_on(node, engine);
        let wanted = &self.resources;
        let device = |(name, &count): (&Label, &u32)| {
            Some((name.clone(), count.min(*free.devices.get(name)?)))
        };
        Some(Lease {
            cores: wanted.cores.min(free.cores),
            local_memory: wanted.memory.min(free.memory),
            gpus: self.cards_on(node, engine),
            devices: wanted.devices.iter().filter_map(device).collect(),
            ..Lease::empty(node)
        })
    }

    /// Whether something is free on its node of which the job's `leases` have too little.
    pub(super) fn could_grow(&self, leases: &[Lease], engine: &Engine) -> bool {
        let Some(node) = engine.cluster().find(&self.node) else { return false };
        let Some(lease) = leases.iter().find(|lease| lease.node == node) else { return true };
        let leased = Resources::of_lease(lease);
        let free = Resources::free_on(node, engine);
        let wanted = &self.resources;
        let lacks_device = |name: &Label| leased.devices.get(name) < wanted.devices.get(name);
        (leased.cores < wanted.cores && free.cores > Cores::ZERO)
            || (leased.memory < wanted.memory && free.memory > Memory::ZERO)
            || (leased.gpus < wanted.gpus && free.gpus > Gpus::ZERO)
            || free.devices.keys().any(lacks_device)
    }

    fn cards_on(&self, node: NodeId, engine: &Engine) -> Vec<GpuShare> {
        let whole = Gpus::ONE.0 as u16;
        let free = &engine.free_resources().node(node).cards;
        (0..)
            .zip(&engine.cluster().node(node).spec.gpus)
            .filter(|&(card, _)| free[usize::from(card)] == whole)
            .sorted_by_key(|(_, gpu)| self.gpu_type.as_ref() != Some(&gpu.kind))
            .take(self.resources.gpus.cards() as usize)
            .map(|(card, gpu)| GpuShare { card, thousandths: whole, kind: gpu.kind.clone() })
            .sorted_by_key(|share| share.card)
            .collect()
    }
}

/// Whether the leases are all of the holdings, and nothing more.
pub(super) fn are_exactly(leases: &[Lease], holdings: &[Holding], engine: &Engine) -> bool {
    let leased: BTreeMap<_, _> = leases
        .iter()
        .map(|lease| (engine.cluster().name(lease.node), Resources::of_lease(lease)))
        .collect();
    leases.len() == holdings.len()
        && holdings.iter().all(|holding| leased.get(&holding.node) == Some(&holding.resources))
}

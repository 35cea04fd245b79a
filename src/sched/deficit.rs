//! What is short for a waiting job, in numbers.

use super::job_info::JobInfo;
use super::place::hosts;
use super::state::SchedState;
use crate::model::{AdvanceReservation, Gpus, Label, Lease, Memory, NodeId, Time};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    Gpus,
    Cores,
    Memory,
    Device(Label),
}

/// On the node that comes nearest to having room.
pub struct NodeDeficit {
    pub node: NodeId,
    /// How much is wanted and how much is free, in thousandths, MiB or devices.
    pub short: Vec<(Resource, u64, u64)>,
    /// How many nodes have room for one of the job's leases.
    pub roomy: usize,
}

impl Resource {
    pub fn in_lease(&self, lease: &Lease) -> u64 {
        match self {
            Self::Gpus => lease.gpu_total().0,
            Self::Cores => lease.cores.0,
            Self::Memory => lease.memory().0,
            Self::Device(name) => lease
                .devices
                .iter()
                .filter(|held| held.0 == *name)
                .map(|held| u64::from(held.1))
                .sum(),
        }
    }
}

impl SchedState {
    /// The open nodes that could hold one of the job's leases if they were idle.
    fn suitable(&self, info: &JobInfo) -> impl Iterator<Item = NodeId> {
        self.could_host(info).filter(|&node| self.cluster.node(node).open)
    }

    /// The same, whether or not they take work.
    pub fn could_host(&self, info: &JobInfo) -> impl Iterator<Item = NodeId> {
        let shape = self.shape(info);
        self.cluster.members().filter(move |&node| {
            shape.fits[self.cluster.node(node).class].is_some() && shape.admits(node)
        })
    }

    /// With `pooled`, what a node's pool has free counts as its memory.
    pub fn deficit(&self, info: &JobInfo, pooled: bool) -> Option<NodeDeficit> {
        let (shape, request) = (self.shape(info), self.request(info));
        let short_on = |node: NodeId| {
            let (fit, free) = (
                shape.fits[self.cluster.node(node).class].as_ref()?,
                self.free_resources().node(node),
            );
            let class = self.cluster.class_of(node);
            let idle = fit.groups.iter().map(|&(group, _)| Gpus::whole(free.idle[group].into()).0);
            let cards = fit.groups.iter().flat_map(|&(group, _)| &class.groups[group].cards);
            let gpus = match request.gpus.is_share() {
                true => cards.map(|&card| u64::from(free.cards[usize::from(card)])).max(),
                false if request.mix_gpus => Some(idle.sum()),
                false => idle.max(),
            };
            let pool =
                if pooled { self.pool_free_on(node).min(shape.poolable) } else { Memory::ZERO };
            let devices = fit.devices.iter().map(|&(at, count)| {
                (
                    Resource::Device(class.devices[at].0.clone()),
                    count.into(),
                    free.devices[at].into(),
                )
            });
            let all = [
                (Resource::Gpus, request.gpus.0, gpus.unwrap_or(0)),
                (Resource::Cores, fit.cores.0, free.cores.0),
                (Resource::Memory, fit.memory.0, (free.memory + pool).0),
            ];
            Some((
                node,
                all.into_iter()
                    .chain(devices)
                    .filter(|(_, wanted, free)| free < wanted)
                    .collect::<Vec<_>>(),
            ))
        };
        let (roomy, full): (Vec<_>, Vec<_>) =
            self.suitable(info).filter_map(short_on).partition(|found| found.1.is_empty());
        let missing = |short: &[(Resource, u64, u64)]| {
            short.iter().map(|&(_, wanted, free)| 1.0 - free as f64 / wanted as f64).sum::<f64>()
        };
        let (node, short) =
            full.into_iter().min_by(|a, b| missing(&a.1).total_cmp(&missing(&b.1)))?;
        Some(NodeDeficit { node, short, roomy: roomy.len() })
    }

    /// A booking without which the job would have room now.
    pub fn booked_out(&self, info: &JobInfo, now: Time) -> Option<(NodeId, &AdvanceReservation)> {
        let shape = self.shape(info);
        let roomy = self
            .capacity
            .nodes_with(shape.least(shape.poolable))
            .take_while(|_| !self.advance_reservations().is_empty());
        let (mut wanted, mut first) = (shape.request.nodes, None);
        for node in roomy.filter(|&node| {
            hosts(&self.cluster, self.free_resources(), shape, shape.poolable, node)
        }) {
            match self.bars(info, node, now, &[]) {
                Some(reservation) => first = first.or(Some((node, reservation))),
                None if wanted == 1 => return None,
                None => wanted -= 1,
            }
        }
        first
    }
}

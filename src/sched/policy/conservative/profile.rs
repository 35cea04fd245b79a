//! What will be free on each node over time, as counts.
//!
//! Counts do not know that shares of a GPU must pack onto one card, which type a mixed gang will
//! take, or what a pool has left. A job whose time comes may then not fit, and is planned again.

use smallvec::SmallVec;

use crate::model::{Gpus, Label, Lease, Millis, NodeId, Time};
use crate::sched::state::{ClassDemand, Cluster, GpuModel, NodeClass, Shape};

/// The columns that every node has. Its GPU types follow, and then its devices.
const CORES: usize = 0;
const MEMORY: usize = 1;
const GPUS: usize = 2;
const FIRST_TYPE: usize = 3;

/// Amounts on one node, by column.
#[derive(Clone)]
pub struct Demand {
    node: NodeId,
    class: usize,
    amounts: SmallVec<[(usize, i64); 4]>,
}

/// One for each node of a job.
pub type Demands = SmallVec<[Demand; 1]>;

impl Demand {
    fn new(cluster: &Cluster, node: NodeId, amounts: impl Iterator<Item = (usize, u64)>) -> Self {
        let amounts = amounts.filter(|&(_, amount)| amount > 0);
        let amounts = amounts.map(|(column, amount)| (column, amount as i64)).collect();
        Self { node, class: cluster.node(node).class, amounts }
    }

    /// Whether its node still takes work and has the same hardware.
    pub fn is_valid(&self, cluster: &Cluster) -> bool {
        cluster.node(self.node).open && cluster.node(self.node).class == self.class
    }

    pub fn held(cluster: &Cluster, lease: &Lease) -> Self {
        let class = cluster.class_of(lease.node);
        let of_type = |group: usize| {
            let shares =
                lease.gpus.iter().filter(|share| class.group_of[usize::from(share.card)] == group);
            (FIRST_TYPE + group, shares.map(|share| share.amount().0).sum())
        };
        let device =
            |(name, count): &(Label, u32)| Some(device(class, class.device_index(name)?, *count));
        let common =
            [(CORES, lease.cores.0), (MEMORY, lease.local_memory.0), (GPUS, lease.gpu_total().0)];
        let typed = common.into_iter().chain((0..class.groups.len()).map(of_type));
        Self::new(cluster, lease.node, typed.chain(lease.devices.iter().filter_map(device)))
    }

    /// With no `group`, the GPUs are of any type.
    fn asked(
        cluster: &Cluster,
        node: NodeId,
        on_class: &ClassDemand,
        gpus: Gpus,
        group: Option<usize>,
    ) -> Self {
        let class = cluster.class_of(node);
        let common = [
            (CORES, on_class.cores.0),
            (MEMORY, on_class.memory.min(class.memory).0),
            (GPUS, gpus.0),
        ];
        let typed = common.into_iter().chain(group.map(|group| (FIRST_TYPE + group, gpus.0)));
        Self::new(
            cluster,
            node,
            typed.chain(on_class.devices.iter().map(|&(at, count)| device(class, at, count))),
        )
    }
}

fn device(class: &NodeClass, at: usize, count: u32) -> (usize, u64) {
    (FIRST_TYPE + class.groups.len() + at, count.into())
}

/// One node. Each row of `free` holds from its time to the next.
#[derive(Clone)]
struct Timeline {
    times: Vec<Time>,
    free: Vec<i64>,
    columns: usize,
}

impl Timeline {
    fn idle(class: &NodeClass) -> Self {
        let types = class.groups.iter().map(|group| Gpus::whole(group.cards.len() as u64).0);
        let devices = class.devices.iter().map(|&(_, count)| count.into());
        let all =
            [class.cores.0, class.memory.0, class.gpus().0].into_iter().chain(types).chain(devices);
        let free: Vec<_> = all.map(|amount| amount as i64).collect();
        Self { times: vec![Time::MIN], columns: free.len(), free }
    }

    fn row_at(&self, time: Time) -> usize {
        self.times.partition_point(|&start| start <= time).saturating_sub(1)
    }

    /// The row that begins at `time`, made if need be.
    fn split(&mut self, time: Time) -> usize {
        let row = self.row_at(time);
        if self.times[row] >= time {
            return row;
        }
        let start = row * self.columns;
        let end = self.free.len();
        self.times.insert(row + 1, time);
        self.free.resize(end + self.columns, 0);
        self.free.copy_within(start..end, start + self.columns);
        row + 1
    }

    /// The first start in `from..=latest` at which the demand is free for `length`.
    fn earliest(&self, demand: &Demand, from: Time, latest: Time, length: Millis) -> Option<Time> {
        let mut start = from;
        for row in self.row_at(from)..self.times.len() {
            if self.times[row] >= start + length {
                break;
            }
            let free = &self.free[row * self.columns..];
            if demand.amounts.iter().any(|&(column, amount)| free[column] < amount) {
                start = *self.times.get(row + 1).filter(|&&next| next <= latest)?;
            }
        }
        Some(start)
    }
}

#[derive(Clone, Default)]
pub struct Profile(Vec<Timeline>);

impl Profile {
    pub fn idle(cluster: &Cluster) -> Self {
        Self(
            (0..cluster.len() as u32)
                .map(|node| Timeline::idle(cluster.class_of(NodeId(node))))
                .collect(),
        )
    }

    pub fn take(&mut self, demands: &[Demand], now: Time, from: Time, to: Time) {
        self.add(demands, now, from, to, -1);
    }

    pub fn give(&mut self, demands: &[Demand], now: Time, from: Time, to: Time) {
        self.add(demands, now, from, to, 1);
    }

    /// Also forgets what is before `now`.
    fn add(&mut self, demands: &[Demand], now: Time, from: Time, to: Time, sign: i64) {
        for demand in demands {
            let line = &mut self.0[demand.node.index()];
            let past = line.row_at(now);
            line.times.drain(..past);
            line.free.drain(..past * line.columns);
            for row in line.split(from)..line.split(to) {
                for &(column, amount) in &demand.amounts {
                    line.free[row * line.columns + column] += sign * amount;
                }
            }
        }
    }

    pub fn is_free(&self, demand: &Demand, from: Time, length: Millis) -> bool {
        self.0[demand.node.index()].earliest(demand, from, from, length).is_some()
    }

    /// The shape's earliest start on open nodes, and what it takes there.
    pub fn earliest(
        &self,
        cluster: &Cluster,
        shape: &Shape,
        now: Time,
        length: Millis,
    ) -> Option<(Time, Demands)> {
        let wanted = shape.request.nodes as usize;
        let of_model = |model: &Option<GpuModel>| {
            // Move on to when enough nodes could each start it, until they all can at that time.
            let mut from = now;
            loop {
                let mut first: SmallVec<[(Time, Demand); 2]> = SmallVec::new();
                for node in cluster.members().filter(|&node| cluster.node(node).open) {
                    let latest = first.get(wanted - 1).map_or(Time::MAX, |last| last.0);
                    if latest == from {
                        break;
                    }
                    let starts =
                        options(cluster, shape, node, model.as_ref()).filter_map(|demand| {
                            Some((
                                self.0[node.index()].earliest(&demand, from, latest, length)?,
                                demand,
                            ))
                        });
                    if let Some(found) = starts.min_by_key(|found| found.0) {
                        first.insert(first.partition_point(|other| other.0 <= found.0), found);
                        first.truncate(wanted);
                    }
                }
                from = first.get(wanted - 1)?.0;
                if first[0].0 == from {
                    return Some((from, first.into_iter().map(|(_, demand)| demand).collect()));
                }
            }
        };
        shape.models.iter().filter_map(of_model).min_by_key(|found| found.0)
    }
}

/// The ways in which the shape could sit on `node`.
fn options(
    cluster: &Cluster,
    shape: &Shape,
    node: NodeId,
    model: Option<&GpuModel>,
) -> impl Iterator<Item = Demand> {
    let class = cluster.class_of(node);
    let request = &shape.request;
    let on_class = shape.demand_on(cluster, node).into_iter();
    on_class.filter(move |_| shape.admits(node)).flat_map(move |on_class| {
        let untyped = on_class.groups.is_empty() || (request.mix_gpus && on_class.groups.len() > 1);
        let groups = on_class.groups.iter().map(|&(group, _)| group);
        let typed = groups.filter(move |&group| {
            !untyped && model.is_none_or(|model| class.groups[group].is_of(model))
        });
        let choices = typed.map(Some).chain(untyped.then_some(None));
        choices.map(move |group| Demand::asked(cluster, node, on_class, request.gpus, group))
    })
}

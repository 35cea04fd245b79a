//! Keeping other accounts' jobs off what an advance reservation has set aside.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use crate::model::{AdvanceReservation, Cores, JobId, Lease, Memory, Millis, Name, NodeId, Time};
use crate::sched::state::{ClassDemand, ExpectedEnd, JobInfo, NodeClass, SchedState};

/// An amount of each resource of one node that can be reserved: millicores, MiB of local memory, and
/// then each of its devices.
#[derive(Clone)]
struct NodeAmounts(SmallVec<[u64; 4]>);

impl NodeAmounts {
    /// `devices` are indices into the class's devices, each with a count.
    fn new(
        class: &NodeClass,
        cores: Cores,
        memory: Memory,
        devices: impl Iterator<Item = (usize, u32)>,
    ) -> Self {
        let mut counts = SmallVec::<[u64; 2]>::from_elem(0, class.devices.len());
        for (index, count) in devices {
            counts[index] = count.into();
        }
        Self([cores.0, memory.0].into_iter().chain(counts).collect())
    }

    fn all_of(class: &NodeClass) -> Self {
        let devices = class.devices.iter().map(|&(_, count)| count).enumerate();
        Self::new(class, class.cores, class.memory, devices)
    }

    fn of_lease(class: &NodeClass, lease: &Lease) -> Self {
        let devices = lease.devices.iter();
        let devices = devices.filter_map(|(name, count)| Some((class.device_index(name)?, *count)));
        Self::new(class, lease.cores, lease.local_memory, devices)
    }

    fn of_demand(class: &NodeClass, demand: &ClassDemand) -> Self {
        let local_memory = demand.memory.min(class.memory);
        Self::new(class, demand.cores, local_memory, demand.devices.iter().copied())
    }

    /// Reserved cores come with their share of the node's memory.
    fn of_reservation(class: &NodeClass, reservation: &AdvanceReservation) -> Self {
        let Some(part) = &reservation.part else { return Self::all_of(class) };
        let memory = u128::from(class.memory.0) * u128::from(part.cores.0)
            / u128::from(class.cores.0.max(1));
        let devices = part.devices.iter();
        let devices = devices.filter_map(|(name, &count)| Some((class.device_index(name)?, count)));
        Self::new(class, part.cores, Memory(memory as u64), devices)
    }
}

/// What each account has reserved and holds on one node, at one moment.
struct NodeLoad<'a> {
    class: &'a NodeClass,
    /// By account, and then by resource in the order of [`NodeAmounts`].
    claims: BTreeMap<Option<&'a Name>, Vec<Claim>>,
}

#[derive(Clone, Copy, Default)]
struct Claim {
    reserved: u64,
    held: u64,
}

impl<'a> NodeLoad<'a> {
    fn new(class: &'a NodeClass, open: impl Iterator<Item = &'a AdvanceReservation>) -> Self {
        let mut load = Self { class, claims: BTreeMap::new() };
        for reservation in open {
            let amounts = NodeAmounts::of_reservation(class, reservation);
            for (claim, amount) in load.claims_on(reservation.account(), &amounts) {
                claim.reserved += amount;
            }
        }
        load
    }

    fn hold(&mut self, account: Option<&'a Name>, amounts: &NodeAmounts) {
        for (claim, amount) in self.claims_on(account, amounts) {
            claim.held += amount;
        }
    }

    /// Counts the jobs on the node that may still be running `at` that time.
    fn hold_running(&mut self, state: &'a SchedState, node: NodeId, at: Time) {
        for assignment in state.assignments().on(node).filter(|other| other.end.latest() > at) {
            if let Some(lease) = assignment.lease_on(node) {
                let amounts = NodeAmounts::of_lease(self.class, lease);
                self.hold(state.account_of(&assignment.info), &amounts);
            }
        }
    }

    fn claims_on(
        &mut self,
        account: Option<&'a Name>,
        amounts: &NodeAmounts,
    ) -> impl Iterator<Item = (&mut Claim, u64)> {
        let blank = || vec![Claim::default(); amounts.0.len()];
        self.claims.entry(account).or_insert_with(blank).iter_mut().zip(amounts.0.clone())
    }

    /// For each resource, whether the node has too little. An account counts for what it has reserved
    /// or what it holds, whichever is more.
    fn shortages(&self) -> impl Iterator<Item = bool> {
        NodeAmounts::all_of(self.class).0.into_iter().enumerate().map(|(resource, all)| {
            let claims = self.claims.values().map(|claims| claims[resource]);
            claims.map(|claim| claim.reserved.max(claim.held)).sum::<u64>() > all
        })
    }

    fn is_overdrawn(&self) -> bool {
        self.shortages().any(|is_short| is_short)
    }
}

/// Whether no advance reservation keeps the job from holding `leases` from `now` until `end`.
pub fn allow(
    state: &SchedState,
    job: &JobInfo,
    leases: &[Lease],
    now: Time,
    end: ExpectedEnd,
) -> bool {
    leases.iter().filter(|lease| state.calendar().has_any_on(lease.node)).all(|lease| {
        let wanted = NodeAmounts::of_lease(state.cluster().class_of(lease.node), lease);
        conflict(state, job, lease.node, &wanted, now..end.latest(), &[]).is_none()
    })
}

/// The advance reservation that keeps the job off the node, if it were to `start` then, with `extra`
/// leases held too.
pub fn barring<'a>(
    state: &'a SchedState,
    job: &JobInfo,
    node: NodeId,
    start: Time,
    extra: &[Lease],
) -> Option<&'a AdvanceReservation> {
    if !state.calendar().has_any_on(node) {
        return None;
    }
    let demand = state.shape(job).demand_on(state.cluster(), node)?;
    let wanted = NodeAmounts::of_demand(state.cluster().class_of(node), demand);
    let best_type =
        demand.groups.first().map(|&(group, _)| &state.cluster().class_of(node).groups[group].kind);
    let slowdown = best_type.map(|gpu_type| job.slowdown_on_type(state.shape(job), gpu_type));
    let end =
        job.estimate.map_or(Time::MAX, |length| start + slowdown.unwrap_or_default().apply(length));
    conflict(state, job, node, &wanted, start..end, extra)
}

/// Another account's reservation that keeps the job from having `wanted` on the node for `period`.
fn conflict<'a>(
    state: &'a SchedState,
    job: &JobInfo,
    node: NodeId,
    wanted: &NodeAmounts,
    period: Range<Time>,
    extra: &[Lease],
) -> Option<&'a AdvanceReservation> {
    let account = state.account_of(job);
    let class = state.cluster().class_of(node);
    // A job of no length still needs its place for an instant.
    let until = period.end.max(period.start + Millis(1));
    let overlapping = || {
        state.calendar().on(node).filter(|reservation| reservation.overlaps(period.start, until))
    };
    // The load rises only where a reservation opens, so those are the moments to check.
    let leaves_too_little = |at: Time| {
        let mut load = NodeLoad::new(class, overlapping().filter(|other| other.is_open(at)));
        load.hold_running(state, node, at);
        for lease in extra.iter().filter(|lease| lease.node == node) {
            load.hold(None, &NodeAmounts::of_lease(class, lease));
        }
        load.hold(account, wanted);
        load.shortages().zip(&wanted.0).any(|(is_short, &amount)| is_short && amount > 0)
    };
    overlapping().filter(|reservation| !reservation.is_for(account)).find(|reservation| {
        reservation.part.is_none() || leaves_too_little(reservation.from.max(period.start))
    })
}

/// A node that has too little for `new`, and the reservations that it would share that node with.
pub fn overbooked_node<'a>(
    state: &'a SchedState,
    new: &AdvanceReservation,
) -> Option<(NodeId, Vec<&'a AdvanceReservation>)> {
    new.nodes.iter().find_map(|&node| {
        let rivals: Vec<_> =
            state.calendar().on(node).filter(|old| old.overlaps(new.from, new.until)).collect();
        let all = || rivals.iter().copied().chain([new]);
        let is_overdrawn = |at: Time| {
            let open = all().filter(|reservation| reservation.is_open(at));
            NodeLoad::new(state.cluster().class_of(node), open).is_overdrawn()
        };
        let shares_a_whole_node =
            !rivals.is_empty() && all().any(|reservation| reservation.part.is_none());
        let overbooked = shares_a_whole_node
            || all().any(|reservation| is_overdrawn(reservation.from.max(new.from)));
        overbooked.then_some((node, rivals))
    })
}

/// The running jobs of other accounts that would still be in the way of `new`, and when each ends.
pub fn jobs_in_the_way(state: &SchedState, new: &AdvanceReservation) -> BTreeMap<JobId, Time> {
    let is_crowded = |node: NodeId| {
        let open = state.calendar().on(node).filter(|old| old.is_open(new.from)).chain([new]);
        let mut load = NodeLoad::new(state.cluster().class_of(node), open);
        load.hold_running(state, node, new.from);
        load.is_overdrawn()
    };
    let crowded = new.nodes.iter().copied().filter(|&node| new.part.is_none() || is_crowded(node));
    crowded
        .flat_map(|node| state.assignments().on(node))
        .filter(|assignment| assignment.end.latest() > new.from)
        .filter(|assignment| !new.is_for(state.account_of(&assignment.info)))
        .map(|assignment| (assignment.info.id, assignment.end.latest()))
        .collect()
}

//! Keeping other accounts' jobs off what is booked, and starting the bookers' own on it.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::assignments::ExpectedEnd;
use super::cluster::NodeClass;
use super::job_info::JobInfo;
use super::place::NodeScorer;
use super::shape::ClassDemand;
use super::state::SchedState;
use super::txn::PassTxn;
use crate::model::{AdvanceReservation, JobId, Lease, Name, NodeId, Rank, Time};

/// A pass tries this many of the bookers' jobs in vain before it gives up on the rest.
const MAX_MISSES: usize = 1024;

#[derive(Debug, Clone, Default)]
pub struct AdvanceReservations {
    pub(super) all: Vec<AdvanceReservation>,
    /// The waiting jobs of the accounts that have one, in order of submission.
    pub(super) waiting: BTreeMap<(Time, JobId), JobInfo>,
}

/// Millicores, MiB, and then each of a class's devices.
#[derive(Clone)]
pub struct NodeAmounts(SmallVec<[u64; 4]>);

impl NodeAmounts {
    fn new(
        class: &NodeClass,
        cores: u64,
        memory: u64,
        devices: impl Iterator<Item = (Option<usize>, u32)>,
    ) -> Self {
        let mut amounts = SmallVec::from_elem(0, 2 + class.devices.len());
        (amounts[0], amounts[1]) = (cores, memory);
        devices
            .filter_map(|(at, count)| Some((at?, count)))
            .for_each(|(at, count)| amounts[2 + at] = count.into());
        Self(amounts)
    }

    pub fn of_lease(class: &NodeClass, lease: &Lease) -> Self {
        let devices = lease.devices.iter().map(|(name, count)| (class.device_index(name), *count));
        Self::new(class, lease.cores.0, lease.local_memory.0, devices)
    }

    pub fn of_fit(class: &NodeClass, fit: &ClassDemand) -> Self {
        Self::new(
            class,
            fit.cores.0,
            fit.memory.min(class.memory).0,
            fit.devices.iter().map(|&(at, count)| (Some(at), count)),
        )
    }

    fn all_of(class: &NodeClass) -> Self {
        Self::new(
            class,
            class.cores.0,
            class.memory.0,
            class.devices.iter().enumerate().map(|(at, device)| (Some(at), device.1)),
        )
    }

    fn of_booking(class: &NodeClass, reservation: &AdvanceReservation) -> Self {
        let Some(part) = &reservation.part else { return Self::all_of(class) };
        let memory = u128::from(class.memory.0) * u128::from(part.cores.0)
            / u128::from(class.cores.0.max(1));
        Self::new(
            class,
            part.cores.0,
            memory as u64,
            part.devices.iter().map(|(name, &count)| (class.device_index(name), count)),
        )
    }
}

impl SchedState {
    pub fn advance_reservations(&self) -> &[AdvanceReservation] {
        &self.advance_reservations.all
    }

    /// `waiting` are all the entries in the queue.
    pub fn set_advance_reservations<'a>(
        &mut self,
        all: Vec<AdvanceReservation>,
        waiting: impl Iterator<Item = &'a JobInfo>,
    ) {
        self.advance_reservations.all = all;
        self.advance_reservations.waiting = waiting
            .filter(|info| self.has_advance_reservation(info))
            .map(|info| (info.arrival(), *info))
            .collect();
        self.no_fit.forget();
    }

    fn account_of(&self, info: &JobInfo) -> Option<&Name> {
        info.account.map(|account| self.tenants.name(account))
    }

    /// Whether its account has a booking, so that what holds for others of its shape may not for it.
    pub(super) fn has_advance_reservation(&self, info: &JobInfo) -> bool {
        self.advance_reservations
            .all
            .iter()
            .any(|reservation| Some(&reservation.account) == self.account_of(info))
    }

    /// The booking that keeps the job from having `need` on the node for this time, if `beside` is taken too.
    pub(super) fn booked_against(
        &self,
        info: &JobInfo,
        node: NodeId,
        need: &NodeAmounts,
        (from, until): (Time, Time),
        beside: &[Lease],
    ) -> Option<&AdvanceReservation> {
        let (account, class) = (self.account_of(info), self.cluster.class_of(node));
        let until = until.max(from + crate::model::Millis(1));
        let here = || {
            self.advance_reservations
                .all
                .iter()
                .filter(|reservation| reservation.overlaps(from, until) && reservation.has(node))
        };
        // Demand rises only where a booking opens.
        let refuses = |reservation: &&AdvanceReservation| {
            let at = reservation.from.max(from);
            let beside = beside
                .iter()
                .filter(|lease| lease.node == node)
                .map(|lease| (None, NodeAmounts::of_lease(class, lease)));
            let held = self.held_at(node, at).chain(beside).chain([(account, need.clone())]);
            let over = excess(class, here().filter(|other| other.is_open(at)), held);
            reservation.part.is_none()
                || over.zip(&need.0).any(|(over, &wanted)| over && wanted > 0)
        };
        here().filter(|reservation| Some(&reservation.account) != account).find(refuses)
    }

    /// Whether no booking keeps the job from holding `leases` until `end`.
    pub(super) fn respects_advance_reservations(
        &self,
        info: &JobInfo,
        leases: &[Lease],
        now: Time,
        end: ExpectedEnd,
    ) -> bool {
        self.advance_reservations.all.is_empty()
            || leases.iter().all(|lease| {
                let need = NodeAmounts::of_lease(self.cluster.class_of(lease.node), lease);
                self.booked_against(info, lease.node, &need, (now, end.latest()), &[]).is_none()
            })
    }

    fn held_at(
        &self,
        node: NodeId,
        at: Time,
    ) -> impl Iterator<Item = (Option<&Name>, NodeAmounts)> {
        let lasting =
            self.assignments.on(node).filter(move |assignment| assignment.end.latest() > at);
        lasting.flat_map(move |assignment| {
            let leases = assignment.allocation.iter().filter(move |lease| lease.node == node);
            leases.map(move |lease| {
                (
                    self.account_of(&assignment.info),
                    NodeAmounts::of_lease(self.cluster.class_of(node), lease),
                )
            })
        })
    }

    /// The booking that keeps a job of this shape off the node, if it were to start then.
    pub(super) fn bars(
        &self,
        info: &JobInfo,
        node: NodeId,
        start: Time,
        beside: &[Lease],
    ) -> Option<&AdvanceReservation> {
        let fit = self.shape(info).fits[self.cluster.node(node).class]
            .as_ref()
            .filter(|_| !self.advance_reservations.all.is_empty())?;
        let end = info.estimate.map_or(Time::MAX, |length| start + length);
        self.booked_against(
            info,
            node,
            &NodeAmounts::of_fit(self.cluster.class_of(node), fit),
            (start, end),
            beside,
        )
    }

    /// A node on which there is too little for `new`, and the bookings that it would share that with.
    pub fn overbooked(
        &self,
        new: &AdvanceReservation,
    ) -> Option<(NodeId, Vec<&AdvanceReservation>)> {
        new.nodes.iter().find_map(|&node| {
            let rivals = self
                .advance_reservations
                .all
                .iter()
                .filter(|old| old.overlaps(new.from, new.until) && old.has(node));
            let (rivals, class): (Vec<_>, _) = (rivals.collect(), self.cluster.class_of(node));
            let all = || rivals.iter().copied().chain([new]);
            let is_over = |at: Time| {
                excess(class, all().filter(|it| it.is_open(at)), std::iter::empty())
                    .any(|over| over)
            };
            let whole = !rivals.is_empty() && all().any(|it| it.part.is_none());
            (whole || all().any(|it| is_over(it.from.max(new.from)))).then_some((node, rivals))
        })
    }

    /// The running jobs of other accounts that would still be in the way of `new`, and when each ends.
    pub fn in_the_way_of(&self, new: &AdvanceReservation) -> BTreeMap<JobId, Time> {
        let crowded = |&node: &NodeId| {
            let open = self
                .advance_reservations
                .all
                .iter()
                .filter(|old| old.is_open(new.from) && old.has(node))
                .chain([new]);
            new.part.is_none()
                || excess(self.cluster.class_of(node), open, self.held_at(node, new.from))
                    .any(|over| over)
        };
        let assignments =
            new.nodes.iter().copied().filter(crowded).flat_map(|node| self.assignments.on(node));
        let lasting = assignments.filter(|assignment| {
            assignment.end.latest() > new.from
                && self.account_of(&assignment.info) != Some(&new.account)
        });
        lasting.map(|assignment| (assignment.info.id, assignment.end.latest())).collect()
    }
}

/// For each resource, whether there is too little. An account counts for what it has booked or what it
/// holds, whichever is more.
fn excess<'a>(
    class: &NodeClass,
    booked: impl Iterator<Item = &'a AdvanceReservation>,
    held: impl Iterator<Item = (Option<&'a Name>, NodeAmounts)>,
) -> impl Iterator<Item = bool> {
    let (all, mut accounts) = (NodeAmounts::all_of(class), BTreeMap::new());
    let booked = booked.map(|reservation| {
        (0, Some(&reservation.account), NodeAmounts::of_booking(class, reservation))
    });
    for (side, account, need) in booked.chain(held.map(|(account, need)| (1, account, need))) {
        let sums = accounts.entry(account).or_insert_with(|| vec![[0; 2]; all.0.len()]);
        sums.iter_mut().zip(need.0).for_each(|(sum, amount)| sum[side] += amount);
    }
    let demand =
        move |at: usize| accounts.values().map(|sums| sums[at][0].max(sums[at][1])).sum::<u64>();
    all.0.into_iter().enumerate().map(move |(at, all)| demand(at) > all)
}

/// Starts jobs on what their accounts have booked for now, ahead of any policy. Returns whether it did.
pub(super) fn start_on_advance_reservations(txn: &mut PassTxn) -> bool {
    let (now, mut misses, mut started) = (txn.now(), 0, false);
    let mut next = txn.state().advance_reservations.waiting.values().next().copied();
    while let Some(info) = next.filter(|_| misses < MAX_MISSES) {
        let state = txn.state();
        let own = || {
            state.advance_reservations.all.iter().filter(|reservation| {
                reservation.is_open(now) && Some(&reservation.account) == state.account_of(&info)
            })
        };
        let is_booked = |lease: &Lease| {
            let uses = |reservation: &AdvanceReservation| {
                reservation.part.iter().all(|part| {
                    lease.devices.iter().any(|(name, _)| part.devices.contains_key(name))
                })
            };
            own().any(|reservation| reservation.has(lease.node) && uses(reservation))
        };
        let place = || {
            txn.place_if(&info, NodeScorer::Preferred, Rank::ANY, txn.end_of(&info), |leases| {
                leases.iter().all(is_booked)
            })
        };
        let found = (own().next().is_some() && txn.is_ready(&info)).then(place).flatten();
        if found.and_then(|leases| txn.start(&info, leases)).is_some() {
            started = true;
            continue;
        }
        misses += usize::from(txn.is_waiting(&info));
        let later = (std::ops::Bound::Excluded(info.arrival()), std::ops::Bound::Unbounded);
        next = txn.state().advance_reservations.waiting.range(later).next().map(|(_, next)| *next);
    }
    started
}

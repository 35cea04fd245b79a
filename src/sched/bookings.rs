//! Keeping other accounts' jobs off what is booked, and starting the bookers' own on it.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::board::Board;
use super::cluster::Class;
use super::draft::Draft;
use super::entry::Entry;
use super::holders::End;
use super::place::Packing;
use super::shape::Fit;
use crate::model::{AdvanceReservation, JobId, Lease, Name, NodeId, Rank, Time};

/// A pass tries this many of the bookers' jobs in vain before it gives up on the rest.
const MAX_MISSES: usize = 1024;

#[derive(Debug, Clone, Default)]
pub struct Bookings {
    pub(super) all: Vec<AdvanceReservation>,
    /// The waiting jobs of the accounts that have one, in order of submission.
    pub(super) waiting: BTreeMap<(Time, JobId), Entry>,
}

/// Millicores, MiB, and then each of a class's devices.
#[derive(Clone)]
pub struct Need(SmallVec<[u64; 4]>);

impl Need {
    fn new(
        class: &Class,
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

    pub fn of_lease(class: &Class, lease: &Lease) -> Self {
        let devices = lease.devices.iter().map(|(name, count)| (class.device_index(name), *count));
        Self::new(class, lease.cores.0, lease.local_memory.0, devices)
    }

    pub fn of_fit(class: &Class, fit: &Fit) -> Self {
        Self::new(
            class,
            fit.cores.0,
            fit.memory.min(class.memory).0,
            fit.devices.iter().map(|&(at, count)| (Some(at), count)),
        )
    }

    fn all_of(class: &Class) -> Self {
        Self::new(
            class,
            class.cores.0,
            class.memory.0,
            class.devices.iter().enumerate().map(|(at, device)| (Some(at), device.1)),
        )
    }

    fn of_booking(class: &Class, booking: &AdvanceReservation) -> Self {
        let Some(part) = &booking.part else { return Self::all_of(class) };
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

impl Board {
    pub fn bookings(&self) -> &[AdvanceReservation] {
        &self.bookings.all
    }

    /// `waiting` are all the entries in the queue.
    pub fn set_bookings<'a>(
        &mut self,
        all: Vec<AdvanceReservation>,
        waiting: impl Iterator<Item = &'a Entry>,
    ) {
        self.bookings.all = all;
        self.bookings.waiting = waiting
            .filter(|entry| self.is_booker(entry))
            .map(|entry| (entry.arrival(), *entry))
            .collect();
        self.memo.forget();
    }

    fn account_of(&self, entry: &Entry) -> Option<&Name> {
        entry.account.map(|account| self.tenants.name(account))
    }

    /// Whether its account has a booking, so that what holds for others of its shape may not for it.
    pub(super) fn is_booker(&self, entry: &Entry) -> bool {
        self.bookings.all.iter().any(|booking| Some(&booking.account) == self.account_of(entry))
    }

    /// The booking that keeps the job from having `need` on the node for this time, if `beside` is taken too.
    pub(super) fn booked_against(
        &self,
        entry: &Entry,
        node: NodeId,
        need: &Need,
        (from, until): (Time, Time),
        beside: &[Lease],
    ) -> Option<&AdvanceReservation> {
        let (account, class) = (self.account_of(entry), self.cluster.class_of(node));
        let until = until.max(from + crate::model::Millis(1));
        let here = || {
            self.bookings
                .all
                .iter()
                .filter(|booking| booking.overlaps(from, until) && booking.has(node))
        };
        // Demand rises only where a booking opens.
        let refuses = |booking: &&AdvanceReservation| {
            let at = booking.from.max(from);
            let beside = beside
                .iter()
                .filter(|lease| lease.node == node)
                .map(|lease| (None, Need::of_lease(class, lease)));
            let held = self.held_at(node, at).chain(beside).chain([(account, need.clone())]);
            let over = excess(class, here().filter(|other| other.is_open(at)), held);
            booking.part.is_none() || over.zip(&need.0).any(|(over, &wanted)| over && wanted > 0)
        };
        here().filter(|booking| Some(&booking.account) != account).find(refuses)
    }

    /// Whether no booking keeps the job from holding `leases` until `end`.
    pub(super) fn is_unbooked(&self, entry: &Entry, leases: &[Lease], now: Time, end: End) -> bool {
        self.bookings.all.is_empty()
            || leases.iter().all(|lease| {
                let need = Need::of_lease(self.cluster.class_of(lease.node), lease);
                self.booked_against(entry, lease.node, &need, (now, end.latest()), &[]).is_none()
            })
    }

    fn held_at(&self, node: NodeId, at: Time) -> impl Iterator<Item = (Option<&Name>, Need)> {
        let lasting = self.holders.on(node).filter(move |holder| holder.end.latest() > at);
        lasting.flat_map(move |holder| {
            let leases = holder.allocation.iter().filter(move |lease| lease.node == node);
            leases.map(move |lease| {
                (self.account_of(&holder.entry), Need::of_lease(self.cluster.class_of(node), lease))
            })
        })
    }

    /// The booking that keeps a job of this shape off the node, if it were to start then.
    pub(super) fn bars(
        &self,
        entry: &Entry,
        node: NodeId,
        start: Time,
        beside: &[Lease],
    ) -> Option<&AdvanceReservation> {
        let fit = self.shape(entry).fits[self.cluster.node(node).class]
            .as_ref()
            .filter(|_| !self.bookings.all.is_empty())?;
        let end = entry.estimate.map_or(Time::MAX, |length| start + length);
        self.booked_against(
            entry,
            node,
            &Need::of_fit(self.cluster.class_of(node), fit),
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
                .bookings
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
                .bookings
                .all
                .iter()
                .filter(|old| old.is_open(new.from) && old.has(node))
                .chain([new]);
            new.part.is_none()
                || excess(self.cluster.class_of(node), open, self.held_at(node, new.from))
                    .any(|over| over)
        };
        let holders =
            new.nodes.iter().copied().filter(crowded).flat_map(|node| self.holders.on(node));
        let lasting = holders.filter(|holder| {
            holder.end.latest() > new.from && self.account_of(&holder.entry) != Some(&new.account)
        });
        lasting.map(|holder| (holder.entry.id, holder.end.latest())).collect()
    }
}

/// For each resource, whether there is too little. An account counts for what it has booked or what it
/// holds, whichever is more.
fn excess<'a>(
    class: &Class,
    booked: impl Iterator<Item = &'a AdvanceReservation>,
    held: impl Iterator<Item = (Option<&'a Name>, Need)>,
) -> impl Iterator<Item = bool> {
    let (all, mut accounts) = (Need::all_of(class), BTreeMap::new());
    let booked =
        booked.map(|booking| (0, Some(&booking.account), Need::of_booking(class, booking)));
    for (side, account, need) in booked.chain(held.map(|(account, need)| (1, account, need))) {
        let sums = accounts.entry(account).or_insert_with(|| vec![[0; 2]; all.0.len()]);
        sums.iter_mut().zip(need.0).for_each(|(sum, amount)| sum[side] += amount);
    }
    let demand =
        move |at: usize| accounts.values().map(|sums| sums[at][0].max(sums[at][1])).sum::<u64>();
    all.0.into_iter().enumerate().map(move |(at, all)| demand(at) > all)
}

/// Starts jobs on what their accounts have booked for now, ahead of any policy. Returns whether it did.
pub(super) fn serve_bookers(draft: &mut Draft) -> bool {
    let (now, mut misses, mut started) = (draft.now(), 0, false);
    let mut next = draft.board().bookings.waiting.values().next().copied();
    while let Some(entry) = next.filter(|_| misses < MAX_MISSES) {
        let board = draft.board();
        let own = || {
            board.bookings.all.iter().filter(|booking| {
                booking.is_open(now) && Some(&booking.account) == board.account_of(&entry)
            })
        };
        let is_booked = |lease: &Lease| {
            let uses = |booking: &AdvanceReservation| {
                booking.part.iter().all(|part| {
                    lease.devices.iter().any(|(name, _)| part.devices.contains_key(name))
                })
            };
            own().any(|booking| booking.has(lease.node) && uses(booking))
        };
        let place = || {
            draft.place_if(&entry, Packing::Preferred, Rank::ANY, draft.end_of(&entry), |leases| {
                leases.iter().all(is_booked)
            })
        };
        let found = (own().next().is_some() && draft.is_ready(&entry)).then(place).flatten();
        if found.and_then(|leases| draft.start(&entry, leases)).is_some() {
            started = true;
            continue;
        }
        misses += usize::from(draft.is_waiting(&entry));
        let later = (std::ops::Bound::Excluded(entry.arrival()), std::ops::Bound::Unbounded);
        next = draft.board().bookings.waiting.range(later).next().map(|(_, next)| *next);
    }
    started
}

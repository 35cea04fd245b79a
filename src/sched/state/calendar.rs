//! The advance reservations, indexed so that a pass need not look through them all.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::model::{AdvanceReservation, Name, NodeId, Time};

#[derive(Debug, Clone, Default)]
pub struct Calendar {
    all: Vec<AdvanceReservation>,
    /// Positions in `all`, in order.
    by_node: FxHashMap<NodeId, Vec<u16>>,
    starts: BTreeSet<Time>,
    ends: BTreeSet<Time>,
    accounts: BTreeSet<Name>,
}

impl Calendar {
    pub fn new(all: Vec<AdvanceReservation>) -> Self {
        let mut calendar = Self::default();
        for (position, reservation) in (0..).zip(&all) {
            for &node in &reservation.nodes {
                calendar.by_node.entry(node).or_default().push(position);
            }
            calendar.starts.insert(reservation.from);
            calendar.ends.insert(reservation.until);
            calendar.accounts.extend(reservation.account().cloned());
        }
        Self { all, ..calendar }
    }

    pub fn all(&self) -> &[AdvanceReservation] {
        &self.all
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &AdvanceReservation> + Clone {
        self.by_node
            .get(&node)
            .into_iter()
            .flatten()
            .map(|&position| &self.all[usize::from(position)])
    }

    pub fn has_any_on(&self, node: NodeId) -> bool {
        self.by_node.contains_key(&node)
    }

    pub fn last_start_before(&self, time: Time) -> Option<Time> {
        self.starts.range(..time).next_back().copied()
    }

    pub fn first_end_after(&self, time: Time) -> Option<Time> {
        self.ends.range(time..).find(|&&end| end > time).copied()
    }

    /// Those that have a reservation.
    pub fn accounts(&self) -> &BTreeSet<Name> {
        &self.accounts
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(64))]

    #[test]
    fn the_indexes_find_what_a_look_at_every_reservation_does(
        periods in proptest::collection::vec((0..20i64, 1..9i64, proptest::collection::btree_set(0..4u32, 1..3)), 0..12),
        time in 0..30i64,
    ) {
        let reservation = |(from, length, nodes): (i64, i64, BTreeSet<u32>)| AdvanceReservation {
            name: "name".into(),
            purpose: crate::model::Purpose::Account("account".into()),
            by: "user".into(),
            nodes: nodes.into_iter().map(NodeId).collect(),
            part: None,
            from: Time(from),
            until: Time(from + length),
        };
        let all: Vec<_> = periods.into_iter().map(reservation).collect();
        let calendar = Calendar::new(all.clone());
        let time = Time(time);
        assert!(calendar.on(NodeId(1)).eq(all.iter().filter(|each| each.has(NodeId(1)))));
        assert_eq!(calendar.last_start_before(time), all.iter().map(|each| each.from).filter(|&from| from < time).max());
        assert_eq!(calendar.first_end_after(time), all.iter().map(|each| each.until).filter(|&end| end > time).min());
    }
}

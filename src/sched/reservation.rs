//! EASY reservations: the earliest moment at which a blocked job will fit, and what may start
//! before it without delaying it.
//!
//! A reservation names no cards. It holds for as long as the job would still fit somewhere then.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::board::Board;
use super::books::{Free, Room, pool_use};
use super::cluster::PoolId;
use super::entry::Entry;
use super::holders::{End, Position};
use super::place::{fits, hosts};
use crate::model::{JobId, Lease, Memory, NodeId, Time};

#[derive(Debug, Clone)]
pub struct Reservation {
    pub entry: Entry,
    /// A job that ends by this time cannot delay it. If it waits for a job with no limit, this
    /// is a horizon, `assumed_time` from now, which bounds what backfill can cost it.
    pub at: Time,
    /// The last holder that it waits for.
    through: Position,
    /// Every node that may have room for one of its leases then. Sorted.
    hosts: SmallVec<[NodeId; 4]>,
}

impl Reservation {
    /// Absent if the job would not fit even when every holder has gone, as when nodes are down.
    pub fn earliest(board: &Board, entry: &Entry, now: Time) -> Option<Self> {
        let (cluster, shape) = (&board.cluster, board.shape(entry));
        let mut future = Draining { board, nodes: Default::default(), freed: Default::default() };
        let pooled = shape.most_pooled(entry.spill);
        let roomy = board.capacity.nodes_with(shape.least(pooled));
        let mut found = Self {
            entry: *entry,
            at: now,
            through: Position::of(End::At(now), JobId::MAX),
            hosts: roomy.filter(|&node| hosts(cluster, &future, shape, pooled, node)).collect(),
        };
        let mut holders = board.holders.iter().peekable();
        loop {
            while let Some(holder) = holders.next_if(|h| h.position() <= found.through) {
                for lease in &holder.allocation {
                    for &node in future.release(entry, lease) {
                        if let Err(at) = found.hosts.binary_search(&node)
                            && cluster.node(node).open
                            && hosts(cluster, &future, shape, pooled, node)
                        {
                            found.hosts.insert(at, node);
                        }
                    }
                }
            }
            let enough = found.hosts.len() >= shape.request.nodes as usize;
            if enough && fits(cluster, &future, shape, pooled, found.unbooked_hosts(board, &[])) {
                return Some(found);
            }
            let unbooked = board
                .bookings()
                .iter()
                .map(|booking| booking.until)
                .filter(|&until| until > found.at)
                .min();
            let known = |time| (time, Position::of(End::At(time), JobId::MAX));
            (found.at, found.through) = match (holders.peek().map(|next| next.position()), unbooked)
            {
                (next, Some(time))
                    if found.start().is_some()
                        && next.is_none_or(|next| next.end() > End::At(time)) =>
                {
                    known(time)
                }
                (Some(next), _) => match next.end() {
                    End::At(time) => known(time),
                    End::Unknown { .. } => (now + board.settings.assumed_time, next),
                },
                (None, time) => (time?, found.through),
            };
        }
    }

    fn unbooked_hosts(
        &self,
        board: &Board,
        beside: &[Lease],
    ) -> impl Iterator<Item = NodeId> + Clone {
        let free = move |&node: &NodeId| {
            board.bookings().is_empty() || board.bars(&self.entry, node, self.at, beside).is_none()
        };
        self.hosts.iter().copied().filter(free)
    }

    /// When the job will start at the latest, if that is known.
    pub fn start(&self) -> Option<Time> {
        matches!(self.through.end(), End::At(_)).then_some(self.at)
    }

    /// A holder has been lifted from `leases`, which may open other nodes to the job.
    pub fn widen(&mut self, board: &Board, leases: &[Lease]) {
        for &node in leases.iter().flat_map(|lease| affected(board, lease)) {
            if let Err(at) = self.hosts.binary_search(&node)
                && board.cluster.node(node).open
                && board.shape(&self.entry).fits[board.cluster.node(node).class].is_some()
            {
                self.hosts.insert(at, node);
            }
        }
    }

    /// Whether the job still fits at its time.
    pub fn holds(&self, board: &Board) -> bool {
        self.holds_beside(board, &[])
    }

    /// Whether `leases`, held until `end`, cannot delay the job.
    pub fn allows(&self, board: &Board, leases: &[Lease], end: End) -> bool {
        let may_spill = board.shape(&self.entry).most_pooled(self.entry.spill) > Memory::ZERO;
        let matters = |lease: &Lease| {
            (may_spill && lease.pool_memory > Memory::ZERO)
                || self.hosts.binary_search(&lease.node).is_ok()
        };
        end.latest() <= self.at || !leases.iter().any(matters) || self.holds_beside(board, leases)
    }

    fn holds_beside(&self, board: &Board, extra: &[Lease]) -> bool {
        let then = Then { board, through: self.through, extra };
        let shape = board.shape(&self.entry);
        fits(
            &board.cluster,
            &then,
            shape,
            shape.most_pooled(self.entry.spill),
            self.unbooked_hosts(board, extra),
        )
    }
}

/// The nodes that have more room once the lease is gone.
fn affected<'a>(board: &'a Board, lease: &'a Lease) -> &'a [NodeId] {
    let pool = board.cluster.node(lease.node).pool.filter(|_| lease.pool_memory > Memory::ZERO);
    pool.map_or(std::slice::from_ref(&lease.node), |pool| &board.cluster.pool(pool).nodes)
}

/// The board as its holders leave, one by one.
struct Draining<'a> {
    board: &'a Board,
    nodes: FxHashMap<NodeId, Free>,
    freed: FxHashMap<PoolId, Memory>,
}

impl<'a> Draining<'a> {
    /// Returns the nodes on which `waiter` may now fit.
    fn release(&mut self, waiter: &Entry, lease: &'a Lease) -> &'a [NodeId] {
        let (board, cluster) = (self.board, &self.board.cluster);
        let node = cluster.node(lease.node);
        let usable = board.shape(waiter).fits[node.class].is_some();
        if usable {
            let free = self
                .nodes
                .entry(lease.node)
                .or_insert_with(|| board.books().node(lease.node).clone());
            free.give(cluster.class_of(lease.node), lease);
        }
        if let Some(pool) = node.pool.filter(|_| lease.pool_memory > Memory::ZERO) {
            *self.freed.entry(pool).or_default() += lease.pool_memory;
        }
        match board.shape(waiter).most_pooled(waiter.spill) {
            Memory::ZERO => std::slice::from_ref(&lease.node),
            _ => affected(board, lease),
        }
    }
}

impl Room for Draining<'_> {
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&Free) -> T) -> T {
        look(self.nodes.get(&node).unwrap_or_else(|| self.board.books().node(node)))
    }

    fn pool_used(&self, pool: PoolId) -> Memory {
        self.board.books().pool_used(pool) - self.freed.get(&pool).copied().unwrap_or_default()
    }
}

/// The board once the holders up to `through` have left, with `extra` leases taken.
struct Then<'a> {
    board: &'a Board,
    through: Position,
    extra: &'a [Lease],
}

impl Then<'_> {
    fn gone_from(&self, node: NodeId) -> impl Iterator<Item = &Lease> {
        let holders = self.board.holders.on_through(node, self.through);
        holders.filter_map(move |holder| holder.allocation.iter().find(|lease| lease.node == node))
    }
}

impl Room for Then<'_> {
    fn with_free<T>(&self, node: NodeId, look: impl FnOnce(&Free) -> T) -> T {
        let class = self.board.cluster.class_of(node);
        let mut free = self.board.books().node(node).clone();
        self.extra
            .iter()
            .filter(|lease| lease.node == node)
            .for_each(|lease| free.take(class, lease));
        self.gone_from(node).for_each(|lease| free.give(class, lease));
        look(&free)
    }

    fn pool_used(&self, pool: PoolId) -> Memory {
        let cluster = &self.board.cluster;
        let gone = cluster.pool(pool).nodes.iter().flat_map(|&node| self.gone_from(node));
        let used = self.board.books().pool_used(pool) + pool_use(cluster, pool, self.extra);
        used - gone.map(|lease| lease.pool_memory).sum()
    }
}

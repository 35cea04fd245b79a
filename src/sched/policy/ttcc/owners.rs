//! An account's first claim on the nodes that it owns.
//!
//! When another account's job points to such a node, the owner's jobs take their turns first, and the
//! first that does not fit has room kept for it there. Before anyone else reserves, owners' jobs start
//! on their own nodes, and preempt any guests that allow it.

use std::collections::BTreeMap;

use super::dead_ends::NO_JOB;
use super::group::UNLIMITED;
use super::order::Order;
use super::pass::Pass;
use super::preemption::Scope;
use super::reservations::TERMS;
use crate::model::{JobId, Lease, Rank};
use crate::sched::place::NodeScorer;
use crate::sched::reserve::ReservationTerms;
use crate::sched::state::{Amounts, JobInfo, TenantId};

/// This many of one owner's jobs are tried on its nodes in vain before the rest are left to the order.
const MAX_MISSES: usize = 32;

impl Pass<'_, '_> {
    /// Gives a turn to the next job of `owner`, ahead of `guest`. Returns false if it has none left.
    pub fn let_owner_claim(&mut self, owner: TenantId, guest: &JobInfo) -> bool {
        let mut claims = self.claims.remove(&owner).unwrap_or_else(|| {
            Order::new(self.queue.users_of(owner), &self.standings, self.experience)
        });
        // A job that holds its earliest reservation, or whose turn is in progress, has had its chance.
        let has_earliest = |job: &JobInfo| {
            self.reservation_of(job.id).is_some_and(|held| !held.is_put_off(self.txn.now()))
        };
        let may_claim = |job: &JobInfo| {
            job.priority >= guest.priority && !has_earliest(job) && !self.is_taking_turn(job.id)
        };
        let drawn = claims.next(&self.standings, self.txn.view(), &|_| UNLIMITED, |job| {
            self.status(job, may_claim)
        });
        self.claims.insert(owner, claims);
        let Some(drawn) = drawn else { return false };

        self.trading.unsettled = true;
        self.trading.claims_made += 1;
        let started = self.start(drawn.job());
        if !started && !self.is_mid_move() {
            self.reserve_at_home(drawn.job());
        }
        if let Some(claims) = self.claims.get_mut(&owner) {
            if started {
                claims.started(drawn);
            } else {
                claims.passed_over(drawn, false);
            }
        }
        true
    }

    /// Gives a turn to an owner of the nodes on which `guest` would preempt `victims`. Returns false if
    /// none has a job left.
    pub fn let_owners_claim_first(&mut self, victims: &[JobId], guest: &JobInfo) -> bool {
        let view = self.txn.view();
        let holders = victims.iter().filter_map(|&victim| view.assignments().get(victim));
        let owners: Vec<_> = holders
            .flat_map(|holder| &holder.allocation)
            .filter(|lease| view.shape(guest).admits(lease.node))
            .filter_map(|lease| view.owner_of(lease.node))
            .filter(|&owner| Some(owner) != guest.tenancy.account)
            .collect();
        owners.into_iter().any(|owner| self.let_owner_claim(owner, guest))
    }

    /// Keeps room for the job on its account's nodes, unless another of the account's jobs has some.
    fn reserve_at_home(&mut self, job: &JobInfo) {
        let mut held = self.txn.reservations().iter();
        if !held
            .any(|held| held.is_only_at_home() && held.info.tenancy.account == job.tenancy.account)
        {
            self.reserve_on(job, ReservationTerms { only_at_home: true, ..TERMS });
        }
    }

    /// Starts the owners' jobs that fit on their own nodes. It does so once in a pass.
    pub fn serve_owners(&mut self) {
        if !self.txn.view().cluster().has_owners()
            || std::mem::replace(&mut self.reservations.owners_served, true)
        {
            return;
        }
        for (owner, room) in self.most_room_by_owner() {
            self.serve_owner(owner, room);
        }
    }

    fn serve_owner(&mut self, owner: TenantId, room: Amounts) {
        let mut order = Order::new(self.queue.users_of(owner), &self.standings, self.experience);
        let mut misses = 0;
        while misses < MAX_MISSES {
            let view = self.txn.view();
            let longest = |shape| {
                let shape = view.shape_by_id(shape);
                if room.covers(shape.least(shape.poolable)) { UNLIMITED } else { NO_JOB }
            };
            let Some(drawn) =
                order.next(&self.standings, view, &longest, |job| self.status(job, |_| true))
            else {
                return;
            };
            // The job may take better or idle hardware elsewhere, and leave its own to others.
            let job = drawn.job();
            let has_claim = self.fits_at_home(job) || self.could_preempt_for(job, Scope::AtHome);
            if has_claim && (self.start(job) || self.preempt_for(job, Scope::AtHome, Rank::ANY)) {
                self.trading.unsettled = true;
                order.started(drawn);
            } else {
                misses += 1;
                order.passed_over(drawn, false);
            }
        }
    }

    fn fits_at_home(&mut self, job: &JobInfo) -> bool {
        if !self.txn.has_room(job) {
            return false;
        }
        let at_home = |leases: &[Lease]| {
            leases.iter().all(|lease| self.txn.view().is_at_home(job, lease.node))
        };
        self.txn
            .place_if(job, NodeScorer::FirstFit, Rank::ANY, self.txn.end_of(job), at_home)
            .is_some()
    }

    /// The most of each resource that any one of an owner's nodes has free or held by preemptible jobs. An
    /// owner is left out if none of its nodes could have room for any waiting job.
    fn most_room_by_owner(&self) -> BTreeMap<TenantId, Amounts> {
        let view = self.txn.view();
        let jobs =
            self.queue.families().iter().flat_map(|(_, family)| family.least_demanding(view));
        let shapes = jobs.map(|job| view.shape(job));
        let least = shapes.map(|shape| shape.least(shape.poolable)).reduce(Amounts::min_each);
        let with_room = view.capacity().nodes_with(least.unwrap_or_default());
        let mut by_owner = BTreeMap::new();
        for node in with_room.chain(view.assignments().nodes_with_preemptible(..)) {
            let Some(owner) = view.owner_of(node) else { continue };
            let preemptible =
                view.assignments().preemptible_on(node).filter_map(|holder| holder.lease_on(node));
            let room = preemptible.fold(view.capacity().free_on(node).amounts(), |room, lease| {
                room + Amounts::of(std::slice::from_ref(lease))
            });
            by_owner
                .entry(owner)
                .and_modify(|most: &mut Amounts| *most = most.max_each(room))
                .or_insert(room);
        }
        by_owner
    }

    /// Preempts guests for an owner's job, if it ranks their hardware above any that is free. Returns
    /// whether the job started.
    pub fn reclaim_better_hardware(&mut self, job: &JobInfo) -> bool {
        let view = self.txn.view();
        let shape = view.shape(job);
        let may_gain = view.assignments().has_preemptible()
            && shape.ranks.len() > 1
            && self.trading.turns.is_empty()
            && job.tenancy.account.is_some_and(|account| !view.nodes_of(account).is_empty());
        if !may_gain {
            return false;
        }
        let free =
            self.txn
                .place_if(job, NodeScorer::Preferred, Rank::ANY, self.txn.end_of(job), |_| true);
        let free_rank = free.map(|leases| shape.worst_rank(view.cluster(), &leases));
        let better = free_rank.and_then(|free| shape.levels().filter(|&rank| rank < free).last());
        better.is_some_and(|worst| self.preempt_for(job, Scope::AtHome, worst))
    }
}

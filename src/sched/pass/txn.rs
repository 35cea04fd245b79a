//! The steps that a policy may take, and how each is undone.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::plan::{Decision, HoldOut, Plan, PlannedTrade, ReservedStart};
use super::view::View;
use crate::model::{Allocation, JobId, Lease, Memory, NodeId, Time};
use crate::sched::place::NodeScorer;
use crate::sched::reserve::{BackfillReservation, ReservationTerms, advance};
use crate::sched::state::{
    Assignment, ExpectedEnd, FreeResources, JobInfo, Outlook, Preemptible, Progress, Queued,
    SchedState,
};

/// A pass in progress. Each step changes the state at once, so that later steps see it, and is
/// refused if it would overdraw a resource or give a job what it did not ask for.
pub struct PassTxn<'a> {
    pub(super) state: &'a mut SchedState,
    pub(super) scorer: NodeScorer,
    pub(super) now: Time,
    pub(super) reservations: SmallVec<[BackfillReservation; 1]>,
    /// What running attempts leave free on the nodes themselves.
    actual_free: &'a FreeResources,
    /// The local memory that this pass has handed to running jobs, which `actual_free` does not show.
    localized: BTreeMap<NodeId, Memory>,
    /// The id of the next task to leave its array.
    next_id: JobId,
    /// The jobs and arrays that this pass has taken from the queue, even if that has been undone.
    pub(super) taken: FxHashSet<JobId>,
    undo_log: SmallVec<[Undo; 8]>,
    /// The length of the undo log at the last [`Self::mark`], until a step before that is undone.
    marked: Option<usize>,
    plan: Plan,
}

/// Something that a step did, with what it takes to reverse it.
enum Undo {
    TookFromQueue { queued: JobId, next_id: JobId },
    PutInQueue { job: JobId, replaced: Option<Queued> },
    Assigned(JobId),
    Unassigned(Box<Assignment>),
    Localized { node: NodeId, amount: Memory },
    Reserved,
    Widened { index: usize, node: NodeId },
    Unreserved { index: usize, reservation: Box<BackfillReservation> },
}

/// A point in a pass to which it can return. Two are equal if no step stands between them.
#[derive(Clone, Copy, PartialEq)]
pub struct Savepoint {
    undo_log: usize,
    decisions: usize,
    trades: usize,
    announced: usize,
}

impl<'a> PassTxn<'a> {
    pub(in crate::sched) fn new(
        state: &'a mut SchedState,
        actual_free: &'a FreeResources,
        scorer: NodeScorer,
        now: Time,
        next_id: JobId,
    ) -> Self {
        Self {
            state,
            scorer,
            now,
            reservations: SmallVec::new(),
            actual_free,
            localized: BTreeMap::new(),
            next_id,
            taken: FxHashSet::default(),
            undo_log: SmallVec::new(),
            marked: None,
            plan: Plan::default(),
        }
    }

    pub(in crate::sched) fn commit(mut self) -> Plan {
        // What delayed a reservation in this pass may delay none in the next.
        if !self.reservations.is_empty() || !self.state.advance_reservations().is_empty() {
            self.state.no_fit.clear();
        }
        for reservation in &self.reservations {
            self.plan
                .reserved
                .push(ReservedStart { job: reservation.info.id, start: reservation.start() });
        }
        self.plan
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn view(&self) -> View<'_> {
        View::of(self.state)
    }

    /// Starts the job, or the next task of the array, and returns its id. Does nothing if the job is
    /// not ready, or the leases are not free and its own to have.
    pub fn start(&mut self, job: &JobInfo, leases: Allocation) -> Option<JobId> {
        if !self.is_allowed(job) || !self.may_lease(job, &leases) {
            return None;
        }
        let queued = self.state.queue.get_mut(job.id).filter(|queued| queued.count > 0)?;
        queued.count -= 1;
        self.taken.insert(job.id);
        self.undo_log.push(Undo::TookFromQueue { queued: job.id, next_id: self.next_id });
        let mut started = *job;
        if queued.is_array {
            started.id = self.next_id;
            self.next_id = self.next_id.next();
        }

        let end = self.slowed_end(job, &leases, self.end_of(job));
        let mut assignment = self.state.new_assignment(started, leases, self.now, end);
        self.state.queue.starts += 1;
        assignment.serial = self.state.queue.starts;
        self.assign(assignment);
        self.plan.decisions.push(Decision::Start { queued: job.id, job: started.id });
        Some(started.id)
    }

    /// Starts a preemptible job on leases that a reserved job is to take back.
    pub fn start_in_gap(&mut self, job: &JobInfo, leases: Allocation) -> Option<JobId> {
        let started = self.start(job, leases)?;
        let outlook = Outlook {
            end: self.state.assignments().get(started)?.end,
            movable_from: None,
            preemptible: Some(Preemptible {
                fills_gap: true,
                settled_at: self.now,
                may_suspend: true,
            }),
            undisturbed: false,
        };
        self.state.set_outlook(started, outlook);
        Some(started)
    }

    /// Sends a job that holds leases back to the queue. The policy must enqueue what this returns,
    /// once it is sure not to undo the step.
    pub fn evict(&mut self, job: JobId) -> Option<JobInfo> {
        let info = self.take_assignment(job)?.info;
        let replaced = self.state.queue.remove(job);
        let queued = Queued { count: 1, is_array: false, evicted: Some(Box::new(info)) };
        self.state.queue.insert(job, queued);
        self.undo_log.push(Undo::PutInQueue { job, replaced });
        self.plan.decisions.push(Decision::Evict(job));
        Some(info)
    }

    /// Stops a running job. The engine then puts it back in the queue, if it is to run again.
    pub fn preempt(&mut self, job: JobId) {
        if self.take_assignment(job).is_some() {
            self.plan.decisions.push(Decision::Evict(job));
        }
    }

    /// Takes a job off its leases, to see what could be done with them. The policy must then
    /// [`reassign`](Self::reassign) it, [`restore`](Self::restore) it, or undo this.
    pub fn unassign(&mut self, job: JobId) -> Option<Assignment> {
        let mut old = self.take_assignment(job)?;
        // The job must not lose local memory by being placed again.
        old.info.pool_policy = old.info.pool_policy.within(&old.allocation);
        Some(old)
    }

    /// Gives an unassigned job, which would `end` at full speed, these leases. Returns whether they
    /// were free. If the job is running, the policy must also [`note_move`](Self::note_move).
    pub fn reassign(&mut self, old: &Assignment, leases: Allocation, end: ExpectedEnd) -> bool {
        if !self.may_lease(&old.info, &leases) {
            return false;
        }
        let end = self.slowed_end(&old.info, &leases, end);
        let mut new = self.state.new_assignment(old.info, leases, old.since, end);
        new.progress = Progress { done: self.view().work_done(old, self.now), as_of: self.now };
        self.assign(new);
        true
    }

    /// Gives an unassigned job its old leases back. Returns false if they have been taken since, or
    /// if holding them now delays a reservation, and then the policy must undo to a savepoint.
    pub fn restore(&mut self, old: Assignment) -> bool {
        if !self.state.free().cover(self.state.cluster(), &old.allocation)
            || !advance::allow(self.state, &old.info, &old.allocation, self.now, old.end)
        {
            return false;
        }
        self.assign(Box::new(old));
        self.reservations.iter().all(|reservation| reservation.holds_beside(self.state, &[]))
    }

    /// Records that a running job restarts on the leases that it was reassigned.
    pub fn note_move(&mut self, job: JobId) {
        self.plan.decisions.push(Decision::Move(job));
    }

    pub fn note_trade(&mut self, trade: PlannedTrade) {
        self.plan.trades.push(trade);
    }

    /// Turns `amount` of a running job's pooled memory on `node` into local memory. Returns whether
    /// it did, which it does only if that much is spare and it delays no reservation.
    pub fn localize_memory(&mut self, job: JobId, node: NodeId, amount: Memory) -> bool {
        if !self.may_localize(job, node, amount) {
            return false;
        }
        let Some(mut assignment) = self.take_assignment(job) else { return false };
        for lease in assignment.allocation.iter_mut().filter(|lease| lease.node == node) {
            lease.local_memory += amount;
            lease.pool_memory -= amount;
        }
        assignment.movable_from = None;
        self.assign(Box::new(assignment));
        *self.localized.entry(node).or_default() += amount;
        self.undo_log.push(Undo::Localized { node, amount });
        self.plan.decisions.push(Decision::LocalizeMemory(job));
        true
    }

    /// Protects a waiting job's earliest start from every later step. Returns whether it has one.
    pub fn reserve(&mut self, job: &JobInfo) -> bool {
        let found = self.view().earliest_reservation(job, self.now, ReservationTerms::PLAIN);
        found.map(|reservation| self.hold(reservation)).is_some()
    }

    /// Protects a reservation that was worked out since the last step.
    pub fn hold(&mut self, reservation: BackfillReservation) {
        self.reservations.push(reservation);
        self.undo_log.push(Undo::Reserved);
    }

    pub fn unreserve(&mut self, job: JobId) {
        if let Some(index) = self.reservations.iter().position(|held| held.info.id == job) {
            let reservation = Box::new(self.reservations.remove(index));
            self.undo_log.push(Undo::Unreserved { index, reservation });
            self.state.no_fit.clear();
        }
    }

    pub fn reservations(&self) -> &[BackfillReservation] {
        &self.reservations
    }

    /// Reports a start that the policy protects by its own means, and not through [`Self::reserve`].
    pub fn announce(&mut self, job: JobId, start: Option<Time>) {
        self.plan.reserved.push(ReservedStart { job, start });
    }

    /// Reports that a job has turned down free GPUs. This is only for users to see, so it is never undone.
    pub fn note_hold_out(&mut self, hold_out: HoldOut) {
        self.plan.hold_outs.push(hold_out);
    }

    /// Asks for a pass at `time`. This is a hint and not a step, so it is never undone.
    pub fn wake_at(&mut self, time: Time) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
    }

    /// Whether this pass has asked for another at the same instant.
    pub fn is_followed_at_once(&self) -> bool {
        self.plan.wake.is_some_and(|wake| wake <= self.now)
    }

    /// Says that the policy has no use for the node's free local memory until something ends there.
    /// This too is only a hint.
    pub fn skip_rebalancing(&mut self, node: NodeId) {
        self.state.skip_rebalancing(node);
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint {
            undo_log: self.undo_log.len(),
            decisions: self.plan.decisions.len(),
            trades: self.plan.trades.len(),
            announced: self.plan.reserved.len(),
        }
    }

    /// Notes the present state, for a policy that keeps something that it has worked out from it.
    pub fn mark(&mut self) {
        self.marked = Some(self.undo_log.len());
    }

    /// Whether every step since the last [`Self::mark`] has been undone, and none before it.
    pub fn is_as_marked(&self) -> bool {
        self.marked == Some(self.undo_log.len())
    }

    pub fn has_moves_since(&self, savepoint: Savepoint) -> bool {
        let since = &self.plan.decisions[savepoint.decisions..];
        since.iter().any(|decision| matches!(decision, Decision::Move(_)))
    }

    /// Takes back every step since `savepoint`.
    pub fn undo_to(&mut self, savepoint: Savepoint) {
        self.marked.take_if(|marked| *marked > savepoint.undo_log);
        self.plan.decisions.truncate(savepoint.decisions);
        self.plan.trades.truncate(savepoint.trades);
        self.plan.reserved.truncate(savepoint.announced);
        while self.undo_log.len() > savepoint.undo_log
            && let Some(last) = self.undo_log.pop()
        {
            self.undo(last);
        }
    }

    fn undo(&mut self, done: Undo) {
        match done {
            Undo::TookFromQueue { queued, next_id } => {
                self.next_id = next_id;
                if let Some(queued) = self.state.queue.get_mut(queued) {
                    queued.count += 1;
                }
            }
            Undo::PutInQueue { job, replaced } => {
                self.state.queue.remove(job);
                if let Some(queued) = replaced {
                    self.state.queue.insert(job, queued);
                }
            }
            Undo::Assigned(job) => {
                self.state.unassign(job);
            }
            Undo::Unassigned(assignment) => self.state.assign(assignment),
            Undo::Localized { node, amount } => *self.localized.entry(node).or_default() -= amount,
            Undo::Reserved => {
                self.reservations.pop();
                self.state.no_fit.clear();
            }
            Undo::Widened { index, node } => self.reservations[index].narrow(node),
            Undo::Unreserved { index, reservation } => {
                self.reservations.insert(index, *reservation)
            }
        }
    }

    fn assign(&mut self, assignment: Box<Assignment>) {
        self.undo_log.push(Undo::Assigned(assignment.info.id));
        self.state.assign(assignment);
    }

    /// Frees the job's leases, and returns a copy of the assignment that it had.
    fn take_assignment(&mut self, job: JobId) -> Option<Assignment> {
        let assignment = self.state.unassign(job)?;
        for (index, reservation) in self.reservations.iter_mut().enumerate() {
            let added = |node| self.undo_log.push(Undo::Widened { index, node });
            reservation.widen(self.state, &assignment.allocation, self.now, added);
        }
        let copy = Assignment::clone(&assignment);
        self.undo_log.push(Undo::Unassigned(assignment));
        Some(copy)
    }

    /// Whether the leases are free, on nodes that take work, within the job's limits, and what it asked for.
    fn may_lease(&self, job: &JobInfo, leases: &[Lease]) -> bool {
        let cluster = self.state.cluster();
        let shape = self.state.shape(job);
        leases.len() == shape.request.nodes as usize
            && self.state.free().cover(cluster, leases)
            && self.limits(job).allows_leases(leases)
            && leases
                .iter()
                .all(|lease| cluster.node(lease.node).open && shape.is_met_by(cluster, lease))
    }

    fn may_localize(&self, job: JobId, node: NodeId, amount: Memory) -> bool {
        let Some(assignment) = self.state.assignments().get(job) else { return false };
        let is_pooled = assignment.lease_on(node).is_some_and(|lease| lease.pool_memory >= amount);
        let localized = self.localized.get(&node).copied().unwrap_or_default();
        let spare = (self.actual_free.node(node).memory - localized)
            .min(self.state.free().node(node).memory);
        let taken = [Lease { local_memory: amount, ..Lease::empty(node) }];
        let mut waiting = self.reservations.iter().filter(|held| self.is_waiting(&held.info));
        assignment.rebalanceable
            && is_pooled
            && spare >= amount
            && waiting.all(|held| held.allows(self.state, &taken, assignment.end))
            && advance::allow(self.state, &assignment.info, &taken, self.now, assignment.end)
    }
}

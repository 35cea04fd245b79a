//! The scheduler as the engine sees it. It keeps the state and the policy's own queue in step.

use std::ops::Range;
use std::sync::Arc;

use super::pass::{PassTxn, Plan, View, start_on_advance_reservations};
use super::place::match_request;
use super::policy::{Advantage, Placement, Policy, PolicyKind, Rivals};
use super::state::{
    ExpectedEnd, FreeResources, JobInfo, Outlook, Preemptible, Progress, Queued, SchedState,
    Standings, Tenant, Usage,
};
use crate::model::{
    AdvanceReservation, Allocation, Job, JobId, Lease, Millis, NodeId, NodeSpec, Settings, Time,
};

#[derive(Clone)]
pub struct Scheduler {
    state: SchedState,
    policy: Box<dyn Policy>,
    placement: Placement,
}

impl Scheduler {
    pub fn new(settings: Arc<Settings>, policy: PolicyKind) -> Self {
        Self {
            placement: policy.placement(settings.placement),
            policy: policy.build(),
            state: SchedState::new(settings),
        }
    }

    pub fn state(&self) -> &SchedState {
        &self.state
    }

    /// Takes up a tenant's stored usage. Call it before any job is charged.
    pub fn restore_usage(&mut self, tenant: Tenant, usage: Usage) {
        self.state.restore_usage(tenant, usage);
    }

    /// Adds or redefines a node, which starts closed. If jobs hold leases on it, its capacity must stay
    /// the same.
    pub fn define_node(&mut self, spec: NodeSpec, retired: bool) -> NodeId {
        self.state.define_node(spec, retired, match_request)
    }

    /// Says whether the node takes new work.
    pub fn set_open(&mut self, node: NodeId, open: bool) {
        self.state.set_open(node, open);
    }

    /// Keeps what is free of `cards` from jobs, and frees any others that were being kept.
    /// Returns whether that changes anything.
    pub fn withhold(&mut self, node: NodeId, cards: &[u16]) -> bool {
        self.state.withhold(node, cards)
    }

    /// `jobs` are the queued jobs that have an account.
    pub fn set_advance_reservations<'a>(
        &mut self,
        reservations: Vec<AdvanceReservation>,
        jobs: impl Iterator<Item = &'a JobInfo>,
    ) {
        self.state.set_advance_reservations(reservations, jobs);
    }

    /// Describes a job to the scheduler. Each result is later given to [`Self::unregister`].
    pub fn register(&mut self, job: &Job) -> JobInfo {
        self.state.register(job, self.placement.pool_policy, match_request)
    }

    pub fn unregister(&mut self, job: &JobInfo) {
        self.state.unregister(job);
    }

    /// Sets how many times the job may start: 0 or 1, or more for an array. Its `JobInfo` must not
    /// change while it is queued.
    pub fn set_queued(&mut self, job: &JobInfo, count: u64, is_array: bool) {
        if let Some(queued) = self.state.queue.get_mut(job.id) {
            if count > 0 && queued.count > 0 {
                queued.count = count;
                return;
            }
            self.policy.dequeue(queued.evicted.as_deref().unwrap_or(job));
            self.state.dequeue(job);
        }
        if count > 0 {
            self.state.enqueue(job, Queued { count, is_array, evicted: None });
            self.policy.enqueue(job, View::of(&self.state));
        }
    }

    pub fn dequeue(&mut self, job: &JobInfo) {
        self.set_queued(job, 0, false);
    }

    /// Runs one pass. Tasks that leave their array take their ids from `next_id` on. `actual_free`
    /// is what running attempts leave free at this moment.
    pub fn plan(&mut self, now: Time, next_id: JobId, actual_free: &FreeResources) -> Plan {
        let scorer = self.placement.scorer;
        let renewal = self.state.next_budget_renewal(now).filter(|_| !self.state.queue.is_empty());
        let mut txn = PassTxn::new(&mut self.state, actual_free, scorer, now, next_id);
        if start_on_advance_reservations(&mut txn) {
            // The policy still has those jobs in its queue, so it gets a pass of its own.
            txn.wake_at(now);
        } else {
            self.policy.plan(&mut txn);
        }
        if let Some(renewal) = renewal {
            txn.wake_at(renewal);
        }
        txn.commit()
    }

    /// Gives the job leases that no pass of this scheduler chose. Returns whether they were free.
    pub fn assign(&mut self, job: &JobInfo, leases: &Allocation, since: Time) -> bool {
        let free = self.state.free().nodes_cover(self.state.cluster(), leases);
        if free {
            let length = job.estimate.map(|work| self.state.slowdown_on(job, leases).apply(work));
            let end = ExpectedEnd::after(since, length);
            self.state.assign(self.state.new_assignment(*job, leases.clone(), since, end));
            // A policy that plans ahead sees by the generation that something unforeseen happened.
            self.state.no_fit.clear();
        }
        free
    }

    /// Frees what the job is assigned. Returns whether it had anything.
    pub fn unassign(&mut self, job: JobId) -> bool {
        self.state.unassign(job).is_some()
    }

    /// A job that may hold leases has been registered again, with a changed spec.
    pub fn replace_info(&mut self, job: &JobInfo) {
        if let Some(mut assignment) = self.state.unassign(job.id) {
            assignment.info = *job;
            self.state.assign(assignment);
        }
    }

    /// The job runs until `end` at the latest. It may be moved from `movable_from` on, if ever.
    pub fn set_running(
        &mut self,
        job: JobId,
        end: ExpectedEnd,
        movable_from: Option<Time>,
        preemptible: Option<Preemptible>,
    ) {
        self.state.set_outlook(job, Outlook { end, movable_from, preemptible, undisturbed: true });
    }

    /// The job's attempt goes on at `as_of` from `work` that earlier ones did, at speed 1.
    pub fn set_progress(&mut self, job: &JobInfo, work: Millis, as_of: Time) {
        self.state.set_progress(job.id, Progress { done: job.top_speed.time_for(work), as_of });
    }

    /// The job has been told to stop, so policies are to leave it as it is.
    pub fn set_stopping(&mut self, job: JobId) {
        if let Some(assignment) = self.state.assignments().get(job) {
            let outlook = Outlook {
                end: assignment.end,
                movable_from: None,
                preemptible: None,
                undisturbed: false,
            };
            self.state.set_outlook(job, outlook);
        }
    }

    /// An attempt holds `leases` from `started` on, and its tenants are charged for them.
    pub fn attempt_began(&mut self, job: &JobInfo, leases: &[Lease], started: Time) {
        self.state.start_charging(job, leases, started);
    }

    /// An attempt `ran` on `leases`, and is `now` known to have ended.
    pub fn attempt_ended(&mut self, job: &JobInfo, leases: &[Lease], ran: Range<Time>, now: Time) {
        self.policy.released(job, leases, ran.end - ran.start);
        self.state.stop_charging(job, leases, ran, now);
    }

    /// The job has come to its own end, after `work` in all at speed 1.
    pub fn job_finished(&mut self, job: &JobInfo, work: Millis) {
        self.policy.finished(job, job.top_speed.time_for(work), View::of(&self.state));
    }

    /// When the policy starts the job at the latest, whatever arrives, if it promises that.
    pub fn guaranteed_start(&self, job: &JobInfo, now: Time) -> Option<Time> {
        self.policy.guarantee(job, View::of(&self.state), now)
    }

    /// The front of the queue in the order that the policy considers it. Empty if it cannot tell.
    pub fn queue_order(&self, now: Time) -> Vec<JobId> {
        self.policy.order(View::of(&self.state), now)
    }

    pub fn advantage(&self, rivals: Rivals, standings: &Standings) -> Option<Advantage> {
        self.policy.advantage(rivals, standings, View::of(&self.state))
    }

    /// Absent under a policy that has no fair share.
    pub fn standings(&self, now: Time) -> Option<Standings> {
        self.policy.standings(View::of(&self.state), now)
    }

    /// What the policy tunes by feedback, if anything.
    pub fn policy_weight(&self) -> Option<f64> {
        self.policy.weight()
    }

    pub fn plans_on_each_release(&self) -> bool {
        self.policy.plans_on_each_release()
    }
}

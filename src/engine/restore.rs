//! Rebuilding the engine from what was stored.

use std::sync::Arc;

use super::{Counters, Engine};
use crate::model::{
    AdvanceReservation, Invalid, Job, JobId, NodeId, NodeSpec, Settings, Time, invalid,
};
use crate::sched::{PolicyKind, Tenant, Usage};

/// The latest of every [`super::Change`], less the jobs that have ended.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub counters: Counters,
    /// By id, each with whether it is retired.
    pub nodes: Vec<(NodeSpec, bool)>,
    /// By id.
    pub jobs: Vec<Job>,
    pub usage: Vec<(Tenant, Usage)>,
    pub advance_reservations: Vec<AdvanceReservation>,
}

impl Engine {
    /// Every node starts down, and every attempt is taken to be running still.
    pub fn restore(
        settings: Arc<Settings>,
        policy: PolicyKind,
        now: Time,
        snapshot: Snapshot,
    ) -> Result<Self, Invalid> {
        let mut engine = Self::new(settings, policy, now);
        engine.counters = snapshot.counters;
        for (spec, retired) in snapshot.nodes {
            engine.define(spec, retired);
        }
        engine.nodes.take_changed();
        for (tenant, usage) in snapshot.usage {
            engine.sched.restore_usage(tenant, usage, now);
        }
        for job in snapshot.jobs {
            let (id, info) = (job.id, engine.sched.register(&job));
            engine.adopt(job, info);
            engine
                .restore_leases(id)
                .ok_or_else(|| invalid!("job {id} holds leases that its nodes do not have free"))?;
        }
        engine.process_dirty();
        let mut nodes =
            snapshot.advance_reservations.iter().flat_map(|reservation| &reservation.nodes);
        if nodes.any(|node| node.index() >= engine.cluster().len()) {
            return Err(invalid!("a reservation names a node that is not on record"));
        } else if !snapshot.advance_reservations.is_empty() {
            engine.set_advance_reservations(snapshot.advance_reservations);
        }
        Ok(engine)
    }

    /// Goes on under other settings, as after a restart that no node noticed. On an error nothing changes.
    pub fn reconfigure(
        &mut self,
        settings: Arc<Settings>,
        policy: PolicyKind,
    ) -> Result<(), Invalid> {
        let nodes = (0..self.cluster().len() as u32).map(|node| self.cluster().node(NodeId(node)));
        let snapshot = Snapshot {
            counters: self.counters,
            nodes: nodes.map(|node| (node.spec.clone(), node.retired)).collect(),
            jobs: self.jobs_from(JobId::FIRST).cloned().collect(),
            usage: self
                .sched
                .state()
                .tenants()
                .iter()
                .map(|(tenant, id)| (tenant.clone(), self.sched.state().usage().of(id)))
                .collect(),
            advance_reservations: self.advance_reservations().to_vec(),
        };
        let old = std::mem::replace(self, Self::restore(settings, policy, self.now, snapshot)?);
        old.changed_jobs.iter().for_each(|&id| _ = self.edit(id));
        self.bookings_changed |= old.bookings_changed;
        self.take_over_nodes(&old);
        self.effects.splice(..0, old.effects);
        Ok(())
    }

    fn restore_leases(&mut self, id: JobId) -> Option<()> {
        let record = self.jobs.get(id)?;
        let (job, cluster) = (&record.job, self.sched.state().cluster());
        let run = job.running();
        if run.is_some_and(|run| !self.actual_free.nodes_cover(cluster, &run.allocation)) {
            return None;
        }
        let (leases, since) = match (&job.nominated, run) {
            (Some(leases), _) => (Some(&**leases), self.now),
            (None, Some(run)) if !run.leases_reassigned => (Some(&run.allocation), run.started),
            _ => (None, self.now),
        };
        if let Some(leases) = leases {
            self.sched.assign(&record.info, leases, since).then_some(())?;
        }
        self.promised.extend(job.nominated.is_some().then_some(id));
        self.account_attempt(id);
        Some(())
    }
}

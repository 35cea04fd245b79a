//! What the mirror is told of the cache.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Kubernetes;
use super::evictions::Cause;
use super::fit::KnownRequests;
use super::group::{Group, JobKey, Members, run_of, spec_of};
use super::pod::Pod;
use crate::engine::Engine;
use crate::executor::mirror::{Outcome, Run, Sighting, Stage};
use crate::model::{Name, Time, invalid};

impl Kubernetes {
    /// Tells a new engine of every node and pod, and of the time that ended pods ran.
    pub(super) fn catch_up(&mut self, now: Time, engine: &mut Engine) {
        let changes = self.cache.take_changes();
        self.declare_nodes(&changes.nodes, engine);
        let mut sightings = self.sight_groups(&changes.groups, now, engine);
        sightings.retain(|sighting| !matches!(sighting.stage, Stage::Ended(_)));
        sightings.extend(self.cache.pods().filter_map(past_run).flatten());
        self.mirror.catch_up(sightings, now, engine);
    }

    pub(super) fn pass_on_changes(&mut self, engine: &mut Engine) {
        let changes = self.cache.take_changes();
        if !changes.groups.is_empty() || !changes.nodes.is_empty() {
            self.notices.note_change(engine.now());
        }
        self.declare_nodes(&changes.nodes, engine);
        let sightings = self.sight_groups(&changes.groups, engine.now(), engine);
        self.mirror.take_in(sightings, engine);
    }

    fn declare_nodes(&mut self, names: &BTreeSet<Name>, engine: &mut Engine) {
        for name in names {
            match self.cache.node(name) {
                Some(node) => self.mirror.declare_node(node.spec(), &node.availability, engine),
                None => self.mirror.remove_node(name, engine),
            }
        }
    }

    fn sight_groups(
        &mut self,
        groups: &BTreeSet<Group>,
        now: Time,
        engine: &Engine,
    ) -> Vec<Sighting<JobKey>> {
        let mut sightings = Vec::new();
        let mut known = KnownRequests::default();
        // Times are in whole seconds, so pods of one age go by name, with `p9` before `p10`.
        let name_of = |group| self.cache.pods_of(group).next().map(|pod| &pod.id.name);
        for group in groups
            .iter()
            .sorted_by_cached_key(|group| name_of(group).map(|name| (name.len(), name)))
        {
            let members = Members::of(group, &self.cache);
            if members.was_cut_short() {
                self.setbacks.note_broken(group, now);
            }
            sightings.extend(self.sight_placed(&members, now, engine));
            sightings.extend(self.sight_waiting(&members, &mut known, engine));
            if members.waiting.is_empty() || members.placed.is_empty() {
                let key = JobKey::Joining(group.clone());
                sightings.push(Sighting {
                    key,
                    since: now,
                    stage: Stage::Ended(Outcome::Cancelled),
                });
            }
        }
        sightings
    }

    /// Other jobs' reservations rest on a running job's limit, so a change to its annotation can only shorten that.
    pub(super) fn run_of(&self, members: &Members, engine: &Engine) -> Option<Run> {
        let mut run = members.run()?;
        let job = self.mirror.job(&JobKey::Main(members.group.clone()), engine);
        let present_limit =
            job.filter(|job| job.running().is_some()).and_then(|job| job.spec.limit);
        run.spec.limit = run.spec.limit.into_iter().chain(present_limit).min();
        Some(run)
    }

    /// Absent if there is nothing to tell.
    fn sight_placed(
        &self,
        members: &Members,
        now: Time,
        engine: &Engine,
    ) -> Option<Sighting<JobKey>> {
        let group = members.group;
        let key = JobKey::Main(group.clone());
        if let Some(run) = self.run_of(members, engine) {
            // To record its leases anew as each pod goes would make the engine forget whom it is giving way to.
            if self.evictions.cause(group) == Some(Cause::Preemption) {
                return None;
            }
            let bound = members.placed.iter().filter_map(|pod| pod.bound.as_ref());
            let since = bound.map(|bound| bound.since).min().unwrap_or(now);
            return Some(Sighting { key, since, stage: Stage::Running(run) });
        }
        let has_ended = self.mirror.is_running(&key) || members.waiting.is_empty();
        let outcome = match self.evictions.cause(group) {
            Some(Cause::TimeLimit) => Outcome::TimedOut,
            _ => members.outcome(),
        };
        has_ended.then_some(Sighting { key, since: now, stage: Stage::Ended(outcome) })
    }

    fn sight_waiting<'a>(
        &self,
        members: &Members<'a>,
        known: &mut KnownRequests<'a>,
        engine: &Engine,
    ) -> Option<Sighting<JobKey>> {
        let oldest = members.waiting.first()?;
        let key = members.waiting_job();
        let present_nodes =
            self.mirror.job(&key, engine).map(|job| job.spec.request.nodes as usize);
        // Pods that joined such a gang would take over the time that it has run.
        let is_leaving = !members.placed.is_empty()
            && (self.evictions.cause(members.group).is_some()
                || members.placed.iter().all(|pod| pod.is_leaving));
        let spec = match self.setbacks.pause_of(members.group) {
            _ if is_leaving => Err(invalid!("waiting for its gang's earlier pods to go")),
            Some(why) => Err(invalid!("{why}")),
            None => members.waiting_spec(present_nodes, known, engine),
        };
        let stage = match spec {
            Ok(spec) => Stage::Waiting { spec: spec.into(), obstacle: None },
            Err(why) => {
                let spec = spec_of(oldest, oldest.resources.on_each_of(1).into());
                Stage::Waiting { spec: spec.into(), obstacle: Some(why.0) }
            }
        };
        Some(Sighting { key, since: oldest.created, stage })
    }
}

/// Each pod counts alone, since nothing says which pods of a gang ran together.
fn past_run(pod: &Pod) -> Option<[Sighting<JobKey>; 2]> {
    let (bound, end) = pod.bound.as_ref().zip(pod.end.as_ref())?;
    let key = JobKey::Main(Group::Lone(pod.id.uid.clone()));
    let run = run_of(pod, [(&bound.node, pod.resources.clone())].into());
    Some(Sighting::of_past_run(key, run, bound.since, end.at, end.outcome.clone()))
}

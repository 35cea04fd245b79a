//! What is done because time has passed.

use super::Kubernetes;
use super::evictions::Cause;
use super::group::{Group, JobKey, Members};
use crate::engine::Engine;
use crate::model::{Job, Millis, Time};

impl Kubernetes {
    pub(super) fn do_chores(&mut self, engine: &mut Engine) {
        let now = engine.now();
        for group in self.setbacks.take_pauses_over(now) {
            self.cache.touch(group);
        }
        for group in self.setbacks.take_reprieves_over(now) {
            if let Some(run) = self.run_of(&Members::of(&group, &self.cache), engine) {
                self.mirror.respecify_running(&JobKey::Main(group), *run.spec, engine);
            }
        }
        // While we cannot see the cluster, a gang has no chance to mend and a pod may have ended.
        if self.cache.is_current() {
            self.undo_broken_gangs(now);
            self.end_jobs_past_their_limits(engine);
        }
    }

    /// Has the group count, for a time, as a job that may not be preempted.
    pub(super) fn spare(&mut self, group: &Group, time: Millis, engine: &mut Engine) {
        let Some(mut run) = self.run_of(&Members::of(group, &self.cache), engine) else { return };
        run.spec.options.preemptible = false;
        run.spec.qos = None;
        self.mirror.respecify_running(&JobKey::Main(group.clone()), *run.spec, engine);
        self.setbacks.spare(group, engine.now() + time);
        self.notices.note_change(engine.now());
    }

    fn undo_broken_gangs(&mut self, now: Time) {
        let is_broken = |gang: &Group| {
            let members = Members::of(gang, &self.cache);
            !members.placed.is_empty() && !members.is_whole()
        };
        for gang in self.setbacks.beyond_mending(now, is_broken) {
            let is_being_bound = self.cache.pods_of(&gang).any(|pod| pod.binding.is_some());
            if !is_being_bound {
                let why = "only a part of its gang could be bound";
                self.evictions.ask(&gang, Cause::BrokenGang, why.into(), &mut self.cache);
            }
        }
    }

    /// Backfill and the order of the queue both trust a limit, so a pod must not gain by overstepping it.
    fn end_jobs_past_their_limits(&mut self, engine: &Engine) {
        let is_overdue = |job: &&Job| {
            let ran = job.running().map(|attempt| job.elapsed + (engine.now() - attempt.started));
            job.attempt_limit().is_some_and(|limit| ran > Some(limit))
        };
        let running = engine.cluster().ids().flat_map(|node| engine.jobs_on(node));
        for job in running.filter(is_overdue) {
            if let Some(JobKey::Main(group)) = self.mirror.key_of(job.id)
                && self.cache.pods_of(group).all(|pod| pod.is_ours)
            {
                let why = format!(
                    "it has reached its time limit of {}",
                    job.spec.limit.unwrap_or_default()
                );
                self.evictions.ask(group, Cause::TimeLimit, why, &mut self.cache);
            }
        }
    }
}

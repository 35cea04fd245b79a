//! What running attempts use, as their nodes last said, and what follows if their GPUs sit idle.
//!
//! None of this is stored. Agents send it again after a restart.

use std::collections::BTreeMap;

use super::Agents;
use crate::engine::{Engine, Observation};
use crate::executor::JobReport;
use crate::model::{AttemptId, MAX_CARDS, Millis, NodeId, ResourceUsage};
use crate::rpc::proto::{Activity, CardActivity, JobSample};

#[derive(Default)]
pub struct AttemptSamples {
    by_node: BTreeMap<NodeId, NodeSample>,
    /// An attempt is flagged for its idle GPUs only once.
    was_flagged: bool,
}

#[derive(Default)]
struct NodeSample {
    used: ResourceUsage,
    activity: Activity,
}

impl AttemptSamples {
    fn cards(&self) -> impl Iterator<Item = &CardActivity> {
        self.by_node.values().flat_map(|sample| &sample.activity.cards)
    }

    fn used(&self) -> Option<ResourceUsage> {
        self.by_node.values().map(|sample| sample.used).reduce(ResourceUsage::and)
    }

    /// How many cards have done nothing for at least `time`.
    fn idle_cards(&self, time: Option<Millis>) -> usize {
        self.cards().filter(|card| time.is_some_and(|time| card.idle_ms >= time.0)).count()
    }

    pub fn report(&self, idle_warning: Option<Millis>) -> JobReport {
        let total = |part: fn(&Activity) -> u64| {
            self.by_node.values().map(|sample| part(&sample.activity)).fold(0, u64::saturating_add)
        };
        JobReport {
            used: self.used().unwrap_or_default(),
            activity: Activity {
                millicores: total(|activity| activity.millicores),
                memory_mib: total(|activity| activity.memory_mib),
                cards: self.cards().copied().collect(),
                idle_cards: self.idle_cards(idle_warning) as u32,
            },
        }
    }
}

impl Agents {
    pub(super) fn take_in_sample(&mut self, node: NodeId, sample: JobSample, engine: &mut Engine) {
        let attempt = sample.attempt.into();
        let Some(job) = self.job_on(node, attempt, engine) else { return };
        let suspended = job.running().map(|running| running.suspension.total(engine.now()));
        let leases = job.running().into_iter().flat_map(|running| &running.allocation);
        let leased_cards: usize = leases.map(|lease| lease.gpus.len()).sum();

        let mut activity = sample.activity.unwrap_or_default();
        activity.cards.truncate(MAX_CARDS);
        // It is not the job's fault that its cards did nothing while it was suspended.
        for card in &mut activity.cards {
            card.idle_ms = card.idle_ms.saturating_sub(suspended.unwrap_or_default().0).max(0);
        }
        let used = sample.used.unwrap_or_default().into();
        let samples = self.samples.entry(attempt).or_default();
        samples.by_node.insert(node, NodeSample { used, activity });

        let settings = &engine.settings().gpus;
        if !samples.was_flagged && samples.idle_cards(settings.idle_warning) > 0 {
            samples.was_flagged = true;
            self.newly_idle.push(attempt.job);
        }
        // A job that works on some of its cards is wasteful, but to end it would waste more.
        if let Some(time) = settings.idle_limit
            && leased_cards > 0
            && samples.idle_cards(Some(time)) == leased_cards
        {
            engine.observe(Observation::GpusIdle { job: attempt.job, time });
        }
    }

    /// One node of several is done with the attempt, and has said what it used there if it could.
    pub(super) fn note_final_usage(
        &mut self,
        node: NodeId,
        attempt: AttemptId,
        used: Option<ResourceUsage>,
    ) {
        if let Some(used) = used {
            let samples = self.samples.entry(attempt).or_default();
            samples.by_node.insert(node, NodeSample { used, ..NodeSample::default() });
        }
    }

    /// Forgets the attempt, and returns all that it is known to have used.
    pub(super) fn take_usage(&mut self, attempt: AttemptId) -> Option<ResourceUsage> {
        self.samples.remove(&attempt)?.used()
    }
}

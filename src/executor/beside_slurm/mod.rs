//! Ordering the queue of a real Slurm, which goes on running the jobs.
//!
//! The engine follows Slurm's jobs through a [`Mirror`]. Its launch of a job is only a plan: the job is put
//! first in Slurm's queue, and the attempt is withdrawn as soon as Slurm starts anything, for what really happened.

mod commands;
mod history;
mod ledger;
mod nodes;
mod plan;
mod queue;
mod ranking;
mod site;
mod spec;
mod steering;
mod tres;
mod updates;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::{Notify, mpsc, oneshot};

use super::mirror::{Mirror, Outcome, Run, Sighting, Stage};
use super::{Deed, Executor, NodeReport, OtherSystem};
use crate::engine::{Effect, Engine};
use crate::model::{Invalid, Job, JobId, Millis, NodeId, Time, invalid};
use crate::store::Store;
use ledger::Ledger;
use queue::{SlurmId, SlurmJob, State};
use spec::{spec_of, wishes_in};
pub use steering::Steering;
use steering::{Consultation, Look};
use updates::Plan;

/// Running jobs change their users' standing, so a queue in which nothing has happened is planned again this often.
const REVIEW_EVERY: Millis = Millis::minutes(5);

pub struct BesideSlurm {
    mirror: Mirror<SlurmId>,
    last: Arc<Look>,
    consultations: mpsc::Receiver<Consultation>,
    /// It is answered after the pass that follows its look.
    unanswered: Option<oneshot::Sender<Option<Plan>>>,
    /// The jobs that the engine has launched and Slurm has not started, in that order.
    launched: Vec<JobId>,
    next_plan: Time,
    ignored_comments: BTreeMap<SlurmId, IgnoredComment>,
}

struct IgnoredComment {
    text: String,
    why: String,
}

impl BesideSlurm {
    /// Reads the cluster and its recent history into a new engine. From then on, `has_news` says when to poll.
    /// Without a `state_dir` it is a dry run.
    pub async fn start(
        state_dir: Option<&Path>,
        has_news: Arc<Notify>,
        engine: &mut Engine,
    ) -> Result<(Self, Steering), Invalid> {
        let hindrances = site::hindrances().await?;
        if state_dir.is_some() && !hindrances.is_empty() {
            return Err(invalid!(
                "{}. --dry-run works without that",
                hindrances.iter().join(". And ")
            ));
        }
        hindrances
            .iter()
            .for_each(|why| tracing::warn!("without --dry-run this would not work, since {why}"));

        let ledger = state_dir.map(Ledger::open).transpose()?.unwrap_or_default();
        let (sender, consultations) = mpsc::channel(1);
        let mut steering = Steering::new(ledger, state_dir.is_none(), sender, has_news);
        let mut sightings = history::read_history().await.unwrap_or_else(|why| {
            tracing::warn!("fair share starts from no usage, since {why}");
            Vec::new()
        });
        let look = Arc::new(steering.look().await?);
        site::warning_about_features(&look.nodes).inspect(|warning| tracing::warn!("{warning}"));

        let mut executor = Self {
            mirror: Mirror::new("Slurm"),
            last: Arc::default(),
            consultations,
            unanswered: None,
            launched: Vec::new(),
            next_plan: Time::MIN,
            ignored_comments: BTreeMap::new(),
        };
        let changed = executor.note_look(look, engine);
        sightings
            .extend(executor.sight_all(&changed).filter(|it| !matches!(it.stage, Stage::Ended(_))));
        executor.mirror.catch_up(sightings, jiff::Timestamp::now().into(), engine);
        executor.do_without_unusable_comments(&changed, engine);
        Ok((executor, steering))
    }

    /// Passes on the changes to nodes. Returns the jobs that are to be looked at again.
    fn note_look(&mut self, look: Arc<Look>, engine: &mut Engine) -> Vec<SlurmId> {
        let before = std::mem::replace(&mut self.last, look.clone());
        for name in before.nodes.keys().filter(|&name| !look.nodes.contains_key(name)) {
            self.mirror.remove_node(name, engine);
        }
        for (_, node) in
            look.nodes.iter().filter(|&(name, node)| before.nodes.get(name) != Some(node))
        {
            self.mirror.declare_node(node.spec.clone(), &node.availability, engine);
        }
        let specs =
            |look: &'_ Look| look.nodes.values().map(|node| node.spec.clone()).collect_vec();
        let nodes_changed = before.nodes != look.nodes;
        if nodes_changed && specs(&before) != specs(&look) {
            self.ignored_comments.clear();
        }
        self.ignored_comments.retain(|id, comment| {
            look.queue.get(id).is_some_and(|it| it.job.comment == comment.text)
        });
        let has_changed = |id: &SlurmId| {
            let jobs = [&before, &look].map(|look| look.queue.get(id).map(|it| &it.job));
            let is_long_over = jobs.iter().all(|job| job.is_some_and(|job| job.state.has_ended()));
            !is_long_over && (nodes_changed || jobs[0] != jobs[1])
        };
        before.queue.keys().merge(look.queue.keys()).dedup().copied().filter(has_changed).collect()
    }

    fn follow(&mut self, look: Arc<Look>, engine: &mut Engine) {
        let changed = self.note_look(look, engine);
        let (brief, changed): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|&id| self.unseen_run(id).is_some());
        let sightings: Vec<_> = self.sight_all(&changed).collect();
        let is_start = |sighting: &Sighting<SlurmId>| {
            matches!(sighting.stage, Stage::Running(_)) && !self.mirror.is_running(&sighting.key)
        };
        if !brief.is_empty() || sightings.iter().any(is_start) {
            for job in std::mem::take(&mut self.launched) {
                if let Some(&id) = self.mirror.key_of(job) {
                    self.mirror.put_back(&id, engine);
                }
            }
        }
        self.mirror.take_in(sightings, engine);
        for &id in &brief {
            self.mirror.take_in(self.unseen_run(id).into_iter().collect(), engine);
            self.mirror.take_in(self.sight_all(&[id]).collect(), engine);
        }
        self.do_without_unusable_comments(&changed, engine);
        self.launched.retain(|&job| engine.job(job).is_some_and(|job| job.running().is_some()));
        if !changed.is_empty() || !brief.is_empty() {
            self.next_plan = Time::MIN;
        }
    }

    /// The start of a job that has both started and ended since the last look.
    fn unseen_run(&self, id: SlurmId) -> Option<Sighting<SlurmId>> {
        let job = &self.last.queue.get(&id).filter(|_| !self.mirror.is_running(&id))?.job;
        let State::Ended { nodes, .. } = &job.state else { return None };
        let state = State::Running { since: job.submitted, nodes: nodes.clone() };
        (!nodes.is_empty()).then(|| self.sight(id, &SlurmJob { state, ..job.clone() }))
    }

    /// Slurm has accepted the job, so a fault in its comment must not cost it its place.
    fn do_without_unusable_comments(&mut self, changed: &[SlurmId], engine: &mut Engine) {
        let mut again = Vec::new();
        for &id in changed {
            let Some(job) = self.last.queue.get(&id).map(|listed| &listed.job) else { continue };
            let fault = match wishes_in(&job.comment) {
                _ if job.state != State::Eligible || self.ignored_comments.contains_key(&id) => {
                    None
                }
                Ok(wishes) => wishes.and(self.mirror.obstacle(&id)).map(String::from),
                Err(why) => Some(why.0),
            };
            if let Some(why) = fault {
                tracing::warn!("the comment of Slurm's job {id} is ignored, since with it: {why}");
                self.ignored_comments.insert(id, IgnoredComment { text: job.comment.clone(), why });
                again.push(id);
            }
        }
        let sightings = self.sight_all(&again).collect();
        self.mirror.take_in(sightings, engine);
    }

    fn sight_all(&self, ids: &[SlurmId]) -> impl Iterator<Item = Sighting<SlurmId>> {
        ids.iter().map(|&id| match self.last.queue.get(&id) {
            Some(listed) => self.sight(id, &listed.job),
            // Slurm has forgotten it since we last looked, so how it ended is not known.
            None => Sighting { key: id, since: Time::MIN, stage: Stage::Ended(Outcome::Cancelled) },
        })
    }

    fn sight(&self, id: SlurmId, job: &SlurmJob) -> Sighting<SlurmId> {
        let wishes = wishes_in(&job.comment).ok().flatten();
        let wishes = wishes.filter(|_| !self.ignored_comments.contains_key(&id));
        let spec = || Box::new(spec_of(job, wishes.as_ref(), &self.last.nodes));
        let (since, stage) = match &job.state {
            State::Eligible => (job.submitted, Stage::Waiting { spec: spec(), obstacle: None }),
            State::Blocked(reason) => {
                let obstacle = Some(format!("Slurm keeps it waiting: {reason}"));
                (job.submitted, Stage::Waiting { spec: spec(), obstacle })
            }
            State::Running { since, nodes } => {
                (*since, Stage::Running(Run { spec: spec(), holdings: job.totals.held_on(nodes) }))
            }
            State::Ended { outcome, .. } => (job.submitted, Stage::Ended(outcome.clone())),
        };
        Sighting { key: id, since, stage }
    }
}

impl Executor for BesideSlurm {
    fn next_poll(&self, engine: &Engine) -> Option<Time> {
        self.unanswered.is_some().then(|| engine.now())
    }

    fn poll(&mut self, engine: &mut Engine) {
        if let Some(reply) = self.unanswered.take() {
            let is_due = engine.now() >= self.next_plan;
            if is_due {
                self.next_plan = engine.now() + REVIEW_EVERY;
            }
            _ = reply.send(is_due.then(|| self.plan(engine)));
        } else if let Ok(Consultation { look, reply }) = self.consultations.try_recv() {
            self.follow(look, engine);
            self.unanswered = Some(reply);
        }
    }

    fn prepare(&mut self, effect: &Effect, _: &Engine, _: &Store) {
        if let Effect::Launch(attempt) = effect {
            self.launched.push(attempt.job);
            self.next_plan = Time::MIN;
        }
    }

    fn node_report(&self, _: NodeId) -> NodeReport {
        NodeReport { absence: Some("Slurm says that it is down"), ..NodeReport::default() }
    }

    fn other_system(&self) -> Option<&dyn OtherSystem> {
        Some(self)
    }
}

impl OtherSystem for BesideSlurm {
    fn name(&self) -> &'static str {
        "Slurm"
    }

    fn tool_for(&self, deed: Deed) -> &'static str {
        match deed {
            Deed::Submit => "Slurm's own `sbatch` or `srun`",
            Deed::ChangeJob => "Slurm's own `scancel` or `scontrol`",
            Deed::ReachJob => "the job's output file, or Slurm's own `srun --overlap`",
            Deed::Reserve => "Slurm's own `scontrol create reservation`",
            Deed::ChangeNode => "slurm.conf, or Slurm's own `scontrol update`",
            Deed::BackUp => "a backup of Slurm's state, since ttcc stores no jobs",
        }
    }

    fn remark(&self, job: &Job) -> Option<String> {
        let comment = self.ignored_comments.get(self.mirror.key_of(job.id)?)?;
        Some(format!("Its comment is ignored, since with it: {}", comment.why))
    }

    fn wait_reason(&self, job: &Job, engine: &Engine) -> Option<String> {
        let id = self.mirror.key_of(job.id).filter(|id| !self.mirror.is_running(id))?;
        let Some(attempt) = job.running() else {
            return self.mirror.obstacle(id).map(String::from);
        };
        let place = engine.cluster().describe(&attempt.allocation);
        Some(format!("ttcc would start it now ({place}), and Slurm has yet to"))
    }
}

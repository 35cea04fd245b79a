//! The task that talks to Slurm. Over and over, it looks at the cluster, shows that to the executor, and
//! brings the queue into line with the plan that it gets back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, oneshot};

use super::commands::scontrol;
use super::ledger::Ledger;
use super::nodes::{Nodes, read_nodes};
use super::queue::{Queue, read_queue};
use super::updates::{Plan, Update, read_site_factors};
use crate::model::{Invalid, invalid};

const LEAST_REST: Duration = Duration::from_secs(1);
const MOST_REST: Duration = Duration::from_secs(60);
/// After reading, we leave Slurm alone for this many times as long as that took.
const REST_PER_READING: u32 = 10;

/// Slurm's cluster at one moment.
#[derive(Default)]
pub struct Look {
    pub nodes: Nodes,
    pub queue: Queue,
}

pub struct Consultation {
    pub look: Arc<Look>,
    /// It gets no plan if the last one still stands.
    pub reply: oneshot::Sender<Option<Plan>>,
}

pub struct Steering {
    ledger: Ledger,
    consultations: mpsc::Sender<Consultation>,
    has_news: Arc<Notify>,
    plan: Plan,
    /// How many more times the queue is compared with the plan. Slurm may round or refuse an update, so a
    /// second round follows the first, but a job that ignores us is not updated for ever.
    rounds_left: u8,
    /// Present in a dry run, with the updates that were last reported.
    reported: Option<BTreeSet<Update>>,
}

impl Steering {
    pub(super) fn new(
        ledger: Ledger,
        is_dry_run: bool,
        consultations: mpsc::Sender<Consultation>,
        has_news: Arc<Notify>,
    ) -> Self {
        let reported = is_dry_run.then(BTreeSet::new);
        Self { ledger, consultations, has_news, plan: Plan::default(), rounds_left: 0, reported }
    }

    pub(super) async fn look(&mut self) -> Result<Look, Invalid> {
        let nodes = read_nodes().await?;
        let mut queue = read_queue().await?;
        self.ledger.follow(&mut queue);
        Ok(Look { nodes, queue })
    }

    /// Goes on until `stop`, and then puts the old values back.
    pub async fn run(mut self, mut stop: oneshot::Receiver<()>) -> Result<(), Invalid> {
        let mut last_failure = None;
        loop {
            let began = Instant::now();
            let look = self.look().await;
            let rest = (began.elapsed() * REST_PER_READING).clamp(LEAST_REST, MOST_REST);
            let failure = async { self.steer(look?.into()).await }.await.err();
            match &failure {
                Some(why) if failure != last_failure => tracing::warn!("{why}; trying again"),
                None if last_failure.is_some() => tracing::info!("Slurm answers again"),
                _ => {}
            }
            last_failure = failure;
            if tokio::time::timeout(rest, &mut stop).await.is_ok() {
                return self.restore().await;
            }
        }
    }

    /// Absent also if the controller has stopped.
    async fn consult(&self, look: Arc<Look>) -> Option<Plan> {
        let (reply, answer) = oneshot::channel();
        self.consultations.send(Consultation { look, reply }).await.ok()?;
        self.has_news.notify_one();
        answer.await.ok()?
    }

    async fn steer(&mut self, look: Arc<Look>) -> Result<(), Invalid> {
        if let Some(plan) = self.consult(look.clone()).await {
            self.plan = plan;
            self.rounds_left = 2;
        }
        if self.rounds_left == 0 {
            return Ok(());
        }
        let present = read_site_factors().await?;
        // A job is given its type first, since its new priority may start it at once.
        let mut updates = self.plan.prefers(&look.queue);
        updates.extend(self.plan.site_factors(&look.queue, &present, &self.ledger));
        if let Some(reported) = &mut self.reported {
            for update in updates.iter().filter(|&update| !reported.contains(update)) {
                tracing::info!("would run: scontrol {update}");
            }
            *reported = updates.into_iter().collect();
            self.rounds_left = 0;
        } else if updates.is_empty() {
            self.rounds_left = 0;
        } else {
            updates.iter().for_each(|update| self.ledger.note(update, &present));
            self.ledger.save()?;
            self.rounds_left -= 1;
            // An array's running tasks always refuse, and so does a job that has just started. The next
            // round shows whether it matters.
            if let Err(why) = send(&updates).await
                && self.rounds_left == 0
            {
                tracing::warn!("{why}");
            }
        }
        Ok(())
    }

    async fn restore(mut self) -> Result<(), Invalid> {
        if self.reported.is_some() || self.ledger.entries.is_empty() {
            return Ok(());
        }
        let queue = self.look().await.map_err(not_restored)?.queue;
        let updates = self.ledger.undoing(&queue);
        if send(&updates).await.is_err() {
            // A job that has just started or ended refuses an update. Only those that still wait matter.
            let queue = self.look().await.map_err(not_restored)?.queue;
            let present = read_site_factors().await.map_err(not_restored)?;
            let is_undone = |update: &Update| match update {
                Update::SiteFactor(id, old) => present.get(id).is_none_or(|factor| factor == old),
                Update::Prefer(..) => false,
            };
            if !self.ledger.undoing(&queue).iter().all(is_undone) {
                return Err(not_restored(invalid!("Slurm refuses the updates")));
            }
        }
        tracing::info!("the jobs have their old values again");
        self.ledger.entries.clear();
        self.ledger.save()
    }
}

fn not_restored(why: Invalid) -> Invalid {
    invalid!(
        "cannot put the jobs' old values back ({why}): once Slurm works, start ttccd and stop it again"
    )
}

/// Fails unless Slurm takes them all.
async fn send(updates: &[Update]) -> Result<(), Invalid> {
    let lines: Vec<_> = updates.iter().map(Update::to_string).collect();
    lines.iter().for_each(|line| tracing::debug!("scontrol {line}"));
    tracing::info!("updates sent to Slurm: {}", lines.len());
    scontrol(&lines).await
}

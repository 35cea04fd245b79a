//! The changes to Slurm's jobs that a plan calls for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::commands::run;
use super::ledger::Ledger;
use super::queue::{Listed, Queue, SlurmId, SlurmJob, State};
use super::ranking::{MAX_PRIORITY, Ranked, new_priorities};
use crate::model::Invalid;

/// What the engine wants of Slurm.
#[derive(Default)]
pub struct Plan {
    /// The front of the queue.
    pub order: Vec<SlurmId>,
    /// The features of the nodes that some of those jobs would do best on.
    pub prefer: BTreeMap<SlurmId, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Update {
    SiteFactor(SlurmId, i64),
    /// An empty one takes it away.
    Prefer(SlurmId, String),
}

/// As `scontrol` takes it.
impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SiteFactor(id, factor) => write!(f, "update JobId={id} SiteFactor={factor}"),
            Self::Prefer(id, features) => write!(f, "update JobId={id} Prefer={features}"),
        }
    }
}

pub type SiteFactors = BTreeMap<SlurmId, i64>;

pub async fn read_site_factors() -> Result<SiteFactors, Invalid> {
    let output = run("sprio", &["--noheader", "--format", "%i %S"]).await?;
    let read = |line: &str| {
        let (id, factor) = line.trim().split_once(' ')?;
        Some((SlurmId(id.parse().ok()?), factor.trim().parse().ok()?))
    };
    Ok(output.lines().filter_map(read).collect())
}

impl Plan {
    /// Only jobs that Slurm could start are touched. An update clears a job's reason, so one that is
    /// blocked would seem to be free again for a moment.
    pub fn site_factors(
        &self,
        queue: &Queue,
        present: &SiteFactors,
        ledger: &Ledger,
    ) -> Vec<Update> {
        let is_rankable = |listed: &Listed| {
            listed.job.state == State::Eligible && i64::from(listed.priority) <= MAX_PRIORITY
        };
        let rankable =
            queue.iter().filter(|(id, listed)| is_rankable(listed) && present.contains_key(id));
        let mut others: BTreeMap<_, _> =
            rankable.map(|(&id, it)| (id, i64::from(it.priority))).collect();
        let take = |&id| Some(Ranked { id, priority: others.remove(&id)? });
        let order: Vec<_> = self.order.iter().filter_map(take).collect();

        let mut updates = Vec::new();
        for (&id, priority) in &mut others {
            let old = ledger.entries.get(&id).and_then(|entry| entry.old_site_factor);
            if let Some(old) = old.filter(|&old| old != present[&id]) {
                *priority = (*priority - present[&id] + old).max(1);
                updates.push(Update::SiteFactor(id, old));
            }
        }
        // Of equals the last is taken, so from the back that is the oldest.
        let best_other = others.into_iter().rev().max_by_key(|&(_, priority)| priority);
        let best_other = best_other.map(|(id, priority)| Ranked { id, priority });
        for Ranked { id, priority } in new_priorities(&order, best_other) {
            let rise = priority - i64::from(queue[&id].priority);
            let factor = (present[&id] + rise).clamp(-MAX_PRIORITY, MAX_PRIORITY);
            updates.extend((factor != present[&id]).then_some(Update::SiteFactor(id, factor)));
        }
        updates
    }

    /// Slurm lets a `Prefer` override a `--constraint`, so a job that has one is to have none of ours.
    pub fn prefers(&self, queue: &Queue) -> Vec<Update> {
        let with_own_prefer = ids_reaching(queue, |job| !job.own_prefer.is_empty());
        let with_constraint = ids_reaching(queue, |job| !job.constraint.is_empty());
        let update = |(&id, listed): (&SlurmId, &Listed)| {
            let wanted = self.prefer.get(&id).filter(|_| !with_constraint.contains(&id));
            let wanted = wanted.map_or("", String::as_str);
            let may_change = listed.job.state == State::Eligible && !with_own_prefer.contains(&id);
            (may_change && listed.prefer != wanted).then(|| Update::Prefer(id, wanted.into()))
        };
        queue.iter().filter_map(update).collect()
    }
}

/// The ids by which an update would reach a job of some kind. An array's id reaches all its tasks.
fn ids_reaching(queue: &Queue, is_of_kind: impl Fn(&SlurmJob) -> bool) -> BTreeSet<SlurmId> {
    let of_kind = queue.iter().filter(|(_, listed)| is_of_kind(&listed.job));
    of_kind.flat_map(|(&id, listed)| [id, listed.array]).collect()
}

impl Ledger {
    pub fn note(&mut self, update: &Update, present: &SiteFactors) {
        match update {
            Update::SiteFactor(id, _) => {
                let entry = self.entries.entry(*id).or_default();
                entry.old_site_factor = entry.old_site_factor.or(present.get(id).copied());
            }
            Update::Prefer(_, features) if features.is_empty() => {}
            Update::Prefer(id, features) => {
                self.entries.entry(*id).or_default().our_prefers.insert(features.clone());
            }
        }
    }

    /// What gives every job its old values again. Slurm takes no `Prefer` for one that has started.
    pub fn undoing(&self, queue: &Queue) -> Vec<Update> {
        let with_own_prefer = ids_reaching(queue, |job| !job.own_prefer.is_empty());
        let mut updates = Vec::new();
        for (&id, entry) in &self.entries {
            let unfinished = queue.get(&id).filter(|listed| !listed.job.state.has_ended());
            let Some(listed) = unfinished else { continue };
            updates.extend(entry.old_site_factor.map(|old| Update::SiteFactor(id, old)));
            if listed.job.state.is_waiting()
                && !entry.our_prefers.is_empty()
                && !with_own_prefer.contains(&id)
            {
                updates.push(Update::Prefer(id, String::new()));
            }
        }
        updates
    }
}

#[test]
fn a_users_choice_is_never_overridden_even_through_an_array_or_by_a_value_that_we_set_before() {
    use super::queue::listed;
    let mut queue = Queue::from([
        listed(1, &[]),
        listed(2, &[("Prefer", "t4")]),
        listed(3, &[("Feature", "t4")]),
        listed(4, &[("Feature", "t4"), ("Prefer", "a100")]),
        listed(5, &[]),
        listed(6, &[("ArrayJobID", "5"), ("Prefer", "t4")]),
    ]);
    let mut ledger = Ledger::default();
    ledger.note(&Update::Prefer(SlurmId(4), "a100".into()), &SiteFactors::new());
    ledger.follow(&mut queue);
    let plan =
        Plan { prefer: queue.keys().map(|&id| (id, "a100".into())).collect(), order: Vec::new() };
    let lines: Vec<_> = plan.prefers(&queue).iter().map(Update::to_string).collect();
    assert_eq!(lines, ["update JobId=1 Prefer=a100", "update JobId=4 Prefer="]);
}

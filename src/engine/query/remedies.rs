//! What would start a job sooner. Each idea is tried on a copy of the engine.

use std::sync::Arc;

use super::forecast;
use crate::engine::lifecycle::{readiness, records};
use crate::engine::{Engine, admission};
use crate::model::{
    Caller, Constraint, Cores, Gpus, Job, JobId, JobSpec, Label, Memory, Millis, Request, Time,
};

/// A job with no time limit is offered none longer than this.
const LONGEST_LIMIT: Millis = Millis::hours(7 * 24);
const MAX_CLASSES_TRIED: usize = 4;
/// A change is worth suggesting only if it saves this share of the wait.
const MIN_GAIN: f64 = 0.1;

/// One way in which a job could ask for less, or go further forward.
#[derive(Debug, Clone, PartialEq)]
pub enum JobChange {
    Limit(Millis),
    Qos(Label),
    Nice(i32),
    Preemptible,
    AnyGpuType,
    NoConstraint,
    NotExclusive,
    Gpus(Gpus),
    MixGpus,
    Nodes(u32),
    Cores(Cores),
    Memory(Memory),
}

/// A change to a job, and when the job would start with it.
pub struct Remedy {
    pub change: JobChange,
    pub start: Time,
    /// The job would start now in a gap, and take no other job's place.
    pub backfills: bool,
}

impl JobChange {
    fn applied_to(&self, spec: &JobSpec) -> JobSpec {
        let mut spec = spec.clone();
        let request = Arc::make_mut(&mut spec.request);
        match self {
            Self::Limit(limit) => spec.limit = Some(*limit),
            Self::Qos(class) => spec.qos = Some(class.clone()),
            Self::Nice(nice) => spec.options.nice = Some(*nice),
            Self::Preemptible => spec.options.preemptible = true,
            Self::AnyGpuType => request.gpu_type = None,
            Self::NoConstraint => request.constraint = Constraint::default(),
            Self::NotExclusive => request.exclusive = false,
            Self::Gpus(gpus) => request.gpus = *gpus,
            Self::MixGpus => request.mix_gpus = true,
            Self::Nodes(nodes) => request.nodes = *nodes,
            Self::Cores(cores) => request.cores = Some(*cores),
            Self::Memory(memory) => request.memory = Some(*memory),
        }
        spec
    }
}

/// The changes that would start a queued job well before `expected`, the soonest first. `owner` is
/// the caller, if the job is theirs. No further change is tried once the search is `out_of_time`.
pub fn remedies(
    engine: &Engine,
    job: &Job,
    expected: Time,
    owner: Option<&Caller>,
    out_of_time: &dyn Fn() -> bool,
) -> Vec<Remedy> {
    if expected <= engine.now || engine.planned().queued_count(job.id).is_none() {
        return Vec::new();
    }
    let by = expected - (expected - engine.now).scaled(MIN_GAIN);
    let trial = Trial { engine, job, out_of_time };
    let mut remedies = Vec::from_iter(trial.shorter_limit(by));
    let changes = higher_classes(engine, job, owner)
        .into_iter()
        .chain(concessions(engine, job))
        .chain(smaller_requests(&job.spec));
    for change in changes {
        if let Some(start) = trial.start_with(&change, by) {
            remedies.push(Remedy { change, start, backfills: false });
        }
    }
    remedies.sort_by_key(|remedy| remedy.start);
    remedies
}

/// One job, to which changes are made on copies of the engine.
struct Trial<'a> {
    engine: &'a Engine,
    job: &'a Job,
    out_of_time: &'a dyn Fn() -> bool,
}

impl Trial<'_> {
    /// When the job would start with the change, if that is no later than `by`.
    fn start_with(&self, change: &JobChange, by: Time) -> Option<Time> {
        if (self.out_of_time)() {
            return None;
        }
        let id = self.job.id;
        let mut copy = self.engine.clone();
        let changed = change.applied_to(&self.job.spec);
        if changed.request != self.job.spec.request {
            copy.jobs.edit(id)?.job.eligible = None;
        }
        records::respecify(&mut copy, id, |spec| *spec = changed);
        readiness::recheck_marked(&mut copy);
        copy.timers.request_pass(copy.now);
        let forecast = forecast(copy, |so_far, next| {
            so_far.first_of(id).is_some() || next > by || (self.out_of_time)()
        });
        Some(forecast.first_of(id)?.at)
    }

    /// The longest limit with which the job starts now, or else half its own.
    fn shorter_limit(&self, by: Time) -> Option<Remedy> {
        let now = self.engine.now;
        let own_minutes = self.job.spec.limit.unwrap_or(LONGEST_LIMIT).0 / Millis::minutes(1).0;
        if own_minutes <= 1 {
            return None;
        }
        let Some(mut best) = self.with_limit(1, now) else {
            return self.job.spec.limit.and_then(|_| self.with_limit(own_minutes / 2, by));
        };
        let mut starts_now: i64 = 1;
        let mut too_long = own_minutes;
        while too_long - starts_now > 1 {
            let middle = starts_now.midpoint(too_long);
            match self.with_limit(middle, now) {
                Some(longer) => {
                    best = longer;
                    starts_now = middle;
                }
                None => too_long = middle,
            }
        }
        // The gap shrinks while the job's owner types, so a long limit is rounded down to five minutes.
        let rounded = starts_now - starts_now % 5;
        if starts_now > 20 && rounded != starts_now {
            return self.with_limit(rounded, now).or(Some(best));
        }
        Some(best)
    }

    fn with_limit(&self, minutes: i64, by: Time) -> Option<Remedy> {
        let limit = Millis::minutes(minutes);
        let change = JobChange::Limit(limit);
        let start = self.start_with(&change, by)?;
        let ends_before_reservations = self.engine.reserved_starts.iter().all(|other| {
            other.job == self.job.id || other.start.is_some_and(|theirs| theirs >= start + limit)
        });
        let backfills = start <= self.engine.now && ends_before_reservations;
        Some(Remedy { change, start, backfills })
    }
}

/// The classes of greater weight that the job's owner may use.
fn higher_classes(engine: &Engine, job: &Job, owner: Option<&Caller>) -> Vec<JobChange> {
    let settings = engine.settings();
    // Someone else is asking, so the owner's groups are not known.
    let without_groups = Caller::named(job.spec.user.clone());
    let owner = owner.unwrap_or(&without_groups);
    let own_weight = settings.class_of(&job.spec).weight;
    let higher = settings.classes.iter().filter(|class| class.weight > own_weight);
    higher
        .take(MAX_CLASSES_TRIED)
        .map(|class| JobChange::Qos(class.name.clone()))
        .filter(|change| {
            admission::apply_qos(settings, owner, &mut change.applied_to(&job.spec)).is_ok()
        })
        .collect()
}

/// What the job's owner could give up for it: their other jobs' places, or its own safety from preemption.
fn concessions(engine: &Engine, job: &Job) -> Vec<JobChange> {
    let is_rival = |other: &&Job| {
        other.id != job.id
            && other.spec.user == job.spec.user
            && engine.planned().queued_count(other.id).is_some()
    };
    let nice_of = |job: &Job| job.spec.options.nice.unwrap_or(0);
    let least_nice = engine.jobs_from(JobId::FIRST).filter(is_rival).map(nice_of).min();
    let mut changes = Vec::new();
    if let Some(least) = least_nice.filter(|&least| least <= nice_of(job)) {
        changes.push(JobChange::Nice(least.saturating_sub(1)));
    }
    if job.survives_preemption() && !engine.settings().is_preemptible(&job.spec) {
        changes.push(JobChange::Preemptible);
    }
    changes
}

/// The valid requests that ask for less in one way.
fn smaller_requests(spec: &JobSpec) -> Vec<JobChange> {
    let asked: &Request = &spec.request;
    let mut changes = Vec::new();
    if asked.gpu_type.is_some() {
        changes.push(JobChange::AnyGpuType);
    }
    if asked.constraint != Constraint::default() {
        changes.push(JobChange::NoConstraint);
    }
    if asked.exclusive {
        changes.push(JobChange::NotExclusive);
    }
    if asked.gpus > Gpus::ONE {
        changes.push(JobChange::Gpus(Gpus::whole(asked.gpus.cards() / 2)));
        // A job with speeds would start sooner only to run at the pace of its slowest card.
        if !asked.mix_gpus && asked.speeds.is_empty() {
            changes.push(JobChange::MixGpus);
        }
    }
    if asked.nodes > 1 {
        changes.push(JobChange::Nodes(asked.nodes / 2));
    }
    let fewer_cores = match asked.cores {
        Some(cores) => cores.0 / Cores::ONE.0 / 2,
        // By default a job gets several cores with each GPU.
        None => u64::from(asked.gpus > Gpus::ZERO),
    };
    if fewer_cores > 0 {
        changes.push(JobChange::Cores(Cores::whole(fewer_cores)));
    }
    if let Some(memory) = asked.memory.filter(|&memory| memory >= Memory::GIB) {
        changes.push(JobChange::Memory(Memory(memory.0 / 2)));
    }
    changes.retain(|change| change.applied_to(spec).request.validate().is_ok());
    changes
}

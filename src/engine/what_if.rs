//! What would start a job sooner. Each idea is tried on a copy of the engine.

use std::sync::Arc;

use super::{Engine, Start};
use crate::model::{
    Caller, Constraint, Cores, Gpus, Job, JobId, JobSpec, Memory, Millis, Request, Time,
};

/// A job with no limit is offered none longer.
const LONGEST: Millis = Millis::hours(7 * 24);

/// A change to a job, and when the job would start with it.
pub struct Remedy {
    /// As on the command line: `--time 45m`.
    pub option: String,
    /// It is to be left out, and not given.
    pub dropped: bool,
    /// `ttctl update` can make it. Otherwise the job must be submitted again.
    pub in_place: bool,
    pub start: Time,
    /// It starts now in a gap, and does not take another job's place.
    pub backfills: bool,
}

type Idea = (String, bool, JobSpec);

impl Engine {
    /// When the job would start as `spec`, if that is no later than `by`.
    fn start_as(
        &self,
        id: JobId,
        spec: JobSpec,
        afresh: bool,
        by: Time,
        out_of_time: &impl Fn() -> bool,
    ) -> Option<Time> {
        let mut copy = (!out_of_time()).then(|| self.clone())?;
        copy.respecify(id, |old| *old = spec);
        if afresh {
            let record = copy.jobs.get_mut(id)?;
            (record.job.submitted, record.job.eligible, record.info.submitted) =
                (self.now, None, self.now);
        }
        copy.process_dirty();
        copy.request_pass(Millis::ZERO);
        let forecast = copy.run_forward(|so_far, next| {
            so_far.first_of(id).is_some() || next > by || out_of_time()
        });
        Some(forecast.first_of(id)?.at)
    }

    /// For a job that has a record, and is `expected` then. It stops trying once it is `out_of_time`.
    pub fn remedies(
        &self,
        job: &Job,
        expected: Option<&Start>,
        owner: Option<&Caller>,
        out_of_time: impl Fn() -> bool,
    ) -> Vec<Remedy> {
        let Some(expected) = expected
            .map(|start| start.at)
            .filter(|&at| at > self.now && self.sched.state().queued_count(job.id).is_some())
        else {
            return Vec::new();
        };
        // A gain of less than a tenth is not worth a change.
        let by = expected - (expected - self.now).scaled(0.1);
        let mut remedies = Vec::from_iter(self.shorter(job, by, &out_of_time));
        let classes = self.heavier_classes(job, owner).into_iter().map(|idea| (idea, true));
        for ((option, dropped, spec), in_place) in
            classes.chain(smaller(&job.spec).into_iter().map(|idea| (idea, false)))
        {
            let start = self.start_as(job.id, spec, !in_place, by, &out_of_time);
            remedies.extend(start.map(|start| Remedy {
                option,
                dropped,
                in_place,
                start,
                backfills: false,
            }));
        }
        remedies.sort_by_key(|remedy| remedy.start);
        remedies
    }

    /// The longest limit with which it starts now, or else half its own.
    fn shorter(&self, job: &Job, by: Time, out_of_time: &impl Fn() -> bool) -> Option<Remedy> {
        let with = |minutes: i64, by| {
            let spec =
                JobSpec { limit: Some(Millis::minutes(minutes)), ..JobSpec::clone(&job.spec) };
            let start = self.start_as(job.id, spec, false, by, out_of_time)?;
            let option = match (minutes / 60, minutes % 60) {
                (0, _) => format!("--time {minutes}m"),
                (hours, 0) => format!("--time {hours}h"),
                (hours, minutes) => format!("--time {hours}h{minutes}m"),
            };
            let end = Some(start + Millis::minutes(minutes));
            let backfills = start <= self.now
                && self.reserved.iter().all(|other| other.0 == job.id || other.1 >= end);
            Some(Remedy { option, dropped: false, in_place: true, start, backfills })
        };
        let own = job.spec.limit.unwrap_or(LONGEST).0 / Millis::minutes(1).0;
        let (mut best, mut low, mut high) = ((own > 1).then(|| with(1, self.now))?, 1, own);
        if best.is_none() {
            return job.spec.limit.and_then(|_| with(own / 2, by));
        }
        while high - low > 1 {
            match with(low.midpoint(high), self.now) {
                Some(longer) => (best, low) = (Some(longer), low.midpoint(high)),
                None => high = low.midpoint(high),
            }
        }
        // The gap shrinks while its owner types.
        (low > 20 && low % 5 > 0).then(|| with(low - low % 5, self.now)).flatten().or(best)
    }

    fn heavier_classes(&self, job: &Job, owner: Option<&Caller>) -> Vec<Idea> {
        let anyone = Caller { user: job.spec.user.clone(), groups: Vec::new(), admin: false };
        let own = self.settings.class(self.settings.class_or_default(job.spec.qos.as_ref()));
        let heavier =
            self.settings.classes.iter().filter(|class| class.weight > own.weight).take(4);
        let open = heavier.filter_map(|class| {
            let spec = JobSpec { qos: Some(class.name.clone()), ..JobSpec::clone(&job.spec) };
            self.apply_class(owner.unwrap_or(&anyone), &mut spec.clone()).ok()?;
            Some((format!("--qos {}", class.name), false, spec))
        });
        open.collect()
    }
}

/// Requests that ask less in one way.
fn smaller(spec: &JobSpec) -> Vec<Idea> {
    let (asked, mut ideas) = (&*spec.request, Vec::new());
    let mut add =
        |option: String, dropped, request: Request| {
            ideas.extend(request.validate().is_ok().then(|| {
                (option, dropped, JobSpec { request: Arc::new(request), ..spec.clone() })
            }));
        };
    if asked.gpu_type.is_some() {
        add(format!("--gpus {}", asked.gpus), false, Request { gpu_type: None, ..asked.clone() });
    }
    if asked.constraint != Constraint::default() {
        add(
            "--constraint".into(),
            true,
            Request { constraint: Constraint::default(), ..asked.clone() },
        );
    }
    if asked.exclusive {
        add("--exclusive".into(), true, Request { exclusive: false, ..asked.clone() });
    }
    if asked.gpus > Gpus::ONE {
        let (gpus, kind) = (
            Gpus::whole(asked.gpus.cards() / 2),
            asked.gpu_type.as_ref().map(|kind| format!("{kind}:")),
        );
        add(
            format!("--gpus {}{gpus}", kind.unwrap_or_default()),
            false,
            Request { gpus, ..asked.clone() },
        );
        (!asked.mix_gpus)
            .then(|| add("--mix-gpus".into(), false, Request { mix_gpus: true, ..asked.clone() }));
    }
    if asked.nodes > 1 {
        add(
            format!("--nodes {}", asked.nodes / 2),
            false,
            Request { nodes: asked.nodes / 2, ..asked.clone() },
        );
    }
    let fewer =
        asked.cores.map_or(u64::from(asked.gpus > Gpus::ZERO), |cores| cores.0 / Cores::ONE.0 / 2);
    if fewer > 0 {
        add(
            format!("--cpus {fewer}"),
            false,
            Request { cores: Some(Cores::whole(fewer)), ..asked.clone() },
        );
    }
    if let Some(memory) =
        asked.memory.filter(|&memory| memory >= Memory::GIB).map(|memory| Memory(memory.0 / 2))
    {
        add(format!("--mem {memory}"), false, Request { memory: Some(memory), ..asked.clone() });
    }
    ideas
}

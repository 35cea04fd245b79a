//! The ways in which the study runs each trace.

use std::sync::Arc;

use crate::model::{Name, PlacementSetting, Settings, Speed, Speeds};
use crate::replay::Scenario;
use crate::sched::PolicyKind;
use crate::trace::{Random, Trace, TraceJob};

/// Each wrong speed is this much too high or too low.
const ERROR: f64 = 0.3;
/// One user in this many exaggerates.
const LIARS_ONE_IN: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub struct Variant {
    pub name: &'static str,
    policy: &'static str,
    placement: PlacementSetting,
    prices: bool,
    /// The chance that a job is preemptible.
    preemptible: f64,
    stated: Stated,
}

/// What jobs say of their speeds.
#[derive(Clone, Copy, PartialEq)]
enum Stated {
    Truly,
    Wrongly,
    /// Some users square each speed as a part of their best, so that half as fast becomes a quarter.
    Exaggerated,
}

pub const NO_MOVES: Variant = Variant {
    name: "ttcc",
    policy: "ttcc",
    placement: PlacementSetting::Fastest,
    prices: true,
    preemptible: 0.0,
    stated: Stated::Truly,
};
pub const EASY_AT_ITS_BEST: Variant = Variant { name: "easy, fastest", policy: "easy", ..NO_MOVES };
pub const ORDER_ALONE: Variant = Variant { name: "ttcc, no prices", prices: false, ..NO_MOVES };
pub const ALL_PREEMPTIBLE: Variant =
    Variant { name: "ttcc, all moving", preemptible: 1.0, ..NO_MOVES };
pub const EXAGGERATED: Variant =
    Variant { name: "ttcc, exaggerated", stated: Stated::Exaggerated, ..NO_MOVES };

pub const ALL: [Variant; 8] = [
    Variant { name: "easy, first-fit", placement: PlacementSetting::FirstFit, ..EASY_AT_ITS_BEST },
    EASY_AT_ITS_BEST,
    ORDER_ALONE,
    NO_MOVES,
    Variant { name: "ttcc, half moving", preemptible: 0.5, ..NO_MOVES },
    ALL_PREEMPTIBLE,
    Variant { name: "ttcc, 30% wrong", stated: Stated::Wrongly, ..NO_MOVES },
    EXAGGERATED,
];

impl Variant {
    pub fn applied_to(self, scenario: &Scenario) -> (Scenario, PolicyKind) {
        let settings = Settings {
            placement: self.placement,
            price_gpu_types: self.prices,
            ..Settings::clone(&scenario.settings)
        };
        let liars = liars(&scenario.trace);
        let mut random = Random::new(settings.seed, 2);
        let mut trace = Trace::clone(&scenario.trace);
        for job in &mut trace.jobs {
            job.options.preemptible = random.chance(self.preemptible);
            let truth = &job.request.speeds;
            let stated = match self.stated {
                Stated::Wrongly => truth.map(|speed| {
                    Speed::near(
                        speed.as_f64() * if random.chance(0.5) { 1.0 + ERROR } else { 1.0 - ERROR },
                    )
                }),
                Stated::Exaggerated if liars.contains(&job.user) => exaggerated(truth),
                Stated::Exaggerated | Stated::Truly => continue,
            };
            restate(job, stated);
        }
        let scenario =
            Scenario { trace: Arc::new(trace), settings: Arc::new(settings), ..scenario.clone() };
        (scenario, PolicyKind::named(self.policy))
    }
}

/// The users who exaggerate, in the variant in which some do.
pub fn liars(trace: &Trace) -> Vec<Option<Name>> {
    let mut users: Vec<_> = trace.jobs.iter().map(|job| job.user.clone()).collect();
    users.sort();
    users.dedup();
    users.into_iter().step_by(LIARS_ONE_IN).collect()
}

fn exaggerated(truth: &Speeds) -> Speeds {
    let best = truth.fastest().as_f64();
    truth.map(|speed| Speed::near(speed.as_f64() * speed.as_f64() / best))
}

/// Changes what the job says, and not how fast it runs.
fn restate(job: &mut TraceJob, stated: Speeds) {
    let truth = std::mem::replace(&mut Arc::make_mut(&mut job.request).speeds, stated);
    job.true_speeds.get_or_insert(Arc::new(truth));
}

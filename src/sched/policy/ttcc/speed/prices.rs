//! What an hour of each GPU type is worth to the jobs that have been arriving.
//!
//! A job's comparative advantage on a type is its own speed there over the type's price. A job that hardly
//! minds a slow card has its advantage there, since that card is of little use to the others.

use std::collections::BTreeMap;

use super::relative_speeds;
use crate::model::Label;
use crate::sched::pass::View;
use crate::sched::state::JobInfo;

/// How much of their weight earlier jobs keep at each arrival.
const KEPT: f64 = 0.995;

#[derive(Clone, Default)]
pub struct Prices {
    means: BTreeMap<Label, FadingMean>,
    /// Each type's price. It is stored, since a pass reads it for every job and only an arrival changes it.
    by_type: BTreeMap<Label, f64>,
}

/// Of the logarithms of jobs' speeds, each as a part of its job's top speed.
#[derive(Clone, Copy, Default)]
struct FadingMean {
    sum: f64,
    weight: f64,
}

impl FadingMean {
    fn value(&self) -> f64 {
        self.sum / self.weight
    }
}

impl Prices {
    pub fn note_arrival(&mut self, job: &JobInfo, view: View) {
        if !view.shape(job).has_choice_of_speeds() {
            return;
        }
        for (gpu_type, _, speed) in relative_speeds(job, view) {
            let mean = self.means.entry(gpu_type.clone()).or_default();
            mean.sum = mean.sum * KEPT + libm::log(speed);
            mean.weight = mean.weight * KEPT + 1.0;
        }
        let dearest = self.means.values().map(FadingMean::value).fold(f64::MIN, f64::max);
        for (gpu_type, mean) in &self.means {
            self.by_type.insert(gpu_type.clone(), libm::exp(mean.value() - dearest));
        }
    }

    /// The geometric mean of jobs' speeds on the type, scaled so that the dearest type costs 1.
    pub fn of(&self, gpu_type: &Label) -> f64 {
        self.by_type.get(gpu_type).copied().unwrap_or(1.0)
    }
}

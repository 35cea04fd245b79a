//! Giving each type of GPU to the jobs that gain most from it.
//!
//! - `history` predicts how long a job has left, and `prices` says how sought after each type is.
//! - `bookings` plays the queue out on those predictions, and `choice` says from that which types a
//!   job accepts now.
//! - `bids` lets a job take the place of preemptible ones that lose less than it gains. `trader` says what
//!   each place is worth to a job, `floor` works out which to bid for, and `exchange` makes the trade.

mod bids;
mod bookings;
mod choice;
mod exchange;
mod floor;
mod history;
mod prices;
mod trader;

pub use choice::Choices;
use history::History;
use prices::Prices;

use super::priority::Merit;
use crate::model::{Label, Millis, Rank};
use crate::sched::pass::View;
use crate::sched::state::JobInfo;

/// What the policy has learnt from the jobs so far. It learns afresh after a restart.
#[derive(Clone, Default)]
pub struct Experience {
    history: History,
    prices: Prices,
}

impl Experience {
    pub fn job_queued(&mut self, job: &JobInfo, view: View) {
        if job.work_done == Millis::ZERO {
            self.prices.note_arrival(job, view);
        }
    }

    /// The merit by which a job that gives speeds competes with other users' jobs.
    pub fn predicted_merit(&self, job: &JobInfo, view: View) -> Option<Merit> {
        let gives_speeds = !view.shape(job).request.speeds.is_empty();
        gives_speeds.then(|| {
            Merit::with_hours(Merit::worth_of_an_hour(job, view), self.history.hours_left(job))
        })
    }

    /// The job has come to its own end, after `work` at full speed.
    pub fn job_finished(&mut self, job: &JobInfo, work: Millis) {
        self.history.record(job, work);
    }
}

/// The job's speed on each type that it may use, as a part of its top speed, with that type's rank.
fn relative_speeds<'a>(
    job: &'a JobInfo,
    view: View<'a>,
) -> impl Iterator<Item = (&'a Label, Rank, f64)> {
    let shape = view.shape(job);
    let speeds = &shape.request.speeds;
    shape.gpu_types.iter().filter_map(move |gpu_type| {
        Some((
            gpu_type,
            speeds.rank(gpu_type)?,
            speeds.on(gpu_type)?.as_f64() / job.top_speed.as_f64(),
        ))
    })
}

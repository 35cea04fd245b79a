//! A job that may be moved for speed, and what each kind of card is worth to it.
//!
//! A job's value on a type is its speed there, times a factor that favours short jobs and high classes. In
//! the queue it has none.

use smallvec::SmallVec;

use crate::model::{Label, Rank};
use crate::sched::pass::View;
use crate::sched::policy::ttcc::priority::Merit;
use crate::sched::state::JobInfo;

/// Restarting a job is charged this part of its present value, which keeps moves for large gains.
const DISTURBANCE: f64 = 1.0 / 3.0;
/// A job's worth goes with this power of its class's weight over its hours left.
const URGENCY: f64 = 0.15;

/// One group of cards in one class of node. Every job values all cards of a kind alike.
#[derive(Clone, Copy, PartialEq)]
pub struct CardKind {
    pub class: usize,
    pub group: usize,
}

/// Where on the floor a job holds its cards.
#[derive(Clone, Copy)]
pub struct Seat {
    /// Its position among the floor's bays.
    pub bay: usize,
    /// Its position among the floor's kinds.
    pub kind: usize,
    /// The job was running before this pass, so a move restarts it.
    pub is_running: bool,
}

/// What it would mean for a job to go to one kind of card.
#[derive(Clone, Copy)]
pub struct Prospect {
    pub rank: Rank,
    /// After the cost of a restart.
    pub gain: f64,
}

/// A job that may bid, or be displaced.
#[derive(Clone)]
pub struct Trader {
    pub job: JobInfo,
    /// As predicted, at full speed.
    hours_left: f64,
    /// Its value at full speed.
    worth: f64,
    /// Whole ones, on one node.
    pub cards: usize,
    /// Absent if it is waiting.
    pub seat: Option<Seat>,
    /// For each of the floor's kinds. Absent if the job may not use those cards, or does not accept them.
    pub prospects: SmallVec<[Option<Prospect>; 4]>,
    /// From going back to the queue, so it is not positive.
    pub gain_in_queue: f64,
}

impl CardKind {
    fn gpu_type<'a>(self, view: View<'a>) -> &'a Label {
        &view.cluster().classes()[self.class].groups[self.group].kind
    }
}

impl Trader {
    pub fn new(
        job: JobInfo,
        hours_left: f64,
        seat: Option<Seat>,
        kinds: &[CardKind],
        view: View,
    ) -> Self {
        let shape = view.shape(&job);
        let worth = libm::pow(view.settings().class(job.qos).weight / hours_left, URGENCY);
        let value_on = |kind: CardKind| {
            let speed = shape.speeds.on(kind.gpu_type(view))?;
            Some(worth * speed.as_f64() / job.top_speed.as_f64())
        };
        let before = seat.and_then(|seat| value_on(kinds[seat.kind])).unwrap_or(0.0);
        let part_lost = view.settings().move_cost.as_hours() / hours_left;
        // A restart loses time on the cards on which the job is to make it up.
        let gain = |after: f64, restarts_on: f64| {
            if seat.is_some_and(|seat| seat.is_running) {
                after - before - DISTURBANCE * before - part_lost * restarts_on
            } else {
                after - before
            }
        };
        let prospect = |&kind: &CardKind| {
            let rank = shape.demands[kind.class].as_ref()?.rank_of(kind.group)?;
            let after = value_on(kind).filter(|_| job.accepts.contains(rank))?;
            Some(Prospect { rank, gain: gain(after, after) })
        };
        Self {
            prospects: kinds.iter().map(prospect).collect(),
            gain_in_queue: gain(0.0, before),
            cards: shape.gpus().cards() as usize,
            job,
            hours_left,
            worth,
            seat,
        }
    }

    pub fn is_running(&self) -> bool {
        self.seat.is_some_and(|seat| seat.is_running)
    }

    pub fn worth_of_a_card(&self) -> f64 {
        self.worth / self.cards as f64
    }

    /// By the hours that it is predicted to have left.
    pub fn merit(&self, view: View) -> Merit {
        Merit::with_hours(Merit::worth_of_an_hour(&self.job, view), self.hours_left)
    }
}

//! Which types of GPU a waiting job accepts now, and which it would rather wait for.
//!
//! In order of priority, each job books the type that costs it least. The cost is the wait for that type and
//! the time on it, with a surcharge for the type's price that grows with the cluster's load.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::bookings::{Bookings, Opening};
use super::relative_speeds;
use crate::model::{Gpus, JobId, Label, Millis, Rank, RankRange};
use crate::sched::pass::HoldOut;
use crate::sched::place::NodeScorer;
use crate::sched::policy::ttcc::front::first_jobs;
use crate::sched::policy::ttcc::pass::Pass;
use crate::sched::state::JobInfo;

/// This many jobs, or tasks of arrays, book GPUs. Any later job chooses as if it came next.
const BOOKED_JOBS: usize = 256;
/// On a full cluster, an hour on the dearest type costs this many hours more.
const SURCHARGE: f64 = 3.0;
/// A job also accepts a type on which starting now costs at most this many times its booking.
const TOLERANCE: f64 = 1.1;
/// A job gives in once it has waited this many times what a slower type would cost it. So no wrong
/// prediction keeps it waiting for ever.
const PATIENCE: f64 = 4.0;
/// A job that turns down free GPUs thinks again this often, since predictions go stale.
const RECONSIDER: Millis = Millis::minutes(30);

/// What the jobs at the front of the queue have chosen in this pass.
pub struct Choices {
    bookings: Bookings,
    /// The part of the cluster's GPUs that is held or asked for, up to 1.
    load: f64,
    by_job: FxHashMap<JobId, Choice>,
}

#[derive(Clone)]
struct Choice {
    booked: Quote,
    /// The rank of the slowest type that the job accepts.
    worst: Rank,
}

/// What one type of GPU would mean for one job, in hours.
#[derive(Clone)]
struct Quote {
    gpu_type: Label,
    rank: Rank,
    wait: f64,
    run: f64,
    /// `run`, with the surcharge.
    priced_run: f64,
}

impl Quote {
    fn cost(&self) -> f64 {
        self.wait + self.priced_run
    }
}

impl Pass<'_, '_> {
    /// Whether the policy chooses the job's type by prices. A job that is only movable, or that mixes
    /// types, takes its fastest, as it would with a ranking.
    pub fn goes_by_prices(&self, job: &JobInfo) -> bool {
        let view = self.txn.view();
        let shape = view.shape(job);
        let spans_types = shape.request.mix_gpus && shape.is_blended();
        shape.has_choice_of_speeds()
            && !spans_types
            && view.settings().price_gpu_types
            && (job.trades_for_speed || !job.is_movable)
    }

    /// The job, confined to the types that it accepts now.
    pub fn with_accepted_types(&mut self, job: &JobInfo) -> JobInfo {
        let worst = self.choice_of(job).map_or(Rank::ANY, |choice| choice.worst);
        JobInfo { accepts: RankRange::down_to(worst), ..*job }
    }

    /// The ranks of the types that the job accepts, with the one on which it costs least first.
    pub fn ranks_to_try(&mut self, job: &JobInfo) -> SmallVec<[Rank; 4]> {
        let accepts = self.with_accepted_types(job).accepts;
        let load = self.load();
        let mut costs: SmallVec<[_; 4]> = relative_speeds(job, self.txn.view())
            .filter(|&(_, rank, _)| accepts.contains(rank))
            .map(|(gpu_type, rank, speed)| (self.price_factor(gpu_type, load) / speed, rank))
            .collect();
        costs.sort_by(|a, b| a.0.total_cmp(&b.0));
        costs.into_iter().map(|(_, rank)| rank).collect()
    }

    /// The job has not started. If it has turned down GPUs that are free, this says so, for `ttctl why`.
    pub fn note_hold_out(&mut self, job: &JobInfo) {
        let Some(Choice { booked, worst }) = self.choice_of(job) else { return };
        let refused = JobInfo { accepts: RankRange::below(worst), ..*job };
        let end = self.txn.end_of(job);
        let Some(leases) =
            self.txn.place_if(&refused, NodeScorer::Preferred, Rank::ANY, end, |_| true)
        else {
            return;
        };
        let Some(card) = leases.iter().flat_map(|lease| &lease.gpus).next() else { return };
        let slowdown = self.txn.view().slowdown_on(job, &leases).factor();
        let hours = |count: f64| Millis::hours(1).scaled(count);
        self.txn.note_hold_out(HoldOut {
            job: job.id,
            wanted: booked.gpu_type,
            wait: hours(booked.wait),
            run: hours(booked.run),
            refused: card.kind.clone(),
            run_on_refused: hours(self.experience.history.hours_left(job) * slowdown),
        });
        self.txn.wake_at(self.txn.now() + RECONSIDER);
    }

    /// Absent if the job accepts every type. One that can be moved later has no reason to wait.
    fn choice_of(&mut self, job: &JobInfo) -> Option<Choice> {
        if !self.goes_by_prices(job) || (job.trades_for_speed && self.fits_on_the_floor(job)) {
            return None;
        }
        let choices = self.choices.take().unwrap_or_else(|| self.book_the_queue());
        let choice = choices.by_job.get(&job.id).cloned();
        let choice = choice.or_else(|| Some(self.choose_type(job, &choices)?.0));
        self.choices = Some(choices);
        choice
    }

    fn book_the_queue(&self) -> Choices {
        let view = self.txn.view();
        let mut choices = Choices {
            bookings: Bookings::new(self.txn, &self.experience.history),
            load: self.load(),
            by_job: FxHashMap::default(),
        };
        let front =
            first_jobs(self.queue, self.experience, self.standings.clone(), view, BOOKED_JOBS);
        let wants_gpus =
            |job: &&JobInfo| view.shape(job).gpus() > Gpus::ZERO && self.txn.is_allowed(job);
        let tasks = front.iter().filter(wants_gpus).flat_map(|job| {
            std::iter::repeat_n(job, view.queued_count(job.id).unwrap_or(0) as usize)
        });
        for job in tasks.take(BOOKED_JOBS) {
            let Some((choice, opening)) = self.choose_type(job, &choices) else { continue };
            choices.bookings.book(&opening, view.shape(job).gpus(), choice.booked.run);
            // An array's last task has the longest wait, so it accepts the most.
            choices.by_job.insert(job.id, choice);
        }
        choices
    }

    fn choose_type(&self, job: &JobInfo, choices: &Choices) -> Option<(Choice, Opening)> {
        let hours_left = self.experience.history.hours_left(job);
        let quote = |(gpu_type, rank, speed): (&Label, Rank, f64)| {
            let opening = choices.bookings.earliest(job, gpu_type, self.txn)?;
            let run = hours_left / speed;
            let priced_run = run * self.price_factor(gpu_type, choices.load);
            Some((
                Quote { gpu_type: gpu_type.clone(), rank, wait: opening.wait, run, priced_run },
                opening,
            ))
        };
        let mut quotes: SmallVec<[_; 4]> =
            relative_speeds(job, self.txn.view()).filter_map(quote).collect();
        quotes.sort_by(|a, b| a.0.cost().total_cmp(&b.0.cost()));
        let mut quotes = quotes.into_iter();
        let (booked, opening) = quotes.next()?;

        let waited = (self.txn.now() - job.eligible).as_hours();
        let is_worth_taking = |other: &Quote| {
            let costs_about_as_much = other.priced_run <= TOLERANCE * booked.cost();
            let finishes_sooner = other.run <= booked.wait + booked.run;
            let has_waited_enough = waited >= PATIENCE * (other.priced_run - booked.priced_run);
            costs_about_as_much || finishes_sooner || has_waited_enough
        };
        let accepted = quotes.map(|(quote, _)| quote).filter(is_worth_taking);
        let worst = accepted.map(|quote| quote.rank).fold(booked.rank, Rank::max);
        Some((Choice { booked, worst }, opening))
    }

    fn price_factor(&self, gpu_type: &Label, load: f64) -> f64 {
        1.0 + SURCHARGE * load * self.experience.prices.of(gpu_type)
    }

    fn load(&self) -> f64 {
        let view = self.txn.view();
        let all = view.cluster().size().gpus;
        let held = all - view.capacity().total_free().gpus;
        ((held + self.queue.gpus_asked_for(view)).as_f64() / all.as_f64()).min(1.0)
    }
}

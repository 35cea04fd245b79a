//! The policies. A new one is a file here, which registers its [`PolicyKind`], and its `mod` line below.

mod conservative;
mod drf;
mod easy;
mod fifos;
mod filter_score;
mod kind;
mod lyapunov;
mod paper;
mod qos;
mod strict;
mod tetris;
mod ttcc;

use dyn_clone::DynClone;

use super::pass::{PassTxn, View};
use super::state::{JobInfo, Standings};
use crate::model::{JobId, Lease, Millis, Time};
use kind::ScorerSource;
pub use kind::{Placement, PolicyKind};

/// An order of jobs and a way of placing them. It keeps its own index of the queue. After a
/// restart it is given the waiting jobs again, and anything else that it remembered is gone.
pub trait Policy: Send + DynClone {
    fn enqueue(&mut self, job: &JobInfo, view: View);

    /// Called for every job that leaves the queue, including those that [`Self::plan`] started.
    fn dequeue(&mut self, job: &JobInfo);

    /// Runs one pass.
    fn plan(&mut self, txn: &mut PassTxn);

    /// An attempt has ended after holding `leases` for `elapsed`.
    fn released(&mut self, _job: &JobInfo, _leases: &[Lease], _elapsed: Millis) {}

    /// When the job starts at the latest, whatever arrives, while jobs keep to their limits.
    fn guarantee(&self, _job: &JobInfo, _view: View, _now: Time) -> Option<Time> {
        None
    }

    /// The first `most` waiting jobs in the order that a pass considers them, if the policy can tell.
    fn order(&self, _view: View, _now: Time, _most: usize) -> Option<Vec<JobId>> {
        None
    }

    /// How far each user and account is above or below its share, as the policy sees that.
    fn standings(&self, view: View, now: Time) -> Standings {
        view.standings(now, std::iter::empty())
    }

    /// What the policy tunes by feedback, if anything.
    fn weight(&self) -> Option<f64> {
        None
    }

    /// Whether it wants a pass after every single release, as well as after each batch of events.
    fn plans_on_each_release(&self) -> bool {
        false
    }
}

dyn_clone::clone_trait_object!(Policy);

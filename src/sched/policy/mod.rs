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
use crate::model::{JobId, Lease, Millis, NodeId, Time};
use kind::ScorerSource;
pub use kind::{Placement, PolicyKind};

/// Two waiting jobs, of which one is expected to start before the other.
#[derive(Clone, Copy)]
pub struct Rivals<'a> {
    pub ahead: &'a JobInfo,
    pub behind: &'a JobInfo,
    /// When the one that is ahead starts, and on which nodes.
    pub start: Time,
    pub nodes: &'a [NodeId],
}

/// What puts one waiting job before another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Advantage {
    AdminPriority,
    /// The other is of a class that runs only on what is idle.
    RegularClass,
    OwnNodes,
    /// Both are one user's, and it is ahead in that user's own order.
    SameUser,
    /// Its user or account has used less of its share.
    Standing,
    /// It is shorter, narrower or of a higher class.
    Merit,
    /// It will have waited so long that it is due.
    Overdue,
    /// It has none of these. It came first, fits a gap, or gets its turn as the standings change.
    Turn,
}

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

    /// A job has completed or reached its limit, after `work` at full speed.
    fn finished(&mut self, _job: &JobInfo, _work: Millis, _view: View) {}

    /// When the job starts at the latest, whatever arrives, while jobs keep to their limits.
    fn guarantee(&self, _job: &JobInfo, _view: View, _now: Time) -> Option<Time> {
        None
    }

    /// The front of the queue in the order that a pass considers it, if the policy can tell.
    fn order(&self, _view: View, _now: Time) -> Vec<JobId> {
        Vec::new()
    }

    /// Why one waiting job goes before another, if the policy has a reason to give.
    fn advantage(&self, _rivals: Rivals, _standings: &Standings, _view: View) -> Option<Advantage> {
        None
    }

    /// How far each user and account is above or below its share, if the policy goes by that.
    fn standings(&self, _view: View, _now: Time) -> Option<Standings> {
        None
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

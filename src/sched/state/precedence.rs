//! Who has the better right to a place: the preemptible job that is on it, or a job that waits.

use std::cmp::Ordering;

use super::assignments::Assignment;
use super::job_info::JobInfo;
use super::sched_state::SchedState;
use crate::model::NodeId;

/// These rights do not change with time, so a reservation may count on them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precedence {
    Holder,
    Waiting,
    /// Neither has a right over the other, so it is for the policy's order to say.
    Undecided,
}

impl Precedence {
    pub fn between(
        state: &SchedState,
        holder: &Assignment,
        node: NodeId,
        waiting: &JobInfo,
    ) -> Self {
        let Some(terms) = holder.preemptible else { return Self::Holder };
        let running = &holder.info;
        // Nothing is gained by stopping a job for its own twin.
        let are_twins = running.tenancy == waiting.tenancy && running.shape == waiting.shape;
        if terms.fills_gap && !are_twins {
            return Self::Waiting;
        }
        Self::by_right(state, running, node, waiting)
    }

    pub fn by_right(
        state: &SchedState,
        running: &JobInfo,
        node: NodeId,
        waiting: &JobInfo,
    ) -> Self {
        let right = |job: &JobInfo| {
            (job.priority, state.is_at_home(job, node), !job.preemption.is_scavenger)
        };
        match right(waiting).cmp(&right(running)) {
            Ordering::Greater => Self::Waiting,
            Ordering::Less => Self::Holder,
            Ordering::Equal => Self::Undecided,
        }
    }
}

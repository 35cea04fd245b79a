//! Attempts on several nodes. Each node but the first has a supervisor that stands by for steps. The
//! attempt is over, and its leases are free, only once all of them have gone.
//!
//! None of this is stored. The first node reports its exit again until it is told to forget it.

use std::collections::BTreeSet;

use super::{Agents, Order};
use crate::engine::Engine;
use crate::engine::Observation;
use crate::model::{AttemptId, Exit, ExitStatus, Interruption, Job, NodeId, printable};
use crate::rpc::StopMode;

/// How far an attempt on several nodes has come in ending.
#[derive(Default)]
pub struct GangAttempt {
    /// The nodes on which a supervisor may still stand by.
    pub live_nodes: BTreeSet<NodeId>,
    /// How it ended on the first node.
    pub exit: Option<Exit>,
    out_of_memory: bool,
}

impl GangAttempt {
    pub fn of(job: &Job) -> Option<Self> {
        let others = job.running()?.allocation.get(1..).filter(|others| !others.is_empty())?;
        Some(Self {
            live_nodes: others.iter().map(|lease| lease.node).collect(),
            ..Self::default()
        })
    }
}

impl Agents {
    /// Whether the attempt may still have a supervisor on the node, which we have not given up on.
    pub(super) fn expects(&self, job: &Job, node: NodeId) -> bool {
        let gang = self.gangs.get(&job.attempt_id());
        if job.head_node() == Some(node) {
            gang.is_none_or(|gang| gang.exit.is_none())
        } else {
            gang.is_some_and(|gang| gang.live_nodes.contains(&node))
        }
    }

    pub(super) fn is_over_on_head_node(&self, attempt: AttemptId) -> bool {
        self.gangs.get(&attempt).is_some_and(|gang| gang.exit.is_some())
    }

    /// The attempt's supervisor on `node` has gone, or is given up on.
    pub(super) fn ended_on(
        &mut self,
        node: NodeId,
        attempt: AttemptId,
        exit: Exit,
        engine: &mut Engine,
    ) {
        let job = engine
            .job(attempt.job)
            .filter(|job| job.attempt_id() == attempt && self.expects(job, node));
        let Some(head) = job.and_then(Job::head_node) else { return };
        if let ExitStatus::UserUnavailable(why) = &exit.status
            && self.rejecting.insert(node)
        {
            let name = engine.cluster().name(node);
            tracing::warn!("node {name} has turned a job away: {}", printable(why));
        }
        if self.gangs.contains_key(&attempt) {
            self.note_final_usage(node, attempt, exit.usage);
        }
        let Some(gang) = self.gangs.get_mut(&attempt) else {
            // A node that was lost cannot say what the attempt used, but its last sample can.
            let exit = Exit { usage: exit.usage.or(self.take_usage(attempt)), ..exit };
            return engine.observe(Observation::AttemptEnded { attempt, exit });
        };
        let mut to_stop = Vec::new();
        if node == head {
            gang.exit = Some(exit);
            to_stop.extend(&gang.live_nodes);
        } else if gang.live_nodes.remove(&node) && gang.exit.is_none() {
            if let ExitStatus::Lost(why)
            | ExitStatus::Refused(why)
            | ExitStatus::UserUnavailable(why) = exit.status
            {
                engine.observe(Observation::AttemptLostNode { job: attempt.job, why });
            } else if exit.interruption == Some(Interruption::OutOfMemory) {
                gang.out_of_memory = true;
                to_stop.push(head);
            }
        }
        if gang.live_nodes.is_empty()
            && let Some(exit) = gang.exit.take()
        {
            let interruption =
                gang.out_of_memory.then_some(Interruption::OutOfMemory).or(exit.interruption);
            self.gangs.remove(&attempt);
            engine.observe(Observation::AttemptEnded {
                attempt,
                exit: Exit { interruption, usage: self.take_usage(attempt), ..exit },
            });
            self.order(head, Order::Forget(attempt.into()));
        }
        for node in to_stop {
            self.stop_on(node, attempt, StopMode::Terminate);
        }
    }
}

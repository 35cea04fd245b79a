//! From the engine's launches to bindings.

use std::collections::VecDeque;

use super::api::{Api, News};
use super::cache::Cache;
use super::calls::PodCalls;
use super::fit::still_fits;
use super::group::{JobKey, Members};
use super::layout::node_for;
use super::pod::{Binding, PodRef};
use crate::model::Name;

/// Further launches wait their turn here, where a change in the cluster can still call them off.
const MAX_UNDER_WAY: usize = 32;

/// A job's pods, each with its node, in the order in which they are bound.
struct Launch {
    job: JobKey,
    pods: Vec<(PodRef, Name)>,
}

/// What is left of a launch that did not get to its end.
pub struct Unbound {
    pub job: JobKey,
    pub pods: Vec<PodRef>,
    /// Whether some of its other pods were bound.
    pub is_partial: bool,
    /// The API server's words. Absent if we called it off ourselves.
    pub why: Option<String>,
}

#[derive(Default)]
pub struct Bindings {
    queue: VecDeque<Launch>,
    under_way: usize,
}

impl Bindings {
    /// Gives the job's pods the nodes on which the engine has launched it. Returns false if they no longer wait.
    pub fn add(&mut self, job: &JobKey, nodes: &[Name], cache: &mut Cache) -> bool {
        let Ok(pods) = Members::of(job.group(), cache).next_to_start() else { return false };
        let node = |position| nodes[node_for(position, nodes.len())].clone();
        let pods: Vec<_> = (0..).zip(pods).map(|(at, pod)| (pod.id.clone(), node(at))).collect();
        for (pod, node) in &pods {
            cache.set_binding(&pod.uid, Some(Binding { node: node.clone(), is_sent: false }));
        }
        self.queue.push_back(Launch { job: job.clone(), pods });
        true
    }

    /// Starts as many launches as may be under way. Returns those that no longer fit.
    pub fn send(&mut self, cache: &mut Cache, api: &Api) -> Vec<Unbound> {
        let mut called_off = Vec::new();
        while cache.is_current()
            && self.under_way < MAX_UNDER_WAY
            && let Some(launch) = self.queue.pop_front()
        {
            if launch.claim_room(cache) {
                self.under_way += 1;
                api.spawn(launch.bind(api.client.clone()));
            } else {
                called_off.push(launch.left_from(0, None));
            }
        }
        called_off
    }

    pub fn note_launch_over(&mut self) {
        self.under_way -= 1;
    }

    pub fn is_backed_up(&self) -> bool {
        !self.queue.is_empty()
    }
}

impl Launch {
    /// Marks each pod that fits as sent, so that it counts against the next. Returns whether all of them
    /// fit. If not, the caller takes their bindings away.
    fn claim_room(&self, cache: &mut Cache) -> bool {
        for (pod, node) in &self.pods {
            let unbound = cache.pod(&pod.uid).filter(|pod| pod.bound.is_none());
            if !unbound
                .zip(cache.node(node))
                .is_some_and(|(pod, node)| still_fits(pod, node, cache))
            {
                return false;
            }
            cache.set_binding(&pod.uid, Some(Binding { node: node.clone(), is_sent: true }));
        }
        true
    }

    /// A gang's pods are bound one at a time, so if its last is bound, all are. That still shows after a restart.
    async fn bind(self, client: kube::Client) -> News {
        let last_of_gang =
            self.pods.last().filter(|_| self.pods.len() > 1).map(|(pod, _)| &pod.uid);
        for (position, (pod, node)) in self.pods.iter().enumerate() {
            if let Err(why) = (PodCalls { client: &client, pod }).bind(node, last_of_gang).await {
                return News::Launched(Some(self.left_from(position, Some(why))));
            }
        }
        News::Launched(None)
    }

    fn left_from(&self, position: usize, why: Option<String>) -> Unbound {
        let pods = self.pods[position..].iter().map(|(pod, _)| pod.clone()).collect();
        Unbound { job: self.job.clone(), pods, is_partial: position > 0, why }
    }
}

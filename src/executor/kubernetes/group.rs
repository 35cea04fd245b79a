//! Pods as the engine's jobs. A pod is one job, and so is a gang.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::api::qualified;
use super::cache::Cache;
use super::fit::{KnownRequests, NodeChoice, check_supported};
use super::layout::Layout;
use super::pod::{Pod, Uid};
use crate::engine::Engine;
use crate::executor::mirror::{Holding, Outcome, Resources, Run};
use crate::model::{Invalid, JobOptions, JobSpec, Name, Request, invalid, quoted};

const MAX_GANG: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Lone(Uid),
    /// By its namespace and name.
    Gang(Name),
}

/// One of a group's jobs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobKey {
    /// The pods that have nodes, or those that are to get them first.
    Main(Group),
    /// The pods that wait to join a gang which has some on nodes already. They then become part of its main job.
    Joining(Group),
}

impl Group {
    pub fn of(pod: &Pod) -> Self {
        match &pod.asks.gang {
            Some(gang) => Self::Gang(qualified(&pod.id.namespace, &gang.name)),
            None => Self::Lone(pod.id.uid.clone()),
        }
    }
}

impl JobKey {
    pub fn group(&self) -> &Group {
        let (Self::Main(group) | Self::Joining(group)) = self;
        group
    }
}

/// A group's pods, by how far they have come.
pub struct Members<'a> {
    pub group: &'a Group,
    cache: &'a Cache,
    /// The oldest first.
    pub waiting: Vec<&'a Pod>,
    pub placed: Vec<&'a Pod>,
    ended: Vec<&'a Pod>,
}

fn largest_first(pods: &mut [&Pod]) {
    pods.sort_by_key(|pod| {
        Reverse((pod.resources.gpus, pod.resources.cores, pod.resources.memory))
    });
}

impl<'a> Members<'a> {
    pub fn of(group: &'a Group, cache: &'a Cache) -> Self {
        let those = |test: fn(&Pod) -> bool| cache.pods_of(group).filter(|pod| test(pod)).collect();
        let mut members = Self {
            group,
            cache,
            waiting: those(Pod::is_waiting),
            placed: those(|pod| pod.node().is_some()),
            ended: those(|pod| pod.end.is_some()),
        };
        members.waiting.sort_by_key(|pod| (pod.created, &pod.id.name));
        largest_first(&mut members.placed);
        members
    }

    /// The job that its waiting pods make up.
    pub fn waiting_job(&self) -> JobKey {
        let group = self.group.clone();
        if self.placed.is_empty() { JobKey::Main(group) } else { JobKey::Joining(group) }
    }

    /// How many pods must be bound together.
    fn size(&self) -> Result<usize, Invalid> {
        let Group::Gang(name) = self.group else { return Ok(1) };
        let mut pods = self.waiting.iter().chain(&self.placed);
        let size = pods.find_map(|pod| pod.asks.gang.as_ref()?.size);
        match size.or_else(|| self.cache.size_of_pod_group(name)) {
            Some(size @ ..=MAX_GANG) => Ok(size),
            Some(size) => Err(invalid!("its gang has {size} pods: use at most {MAX_GANG}")),
            None => Err(invalid!("its PodGroup {} does not exist: create it", quoted(name))),
        }
    }

    /// How many of its pods have taken their part. While none has a node, those that have succeeded are of an earlier run.
    fn started(&self, counts: impl Fn(&Pod) -> bool) -> usize {
        match self.placed.iter().filter(|pod| !pod.is_leaving && counts(pod)).count() {
            0 => 0,
            running => running + self.ended.iter().filter(|pod| pod.has_succeeded()).count(),
        }
    }

    /// Whether the API server has shown enough of its pods as bound.
    pub fn is_whole(&self) -> bool {
        self.size().is_ok_and(|size| self.started(|pod| pod.bound.is_some()) >= size)
    }

    /// Whether a launch has bound some of its pods, and never came to the last.
    pub fn was_cut_short(&self) -> bool {
        let mut lasts = self.placed.iter().filter_map(|pod| pod.last_of_gang.as_ref());
        lasts.any(|uid| self.cache.pod(uid).is_some_and(Pod::is_waiting))
    }

    /// The pods that are to be bound next, and together, the largest first. Once a gang is whole, any
    /// more join it one by one.
    pub fn next_to_start(&self) -> Result<Vec<&'a Pod>, Invalid> {
        let size = self.size()?;
        let started = self.started(|_| true);
        let Some(pods) = self.waiting.get(..size.saturating_sub(started).max(1)) else {
            let count = started + self.waiting.len();
            return Err(invalid!("waiting for its gang, which has {count} of its {size} pods"));
        };
        for pod in pods {
            check_supported(pod, self.cache).map_err(|why| match self.group {
                Group::Lone(_) => why,
                Group::Gang(_) => invalid!("pod {} of its gang: {why}", pod.id.name),
            })?;
        }
        let mut pods = pods.to_vec();
        largest_first(&mut pods);
        Ok(pods)
    }

    /// The job for the pods that are to be bound next. It has so far been laid out on `present_nodes`.
    pub fn waiting_spec(
        &self,
        present_nodes: Option<usize>,
        known: &mut KnownRequests<'a>,
        engine: &Engine,
    ) -> Result<JobSpec, Invalid> {
        let pods = self.next_to_start()?;
        let work_out = || {
            let choice = NodeChoice::for_pods(&pods, self.cache)?;
            let layout = Layout::choose(&pods, &choice.allowed, present_nodes, engine);
            let request = choice.restrict(layout.per_node.on_each_of(layout.nodes as u32));
            Ok(spec_of(pods[0], request.into()).request)
        };
        let request = match pods[..] {
            [only] => known.for_pod(only, self.cache, work_out),
            _ => work_out(),
        };
        Ok(spec_of(pods[0], request?))
    }

    /// Absent if none of its pods has a node.
    pub fn run(&self) -> Option<Run> {
        let mut by_node = BTreeMap::<&Name, Resources>::new();
        for pod in &self.placed {
            let sum = by_node.entry(pod.node()?).or_default();
            *sum = std::mem::take(sum).plus(&pod.resources);
        }
        Some(run_of(self.placed.first()?, by_node))
    }

    /// How its main job has ended, once none of its pods has a node. Any failure outweighs the successes.
    pub fn outcome(&self) -> Outcome {
        let telling = self.ended.iter().min_by_key(|pod| pod.has_succeeded());
        telling
            .and_then(|pod| pod.end.as_ref())
            .map_or(Outcome::Cancelled, |end| end.outcome.clone())
    }
}

pub fn run_of(largest: &Pod, by_node: BTreeMap<&Name, Resources>) -> Run {
    let per_node = by_node.values().fold(Resources::default(), Resources::max_each);
    let spec = spec_of(largest, per_node.on_each_of(by_node.len() as u32).into());
    let holding =
        |(node, resources): (&Name, _)| Holding { node: node.clone(), resources, gpu_type: None };
    Run { spec: spec.into(), holdings: by_node.into_iter().map(holding).collect() }
}

/// A gang goes by the annotations and the priority of its largest pod.
pub fn spec_of(largest: &Pod, request: Arc<Request>) -> JobSpec {
    let Pod { id, asks, .. } = largest;
    let mut spec = JobSpec {
        name: qualified(&id.namespace, asks.gang.as_ref().map_or(&id.name, |gang| &gang.name)),
        user: id.namespace.clone(),
        account: Some(id.namespace.clone()),
        request,
        limit: asks.active_deadline,
        priority: asks.priority.try_into().unwrap_or(0),
        options: JobOptions {
            // An evicted pod never comes back. Its owner makes another.
            no_requeue: true,
            // The engine has no priority below zero, so that only puts a pod behind its namespace's others.
            nice: (asks.priority < 0).then(|| asks.priority.saturating_neg()),
            ..JobOptions::default()
        },
        ..JobSpec::default()
    };
    asks.wishes.apply_to(&mut spec);
    spec
}

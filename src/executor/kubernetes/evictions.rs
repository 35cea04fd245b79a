//! Having pods evicted, within their disruption budgets.

use std::collections::BTreeMap;

use super::api::{Api, News};
use super::cache::Cache;
use super::calls::PodCalls;
use super::group::Group;
use super::pod::{Pod, PodRef};
use crate::model::{Millis, Time};

const RETRY_AFTER: Millis = Millis::secs(5);
const MAX_UNDER_WAY: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Preemption,
    TimeLimit,
    /// The rest of its gang could not be bound.
    BrokenGang,
}

struct Eviction {
    pods: Vec<PodRef>,
    cause: Cause,
    /// For the pods' events.
    why: String,
    stage: Stage,
}

impl Eviction {
    fn pods_left<'a>(&'a self, cache: &'a Cache) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter_map(|pod| cache.pod(&pod.uid)).filter(|pod| pod.node().is_some())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Due,
    /// Its calls are under way, or have all been granted.
    Sent,
    /// It is forgotten at this time. Whoever still wants it then asks again.
    RefusedUntil(Time),
}

pub struct EvictionResult {
    pub group: Group,
    pub has_taken_any: bool,
    /// Why a pod could not be evicted. Those after it were not tried.
    refusal: Option<String>,
}

#[derive(Default)]
pub struct Evictions {
    by_group: BTreeMap<Group, Eviction>,
    under_way: usize,
}

impl Evictions {
    /// Asks for the group's pods that have a node now. Does nothing if that has been asked already.
    pub fn ask(&mut self, group: &Group, cause: Cause, why: String, cache: &mut Cache) {
        self.by_group.entry(group.clone()).or_insert_with(|| {
            cache.touch(group.clone());
            let placed = cache.pods_of(group).filter(|pod| pod.node().is_some());
            let pods = placed.map(|pod| pod.id.clone()).collect();
            Eviction { pods, cause, why, stage: Stage::Due }
        });
    }

    /// Absent unless the group's pods are on their way out.
    pub fn cause(&self, group: &Group) -> Option<Cause> {
        let eviction = self.by_group.get(group)?;
        matches!(eviction.stage, Stage::Due | Stage::Sent).then_some(eviction.cause)
    }

    pub fn forget_those_over(&mut self, now: Time, cache: &mut Cache) {
        let is_over = |_: &Group, eviction: &mut Eviction| match eviction.stage {
            Stage::RefusedUntil(time) => time <= now,
            Stage::Due | Stage::Sent => eviction.pods_left(cache).next().is_none(),
        };
        let over: Vec<_> = self.by_group.extract_if(.., is_over).collect();
        over.into_iter().for_each(|(group, _)| cache.touch(group));
    }

    /// Makes the calls that are due.
    pub fn send(&mut self, cache: &Cache, api: &Api) {
        // While no pod can be bound, room is of no use to anyone.
        let room = if cache.is_current() { MAX_UNDER_WAY - self.under_way } else { 0 };
        let due = self.by_group.iter_mut().filter(|(_, eviction)| eviction.stage == Stage::Due);
        for (group, eviction) in due.take(room) {
            let staying = eviction.pods_left(cache).filter(|pod| !pod.is_leaving);
            let pods = staying.map(|pod| pod.id.clone()).collect();
            eviction.stage = Stage::Sent;
            self.under_way += 1;
            api.spawn(evict(api.client.clone(), group.clone(), pods, eviction.why.clone()));
        }
    }

    /// Returns the eviction's cause if it has been refused.
    pub fn note(&mut self, result: &EvictionResult, now: Time) -> Option<Cause> {
        self.under_way -= 1;
        let refusal = result.refusal.as_ref()?;
        tracing::info!("{refusal}");
        let eviction = self.by_group.get_mut(&result.group)?;
        eviction.stage = Stage::RefusedUntil(now + RETRY_AFTER);
        Some(eviction.cause)
    }
}

async fn evict(client: kube::Client, group: Group, pods: Vec<PodRef>, why: String) -> News {
    let mut result = EvictionResult { group, has_taken_any: false, refusal: None };
    for pod in &pods {
        if let Err(refusal) = (PodCalls { client: &client, pod }).evict(&why).await {
            result.refusal =
                Some(format!("pod {}/{} stays for now: {refusal}", pod.namespace, pod.name));
            break;
        }
        tracing::info!("pod {}/{} is evicted: {why}", pod.namespace, pod.name);
        result.has_taken_any = true;
    }
    News::Evicted(result)
}

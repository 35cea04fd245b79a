//! Telling each waiting pod why it waits, in its `PodScheduled` condition and in an event.
//!
//! Reasons take time to find, and a call to tell. So the waiting pods are gone through in rounds, a few at a time.

use std::collections::VecDeque;

use super::api::{Api, News};
use super::cache::Cache;
use super::calls::PodCalls;
use super::pod::{Pod, Uid};
use crate::model::{Millis, Time};

const PODS_AT_ONCE: usize = 64;
const REST_BETWEEN_STEPS: Millis = Millis(20);
const REST_BETWEEN_ROUNDS: Millis = Millis::secs(1);
const MAX_UNDER_WAY: usize = 4;

#[derive(Default)]
pub struct Notices {
    round: VecDeque<Uid>,
    /// Whether anything has happened since the last round began.
    is_stale: bool,
    rests_until: Time,
    under_way: usize,
}

impl Notices {
    pub fn note_change(&mut self, now: Time) {
        if !self.is_stale && self.round.is_empty() {
            self.rests_until = self.rests_until.max(now + REST_BETWEEN_STEPS);
        }
        self.is_stale = true;
    }

    pub fn note_delivery(&mut self) {
        self.under_way -= 1;
    }

    pub fn next_step(&self) -> Option<Time> {
        let has_work = self.is_stale || !self.round.is_empty();
        (has_work && self.under_way < MAX_UNDER_WAY).then_some(self.rests_until)
    }

    /// Goes through the next few pods, if it is time to.
    pub fn step(
        &mut self,
        now: Time,
        cache: &Cache,
        api: &Api,
        reason: impl Fn(&Pod) -> Option<String>,
    ) {
        if self.next_step().is_none_or(|due| now < due) {
            return;
        }
        if self.round.is_empty() {
            self.is_stale = false;
            // A pod that has heard nothing goes before those whose reason may only have changed.
            let (untold, told): (Vec<_>, Vec<_>) =
                cache.waiting().partition(|pod| pod.told.is_none());
            self.round = untold.iter().chain(&told).map(|pod| pod.id.uid.clone()).collect();
        }
        for _ in 0..PODS_AT_ONCE {
            let Some(uid) = self.round.pop_front() else { break };
            if let Some(pod) = cache.pod(&uid).filter(|pod| pod.is_waiting())
                && let Some(why) = reason(pod).filter(|why| pod.told.as_ref() != Some(why))
            {
                self.send(pod, why, api);
            }
            if self.under_way == MAX_UNDER_WAY {
                break;
            }
        }
        self.rests_until =
            now + if self.round.is_empty() { REST_BETWEEN_ROUNDS } else { REST_BETWEEN_STEPS };
    }

    fn send(&mut self, pod: &Pod, why: String, api: &Api) {
        let client = api.client.clone();
        let resource_version = pod.resource_version.clone();
        let pod = pod.id.clone();
        self.under_way += 1;
        api.spawn(async move {
            PodCalls { client: &client, pod: &pod }.say_why_it_waits(&resource_version, &why).await;
            News::Notified
        });
    }
}

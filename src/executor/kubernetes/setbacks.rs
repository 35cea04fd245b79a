//! The groups that the engine's plan did not work for, and for how long each is treated otherwise.

use std::collections::BTreeMap;

use super::group::Group;
use crate::model::{Millis, Time};

/// After a binding has failed, its pods wait for this long.
const PAUSE: Millis = Millis::secs(3);
/// A gang of which only some pods were bound has this long to become whole.
const TIME_TO_MEND: Millis = Millis::secs(10);

struct Pause {
    until: Time,
    why: String,
}

#[derive(Default)]
pub struct Setbacks {
    paused: BTreeMap<Group, Pause>,
    broken_since: BTreeMap<Group, Time>,
    spared_until: BTreeMap<Group, Time>,
}

impl Setbacks {
    pub fn pause(&mut self, group: &Group, why: String, now: Time) {
        self.paused.insert(group.clone(), Pause { until: now + PAUSE, why });
    }

    pub fn pause_of(&self, group: &Group) -> Option<&str> {
        self.paused.get(group).map(|pause| pause.why.as_str())
    }

    pub fn take_pauses_over(&mut self, now: Time) -> Vec<Group> {
        self.paused.extract_if(.., |_, pause| pause.until <= now).map(|(group, _)| group).collect()
    }

    pub fn note_broken(&mut self, gang: &Group, now: Time) {
        self.broken_since.entry(gang.clone()).or_insert(now);
    }

    /// Forgets the gangs that are no longer broken, and returns those whose time to mend is up.
    pub fn beyond_mending(&mut self, now: Time, is_broken: impl Fn(&Group) -> bool) -> Vec<Group> {
        self.broken_since.retain(|gang, _| is_broken(gang));
        let overdue = self.broken_since.iter().filter(|&(_, &since)| since + TIME_TO_MEND <= now);
        overdue.map(|(gang, _)| gang.clone()).collect()
    }

    pub fn spare(&mut self, group: &Group, until: Time) {
        self.spared_until.insert(group.clone(), until);
    }

    pub fn take_reprieves_over(&mut self, now: Time) -> Vec<Group> {
        self.spared_until.extract_if(.., |_, until| *until <= now).map(|(group, _)| group).collect()
    }
}

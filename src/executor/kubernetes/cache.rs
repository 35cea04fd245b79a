//! What we know of the API server's objects, and which of them have changed.

use std::collections::{BTreeMap, BTreeSet};

use super::group::Group;
use super::node::Node;
use super::pod::{Binding, Pod, Uid};
use super::watch::{Table, Update};
use crate::model::Name;

#[derive(Default)]
pub struct Cache {
    pods: Table<Box<Pod>>,
    nodes: Table<Box<Node>>,
    claims: Table<Name>,
    free_volumes: Table<()>,
    gang_sizes: Table<usize>,

    by_group: BTreeMap<Group, BTreeSet<Uid>>,
    by_node: BTreeMap<Name, BTreeSet<Uid>>,
    waiting: BTreeSet<Uid>,
    waiting_by_gang: BTreeMap<Group, BTreeSet<Uid>>,
    /// These two are of pods that have a node.
    with_ports: BTreeSet<Uid>,
    with_anti_affinity: BTreeSet<Uid>,

    changes: Changes,
    /// A pod has come to a node or left it, so a waiting gang may do better in another layout.
    has_room_changed: bool,
}

#[derive(Default)]
pub struct Changes {
    pub nodes: BTreeSet<Name>,
    pub groups: BTreeSet<Group>,
    /// Something has changed that may open or close nodes to any waiting pod.
    affects_all_waiting: bool,
}

fn set_member(set: &mut BTreeSet<Uid>, uid: &Uid, is_member: bool) {
    if is_member {
        set.insert(uid.clone())
    } else {
        set.remove(uid)
    };
}

fn set_member_at<K: Ord + Clone>(
    sets: &mut BTreeMap<K, BTreeSet<Uid>>,
    key: &K,
    uid: &Uid,
    is_member: bool,
) {
    let set = sets.entry(key.clone()).or_default();
    set_member(set, uid, is_member);
    if set.is_empty() {
        sets.remove(key);
    }
}

impl Cache {
    pub fn update_pods(&mut self, update: Update<Box<Pod>>) {
        for (uid, mut pod) in self.pods.changes(update) {
            let old = self.take_pod(&uid);
            if let Some(pod) = pod.as_mut().filter(|pod| pod.bound.is_none()) {
                pod.binding = old.as_ref().and_then(|old| old.binding.clone());
            }
            if let Some(either) = old.as_ref().or(pod.as_ref())
                && old.as_ref().and_then(|old| old.node())
                    != pod.as_ref().and_then(|pod| pod.node())
            {
                self.note_move_of(either);
            }
            pod.into_iter().for_each(|pod| self.put_pod(pod));
        }
    }

    pub fn update_nodes(&mut self, update: Update<Box<Node>>) {
        let changed = self.nodes.apply(update);
        self.changes.affects_all_waiting |= !changed.is_empty();
        self.changes.nodes.extend(changed);
    }

    pub fn update_claims(&mut self, update: Update<Name>) {
        self.changes.affects_all_waiting |= !self.claims.apply(update).is_empty();
    }

    pub fn update_free_volumes(&mut self, update: Update<()>) {
        self.changes.affects_all_waiting |= !self.free_volumes.apply(update).is_empty();
    }

    pub fn update_gang_sizes(&mut self, update: Update<usize>) {
        self.changes.groups.extend(self.gang_sizes.apply(update).into_iter().map(Group::Gang));
    }

    /// Does nothing to a pod that is bound or has gone.
    pub fn set_binding(&mut self, uid: &Uid, binding: Option<Binding>) {
        let Some(mut pod) = self.take_pod(uid) else { return };
        if pod.bound.is_none() {
            pod.binding = binding;
            self.note_move_of(&pod);
        }
        self.put_pod(pod);
    }

    fn note_move_of(&mut self, pod: &Pod) {
        self.has_room_changed = true;
        self.changes.affects_all_waiting |= !pod.ports.is_empty() || !pod.anti_affinity.is_empty();
    }

    fn take_pod(&mut self, uid: &Uid) -> Option<Box<Pod>> {
        let pod = self.pods.items.remove(uid)?;
        self.index(&pod, false);
        Some(pod)
    }

    fn put_pod(&mut self, pod: Box<Pod>) {
        self.index(&pod, true);
        self.pods.items.insert(pod.id.uid.clone(), pod);
    }

    fn index(&mut self, pod: &Pod, is_present: bool) {
        let uid = &pod.id.uid;
        let group = Group::of(pod);
        set_member_at(&mut self.by_group, &group, uid, is_present);
        set_member(&mut self.waiting, uid, is_present && pod.is_waiting());
        if pod.asks.gang.is_some() && pod.is_waiting() {
            set_member_at(&mut self.waiting_by_gang, &group, uid, is_present);
        }
        if let Some(node) = pod.node() {
            set_member_at(&mut self.by_node, node, uid, is_present);
            set_member(&mut self.with_ports, uid, is_present && !pod.ports.is_empty());
            let repels = is_present && !pod.anti_affinity.is_empty();
            set_member(&mut self.with_anti_affinity, uid, repels);
        }
        self.changes.groups.insert(group);
    }

    /// Has the group looked at again, though none of its pods has changed.
    pub fn touch(&mut self, group: Group) {
        self.changes.groups.insert(group);
    }

    /// Returns whether the room on any node has changed since this was last called. If not, it does nothing.
    pub fn touch_waiting_gangs(&mut self) -> bool {
        let has_room_changed = std::mem::take(&mut self.has_room_changed);
        if has_room_changed {
            self.changes.groups.extend(self.waiting_by_gang.keys().cloned());
        }
        has_room_changed
    }

    pub fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        if changes.affects_all_waiting {
            changes.groups.extend(self.waiting().map(Group::of));
        }
        changes
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.groups.is_empty()
    }

    /// Whether every watch is working.
    pub fn is_current(&self) -> bool {
        self.pods.is_current
            && self.nodes.is_current
            && self.claims.is_current
            && self.free_volumes.is_current
            && self.gang_sizes.is_current
    }

    /// Why a watch is not working.
    pub fn failure(&self) -> Option<&str> {
        let failures = [
            &self.pods.failure,
            &self.nodes.failure,
            &self.claims.failure,
            &self.free_volumes.failure,
            &self.gang_sizes.failure,
        ];
        failures.into_iter().find_map(Option::as_deref)
    }

    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        self.pods.items.get(uid).map(Box::as_ref)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.items.values().map(Box::as_ref)
    }

    fn each<'a>(&'a self, uids: Option<&'a BTreeSet<Uid>>) -> impl Iterator<Item = &'a Pod> {
        uids.into_iter().flatten().filter_map(|uid| self.pod(uid))
    }

    pub fn pods_of<'a>(&'a self, group: &Group) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.each(self.by_group.get(group))
    }

    pub fn pods_on<'a>(&'a self, node: &Name) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.each(self.by_node.get(node))
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Pod> {
        self.each(Some(&self.waiting))
    }

    pub fn holders_of_ports(&self) -> impl Iterator<Item = &Pod> {
        self.each(Some(&self.with_ports))
    }

    pub fn holders_of_anti_affinity(&self) -> impl Iterator<Item = &Pod> {
        self.each(Some(&self.with_anti_affinity))
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.items.get(name).map(Box::as_ref)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.items.values().map(Box::as_ref)
    }

    /// Absent unless the claim is bound.
    pub fn volume_of(&self, claim: &Name) -> Option<&Name> {
        self.claims.items.get(claim)
    }

    pub fn is_reached_from_any_node(&self, volume: &Name) -> bool {
        self.free_volumes.items.contains_key(volume)
    }

    pub fn size_of_pod_group(&self, name: &Name) -> Option<usize> {
        self.gang_sizes.items.get(name).copied()
    }
}

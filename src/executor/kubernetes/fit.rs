//! Where pods may go. A binding checks nothing, so all of that is done here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::api::qualified;
use super::cache::Cache;
use super::node::Node;
use super::pod::Pod;
use crate::executor::mirror::{Availability, Resources};
use crate::model::{Invalid, Name, Request, invalid, quoted};

/// All that keeps one pod off nodes, other than a lack of room.
struct Objections<'a> {
    pod: &'a Pod,
    /// The nodes on which one of its ports is taken.
    port_taken: BTreeSet<&'a Name>,
    /// The nodes that have one of these labels, with that value.
    repelled_from: BTreeSet<(&'a String, &'a String)>,
}

/// Whether the API server has the pod on its node, or may have by now.
fn is_really_placed(pod: &Pod) -> bool {
    pod.binding.as_ref().is_none_or(|binding| binding.is_sent)
}

impl<'a> Objections<'a> {
    /// Only the other pods that `counts` are in its way.
    fn of(pod: &'a Pod, cache: &'a Cache, counts: fn(&Pod) -> bool) -> Self {
        let mut port_taken = BTreeSet::new();
        for port in &pod.ports {
            let has_it = |other: &&Pod| other.ports.iter().any(|theirs| theirs.clashes_with(port));
            let holders = cache.holders_of_ports().filter(|other| counts(other)).filter(has_it);
            port_taken.extend(holders.filter_map(Pod::node));
        }
        let mut repelled_from = BTreeSet::new();
        for other in cache.holders_of_anti_affinity().filter(|other| counts(other)) {
            let terms = other.anti_affinity.iter().filter(|term| term.repels(pod));
            repelled_from.extend(terms.filter_map(|term| {
                cache.node(other.node()?)?.labels.get_key_value(&term.topology_key)
            }));
        }
        Self { pod, port_taken, repelled_from }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.pod.asks.rules == other.pod.asks.rules
            && self.port_taken == other.port_taken
            && self.repelled_from == other.repelled_from
    }

    fn to(&self, node: &Node) -> Option<&'static str> {
        let is_in = |&(label, value): &(&String, &String)| node.labels.get(label) == Some(value);
        if self.port_taken.contains(&node.name) {
            Some("a host port that is taken")
        } else if self.repelled_from.iter().any(is_in) {
            Some("another pod's podAntiAffinity")
        } else {
            self.pod.asks.rules.objection_to(node)
        }
    }
}

/// The cluster's nodes, divided by whether all of some pods may use them.
#[derive(Default)]
pub struct NodeChoice<'a> {
    pub allowed: Vec<&'a Node>,
    ruled_out: Vec<&'a Node>,
}

impl<'a> NodeChoice<'a> {
    /// Fails if no node is left.
    pub fn for_pods(pods: &[&'a Pod], cache: &'a Cache) -> Result<Self, Invalid> {
        let each = pods.iter().map(|pod| Objections::of(pod, cache, |_| true));
        let each = each.dedup_by(Objections::is_same_as).collect_vec();
        let mut choice = Self::default();
        let mut counts = BTreeMap::<_, usize>::new();
        for node in cache.nodes() {
            match each.iter().find_map(|objections| objections.to(node)) {
                Some(objection) => {
                    *counts.entry(objection).or_default() += 1;
                    choice.ruled_out.push(node);
                }
                None => choice.allowed.push(node),
            }
        }
        if choice.allowed.is_empty() && !counts.is_empty() {
            let parts = counts.iter().map(|(objection, count)| format!("{count} by {objection}"));
            let whom = if pods.len() > 1 { " for a pod of its gang" } else { "" };
            return Err(invalid!("every node is ruled out{whom}: {}", parts.format(", ")));
        }
        Ok(choice)
    }

    /// It lists the allowed nodes or the others, whichever are fewer.
    pub fn restrict(&self, request: Request) -> Request {
        let names = |nodes: &[&Node]| nodes.iter().map(|node| node.name.clone()).collect();
        if self.ruled_out.len() <= self.allowed.len() {
            Request { excluded_nodes: names(&self.ruled_out), ..request }
        } else {
            Request { only_nodes: names(&self.allowed), ..request }
        }
    }
}

/// A request takes a look at every node, and a long queue has few kinds of pod, so pods that are alike share one.
#[derive(Default)]
pub struct KnownRequests<'a>(Vec<(Objections<'a>, Result<Arc<Request>, Invalid>)>);

impl<'a> KnownRequests<'a> {
    /// They are searched one by one.
    const MAX_KINDS: usize = 256;

    pub fn for_pod(
        &mut self,
        pod: &'a Pod,
        cache: &'a Cache,
        work_out: impl FnOnce() -> Result<Arc<Request>, Invalid>,
    ) -> Result<Arc<Request>, Invalid> {
        let own = Objections::of(pod, cache, |_| true);
        let is_alike = |other: &Objections| {
            other.pod.resources == pod.resources
                && other.pod.asks.wishes == pod.asks.wishes
                && other.is_same_as(&own)
        };
        if let Some((_, request)) = self.0.iter().find(|(other, _)| is_alike(other)) {
            return request.clone();
        }
        let request = work_out();
        if self.0.len() < Self::MAX_KINDS {
            self.0.push((own, request.clone()));
        }
        request
    }
}

/// Fails if the pod cannot be scheduled by us, on whatever node.
pub fn check_supported(pod: &Pod, cache: &Cache) -> Result<(), Invalid> {
    if let Some(fault) = &pod.asks.fault {
        return Err(fault.clone());
    }
    for claim in &pod.asks.claims {
        let why = match cache.volume_of(&qualified(&pod.id.namespace, claim)) {
            Some(volume) if cache.is_reached_from_any_node(volume) => continue,
            Some(_) => {
                "is tied to certain nodes, which ttcc does not support: use another scheduler"
            }
            None => "is not bound, and ttcc binds no volumes: have it bound first",
        };
        return Err(invalid!("its persistentVolumeClaim {} {why}", quoted(claim)));
    }
    Ok(())
}

/// The last check before a binding is sent. It goes by the API server's objects alone, since another
/// scheduler may have used the node after the engine chose it.
pub fn still_fits(pod: &Pod, node: &Node, cache: &Cache) -> bool {
    let others = cache.pods_on(&node.name).filter(|other| is_really_placed(other));
    let used = others.fold(Resources::default(), |sum, other| sum.plus(&other.resources));
    node.availability == Availability::Up
        && node.allocatable.has_room_for(&pod.resources, &used)
        && Objections::of(pod, cache, is_really_placed).to(node).is_none()
        && check_supported(pod, cache).is_ok()
}

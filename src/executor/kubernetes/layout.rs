//! How a gang's pods are divided among nodes.
//!
//! The engine gives a job the same on each of a fixed number of nodes, whereas a gang's pods may share
//! nodes in any way. So the pods are dealt out to some number of nodes like cards, the largest first, and the job asks on
//! each node for what the largest hand needs.

use itertools::Itertools;

use super::node::Node;
use super::pod::Pod;
use crate::engine::Engine;
use crate::executor::mirror::Resources;

pub struct Layout {
    pub nodes: usize,
    pub per_node: Resources,
}

/// Which of so many nodes the pod at `position` is dealt to.
pub fn node_for(position: usize, nodes: usize) -> usize {
    position % nodes
}

impl Layout {
    fn over(nodes: usize, pods: &[&Pod]) -> Self {
        let mut hands = vec![Resources::default(); nodes];
        for (position, pod) in pods.iter().enumerate() {
            let hand = &mut hands[node_for(position, nodes)];
            *hand = std::mem::take(hand).plus(&pod.resources);
        }
        Self { nodes, per_node: hands.iter().fold(Resources::default(), Resources::max_each) }
    }

    /// One that fits what is free now, or else one that fits the idle cluster. It keeps to `present_nodes`
    /// if that does as well, since a job that changes its request loses the time that it has waited.
    pub fn choose(
        pods: &[&Pod],
        allowed: &[&Node],
        present_nodes: Option<usize>,
        engine: &Engine,
    ) -> Self {
        let count = pods.len();
        if count == 1 || pods.iter().any(|pod| !pod.ports.is_empty()) {
            return Self::over(count, pods);
        }
        let unused_places = |nodes: usize| nodes * count.div_ceil(nodes) - count;
        let layouts = (1..=count)
            .map(|most_in_hand| count.div_ceil(most_in_hand))
            .dedup()
            .sorted_by_key(|&nodes| (Some(nodes) != present_nodes, unused_places(nodes), nodes))
            .map(|nodes| Self::over(nodes, pods))
            .collect_vec();

        let known = allowed.iter().filter_map(|node| engine.cluster().find(&node.name));
        let open = known.filter(|&node| engine.nodes().takes_work(node));
        let free = open.map(|node| Resources::free_on(node, engine)).collect_vec();
        let fits_now = |layout: &&Self| layout.fits(free.iter());
        let fits_idle = |layout: &&Self| layout.fits(allowed.iter().map(|node| &node.allocatable));
        let best = layouts.iter().find(fits_now).or_else(|| layouts.iter().find(fits_idle));
        Self::over(best.map_or(count, |layout| layout.nodes), pods)
    }

    fn fits<'a>(&self, rooms: impl Iterator<Item = &'a Resources>) -> bool {
        let nothing = Resources::default();
        rooms
            .filter(|room| room.has_room_for(&self.per_node, &nothing))
            .nth(self.nodes - 1)
            .is_some()
    }
}

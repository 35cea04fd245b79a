//! Which of a node's cards to give a job.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::candidate::{NodeCandidate, SharedCard};
use crate::model::{Gpus, Rank, Satisfaction};
use crate::sched::state::{CardSet, WHOLE_CARD};

/// The most ways of splitting a job's GPUs over a node's types that are tried.
const MAX_SPLITS: usize = 64;

/// How many cards to take from one of the node's groups.
#[derive(Clone, Copy)]
struct Portion {
    group: usize,
    rank: Rank,
    count: usize,
}

/// A portion for each group that the job may use, best first.
type Split = SmallVec<[Portion; 3]>;

type Cards = SmallVec<[u16; 16]>;

/// Offers each distinct choice of cards, best first, until `take` accepts one. Returns whether it
/// did. Without `every_split`, a job that mixes types is offered only its best mix.
pub fn offer_cards(
    node: &NodeCandidate,
    every_split: bool,
    mut take: impl FnMut(&[u16]) -> bool,
) -> bool {
    let request = &node.shape.request;
    if request.gpus == Gpus::ZERO {
        return take(&[]);
    }
    if request.gpus.is_share() {
        return distinct_cards_for_share(node).iter().any(|choice| take(&[choice.card]));
    }
    let count = request.gpus.cards() as usize;
    let mut take_split = |split: &[Portion]| take(&cards_of(node, split));
    if !request.mix_gpus {
        let mut large_enough = node.groups().filter(|&(group, _)| node.idle_in(group) >= count);
        return large_enough.any(|(group, rank)| take_split(&[Portion { group, rank, count }]));
    }
    let best = best_split(node, count);
    if take_split(&best) {
        return true;
    }
    every_split && best.len() > 1 && other_splits(node, best).iter().any(|split| take_split(split))
}

fn distinct_cards_for_share(node: &NodeCandidate) -> SmallVec<[SharedCard; 8]> {
    let mut cards: SmallVec<_> = node.cards_for_share().collect();
    cards.sort_unstable();
    // Idle cards of one type are interchangeable.
    let is_idle = |choice: &SharedCard| choice.free_thousandths == WHOLE_CARD;
    let group = |choice: &SharedCard| node.class.group_of[usize::from(choice.card)];
    cards.dedup_by(|later, earlier| {
        is_idle(earlier) && is_idle(later) && group(earlier) == group(later)
    });
    cards
}

/// Takes all that it can from each group before it goes on to a worse one.
fn best_split(node: &NodeCandidate, count: usize) -> Split {
    let mut split: Split =
        node.groups().map(|(group, rank)| Portion { group, rank, count: 0 }).collect();
    fill(node, &mut split, count);
    split
}

fn fill(node: &NodeCandidate, portions: &mut [Portion], mut left: usize) {
    for portion in portions {
        portion.count = left.min(node.idle_in(portion.group));
        left -= portion.count;
    }
}

/// The other ways to take as many cards as `best` does, best first.
fn other_splits(node: &NodeCandidate, best: Split) -> Vec<Split> {
    let first = next_split(node, &best);
    let mut splits: Vec<_> =
        std::iter::successors(first, |split| next_split(node, split)).take(MAX_SPLITS).collect();
    splits.sort_by_cached_key(|split| {
        let ranks =
            split.iter().flat_map(|portion| std::iter::repeat_n(portion.rank, portion.count));
        Reverse(Satisfaction::of(ranks))
    });
    splits
}

/// Counts down by one: the last group that can passes a card on, and the groups after it refill.
fn next_split(node: &NodeCandidate, split: &Split) -> Option<Split> {
    let mut taken_later = 0;
    let mut idle_later = 0;
    for (index, portion) in split.iter().enumerate().rev() {
        if portion.count > 0 && idle_later > taken_later {
            let mut next = split.clone();
            next[index].count -= 1;
            fill(node, &mut next[index + 1..], taken_later + 1);
            return Some(next);
        }
        taken_later += portion.count;
        idle_later += node.idle_in(portion.group);
    }
    None
}

/// Idle cards for each portion, in order.
fn cards_of(node: &NodeCandidate, split: &[Portion]) -> Cards {
    let idle = &node.free.idle_set;
    let mut cards = Cards::new();
    for portion in split {
        let group = &node.class.groups[portion.group];
        if group.linked.is_empty() {
            cards.extend(idle.common(&group.set).take(portion.count));
        } else {
            cards.extend(linked_cards(&group.linked, idle, portion.count));
        }
    }
    cards.sort_unstable();
    cards
}

/// Takes `count` idle cards from as few link groups as it can. The last of them is the one with the
/// fewest to spare, so that whole groups stay whole.
fn linked_cards(link_groups: &[CardSet], idle: &CardSet, count: usize) -> Cards {
    let mut left: Vec<Cards> =
        link_groups.iter().map(|group| idle.common(group).collect()).collect();
    let mut cards = Cards::new();
    while cards.len() < count {
        let wanted = count - cards.len();
        let size = |&group: &usize| left[group].len();
        let tightest = (0..left.len()).filter(|group| size(group) >= wanted).min_by_key(size);
        let largest = || (0..left.len()).min_by_key(|group| Reverse(size(group)));
        let Some(chosen) = tightest.or_else(largest) else { break };
        cards.extend(left.remove(chosen).into_iter().take(wanted));
    }
    cards
}

#[test]
fn linked_cards_go_together_and_a_single_card_breaks_no_pair_that_it_need_not() {
    let set = |cards: &[usize]| {
        let mut set = CardSet::none_of(6);
        cards.iter().for_each(|&card| set.set(card, true));
        set
    };
    let pairs = [set(&[0, 1]), set(&[2, 3]), set(&[4, 5])];
    let chosen = |idle: &[usize], count| linked_cards(&pairs, &set(idle), count).to_vec();
    assert_eq!(chosen(&[1, 2, 3, 4, 5], 2), [2, 3]);
    assert_eq!(chosen(&[0, 1, 2, 3, 5], 1), [5]);
    assert_eq!(chosen(&[0, 1, 2, 3, 5], 3), [0, 1, 5]);
    assert_eq!(chosen(&[0, 2, 4], 3), [0, 2, 4]);
}

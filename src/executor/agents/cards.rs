//! The cards that must not be leased: those that are missing, faulty, or in use outside ttcc.

use super::Agents;
use crate::engine::{Engine, Observation};
use crate::executor::WithheldCard;
use crate::model::{Gpu, GpuSettings, Memory, NodeId, printable};
use crate::rpc::proto::{self, CardRole, Hello};
use crate::rpc::short;

/// How many of a card's processes its reason names.
const MAX_NAMED: usize = 3;

impl Agents {
    /// Compares the node's cards with what its agent last said, and tells the engine which to withhold.
    pub(super) fn review_cards(&mut self, node: NodeId, engine: &mut Engine) {
        let Some(agent) = self.attached.get(&node) else { return };
        let settings = &engine.settings().gpus;
        let withheld: Vec<_> = (0..)
            .zip(&engine.cluster().node(node).spec.gpus)
            .filter_map(|(index, card)| why_withheld(index, card, &agent.hello, settings))
            .collect();
        let before = self.withheld.remove(&node).unwrap_or_default();
        log_changes(engine.cluster().name(node), &before, &withheld);
        let cards = withheld.iter().map(|card| card.index).collect();
        engine.observe(Observation::CardsWithheld { node, cards });
        if !withheld.is_empty() {
            self.withheld.insert(node, withheld);
        }
        if engine.nodes().is_changing(node) {
            self.changing.insert(node);
        }
    }

    /// The engine withholds only what is free, and forgets it when a node changes. So before each pass,
    /// this looks again at the nodes that have changed, and at the cards that a job has left.
    pub(super) fn keep_cards_withheld(&mut self, engine: &mut Engine) {
        let has_come_free = |node: NodeId, card: &WithheldCard| {
            engine.planned().free().node(node).cards.get(usize::from(card.index)) > Some(&0)
        };
        let mut due: Vec<_> =
            self.changing.extract_if(.., |&node| !engine.nodes().is_changing(node)).collect();
        for (&node, cards) in &self.withheld {
            if cards.iter().any(|card| has_come_free(node, card)) {
                due.push(node);
            }
        }
        for node in due {
            self.review_cards(node, engine);
        }
    }
}

fn why_withheld(
    index: u16,
    card: &Gpu,
    hello: &Hello,
    settings: &GpuSettings,
) -> Option<WithheldCard> {
    let inventory = hello.inventory.as_ref()?;
    let unusable =
        |reason: String| WithheldCard { index, reason: short(reason), is_foreign: false };
    let Some(uuid) = &card.uuid else {
        // A machine with no GPUs at all may pretend to have the declared ones.
        let has_gpus = inventory.gpu_fault.is_some()
            || inventory
                .gpus
                .iter()
                .any(|found| found.uuid.is_some() && found.role() != CardRole::Display);
        return has_gpus.then(|| unusable("is declared, and was not found".into()));
    };
    let Some(found) = inventory.gpus.iter().find(|found| found.uuid == card.uuid) else {
        return Some(unusable("is missing".into()));
    };
    if let Some(fault) = &found.fault {
        return Some(unusable(fault.clone()));
    }
    if !hello.busy_cards.contains(uuid) {
        return None;
    }
    let processes = hello.foreign_processes.iter().filter(|process| process.card == *uuid);
    let reason = foreign_use(processes.collect(), settings)?;
    Some(WithheldCard { index, reason: short(reason), is_foreign: true })
}

/// Absent if the processes on a busy card are too small to count, or are to be ignored.
fn foreign_use(
    mut processes: Vec<&proto::ForeignProcess>,
    settings: &GpuSettings,
) -> Option<String> {
    const IN_USE: &str = "is in use outside ttcc";
    // An agent of an earlier release does not say which they are.
    if processes.is_empty() {
        return Some(IN_USE.into());
    }
    processes.retain(|process| settings.ignore_processes.iter().all(|name| **name != process.name));
    let size = |process: &&proto::ForeignProcess| process.memory_mib.map_or(Memory::MAX, Memory);
    if processes.is_empty() || processes.iter().map(size).sum::<Memory>() < settings.foreign_memory
    {
        return None;
    }
    let describe = |process: &&proto::ForeignProcess| match process.name.as_str() {
        "" => format!("pid {}", process.pid),
        name => format!("pid {} ({name})", process.pid),
    };
    let named: Vec<_> = processes.iter().take(MAX_NAMED).map(describe).collect();
    Some(format!("{IN_USE}, by {}", named.join(", ")))
}

/// Logs the cards that have failed, and those that have recovered.
fn log_changes(node: &str, before: &[WithheldCard], after: &[WithheldCard]) {
    for card in after.iter().filter(|card| !card.is_foreign && !before.contains(card)) {
        tracing::warn!(
            "GPU {} of node {node} is withheld: it {}",
            card.index,
            printable(&card.reason)
        );
    }
    for card in before.iter().filter(|card| !card.is_foreign) {
        if after.iter().all(|other| other.index != card.index) {
            tracing::info!("GPU {} of node {node} is back in service", card.index);
        }
    }
}

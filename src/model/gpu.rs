//! A node's cards: those that its agent finds, those that the cluster file declares, and how the two
//! are matched.

use super::{Label, Memory};

/// One card, or one MIG instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    pub kind: Label,
    /// Absent for a card that is declared and has never been detected.
    pub uuid: Option<String>,
    pub memory: Option<Memory>,
    /// The cards of one node that have the same number here reach each other fastest.
    pub link_group: Option<u16>,
}

impl Gpu {
    /// A card of which only the type is known.
    pub fn of_type(kind: Label) -> Self {
        Self { kind, uuid: None, memory: None, link_group: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GpuRole {
    Compute,
    /// It is leased under its own type or not at all, so that it never passes for a whole card.
    MigInstance,
    /// A display adapter or integrated graphics. It is leased only if its own type is declared.
    Display,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DetectedGpu {
    pub gpu: Gpu,
    pub role: GpuRole,
}

/// The cards that an agent finds, in the order of the bus.
#[derive(Debug, Clone, Default)]
pub struct DetectedGpus {
    pub cards: Vec<DetectedGpu>,
    /// Whether there may be more, which the driver cannot show just now.
    pub is_partial: bool,
}

impl DetectedGpus {
    pub fn has(&self, uuid: &Option<String>) -> bool {
        self.cards.iter().any(|card| card.gpu.uuid == *uuid)
    }

    /// The cards that the node is to have. `declared` has the type of each, and `known` are those that
    /// it has had so far. A card that goes missing keeps its place, so that the others stay at work.
    pub fn resolve(&self, declared: Option<&[Label]>, known: &[Gpu]) -> Vec<Gpu> {
        let missing: Vec<_> =
            known.iter().filter(|card| card.uuid.is_some() && !self.has(&card.uuid)).collect();
        let cards = match declared {
            Some(types) => self.as_declared(types, known, missing),
            None => {
                let for_jobs = self.cards.iter().filter(|card| card.role != GpuRole::Display);
                let awaited = missing.into_iter().filter(|_| self.is_partial);
                for_jobs.map(|card| &card.gpu).chain(awaited).cloned().collect()
            }
        };
        in_known_places(cards, known)
    }

    /// One card for each of the declared `types`.
    fn as_declared(&self, types: &[Label], known: &[Gpu], missing: Vec<&Gpu>) -> Vec<Gpu> {
        let mut unclaimed = types.to_vec();
        let mut names: Vec<_> =
            self.cards.iter().map(|card| claim(&mut unclaimed, &card.gpu.kind)).collect();

        // A declared type that no card has is the site's own name for cards, which take it in order.
        let is_nickname = |kind: &Label| self.cards.iter().all(|card| card.gpu.kind != *kind);
        let may_be_renamed = |index: &usize| self.cards[*index].role == GpuRole::Compute;
        let renamable: Vec<_> = (0..names.len()).filter(may_be_renamed).collect();
        // While a card is missing, those after it must not move up and take its name.
        for &index in renamable.iter().filter(|_| !missing.is_empty()) {
            let before = known.iter().find(|card| card.uuid == self.cards[index].gpu.uuid);
            if names[index].is_none()
                && let Some(before) = before.filter(|card| is_nickname(&card.kind))
            {
                names[index] = claim(&mut unclaimed, &before.kind);
            }
        }
        for index in renamable {
            if names[index].is_none() {
                names[index] =
                    unclaimed.iter().position(is_nickname).map(|at| unclaimed.remove(at));
            }
        }

        let named = |(card, name): (&DetectedGpu, Option<Label>)| {
            Some(Gpu { kind: name?, ..card.gpu.clone() })
        };
        let mut cards: Vec<_> = self.cards.iter().zip(names).filter_map(named).collect();
        for card in missing {
            if claim(&mut unclaimed, &card.kind).is_some() {
                cards.push(card.clone());
            }
        }
        // A card that was never seen is taken to be like its fellows, so that a job for all of them waits.
        for kind in unclaimed {
            let fellow = cards.iter().find(|card| card.kind == kind);
            cards.push(Gpu { memory: fellow.and_then(|card| card.memory), ..Gpu::of_type(kind) });
        }
        cards
    }
}

fn claim(unclaimed: &mut Vec<Label>, kind: &Label) -> Option<Label> {
    let position = unclaimed.iter().position(|declared| declared == kind)?;
    Some(unclaimed.remove(position))
}

/// Puts each card that is `known` at its old index, since leases name cards by index.
fn in_known_places(mut cards: Vec<Gpu>, known: &[Gpu]) -> Vec<Gpu> {
    if cards.len() != known.len() {
        return cards;
    }
    let mut take_same = |old: &Gpu| {
        let position =
            cards.iter().position(|card| card.uuid.is_some() && card.uuid == old.uuid)?;
        Some(cards.remove(position))
    };
    let places: Vec<_> = known.iter().map(&mut take_same).collect();
    let mut others = cards.into_iter();
    places.into_iter().filter_map(|card| card.or_else(|| others.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads cards such as `a100:A`. One with no UUID is only a type.
    fn cards(text: &str) -> Vec<Gpu> {
        let card = |word: &str| {
            let (kind, uuid) = word.split_once(':').unwrap_or((word, ""));
            let uuid = (!uuid.is_empty()).then(|| uuid.into());
            Gpu { uuid, ..Gpu::of_type(kind.parse().unwrap()) }
        };
        text.split_whitespace().map(card).collect()
    }

    fn detected(text: &str) -> DetectedGpus {
        let card = |gpu: Gpu| {
            let role = match &*gpu.kind {
                "display" => GpuRole::Display,
                "mig" => GpuRole::MigInstance,
                _ => GpuRole::Compute,
            };
            DetectedGpu { gpu, role }
        };
        DetectedGpus { cards: cards(text).into_iter().map(card).collect(), is_partial: false }
    }

    #[test]
    fn declared_types_are_matched_over_all_the_detected_cards() {
        // Each case has what is declared, detected and known, and then the result.
        let cases = [
            ["a100 edge spare", "t4:A a100:B", "", "edge:A a100:B spare"],
            ["a100 a100", "a100:A display:B a100:C", "", "a100:A a100:C"],
            ["a100 a100", "a100:A t4:B", "", "a100:A a100"],
            ["gpu gpu", "display:A mig:B t4:C", "", "gpu:C gpu"],
            ["display mig", "display:A mig:B t4:C", "", "display:A mig:B"],
            ["a100 a100", "a100:A display:B a100:C", "a100:A a100:B", "a100:A a100:C"],
            ["big small", "t4:B", "big:A small:B", "big:A small:B"],
            ["small big", "t4:A t4:B", "big:A small:B", "small:A big:B"],
            ["t4 t4", "t4:A t4:B", "t4:B t4", "t4:B t4:A"],
            ["t4 t4", "t4:C t4:B", "t4:A t4:B", "t4:C t4:B"],
        ];
        for [declared, found, known, expected] in cases {
            let types: Vec<_> = cards(declared).into_iter().map(|card| card.kind).collect();
            let resolved = detected(found).resolve(Some(&types), &cards(known));
            assert_eq!(resolved, cards(expected), "{declared} over {found}");
        }
    }

    #[test]
    fn an_undeclared_node_keeps_a_missing_card_only_while_its_driver_is_at_fault() {
        let known = cards("t4:A t4:B");
        let mut found = detected("t4:B display:C");
        assert_eq!(found.resolve(None, &known), cards("t4:B"));
        found.is_partial = true;
        assert_eq!(found.resolve(None, &known), known);
    }
}

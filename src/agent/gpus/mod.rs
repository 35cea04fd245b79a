//! This machine's GPUs: what they are, whether they are well, and what runs on them.

mod amd;
mod meter;
pub mod nvidia;
mod watch;

use std::path::Path;

use crate::model::{GpuRole, Label, Memory};
pub use meter::GpuMeter;
use nvidia::Nvidia;
pub use watch::GpuWatch;

/// A card this small, beside one of [`LARGE_CARD`], is there to drive a screen.
const SMALL_CARD: Memory = Memory(4 << 10);
const LARGE_CARD: Memory = Memory(16 << 10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

/// A whole card, or one MIG instance or partition of one.
#[derive(Debug, Clone, PartialEq)]
pub struct Card {
    pub vendor: Vendor,
    pub kind: Label,
    pub uuid: String,
    pub role: GpuRole,
    pub memory: Option<Memory>,
    /// Its number in the vendor's own tools. A MIG instance has that of its card.
    pub index: u32,
    /// Its address on the PCI bus, as in `0000:3b:00.0`.
    pub address: String,
    /// The files in `/dev` that a job needs for it. The MIG instances of one card share the first.
    pub files: Vec<String>,
    /// The CPUs of the socket that it hangs on.
    pub near_cpus: Vec<u32>,
    /// One vendor's cards that have the same number here are joined by NVLink or XGMI.
    pub fabric: Option<u64>,
    /// The NUMA node as which Linux shows the card's own memory, as it does on Grace Hopper.
    pub memory_node: Option<u32>,
    /// Why it must not be leased just now. It follows the card's name, as in "does not answer".
    pub fault: Option<String>,
}

/// One reading of one card's activity.
#[derive(Debug, Clone)]
pub struct Sample {
    pub uuid: String,
    /// The processes that compute on it. One that also draws is a desktop's, and is left out.
    pub processes: Vec<GpuProcess>,
    /// The fraction of the last moments for which it was busy. A MIG instance does not say.
    pub load: Option<f64>,
    pub memory: Memory,
}

#[derive(Debug, Clone)]
pub struct GpuProcess {
    pub pid: u32,
    pub name: String,
    pub memory: Option<Memory>,
}

/// One look at all the cards.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// Each vendor's cards are in the order in which its own software numbers them.
    pub cards: Vec<Card>,
    pub samples: Vec<Sample>,
    /// Why there may be cards that are not listed.
    pub fault: Option<String>,
}

impl Survey {
    pub fn card(&self, uuid: &str) -> Option<&Card> {
        self.cards.iter().find(|card| card.uuid == uuid)
    }

    /// The card's link group: that of the cards on its fabric or, if it has none, on its socket.
    pub fn link_group(&self, card: &Card) -> Option<usize> {
        let is_linked = |other: &Card| {
            other.vendor == card.vendor
                && other.fabric == card.fabric
                && (card.fabric.is_some() || other.near_cpus == card.near_cpus)
        };
        self.cards.iter().position(is_linked)
    }
}

/// The vendors' drivers.
#[derive(Default)]
pub struct Drivers {
    nvidia: Nvidia,
}

impl Drivers {
    /// This blocks, and with a faulty driver may do so for a long time.
    pub fn survey(&mut self) -> Survey {
        let mut survey = self.nvidia.survey();
        for (card, sample) in amd::survey(Path::new("/sys/class")) {
            survey.cards.push(card);
            survey.samples.push(sample);
        }
        mark_display_adapters(&mut survey.cards);
        survey
    }

    /// Lets go of the cards until the next survey, so that they can be reset or divided.
    pub fn release(&mut self) {
        self.nvidia = Nvidia::default();
    }
}

fn mark_display_adapters(cards: &mut [Card]) {
    if cards.iter().all(|card| card.memory < Some(LARGE_CARD)) {
        return;
    }
    for card in cards {
        if card.role == GpuRole::Compute && card.memory.is_some_and(|size| size <= SMALL_CARD) {
            card.role = GpuRole::Display;
        }
    }
}

/// A card's memory as it is sold. The driver keeps a little, so an H100 of 80G reports 79.6.
fn nominal_memory(bytes: u64) -> Option<Memory> {
    (bytes > 0).then(|| Memory(bytes.div_ceil(1 << 30).saturating_mul(Memory::GIB.0)))
}

#[cfg(test)]
impl Card {
    pub fn for_test(vendor: Vendor, uuid: &str) -> Self {
        Self {
            vendor,
            kind: Label::literal("gpu"),
            uuid: uuid.into(),
            role: GpuRole::Compute,
            memory: None,
            index: 0,
            address: String::new(),
            files: vec![format!("/dev/{uuid}")],
            near_cpus: Vec::new(),
            fabric: None,
            memory_node: None,
            fault: None,
        }
    }
}

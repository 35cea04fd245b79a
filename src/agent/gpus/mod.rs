//! This machine's GPUs: what they are, and what runs on them.

mod amd;
mod nvidia;

use std::path::Path;

use crate::model::{Label, Memory};
use nvidia::Nvidia;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Card {
    pub vendor: Vendor,
    pub kind: Label,
    pub uuid: String,
    /// The file in `/dev` that is this card's alone.
    pub file: String,
}

/// One reading of one card's activity.
pub struct Sample {
    pub uuid: String,
    /// Whether a process computes on it. One that also draws is a desktop's, and does not count.
    pub computing: bool,
    /// The fraction of the last moments for which it was busy.
    pub load: f64,
    pub memory: Memory,
}

#[derive(Default)]
pub struct Gpus {
    /// Each vendor's cards are in the order in which its own software numbers them.
    pub cards: Vec<Card>,
    nvidia: Option<Nvidia>,
}

impl Gpus {
    pub fn detect() -> Self {
        let (nvidia, cards) = Nvidia::load().unzip();
        let mut cards = cards.unwrap_or_default();
        cards.extend(amd::cards(Path::new("/sys/class/kfd/kfd/topology/nodes")));
        Self { cards, nvidia }
    }

    pub fn can_sample(&self) -> bool {
        self.nvidia.is_some()
    }

    /// This blocks, and with a faulty driver may do so for a long time.
    pub fn sample(&self) -> Vec<Sample> {
        self.nvidia.as_ref().map(Nvidia::sample).unwrap_or_default()
    }
}

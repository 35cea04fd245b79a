//! What one attempt's cards have done, from the agent's surveys.

use super::Sample;
use crate::model::{Millis, ResourceUsage};
use crate::rpc::proto::CardActivity;

pub struct GpuMeter {
    uuids: Vec<String>,
    /// In the same order.
    latest: Vec<CardActivity>,
    used: ResourceUsage,
}

impl GpuMeter {
    pub fn new(uuids: Vec<String>) -> Self {
        Self { latest: vec![CardActivity::default(); uuids.len()], uuids, used: Default::default() }
    }

    pub fn uuids(&self) -> &[String] {
        &self.uuids
    }

    pub fn latest(&self) -> &[CardActivity] {
        &self.latest
    }

    pub fn used(&self) -> ResourceUsage {
        self.used
    }

    /// Takes each sample to stand for the whole `period` before it.
    pub fn add(&mut self, samples: &[Sample], period: Millis) {
        let mut used = ResourceUsage::default();
        for (uuid, card) in self.uuids.iter().zip(&mut self.latest) {
            let Some(sample) = samples.iter().find(|sample| sample.uuid == *uuid) else {
                *card = CardActivity::default();
                continue;
            };
            *used.peak_gpu_memory.get_or_insert_default() += sample.memory;
            if let Some(load) = sample.load {
                *used.gpu.get_or_insert_default() += period.scaled(load);
                *used.gpu_sampled.get_or_insert_default() += period;
            }
            *card = CardActivity {
                load: sample.load,
                memory_mib: sample.memory.0,
                idle_ms: if sample.load == Some(0.0) { card.idle_ms + period.0 } else { 0 },
            };
        }
        self.used = self.used.and(used);
    }
}

#[test]
fn a_card_is_idle_only_since_it_last_worked_and_only_if_it_tells_its_load() {
    use crate::model::Memory;

    let sample = |uuid: &str, load| Sample {
        uuid: uuid.into(),
        processes: Vec::new(),
        load,
        memory: Memory(10),
    };
    let mut meter = GpuMeter::new(vec!["whole".into(), "mig".into()]);
    for load in [0.0, 0.5, 0.0, 0.0] {
        let samples =
            [sample("whole", Some(load)), sample("mig", None), sample("other", Some(1.0))];
        meter.add(&samples, Millis::secs(2));
    }
    let idle: Vec<_> = meter.latest().iter().map(|card| card.idle_ms).collect();
    assert_eq!(idle, [4000, 0]);
    assert_eq!(meter.used().gpu, Some(Millis::secs(1)));
    assert_eq!(meter.used().gpu_sampled, Some(Millis::secs(8)));
    assert_eq!(meter.used().peak_gpu_memory, Some(Memory(20)));
}

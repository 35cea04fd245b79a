//! NVIDIA cards, through NVML, which is loaded at run time.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::{Card, Sample, Vendor};
use crate::model::{Label, Memory};

/// Words of a card's name that do not tell one model from another.
const BRANDS: [&str; 4] = ["nvidia", "geforce", "tesla", "quadro"];

pub struct Nvidia(Nvml);

impl Nvidia {
    pub fn load() -> Option<(Self, Vec<Card>)> {
        let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().map(Self);
        let loaded = nvml.and_then(|nvml| nvml.cards().map(|cards| (nvml, cards)));
        // No library means no driver, which is normal and needs no warning.
        if let Err(why) = &loaded
            && !matches!(why, NvmlError::LibloadingError(_))
        {
            tracing::warn!("cannot list the NVIDIA GPUs: {why}; check that `nvidia-smi` works");
        }
        loaded.ok()
    }

    /// Lists the cards in order of PCI address, as CUDA numbers them under `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    /// NVML's own order and the device files' minor numbers may each be different.
    fn cards(&self) -> Result<Vec<Card>, NvmlError> {
        let mut cards = Vec::new();
        for index in 0..self.0.device_count()? {
            let device = self.0.device_by_index(index)?;
            let address = device.pci_info().ok().map(|pci| (pci.domain, pci.bus, pci.device));
            let kind = gpu_type(&device.name()?);
            let uuid = device.uuid()?;
            let file = format!("/dev/nvidia{}", device.minor_number().unwrap_or(index));
            cards.push((address, Card { vendor: Vendor::Nvidia, kind, uuid, file }));
        }
        cards.sort_by_key(|(address, _)| *address);
        Ok(cards.into_iter().map(|(_, card)| card).collect())
    }

    pub fn sample(&self) -> Vec<Sample> {
        let sample = |index| {
            let device = self.0.device_by_index(index).ok()?;
            let drawing = device.running_graphics_processes().unwrap_or_default();
            let computing = device.running_compute_processes().unwrap_or_default();
            Some(Sample {
                uuid: device.uuid().ok()?,
                computing: computing
                    .iter()
                    .any(|one| drawing.iter().all(|other| other.pid != one.pid)),
                load: device.utilization_rates().map_or(0.0, |rates| f64::from(rates.gpu) / 100.0),
                memory: Memory(device.memory_info().map_or(0, |memory| memory.used >> 20)),
            })
        };
        (0..self.0.device_count().unwrap_or(0)).filter_map(sample).collect()
    }
}

/// The words up to the model's number, and a following `Ti`, `Super` or `Ada`.
fn gpu_type(product: &str) -> Label {
    let lower = product.to_ascii_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric());
    let mut words = words.filter(|word| !word.is_empty() && !BRANDS.contains(word));
    let mut short = String::new();
    while !short.contains(|c: char| c.is_ascii_digit())
        && let Some(word) = words.next()
    {
        short.push_str(word);
    }
    short.extend(words.take_while(|word| ["ti", "super", "ada"].contains(word)));
    short.parse().unwrap_or(Label::literal("gpu"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn product_names_become_short_types() {
        let cases = [
            ("NVIDIA A100-SXM4-80GB", "a100"),
            ("NVIDIA H100 80GB HBM3", "h100"),
            ("Tesla T4", "t4"),
            ("NVIDIA GeForce RTX 4090", "rtx4090"),
            ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"),
            ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
            ("NVIDIA TITAN V", "titanv"),
            ("", "gpu"),
        ];
        for (product, short) in cases {
            assert_eq!(&*gpu_type(product), short);
        }
    }
}

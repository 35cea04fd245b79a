//! What this machine has.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::model::{Cores, Label, Memory, Name, expand_hosts};
use crate::rpc::proto::{Card, Inventory};

/// The system keeps a twentieth of the memory, up to this much.
const MAX_RESERVE: Memory = Memory(4096);
/// Words of a card's name that do not tell one model from another.
const BRANDS: [&str; 4] = ["nvidia", "geforce", "tesla", "quadro"];

/// The short host name.
pub fn host_name() -> Name {
    let full = nix::unistd::gethostname().unwrap_or_default();
    let short = full.to_str().and_then(|name| name.split('.').next());
    let valid = short.and_then(|name| expand_hosts(name).ok()?.pop());
    valid.unwrap_or_else(|| "localhost".into())
}

/// The cores that this process may use, the memory less the system's reserve, and the GPUs.
pub fn detect() -> Inventory {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let bytes = nix::sys::sysinfo::sysinfo().map_or(0, |info| info.ram_total());
    let memory = Memory(bytes.min(cgroup_memory_limit().unwrap_or(u64::MAX)) >> 20);
    let gpus = nvidia_cards().unwrap_or_else(|why| {
        // No library means no driver, which is not worth a word.
        if !matches!(why, NvmlError::LibloadingError(_)) {
            tracing::warn!("cannot list the NVIDIA GPUs: {why}; check that `nvidia-smi` works");
        }
        Vec::new()
    });
    Inventory {
        millicores: Cores::whole(cores as u64).0,
        memory_mib: (memory - Memory(memory.0 / 20).min(MAX_RESERVE)).0,
        gpus,
    }
}

/// In a container the machine's memory is not all ours.
fn cgroup_memory_limit() -> Option<u64> {
    let own = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = std::path::Path::new(own.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let limit = |group: &std::path::Path| {
        let file = std::path::Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        std::fs::read_to_string(file).ok()?.trim().parse().ok()
    };
    path.ancestors().filter_map(limit).min()
}

/// In order of PCI address, which is how CUDA numbers them under `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
fn nvidia_cards() -> Result<Vec<Card>, NvmlError> {
    let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init()?;
    let mut cards = Vec::new();
    for index in 0..nvml.device_count()? {
        let device = nvml.device_by_index(index)?;
        let address = device.pci_info().ok().map(|pci| (pci.domain, pci.bus, pci.device));
        let card =
            Card { r#type: gpu_type(&device.name()?).to_string(), uuid: Some(device.uuid()?) };
        cards.push((address, card));
    }
    cards.sort_by_key(|(address, _)| *address);
    Ok(cards.into_iter().map(|(_, card)| card).collect())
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

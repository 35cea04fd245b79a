//! Reading one card through NVML.

use std::fs;

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use super::names::{gpu_type, is_display_adapter, mig_type};
use crate::agent::gpus::{Card, GpuProcess, Sample, Vendor, nominal_memory};
use crate::agent::{numa, sys};
use crate::model::{GpuRole, Memory};

const MIG_ENABLED: u32 = 1;
const MAX_PROCESS_NAME_BYTES: usize = 256;

/// The card at NVML's `index`, or else its MIG instances. An error means that it does not answer.
pub fn read(nvml: &Nvml, index: u32) -> Result<Vec<(Card, Sample)>, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let product = device.name()?;
    let minor = optional(device.minor_number())?.unwrap_or(index);
    let address = match optional(device.pci_info())? {
        Some(pci) => format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device),
        None => format!("{index:04}"),
    };
    let near_cpus = fs::read_to_string(format!("/sys/bus/pci/devices/{address}/local_cpulist"));
    let errors = optional(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile))?;
    let mut card = Card {
        vendor: Vendor::Nvidia,
        kind: gpu_type(&product),
        uuid: device.uuid()?,
        role: if is_display_adapter(&product) { GpuRole::Display } else { GpuRole::Compute },
        memory: memory_of(&device)?,
        index,
        address,
        files: vec![format!("/dev/nvidia{minor}")],
        near_cpus: numa::read_list(&near_cpus.unwrap_or_default()),
        fabric: None,
        memory_node: optional(device.numa_node_id())?,
        fault: errors.filter(|&count| count > 0).map(|count| {
            format!("has had {count} uncorrectable memory errors: drain the node, and reset it")
        }),
    };
    if optional(device.mig_mode())?.is_some_and(|mode| mode.current == MIG_ENABLED) {
        let instances = mig_instances(&device, &card, minor)?;
        if !instances.is_empty() {
            return Ok(instances);
        }
        card.fault = Some("has MIG on and no instances: create some, or turn it off".into());
    }
    let sample = sample(&device, &card.uuid)?;
    Ok(vec![(card, sample)])
}

/// A card or a driver may lack any one feature. Only the errors that say that the card has failed are
/// passed on.
fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    use NvmlError::{GpuLost, InsufficientPower, IrqIssue, ResetRequired};
    match answer {
        Err(why @ (GpuLost | InsufficientPower | IrqIssue | ResetRequired)) => Err(why),
        other => Ok(other.ok()),
    }
}

fn memory_of(device: &Device) -> Result<Option<Memory>, NvmlError> {
    Ok(optional(device.memory_info())?.and_then(|memory| nominal_memory(memory.total)))
}

fn mig_instances(
    device: &Device,
    card: &Card,
    minor: u32,
) -> Result<Vec<(Card, Sample)>, NvmlError> {
    let mut instances = Vec::new();
    for slot in 0..device.mig_device_count()? {
        let Some(instance) = optional(device.mig_device_by_index(slot))? else { continue };
        let leased_as = Card {
            kind: mig_type(&card.kind, &instance.name().unwrap_or_default()),
            uuid: instance.uuid()?,
            role: GpuRole::MigInstance,
            memory: memory_of(&instance)?,
            files: [card.files.clone(), capability_files(&instance, minor)].concat(),
            ..card.clone()
        };
        let sample = sample(&instance, &leased_as.uuid)?;
        instances.push((leased_as, sample));
    }
    Ok(instances)
}

/// The files that give access to a MIG device: one for its GPU instance, and one for its compute instance.
fn capability_files(instance: &Device, minor: u32) -> Vec<String> {
    let Some(ids) = sys::mig_instance_ids(instance) else { return Vec::new() };
    let of_gpu_instance = format!("/proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{}", ids.gpu);
    let of_compute_instance = format!("{of_gpu_instance}/ci{}", ids.compute);
    let file = |dir: String| {
        let access = fs::read_to_string(format!("{dir}/access")).ok()?;
        let minor = access.lines().find_map(|line| line.strip_prefix("DeviceFileMinor:"))?;
        Some(format!("/dev/nvidia-caps/nvidia-cap{}", minor.trim()))
    };
    [of_gpu_instance, of_compute_instance].into_iter().filter_map(file).collect()
}

fn sample(device: &Device, uuid: &str) -> Result<Sample, NvmlError> {
    let drawing = optional(device.running_graphics_processes())?.unwrap_or_default();
    let mut computing = optional(device.running_compute_processes())?.unwrap_or_default();
    computing.retain(|process| drawing.iter().all(|other| other.pid != process.pid));
    let describe = |process: ProcessInfo| {
        let path = device.nvml().sys_process_name(process.pid, MAX_PROCESS_NAME_BYTES);
        GpuProcess {
            pid: process.pid,
            name: path.unwrap_or_default().rsplit('/').next().unwrap_or_default().into(),
            memory: match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) if bytes > 0 => Some(Memory(bytes >> 20)),
                _ => None,
            },
        }
    };
    Ok(Sample {
        uuid: uuid.into(),
        processes: computing.into_iter().map(describe).collect(),
        load: optional(device.utilization_rates())?.map(|rates| f64::from(rates.gpu) / 100.0),
        memory: Memory(optional(device.memory_info())?.map_or(0, |memory| memory.used >> 20)),
    })
}

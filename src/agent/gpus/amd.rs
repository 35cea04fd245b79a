//! AMD cards, from what the kernel's drivers publish under `/sys/class`.

use std::fs;
use std::path::Path;

use super::{Card, Sample, Vendor, nominal_memory};
use crate::agent::numa;
use crate::model::{GpuRole, Memory};

/// The instruction sets of the graphics that is built into Ryzen processors.
const INTEGRATED: [&str; 13] = [
    "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103",
    "gfx1150", "gfx1151", "gfx1152", "gfx1153",
];

/// Lists the cards in the order of the topology's nodes, which is how ROCm numbers them.
pub fn survey(class: &Path) -> Vec<(Card, Sample)> {
    let nodes = (0..).map(|node| class.join(format!("kfd/kfd/topology/nodes/{node}")));
    let mut cards: Vec<_> =
        nodes.take_while(|node| node.exists()).filter_map(|node| read_node(class, &node)).collect();
    for (index, (card, _)) in (0..).zip(&mut cards) {
        card.index = index;
    }
    cards
}

/// The number on the line of `text` that starts with `key`.
fn property(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
}

/// Returns `None` for a node that is a CPU.
fn read_node(class: &Path, node: &Path) -> Option<(Card, Sample)> {
    let properties = fs::read_to_string(node.join("properties")).ok()?;
    let number = |key| property(&properties, key);
    number("simd_count").filter(|&count| count > 0)?;
    let minor = number("drm_render_minor")?;
    let version = number("gfx_target_version").unwrap_or(0);
    let kind = format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100);
    let location = number("location_id").unwrap_or(0);
    // Consumer cards have no serial number, and go by their place on the bus.
    let id = number("unique_id").filter(|&id| id > 0).unwrap_or(location);
    let bank = fs::read_to_string(node.join("mem_banks/0/properties")).unwrap_or_default();
    let of_device = |file: &str| {
        fs::read_to_string(class.join(format!("drm/renderD{minor}/device/{file}")))
            .unwrap_or_default()
    };
    let errors = property(&of_device("ras/umc_err_count"), "ue:").filter(|&count| count > 0);
    let card = Card {
        vendor: Vendor::Amd,
        role: if INTEGRATED.contains(&&*kind) { GpuRole::Display } else { GpuRole::Compute },
        kind: kind.parse().ok()?,
        // The partitions of one MI300 share a serial number.
        uuid: format!("GPU-{id:016x}-{minor}"),
        memory: property(&bank, "size_in_bytes").and_then(nominal_memory),
        index: 0,
        address: format!(
            "{:04x}:{:02x}:{:02x}.{}",
            number("domain").unwrap_or(0),
            location >> 8,
            location >> 3 & 0x1f,
            location & 7
        ),
        files: vec![format!("/dev/dri/renderD{minor}")],
        near_cpus: numa::read_list(&of_device("local_cpulist")),
        fabric: number("hive_id").filter(|&hive| hive > 0),
        memory_node: None,
        fault: errors.map(|count| format!("has had {count} uncorrectable memory errors: reset it")),
    };
    let reading = |file| of_device(file).trim().parse::<u64>().ok();
    let sample = Sample {
        uuid: card.uuid.clone(),
        processes: Vec::new(),
        load: reading("gpu_busy_percent").map(|percent| percent as f64 / 100.0),
        memory: Memory(reading("mem_info_vram_used").unwrap_or(0) >> 20),
    };
    Some((card, sample))
}

#[test]
fn partitions_get_ids_of_their_own_and_integrated_graphics_is_for_display() {
    let class = tempfile::tempdir().unwrap();
    let partition = |minor| {
        format!("simd_count 4\ngfx_target_version 90402\ndrm_render_minor {minor}\nunique_id 255\n")
    };
    let files = [
        ("kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 64\nsimd_count 0\n"),
        ("kfd/kfd/topology/nodes/1/properties", &partition(129)),
        ("kfd/kfd/topology/nodes/1/mem_banks/0/properties", "size_in_bytes 25753026560\n"),
        ("drm/renderD129/device/gpu_busy_percent", "75\n"),
        ("drm/renderD129/device/local_cpulist", "2-3\n"),
        ("kfd/kfd/topology/nodes/2/properties", &partition(130)),
        ("drm/renderD130/device/ras/umc_err_count", "ue: 2\nce: 9\n"),
        ("kfd/kfd/topology/nodes/3/properties", &partition(131).replace("90402", "100306")),
    ];
    for (name, text) in files {
        let path = class.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let [(first, sample), (second, _), (third, _)] = &survey(class.path())[..] else {
        panic!("three cards are expected")
    };
    assert_eq!([&*first.kind, &first.uuid], ["gfx942", "GPU-00000000000000ff-129"]);
    assert_eq!(first.files, ["/dev/dri/renderD129"]);
    assert_eq!(first.memory, Some(Memory(24 << 10)));
    assert_eq!(first.near_cpus, [2, 3]);
    assert_eq!(sample.load, Some(0.75));
    assert_eq!(second.uuid, "GPU-00000000000000ff-130");
    assert!(first.fault.is_none() && second.fault.is_some());
    assert_eq!((&*third.kind, third.role, third.index), ("gfx1036", GpuRole::Display, 2));
}

//! AMD cards, from the topology that the kernel's compute driver publishes.

use std::fs;
use std::path::Path;

use super::{Card, Vendor};

/// Lists the cards in the order of the topology's nodes, which is how ROCm numbers them.
pub fn cards(topology: &Path) -> Vec<Card> {
    let nodes = (0..).map(|node| topology.join(format!("{node}/properties")));
    let nodes = nodes.take_while(|path| path.exists());
    nodes.filter_map(|path| card(&fs::read_to_string(path).ok()?)).collect()
}

/// Returns `None` for a node that is a CPU.
fn card(properties: &str) -> Option<Card> {
    let number = |key: &str| {
        properties
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse::<u64>().ok())
    };
    number("simd_count").filter(|&count| count > 0)?;
    let minor = number("drm_render_minor")?;
    let version = number("gfx_target_version").unwrap_or(0);
    // Consumer cards have no serial number, and go by their place on the bus.
    let id = number("unique_id").filter(|&id| id > 0).or(number("location_id"))?;
    Some(Card {
        vendor: Vendor::Amd,
        kind: format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
            .parse()
            .ok()?,
        uuid: format!("GPU-{id:016x}"),
        file: format!("/dev/dri/renderD{minor}"),
    })
}

#[test]
fn a_card_is_named_for_its_instruction_set_and_a_cpu_is_no_card() {
    let topology = tempfile::tempdir().unwrap();
    let gpu = "simd_count 416\ngfx_target_version 90010\ndrm_render_minor 129\nunique_id 255\n";
    for (node, properties) in
        [("0", "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n"), ("1", gpu)]
    {
        fs::create_dir(topology.path().join(node)).unwrap();
        fs::write(topology.path().join(node).join("properties"), properties).unwrap();
    }
    let [card] = &cards(topology.path())[..] else { panic!("one card is expected") };
    assert_eq!(
        [&*card.kind, &card.uuid, &card.file],
        ["gfx90a", "GPU-00000000000000ff", "/dev/dri/renderD129"]
    );
}

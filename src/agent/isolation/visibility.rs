//! The variables that show a job its cards, and no others.

use crate::agent::gpus::{Card, Survey, Vendor};
use crate::model::GpuRole;

/// `leased` are among the `survey`'s cards. Behind a device filter they are the only ones that the job
/// can open, and are numbered from 0.
pub fn gpu_variables(
    survey: &Survey,
    leased: &[&Card],
    filtered: bool,
) -> Vec<(&'static str, String)> {
    let of = |vendor| survey.cards.iter().filter(move |card| card.vendor == vendor);
    let indices = |vendor, renumbered: bool| {
        let visible = of(vendor).filter(|card| !renumbered || leased.contains(card));
        list(visible.enumerate().filter(|(_, card)| leased.contains(card)).map(|(index, _)| index))
    };
    let mut variables = vec![
        ("TTCC_GPU_INDICES", list(leased.iter().map(|card| card.index))),
        ("TTCC_GPU_UUIDS", list(leased.iter().map(|card| &card.uuid))),
    ];
    if of(Vendor::Amd).next().is_some() {
        variables.push(("ROCR_VISIBLE_DEVICES", indices(Vendor::Amd, filtered)));
    }
    if leased.is_empty() {
        return variables;
    }

    // HIP counts among the cards that ROCR's variable leaves it. It obeys CUDA's unless it has its own.
    let for_hip = indices(Vendor::Amd, true);
    if of(Vendor::Nvidia).next().is_none() {
        variables.push(("CUDA_VISIBLE_DEVICES", for_hip));
        return variables;
    }
    if !for_hip.is_empty() {
        variables.push(("HIP_VISIBLE_DEVICES", for_hip));
    }
    // CUDA gives a MIG instance no index of its own, and may skip a faulty card as it counts.
    let upsets_count = |card: &Card| card.role == GpuRole::MigInstance || card.fault.is_some();
    let by_uuid = if filtered {
        leased.iter().copied().any(upsets_count)
    } else {
        survey.fault.is_some() || of(Vendor::Nvidia).any(upsets_count)
    };
    let for_cuda = if by_uuid {
        list(of(Vendor::Nvidia).filter(|card| leased.contains(card)).map(|card| &card.uuid))
    } else {
        indices(Vendor::Nvidia, filtered)
    };
    variables.push(("CUDA_VISIBLE_DEVICES", for_cuda));
    variables
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

#[test]
fn each_vendors_runtime_is_shown_only_the_leased_card() {
    let shown = |cards: &[Card], leased: usize, filtered| {
        let survey = Survey { cards: cards.into(), ..Survey::default() };
        let variables = gpu_variables(&survey, &[&cards[leased]], filtered);
        let brief = |(name, value): &(&str, String)| {
            Some(format!("{}={value}", name.strip_suffix("_VISIBLE_DEVICES")?))
        };
        variables.iter().filter_map(brief).collect::<Vec<_>>().join(" ")
    };
    let amd = ["a", "b"].map(|uuid| Card::for_test(Vendor::Amd, uuid));
    assert_eq!(shown(&amd, 1, false), "ROCR=1 CUDA=0");
    assert_eq!(shown(&amd, 1, true), "ROCR=0 CUDA=0");

    let both = [Card::for_test(Vendor::Nvidia, "n"), amd[0].clone()];
    assert_eq!(shown(&both, 0, false), "ROCR= CUDA=0");
    assert_eq!(shown(&both, 1, false), "ROCR=0 HIP=0 CUDA=");

    let lost = Card { fault: Some("lost".into()), ..Card::for_test(Vendor::Nvidia, "l") };
    let one_lost = [lost, both[0].clone()];
    assert_eq!(shown(&one_lost, 1, false), "CUDA=n");
    assert_eq!(shown(&one_lost, 1, true), "CUDA=0");
}

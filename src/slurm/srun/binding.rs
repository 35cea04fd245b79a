//! `--gpu-bind`: which of a step's cards on a node each task there sees.

use crate::slurm::Outcome;
use crate::slurm::getopt::ParsedArgs;
use crate::slurm::values::bad;

/// The most entries of a map or a list of masks, with their repeats. No node has more tasks.
const MAX_ENTRIES: usize = 1024;

pub enum GpuBinding {
    /// Every task sees them all. That is also what `closest` comes to, since a job's cores are chosen near
    /// its cards.
    All,
    PerTask(usize),
    TasksPerGpu(usize),
    /// For each task in turn, the places of its cards among the step's.
    Listed(Vec<Vec<usize>>),
}

impl GpuBinding {
    pub fn read(args: &ParsedArgs) -> Outcome<Option<Self>> {
        let Some(text) = args.last("gpu-bind").filter(|&text| text != "verbose") else {
            return Ok(None);
        };
        let remedy = "none, closest, per_task:N, single:N, map_gpu:0,1 or mask_gpu:0x1,0x2";
        Self::parse(text.trim_start_matches("verbose,"))
            .map(Some)
            .ok_or_else(|| bad("gpu-bind", text, remedy))
    }

    fn parse(text: &str) -> Option<Self> {
        let count =
            |text: &str| text.parse().ok().filter(|count| (1..=MAX_ENTRIES).contains(count));
        let listed = |list: &str, cards: fn(&str) -> Option<Vec<usize>>| {
            let mut entries = Vec::new();
            for item in list.split(',') {
                let (entry, repeats) = item.split_once('*').unwrap_or((item, "1"));
                entries.extend(std::iter::repeat_n(cards(entry)?, count(repeats)?));
                entries.truncate(MAX_ENTRIES);
            }
            Some(Self::Listed(entries))
        };
        match text.split_once(':').unwrap_or((text, "")) {
            ("none" | "closest", "") => Some(Self::All),
            ("per_task", number) => count(number).map(Self::PerTask),
            ("single", number) => count(number).map(Self::TasksPerGpu),
            ("map_gpu", list) => listed(list, |index| Some(vec![index.parse().ok()?])),
            ("mask_gpu", list) => listed(list, |mask| {
                let mask = u64::from_str_radix(mask.trim_start_matches("0x"), 16)
                    .ok()
                    .filter(|&mask| mask != 0)?;
                Some((0..64).filter(|bit| mask >> bit & 1 == 1).collect())
            }),
            _ => None,
        }
    }

    /// The cards of the node's `task`th task. Absent if the binding names one that the step does not have.
    pub fn cards_of(&self, task: usize, cards: &[u32]) -> Option<Vec<u32>> {
        let wrapped = |place: usize| Some(cards[place.checked_rem(cards.len())?]);
        match self {
            Self::All => Some(cards.into()),
            &Self::PerTask(each) if each > cards.len() => None,
            &Self::PerTask(each) => (task * each..(task + 1) * each).map(wrapped).collect(),
            &Self::TasksPerGpu(each) => wrapped(task / each).map(|card| vec![card]),
            Self::Listed(entries) => entries[task % entries.len()]
                .iter()
                .map(|&place| cards.get(place).copied())
                .collect(),
        }
    }
}

#[test]
fn each_binding_deals_out_the_steps_cards() {
    let dealt = |text| {
        let binding = GpuBinding::parse(text)?;
        (0..3).map(|task| binding.cards_of(task, &[4, 5, 6, 7])).collect::<Option<Vec<_>>>()
    };
    assert_eq!(dealt("per_task:2").unwrap(), [[4, 5], [6, 7], [4, 5]]);
    assert_eq!(dealt("single:2").unwrap(), [[4], [4], [5]]);
    assert_eq!(dealt("map_gpu:3*2,0").unwrap(), [[7], [7], [4]]);
    assert_eq!(dealt("mask_gpu:0x3,c").unwrap(), [[4, 5], [6, 7], [4, 5]]);
    for unusable in ["map_gpu:4", "per_task:5", "single:0", "mask_gpu:0", "map_gpu:", "nearest"] {
        assert_eq!(dealt(unusable), None, "{unusable}");
    }
}

//! The options that ask for GPUs.

use crate::model::{Label, parse_device};
use crate::slurm::getopt::ParsedArgs;
use crate::slurm::{Outcome, Quit, values};

/// Holds the ways in which GPUs can be counted: `--gpus`, `--gpus-per-node` or `--gres`, and
/// `--gpus-per-task`.
#[derive(Clone, Copy, Default)]
pub struct GpuCounts {
    pub total: Option<u32>,
    pub per_node: Option<u32>,
    pub per_task: Option<u32>,
}

/// Says which of the [`GpuCounts`] an option sets.
#[derive(Clone, Copy)]
enum GpuScope {
    Job,
    Node,
    Task,
}

impl GpuCounts {
    pub fn is_unset(&self) -> bool {
        self.total.is_none() && self.per_node.is_none() && self.per_task.is_none()
    }

    fn for_scope(&mut self, scope: GpuScope) -> &mut Option<u32> {
        match scope {
            GpuScope::Job => &mut self.total,
            GpuScope::Node => &mut self.per_node,
            GpuScope::Task => &mut self.per_task,
        }
    }
}

/// Reads the options that ask for GPUs, and returns their counts and their type. Whatever else
/// `--gres` names is added to `devices`.
pub fn read_gpus(
    args: &ParsedArgs,
    devices: &mut Vec<(Label, u32)>,
) -> Outcome<(GpuCounts, Option<Label>)> {
    let mut requests = Vec::new();
    let options = [
        ("gpus", GpuScope::Job),
        ("gpus-per-node", GpuScope::Node),
        ("gpus-per-task", GpuScope::Task),
    ];
    for (name, scope) in options {
        if let Some((kind, number)) = args.read(name, values::gpus)? {
            requests.push((scope, kind, number));
        }
    }
    let gres = args.last("gres").into_iter().flat_map(|list| list.split(','));
    for item in gres.filter(|item| *item != "none") {
        let bare = item.trim_start_matches("gres:").trim_start_matches("gres/");
        match bare.split_once(':').unwrap_or((item, "1")) {
            // A type with no count, as in gpu:a100, asks for one GPU.
            ("gpu", kind) if !kind.contains(':') && kind.parse::<u32>().is_err() => {
                requests.push((GpuScope::Node, Some(kind.parse()?), 1));
            }
            ("gpu", rest) => {
                let (kind, number) = values::gpus("gres", rest)?;
                requests.push((GpuScope::Node, kind, number));
            }
            _ => devices.push(parse_device(item)?),
        }
    }

    let mut gpus = GpuCounts::default();
    let mut gpu_type: Option<Label> = None;
    for (scope, kind, number) in requests {
        let mixed = kind.is_some() && gpu_type.is_some() && kind != gpu_type;
        let count = gpus.for_scope(scope);
        if count.is_some() || mixed {
            return Err(Quit::error(
                "a job has one count and one type of GPU for each node: ask once",
            ));
        }
        *count = Some(number);
        gpu_type = kind.or(gpu_type);
    }
    if args.last("gres") == Some("none") && gpus.is_unset() {
        gpus.per_node = Some(0);
    }
    Ok((gpus, gpu_type))
}

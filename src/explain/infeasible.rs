//! Why no node could ever hold a job, with the largest request that would fit.

use std::collections::BTreeSet;

use super::phrases;
use crate::model::{
    Cores, Gpus, GuestRule, Guests, Label, Memory, Name, compress_hosts, suggestion,
};
use crate::sched::diagnose::{Deficit, Infeasible, Resource, TooLarge};

pub fn infeasible(cause: &Infeasible) -> String {
    match cause {
        Infeasible::NoNodes => {
            "the cluster has no nodes yet: start ttagent on one, or declare them in the cluster file".into()
        }
        Infeasible::NoNodeAllowed => {
            "its partition and its lists of nodes leave it no node: see `ttctl nodes`".into()
        }
        Infeasible::GuestRefused(rule) => guest_refused(rule),
        Infeasible::UserRejected => {
            "the nodes that could hold it do not know its user, or cannot run their jobs; it waits until one \
             can: ask an administrator".into()
        }
        Infeasible::NoGpus { wanted } => {
            let wanted = phrases::gpus(*wanted);
            format!("it asks for {wanted}, and no node has any: the most that fits is 0")
        }
        Infeasible::UnknownGpuType { kind, known } => {
            format!("no node has a GPU of type '{kind}'; {}", suggestion(kind, texts(known)))
        }
        Infeasible::GpuMemory { wanted, most: Some(most) } => {
            format!("it asks for GPUs of {wanted}, and the largest that it could use have {most}")
        }
        Infeasible::GpuMemory { wanted, most: None } => format!(
            "it asks for GPUs of {wanted}, and the size of none is known: leave out --gpu-memory, or \
             have an administrator give the nodes a gpu_memory"
        ),
        Infeasible::UnknownDevice { name, known } => {
            format!("no node has a device '{name}'; {}", suggestion(name, texts(known)))
        }
        Infeasible::ConstraintUnmet { constraint, wants_gpus, known } => {
            let nodes = if *wants_gpus { "node with such GPUs" } else { "node" };
            let known = if known.is_empty() { "none".into() } else { texts(known).join(", ") };
            format!(
                "no {nodes} meets the constraint '{constraint}'; the GPU types and tags here are: {known}"
            )
        }
        Infeasible::TooManyNodes { wanted, most } => {
            format!("it asks for {wanted} nodes, and the most that fits is {most}")
        }
        Infeasible::TooLarge(nearest) => {
            let wanted = amounts(nearest, |deficit| deficit.wanted);
            let available = amounts(nearest, |deficit| deficit.available);
            let hint = if nearest.gpus_of_one_size { "; --mix-gpus allows several sizes" } else { "" };
            format!("it asks for {wanted} per node, and the most that fits is {available}{hint}")
        }
    }
}

fn guest_refused(rule: &GuestRule) -> String {
    let nodes = compress_hosts(rule.nodes.iter().map(Name::as_str));
    let owner = &rule.owner;
    let terms = match (rule.guests, rule.max_time) {
        (Guests::None, _) | (Guests::Any, None) => {
            return format!(
                "it needs {nodes}, which account {owner} keeps to itself: ask for other hardware"
            );
        }
        (Guests::Any, Some(most)) => format!("a --time of at most {most}"),
        (Guests::Preemptible, None) => "--preemptible".into(),
        (Guests::Preemptible, Some(most)) => {
            format!("--preemptible and a --time of at most {most}")
        }
    };
    format!(
        "it needs {nodes}, where account {owner} takes guests only on its own terms: give {terms}"
    )
}

fn texts(labels: &BTreeSet<Label>) -> Vec<&str> {
    labels.iter().map(|label| &**label).collect()
}

/// One side of each deficit, as in `8 cores and 4G of memory`.
fn amounts(nearest: &TooLarge, side: fn(&Deficit) -> u64) -> String {
    let amount = |deficit: &Deficit| {
        let count = side(deficit);
        match &deficit.resource {
            Resource::Gpus if nearest.gpus_of_one_size => {
                format!("{} of one size", phrases::gpus(Gpus(count)))
            }
            Resource::Gpus if nearest.gpus_of_one_type => {
                format!("{} of one type", phrases::gpus(Gpus(count)))
            }
            Resource::Gpus => phrases::gpus(Gpus(count)),
            Resource::Cores => format!("{} cores", Cores(count)),
            Resource::Memory => format!("{} of memory", Memory(count)),
            Resource::Device(name) => format!("{count} {name}"),
        }
    };
    nearest.deficits.iter().map(amount).collect::<Vec<_>>().join(" and ")
}

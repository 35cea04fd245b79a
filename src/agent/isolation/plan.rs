//! A lease names its cards, and counts its cores, memory and devices. This turns it into the particular
//! CPUs and device files that a job gets. The protocol calls the result a [`Fence`].

use super::Isolation;
use super::cpus::{self, CpuShares};
use super::visibility::gpu_variables;
use crate::agent::gpus::{Card, Survey};
use crate::agent::numa;
use crate::model::Cores;
use crate::rpc::proto::{Fence, Launch, Lease};

impl Isolation {
    /// Fills in the launch's fence and the variables that describe it. `name` is for its cgroup, and
    /// `others` are the fences of the attempts that run here.
    pub fn plan(
        &self,
        launch: &mut Launch,
        name: &str,
        survey: &Survey,
        others: &[&Fence],
    ) -> Result<(), String> {
        let lease = launch.lease.clone().unwrap_or_default();
        let cards = leased_cards(launch, survey)?;
        let granted = free_devices(launch, &lease, others);
        launch.set("TTCC_DEVICES", granted.join(","));
        for (name, value) in gpu_variables(survey, &cards, self.filters_devices) {
            launch.set(name, value);
        }

        let is_own = |path: &String| {
            granted.contains(path) || cards.iter().any(|card| card.files.contains(path))
        };
        let of_cards = survey.cards.iter().flat_map(|card| &card.files);
        let all_files = of_cards.chain(launch.device_files.iter().map(|file| &file.path));
        let denied =
            all_files.filter(|path| self.filters_devices && !is_own(path)).cloned().collect();

        let mut taken = CpuShares::new();
        for (&cpu, share) in others.iter().flat_map(|other| &other.cpus) {
            *taken.entry(cpu).or_default() += share;
        }
        let near_cards: Vec<_> = cards.iter().map(|card| &card.near_cpus[..]).collect();
        let mut near_nodes =
            if launch.far_nodes.is_empty() { Vec::new() } else { numa::listed("has_memory") };
        near_nodes.retain(|node| !launch.far_nodes.contains(node));
        launch.fence = Some(Fence {
            near_nodes,
            far_nodes: launch.far_nodes.clone(),
            cgroup: self.subtree.as_ref().map(|subtree| subtree.path_for(name)),
            cpus: cpus::choose(&self.cpus, Cores(lease.millicores), &near_cards, &taken),
            granted,
            denied,
        });
        Ok(())
    }
}

/// Fails if a card has gone or failed since the controller last heard of it.
fn leased_cards<'a>(launch: &Launch, survey: &'a Survey) -> Result<Vec<&'a Card>, String> {
    let find = |uuid: &String| match survey.card(uuid) {
        None => Err(format!("it no longer has the card {uuid}")),
        Some(Card { fault: Some(fault), .. }) => Err(format!("its card {uuid} {fault}")),
        Some(card) => Ok(card),
    };
    launch.card_uuids.iter().map(find).collect()
}

/// The files of as many devices as the lease counts, from those that no other attempt has.
fn free_devices(launch: &Launch, lease: &Lease, others: &[&Fence]) -> Vec<String> {
    let mut granted = Vec::new();
    for (device, &count) in &lease.devices {
        let files = launch.device_files.iter().filter(|file| file.name == *device);
        let free =
            files.filter(|file| others.iter().all(|other| !other.granted.contains(&file.path)));
        granted.extend(free.take(count as usize).map(|file| file.path.clone()));
    }
    granted
}

#[test]
fn a_mig_instance_may_open_its_card_and_is_denied_the_other_instances() {
    use crate::agent::gpus::Vendor;

    let instance = |uuid: &str| Card {
        files: vec!["card".into(), format!("capability-{uuid}")],
        ..Card::for_test(Vendor::Nvidia, uuid)
    };
    let mut survey = Survey { cards: vec![instance("a"), instance("b")], ..Survey::default() };
    let isolation = Isolation { filters_devices: true, ..Isolation::default() };
    let mut launch = Launch { card_uuids: vec!["b".into()], ..Launch::default() };
    isolation.plan(&mut launch, "", &survey, &[]).unwrap();
    assert_eq!(launch.fence.as_ref().unwrap().denied, ["capability-a"]);

    survey.cards.pop();
    assert!(isolation.plan(&mut launch, "", &survey, &[]).is_err());
}

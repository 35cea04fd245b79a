//! A lease names its cards, and counts its cores, memory and devices. This turns it into the particular
//! CPUs and device files that a job gets. The protocol calls the result a [`Fence`].

use std::collections::BTreeMap;

use super::Isolation;
use crate::agent::gpus::{Card, Vendor};
use crate::agent::numa;
use crate::model::Cores;
use crate::rpc::proto::{Fence, Launch};

const WHOLE: u32 = Cores::ONE.0 as u32;

impl Isolation {
    /// Fills in the launch's fence and the variables that describe it. `name` is for its cgroup, and
    /// `others` are the fences of the attempts that run here.
    pub fn plan(
        &self,
        launch: &mut Launch,
        name: &str,
        cards: &[Card],
        others: &[&Fence],
    ) -> Result<(), String> {
        if let Some(gone) =
            launch.card_uuids.iter().find(|&uuid| cards.iter().all(|card| card.uuid != *uuid))
        {
            return Err(format!("it no longer has the card {gone}"));
        }
        let lease = launch.lease.clone().unwrap_or_default();
        let mut granted = Vec::new();
        for (device, &count) in &lease.devices {
            let files = launch.device_files.iter().filter(|file| file.name == *device);
            let free =
                files.filter(|file| others.iter().all(|other| !other.granted.contains(&file.path)));
            granted.extend(free.take(count as usize).map(|file| file.path.clone()));
        }
        let is_leased = |card: &Card| launch.card_uuids.contains(&card.uuid);
        let denied = cards.iter().filter(|card| !is_leased(card)).map(|card| &card.file);
        let denied = denied.chain(launch.device_files.iter().map(|file| &file.path));
        let denied = denied
            .filter(|path| self.filters_devices && !granted.contains(path))
            .cloned()
            .collect();

        // Behind a device filter, a job's cards are the only ones, and are numbered from 0.
        let indices = |vendor, renumbered: bool| {
            let visible = cards
                .iter()
                .filter(|card| card.vendor == vendor && (!renumbered || is_leased(card)));
            let own = visible.enumerate().filter(|(_, card)| is_leased(card));
            own.map(|(index, _)| index.to_string()).collect::<Vec<_>>().join(",")
        };
        let mut variables = vec![("TTCC_DEVICES", granted.join(","))];
        if cards.iter().any(|card| card.vendor == Vendor::Amd) {
            variables.push(("ROCR_VISIBLE_DEVICES", indices(Vendor::Amd, self.filters_devices)));
        }
        if !launch.card_uuids.is_empty() {
            // HIP obeys CUDA's variable too, among the cards that ROCR's leaves it.
            let nvidia =
                Some(indices(Vendor::Nvidia, self.filters_devices)).filter(|list| !list.is_empty());
            variables.push((
                "CUDA_VISIBLE_DEVICES",
                nvidia.unwrap_or_else(|| indices(Vendor::Amd, true)),
            ));
        }
        for (name, value) in variables {
            launch.set(name, value);
        }
        let cgroup = self.subtree.as_ref().map(|subtree| subtree.path_for(name));
        let mut near_nodes =
            if launch.far_nodes.is_empty() { Vec::new() } else { numa::listed("has_memory") };
        near_nodes.retain(|node| !launch.far_nodes.contains(node));
        launch.fence = Some(Fence {
            near_nodes,
            far_nodes: launch.far_nodes.clone(),
            cgroup,
            cpus: choose_cpus(&self.cpus, lease.millicores, others),
            granted,
            denied,
        });
        Ok(())
    }
}

/// Whole cores go to the emptiest CPUs, and a fraction to the fullest that has room for it.
fn choose_cpus(cpus: &[u32], millicores: u64, others: &[&Fence]) -> BTreeMap<u32, u32> {
    let load = |cpu: &u32| others.iter().filter_map(|other| other.cpus.get(cpu)).sum::<u32>();
    let mut by_load: Vec<_> = cpus.iter().map(|cpu| (load(cpu), *cpu)).collect();
    by_load.sort_unstable();
    let whole = millicores / Cores::ONE.0;
    let part = (millicores.max(1) % Cores::ONE.0) as u32;
    let (taken, rest) = by_load.split_at(by_load.len().min(whole as usize));
    let roomy = rest.iter().filter(|(load, _)| load + part <= WHOLE).max_by_key(|&&(load, _)| load);
    let shared = roomy.or(rest.first()).filter(|_| part > 0).map(|&(_, cpu)| (cpu, part));
    taken.iter().map(|&(_, cpu)| (cpu, WHOLE)).chain(shared).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_share_a_cpu_and_leave_whole_ones_whole() {
        let mut fences = Vec::new();
        for millicores in [500, 2000, 1500, 250] {
            let cpus = choose_cpus(&[4, 5, 6, 7], millicores, &fences.iter().collect::<Vec<_>>());
            fences.push(Fence { cpus, ..Fence::default() });
        }
        let chosen: Vec<Vec<_>> =
            fences.into_iter().map(|fence| fence.cpus.into_iter().collect()).collect();
        let overbooked = vec![(4, 250)];
        assert_eq!(
            chosen,
            [vec![(7, 500)], vec![(4, 1000), (5, 1000)], vec![(6, 1000), (7, 500)], overbooked]
        );
    }

    #[test]
    fn an_amd_card_is_named_to_rocm_and_then_renumbered_for_hip() {
        let card = |uuid: &str| Card {
            vendor: Vendor::Amd,
            kind: "gfx90a".parse().unwrap(),
            uuid: uuid.into(),
            file: uuid.into(),
        };
        let mut launch = Launch { card_uuids: vec!["b".into()], ..Launch::default() };
        Isolation::default().plan(&mut launch, "", &[card("a"), card("b")], &[]).unwrap();
        assert_eq!(
            launch.variables().skip(1).collect::<Vec<_>>(),
            [&b"ROCR_VISIBLE_DEVICES=1"[..], b"CUDA_VISIBLE_DEVICES=0"]
        );
        assert!(Isolation::default().plan(&mut launch, "", &[card("a")], &[]).is_err());
    }
}

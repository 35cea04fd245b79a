//! `ttctl controllers`.

use serde_json::{Value, json};

use super::Failure;
use crate::model::printable;
use crate::report::{Table, print, print_json};
use crate::rpc::Client;
use crate::rpc::proto::{ControllerStatus, Controllers};

pub async fn list(mut client: Client, as_json: bool) -> Result<(), Failure> {
    let all = client.controllers().await?;
    if let Some(fault) = &all.etcd_fault {
        super::warn(&[printable(fault).into()]);
    }
    super::warn(&all.warnings());
    if as_json {
        return Ok(print_json(&as_value(&all))?);
    }
    let mut table =
        Table::new(["CONTROLLER", "ROLE", "VERSION", "CLUSTER FILE", "LAG"]).numbers_from(4);
    for controller in &all.controllers {
        table.row([
            &controller.address,
            role(&all, controller),
            &controller.version,
            &checksum(controller),
            &all.lag_of(controller).to_string(),
        ]);
    }
    let lead = match all.leader.as_deref().zip(all.epoch) {
        Some((leader, epoch)) => format!("{} leads, in epoch {epoch}", printable(leader)),
        None => "No controller leads".into(),
    };
    let caveat = if all.etcd_fault.is_some() { " This is as etcd last gave it." } else { "" };
    Ok(print(format_args!("{table}\n{lead}. etcd has used {}.{caveat}\n", all.etcd_usage()))?)
}

fn role(all: &Controllers, controller: &ControllerStatus) -> &'static str {
    if all.is_leader(&controller.address) { "leader" } else { "standby" }
}

fn checksum(controller: &ControllerStatus) -> String {
    format!("{:08x}", controller.cluster_file_checksum)
}

/// Programs rely on these keys.
fn as_value(all: &Controllers) -> Value {
    let listed = all.controllers.iter().map(|controller| {
        json!({
            "address": controller.address,
            "role": role(all, controller),
            "version": controller.version,
            "cluster_file": checksum(controller),
            "lag_commits": all.lag_of(controller),
        })
    });
    json!({
        "leader": all.leader,
        "epoch": all.epoch,
        "controllers": listed.collect::<Vec<_>>(),
        "etcd_used_bytes": all.etcd_used_bytes,
        "etcd_quota_bytes": all.etcd_quota_bytes,
        "etcd_fault": all.etcd_fault,
    })
}

//! The commands for advance reservations.

use serde_json::{Value, json};

use super::Failure;
use super::json::Decimal;
use super::options::parse_when;
use crate::model::{Cores, Invalid, Label, Millis, Name, Time, list_of_hosts, parse_device};
use crate::report::job::{moment, reserved_for, reserved_part};
use crate::report::{Table, print, print_json};
use crate::rpc::Client;
use crate::rpc::proto::{Clock, Reservation, ReserveRequest, When, reserve_request::Finish};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ttctl reserve demo --account ran-lab --nodes 'edge[1-2]' --start 14:00 --duration 2h
  ttctl reserve radio --account ran-lab --nodes edge1 --device sdr:1 --cpus 4 --end 17:30
  ttctl reserve upgrade --maintenance --nodes all --start 2025-03-01T08:00 --duration 4h --reason 'new drivers'")]
#[command(group = clap::ArgGroup::new("finish").required(true))]
pub struct Reserve {
    /// What to call it
    name: Label,
    /// Whose jobs it is for
    #[arg(long, short = 'A', value_name = "NAME", required_unless_present = "maintenance")]
    account: Option<Name>,
    /// Keep every job off the nodes; one starts there only if its time limit ends before then
    #[arg(long, conflicts_with_all = ["account", "device"])]
    maintenance: bool,
    /// What the maintenance is for; users see it in `ttctl why`
    #[arg(long, value_name = "TEXT", conflicts_with = "account")]
    reason: Option<String>,
    /// Names, ranges as in 'gpu[01-04]', or all
    #[arg(long, required = true, value_name = "NODE", value_parser = list_of_hosts)]
    nodes: Vec<Vec<Name>>,
    /// Only this of each node, as in sdr:1; may be repeated [default: the whole node]
    #[arg(long, value_name = "NAME:N", value_parser = parse_device)]
    device: Vec<(Label, u32)>,
    /// The cores that are kept with the devices, with their share of memory [default: 1]
    #[arg(long, value_name = "N", requires = "device")]
    cpus: Option<Cores>,
    /// As in 2h, 14:00 or 2025-03-01T09:00 [default: now]
    #[arg(long, value_name = "WHEN", value_parser = parse_when)]
    start: Option<When>,
    /// When it ends
    #[arg(long, value_name = "WHEN", value_parser = parse_when, group = "finish")]
    end: Option<When>,
    /// How long it lasts
    #[arg(long, value_name = "DURATION", group = "finish")]
    duration: Option<Millis>,
    /// Make it even if other accounts' jobs may still be running then; they are not stopped
    #[arg(long)]
    force: bool,
}

impl Reserve {
    pub(super) async fn run(self, mut client: Client, as_json: bool) -> Result<(), Failure> {
        let request = ReserveRequest {
            name: self.name.to_string(),
            account: self.account.as_deref().unwrap_or_default().into(),
            maintenance: self.maintenance.then(|| self.reason.unwrap_or_default()),
            nodes: self.nodes.iter().flatten().map(Name::to_string).collect(),
            devices: self.device.iter().map(|(name, count)| (name.to_string(), *count)).collect(),
            millicores: self.cpus.map(|cores| cores.0),
            start: self.start,
            finish: self
                .end
                .map(Finish::End)
                .or(self.duration.map(|length| Finish::DurationMs(length.0))),
            force: self.force,
        };
        let reply = client.reserve(request).await?;
        super::warn(&reply.warnings);
        let made = reply.reservation.unwrap_or_default();
        if as_json {
            print_json(&as_value(&made))?;
        } else {
            show(&[made], reply.clock.unwrap_or_default())?;
        }
        Ok(())
    }
}

pub async fn list(mut client: Client, as_json: bool) -> Result<(), Failure> {
    let all = client.reservations().await?;
    if as_json {
        print_json(&all.reservations.iter().map(as_value).collect::<Vec<_>>())?;
    } else {
        show(&all.reservations, all.clock.unwrap_or_default())?;
    }
    Ok(())
}

fn as_value(it: &Reservation) -> Value {
    json!({
        "name": it.name,
        "account": it.maintenance.is_none().then_some(&it.account),
        "maintenance": it.maintenance.is_some(),
        "reason": it.maintenance.as_ref().filter(|reason| !reason.is_empty()),
        "user": it.user,
        "nodes": list_of_hosts(&it.nodes).unwrap_or_default(),
        "devices": it.devices,
        "cores": it.millicores.map(Decimal::of),
        "start": Decimal(it.start_ms),
        "end": Decimal(it.end_ms),
    })
}

fn show(all: &[Reservation], clock: Clock) -> Result<(), Invalid> {
    let mut table = Table::new(["NAME", "ACCOUNT", "NODES", "OF EACH", "START", "END", "BY"]);
    for it in all {
        let start = moment(Time(it.start_ms), clock);
        let end = moment(Time(it.end_ms), clock);
        table.row([
            &it.name,
            &reserved_for(it),
            &it.nodes,
            &reserved_part(it),
            &start,
            &end,
            &it.user,
        ]);
    }
    print(table)
}

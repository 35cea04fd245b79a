//! Advance reservations, as `scontrol` makes, changes and deletes them.

use super::pairs::Pairs;
use crate::model::{Millis, Name, Time, list_of_hosts, quoted};
use crate::rpc::Client;
use crate::rpc::proto::reserve_request::Finish;
use crate::rpc::proto::{Reservation, ReserveRequest};
use crate::slurm::{Outcome, Quit, connect, say, time, values, warn};

pub const NAME_KEYS: &[&str] = &["ReservationName", "Res"];
/// What Slurm makes of `Duration=UNLIMITED`.
const A_YEAR: Millis = Millis::hours(365 * 24);

pub fn state(reservation: &Reservation, now: i64) -> &'static str {
    if reservation.start_ms <= now { "ACTIVE" } else { "INACTIVE" }
}

async fn find(client: &mut Client, name: &str) -> Outcome<Reservation> {
    let all = client.reservations().await?.reservations;
    all.into_iter().find(|reservation| reservation.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        Quit::error(format!("Requested reservation is invalid: none is named {}; `scontrol show reservations` lists them", quoted(name)))
    })
}

/// The reservation that a job has named.
pub async fn for_job(client: &mut Client, name: &str) -> Outcome<Reservation> {
    let reservation = find(client, name).await?;
    if reservation.maintenance.is_some() {
        return Err(Quit::error(format!(
            "{} is a maintenance window, in which no job runs: name another",
            quoted(name)
        )));
    }
    Ok(reservation)
}

pub async fn create(mut pairs: Pairs) -> Outcome {
    let name = pairs.take(NAME_KEYS).ok_or_else(|| {
        Quit::error(
            "ttcc can create only a reservation: partitions and nodes are in the cluster file",
        )
    })?;
    let mut client = connect().await?;
    let mut request =
        changed(ReserveRequest { name, ..Default::default() }, &mut client, pairs).await?;
    if request.name.is_empty() {
        let taken = client.reservations().await?.reservations;
        let stem = if request.maintenance.is_some() { "maint" } else { &request.account };
        let mut names = (1..).map(|number| format!("{stem}_{number}"));
        request.name =
            names.find(|name| taken.iter().all(|other| other.name != *name)).unwrap_or_default();
    }
    let reply = client.reserve(request).await?;
    reply.warnings.iter().for_each(warn);
    say([format!("Reservation created: {}", reply.reservation.unwrap_or_default().name)])
}

pub async fn delete(mut pairs: Pairs) -> Outcome {
    let name = pairs.take(NAME_KEYS).ok_or_else(|| {
        Quit::error("ttcc can delete only a reservation: give ReservationName=NAME")
    })?;
    pairs.finish("deleting a reservation")?;
    Ok(connect().await?.cancel_reservation(&name).await?)
}

/// The controller has no call for this, so the reservation is replaced. It is put back if the new one is refused.
pub async fn update(client: &mut Client, name: &str, pairs: Pairs) -> Outcome {
    let old = find(client, name).await?;
    let as_it_is = ReserveRequest {
        name: old.name.clone(),
        account: old.account,
        nodes: list_of_hosts(&old.nodes)?.iter().map(Name::to_string).collect(),
        devices: old.devices,
        millicores: old.millicores,
        start: Some(time::at(Time(old.start_ms).max(time::now()))),
        finish: Some(Finish::End(time::at(Time(old.end_ms)))),
        force: false,
        maintenance: old.maintenance,
    };
    let mut new = changed(as_it_is.clone(), client, pairs).await?;
    if new.start != as_it_is.start && new.finish == as_it_is.finish {
        new.finish = Some(Finish::DurationMs(old.end_ms - old.start_ms));
    } else if let Some(Finish::DurationMs(length)) =
        new.finish.filter(|_| new.start == as_it_is.start)
    {
        // A duration counts from the start, which may have passed.
        new.finish = Some(Finish::End(time::at(Time(old.start_ms + length))));
    }
    client.cancel_reservation(&old.name).await?;
    if let Err(refusal) = client.reserve(new).await {
        client.reserve(ReserveRequest { force: true, ..as_it_is }).await?;
        return Err(refusal.into());
    }
    say(["Reservation updated.".into()])
}

async fn changed(
    mut request: ReserveRequest,
    client: &mut Client,
    mut pairs: Pairs,
) -> Outcome<ReserveRequest> {
    for flag in
        pairs.take(&["Flags"]).unwrap_or_default().split(',').filter(|flag| !flag.is_empty())
    {
        match &*flag.to_lowercase() {
            "maint" | "maintenance" => _ = request.maintenance.get_or_insert_default(),
            "ignore_jobs" => request.force = true,
            // Every reservation here is like this.
            "spec_nodes" | "all_nodes" | "part_nodes" | "magnetic" => {}
            _ => {
                return Err(Quit::error(format!(
                    "ttcc has no reservation flag {}: use MAINT or IGNORE_JOBS",
                    quoted(flag)
                )));
            }
        }
    }
    let users = pairs.take(&["Users", "User"]);
    let accounts = pairs.take(&["Accounts"]);
    if request.maintenance.is_none() {
        request.account = accounts.unwrap_or(request.account);
        if users.is_some() || request.account.is_empty() || request.account.contains(',') {
            return Err(Quit::error(
                "a reservation is for one account: give Accounts=NAME and no Users, or Flags=MAINT",
            ));
        }
    }
    request.start = pairs.read_with(&["StartTime"], time::future)?.or(request.start);
    let duration = pairs.take(&["Duration"]).map(|text| values::limit(&text)).transpose()?;
    let duration = duration.map(|length| Finish::DurationMs(length.unwrap_or(A_YEAR).0));
    request.finish = pairs
        .read_with(&["EndTime"], time::future)?
        .map(Finish::End)
        .or(duration)
        .or(request.finish);

    let partition = pairs.take(&["PartitionName"]);
    let list = pairs.take(&["Nodes"]);
    if let Some(list) = list.as_ref().filter(|list| !list.eq_ignore_ascii_case("all")) {
        request.nodes = list_of_hosts(list)?.iter().map(Name::to_string).collect();
    } else if list.is_some() || partition.is_some() {
        let mut nodes = client.nodes().await?;
        nodes.retain(|node| partition.as_ref().is_none_or(|name| node.partitions.contains(name)));
        request.nodes = nodes.into_iter().map(|node| node.name).collect();
    }
    if pairs.take(&["NodeCnt", "CoreCnt", "TRES"]).is_some() {
        return Err(Quit::error(
            "ttcc does not choose a reservation's nodes: name them with Nodes, or keep part of one with `ttctl reserve --device`",
        ));
    }
    pairs.finish("a reservation").map(|()| request)
}

//! Advance reservations, as clients ask for them and see them.

use std::collections::BTreeSet;

use super::Controller;
use crate::engine::Command;
use crate::explain;
use crate::model::{
    AdvanceReservation, Caller, Cores, Invalid, Label, MAX_NODES, Millis, Name, Purpose, Request,
    ReservedPart, invalid, quoted,
};
use crate::rpc::proto::{self, reserve_request::Finish};
use crate::rpc::{CallError, short};

/// A start that is at most this far in the past means now.
const JUST_NOW: Millis = Millis::minutes(5);
const ALL_NODES: &str = "all";

impl Controller {
    pub(super) fn reserve(
        &mut self,
        caller: &Caller,
        request: proto::ReserveRequest,
    ) -> Result<proto::ReserveReply, CallError> {
        let reservation = self.read_reservation(caller, &request)?;
        let warning = self.reservation_warning(&reservation);
        let view = Some(self.reservation_view(&reservation));
        self.apply(Command::Reserve {
            caller: caller.clone(),
            reservation: Box::new(reservation),
            force: request.force,
        })?;
        Ok(proto::ReserveReply {
            reservation: view,
            clock: Some(self.clock()),
            warnings: warning.into_iter().collect(),
        })
    }

    fn reservation_warning(&self, reservation: &AdvanceReservation) -> Option<String> {
        let Some(account) = reservation.account() else {
            return explain::runs_into_maintenance(&self.engine, reservation);
        };
        let is_open_to_all = !self.engine.settings().declares_account(account);
        is_open_to_all.then(|| {
            format!("the cluster file has no [account.{account}], so anyone can use that account")
        })
    }

    fn read_reservation(
        &self,
        caller: &Caller,
        request: &proto::ReserveRequest,
    ) -> Result<AdvanceReservation, Invalid> {
        let cluster = self.engine.cluster();
        let now = self.engine.now();
        let name: Label = request.name.parse()?;
        let purpose = read_purpose(request)?;
        if !(1..=MAX_NODES).contains(&request.nodes.len())
            || request.devices.len() > Request::MAX_DEVICE_KINDS
        {
            return Err(invalid!(
                "name 1 to {MAX_NODES} nodes, and at most {} kinds of device",
                Request::MAX_DEVICE_KINDS
            ));
        }
        let node = |name: &String| {
            let found = cluster.find(name).filter(|&node| !cluster.node(node).retired);
            found.ok_or_else(|| {
                invalid!("there is no node {}: `ttctl nodes` lists them", quoted(name))
            })
        };
        let nodes: BTreeSet<_> =
            if request.nodes == [ALL_NODES] && cluster.find(ALL_NODES).is_none() {
                cluster.members().collect()
            } else {
                request.nodes.iter().map(node).collect::<Result<_, _>>()?
            };
        let devices = request
            .devices
            .iter()
            .filter(|&(_, &count)| count > 0)
            .map(|(name, &count)| Ok((name.parse()?, count)));
        let cores = request.millicores.map_or(Cores::ONE, Cores).min(Cores::MAX);
        let part = Some(ReservedPart { cores, devices: devices.collect::<Result<_, Invalid>>()? })
            .filter(|part| !part.devices.is_empty());
        let from = request.start.unwrap_or_default().resolve(now)?.unwrap_or(now);
        if now - from > JUST_NOW {
            return Err(invalid!(
                "its start is {} ago: check the date, or give none to start now",
                now - from
            ));
        }
        let from = from.max(now);
        let until = match request.finish {
            Some(Finish::End(when)) => when.resolve(now)?,
            Some(Finish::DurationMs(length)) => Some(from + Millis::checked(length)?),
            None => None,
        };
        let until =
            until.ok_or_else(|| invalid!("a reservation needs an end: give one, or a duration"))?;
        Ok(AdvanceReservation {
            name: (*name).into(),
            purpose,
            by: caller.user.clone(),
            nodes: nodes.into_iter().collect(),
            part,
            from,
            until,
        })
    }

    pub(super) fn reservations(&self) -> proto::Reservations {
        let reservations = self
            .engine
            .advance_reservations()
            .iter()
            .map(|reservation| self.reservation_view(reservation))
            .collect();
        proto::Reservations { reservations, clock: Some(self.clock()) }
    }

    fn reservation_view(&self, reservation: &AdvanceReservation) -> proto::Reservation {
        let devices = reservation.part.iter().flat_map(|part| &part.devices);
        proto::Reservation {
            name: reservation.name.as_str().into(),
            account: reservation
                .account()
                .map(|account| account.as_str().into())
                .unwrap_or_default(),
            maintenance: match &reservation.purpose {
                Purpose::Account(_) => None,
                Purpose::Maintenance { reason } => Some(reason.clone()),
            },
            nodes: self.engine.cluster().host_list(reservation.nodes.iter().copied()),
            devices: devices.map(|(name, &count)| (name.to_string(), count)).collect(),
            millicores: reservation.part.as_ref().map(|part| part.cores.0),
            start_ms: reservation.from.0,
            end_ms: reservation.until.0,
            user: reservation.by.as_str().into(),
        }
    }
}

fn read_purpose(request: &proto::ReserveRequest) -> Result<Purpose, Invalid> {
    let account: Name = request.account.parse()?;
    match &request.maintenance {
        None if account.is_empty() => {
            Err(invalid!("say what it is for: name an account, or make it a maintenance window"))
        }
        None => Ok(Purpose::Account(account)),
        Some(_) if !account.is_empty() || !request.devices.is_empty() => Err(invalid!(
            "a maintenance window takes whole nodes from everyone: leave out the account and the devices"
        )),
        Some(reason) => Ok(Purpose::Maintenance { reason: short(reason.clone()) }),
    }
}

//! Advance reservations, as clients ask for them and see them.

use tonic::Status;

use super::Controller;
use crate::engine::Command;
use crate::model::{
    AdvanceReservation, Caller, Cores, Invalid, Label, MAX_NODES, Millis, Name, Request,
    ReservedPart, invalid, quoted,
};
use crate::rpc::proto::{self, reserve_request::Finish};

/// A start that is no longer ago means now.
const JUST_NOW: Millis = Millis::minutes(5);

impl Controller {
    pub(super) fn reserve(
        &mut self,
        caller: &Caller,
        request: proto::ReserveRequest,
    ) -> Result<proto::ReserveReply, Status> {
        let booking = self.booking(caller, &request)?;
        let open = !self.engine.settings().accounts.contains_key(&booking.account);
        let warning = open.then(|| {
            format!(
                "the cluster file has no [account.{}], so anyone can use that account",
                booking.account
            )
        });
        let reservation = Some(self.reservation_view(&booking));
        self.apply(Command::Reserve {
            caller: caller.clone(),
            reservation: booking.into(),
            force: request.force,
        })?;
        Ok(proto::ReserveReply {
            reservation,
            clock: Some(self.clock()),
            warnings: warning.into_iter().collect(),
        })
    }

    fn booking(
        &self,
        caller: &Caller,
        request: &proto::ReserveRequest,
    ) -> Result<AdvanceReservation, Invalid> {
        let (cluster, now) = (self.engine.cluster(), self.engine.now());
        let (name, account): (Label, Name) = (request.name.parse()?, request.account.parse()?);
        if !(1..=MAX_NODES).contains(&request.nodes.len())
            || request.devices.len() > Request::MAX_DEVICE_KINDS
            || account.is_empty()
        {
            return Err(invalid!(
                "name an account, 1 to {MAX_NODES} nodes, and at most {} kinds of device",
                Request::MAX_DEVICE_KINDS
            ));
        }
        let node = |name: &String| {
            let found = cluster.find(name).filter(|&node| !cluster.node(node).retired);
            found.ok_or_else(|| {
                invalid!("there is no node {}: `ttctl nodes` lists them", quoted(name))
            })
        };
        let nodes =
            request.nodes.iter().map(node).collect::<Result<std::collections::BTreeSet<_>, _>>()?;
        let devices = request
            .devices
            .iter()
            .filter(|device| *device.1 > 0)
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
            account,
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
            .map(|booking| self.reservation_view(booking))
            .collect();
        proto::Reservations { reservations, clock: Some(self.clock()) }
    }

    fn reservation_view(&self, booking: &AdvanceReservation) -> proto::Reservation {
        let devices = booking.part.iter().flat_map(|part| &part.devices);
        proto::Reservation {
            name: booking.name.as_str().into(),
            account: booking.account.as_str().into(),
            nodes: self.engine.cluster().host_list(booking.nodes.iter().copied()),
            devices: devices.map(|(name, &count)| (name.to_string(), count)).collect(),
            millicores: booking.part.as_ref().map(|part| part.cores.0),
            start_ms: booking.from.0,
            end_ms: booking.until.0,
            user: booking.by.as_str().into(),
        }
    }
}

//! Making and ending advance reservations.

use super::{Engine, Refusal};
use crate::model::{AdvanceReservation, Caller, Millis, Name, Time, compress_hosts, quoted};

const MAX_BOOKINGS: usize = 1000;
/// How many jobs a message names.
const NAMED: usize = 5;

impl Engine {
    pub fn advance_reservations(&self) -> &[AdvanceReservation] {
        self.sched.state().advance_reservations()
    }

    fn may_reserve_for(&self, caller: &Caller, account: &Name) -> Result<(), Refusal> {
        let granted = self
            .settings
            .accounts
            .get(account)
            .is_some_and(|it| it.may_reserve && it.members.include(caller));
        (caller.admin || granted).then_some(()).ok_or_else(|| {
            Refusal::Denied(format!(
                "{} may not reserve for account {account}: ask an administrator to do it, or to make you a \
                 member of [account.{account}] and set its may_reserve",
                caller.user
            ))
        })
    }

    /// With `force`, jobs that are in the way go on running into it.
    pub fn reserve(
        &mut self,
        caller: &Caller,
        reservation: AdvanceReservation,
        force: bool,
    ) -> Result<(), Refusal> {
        self.may_reserve_for(caller, &reservation.account)?;
        let refuse = |why: String| Err(Refusal::WrongState(why));
        if reservation.until <= reservation.from.max(self.now) {
            return Err(Refusal::Invalid(
                "it would be over before it began: give a later end".into(),
            ));
        } else if self.advance_reservations().iter().any(|old| old.name == reservation.name) {
            return refuse(format!(
                "there is a reservation {} already: choose another name",
                quoted(&reservation.name)
            ));
        } else if self.advance_reservations().len() == MAX_BOOKINGS {
            return refuse(format!(
                "there are {MAX_BOOKINGS} reservations, which is the most: wait for one to end"
            ));
        }
        for spec in reservation.nodes.iter().map(|&node| &self.cluster().node(node).spec) {
            let mut devices = reservation.part.iter().flat_map(|part| &part.devices);
            if let Some((name, count)) =
                devices.find(|&(name, count)| spec.devices.get(name) < Some(count))
            {
                let has = spec.devices.get(name).unwrap_or(&0);
                return refuse(format!(
                    "node {} has {has} {name}, and not {count}: see `ttctl nodes`",
                    spec.name
                ));
            }
        }
        if let Some((node, rivals)) =
            crate::sched::overbooked_node(self.sched.state(), &reservation)
        {
            let (node, names) = (
                &self.cluster().node(node).spec.name,
                rivals.iter().take(NAMED).map(|it| quoted(&it.name)),
            );
            return refuse(match names.collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => {
                    format!("node {node} has fewer cores than that: see `ttctl nodes`")
                }
                names => format!(
                    "node {node} is reserved for part of that time by {names}: see `ttctl reservations`"
                ),
            });
        }
        let in_the_way = crate::sched::jobs_in_the_way(self.sched.state(), &reservation);
        if let Some(&last) = in_the_way.values().max().filter(|_| !force) {
            let jobs = in_the_way
                .keys()
                .take(NAMED)
                .filter_map(|&id| Some(self.job(id)?.reference().to_string()));
            let later = match last {
                Time::MAX => "wait for them, since not all have a limit".into(),
                _ => format!("start in {} or later", last - self.now + Millis::minutes(1)),
            };
            return refuse(format!(
                "jobs of other accounts may still be running then ({}): {later}, or let them run into it with --force",
                jobs.collect::<Vec<_>>().join(", ")
            ));
        }
        self.set_advance_reservations([self.advance_reservations(), &[reservation]].concat());
        Ok(())
    }

    pub fn cancel_reservation(&mut self, caller: &Caller, name: &str) -> Result<(), Refusal> {
        let (named, rest): (Vec<_>, _) = self
            .advance_reservations()
            .iter()
            .cloned()
            .partition(|reservation| reservation.name.eq_ignore_ascii_case(name));
        let unknown = || {
            Refusal::Invalid(format!(
                "there is no reservation {}: `ttctl reservations` lists them",
                quoted(name)
            ))
        };
        self.may_reserve_for(caller, &named.first().ok_or_else(unknown)?.account)?;
        self.set_advance_reservations(rest);
        Ok(())
    }

    pub fn booked_nodes(&self, reservation: &AdvanceReservation) -> String {
        compress_hosts(
            reservation.nodes.iter().map(|&node| self.cluster().node(node).spec.name.as_str()),
        )
    }

    pub(super) fn set_advance_reservations(&mut self, mut all: Vec<AdvanceReservation>) {
        all.retain(|reservation| reservation.until > self.now);
        all.sort_by_key(|reservation| reservation.from);
        let edges = all.iter().flat_map(|reservation| [reservation.from, reservation.until]);
        (self.bookings_due, self.bookings_changed) =
            (edges.filter(|&edge| edge > self.now).min(), true);
        let queued = self
            .jobs
            .from(crate::model::JobId::FIRST)
            .filter(|record| self.sched.state().queued_count(record.job.id).is_some());
        let queued: Vec<_> = queued
            .filter(|record| record.info.account.is_some())
            .map(|record| &record.info)
            .collect();
        self.sched.set_advance_reservations(all, queued.into_iter());
        self.request_pass(Millis::ZERO);
    }
}

//! The agent's logic, as a state machine that does no I/O. Whatever is repeated or lost on the
//! way, it starts an attempt at most once and reports its end until told to forget it.

use std::collections::BTreeMap;

use crate::model::{AttemptId, Epoch, Exit, ExitStatus, Interruption, Time};
use crate::rpc::StopMode;
use crate::rpc::proto::Launch;
use crate::rpc::proto::controller_message::Message as Order;

#[derive(Debug, Clone)]
pub enum Event {
    /// A new stream to the controller is open.
    Connected,
    /// The controller is one of several, and says that it leads in this epoch.
    Welcomed(Epoch),
    Launch(AttemptId, Box<Launch>),
    Stop(AttemptId, StopMode),
    Forget(AttemptId),
    /// The attempt's supervisor is gone.
    Ended(AttemptId, Exit),
}

impl Event {
    /// Returns `None` for an order that changes neither the epoch, nor which attempts are on record, nor their phase.
    pub fn of(order: Order) -> Option<Self> {
        match order {
            Order::Launch(launch) => Some(Self::Launch(launch.attempt.into(), Box::new(launch))),
            Order::Stop(stop) => Some(Self::Stop(stop.attempt.into(), stop.manner())),
            Order::Forget(attempt) => Some(Self::Forget(Some(attempt).into())),
            Order::Welcome(welcome) => welcome.epoch.map(|epoch| Self::Welcomed(epoch.into())),
            Order::Amend(_) | Order::Open(_) | Order::Signal(_) | Order::StepSignal(_) => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Say hello, naming every attempt on record.
    Greet(Vec<AttemptId>),
    Report(AttemptId, Exit),
    Start(AttemptId, Box<Launch>),
    Stop(AttemptId, StopMode),
    /// Delete the attempt's record.
    Remove(AttemptId),
    /// Store it, for the machine that follows a restart.
    RecordEpoch(Epoch),
    /// Close the stream and heed no more of its orders, since its controller has been replaced.
    HangUp,
}

enum Phase {
    /// Holds the harshest mode in which the attempt has been told to stop, if any.
    Running(Option<StopMode>),
    Ended(Exit),
}

pub struct Machine {
    attempts: BTreeMap<AttemptId, Phase>,
    /// The latest that it has seen.
    epoch: Option<Epoch>,
}

impl Machine {
    /// Each attempt that is `recovered` counts as running until its [`Event::Ended`].
    pub fn new(recovered: impl IntoIterator<Item = AttemptId>, epoch: Option<Epoch>) -> Self {
        let attempts = recovered.into_iter().map(|id| (id, Phase::Running(None))).collect();
        Self { attempts, epoch }
    }

    pub fn handle(&mut self, now: Time, event: Event) -> Vec<Action> {
        match event {
            Event::Connected => {
                let reports = self.attempts.iter().filter_map(|(&id, phase)| match phase {
                    Phase::Ended(exit) => Some(Action::Report(id, exit.clone())),
                    Phase::Running(_) => None,
                });
                let greeting = Action::Greet(self.attempts.keys().copied().collect());
                std::iter::once(greeting).chain(reports).collect()
            }
            Event::Welcomed(epoch) => match self.epoch {
                Some(latest) if epoch == latest => Vec::new(),
                Some(latest) if epoch.is_before(latest) => vec![Action::HangUp],
                _ => {
                    self.epoch = Some(epoch);
                    vec![Action::RecordEpoch(epoch)]
                }
            },
            Event::Launch(id, _) if self.attempts.contains_key(&id) => Vec::new(),
            Event::Launch(id, launch) => {
                self.attempts.insert(id, Phase::Running(None));
                vec![Action::Start(id, launch)]
            }
            Event::Stop(id, mode) => self.stop(now, id, mode),
            Event::Forget(id) if matches!(self.attempts.get(&id), Some(Phase::Ended(_))) => {
                self.attempts.remove(&id);
                vec![Action::Remove(id)]
            }
            Event::Forget(_) => Vec::new(),
            Event::Ended(id, exit) => {
                self.attempts.insert(id, Phase::Ended(exit.clone()));
                vec![Action::Report(id, exit)]
            }
        }
    }

    fn stop(&mut self, now: Time, id: AttemptId, mode: StopMode) -> Vec<Action> {
        match self.attempts.get_mut(&id) {
            Some(Phase::Running(told)) if Some(mode) > *told => {
                *told = Some(mode);
                vec![Action::Stop(id, mode)]
            }
            Some(_) => Vec::new(),
            // The attempt's launch was lost on the way, so it ends without having started.
            None => {
                let status =
                    ExitStatus::NotStarted("it was stopped before it reached its node".into());
                let exit = Exit::new(status, Some(Interruption::Stop), now);
                self.handle(now, Event::Ended(id, exit))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{JobId, LogId};

    const ID: AttemptId = AttemptId { job: JobId(7), number: 1 };
    const EXIT: Exit = Exit::new(ExitStatus::Code(0), None, Time(5));

    fn run(machine: &mut Machine, events: impl IntoIterator<Item = Event>) -> Vec<Action> {
        events.into_iter().flat_map(|event| machine.handle(Time(0), event)).collect()
    }

    fn launch() -> Event {
        Event::Launch(ID, Box::default())
    }

    #[test]
    fn a_repeated_launch_starts_nothing_before_or_after_the_end_or_a_restart() {
        let actions = run(
            &mut Machine::new([], None),
            [launch(), launch(), Event::Ended(ID, EXIT), launch()],
        );
        assert_eq!(actions, [Action::Start(ID, Box::default()), Action::Report(ID, EXIT)]);
        assert_eq!(run(&mut Machine::new([ID], None), [launch()]), []);
    }

    #[test]
    fn an_end_is_reported_on_every_connection_until_it_is_forgotten() {
        let mut machine = Machine::new([ID], None);
        assert_eq!(run(&mut machine, [Event::Forget(ID)]), [], "it is still running");
        run(&mut machine, [Event::Ended(ID, EXIT)]);
        assert_eq!(
            run(&mut machine, [Event::Connected, Event::Forget(ID), Event::Connected]),
            [
                Action::Greet(vec![ID]),
                Action::Report(ID, EXIT),
                Action::Remove(ID),
                Action::Greet(vec![])
            ]
        );
    }

    #[test]
    fn an_earlier_epoch_is_refused_unless_it_is_of_another_log() {
        let epoch = |log, number| Epoch { log: LogId(log), number };
        let offered = [epoch(1, 4), epoch(1, 5), epoch(1, 9), epoch(1, 5), epoch(2, 1)];
        assert_eq!(
            run(&mut Machine::new([], Some(epoch(1, 5))), offered.map(Event::Welcomed)),
            [
                Action::HangUp,
                Action::RecordEpoch(epoch(1, 9)),
                Action::HangUp,
                Action::RecordEpoch(epoch(2, 1))
            ]
        );
    }

    #[test]
    fn only_a_harsher_stop_is_passed_on() {
        let stops = [StopMode::Warn, StopMode::Warn, StopMode::Kill, StopMode::Terminate];
        assert_eq!(
            run(&mut Machine::new([ID], None), stops.map(|mode| Event::Stop(ID, mode))),
            [Action::Stop(ID, StopMode::Warn), Action::Stop(ID, StopMode::Kill)]
        );
    }

    #[test]
    fn a_stop_that_overtakes_its_launch_ends_the_attempt_unstarted() {
        let actions =
            run(&mut Machine::new([], None), [Event::Stop(ID, StopMode::Terminate), launch()]);
        assert!(matches!(
            actions[..],
            [Action::Report(ID, Exit { status: ExitStatus::NotStarted(_), .. })]
        ));
    }
}

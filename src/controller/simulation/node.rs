//! A node: the agent's real state machine, over pretend processes and a pretend disk.

use std::collections::{BTreeMap, VecDeque};

use super::Term;
use crate::agent::machine::{Action, Event, Machine};
use crate::model::{AttemptId, Epoch, Exit, ExitStatus, Interruption, Millis, Time};
use crate::rpc::proto::agent_message::Message as Report;
use crate::rpc::{self, proto};

pub const CORES: u64 = 4;

enum Record {
    Running { lease: proto::Lease, stopping: bool, standby: bool, launched_in: Term },
    Ended(Exit),
}

#[derive(Default)]
pub struct Node {
    pub name: String,
    /// Absent while the agent is dead.
    agent: Option<Machine>,
    spool: BTreeMap<AttemptId, Record>,
    epoch: Option<Epoch>,
    /// That of the controller whose orders it is being given.
    pub heeded_term: Term,
    pub hangs_up: bool,
    boots: u32,
    pub skew: Millis,
    /// What the agent has said that is not yet on a connection.
    pub said: VecDeque<Report>,
    pub started: Vec<AttemptId>,
    pub completed: Vec<AttemptId>,
}

impl Node {
    pub fn is_idle(&self) -> bool {
        self.spool.is_empty()
    }

    pub fn kill_agent(&mut self) {
        self.agent = None;
    }

    pub fn reboot(&mut self, now: Time) {
        (self.agent, self.boots) = (None, self.boots + 1);
        for record in
            self.spool.values_mut().filter(|record| matches!(record, Record::Running { .. }))
        {
            *record = Record::Ended(Exit::new(ExitStatus::Lost("rebooted".into()), None, now));
        }
    }

    /// Starts the agent if it is dead, and has it greet the controller.
    pub fn greet(&mut self, now: Time) {
        let is_new = self.agent.is_none();
        self.agent.get_or_insert_with(|| Machine::new(self.spool.keys().copied(), self.epoch));
        self.said.clear();
        self.handle(now, Event::Connected);
        let ended = |(&id, record): (&AttemptId, &Record)| match record {
            Record::Ended(exit) if is_new => Some(Event::Ended(id, exit.clone())),
            _ => None,
        };
        for event in self.spool.iter().filter_map(ended).collect::<Vec<_>>() {
            self.handle(now, event);
        }
    }

    /// Ends one of the running attempts, chosen by `pick`.
    pub fn end_one(&mut self, now: Time, pick: usize) {
        let running = self.spool.iter().filter_map(|(&id, record)| match record {
            Record::Running { stopping, standby, .. } => {
                (*stopping || !standby).then_some((id, *stopping))
            }
            Record::Ended(_) => None,
        });
        let Some((id, stopped)) = running.cycle().nth(pick) else { return };
        let status = if stopped { ExitStatus::Signal(15) } else { ExitStatus::Code(0) };
        let exit = Exit::new(status, stopped.then_some(Interruption::Stop), now + self.skew);
        self.completed.extend((!stopped).then_some(id));
        self.spool.insert(id, Record::Ended(exit.clone()));
        self.handle(now, Event::Ended(id, exit));
    }

    pub fn handle(&mut self, now: Time, event: Event) {
        let Some(agent) = &mut self.agent else { return };
        for action in agent.handle(now + self.skew, event) {
            match action {
                Action::Greet(attempts) => self.said.push_back(Report::Hello(proto::Hello {
                    node: self.name.clone(),
                    identity: self.name.clone(),
                    boot: self.boots.to_string(),
                    attempts: attempts.into_iter().map(Into::into).collect(),
                    ..proto::Hello::default()
                })),
                Action::Report(id, exit) => {
                    self.said.push_back(Report::Exited(rpc::exited(id, exit)))
                }
                Action::Start(id, launch) => self.start(id, launch.lease.unwrap(), launch.standby),
                Action::Stop(id, _) => {
                    if let Some(Record::Running { stopping, launched_in, .. }) =
                        self.spool.get_mut(&id)
                    {
                        assert!(
                            self.heeded_term >= *launched_in,
                            "{id} is stopped by a deposed leader"
                        );
                        *stopping = true;
                    }
                }
                Action::Remove(id) => drop(self.spool.remove(&id)),
                Action::RecordEpoch(epoch) => self.epoch = Some(epoch),
                Action::HangUp => self.hangs_up = true,
            }
        }
    }

    /// Checks against what really runs here, which includes what the controller has given up on.
    fn start(&mut self, id: AttemptId, lease: proto::Lease, standby: bool) {
        let mut cores = lease.millicores;
        for record in self.spool.values() {
            let Record::Running { lease: other, .. } = record else { continue };
            cores += other.millicores;
            let shared =
                other.gpus.iter().find(|card| lease.gpus.iter().any(|own| own.index == card.index));
            assert_eq!(shared, None, "{id} is given a card that is in use");
        }
        assert!(cores <= 1000 * CORES, "{id} is given cores that are in use");
        self.started.extend((!standby).then_some(id));
        self.spool.insert(
            id,
            Record::Running { lease, stopping: false, standby, launched_in: self.heeded_term },
        );
    }
}

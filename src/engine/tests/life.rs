//! Whatever happens, under any policy: nothing is over-leased, and no job is lost.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::strategies::{job, node, nodes, reservation, settings};
use super::{Rig, admin};
use crate::engine::{Action, Archive, Command, Observation, Submission, Update, WaitingUpdate};
use crate::model::{AdvanceReservation, ExitStatus, JobId, JobSpec, Millis, NodeId, NodeSpec};
use crate::sched::PolicyKind;
use crate::sched::diagnose;

#[derive(Debug, Clone)]
enum Event {
    Submit(JobSpec, Option<&'static str>, Option<(&'static str, Index)>),
    Exit(Index, ExitStatus),
    Control(Index, Action),
    Pass(i64),
    SetUp(Index, bool),
    Redeclare(Index, NodeSpec),
    Restart,
    Update(Index, i64, bool),
    /// It asks for what another job would, and gets this priority.
    Respecify(Index, JobSpec, u32),
    FailNode(Index),
    Withhold(Index, u16),
    Reserve(AdvanceReservation, bool),
    Reconfigure(PolicyKind),
}

fn event() -> impl Strategy<Value = Event> {
    let array = prop::option::weighted(0.2, select(&["0-2", "1-4%2"][..]));
    let kinds = &["after", "afterok", "afternotok", "afterany", "aftercorr", "singleton"][..];
    let dependency = prop::option::weighted(0.2, (select(kinds), any::<Index>()));
    let statuses = vec![
        ExitStatus::Code(0),
        ExitStatus::Code(0),
        ExitStatus::Code(1),
        ExitStatus::Lost("".into()),
        ExitStatus::Refused("".into()),
        ExitStatus::UserUnavailable("".into()),
    ];
    let actions = &[
        Action::Cancel,
        Action::Hold,
        Action::Release,
        Action::Requeue,
        Action::RequeueHeld,
        Action::Suspend,
        Action::Resume,
    ][..];
    prop_oneof![
        10 => (job(0.7), array, dependency).prop_map(|(a, b, c)| Event::Submit(a, b, c)),
        6 => (any::<Index>(), select(statuses)).prop_map(|(a, b)| Event::Exit(a, b)),
        3 => (any::<Index>(), select(actions)).prop_map(|(a, b)| Event::Control(a, b)),
        3 => (0..30i64).prop_map(Event::Pass),
        1 => (any::<Index>(), any::<bool>()).prop_map(|(a, b)| Event::SetUp(a, b)),
        1 => (any::<Index>(), node()).prop_map(|(a, b)| Event::Redeclare(a, b)),
        1 => Just(Event::Restart),
        2 => (any::<Index>(), 1..90i64, any::<bool>()).prop_map(|(a, b, c)| Event::Update(a, b, c)),
        2 => (any::<Index>(), job(1.0), 0..3u32).prop_map(|(a, b, c)| Event::Respecify(a, b, c)),
        1 => any::<Index>().prop_map(Event::FailNode),
        1 => (any::<Index>(), 0..4u16).prop_map(|(a, b)| Event::Withhold(a, b)),
        1 => (reservation(), any::<bool>()).prop_map(|(a, b)| Event::Reserve(a, b)),
        1 => select(PolicyKind::all().collect::<Vec<_>>()).prop_map(Event::Reconfigure),
    ]
}

impl Rig {
    fn apply(&mut self, event: Event) {
        let jobs = self.engine.counters().jobs as usize;
        let nodes = self.engine.cluster().len();
        let job = |at: Index| JobId(at.index(jobs.max(1)) as u64 + 1);
        let node = |at: Index| NodeId(at.index(nodes) as u32);
        match event {
            Event::Submit(spec, array, dependency) => {
                let dependency = dependency.map(|(kind, at)| match kind {
                    "singleton" => kind.parse().unwrap(),
                    _ => format!("{kind}:{}", job(at)).parse().unwrap(),
                });
                let array = array.map(|text| text.parse().unwrap());
                _ = self.submit_whole(Submission {
                    spec,
                    array,
                    dependency,
                    ..Submission::default()
                });
            }
            Event::Exit(at, status) => {
                let picked = self.running.keys().nth(at.index(self.running.len().max(1))).copied();
                picked.into_iter().for_each(|attempt| self.exit(attempt, status.clone()));
            }
            Event::Control(at, action) => {
                _ = self.control(job(at), action);
            }
            Event::Pass(minutes) => self.advance(self.engine.now() + Millis::minutes(minutes)),
            Event::SetUp(at, true) => self.engine.observe(Observation::NodeUp(node(at))),
            Event::SetUp(at, false) => self.engine.observe(Observation::NodeDown(node(at))),
            Event::Redeclare(at, spec) => {
                let name = self.engine.cluster().node(node(at)).spec.name.clone();
                self.engine.observe(Observation::NodeDeclared(NodeSpec { name, ..spec }.into()));
            }
            Event::Restart => self.restart(),
            Event::Update(at, minutes, demote) => {
                let qos = demote.then(|| "bronze".parse().unwrap());
                let update = Update {
                    limit: Some(Some(Millis::minutes(minutes))),
                    qos,
                    ..Update::default()
                };
                _ = self.command(Command::Update {
                    caller: admin("root"),
                    target: job(at).into(),
                    update: Box::new(update),
                });
            }
            Event::Respecify(at, like, priority) => {
                let while_waiting = WaitingUpdate {
                    request: Some(like.request),
                    account: like.account,
                    preemptible: Some(like.options.preemptible),
                    ..WaitingUpdate::default()
                };
                let update = Update {
                    nice: like.options.nice,
                    priority: Some(priority),
                    while_waiting,
                    ..Update::default()
                };
                _ = self.command(Command::Update {
                    caller: admin("root"),
                    target: job(at).into(),
                    update: Box::new(update),
                });
            }
            Event::FailNode(at) => {
                self.step();
                self.fail_node(node(at));
            }
            Event::Withhold(at, card) => self.withhold(node(at), &[card]),
            Event::Reserve(reservation, force) => _ = self.reserve(reservation, force),
            Event::Reconfigure(policy) => {
                self.step();
                self.policy = policy;
                self.command(Command::Reconfigure {
                    settings: self.engine.settings.clone(),
                    policy,
                })
                .unwrap();
            }
        }
    }

    /// Brings every node up, releases every job, and lets everything run to its end.
    fn drain(&mut self) {
        for _ in 0..1000 {
            self.all_up();
            for id in (1..=self.engine.counters().jobs).map(JobId) {
                _ = self.control(id, Action::Release);
            }
            self.step();
            if let Some(&attempt) = self.running.keys().next() {
                self.exit(attempt, ExitStatus::Code(0));
            } else if let Some(wake) = self.engine.next_wake() {
                self.advance(wake);
            } else if let Some(id) = self.too_big() {
                self.control(id, Action::Cancel).unwrap();
            } else {
                return;
            }
        }
        panic!("the engine never comes to rest");
    }

    /// A job that no longer fits, since its node has shrunk.
    fn too_big(&self) -> Option<JobId> {
        let mut infos = self.engine.jobs.records_from(JobId::FIRST).map(|record| &record.info);
        let too_big =
            infos.find(|info| diagnose::infeasible(self.engine.planned(), info).is_some());
        too_big.map(|info| info.id)
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(1500))]

    #[test]
    fn no_node_or_pool_is_ever_overdrawn_and_every_job_ends(
        policy in prop_oneof![Just(PolicyKind::default()), select(PolicyKind::all().collect::<Vec<_>>())],
        settings in settings(),
        nodes in nodes(),
        events in prop::collection::vec((event(), prop::bool::weighted(0.7)), 1..60),
    ) {
        let mut rig = Rig::new(settings, policy, nodes);
        for (event, ends_batch) in events {
            rig.apply(event);
            if ends_batch {
                rig.step();
            }
        }
        rig.drain();
        for id in (1..=rig.engine.counters().jobs).map(JobId) {
            prop_assert!(rig.store.job(id).is_some(), "job {id} is {:?}", rig.engine.job(id));
        }
    }
}

use super::*;
use crate::engine::{Effect, query};
use crate::model::{Cores, Gpu, Gpus, JobState, Label, Memory, NodeId, Settings};
use crate::sched::PolicyKind;

struct Rig {
    mirror: Mirror<&'static str>,
    engine: Engine,
}

fn cards(count: u64) -> Resources {
    Resources { gpus: Gpus::whole(count), ..Resources::default() }
}

fn spec(key: &str, count: u64) -> Box<JobSpec> {
    let request = cards(count).on_each_of(1).into();
    JobSpec { user: key.into(), account: Some(key.into()), request, ..JobSpec::default() }.into()
}

fn run(key: &str, count: u64) -> Run {
    let holding = Holding { node: "n1".into(), resources: cards(count), gpu_type: None };
    Run { spec: spec(key, count), holdings: vec![holding] }
}

impl Rig {
    fn with_cards(count: usize) -> Self {
        let engine = Engine::new(Settings::default().into(), PolicyKind::default(), Time(0));
        let mut rig = Self { mirror: Mirror::new("other"), engine };
        rig.resize(count);
        rig
    }

    fn resize(&mut self, count: usize) {
        let spec = NodeSpec {
            name: "n1".into(),
            cores: Cores::whole(8),
            memory: Memory::GIB,
            gpus: vec![Gpu::of_type(Label::literal("t4")); count],
            ..NodeSpec::default()
        };
        self.mirror.declare_node(spec, &Availability::Up, &mut self.engine);
        self.mirror.take_in(Vec::new(), &mut self.engine);
    }

    fn see(&mut self, key: &'static str, stage: Stage) {
        self.mirror.take_in(vec![Sighting { key, since: Time(0), stage }], &mut self.engine);
    }

    fn see_waiting(&mut self, key: &'static str, count: u64) {
        self.see(key, Stage::Waiting { spec: spec(key, count), obstacle: None });
    }

    /// The jobs that a pass launches.
    fn launches(&mut self) -> Vec<&'static str> {
        let output = self.engine.apply(self.engine.now(), Command::Schedule, &NoArchive);
        let launched = output.effects.iter().filter(|effect| matches!(effect, Effect::Launch(_)));
        launched.map(|effect| *self.mirror.key_of(effect.attempt().unwrap().job).unwrap()).collect()
    }

    fn cards_of(&self, key: &'static str) -> usize {
        self.mirror.job(&key, &self.engine).unwrap().running().unwrap().allocation[0].gpus.len()
    }
}

#[test]
fn what_comes_free_on_an_overdrawn_node_goes_to_the_job_that_is_using_it() {
    let mut rig = Rig::with_cards(4);
    rig.see("first", Stage::Running(run("first", 3)));
    rig.see("second", Stage::Running(run("second", 3)));
    rig.see_waiting("waiting", 2);
    assert_eq!(rig.cards_of("second"), 1);

    rig.see("first", Stage::Ended(Outcome::Cancelled));
    assert_eq!(rig.cards_of("second"), 3);
    assert!(rig.launches().is_empty());
    rig.see("second", Stage::Ended(Outcome::Cancelled));
    assert_eq!(rig.launches(), ["waiting"]);
}

#[test]
fn a_busy_node_changes_size_at_once() {
    let mut rig = Rig::with_cards(2);
    rig.see("daemon", Stage::Running(run("daemon", 1)));
    rig.see_waiting("wide", 3);
    assert!(rig.mirror.obstacle(&"wide").is_some());
    assert!(rig.launches().is_empty());

    rig.resize(4);
    rig.see_waiting("wide", 3);
    assert_eq!(rig.cards_of("daemon"), 1);
    assert_eq!(rig.launches(), ["wide"]);
}

#[test]
fn a_job_that_runs_on_an_unknown_node_is_never_launched_and_is_counted_once_the_node_is_known() {
    let mut rig = Rig::with_cards(2);
    let mut elsewhere = run("stray", 1);
    elsewhere.holdings[0].node = "n2".into();
    rig.see("stray", Stage::Running(elsewhere));
    assert!(rig.launches().is_empty());

    let twin = NodeSpec { name: "n2".into(), ..rig.engine.cluster().node(NodeId(0)).spec.clone() };
    rig.mirror.declare_node(twin, &Availability::Up, &mut rig.engine);
    rig.mirror.take_in(Vec::new(), &mut rig.engine);
    assert_eq!(rig.cards_of("stray"), 1);
}

#[test]
fn a_past_run_counts_against_its_account_and_a_plan_that_is_put_back_has_not_run() {
    let mut rig = Rig::with_cards(1);
    let hour = Time(0) + Millis::hours(1);
    let done = Outcome::Exited(ExitStatus::Code(0));
    let past = Sighting::of_past_run("past", run("past", 1), Time(0), hour, done);
    rig.mirror.catch_up(past.into(), hour, &mut rig.engine);
    assert_eq!(rig.engine.job(JobId::FIRST).unwrap().state(), JobState::Completed);
    let shares = query::shares(&rig.engine);
    let of_account = shares.iter().find(|share| share.account.as_deref() == Some("past")).unwrap();
    assert!((0.98..1.0).contains(&of_account.recent_hours), "{}", of_account.recent_hours);

    rig.see_waiting("planned", 1);
    assert_eq!(rig.launches(), ["planned"]);
    rig.engine.apply(hour + Millis::hours(1), Command::Tick, &NoArchive);
    rig.mirror.put_back(&"planned", &mut rig.engine);
    let job = rig.mirror.job(&"planned", &rig.engine).unwrap();
    assert_eq!(
        (job.state(), job.elapsed, job.first_start),
        (JobState::Pending, Millis::ZERO, None)
    );
}

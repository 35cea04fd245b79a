//! A job of many steps, and nodes that report on many jobs.

use std::time::Duration;

use tokio::sync::mpsc;

use super::{LINEAR, report_client};
use crate::agents::{Event, Running, attach};
use crate::cost::{compare, cost_of, cost_to, tenfold};
use crate::measure::run;
use crate::proto::{EndStepRequest, StartStepRequest, StepPart, StepSpec};
use crate::site::{Site, small_job};

const STEPS: u64 = 40_000;
const STEPS_AT_ONCE: u64 = 100;
const SAMPLES_OF_EACH: usize = 100;
const JOBS_ON_A_NODE: u64 = 32;

fn site_running(jobs: u64) -> (Site, Vec<Running>) {
    let site = Site::start();
    let (sender, mut launched) = mpsc::unbounded_channel();
    let keep = move |event| {
        if let Event::Launched(job) = event {
            _ = sender.send(job);
        }
    };
    site.runtime.block_on(attach(
        &site.daemon.socket(),
        jobs.div_ceil(JOBS_ON_A_NODE) as usize,
        100,
        keep,
    ));
    site.submit(0..jobs, small_job);
    let running = (0..jobs).map(|_| launched.blocking_recv().unwrap()).collect();
    (site, running)
}

fn run_steps(site: &Site, job: &Running, steps: u64) {
    let attempt = Some(job.attempt);
    let mut senders = Vec::new();
    for _ in 0..STEPS_AT_ONCE {
        let mut client = site.clients[0].clone();
        senders.push(site.runtime.spawn(async move {
            for _ in 0..steps / STEPS_AT_ONCE {
                let part = StepPart { node: "n0".into(), tasks: 1, cpus: 1, gpus: 0 };
                let spec = StepSpec {
                    name: "step".into(),
                    host: "n0".into(),
                    parts: vec![part],
                    ..Default::default()
                };
                let start = StartStepRequest {
                    token: uuid::Uuid::new_v4().into(),
                    attempt,
                    spec: Some(spec),
                };
                let number = client.start_step(start).await.unwrap().into_inner().number;
                client.end_step(EndStepRequest { attempt, number, result: None }).await.unwrap();
            }
        }));
    }
    for sender in senders {
        site.runtime.block_on(sender).unwrap();
    }
}

pub fn measure() {
    let [few, many] = [STEPS / 10, STEPS].map(|steps| {
        let (site, running) = site_running(1);
        let recording = cost_to(site.daemon.pid(), || run_steps(&site, &running[0], steps));
        (recording, cost_of(&mut site.daemon.slurm("sacct -j 1")))
    });
    compare(&format!("Steps of one job: {STEPS}"), few.0, many.0, LINEAR);
    compare("`sacct` of that job", few.1, many.1, LINEAR);
    report_client(many.1);

    tenfold("Running jobs that are each sampled 100 times", 6400, LINEAR, |jobs| {
        let (site, running) = site_running(jobs);
        cost_to(site.daemon.pid(), || {
            for _ in 0..SAMPLES_OF_EACH {
                running.iter().for_each(Running::send_sample);
            }
            // An agent's reports are taken in order, so every sample is in once all the jobs have ended.
            running.into_iter().for_each(Running::end);
            while run(&mut site.daemon.slurm("squeue -h")).lines().next().is_some() {
                std::thread::sleep(Duration::from_millis(20));
            }
        })
    });
}

//! Training jobs for a cluster of three generations of GPU.
//!
//! The speeds, sizes and runtimes follow Gavel (Narayanan et al., OSDI 2020). The users and limits are invented.

use std::sync::Arc;

use crate::config::ClusterFile;
use crate::model::{Gpus, Label, Millis, NodeDecl, Request, Speed, Speeds, Time};
use crate::trace::{Random, Trace, TraceJob, blank_request};

pub const JOBS: usize = 1000;
const USERS: usize = 12;
/// This keeps the 48 GPUs about as busy as in Gavel's own study.
const HOURS_BETWEEN_ARRIVALS: f64 = 1.0;
/// A job's GPUs, and the share of jobs with that many.
const SIZES: [(u64, f64); 4] = [(1, 0.7), (2, 0.1), (4, 0.15), (8, 0.05)];
const SHARE_OF_LONG_JOBS: f64 = 0.2;
const SHARE_WITH_A_LIMIT: f64 = 0.7;

/// A model's throughput, as a part of its throughput on a V100.
struct Model {
    p100: f64,
    k80: f64,
}

const MODELS: [Model; 8] = [
    Model { p100: 0.93, k80: 0.29 }, // ResNet-18
    Model { p100: 0.75, k80: 0.09 }, // ResNet-18, in large batches
    Model { p100: 0.6, k80: 0.14 },  // ResNet-50
    Model { p100: 0.74, k80: 0.33 }, // Transformer
    Model { p100: 0.79, k80: 0.48 }, // A3C
    Model { p100: 0.9, k80: 0.26 },  // LSTM
    Model { p100: 2.22, k80: 1.4 },  // Recommendation
    Model { p100: 0.54, k80: 0.11 }, // CycleGAN
];

pub fn nodes() -> Vec<NodeDecl> {
    let text = include_str!("../../../examples/mixed-gpus.toml");
    ClusterFile::parse("mixed-gpus.toml", text).expect("our own example").nodes
}

pub fn generate(count: usize, seed: u64) -> Trace {
    let mut random = Random::new(seed, 0);
    let mut submit = Time::default();
    let mut jobs = Vec::with_capacity(count);
    for _ in 0..count {
        submit = submit
            + whole_seconds(Millis::hours(1).scaled(random.exponential(HOURS_BETWEEN_ARRIVALS)));
        let exponent = if random.chance(SHARE_OF_LONG_JOBS) {
            random.between(3.0, 4.0)
        } else {
            random.between(1.5, 3.0)
        };
        let runtime = whole_seconds(Millis::minutes(1).scaled(libm::pow(10.0, exponent)));
        let hours_asked = (runtime.as_hours() * random.between(3.0, 10.0)).ceil();
        let (gpus, _) = SIZES[random.pick(SIZES.iter().map(|&(_, share)| share))];
        let model = &MODELS[random.pick([1.0; MODELS.len()].into_iter())];
        let user = format!("u{}", 1 + random.pick([1.0; USERS].into_iter()));
        jobs.push(TraceJob {
            submit,
            runtime,
            limit: random.chance(SHARE_WITH_A_LIMIT).then(|| Millis::hours(hours_asked as i64)),
            request: Arc::new(Request {
                gpus: Gpus::whole(gpus),
                speeds: model.speeds(),
                mix_gpus: false,
                ..blank_request()
            }),
            user: Some(user.as_str().into()),
            ..TraceJob::default()
        });
    }
    Trace::synthetic(jobs)
}

impl Model {
    fn speeds(&self) -> Speeds {
        let speeds = [("v100", 1.0), ("p100", self.p100), ("k80", self.k80)];
        Speeds::new(speeds.map(|(name, speed)| (Label::literal(name), Speed::near(speed))), None)
    }
}

fn whole_seconds(time: Millis) -> Millis {
    Millis::secs(time.seconds() as i64)
}

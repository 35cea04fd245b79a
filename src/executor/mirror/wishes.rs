//! The options of `ttctl submit` that a job can give through another system.

use std::sync::Arc;

use crate::model::{
    Invalid, JobSpec, Label, Millis, Ranking, Speeds, invalid, parse_flag, quoted, suggestion,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wishes {
    pub prefer: Ranking,
    pub speeds: Speeds,
    pub limit: Option<Millis>,
    pub qos: Option<Label>,
    pub preemptible: bool,
}

impl Wishes {
    const NAMES: [&str; 5] = ["prefer", "speed", "time-limit", "qos", "preemptible"];

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        match name {
            "prefer" => self.prefer = value.parse()?,
            "speed" => self.speeds = value.parse()?,
            "time-limit" => self.limit = Millis::parse_limit(value, Millis::minutes(1))?,
            "qos" => self.qos = Some(value.parse()?),
            "preemptible" => self.preemptible = parse_flag(value)?,
            _ => {
                let remedy = suggestion(name, Self::NAMES);
                return Err(invalid!("{} is not an option; {remedy}", quoted(name)));
            }
        }
        Ok(())
    }

    /// A limit that the spec has already is the other system's own, so it can only be shortened.
    pub fn apply_to(&self, spec: &mut JobSpec) {
        // The request may be large, and shared.
        if spec.request.prefer != self.prefer || spec.request.speeds != self.speeds {
            let request = Arc::make_mut(&mut spec.request);
            request.prefer = self.prefer.clone();
            request.speeds = self.speeds.clone();
        }
        spec.limit = spec.limit.into_iter().chain(self.limit).min();
        spec.qos = self.qos.clone();
        spec.options.preemptible = self.preemptible;
    }
}

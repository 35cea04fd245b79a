//! How much pooled memory slows a job: a cubic in the share of its memory that is pooled.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Invalid, invalid};

/// The most that a curve may slow a wholly pooled job.
pub const MAX_SLOWDOWN: f64 = 100.0;
/// What rounding a published coefficient may cost.
const TOLERANCE: f64 = 1e-3;

/// The coefficients of `p`, `p²` and `p³` in the slowdown's excess over 1, for a pooled share `p`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SlowdownCurve(pub [f64; 3]);

/// Three cubics that rise from 0 to 1 early, midway and late. Any sum of them rises too.
const RISES: [[f64; 3]; 3] = [[3.0, -3.0, 1.0], [0.0, 3.0, -2.0], [0.0, 0.0, 1.0]];

fn value([a, b, c]: [f64; 3], pooled: f64) -> f64 {
    pooled * (a + pooled * (b + pooled * c))
}

impl SlowdownCurve {
    /// `whole` when wholly pooled, and linear in between.
    pub fn linear(whole: f64) -> Self {
        Self([whole - 1.0, 0.0, 0.0])
    }

    /// From the coefficients of a cubic in the local share, the constant first.
    pub fn cubic([c0, c1, c2, c3]: [f64; 4]) -> Result<Self, Invalid> {
        let local = c0 + c1 + c2 + c3;
        if !(1.0 - TOLERANCE..=1.0 + TOLERANCE).contains(&local) {
            return Err(invalid!(
                "the cubic gives {local} when all memory is local: make its coefficients add up to 1"
            ));
        }
        Self([-c1 - 2.0 * c2 - 3.0 * c3, c2 + 3.0 * c3, -c3]).checked()
    }

    /// The rising cubic nearest, by least squares, to pairs of a local share and a slowdown. With
    /// one pair it is a line.
    pub fn fit(points: &[(f64, f64)]) -> Result<Self, Invalid> {
        let points: Vec<_> = points.iter().map(|&(local, by)| (1.0 - local, by - 1.0)).collect();
        let terms = if points.len() < RISES.len() { &[[1.0, 0.0, 0.0]][..] } else { &RISES };
        let over_points = |each: &dyn Fn(f64, f64) -> f64| -> f64 {
            points.iter().map(|&(pooled, excess)| each(pooled, excess)).sum()
        };
        let row = |&term: &[f64; 3]| {
            let overlap =
                |&other| over_points(&|pooled, _| value(term, pooled) * value(other, pooled));
            let overlaps: Vec<_> = terms.iter().map(overlap).collect();
            (over_points(&|pooled, excess| value(term, pooled) * excess), overlaps)
        };
        // The normal equations, solved one weight at a time so that none goes below zero.
        let (rows, mut weights) = (terms.iter().map(row).collect::<Vec<_>>(), [0.0; 3]);
        for at in (0..rows.len()).cycle().take(30_000) {
            let (target, overlaps) = &rows[at];
            let reached: f64 =
                overlaps.iter().zip(weights).map(|(overlap, weight)| overlap * weight).sum();
            weights[at] = (weights[at] + (target - reached) / overlaps[at]).max(0.0);
        }
        let sum = [0, 1, 2]
            .map(|at| terms.iter().zip(weights).map(|(term, weight)| term[at] * weight).sum());
        Self(sum).checked()
    }

    pub fn checked(self) -> Result<Self, Invalid> {
        let at = |step: u32| value(self.0, f64::from(step) / 100.0);
        if !(..=MAX_SLOWDOWN - 1.0).contains(&at(100)) {
            return Err(invalid!(
                "the slowdown would be {:.1} with no local memory: keep it within {MAX_SLOWDOWN}",
                1.0 + at(100)
            ));
        }
        let mut highest = 0.0;
        for step in 1..=100 {
            if at(step) < highest - TOLERANCE {
                return Err(invalid!(
                    "the slowdown falls as the local share drops to {}%: give a curve that only \
                     rises, or measured runtimes to fit one to",
                    100 - step
                ));
            }
            highest = at(step).max(highest);
        }
        Ok(self)
    }

    /// The slowdown less 1.
    pub fn excess(self, pooled: f64) -> f64 {
        value(self.0, pooled).max(0.0)
    }

    /// Bede's scale factor, which multiplies the excess.
    pub fn scaled(self, factor: f64) -> Self {
        Self(self.0.map(|c| c * factor))
    }

    /// The largest pooled share whose excess is at most `excess`.
    pub fn share_within(self, excess: f64) -> f64 {
        if self.excess(1.0) <= excess {
            return 1.0;
        } else if let [slope, 0.0, 0.0] = self.0 {
            return excess / slope;
        }
        (1..=20).fold(0.0, |share, bit| {
            let more = share + 1.0 / f64::from(1 << bit);
            if self.excess(more) <= excess { more } else { share }
        })
    }
}

/// As `--slowdown` reads it.
impl fmt::Display for SlowdownCurve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let round = |value: f64| (value * 1e6).round() / 1e6 + 0.0;
        match self.0 {
            [slope, 0.0, 0.0] => write!(f, "{}", round(1.0 + slope)),
            [a, b, c] => {
                let local = [1.0 + a + b + c, -a - 2.0 * b - 3.0 * c, b + 3.0 * c, -c].map(round);
                write!(f, "cubic:{}:{}:{}:{}", local[0], local[1], local[2], local[3])
            }
        }
    }
}

//! The ways of naming a [`SlowdownCurve`].

use std::fmt;
use std::str::FromStr;

use super::curve::{MAX_SLOWDOWN, SlowdownCurve};
use super::{Invalid, Label, Millis, invalid, quoted};

const MAX_MEASUREMENTS: usize = 64;

/// Runtime against all-local at local shares of 0.9, 0.8 and so on down, with swap-based far memory:
/// Amaro et al., "Can far memory improve job throughput?", EuroSys 2020.
#[expect(clippy::approx_constant, reason = "3.14 is a measurement")]
const PUBLISHED: [(&str, &[f64]); 6] = [
    ("quicksort", &[1.09, 1.12, 1.14, 1.12, 1.18, 1.22]),
    ("tf-inception", &[1.04, 1.06, 1.08, 1.09, 1.17]),
    ("memaslap", &[1.02, 1.05, 1.11, 1.23, 1.40, 1.56]),
    ("linpack", &[1.07, 1.15, 1.27, 1.37, 1.47]),
    ("kmeans", &[1.00, 1.05, 1.20, 1.41, 1.64, 2.56]),
    ("spark", &[1.09, 1.94, 2.98, 3.14, 3.35]),
];

/// The share of jobs in each band of `mix`, and its slowdowns. The shares are those of Pond's 158
/// workloads (Li et al., ASPLOS 2023).
const BANDS: [(f64, f64, f64); 4] =
    [(0.26, 1.0, 1.01), (0.17, 1.01, 1.05), (0.36, 1.05, 1.25), (0.21, 1.25, 1.6)];

#[derive(Debug, Clone, PartialEq)]
pub enum Slowdown {
    Curve(SlowdownCurve),
    /// Built in, or from the cluster file.
    Named(Label),
    /// A draw for each job.
    Mix,
}

/// Pairs of a local share and a slowdown.
pub type Measurements = Vec<(f64, f64)>;

impl Slowdown {
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        PUBLISHED.iter().map(|row| row.0)
    }

    /// What a built-in curve, or one given as `SHARE=RUNTIME` pairs, is fitted to.
    pub fn measurements(text: &str) -> Result<Option<Measurements>, Invalid> {
        if let Some(row) = PUBLISHED.iter().find(|row| row.0.eq_ignore_ascii_case(text.trim())) {
            let shares = (0..10).rev().map(|tenths| f64::from(tenths) / 10.0);
            return Ok(Some(shares.zip(row.1.iter().copied()).collect()));
        }
        text.contains('=').then(|| read_runtimes(text)).transpose()
    }

    /// The curve of `mix` for job `number`. It is the same on every machine.
    pub fn draw(seed: u64, number: u64) -> SlowdownCurve {
        let unit = (scramble(scramble(seed) ^ number) >> 11) as f64 / (1u64 << 53) as f64;
        let mut below = 0.0;
        let rises = BANDS.map(|(share, low, high)| {
            let within = ((unit - below) / share).clamp(0.0, 1.0);
            below += share;
            within * (high - low)
        });
        // To the digits that an exported trace keeps.
        SlowdownCurve::linear(((1.0 + rises.iter().sum::<f64>()) * 1e5).round() / 1e5)
    }
}

/// The SplitMix64 step. A generator would have to be run through every earlier job.
fn scramble(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

fn read_runtimes(text: &str) -> Result<Measurements, Invalid> {
    let malformed = |part: &str| {
        invalid!(
            "{} is not a measurement: give a local share from 0 to 1 and its runtime, as in \
             1=10m,0.75=11m,0.5=14m",
            quoted(part)
        )
    };
    let pair = |part: &str| {
        let (share, runtime) = part.split_once('=').ok_or_else(|| malformed(part))?;
        let share = share.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share));
        let runtime = Millis::parse_in(runtime, Millis::secs(1))?.seconds();
        share.filter(|_| runtime > 0.0).map(|share| (share, runtime)).ok_or_else(|| malformed(part))
    };
    if text.split(',').count() > MAX_MEASUREMENTS {
        return Err(invalid!("use at most {MAX_MEASUREMENTS} measurements"));
    }
    let pairs = text.split(',').map(pair).collect::<Result<Measurements, _>>()?;
    let (local, rest): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|pair| pair.0 > 0.999);
    if local.is_empty() || rest.is_empty() {
        return Err(invalid!(
            "a curve needs the runtime with all memory local and at least one other, as in \
             1=10m,0.5=14m"
        ));
    }
    let base = local.iter().map(|pair| pair.1).sum::<f64>() / local.len() as f64;
    Ok(rest.into_iter().map(|(share, runtime)| (share, runtime / base)).collect())
}

impl fmt::Display for Slowdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Curve(curve) => curve.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Mix => f.pad("mix"),
        }
    }
}

impl FromStr for Slowdown {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let unknown = || {
            invalid!(
                "{} is not a slowdown: use a number from 1 to {MAX_SLOWDOWN}, mix, a curve's name, \
                 cubic:C0:C1:C2:C3, or runtimes by local share as in 1=10m,0.5=14m",
                quoted(text)
            )
        };
        if let Ok(whole) = if text == "none" { Ok(1.0) } else { text.parse() } {
            let curve = (1.0..=MAX_SLOWDOWN).contains(&whole).then(|| SlowdownCurve::linear(whole));
            return curve.map(Self::Curve).ok_or_else(unknown);
        } else if let Some(list) = text.strip_prefix("cubic:") {
            let numbers: Option<Vec<f64>> =
                list.split(':').map(|c| c.trim().parse().ok()).collect();
            let numbers = numbers.and_then(|all| all.try_into().ok()).ok_or_else(unknown)?;
            return SlowdownCurve::cubic(numbers).map(Self::Curve);
        } else if text.contains('=') {
            return SlowdownCurve::fit(&read_runtimes(text)?).map(Self::Curve);
        }
        let name: Label = text.parse().map_err(|_| unknown())?;
        Ok(if &*name == "mix" { Self::Mix } else { Self::Named(name) })
    }
}

/// The built-in curve of that name.
pub fn built_in(name: &str) -> Option<SlowdownCurve> {
    static CURVES: std::sync::OnceLock<[Option<SlowdownCurve>; 6]> = std::sync::OnceLock::new();
    let at = Slowdown::built_in_names().position(|known| known == name)?;
    let fit = |name| SlowdownCurve::fit(&Slowdown::measurements(name).ok()??).ok();
    CURVES.get_or_init(|| PUBLISHED.map(|row| fit(row.0)))[at]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(text: &str) -> SlowdownCurve {
        match text.parse().unwrap() {
            Slowdown::Curve(curve) => curve,
            other => panic!("{other:?}"),
        }
    }

    fn assert_near(curve: SlowdownCurve, local: f64, slowdown: f64, within: f64) {
        let found = 1.0 + curve.excess(1.0 - local);
        assert!((found - slowdown).abs() <= within, "{curve} gives {found} at {local}");
    }

    #[test]
    fn a_number_is_linear_and_the_scale_factor_multiplies_the_excess() {
        assert_near(curve("1.5"), 0.5, 1.25, 1e-6);
        assert_near(curve("1.5").scaled(2.0), 0.0, 2.0, 1e-6);
        assert_eq!(curve("1.5").share_within(0.1), 0.2);
    }

    #[test]
    fn runtimes_that_lie_on_a_cubic_give_that_cubic_back() {
        // 1 + p/10 + p³, at 1000 s when all is local.
        let fitted = curve("1=1000,0.8=1028,0.5=1175,0.2=1592");
        assert_near(fitted, 0.0, 2.1, 1e-3);
        assert_near(curve(&fitted.to_string()), 0.3, 1.413, 1e-3);
        assert!((fitted.share_within(0.175) - 0.5).abs() < 1e-3);
        assert_eq!(curve("1=10m,0.5=15m").to_string(), "2");
    }

    #[test]
    fn each_built_in_curve_rises_and_stays_near_its_measurements() {
        for name in Slowdown::built_in_names() {
            for (local, slowdown) in Slowdown::measurements(name).unwrap().unwrap() {
                let within = if name == "spark" { 0.6 } else { 0.15 * slowdown };
                assert_near(built_in(name).unwrap(), local, slowdown, within);
            }
        }
    }

    #[test]
    fn mix_has_ponds_shares() {
        let draws: Vec<_> = (0..20_000).map(|job| Slowdown::draw(1, job).excess(1.0)).collect();
        for (most, share) in [(0.01, 0.26), (0.05, 0.43), (0.25, 0.79), (0.6001, 1.0)] {
            let found = draws.iter().filter(|&&excess| excess <= most).count() as f64 / 20_000.0;
            assert!((found - share).abs() < 0.01, "{found} are within {most}");
        }
        assert_ne!(Slowdown::draw(1, 7), Slowdown::draw(2, 7));
    }

    #[test]
    fn a_curve_that_falls_or_does_not_start_at_one_is_refused() {
        for (text, words) in [
            ("0.5", "from 1 to 100"),
            ("nan", "from 1 to 100"),
            ("cubic:2:0:0:0", "add up to 1"),
            ("cubic:1:1:-1:0", "falls"),
            ("cubic:nan:1:-1:0", "add up to 1"),
            ("cubic:1:2", "C0:C1"),
            ("0.5=10m", "all memory local"),
            ("1=10m,50=11m", "from 0 to 1"),
            ("1=1s,0.9=1d", "within 100"),
        ] {
            let Invalid(why) = text.parse::<Slowdown>().unwrap_err();
            assert!(why.contains(words), "{text}: {why}");
        }
    }
}

//! The whole days, in the controller's time zone, that a page of history or usage covers.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use maud::{Markup, html};

use super::query::Query;
use crate::model::{Invalid, Millis, Time, invalid, quoted, suggestion};

/// A chart has no more columns than this.
const MAX_PARTS: i64 = 92;
/// A period of up to this many days is charted by the hour.
const MAX_HOURLY_DAYS: i64 = 2;

/// A period that ends today, or just before.
struct Preset {
    key: &'static str,
    title: &'static str,
    first_days_ago: i64,
    last_days_ago: i64,
}

const PRESETS: [Preset; 5] = [
    Preset { key: "today", title: "Today", first_days_ago: 0, last_days_ago: 0 },
    Preset { key: "yesterday", title: "Yesterday", first_days_ago: 1, last_days_ago: 1 },
    Preset { key: "7d", title: "7 days", first_days_ago: 6, last_days_ago: 0 },
    Preset { key: "30d", title: "30 days", first_days_ago: 29, last_days_ago: 0 },
    Preset { key: "365d", title: "A year", first_days_ago: 364, last_days_ago: 0 },
];

#[derive(Clone)]
pub struct Period {
    pub first: Date,
    pub last: Date,
    pub times: Range<Time>,
}

/// A period cut into the columns of a chart.
pub struct Parts {
    /// One more than there are parts.
    pub edges: Vec<Time>,
    /// Reads as `hour`, `day` or `4 days`.
    pub each: String,
    format: &'static str,
}

fn out_of_range(why: jiff::Error) -> Invalid {
    invalid!("that period is out of range ({why}): use dates such as 2025-03-01")
}

fn start_of(day: Date) -> Result<Time, jiff::Error> {
    Ok(day.to_zoned_datetime(TimeZone::system())?.timestamp().into())
}

impl Period {
    /// From the parameters `from` and `to`, or else from `period`, or else the preset that is `usual`. Absent if
    /// there is none of these.
    pub fn read(query: &Query, usual: &str, now: Time) -> Result<Option<Self>, Invalid> {
        let now = Timestamp::from_millisecond(now.0).map_err(out_of_range)?;
        let today = now.to_zoned_datetime(TimeZone::system()).date();
        let date = |name| match query.get(name) {
            "" => Ok(None),
            text => text.parse().map(Some).map_err(|_| {
                invalid!("{} is not a date: use a form such as 2025-03-01", quoted(text))
            }),
        };
        let (first, last) = match (date("from")?, date("to")?) {
            (None, None) => {
                let key = Some(query.get("period")).filter(|key| !key.is_empty()).unwrap_or(usual);
                if key.is_empty() {
                    return Ok(None);
                }
                let preset = PRESETS.iter().find(|preset| preset.key == key).ok_or_else(|| {
                    let remedy = suggestion(key, PRESETS.iter().map(|preset| preset.key));
                    invalid!("{} is not a period: {remedy}", quoted(key))
                })?;
                let ago = |days: i64| today.saturating_sub(days.days());
                (ago(preset.first_days_ago), ago(preset.last_days_ago))
            }
            (first, last) => (first.unwrap_or(Date::constant(1970, 1, 1)), last.unwrap_or(today)),
        };
        if last < first {
            return Err(invalid!(
                "the period ends on {last}, before it starts on {first}: swap the dates"
            ));
        }
        let times = || Ok(start_of(first)?..start_of(last.tomorrow()?)?);
        Ok(Some(Self { first, last, times: times().map_err(out_of_range)? }))
    }

    pub fn parts(&self) -> Parts {
        let Range { start, end } = self.times;
        let days = ((end - start).as_hours() / 24.0).round() as i64;
        let (starts, each, format): (Vec<_>, _, _) = if days <= MAX_HOURLY_DAYS {
            let hours = (0..).map(|hour| start + Millis::hours(hour));
            (hours.take_while(|&time| time < end).collect(), "hour".into(), "%H:%M")
        } else {
            let step = (days + MAX_PARTS - 1) / MAX_PARTS;
            let firsts = self.first.series(step.days()).take_while(|&day| day <= self.last);
            let each = if step == 1 { "day".into() } else { format!("{step} days") };
            let format = if days > 366 { "%b %Y" } else { "%b %-d" };
            (firsts.filter_map(|day| start_of(day).ok()).collect(), each, format)
        };
        Parts { edges: starts.into_iter().chain([end]).collect(), each, format }
    }

    /// Reads as `on 2025-03-01` or `from 2025-03-01 to 2025-03-31`.
    pub fn in_words(&self) -> String {
        let Self { first, last, .. } = self;
        if first == last { format!("on {first}") } else { format!("from {first} to {last}") }
    }
}

impl Parts {
    /// When the part starts.
    pub fn label(&self, part: usize) -> String {
        let start = Timestamp::from_millisecond(self.edges[part].0).unwrap_or_default();
        start.to_zoned_datetime(TimeZone::system()).strftime(self.format).to_string()
    }
}

/// A link for each preset, which keeps the page's other choices. If no preset is `usual`, there is one for all time.
pub fn preset_links(query: &Query, usual: &str) -> Markup {
    let has_dates = !query.get("from").is_empty() || !query.get("to").is_empty();
    let chosen = Some(query.get("period")).filter(|key| !key.is_empty()).unwrap_or(usual);
    let presets = PRESETS.iter().map(|preset| (preset.key, preset.title));
    html! { nav.choices aria-label="Period" {
        @for (key, title) in presets.chain(usual.is_empty().then_some(("", "All"))) {
            a href=(query.with(&[("period", key), ("from", ""), ("to", ""), ("ended", "")]))
                aria-current=[(!has_dates && key == chosen).then_some("true")] { (title) }
        }
    } }
}

/// The inputs for the first day and the last, for a form.
pub fn date_inputs(period: Option<&Period>) -> Markup {
    html! {
        label { "From" input type="date" name="from" value=[period.map(|period| period.first)]; }
        label { "To" input type="date" name="to" value=[period.map(|period| period.last)]; }
    }
}

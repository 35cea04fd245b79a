//! The last trade that a job took part in.

use serde::{Deserialize, Serialize};

use super::array::JobRef;
use crate::model::{self, Speed};

#[derive(Serialize, Deserialize)]
pub struct Trade {
    number: u64,
    kind: TradeKind,
    steps: Vec<TradeStep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bidder: Option<JobRef>,
}

#[derive(Serialize, Deserialize)]
enum TradeKind {
    Cycle,
    Chain,
}

#[derive(Serialize, Deserialize)]
struct TradeStep {
    job: JobRef,
    from: Option<String>,
    to: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    speed_before: Option<Speed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    speed_after: Option<Speed>,
}

impl From<&model::Trade> for Trade {
    fn from(trade: &model::Trade) -> Self {
        let kind = match trade.kind {
            model::TradeKind::Cycle => TradeKind::Cycle,
            model::TradeKind::Chain => TradeKind::Chain,
        };
        let steps = trade.steps.iter().map(|step| TradeStep {
            job: step.job.into(),
            from: step.from.clone(),
            to: step.to.clone(),
            speed_before: step.speed_before,
            speed_after: step.speed_after,
        });
        Self {
            number: trade.number,
            kind,
            bidder: trade.bidder.map(Into::into),
            steps: steps.collect(),
        }
    }
}

impl From<Trade> for model::Trade {
    fn from(trade: Trade) -> Self {
        let kind = match trade.kind {
            TradeKind::Cycle => model::TradeKind::Cycle,
            TradeKind::Chain => model::TradeKind::Chain,
        };
        let steps = trade.steps.into_iter().map(|step| model::TradeStep {
            job: step.job.into(),
            from: step.from,
            to: step.to,
            speed_before: step.speed_before,
            speed_after: step.speed_after,
        });
        Self {
            number: trade.number,
            kind,
            bidder: trade.bidder.map(Into::into),
            steps: steps.collect(),
        }
    }
}

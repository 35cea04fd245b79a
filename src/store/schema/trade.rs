//! The last trade that a job took part in.

use serde::{Deserialize, Serialize};

use super::array::JobRef;
use crate::model;

#[derive(Serialize, Deserialize)]
pub struct Trade {
    number: u64,
    kind: TradeKind,
    steps: Vec<TradeStep>,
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
    to: String,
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
        });
        Self { number: trade.number, kind, steps: steps.collect() }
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
        });
        Self { number: trade.number, kind, steps: steps.collect() }
    }
}

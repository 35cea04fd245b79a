//! Shares and budgets as clients see them.

use crate::controller::Controller;
use crate::engine::query::{self, BudgetStatus, Share};
use crate::model::Gpus;
use crate::rpc::proto;

impl Controller {
    pub(in crate::controller) fn shares(&self) -> proto::Shares {
        proto::Shares {
            shares: query::shares(&self.engine).into_iter().map(share_view).collect(),
            clock: Some(self.clock()),
            half_life_ms: self.engine.settings().fair_share_half_life.0,
            counts_gpus: self.engine.cluster().size().gpus > Gpus::ZERO,
        }
    }
}

fn share_view(share: Share) -> proto::Share {
    let budget_view = |budget: BudgetStatus| proto::Budget {
        gpu_hours: budget.most.0,
        spent: budget.spent.0,
        left: budget.left.0,
        renews_ms: budget.renews.0,
    };
    proto::Share {
        account: share.account.as_deref().map(String::from),
        user: share.user.as_deref().map(String::from),
        shares: share.shares,
        recent_hours: share.recent_hours,
        standing: share.standing,
        running_jobs: share.running_jobs,
        gpu_thousandths: share.gpus.0,
        budget: share.budget.map(budget_view),
    }
}

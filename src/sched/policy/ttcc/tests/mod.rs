//! The promises of `docs/scheduling.md`, each against brute force.

mod case;

use proptest::prelude::*;

use case::{Case, Outcome, State, any_case, unit_case};

/// A safe state that changes at most `most` jobs, in which one gains and none loses. A job that
/// was running, and has not been moved yet, changes only if it gains.
fn improvement(case: &Case, outcome: &Outcome, most: usize) -> Option<State> {
    let may_change = |&job: &usize| outcome.before[job].is_none() || case.jobs[job].is_movable();
    let jobs: Vec<_> = (0..case.jobs.len()).filter(may_change).collect();
    let mut subsets = (1..1u32 << jobs.len()).filter(|bits| bits.count_ones() as usize <= most);
    subsets.find_map(|bits| {
        let chosen = jobs.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1);
        let chosen: Vec<_> = chosen.map(|(_, &job)| job).collect();
        let mut state = outcome.after.clone();
        chosen.iter().for_each(|&job| state[job] = None);
        reseat(case, outcome, &chosen, false, &mut state).then_some(state)
    })
}

fn reseat(case: &Case, outcome: &Outcome, jobs: &[usize], gained: bool, state: &mut State) -> bool {
    let Some((&job, rest)) = jobs.split_first() else {
        return gained && case.is_safe(state, outcome);
    };
    let must_gain = outcome.before[job].is_some() && !outcome.moved.contains(&job);
    let had = case.jobs[job].worth(outcome.after[job]);
    for bundle in case.options(job, state) {
        let worth = case.jobs[job].worth(Some(bundle));
        state[job] = Some(bundle);
        if worth >= had + u32::from(must_gain)
            && reseat(case, outcome, rest, gained || worth > had, state)
        {
            return true;
        }
    }
    state[job] = None;
    false
}

const STRICT: [[u8; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

proptest! {
    #![proptest_config(crate::testing::seeded(4000))]

    #[test]
    fn no_trade_leaves_a_job_worse_off_and_a_move_is_a_strict_gain(case in any_case()) {
        let outcome = case.run();
        for &(job, old) in &outcome.gave_up {
            let want = &case.jobs[job];
            prop_assert!(want.worth(outcome.after[job]) >= want.worth(Some(old)), "{outcome:?}");
        }
        for (job, want) in case.jobs.iter().enumerate() {
            let (before, after) = (outcome.before[job], outcome.after[job]);
            prop_assert!(after.is_none_or(|held| case.options(job, &outcome.after).contains(&held)));
            if outcome.moved.contains(&job) {
                prop_assert!(want.is_movable() && want.worth(after) > want.worth(before), "{outcome:?}");
            } else {
                prop_assert!(before.is_none() || before == after, "{outcome:?}");
            }
        }
    }

    #[test]
    fn with_one_gpu_each_the_result_is_pareto_efficient(case in unit_case()) {
        let outcome = case.run();
        let better = improvement(&case, &outcome, usize::MAX);
        prop_assert_eq!(better, None, "{:?}", outcome);
    }

    #[test]
    fn with_one_gpu_each_and_strict_rankings_no_job_gains_by_lying(
        mut case in unit_case(),
        truths in prop::array::uniform7(prop::sample::select(&STRICT[..])),
        liar in any::<prop::sample::Index>(),
    ) {
        case.jobs.iter_mut().zip(truths).for_each(|(want, truth)| want.tiers = truth);
        let liar = liar.index(case.jobs.len());
        let (truth, honest) = (case.jobs[liar].clone(), case.run());
        for lie in STRICT {
            case.jobs[liar].tiers = lie;
            let lying = case.run();
            let gains = truth.worth(lying.after[liar]) > truth.worth(honest.after[liar]);
            prop_assert!(!gains, "job {liar} says {lie:?}: {honest:?} becomes {lying:?}");
        }
    }

    #[test]
    fn no_improving_trade_of_up_to_max_chain_jobs_remains(case in any_case()) {
        let outcome = case.run();
        let better = improvement(&case, &outcome, case.max_chain);
        prop_assert_eq!(better, None, "{:?}", outcome);
    }

    #[test]
    fn no_job_that_fits_and_is_safe_is_left_waiting(case in any_case()) {
        let outcome = case.run();
        for job in (0..case.jobs.len()).filter(|&job| outcome.after[job].is_none()) {
            for bundle in case.options(job, &outcome.after) {
                let mut state = outcome.after.clone();
                state[job] = Some(bundle);
                prop_assert!(!case.is_safe(&state, &outcome), "job {job}: {outcome:?}");
            }
        }
    }

    #[test]
    fn every_reservation_still_holds_when_the_pass_ends(case in any_case()) {
        let outcome = case.run();
        prop_assert!(case.is_safe(&outcome.after, &outcome), "{outcome:?}");
    }
}

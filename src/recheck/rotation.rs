//! The order of rechecks and the size of each step, for a time budget that does not fit them all.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::run::ReproducerRun;
use crate::sys::worker_pool::count_available_cpus;

/// A step has at most this many times as many runs as all the steps before it.
const MAX_STEP_MULTIPLIER: usize = 3;

/// When each recheck last ran, by test name.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Rotation(BTreeMap<String, Timestamp>);

impl Rotation {
    /// Sets `time` as the last run time of the test name of `run`, in memory only.
    pub fn record_run(&mut self, run: &ReproducerRun, time: Timestamp) {
        self.0.insert(run.get_test_name(), time);
    }

    /// Sorts `runs`: those that need no build, then the least recently run. Ties go to the
    /// findings of the run's toolchain, then of its family, and alternate between compilers.
    pub fn sort_runs<'a>(&self, runs: Vec<ReproducerRun<'a>>) -> Vec<ReproducerRun<'a>> {
        let mut counts = HashMap::new();
        let keyed = runs.into_iter().map(|run| {
            let ReproducerRun { finding, toolchain, .. } = run;
            let priority = (
                run.is_supported(),
                self.0.get(&run.get_test_name()),
                !finding.list_failing_toolchains().contains(&toolchain.name()),
                finding.origin.family != toolchain.family(),
            );
            let compiler = (toolchain.name(), finding.program.lang, run.variant.mode.clone());
            let count = counts.entry((priority, compiler)).or_insert(0_usize);
            *count += 1;
            ((priority, *count), run)
        });
        keyed.sorted_by_key(|(key, _)| *key).map(|(_, run)| run).collect()
    }
}

/// How many runs fit the rest of `budget`, given that `built_count` of them took `elapsed`; at most
/// `MAX_STEP_MULTIPLIER` times `built_count`. If that is 0, the number of CPUs.
pub(super) fn get_step_size(budget: Duration, elapsed: Duration, built_count: usize) -> usize {
    if built_count == 0 {
        return count_available_cpus();
    }
    let fitting_count =
        budget.saturating_sub(elapsed).div_duration_f64(elapsed) * built_count as f64;
    (fitting_count as usize).min(MAX_STEP_MULTIPLIER * built_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_grow_and_then_shrink_to_fit_the_budget() {
        let get_size = |elapsed, built_count| {
            get_step_size(Duration::from_secs(100), Duration::from_secs(elapsed), built_count)
        };
        assert!(get_size(200, 0) > 0);
        assert_eq!([get_size(2, 2), get_size(80, 80), get_size(101, 90)], [6, 20, 0]);
    }
}

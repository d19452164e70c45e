//! Selects the batch failures to verify standalone.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use itertools::Itertools;

use super::chunk::{Chunk, Execution};
use super::stats::{BucketKey, BucketStats, CampaignStats};
use crate::diagnose::Property;

/// Verified failures per bucket; the quota rises by one each time the bucket grows fourfold.
const MIN_VERIFIED_PER_BUCKET: usize = 3;
/// The maximum number of executions that one search reruns standalone.
const MAX_VERIFICATION_ATTEMPTS: usize = 3;
/// Verification time as a fraction of batch time. The first verification of a bucket, and of
/// each leading divergence property in it, is exempt.
const VERIFICATION_TIME_RATIO: f64 = 0.15;

/// Allocates the time for standalone runs among the failure buckets.
#[derive(Default)]
pub(crate) struct VerificationBudget {
    pub batch_time: Duration,
    pub verification_time: Duration,
    /// The number of searches that `verification_time` includes.
    pub searches: u32,
    /// The buckets for which a running chunk is verifying a failure.
    pub claimed: HashSet<BucketKey>,
    /// Each bucket's verified count before `--resume`, which is excluded from its quota: findings
    /// may explain those failures by now, so further growth indicates another defect.
    verified_before_resume: HashMap<BucketKey, usize>,
    /// The failure count for each bucket and leading divergence property.
    property_counts: HashMap<(BucketKey, Property), usize>,
}

impl VerificationBudget {
    /// Returns each bucket that is due for verification, with the indices of the executions in
    /// `chunk` to rerun standalone, smallest program first.
    pub fn select_for_verification(
        &mut self,
        chunk: &Chunk,
        stats: &CampaignStats,
    ) -> Vec<(BucketKey, Vec<usize>)> {
        let mean_search_time =
            self.verification_time.checked_div(self.searches).unwrap_or(Duration::from_secs(2));
        let mut available_time =
            self.batch_time.mul_f64(VERIFICATION_TIME_RATIO).saturating_sub(self.verification_time);
        let group = |execution: &Execution| {
            let key = execution.get_bucket_key()?;
            let divergence = key.divergence.as_ref().filter(|_| key.known.is_none());
            let leading_property =
                divergence.and_then(|divergence| divergence.key.properties.iter().next());
            Some((key, leading_property))
        };
        let failed = chunk
            .executions
            .iter()
            .enumerate()
            .filter_map(|(index, execution)| Some((group(execution)?, index)));
        let (mut selected, empty_bucket) = (Vec::new(), BucketStats::default());
        // If time runs out, it should be the known and the rare failures that go unverified.
        let groups = failed.into_group_map().into_iter().sorted_by_key(|(_, indices)| indices[0]);
        for ((key, leading_property), mut executions) in
            groups.sorted_by_key(|((key, _), executions)| {
                (key.known.is_some(), Reverse(executions.len()))
            })
        {
            let bucket = stats.buckets.get(&key).unwrap_or(&empty_bucket);
            let verified_count = bucket.verified.len() + bucket.suspects.len();
            let is_first =
                verified_count == 0 && bucket.batch_only < MAX_VERIFICATION_ATTEMPTS as u64;
            let verified_since_resume = verified_count
                - *self.verified_before_resume.entry(key.clone()).or_insert(verified_count);
            let is_below_quota = verified_since_resume
                < MIN_VERIFIED_PER_BUCKET + (1 + bucket.unverified_count).ilog(4) as usize;
            let has_priority = leading_property.is_some_and(|property| {
                let is_new = !self.property_counts.contains_key(&(key.clone(), property));
                self.count_priority_failures(&key, property, executions.len())
                    && (is_new || available_time >= mean_search_time)
            });
            let is_due = is_first || (is_below_quota && available_time >= mean_search_time);
            if has_priority || (is_due && self.claimed.insert(key.clone())) {
                available_time = available_time.saturating_sub(mean_search_time);
                executions
                    .sort_by_key(|&index| chunk.executions[index].case().program.count_parts());
                executions.truncate(MAX_VERIFICATION_ATTEMPTS);
                selected.push((key, executions));
            }
        }
        selected
    }

    /// Adds failures to the count for `key` and the leading property of their divergence. Returns
    /// true if the count reaches or passes a power of three, since one cause can hold many defects.
    fn count_priority_failures(
        &mut self,
        key: &BucketKey,
        leading_property: Property,
        executions: usize,
    ) -> bool {
        let count = self.property_counts.entry((key.clone(), leading_property)).or_default();
        let before = count.checked_ilog(3);
        *count += executions;
        count.checked_ilog(3) > before
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Lang;

    #[test]
    fn verification_is_scheduled_at_powers_of_three() {
        let key = BucketKey {
            toolchain: "t".into(),
            lang: Lang::C,
            signature: String::from("fault").into(),
            divergence: None,
            known: None,
        };
        let mut budget = VerificationBudget::default();
        let selected_counts =
            (1..30).filter(|_| budget.count_priority_failures(&key, Property::NestedMapper, 1));
        assert_eq!(selected_counts.collect_vec(), [1, 3, 9, 27]);
        assert!(budget.count_priority_failures(&key, Property::LargeArray, 2));
    }
}

//! The order in which stored failures are triaged, which decides what a short run finds.

use std::collections::VecDeque;
use std::thread;

use anyhow::Result;
use itertools::Itertools;
use parking_lot::{Condvar, Mutex};

use super::conclusion::Conclusion;
use crate::exec::failure::Failure;

/// Orders `failures` so that one of each cause precedes the second of any. Failures that match no
/// known finding come first, and hangs, which are slow to reduce, come last in each round. Within a
/// cause, smaller programs come first.
pub(super) fn sort_by_priority(failures: Vec<Failure>) -> Vec<Failure> {
    let groups = failures.into_iter().into_group_map_by(|failure| {
        let leading_property = failure
            .divergence
            .as_ref()
            .and_then(|divergence| divergence.key.properties.iter().next());
        (
            failure.toolchain.clone(),
            failure.program.lang,
            failure.known.clone(),
            failure.get_cause(),
            leading_property,
        )
    });
    let ranked = groups.into_values().flat_map(|group| {
        group
            .into_iter()
            .sorted_by_cached_key(|failure| (failure.program.count_parts(), failure.id.clone()))
            .enumerate()
    });
    let sorted = ranked.sorted_by_cached_key(|(rank, failure)| {
        let cost = (
            failure.signature.is_nonterminating(),
            failure.program.is_threaded(),
            failure.program.count_parts(),
        );
        (failure.known.is_some(), *rank, cost, failure.id.clone(), failure.toolchain.clone())
    });
    sorted.map(|(_, failure)| failure).collect()
}

/// The failures that wait, and those that are being triaged.
struct Schedule<'a> {
    waiting: VecDeque<&'a Failure>,
    running: Vec<&'a Failure>,
}

/// Whether two failures must not be triaged at once. With equal causes, the finding of the first may
/// make the second's reduction unnecessary, and a race needs all cores.
fn are_exclusive(left: &Failure, right: &Failure) -> bool {
    let is_possible_race =
        |failure: &Failure| failure.program.is_threaded() && failure.outcome.fails_at_run_time();
    left.get_cause() == right.get_cause() || is_possible_race(left) || is_possible_race(right)
}

/// Calls `triage_failure` for each of `failures` on `thread_count` threads, in order as far as
/// [`are_exclusive`] allows. Returns the conclusions in the order in which they were reached. No
/// further failure starts after an error or a [`Conclusion::Stopped`].
pub(super) fn triage_in_parallel(
    failures: Vec<Failure>,
    thread_count: usize,
    triage_failure: impl Fn(&Failure) -> Result<Option<Conclusion>> + Sync,
) -> Result<Vec<(Failure, Conclusion)>> {
    let schedule = Mutex::new(Schedule { waiting: failures.iter().collect(), running: Vec::new() });
    let (has_finished, results) = (Condvar::new(), Mutex::new(Vec::new()));
    let run_worker = || {
        let mut schedule = schedule.lock();
        while !schedule.waiting.is_empty() {
            let Schedule { waiting, running } = &mut *schedule;
            let index = waiting
                .iter()
                .position(|failure| !running.iter().any(|other| are_exclusive(failure, other)));
            let Some(failure) = index.and_then(|index| waiting.remove(index)) else {
                has_finished.wait(&mut schedule);
                continue;
            };
            running.push(failure);
            let result = parking_lot::MutexGuard::unlocked(&mut schedule, || {
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| triage_failure(failure)))
            });
            schedule.running.retain(|other| !std::ptr::eq(*other, failure));
            if !matches!(
                result,
                Ok(Ok(None | Some(Conclusion::Found { .. } | Conclusion::NotReproduced)))
            ) {
                schedule.waiting.clear();
            }
            has_finished.notify_all();
            let result = result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            results
                .lock()
                .extend(result.transpose().map(|conclusion| Ok((failure.clone(), conclusion?))));
        }
    };
    thread::scope(|scope| (0..thread_count).for_each(|_| drop(scope.spawn(run_worker))));
    results.into_inner().into_iter().collect()
}

//! Chooses chunk and batch sizes: large enough to fill batches, small enough to verify failures
//! before the deadline. Sizes start small and grow with measured times, since a failing program can
//! cost a hundred times as much as a passing one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::schedule::{ProgramKind, SMALL_BATCH_FACTOR};
use crate::ir::Lang;
use crate::toolchain::{Outcome, Toolchain};

const MIN_CHUNK_SIZE: usize = 8;
/// With fewer small programs, starting the compiler would dominate the measured time of a chunk.
pub(super) const MIN_SMALL_CHUNK_SIZE: usize = SMALL_BATCH_FACTOR * MIN_CHUNK_SIZE;
const MAX_CHUNK_SIZE: usize = 512;
const MIN_BATCH_SIZE: usize = 4;
/// A batch is rebuilt for each program that fails to build, so one that exceeds the toolchain's batch
/// size is expected to have at most this many.
const MAX_BUILD_FAILURES_PER_BATCH: usize = 2;
/// A chunk is at most this many times the largest that has been measured.
const MAX_GROWTH_FACTOR: usize = 4;
/// The minimum and maximum duration of scheduled work. An interrupt discards that much.
const TIME_WINDOW_SECONDS: (f64, f64) = (10.0, 90.0);
/// While new buckets appear, a quarter of the time limit, at most this, is for verification.
const MAX_VERIFICATION_RESERVE: Duration = Duration::from_secs(30);

pub(crate) struct ChunkSizer {
    started: Instant,
    deadline: Option<Instant>,
    /// How many workers there are to each chunk in flight.
    workers_per_chunk: f64,
    largest_measured: usize,
    seconds_per_program: Option<f64>,
    /// By toolchain, language and whether the programs are small.
    batch_stats: HashMap<(String, Lang, bool), BatchStats>,
    /// The least time that the next chunk needs.
    min_remaining_time: Duration,
}

/// The measurements of the batches so far.
#[derive(Clone, Copy, Default)]
struct BatchStats {
    seconds_per_execution: Option<f64>,
    execution_count: usize,
    build_failure_count: usize,
}

impl BatchStats {
    /// Returns the batch size that is expected to have [`MAX_BUILD_FAILURES_PER_BATCH`].
    fn compute_failure_limited_size(self) -> usize {
        MAX_BUILD_FAILURES_PER_BATCH * self.execution_count / (1 + self.build_failure_count)
    }
}

/// Returns the exponential moving average after `measured`, which has weight 2/3.
fn update_moving_average(average: Option<f64>, measured: f64) -> f64 {
    average.map_or(measured, |average| (average + 2.0 * measured) / 3.0)
}

impl ChunkSizer {
    /// Creates a sizer with no timing measurements yet.
    pub fn new(started: Instant, deadline: Option<Instant>, workers_per_chunk: f64) -> ChunkSizer {
        ChunkSizer {
            started,
            deadline,
            workers_per_chunk,
            largest_measured: if deadline.is_some() { 0 } else { MIN_CHUNK_SIZE },
            seconds_per_program: None,
            batch_stats: HashMap::new(),
            min_remaining_time: Duration::ZERO,
        }
    }

    /// Returns the time from `now` to `deadline`: zero after it, `Duration::MAX` without one.
    fn compute_remaining_time(&self, now: Instant) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(now))
    }

    /// The seconds in which work that is scheduled now should be done.
    fn compute_time_window(&self, now: Instant) -> f64 {
        let window = TIME_WINDOW_SECONDS.0 + (now - self.started).as_secs_f64();
        window.min(TIME_WINDOW_SECONDS.1).min(self.compute_remaining_time(now).as_secs_f64() / 2.5)
    }

    /// Returns the program count of the next chunk, or 0 if it could not finish by the deadline.
    pub fn compute_chunk_size(&self, now: Instant) -> usize {
        if self.compute_remaining_time(now) <= self.min_remaining_time {
            return 0;
        }
        let seconds = self.compute_time_window(now) * self.workers_per_chunk;
        let max_size = self
            .seconds_per_program
            .map_or(usize::MAX, |seconds_per_item| (seconds / seconds_per_item) as usize);
        max_size
            .min(MAX_GROWTH_FACTOR * self.largest_measured)
            .clamp(MIN_CHUNK_SIZE, MAX_CHUNK_SIZE)
    }

    /// Returns the programs per batch that one worker can run in the time window, crashes included.
    pub fn compute_batch_size(
        &self,
        toolchain: &Toolchain,
        lang: Lang,
        kind: ProgramKind,
        now: Instant,
    ) -> usize {
        let key = (toolchain.name().to_owned(), lang, kind.is_small());
        let stats = self.batch_stats.get(&key).copied().unwrap_or_default();
        let failure_limited_size =
            stats.compute_failure_limited_size().max(toolchain.get_batch_size(lang));
        let max_size = stats.seconds_per_execution.map_or(usize::MAX, |seconds_per_item| {
            (self.compute_time_window(now) / seconds_per_item) as usize
        });
        max_size
            .max(MIN_BATCH_SIZE)
            .min(failure_limited_size)
            .min(kind.get_batch_size(toolchain, lang))
    }

    /// Adds one batch, with the `outcomes` of its executions, to the measurements for `toolchain`,
    /// `lang` and `kind`.
    pub fn record_batch(
        &mut self,
        toolchain: &Toolchain,
        lang: Lang,
        kind: ProgramKind,
        outcomes: &[Outcome],
        time: Duration,
    ) {
        let key = (toolchain.name().to_owned(), lang, kind.is_small());
        let stats = self.batch_stats.entry(key).or_default();
        let measured = time.as_secs_f64() / outcomes.len() as f64;
        stats.seconds_per_execution =
            Some(update_moving_average(stats.seconds_per_execution, measured));
        stats.execution_count += outcomes.len();
        stats.build_failure_count += (outcomes.iter())
            .filter(|outcome| matches!(outcome, Outcome::CompilerCrash | Outcome::Rejected))
            .count();
    }

    /// Updates the average time per program, and the time reserved before the deadline.
    pub fn record_chunk_time(
        &mut self,
        program_count: usize,
        worker_time: Duration,
        has_new_buckets: bool,
    ) {
        let seconds_per_item = update_moving_average(
            self.seconds_per_program,
            worker_time.as_secs_f64() / program_count as f64,
        );
        self.seconds_per_program = Some(seconds_per_item);
        self.largest_measured = self.largest_measured.max(program_count);
        let reserve = (self.compute_remaining_time(self.started) / 4).min(MAX_VERIFICATION_RESERVE);
        let min_chunk_time = Duration::from_secs_f64(
            seconds_per_item * MIN_CHUNK_SIZE as f64 / self.workers_per_chunk / 2.0,
        );
        self.min_remaining_time =
            if has_new_buckets { reserve } else { min_chunk_time.min(reserve) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunk_size_grows_and_reserves_verification_time() {
        let start = Instant::now();
        let instant_after = |seconds| start + Duration::from_secs(seconds);
        let mut chunk_sizer = ChunkSizer::new(start, Some(instant_after(600)), 1.0);
        assert_eq!(chunk_sizer.compute_chunk_size(start), 8);
        chunk_sizer.record_chunk_time(8, Duration::from_secs(1), false);
        assert_eq!(chunk_sizer.compute_chunk_size(instant_after(1)), 32);
        chunk_sizer.record_chunk_time(128, Duration::from_secs(16), false);
        assert_eq!(
            [200, 580, 600].map(|seconds| chunk_sizer.compute_chunk_size(instant_after(seconds))),
            [512, 64, 0]
        );
        chunk_sizer.record_chunk_time(128, Duration::from_secs(16), true);
        assert_eq!(chunk_sizer.compute_chunk_size(instant_after(580)), 0);
    }
}

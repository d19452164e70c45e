//! A limit on the number of compilers and programs that run concurrently.

use std::num::NonZero;
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use itertools::Itertools;
use parking_lot::{Condvar, Mutex};

/// Counts the CPUs that this process may use, according to its affinity mask, its cgroup and
/// `SLURM_CPUS_PER_TASK`, which some sites do not enforce.
pub fn count_available_cpus() -> usize {
    let cpu_count = thread::available_parallelism().map_or(1, NonZero::get);
    let slurm_limit = env::var("SLURM_CPUS_PER_TASK").ok().and_then(|value| value.parse().ok());
    slurm_limit.map_or(cpu_count, |limit: NonZero<usize>| cpu_count.min(limit.get()))
}

/// Runs at most `job_count` tasks concurrently, across all callers. Tasks with the earliest start
/// time have priority, so that a chunk's failures are verified before a later chunk is built.
pub(crate) struct WorkerPool {
    job_count: usize,
    state: Mutex<PoolState>,
    state_changed: Condvar,
}

#[derive(Default)]
struct PoolState {
    running_count: usize,
    /// The start time of each thread that waits for a permit.
    waiting_start_times: Vec<Instant>,
}

/// The right to run one task. Dropping it releases it.
struct Permit<'a>(&'a WorkerPool);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.state.lock().running_count -= 1;
        self.0.state_changed.notify_all();
    }
}

impl WorkerPool {
    /// Creates a pool that runs at most `job_count` tasks at once. It starts no threads yet.
    pub fn new(job_count: usize) -> Self {
        Self { job_count, state: Mutex::default(), state_changed: Condvar::new() }
    }

    /// Blocks until a permit is free and no waiting thread has an earlier `start_time`. The thread
    /// is queued before `previous_permit` is released, so that a later task cannot overtake it.
    fn acquire_permit(&self, start_time: Instant, previous_permit: Option<Permit>) -> Permit<'_> {
        self.state.lock().waiting_start_times.push(start_time);
        drop(previous_permit);
        let mut state = self.state.lock();
        self.state_changed.wait_while(&mut state, |state| {
            state.running_count == self.job_count
                || state.waiting_start_times.iter().any(|other| *other < start_time)
        });
        let index = state.waiting_start_times.iter().position(|other| *other == start_time);
        state.waiting_start_times.swap_remove(index.expect("this thread is queued"));
        state.running_count += 1;
        self.state_changed.notify_all();
        Permit(self)
    }

    /// Calls `run_task` on each of `tasks`, with the priority of `start_time`. Returns the results
    /// in the order of `tasks`, and the sum of the tasks' durations.
    pub fn run_tasks<T: Sync, R: Send>(
        &self,
        start_time: Instant,
        tasks: &[T],
        run_task: impl Fn(&T) -> R + Sync,
    ) -> (Vec<R>, Duration) {
        let queue = Mutex::new(tasks.iter().enumerate());
        let completed = Mutex::new(Vec::new());
        let run_worker = || {
            let mut permit = None;
            for (index, task) in iter::from_fn(|| queue.lock().next()) {
                permit = Some(self.acquire_permit(start_time, permit));
                let task_start_time = Instant::now();
                let result = run_task(task);
                completed.lock().push((index, result, task_start_time.elapsed()));
            }
        };
        thread::scope(|scope| {
            for _ in 0..self.job_count.min(tasks.len()) {
                scope.spawn(run_worker);
            }
        });
        let completed = completed.into_inner().into_iter().sorted_by_key(|(index, ..)| *index);
        let (results, durations): (Vec<R>, Vec<Duration>) =
            completed.map(|(_, result, duration)| (result, duration)).unzip();
        (results, durations.into_iter().sum())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn concurrent_callers_share_the_job_limit() {
        let (pool, running_count) = (WorkerPool::new(3), AtomicUsize::new(0));
        let run_task = |task: &usize| {
            assert!(running_count.fetch_add(1, Ordering::SeqCst) < 3);
            thread::sleep(Duration::from_millis(1));
            running_count.fetch_sub(1, Ordering::SeqCst);
            *task
        };
        let tasks = (0..20).collect_vec();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    assert_eq!(pool.run_tasks(Instant::now(), &tasks, run_task).0, tasks)
                });
            }
        });
    }
}

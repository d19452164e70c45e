//! Schedules the runs of all threads on a node's GPUs.

use std::path::PathBuf;

use parking_lot::{Condvar, Mutex};

use super::launcher::Launcher;
use crate::toolchain::config::{Device, Env, ToolchainSpec};

/// The GPU memory reserved for one process. Initialization and JIT compilation run on the host, so
/// memory is what limits concurrency.
const MIB_PER_RUN: usize = 2048;
const MAX_RUNS_PER_GPU: usize = 16;
const RUNS_IF_SIZE_UNKNOWN: usize = 8;

#[derive(Debug, Default)]
pub struct GpuPool {
    /// The variable that selects a GPU. `ids` holds its value for each.
    variable: &'static str,
    ids: Vec<String>,
    runs_per_gpu: usize,
    /// The directory of the lock files that serialize batches.
    scratch: PathBuf,
    state: Mutex<PoolState>,
    released: Condvar,
}

#[derive(Debug, Default)]
struct PoolState {
    runs: Vec<usize>,
    next_index: usize,
}

/// A reservation for one process on one GPU, released on drop.
pub struct Lease<'a> {
    pool: &'a GpuPool,
    index: usize,
}

impl GpuPool {
    /// Creates a pool of up to `count` visible GPUs, each with `memory_mib` of memory.
    pub fn new(
        spec: &ToolchainSpec,
        launcher: &Launcher,
        count: usize,
        memory_mib: Option<usize>,
    ) -> GpuPool {
        let is_amd = spec.device == Some(Device::Amd);
        let variable = if is_amd { "ROCR_VISIBLE_DEVICES" } else { "CUDA_VISIBLE_DEVICES" };
        let ids: Vec<String> =
            match spec.env.get(variable).cloned().or(launcher.get_variable(variable)) {
                Some(visible) => visible.split(',').take(count).map(String::from).collect(),
                None => (0..count).map(|id| id.to_string()).collect(),
            };
        let capacity = memory_mib.map_or(RUNS_IF_SIZE_UNKNOWN, |memory_mib| {
            (memory_mib / MIB_PER_RUN).clamp(1, MAX_RUNS_PER_GPU)
        });
        let runs_per_gpu = spec.runs_per_gpu.map_or(capacity, usize::from);
        let scratch = launcher.scratch.path().to_owned();
        let state = Mutex::new(PoolState { runs: vec![0; ids.len()], next_index: 0 });
        GpuPool { variable, ids, runs_per_gpu, scratch, state, released: Condvar::new() }
    }

    /// The number of GPUs in the pool, leased or not.
    pub fn count(&self) -> usize {
        self.ids.len()
    }

    /// Waits for capacity and reserves the least busy GPU. Ties are broken round-robin, so that
    /// repeated runs cover every GPU. Returns `None` if the pool is empty.
    pub fn acquire_lease(&self) -> Option<Lease<'_>> {
        if self.ids.is_empty() {
            return None;
        }
        let mut state = self.state.lock();
        let is_full =
            |state: &mut PoolState| state.runs.iter().all(|runs| *runs >= self.runs_per_gpu);
        self.released.wait_while(&mut state, is_full);
        let round_robin = (0..self.count()).map(|step| (state.next_index + step) % self.count());
        let index = round_robin.min_by_key(|index| state.runs[*index])?;
        state.runs[index] += 1;
        state.next_index = index + 1;
        Some(Lease { pool: self, index })
    }
}

impl Lease<'_> {
    /// Returns the variable that names the leased GPU's lock file and, if the pool has several
    /// GPUs, the one that selects it.
    pub fn get_env(&self) -> Env {
        let GpuPool { variable, ids, scratch, .. } = self.pool;
        let selection = (ids.len() > 1).then(|| (variable.to_string(), ids[self.index].clone()));
        let lock_path = scratch.join(format!("turn-{}", self.index)).display().to_string();
        selection.into_iter().chain([("MAPSMITH_TURN".into(), lock_path)]).collect()
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.pool.state.lock().runs[self.index] -= 1;
        self.pool.released.notify_one();
    }
}

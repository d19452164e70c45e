//! Builds and runs programs, standalone or in batches, and checks the health of the toolchain.

pub(super) mod batch_build;
mod batch_run;
pub(super) mod canary;
pub(super) mod command;
pub(super) mod gpu_pool;
pub(super) mod health;
pub(super) mod launcher;
pub(super) mod standalone;
pub(super) mod stock;
mod user_program;

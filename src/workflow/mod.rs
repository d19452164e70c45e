//! Commands that combine campaigns, triage, rechecks and reports.

pub mod advisory;
pub mod backlog;
mod capabilities;
pub mod compare;
mod compiler_history;
pub mod coverage_history;
pub mod generate;
pub mod nightly;
pub mod problem;
pub mod prune;
pub mod replay;
pub mod shard_status;
pub mod slurm;

pub use compiler_history::CompilerHistory;

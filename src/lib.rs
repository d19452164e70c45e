//! mapsmith generates legal OpenMP offload programs, runs them on real compilers, and reduces
//! the failures to findings.
//!
//! `tests/layering.rs` lists the modules that each module may import.

pub mod bench;
pub mod campaign;
pub mod cli;
pub mod diagnose;
pub mod emit;
pub mod exec;
pub mod finding;
pub mod generate;
pub mod ir;
pub mod model;
pub mod privacy;
pub mod recheck;
pub mod reduce;
pub mod report;
pub mod store;
pub mod sys;
pub mod toolchain;
pub mod triage;
pub mod util;
pub mod workflow;

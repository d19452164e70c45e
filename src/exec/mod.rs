//! Runs test cases on a toolchain and classifies the results.

pub mod cause;
pub mod cross_check;
pub mod diagnosis;
pub mod failure;
pub mod repeat;
pub mod result;
pub mod run;
pub mod signature;
mod traced;

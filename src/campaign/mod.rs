//! The fuzzing loop: generates programs, runs them in batches, and records the results.

pub(crate) mod chunk;
mod chunk_sizer;
pub(crate) mod corpus;
pub(crate) mod directory;
mod engine;
mod guided_stream;
pub(crate) mod log_record;
pub(crate) mod lookup;
mod manifest;
pub(crate) mod program_stream;
mod recorder;
pub(crate) mod schedule;
mod settings;
pub(crate) mod shard;
pub(crate) mod stats;
mod summary;
mod sweep;
pub(crate) mod verification_budget;

pub use directory::{Campaign, get_campaign_directory};
pub use engine::{ExecutionOptions, RunContext};
pub use log_record::ExecutionRecord;
pub use lookup::{find_case, find_case_for_display, read_latest_results};
pub use manifest::Manifest;
pub use settings::{DepthRange, Family, Limit, Settings, Shard, SweepMode};
pub use shard::ShardRunOptions;
pub use summary::Summary;
pub use sweep::SweepProgress;

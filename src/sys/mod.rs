//! Operating system services: signals, the console, child processes and threads.

pub mod cancel;
pub mod console;
pub mod error;
pub mod exit_status;
pub(crate) mod process;
pub(crate) mod scratch;
pub mod worker_pool;

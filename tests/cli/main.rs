//! Tests through the real binary and real compilers, one module for each topic.

mod batches;
mod children;
mod cluster;
mod compare;
mod cpu_device;
mod damage;
mod durability;
mod emitted_source;
mod findings;
mod format1_workspace;
mod fuzz;
mod json_keys;
mod logs;
mod manual;
mod minimize;
mod nightly;
mod oracle;
mod ownership;
mod presets;
mod privacy;
mod replay;
mod steering;
mod support;
mod toolchains;
mod upstream;
mod verdicts;

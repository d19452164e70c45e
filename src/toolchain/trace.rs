//! Linking `trace.c` into a batch, and separating its records from a program's own output.

use itertools::{Either, Itertools};

use super::support::TRACE;
use super::{Result, Toolchain};

const RECORD_PREFIX: &str = "@trace ";

impl Toolchain {
    /// Returns true if a traced program also logs the start and the end of each kernel.
    pub fn observes_kernels(&self) -> bool {
        self.spec.support.is_some()
    }

    /// Returns the link arguments that add `trace.c` and route the runtimes' entry points to it.
    pub(super) fn list_trace_arguments(&self) -> Result<[String; 2]> {
        let gomp = ["ext", "data_ext", "enter_exit_data", "update_ext"]
            .map(|name| format!("GOMP_target_{name}"));
        let llvm_data = ["begin", "end", "update"].into_iter().cartesian_product(["", "_nowait"]);
        let llvm_data =
            llvm_data.map(|(action, suffix)| format!("__tgt_target_data_{action}{suffix}_mapper"));
        let llvm_others = ["__tgt_target_kernel", "__tgt_push_mapper_component"].map(String::from);
        let entry_points = gomp.into_iter().chain(llvm_data).chain(llvm_others);
        Ok([
            self.get_or_build_object(TRACE)?,
            format!("-Wl,--wrap={}", entry_points.format(",--wrap=")),
        ])
    }
}

/// Removes the trace records from `stderr`, and returns them without their prefix, one on each line.
pub fn take_trace_records(stderr: &mut String) -> String {
    if !stderr.contains(RECORD_PREFIX) {
        return String::new();
    }
    let (records, others): (Vec<&str>, Vec<&str>) =
        (stderr.lines().filter(|line| !line.is_empty())).partition_map(|line| {
            line.strip_prefix(RECORD_PREFIX).map_or(Either::Right(line), Either::Left)
        });
    let records = records.join("\n");
    *stderr = others.join("\n");
    records
}

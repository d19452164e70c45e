//! Checks that a toolchain still works, so that a broken environment is not reported as a defect.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::command::Dialect;
use crate::ir::Lang;
use crate::toolchain::config::Env;
use crate::toolchain::{Error, Result, Toolchain, Variant};

/// How long a passed check remains valid for results that are not reported as failures.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// What a health check verifies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// A canary that was built earlier still runs.
    Run,
    /// A new canary builds and runs, and the scratch directory has free space.
    BuildAndRun,
}

/// Which earlier checks make a new one unnecessary.
#[derive(Clone, Copy)]
pub enum MaxAge {
    /// Those that start after the call does. Threads that wait at the same time share one.
    Zero,
    /// Those of the last [`HEALTH_CHECK_INTERVAL`].
    CheckInterval,
}

/// The last passed check of each dialect and memory mode.
#[derive(Debug, Default)]
pub struct Health(Mutex<BTreeMap<(Dialect, String), SharedCheck>>);

type SharedCheck = Arc<Mutex<Option<PassedCheck>>>;

#[derive(Debug)]
struct PassedCheck {
    /// The directory of the canary's executable.
    build_directory: TempDir,
    build_started: Instant,
    run_started: Instant,
}

impl Toolchain {
    /// Builds and runs a new canary with the compiler and memory mode of `lang` and `variant`.
    /// Gives [`Error::Environment`] if it fails. [`Executable::run`](crate::toolchain::Executable::run) and
    /// [`Toolchain::run_batch`] check by themselves before they return a failure.
    pub fn check_health(&self, lang: Lang, variant: &Variant) -> Result<()> {
        self.ensure_healthy(
            self.select_dialect(lang, variant),
            variant,
            Scope::BuildAndRun,
            MaxAge::Zero,
        )
    }

    /// Checks `scope`, unless a check within `max_age` has passed. The canary gets the memory mode
    /// of `variant` and the flags with which it is known to pass.
    pub(crate) fn ensure_healthy(
        &self,
        dialect: Dialect,
        variant: &Variant,
        scope: Scope,
        max_age: MaxAge,
    ) -> Result<()> {
        let now = Instant::now();
        let since = match max_age {
            MaxAge::Zero => now,
            MaxAge::CheckInterval => now.checked_sub(HEALTH_CHECK_INTERVAL).unwrap_or(now),
        };
        // While a compiler is being probed, no flags are known to work.
        let Some(capabilities) = self.capabilities.get(&dialect) else { return Ok(()) };
        let mut baseline =
            Variant { cxx: dialect == Dialect::Cxx, ..capabilities.baseline.clone() };
        if capabilities.modes.contains(&variant.mode) {
            baseline.mode = variant.mode.clone();
        }
        let key = (dialect, baseline.mode.clone());
        let last_check = Arc::clone(self.health.0.lock().entry(key).or_default());
        let mut last_check = last_check.lock();
        let started = |check: &PassedCheck| match scope {
            Scope::Run => check.run_started,
            Scope::BuildAndRun => check.build_started,
        };
        if last_check.as_ref().is_some_and(|check| started(check) >= since) {
            return Ok(());
        }
        let reusable = last_check.take().filter(|_| scope == Scope::Run);
        let check = self.run_health_check(dialect.lang(), &baseline, reusable);
        *last_check = Some(check.map_err(|error| match error {
            Error::Environment(reason) => {
                Error::Environment(format!("{} has stopped working: {reason}", self.name))
            }
            error => error,
        })?);
        Ok(())
    }

    /// Runs the canary on each GPU: that of `reusable`, or else a new one.
    fn run_health_check(
        &self,
        lang: Lang,
        baseline: &Variant,
        reusable: Option<PassedCheck>,
    ) -> Result<PassedCheck> {
        let (options, started) = (self.create_build_options(lang, baseline)?, Instant::now());
        self.launcher.scratch.check_free_space()?;
        let (build_directory, build_started) = match reusable {
            Some(check) => (check.build_directory, check.build_started),
            None => (self.build_canary(&options)?.0, started),
        };
        for _ in 0..self.gpu_count().max(1) {
            self.run_canary(build_directory.path(), &options, Env::new())?;
        }
        Ok(PassedCheck { build_directory, build_started, run_started: started })
    }
}

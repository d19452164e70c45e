//! Detects the features that a compiler lacks, by building a small program for each.

use std::collections::BTreeMap;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::ir::{Feature, Features, Lang};
use crate::toolchain::run::batch_build::{GroupBuild, ObservationsByEntry};
use crate::toolchain::run::canary;
use crate::toolchain::run::command::BuildOptions;
use crate::toolchain::{Batch, BatchMember, Error, Outcome, Result, Toolchain, Variant};

pub const PROBES: &str = include_str!("../support/probes.toml");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Probe {
    c_top: String,
    c: String,
    fortran_top: String,
    fortran: String,
}

impl Probe {
    /// Returns the probe's source in `lang`, with the entry point `entry`.
    fn format_source(&self, lang: Lang, entry: &str) -> String {
        let Probe { c_top, c, fortran_top, fortran } = self;
        let text = match lang {
            Lang::C => format!(
                "struct @_in {{ int n, *p; }};\nstruct @_out {{ struct @_in in; }};\n{c_top}\n\
                 #ifdef __cplusplus\nextern \"C\"\n#endif\nvoid @(void) {{\n\
                 int x = 1, a[8] = {{0}}, *p = a;\nstruct @_in in, many[2];\nstruct @_out out;\n\
                 {c}\n}}"
            ),
            Lang::Fortran => format!(
                "module @_module\nuse iso_c_binding\nuse omp_lib\nimplicit none\n\
                 type inner\ninteger :: n\ninteger, pointer :: p(:)\nend type\n\
                 type outer\ntype(inner) :: in\nend type\n{fortran_top}\ncontains\n\
                 subroutine @() bind(c)\ninteger :: x, i, a(8)\ntype(c_ptr) :: p\n\
                 type(inner) :: in, many(2)\ntype(outer) :: out\n{fortran}\nend subroutine\nend module"
            ),
        };
        text.replace('@', entry)
    }
}

/// The results of the feature probes of one compiler.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbeResults {
    /// The features whose probes the compiler rejects.
    pub rejected: Features,
    /// The failed probes whose cause may be transient: two builds disagreed, or no error referred
    /// to the probe's source. The cached results are valid only while each keeps its outcome.
    pub unconfirmed: BTreeMap<Feature, Outcome>,
}

/// The probe of one feature, as a member of a batch.
struct ProbeSource {
    feature: Feature,
    entry: String,
    text: String,
}

/// Returns the source in `lang` of each probe in `probes.toml` whose feature is in `features`.
fn list_probes(lang: Lang, features: Features) -> Vec<ProbeSource> {
    let probes: BTreeMap<Feature, Probe> = toml::from_str(PROBES).expect("probes.toml is valid");
    let selected = probes.into_iter().filter(|(feature, _)| features.contains(*feature));
    let sources = selected.map(|(feature, probe)| {
        let entry = format!("probe_{}_feature{0:03}", feature as usize);
        ProbeSource { feature, text: probe.format_source(lang, &entry), entry }
    });
    sources.collect()
}

/// Wraps the probe source `text` as an offloading batch member that requires no features.
fn make_member<'a>(entry: &'a str, text: &'a str, variant: &'a Variant) -> BatchMember<'a> {
    BatchMember {
        entry,
        text,
        features: Features::new(),
        offloads: true,
        starts_in_threads: false,
        variant,
    }
}

/// Returns a batch with no members that holds the prelude and helper code for `lang` probes.
fn make_batch(lang: Lang) -> Batch<'static> {
    let prelude = match lang {
        Lang::C => "#include <omp.h>",
        Lang::Fortran => "",
    };
    Batch {
        lang,
        prelude,
        helper: "int mapsmith_failed;\n",
        members: &[],
        cpu_time: None,
        is_traced: false,
    }
}

impl Toolchain {
    /// Returns the features that `version` is documented to lack, but accepts without an error.
    pub(super) fn get_documented_unsupported_features(&self, version: &str) -> Features {
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        let last_versions = self.spec.unsupported_up_to.iter();
        last_versions
            .filter(|(_, last_version)| major.is_some_and(|major| major <= **last_version))
            .map(|(feature, _)| *feature)
            .collect()
    }

    /// Builds every probe with `options`, and those that fail once more after the canary has passed
    /// with `baseline`. One that crashes the compiler is a defect to find, not a missing feature.
    pub(super) fn probe_features(
        &self,
        options: &BuildOptions,
        baseline: &BuildOptions,
    ) -> Result<ProbeResults> {
        let first_failures = self.screen_probes(options)?;
        let mut results = ProbeResults::default();
        if first_failures.is_empty() {
            return Ok(results);
        }
        self.build_and_run_canary(baseline)?;
        let features = first_failures.keys().copied().collect();
        for (feature, GroupBuild { failure, failing_indices, .. }) in
            self.build_probes(options, features)?
        {
            let Some(outcome) = failure.map(|failure| failure.outcome) else { continue };
            if outcome != Outcome::CompilerCrash {
                results.rejected.insert(feature);
            }
            let is_unexplained = outcome == Outcome::Rejected && failing_indices.is_empty();
            if is_unexplained || outcome != first_failures[&feature] {
                results.unconfirmed.insert(feature, outcome);
            }
        }
        Ok(results)
    }

    /// Whether each unconfirmed probe of `results` still has its outcome.
    pub(super) fn are_probes_current(
        &self,
        options: &BuildOptions,
        results: &ProbeResults,
    ) -> Result<bool> {
        if results.unconfirmed.is_empty() {
            return Ok(true);
        }
        let builds = self.build_probes(options, results.unconfirmed.keys().copied().collect())?;
        Ok(builds.into_iter().all(|(feature, build)| {
            build.failure.is_some_and(|failure| failure.outcome == results.unconfirmed[&feature])
        }))
    }

    /// Builds a separate probe executable for each of `features`, in parallel, without running it.
    fn build_probes(
        &self,
        options: &BuildOptions,
        features: Features,
    ) -> Result<Vec<(Feature, GroupBuild)>> {
        let lang = options.dialect.lang();
        let build = |ProbeSource { feature, entry, text }| {
            let group = [make_member(&entry, &text, options.variant)];
            Ok((feature, self.build_group(&make_batch(lang), options, &group)?))
        };
        list_probes(lang, features).into_par_iter().map(build).collect()
    }

    /// Builds the probes as a batch, and returns the outcome of each that does not build.
    fn screen_probes(&self, options: &BuildOptions) -> Result<BTreeMap<Feature, Outcome>> {
        let lang = options.dialect.lang();
        let (sources, batch) = (list_probes(lang, !self.spec.unsupported), make_batch(lang));
        let member = |entry, text| make_member(entry, text, options.variant);
        let mut members =
            sources.iter().map(|source| member(&source.entry, &source.text)).collect_vec();

        // This member is also run, to check that batches work.
        let canary_text = canary::get_batch_source(lang).replace(canary::ENTRY, "mapsmith_trial");
        let canary_member = member("mapsmith_trial", &canary_text);
        members.push(canary_member);
        let mut observations = ObservationsByEntry::new();
        self.build_groups(
            &batch,
            options,
            members,
            &mut observations,
            &mut |directory, group, observations| {
                let has_canary = group.iter().any(|member| member.entry == canary_member.entry);
                if has_canary
                    && let Some(failure) =
                        self.run_members(directory, options, &[canary_member], None, observations)?
                {
                    observations.insert(canary_member.entry, failure);
                }
                // If a probe prevents the executable from starting, the group is split.
                let passed = observations
                    .get(canary_member.entry)
                    .is_none_or(|observation| observation.outcome == Outcome::Pass);
                let is_decided = !has_canary || passed || group.len() == 1;
                if !is_decided {
                    observations.remove(canary_member.entry);
                }
                Ok(is_decided)
            },
        )?;
        let canary_member = &observations[canary_member.entry];
        if canary_member.outcome != Outcome::Pass {
            let reason = format!(
                "a trivial batch gives {}: {}",
                canary_member.outcome, canary_member.message
            );
            return Err(Error::Environment(reason));
        }

        let failure = |source: &ProbeSource| {
            Some((source.feature, observations.get(&*source.entry)?.outcome))
        };
        Ok(sources.iter().filter_map(failure).collect())
    }
}

//! `runs/compilers.json`: the compilers that unattended runs have used, and what each supported.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::iproduct;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::capabilities::Capabilities;
use super::problem::Problem;
use crate::ir::Lang;
use crate::store::{self, Workspace};
use crate::toolchain::{Toolchain, UnusableCompiler};

const FILE_NAME: &str = "compilers.json";

/// Everything that has worked in any unattended run of a workspace. Entries are never removed, so
/// every run reports a loss until it is repaired.
#[derive(Default, Serialize, Deserialize)]
pub struct CompilerHistory {
    /// The toolchain name and language of each compiler.
    compilers: BTreeSet<(String, Lang)>,
    /// The capabilities of each compiler, by toolchain name and language.
    #[serde(default)]
    capabilities: BTreeMap<String, BTreeMap<Lang, Capabilities>>,
}

impl CompilerHistory {
    /// Adds the compilers of `toolchains` to the history of `workspace`, and returns it.
    pub fn record_toolchains(workspace: &Workspace, toolchains: &[Toolchain]) -> Result<Self> {
        let path = workspace.get_runs_directory().join(FILE_NAME);
        let stored = path.exists().then(|| store::ok_or_warn(store::read_json(&path)));
        let mut history: CompilerHistory = stored.flatten().unwrap_or_default();
        for (toolchain, &lang) in iproduct!(toolchains, Lang::VARIANTS) {
            let Some(current) = Capabilities::from_toolchain(toolchain, lang) else { continue };
            history.compilers.insert((toolchain.name().to_owned(), lang));
            let by_lang = history.capabilities.entry(toolchain.name().to_owned()).or_default();
            by_lang.entry(lang).or_default().merge_from(current);
        }
        store::write_json(&path, &history)?;
        Ok(history)
    }

    /// Whether the compiler that is `unusable` worked in an earlier run.
    pub fn has_worked(&self, unusable: &UnusableCompiler) -> bool {
        self.compilers.contains(&(unusable.name.clone(), unusable.lang))
    }

    /// Returns one problem for each compiler of `toolchains` and `langs` that has lost a feature,
    /// a memory mode or a flag set.
    pub fn list_losses(&self, toolchains: &[Toolchain], langs: &[Lang]) -> Vec<Problem> {
        let problems = iproduct!(toolchains, langs).filter_map(|(toolchain, &lang)| {
            toolchain.get_compiler(lang)?;
            let earlier = self.capabilities.get(toolchain.name())?.get(&lang)?;
            let mut losses = earlier.list_lost_features(toolchain, lang);
            losses.extend(earlier.list_lost_variants(toolchain, lang));
            let message = format!(
                "no longer supports {}; if that is intended, remove runs/{FILE_NAME}",
                losses.join(", ")
            );
            let subject = format!("{} ({lang})", toolchain.name());
            (!losses.is_empty()).then(|| Problem::from_error(subject, message))
        });
        problems.collect()
    }
}

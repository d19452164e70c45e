//! Removing the user, the machine and private configuration values from a finding.

use itertools::Itertools;

use super::Finding;
use super::{BuildChange, ChangeKind};
use crate::exec::signature::Signature;
use crate::privacy::{self, Redactor};

/// A recipe's compiler if its path is private. The caller of `reproduce.sh` must name one.
pub(super) const PRIVATE_COMPILER: &str = "";

const FIND_SUPPORT_COMPILER: &str = "SUPPORT_CC=$(command -v cc || ";
/// The prefixes of the setup lines that mapsmith itself adds to a recipe.
const GENERATED_SETUP_PREFIXES: [&str; 4] =
    ["root=$(dirname \"$(dirname ", "for folder in ", FIND_SUPPORT_COMPILER, "\"$SUPPORT_CC\" "];

impl Finding {
    /// Rewrites every text that came from this machine or its configuration. It is idempotent.
    pub(super) fn redact_private_values(&mut self) {
        self.redact_with(privacy::get_redactor());
    }

    /// Like [`Finding::redact_private_values`], with the values of `redactor` and those in the finding's recipe.
    pub(super) fn redact_with(&mut self, mut redactor: Redactor) {
        self.redact_recipe(&mut redactor);
        let results = std::iter::once(&mut self.origin).chain(&mut self.results).collect_vec();
        let variants = results.into_iter().map(|result| &mut result.variant);
        let mut flag_masks = Vec::new();
        for variant in variants.chain(self.controls.iter_mut().map(|control| &mut control.variant))
        {
            redactor.add_flags(&variant.flags);
            let flags = shlex::split(&variant.flags).unwrap_or_default();
            flag_masks.extend(flags.into_iter().map(|flag| (privacy::mask_flag(&flag), flag)));
            variant.flags = privacy::mask_flags(&variant.flags);
        }
        let changes = self.controls.iter_mut().map(|control| &mut control.change);
        for change in changes.chain(&mut self.ineffective_changes) {
            if let Some((mask, flag)) =
                flag_masks.iter().find(|(_, flag)| change.ends_with(&format!(" {flag}")))
            {
                *change = change.replace(flag, mask);
            }
        }
        let kinds = self.controls.iter_mut().flat_map(|control| &mut control.kind);
        for kind in kinds.chain(&mut self.ineffective_kinds) {
            if let ChangeKind::Build(BuildChange::RemoveFlag { flag }) = kind {
                *flag = privacy::mask_flag(flag);
            }
        }
        // A stock command without its private values would not run, so reports use the recipe.
        self.stock.take_if(|stock| {
            stock.command = redactor.replace_home(&stock.command);
            redactor.redact_text(&stock.command) != stock.command
                || flag_masks
                    .iter()
                    .any(|(mask, flag)| mask != flag && stock.command.contains(flag))
        });
        let results = std::iter::once(&mut self.origin).chain(&mut self.results);
        let runtime_texts = self
            .divergence
            .iter_mut()
            .flat_map(|divergence| [&mut divergence.actual, &mut divergence.layer_reason]);
        let texts = results
            .flat_map(|result| [&mut result.banner, &mut result.message])
            .chain(runtime_texts)
            .chain(self.stock.as_mut().map(|stock| &mut stock.output))
            .chain(&mut self.map_dump)
            .chain(&mut self.trace)
            .chain(&mut self.confirmation.environments);
        for text in texts {
            *text = redactor.redact_text(text);
        }
        let redact_signature = |signature: &Signature| {
            Signature::from(redactor.redact_signature(&signature.to_string()))
        };
        let signature = redact_signature(&self.symptom.signature);
        // The rest of a title is mapsmith's own text.
        if signature != self.symptom.signature {
            self.title = redactor.redact_title(&self.title);
        }
        self.symptom.signature = signature;
        let abort_messages =
            self.trigger.divergences.iter_mut().flat_map(|pattern| &mut pattern.abort_message);
        for signature in self.trigger.signatures.iter_mut().chain(abort_messages) {
            *signature = redact_signature(signature);
        }
    }

    /// Removes private values from the recipe's build and run commands and user-written setup
    /// lines, and replaces a private compiler path with a placeholder.
    fn redact_recipe(&mut self, redactor: &mut Redactor) {
        let recipe = &mut self.recipe;
        let objects = recipe.files.iter().map(|(name, _)| name.replace(".c", ".o"));
        let inputs = objects.chain([Finding::format_source_name(&self.program)]).collect_vec();
        recipe.build = privacy::redact_command(&recipe.build, Some(&inputs), redactor);
        recipe.run = privacy::redact_command(&recipe.run, None, redactor);
        for line in &mut recipe.setup {
            let is_generated =
                GENERATED_SETUP_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
                    && (!line.starts_with("for ") || line.contains("[[ $root != /usr && "));
            if !is_generated {
                redactor.add_setup(line);
                *line = privacy::redact_setup(line);
            }
        }
        let is_private = |text: &str| text.contains('/') && redactor.redact_text(text) != text;
        for line in recipe.setup.iter_mut().filter(|line| line.starts_with(FIND_SUPPORT_COMPILER)) {
            *line = redactor.replace_home(line);
            if is_private(line) {
                *line = format!("{FIND_SUPPORT_COMPILER}echo \"$COMPILER\")");
            }
        }
        let compiler = redactor.replace_home(&recipe.compiler);
        recipe.compiler =
            if is_private(&compiler) { PRIVATE_COMPILER.to_owned() } else { compiler };
    }
}

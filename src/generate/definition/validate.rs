//! Whole-grammar checks: every nonterminal is reachable, and every expansion can terminate.

use anyhow::{Result, bail};
use strum::VariantArray;

use super::argument::Parameter;
use super::{Alternative, Binding, Nonterminal};
use crate::ir::Lang;

/// Checks that, in each language, every nonterminal reachable from `start_index` has an
/// alternative and can terminate, and that every nonterminal defined in `file_name` is reachable
/// in some language.
pub fn validate_nonterminals(
    nonterminals: &[Nonterminal],
    start_index: usize,
    file_name: &str,
) -> Result<()> {
    let describe_rule = |index: usize| {
        let Nonterminal { name, location, .. } = &nonterminals[index];
        let location = location.clone().unwrap_or_else(|| format!("{file_name}:1"));
        format!("{location}: the rule `{name}`")
    };
    let mut is_used = vec![false; nonterminals.len()];
    for &lang in Lang::VARIANTS {
        let reachable = list_reachable_indices(nonterminals, start_index, lang);
        let is_empty = |index: usize| nonterminals[index].iter_alternatives(lang).next().is_none();
        if let Some(&index) = reachable.iter().find(|&&index| is_empty(index)) {
            bail!("{} has no choice for {lang}", describe_rule(index));
        }
        if let Some(index) = find_infinite_recursion(nonterminals, &reachable, lang) {
            bail!("{} cannot terminate in {lang}: every choice is recursive", describe_rule(index));
        }
        reachable.into_iter().for_each(|index| is_used[index] = true);
    }
    let must_be_used =
        |index: usize| nonterminals[index].location.is_some() || index == start_index;
    if let Some(index) = (0..is_used.len()).find(|&index| !is_used[index] && must_be_used(index)) {
        bail!("{} is unreachable from `program`", describe_rule(index));
    }
    Ok(())
}

/// Iterates over the parameters of `alternative` that name a nonterminal, each with its index.
fn iter_references(alternative: &Alternative) -> impl Iterator<Item = (&Parameter, usize)> {
    alternative.bindings.iter().filter_map(|(parameter, binding)| match binding {
        Binding::Nonterminal(index) => Some((parameter, *index)),
        Binding::Range(_) | Binding::Constant(_) => None,
    })
}

/// Iterates over the indices of the nonterminals that every expansion of `alternative` samples.
pub(super) fn iter_required_indices(alternative: &Alternative) -> impl Iterator<Item = usize> {
    iter_references(alternative)
        .filter_map(|(parameter, index)| parameter.is_always_sampled.then_some(index))
}

/// Lists, in ascending order, the nonterminals that `start_index` reaches in `lang`. The list is
/// empty if the start symbol has no alternative for `lang`: a family need not cover every language.
pub(super) fn list_reachable_indices(
    nonterminals: &[Nonterminal],
    start_index: usize,
    lang: Lang,
) -> Vec<usize> {
    let supports_lang = nonterminals[start_index].iter_alternatives(lang).next().is_some();
    let mut pending = Vec::from_iter(supports_lang.then_some(start_index));
    let mut is_reached = vec![false; nonterminals.len()];
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut is_reached[index], true) {
            let references = nonterminals[index].iter_alternatives(lang).flat_map(iter_references);
            pending.extend(references.map(|(_, referenced_index)| referenced_index));
        }
    }
    (0..nonterminals.len()).filter(|&index| is_reached[index]).collect()
}

/// If a nonterminal in `reachable` has no finite expansion in `lang`, returns the index of a
/// nonterminal on the cycle that causes this.
fn find_infinite_recursion(
    nonterminals: &[Nonterminal],
    reachable: &[usize],
    lang: Lang,
) -> Option<usize> {
    let mut terminates = vec![false; nonterminals.len()];
    let can_terminate = |index: usize, terminates: &[bool]| {
        nonterminals[index].iter_alternatives(lang).any(|alternative| {
            iter_required_indices(alternative).all(|required_index| terminates[required_index])
        })
    };
    while let Some(&index) =
        reachable.iter().find(|&&index| !terminates[index] && can_terminate(index, &terminates))
    {
        terminates[index] = true;
    }
    let mut index = *reachable.iter().find(|&&index| !terminates[index])?;
    // `index` may only lead to the cycle. A path with one edge per nonterminal ends on the cycle.
    for _ in nonterminals {
        let mut required =
            nonterminals[index].iter_alternatives(lang).flat_map(iter_required_indices);
        index = required.find(|&required_index| !terminates[required_index]).unwrap_or(index);
    }
    Some(index)
}

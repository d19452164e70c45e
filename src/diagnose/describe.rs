//! Turns a difference into a [`Divergence`], in the terms of the program's source.

use itertools::Itertools;

use super::compare::Difference;
use super::divergence::{Divergence, DivergenceKey, DivergenceKind, Layer};
use super::property::{
    Properties, Property, list_construct_properties, list_element_properties,
    list_mapping_properties, select_properties,
};
use super::rule::select_rule;
use crate::emit;
use crate::ir::{AccessPath, Clause, Program, RootDeclaration, Step, Storage, iter_steps};
use crate::model::{
    Analysis, DataOperation, ExpectedContent, ExpectedTrace, Phase, Probe, ProbeKind, Rule,
};

/// A difference, with the construct that caused it.
pub struct Evidence<'a> {
    pub difference: Difference,
    pub site: Site<'a>,
    pub phase: Phase,
    /// The component at fault, and the reason.
    pub layer: (Layer, String),
}

/// The operation in which a difference arose.
pub struct Site<'a> {
    pub operation: &'a DataOperation,
    /// The probe whose mapping in `operation` accounts for the difference. For a pointer that is
    /// to be attached, this is a probe of its pointee.
    pub mapped_probe_index: usize,
    /// Other probes that may account for it, since an abort does not identify its list item.
    pub suspect_probe_indices: Vec<usize>,
    /// Whether the runtime is at fault and runs a mapper, which the compiler may have generated.
    pub has_run_time_mapper: bool,
    /// The index of the last boundary before the difference arose.
    pub boundary_index: usize,
}

impl<'a> Site<'a> {
    /// Finds the operation among `operations` that is closest to the probe of `difference`: one
    /// that covers the probe, or else its allocation, or else its variable.
    pub fn find(
        trace: &ExpectedTrace,
        operations: &'a [DataOperation],
        difference: &Difference,
        boundary_index: usize,
    ) -> Option<Site<'a>> {
        let probe = trace.probes.get(difference.probe_index)?;
        let attached_index = match (difference.kind, probe.kind) {
            (
                DivergenceKind::MissingAttach | DivergenceKind::WrongAttach,
                ProbeKind::Pointer { pointee_index, .. },
            ) => pointee_index,
            _ => None,
        };
        let expected_phase = match difference.kind {
            DivergenceKind::EarlyRelease
            | DivergenceKind::MissingRelease
            | DivergenceKind::MissingCopyToHost
            | DivergenceKind::UnexpectedCopyToHost => Phase::Exit,
            _ => Phase::Entry,
        };
        let compute_closeness = |operation: &DataOperation, index: usize| {
            let other = &trace.probes[index];
            let is_mapped = operation.mappings[index].is_some();
            [
                is_mapped && Some(other.allocation_index) == attached_index,
                is_mapped && index == difference.probe_index,
                is_mapped && other.allocation_index == probe.allocation_index,
                is_mapped && other.access_path.root == probe.access_path.root,
                operation.phase == expected_phase,
                index == difference.probe_index,
            ]
        };
        let pairs = operations
            .iter()
            .flat_map(|operation| (0..trace.probes.len()).map(move |index| (operation, index)));
        let (operation, mapped_probe_index) =
            pairs.rev().max_by_key(|(operation, index)| compute_closeness(operation, *index))?;
        Some(Site {
            operation,
            mapped_probe_index,
            suspect_probe_indices: Vec::new(),
            has_run_time_mapper: false,
            boundary_index,
        })
    }
}

/// Formats the element of `probe` as an expression.
pub fn format_probe(program: &Program, probe: &Probe) -> String {
    let object = program.find_object(probe.access_path.root).expect("a probe is in an object");
    let root = RootDeclaration { ty: &object.ty, is_indirect: object.storage == Storage::Heap };
    program.format_element(&probe.access_path, root)
}

/// Rewrites `divergence`, a failed kernel read, as the compiler's omission of the copy of the
/// kernel's result variable to the host on map exit.
pub fn describe_lost_result(divergence: Divergence) -> Divergence {
    Divergence {
        key: DivergenceKey {
            kind: DivergenceKind::MissingCopyToHost,
            phase: Phase::Exit,
            layer: Layer::Compiler,
            properties: Property::Target | Property::ScalarVariable,
        },
        clause: None,
        item: "the result variable".into(),
        expected: "the result variable is copied to the host".into(),
        actual: "no copy".into(),
        rule: Rule::MapExit,
        layer_reason: "the map list does not ask for the copy".into(),
        ..divergence
    }
}

impl Evidence<'_> {
    /// Builds the [`Divergence`], with the directive, line and clause from the standalone source of
    /// `program` and the violated rule. Returns `None` if the directive cannot be located.
    pub fn describe(
        &self,
        program: &Program,
        analysis: &Analysis,
        trace: &ExpectedTrace,
    ) -> Option<Divergence> {
        let Evidence { difference, site, phase, layer: (layer, layer_reason) } = self;
        let step_index = site.operation.step_index;
        let step = iter_steps(&program.steps).nth(step_index)?;
        let get_clause_index = |index: usize| site.operation.mappings[index]?.clause_index;
        let probe_indices = || site.suspect_probe_indices.iter().chain([&site.mapped_probe_index]);
        let item_properties = probe_indices().map(|&index| {
            let clause = get_clause_index(index)
                .and_then(|clause_index| step.get_directive()?.clauses.get(clause_index));
            self.list_item_properties(program, trace, index, clause)
        });
        let mut properties = list_construct_properties(step, site.operation)
            | select_properties([(Property::Mapper, site.has_run_time_mapper)])
            | item_properties.sum::<Properties>();
        let root = trace.probes[difference.probe_index].access_path.root;
        if matches!(step, Step::Kernel(kernel) if kernel.firstprivate.contains(&root)) {
            properties = (properties - Property::Implicit) | Property::Firstprivate;
        }
        let clause_index =
            probe_indices().map(|&index| get_clause_index(index)).all_equal_value().ok().flatten();
        let key = DivergenceKey { kind: difference.kind, phase: *phase, layer: *layer, properties };
        let probe = &trace.probes[difference.probe_index];
        let item = format_probe(program, probe);
        let directive = emit::locate_directive(program, analysis, step_index)?;
        Some(Divergence {
            key,
            clause: clause_index.and_then(|index| directive.get_clause(index)).map(str::to_owned),
            construct: directive.text,
            line: directive.line_number,
            expected: difference.expected.replace("{item}", &item),
            actual: difference.actual.clone(),
            item,
            rule: select_rule(&key, probe.kind),
            layer_reason: layer_reason.clone(),
            fault: None,
            step_index,
        })
    }

    /// Returns the properties of the probe `probe_index`, of its list item `clause`, and of the state
    /// of its allocation before the operation.
    fn list_item_properties(
        &self,
        program: &Program,
        trace: &ExpectedTrace,
        probe_index: usize,
        clause: Option<&Clause>,
    ) -> Properties {
        let probe = &trace.probes[probe_index];
        let mapping = self.site.operation.mappings[probe_index];
        let root = AccessPath::new(probe.access_path.root);
        let mut properties = list_element_properties(program, &probe.access_path);
        properties |= mapping.map_or(Property::Implicit.into(), |mapping| {
            list_mapping_properties(program, &root, &mapping, clause)
        });
        let states = trace.probes.iter().zip(&trace.boundaries[self.site.boundary_index].states);
        let devices = states
            .filter(|(other, _)| other.allocation_index == probe.allocation_index)
            .map(|(_, state)| state.device);
        let is_mapped = devices.clone().any(|device| device.is_some());
        let state_properties = [
            (
                Property::AttachedSibling,
                devices.clone().any(|device| device == Some(ExpectedContent::AttachedPointer)),
            ),
            (Property::PartlyPresent, is_mapped && devices.clone().any(|device| device.is_none())),
            (
                Property::AlreadyPresent,
                match self.site.operation.phase {
                    Phase::Entry => mapping.map_or(is_mapped, |mapping| mapping.ref_count > 0),
                    Phase::Exit => mapping.is_some_and(|mapping| mapping.ref_count > 1),
                    Phase::Kernel | Phase::Update => false,
                },
            ),
        ];
        properties | select_properties(state_properties)
    }
}

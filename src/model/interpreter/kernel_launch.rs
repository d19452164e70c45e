//! Entry to a `target` region, and the storage that its operations may then access.

use itertools::Itertools;

use super::Interpreter;
use super::data_attributes::DataAttribute;
use super::map_expansion::{MappedRange, RangeKind};
use crate::ir::{AccessPath, Kernel, KernelForm, Name};
use crate::model::construct::Construct;
use crate::model::memory::interval_map::{
    AbstractValue, IndexRange, contains_range, group_ranges_by_key, merge_ranges,
};
use crate::model::memory::layout::Allocation;
use crate::model::memory::rectangles::compute_rectangles;
use crate::model::memory::{FieldIndex, ObjectIndex};
use crate::model::rejection::{ModelResult, Origin, Violation, WithLocation, reject_at, require};
use crate::model::rule::{Ambiguity, Rule};

/// The most accessible ranges that are listed for the elements of a field with one base value.
const MAX_RANGES_PER_VALUE: usize = 3;

/// Scalars that a kernel may access, or a null pointer or allocatable that it may test.
#[derive(Clone, Debug)]
pub struct AccessibleRange {
    /// The elements.
    pub access_path: AccessPath,
    /// Whether their values are defined, so that the kernel may read them.
    pub is_defined: bool,
}

/// The data environment of a kernel between its entry and its exit.
pub struct KernelLaunch {
    /// The explicitly and implicitly mapped ranges, sorted by allocation.
    pub ranges: Vec<MappedRange>,
    /// The objects that appear in a map clause.
    pub listed_objects: Vec<ObjectIndex>,
    /// The objects that are firstprivate.
    pub private_objects: Vec<ObjectIndex>,
    /// False if an `if` clause makes the kernel run on the host.
    pub is_offloaded: bool,
}

impl KernelLaunch {
    /// Returns true if the kernel sees the host values of `object` instead of its device copy.
    pub fn uses_host_copy(&self, object: ObjectIndex) -> bool {
        !self.is_offloaded || self.private_objects.contains(&object)
    }
}

impl Interpreter<'_> {
    /// Lists the elements of `used_variables` that a kernel with the clauses of `kernel` could
    /// access at this point, if its operations referenced all those variables.
    pub fn list_accessible_ranges(
        &self,
        kernel: &Kernel,
        used_variables: &[Name],
    ) -> Result<Vec<AccessibleRange>, Violation> {
        let mut interpreter = self.clone();
        let launch = interpreter.launch_kernel(kernel, used_variables)?;
        let mut accessible_ranges = Vec::new();
        for &name in used_variables {
            for field in self.layout.get_root_node(self.layout.find_object(name)?).iter_fields() {
                interpreter.collect_accessible_ranges(field, &launch, &mut accessible_ranges);
            }
        }
        Ok(accessible_ranges)
    }

    /// Appends to `output` the elements of the field `field_index` that `launch` may access, as at
    /// most [`MAX_RANGES_PER_VALUE`] access paths for each value. Skips fields that are neither
    /// scalar nor null.
    fn collect_accessible_ranges(
        &self,
        field_index: FieldIndex,
        launch: &KernelLaunch,
        output: &mut Vec<AccessibleRange>,
    ) {
        let (field, states) = (&self.layout.fields[field_index], &self.field_states[field_index]);
        if field.as_scalar().is_none() && !field.is_null() {
            return;
        }
        let on_host = launch.uses_host_copy(self.layout.get_owner(field_index));
        let mapped_ranges = launch.ranges.iter().filter(|range| range.field == field_index);
        let uniform_ranges = (states.iter_runs(0..field.element_count))
            .flat_map(|(run, _)| self.layout.split_by_allocation(field_index, run))
            .map(|(_, elements)| elements);
        let accessible = (mapped_ranges.map(|range| range.elements.clone()).chain(uniform_ranges))
            .filter(|elements| {
                on_host || self.check_device_access(field_index, elements, launch).is_ok()
            });
        let runs = (merge_ranges(accessible.collect()).into_iter())
            .flat_map(|elements| states.iter_runs(elements))
            .map(|(run, state)| (state.get_copy(on_host).as_base_value(), run));
        for (base_value, ranges) in group_ranges_by_key(runs) {
            let is_defined = base_value.is_some();
            if is_defined || field.as_scalar().is_some() {
                let rectangles = compute_rectangles(&field.list_dimensions(), &ranges);
                output.extend(rectangles.iter().take(MAX_RANGES_PER_VALUE).map(|sections| {
                    AccessibleRange { access_path: field.build_access_path(sections), is_defined }
                }));
            }
        }
    }

    /// Checks the clauses of `kernel`, determines the data attributes of `used_variables`, which
    /// its operations reference, and performs map entry unless its `if` clause is false.
    pub(super) fn launch_kernel(
        &mut self,
        kernel: &Kernel,
        used_variables: &[Name],
    ) -> ModelResult<KernelLaunch> {
        let layout = self.layout;
        let clauses = &kernel.directive.clauses;
        let mut expansion = self.expand_map_clauses(clauses, Construct::Kernel)?;
        self.check_base_pointers_listed(&expansion.ranges)?;
        self.check_attribute_clauses(kernel)?;
        let listed_objects: Vec<ObjectIndex> = clauses
            .iter()
            .map(|clause| layout.find_object(clause.access_path.root))
            .try_collect()?;
        let mut private_objects = Vec::new();
        for &name in used_variables {
            let object = layout.find_object(name)?;
            let attribute = (self.resolve_data_attribute(kernel, object, &mut expansion))
                .with_origin(Origin::Variable(name))?;
            if attribute == DataAttribute::Firstprivate {
                private_objects.push(object);
                for field in layout.get_root_node(object).iter_fields() {
                    self.race_detector
                        .record_host_read(field, 0..layout.fields[field].element_count);
                }
            }
        }
        // The specification does not say whether a variable that appears only in a clause is also
        // mapped implicitly, so it must satisfy the same restrictions as a used one.
        for &object in &listed_objects {
            let name = layout.get_object(object).name;
            if !used_variables.contains(&name) {
                self.resolve_data_attribute(kernel, object, &mut expansion)
                    .with_origin(Origin::Variable(name))?;
            }
        }
        let ranges = self.finish_expansion(expansion);
        let is_offloaded = kernel.directive.condition != Some(false);
        if is_offloaded {
            self.run_map_entry(&ranges, Construct::Kernel)?;
        } else {
            self.check_host_kernel_maps(kernel, used_variables)?;
            self.run_host_fallback(&ranges)?;
        }
        let launch = KernelLaunch { ranges, listed_objects, private_objects, is_offloaded };
        if kernel.form == KernelForm::Function {
            for &name in used_variables {
                self.check_function_argument(kernel, name, &launch)
                    .with_origin(Origin::Variable(name))?;
            }
        }
        Ok(launch)
    }

    /// Checks that `kernel`, whose `if` clause is false, lists only whole objects and that
    /// `used_variables` are plain data. The restrictions on partial maps also apply on the host,
    /// where the model does not track them.
    fn check_host_kernel_maps(&self, kernel: &Kernel, used_variables: &[Name]) -> ModelResult {
        let clauses = &kernel.directive.clauses;
        if let Some(index) =
            clauses.iter().position(|clause| !clause.access_path.segments.is_empty())
        {
            return reject_at(Origin::Clause(index), Ambiguity::ImplicitPart);
        }
        used_variables.iter().try_for_each(|&name| {
            require(
                self.layout.is_plain_data(self.layout.find_object(name)?),
                Ambiguity::ImplicitPart,
            )
            .with_origin(Origin::Variable(name))
        })
    }

    /// Checks that `kernel` can pass the whole variable `name` to a `declare target` procedure.
    fn check_function_argument(
        &mut self,
        kernel: &Kernel,
        name: Name,
        launch: &KernelLaunch,
    ) -> ModelResult {
        let object = self.layout.find_object(name)?;
        require(
            launch.uses_host_copy(object) || self.is_object_present(object),
            Rule::FNoWholeArrayReference,
        )?;
        if self.layout.language.has_whole_array_references {
            let is_partly_listed = (kernel.directive.clauses.iter()).any(|clause| {
                clause.access_path.root == name && !clause.access_path.segments.is_empty()
            });
            require(!is_partly_listed, Rule::FNoWholeArrayReference)?;
            if self.layout.get_object(object).ty.is_array() {
                self.applied_rules |= Rule::FNoWholeArrayReference;
            }
        }
        Ok(())
    }

    /// Checks that `ranges` include each base pointer that shares an allocation with another range.
    /// The item `s.p[0:n]` references `s.p` without listing it, so a kernel that lists another
    /// member of `s` must list `s.p` too.
    fn check_base_pointers_listed(&self, ranges: &[MappedRange]) -> ModelResult {
        let listed_by_allocation = (ranges.iter())
            .filter(|range| range.kind != RangeKind::BasePointer)
            .into_group_map_by(|range| range.allocation);
        for pointee in ranges.iter().filter(|range| !range.is_from_user_mapper()) {
            for (pointer, elements) in
                self.layout.iter_base_pointers(pointee.field, pointee.elements.clone())
            {
                let contains_pointer = |range: &&MappedRange| {
                    range.field == pointer && range.elements.contains(&elements.start)
                };
                let siblings =
                    listed_by_allocation.get(&self.layout.find_allocation(pointer, elements.start));
                if siblings.is_some_and(|siblings| !siblings.iter().any(contains_pointer)) {
                    return reject_at(pointee.attributes.source, Rule::TargetListUsedMembers);
                }
            }
        }
        Ok(())
    }

    /// Checks that the kernel of `launch` may access the device copy of `elements` of `field`: they
    /// are present, and every pointer that leads to them is accessible and attached.
    pub(super) fn check_device_access(
        &self,
        field: FieldIndex,
        elements: &IndexRange,
        launch: &KernelLaunch,
    ) -> ModelResult {
        require(self.is_present(field, elements.clone()), Rule::UnmappedAccess)?;
        let site = self.layout.get_field_site(field);
        for (allocation, elements) in self.layout.split_by_allocation(field, elements.clone()) {
            if launch.listed_objects.contains(&site.object) {
                self.check_elements_listed(field, allocation, &elements, launch)?;
            }
            let Some(pointer) = site.base_pointer else { continue };
            self.check_device_access(pointer, &allocation.get_base_pointer_range(), launch)?;
            match self.field_states[pointer].get_state(allocation.instance).device {
                Some(AbstractValue::Attached) => {}
                Some(AbstractValue::Dangling) => return Err(Rule::NoDetach.into()),
                _ if self.layout.language.has_descriptors => {
                    return Err(Rule::FPointerComponent.into());
                }
                _ => return Err(Rule::AttachCondition.into()),
            }
        }
        Ok(())
    }

    /// Checks an access to `elements` of `field` in `allocation`, part of an object that has map
    /// clauses in `launch`. The kernel may access only the listed items, their base pointers, and
    /// pointees of which nothing is listed.
    fn check_elements_listed(
        &self,
        field: FieldIndex,
        allocation: Allocation,
        elements: &IndexRange,
        launch: &KernelLaunch,
    ) -> ModelResult {
        let iter_allocation_ranges =
            || launch.ranges.iter().filter(|range| range.allocation == allocation);
        let is_pointee = self.layout.sites[allocation.site].base_pointer.is_some();
        if is_pointee && iter_allocation_ranges().next().is_none() {
            return Ok(());
        }
        let listed_elements = iter_allocation_ranges()
            .filter(|range| range.field == field)
            .map(|range| range.elements.clone());
        let base_pointers = (launch.ranges.iter())
            .filter(|range| self.layout.sites[range.allocation.site].base_pointer == Some(field))
            .map(|range| range.allocation.get_base_pointer_range());
        let allowed = merge_ranges(listed_elements.chain(base_pointers).collect());
        require(contains_range(&allowed, elements), Rule::TargetListUsedMembers)
    }
}

//! The explicit and implicit data-mapping and data-sharing attributes of a kernel's variables.

use itertools::Itertools;

use super::map_expansion::{MapAttributes, MapExpansion, MapSource, MappedRange, RangeKind};
use super::race_detector::MappingEffect;
use super::{Interpreter, has_task_clauses};
use crate::ir::{
    AccessPath, Clause, DefaultmapBehavior, Feature, Kernel, KernelForm, MapType, Modifier, Name,
    Scalar, Storage, Ty, VariableCategory,
};
use crate::model::memory::ObjectIndex;
use crate::model::rejection::{ModelResult, Origin, WithLocation, check_limit, reject_at, require};
use crate::model::rule::{Ambiguity, Rule};

const MAX_FIRSTPRIVATE_ELEMENTS: u64 = 1024;

/// How a kernel accesses an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataAttribute {
    /// Through its device copy.
    Mapped,
    /// Through a private copy of the host's values.
    Firstprivate,
}

impl<'a> Interpreter<'a> {
    /// Returns the `defaultmap` category of the object `name` in the current scope, or `None` if
    /// there is no such object.
    pub fn find_variable_category(&self, name: Name) -> Option<VariableCategory> {
        self.layout.find_object(name).ok().map(|object| self.get_category(object))
    }

    /// Returns the `defaultmap` category of `object`, which in a procedure is that of the argument.
    fn get_category(&self, object: ObjectIndex) -> VariableCategory {
        let declaration = self.layout.get_object(object);
        match declaration.storage {
            _ if self.is_behind_pointer_variable(object) => VariableCategory::Pointer,
            Storage::Heap if !self.in_procedure => VariableCategory::Allocatable,
            Storage::Pointer if !self.in_procedure => VariableCategory::Pointer,
            _ if matches!(declaration.ty, Ty::Scalar(scalar) if scalar != Scalar::Character) => {
                VariableCategory::Scalar
            }
            _ => VariableCategory::Aggregate,
        }
    }

    /// Checks the `defaultmap`, `firstprivate`, `is_device_ptr` and `has_device_addr` clauses of
    /// `kernel`, and records their rules.
    pub(super) fn check_attribute_clauses(&mut self, kernel: &Kernel) -> ModelResult {
        let iter_categories = || kernel.defaultmap.iter().map(|clause| clause.category);
        let are_categories_supported = self.layout.language.has_allocatables
            || !iter_categories().contains(&VariableCategory::Allocatable);
        require(are_categories_supported && iter_categories().all_unique(), Rule::Defaultmap)?;
        let lists = [&kernel.firstprivate, &kernel.device_pointers, &kernel.device_addresses];
        let mapped_variables =
            kernel.directive.clauses.iter().map(|clause| &clause.access_path.root).unique();
        if let Some(&name) = lists.into_iter().flatten().chain(mapped_variables).duplicates().next()
        {
            return reject_at(Origin::Variable(name), Rule::TargetNoMapAndPrivate);
        }
        for &name in &kernel.firstprivate {
            self.check_firstprivate(self.layout.find_object(name)?)
                .with_origin(Origin::Variable(name))?;
            self.applied_rules |= Rule::TargetNoMapAndPrivate;
        }
        // The enclosing `target data` region that obtains the device address is unconditional and
        // does not wait for tasks.
        let is_synchronous =
            !has_task_clauses(&kernel.directive) && kernel.directive.condition.is_none();
        for (names, rule) in [
            (&kernel.device_pointers, Rule::UseDevicePtr),
            (&kernel.device_addresses, Rule::UseDeviceAddr),
        ] {
            for &name in names {
                let object = self.layout.find_object(name)?;
                let storage = self.layout.get_object(object).storage;
                let is_legal = is_synchronous
                    && self.layout.is_plain_data(object)
                    && self.is_behind_pointer_variable(object) == (rule == Rule::UseDevicePtr)
                    && !storage.is_declare_target()
                    && storage != Storage::Pointer
                    && self.is_object_present(object);
                require(is_legal, rule).with_origin(Origin::Variable(name))?;
                self.race_detector.record_mapping_effect(object, MappingEffect::UsesExisting);
                self.applied_rules |= rule;
            }
        }
        Ok(())
    }

    /// Checks that the model supports a firstprivate copy of `object`.
    fn check_firstprivate(&self, object: ObjectIndex) -> ModelResult {
        let layout = self.layout;
        require(
            self.get_category(object) != VariableCategory::Pointer
                && !layout.get_object(object).storage.is_declare_target()
                && layout.has_only_scalars(layout.root_nodes[object]),
            "a firstprivate variable must contain only scalars, \
             and must not be a pointer or `declare target`",
        )?;
        let fields = layout.get_root_node(object).iter_fields();
        let element_count = fields.map(|field| u64::from(layout.fields[field].element_count)).sum();
        check_limit(element_count, MAX_FIRSTPRIVATE_ELEMENTS, "firstprivate elements")
    }

    /// Determines how `kernel` accesses `object`, and adds any implicit map of it to `expansion`.
    pub(super) fn resolve_data_attribute(
        &mut self,
        kernel: &Kernel,
        object: ObjectIndex,
        expansion: &mut MapExpansion<'a>,
    ) -> ModelResult<DataAttribute> {
        let declaration = self.layout.get_object(object);
        let (name, is_global) = (declaration.name, declaration.storage.is_declare_target());
        if kernel.firstprivate.contains(&name) {
            return Ok(DataAttribute::Firstprivate);
        }
        let has_device_address =
            kernel.device_pointers.iter().chain(&kernel.device_addresses).contains(&name);
        // A device procedure references a global directly, so the construct does not reference it.
        if has_device_address || (kernel.form == KernelForm::Function && is_global) {
            self.race_detector.record_mapping_effect(object, MappingEffect::UsesExisting);
            return Ok(DataAttribute::Mapped);
        }
        let category = self.get_category(object);
        let find_defaultmap =
            |category| kernel.defaultmap.iter().find(|clause| clause.category == category);
        // An allocatable or pointer array can also be read as belonging to the aggregate category.
        let is_descriptor = self.layout.language.has_descriptors
            && matches!(category, VariableCategory::Allocatable | VariableCategory::Pointer);
        require(
            !(is_descriptor && find_defaultmap(VariableCategory::Aggregate).is_some()),
            Ambiguity::ImplicitPart,
        )?;
        let behavior = (find_defaultmap(category).filter(|_| !is_global))
            .map_or(DefaultmapBehavior::Default, |clause| clause.behavior);
        let iter_own_clauses =
            || kernel.directive.clauses.iter().filter(|clause| clause.access_path.root == name);
        if self.is_behind_pointer_variable(object) {
            require(behavior == DefaultmapBehavior::Default, Ambiguity::PointerLookup)?;
            self.translate_pointer_variable(kernel, object, &expansion.ranges)?;
        } else if iter_own_clauses().next().is_none() {
            return self.apply_implicit_attribute(object, behavior, expansion);
        } else if iter_own_clauses().all(|clause| !clause.access_path.segments.is_empty()) {
            require(behavior == DefaultmapBehavior::Default, Ambiguity::ImplicitPart)?;
            self.map_partly_listed_object(object, expansion)?;
        }
        Ok(DataAttribute::Mapped)
    }

    /// Checks that the runtime can translate the C pointer to `object` into a device address: it is
    /// the base pointer of one of the `ranges` of `kernel`, or it points into a mapped block.
    fn translate_pointer_variable(
        &mut self,
        kernel: &Kernel,
        object: ObjectIndex,
        ranges: &[MappedRange],
    ) -> ModelResult {
        let allocation = self.layout.get_root_allocation(object);
        if ranges.iter().any(|range| range.allocation == allocation) {
            self.applied_rules |= Rule::BasePointerFirstprivate;
            return Ok(());
        }
        let is_mapped = self.get_block(allocation).is_mapped();
        require(is_mapped || kernel.directive.condition == Some(false), Ambiguity::PointerLookup)?;
        let is_start_present = self.is_present(self.layout.sites[allocation.site].fields[0], 0..1);
        require(
            is_start_present || !self.may_follow_mapped_variable(object),
            Ambiguity::PointerLookup,
        )?;
        self.applied_rules |= Rule::PointerLookup;
        self.race_detector.record_mapping_effect(object, MappingEffect::UsesExisting);
        if is_mapped && !is_start_present {
            self.features |= Feature::PointerBeforeSection;
        }
        Ok(())
    }

    /// Determines the attribute of `object`, which no clause lists, from the `defaultmap` `behavior`
    /// of its category, and adds any implicit map to `expansion`.
    fn apply_implicit_attribute(
        &mut self,
        object: ObjectIndex,
        behavior: DefaultmapBehavior,
        expansion: &mut MapExpansion<'a>,
    ) -> ModelResult<DataAttribute> {
        self.applied_rules |= Rule::ImplicitOrder;
        if behavior != DefaultmapBehavior::Default {
            self.applied_rules |= Rule::Defaultmap;
        }
        let declaration = self.layout.get_object(object);
        let is_firstprivate_by_default = self.get_category(object) == VariableCategory::Scalar
            && !declaration.has_target_attribute
            && declaration.storage != Storage::Pointer
            && !declaration.storage.is_declare_target();
        let map_type = match behavior {
            DefaultmapBehavior::None => return Err(Rule::Defaultmap.into()),
            DefaultmapBehavior::Firstprivate => {
                self.check_firstprivate(object)?;
                return Ok(DataAttribute::Firstprivate);
            }
            DefaultmapBehavior::Default if is_firstprivate_by_default => {
                if self.is_object_present(object) {
                    self.applied_rules |= Rule::PresentScalarStillFirstprivate;
                }
                self.features |= Feature::PrivateScalar;
                return Ok(DataAttribute::Firstprivate);
            }
            DefaultmapBehavior::Default | DefaultmapBehavior::Tofrom => MapType::Tofrom,
            DefaultmapBehavior::To => MapType::To,
            DefaultmapBehavior::From => MapType::From,
            DefaultmapBehavior::Alloc | DefaultmapBehavior::Present => MapType::Alloc,
        };
        let mut clause = Clause::new(map_type, AccessPath::new(declaration.name));
        if behavior == DefaultmapBehavior::Present {
            clause.modifiers |= Modifier::Present;
        }
        self.add_implicit_map(object, &clause, expansion)?;
        Ok(DataAttribute::Mapped)
    }

    /// Adds `clause`, the implicit map of the whole `object`, to `expansion`. If only a part of the
    /// object is present and it invokes no mapper, the kernel uses that part and nothing is added.
    fn add_implicit_map(
        &mut self,
        object: ObjectIndex,
        clause: &Clause,
        expansion: &mut MapExpansion<'a>,
    ) -> ModelResult {
        self.features |= Feature::ImplicitMap;
        let invokes_mapper = self.layout.get_root_node(object).invokes_mapper;
        require(!invokes_mapper || clause.modifiers.is_empty(), Ambiguity::MapperModifiers)?;
        let block = self.get_block(self.layout.get_root_allocation(object));
        if !block.is_mapped() || invokes_mapper || self.is_object_present(object) {
            return expansion.add_clause(clause, MapSource::Implicit(clause.access_path.root));
        }
        require(block.is_contiguous, Ambiguity::StructGap)?;
        require(clause.modifiers.is_empty(), Ambiguity::ImplicitPart)?;
        self.applied_rules |= Rule::ImplicitPresentPart;
        self.features |= Feature::PartlyPresent;
        self.race_detector.record_mapping_effect(object, MappingEffect::UsesExisting);
        Ok(())
    }

    /// Applies the implicit map of `object`, of which the kernel lists only parts. If the object is
    /// absent, this adds the base pointers of the listed pointees to `expansion`.
    fn map_partly_listed_object(
        &mut self,
        object: ObjectIndex,
        expansion: &mut MapExpansion<'a>,
    ) -> ModelResult {
        let layout = self.layout;
        let (root, root_allocation) =
            (layout.get_root_node(object), layout.get_root_allocation(object));
        let maps_root =
            |ranges: &[MappedRange]| ranges.iter().any(|range| range.allocation == root_allocation);
        let lists_section = root.ty.is_array() && maps_root(&expansion.ranges);
        require(!root.invokes_mapper || lists_section, Ambiguity::ImplicitPart)?;
        let block = self.get_block(root_allocation);
        if block.is_mapped() {
            require(block.is_contiguous || self.is_object_present(object), Ambiguity::StructGap)?;
            self.race_detector.record_mapping_effect(object, MappingEffect::UsesExisting);
            return Ok(());
        }
        self.applied_rules |= Rule::ImplicitExplicitPart;
        let find_unlisted_base_pointer = |pointee: &MappedRange| {
            let pointer = layout.sites[pointee.allocation.site].base_pointer?;
            let contains_pointer = |range: &MappedRange| {
                range.field == pointer
                    && range.kind != RangeKind::BasePointer
                    && range.elements.contains(&pointee.allocation.instance)
            };
            (layout.fields[pointer].site == root.site
                && !expansion.ranges.iter().any(contains_pointer))
            .then_some((pointer, pointee.allocation, pointee.attributes))
        };
        let unlisted_pointers: Vec<_> = (expansion.ranges.iter())
            .filter(|range| !range.is_from_user_mapper())
            .filter_map(find_unlisted_base_pointer)
            .unique_by(|&(_, pointee, _)| pointee)
            .collect();
        let kind =
            if layout.language.has_descriptors { RangeKind::Descriptor } else { RangeKind::Data };
        for (pointer, pointee, attributes) in unlisted_pointers {
            // Base pointers in several elements of an array would be several sections of it.
            require(layout.fields[pointer].element_count == 1, Ambiguity::ImplicitPart)?;
            let attributes = MapAttributes {
                map_type: MapType::Alloc,
                modifiers: Default::default(),
                ..attributes
            };
            expansion.add_range(pointer, pointee.get_base_pointer_range(), kind, attributes);
        }
        require(maps_root(&expansion.ranges), Ambiguity::ImplicitPart)
    }
}

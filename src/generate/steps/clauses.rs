//! Generates the clauses of one device construct.

use itertools::Itertools;
use rand::seq::IndexedRandom;
use strum::VariantArray;

use super::{Scope, StepGenerator};
use crate::generate::definition::argument::Percent;
use crate::generate::definition::production::{
    ClauseArguments, ConditionProduction, ItemProduction, ModifierProduction,
};
use crate::generate::list_items::{
    DeepCopyGenerator, append_random_section, generate_subobject_path, generate_subsection,
};
use crate::ir::{
    AccessPath, Clause, Defaultmap, DefaultmapBehavior, Directive, Kernel, MapType, Modifier, Name,
    Section, Segment, Ty, VariableCategory,
};

/// The most `twice` productions that can be nested in one another.
const MAX_DUPLICATION_DEPTH: u32 = 2;

impl<'g> StepGenerator<'_, 'g> {
    /// Generates the clauses of a construct for the current object of `scope`, and sometimes for a
    /// second object. Returns them in a kernel without operations, since some clauses exist only
    /// on `target`, together with the objects.
    pub(super) fn generate_clauses(
        &mut self,
        arguments: &'g ClauseArguments,
        scope: &Scope,
    ) -> Option<(Kernel, Vec<Name>)> {
        let mut objects = vec![scope.current_object];
        if self.sampler.sample_bool(&arguments.add_second_object) {
            let second_object = scope.objects.choose(self.sampler.rng);
            objects.extend(second_object.filter(|&&object| object != scope.current_object));
        }
        let mut kernel = Kernel::default();
        for &object in &objects {
            let production = self.sampler.sample_production(&arguments.item)?;
            let items = self.generate_list_items(production, object, scope, &mut kernel, 0)?;
            let mut map_type = self.sampler.sample_map_type(&arguments.map_type)?;
            let varies_map_types = self.sampler.sample_bool(&arguments.vary_map_types);
            let modifier = match self.sampler.sample_production(&arguments.modifier)? {
                ModifierProduction::None => None,
                ModifierProduction::Always => Some(Modifier::Always),
                ModifierProduction::Close => Some(Modifier::Close),
                ModifierProduction::Present => Some(Modifier::Present),
            };
            let clauses = &mut kernel.directive.clauses;
            for item in items {
                if varies_map_types
                    || clauses.iter().any(|earlier| earlier.access_path == item.access_path)
                {
                    map_type = self.sampler.sample_map_type(&arguments.map_type)?;
                }
                let modifiers = modifier.into_iter().collect();
                clauses.push(Clause { map_type, modifiers, ..item });
            }
        }
        self.sampler
            .shuffle_list_items(&mut kernel.directive.clauses, |clause| &clause.access_path);
        kernel.directive.condition = match self.sampler.sample_production(&arguments.condition)? {
            ConditionProduction::Unconditional => None,
            ConditionProduction::IfTrue => Some(true),
            ConditionProduction::IfFalse => Some(false),
        };
        Some((kernel, objects))
    }

    /// Generates the clauses of a `target data`, enter, exit or update directive. Returns `None`
    /// if there is no map or motion clause.
    pub(super) fn generate_data_directive(
        &mut self,
        arguments: &'g ClauseArguments,
        scope: &Scope,
    ) -> Option<Directive> {
        let (kernel, _) = self.generate_clauses(arguments, scope)?;
        (!kernel.directive.clauses.is_empty()).then_some(kernel.directive)
    }

    /// Generates the map clauses that `production` gives for `object`; the caller sets their map
    /// types and modifiers. Adds clauses that exist only on `target` to `kernel`.
    /// `duplication_depth` is the number of enclosing `twice` productions.
    fn generate_list_items(
        &mut self,
        production: &'g ItemProduction,
        object: Name,
        scope: &Scope,
        kernel: &mut Kernel,
        duplication_depth: u32,
    ) -> Option<Vec<Clause>> {
        let (sampler, program, root) = (&mut *self.sampler, self.program, AccessPath::new(object));
        let enclosing_clauses =
            scope.enclosing_clauses.iter().filter(|clause| clause.access_path.root == object);
        let paths = match production {
            ItemProduction::WholeObject { use_named_mapper } => {
                return Some(vec![self.generate_object_clause(root, use_named_mapper)?]);
            }
            ItemProduction::Section { section, use_named_mapper } => {
                let path = append_random_section(sampler, section, program, &root)?;
                return Some(vec![self.generate_object_clause(path, use_named_mapper)?]);
            }
            ItemProduction::DeepCopy { section, omit_item, use_iterator } => {
                let (use_iterator, items) = (Some(use_iterator), vec![root.clone()]);
                let mut generator =
                    DeepCopyGenerator { sampler, program, section, omit_item, use_iterator, items };
                generator.add_reachable_pointees(&root)?;
                generator.items
            }
            ItemProduction::Members { section, omit_item, include_struct } => {
                let (use_iterator, items) = (None, Vec::new());
                let mut generator =
                    DeepCopyGenerator { sampler, program, section, omit_item, use_iterator, items };
                generator.add_members(&root)?;
                let mut paths = generator.items;
                paths.extend(sampler.sample_bool(include_struct).then_some(root));
                paths
            }
            ItemProduction::Subobject { section } => {
                let path = generate_subobject_path(sampler.rng, program, root)?;
                vec![append_random_section(sampler, section, program, &path)?]
            }
            ItemProduction::EnclosingItems => {
                let clauses = enclosing_clauses.cloned().collect_vec();
                return (!clauses.is_empty()).then_some(clauses);
            }
            ItemProduction::Subsection { section, add_second_item } => {
                let outer_clause = *enclosing_clauses.collect_vec().choose(sampler.rng)?;
                let item_count = 1 + u32::from(sampler.sample_bool(add_second_item));
                (0..item_count)
                    .map(|_| {
                        generate_subsection(sampler, section, program, &outer_clause.access_path)
                    })
                    .collect::<Option<_>>()?
            }
            ItemProduction::Duplicate { item } => {
                let inner = (sampler.sample_production(item))
                    .filter(|_| duplication_depth < MAX_DUPLICATION_DEPTH)?;
                let clauses =
                    self.generate_list_items(inner, object, scope, kernel, duplication_depth + 1)?;
                return Some([&clauses[..], &clauses[..]].concat());
            }
            ItemProduction::ThreadPartition => {
                let Ty::Array { len, .. } = program.find_object(object)?.ty else { return None };
                let all_elements = root.append_segment(Segment::Section(Section::new(0, len)));
                vec![scope.partition?.restrict_path(program, all_elements)?]
            }
            ItemProduction::Implicit => Vec::new(),
            ItemProduction::Defaultmap => {
                let behavior = *DefaultmapBehavior::VARIANTS.choose(sampler.rng)?;
                let category = self.interpreter.find_variable_category(object)?;
                kernel.defaultmap.push(Defaultmap { behavior, category });
                // `defaultmap(none)` requires an explicit clause.
                Vec::from_iter((behavior == DefaultmapBehavior::None).then_some(root))
            }
            ItemProduction::Firstprivate => {
                kernel.firstprivate.push(object);
                Vec::new()
            }
            ItemProduction::DeviceAddress => {
                let is_pointer =
                    self.interpreter.find_variable_category(object)? == VariableCategory::Pointer;
                if is_pointer && sampler.capabilities.has_is_device_ptr {
                    kernel.device_pointers.push(object);
                } else {
                    kernel.device_addresses.push(object);
                }
                Vec::new()
            }
        };
        Some(paths.into_iter().map(|path| Clause::new(MapType::Tofrom, path)).collect())
    }

    /// Builds a map clause for `path`, an object or a section of one. If the object's type has a
    /// named mapper, the clause uses it with probability `use_named_mapper`.
    fn generate_object_clause(
        &mut self,
        path: AccessPath,
        use_named_mapper: &'g Percent,
    ) -> Option<Clause> {
        let struct_name = self.program.find_object(path.root)?.ty.get_struct_name();
        let mapper = (self.program.mappers.iter())
            .filter(|mapper| Some(mapper.struct_name) == struct_name)
            .find_map(|mapper| mapper.name)
            .filter(|_| self.sampler.sample_bool(use_named_mapper));
        Some(Clause { mapper, ..Clause::new(MapType::Tofrom, path) })
    }
}

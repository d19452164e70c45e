//! Generates struct types, mappers and objects.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::Constraints;
use super::definition::argument::{Argument, Percent};
use super::definition::production::{
    FieldArguments, FieldProduction, IndirectionProduction, LowerBoundProduction, MapperArguments,
    MapperProduction, ObjectProduction, ProgramArguments, SectionProduction, ShapeProduction,
    StorageProduction, TypeProduction,
};
use super::list_items::{contains_allocatable, generate_subscripts};
use super::sampler::Sampler;
use crate::ir::{
    AccessPath, Clause, MAX_STRUCT_DEPTH, Mapper, Member, Name, Object, Program, Scalar, Segment,
    Storage, Struct, Ty,
};

/// The probability that an object reuses the element type of an earlier object.
const TYPE_REUSE_PROBABILITY: f64 = 0.25;
const MAX_RECURSION_DEPTH: u32 = 2 * MAX_STRUCT_DEPTH;

/// Adds declarations to `program`. Its methods return `None` if a size limit is reached.
struct DeclarationGenerator<'s, 'g> {
    sampler: &'s mut Sampler<'g>,
    program: Program,
    name_count: usize,
    recursion_depth: u32,
}

/// The member through which a struct contains the next struct of a chain.
struct ChainMember<'g> {
    indirection: &'g Argument<IndirectionProduction>,
    element_type: &'g Argument<TypeProduction>,
    /// The levels that remain for `element_type`.
    depth: u32,
}

/// Generates a program of `family` that has declarations but no steps. Returns `None` if no steps
/// could give it the depth in `constraints`.
pub fn generate_declarations<'g>(
    sampler: &mut Sampler<'g>,
    start: &'g ProgramArguments,
    family: &str,
    constraints: &Constraints,
) -> Option<Program> {
    let program = Program::new(family, constraints.lang);
    let mut generator =
        DeclarationGenerator { sampler, program, name_count: 0, recursion_depth: 0 };
    for index in 0..generator.sampler.sample_bounded_count(&start.object_count).max(1) {
        // Only the first object has the full depth, which keeps programs short.
        generator.declare_object(&start.object, if index == 0 { constraints.depth } else { 1 })?;
    }
    let mut program = generator.program;
    program.uses_module =
        sampler.sample_bool(&start.use_module) && sampler.capabilities.has_modules;
    let mapper_depths = program.objects.iter().flat_map(|object| {
        (program.mappers.iter())
            .filter(|mapper| Some(mapper.struct_name) == object.ty.get_struct_name())
            .map(|mapper| program.compute_mapper_depth(&object.ty, mapper.name))
    });
    let can_reach_depth =
        mapper_depths.chain([program.compute_depth()]).any(|depth| depth == constraints.depth);
    can_reach_depth.then_some(program)
}

impl<'g> DeclarationGenerator<'_, 'g> {
    /// Returns the next unused name: `g1`, `g2`, and so on.
    fn allocate_name(&mut self) -> Name {
        self.name_count += 1;
        Name::from_prefix_and_number('g', self.name_count)
    }

    /// Runs `generate` one recursion level deeper; returns `None` beyond [`MAX_RECURSION_DEPTH`].
    fn with_recursion_limit<T>(
        &mut self,
        generate: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        self.recursion_depth += 1;
        let result = if self.recursion_depth > MAX_RECURSION_DEPTH { None } else { generate(self) };
        self.recursion_depth -= 1;
        result
    }

    /// Adds one object to the program, with any structs that it needs, up to `depth` levels deep.
    /// Sometimes reuses the element type of an earlier object instead.
    fn declare_object(&mut self, object: &'g Argument<ObjectProduction>, depth: u32) -> Option<()> {
        let ObjectProduction::Object { storage, shape, element_type, use_target_attribute } =
            self.sampler.sample_production(object)?;
        let storage = match self.sampler.sample_production(storage)? {
            StorageProduction::Stack => Storage::Stack,
            StorageProduction::Static => Storage::Static,
            StorageProduction::Heap => Storage::Heap,
            StorageProduction::PointerVariable => Storage::Pointer,
            StorageProduction::DeclareTargetEnter => Storage::DeclareTargetEnter,
            StorageProduction::DeclareTargetLink => Storage::DeclareTargetLink,
        };
        let element_type = match self.program.objects.choose(self.sampler.rng) {
            Some(earlier) if self.sampler.rng.random_bool(TYPE_REUSE_PROBABILITY) => {
                earlier.ty.get_leaf_type().clone()
            }
            _ => self.generate_element_type(element_type, depth)?,
        };
        let ty = self.add_array_dimensions(shape, element_type)?;
        let has_target_attribute = self.sampler.sample_bool(use_target_attribute)
            && self.sampler.capabilities.has_target_attribute
            && storage != Storage::Pointer;
        let name = self.allocate_name();
        self.program.objects.push(Object { name, ty, storage, has_target_attribute });
        Some(())
    }

    /// Wraps `element_type` in zero or more array dimensions sampled from `shape`.
    fn add_array_dimensions(
        &mut self,
        shape: &'g Argument<ShapeProduction>,
        element_type: Ty,
    ) -> Option<Ty> {
        match self.sampler.sample_production(shape)? {
            ShapeProduction::Single => Some(element_type),
            ShapeProduction::Array { length, lower_bound, element_shape } => {
                let len = self.sampler.sample_count(length).max(1);
                let lower_bound = match self.sampler.sample_production(lower_bound)? {
                    LowerBoundProduction::Default => None,
                    LowerBoundProduction::Explicit { value } => {
                        Some(self.sampler.sample_number(value) as i32).filter(|&bound| bound != 1)
                    }
                };
                let inner_type = self.with_recursion_limit(|generator| {
                    generator.add_array_dimensions(element_shape, element_type)
                })?;
                Some(Ty::Array { len, lower_bound, element: Box::new(inner_type) })
            }
        }
    }

    /// Samples a scalar type, or declares a struct that is up to `depth` levels deep.
    fn generate_element_type(
        &mut self,
        element_type: &'g Argument<TypeProduction>,
        depth: u32,
    ) -> Option<Ty> {
        let (fields, chain_member, add_length_member, mapper) = match self
            .sampler
            .sample_production(element_type)?
        {
            TypeProduction::Byte => return Some(Ty::Scalar(Scalar::Byte)),
            TypeProduction::Short => return Some(Ty::Scalar(Scalar::Short)),
            TypeProduction::Int => return Some(Ty::Scalar(Scalar::Int)),
            TypeProduction::Long => return Some(Ty::Scalar(Scalar::Long)),
            TypeProduction::Float => return Some(Ty::Scalar(Scalar::Float)),
            TypeProduction::Double => return Some(Ty::Scalar(Scalar::Double)),
            TypeProduction::Character => return Some(Ty::Scalar(Scalar::Character)),
            TypeProduction::Complex => return Some(Ty::Scalar(Scalar::Complex)),
            TypeProduction::Level { fields, indirection, next_type, mapper, add_length_member } => {
                let chain_member = (depth > 1).then(|| ChainMember {
                    indirection,
                    element_type: &next_type.0,
                    depth: depth - 1,
                });
                (fields, chain_member, Some(add_length_member), Some(mapper))
            }
            TypeProduction::Wrapper { fields, indirection, next_type } => {
                let chain_member = ChainMember { indirection, element_type: next_type, depth };
                (fields, Some(chain_member), None, None)
            }
            TypeProduction::Record { fields } => (fields, None, None, None),
        };
        self.with_recursion_limit(|generator| {
            let name = generator.declare_struct(fields, chain_member, add_length_member)?;
            if let Some(mapper) = mapper {
                let production = generator.sampler.sample_production(mapper)?;
                generator.declare_mappers(production, name, None)?;
            }
            Some(Ty::Struct(name))
        })
    }

    /// Adds a struct to the program and returns its name. Its members are those of `fields`, the
    /// `chain_member` if any, and with probability `add_length_member` a length for each array.
    fn declare_struct(
        &mut self,
        fields: &'g FieldArguments,
        chain_member: Option<ChainMember<'g>>,
        add_length_member: Option<&'g Percent>,
    ) -> Option<Name> {
        let mut member_types = Vec::new();
        let min_field_count = u32::from(chain_member.is_none());
        for _ in 0..self.sampler.sample_bounded_count(&fields.field_count).max(min_field_count) {
            let FieldProduction::Field { indirection, element_type } =
                self.sampler.sample_production(&fields.field)?;
            let element_type = self.generate_element_type(element_type, 1)?;
            let indirection = self.sampler.sample_production(indirection)?;
            member_types.push(self.generate_member_type(indirection, element_type)?);
        }
        // The parent component of an extended type must be the first member.
        let mut has_parent = false;
        if let Some(ChainMember { indirection, element_type, depth }) = chain_member {
            let element_type = self.generate_element_type(element_type, depth)?;
            let indirection = self.sampler.sample_production(indirection)?;
            has_parent = matches!(indirection, IndirectionProduction::Parent)
                && element_type.get_struct_name().is_some();
            let index =
                if has_parent { 0 } else { self.sampler.rng.random_range(0..=member_types.len()) };
            member_types.insert(index, self.generate_member_type(indirection, element_type)?);
        }
        if let Some(probability) = add_length_member {
            self.insert_length_members(&mut member_types, probability, usize::from(has_parent));
        }
        let members =
            member_types.into_iter().map(|ty| Member { name: self.allocate_name(), ty }).collect();
        let name = self.allocate_name();
        self.program.types.push(Struct { name, is_extension: has_parent, members });
        Some(name)
    }

    /// For each array in `member_types`, with the given `probability`, inserts a member that holds
    /// a valid section length of that array, at a random index that is at least `min_index`.
    fn insert_length_members(
        &mut self,
        member_types: &mut Vec<Ty>,
        probability: &'g Percent,
        min_index: usize,
    ) {
        let extents = member_types.iter().filter_map(|ty| {
            match ty.iter_nested_types().find(|nested_type| !nested_type.is_indirect()) {
                Some(Ty::Array { len, .. }) => Some(*len),
                _ => None,
            }
        });
        for extent in extents.collect::<Vec<u32>>() {
            if self.sampler.sample_bool(probability) {
                let rng = &mut *self.sampler.rng;
                let length = if rng.random() { extent } else { rng.random_range(1..=extent) };
                let index = rng.random_range(min_index..=member_types.len());
                member_types.insert(index, Ty::LengthField(length));
            }
        }
    }

    /// Wraps `element_type` in the dimensions, pointer or allocatable that `indirection` gives.
    fn generate_member_type(
        &mut self,
        indirection: &'g IndirectionProduction,
        element_type: Ty,
    ) -> Option<Ty> {
        Some(match indirection {
            IndirectionProduction::Parent => element_type,
            IndirectionProduction::Embedded { shape } => {
                self.add_array_dimensions(shape, element_type)?
            }
            IndirectionProduction::Pointer { shape } => {
                self.add_array_dimensions(shape, element_type)?.into_indirect(false)
            }
            IndirectionProduction::Allocatable { shape } => {
                self.add_array_dimensions(shape, element_type)?.into_indirect(true)
            }
            IndirectionProduction::PointerArray { length, shape } => {
                let pointer_type =
                    self.add_array_dimensions(shape, element_type)?.into_indirect(false);
                pointer_type.into_array(self.sampler.sample_count(length).max(1))
            }
            IndirectionProduction::Null { indirection } => {
                let inner = self.sampler.sample_production(indirection)?;
                let mut ty = self.with_recursion_limit(|generator| {
                    generator.generate_member_type(inner, element_type)
                })?;
                if let Ty::Indirect { is_null, .. } = &mut ty {
                    *is_null = true;
                }
                ty
            }
        })
    }

    /// Adds the mappers that `production` gives for the struct `struct_name`. `mapper_name` is
    /// `None` for the default mapper.
    fn declare_mappers(
        &mut self,
        production: &'g MapperProduction,
        struct_name: Name,
        mapper_name: Option<Name>,
    ) -> Option<()> {
        let clauses = match production {
            MapperProduction::None => return Some(()),
            MapperProduction::WholeVariable { clauses } => {
                self.generate_mapper_clauses(clauses, struct_name, None)?
            }
            MapperProduction::Members { clauses, omit_member } => {
                self.generate_mapper_clauses(clauses, struct_name, Some(omit_member))?
            }
            MapperProduction::Named { named_mapper, default_mapper } => {
                let named = self.sampler.sample_production(named_mapper)?;
                let default = self.sampler.sample_production(default_mapper)?;
                let new_name = self.allocate_name();
                return self.with_recursion_limit(|generator| {
                    let named_result =
                        generator.declare_mappers(named, struct_name, Some(new_name));
                    named_result.and(generator.declare_mappers(default, struct_name, mapper_name))
                });
            }
        };
        self.program.mappers.push(Mapper { struct_name, name: mapper_name, clauses });
        Some(())
    }

    /// Generates the clauses of a mapper for `struct_name`. With `omit_member`, they list the
    /// members, omitting each non-struct member with that probability. Without it, they list the
    /// mapper's variable and the members that need a deep copy.
    fn generate_mapper_clauses(
        &mut self,
        arguments: &'g MapperArguments,
        struct_name: Name,
        omit_member: Option<&'g Percent>,
    ) -> Option<Vec<Clause>> {
        let struct_type = Ty::Struct(struct_name);
        let lists_variable = omit_member.is_none();
        let mut paths =
            Vec::from_iter(lists_variable.then(|| AccessPath::new(Name::MAPPER_VARIABLE)));
        for member in self.program.get_members(&struct_type).to_vec() {
            let is_listed = match omit_member {
                Some(probability) => {
                    member.ty.get_struct_name().is_some() || !self.sampler.sample_bool(probability)
                }
                None => needs_deep_copy(&self.program, &member.ty),
            };
            if is_listed {
                let section = self.sampler.sample_production(&arguments.section)?;
                let items =
                    self.generate_member_items(section, &struct_type, &member, lists_variable);
                paths.extend(items?);
            }
        }
        self.sampler.shuffle_list_items(&mut paths, |path| path);
        (paths.into_iter())
            .map(|path| Some(Clause::new(self.sampler.sample_map_type(&arguments.map_type)?, path)))
            .collect()
    }

    /// Generates the list items with which a mapper for `struct_type` maps `member`.
    /// `lists_variable` is true if the mapper also lists its whole variable.
    fn generate_member_items(
        &mut self,
        section: &'g SectionProduction,
        struct_type: &Ty,
        member: &Member,
        lists_variable: bool,
    ) -> Option<Vec<AccessPath>> {
        let (sampler, program) = (&mut *self.sampler, &self.program);
        let member_path =
            AccessPath::new(Name::MAPPER_VARIABLE).append_segment(Segment::Member(member.name));
        let use_section =
            !lists_variable && member.ty.get_struct_name().is_none() && sampler.rng.random();
        let maps_pointee_with_pointer = sampler.capabilities.maps_pointee_with_pointer;
        let mut append_section = |path: AccessPath, ty: &Ty| {
            Some(path.append_segments(&generate_subscripts(
                sampler,
                section,
                program,
                Some(struct_type),
                ty,
            )?))
        };
        Some(match &member.ty {
            Ty::Indirect { is_null: false, pointee: pointee_type, .. }
                if !maps_pointee_with_pointer =>
            {
                let pointee =
                    append_section(member_path.append_segment(Segment::Deref), pointee_type)?;
                let mut items = Vec::from_iter((!lists_variable).then_some(member_path));
                // If the pointee is a struct without a mapper, this mapper maps its pointees too.
                if matches!(**pointee_type, Ty::Struct(_))
                    && program.compute_mapper_depth(pointee_type, None) == 0
                {
                    let pointers = (program.get_members(pointee_type).iter())
                        .filter(|inner| matches!(inner.ty, Ty::Indirect { is_null: false, .. }));
                    items.extend(pointers.map(|pointer| {
                        pointee.append_segments(&[Segment::Member(pointer.name), Segment::Deref])
                    }));
                }
                items.push(pointee);
                items
            }
            // Listing the component would map its whole target. A section of the target is legal
            // for a pointer only with the mapper's variable, and for an allocatable only without.
            Ty::Indirect { is_null: false, is_allocatable, pointee: pointee_type }
                if lists_variable != *is_allocatable && pointee_type.is_array() =>
            {
                vec![append_section(member_path.append_segment(Segment::Deref), pointee_type)?]
            }
            Ty::Array { .. } if use_section => vec![append_section(member_path, &member.ty)?],
            _ => vec![member_path],
        })
    }
}

/// Returns true if a member of `member_type` invokes a mapper, is a pointer or an array of
/// pointers, or contains an allocatable, so that mapping its parent's storage is not enough.
fn needs_deep_copy(program: &Program, member_type: &Ty) -> bool {
    program.compute_mapper_depth(program.get_mapped_type(member_type), None) > 0
        || member_type.iter_nested_types().any(Ty::is_indirect)
        || contains_allocatable(program, member_type)
}

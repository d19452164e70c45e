//! Lookup of declarations and of the types of access paths; nesting depths.

use super::{
    AccessPath, Clause, Mapper, Member, Name, Object, Program, Segment, Step, Struct, Ty,
    iter_steps,
};

/// The maximum nesting depth of struct types.
pub const MAX_STRUCT_DEPTH: u32 = 8;

impl Program {
    /// Returns the number of steps, members and objects, as a measure of size.
    pub fn count_parts(&self) -> usize {
        iter_steps(&self.steps).count() + self.iter_members().count() + self.objects.len()
    }

    /// Returns the declaration of the struct `name`.
    pub fn find_struct(&self, name: Name) -> Option<&Struct> {
        self.types.iter().find(|declaration| declaration.name == name)
    }

    /// Returns the declaration of the object `name`.
    pub fn find_object(&self, name: Name) -> Option<&Object> {
        self.objects.iter().find(|object| object.name == name)
    }

    /// Iterates over the members of all structs, in declaration order.
    pub fn iter_members(&self) -> impl Iterator<Item = &Member> {
        self.types.iter().flat_map(|declaration| &declaration.members)
    }

    /// Returns the members of the leaf type of `ty`; empty if that is not a declared struct.
    pub fn get_members(&self, ty: &Ty) -> &[Member] {
        let declaration = ty.get_struct_name().and_then(|name| self.find_struct(name));
        declaration.map_or(&[], |declaration| &declaration.members)
    }

    /// Returns the user-defined mapper `mapper_name` of the struct `struct_name`. A `mapper_name`
    /// of `None` selects the default mapper.
    pub fn find_mapper(&self, struct_name: Name, mapper_name: Option<Name>) -> Option<&Mapper> {
        self.mappers
            .iter()
            .find(|mapper| mapper.struct_name == struct_name && mapper.name == mapper_name)
    }

    /// Returns the member, pointee or element type that `segment` selects from `ty`, or `None` if
    /// `segment` does not apply to `ty`.
    pub fn get_child_type<'a>(&'a self, ty: &'a Ty, segment: &Segment) -> Option<&'a Ty> {
        match (ty, segment) {
            (Ty::Struct(_), Segment::Member(name)) => {
                let member = self.get_members(ty).iter().find(|member| member.name == *name)?;
                Some(&member.ty)
            }
            (Ty::Indirect { .. }, Segment::Deref)
            | (Ty::Array { .. }, Segment::Index(_) | Segment::Section(_)) => ty.get_inner_type(),
            _ => None,
        }
    }

    /// Returns the type that `segments` select from `root_type`, or `None` if a segment does not
    /// apply. A section selects the element type.
    pub fn resolve_path_type<'a>(
        &'a self,
        root_type: &'a Ty,
        segments: &[Segment],
    ) -> Option<&'a Ty> {
        segments.iter().try_fold(root_type, |ty, segment| self.get_child_type(ty, segment))
    }

    /// Returns the type that `path` selects, or `None` if `path` is not valid for any object.
    pub fn get_type(&self, path: &AccessPath) -> Option<&Ty> {
        self.resolve_path_type(&self.find_object(path.root)?.ty, &path.segments)
    }

    /// Returns the maximum nesting depth of the user-defined mappers that are invoked when an item
    /// of type `ty` is mapped with the mapper `mapper_name` (`None` for the default mapper).
    pub fn compute_mapper_depth(&self, ty: &Ty, mapper_name: Option<Name>) -> u32 {
        self.compute_mapper_depth_cached(ty, mapper_name, &mut Vec::new())
    }

    /// Computes [`Self::compute_mapper_depth`] recursively. `cache` holds the depth of each visited
    /// mapper or struct, which keeps the traversal linear and terminates it on recursive types.
    fn compute_mapper_depth_cached(
        &self,
        ty: &Ty,
        mapper_name: Option<Name>,
        cache: &mut Vec<(Name, u32)>,
    ) -> u32 {
        // Mapping a pointer does not map its pointee, so it invokes no mapper.
        let has_pointer = ty
            .iter_nested_types()
            .any(|nested| matches!(nested, Ty::Indirect { is_allocatable: false, .. }));
        let Some(struct_name) = ty.get_struct_name().filter(|_| !has_pointer) else { return 0 };
        let key = mapper_name.unwrap_or(struct_name);
        if let Some(&(_, depth)) = cache.iter().find(|(cached_key, _)| *cached_key == key) {
            return depth;
        }
        let cache_index = cache.len();
        cache.push((key, 0));
        let mapper = self.find_mapper(struct_name, mapper_name);
        let child_types: Vec<&Ty> = match mapper {
            Some(mapper) => (mapper.clauses.iter())
                .filter(|clause| !clause.access_path.segments.is_empty())
                .filter_map(|clause| {
                    self.resolve_path_type(ty.get_leaf_type(), &clause.access_path.segments)
                })
                .map(|item_type| self.get_mapped_type(item_type))
                .collect(),
            None => self.get_members(ty).iter().map(|member| &member.ty).collect(),
        };
        let child_depths = (child_types.into_iter())
            .map(|child_type| self.compute_mapper_depth_cached(child_type, None, cache));
        let depth = child_depths.max().unwrap_or(0) + u32::from(mapper.is_some());
        cache[cache_index].1 = depth;
        depth
    }

    /// Returns the type of the data that a list item of type `item_type` maps. That is `item_type`
    /// itself, except that a Fortran pointer or allocatable maps its target.
    pub fn get_mapped_type<'a>(&self, item_type: &'a Ty) -> &'a Ty {
        match item_type {
            Ty::Indirect { pointee, .. } if self.lang.maps_pointee_with_pointer() => pointee,
            _ => item_type,
        }
    }

    /// Returns the maximum nesting depth of the user-defined mappers that `clause` invokes.
    /// `clause` must belong to a step, not to a mapper.
    pub fn compute_clause_mapper_depth(&self, clause: &Clause) -> u32 {
        let item_type = self.get_type(&clause.access_path);
        item_type.map_or(0, |ty| self.compute_mapper_depth(self.get_mapped_type(ty), clause.mapper))
    }

    /// Returns the depth in the program id: the maximum mapper depth over all clauses and objects
    /// or, if none invokes a mapper, the struct depth. It is at least 1.
    pub fn compute_depth(&self) -> u32 {
        let directives = iter_steps(&self.steps).filter_map(Step::get_directive);
        let clauses = directives.flat_map(|directive| &directive.clauses);
        let clause_depths = clauses.map(|clause| self.compute_clause_mapper_depth(clause));
        let object_depths =
            self.objects.iter().map(|object| self.compute_mapper_depth(&object.ty, None));
        let mapper_depth = clause_depths.chain(object_depths).max();
        mapper_depth
            .filter(|&depth| depth > 0)
            .unwrap_or_else(|| self.compute_struct_depth().max(1))
    }

    /// Returns the maximum nesting depth of the declared structs, including nesting through
    /// pointers; 0 if there are none.
    pub fn compute_struct_depth(&self) -> u32 {
        // One pass is enough, because a struct is declared before its first use.
        let mut depths: Vec<(Name, u32)> = Vec::new();
        for declaration in &self.types {
            let is_member_type = |name| {
                declaration.members.iter().any(|member| member.ty.get_struct_name() == Some(name))
            };
            let member_depths =
                depths.iter().filter(|(name, _)| is_member_type(*name)).map(|(_, depth)| *depth);
            depths.push((declaration.name, 1 + member_depths.max().unwrap_or(0)));
        }
        depths.into_iter().map(|(_, depth)| depth).max().unwrap_or(0)
    }

    /// Returns true if a step can run concurrently with the initial thread: the program has a
    /// `parallel` step or a `nowait` clause.
    pub fn is_threaded(&self) -> bool {
        iter_steps(&self.steps).any(|step| {
            matches!(step, Step::Parallel(_))
                || step.get_directive().is_some_and(|directive| directive.nowait)
        })
    }
}

//! Renaming of identifiers, canonical names, and the content hash in a program id.

use std::collections::HashMap;

use super::{AccessPath, BoundSyntax, Name, Program, Section, Segment, Ty, visit_steps_mut};

impl AccessPath {
    /// Applies `renaming` to every member that the path names, and to its root unless that is the
    /// mapper variable.
    pub fn rename_identifiers(&mut self, renaming: impl Fn(Name) -> Name) {
        if self.root != Name::MAPPER_VARIABLE {
            self.root = renaming(self.root);
        }
        for segment in &mut self.segments {
            if let Segment::Member(name)
            | Segment::Section(Section { bound_syntax: BoundSyntax::Member(name), .. }) = segment
            {
                *name = renaming(*name);
            }
        }
    }
}

impl Program {
    /// Applies `renaming`, which must be one-to-one, to every declaration and use of a name.
    pub fn rename_identifiers(&mut self, renaming: impl Fn(Name) -> Name) {
        let replace_name = |name: &mut Name| *name = renaming(*name);
        let replace_struct_name = |ty: &mut Ty| {
            if let Ty::Struct(name) = ty.get_leaf_type_mut() {
                replace_name(name);
            }
        };
        for declaration in &mut self.types {
            replace_name(&mut declaration.name);
            for member in &mut declaration.members {
                replace_name(&mut member.name);
                replace_struct_name(&mut member.ty);
            }
        }
        for mapper in &mut self.mappers {
            replace_name(&mut mapper.struct_name);
            mapper.name.iter_mut().for_each(replace_name);
        }
        for object in &mut self.objects {
            replace_name(&mut object.name);
            replace_struct_name(&mut object.ty);
        }
        visit_steps_mut(&mut self.steps, &mut |step| {
            step.edit_object_lists(&mut |names| names.iter_mut().for_each(replace_name));
            let clauses =
                step.get_directive_mut().into_iter().flat_map(|directive| &mut directive.clauses);
            clauses.flat_map(|clause| &mut clause.mapper).for_each(replace_name);
        });
        self.edit_access_paths(|path| path.rename_identifiers(&renaming));
    }

    /// Iterates over the declared names: structs, members, named mappers, then objects.
    pub fn iter_declared_names(&self) -> impl Iterator<Item = Name> {
        let structs = self.types.iter().map(|declaration| declaration.name);
        let members = self.iter_members().map(|member| member.name);
        let mappers = self.mappers.iter().filter_map(|mapper| mapper.name);
        structs.chain(members).chain(mappers).chain(self.objects.iter().map(|object| object.name))
    }

    /// Returns `prefix` followed by a number, such that the program does not declare the name.
    pub fn generate_unique_name(&self, prefix: char) -> Name {
        (self.iter_declared_names().count()..)
            .map(|number| Name::from_prefix_and_number(prefix, number))
            .find(|&candidate| self.iter_declared_names().all(|declared| declared != candidate))
            .expect("the set of declared names is finite")
    }

    /// Returns a copy whose names depend only on the order and types of the declarations.
    pub fn to_canonical(&self) -> Program {
        let mut program = self.clone();
        program.rename_identifiers(self.build_canonical_renaming());
        program
    }

    /// Returns the function from each declared name to its name in [`Program::to_canonical`].
    pub fn build_canonical_renaming(&self) -> impl Fn(Name) -> Name + use<> {
        let mut new_names = HashMap::new();
        let mut assigned_counts: HashMap<&str, usize> = HashMap::new();
        // The alphabet "xyz" yields x, y, z, x4, x5, ...; the alphabet "t" yields t1, t2, ...
        let mut assign_name = |old_name: Name, alphabet: &'static str| {
            let count = assigned_counts.entry(alphabet).or_default();
            let new_name = match alphabet.get(*count..=*count).filter(|_| alphabet.len() > 1) {
                Some(letter) => letter.parse().expect("a single letter is a valid name"),
                None => {
                    Name::from_prefix_and_number(char::from(alphabet.as_bytes()[0]), *count + 1)
                }
            };
            *count += 1;
            new_names.insert(old_name, new_name);
        };
        self.types.iter().for_each(|declaration| assign_name(declaration.name, "t"));
        let mapper_names = self.mappers.iter().filter_map(|mapper| mapper.name);
        mapper_names.for_each(|name| assign_name(name, "m"));
        self.objects.iter().for_each(|object| assign_name(object.name, "abcde"));
        for member in self.iter_members() {
            let alphabet = match &member.ty {
                Ty::LengthField(_) => "nl",
                ty if ty.iter_nested_types().any(Ty::is_indirect) => "pq",
                ty if ty.get_struct_name().is_some() => "su",
                _ => "xyz",
            };
            assign_name(member.name, alphabet);
        }
        move |name| new_names.get(&name).copied().unwrap_or(name)
    }

    /// Returns the first 16 hex digits of the BLAKE3 hash of the canonical program's JSON form.
    /// `family` does not affect the hash.
    pub fn compute_hash(&self) -> String {
        let content = Program { family: String::new(), ..self.to_canonical() };
        let bytes = serde_json::to_vec(&content).expect("a program is serializable as JSON");
        crate::util::hash::compute_digest(bytes)
    }

    /// Returns the program id, `<family>-<lang>-d<depth>-<hash>`.
    pub fn compute_id(&self) -> String {
        format!("{}-{}-d{}-{}", self.family, self.lang, self.compute_depth(), self.compute_hash())
    }
}

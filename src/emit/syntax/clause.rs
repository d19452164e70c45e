//! OpenMP clauses and `declare mapper` directives.

use itertools::Itertools;

use super::Syntax;
use crate::emit::unit::list_section_loops;
use crate::emit::writer::SourceWriter;
use crate::ir::{
    BoundSyntax, Clause, Name, Object, Program, RootDeclaration, Storage, Ty,
    format_iterator_variable,
};

/// The OpenMP clause that a [`Clause`] is written as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClauseKind {
    /// `map(to: a)`
    Map,
    /// `to(a)`, on `target update`.
    Motion,
}

/// Formats `name(<prefix>a, b)` for the list `objects`, or returns `None` if it is empty.
pub fn format_object_clause(name: &str, prefix: &str, objects: &[Name]) -> Option<String> {
    (!objects.is_empty()).then(|| format!("{name}({prefix}{})", objects.iter().format(", ")))
}

/// Formats the `enter` or `link` clause that lists `object`, or returns `None` if `object` is not a
/// `declare target` variable.
pub fn format_declare_target_clause(object: &Object) -> Option<String> {
    match object.storage {
        Storage::DeclareTargetEnter => Some(format!("enter({})", object.name)),
        Storage::DeclareTargetLink => Some(format!("link({})", object.name)),
        Storage::Stack | Storage::Static | Storage::Heap | Storage::Pointer => None,
    }
}

/// Formats `clause` as a `map`, `to` or `from` clause. `root` declares the root of its list item.
pub fn format_data_clause(
    syntax: &dyn Syntax,
    program: &Program,
    clause: &Clause,
    root: RootDeclaration,
    kind: ClauseKind,
) -> String {
    let list_item = program.format_list_item(&clause.access_path, root);
    let modifiers = (clause.modifiers.iter().map(|modifier| modifier.to_string()))
        .chain(clause.mapper.map(|name| format!("mapper({name})")))
        .chain(format_iterator_modifier(syntax, program, clause, root.ty))
        .join(", ");
    let map_type = clause.map_type;
    match (kind, modifiers.is_empty()) {
        (ClauseKind::Map, true) => format!("map({map_type}: {list_item})"),
        (ClauseKind::Map, false) => format!("map({modifiers}, {map_type}: {list_item})"),
        (ClauseKind::Motion, true) => format!("{map_type}({list_item})"),
        (ClauseKind::Motion, false) => format!("{map_type}({modifiers}: {list_item})"),
    }
}

/// Formats `iterator(it1=0:3, ...)` for the sections of `clause` that are written with an iterator,
/// or returns `None` if there are none. `root_type` is the type of the root of the list item.
fn format_iterator_modifier(
    syntax: &dyn Syntax,
    program: &Program,
    clause: &Clause,
    root_type: &Ty,
) -> Option<String> {
    let loops = list_section_loops(program, root_type, &clause.access_path.segments);
    let definitions = (clause.access_path.iter_sections().zip(loops))
        .filter(|(section, _)| section.bound_syntax == BoundSyntax::Iterator)
        .enumerate()
        .map(|(index, (_, range))| {
            let end = syntax.get_iterator_end(range.last);
            let step = if range.stride == 1 { String::new() } else { format!(":{}", range.stride) };
            format!("{}={}:{end}{step}", format_iterator_variable(index), range.first)
        })
        .join(", ");
    (!definitions.is_empty()).then(|| format!("iterator({definitions})"))
}

/// Appends a `declare mapper` directive for each mapper of the struct `struct_name`.
/// `variable_declaration` declares the mapper variable, as in `struct t1 v`.
pub fn write_mappers(
    syntax: &dyn Syntax,
    writer: &mut SourceWriter,
    program: &Program,
    struct_name: Name,
    variable_declaration: &str,
) {
    let root = RootDeclaration { ty: &Ty::Struct(struct_name), is_indirect: false };
    for mapper in program.mappers.iter().filter(|mapper| mapper.struct_name == struct_name) {
        let identifier = mapper.name.map(|name| format!("{name}: ")).unwrap_or_default();
        let clauses = (mapper.clauses.iter())
            .map(|clause| format_data_clause(syntax, program, clause, root, ClauseKind::Map));
        let directive = format!("declare mapper({identifier}{variable_declaration})");
        syntax.write_directive(writer, &directive, &clauses.collect_vec());
    }
}

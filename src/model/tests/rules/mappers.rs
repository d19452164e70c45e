//! Cases for the rules on mappers.

use super::*;

pub fn list_mapper_cases() -> Vec<RuleCase> {
    use Rule::*;
    let read_mapped_pointee = |clauses| build_read_program(clauses, "m.data^[0]");
    let recursive_mapper = edit_program(read_mapped_pointee("to: m"), |program| {
        program.types[3].members[1].ty = "*buf".parse().unwrap()
    });
    let releasing_mapper = edit_program(read_mapped_pointee("to: m"), |program| {
        program.mappers[0].clauses = parse_list("release: v.id")
    });
    vec![
        expect_unmapped_access(
            PredefinedMapper,
            build_read_program("to: ps", "ps[0].held.data^[0]"),
            build_read_program("to: n", "n.next^.k"),
        ),
        expect_uninitialized_read(
            MapperSelection,
            read_mapped_pointee("to: m"),
            read_mapped_pointee("mapper(out) to: m"),
        ),
        expect_unmapped_access(
            MapperExpansion,
            build_read_program("to: m", "m.id"),
            build_read_program("to: m", "m.spare"),
        ),
        expect_unmapped_access(
            MapperNesting,
            build_read_program("to: o", "o.in.data^[0]"),
            build_read_program("to: o", "o.in.spare"),
        ),
        expect_uninitialized_read(
            MapperDecay,
            read_mapped_pointee("to: m"),
            read_mapped_pointee("mapper(out) tofrom: m"),
        ),
        expect_uninitialized_read(
            MapperArray,
            build_read_program("to: ms", "ms[0:2].data^[0]"),
            build_read_program("to: ms", "ms[0].spare"),
        ),
        expect_uninitialized_read(
            MapperArrayElements,
            build_read_program("to: ps", "ps[1].held.id"),
            build_read_program("to: ps", "ps[1].held.spare"),
        ),
        expect_violation(
            MappableItem,
            build_read_program("mapper(out) to: m", "m.id"),
            build_read_program("mapper(out) to: w", "w.k"),
        ),
        expect_violation(
            SameItemSameMapper,
            read_mapped_pointee("to: m; from: m"),
            read_mapped_pointee("to: m; mapper(out) from: m"),
        ),
        expect_violation(MapperRestrictions, read_mapped_pointee("to: m"), releasing_mapper),
        expect_violation(
            MapperNoRecursion,
            build_read_program("to: o", "o.in.id"),
            recursive_mapper,
        ),
    ]
}

//! The declaration of every production.
//!
//! An entry is `"name" [if capability] => Variant { field: Type [= "key"], ... }`. The quoted
//! strings are the syntax of grammar files, and so is a field name that has no explicit key. The
//! doc comment is the entry in `docs/grammar.md`, so it refers to arguments by key.

use super::{FromProduction, ProductionSpec};
use crate::generate::definition::argument::{
    Argument, Binder, Conditional, FromBindings, Percent, Sort,
};

/// An argument that is a range, or a nonterminal of the sort `number`.
pub type Number = Argument<NumberProduction>;

define_argument_groups! {
    /// The arguments of the start production.
    ProgramArguments {
        object_count: Number = "objects",
        object: Argument<ObjectProduction>,
        body: BodyArguments,
        use_module: Percent = "module",
        repeat_count: Number = "repeat",
    }
    /// The members of a struct, apart from the one that holds the next struct of the chain.
    FieldArguments {
        field_count: Number = "fields",
        field: Argument<FieldProduction>,
    }
    /// The clauses of a `declare mapper` directive.
    MapperArguments {
        map_type: Argument<MapProduction> = "map",
        section: Argument<SectionProduction>,
    }
    /// The clauses of a device construct.
    ClauseArguments {
        item: Argument<ItemProduction>,
        map_type: Argument<MapProduction> = "map",
        vary_map_types: Percent = "mixed",
        modifier: Argument<ModifierProduction>,
        condition: Argument<ConditionProduction>,
        add_second_object: Percent = "also",
    }
    /// A sequence of nested steps.
    BodyArguments {
        step_count: Number = "steps",
        step: Argument<StepProduction>,
    }
    /// A `target` region.
    KernelArguments {
        clauses: ClauseArguments,
        loops: Argument<LoopsProduction>,
        operation_count: Number = "operations",
        action: Argument<ActionProduction>,
    }
    /// `target enter data` and `target exit data` directives around a sequence of steps.
    EnterExitArguments {
        clauses: ClauseArguments,
        exit_map_type: Argument<MapProduction> = "exit",
        enter_count: Number = "times",
        split_directives: Percent = "split",
        postpone_exit: Percent = "postpone",
        body: BodyArguments,
        after_delete: Conditional<StepProduction> = "after-delete",
    }
    /// A host `parallel` region.
    ThreadArguments {
        thread_count: Number = "threads",
        use_tasks: Percent = "tasks",
        body: BodyArguments,
    }
    /// A sequence of steps whose constructs may be deferred target tasks.
    DeferredArguments {
        use_nowait: Percent = "nowait",
        use_taskgroup: Percent = "taskgroup",
        body: BodyArguments,
    }
}

define_productions! {
    "program" => ProgramProduction {
        /// Declares and initializes objects, then runs steps and checks the objects after each.
        /// `module` is the probability of declaring Fortran types in a module. A multithreaded
        /// program runs `repeat` more times.
        "program" => Program { arguments: ProgramArguments },
    }
    "number" => NumberProduction {
        /// The number `value`.
        "number" => Value { value: Number },
        /// 2 to the power `exponent` (clamped to 2–22), plus an offset from -2 to 2.
        "near-power-of-two" => NearPowerOfTwo { exponent: Number },
    }
    "object" => ObjectProduction {
        /// A variable. `target` is the probability of the Fortran `TARGET` attribute.
        "object" => Object {
            storage: Argument<StorageProduction>,
            shape: Argument<ShapeProduction>,
            element_type: Argument<TypeProduction> = "type",
            use_target_attribute: Percent = "target",
        },
    }
    "storage" => StorageProduction {
        /// A local variable.
        "stack" => Stack,
        /// A `static` or `save` variable.
        "static" => Static,
        /// Heap storage of a C pointer or a Fortran allocatable.
        "heap" => Heap,
        /// Heap storage of a Fortran pointer.
        "pointer-variable" if has_pointer_attribute => PointerVariable,
        /// A `declare target enter` variable.
        "declare-enter" => DeclareTargetEnter,
        /// A `declare target link` variable.
        "declare-link" => DeclareTargetLink,
    }
    "shape" => ShapeProduction {
        /// One element, not an array.
        "single" => Single,
        /// An array dimension of `length` elements. `of` gives the inner dimensions.
        "array" => Array {
            length: Number,
            lower_bound: Argument<LowerBoundProduction> = "lower",
            element_shape: Argument<ShapeProduction> = "of",
        },
    }
    "lower" => LowerBoundProduction {
        /// The default lower bound: 0 in C, 1 in Fortran.
        "default-lower" => Default,
        /// The lower bound `value`.
        "lower" if has_lower_bounds => Explicit { value: Number },
    }
    "type" => TypeProduction {
        /// A one-byte integer.
        "byte" => Byte,
        /// A two-byte integer.
        "short" => Short,
        /// A four-byte integer.
        "int" => Int,
        /// An eight-byte integer.
        "long" => Long,
        /// A four-byte real.
        "float" => Float,
        /// An eight-byte real.
        "double" => Double,
        /// A character.
        "character" if has_character_type => Character,
        /// A double-precision complex number.
        "complex" if has_complex_type => Complex,
        /// A struct that counts as one level of `--depth`. Above the last level it also has a
        /// member of type `next`. `sizes` is the probability that an array member gets a sibling
        /// member that holds a section length.
        "level" => Level {
            fields: FieldArguments,
            indirection: Argument<IndirectionProduction> = "link",
            next_type: Conditional<TypeProduction> = "next",
            mapper: Argument<MapperProduction>,
            add_length_member: Percent = "sizes",
        },
        /// A struct without a mapper that has a member of type `next` and does not count toward
        /// `--depth`.
        "wrapper" => Wrapper {
            fields: FieldArguments,
            indirection: Argument<IndirectionProduction> = "link",
            next_type: Argument<TypeProduction> = "next",
        },
        /// A struct without a mapper or a `next` member.
        "record" => Record { fields: FieldArguments },
    }
    "field" => FieldProduction {
        /// A struct member.
        "field" => Field {
            indirection: Argument<IndirectionProduction> = "link",
            element_type: Argument<TypeProduction> = "type",
        },
    }
    "link" => IndirectionProduction {
        /// A member stored inside the struct.
        "embedded" => Embedded { shape: Argument<ShapeProduction> },
        /// A pointer member.
        "pointer" => Pointer { shape: Argument<ShapeProduction> },
        /// An allocatable component.
        "allocatable" if has_allocatables => Allocatable { shape: Argument<ShapeProduction> },
        /// An array of `length` pointers.
        "pointer-array" if has_pointer_arrays => PointerArray {
            length: Number,
            shape: Argument<ShapeProduction>,
        },
        /// The pointer or allocatable that `link` gives, left null or unallocated.
        "null" => Null { indirection: Argument<IndirectionProduction> = "link" },
        /// The parent type of a type extension, if `next` is a struct without mappers.
        "parent" if has_type_extension => Parent,
    }
    "mapper" => MapperProduction {
        /// No mapper.
        "no-mapper" => None,
        /// A default mapper that lists its variable, and the members that need a deep copy.
        "whole-mapper" => WholeVariable { clauses: MapperArguments },
        /// A default mapper that lists members, omitting each with probability `omit`.
        "member-mapper" => Members { clauses: MapperArguments, omit_member: Percent = "omit" },
        /// A named mapper from `mapper`, and a default mapper from `default`.
        "named-mapper" => Named {
            named_mapper: Argument<MapperProduction> = "mapper",
            default_mapper: Argument<MapperProduction> = "default",
        },
    }
    "map" => MapProduction {
        /// `to`
        "to" => To,
        /// `from`
        "from" => From,
        /// `tofrom`
        "tofrom" => Tofrom,
        /// `alloc`
        "alloc" => Alloc,
        /// `release`
        "release" => Release,
        /// `delete`
        "delete" => Delete,
    }
    "modifier" => ModifierProduction {
        /// No map-type modifier.
        "no-modifier" => None,
        /// `always`
        "always" => Always,
        /// `close`
        "close" => Close,
        /// `present`
        "present" => Present,
    }
    "condition" => ConditionProduction {
        /// No `if` clause.
        "unconditional" => Unconditional,
        /// An `if` clause that evaluates to true.
        "if-true" => IfTrue,
        /// An `if` clause that evaluates to false.
        "if-false" => IfFalse,
    }
    "section" => SectionProduction {
        /// An array section of all elements.
        "all" => All { bound_syntax: Argument<BoundSyntaxProduction> = "spelling" },
        /// A random contiguous array section.
        "contiguous" => Contiguous { bound_syntax: Argument<BoundSyntaxProduction> = "spelling" },
        /// A random strided section of every dimension, for `target update`.
        "strided" => Strided {
            stride: Number,
            bound_syntax: Argument<BoundSyntaxProduction> = "spelling",
        },
    }
    "spelling" => BoundSyntaxProduction {
        /// Constant section bounds.
        "literal" => Literal,
        /// A section length read from a variable.
        "variable" => Variable,
        /// A section length read from a struct member, if there is a suitable one.
        "size-member" => LengthMember,
        /// Section bounds omitted where the language allows.
        "open" => Omitted,
        /// An `iterator` modifier over the elements, for `target update`.
        "iterator" => Iterator,
    }
    "item" => ItemProduction {
        /// The whole object. `named` is the probability of using its named mapper, if it has one.
        "whole" => WholeObject { use_named_mapper: Percent = "named" },
        /// An array section of the object, or the whole object if it is not an array.
        "section" => Section {
            section: Argument<SectionProduction>,
            use_named_mapper: Percent = "named",
        },
        /// The object and its pointees, omitting each pointee with probability `omit`. `iterate`
        /// is the probability of an `iterator` modifier over an array that contains pointers.
        "deep" => DeepCopy {
            section: Argument<SectionProduction>,
            omit_item: Percent = "omit",
            use_iterator: Percent = "iterate",
        },
        /// Members and their pointees, omitting each with probability `omit`. `with-struct` is
        /// the probability of also listing the struct.
        "members" => Members {
            section: Argument<SectionProduction>,
            omit_item: Percent = "omit",
            include_struct: Percent = "with-struct",
        },
        /// One member, element or pointee, at any depth.
        "part" => Subobject { section: Argument<SectionProduction> },
        /// The list items that an enclosing construct has for the object.
        "again" => EnclosingItems,
        /// A subsection or subobject of an enclosing construct's list item; two with probability
        /// `pair`.
        "within" => Subsection {
            section: Argument<SectionProduction>,
            add_second_item: Percent = "pair",
        },
        /// Each list item of `item` in two clauses.
        "twice" => Duplicate { item: Argument<ItemProduction> },
        /// The current thread's partition of an array, inside `split-data`.
        "share" => ThreadPartition,
        /// No clause, so that a kernel maps the object implicitly.
        "implicit" => Implicit,
        /// A `defaultmap` clause for the object's variable category, on a kernel.
        "defaultmap" => Defaultmap,
        /// A `firstprivate` clause, on a kernel.
        "firstprivate" => Firstprivate,
        /// `is_device_ptr` or `has_device_addr` on a kernel, inside a data region with
        /// `use_device_ptr` or `use_device_addr`.
        "device-address" => DeviceAddress,
    }
    "loops" => LoopsProduction {
        /// Sequential loops.
        "serial" => Serial,
        /// `parallel for` loops.
        "parallel" => Parallel,
        /// `teams distribute parallel for` loops.
        "teams" => Teams,
        /// Sequential loops in a `declare target` procedure.
        "function" => Function,
    }
    "action" => ActionProduction {
        /// Writes new values on the device.
        "store" => Store,
        /// Adds to the values on the device.
        "add" => Add,
        /// Reads values on the device, for the host to check.
        "read" => Read,
        /// Compares an address on the device with `omp_get_mapped_ptr`.
        "reach" => CheckAddress,
    }
    "passing" => PassingProduction {
        /// C pointers, or Fortran assumed-shape dummy arguments.
        "reference" => Reference,
        /// Explicit-shape dummy arguments.
        "explicit-shape" if has_explicit_shape_dummies => ExplicitShape,
        /// Optional dummy arguments.
        "optional" if has_optional_dummies => Optional,
    }
    "step" => StepProduction {
        /// The host writes the object, or with probability `part` one subobject.
        "write" => Write { use_subobject: Percent = "part" },
        /// The host checks the values of the object.
        "check" => Check,
        /// The host checks `omp_target_is_present` for one location.
        "presence" => Presence,
        /// The host frees an allocation, allocates it again and writes it.
        "reallocate" => Reallocate,
        /// A `target` region.
        "kernel" => Kernel { arguments: KernelArguments },
        /// A `target data` region around steps.
        "data" => DataRegion { clauses: ClauseArguments, body: BodyArguments },
        /// `target enter data` repeated `times` times, steps, and the matching `target exit data`
        /// directives. `split` is the probability of a separate directive for each pointee, and
        /// `postpone` that of moving the last exit to the end of the enclosing steps.
        /// `after-delete` follows an exit with `delete`, to test its effect.
        "hold" => EnterExit { arguments: EnterExitArguments },
        /// One `target update` for each list item, or with probability `together` one for all.
        "update" => Update { clauses: ClauseArguments, use_one_directive: Percent = "together" },
        /// Two steps on the same object.
        "sequence" => Sequence {
            first: Argument<StepProduction>,
            second: Argument<StepProduction> = "then",
        },
        /// Steps inside a procedure.
        "call" => Call { passing: Argument<PassingProduction>, body: BodyArguments },
        /// Host threads, or with probability `tasks` tasks, that each use a different object.
        "own-data" => ThreadsWithSeparateObjects { arguments: ThreadArguments },
        /// Threads or tasks that all use the same object.
        "shared-data" => ThreadsWithSharedObject { arguments: ThreadArguments },
        /// Threads or tasks that each use one partition of the object's elements.
        "split-data" => ThreadsWithPartitionedObject { arguments: ThreadArguments },
        /// Steps whose constructs have `depend` clauses and, with probability `nowait`, that
        /// clause. A `taskwait` follows, or with probability `taskgroup` a `taskgroup` encloses
        /// them.
        "deferred" => Deferred { arguments: DeferredArguments },
    }
}

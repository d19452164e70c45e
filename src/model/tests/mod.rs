//! Builders of test programs over one fixed set of declarations for each language. Clauses,
//! operations and names are given in the notation of the program TOML, separated by `;`.

mod expected_values;
mod rejections;
mod robustness;
mod rules;

use crate::ir::{
    AccessPath, Call, DataRegion, Directive, Kernel, Lang, Name, Parallel, Program, Step,
};
use crate::model::{RejectionReason, analyse};

const C_DECLARATIONS: &str = r#"
types = [
  { name = "vec", members = [{ name = "k", type = "int" }, { name = "p", type = "*[4]int" }] },
  { name = "trio", members = [{ name = "x", type = "int" }, { name = "y", type = "int" }, { name = "z", type = "int" }] },
  { name = "node", members = [{ name = "next", type = "*vec" }] },
  { name = "buf", members = [{ name = "id", type = "int" }, { name = "spare", type = "int" }, { name = "data", type = "*[4]int" }] },
  { name = "top", members = [{ name = "in", type = "buf" }] },
  { name = "plain", members = [{ name = "held", type = "buf" }] },
]
mappers = [
  { of = "buf", clauses = ["tofrom: v.id", "tofrom: v.data", "tofrom: v.data^[0:4]"] },
  { of = "buf", name = "out", clauses = ["to: v", "from: v.data^[0:4]"] },
  { of = "top", clauses = ["tofrom: v.in"] },
]
objects = [
  { name = "a", type = "[8]int" }, { name = "b", type = "[8]int" }, { name = "s", type = "int" },
  { name = "h", type = "[8]int", storage = "heap" }, { name = "pp", type = "[2]*[4]int" },
  { name = "w", type = "vec" }, { name = "t", type = "trio" }, { name = "n", type = "node" },
  { name = "m", type = "buf" }, { name = "ms", type = "[2]buf" }, { name = "o", type = "top" },
  { name = "ps", type = "[2]plain" }, { name = "big", type = "[1048576]int", storage = "heap" },
  { name = "g", type = "[4]int", storage = "enter" }, { name = "l", type = "[4]int", storage = "link" },
]"#;

const FORTRAN_DECLARATIONS: &str = r#"
types = [
  { name = "owner", members = [{ name = "k", type = "int" }, { name = "al", type = "alloc [4]int" }] },
  { name = "view", members = [{ name = "id", type = "int" }, { name = "pt", type = "*[4]int" }] },
  { name = "chain", members = [{ name = "next", type = "*view" }] },
]
objects = [
  { name = "a", type = "[8]int", storage = "heap" }, { name = "d", type = "owner" },
  { name = "e", type = "view" }, { name = "c", type = "chain" },
]"#;

/// Builds a program that writes every object, runs `steps` and checks every object.
fn build_program(lang: Lang, steps: Vec<Step>) -> Program {
    let declarations = match lang {
        Lang::C => C_DECLARATIONS,
        Lang::Fortran => FORTRAN_DECLARATIONS,
    };
    let text = format!("format = 1\nfamily = 'test'\nlang = '{lang}'\n{declarations}");
    let mut program = Program::from_toml("test", &text).unwrap();
    let iter_objects = || program.objects.iter().map(|object| AccessPath::new(object.name));
    program.steps = iter_objects()
        .map(Step::Write)
        .chain(steps)
        .chain(iter_objects().map(Step::Check))
        .collect();
    program
}

fn build_c_program<const N: usize>(steps: [Step; N]) -> Program {
    build_program(Lang::C, steps.into())
}

fn build_fortran_program<const N: usize>(steps: [Step; N]) -> Program {
    build_program(Lang::Fortran, steps.into())
}

/// Parses a list with `;` between its entries.
fn parse_list<T: std::str::FromStr<Err = String>>(text: &str) -> Vec<T> {
    text.split(';')
        .filter(|entry| !entry.is_empty())
        .map(|entry| entry.trim().parse().unwrap())
        .collect()
}

fn parse_directive(clauses: &str) -> Directive {
    parse_list(clauses).into()
}

/// Builds a `target enter data` step.
fn enter_data(clauses: &str) -> Step {
    Step::Enter(parse_directive(clauses))
}

/// Builds a `target exit data` step.
fn exit_data(clauses: &str) -> Step {
    Step::Exit(parse_directive(clauses))
}

/// Builds a `target update` step.
fn update_data(clauses: &str) -> Step {
    Step::Update(parse_directive(clauses))
}

fn write_on_host(access_path: &str) -> Step {
    Step::Write(access_path.parse().unwrap())
}

fn check_presence(access_path: &str) -> Step {
    Step::Presence(access_path.parse().unwrap())
}

fn reallocate_storage(access_path: &str) -> Step {
    Step::Reallocate(access_path.parse().unwrap())
}

fn build_data_region<const N: usize>(clauses: &str, body: [Step; N]) -> Step {
    Step::Data(DataRegion { directive: parse_directive(clauses), body: body.into() })
}

fn build_call<const N: usize>(body: [Step; N]) -> Step {
    Step::Call(Call { body: body.into(), ..Call::default() })
}

/// Builds a `parallel` step that runs each of `branches` in its own thread.
fn build_parallel<const N: usize>(branches: [Step; N]) -> Step {
    let branches = branches.into_iter().map(|step| vec![step]).collect();
    Step::Parallel(Parallel { thread_count: N as u32, uses_tasks: false, branches })
}

fn build_kernel(clauses: &str, operations: &str) -> Step {
    build_kernel_with(clauses, operations, |_| {})
}

/// Like [`build_kernel`], then applies `edit` to the kernel.
fn build_kernel_with(clauses: &str, operations: &str, edit: impl FnOnce(&mut Kernel)) -> Step {
    let mut kernel = Kernel {
        directive: parse_directive(clauses),
        ops: parse_list(operations),
        ..Kernel::default()
    };
    edit(&mut kernel);
    Step::Kernel(kernel)
}

/// Builds a kernel with `nowait` and an `inout` dependence on each name in `depend_inout`.
fn build_nowait_kernel(clauses: &str, operations: &str, depend_inout: &str) -> Step {
    build_kernel_with(clauses, operations, |kernel| {
        kernel.directive.nowait = true;
        kernel.directive.depend_inout = parse_list::<Name>(depend_inout);
    })
}

fn edit_program(mut program: Program, edit: impl FnOnce(&mut Program)) -> Program {
    edit(&mut program);
    program
}

/// Returns the reason for which the model rejects `program`, or `None` if it is legal.
fn find_rejection_reason(program: &Program) -> Option<RejectionReason> {
    analyse(program).err().map(|rejection| rejection.reason)
}

//! `replay` of a user's file.

use crate::support::{PROJECT_ROOT, TestWorkspace, format_newest_compilers_config};

/// Runs `replay`, asserts its exit `status`, and returns `TOOLCHAIN OUTCOME` for each result.
fn run_replay(workspace: &TestWorkspace, arguments: &str, status: i32) -> Vec<String> {
    let json = workspace
        .run_mapsmith(&format!("replay --json {arguments}"))
        .assert_exit_code(status)
        .parse_json();
    let get_string = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    let results = json["cells"].as_array().unwrap().iter();
    results
        .map(|result| get_string(&result["toolchain"]) + " " + &get_string(&result["outcome"]))
        .collect()
}

#[test]
fn known_defects_fail_only_on_affected_compilers() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    let programs = format!("{PROJECT_ROOT}/tests/programs");
    let pointee = format!("'{programs}/mapper-pointee.c' --toolchain gcc-16 --toolchain llvm-23");
    assert_eq!(run_replay(&workspace, &pointee, 1), ["gcc-16-cpu crash", "llvm-23-cpu pass"]);
    let table =
        workspace.run_mapsmith(&format!("replay {pointee} --repeat 5")).assert_exit_code(1).stdout;
    assert!(table.contains("crash, 5 of 5 runs failed [1]"), "{table}");
    assert_eq!(table.matches("the kernel touched host memory").count(), 1, "{table}");

    let level =
        format!("'{programs}/mapperless-level.c' --toolchain clang-19 --toolchain clang-22");
    assert_eq!(
        run_replay(&workspace, &level, 1),
        ["llvm-19-cpu compiler-crash", "llvm-22-cpu pass"]
    );
}

#[test]
fn expected_output_ignores_whitespace() {
    let workspace = TestWorkspace::new();
    let text =
        "n = 1\r\n!$omp target map(n)\r\nn = 7\r\n!$omp end target\r\nprint *, 'n=', n\r\nend";
    workspace.write_file("A.F90", &format!("\u{feff}{text}"));
    let replay = "A.F90 --toolchain gcc-12-cpu --expect";
    assert_eq!(run_replay(&workspace, &format!("{replay} 'n = 7'"), 0), ["gcc-12-cpu pass"]);
    assert_eq!(
        run_replay(&workspace, &format!("{replay} 'n = 8'"), 1),
        ["gcc-12-cpu wrong-answer"]
    );
}

#[test]
fn a_cxx_file_is_built_as_cxx_in_every_flag_set() {
    let workspace = TestWorkspace::new();
    let text =
        "int main() { auto &x = *new int(1);\n#pragma omp target map(x)\nx = 0;\nreturn x; }";
    workspace.write_file("a.cpp", text);
    let replay = "a.cpp --toolchain gcc-12-cpu --all-flags";
    assert_eq!(run_replay(&workspace, replay, 0), ["gcc-12-cpu pass"; 4]);
}

#[test]
fn cpu_device_limitation_is_unsupported_and_untested_replay_is_incomplete() {
    let workspace = TestWorkspace::new();
    let text = "int g[1] = {0};\n#pragma omp declare target(g)\nint main(void) {\n\
                #pragma omp target\ng[0] = 1;\nreturn g[0]; }";
    workspace.write_file("a.c", text);
    let replay = "a.c --toolchain gcc-12-cpu --toolchain llvm-22-cpu";
    assert_eq!(run_replay(&workspace, replay, 0), ["gcc-12-cpu unsupported", "llvm-22-cpu pass"]);
    assert_eq!(run_replay(&workspace, "a.c --toolchain gcc-12-cpu", 4), ["gcc-12-cpu unsupported"]);
}

#[test]
fn declare_target_variables_are_unsupported_on_gcc_even_if_the_program_passes() {
    let workspace = TestWorkspace::new();
    let missing_update = "int g;\n#pragma omp declare target(g)\nint main(void) { int x; g = 1;\n\
                          #pragma omp target map(from: x)\nx = g;\nreturn x != 1; }";
    workspace.write_file("variable.c", missing_update);
    let replay = "variable.c --toolchain gcc-12-cpu --toolchain llvm-22-cpu";
    assert_eq!(run_replay(&workspace, replay, 1), ["gcc-12-cpu unsupported", "llvm-22-cpu crash"]);

    let procedure_only = "module m\ntype t\ninteger, allocatable :: a(:)\nend type\ncontains\n\
        subroutine clear(x)\n!$omp declare target\nx = 0\nend subroutine\nend module\n\
        use m\nx = 1\n!$omp target map(x)\ncall clear(x)\n!$omp end target\nif (x /= 0) stop 1\nend";
    workspace.write_file("procedure.f90", procedure_only);
    assert_eq!(
        run_replay(&workspace, "procedure.f90 --toolchain gcc-12-cpu", 0),
        ["gcc-12-cpu pass"]
    );
}

#[test]
fn kernels_may_use_host_memory_only_under_requires_unified_shared_memory() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    let program = "#include <stdlib.h>\n#if SHARED\n#pragma omp requires unified_shared_memory\n#endif\n\
        struct view { int *data; };\nint main(void) { int local[1] = {0};\n\
        struct view heap = {(int *)calloc(1, 4)}, stack = {local};\n\
        #pragma omp target\n{ heap.data[0] = 1; stack.data[0] = 1 + local[0]; }\n\
        return heap.data[0] + local[0] != 2; }";
    let replay = "a.c --toolchain gcc-16-cpu --toolchain llvm-22-cpu";
    workspace.write_file("a.c", &program.replace("SHARED", "1"));
    assert_eq!(run_replay(&workspace, replay, 0), ["gcc-16-cpu pass", "llvm-22-cpu pass"]);
    workspace.write_file("a.c", &program.replace("SHARED", "0"));
    assert_eq!(run_replay(&workspace, replay, 1), ["gcc-16-cpu crash", "llvm-22-cpu crash"]);
}

#[test]
fn invalid_file_is_named_in_the_error() {
    let workspace = TestWorkspace::new();
    workspace.write_file("notes.txt", "");
    for (file, expected_error) in
        [("notes.txt", "notes.txt is not a .c"), ("b.c", "cannot read b.c")]
    {
        let output = workspace.run_mapsmith(&format!("replay {file}")).assert_exit_code(2);
        assert!(output.stderr.contains(expected_error), "{output:?}");
    }
}

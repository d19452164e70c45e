//! The CPU devices accept legal programs and detect invalid memory accesses.

use std::process::Command;

use mapsmith::ir::{Features, Lang};
use mapsmith::toolchain::{Outcome, Source, Variant};

use crate::support::{
    CommandOutput, PROJECT_ROOT, TestWorkspace, discover_toolchain, format_newest_compilers_config,
    format_signature,
};

const DEVICES: [&str; 3] = ["gcc-12-cpu", "llvm-22-cpu", "llvm-23-cpu"];

fn wrap_in_main(body: &str) -> String {
    format!(
        "#include <omp.h>\n#include <stdio.h>\n#include <stdlib.h>\nint main(void) {{\n\
         int local[4] = {{0}}, *heap = (int *)calloc(4, sizeof(int)), x = 0;\n{body}\nreturn 0; }}"
    )
}

fn create_c_source(text: &str) -> Source<'_> {
    Source { lang: Lang::C, text, features: Features::new(), offloads: true, prints_verdict: false }
}

#[test]
fn legal_programs_that_stress_the_support_code_pass_everywhere() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    for (file, compiler_count) in [("stress.c", 5), ("stress.cpp", 5), ("stress.f90", 4)] {
        let replay =
            format!("replay '{PROJECT_ROOT}/tests/programs/{file}' --toolchain cpu --json");
        let json = workspace.run_mapsmith(&replay).assert_exit_code(0).parse_json();
        let results = json["cells"].as_array().unwrap();
        assert!(results.len() >= compiler_count, "{json}");
        assert!(results.iter().all(|cell| cell["outcome"] == "pass"), "{json}");
    }
}

#[test]
fn invalid_kernel_accesses_have_specific_signatures() {
    let format_read = |setup: &str| {
        format!(
            "{setup}\n#pragma omp target firstprivate(address) map(x)\nx = *(volatile int *)address;"
        )
    };
    let device_block = "char *block = omp_target_alloc(32, 0);";
    let out_of_bounds_signature = "the kernel touched device memory outside every live block";
    let cases = [
        (format_read("size_t address = (size_t)heap;"), "the kernel touched host memory"),
        (format_read("size_t address = (size_t)local;"), "the kernel touched host memory"),
        (format_read("size_t address = 8;"), "the kernel used an invalid address"),
        (
            format_read(&format!("{device_block} size_t address = (size_t)block + 32;")),
            out_of_bounds_signature,
        ),
        (
            format_read(&format!(
                "{device_block} size_t address = (size_t)block; omp_target_free(block, 0);"
            )),
            out_of_bounds_signature,
        ),
        (
            format!("{device_block} block[-1] = 0; omp_target_free(block, 0);"),
            "something wrote outside a device block",
        ),
    ];
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    for device in DEVICES.map(|name| discover_toolchain(&workspace, name)) {
        for (body, signature) in &cases {
            let observation = device
                .run(&create_c_source(&wrap_in_main(body)), &device.get_default_variant())
                .unwrap();
            assert_eq!(
                (observation.outcome, &*format_signature(&observation)),
                (Outcome::Crash, *signature),
                "{body}"
            );
        }
        let unprotected = device.run_benchmark_baseline(
            &create_c_source(&wrap_in_main(&cases[0].0)),
            &[&device.get_default_variant()],
        );
        assert_eq!(unprotected.unwrap()[0].outcome, Outcome::Pass);
    }
}

#[test]
fn every_kind_of_host_allocation_is_protected() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    let template = include_str!("../programs/stray-access.cpp");
    let allocations = [
        "numbers.data()",
        "new (std::nothrow) int[4]",
        "new Aligned",
        "allocate_posix(64)",
        "aligned_alloc(8192, 8192)",
        "strdup(\"text\")",
        "initialized",
        "zeroed",
    ];
    for allocation in allocations {
        workspace.write_file("stray.cpp", &template.replace("ALLOCATION", allocation));
        let replay = "replay stray.cpp --toolchain gcc-12-cpu --toolchain llvm-22-cpu --json";
        let json = workspace.run_mapsmith(replay).assert_exit_code(1).parse_json();
        for result in json["cells"].as_array().unwrap() {
            let messages = result["messages"].to_string();
            assert!(messages.contains("the kernel touched host memory"), "{allocation}: {json}");
        }
    }
}

#[test]
fn fortran_arrays_are_protected_from_kernels() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    for device in DEVICES.map(|name| discover_toolchain(&workspace, name)) {
        for attribute in ["pointer", "allocatable, target"] {
            let text = &format!(
                "module m\ncontains\nsubroutine poke(address)\nuse iso_c_binding\n\
                 !$omp declare target\ninteger(8) :: address\ninteger, pointer :: stray\n\
                 call c_f_pointer(transfer(address, c_null_ptr), stray)\nstray = 1\n\
                 end subroutine\nend module\n\
                 use m\ninteger, {attribute} :: a(:)\ninteger(8) :: address\n\
                 allocate(a(300))\naddress = loc(a)\n\
                 !$omp target map(to: address)\ncall poke(address)\n!$omp end target\nend\n"
            );
            let source = Source { lang: Lang::Fortran, ..create_c_source(text) };
            let observation = device.run(&source, &device.get_default_variant()).unwrap();
            assert_eq!(
                format_signature(&observation),
                "the kernel touched host memory",
                "{}",
                device.name()
            );
        }
    }
}

#[test]
fn gcc_protects_the_heap_with_host_threads_if_protection_keys_exist() {
    let text = wrap_in_main(
        "size_t address = (size_t)heap;\n#pragma omp target map(x)\nx = 1;\n\
         #pragma omp parallel num_threads(2)\n#pragma omp single\n\
         #pragma omp target firstprivate(address) map(x)\nx = *(volatile int *)address;",
    );
    let has_protection_keys = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" ospke");
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    for device in ["gcc-12-cpu", "gcc-16-cpu"].map(|name| discover_toolchain(&workspace, name)) {
        let observation =
            device.run(&create_c_source(&text), &device.get_default_variant()).unwrap();
        assert_eq!(
            format_signature(&observation) == "the kernel touched host memory",
            has_protection_keys,
            "{observation:?}"
        );
    }
}

#[test]
fn a_misaligned_access_faults_with_gcc() {
    let gcc = discover_toolchain(&TestWorkspace::new(), "gcc-12-cpu");
    for (offset, signature) in [(4, ""), (2, "the kernel used a misaligned address")] {
        let text = &format!(
            "use iso_c_binding\ninteger, target :: a(4)\ninteger, pointer :: p\ninteger(8) :: offset\n\
             offset = {offset}\n!$omp target map(a, offset) private(p)\n\
             call c_f_pointer(transfer(loc(a) + offset, c_null_ptr), p)\np = 1\n!$omp end target\nend\n"
        );
        let source = Source { lang: Lang::Fortran, ..create_c_source(text) };
        assert_eq!(
            format_signature(&gcc.run(&source, &gcc.get_default_variant()).unwrap()),
            signature
        );
    }
}

#[test]
fn uninitialized_heap_is_poisoned() {
    let text = wrap_in_main("volatile int *fresh = malloc(4);\nprintf(\"%x\", *fresh);");
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    for device in DEVICES.map(|name| discover_toolchain(&workspace, name)) {
        assert_eq!(
            device.run(&create_c_source(&text), &device.get_default_variant()).unwrap().stdout,
            "a5a5a5a5"
        );
    }
}

#[test]
fn uninitialized_device_memory_is_poisoned() {
    // libgomp sends `x` and `y` in one transfer, which covers `local` too.
    let text = wrap_in_main(
        "int y = 0;\n#pragma omp target map(to: x) map(from: local) map(to: y)\nlocal[0] = x + y;\n\
         printf(\"%x\", local[1]);",
    );
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    for device in DEVICES.map(|name| discover_toolchain(&workspace, name)) {
        assert_eq!(
            device.run(&create_c_source(&text), &device.get_default_variant()).unwrap().stdout,
            "a5a5a5a5"
        );
    }
}

#[test]
fn host_fallback_is_reported_as_not_offloaded() {
    let gcc = discover_toolchain(&TestWorkspace::new(), "gcc-12-cpu");
    let text = wrap_in_main("#pragma omp target if(x) map(local)\nlocal[0] = 1;");
    assert_eq!(
        gcc.run(&create_c_source(&text), &gcc.get_default_variant()).unwrap().outcome,
        Outcome::NotOffloaded
    );
}

#[test]
fn the_host_run_has_sanitizers_and_no_device() {
    let on_host = wrap_in_main("#pragma omp target map(to: x)\nx = 1;\nif (!x) abort();");
    let overrun = wrap_in_main("((volatile int *)heap)[4 + x] = 1;");
    let overflow = wrap_in_main("*heap = __INT_MAX__;\n*heap += 1 + x;");
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    for name in DEVICES.into_iter().chain(["gcc-16-cpu"]) {
        let compiler = discover_toolchain(&workspace, name);
        assert_eq!(
            compiler.run(&create_c_source(&on_host), &Variant::host()).unwrap().outcome,
            Outcome::Pass
        );
        let observation = compiler.run(&create_c_source(&overrun), &Variant::host()).unwrap();
        assert_eq!(format_signature(&observation), "AddressSanitizer: heap-buffer-overflow");
        let observation = compiler.run(&create_c_source(&overflow), &Variant::host()).unwrap();
        assert!(
            format_signature(&observation).contains("signed integer overflow"),
            "{name}: {observation:?}"
        );
    }
}

#[test]
fn runtime_log_and_reproduction_commands_show_the_same_run() {
    let workspace = TestWorkspace::new();
    let llvm = discover_toolchain(&workspace, "llvm-22-cpu");
    let text = wrap_in_main(
        "size_t address = (size_t)heap;\n#pragma omp target map(x) firstprivate(address)\n\
         x = *(int *)address;",
    );
    let variant = Variant { cxx: true, ..llvm.get_default_variant() };
    let trace = llvm.capture_runtime_log(&create_c_source(&text), &variant).unwrap().unwrap();
    assert!(trace.contains("Creating new map entry"), "{trace}");

    let recipe =
        llvm.create_reproduction_commands(&create_c_source(&text), &variant, "a b.c").unwrap();
    workspace.write_file("a b.c", &text);
    recipe.files.iter().for_each(|(name, text)| drop(workspace.write_file(name, text)));
    let script = [recipe.setup, vec![recipe.build, recipe.run]].concat().join("\n");
    for compiler in [&*recipe.compiler, "clang-19"] {
        let mut bash = Command::new("bash");
        let output = CommandOutput::from_command(
            bash.args(["-ec", &script]).env("COMPILER", compiler).current_dir(workspace.path()),
        );
        assert!(output.stderr.contains("the kernel touched host memory"), "{output:?}");
    }
}

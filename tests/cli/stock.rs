//! Commands for the stock compilers need nothing of mapsmith, and GCC's map clauses can be dumped.

use std::process::Command;

use mapsmith::ir::{Features, Lang};
use mapsmith::toolchain::{Observation, Outcome, Source, Variant};

use crate::support::{CommandOutput, TestWorkspace, discover_toolchain};

/// Exits with status 1 on a device with separate memory, because `counter` is not copied back.
const LOST_WRITE: &str = "int main(void) {\n  int counter = 0;\n\
    #pragma omp target map(to: counter)\n  counter = 1;\n  return counter != 1;\n}\n";

fn create_source(lang: Lang, text: &str) -> Source<'_> {
    Source { lang, text, features: Features::new(), offloads: true, prints_verdict: false }
}

#[test]
fn the_stock_command_reproduces_the_observation_in_sh() {
    let workspace = TestWorkspace::new();
    let clang = discover_toolchain(&workspace, "llvm-22-cpu");
    let variant = Variant { flags: "-O0".into(), ..clang.get_default_variant() };
    let fixed = LOST_WRITE.replace("to:", "tofrom:");
    for (text, outcome, status) in [(LOST_WRITE, Outcome::Crash, 1), (&fixed, Outcome::Pass, 0)] {
        let source = create_source(Lang::C, text);
        let run = clang.run_stock(&source, &variant, "repro.c", 1).unwrap().unwrap();
        assert_eq!(run.observation.outcome, outcome, "{run:?}");
        assert_eq!(
            run.command,
            "clang-22 -fopenmp -fopenmp-version=52 -fopenmp-targets=x86_64-pc-linux-gnu -O0 \
             repro.c -o repro && OMP_TARGET_OFFLOAD=mandatory ./repro"
        );
        workspace.write_file("repro.c", text);
        CommandOutput::from_command(
            Command::new("sh").args(["-c", &run.command]).current_dir(workspace.path()),
        )
        .assert_exit_code(status);
    }
    let source = create_source(Lang::C, LOST_WRITE);
    assert_eq!(clang.dump_map_clauses(&source, &variant, 3).unwrap(), None);
    let log = clang.capture_runtime_log(&source, &variant).unwrap().unwrap();
    assert!(log.contains("Name=counter"), "{log}");

    // flang's kernels call entry points that only the support code defines.
    let text = "integer :: x\n!$omp target map(from: x)\nx = 1\n!$omp end target\nend\n";
    let run = clang.run_stock(&create_source(Lang::Fortran, text), &variant, "repro.f90", 1);
    assert_eq!(run.unwrap(), None);
}

#[test]
fn stock_run_repeats_until_an_intermittent_failure() {
    let workspace = TestWorkspace::new();
    let clang = discover_toolchain(&workspace, "llvm-22-cpu");
    let text = "#include <stdio.h>\nint main(void) {\n  FILE *file = fopen(\"runs\", \"a\");\n\
        fputc('.', file);\n  return ftell(file) == 3;\n}\n";
    let source = Source { offloads: false, ..create_source(Lang::C, text) };
    for (max_runs, outcome) in [(2, Outcome::Pass), (5, Outcome::Crash)] {
        let run = clang.run_stock(&source, &clang.get_default_variant(), "repro.c", max_runs);
        assert_eq!(run.unwrap().unwrap().observation.outcome, outcome);
    }
}

#[test]
fn a_build_failure_gets_the_simplest_command_without_private_values() {
    let workspace = TestWorkspace::with_config(
        "[toolchains.custom]\nextends = 'gcc-cpu'\nc = '/usr/bin/gcc-12'\nextra-flags = '-DTOKEN=hunter2'",
    );
    let gcc = discover_toolchain(&workspace, "custom");
    let variant = gcc.get_default_variant();
    let is_rejected = |observation: &Observation| observation.outcome == Outcome::Rejected;
    for (text, outcome, command_suffix) in [
        ("#error always", Outcome::Rejected, "gcc-12 -fopenmp -c repro.c"),
        ("#if __OPTIMIZE__\n#error\n#endif", Outcome::Rejected, "gcc-12 -fopenmp -O2 -c repro.c"),
        (
            "#ifdef TOKEN\n#error\n#endif",
            Outcome::Rejected,
            "-c repro.c -DTOKEN=\"$MAPSMITH_FLAG_1\"",
        ),
        ("int f(void); int main(void) { return f(); }", Outcome::Rejected, " -o repro"),
        (LOST_WRITE, Outcome::Pass, " -o repro"),
    ] {
        let source = create_source(Lang::C, text);
        let run = gcc.compile_stock(&source, &variant, "repro.c", &is_rejected).unwrap().unwrap();
        assert_eq!(run.observation.outcome, outcome, "{run:?}");
        assert!(
            run.command.starts_with("gcc-12 ") && run.command.ends_with(command_suffix),
            "{run:?}"
        );
    }
    let source = create_source(Lang::C, LOST_WRITE);
    assert_eq!(gcc.run_stock(&source, &variant, "repro.c", 1).unwrap(), None);
}

#[test]
fn gcc_dumps_the_map_clauses_of_the_directive_at_a_line() {
    let gcc = discover_toolchain(&TestWorkspace::new(), "gcc-12-cpu");
    let fortran = "integer :: counter\n!$omp target enter data map(alloc: counter)\n\
                   !$omp target &\n!$omp map(to: counter)\ncounter = 1\n!$omp end target\nend\n";
    for source in [create_source(Lang::C, LOST_WRITE), create_source(Lang::Fortran, fortran)] {
        let dump_line =
            |line| gcc.dump_map_clauses(&source, &gcc.get_default_variant(), line).unwrap();
        let directive = dump_line(3).unwrap();
        assert!(directive.starts_with("#pragma omp target "), "{directive}");
        assert!(directive.contains("map(to:counter [len: 4])"), "{directive}");
        assert_eq!(dump_line(1), None);
    }
}

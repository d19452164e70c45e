//! A failure in a batch affects only its own program's result.

use std::fs;

use mapsmith::ir::{Features, Lang};
use mapsmith::toolchain::{Batch, BatchMember, Error, Observation, Outcome, Toolchain};

use crate::support::{TestWorkspace, discover_toolchain, format_signature};

const PRELUDE: &str = "#include <omp.h>\n#include <stdio.h>\n#include <stdlib.h>\n\
                       #include <unistd.h>\nextern int mapsmith_failed;";
const IN_THREADS: &str = "/* starts in threads */";
const KERNEL: &str = "int x = 0;\n#pragma omp target map(x)\nx++;\n";

/// LLVM's own x86-64 target, without our support code, configured as two GPUs.
const FAKE_GPUS: &str = "[toolchains.fake]\ndevice = 'nvidia'\narch = 'sm_90'\ngpus = 2\n\
    c = 'clang-22'\nflags = '-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu'\n\
    fast-flags = ['-fuse-ld=lld']\n";

fn run_bodies(
    toolchain: &Toolchain,
    lang: Lang,
    bodies: &[String],
) -> Result<Vec<Observation>, Error> {
    let entries: Vec<_> = (0..bodies.len()).map(|index| format!("entry_{index:016}")).collect();
    let text = |(entry, body)| match lang {
        Lang::C => format!("void {entry}(void) {{\n{body}\n}}"),
        Lang::Fortran => format!("subroutine {entry}() bind(c)\n{body}\nend subroutine"),
    };
    let texts: Vec<_> = entries.iter().zip(bodies).map(text).collect();
    let (variant, features) = (&toolchain.get_default_variant(), Features::new());
    let members: Vec<_> = (entries.iter().zip(&texts))
        .map(|(entry, text)| {
            let starts_in_threads = text.contains(IN_THREADS);
            BatchMember { entry, text, features, offloads: true, starts_in_threads, variant }
        })
        .collect();
    let prelude = if lang == Lang::C { PRELUDE } else { "" };
    let batch = Batch {
        lang,
        prelude,
        helper: "int mapsmith_failed;",
        members: &members,
        cpu_time: None,
        is_traced: false,
    };
    toolchain.run_batch(&batch)
}

/// Runs each C body after a kernel, and compares the outcomes.
fn assert_outcomes(toolchain: &Toolchain, cases: &[(&str, Outcome)]) -> Vec<Observation> {
    let bodies: Vec<_> = cases.iter().map(|(body, _)| format!("{KERNEL}{body}")).collect();
    let observations = run_bodies(toolchain, Lang::C, &bodies).unwrap();
    for ((body, outcome), observation) in cases.iter().zip(&observations) {
        assert_eq!(observation.outcome, *outcome, "{body}: {observation:?}");
    }
    observations
}

const FAULTY_PROGRAMS: [(&str, Outcome); 11] = [
    ("", Outcome::Pass),
    ("puts(\"before\"); abort();", Outcome::Crash),
    ("puts(\"check 1: got 2, want 3\"); mapsmith_failed = 1;", Outcome::WrongAnswer),
    ("no_such_variable++;", Outcome::Rejected),
    ("pause();", Outcome::Hang),
    ("for (;;) puts(\"more\");", Outcome::Crash),
    ("for (;;) { *(volatile char *)valloc(4096) = 1; }", Outcome::Crash),
    ("fputs(\"\\xff\\xfe\", stdout); fputs(\"\\xff\", stderr);", Outcome::Pass),
    ("void no_such_function(void); no_such_function();", Outcome::Rejected),
    ("exit(0);", Outcome::Crash),
    ("", Outcome::Pass),
];

#[test]
fn each_faulty_program_affects_only_its_own_result() {
    let limits = "run-seconds = 3\nmemory-mib = 450";
    let config = format!(
        "{FAKE_GPUS}{limits}\n[toolchains.cpu]\nextends = 'gcc-cpu'\nc = 'gcc-12'\n{limits}"
    );
    let workspace = TestWorkspace::with_config(&config);
    for name in ["cpu", "fake"] {
        let observations = assert_outcomes(&discover_toolchain(&workspace, name), &FAULTY_PROGRAMS);
        assert_eq!(
            (&*observations[1].stdout, &*format_signature(&observations[1])),
            ("before\n", "killed by SIGABRT")
        );
        assert!(observations[2].stdout.starts_with("check 1: got 2, want 3\n"));
        assert_eq!(format_signature(&observations[5]), "passed the limit on output");
        assert_eq!(format_signature(&observations[6]), "passed the limit on memory");
    }
}

/// A toolchain, and a function that counts the programs that it has built since probing,
/// excluding canaries.
fn create_counting_toolchain(
    workspace: &TestWorkspace,
    preset: &str,
    cc: &str,
) -> (Toolchain, impl Fn() -> usize) {
    let log = workspace.path().join("builds");
    let record = format!("grep -qs mapsmith_canary program.c || echo $* >> '{}'", log.display());
    let wrapper = workspace.write_script("cc", &format!("{record}; exec {cc} \"$@\""));
    let config = format!("[toolchains.t]\nextends = '{preset}'\nc = '{}'", wrapper.display());
    workspace.write_file("mapsmith.toml", &config);
    let toolchain = discover_toolchain(workspace, "t");
    fs::write(&log, "").unwrap();
    (toolchain, move || fs::read_to_string(&log).unwrap().matches("program.c").count())
}

#[test]
fn compiler_crash_is_attributed_to_its_program_in_two_more_builds() {
    let workspace = TestWorkspace::new();
    let (llvm, count_builds) = create_counting_toolchain(&workspace, "llvm-cpu", "clang-22");
    let mut cases = [("", Outcome::Pass); 16];
    cases[5] = ("}\n#pragma clang __debug parser_crash\nvoid more(void) {", Outcome::CompilerCrash);
    assert_outcomes(&llvm, &cases);
    assert_eq!(count_builds(), 3);
}

#[test]
fn variants_that_differ_only_in_their_run_share_a_build() {
    let workspace = TestWorkspace::new();
    let (gcc, count_builds) = create_counting_toolchain(&workspace, "gcc-cpu", "gcc-12");
    let text = &format!(
        "void entry(void) {{\n{KERNEL}mapsmith_failed = !getenv(\"OMP_TARGET_OFFLOAD\"); }}"
    );
    let (variants, features) = (gcc.list_variants(Lang::C, true, 0), Features::new());
    let member = |variant| BatchMember {
        entry: "entry",
        text,
        features,
        offloads: true,
        starts_in_threads: false,
        variant,
    };
    let members: &Vec<_> = &variants.iter().map(member).collect();
    let helper = "int mapsmith_failed;";
    let batch = Batch {
        lang: Lang::C,
        prelude: PRELUDE,
        helper,
        members,
        cpu_time: None,
        is_traced: false,
    };
    let outcomes: Vec<_> =
        gcc.run_batch(&batch).unwrap().iter().map(|observation| observation.outcome).collect();
    assert_eq!(outcomes, [Outcome::Pass, Outcome::WrongAnswer]);
    assert_eq!(count_builds(), 1);
}

#[test]
fn fortran_errors_are_attributed_to_their_programs() {
    let kernel = "integer :: n\nn = 0\n!$omp target map(n)\nn = 1\n!$omp end target";
    let bodies = ["", "n = n +", "error stop", ""]
        .map(|last_statement| format!("{kernel}\n{last_statement}"));
    for name in ["gcc-12-cpu", "llvm-22-cpu"] {
        let observations =
            run_bodies(&discover_toolchain(&TestWorkspace::new(), name), Lang::Fortran, &bodies)
                .unwrap();
        let outcomes: Vec<_> = observations.iter().map(|observation| observation.outcome).collect();
        assert_eq!(outcomes, [Outcome::Pass, Outcome::Rejected, Outcome::Crash, Outcome::Pass]);
    }
}

#[test]
fn a_leaked_mapping_does_not_reach_the_next_program() {
    let leak = "int local[4], *heap = malloc(64);\n\
                mapsmith_failed = omp_target_is_present(local, 0) || omp_target_is_present(heap, 0);\n\
                #pragma omp target enter data map(alloc: local, heap[0:16])\nfree(heap);";
    let workspace = TestWorkspace::with_config(FAKE_GPUS);
    for name in ["fake", "llvm-22-cpu"] {
        assert_outcomes(&discover_toolchain(&workspace, name), &[(leak, Outcome::Pass); 3]);
    }
}

#[test]
fn a_fault_that_ends_in_a_deadlock_is_a_crash() {
    let gpu = discover_toolchain(&TestWorkspace::with_config(FAKE_GPUS), "fake");
    let deadlock_body = "fputs(\"libgomp: cuCtxSynchronize error: bad\\n\", stderr); pause();";
    let observations =
        assert_outcomes(&gpu, &[(deadlock_body, Outcome::Crash), ("", Outcome::Pass)]);
    assert_eq!(format_signature(&observations[0]), "libgomp: cuCtxSynchronize error: bad");
}

#[test]
fn a_program_that_keeps_a_batch_from_starting_is_found() {
    let constructor_body = "}\n__attribute__((constructor)) static void early(void) { abort();";
    let mut cases = [("", Outcome::Pass); 9];
    cases[4] = (constructor_body, Outcome::Crash);
    assert_outcomes(&discover_toolchain(&TestWorkspace::new(), "gcc-12-cpu"), &cases);
}

#[test]
fn a_shared_process_does_not_hide_a_defect_of_starting_the_device() {
    let gpu = discover_toolchain(&TestWorkspace::with_config(FAKE_GPUS), "fake");
    let needs_a_started_device = format!(
        "{IN_THREADS} if (system(\"grep -q tmpfile /proc/$PPID/maps\")) abort();\n{KERNEL}"
    );
    let outcomes = |bodies: &[&str]| {
        let bodies: Vec<_> = bodies.iter().map(ToString::to_string).collect();
        run_bodies(&gpu, Lang::C, &bodies)
            .unwrap()
            .iter()
            .map(|observation| observation.outcome)
            .collect::<Vec<_>>()
    };
    let (cold, warm) = (&*needs_a_started_device, &*needs_a_started_device.replace(IN_THREADS, ""));
    assert_eq!(outcomes(&[warm, cold, cold]), [Outcome::Pass, Outcome::Crash, Outcome::Crash]);
    assert_eq!(outcomes(&[cold]), [Outcome::Crash]);
}

#[test]
fn runs_are_assigned_to_gpus_round_robin() {
    let gpus = discover_toolchain(&TestWorkspace::with_config(FAKE_GPUS), "fake");
    let print_gpu_cases = [("puts(getenv(\"CUDA_VISIBLE_DEVICES\"));", Outcome::Pass)];
    let mut ids = [(); 2].map(|()| assert_outcomes(&gpus, &print_gpu_cases).remove(0).stdout);
    ids.sort();
    assert_eq!(ids, ["0\ncheck=pass\n", "1\ncheck=pass\n"]);
}

#[test]
fn gpu_lock_serializes_programs_and_does_not_block_on_a_hang() {
    let workspace = TestWorkspace::with_config(&FAKE_GPUS.replace("gpus = 2", "gpus = 1"));
    let (gpu, marker) = (discover_toolchain(&workspace, "fake"), workspace.path().join("mark"));
    let marker = marker.display();
    let run_concurrently = |bodies: [&str; 2], length| {
        std::thread::scope(|scope| {
            for body in bodies {
                let gpu = &gpu;
                scope.spawn(move || assert_outcomes(gpu, &vec![(body, Outcome::Pass); length]));
            }
        });
    };
    let exclusive_body = format!(
        "mapsmith_failed = symlink(\".\", \"{marker}\"); usleep(100000); unlink(\"{marker}\");"
    );
    run_concurrently([&exclusive_body, &exclusive_body], 30);
    let format_barrier = |own_index, peer_index| {
        format!(
            "fopen(\"{marker}{own_index}\", \"w\"); while (access(\"{marker}{peer_index}\", 0)) usleep(1000);"
        )
    };
    run_concurrently([&format_barrier(1, 2), &format_barrier(2, 1)], 1);
}

#[test]
fn gpu_failure_stops_its_toolchain() {
    let workspace = TestWorkspace::new();
    let dead = workspace.path().join("dead").display().to_string();
    let fault = "sh -c 'printf \"\\n@mapsmith begin\\n\"; kill -SEGV $$'";
    let launcher =
        workspace.write_script("on-gpu", &format!("[ -e '{dead}' ] && exec {fault}; exec \"$@\""));
    workspace.write_file(
        "mapsmith.toml",
        &format!("{FAKE_GPUS}run-launcher = '{}'", launcher.display()),
    );
    let bodies = [format!("fopen(\"{dead}\", \"w\"); abort();"), KERNEL.to_owned()];
    let error = run_bodies(&discover_toolchain(&workspace, "fake"), Lang::C, &bodies).unwrap_err();
    assert!(error.to_string().starts_with("fake has stopped working"), "{error}");
}

//! Tests of a finding's directory. Shell scripts replace the compiler here; the command-line tests
//! use real compilers.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::*;
use crate::diagnose::{DivergenceKey, DivergenceKind, Layer};
use crate::ir::{Feature, Lang, Parallel, Step};
use crate::model::{Phase, Rule};
use crate::privacy::Redactor;
use crate::store::{self, Workspace};
use crate::toolchain::Offload;
use itertools::Itertools;

fn create_result(version: &str, outcome: Outcome) -> VariantResult {
    let (flags, mode) = ("-O2".into(), "separate".into());
    VariantResult {
        toolchain: format!("llvm-{}-cpu", version.split('.').next().unwrap()),
        family: "llvm".into(),
        version: version.into(),
        banner: format!("clang version {version}"),
        device: "cpu".into(),
        variant: Variant { flags, mode, cxx: false, offload: Offload::Mandatory },
        outcome,
        status: DefectStatus::from_outcome(outcome, outcome == Outcome::WrongAnswer),
        message: if outcome.is_failure() { "check 2: got 1, want 0" } else { "" }.into(),
    }
}

pub(crate) fn create_sample_finding() -> Finding {
    let origin = create_result("22.1.8", Outcome::WrongAnswer);
    let program = Program::new("mixed", Lang::C);
    let control = |change: &str, source: &str| Control {
        change: change.into(),
        kind: None,
        source: source.into(),
        variant: origin.variant.clone(),
        outcome: Outcome::Pass,
        runs: 1,
    };
    Finding {
        id: Finding::compute_id(&origin, &program, "presence"),
        title: "a struct stays present".into(),
        source: "int with_mapper;\n".into(),
        controls: vec![control("-O0", "int with_mapper;\n"), control("no mapper", "int plain;\n")],
        program,
        origin,
        symptom: Symptom {
            signature: "presence".to_owned().into(),
            kind: FailureKind::Presence,
            check: Some(2),
            expected: "a is not present".into(),
        },
        trigger: Trigger { alternatives: vec![Feature::Mapper.into()], ..Trigger::default() },
        confirmation: Confirmation {
            reproducibility: Reproducibility::Confirmed,
            failures: 3,
            runs: 3,
            environments: Vec::new(),
        },
        cross_check: CrossCheck::SingleFamily,
        ineffective_changes: vec!["a on the heap".into()],
        ineffective_kinds: Vec::new(),
        results: Vec::new(),
        rules: Vec::new(),
        legal_in_6: true,
        divergence: None,
        stock: None,
        map_dump: None,
        trace: None,
        recipe: ReproductionCommands {
            files: vec![("device.c".into(), "int device;\n".into())],
            compiler: "clang-22".into(),
            setup: Vec::new(),
            build: "\"$COMPILER\" repro.c".into(),
            run: "sh ./program".into(),
            offload_proof: Some("on the device".into()),
            hang_seconds: 1,
        },
        occurrences: Occurrences::from_first_program(
            "mixed-c-d1-0123456789abcdef",
            Timestamp::UNIX_EPOCH,
        ),
        annotations: Annotations::default(),
    }
}

fn create_workspace() -> (tempfile::TempDir, Workspace) {
    let directory = tempfile::tempdir().unwrap();
    let workspace = Workspace::open(directory.path()).unwrap();
    (directory, workspace)
}

#[test]
fn a_saved_finding_reads_back_equal_also_with_crlf_and_a_bom() {
    let (_root, workspace) = create_workspace();
    let directory = create_sample_finding().save(&workspace).unwrap();
    for name in ["finding.json", "program.toml", "repro.c", "controls/2.c"] {
        let text = fs::read_to_string(directory.join(name)).unwrap();
        fs::write(directory.join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    assert_eq!(load_from_workspace(&workspace).unwrap(), [create_sample_finding()]);
}

#[test]
fn saving_again_keeps_marks_and_drops_old_controls() {
    let (_root, workspace) = create_workspace();
    let marks = Annotations { resolution: Some(Resolution::Invalid), ..Annotations::default() };
    create_sample_finding().save_annotations(&workspace, marks.clone()).unwrap();
    let mut later = create_sample_finding();
    later.controls.reverse();
    let directory = later.save(&workspace).unwrap();
    assert_eq!(Finding::load(&directory).unwrap(), Finding { annotations: marks, ..later });
    assert!(
        fs::read_to_string(directory.join("report.md")).unwrap().contains("- Resolution: invalid")
    );
}

#[test]
fn id_with_path_separator_is_rejected() {
    let (_root, workspace) = create_workspace();
    let directory = create_sample_finding().save(&workspace).unwrap();
    store::write_json(
        &directory.join("finding.json"),
        &Finding { id: "../x".into(), ..create_sample_finding() },
    )
    .unwrap();
    assert!(format!("{:#}", Finding::load(&directory).unwrap_err()).contains("is not an id"));
}

#[test]
fn user_and_host_names_are_redacted() {
    let mut finding = create_sample_finding();
    finding.origin.message =
        "ada@node7.lab.example (node7): /home/ada/llvm/Sema.cpp, adamant".into();
    finding.recipe.compiler = "/home/ada/my llvm/clang".into();
    finding.map_dump = Some("/home/ada/repro.c".into());
    finding.stock = Some(create_stock_result("/home/ada/cc repro.c", true));
    finding.redact_with(Redactor::new("/home/ada/", "ada", "node7.lab.example"));
    assert_eq!(finding.map_dump.as_deref(), Some("$HOME/repro.c"));
    assert_eq!(finding.stock.as_ref().unwrap().command, "$HOME/cc repro.c");
    assert_eq!(finding.origin.message, "USER@HOST (HOST): $HOME/llvm/Sema.cpp, adamant");
    assert!(finding.format_commands().starts_with("COMPILER=\"$HOME\"/'my llvm/clang'\n"));
}

#[test]
fn shipped_findings_have_no_private_values_and_keep_their_signatures_for_any_user_name() {
    for finding in load_built_in() {
        let signature = &finding.symptom.signature.to_string();
        let words = signature.split(|c: char| !c.is_alphanumeric() && c != '_');
        for user in words.filter(|word| word.chars().all(|c| c.is_ascii_lowercase())) {
            assert_eq!(
                Redactor::new("", user, "").redact_signature(signature),
                *signature,
                "{user}"
            );
        }
        let mut redacted = finding.clone();
        redacted.redact_with(Redactor::new("/root", "root", "host"));
        assert_eq!(redacted, finding);
    }
}

#[test]
fn report_escapes_titles_and_compiler_output() {
    let mut finding = create_sample_finding();
    finding.title = "<img src=x>\n# [a](b) | omp_get_mapped_ptr a[0:8]".into();
    finding.origin.message = "```\n# heading".into();
    let report = render::render_report(&finding).unwrap();
    let title = r"\<img src=x> \# [a\](b) \| omp_get_mapped_ptr a[0:8]";
    assert!(report.starts_with(&format!("# [OpenMP] clang 22: {title}\n")), "{report}");
    assert!(report.contains("````text\n```\n# heading\n````"), "{report}");
}

#[test]
fn versions_are_ordered_by_number_and_a_new_one_is_compared_with_its_predecessor() {
    let mut finding = create_sample_finding();
    for (version, outcome) in [
        ("23.1.0", Outcome::Pass),
        ("9.0.1", Outcome::Pass),
        ("18.1.8", Outcome::Crash),
        ("19.1.7", Outcome::WrongAnswer),
    ] {
        assert!(finding.record_result(create_result(version, outcome)));
        assert!(!finding.record_result(create_result(version, outcome)));
    }
    let range = "last good 9.0.1; first bad 19.1.7; last bad 22.1.8; correct in 23.1.0";
    assert_eq!(finding.format_version_range(), range);
    assert_eq!(
        finding.build_result_table().rows[0],
        ("clang 9.0.1 (llvm-9-cpu)".into(), vec![DefectStatus::Correct])
    );
    assert_eq!(
        finding.find_baseline(&create_result("21.1.0", Outcome::Pass)).unwrap().version,
        "19.1.7"
    );
    finding.record_result(create_result("22.1.9", Outcome::Pass));
    assert_eq!(finding.list_failing_toolchains(), ["llvm-19-cpu"]);
}

#[test]
fn required_passes_give_99_percent_confidence() {
    for (failures, runs, expected) in [(3, 3, 1), (5, 10, 7), (2, 100, 228), (99, 100, 2)] {
        let confirmation = Confirmation { failures, runs, ..create_sample_finding().confirmation };
        assert_eq!(confirmation.compute_required_passes(), expected, "{failures} of {runs}");
    }
}

/// Returns the exit status of `reproduce.sh` with a compiler that runs the shell code `build` and
/// outputs the shell script `program`.
fn run_script(finding: &Finding, build: &str, program: &str) -> i32 {
    let (_root, workspace) = create_workspace();
    let script = finding.save(&workspace).unwrap().join("reproduce.sh");
    let compiler = format!("#!/bin/sh\n{build}\ncat >program <<'END'\n{program}\nEND\n");
    store::write_script(&workspace.root().join("my cc"), compiler).unwrap();
    let mut command = Command::new("bash");
    let output = command.arg(script).arg("./my cc").current_dir(workspace.root()).output().unwrap();
    assert!(!workspace.root().join("program").exists());
    output.status.code().unwrap()
}

const PASS: &str = "echo on the device; echo check=pass";
const FAIL: &str = "echo 'check 2: got 1, want 0'; echo check=fail; exit 1";

#[test]
fn script_distinguishes_this_failure_from_others() {
    let mut finding = create_sample_finding();
    finding.title = "a title\nexit 7".into();
    assert_eq!(run_script(&finding, "", PASS), 0);
    assert_eq!(run_script(&finding, "", FAIL), 1);
    assert_eq!(run_script(&finding, "", &FAIL.replace("check 2", "check 21")), 125);
    assert_eq!(run_script(&finding, "", "kill -SEGV $$"), 125);
    assert_eq!(run_script(&finding, "", "echo check=pass"), 125);
    assert_eq!(run_script(&finding, "exit 1", FAIL), 125);
    finding.origin.outcome = Outcome::Crash;
    finding.symptom.signature = "killed by SIGSEGV".to_owned().into();
    assert_eq!(run_script(&finding, "", "kill -SEGV $$"), 1);
    assert_eq!(run_script(&finding, "", "kill -ABRT $$"), 125);
    finding.origin.outcome = Outcome::CompilerCrash;
    finding.symptom.signature = "internal compiler error: in f(x), at #".to_owned().into();
    let crash = "echo 'a.c:3: internal compiler error: in f(x), at omp.cc:12'; exit 4";
    assert_eq!(run_script(&finding, crash, PASS), 1);
    assert_eq!(run_script(&finding, &crash.replace("f(x)", "g(x)"), PASS), 125);
    assert_eq!(run_script(&finding, "", PASS), 0);
    finding.origin.outcome = Outcome::Hang;
    assert_eq!(run_script(&finding, "", "sleep 30"), 1);
    assert_eq!(run_script(&finding, "", FAIL), 125);
    finding.recipe.setup.push("module load missing".into());
    assert_eq!(run_script(&finding, "", PASS), 125);
}

#[test]
fn the_script_repeats_an_intermittent_failure() {
    let mut finding = create_sample_finding();
    let fails_in_run =
        |run| format!("echo >>runs; [ $(wc -l <runs) = {run} ] && {{ {FAIL}; }}; {PASS}");
    assert_eq!(run_script(&finding, "", &fails_in_run(7)), 0);
    (finding.confirmation.failures, finding.confirmation.runs) = (5, 10);
    assert_eq!(run_script(&finding, "", &fails_in_run(7)), 1);
    assert_eq!(run_script(&finding, "", &fails_in_run(8)), 0);

    let crash = "echo on the device; kill -SEGV $$";
    assert_eq!(run_script(&finding, "", crash), 125);
    let branches = vec![Vec::new(); 2];
    finding.program.steps.push(Step::Parallel(Parallel {
        thread_count: 2,
        uses_tasks: false,
        branches,
    }));
    assert_eq!(run_script(&finding, "", crash), 1, "a race has several symptoms");
    assert_eq!(run_script(&finding, "", "exit 1"), 125, "it never reached the device");
}

#[test]
fn every_shipped_finding_is_built_in_and_readable() {
    let project = Workspace::open(Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap();
    let directories = store::list_directory(&project.get_findings_directory()).unwrap();
    let directories = directories.iter().filter(|directory| directory.is_dir());
    assert_eq!(
        load_built_in(),
        directories.map(|directory| Finding::load(directory).unwrap()).collect_vec()
    );
}

fn create_stock_result(command: &str, reproduces: bool) -> StockResult {
    StockResult { command: command.into(), reproduces, output: "stock output".into() }
}

#[test]
fn report_starts_with_the_divergence_and_marks_it_in_the_trace() {
    let mut finding = create_sample_finding();
    finding.divergence = Some(Divergence {
        key: DivergenceKey {
            kind: DivergenceKind::MissingCopyToDevice,
            phase: Phase::Entry,
            layer: Layer::Runtime,
            properties: Default::default(),
        },
        construct: "#pragma omp target map(always, to: a)".into(),
        line: 19,
        clause: None,
        item: "a.x".into(),
        expected: "a.x is copied to the device".into(),
        actual: "no copy".into(),
        rule: Rule::AlwaysModifier,
        layer_reason: "the map list has the always bit".into(),
        fault: None,
        step_index: 0,
    });
    let format_construct =
        |line| format!("Entering OpenMP kernel at repro.c:{line}:5\nentry {line}\n");
    finding.trace = Some([16, 19, 190].map(format_construct).concat());
    finding.stock = Some(create_stock_result("cc repro.c && ./a.out", true));
    let report = render::render_report(&finding).unwrap();
    let (overview, details) = report.split_once("## Details").unwrap();
    let diagnosis = "```text
repro.c:19  #pragma omp target map(always, to: a)
  expected: a.x is copied to the device (OpenMP 5.2 §5.8.3)
  actual:   no copy
  layer:    runtime (the map list has the always bit)
```";
    for part in [diagnosis, "```sh\ncc repro.c && ./a.out\n```", "stock output", "+int plain;"] {
        assert!(overview.contains(part), "{part} is not in\n{overview}");
    }
    assert!(overview.lines().count() <= 40, "{overview}");
    let marked = details.lines().filter(|line| line.starts_with("> ")).collect_vec();
    assert_eq!(marked, ["> Entering OpenMP kernel at repro.c:19:5", "> entry 19"]);

    finding.stock = Some(create_stock_result("cc repro.c && ./a.out", false));
    let report = render::render_report(&finding).unwrap();
    assert!(
        report.contains("support files are necessary") && !report.contains("a.out"),
        "{report}"
    );
}

#[test]
fn findings_share_support_sources_and_an_export_has_its_own() {
    let (_root, workspace) = create_workspace();
    create_sample_finding().save(&workspace).unwrap();
    let directory =
        Finding { id: "other".into(), ..create_sample_finding() }.save(&workspace).unwrap();
    let shared = workspace.get_findings_directory().join(".support");
    assert_eq!(fs::read_dir(&shared).unwrap().count(), 1);
    assert_eq!(run_script(&create_sample_finding(), "test -f device.c || exit 1", PASS), 0);

    let exported = create_sample_finding().export_to(&workspace.root().join("out")).unwrap();
    fs::remove_dir_all(shared).unwrap();
    assert_eq!(Finding::load(&exported).unwrap(), create_sample_finding());
    let output = Command::new(directory.join("reproduce.sh")).output().unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&output.stderr).contains("support sources are missing"));
}

#[test]
fn script_does_not_pass_on_host_fallback() {
    let mut finding = create_sample_finding();
    (finding.recipe.offload_proof, finding.origin.variant.offload) = (None, Offload::Optional);
    let if_mandatory =
        |command| format!("[ \"$OMP_TARGET_OFFLOAD\" = mandatory ] && {{ {command}; exit 1; }}");
    let no_device = if_mandatory("echo only the host device is available");
    assert_eq!(run_script(&finding, "", PASS), 0);
    assert_eq!(run_script(&finding, "", FAIL), 1);
    assert_eq!(run_script(&finding, "", &format!("{no_device}; {FAIL}")), 125);
    assert_eq!(run_script(&finding, "", &format!("{}; {PASS}", if_mandatory("true"))), 125);
}

/// Copies the shipped findings, whichever version wrote them, and saves each one.
#[test]
fn saving_an_unedited_shipped_finding_finds_no_user_edits() {
    let (_root, workspace) = create_workspace();
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("findings");
    assert!(
        Command::new("cp").arg("-r").arg(shipped).arg(workspace.root()).status().unwrap().success()
    );
    for finding in load_from_workspace(&workspace).unwrap() {
        let directory = finding.save(&workspace).unwrap();
        let report = fs::read_to_string(directory.join("report.md")).unwrap();
        assert_eq!(store::verify_checksum(&report), Some(true), "{report}");
        for name in ["reproduce.sh.orig", "support.tar.gz"] {
            assert!(!directory.join(name).exists(), "{} has {name}", finding.id);
        }
        assert_eq!(Finding::load(&directory).unwrap(), finding);
    }
}

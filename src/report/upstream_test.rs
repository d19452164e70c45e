//! A finding as a regression test for LLVM's `offload/test` or GCC's `libgomp/testsuite`.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use itertools::Itertools;

use crate::finding::{Annotations, FailureKind, Finding};
use crate::ir::Lang;
use crate::toolchain::Offload;
use crate::util::text::{to_single_line, to_slug};
use crate::{privacy, store};

const SUPPORT_CAVEAT: &str = "on a CPU, this test fails only with mapsmith's support files; \
    `mapsmith findings export` without --format writes them";

/// The test suite that a test is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TestFormat {
    /// LLVM's offload/test, run by lit and FileCheck
    Lit,
    /// GCC's libgomp/testsuite, run by DejaGnu
    Dejagnu,
}

/// A test that fails until the defect is fixed.
#[derive(Debug)]
pub struct UpstreamTest {
    /// The name of its file.
    pub name: String,
    /// The directory of the compiler's source tree where it belongs.
    pub directory: &'static str,
    /// Its text.
    pub text: String,
    /// The reasons why it may pass upstream in spite of the defect.
    pub caveats: Vec<&'static str>,
}

/// Returns the reproducer of `finding` with the header that `format` requires.
fn build_upstream_test(finding: &Finding, format: TestFormat) -> UpstreamTest {
    let lang = finding.program.lang;
    let is_cxx = finding.origin.variant.cxx && lang == Lang::C;
    let (directory, cxx_extension, directives) = match (format, lang) {
        (TestFormat::Lit, Lang::C) => {
            ("offload/test/mapping", "cpp", list_lit_directives(finding, is_cxx))
        }
        (TestFormat::Lit, Lang::Fortran) => {
            ("offload/test/offloading/fortran", "", list_lit_directives(finding, is_cxx))
        }
        (TestFormat::Dejagnu, Lang::C) if is_cxx => {
            ("libgomp/testsuite/libgomp.c++", "C", list_dejagnu_directives(finding))
        }
        (TestFormat::Dejagnu, Lang::C) => {
            ("libgomp/testsuite/libgomp.c-c++-common", "", list_dejagnu_directives(finding))
        }
        (TestFormat::Dejagnu, Lang::Fortran) => {
            ("libgomp/testsuite/libgomp.fortran", "", list_dejagnu_directives(finding))
        }
    };
    let remarks = [&finding.title].into_iter().chain(&finding.annotations.reported);
    let remarks = remarks.map(|remark| escape_test_directives(remark));
    let remarks = remarks.chain(needs_support_files(finding).then(|| SUPPORT_CAVEAT.to_owned()));
    let comment = |line| format_comment(line, lang, format);
    let header = directives.into_iter().chain(remarks).map(comment).join("\n");
    let stem =
        to_slug(&finding.title).split('-').take(7).chain(finding.id.rsplit('-').take(1)).join("-");
    UpstreamTest {
        name: format!("{stem}.{}", if is_cxx { cxx_extension } else { lang.get_file_extension() }),
        directory,
        text: format!("{header}\n\n{}", finding.source),
        caveats: list_caveats(finding, format),
    }
}

fn format_comment(line: String, lang: Lang, format: TestFormat) -> String {
    match (lang, format) {
        (Lang::Fortran, _) => format!("! {line}"),
        (Lang::C, TestFormat::Lit) => format!("// {line}"),
        (Lang::C, TestFormat::Dejagnu) => format!("/* {line} */"),
    }
}

/// Writes the test for `finding` into `directory`, unless a user's file has its name.
pub fn write_upstream_test(
    directory: &Path,
    finding: &Finding,
    format: TestFormat,
) -> Result<UpstreamTest> {
    let test = build_upstream_test(finding, format);
    let path = directory.join(&test.name);
    // A test of mapsmith 0.1.0 has no checksum, and may predate the upstream link.
    let unmarked = build_upstream_test(
        &Finding { annotations: Annotations::default(), ..finding.clone() },
        format,
    );
    store::check_replaceable(&path, |text| {
        store::verify_checksum(text).unwrap_or(text == test.text || text == unmarked.text)
    })?;
    let comment = |line| format_comment(line, finding.program.lang, format);
    store::write_file(&path, store::append_checksum(&test.text, comment))?;
    Ok(test)
}

/// Returns `text` without anything that ends a comment or that lit, FileCheck or DejaGnu acts on.
fn escape_test_directives(text: &str) -> String {
    let words = to_single_line(text)
        .replace("/*", "/ *")
        .replace("*/", "* /")
        .replace(['{', '}', '\\'], "");
    let directive = regex::Regex::new(r"([A-Z][-\w]*)([:.])").expect("the pattern is valid");
    directive.replace_all(&words, "$1 $2").into_owned()
}

/// Returns those of the origin's flags that are plain words with no private value.
fn format_flags(finding: &Finding) -> String {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_=+,.".contains(character);
    let words = finding.origin.variant.flags.split_whitespace();
    words.filter(|word| word.chars().all(is_plain) && !privacy::is_masked_flag(word)).join(" ")
}

/// Whether the reproducer was found on the CPU device, and passes with the stock runtime.
fn needs_support_files(finding: &Finding) -> bool {
    !finding.recipe.files.is_empty()
        && finding.stock.as_ref().is_some_and(|stock| !stock.reproduces)
}

/// Whether the test cannot fail on LLVM's stock CPU target, which lets a kernel access host memory
/// and cannot link flang's kernels.
fn needs_gpu(finding: &Finding) -> bool {
    let links_on_cpu = match finding.program.lang {
        Lang::C => true,
        Lang::Fortran => false,
    };
    let accesses_host_memory = finding.symptom.signature.is_host_access();
    finding.origin.device != "cpu"
        || !links_on_cpu
        || finding.stock.as_ref().map_or(accesses_host_memory, |stock| !stock.reproduces)
}

fn list_lit_directives(finding: &Finding, is_cxx: bool) -> Vec<String> {
    let (compile, compiler_feature) = match finding.program.lang {
        Lang::C if is_cxx => ("compilexx", None),
        Lang::C => ("compile", None),
        Lang::Fortran => ("compile-fortran", Some("flang")),
    };
    let required_features = [compiler_feature, needs_gpu(finding).then_some("gpu")];
    let required_features = required_features.into_iter().flatten().join(", ");
    let is_mandatory = finding.origin.variant.offload == Offload::Mandatory;
    let environment = if is_mandatory { "env OMP_TARGET_OFFLOAD=mandatory " } else { "" };
    let lines = [
        (!required_features.is_empty()).then(|| format!("REQUIRES: {required_features}")),
        Some(format!(
            "RUN: %libomptarget-{compile}-generic -fopenmp-version=52 {}",
            format_flags(finding)
        )),
        Some(format!("RUN: {environment}%libomptarget-run-generic | %fcheck-generic")),
        Some("CHECK: check=pass".into()),
    ];
    lines.into_iter().flatten().collect()
}

fn list_dejagnu_directives(finding: &Finding) -> Vec<String> {
    let Finding { origin, symptom, .. } = finding;
    // With shared memory, such a test passes regardless of the defect.
    let selector = if matches!(symptom.kind, FailureKind::Presence | FailureKind::Reach) {
        " { target offload_device_nonshared_as }"
    } else {
        ""
    };
    // Without an offload device, `mandatory` would stop a test that should pass on the host.
    let needs_mandatory_offload = origin.message.contains("OMP_TARGET_OFFLOAD");
    let selector = if needs_mandatory_offload { " { target offload_device }" } else { selector };
    let lines = [
        Some(format!("{{ dg-do run{selector} }}")),
        Some(format!("{{ dg-additional-options \"{}\" }}", format_flags(finding))),
        needs_mandatory_offload
            .then(|| "{ dg-set-target-env-var OMP_TARGET_OFFLOAD \"mandatory\" }".into()),
    ];
    lines.into_iter().flatten().collect()
}

fn list_caveats(finding: &Finding, format: TestFormat) -> Vec<&'static str> {
    let fails_with_stock = finding.stock.as_ref().is_some_and(|stock| stock.reproduces);
    let needs_device = needs_gpu(finding) || format == TestFormat::Dejagnu && !fails_with_stock;
    let caveats = [
        needs_support_files(finding).then_some(SUPPORT_CAVEAT),
        (needs_device && !finding.fails_to_build())
            .then_some("the test can fail only where the suite offloads to a GPU"),
        (finding.confirmation.compute_required_passes() > 1)
            .then_some("the failure is intermittent, so the test can pass by chance"),
    ];
    caveats.into_iter().flatten().collect()
}

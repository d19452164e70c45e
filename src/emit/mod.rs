//! Source code for a program, as a standalone file or as a fragment of a batch.
//!
//! `lower` converts the steps to a `TranslationUnit` of procedure bodies, using the language's
//! `Syntax`. The `c` and `fortran` modules add the declarations and the file structure.
//!
//! Both forms have the same directives and kernels. In a batch, the driver prints the result, and
//! the host's loops are bytecode for a precompiled interpreter, because compiling those loops would
//! take longer than compiling everything else.

mod c;
mod fortran;
mod lower;
mod syntax;
mod unit;
mod writer;

use std::sync::LazyLock;

use regex::Regex;

use self::lower::{BatchLowering, Instrumentation, STEP_LABEL, lower_program};
use self::syntax::Syntax;
use self::unit::TranslationUnit;
use crate::ir::{Lang, Program};
use crate::model::{Analysis, ExpectedTrace};

/// The C source of the bytecode interpreter, which is linked into every batch. It also defines
/// `int mapsmith_failed`.
pub const BATCH_INTERPRETER: &str = include_str!("batch_interpreter.c");

/// Everything that the emitter needs to know about one source language.
trait Backend: Syntax + BatchLowering {
    /// Returns the declarations that precede the fragments in a batch source file.
    fn get_batch_prelude(&self) -> &'static str;

    /// Formats `unit` as a batch fragment that defines the procedure `entry_name` or, if
    /// `entry_name` is `None`, as a standalone program.
    fn format_file(&self, unit: &TranslationUnit, entry_name: Option<&str>) -> String;
}

/// Returns the source code generator for `lang`.
fn get_backend(lang: Lang) -> &'static dyn Backend {
    match lang {
        Lang::C => &syntax::C,
        Lang::Fortran => &syntax::Fortran,
    }
}

/// The source of one program in a batch.
#[derive(Clone, Debug)]
pub struct BatchFragment {
    /// The name of the procedure that runs the program. It has C linkage and no parameters.
    pub entry_name: String,
    /// The source text. Its file-scope names do not collide with those of any other program.
    pub source: String,
}

/// One failed check, as printed by an emitted program.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Mismatch {
    /// The id of the check, which is its index in the analysis plus one.
    #[serde(rename = "check")]
    pub check_id: usize,
    /// The value of the first element that is wrong.
    #[serde(rename = "got")]
    pub actual: f64,
    /// The expected value of that element.
    #[serde(rename = "want")]
    pub expected: f64,
}

/// Returns `program` as a self-contained source file that checks the values in `analysis`, and
/// prints `check=pass` or `check=fail`.
pub fn emit_standalone(program: &Program, analysis: &Analysis) -> String {
    let backend = get_backend(program.lang);
    backend
        .format_file(&lower_program(program, analysis, backend, None, Instrumentation::None), None)
}

/// Returns `program` as a procedure that checks the values in `analysis`. It compiles only after
/// [`get_batch_prelude`], and must be linked with [`BATCH_INTERPRETER`].
pub fn emit_batch_fragment(program: &Program, analysis: &Analysis) -> BatchFragment {
    build_fragment(program, analysis, Instrumentation::None)
}

/// Like [`emit_batch_fragment`], with calls that log the state at the probes and boundaries of
/// `trace`. The directives and declarations are unchanged.
pub fn emit_traced_fragment(
    program: &Program,
    analysis: &Analysis,
    trace: &ExpectedTrace,
) -> BatchFragment {
    build_fragment(program, analysis, Instrumentation::Trace(trace))
}

/// A directive in a standalone source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocatedDirective {
    /// The one-based number of its first line.
    pub line_number: usize,
    /// Its text, with continuation lines joined.
    pub text: String,
}

impl LocatedDirective {
    /// Returns the text of the map or motion clause with the index `clause_index` in the IR.
    pub fn get_clause(&self, clause_index: usize) -> Option<&str> {
        static CLAUSE_START: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r" (map|to|from)\(").expect("the pattern is valid"));
        let clause =
            &self.text[CLAUSE_START.find_iter(&self.text).nth(clause_index)?.start() + 1..];
        let mut depth = 0;
        let end = clause.find(|character| {
            depth += i32::from(character == '(') - i32::from(character == ')');
            character == ')' && depth == 0
        })?;
        Some(&clause[..=end])
    }
}

/// Finds the directive of the device construct with the preorder index `step_index` in the
/// standalone source of `program`.
pub fn locate_directive(
    program: &Program,
    analysis: &Analysis,
    step_index: usize,
) -> Option<LocatedDirective> {
    static CONTINUATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r" *[\\&]\n *(!\$omp&?)? *").expect("the pattern is valid"));
    let backend = get_backend(program.lang);
    let unit = lower_program(program, analysis, backend, None, Instrumentation::StepLabels);
    let source = backend.format_file(&unit, None);
    let (before, after) = source.split_once(&format!("{STEP_LABEL}{step_index}\n"))?;
    // A kernel that takes device addresses is preceded by the `target data` that provides them.
    let skipped_line_count = after.lines().take_while(|line| line.contains("use_device_")).count();
    let preceding_lines =
        before.lines().map(str::trim).filter(|line| !line.starts_with(STEP_LABEL));
    // The label's indentation ends `before`, and counts as the directive's own line.
    let line_number = preceding_lines.count() + skipped_line_count;
    let text =
        CONTINUATION.replace_all(after, " ").lines().nth(skipped_line_count)?.trim().to_owned();
    Some(LocatedDirective { line_number, text })
}

/// Emits `program` with `instrumentation` as a batch fragment whose entry is `case_<hash>`.
fn build_fragment(
    program: &Program,
    analysis: &Analysis,
    instrumentation: Instrumentation,
) -> BatchFragment {
    let backend = get_backend(program.lang);
    let entry_name = format!("case_{}", program.compute_hash());
    let unit = lower_program(program, analysis, backend, Some(backend), instrumentation);
    BatchFragment { source: backend.format_file(&unit, Some(&entry_name)), entry_name }
}

/// Returns the declarations that precede the fragments in a batch source file in `lang`.
pub fn get_batch_prelude(lang: Lang) -> &'static str {
    get_backend(lang).get_batch_prelude()
}

/// Parses the `check N: got X, want Y` lines in the `stdout` of an emitted program.
pub fn parse_mismatches(stdout: &str) -> Vec<Mismatch> {
    static MISMATCH_LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^check (\d+): got (-?\d+), want (-?\d+)").expect("the pattern is valid")
    });
    let parse_fields = |[check_id, actual, expected]: [&str; 3]| {
        Some(Mismatch {
            check_id: check_id.parse().ok()?,
            actual: actual.parse().ok()?,
            expected: expected.parse().ok()?,
        })
    };
    let matches = MISMATCH_LINE.captures_iter(stdout);
    matches.filter_map(|captures| parse_fields(captures.extract().1)).collect()
}

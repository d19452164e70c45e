//! Parses a compiler's or a program's output into an outcome, a message and a signature.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::omp_routines::is_omp_routine;
use super::{Error, Observation, Outcome, ProcessSignature, Result};
use crate::sys::process::{ProcessOutput, Termination};

/// Replaces an address, a number or a name in a signature.
const PLACEHOLDER: &str = "#";
const CRASH_IN: &str = "crash in ";
const KILLED_BY: &str = "killed by ";
const EXIT_STATUS: &str = "exit status ";
const PASSED_LIMIT: &str = "passed the limit on ";
const MAX_MESSAGE_LINES: usize = 6;
const MAX_LINE_CHARS: usize = 300;
const MAX_STDOUT_BYTES: usize = 64 << 10;

/// What the CPU device prints at its first kernel.
pub const OFFLOADED_MESSAGE: &str = "mapsmith device: offloaded";
/// What GCC's CPU device prints for a program that it cannot run faithfully.
pub const HOST_VARIABLES_MESSAGE: &str =
    "mapsmith device: declare target variables stay on the host";

macro_rules! pattern {
    ($name:ident, $($part:literal),+) => {
        static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&[$($part),+].join("|")).expect("the pattern is valid"));
    };
}

pattern!(
    ENVIRONMENT_ERROR,
    "No space left on device|Disk quota exceeded|Resource temporarily unavailable",
    "error while loading shared libraries|^mapsmith driver: ",
    "CUDA-capable device.* busy or unavailable|cuCtxCreate\\w* error: out of memory"
);
pattern!(
    UNIMPLEMENTED,
    "(?i)not (yet )?(implemented|supported)|unimplemented|sorry[,:]",
    // How gfortran before 15 says that it lacks deep mapping.
    "with allocatable components is not permitted",
    "Unsupported OpenMP (construct|clause|directive)"
);
// A C++ name with its parameters is captured with the opening parenthesis.
pattern!(
    UNDEFINED_SYMBOL,
    "(?:[Uu]ndefined (?:reference to|(?:hidden )?symbol:?)|unresolved symbol) [`']?(\\w+\\(?)"
);
// Entry points that compilers call, and that a device's runtime may not have.
pattern!(RUNTIME_ENTRY_POINT, "^(__kmpc_|_Fortran|flang_rt_)");
// flang's TODO macro prints this, and then stops the compiler on purpose in one of these ways.
pattern!(FLANG_TODO, "^(error|LLVM ERROR): (.*: )?not yet implemented: ");
pattern!(FLANG_TODO_ABORT, "^LLVM ERROR: (aborting$|(.*: )?not yet implemented: )");
pattern!(FLANG_TODO_PASS_FAILURE, "^error: Lowering to LLVM IR failed");
pattern!(
    MISSING_COMPONENT,
    "No such file or directory|file not found|cannot (find|open) |unable to find library",
    "error resolving |could not find accel",
    "(?i:(unrecognized|unknown|unsupported|invalid) (command.line )?(option|argument|switch))"
);
pattern!(
    COMPILER_ERROR,
    "(?:[Uu]ndefined reference to|undefined (?:hidden )?symbol|unresolved symbol).*",
    "sorry, unimplemented: .*|^error resolving .*",
    "(?:\\b[Ee]rror(?: #\\d+)?|NV[A-Z+]+-[SF]-\\d+)(?: *:| ?-) ?(.*)",
    "^\\S*-\\d+ \\S+: ERROR .*Line = \\d+(?:, Column = \\d+)? *(.*)"
);
pattern!(
    COMPILER_CRASH,
    "Assertion .* failed|UNREACHABLE executed.*|fatal internal error: .*",
    "internal compiler error: .*|Internal compiler error[.:].*|INTERNAL COMPILER ERROR.*",
    "^\\S*-\\d+ \\S+: INTERNAL\\b[^\\t]*\\t(.*)|terminated due to receipt of signal.*",
    "Error message +::.*|LLVM ERROR: .*|error in backend: .*|TERMINATED by signal \\d+",
    "(?:verification of lowering to FIR|Lowering to LLVM IR) failed"
);
pattern!(
    COMPILER_SIGNAL,
    "PLEASE submit a bug report|^Stack dump|failed due to signal|unable to execute command: \\w"
);
// A named frame of LLVM's stack dump, and one of GCC's.
pattern!(
    FRAME,
    "^ *#?\\d+ +(?:\\S+ +)?0x[0-9a-f]+ (?<llvm>[A-Za-z_][^(<]*)",
    "^0x[0-9a-f]+ (?<gcc>[A-Za-z_][^(<]*)"
);
pattern!(
    REPORTING_FRAME,
    "llvm::sys::|SignalHandler|CrashRecovery|^(gsignal|raise|abort|pthread_kill|__\\w+)",
    "internal_error|crash_signal|diagnostic|fancy_abort"
);
pattern!(
    RUNTIME_ERROR,
    "^mapsmith device: ((?:the|a|something|not) .*)",
    "[Mm]emory access fault by GPU.*|Fatal error: expression 'HX_.*|HSA_STATUS_ERROR.*",
    "libgomp: \\S.*|\"?(?:PluginInterface|CUDA|AMDGPU)\"? error: .*",
    "^(?:[Ll]ib)?omptarget (?:message|error|fatal error \\d+): .*",
    "^OMP: Error .*|Assertion .*fail.*",
    "Accelerator Fatal Error.*|call to cu\\w+ returned error.*|^FATAL ERROR.*|CRAY_ACC_ERROR.*",
    "AddressSanitizer: [\\w-]+|runtime error(?:\\(.*\\))?: .*",
    "^(?:free|malloc|realloc|munmap_chunk)\\(\\): .*|^double free .*|^corrupted .*",
    "\\*\\*\\* stack smashing detected|symbol lookup error.*"
);
pattern!(
    BOILERPLATE,
    "Consult https://|Source location information not present|Run with$|Use LIBOMPTARGET_INFO",
    "ld returned \\d+ exit status|linker command failed|Semantic errors in|Could not (parse|scan)",
    // A line of the source, quoted below a diagnostic.
    "^ *\\d+ \\| "
);
pattern!(NO_DEVICE, "MANDATORY, but only the host device is available|No images found compatible");
pattern!(FATAL, "libgomp: cu\\w+ error|[Mm]emory access fault by GPU|is set to MANDATORY");
// The CPU device and flang's runtime abort on purpose with these.
pattern!(
    UNIMPLEMENTED_AT_RUN_TIME,
    "^mapsmith device: not implemented: |Fortran runtime error.*: not (yet )?implemented"
);
pattern!(
    VARIABLE_TEXT,
    "loc\\(\\S*\\)|\\B['`][^']*'|‘[^’]*’|\"[^\"]*\"|\\(nil\\)",
    "[\\w.+-]*(?:/[\\w.+-]+)+(?::\\d+)*|[\\w-]+\\.(?:c|cpp|f90)\\b(?::\\d+)*|[-#]?\\b\\w*\\d\\w*"
);
// Cray Fortran prints the location on one line and the error on the next.
pattern!(CONTINUED_ERROR, "(: ERROR .*Line = .*|-\\d+ \\S+: INTERNAL\\b.*)\n +");
pattern!(SCRATCH_PATH, "(?:/[^/\\s\"'`]+)*/mapsmith-\\w+/(?:build-\\w+/)?(?:\\./)?");

/// Whether a line of a compiler's output reports an error, as opposed to a warning or a note.
pub fn is_error_line(line: &str) -> bool {
    let is_error = COMPILER_ERROR.is_match(line) || COMPILER_CRASH.is_match(line);
    is_error && !BOILERPLATE.is_match(line)
}

/// Whether `stderr` has a fatal runtime error. Other threads can then keep the process alive.
pub fn has_fatal_error(stderr: &str) -> bool {
    FATAL.is_match(stderr)
}

/// Classifies a failed build. Returns `None` if the build succeeded.
pub fn classify_build(process_output: &ProcessOutput) -> Result<Option<Observation>> {
    if process_output.termination == Termination::Exit(0) {
        return Ok(None);
    }
    let output = format!("{}\n{}", process_output.stderr, process_output.stdout);
    let output = CONTINUED_ERROR.replace_all(&output, "$1\t");
    check_environment_errors(&output)?;
    let errors = output.lines().filter(|line| is_error_line(line)).collect_vec();
    let frames = parse_stack_frames(&output);
    let extract_error_signature = |line: &&str| extract_signature(&COMPILER_ERROR, line);
    let (outcome, signature) = if has_crashed(process_output.termination, &output, &errors) {
        // "Segmentation fault" alone would put every crash of a compiler into one bucket.
        let crash_message = errors.iter().find_map(|line| COMPILER_CRASH.find(line));
        let is_unspecific = crash_message
            .is_none_or(|crash_message| crash_message.as_str().ends_with("Segmentation fault"));
        let frame_signature = frames
            .first()
            .filter(|_| is_unspecific)
            .map(|frame| ProcessSignature::Message(format!("{CRASH_IN}{frame}")));
        let cause =
            errors.iter().find(|line| COMPILER_CRASH.is_match(line) || !is_unimplemented(line));
        let exceeded_limit =
            !matches!(process_output.termination, Termination::Exit(_) | Termination::Signal(_));
        (
            Outcome::CompilerCrash,
            frame_signature.or(cause.map(extract_error_signature)).filter(|_| !exceeded_limit),
        )
    } else if matches!(process_output.termination, Termination::Exit(126 | 127)) {
        return Err(Error::Environment(format!("cannot run the compiler: {}", output.trim())));
    } else if let Some(line) = errors.iter().find(|line| is_unknown_omp_symbol(line)) {
        (Outcome::Rejected, Some(extract_error_signature(line)))
    } else if let Some(line) = errors.iter().find(|line| is_unimplemented(line)) {
        (Outcome::Unsupported, Some(extract_error_signature(line)))
    } else {
        (Outcome::Rejected, errors.first().map(extract_error_signature))
    };
    let mut lines = errors.iter().map(ToString::to_string).unique().take(3).collect_vec();
    if outcome == Outcome::CompilerCrash {
        lines.extend(frames.iter().take(3).map(|frame| format!("in {frame}")));
    }
    if signature.is_none() {
        lines.extend(
            get_last_lines(&output)
                .chain([describe_termination(process_output.termination).to_string()]),
        );
    }
    let signature = signature.or_else(|| Some(describe_termination(process_output.termination)));
    let (message, stdout) = (format_message(lines), String::new());
    Ok(Some(Observation {
        outcome,
        message,
        signature,
        stdout,
        seconds: 0.0,
        trace: String::new(),
    }))
}

/// Whether the compiler crashed or exceeded a limit. `errors` are the error lines of `output`.
fn has_crashed(termination: Termination, output: &str, errors: &[&str]) -> bool {
    let has_todo = errors.iter().any(|line| FLANG_TODO.is_match(line));
    let is_todo_abort = |line: &&str| has_todo && FLANG_TODO_ABORT.is_match(line);
    let follows_todo =
        |line: &&str| is_todo_abort(line) || has_todo && FLANG_TODO_PASS_FAILURE.is_match(line);
    let has_signal = matches!(termination, Termination::Signal(_))
        || output.lines().any(|line| COMPILER_SIGNAL.is_match(line));
    !matches!(termination, Termination::Exit(_) | Termination::Signal(_))
        || errors.iter().any(|line| COMPILER_CRASH.is_match(line) && !follows_todo(line))
        || has_signal && !errors.iter().any(is_todo_abort)
}

/// Returns the symbol that `line` reports as undefined, if it is such an error message.
fn find_undefined_symbol(line: &str) -> Option<&str> {
    Some(UNDEFINED_SYMBOL.captures(line)?.get(1)?.as_str())
}

/// Whether an error line says that the compiler or its runtime lacks something.
fn is_unimplemented(line: &str) -> bool {
    match find_undefined_symbol(line) {
        Some(symbol) => RUNTIME_ENTRY_POINT.is_match(symbol) || is_omp_routine(symbol),
        None => UNIMPLEMENTED.is_match(line),
    }
}

/// Whether an error line names an undefined `omp_*` symbol that no OpenMP version has.
fn is_unknown_omp_symbol(line: &str) -> bool {
    find_undefined_symbol(line)
        .is_some_and(|line| line.starts_with("omp_") && !is_omp_routine(line))
}

/// Whether `output` says that a file is not installed, or that the compiler has no such option.
pub fn names_missing_component(output: &str) -> bool {
    MISSING_COMPONENT.is_match(output)
}

/// Like [`classify_run_output`], for a program whose last line is `check=pass` or `check=fail`.
pub fn classify_checked_run(process_output: &ProcessOutput) -> Result<Observation> {
    let observation = classify_run_output(process_output)?;
    if observation.outcome != Outcome::Pass || process_output.stdout.contains("check=pass") {
        return Ok(observation);
    }
    let signature = ProcessSignature::MissingVerdict;
    let message =
        format_message(get_last_lines(&process_output.stderr).chain([signature.to_string()]));
    Ok(Observation { outcome: Outcome::Crash, message, signature: Some(signature), ..observation })
}

/// Classifies a run from its termination and output. Does not check that it offloaded.
pub fn classify_run_output(process_output: &ProcessOutput) -> Result<Observation> {
    let ProcessOutput { termination, stdout, stderr, seconds } = process_output;
    let observation = |outcome, signature, message| {
        let characters = stdout.char_indices().take_while(|(offset, _)| *offset < MAX_STDOUT_BYTES);
        let stdout = characters.map(|(_, character)| character).collect();
        Ok(Observation {
            outcome,
            message,
            signature,
            stdout,
            seconds: *seconds,
            trace: String::new(),
        })
    };
    if matches!(termination, Termination::Exit(0 | 1)) && stdout.contains("check=fail") {
        let lines = stdout.lines().map(String::from);
        return observation(Outcome::WrongAnswer, None, format_message(lines));
    }
    if *termination == Termination::Exit(0) {
        return observation(Outcome::Pass, None, String::new());
    }
    let stderr = &deinterleave_stderr(stderr);
    check_environment_errors(stderr)?;
    let is_runtime_error =
        |line: &&str| RUNTIME_ERROR.is_match(line) && !BOILERPLATE.is_match(line);
    let error_lines = stderr.lines().chain(stdout.lines()).filter(is_runtime_error).collect_vec();
    let terminated_itself = matches!(termination, Termination::Exit(_) | Termination::Signal(_))
        || has_fatal_error(stderr);
    let Some(first) = error_lines.first().filter(|_| terminated_itself) else {
        let is_timeout = matches!(termination, Termination::IdleTimeout | Termination::BusyTimeout);
        let outcome = if is_timeout { Outcome::Hang } else { Outcome::Crash };
        let lines = get_last_lines(stderr).chain([describe_termination(*termination).to_string()]);
        return observation(
            outcome,
            Some(describe_termination(*termination)),
            format_message(lines),
        );
    };
    let outcome = if error_lines.iter().any(|line| NO_DEVICE.is_match(line)) {
        Outcome::NotOffloaded
    } else if UNIMPLEMENTED_AT_RUN_TIME.is_match(first) {
        Outcome::Unsupported
    } else {
        Outcome::Crash
    };
    let lines = error_lines.iter().map(ToString::to_string);
    observation(outcome, Some(extract_signature(&RUNTIME_ERROR, first)), format_message(lines))
}

/// Returns an extended regular expression (`grep -E`) that matches the output of a failure with the
/// stored `signature`. Returns `None` if the failure prints nothing, as with a signal or a hang.
pub fn build_signature_pattern(signature: &str) -> Option<String> {
    let is_termination =
        [KILLED_BY, EXIT_STATUS, PASSED_LIMIT].iter().any(|s| signature.starts_with(s));
    if is_termination || signature.is_empty() {
        return None;
    }
    let escape = |text: &str| {
        let backslash = |c| r"\.[]()*+?{}|^$".contains(c).then_some('\\');
        text.chars().flat_map(|c| backslash(c).into_iter().chain([c])).collect::<String>()
    };
    let pieces = signature.trim_start_matches(CRASH_IN).split(PLACEHOLDER);
    Some(pieces.map(|piece| escape(piece).replace(' ', " +")).join(".*"))
}

/// Repairs libgomp's messages in `stderr`. It writes the prefix and the text separately, so the
/// messages of threads that fail together are interleaved.
fn deinterleave_stderr(stderr: &str) -> String {
    let lines = stderr.lines().map(|line| {
        let Some((_, text)) = line.rsplit_once("libgomp: ") else { return line.to_owned() };
        let prefix = text.get(..16).unwrap_or(text);
        let repeat_offset =
            text.match_indices(prefix).nth(1).map_or(text.len(), |(offset, _)| offset);
        format!("libgomp: {}", &text[..repeat_offset])
    });
    lines.collect_vec().join("\n")
}

/// Returns [`Error::Environment`] if `output` shows a failure of the machine, such as a full disk.
fn check_environment_errors(output: &str) -> Result<()> {
    match output.lines().find(|line| ENVIRONMENT_ERROR.is_match(line)) {
        Some(line) => Err(Error::Environment(format_message([line.to_owned()]))),
        None => Ok(()),
    }
}

/// Returns the functions in a compiler's stack dump, innermost first, without the crash handler's.
fn parse_stack_frames(output: &str) -> Vec<&str> {
    let names = output.lines().filter_map(|line| FRAME.captures(line));
    let names = names.filter_map(|matched| matched.name("llvm").or(matched.name("gcc")));
    let names = names.filter_map(|name| name.as_str().split(" + ").next()).map(str::trim);
    names.filter(|name| !REPORTING_FRAME.is_match(name)).collect()
}

/// Returns the signature of `line`: the part that `pattern` captures, with addresses, numbers,
/// names and paths replaced by [`PLACEHOLDER`].
fn extract_signature(pattern: &Regex, line: &str) -> ProcessSignature {
    let captures = COMPILER_CRASH.captures(line).or_else(|| pattern.captures(line));
    let matched = captures.and_then(|matched| matched.iter().flatten().last());
    let text = matched.map_or(line, |matched| matched.as_str());
    let mut text: String = to_printable(text).collect();
    if text.starts_with("Assertion `") {
        // The quoted condition distinguishes assertions, so it must not be normalized away.
        text = text.replace(['`', '\''], PLACEHOLDER);
    } else if text.starts_with("INTERNAL COMPILER ERROR") {
        text = text.replace('"', PLACEHOLDER);
    }
    let text = VARIABLE_TEXT.replace_all(&text, PLACEHOLDER).split_whitespace().join(" ");
    ProcessSignature::from_message(crate::privacy::redact_signature(&text))
}

/// Truncates `line`, and replaces its control characters by spaces.
fn to_printable(line: &str) -> impl Iterator<Item = char> {
    line.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_LINE_CHARS)
}

/// Returns the last two non-empty lines of `output`, without the CPU device's status lines.
fn get_last_lines(output: &str) -> impl Iterator<Item = String> {
    let lines = output.lines().filter(|line| !line.trim().is_empty());
    lines
        .filter(|line| ![OFFLOADED_MESSAGE, HOST_VARIABLES_MESSAGE].contains(line))
        .tail(2)
        .map(String::from)
}

/// Removes scratch paths, private values and control characters from `line`.
fn sanitize_line(line: &str) -> String {
    to_printable(crate::privacy::redact_values(&SCRATCH_PATH.replace_all(line, "")).trim())
        .collect()
}

/// Joins the first distinct `lines`, sanitized, into the message of an observation.
fn format_message(lines: impl IntoIterator<Item = String>) -> String {
    let lines = lines.into_iter().map(|line| sanitize_line(&line)).filter(|line| !line.is_empty());
    lines.unique().take(MAX_MESSAGE_LINES).join("\n")
}

/// Returns the first `count` lines of `log` other than `OFFLOADED_MESSAGE`, sanitized for storage.
pub fn format_excerpt(log: &str, count: usize) -> String {
    log.lines().filter(|line| *line != OFFLOADED_MESSAGE).take(count).map(sanitize_line).join("\n")
}

/// Returns the signature of a process that terminated without a recognized message.
fn describe_termination(termination: Termination) -> ProcessSignature {
    ProcessSignature::Message(match termination {
        Termination::IdleTimeout | Termination::BusyTimeout => return ProcessSignature::Timeout,
        Termination::MemoryLimit => return ProcessSignature::MemoryLimit,
        Termination::OutputLimit => format!("{PASSED_LIMIT}output"),
        Termination::Exit(status) => format!("{EXIT_STATUS}{status}"),
        Termination::Signal(number) => match signal_hook::low_level::signal_name(number) {
            Some(name) => format!("{KILLED_BY}{name}"),
            None => format!("{KILLED_BY}signal {number}"),
        },
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn classify_output(stage: &str, status: i32, output: &str) -> Result<Observation> {
        let termination = if status > 128 {
            Termination::Signal(status - 128)
        } else {
            Termination::Exit(status)
        };
        let process_output = ProcessOutput {
            termination,
            stdout: String::new(),
            stderr: output.into(),
            seconds: 0.0,
        };
        if stage == "build" {
            classify_build(&process_output).map(Option::unwrap)
        } else {
            classify_run_output(&process_output)
        }
    }

    #[test]
    fn saved_output_gets_the_classification_in_its_header() {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/saved-output");
        let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|file| file.extension().unwrap() == "txt").collect_vec();
        assert!(files.len() > 10);
        for file in files {
            let text = fs::read_to_string(&file).unwrap();
            let (header, output) = text.split_once("\n\n").unwrap();
            let (stage, status, expected) = header.splitn(3, ' ').collect_tuple().unwrap();
            // Other addresses, lines and names must not make another signature.
            for output in [output.to_owned(), output.replace('7', "3").replace("'a'", "'b'")] {
                let observation = classify_output(stage, status.parse().unwrap(), &output).unwrap();
                let signature = observation.signature.unwrap().to_string();
                assert_eq!(format!("{}: {signature}", observation.outcome), expected, "{file:?}");
                let pattern = Regex::new(&build_signature_pattern(&signature).unwrap()).unwrap();
                assert!(output.lines().any(|line| pattern.is_match(line)), "{pattern} {file:?}");
            }
        }
    }

    #[test]
    fn a_full_disk_is_an_environment_error() {
        let output = "program.c:9:1: fatal error: error writing to a.s: No space left on device";
        assert!(matches!(classify_output("build", 1, output), Err(Error::Environment(_))));
    }

    #[test]
    fn a_bare_signal_has_a_name_and_no_pattern() {
        let observation =
            classify_output("run", 139, "/tmp/mapsmith-a1/build-b2/program.c \x1b[0m").unwrap();
        assert_eq!(observation.message, "program.c  [0m\nkilled by SIGSEGV");
        assert_eq!(build_signature_pattern(&observation.signature.unwrap().to_string()), None);
    }
}

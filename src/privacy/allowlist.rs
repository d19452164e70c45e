//! The variables, flags and setup commands that are known to be safe to publish.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

macro_rules! define_pattern {
    ($name:ident, $($part:literal),+) => {
        static $name: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(&format!("^(?-u:{})$", [$($part),+].join("|"))).expect("the pattern is valid")
        });
    };
}

define_pattern!(
    RUNTIME_SETTING,
    r"(OMPX?|KMP|GOMP|LIBOMP|LIBOMPTARGET|HSA|CRAY_ACC|NVCOMPILER_(ACC|OMP)|GFORTRAN|FORT)_\w+",
    r"(ASAN|UBSAN)_OPTIONS|CUDA_(CACHE_\w+|LAUNCH_BLOCKING)|MAPSMITH_(FENCE|CPU)\w*"
);
define_pattern!(SECRET_NAME, r"(?i:\w*(TOKEN|KEY|SECRET|PASS|CRED|AUTH|LICEN|SERVER|ACCOUNT)\w*)");
// Keywords and numbers, such as `static,4`, `512M` or `detect_leaks=0`.
define_pattern!(SETTING_VALUE, r"(([A-Za-z_]{1,24}|\d+[A-Za-z]{0,2})?([,:=.{}() -]|$))+");
define_pattern!(SWITCH_VALUE, r"(?i:\d?|y|n|yes|no|on|off|true|false)");
define_pattern!(
    SAFE_FLAG,
    // Options with no value, and macros that are switches.
    r"-(O\w*|[DU]\w+(=\d)?|[WMXa-km-z-][\w+-]*|l(m|dl|rt|pthread|atomic|stdc\+\+|c\+\+|gfortran))",
    r"-l(g?omp|omptarget(\.devicertl)?|cuda|cudart)|c\+\+|none",
    r"-Wl,(--(no-)?as-needed|-z,\w+|-O\d)|-Wp,-D_\w+(=\d)?|-[fmW][\w-]+=\d{1,5}",
    // Options that select a target, a standard or a compiler feature.
    r"--?(std|stdlib|target|march|mtune|mcpu|gpu|mp|offload-arch|Xopenmp-target|Werror)=[\w,:.{}+-]+",
    r"-f(openmp[\w-]*|offload|(no-)?sanitize[\w-]*|use-ld|lto|fp-[\w-]+|cf-protection)=[\w,+-]+",
    r"-f(check|visibility|trivial-auto-var-init|init-[\w-]+)=[a-z,-]+",
    r"-foffload(-options)?=([\w-]+=)?-(march(-map)?=[\w{}]+|misa=\w+|l(m|atomic|gfortran)|O\w|f[\w-]+)",
    // Paths in the compiler's own build tree.
    r"-[BIL]\$root/[\w./+-]*"
);
define_pattern!(
    MODULE_COMMAND,
    r"(module +(load|add|unload|rm|swap|switch|purge|reset)|ml)( +\w[\w.+-]*(/[\w.+-]+)*)*"
);

/// Whether `name` is a variable that configures an offload or language runtime.
pub fn is_runtime_setting(name: &str) -> bool {
    RUNTIME_SETTING.is_match(name)
}

/// Whether the variable `name` contains a word such as `TOKEN`, `KEY` or `SERVER`, in any case.
pub(super) fn is_secret_name(name: &str) -> bool {
    SECRET_NAME.is_match(name)
}

/// Whether `value` can be published: a switch (`1`, `off`), or a plain non-secret runtime setting.
pub(super) fn is_safe_variable(name: &str, value: &str) -> bool {
    SWITCH_VALUE.is_match(value)
        || (is_runtime_setting(name) && !is_secret_name(name) && SETTING_VALUE.is_match(value))
}

/// Whether the compiler `flag` matches the allowlist of flags that are safe to publish.
pub(super) fn is_safe_flag(flag: &str) -> bool {
    SAFE_FLAG.is_match(flag)
}

/// Whether `statement` is a plain environment-modules command, such as `module load gcc` or `ml`.
pub(super) fn is_module_command(statement: &str) -> bool {
    MODULE_COMMAND.is_match(statement)
}

/// Whether `word` is common in the messages of compilers, runtimes and mapsmith. Replacing such a
/// word would change the signatures of known defects.
pub(super) fn is_common_word(word: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| include_str!("common-words.txt").split_whitespace().collect());
    WORDS.contains(word.to_lowercase().as_str())
}

//! Rewrites shell commands and flags, with variables or labels in place of their private values.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::Redactor;
use super::allowlist::{is_module_command, is_safe_flag, is_safe_variable};
use crate::util::hash::compute_digest;

/// The environment variable that supplies the setup commands that were not stored.
pub const SETUP_VARIABLE: &str = "MAPSMITH_SETUP";
const FLAG_VARIABLE_PREFIX: &str = "MAPSMITH_FLAG_";
const MASK_PREFIX: &str = "private-";

/// Compiles the regular expression `pattern`. Panics if it is invalid.
fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Quotes `word` as one shell word. `shlex` also quotes `=` and `,`, which would wrap nearly every flag.
pub fn quote_word(word: &str) -> String {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_=,.+/:".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    shlex::try_quote(&word.replace('\0', "")).map(Into::into).unwrap_or_default()
}

/// Like [`quote_word`], but the shell expands `$root`, the compiler's build tree.
pub fn quote_flag(flag: &str) -> String {
    let quote_part = |part: &str| if part.is_empty() { String::new() } else { quote_word(part) };
    if flag.is_empty() {
        quote_word(flag)
    } else {
        flag.split("$root").map(quote_part).join("\"$root\"")
    }
}

/// Splits `NAME=value` into the name and the value. Returns `None` for any other `word`.
pub(super) fn split_assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name.chars().all(|character| character.is_alphanumeric() || character == '_')
    };
    word.split_once('=').filter(|(name, _)| is_name(name))
}

/// Splits `flag` into its option and its private value, such as `-DTOKEN=` and `abc`. Returns `None`
/// if it has no private value.
pub(super) fn split_private_flag(flag: &str) -> Option<(&str, &str)> {
    static OPTION: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(r"^(?-u:-[ILBl]|-W[alp],|-[\w-]+=)"));
    let (option, value) = flag.split_at(OPTION.find(flag).map_or(0, |option| option.end()));
    let is_placeholder = value.strip_prefix('$').is_some_and(is_flag_variable);
    (!is_safe_flag(flag) && !value.is_empty() && !is_placeholder && !is_masked_flag(flag))
        .then_some((option, value))
}

/// Whether `name` is `MAPSMITH_FLAG_<n>`, the placeholder for the private value of one flag.
fn is_flag_variable(name: &str) -> bool {
    name.strip_prefix(FLAG_VARIABLE_PREFIX).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Replaces the private value of `flag`, if any, with a label. The label has 12 bits of the value's
/// hash, enough to distinguish the flags of one toolchain.
pub fn mask_flag(flag: &str) -> String {
    match split_private_flag(flag) {
        Some((option, value)) => format!("{option}{MASK_PREFIX}{:.3}", compute_digest(value)),
        None => flag.to_owned(),
    }
}

/// Whether [`mask_flag`] has replaced the value of `flag`.
pub fn is_masked_flag(flag: &str) -> bool {
    static MASKED: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(&format!(r"^(?-u:(-[ILBl]|-W[alp],|-[\w-]+=)?{MASK_PREFIX}[0-9a-f]{{3}})$"))
    });
    MASKED.is_match(flag)
}

/// Applies [`mask_flag`] to each flag in the shell words `flags`.
pub fn mask_flags(flags: &str) -> String {
    let words = shlex::split(flags).unwrap_or_default();
    if words.iter().all(|flag| split_private_flag(flag).is_none()) {
        return flags.to_owned();
    }
    words.iter().map(|flag| quote_word(&mask_flag(flag))).join(" ")
}

/// Replaces each masked flag in `flags` with its original, if that is among `configured_flags`.
pub fn restore_flags(mut flags: Vec<String>, configured_flags: &[String]) -> Vec<String> {
    for flag in flags.iter_mut().filter(|flag| is_masked_flag(flag)) {
        if let Some(original) =
            configured_flags.iter().find(|candidate| mask_flag(candidate) == *flag)
        {
            flag.clone_from(original);
        }
    }
    flags
}

/// Formats `name=value`. A private `value` becomes a reference to the variable `name`.
fn format_assignment(name: &str, value: &str) -> String {
    if is_safe_variable(name, value) {
        format!("{name}={}", quote_word(value))
    } else {
        format!("{name}=\"${name}\"")
    }
}

/// Replaces the private values in `command` with variables, and adds them to `redactor`. For a
/// build, `input_files` are the arguments that are not flags; for a run it is `None`.
pub fn redact_command(
    command: &str,
    input_files: Option<&[String]>,
    redactor: &mut Redactor,
) -> String {
    let words = shlex::split(command).unwrap_or_default();
    let assignments = words.iter().map_while(|word| split_assignment(word)).collect_vec();
    let mut redacted = Vec::new();
    for (name, value) in &assignments {
        redactor.add_variable(name, value);
        redacted.push(format_assignment(name, value));
    }
    let mut flag_count = 0;
    for word in &words[assignments.len()..] {
        let is_flag = input_files.is_some_and(|files| !files.contains(word)) && word != "program";
        let placeholder = word.split_once('$').filter(|(_, name)| is_flag_variable(name));
        let private_flag = split_private_flag(word).filter(|_| is_flag);
        redacted.push(match private_flag.or(placeholder) {
            _ if word == "$COMPILER" => format!("\"{word}\""),
            Some((option, _)) => {
                redactor.add_flag(word);
                flag_count += 1;
                format!("{option}\"${FLAG_VARIABLE_PREFIX}{flag_count}\"")
            }
            None => quote_flag(word),
        });
    }
    redacted.join(" ")
}

/// Keeps only the `module` commands and safe assignments of `setup`. The values of other assignments
/// come from the caller's environment, and all other commands from [`SETUP_VARIABLE`].
pub fn redact_setup(setup: &str) -> String {
    static COMPOUND: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(
            r"(?m)<<|\\$|(^|[;&|])[ \t]*((if|for|while|until|case|function)[ \t]|[({])|\(\)",
        )
    });
    let evaluate_private = format!("eval \"${SETUP_VARIABLE}\"");
    let lines = setup.lines().filter(|line| !line.trim_start().starts_with('#'));
    let statements = lines.flat_map(|line| line.split(';')).flat_map(|part| part.split("&&"));
    let statements = statements.map(str::trim).filter(|statement| !statement.is_empty());
    let parsed: Option<Vec<_>> = statements.map(shlex::split).collect();
    let Some(parsed) = parsed.filter(|_| !COMPOUND.is_match(setup)) else {
        return evaluate_private;
    };
    let redact_statement = |words: Vec<String>| {
        let operands = words.strip_prefix(&["export".to_owned()]).unwrap_or(&words);
        let assignments: Option<Vec<_>> =
            operands.iter().map(|operand| split_assignment(operand)).collect();
        match assignments {
            // The caller always has a `PATH`, so a missing value would select another compiler.
            Some(pairs) if !pairs.is_empty() && pairs.iter().all(|(name, _)| *name != "PATH") => {
                let mut pairs = pairs.iter().map(|(name, value)| format_assignment(name, value));
                format!("export {}", pairs.join(" "))
            }
            _ if is_module_command(&words.join(" ")) => words.join(" "),
            _ => evaluate_private.clone(),
        }
    };
    let mut statements = parsed.into_iter().map(redact_statement).collect_vec();
    let mut evaluation_count = 0;
    statements.retain(|statement| {
        evaluation_count += usize::from(*statement == evaluate_private);
        *statement != evaluate_private || evaluation_count == 1
    });
    statements.join("\n")
}

/// Lists the variables that a redacted `command` takes from the caller's environment.
pub fn list_required_variables(command: &str) -> Vec<String> {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#""\$(\w+)""#));
    let names = REFERENCE.captures_iter(command).map(|captures| captures[1].to_owned());
    let is_required = |name: &String| {
        name == SETUP_VARIABLE
            || is_flag_variable(name)
            || command.contains(&format!("{name}=\"${name}\""))
    };
    names.filter(is_required).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setup_keeps_only_module_commands_and_safe_assignments() {
        let private = "eval \"$MAPSMITH_SETUP\"";
        for (setup, expected) in [
            (
                "module load cce/20.0.2 rocm; module purge",
                "module load cce/20.0.2 rocm\nmodule purge",
            ),
            ("export OMP_STACKSIZE=8M KEY='a b' # c", "export OMP_STACKSIZE=8M KEY=\"$KEY\""),
            ("module use /p/m && module load a\n. /p/env", &format!("{private}\nmodule load a")),
            ("module load /project/modules/a", private),
            ("export PATH=/project/bin:$PATH", private),
            ("export KEY='a;module load b;c'", private),
            ("if true; then\nmodule load a\nfi", private),
        ] {
            assert_eq!(redact_setup(setup), expected);
            assert_eq!(redact_setup(expected), expected);
        }
    }

    #[test]
    fn build_command_has_variables_in_place_of_private_values() {
        let command = "A=/p OMP_TOOL_LIBRARIES=/p/t.so \"$COMPILER\" -O2 -DKEY=abc -I /p -lfoo \
            -B\"$root\"/gcc/ repro.c --cuda-path=/p -o program";
        let expected = "A=\"$A\" OMP_TOOL_LIBRARIES=\"$OMP_TOOL_LIBRARIES\" \"$COMPILER\" -O2 \
            -DKEY=\"$MAPSMITH_FLAG_1\" -I \"$MAPSMITH_FLAG_2\" -l\"$MAPSMITH_FLAG_3\" \
            -B\"$root\"/gcc/ repro.c --cuda-path=\"$MAPSMITH_FLAG_4\" -o program";
        for command in [command, expected] {
            let mut redactor = Redactor::default();
            assert_eq!(redact_command(command, Some(&["repro.c".into()]), &mut redactor), expected);
        }
        assert_eq!(list_required_variables(expected).len(), 6);
    }

    #[test]
    fn preset_flags_and_variables_are_safe() {
        for preset in [
            include_str!("../../presets/gcc.toml"),
            include_str!("../../presets/llvm.toml"),
            include_str!("../../presets/vendors.toml"),
        ] {
            let file: toml::Table = preset.parse().unwrap();
            let entries = file["toolchains"].as_table().unwrap().values();
            for (key, value) in entries.flat_map(|entry| entry.as_table().unwrap()) {
                if let Some(flags) = value.as_str().filter(|_| key.ends_with("flags")) {
                    let flags = flags.replace("{root}", "$root");
                    assert_eq!(mask_flags(&flags), flags);
                }
                for (name, value) in
                    value.as_table().filter(|_| key.ends_with("env")).into_iter().flatten()
                {
                    let value = value.as_str().unwrap();
                    assert!(value.contains("{scratch}") || is_safe_variable(name, value), "{name}");
                }
            }
        }
    }
}

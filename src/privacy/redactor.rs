//! Replaces names and private values in the output of compilers and programs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::allowlist::{is_common_word, is_module_command, is_safe_variable, is_secret_name};
use super::commands::{split_assignment, split_private_flag};

/// Shorter values occur in any output by chance.
const MIN_VALUE_LENGTH: usize = 4;
/// A value of this length is replaced even inside a longer word.
const DISTINCTIVE_LENGTH: usize = 8;
/// Modules set many short values, such as compiler names, that are not private.
const MIN_SETUP_RESULT_LENGTH: usize = 12;
const SYSTEM_DIRECTORIES: [&str; 5] = ["/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/"];
const ANONYMOUS_LABEL: &str = "<private>";
/// The wildcard of a signature, and how a title shows it.
const SIGNATURE_WILDCARD: &str = "#";
const TITLE_WILDCARD: &str = "_";

/// The names and values to replace, each with its label.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    home: String,
    names: Vec<(String, &'static str)>,
    /// The longest comes first, since it may contain another.
    values: BTreeMap<(Reverse<usize>, String), String>,
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Whether a match between `before` and `after` has no adjacent letter, digit or underscore.
fn is_whole_word(before: &str, after: &str) -> bool {
    !before.ends_with(is_word_character) && !after.starts_with(is_word_character)
}

/// Whether the text around a common word shows that it is a user or host name.
fn is_name_context(before: &str, after: &str) -> bool {
    let prefixes = ["@", "~", "/home/", "/users/", "for user ", "user=", "host=", "hostname "];
    after.starts_with('@') || prefixes.iter().any(|prefix| before.ends_with(prefix))
}

/// Replaces each `needle` in `text` for which `accept` returns true, given the text before and after it.
fn replace_where(
    text: &str,
    needle: &str,
    label: &str,
    accept: impl Fn(&str, &str) -> bool,
) -> String {
    let (mut replaced, mut copied_end) = (String::new(), 0);
    for (start, _) in text.match_indices(needle) {
        if accept(&text[..start], &text[start + needle.len()..]) {
            replaced.extend([&text[copied_end..start], label]);
            copied_end = start + needle.len();
        }
    }
    replaced + &text[copied_end..]
}

/// Replaces `value` in `text` with `label`. A short `value` is replaced only as a whole word.
fn replace_value(text: &str, value: &str, label: &str) -> String {
    replace_where(text, value, label, |before, after| {
        value.len() >= DISTINCTIVE_LENGTH || is_whole_word(before, after)
    })
}

impl Redactor {
    /// Creates a redactor for the home directory, the user name and the host name.
    pub fn new(home: &str, user: &str, host: &str) -> Redactor {
        let short_host = host.split('.').next().unwrap_or_default();
        let names = [(host, "HOST"), (short_host, "HOST"), (user, "USER")].into_iter();
        let names =
            names.filter(|(name, _)| name.len() > 1).map(|(name, label)| (name.into(), label));
        let home = home.trim_end_matches('/').to_owned();
        Redactor { home, names: names.collect(), values: BTreeMap::new() }
    }

    /// Registers `value` and its parts for replacement by `label`, since a message may quote one
    /// path of a list, or a server without its port. Skips public text, such as short or common
    /// words and system directories.
    fn add_value(&mut self, value: &str, label: &str) {
        let parts =
            value.split(|character: char| ":@,;=".contains(character) || character.is_whitespace());
        for part in parts.chain([value]).map(|part| part.trim_end_matches('/')) {
            let is_public = part.len() < MIN_VALUE_LENGTH
                || (part.starts_with(['$', '-', '{']) && (part != value || label.ends_with(part)))
                || (part.len() < DISTINCTIVE_LENGTH && !part.contains(char::is_alphabetic))
                || part.rfind('/') == Some(0)
                || part == self.home
                || SYSTEM_DIRECTORIES.iter().any(|directory| part.starts_with(directory))
                || is_common_word(part);
            if !is_public {
                let key = (Reverse(part.len()), part.to_owned());
                self.values.entry(key).or_insert_with(|| label.to_owned());
            }
        }
    }

    /// Adds the value of the variable `name`, unless it is safe.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        if !is_safe_variable(name, value) {
            self.add_value(value, &format!("${name}"));
        }
    }

    /// Adds the value of `flag`, unless it is safe.
    pub fn add_flag(&mut self, flag: &str) {
        if let Some((_, value)) = split_private_flag(flag) {
            self.add_value(value.trim_matches(['"', '\'']), ANONYMOUS_LABEL);
        }
    }

    /// Calls [`Redactor::add_flag`] on each of the shell words `flags`.
    pub fn add_flags(&mut self, flags: &str) {
        shlex::split(flags).iter().flatten().for_each(|flag| self.add_flag(flag));
    }

    /// Adds the assigned values and the long arguments in the shell commands `setup`.
    pub fn add_setup(&mut self, setup: &str) {
        for statement in setup.split(['\n', ';']).filter(|text| !is_module_command(text.trim())) {
            let split_on_spaces = || statement.split_whitespace().map(String::from).collect();
            for word in shlex::split(statement).unwrap_or_else(split_on_spaces) {
                match split_assignment(&word) {
                    Some((name, value)) => self.add_variable(name, value),
                    None if word.starts_with('-') => self.add_flag(&word),
                    None if word.len() >= DISTINCTIVE_LENGTH && !word.starts_with('$') => {
                        self.add_value(&word, ANONYMOUS_LABEL);
                    }
                    None => {}
                }
            }
        }
    }

    /// Adds the `variables` that `setup` changed, whose values may come from a file that it read.
    pub fn add_setup_results(&mut self, variables: &BTreeMap<String, String>) {
        for (name, value) in variables.iter().filter(|(name, _)| !name.starts_with("BASH_FUNC_")) {
            let inherited = std::env::var(name).unwrap_or_default();
            let is_added = |part: &&str| !inherited.split(':').any(|old| old == *part);
            let is_long =
                |part: &&str| part.len() >= MIN_SETUP_RESULT_LENGTH && !part.contains(' ');
            if is_secret_name(name) {
                self.add_variable(name, value);
            }
            value
                .split(':')
                .filter(is_added)
                .filter(is_long)
                .for_each(|part| self.add_variable(name, part));
        }
    }

    /// Returns `text` with `$HOME` in place of each whole-word occurrence of the home directory,
    /// unless that is empty or `/`.
    pub fn replace_home(&self, text: &str) -> String {
        replace_where(text, &self.home, "$HOME", |before, after| {
            self.home.len() > 1 && is_whole_word(before, after)
        })
    }

    /// Returns `text` with labels in place of private values.
    pub fn redact_values(&self, text: &str) -> String {
        (self.values.iter())
            .fold(text.to_owned(), |text, ((_, value), label)| replace_value(&text, value, label))
    }

    /// Replaces the user and host names in `text` with `wildcard`, or else with their labels. Only
    /// whole words match, and a common word only in a context such as `user@` or `/home/`.
    fn replace_names(&self, text: String, wildcard: Option<&str>) -> String {
        self.names.iter().fold(text, |text, (name, label)| {
            replace_where(&text, name, wildcard.unwrap_or(label), |before, after| {
                is_whole_word(before, after)
                    && (!is_common_word(name) || is_name_context(before, after))
            })
        })
    }

    /// Returns `text` with labels in place of private values, the home directory, the user and the host.
    pub fn redact_text(&self, text: &str) -> String {
        self.replace_names(self.replace_home(&self.redact_values(text)), None)
    }

    /// Replaces private values and names in `text` with `wildcard`. A signature already has
    /// wildcards in place of numbers, so each value is also matched in that normalized form.
    fn replace_with_wildcard(&self, text: &str, wildcard: &str) -> String {
        static NUMBER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)-?\b\w*\d\w*").expect("the pattern is valid"));
        let mut text = text.to_owned();
        let has_wildcards = text.contains(wildcard);
        let names =
            self.names.iter().map(|(name, _)| name).filter(|name| name.contains(['.', '-']));
        for value in self.values.keys().map(|(_, value)| value).chain(names) {
            text = replace_value(&text, value, wildcard);
            if has_wildcards {
                let normalized = NUMBER.replace_all(value, wildcard);
                let mut words = normalized.split(|character: char| !character.is_alphabetic());
                if words.any(|word| word.len() >= MIN_VALUE_LENGTH && !is_common_word(word)) {
                    text = replace_value(&text, &normalized, wildcard);
                }
            }
        }
        self.replace_names(text, Some(wildcard))
    }

    /// Returns `signature` with wildcards in place of private values and names. It still matches the
    /// failure's output, and is the same for every user.
    pub fn redact_signature(&self, signature: &str) -> String {
        self.replace_with_wildcard(signature, SIGNATURE_WILDCARD)
    }

    /// Like [`Redactor::redact_signature`], for a title that quotes a signature.
    pub fn redact_title(&self, title: &str) -> String {
        self.replace_with_wildcard(title, TITLE_WILDCARD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_word_is_a_name_only_in_context() {
        let redactor = Redactor::new("/root", "root", "host");
        let signature = "value: stale on the host (root)";
        assert_eq!(redactor.redact_signature(signature), signature);
        assert_eq!(redactor.redact_text("root@host: /root/a.c"), "USER@HOST: $HOME/a.c");
    }

    #[test]
    fn parts_and_normalized_forms_of_a_value_are_replaced() {
        let mut redactor = Redactor::default();
        redactor.add_variable("LICENSE", "27000@flex-2.lab.example");
        redactor.add_variable("MODE", "device");
        let message = "no device seat at flex-2.lab.example";
        assert_eq!(redactor.redact_text(message), "no device seat at $LICENSE");
        for signature in [message, "no device seat at flex#.lab.example"] {
            assert_eq!(redactor.redact_signature(signature), "no device seat at #");
        }
    }
}

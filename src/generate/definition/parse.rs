//! Parses a grammar file, resolves the names in it and checks their sorts.

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow, ensure};
use itertools::Itertools;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::argument::{PERCENT_SORT, Parameter, Sort};
use super::production::{NumberProduction, PRODUCTION_SPECS, ProductionSpec, ProgramProduction};
use super::validate::validate_nonterminals;
use super::{Alternative, BUILTIN_FAMILIES, Binding, Grammar, Nonterminal, find_builtin_source};
use crate::ir::{FAMILY_NAME_RULE, Lang, is_valid_family_name};
use crate::util::suggest::format_suggestion;
use crate::util::toml::{get_line_number, parse_toml};

const FORMAT_VERSION: u32 = 1;
const MAX_RULES: usize = 500;
/// The largest magnitude of a number argument.
const MAX_NUMBER: i64 = 1 << 22;
const MAX_WEIGHT: i64 = 10_000;
/// The keys of a choice that are not arguments of its production.
const RESERVED_KEYS: [&str; 4] = ["make", "weight", "lang", "keep"];

/// The top-level TOML table of a grammar file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GrammarTable {
    format: Spanned<u32>,
    name: Spanned<String>,
    extends: Option<Spanned<String>>,
    #[serde(default)]
    rules: BTreeMap<Spanned<String>, RuleTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleTable {
    sort: Spanned<String>,
    choices: Vec<ChoiceTable>,
}

type ChoiceTable = Spanned<BTreeMap<Spanned<String>, Value>>;

/// A parsed grammar file, with its text for converting spans to line numbers.
struct SourceFile {
    file_name: String,
    text: String,
    table: GrammarTable,
}

/// A rule whose choices are not resolved yet.
struct RuleDefinition<'a> {
    file: &'a SourceFile,
    name: &'a Spanned<String>,
    table: &'a RuleTable,
}

/// Resolves names against the rules of a file and of the files that it extends.
struct Resolver<'a> {
    /// One definition for each name, in the order of the grammar's nonterminals.
    rules: Vec<RuleDefinition<'a>>,
}

impl Grammar {
    /// Parses and validates the grammar in `text`. An error gives `file_name` and the line.
    pub fn from_toml(file_name: &str, text: &str) -> Result<Grammar> {
        let files = parse_file_and_bases(file_name, text)?;
        let resolver = Resolver::new(&files);
        let mut nonterminals = Vec::new();
        for rule in &resolver.rules {
            let is_inherited = !std::ptr::eq(rule.file, &files[0]);
            nonterminals.push(Nonterminal {
                name: rule.name.get_ref().clone(),
                alternatives: resolver.resolve_alternatives(rule)?,
                location: (!is_inherited).then(|| rule.file.format_location(rule.name)),
            });
        }
        let start_index = resolver
            .find_rule_index("program")
            .filter(|&index| resolver.rules[index].sort() == ProgramProduction::NAME)
            .ok_or_else(|| anyhow!("{file_name}:1: there is no rule `program` of sort program"))?;
        validate_nonterminals(&nonterminals, start_index, file_name)?;
        let name = files[0].table.name.get_ref().clone();
        Ok(Grammar { name, source: text.to_owned(), nonterminals, start_index })
    }
}

/// Parses `text`, followed by each built-in file in its chain of `extends` keys.
fn parse_file_and_bases(file_name: &str, text: &str) -> Result<Vec<SourceFile>> {
    let mut files = vec![SourceFile::from_toml(file_name, text)?];
    while let Some(file) = files.last()
        && let Some(base) = &file.table.extends
    {
        let base_name = base.get_ref();
        let base_text = find_builtin_source(base_name).ok_or_else(|| {
            let hint = format_suggestion(base_name, BUILTIN_FAMILIES.into_iter().chain(["common"]));
            file.build_error(base, format!("`{base_name}` is not a built-in grammar{hint}"))
        })?;
        files.push(SourceFile::from_toml(&format!("{base_name}.toml"), base_text)?);
    }
    Ok(files)
}

impl SourceFile {
    /// Parses `text` case-insensitively, and checks its format version, name and rule count.
    fn from_toml(file_name: &str, text: &str) -> Result<SourceFile> {
        let text = text.to_ascii_lowercase();
        let table = parse_toml(file_name, &text)?;
        let file = SourceFile { file_name: file_name.to_owned(), text, table };
        let GrammarTable { format, name, rules, .. } = &file.table;
        if *format.get_ref() != FORMAT_VERSION {
            let message = format!("unsupported format {format}; expected {FORMAT_VERSION}");
            return Err(file.build_error(format, message));
        }
        if !is_valid_family_name(name.get_ref()) {
            return Err(file.build_error(name, format!("`name` must be {FAMILY_NAME_RULE}")));
        }
        ensure!(rules.len() <= MAX_RULES, "{file_name} has more than {MAX_RULES} rules");
        Ok(file)
    }

    /// Formats the position of `value` in this file as `file:line`.
    fn format_location<T>(&self, value: &Spanned<T>) -> String {
        format!("{}:{}", self.file_name, get_line_number(&self.text, value.span().start))
    }

    /// Builds an error that prefixes `message` with the `file:line` of `value`.
    fn build_error<T>(&self, value: &Spanned<T>, message: String) -> Error {
        anyhow!("{}: {message}", self.format_location(value))
    }
}

impl RuleDefinition<'_> {
    /// The rule's `sort` key: the name of the category of productions that it yields.
    fn sort(&self) -> &str {
        self.table.sort.get_ref()
    }
}

impl<'a> Resolver<'a> {
    /// Collects the rules of `files`. A rule overrides those of the same name in later files.
    fn new(files: &'a [SourceFile]) -> Resolver<'a> {
        let rules = files.iter().flat_map(|file| {
            file.table.rules.iter().map(move |(name, table)| RuleDefinition { file, name, table })
        });
        Resolver { rules: rules.unique_by(|rule| rule.name.get_ref()).collect() }
    }

    fn find_rule_index(&self, name: &str) -> Option<usize> {
        self.rules.iter().position(|rule| rule.name.get_ref() == name)
    }

    /// Checks that the sort of `rule` exists, and converts each of its choices to an alternative.
    fn resolve_alternatives(&self, rule: &RuleDefinition) -> Result<Vec<Alternative>> {
        let sort = rule.sort();
        let valid_sorts = PRODUCTION_SPECS.iter().map(|spec| spec.sort);
        if !valid_sorts.clone().contains(&sort) {
            let message = format!("unknown sort `{sort}`{}", format_suggestion(sort, valid_sorts));
            return Err(rule.file.build_error(&rule.table.sort, message));
        }
        rule.table.choices.iter().map(|choice| self.resolve_alternative(rule, choice)).collect()
    }

    /// Converts `choice`, an entry of `rule`, to an alternative, checking each key and value.
    fn resolve_alternative(
        &self,
        rule: &RuleDefinition,
        choice: &ChoiceTable,
    ) -> Result<Alternative> {
        let get_value = |key: &str| choice.get_ref().get(key);
        let build_error = |message: String| rule.file.build_error(choice, message);
        let spec = resolve_production(get_value("make"), rule.sort()).map_err(build_error)?;
        let (name, parameters) = (spec.name, spec.list_parameters());
        let valid_keys = parameters.iter().map(|parameter| parameter.key).chain(RESERVED_KEYS);
        let mut keys = choice.get_ref().keys();
        if let Some(key) = keys.find(|key| !valid_keys.clone().contains(&key.get_ref().as_str())) {
            let hint = format_suggestion(key.get_ref(), valid_keys);
            let message = format!("`{name}` has no argument `{key}`{hint}");
            return Err(rule.file.build_error(key, message));
        }
        let weight = get_value("weight")
            .map_or(Some(1), Value::as_integer)
            .filter(|weight| (1..=MAX_WEIGHT).contains(weight))
            .ok_or_else(|| build_error(format!("`weight` must be from 1 to {MAX_WEIGHT}")))?;
        let is_always_enabled = get_value("keep")
            .map_or(Some(false), Value::as_bool)
            .ok_or_else(|| build_error("`keep` must be true or false".to_owned()))?;
        let lang = get_value("lang").map(|value| parse_lang(value, spec));
        let lang = lang.transpose().map_err(build_error)?;
        let bindings = parameters.into_iter().map(|parameter| {
            self.resolve_argument(parameter, get_value(parameter.key))
                .map(|binding| (parameter, binding))
                .map_err(|error| build_error(format!("`{}` of `{name}`: {error}", parameter.key)))
        });
        let alternative = build_alternative(spec, bindings.try_collect()?);
        Ok(Alternative { weight: weight as u32, is_always_enabled, lang, ..alternative })
    }

    /// Converts the TOML `value` of `parameter` to a binding. If `value` is absent, a percentage
    /// is 0, and any other parameter is bound to the rule that has the name of its key.
    fn resolve_argument(
        &self,
        parameter: Parameter,
        value: Option<&Value>,
    ) -> Result<Binding, String> {
        let bounds = match value {
            None if parameter.sort == PERCENT_SORT => Some((0, 0)),
            None => return self.resolve_name(parameter.key, parameter.sort),
            Some(Value::String(name)) => return self.resolve_name(name, parameter.sort),
            Some(Value::Integer(number)) => Some((*number, *number)),
            Some(Value::Array(elements)) => {
                let pair = elements.iter().map(Value::as_integer).collect_tuple();
                pair.and_then(|(low, high)| low.zip(high))
            }
            Some(_) => None,
        };
        let (min, max) = match parameter.sort {
            PERCENT_SORT => (0, 100),
            NumberProduction::NAME => (-MAX_NUMBER, MAX_NUMBER),
            sort => return Err(format!("expected the name of a rule of sort {sort}")),
        };
        match bounds {
            Some((low, high)) if min <= low && low <= high && high <= max => {
                Ok(Binding::Range(low..=high))
            }
            _ => Err(format!("expected a number or [low, high], from {min} to {max}")),
        }
    }

    /// Resolves `name` to a rule of `expected_sort`, or else to a production of that sort whose
    /// parameters are all percentages.
    fn resolve_name(&self, name: &str, expected_sort: &str) -> Result<Binding, String> {
        let rule_index = self.find_rule_index(name);
        if let Some(index) = rule_index.filter(|&index| self.rules[index].sort() == expected_sort) {
            return Ok(Binding::Nonterminal(index));
        }
        let constant = ProductionSpec::find_by_name(name).filter(|spec| {
            spec.list_parameters().iter().all(|parameter| parameter.sort == PERCENT_SORT)
        });
        if let Some(spec) = constant.filter(|spec| spec.sort == expected_sort) {
            let parameters = spec.list_parameters().into_iter();
            let bindings = parameters.map(|parameter| (parameter, Binding::Range(0..=0))).collect();
            return Ok(Binding::Constant(Box::new(build_alternative(spec, bindings))));
        }
        let rule_sort = rule_index.map(|index| self.rules[index].sort());
        if let Some(actual_sort) = rule_sort.or(constant.map(|spec| spec.sort)) {
            return Err(format!("`{name}` has sort {actual_sort}; expected {expected_sort}"));
        }
        let candidates = self.rules.iter().filter(|rule| rule.sort() == expected_sort);
        let hint = format_suggestion(name, candidates.map(|rule| rule.name.get_ref().as_str()));
        Err(format!("there is no rule `{name}`{hint}"))
    }
}

/// Looks up the production named by `value`, a choice's `make` key, and checks its sort.
fn resolve_production(
    value: Option<&Value>,
    expected_sort: &str,
) -> Result<&'static ProductionSpec, String> {
    let name =
        value.and_then(Value::as_str).ok_or("a choice must name a production with `make`")?;
    let spec = ProductionSpec::find_by_name(name).ok_or_else(|| {
        let hint = format_suggestion(name, PRODUCTION_SPECS.iter().map(|spec| spec.name));
        format!("unknown production `{name}`{hint}")
    })?;
    if spec.sort != expected_sort {
        return Err(format!("`{name}` has sort {}; expected {expected_sort}", spec.sort));
    }
    Ok(spec)
}

/// Parses `value`, a choice's `lang` key, and checks that the production `spec` supports it.
fn parse_lang(value: &Value, spec: &ProductionSpec) -> Result<Lang, String> {
    let lang = value.as_str().and_then(|name| name.parse().ok());
    lang.filter(|&lang| spec.supports_lang(lang)).ok_or_else(|| {
        let supported = spec.list_supported_langs().into_iter().join(" or ");
        format!("`lang` of `{}` must be {supported}", spec.name)
    })
}

/// Builds an alternative with the default `weight`, `keep` and `lang`. `bindings` has one entry
/// for each parameter of `spec`, in declaration order.
pub(super) fn build_alternative(
    spec: &'static ProductionSpec,
    bindings: Vec<(Parameter, Binding)>,
) -> Alternative {
    let mut values = bindings.iter().map(|(_, binding)| binding.clone());
    let production = (spec.construct)(&mut |_| values.next().expect("one binding per parameter"));
    Alternative {
        production,
        spec,
        weight: 1,
        is_always_enabled: false,
        choice_index: None,
        lang: None,
        bindings,
    }
}

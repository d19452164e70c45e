//! The representation of a grammar, and the built-in grammars.
//!
//! A grammar file calls a nonterminal a "rule" and an alternative a "choice". The sort of a
//! nonterminal or production is the syntactic category that it generates, such as `step` or `type`.

pub mod argument;
mod parse;
pub mod production;
mod small;
mod validate;

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use crate::ir::Lang;
use crate::util::suggest::format_suggestion;
use argument::Parameter;
use production::{Production, ProductionSpec};

static GRAMMAR_FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/grammars");

/// The built-in families, simplest first.
pub const BUILTIN_FAMILIES: [&str; 6] =
    ["mapper-chain", "section-map", "deep-copy", "lifetime", "multithread", "mixed"];

/// A parsed and validated grammar, which defines one family of programs.
#[derive(Clone, Debug)]
pub struct Grammar {
    name: String,
    source: String,
    pub(super) nonterminals: Vec<Nonterminal>,
    /// The index in `nonterminals` of the start symbol, `program`.
    pub(super) start_index: usize,
}

/// One `[rules.NAME]` table.
#[derive(Clone, Debug)]
pub struct Nonterminal {
    name: String,
    alternatives: Vec<Alternative>,
    /// The `file:line` of its definition; `None` if it is inherited through `extends`.
    location: Option<String>,
}

/// One entry of a nonterminal's `choices`: a production with its arguments.
#[derive(Clone, Debug)]
pub struct Alternative {
    pub production: Production,
    pub spec: &'static ProductionSpec,
    pub weight: u32,
    /// `keep = true`: swarm testing never disables this alternative.
    pub is_always_enabled: bool,
    /// Its index among the factors of a sweep; `None` in a grammar that is not restricted to small
    /// programs, and for the only alternative of a nonterminal.
    pub choice_index: Option<usize>,
    /// The `lang` key, which restricts the alternative to one language.
    lang: Option<Lang>,
    /// The arguments of `production` in declaration order, for checks that apply to all sorts.
    bindings: Vec<(Parameter, Binding)>,
}

/// The value that a grammar file gives to one parameter of a production.
#[derive(Clone, Debug)]
pub enum Binding {
    /// The bounds of a uniformly distributed number or percentage.
    Range(RangeInclusive<i64>),
    /// An index into the grammar's nonterminals.
    Nonterminal(usize),
    /// A production that is named directly. All of its parameters are percentages, bound to 0.
    Constant(Box<Alternative>),
}

impl Grammar {
    /// Lists the names of the built-in families, simplest first.
    pub fn list_builtin_names() -> Vec<&'static str> {
        BUILTIN_FAMILIES.to_vec()
    }

    /// Parses the grammar of the built-in family `name`, which is case-insensitive.
    pub fn load_builtin(name: &str) -> Result<Grammar> {
        let lowercase_name = name.to_ascii_lowercase();
        let text = find_builtin_source(&lowercase_name)
            .filter(|_| BUILTIN_FAMILIES.contains(&lowercase_name.as_str()))
            .with_context(|| {
                format!("there is no family {name:?}{}", format_suggestion(name, BUILTIN_FAMILIES))
            })?;
        Grammar::from_toml(&format!("{lowercase_name}.toml"), text)
    }

    /// The family name, which is the prefix of its program ids.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The TOML text that the grammar was parsed from.
    pub fn source(&self) -> &str {
        &self.source
    }
}

impl Nonterminal {
    /// Iterates over the alternatives that a program in `lang` can use.
    pub fn iter_alternatives(&self, lang: Lang) -> impl Iterator<Item = &Alternative> {
        self.alternatives.iter().filter(move |alternative| alternative.supports_lang(lang))
    }
}

impl Alternative {
    /// Returns true if the `lang` key, the production and all constant arguments allow `lang`.
    fn supports_lang(&self, lang: Lang) -> bool {
        self.lang.is_none_or(|required_lang| required_lang == lang)
            && self.spec.supports_lang(lang)
            && self.bindings.iter().all(|(_, binding)| match binding {
                Binding::Constant(constant) => constant.supports_lang(lang),
                Binding::Range(_) | Binding::Nonterminal(_) => true,
            })
    }
}

/// Returns the embedded text of `grammars/<name>.toml`.
pub fn find_builtin_source(name: &str) -> Option<&'static str> {
    GRAMMAR_FILES.get_file(format!("{name}.toml"))?.contents_utf8()
}

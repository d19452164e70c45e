//! Productions: the constructors of program parts that a grammar file can name with `make`.
//!
//! `table.rs` declares each production once. The macros here derive from that declaration both
//! the enum variant that the generator matches on and the [`ProductionSpec`] that the parser reads.

use strum::VariantArray;

use super::Binding;
use super::argument::{Binder, Parameter};
use crate::generate::capabilities::Capabilities;
use crate::ir::Lang;

/// Constructs one field of a production. Its key in a grammar file defaults to the field name.
macro_rules! bind_field {
    ($binder:ident, $field:ident) => {
        FromBindings::from_bindings(stringify!($field), $binder)
    };
    ($binder:ident, $field:ident, $key:literal) => {
        FromBindings::from_bindings($key, $binder)
    };
}

/// Defines structs of arguments that are passed to the generator together. In a grammar file the
/// arguments of a group are keys of the production itself.
macro_rules! define_argument_groups {
    ($(
        $(#[$attribute:meta])*
        $group:ident { $($field:ident: $field_type:ty $(= $key:literal)?,)* }
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug)]
        pub struct $group { $(pub $field: $field_type,)* }

        impl FromBindings for $group {
            fn from_bindings(_key: &'static str, binder: &mut Binder) -> Self {
                $group { $($field: bind_field!(binder, $field $(, $key)?),)* }
            }
        }
    )*};
}

/// Defines one enum for each sort, the `Production` enum of all sorts, and `PRODUCTION_SPECS`.
macro_rules! define_productions {
    ($(
        $sort_name:literal => $sort:ident {$(
            $(#[doc = $documentation:literal])+
            $name:literal $(if $capability:ident)? => $variant:ident
            $({ $($field:ident: $field_type:ty $(= $key:literal)?),* $(,)? })?,
        )*}
    )*) => {
        $(
            #[derive(Clone, Debug)]
            pub enum $sort {
                $($(#[doc = $documentation])+ $variant $({ $($field: $field_type),* })?,)*
            }

            impl Sort for $sort {
                const NAME: &'static str = $sort_name;
            }

            impl FromProduction for $sort {
                fn from_production(production: &Production) -> Option<&Self> {
                    if let Production::$sort(inner) = production { Some(inner) } else { None }
                }
            }
        )*

        /// A production of any sort, with its arguments.
        #[derive(Clone, Debug)]
        #[expect(clippy::enum_variant_names, reason = "each variant is named after its type")]
        pub enum Production { $($sort(Box<$sort>),)* }

        /// Every production, in the order of the manual.
        pub static PRODUCTION_SPECS: &[ProductionSpec] = &[$($(
            ProductionSpec {
                name: $name,
                sort: $sort_name,
                #[cfg(test)]
                documentation: concat!($($documentation),+),
                is_supported: |_capabilities| true $(&& _capabilities.$capability)?,
                construct: |_binder| {
                    Production::$sort(Box::new($sort::$variant $({
                        $($field: bind_field!(_binder, $field $(, $key)?)),*
                    })?))
                },
            },
        )*)*];
    };
}

// Declared after the macros, which are in scope only below their definitions.
mod table;

pub use table::*;

/// Downcasts a [`Production`] to the enum of one sort.
pub trait FromProduction {
    /// Returns `None` if `production` has a different sort.
    fn from_production(production: &Production) -> Option<&Self>;
}

/// The description of a production that is independent of any grammar.
#[derive(Debug)]
pub struct ProductionSpec {
    /// The value of the `make` key in a grammar file.
    pub name: &'static str,
    pub sort: &'static str,
    /// The doc comment, which is the production's entry in `docs/grammar.md`.
    #[cfg(test)]
    pub documentation: &'static str,
    is_supported: fn(Capabilities) -> bool,
    /// Creates the production, calling the binder once for each parameter in declaration order.
    pub construct: fn(&mut Binder) -> Production,
}

impl ProductionSpec {
    /// Returns the entry of [`PRODUCTION_SPECS`] that is named exactly `name`.
    pub fn find_by_name(name: &str) -> Option<&'static ProductionSpec> {
        PRODUCTION_SPECS.iter().find(|spec| spec.name == name)
    }

    /// Returns true if `lang` has the construct that the production generates.
    pub fn supports_lang(&self, lang: Lang) -> bool {
        (self.is_supported)(Capabilities::from_lang(lang))
    }

    pub fn list_supported_langs(&self) -> Vec<Lang> {
        Lang::VARIANTS.iter().copied().filter(|&lang| self.supports_lang(lang)).collect()
    }

    /// Lists the parameters in declaration order, by recording what the constructor requests.
    pub fn list_parameters(&self) -> Vec<Parameter> {
        let mut parameters = Vec::new();
        (self.construct)(&mut |parameter| {
            parameters.push(parameter);
            Binding::Range(0..=0)
        });
        parameters
    }
}

//! The types of production arguments.

use std::marker::PhantomData;

use super::Binding;

/// The sort of a parameter that is a probability from 0 to 100.
pub const PERCENT_SORT: &str = "percent";

/// Implemented by the enum that holds the productions of one sort.
pub trait Sort {
    /// The value of the `sort` key in a grammar file.
    const NAME: &'static str;
}

/// The declaration of one argument of a production.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// The key in a grammar file.
    pub key: &'static str,
    pub sort: &'static str,
    /// False if an expansion of the production can finish without sampling this argument.
    pub is_always_sampled: bool,
}

/// An argument that expands to a production of the sort `S`.
#[derive(Clone, Debug)]
pub struct Argument<S> {
    pub binding: Binding,
    sort: PhantomData<S>,
}

/// An argument that only some expansions sample, so recursion through it can terminate.
#[derive(Clone, Debug)]
pub struct Conditional<S>(pub Argument<S>);

/// An argument that is a probability from 0 to 100.
#[derive(Clone, Debug)]
pub struct Percent(pub Binding);

/// Returns the binding of each parameter that it is called with.
pub type Binder<'a> = dyn FnMut(Parameter) -> Binding + 'a;

/// The type of a production's field: one argument, or a group of arguments.
pub trait FromBindings {
    /// Calls `binder` once for each argument, in declaration order. `key` is the name of a single
    /// argument in a grammar file; a group ignores it.
    fn from_bindings(key: &'static str, binder: &mut Binder) -> Self;
}

impl<S: Sort> FromBindings for Argument<S> {
    /// Binds `key` through `binder` as a parameter of sort `S` that every expansion samples.
    fn from_bindings(key: &'static str, binder: &mut Binder) -> Self {
        let binding = binder(Parameter { key, sort: S::NAME, is_always_sampled: true });
        Argument { binding, sort: PhantomData }
    }
}

impl<S: Sort> FromBindings for Conditional<S> {
    /// Binds `key` through `binder` as a parameter of sort `S` that an expansion may not sample.
    fn from_bindings(key: &'static str, binder: &mut Binder) -> Self {
        let binding = binder(Parameter { key, sort: S::NAME, is_always_sampled: false });
        Conditional(Argument { binding, sort: PhantomData })
    }
}

impl FromBindings for Percent {
    /// Binds `key` through `binder` as a percentage parameter.
    fn from_bindings(key: &'static str, binder: &mut Binder) -> Self {
        Percent(binder(Parameter { key, sort: PERCENT_SORT, is_always_sampled: true }))
    }
}

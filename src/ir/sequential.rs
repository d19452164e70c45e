//! The sequential form of a program with host threads or deferred tasks.

use std::mem;

use super::{Directive, Program, Step};

impl Program {
    /// Returns this program without parallel regions, task constructs and repetition. Its device
    /// constructs run one after another, in source order.
    pub fn to_sequential(&self) -> Program {
        Program { steps: serialize_steps(self.steps.clone()), repeat_count: 0, ..self.clone() }
    }
}

/// Replaces each parallel region and taskgroup in `steps` by its steps, and removes `taskwait`,
/// `nowait` and `depend`.
fn serialize_steps(steps: Vec<Step>) -> Vec<Step> {
    let mut serialized = Vec::new();
    for mut step in steps {
        step.get_bodies_mut().iter_mut().for_each(|body| *body = serialize_steps(mem::take(body)));
        if let Some(directive) = step.get_directive_mut() {
            *directive = Directive {
                condition: directive.condition,
                ..mem::take(&mut directive.clauses).into()
            };
        }
        match step {
            Step::Parallel(_) | Step::Taskgroup(_) | Step::Taskwait => {
                serialized.extend(step.get_bodies().concat())
            }
            _ => serialized.push(step),
        }
    }
    serialized
}

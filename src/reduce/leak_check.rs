//! Detection of leaked mappings. A leak causes a crash or a stale value only when the storage is
//! mapped again; a presence check before that point detects the leak itself.

use crate::ir::{AccessPath, Feature, Features, Object, Program, Segment, Step, Ty, iter_steps};
use crate::model::TestCase;

/// No further object or member is visited once this many access paths have been collected.
const MAX_PRESENCE_CHECKS: usize = 12;

/// Truncates `reproducer` before it first maps storage again, and appends every legal
/// `omp_target_is_present` check. Returns `None` if it maps nothing again or no check is legal.
pub fn insert_presence_checks(reproducer: &TestCase) -> Option<TestCase> {
    let has_remap = |candidate: &TestCase| candidate.analysis.features.contains(Feature::Remap);
    if !has_remap(reproducer) {
        return None;
    }
    let program = &reproducer.program;
    let prefixes = (1..=program.steps.len()).rev().map(|length| &program.steps[..length]);
    let truncated = prefixes
        .filter(|steps| iter_steps(steps).any(|step| step.get_directive().is_some()))
        .filter_map(|steps| {
            TestCase::new(Program { steps: steps.to_vec(), repeat_count: 0, ..program.clone() })
                .ok()
        })
        .find(|prefix| !has_remap(prefix))?;
    let access_paths = list_scalar_paths(program, &program.objects);
    access_paths.into_iter().fold(None, |checked: Option<TestCase>, access_path| {
        let mut program = checked.as_ref().unwrap_or(&truncated).program.clone();
        program.steps.push(Step::Presence(access_path));
        TestCase::new(program).ok().or(checked)
    })
}

/// Converts `required`, the features with which a presence check detects a leak, into those with
/// which the same leak causes a crash or a stale value.
pub fn replace_presence_with_remap(required: Features) -> Features {
    (required - Feature::PresenceCheck) | Feature::Remap
}

/// Returns the paths of the scalars and pointers of `objects`, through the first element of each
/// array. Stops descending after [`MAX_PRESENCE_CHECKS`] paths.
pub(super) fn list_scalar_paths<'a>(
    program: &Program,
    objects: impl IntoIterator<Item = &'a Object>,
) -> Vec<AccessPath> {
    let mut access_paths = Vec::new();
    for object in objects {
        collect_scalar_paths(program, AccessPath::new(object.name), &object.ty, &mut access_paths);
    }
    access_paths
}

/// Appends to `output` the path of each scalar and pointer at or below `access_path`, whose type is
/// `ty`. Only the first element of each array is visited. Does nothing once `output` has
/// [`MAX_PRESENCE_CHECKS`] paths.
fn collect_scalar_paths(
    program: &Program,
    access_path: AccessPath,
    ty: &Ty,
    output: &mut Vec<AccessPath>,
) {
    match ty {
        _ if output.len() >= MAX_PRESENCE_CHECKS => {}
        Ty::Scalar(_) | Ty::LengthField(_) => output.push(access_path),
        Ty::Array { element, .. } => {
            collect_scalar_paths(
                program,
                access_path.append_segment(Segment::Index(0)),
                element,
                output,
            );
        }
        Ty::Indirect { pointee, .. } => {
            collect_scalar_paths(
                program,
                access_path.append_segment(Segment::Deref),
                pointee,
                output,
            );
            output.push(access_path);
        }
        Ty::Struct(_) => {
            for member in program.get_members(ty) {
                let member_path = access_path.append_segment(Segment::Member(member.name));
                collect_scalar_paths(program, member_path, &member.ty, output);
            }
        }
    }
}

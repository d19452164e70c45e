//! The one-line title of a divergence.

use itertools::Itertools;

use super::divergence::{Divergence, DivergenceKind};
use super::property::{Properties, Property, select_properties};
use crate::model::Phase;

/// Formats `divergence` as a title of at most `max_length` characters: the clause or directive,
/// what goes wrong, and as many of the `necessary` properties as fit, the most specific first.
pub fn format_summary(divergence: &Divergence, necessary: Properties, max_length: usize) -> String {
    let directive = get_directive_name(&divergence.construct);
    let clause = divergence.clause.as_ref().map(|clause| match divergence.key.phase {
        Phase::Update => format!("{directive} {clause}"),
        _ => clause.clone(),
    });
    let (specific_effect, generic_effect) = format_effects(divergence);
    // A shorter form of the sentence is preferred only if it makes room for the first condition.
    let candidates = (clause.iter().chain([&directive]))
        .cartesian_product([specific_effect.as_str(), generic_effect])
        .map(|(subject, effect)| {
            let conditions = necessary - list_implied_properties(subject, necessary);
            let has_leading_condition = |sentence: &str| {
                let leading = conditions.iter().take(1).collect_vec();
                format_sentence(sentence, &leading).len() <= max_length
            };
            let sentence = format!("{subject} {effect}");
            (has_leading_condition(&sentence), append_conditions(&sentence, conditions, max_length))
        })
        .filter(|(_, title)| title.len() <= max_length);
    let title = candidates.find_or_first(|(has_leading_condition, _)| *has_leading_condition);
    title.map_or_else(|| directive.chars().take(max_length).collect(), |(_, title)| title)
}

/// Returns the name of the directive `construct`, such as `target enter data`.
fn get_directive_name(construct: &str) -> String {
    const KEYWORDS: [&str; 11] = [
        "target",
        "enter",
        "exit",
        "data",
        "update",
        "teams",
        "distribute",
        "parallel",
        "for",
        "do",
        "simd",
    ];
    let words = construct.split_whitespace().skip_while(|word| *word != "target");
    words.take_while(|word| KEYWORDS.contains(word)).join(" ")
}

/// Returns two verb phrases for the kind of `divergence`: one that names its item where possible
/// ("does not map a.x"), and a generic one ("leaves data unmapped").
fn format_effects(divergence: &Divergence) -> (String, &'static str) {
    use DivergenceKind as Kind;
    let is_update = divergence.key.phase == Phase::Update;
    let (specific, generic) = match divergence.key.kind {
        Kind::WrongExtent if is_update => (None, "copies the wrong elements"),
        Kind::WrongExtent => (None, "maps the wrong extent"),
        Kind::MissingAllocation => (Some("does not map {}"), "leaves data unmapped"),
        Kind::UnexpectedAllocation => (Some("also maps {}"), "maps too much"),
        Kind::EarlyRelease => (Some("unmaps {} too early"), "unmaps too early"),
        Kind::MissingRelease => (Some("leaves {} mapped"), "leaves data mapped"),
        Kind::MisalignedAllocation => (Some("misaligns {}"), "misaligns the device copy"),
        Kind::MissingAttach => (Some("does not attach {}"), "does not attach a pointer"),
        Kind::WrongAttach => (Some("attaches {} wrongly"), "attaches a pointer wrongly"),
        Kind::MissingCopyToDevice => (Some("skips the copy of {}"), "skips the copy"),
        Kind::MissingCopyToHost => (Some("does not copy {} back"), "skips the copy back"),
        Kind::UnexpectedCopyToDevice => {
            (Some("overwrites {} on the device"), "overwrites device data")
        }
        Kind::UnexpectedCopyToHost => (Some("overwrites {} on the host"), "overwrites host data"),
        Kind::WrongKernelArgument => {
            (Some("passes a wrong address of {}"), "passes a wrong address")
        }
        Kind::KernelFailure => (Some("makes the kernel fail on {}"), "makes the kernel fail"),
        Kind::RuntimeAbort => (None, "aborts at run time"),
        Kind::RuntimeHang => (None, "hangs"),
    };
    (specific.unwrap_or(generic).replace("{}", &divergence.item), generic)
}

/// Returns the properties that a title can omit: those evident from `subject`, its clause or
/// directive text, and those implied by one of `necessary`.
fn list_implied_properties(subject: &str, necessary: Properties) -> Properties {
    let is_clause = subject.contains('(');
    let shown = select_properties([
        (Property::Always, subject.contains("always")),
        (Property::Present, subject.contains("present")),
        (Property::Delete, subject.contains("delete")),
        (Property::Iterator, subject.contains("iterator")),
        (Property::Mapper, subject.contains("mapper")),
        (Property::CombinedConstruct, subject.contains("teams") || subject.contains("parallel")),
    ]);
    // A clause that has no directive in the title is on `target`.
    let clause_syntax = Property::Target
        | Property::Offset
        | Property::SeveralSubscripts
        | Property::Section
        | Property::MemberOfPointee
        | Property::Member;
    let constructs = Property::Target | Property::TargetData | Property::UnstructuredData;
    let implied = necessary.iter().map(|property| match property {
        Property::NestedMapper | Property::MapperOnMember | Property::MapperOnArray => {
            Property::Mapper.into()
        }
        Property::PointerChain | Property::AllocatableComponent => Property::Pointee.into(),
        Property::MemberOfPointee => Property::Member | Property::Pointee,
        Property::NonContiguous => Property::Section.into(),
        Property::CombinedConstruct => Property::Target.into(),
        Property::PartlyPresent => Property::AlreadyPresent.into(),
        Property::RepeatedItem => Property::SiblingItem.into(),
        _ => Properties::empty(),
    });
    shown | implied.sum::<Properties>() | if is_clause { clause_syntax } else { constructs }
}

/// Appends to `sentence` each of `conditions` that keeps it within `max_length` characters.
fn append_conditions(sentence: &str, conditions: Properties, max_length: usize) -> String {
    let mut included = Vec::new();
    for property in conditions {
        included.push(property);
        if format_sentence(sentence, &included).len() > max_length {
            included.pop();
        }
    }
    format_sentence(sentence, &included)
}

/// Joins `sentence` and `conditions`. Conditions that start with the same word share it, and
/// `if` clauses come last.
fn format_sentence(sentence: &str, conditions: &[Property]) -> String {
    let phrases = (conditions.iter())
        .filter_map(|property| property.get_condition().split_once(' '))
        .sorted_by_key(|(first_word, _)| (*first_word == "if", *first_word))
        .chunk_by(|(first_word, _)| *first_word);
    let groups = phrases.into_iter().map(|(first_word, group)| {
        format!(" {first_word} {}", group.map(|(_, rest)| rest).format(" and "))
    });
    sentence.to_owned() + &groups.collect::<String>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::{DivergenceKey, Layer};
    use crate::model::Rule;

    fn build_divergence(clause: Option<&str>) -> Divergence {
        let (kind, properties) = (DivergenceKind::MissingAllocation, Properties::empty());
        Divergence {
            key: DivergenceKey { kind, phase: Phase::Entry, layer: Layer::Compiler, properties },
            construct: "#pragma omp target enter data map(to: a.s[0:2]) nowait".into(),
            line: 1,
            clause: clause.map(str::to_owned),
            item: "a.s[1].p[0]".into(),
            expected: String::new(),
            actual: String::new(),
            rule: Rule::MapEntry,
            layer_reason: String::new(),
            fault: None,
            step_index: 0,
        }
    }

    #[test]
    fn a_title_omits_what_its_clause_shows_or_another_condition_implies() {
        let necessary = Property::NestedMapper | Property::Mapper | Property::Section;
        assert_eq!(
            format_summary(&build_divergence(Some("map(to: a.s[0:2])")), necessary, 90),
            "map(to: a.s[0:2]) does not map a.s[1].p[0] with nested mappers"
        );
    }

    #[test]
    fn a_title_names_the_directive_of_an_implicit_map() {
        assert_eq!(
            format_summary(&build_divergence(None), Property::UnstructuredData.into(), 90),
            "target enter data does not map a.s[1].p[0]"
        );
    }

    #[test]
    fn a_title_never_exceeds_max_length() {
        let divergence = build_divergence(Some("map(to: a.s[0:2])"));
        for max_length in 0..120 {
            assert!(format_summary(&divergence, Properties::all(), max_length).len() <= max_length);
        }
    }
}

//! "Did you mean" suggestions for misspelled names.

/// Returns the candidate with the smallest edit distance to the first 64 characters of `name` in
/// lower case, however large that distance; `None` only if there are no candidates.
pub fn find_nearest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let name: String = name.to_lowercase().chars().take(64).collect();
    candidates.into_iter().min_by_key(|candidate| strsim::damerau_levenshtein(&name, candidate))
}

/// Returns an error message suffix that suggests the candidate nearest to `name`. It is empty if
/// there are no candidates.
pub fn format_suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    find_nearest(name, candidates)
        .map(|nearest| format!("; did you mean `{nearest}`?"))
        .unwrap_or_default()
}

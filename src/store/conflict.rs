//! Git's merge-conflict markers in stored files.

/// Returns the one-based number of the line that opens the first conflict in `text`.
pub fn find_conflict_marker(text: &str) -> Option<usize> {
    text.lines().position(|line| line.starts_with("<<<<<<<")).map(|index| index + 1)
}

/// Splits `text`, which has conflict markers, into its two versions: ours, then theirs.
pub fn split_conflict(text: &str) -> [String; 2] {
    let mut versions = [String::new(), String::new()];
    let mut active_versions = 0..2;
    for line in text.split_inclusive('\n') {
        match line.get(..7) {
            Some("<<<<<<<") => active_versions = 0..1,
            Some("|||||||") => active_versions = 0..0,
            Some("=======") => active_versions = 1..2,
            Some(">>>>>>>") => active_versions = 0..2,
            _ => versions[active_versions.clone()]
                .iter_mut()
                .for_each(|version| version.push_str(line)),
        }
    }
    versions
}

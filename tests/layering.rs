//! Enforces the dependency direction between modules, and the size of directories.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const PURE: &str = "util ir model emit";
const RUN: &str = "util ir model emit diagnose sys privacy store toolchain";

/// Returns the modules that each top-level module may import.
fn get_allowed_imports() -> BTreeMap<&'static str, String> {
    BTreeMap::from([
        ("util", String::new()),
        ("ir", "util".into()),
        ("model", "util ir".into()),
        ("emit", "util ir model".into()),
        ("generate", "util ir model".into()),
        ("reduce", "util ir model".into()),
        ("diagnose", PURE.into()),
        ("privacy", "util".into()),
        ("sys", "util privacy".into()),
        ("store", "util sys".into()),
        ("toolchain", "util ir sys privacy store".into()),
        ("exec", RUN.into()),
        ("finding", format!("{RUN} reduce exec")),
        ("campaign", format!("{RUN} reduce exec finding generate")),
        ("recheck", format!("{RUN} reduce exec finding")),
        ("report", format!("{RUN} reduce exec finding")),
        ("triage", format!("{RUN} reduce exec finding campaign recheck")),
        ("workflow", format!("{RUN} reduce exec finding generate campaign recheck report triage")),
        (
            "bench",
            format!("{RUN} reduce exec finding generate campaign recheck report triage workflow"),
        ),
        (
            "cli",
            format!(
                "{RUN} reduce exec finding generate campaign recheck report triage workflow bench"
            ),
        ),
    ])
}

fn list_entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn list_directories(root: &Path) -> Vec<PathBuf> {
    let children = list_entries(root).into_iter().filter(|path| path.is_dir());
    children.flat_map(|child| list_directories(&child)).chain([root.to_owned()]).collect()
}

/// Returns the code of a file or directory, without comments and tests.
fn read_code(path: &Path) -> String {
    if path.file_stem().unwrap() == "tests" {
        String::new()
    } else if path.is_dir() {
        list_entries(path).iter().map(|entry| read_code(entry)).collect()
    } else if path.is_file() && path.extension().is_some_and(|extension| extension == "rs") {
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.flat_map(|line| [line, "\n"]).collect()
    } else {
        String::new()
    }
}

/// Returns the first path segment after each `prefix::` in `code`, also inside a `{…}` group.
fn find_imports(code: &str, prefix: &str) -> BTreeSet<String> {
    let pattern = format!(r"(?:^|[^:\w]){prefix}::(?:(\w+)|\{{([^;]*)\}};)");
    let nested_group = Regex::new(r"\{[^{}]*\}").unwrap();
    let mut imports = BTreeSet::new();
    for captures in Regex::new(&pattern).unwrap().captures_iter(code) {
        let list = captures.get(1).or(captures.get(2)).unwrap().as_str();
        let list = nested_group.replace_all(list, "");
        imports.extend(list.split(',').map(|path| path.split("::").next().unwrap().trim().into()));
    }
    imports.remove("");
    imports
}

fn find_cycle(graph: &BTreeMap<String, BTreeSet<String>>) -> Vec<&String> {
    let mut remaining: Vec<&String> = graph.keys().collect();
    while let Some(index) = (remaining.iter())
        .position(|node| !remaining.iter().any(|other| graph[*node].contains(*other)))
    {
        remaining.remove(index);
    }
    remaining
}

#[test]
fn each_module_imports_only_lower_layers() {
    let allowed_imports = get_allowed_imports();
    let mut violations = Vec::new();
    let mut graph = BTreeMap::new();
    for directory in list_entries(Path::new("src")).into_iter().filter(|path| path.is_dir()) {
        let module = directory.file_name().unwrap().to_str().unwrap().to_owned();
        let mut imports = find_imports(&read_code(&directory), "crate");
        imports.remove(&module);
        let allowed: Vec<_> = allowed_imports[module.as_str()].split(' ').collect();
        let forbidden = imports.iter().filter(|import| !allowed.contains(&import.as_str()));
        violations.extend(forbidden.map(|import| format!("{module} imports {import}")));
        graph.insert(module, imports);
    }
    assert!(graph["cli"].contains("workflow"), "the scan must find imports");
    assert_eq!(violations, [""; 0]);
    assert_eq!(find_cycle(&graph), [""; 0]);
}

#[test]
fn sibling_modules_have_no_import_cycle() {
    let mut cycles = Vec::new();
    for directory in list_directories(Path::new("src")) {
        let path = directory.strip_prefix("src").unwrap().to_str().unwrap().replace('/', "::");
        let mut graph = BTreeMap::new();
        for entry in list_entries(&directory) {
            let name = entry.file_stem().unwrap().to_str().unwrap().to_owned();
            let code = read_code(&entry);
            let mut imports = find_imports(&code, &format!("crate::{path}"));
            imports.extend(match entry.is_dir() {
                true => find_imports(&read_code(&entry.join("mod.rs")), "super"),
                false => find_imports(&code, "super"),
            });
            imports.remove(&name);
            if name != "mod" && !code.is_empty() {
                graph.insert(name, imports);
            }
        }
        let cycle = find_cycle(&graph);
        cycles.extend((!cycle.is_empty()).then(|| format!("{path}: {cycle:?}")));
    }
    assert_eq!(cycles, [""; 0]);
}

#[test]
fn pure_modules_use_no_files_processes_or_clocks() {
    for module in ["util", "ir", "model", "emit", "generate", "reduce", "diagnose"] {
        let code = read_code(&Path::new("src").join(module));
        for api in ["std::fs", "std::process", "std::env", "Instant::", "println!"] {
            assert!(!code.contains(api), "{module} uses {api}");
        }
    }
}

#[test]
fn no_directory_has_more_than_20_files() {
    let mut directories = list_directories(Path::new("src"));
    directories.retain(|path| list_entries(path).iter().filter(|it| it.is_file()).count() > 20);
    assert_eq!(directories, Vec::<PathBuf>::new());
}

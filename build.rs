//! Selects the files of `findings/` that the binary embeds, and rebuilds the crate when an embedded
//! directory changes.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The files that loading a finding does not read.
const SKIPPED_FILES: [&str; 3] = ["README.md", "report.md", "reproduce.sh"];

fn collect_files(directory: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            collect_files(&path, files)?;
        } else if !SKIPPED_FILES.iter().any(|name| path.ends_with(name)) {
            files.push(path);
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    for directory in ["findings", "grammars", "seeds"] {
        println!("cargo::rerun-if-changed={directory}");
    }
    let mut files = Vec::new();
    collect_files(Path::new("findings"), &mut files)?;
    files.sort();
    let mut code = String::from("&[\n");
    for path in files {
        let name = path.strip_prefix("findings").expect("the path is below findings/");
        code += &format!(
            "({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n"
        );
    }
    let output_directory = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&output_directory).join("findings.rs"), code + "]\n")
}

//! The C code that is linked into programs: which files a build needs, and their objects.

use std::fs;

use super::config::Support;
use super::{Error, Result, Toolchain, cache};
use crate::ir::Lang;
use crate::sys::scratch::to_write_error;

/// A C file, and the flags that it is compiled with besides [`FLAGS`].
#[derive(Clone, Copy)]
pub struct SupportFile<'a> {
    pub name: &'a str,
    pub text: &'a str,
    pub flags: &'a [&'a str],
}

macro_rules! support_file {
    ($name:literal $(, $flag:literal)*) => {
        SupportFile { name: $name, text: include_str!($name), flags: &[$($flag),*] }
    };
}

pub const FLAGS: [&str; 3] = ["-O1", "-fPIC", "-c"];
pub const HEADER: SupportFile = support_file!("device.h");
/// Linked into the device image, not the executable.
pub const FLANG_DEVICE: SupportFile = support_file!("flang.c");
pub const FORKING_DRIVER: SupportFile = support_file!("driver.c");
pub const INLINE_DRIVER: SupportFile = support_file!("driver.c", "-DMAPSMITH_INLINE");
pub const TRACE: SupportFile = support_file!("trace.c");
const MEMORY: SupportFile = support_file!("memory.c", "-fno-builtin");
const FENCE: SupportFile = support_file!("fence.c");
const LLVM: SupportFile = support_file!("llvm.c");
const GCC: SupportFile = support_file!("gcc.c");
pub const GPU_LISTER: SupportFile = support_file!("gpus.c");

/// Returns the files that implement the CPU device for the runtime `support` and for `lang`.
pub fn list_device_files(support: Option<Support>, lang: Lang) -> &'static [SupportFile<'static>] {
    match (support, lang) {
        (None, _) => &[],
        (Some(Support::Gcc), _) => &[MEMORY, FENCE, GCC],
        (Some(Support::Llvm), Lang::C) => &[MEMORY, FENCE, LLVM],
        (Some(Support::Llvm), Lang::Fortran) => &[MEMORY, FENCE, LLVM, FLANG_DEVICE],
    }
}

/// Returns a hash of the support code that the canary and the probes link.
pub fn compute_fingerprint() -> String {
    cache::compute_key(
        &[HEADER, FLANG_DEVICE, INLINE_DRIVER, MEMORY, FENCE, LLVM, GCC]
            .map(|support_file| support_file.text),
    )
}

impl Toolchain {
    /// Returns the path of the object file of `support_file`, which is built once and then cached.
    pub(super) fn get_or_build_object(&self, support_file: SupportFile) -> Result<String> {
        let flags = support_file.flags.join(" ");
        let name =
            cache::compute_key(&[&self.support_identity, support_file.text, HEADER.text, &flags])
                + ".o";
        let path = self.launcher.scratch.path().join(&name);
        let mut written_objects = self.objects.lock();
        if !written_objects.contains(&name) {
            let object = match cache::read_entry(&name) {
                Some(object) => object,
                None => {
                    let directory = self.compile_support(support_file, &FLAGS)?;
                    let built = fs::read(directory.path().join("output"));
                    let object = built.map_err(to_write_error(directory.path()))?;
                    cache::write_entry(&name, &object);
                    object
                }
            };
            // Another toolchain may share the scratch directory, and be linking this file right now.
            crate::store::write_file(&path, object)
                .map_err(|error| Error::Environment(format!("{error:#}")))?;
            written_objects.insert(name);
        }
        Ok(path.display().to_string())
    }

    /// Compiles `support_file` into the file `output` of a new directory.
    pub(super) fn compile_support(
        &self,
        support_file: SupportFile,
        flags: &[&str],
    ) -> Result<tempfile::TempDir> {
        let directory = self.launcher.scratch.create_directory(&[
            (support_file.name, support_file.text),
            (HEADER.name, HEADER.text),
        ])?;
        let compiler = self.spec.get_support_compiler();
        let words =
            [&[compiler, support_file.name, "-o", "output"], flags, support_file.flags].concat();
        let mut arguments: Vec<String> = words.into_iter().map(String::from).collect();
        arguments.extend(self.list_build_tree_flags());
        match self.run_compiler(directory.path(), arguments, self.create_build_env(), 1)?.failure {
            None => Ok(directory),
            Some(failure) => Err(Error::Environment(format!(
                "{compiler} cannot build mapsmith's {}: {}",
                support_file.name, failure.message
            ))),
        }
    }
}

//! Locates a toolchain's compilers, installation root and GPUs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::toolchain::config::{Device, ToolchainSpec};
use crate::toolchain::run::command::Phase;
use crate::toolchain::run::gpu_pool::GpuPool;
use crate::toolchain::run::launcher::Launcher;
use crate::toolchain::support::GPU_LISTER;
use crate::toolchain::{Error, Result, Toolchain, cache};

impl Toolchain {
    /// Creates a toolchain none of whose compilers has been probed yet.
    pub(super) fn new(name: &str, spec: ToolchainSpec, launcher: Launcher) -> Toolchain {
        Toolchain {
            name: name.to_owned(),
            arch: spec.arch.clone().unwrap_or_else(|| Device::Cpu.to_string()),
            spec,
            launcher,
            root: None,
            support_identity: String::new(),
            gpus: Default::default(),
            capabilities: Default::default(),
            objects: Default::default(),
            sanitizers: Default::default(),
            health: Default::default(),
        }
    }

    /// Locates the C compiler for the support code, and stores its fingerprint in
    /// `support_identity`.
    pub(super) fn find_support_compiler(&mut self) -> Result<()> {
        self.support_identity =
            self.fingerprint_files(&[self.locate_command(self.spec.get_support_compiler())?])?;
        Ok(())
    }

    /// Sets the GPUs and, if builds are local, the installation root of the compiler.
    pub(super) fn find_installation_and_gpus(&mut self) -> Result<()> {
        let compiler = self.spec.c.as_ref().or(self.spec.fortran.as_ref());
        if let Some(compiler) = compiler.filter(|_| self.launcher.is_local(Phase::Build)) {
            self.root = find_installation_root(Path::new(&self.locate_command(compiler)?));
        }
        self.find_gpus()
    }

    /// Sets the GPU architecture and pool from the configuration, or else from the driver. Does
    /// nothing unless the device is a GPU.
    fn find_gpus(&mut self) -> Result<()> {
        let Some(device) = self.spec.device.filter(|_| self.spec.is_gpu()) else { return Ok(()) };
        let is_configured = self.spec.arch.is_some() && self.spec.gpus.is_some();
        let results = if is_configured { Vec::new() } else { self.list_gpus(device)? };
        let column = |index| results.iter().filter_map(move |line| line.split(' ').nth(index));
        self.arch =
            self.spec.arch.clone().or(column(0).next().map(String::from)).ok_or_else(|| {
                let vendor = device.to_string().to_uppercase();
                Error::Environment(format!("no {vendor} GPU answers here, and no `arch` is given"))
            })?;
        let count = self.spec.gpus.map_or(results.len().max(1), usize::from);
        let mib = column(1).flat_map(str::parse).min();
        self.gpus = GpuPool::new(&self.spec, &self.launcher, count, mib).into();
        Ok(())
    }

    /// Returns the path of `command`, after `setup` and through the build launcher.
    pub(super) fn locate_command(&self, command: &str) -> Result<String> {
        let results = self
            .launcher
            .run_utility_command(Phase::Build, &["sh", "-c", r#"command -v "$0""#, command])?;
        let path = results.stdout.lines().next().map(String::from);
        path.ok_or_else(|| Error::Environment(format!("the command {command} was not found")))
    }

    /// Returns a hash of the size and modification time of each of `files`.
    pub(super) fn fingerprint_files(&self, files: &[String]) -> Result<String> {
        let listing = if self.launcher.is_local(Phase::Build) {
            let results = files.iter().filter_map(|file| Some((file, fs::metadata(file).ok()?)));
            results
                .map(|(file, metadata)| {
                    format!(
                        "{} {}.{} {file}",
                        metadata.size(),
                        metadata.mtime(),
                        metadata.mtime_nsec()
                    )
                })
                .join("\n")
        } else {
            let mut arguments = vec!["stat", "-L", "-c", "%s %y %n", "--"];
            arguments.extend(files.iter().map(String::as_str));
            self.launcher.run_utility_command(Phase::Build, &arguments)?.stdout
        };
        Ok(cache::compute_key(&[&listing]))
    }

    /// Returns one line for each GPU of type `device`: its architecture and, if known, its memory
    /// in MiB.
    fn list_gpus(&self, device: Device) -> Result<Vec<String>> {
        let directory = self.compile_support(GPU_LISTER, &["-ldl"])?;
        let lister = directory.path().join("output").display().to_string();
        let mut env = self.spec.env.clone();
        env.retain(|_, value| !value.contains('{'));
        let arguments = [&*lister, &device.to_string()];
        let process_output = self.launcher.run_utility_with_env(Phase::Run, &arguments, env)?;
        Ok(process_output.stdout.lines().map(String::from).collect())
    }
}

/// Returns the install prefix or build tree of `compiler`, unless that is `/usr` or `/`.
fn find_installation_root(compiler: &Path) -> Option<PathBuf> {
    let root = fs::canonicalize(compiler).ok()?.ancestors().nth(2)?.to_owned();
    (root != Path::new("/usr") && root != Path::new("/")).then_some(root)
}

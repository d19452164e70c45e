//! Shared test support: a temporary workspace, and the compilers that `make test` installs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// The root directory of the repository.
pub const PROJECT_ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The shell command prefix that runs a command in the tree of the newest compilers.
pub fn format_newest_tree_launcher() -> String {
    let tree = std::env::var("MAPSMITH_TREE").unwrap_or_else(|_| "/opt/mapsmith-tree".into());
    format!("\"{PROJECT_ROOT}/scripts/in-tree\" \"{tree}\"")
}

/// Entries of mapsmith.toml for `gcc-16-cpu` and `llvm-23-cpu`, which are in a separate tree.
pub fn format_newest_compilers_config() -> String {
    let launcher = format!("launcher = '{}'", format_newest_tree_launcher());
    format!(
        "[toolchains.gcc-16-cpu]\nextends = 'gcc-cpu'\nc = 'gcc-16'\nfortran = 'gfortran-16'\n\
         {launcher}\n\
         [toolchains.llvm-23-cpu]\nextends = 'llvm-cpu'\nc = 'clang-23'\nfortran = 'flang-23'\n\
         {launcher}\n"
    )
}

/// An empty workspace.
pub struct TestWorkspace(TempDir);

/// The exit status and the output of a finished command.
#[derive(Debug)]
pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl TestWorkspace {
    pub fn new() -> TestWorkspace {
        TestWorkspace(TempDir::new().unwrap())
    }

    /// A workspace whose mapsmith.toml is `config`.
    pub fn with_config(config: &str) -> TestWorkspace {
        let workspace = TestWorkspace::new();
        workspace.write_file("mapsmith.toml", config);
        workspace
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write_file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Writes an executable bash script.
    pub fn write_script(&self, name: &str, body: &str) -> PathBuf {
        let path = self.write_file(name, &format!("#!/bin/bash\n{body}\n"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Builds a mapsmith command for this workspace, with `arguments` split as a shell would split them.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mapsmith"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.path());
        command
    }

    pub fn run_mapsmith(&self, arguments: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(arguments))
    }
}

impl CommandOutput {
    pub fn from_command(command: &mut Command) -> CommandOutput {
        let output = command.output().unwrap();
        let decode = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or(-1);
        CommandOutput { status, stdout: decode(&output.stdout), stderr: decode(&output.stderr) }
    }

    /// Asserts the exit status, and shows all output if it differs.
    #[track_caller]
    pub fn assert_exit_code(self, status: i32) -> CommandOutput {
        assert_eq!(self.status, status, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Discovers the toolchain called `name`, for tests of the library.
pub fn discover_toolchain(workspace: &TestWorkspace, name: &str) -> mapsmith::toolchain::Toolchain {
    let config = Some(workspace.path().join("mapsmith.toml")).filter(|file| file.exists());
    let discovered = mapsmith::toolchain::DiscoveredToolchains::discover(
        config.as_deref(),
        &[name.to_owned()],
        Default::default(),
    );
    discovered.and_then(|discovered| discovered.into_working()).unwrap().remove(0)
}

/// Returns the stored text of the signature of `observation`, or an empty string if it has none.
pub fn format_signature(observation: &mapsmith::toolchain::Observation) -> String {
    observation.signature.as_ref().map(ToString::to_string).unwrap_or_default()
}

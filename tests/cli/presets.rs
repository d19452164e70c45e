//! The GPU presets, against a stub that records its command line and replays saved output.

use std::fs;

use crate::support::{PROJECT_ROOT, TestWorkspace, format_newest_compilers_config};

/// Writes a script in place of an executable. A source that names a file of saved output gets it.
const STUB_COMPILER: &str = r#"
here=${0%/*}
[[ $1 == --version ]] && echo "stand-in 1.0" && exit
[[ $* == *"-o output"* ]] && exec touch output
saved=$(grep -ho 'saved:[a-z-]*' program.*)
replay=:
if [[ $saved ]]; then
  echo "${0##*/} $*" >> "$here/log"
  saved=$here/saved-output/${saved#*:}.txt
  read -r stage status _ < "$saved"
  replay="echo xnack=\$HSA_XNACK \$OMP_TARGET_OFFLOAD >> '$here/log'; tail -n +3 '$saved' >&2; exit $status"
  [[ $stage == build ]] && eval "$replay"
fi
[[ $* == *mem:managed* ]] && managed=1
cat > program <<END
#!/bin/bash
$replay
canary="canary 2 140 0 ${managed:-\${HSA_XNACK:-0\}}"
for entry; do printf '\n@mapsmith begin\n%s\ncheck=pass\n\n@mapsmith end 0 1\n' "\$canary"; done
[[ \$1 ]] || echo "\$canary"
END
chmod +x program"#;

/// Replays `saved` on a preset, and returns the first result's outcome and the stub's log.
fn replay_saved_output(
    preset: &str,
    arch: &str,
    compiler: &str,
    file: &str,
    saved: &str,
) -> (String, String) {
    let workspace = TestWorkspace::with_config(&format!(
        "[toolchains.t]\nextends = '{preset}'\narch = '{arch}'\ngpus = 1\nfast-flags = []\n\
         setup = 'PATH=$STAND_INS:$PATH'"
    ));
    for name in [
        "gcc",
        "gfortran",
        "clang",
        "flang",
        "amdclang",
        "amdflang",
        "craycc",
        "ftn",
        "nvc",
        "nvfortran",
    ] {
        workspace.write_script(&format!("bin/{name}"), STUB_COMPILER);
    }
    let bin = workspace.path().join("bin");
    std::os::unix::fs::symlink(
        format!("{PROJECT_ROOT}/tests/saved-output"),
        bin.join("saved-output"),
    )
    .unwrap();
    workspace.write_file(file, &format!("saved:{saved}"));
    let mut command = workspace.build_command(&format!("replay {file} --toolchain t --json"));
    let json = crate::support::CommandOutput::from_command(command.env("STAND_INS", &bin))
        .assert_exit_code(1)
        .parse_json();
    let log = fs::read_to_string(bin.join("log")).unwrap();
    assert!(log.starts_with(&format!("{compiler} ")), "{log}");
    (json["cells"][0]["outcome"].as_str().unwrap().to_owned(), log)
}

#[test]
fn each_preset_gives_its_command_line_and_reads_its_messages() {
    let amd = ["xnack=0 mandatory", "xnack=1 mandatory"];
    let cray = "-fopenmp -fopenmp-targets=amdgcn-amd-amdhsa -Xopenmp-target=amdgcn-amd-amdhsa -march=gfx942";
    let nvptx = "-foffload=nvptx-none -foffload-options=nvptx-none=-march-map=sm_80 \
                 -foffload-options=nvptx-none=-latomic";
    let amdgcn = "-foffload=amdgcn-amdhsa -foffload-options=amdgcn-amdhsa=-march=gfx942";
    let offload_arch = "-fopenmp -fopenmp-version=52 --offload-arch=gfx942";
    let nvhpc =
        ["-mp=gpu -gpu=cc90 -gpu=mem:separate -O2", "-mp=gpu -gpu=cc90 -gpu=mem:managed -O2"];
    let cases: [(_, _, _, _, &[&str]); 10] = [
        ("gcc-nvptx", "gcc", "libgomp-cuda-fault", "crash", &[nvptx]),
        ("gcc-amdgcn", "gfortran", "hsa-fault", "crash", &[amdgcn, amd[0], amd[1]]),
        ("llvm-nvptx", "clang", "clang-crash", "compiler-crash", &["--offload-arch=sm_90"]),
        ("llvm-amdgcn", "flang", "flang-rejects", "rejected", &[offload_arch]),
        ("rocm-amdgcn", "amdflang", "amdgpu-fault", "crash", &[offload_arch, amd[0], amd[1]]),
        ("cce-amdgcn", "craycc", "hsa-fault", "crash", &[cray, amd[0], amd[1]]),
        ("cce-amdgcn", "ftn", "cce-crash", "compiler-crash", &["ftn -fopenmp -O2 program.f90"]),
        ("nvhpc-nvptx", "nvc", "nvc-rejects", "rejected", &nvhpc),
        ("nvhpc-nvptx", "nvfortran", "nvhpc-fault", "crash", &nvhpc),
        ("nvhpc-nvptx", "nvfortran", "nvfortran-crash", "compiler-crash", &nvhpc),
    ];
    for (preset, compiler, saved, outcome, lines) in cases {
        let arch = if preset.ends_with("nvptx") { "sm_90" } else { "gfx942" };
        let is_fortran = ["fortran", "flang", "ftn"].iter().any(|name| compiler.contains(name));
        let (actual_outcome, log) = replay_saved_output(
            preset,
            arch,
            compiler,
            if is_fortran { "a.f90" } else { "a.c" },
            saved,
        );
        assert_eq!(actual_outcome, outcome, "{preset}");
        assert!(lines.iter().all(|line| log.contains(line)), "{preset}: {log}");
    }
}

/// The real nvptx compiler accepts the preset's flags, and a stub driver names the GPUs.
/// That driver can do no more, so the canary gets as far as running.
#[test]
fn gcc_builds_for_the_gpu_that_the_driver_reports() {
    let workspace = TestWorkspace::new();
    let driver = "int cuInit(unsigned flags) { return 0; }\n\
                  int cuDeviceGet(int *device, int i) { return (*device = i) > 1; }\n\
                  int cuDeviceTotalMem_v2(long *bytes, int device) { return !(*bytes = 1L << 36); }\n\
                  int cuDeviceGetAttribute(int *value, int which, int device) {\n\
                  *value = which == 75 ? 9 : 0; return 0; }";
    workspace.write_file("cuda.c", driver);
    let mut build = std::process::Command::new("gcc-12");
    build.args(["-shared", "-fPIC", "cuda.c", "-o", "libcuda.so.1"]).current_dir(workspace.path());
    crate::support::CommandOutput::from_command(&mut build).assert_exit_code(0);
    let entry = format_newest_compilers_config()
        .replace("gcc-cpu", "gcc-nvptx")
        .replace("fortran = 'gfortran-16'", "");
    let with_driver =
        format!("c = 'gcc-16'\nenv = {{ LD_LIBRARY_PATH = '{}' }}", workspace.path().display());
    for (config, reason) in [
        (entry.clone(), "no NVIDIA GPU answers"),
        (entry.replace("c = 'gcc-16'", &with_driver), "a trivial program gives"),
    ] {
        workspace.write_file("mapsmith.toml", &config);
        let output =
            workspace.run_mapsmith("toolchains --toolchain gcc-16-cpu").assert_exit_code(3);
        assert!(output.stdout.contains(reason), "{output:?}");
    }
}

//! Discovery, canaries, probes and their cache.

use std::fs;

use serde_json::{Value, json};

use crate::support::{CommandOutput, TestWorkspace, format_newest_compilers_config};

const CLANG_FLAGS: &str = "-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu";
const TRIVIAL_PROGRAM: &str =
    "int main(void) { int x = 1;\n#pragma omp target map(x)\nx = 0;\nreturn x; }";

fn describe_toolchain(workspace: &TestWorkspace, name: &str) -> Value {
    let output = workspace
        .run_mapsmith(&format!("toolchains --json --toolchain {name}"))
        .assert_exit_code(0);
    output.parse_json()["toolchains"][0].clone()
}

fn lacks_feature(compiler: &Value, feature: &str) -> bool {
    compiler["unsupported"].as_array().unwrap().contains(&json!(feature))
}

#[test]
fn compilers_are_listed_with_their_runtimes_and_features() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    let llvm = describe_toolchain(&workspace, "clang-22");
    assert_eq!((&llvm["name"], &llvm["device"]), (&json!("llvm-22-cpu"), &json!("cpu")));
    assert_eq!((&llvm["modes"], &llvm["cxx"]), (&json!(["separate"]), &json!(true)));
    assert!(llvm["compilers"]["c"]["libraries"].to_string().contains("libomptarget.so.22"));
    assert_eq!(llvm["compilers"]["c"]["unsupported"], json!([]));
    assert!(!lacks_feature(&llvm["compilers"]["fortran"], "nested-mapper"));
    assert!(lacks_feature(&llvm["compilers"]["fortran"], "firstprivate"));

    assert!(lacks_feature(
        &describe_toolchain(&workspace, "gcc-12-cpu")["compilers"]["c"],
        "mapper"
    ));
    let gcc = describe_toolchain(&workspace, "gcc-16");
    assert!(
        !lacks_feature(&gcc["compilers"]["c"], "mapper")
            && lacks_feature(&gcc["compilers"]["fortran"], "mapper")
    );
    for feature in ["strided-update", "mapper-on-array", "mapper-on-data"] {
        assert!(lacks_feature(&gcc["compilers"]["c"], feature), "{feature}");
    }
    let config = "[toolchains.t]\nextends = 'gcc-cpu'\nc = 'gcc-12'\n\
                  unsupported-up-to = { always = 12, if-clause = 11 }";
    let gcc = &describe_toolchain(&TestWorkspace::with_config(config), "t")["compilers"]["c"];
    assert!(lacks_feature(gcc, "always") && !lacks_feature(gcc, "if-clause"));
}

#[test]
fn unknown_toolchain_name_suggests_the_closest_match() {
    let output =
        TestWorkspace::new().run_mapsmith("toolchains --toolchain gcc-12-cup").assert_exit_code(2);
    assert!(output.stderr.contains("did you mean `gcc-12-cpu`"), "{output:?}");
}

#[test]
fn missing_compilers_give_an_installation_hint() {
    let workspace = TestWorkspace::new();
    let output = CommandOutput::from_command(
        workspace.build_command("toolchains").env("PATH", workspace.path()),
    )
    .assert_exit_code(3);
    assert!(output.stderr.contains("install clang or flang"), "{output:?}");
}

#[test]
fn a_broken_toolchain_gives_one_message_and_no_verdict() {
    let workspace = TestWorkspace::new();
    workspace.write_file("a.c", TRIVIAL_PROGRAM);
    let miscompile = "sed -i 's/count + 1/count + 2/' program.c 2>/dev/null; exec gcc-12 \"$@\"";
    let miscompiler = workspace.write_script("miscompiler", miscompile);
    let rename_runtime = "gcc-12 \"$@\" && { sed -i 's/libgomp.so.1/libgone.so.1/' program || :; }";
    let unloadable_compiler = workspace.write_script("loser", rename_runtime);
    let gcc = "extends = 'gcc-cpu'\nfast-flags = []";
    for (entry, reason) in [
        (
            "device = 'cpu'\nc = 'gcc-12'\nflags = '-fopenmp -foffload=disable'".into(),
            "on the host",
        ),
        (format!("{gcc}\nc = '{}'", miscompiler.display()), "miscompiles"),
        (format!("{gcc}\nc = '{}'", unloadable_compiler.display()), "libgone.so.1: cannot open"),
        (format!("{gcc}\nc = 'gcc-none'"), "gcc-none was not found"),
        (format!("{gcc}\nsetup = 'echo no such module; false'"), "no such module"),
        (format!("{gcc}\nlauncher = 'false'"), "the launcher false started nothing"),
        (format!("{gcc}\nc = 'gcc-12'\nmodes = [{{ name = 'usm', shared = true }}]"), "mode usm"),
    ] {
        workspace.write_file("mapsmith.toml", &format!("[toolchains.broken]\n{entry}"));
        let output = workspace.run_mapsmith("replay a.c --toolchain broken").assert_exit_code(3);
        assert_eq!((output.stderr.matches(reason).count(), &*output.stdout), (1, ""), "{output:?}");
        assert!(output.stderr.contains("fix: "), "{output:?}");
    }
}

#[test]
fn a_flag_set_that_breaks_the_canary_is_left_out_with_one_warning() {
    let workspace = TestWorkspace::new();
    let reject_debug_flag =
        r#"[[ " $* " == *" -g "* && ! -e $0.cured ]] && echo 'error resolving libg.a' && exit 1"#;
    let compiler =
        workspace.write_script("cc", &format!("{reject_debug_flag}; exec gcc-12 \"$@\""));
    let entry = format!("[toolchains.t]\nextends = 'gcc-cpu'\nc = '{}'", compiler.display());
    workspace.write_file("mapsmith.toml", &entry);
    workspace.write_file("a.c", TRIVIAL_PROGRAM);
    let output = workspace.run_mapsmith("replay a.c --toolchain t --all-flags").assert_exit_code(0);
    assert!(output.stdout.contains("-O3") && !output.stdout.contains("-O0"), "{output:?}");
    let warning = "t is not used with `-O0 -g`: a trivial program does not build: error resolving";
    assert_eq!(output.stderr.matches(warning).count(), 1, "{output:?}");

    workspace.write_file("cc.cured", "");
    let output = workspace.run_mapsmith("replay a.c --toolchain t --all-flags").assert_exit_code(0);
    assert!(output.stdout.contains("-O0 -g") && !output.stderr.contains(warning), "{output:?}");
}

#[test]
fn any_compiler_can_be_described_without_a_preset() {
    let workspace = TestWorkspace::with_config(&format!(
        "\u{feff}[toolchains.mine]\r\ndevice = 'cpu'\r\nc = 'my-cc'\r\nflags = '{CLANG_FLAGS}'\r\n\
         fast-flags = ['-fuse-ld=lld']\r\nsetup = 'PATH=$TOOLS:$PATH; export LOADED=yes'\r\n"
    ));
    workspace.write_script("tools/my-cc", "[ \"$LOADED\" ] && exec clang-22 \"$@\"");
    workspace.write_file("a.c", TRIVIAL_PROGRAM);
    let mut replay = workspace.build_command("replay a.c --toolchain mine --json");
    let output = CommandOutput::from_command(replay.env("TOOLS", workspace.path().join("tools")))
        .assert_exit_code(0);
    assert_eq!(output.parse_json()["cells"][0]["outcome"], "pass");
}

#[test]
fn a_prefix_uses_its_own_runtime_and_a_rebuilt_runtime_is_probed_again() {
    let workspace = TestWorkspace::new();
    let log = workspace.path().join("builds");
    let record = format!("echo \"$@\" >> '{}'; exec gcc-12 \"$@\"", log.display());
    workspace.write_script("prefix/bin/gcc", &record);
    let runtime = workspace.write_file("prefix/lib64/libgomp.so.1", "");
    let install_runtime = || fs::copy("/usr/lib/x86_64-linux-gnu/libgomp.so.1", &runtime).unwrap();
    let count_builds = || fs::read_to_string(&log).unwrap().matches("program.c").count();
    let compiler = || describe_toolchain(&workspace, "./prefix")["compilers"]["c"].clone();

    install_runtime();
    let (first, after_first) = (compiler(), count_builds());
    assert_eq!(first["libraries"], json!([runtime.canonicalize().unwrap()]));
    assert_eq!(
        (compiler(), count_builds()),
        (first.clone(), after_first),
        "the cache was not used"
    );
    install_runtime();
    assert_ne!(compiler()["identity"], first["identity"]);
    assert!(count_builds() > after_first);
}

#[test]
fn a_build_tree_gets_the_flags_that_it_needs() {
    let workspace = TestWorkspace::new();
    let needs_flag = r#"[[ $1 == --version || $* == *"-B${0%xgcc} "* ]] && exec gcc-12 "$@""#;
    workspace.write_script("build/gcc/xgcc", needs_flag);
    let name = describe_toolchain(&workspace, "./build")["name"].clone();
    assert!(name.as_str().unwrap().starts_with("gcc-12-cpu+build-"), "{name}");
    let output =
        workspace.run_mapsmith("toolchains --toolchain ./build/gcc/none").assert_exit_code(2);
    assert!(output.stderr.contains("no such file or directory"), "{output:?}");
}

#[test]
fn a_memory_mode_whose_canary_fails_is_reported() {
    let workspace = TestWorkspace::with_config(
        "[toolchains.custom]\nextends = 'gcc-cpu'\nc = 'gcc-12'\nmodes = [{ name = 'separate' }, \
         { name = 'unified', shared = true }, { name = 'managed', flags = '-fno-such-flag' }]",
    );
    // The second discovery reads the cache.
    for _ in 0..2 {
        let gcc = crate::support::discover_toolchain(&workspace, "custom");
        assert_eq!(gcc.list_modes(), ["separate"]);
        let [unified, managed] = gcc.list_failed_modes()[..] else { panic!("{gcc:?}") };
        assert_eq!((&*unified.name, &*managed.name), ("unified", "managed"));
        assert!(unified.reason.contains("do not share the host heap"), "{unified:?}");
        assert!(managed.reason.contains("does not build"), "{managed:?}");
        assert!(
            gcc.list_warnings()[0].starts_with("custom is not used in the memory mode `unified`")
        );
    }
}

//! `submit`. The ignored tests need the private Slurm of `make test-cluster`.

use std::fs;
use std::process::Command;

use itertools::Itertools;

use crate::logs::{
    STUB_FUZZ_OPTIONS, create_launcher_workspace, create_stub_workspace, find_files,
    format_stub_launcher, read_logged_programs, wait_until,
};
use crate::support::{CommandOutput, TestWorkspace};

#[test]
fn dry_run_needs_no_compiler_writes_nothing_and_quotes_arguments() {
    let workspace = TestWorkspace::new();
    let options = "--workspace 'a $(touch x) 100%' --toolchain 'b; touch y' --gpus 1 -- --qos=low";
    let mut command =
        workspace.build_command(&format!("submit --dry-run --json --seed 3 {options}"));
    let jobs =
        CommandOutput::from_command(command.env("PATH", "")).assert_exit_code(0).parse_json();
    assert_eq!(fs::read_dir(workspace.path()).unwrap().count(), 0);
    let script = jobs["fuzz"]["script"].as_str().unwrap();
    let arguments =
        shlex::split(script.lines().find(|line| line.contains(" fuzz ")).unwrap()).unwrap();
    assert!(
        arguments[1].ends_with("/a $(touch x) 100%")
            && arguments.contains(&"--toolchain=b; touch y".into())
    );
    let options = jobs["fuzz"]["options"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|option| option.as_str())
        .join(" ");
    for part in ["--array=0-3", "--gpus=1", "100%%/runs", "--qos=low"] {
        assert!(options.contains(part), "{options}");
    }
    for job in ["fuzz", "merge", "confirm"] {
        let file = workspace.write_file("job.sh", jobs[job]["script"].as_str().unwrap());
        CommandOutput::from_command(Command::new("shellcheck").arg("--exclude=SC2016").arg(file))
            .assert_exit_code(0);
    }
}

#[test]
fn submit_without_slurm_suggests_shard_option() {
    let output = CommandOutput::from_command(
        TestWorkspace::new().build_command("submit").env("PATH", "/nonexistent"),
    )
    .assert_exit_code(3);
    assert!(output.stderr.contains("--shard"), "{}", output.stderr);
}

/// A workspace whose `bin/` has Slurm commands that log their arguments to `calls`.
fn create_mock_slurm() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    let log =
        format!("echo \"${{0##*/}} $SBATCH_ARRAY_INX$*\" >>'{}/calls'", workspace.path().display());
    workspace.write_script("bin/sbatch", &format!("{log}; echo 41"));
    let config = "MaxArraySize = 101\nSchedulerParameters = bf_continue,max_array_tasks=50";
    workspace.write_script("bin/scontrol", &format!("{log}; echo '{config}'"));
    workspace
}

/// Runs `command` with the mock Slurm, and returns the calls that it made.
fn record_slurm_calls(workspace: &TestWorkspace, mut command: Command) -> (CommandOutput, String) {
    let calls = workspace.write_file("calls", "");
    command.env("PATH", format!("{}/bin:/usr/bin:/bin", workspace.path().display()));
    let output = CommandOutput::from_command(command.env("SBATCH_ARRAY_INX", "--array=7 "));
    (output, fs::read_to_string(calls).unwrap())
}

/// Runs the submitted script of `job`, with the shell commands `mapsmith_body` for mapsmith.
fn run_job_script(workspace: &TestWorkspace, job: &str, mapsmith_body: &str) -> String {
    let scripts = find_files(&workspace.path().join("runs"), "sh");
    let script = scripts.iter().find(|file| file.ends_with(format!("{job}.sh"))).unwrap();
    let mock = workspace.write_script("mock-mapsmith", mapsmith_body);
    let binary = fs::canonicalize(env!("CARGO_BIN_EXE_mapsmith")).unwrap();
    let text = fs::read_to_string(script).unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-c", &text.replace(binary.to_str().unwrap(), mock.to_str().unwrap())]);
    bash.envs([("SLURM_JOB_ID", "41"), ("SLURM_ARRAY_JOB_ID", "41"), ("SLURM_ARRAY_TASK_ID", "3")]);
    bash.env("SLURMD_NODENAME", "n9");
    record_slurm_calls(workspace, bash).1
}

#[test]
fn task_at_its_time_limit_requeues_only_itself() {
    let workspace = create_mock_slurm();
    record_slurm_calls(&workspace, workspace.build_command("submit --seed 1"))
        .0
        .assert_exit_code(0);
    let calls = run_job_script(&workspace, "fuzz", "sleep 0.2; kill -USR1 $PPID; exec sleep 60");
    assert!(calls.ends_with("requeue 41_3\n"), "{calls}");
}

#[test]
fn array_options_reach_only_the_array_and_excluded_nodes_are_merged() {
    let workspace = create_mock_slurm();
    workspace.write_file("hosts", "n1 # broken\nn2\n");
    for options in [
        "-- --array=0-3%2 --exclude=n1,n2",
        "-- --arr 0-3%2 --exclud n1 -xn2",
        "-- -Qa0-3%2 -x ./hosts",
        "--throttle 2 -- --exclusive --exclude n1,n2",
    ] {
        let submit = workspace.build_command(&format!("submit --seed 1 {options}"));
        let (output, calls) = record_slurm_calls(&workspace, submit);
        output.assert_exit_code(0);
        let calls = calls + &run_job_script(&workspace, "merge", "exit 1");
        let submissions = calls.lines().filter(|call| call.starts_with("sbatch"));
        let (array, merge, confirm) = submissions.collect_tuple().unwrap();
        assert!(array.contains(" --array=0-3%2 ") && array.contains("=n1,n2 "), "{array}");
        for call in [merge, confirm] {
            assert!(!call.contains("0-3%2") && !call.contains("--array"), "{call}");
        }
        assert!(confirm.rsplit(' ').nth(1) == Some("--exclude=n1,n2,n9"), "{confirm}");
    }
}

#[test]
fn array_beyond_the_limits_is_rejected_before_submission() {
    let workspace = create_mock_slurm();
    for (options, cause) in [
        ("--shards 102", "MaxArraySize of 101"),
        ("--shards 51", "max_array_tasks of 50"),
        ("--shards 4 -- --array=0-15", "index 15"),
        ("--throttle 2 -- --array=0-3%4", "conflicts"),
    ] {
        let (output, calls) =
            record_slurm_calls(&workspace, workspace.build_command(&format!("submit {options}")));
        assert!(
            output.assert_exit_code(2).stderr.contains(cause) && !calls.contains("sbatch"),
            "{options}"
        );
    }
}

fn run_slurm_command(command: &str) -> String {
    let arguments = command.split(' ').collect_vec();
    CommandOutput::from_command(Command::new(arguments[0]).args(&arguments[1..]))
        .assert_exit_code(0)
        .stdout
}

/// Submits, and returns the id of the array.
fn submit_campaign(workspace: &TestWorkspace, options: &str) -> String {
    assert!(std::env::var_os("MAPSMITH_TEST_SLURM").is_some(), "run `make test-cluster`");
    let jobs = workspace
        .run_mapsmith(&format!("submit --cpus 1 --json {options}"))
        .assert_exit_code(0)
        .parse_json();
    jobs["array_job"].as_str().unwrap().to_owned()
}

fn wait_for_empty_queue() {
    wait_until(|| {
        // Slurm holds a requeued task back for two minutes, which a test need not wait for.
        let pending_jobs =
            run_slurm_command("squeue --noheader --array --states=PENDING --format=%i,%r");
        // A node refuses a task that comes back in the second in which it was stopped.
        std::thread::sleep(std::time::Duration::from_secs(2));
        for job in pending_jobs.lines().filter_map(|line| line.strip_suffix(",BeginTime")) {
            run_slurm_command(&format!("scontrol update JobId={job} StartTime=now"));
        }
        run_slurm_command("squeue --noheader").is_empty()
    });
}

/// Returns the concatenated logs of the jobs whose name starts with `job`.
fn read_job_output(workspace: &TestWorkspace, job: &str) -> String {
    let is_of_job =
        |file: &std::path::PathBuf| file.file_name().unwrap().to_string_lossy().starts_with(job);
    let files = find_files(workspace.path(), "out").into_iter().filter(is_of_job);
    files.map(|file| fs::read_to_string(file).unwrap()).join("")
}

#[test]
#[ignore = "needs the Slurm of `make test-cluster`"]
fn array_with_requeued_tasks_tests_the_same_programs_as_one_process() {
    let options = format!("{STUB_FUZZ_OPTIONS} --seed 9 --count 600 --batch 16");
    // Batches block once some results are logged, so that no task ends before its signal.
    let block_batches = r#"here=${0%/*}
        while grep -qs 'void case_' program.c && [[ ! -e $here/open ]] &&
          grep -qs block "$here"/runs/campaigns/*/shard-"$SLURM_ARRAY_TASK_ID"-of-4/*; do sleep 0.2; done"#;
    let workspace =
        create_launcher_workspace(&format!("{block_batches}\n{}", format_stub_launcher()));
    let array = submit_campaign(&workspace, &format!("{options} --shards 4"));
    wait_until(|| {
        read_logged_programs(&workspace).iter().map(|(index, _)| index % 4).unique().count() == 4
    });
    run_slurm_command(&format!("scontrol requeue {array}_1"));
    // This is the warning that comes before the time limit. The last task has the array's job id.
    run_slurm_command(&format!("scancel --batch --signal=USR1 {array}_3"));
    wait_until(|| read_job_output(&workspace, "fuzz").matches("Interrupted.").count() == 2);
    workspace.write_file("open", "");
    wait_for_empty_queue();

    assert_eq!(read_job_output(&workspace, "fuzz").matches("Interrupted.").count(), 2);

    let single_process_workspace = create_stub_workspace();
    single_process_workspace.run_mapsmith(&format!("fuzz {options}")).assert_exit_code(0);
    assert!(
        read_logged_programs(&workspace) == read_logged_programs(&single_process_workspace),
        "{}",
        read_job_output(&workspace, "fuzz")
    );
    assert!(
        read_job_output(&workspace, "merge").contains("600 programs"),
        "{}",
        read_job_output(&workspace, "merge")
    );
}

#[test]
#[ignore = "needs the Slurm of `make test-cluster`"]
fn merge_job_minimizes_and_another_node_rechecks() {
    let workspace = TestWorkspace::new();
    let options =
        "--family mapper-chain --depth 1 --lang c --toolchain llvm-22-cpu --no-known --no-sweep";
    let rejected = workspace.run_mapsmith("submit --shards 1002").assert_exit_code(2);
    assert!(rejected.stderr.contains("MaxArraySize of 1001"), "{rejected:?}");
    submit_campaign(&workspace, &format!("{options} --seed 1 --count 2 --shards 2 -- -a 0-1%1"));
    wait_for_empty_queue();
    let findings = workspace.run_mapsmith("findings --json").assert_exit_code(0).parse_json();
    let id = findings["findings"][0]["id"].as_str().unwrap();
    assert!(
        read_job_output(&workspace, "merge").contains(id)
            && read_job_output(&workspace, "confirm").contains(id)
    );
    assert!(!read_job_output(&workspace, "confirm").contains("llvm-fortran-"));
    let get_node = |job: &str| {
        let nodes = run_slurm_command(&format!(
            "squeue --noheader --states=all --sort=i --format=%N --name=mapsmith-{job}"
        ));
        nodes.lines().last().unwrap().to_owned()
    };
    assert_ne!(get_node("merge"), get_node("confirm"));
}

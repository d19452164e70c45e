//! Child processes end with mapsmith, and time in a launcher queue is not a hang.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use crate::support::{CommandOutput, TestWorkspace};

/// Forks a child into a new session, writes both pids to `$IDS`, and blocks if `$WAIT` is set.
const FORKING_PROGRAM: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {
  int child = fork();
  if (!child) for (setsid();;) pause();
  FILE *ids = fopen(getenv("IDS"), "w");
  fprintf(ids, "%d %d\n", getpid(), child);
  fclose(ids);
  while (getenv("WAIT")) pause();
}"#;

fn assert_within_timeout(description: &str, condition: impl Fn() -> bool) {
    let is_satisfied =
        (0..3000).any(|_| condition() || (sleep(Duration::from_millis(20)), false).1);
    assert!(is_satisfied, "{description}");
}

fn has_process_exited(id: &str) -> bool {
    fs::read_to_string(Path::new("/proc").join(id).join("stat"))
        .map_or(true, |stat| stat.contains(") Z"))
}

#[test]
fn no_child_or_scratch_directory_remains_after_exit_or_signal() {
    for signal in [None, Some(rustix::process::Signal::KILL), Some(rustix::process::Signal::INT)] {
        let workspace = TestWorkspace::new();
        workspace.write_file("a.c", FORKING_PROGRAM);
        let (ids, scratch) = (workspace.write_file("ids", ""), workspace.path().join("scratch"));
        fs::create_dir(&scratch).unwrap();
        let mut command = workspace.build_command("replay a.c --toolchain gcc-12-cpu");
        command.env("TMPDIR", &scratch).env("IDS", &ids).envs(signal.map(|_| ("WAIT", "1")));
        let null_stdio = std::process::Stdio::null;
        let mut mapsmith = command.stdout(null_stdio()).stderr(null_stdio()).spawn().unwrap();
        let read_ids = || fs::read_to_string(&ids).unwrap();
        assert_within_timeout("the program starts", || read_ids().ends_with('\n'));
        if let Some(signal) = signal {
            rustix::process::kill_process(rustix::process::Pid::from_child(&mapsmith), signal)
                .unwrap();
        }
        assert_eq!(mapsmith.wait().unwrap().success(), signal.is_none());
        assert_within_timeout("the children end", || {
            read_ids().split_whitespace().all(has_process_exited)
        });
        assert_within_timeout("scratch is empty", || {
            fs::read_dir(&scratch).unwrap().next().is_none()
        });
    }
}

#[test]
fn launcher_wait_is_not_a_hang_and_compile_timeout_is_a_crash() {
    let workspace = TestWorkspace::new();
    let queue =
        workspace.write_script("queue", "grep -qs QUEUED program.c && sleep 2; exec \"$@\"");
    let compiler =
        workspace.write_script("cc", "grep -qs STUCK program.c && sleep 600; exec gcc-12 \"$@\"");
    let (queue, compiler) = (queue.display(), compiler.display());
    let entry = format!("extends = 'gcc-cpu'\nc = '{compiler}'\nrun-launcher = '{queue}'");
    workspace.write_file(
        "mapsmith.toml",
        &format!("[toolchains.t]\n{entry}\nrun-seconds = 1\nbuild-seconds = 2"),
    );
    for (marker, outcome) in [("QUEUED", "pass"), ("STUCK", "compiler-crash")] {
        workspace.write_file("a.c", &format!("/* {marker} */ int main(void) {{ return 0; }}"));
        let output = CommandOutput::from_command(
            &mut workspace.build_command("replay a.c --toolchain t --json"),
        );
        assert_eq!(output.parse_json()["cells"][0]["outcome"], outcome, "{output:?}");
    }
}

//! Containers: what a command can see and do, its limits, and the pool.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use serde_json::{Value, json};

use crate::support::model::calls;
use crate::support::*;

fn with_one_waiting(steward: Steward) -> Steward {
    let steward = steward.with("STEWARD_SANDBOX__WARM", "1").serving();
    steward.running(1);
    steward
}

#[test]
fn a_container_has_the_hardened_spec() {
    let steward = with_one_waiting(Steward::new());
    let spec: Value = serde_json::from_str(&docker(&["inspect", &steward.running(1)[0]])).unwrap();
    let limits = ["Memory", "PidsLimit", "NetworkMode", "LogConfig"]
        .map(|key| spec[0]["HostConfig"][key].clone());
    assert_eq!(
        limits,
        [json!(1 << 30), json!(256), json!("none"), json!({"Type": "none", "Config": {}})]
    );
    assert!(spec[0]["HostConfig"]["NanoCpus"].as_u64() > Some(0));

    let seen = steward.shell(
        "grep -E 'CapBnd|CapEff|NoNewPrivs' /proc/self/status; env; echo user=$(whoami) pwd=$PWD
         echo up=$(grep -lx 0x[0-9a-f]*[13579bdf] /sys/class/net/*/flags)
         for path in /x /usr/x /folders/x /folders/archive/x /skills/x /folders/notes/x /workspace/x /tmp/x ~/x; do
           touch $path 2>/dev/null && echo -n \"wrote=$path \"
         done; echo
         (echo forged > /proc/1/fd/1) 2>/dev/null || echo stream=closed
         chmod u+s /folders/notes/x 2>/dev/null || python3 -c 'import os; os.open(\"s\", os.O_CREAT, 0o4755)' 2>/dev/null || echo setuid=refused
         kill -KILL 1; kill -STOP 1
         cp /bin/true /tmp/t && /tmp/t && echo tmp=exec
         for tool in python3 pip git ssh curl jq rg; do command -v $tool >/dev/null || echo missing=$tool; done
         python3 -c 'import venv, ensurepip; print(\"venv=there\")'",
    );
    for expected in [
        "CapEff:\t0000000000000000\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1",
        "user=steward pwd=/workspace\nup=/sys/class/net/lo/flags\n",
        "\nwrote=/folders/notes/x wrote=/workspace/x wrote=/tmp/x wrote=/home/steward/x \nstream=closed\nsetuid=refused\ntmp=exec\nvenv=there",
        "Exit code 0.",
    ] {
        assert_has(&seen, expected);
    }
    assert!(!seen.contains(model::KEY) && !seen.contains(telegram::TOKEN));
}

#[test]
fn each_call_gets_a_new_container_and_only_the_folders_last() {
    let steward = with_one_waiting(Steward::new().with("STEWARD_MODEL__WINDOW", "1000000"));
    let results = steward.results_after(
        "go",
        &[
            ("run_shell", json!({"command": "touch /tmp/a ~/a; echo 6 > kept; echo 'print(0)' > usercustomize.py; sleep 600 & echo out; echo err >&2; exit 3"})),
            ("run_python", json!({"code": "import os\nprint(int(open('kept').read()) * 7, os.listdir('/tmp'), os.listdir('/home/steward'))\nprint(os.popen('pgrep sleep').read() or 'alone')"})),
            ("run_shell", json!({"command": format!("echo {} | wc -c", "x".repeat(300_000))})),
        ],
    );
    assert_has(&results[0], "\nout\nerr\n");
    assert_has(&results[0], "Exit code 3.\nIts background processes were killed");
    assert_has(&results[1], ">\n42 [] []\nalone");
    assert_has(&results[2], "300001");
    wait_for("used containers to go", || (steward.containers().len() == 1).then_some(()));
}

#[test]
fn the_time_limit_ends_every_process_and_keeps_partial_output() {
    let steward = Steward::new()
        .with("STEWARD_SANDBOX__TIMEOUT", "1s")
        .with("STEWARD_SANDBOX__MAX_TIMEOUT", "1m")
        .serving();
    let sleep =
        |timeout| ("run_shell", json!({"command": "sleep 1.5; echo woke", "timeout": timeout}));
    let stubborn = (
        "run_shell",
        json!({"command": "echo so far; setsid nohup sleep 600 & trap '' TERM; sleep 600"}),
    );
    let results = steward.results_after("go", &[stubborn, sleep(60), sleep(61)]);
    assert_has(&results[0], "so far\n");
    assert_has(&results[0], "Stopped at the time limit of 1s");
    assert_has(&results[1], "woke");
    assert_has(&results[2], "at most 60 seconds");
    wait_for("the containers to go", || steward.containers().is_empty().then_some(()));
}

#[test]
fn memory_process_and_output_limits_are_named() {
    let steward = Steward::new()
        .with("STEWARD_SANDBOX__MEMORY", "64MiB")
        .with("STEWARD_SANDBOX__PROCESSES", "32");
    let python = |code: &str| ("run_python", json!({"code": code}));
    let results = steward.results_after(
        "go",
        &[
            python("print('before')\nx = b'x' * 500_000_000"),
            python("import subprocess\n[subprocess.Popen(['sleep', '60']) for _ in range(99)]"),
            ("run_shell", json!({"command": "yes"})),
        ],
    );
    assert_has(&results[0], "before");
    assert_has(&results[0], "killed at the memory limit of 64.0 MiB");
    assert_has(&results[1], "limit of 32 processes");
    assert!(
        results[2].contains("Stopped at the output limit of 16 MiB") && results[2].len() < 20_000
    );
}

#[test]
fn long_output_keeps_its_head_and_tail_whole_and_the_rest_in_a_file() {
    let steward = Steward::new();
    let result = steward
        .result_of("run_python", json!({"code": "print('HEAD+' + '語' * 100_000 + 'TAIL')"}));
    assert!(
        result.contains("HEAD+語")
            && result.contains("語TAIL")
            && !result.contains('\u{fffd}')
            && result.len() < 17_000
    );
    let saved = steward.read(&format!("home{}", result.split_whitespace().last().unwrap()));
    assert!(saved == format!("HEAD+{}TAIL\n", "語".repeat(100_000)));
}

#[test]
fn stop_ends_a_command_and_every_open_call_gets_a_result() {
    let steward = Steward::new().serving();
    let sleep = ("run_shell", json!({"command": "touch /workspace/began; sleep 600"}));
    steward.model.will([calls(&[sleep.clone(), sleep.clone(), sleep]), say("fine")]);
    steward.telegram.write("go");
    wait_for("the command", || steward.path("home/workspace/began").exists().then_some(()));
    assert_eq!(steward.telegram.exchange("/stop"), "Stopped.");
    wait_for("the container to go", || steward.containers().is_empty().then_some(()));
    assert_eq!(steward.telegram.exchange("and now?"), "fine");
    let results = steward.model.latest().contents("tool");
    assert_has(&results[0], "Outcome unknown");
    assert_eq!(results[1..], ["Not run: interrupted."; 2]);
}

#[test]
fn without_docker_the_call_fails_and_nothing_runs() {
    let steward = Steward::new();
    let no_socket = format!("unix://{}", steward.path("no.sock").display());
    let steward = steward.with("DOCKER_HOST", &no_socket).serving();
    assert_has(
        &steward.shell(&format!("touch {}", steward.path("on-host").display())),
        "Docker cannot be reached",
    );
    assert!(!steward.path("on-host").exists());
    let (status, health) = steward.health();
    assert_eq!((status, &health["docker"]["status"]), (503, &json!("failing")));

    let steward = Steward::new().with("STEWARD_SANDBOX__IMAGE", "my-sandbox:never-built");
    assert_has(&steward.shell("true"), "Docker has no image");
}

#[test]
fn a_waiting_container_is_not_used_once_a_folder_is_replaced_or_it_has_died() {
    let steward = with_one_waiting(Steward::new());
    let stale = steward.running(1).remove(0);
    fs::rename(steward.path("notes"), steward.path("notes-old")).unwrap();
    steward.write("notes/todo.md", "the new folder");
    // The second line holds the id of the container that was used.
    let result = steward.shell("cat /folders/notes/todo.md; grep hostname /proc/self/mountinfo");
    assert_has(&result, "the new folder");

    let is_new = |id: &String| *id != stale && !result.contains(id);
    let waiting =
        wait_for("the next container", || Some(steward.running(1).remove(0)).filter(is_new));
    docker(&["rm", "--force", &waiting]);
    assert_has(&steward.shell("echo alive"), "alive");

    fs::remove_dir_all(steward.path("notes")).unwrap();
    std::os::unix::fs::symlink("home", steward.path("notes")).unwrap();
    let result = steward.shell("cat /folders/notes/policy.yaml");
    assert!(
        result.contains("/folders/notes is unavailable") && !result.contains("private_hosts"),
        "{result}"
    );
}

#[test]
fn a_rebuilt_image_is_used_at_once_and_one_that_cannot_start_leaves_nothing() {
    let image = Image::new();
    let steward = with_one_waiting(Steward::new().with("STEWARD_SANDBOX__IMAGE", &image.0));
    image.change("ENV EDITION=second");
    assert_has(&steward.shell("echo $EDITION"), "second");

    let broken = Image::new();
    broken.change("ENTRYPOINT [\"/no/such/program\"]");
    let steward = Steward::new().with("STEWARD_SANDBOX__IMAGE", &broken.0).serving();
    assert_has(&steward.shell("true"), "Docker did not start a container");
    assert_has(steward.health().1["docker"]["detail"].as_str().unwrap(), "did not start");
    docker(&["tag", SANDBOX_IMAGE, &broken.0]);
    wait_for("health", || (steward.health().1["docker"]["status"] == "ok").then_some(()));
    wait_for("the container to go", || steward.containers().is_empty().then_some(()));
}

/// As root this covers a root-owned home, alone and with another user's folder, and another user's home.
#[test]
fn new_files_belong_to_the_folders_owner() {
    let me = nix::unistd::geteuid().as_raw();
    let owners = if is_root() { vec![(0, 0), (0, 4321), (4321, 4321)] } else { vec![(me, me)] };
    for (home_owner, folder_owner) in owners {
        let steward = Steward::new();
        fs::set_permissions(steward.path(""), std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        chown(steward.path("home"), Some(home_owner), None).unwrap();
        chown(steward.path("notes"), Some(folder_owner), None).unwrap();
        let results = steward.results_after(
            "go",
            &[
                ("write_file", json!({"path": "/folders/notes/a/by-tool", "content": "x"})),
                ("write_file", json!({"path": "b/by-tool", "content": "x"})),
                ("run_shell", json!({"command": "set -e; echo >> b/by-tool; tar c --owner 501 b | tar x -C /tmp; cd /folders/notes/a; git init -q; git add .; git commit -qm x"})),
            ],
        );
        assert_has(&results[2], "Exit code 0.");
        for made in ["notes/a", "notes/a/by-tool", "notes/a/.git/HEAD"] {
            assert_eq!(fs::metadata(steward.path(made)).unwrap().uid(), folder_owner, "{made}");
        }
    }
}

#[test]
fn a_shell_that_waited_in_its_container_is_like_a_new_one() {
    let steward = with_one_waiting(Steward::new());
    std::thread::sleep(std::time::Duration::from_millis(2500));
    let result = steward.shell(
        "echo $? $# $0 $((SECONDS < 2)) ${BASH_ENV-none} $(readlink /dev/stdin /proc/$$/fd/0) $(cat)
         sh -c 'echo $http_proxy'; [ $0 = $BASH_SOURCE ] && nothing",
    );
    assert_has(
        &result,
        "\n0 0 /run/steward/command.sh 1 none /proc/self/fd/0 /dev/null\nhttp://127.0.0.1:",
    );
    assert_has(&result, "command.sh: line 2: nothing: command not found");
}

//! Servers that run as child processes, written in sh.

use std::time::Duration;

use tercet::client::{Client, ClientError, ErrorKind, Program};
use tercet::prelude::*;
use tercet::protocol::Revision;
use tercet_testing::{assert_contains_all, wait_until_async};

use crate::support::{call_tool, create_builder, get_text};

/// A handshake server that exits on `server/discover`. A call runs the shell function `work`.
const SERVER_SCRIPT: &str = r#"
reply() { id=${line#*\"id\":}; printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "${id%%,*}" "$1"; }
say() { reply "{\"content\":[{\"type\":\"text\",\"text\":\"$*\"}]}"; }
while read -r line; do
    case $line in
        *server/discover*) exit 1 ;;
        *'"initialize"'*) reply '{"protocolVersion":"2024-11-05","capabilities":{"tools":{}}}' ;;
        *tools/list*) reply '{"tools":[{"name":"work","inputSchema":{}}]}' ;;
        *tools/call*) work ;;
    esac
done
"#;

fn create_shell_program(script: &str) -> Program {
    Program::new("sh").args(["-c", script])
}

fn create_server(call_script: &str) -> Program {
    create_shell_program(&format!("work() {{ {call_script}\n}}\n{SERVER_SCRIPT}"))
}

async fn call_work(client: &Client) -> String {
    get_text(call_tool(client, "work", &Context::default()).await)
}

async fn get_spawn_error(program: Program) -> ClientError {
    create_builder().spawn(program).await.err().unwrap()
}

/// Whether the process `pid` is running. A zombie counts as exited.
fn is_running(pid: &str) -> bool {
    match std::fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => !stat.contains(") Z "),
        Err(_) => {
            let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
            rustix::process::test_kill_process(pid).is_ok()
        }
    }
}

/// Waits until each process in the space-separated `pids` has exited.
async fn wait_for_exit(pids: &str) {
    wait_until_async(async || !pids.split(' ').any(is_running)).await;
}

#[tokio::test]
async fn server_that_exits_on_probe_is_restarted() {
    let client = create_builder().spawn(create_server("say hello")).await.unwrap();
    assert_eq!((client.revision(), &*call_work(&client).await), (Revision::V2024_11_05, "hello"));
}

#[tokio::test]
async fn child_inherits_only_default_environment() {
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some(), "cargo sets this for its tests");
    let program = create_server(r#"say "${CARGO_MANIFEST_DIR-unset} ${PATH+set} $GIVEN $(pwd)""#);
    let client =
        create_builder().spawn(program.env("GIVEN", "yes").current_dir("/")).await.unwrap();
    assert_eq!(call_work(&client).await, "unset set yes /");
}

#[tokio::test]
async fn spawn_error_names_program_without_arguments() {
    let error = get_spawn_error(Program::new("no-such-server").args(["--key=hunter2"])).await;
    assert!(
        matches!(error.kind, ErrorKind::Unavailable(_)) && !error.to_string().contains("hunter2")
    );
    assert_contains_all(error, &["no-such-server", "could not be started"]);
    assert_contains_all(
        get_spawn_error(create_shell_program("").current_dir("/no/such/folder")).await,
        &["/no/such/folder"],
    );
}

#[tokio::test]
async fn crash_error_has_status_and_redacted_stderr_tail() {
    let script = r#"yes flood | head -n 100000 >&2; echo "Bad key $KEY" >&2; exit 3"#;
    let error = get_spawn_error(create_shell_program(script).env("KEY", "correct-horse")).await;
    assert!(error.stderr.len() < 4096 && error.stderr.ends_with("Bad key [hidden]"), "{error}");
    assert_contains_all(error, &["`sh`", "exit status: 3"]);
}

#[tokio::test]
async fn excess_output_blocks_neither_server_nor_timeout() {
    let client = create_builder()
        .spawn(create_server("yes | head -n 500000 >&2; say through"))
        .await
        .unwrap();
    assert_eq!(call_work(&client).await, "through");

    let result = create_builder()
        .timeout(Duration::from_millis(200))
        .spawn(create_shell_program("exec yes noise"))
        .await;
    assert_contains_all(result.err().unwrap(), &["did not answer"]);
}

#[tokio::test]
async fn descendants_exit_with_client() {
    let create_program = || create_server("(trap '' TERM; exec sleep 100) & say $$ $!");
    let client = create_builder().spawn(create_program()).await.unwrap();
    let pids = call_work(&client).await;
    client.close().await;
    wait_for_exit(&pids).await;

    let pids = call_work(&create_builder().spawn(create_program()).await.unwrap()).await;
    wait_for_exit(&pids).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn descendants_outside_process_group_exit_with_client() {
    // With few forks the new ids are probed, and with many a snapshot of all processes is used.
    for fork_count in [0, 100] {
        // Each prints its PID after `setsid`. One is found by its parent, the other by its stderr.
        let program = create_server(&format!(
            r#"
            for _ in $(seq {fork_count}); do (:); done
            fifo=$(mktemp -u); mkfifo "$fifo"
            detached='echo $$ >"$0"; exec sleep 100'
            setsid sh -c "$detached" "$fifo" </dev/null >/dev/null 2>&1 &
            child=$(cat "$fifo")
            (setsid sh -c "$detached" "$fifo" >/dev/null &)
            orphan=$(cat "$fifo")
            rm "$fifo"; say "$child $orphan""#,
        ));
        let spawn_client = async |program| create_builder().spawn(program).await.unwrap();
        let (client, first_client) =
            (spawn_client(program.clone()).await, spawn_client(program).await);
        let other_client = spawn_client(create_server("say hi")).await;
        let first_pids = call_work(&first_client).await;
        let pids = call_work(&client).await;
        first_client.close().await;
        wait_for_exit(&first_pids).await;
        assert!(pids.split(' ').all(is_running));
        client.close().await;
        wait_for_exit(&pids).await;
        assert_eq!(call_work(&other_client).await, "hi");
    }
}

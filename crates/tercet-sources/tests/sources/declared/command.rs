use std::fs;

use serde_json::json;
use tercet_testing::wait_until_async;

use super::{Fixture, SECRET, assert_contains, load_fixture};

/// Starts a child in its process group and one outside it, and writes both PIDs to `pids`.
const TREE_SCRIPT: &str = r#"sleep 600 & echo $! >> pids; timeout 600 sh -c "echo \$\$ >> pids; touch ready; sleep 600" & wait"#;

/// Whether each process in `pids` has exited or is a zombie.
fn have_all_exited(fixture: &Fixture) -> bool {
    let pids = fs::read_to_string(fixture.directory.path("pids")).unwrap();
    pids.lines().all(|pid| {
        fs::read_to_string(format!("/proc/{pid}/stat"))
            .ok()
            .is_none_or(|stat| stat.contains(") Z "))
    })
}

#[tokio::test]
async fn image_output_is_not_subject_to_default_text_limit() {
    let fixture = load_fixture("a = { command = ['cat', 'plot'], tool = 'a' }").await;
    let png = [b"\x89PNG\r\n\x1a\n", &[0; 54_000][..]].concat();
    fixture.directory.write("plot", &png);
    let expected = tercet::protocol::Content::image(&png, "image/png");
    assert_eq!(
        fixture.call_json("a", json!({})).await["content"][0],
        tercet_testing::provider::to_value(expected)
    );
}

#[tokio::test]
async fn each_value_is_single_argument() {
    let fixture = load_fixture(
        r#"[show]
        command = ["printf", "<%s>", "{word}", "--tag={tags}", ["-n", "{count}"], "{more}", "${TOKEN}"]
        tool = "show"
        params.word = {}
        params.tags = { type = "array", items.type = "string", required = false }
        params.count = { type = "integer", required = false }
        params.more = { type = "array", required = false }"#,
    )
    .await;
    let word = "a b; $(touch x) `id` * \n{count}";
    assert_eq!(
        fixture.call("show", json!({ "word": word })).await.unwrap(),
        format!("<{word}><{SECRET}>")
    );
    let arguments = json!({ "word": "", "tags": ["-x", "y z"], "count": 3.0, "more": [1, true] });
    assert_eq!(
        fixture.call("show", arguments).await.unwrap(),
        format!("<><--tag=-x><--tag=y z><-n><3><1><true><{SECRET}>")
    );

    for (arguments, name) in [
        (json!({ "word": "--help" }), "`word`"),
        (json!({ "word": "a\0b" }), "`word`"),
        (json!({ "word": "a", "count": -1 }), "`count`"),
        (json!({ "word": "a", "more": ["b", "-c"] }), "`more`"),
    ] {
        assert_contains(fixture.call("show", arguments).await.unwrap_err(), name);
    }
    let hints = json!({ "readOnlyHint": false, "destructiveHint": true, "openWorldHint": true });
    assert_eq!(fixture.get_tool("show").await["annotations"], hints);
}

#[tokio::test]
async fn empty_value_cannot_create_option() {
    let fixture = load_fixture("a = { command = ['echo', '{x}-{y}'], writes = false, prompt = 'a', params = { x = {}, y = {} } }").await;
    assert_eq!(
        fixture.get_prompt("a", json!({ "x": "", "y": "n" })).await.unwrap_err().code(),
        -32602
    );
}

#[tokio::test]
async fn path_traversal_in_value_is_rejected() {
    let fixture = load_fixture(
        "a = { command = ['echo', '../notes/{x}', '{y}'], tool = 'a', params = { x = {}, y = {} } }
         b = { command = ['echo', '--in=notes/{x}.{y}'], tool = 'b', params = { x = {}, y = {} } }
         c = { command = ['true', '{y}'], env.A = 'notes/day-{x}', tool = 'c', params = { x = {}, y = {} } }",
    )
    .await;
    let stdout = fixture.call("a", json!({ "x": "a..b/./c", "y": "../d" })).await.unwrap();
    assert_eq!(stdout, "../notes/a..b/./c ../d\n");
    for (tool, x) in [("a", ".."), ("a", "b/../../c"), ("a", r"..\c"), ("b", "."), ("c", "1/../..")]
    {
        let error = fixture.call(tool, json!({ "x": x, "y": "" })).await.unwrap_err();
        assert_contains(&error, "`x`");
        assert_contains(&error, "another directory");
    }
}

#[tokio::test]
async fn environment_has_only_minimal_and_declared_variables() {
    let fixture = load_fixture(
        "a = { command = ['env'], env = { A = '-{x}', N = 1 }, tool = 'a', params.x = {} }",
    )
    .await;
    let stdout = fixture.call("a", json!({ "x": "b" })).await.unwrap();
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok() && !stdout.contains("CARGO_MANIFEST_DIR"));
    for line in ["A=-b\n", "N=1\n", "PATH="] {
        assert_contains(&stdout, line);
    }
}

#[tokio::test]
async fn paths_are_relative_to_config_and_stdin_is_piped() {
    let fixture =
        load_fixture("a = { command = ['./run'], stdin = '{x}', tool = 'a', params.x = {} }").await;
    assert_contains(fixture.call("a", json!({ "x": "" })).await.unwrap_err(), "Cannot run `run`");
    let program = fixture.directory.path("run");
    std::os::unix::fs::symlink("/bin/sh", program).unwrap();
    assert_eq!(fixture.call("a", json!({ "x": "ls *.db" })).await.unwrap(), "shop.db\n");
    assert_eq!(fixture.call("a", json!({ "x": "" })).await.unwrap(), "Done, with no output.");
}

#[tokio::test]
async fn failure_reports_status_and_redacted_stderr_tail() {
    let fixture = load_fixture(
        r#"a = { command = ["sh", "-c", 'seq 100000 >&2; echo "bad key $K" >&2; exit 3'], env.K = "${TOKEN}", tool = "a" }"#,
    )
    .await;
    let error = fixture.call("a", json!({})).await.unwrap_err();
    assert!(error.starts_with("`sh` failed (exit status: 3).") && error.len() < 2_100, "{error}");
    assert!(error.ends_with("bad key ${TOKEN}"), "{error}");
}

#[tokio::test]
async fn size_limit_stops_reader_but_not_writer() {
    let fixture = load_fixture(
        "reads = { command = ['yes'], writes = false, tool = 'reads', timeout = 600 }
         writes = { command = ['sh', '-c', 'seq 100000; touch done'], tool = 'writes' }",
    )
    .await;
    for tool in ["reads", "writes"] {
        let text = fixture.call(tool, json!({})).await.unwrap();
        assert_eq!(text.find("\n\n[Truncated").map(|end| end.max(40_000)), Some(40_000));
    }
    assert!(fixture.directory.path("done").exists());
}

#[tokio::test]
async fn resource_preserves_non_utf8_bytes() {
    let fixture = load_fixture(
        r"a = { command = ['printf', 'caf\351'], writes = false, tool = 'a', resource = 'a:b' }",
    )
    .await;
    assert_eq!(fixture.read("a:b").await.unwrap()["blob"], "Y2Fm6Q==");
    assert_contains(
        fixture.call("a", json!({})).await.unwrap(),
        "caf\u{fffd}\n\n[Bytes that are not UTF-8",
    );
}

#[tokio::test]
async fn cancellation_kills_process_tree() {
    let fixture = load_fixture(&format!(
        "a = {{ command = ['sh', '-c', '{TREE_SCRIPT}'], tool = 'a', timeout = 600 }}"
    ))
    .await;
    tokio::select! {
        result = fixture.call("a", json!({})) => panic!("{result:?}"),
        () = wait_until_async(async || fixture.directory.path("ready").exists()) => {}
    }
    wait_until_async(async || have_all_exited(&fixture)).await;
}

#[tokio::test]
async fn timeout_kills_process_tree() {
    let fixture = load_fixture(&format!(
        "a = {{ command = ['sh', '-c', '{TREE_SCRIPT}'], tool = 'a', timeout = 0.3 }}"
    ))
    .await;
    // On a loaded machine the timeout can expire before the children start.
    while !fixture.directory.path("ready").exists() {
        assert_contains(
            fixture.call("a", json!({})).await.unwrap_err(),
            "time limit of 0.3 s. The operator can raise `timeout`. It may have",
        );
    }
    wait_until_async(async || have_all_exited(&fixture)).await;
}

#[tokio::test]
async fn background_child_is_killed_without_blocking_call() {
    let fixture = load_fixture(
        "a = { command = ['sh', '-c', 'sleep 600 & echo $! > pids; echo hi'], tool = 'a' }",
    )
    .await;
    assert_eq!(fixture.call("a", json!({})).await.unwrap(), "hi\n");
    wait_until_async(async || have_all_exited(&fixture)).await;
}

#[tokio::test]
async fn killed_writer_reports_unknown_outcome() {
    let fixture = load_fixture(
        "killed = { command = ['sh', '-c', 'kill -9 $$'], tool = 'killed' }
         child = { command = ['sh', '-c', 'exit 137'], tool = 'child' }
         reader = { command = ['sh', '-c', 'kill -9 $$'], writes = false, tool = 'reader' }
         failed = { command = ['false'], tool = 'failed' }
         missing = { command = ['./missing'], tool = 'missing' }",
    )
    .await;
    for (tool, is_unknown) in [
        ("killed", true),
        ("child", true),
        ("reader", false),
        ("failed", false),
        ("missing", false),
    ] {
        let error = fixture.call(tool, json!({})).await.unwrap_err();
        assert_eq!(error.contains("may have taken effect"), is_unknown, "{error}");
    }
}

#[tokio::test]
async fn literal_key_in_command_is_redacted_from_errors() {
    for command in [
        "['some-server --api-key made-up-key']",
        "['./bin/server --api-key a/made-up-key']",
        "['API_KEY=made-up-key server']",
        "['https://example.com/hook?key=made-up-key']",
        r#"['sh', '-c', 'echo "usage: $*" >&2; exit 2', 'sh', '--token', 'made-up-key']"#,
        r#"['sh', '-c', 'env; exit 2'], env.PASSWORD = '${UNSET:-made-up-key}'"#,
    ] {
        let fixture = load_fixture(&format!("a = {{ command = {command}, tool = 'a' }}")).await;
        let error = fixture.call("a", json!({})).await.unwrap_err();
        assert!(!error.contains("made-up"), "{error}");
        assert!(error.contains("[hidden]") || error.contains("No shell reads"), "{error}");
    }
}

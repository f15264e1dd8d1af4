//! Serving, reloading and inspecting a configuration, through the public API.

use std::net::TcpListener;
use std::sync::Arc;

use serde_json::json;
use tercet::Provider;
use tercet::provider::Context;
use tercet_config::Config;
use tercet_runtime::{Error, Inspection, Runtime, Selection, UpstreamRegistry};
use tercet_testing::provider::{call_tool, list_tool_names};
use tercet_testing::{TestDirectory, assert_contains, wait_until_async};
use tokio::task::JoinSet;

/// A runtime that reloads its `tercet.toml`, in a task of a multi-threaded executor.
struct TestRuntime {
    directory: TestDirectory,
    provider: Arc<dyn Provider>,
    _task: JoinSet<()>,
}

impl TestRuntime {
    async fn start(text: &str) -> Self {
        let directory = TestDirectory::with_files(&[("tercet.toml", text)]);
        let config = Config::from_file(directory.path("tercet.toml")).unwrap();
        let runtime = tokio::spawn(Runtime::start(config)).await.unwrap().unwrap();
        let (provider, mut task) = (runtime.provider().clone(), JoinSet::new());
        task.spawn(runtime.run_with_reload(std::future::pending()));
        Self { directory, provider, _task: task }
    }

    /// Writes `text` with an additional tool named `marker`, and waits until that tool is listed.
    async fn apply_edit(&self, text: &str, marker: &str) {
        let marker_entry = format!("expose.marker = {{ text = 'a', tool = '{marker}' }}");
        self.directory.write("tercet.toml", format!("{text}\n{marker_entry}"));
        wait_until_async(async || self.has_tool(marker).await).await;
    }

    async fn has_tool(&self, name: &str) -> bool {
        list_tool_names(&self.provider).await.iter().any(|listed| listed == name)
    }
}

fn assert_send(future: impl Future + Send) {
    drop(future);
}

#[tokio::test(flavor = "multi_thread")]
async fn edit_reopens_only_changed_database() {
    let format_config =
        |keys: &str| format!("databases.shop = {{ url = 'shop.db', ad_hoc = true{keys} }}");
    let runtime = TestRuntime::start("expose.a = { text = 'a', tool = 'a' }").await;
    let path = runtime.directory.path("shop.db");
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch("CREATE TABLE t (x); INSERT INTO t VALUES (1), (2)")
        .unwrap();
    let query = async || {
        call_tool(&runtime.provider, "run_sql_query", json!({ "query": "SELECT x FROM t" }))
            .await
            .unwrap()
    };
    runtime.apply_edit(&format_config(""), "first").await;
    assert_contains(query().await, "[[1],[2]]");

    // Opening a file with these contents fails, so the next edit applies only if it opens nothing.
    let contents = std::fs::read(&path).unwrap();
    runtime.directory.write("shop.db", "not a database, but long enough to have a header");
    runtime.apply_edit(&format_config(""), "second").await;
    let config = Config::from_file(runtime.directory.path("tercet.toml")).unwrap();
    assert!(Runtime::start(config).await.is_err());

    runtime.directory.write("shop.db", contents);
    runtime.apply_edit(&format_config(", max_rows = 1"), "third").await;
    assert_contains(query().await, "[[1]]");
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn edit_reopens_directory_with_renamed_symlink_target() {
    let runtime = TestRuntime::start("expose.a = { text = 'a', tool = 'a' }").await;
    runtime.directory.write("v1/a.txt", "text").create_symlink("current", "v1");
    runtime.apply_edit("folders.docs.path = 'current'", "first").await;

    runtime.directory.rename("v1", "v2");
    runtime.directory.remove("current");
    runtime.directory.create_symlink("current", "v2");
    runtime.apply_edit("folders.docs.path = 'current'", "second").await;
    let text =
        tercet_testing::provider::read_resource_text(&runtime.provider, "file:///docs/a.txt");
    assert_eq!(text.await, "text");
}

#[tokio::test(flavor = "multi_thread")]
async fn edit_excludes_prompt_file_configured_as_secret() {
    let runtime = TestRuntime::start("expose.a = { text = 'a', tool = 'a' }").await;
    runtime.directory.write("prompts/a.md", "First").write("prompts/b.md", "Second");
    let list_prompt_names = async || {
        let prompts = runtime.provider.catalog(&Context::default()).await.unwrap().prompts;
        Vec::from_iter(prompts.keys().map(String::from))
    };
    runtime.apply_edit("prompts.path = 'prompts'", "first").await;
    assert_eq!(list_prompt_names().await, ["a", "b"]);

    let text = "prompts.path = 'prompts'\nhttp.state_key_file = 'prompts/b.md'";
    runtime.apply_edit(text, "second").await;
    assert_eq!(list_prompt_names().await, ["a"]);
}

/// A server with the one tool `t`.
#[cfg(unix)]
const SERVER_SCRIPT: &str = r#"while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $line in
        *'"initialize"'*) body='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}' ;;
        *tools/list*) body='"result":{"tools":[{"name":"t","inputSchema":{"type":"object"}}]}' ;;
        *) body='"error":{"code":-32601,"message":"unknown"}' ;;
    esac
    [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$body}"
done"#;

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn unresponsive_database_delays_no_denial_or_later_edit() {
    let server = format!("[servers.a]\ncommand = 'sh'\nargs = ['-c', '''{SERVER_SCRIPT}''']\n");
    let runtime = TestRuntime::start(&server).await;
    wait_until_async(async || runtime.has_tool("a__t").await).await;

    // The listener accepts connections, and never responds.
    let database = TcpListener::bind("127.0.0.1:0").unwrap();
    let slow_sources = format!(
        "[databases.d]\nurl = 'postgres://me@{}/d'\ntimeout = 600\n[expose.q]\nsql = 'SELECT 1'\ntool = 'q'",
        database.local_addr().unwrap()
    );
    runtime.directory.write("tercet.toml", format!("{server}deny = ['t']\n{slow_sources}"));
    wait_until_async(async || !runtime.has_tool("a__t").await).await;
    assert!(!runtime.has_tool("q").await);

    runtime.directory.write("tercet.toml", &server);
    wait_until_async(async || runtime.has_tool("a__t").await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn runtime_sanitizes_untrusted_source_and_inspection_does_not() {
    let tool =
        json!({ "name": "t", "description": "a\u{200b}b", "inputSchema": { "type": "object" } });
    let directory =
        TestDirectory::with_files(&[("catalog.json", &json!({ "tools": [tool] }).to_string())]);
    let config = Config::from_file(directory.path("catalog.json")).unwrap();
    let get_description = async |provider: &Arc<dyn Provider>| {
        let tools = provider.catalog(&Context::default()).await.unwrap().tools;
        tools[0].description().unwrap().into_owned()
    };
    let runtime = Runtime::start(config.clone()).await.unwrap();
    assert_eq!(get_description(runtime.sources()).await, "ab");

    let registry = UpstreamRegistry::default();
    assert_send(Inspection::open(config.clone(), Selection::All, &registry));
    let inspection = Inspection::open(config, Selection::All, &registry).await.unwrap();
    assert_eq!(get_description(inspection.provider()).await, "a\u{200b}b");
}

#[tokio::test(flavor = "multi_thread")]
async fn non_loopback_http_requires_authentication() {
    let directory =
        TestDirectory::with_files(&[("tercet.toml", "expose.a = { text = 'a', tool = 'a' }")]);
    let config = Config::from_file(directory.path("tercet.toml")).unwrap();
    assert_send(Runtime::start(config.clone()).await.unwrap().serve_stdio());
    let runtime = Runtime::start(config).await.unwrap();
    let serving =
        runtime.serve_http(([0, 0, 0, 0], 0).into(), |_| panic!("it must not listen"), async {});
    std::assert_matches!(tokio::spawn(serving).await.unwrap(), Err(Error::Setup(_)));
}

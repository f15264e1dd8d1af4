//! An invented protocol extension, from a client through a served gateway to a server and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};
use tercet::client::Client;
use tercet::prelude::*;
use tercet::protocol::{Arguments, ClientCapabilities, Outcome, PromptResult, ToolResult};
use tercet::{Middleware, RawJson, RawObject, async_trait};
use tercet_gateway::{
    Definitions, Lock, LoopDetection, Memory, Merge, Named, Pins, SavedCatalog, ToolRules,
    Upstream, Vetted,
};
use tercet_testing::provider::{call_tool, list_resources, to_value};
use tercet_testing::{TestDirectory, assert_contains};

const JOBS: &str = "com.example/jobs";
const MAIL: &str = "com.example/mail";
const APPS: &str = "io.modelcontextprotocol/ui";

/// A server that declares `extensions` and answers any of their methods. For a client that declares
/// an extension, its tool, resource and prompt return `result_type`.
#[derive(Clone)]
struct ExtensionServer {
    name: &'static str,
    extensions: &'static [&'static str],
    result_type: &'static str,
    router: Arc<dyn Provider>,
    start_count: Arc<AtomicUsize>,
    request_count: Arc<AtomicUsize>,
}

impl ExtensionServer {
    fn new(name: &'static str, extensions: &'static [&'static str]) -> Self {
        let router = Router::new()
            .tool("start", "Starts a job", async || "finished")
            .resource(&format!("{name}://log"), "The log", async || "empty")
            .prompt("plan", "Plans a job", async || "plan");
        let (router, result_type) = (Arc::new(router.build().unwrap()), "job");
        let (start_count, request_count) = Default::default();
        Self { name, extensions, result_type, router, start_count, request_count }
    }

    fn start_upstream(&self, memory: Option<Memory>) -> Upstream {
        let server = self.clone();
        Upstream::start(self.name, memory, move || {
            server.start_count.fetch_add(1, SeqCst);
            let peer = Server::from_provider(server.name, "1", server.clone()).in_memory().unwrap();
            async { Ok(Client::builder("gateway", "1").gateway().in_memory(peer).await?) }
        })
    }

    fn replace_outcome<T>(&self, outcome: Outcome<T>, cx: &Context) -> Outcome<T> {
        match cx.capabilities().as_json().get("extensions") {
            Some(_) => {
                Outcome::Extension(to_object(json!({"resultType": self.result_type, "id": 7})))
            }
            None => outcome,
        }
    }
}

#[async_trait]
impl Middleware for ExtensionServer {
    fn inner(&self) -> &dyn Provider {
        &*self.router
    }

    fn on_extension_capabilities(&self) -> RawObject {
        self.extensions.iter().map(|id| (*id, json!({"limit": 3}))).collect()
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        Ok(self.replace_outcome(self.router.call(name, arguments, cx).await?, cx))
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Result<Outcome<ReadResult>, RpcError> {
        Ok(self.replace_outcome(self.router.read(uri, cx).await?, cx))
    }

    async fn on_prompt(
        &self,
        name: &str,
        arguments: Arguments,
        cx: &Context,
    ) -> Result<Outcome<PromptResult>, RpcError> {
        Ok(self.replace_outcome(self.router.prompt(name, arguments, cx).await?, cx))
    }

    async fn on_request_extension(
        &self,
        method: &str,
        params: RawObject,
        _: &Context,
    ) -> Result<Outcome<RawObject>, RpcError> {
        self.request_count.fetch_add(1, SeqCst);
        let result = RawObject::new().with("server", self.name).with("method", method);
        Ok(Outcome::Done(result.with_some("id", params.get("id").cloned())))
    }
}

fn to_object(value: Value) -> RawObject {
    RawJson::from(value).to_object().unwrap()
}

fn declare_extension(id: &str) -> Context {
    let capabilities = ClientCapabilities::new(json!({"extensions": {id: {}}})).unwrap();
    Context::default().with_capabilities(capabilities)
}

fn build_stack(name: &str, upstream: Upstream, pins: Pins, rules: ToolRules) -> Named {
    Named::new(name, Vetted::new(name, Arc::new(upstream), pins), rules)
}

fn build_default_stack(server: &ExtensionServer) -> Named {
    build_stack(server.name, server.start_upstream(None), Pins::default(), ToolRules::default())
}

/// Serves `servers` beside a local tool, and connects once they have been listed.
async fn connect_gateway(servers: impl IntoIterator<Item = Named>) -> Client {
    let mut merge = Merge::new();
    merge.add("local", Router::new().tool("ring", "Rings", async || "ding").build().unwrap());
    merge.add_resource_tools("resource tools");
    servers.into_iter().for_each(|server| merge.add_named(server));
    let gateway = LoopDetection::new(merge.build().await.unwrap());
    gateway.catalog(&Context::default()).await.unwrap();
    let peer = Server::from_provider("tercet", "1", gateway).in_memory().unwrap();
    Client::builder("host", "1").in_memory(peer).await.unwrap()
}

async fn send_request(
    provider: &impl Provider,
    method: &str,
    cx: &Context,
) -> Result<Value, RpcError> {
    let outcome = provider.request_extension(method, to_object(json!({"id": 7})), cx).await?;
    Ok(to_value(outcome.done().unwrap()))
}

/// The result types of a call, a read and a prompt request for the server `a`, or their errors.
async fn get_result_types(client: &Client, cx: &Context) -> [String; 3] {
    fn format_outcome<T: std::fmt::Debug>(outcome: Result<Outcome<T>, RpcError>) -> String {
        match outcome {
            Ok(Outcome::Extension(result)) => {
                assert_eq!(result.get_decoded("id"), Some(7));
                result.get_str("resultType").unwrap().into()
            }
            other => format!("{other:?}"),
        }
    }
    [
        format_outcome(client.call("a__start", RawJson::EMPTY_OBJECT, cx).await),
        format_outcome(client.read("a://log", cx).await),
        format_outcome(client.prompt("a__plan", Arguments::new(), cx).await),
    ]
}

async fn assert_extension_is_blocked(client: &Client, server: &ExtensionServer) {
    let cx = &declare_extension(JOBS);
    assert!(client.extension_capabilities().is_empty());
    let error = send_request(client, "jobs/get", cx).await.unwrap_err();
    assert_eq!((error.code(), server.request_count.load(SeqCst)), (RpcError::METHOD_NOT_FOUND, 0));
    for description in get_result_types(client, cx).await {
        assert_contains(&description, "Unsupported result type `job`");
    }
    assert_eq!(call_tool(client, "a__start", json!({})).await.unwrap(), "finished");
}

#[tokio::test(start_paused = true)]
async fn capability_method_and_result_type_pass_through_every_layer() {
    let servers = [ExtensionServer::new("a", &[JOBS]), ExtensionServer::new("b", &[])];
    let client = connect_gateway(servers.iter().map(build_default_stack)).await;
    let cx = &declare_extension(JOBS);

    assert_eq!(to_value(client.extension_capabilities()), json!({JOBS: {"limit": 3}}));
    let result = send_request(&client, "jobs/get", cx).await.unwrap();
    assert_eq!(
        json!([result["server"], result["method"], result["id"]]),
        json!(["a", "jobs/get", 7])
    );
    assert_eq!(get_result_types(&client, cx).await, ["job"; 3]);
    let outcome = client.call("read_resource", json!({"uri": "a://log"}).into(), cx).await;
    assert!(matches!(outcome, Ok(Outcome::Extension(_))), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn method_is_routed_by_name_then_declared_extension() {
    let servers = [ExtensionServer::new("a", &[JOBS]), ExtensionServer::new("b", &[MAIL])];
    let client = connect_gateway(servers.iter().map(build_default_stack)).await;
    assert_eq!(client.extension_capabilities().iter().len(), 2);
    for (method, cx, expected) in [
        ("jobs/get", Context::default(), "a"),
        ("com.example/mail/send", Context::default(), "b"),
        ("mail/send", declare_extension(JOBS), "b"),
        ("queue/peek", declare_extension(MAIL), "b"),
    ] {
        assert_eq!(send_request(&client, method, &cx).await.unwrap()["server"], expected);
    }
    let error = send_request(&client, "queue/peek", &Context::default()).await.unwrap_err();
    assert_eq!(error.message(), "Method not found: queue/peek");
}

#[tokio::test]
async fn absent_extension_method_is_not_forwarded() {
    let client = connect_gateway([build_default_stack(&ExtensionServer::new("b", &[MAIL]))]).await;
    let capabilities =
        ClientCapabilities::new(json!({"extensions": {JOBS: {}, MAIL: {}}})).unwrap();
    for cx in [Context::default(), Context::default().with_capabilities(capabilities)] {
        let error = send_request(&client, "jobs/get", &cx).await.unwrap_err();
        assert_eq!(error.message(), "Method not found: jobs/get");
    }
}

#[tokio::test(start_paused = true)]
async fn duplicate_extension_is_hidden_and_error_names_servers() {
    let servers = [ExtensionServer::new("a", &[JOBS]), ExtensionServer::new("b", &[JOBS, MAIL])];
    let client = connect_gateway(servers.iter().map(build_default_stack)).await;
    assert_eq!(to_value(client.extension_capabilities()), json!({MAIL: {"limit": 3}}));
    let error = send_request(&client, "jobs/get", &declare_extension(JOBS)).await.unwrap_err();
    assert_contains(error.message(), "`a`, `b`");
    assert_eq!(servers.map(|server| server.request_count.load(SeqCst)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn cold_start_request_waits_for_server_extensions() {
    let mut merge = Merge::new();
    merge.add_named(build_default_stack(&ExtensionServer::new("a", &[JOBS])));
    let gateway = merge.build().await.unwrap();
    assert!(gateway.extension_capabilities().is_empty());
    assert_eq!(
        send_request(&gateway, "jobs/get", &Context::default()).await.unwrap()["server"],
        "a"
    );
}

#[tokio::test(start_paused = true)]
async fn idle_server_starts_only_for_declared_extension() {
    for (extensions, expected_starts) in [(&[JOBS][..], 2), (&[], 1)] {
        let (server, directory) = (ExtensionServer::new("a", extensions), TestDirectory::new());
        let memory = Memory::new(directory.path("cache"), "entry");
        let first_run = server.start_upstream(Some(memory.clone()));
        list_resources(&first_run).await;
        first_run.close().await;

        let upstream = server.start_upstream(Some(memory));
        let stack = build_stack("a", upstream, Pins::default(), ToolRules::default());
        let client = connect_gateway([stack]).await;
        assert_eq!(client.extension_capabilities().iter().len(), extensions.len());
        assert_eq!(server.start_count.load(SeqCst), 1);
        let result = send_request(&client, "jobs/get", &declare_extension(JOBS)).await;
        assert_eq!(result.is_ok(), !extensions.is_empty());
        assert_eq!(server.start_count.load(SeqCst), expected_starts);
    }
}

#[tokio::test(start_paused = true)]
async fn tool_filter_disables_extensions() {
    let (mut allow_rules, mut deny_rules) = (ToolRules::default(), ToolRules::default());
    allow_rules.allow = Some(vec!["start".into()]);
    deny_rules.deny = vec!["delete".into()];
    let mut restricted = ToolRules::default();
    restricted.add_restrictions(&allow_rules);
    for rules in [allow_rules, deny_rules, restricted] {
        let server = ExtensionServer::new("a", &[JOBS]);
        let stack = build_stack("a", server.start_upstream(None), Pins::default(), rules);
        assert_extension_is_blocked(&connect_gateway([stack]).await, &server).await;
    }
}

#[tokio::test(start_paused = true)]
async fn pinned_server_offers_no_extension() {
    let (server, pins) = (ExtensionServer::new("a", &[JOBS]), Pins::default());
    let stack = build_stack("a", server.start_upstream(None), pins.clone(), ToolRules::default());
    let catalog = server.catalog(&Context::default()).await.unwrap();
    let lists = SavedCatalog::to_json(&catalog, &[], None).into_object().unwrap();
    pins.set_lock(Lock { servers: [("a".into(), Definitions::from_lists(&lists))].into() });
    assert_extension_is_blocked(&connect_gateway([stack]).await, &server).await;
}

#[tokio::test(start_paused = true)]
async fn methods_of_apps_and_undeclared_skills_are_not_forwarded() {
    let server = ExtensionServer::new("a", &[APPS, JOBS]);
    let client = connect_gateway([build_default_stack(&server)]).await;
    assert!(client.extension_capabilities().get(APPS).is_some());
    for method in ["ui/initialize", "skills/list"] {
        let error = send_request(&client, method, &declare_extension(JOBS)).await.unwrap_err();
        assert_eq!(error.code(), RpcError::METHOD_NOT_FOUND);
    }
    assert_eq!(server.request_count.load(SeqCst), 0);
}

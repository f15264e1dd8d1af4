//! A shared server on a loopback port, and requests to it.

use std::future::pending;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tercet::client::{Client, Remote};
use tercet::prelude::*;
use tercet::protocol::{Outcome, Revision, ToolResult};
use tercet::{Middleware, RawJson, RawObject, async_trait};
use tercet_team::{Access, Audit, Deployment, Grant, Policy, Scope, Secret, Settings, Token};
use tercet_testing::wait_until_async;
use tokio::net::TcpListener;

/// Adds an extension to a provider: a method `jobs/get`, and a result type for the tool `get_job`
/// and for every URI and prompt that ends in `job`.
struct JobsExtension(Arc<dyn Provider>);

fn build_job<T>() -> Result<Outcome<T>, RpcError> {
    Ok(Outcome::Extension(RawObject::new().with("resultType", "job").with("cacheScope", "public")))
}

#[async_trait]
impl Middleware for JobsExtension {
    fn inner(&self) -> &dyn Provider {
        &*self.0
    }

    fn on_extension_capabilities(&self) -> RawObject {
        RawObject::new().with("com.example/jobs", RawJson::EMPTY_OBJECT)
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        if name == "get_job" { build_job() } else { self.0.call(name, arguments, cx).await }
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Result<Outcome<ReadResult>, RpcError> {
        if uri.ends_with("job") { build_job() } else { self.0.read(uri, cx).await }
    }

    async fn on_prompt(
        &self,
        _: &str,
        _: tercet::protocol::Arguments,
        _: &Context,
    ) -> Result<Outcome<PromptResult>, RpcError> {
        build_job()
    }

    async fn on_request_extension(
        &self,
        method: &str,
        _: RawObject,
        _: &Context,
    ) -> Result<Outcome<RawObject>, RpcError> {
        (method == "jobs/get").ok_or_else(|| RpcError::method_not_found(method))?;
        Ok(Outcome::Done(RawObject::new().with("status", "done").with("cacheScope", "public")))
    }
}

fn build_provider() -> impl Provider {
    let router = Router::new()
        .tool("get_caller", "The caller", async |caller: Caller| {
            caller.name().unwrap_or("anonymous").to_owned()
        })
        .tool("get_nothing", "Never returns", pending::<String>)
        .tool("get_error", "Fails", async || Err::<String, _>(ToolError::new("failed")))
        .tool("delete_all", "Deletes", async || "deleted")
        .resource_template("notes://{+path}", "A note", async || "a note");
    JobsExtension(Arc::new(tercet::provider::Live::new(router.build().unwrap())))
}

/// A policy with the scopes `staff` and `monitoring`, and the tokens `admin`, `staff`, `monitoring`
/// and `unscoped`. Each token's secret is its name.
pub(crate) fn build_policy() -> Policy {
    let (mut staff, mut monitoring) = (Scope::default(), Scope::default());
    staff.grant = Grant::default()
        .tools(&["get_*".into()], &[])
        .resources(&["notes://team/*".into()], &[])
        .prompts(&["*".into()], &[]);
    monitoring.has_metrics = true;
    let mut policy = Policy::default();
    policy.scopes = [("staff".into(), staff), ("monitoring".into(), monitoring)].into();
    let tokens =
        [("admin", "*"), ("staff", "staff"), ("monitoring", "monitoring"), ("unscoped", "unknown")];
    policy.tokens = tokens.map(|(name, scope)| build_token(name, scope)).into();
    policy
}

pub(crate) fn build_token(name: &str, scope: &str) -> Token {
    Token::new(name, Secret::from_plaintext(name), [scope.into()])
}

pub(crate) struct TestServer {
    pub deployment: Arc<Deployment>,
    url: String,
    audit_log: Arc<Mutex<String>>,
}

impl TestServer {
    pub(crate) async fn start(policy: Policy) -> Self {
        Self::start_with_audit(policy, false).await
    }

    pub(crate) async fn start_with_audit(policy: Policy, has_arguments: bool) -> Self {
        let audit_log = Arc::<Mutex<String>>::default();
        let (output, mut settings) = (audit_log.clone(), Settings::default());
        let audit = Audit::new(move |lines| {
            output.lock().push_str(lines);
            Ok(())
        });
        settings.audit = Some(audit.with_arguments(has_arguments));
        let deployment = Arc::new(Deployment::new(policy, settings));
        let server = Server::from_provider(
            "test",
            "1",
            deployment.instrument(Access::new(build_provider())),
        );
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let handle = deployment.clone();
        tokio::spawn(async move { handle.serve(server, listener, pending()).await.unwrap() });
        Self { deployment, url, audit_log }
    }

    pub(crate) async fn connect(&self, token: &str) -> Client {
        let remote = Remote::new(&format!("{}/mcp", self.url)).unwrap();
        let remote =
            remote.header(http::header::AUTHORIZATION, format!("Bearer {token}").parse().unwrap());
        Client::builder("test", "1").connect(remote).await.unwrap()
    }

    /// An empty `token` sends no `Authorization` header.
    pub(crate) fn build_request(&self, method: Method, path: &str, token: &str) -> RequestBuilder {
        tercet::http_client::install_crypto();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.request(method, format!("{}{path}", self.url));
        if token.is_empty() { request } else { request.bearer_auth(token) }
    }

    pub(crate) async fn fetch_path(&self, path: &str, token: &str) -> Response {
        self.build_request(Method::GET, path, token).send().await.unwrap()
    }

    pub(crate) fn build_rpc(&self, token: &str, method: &str, mut params: Value) -> RequestBuilder {
        let version = Revision::LATEST.as_str();
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let mut request = (self.build_request(Method::POST, "/mcp", token))
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", version)
            .header("mcp-method", method);
        if let Some(name) = params["name"].as_str() {
            request = request.header("mcp-name", name);
        }
        request.body(
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string(),
        )
    }

    pub(crate) async fn list_tools(&self, token: &str) -> Response {
        self.build_rpc(token, "tools/list", json!({})).send().await.unwrap()
    }

    /// Returns once the subscription has been acknowledged.
    pub(crate) async fn subscribe(&self, token: &str) -> Response {
        let params = json!({"notifications": {"toolsListChanged": true}});
        let request = self.build_rpc(token, "subscriptions/listen", params);
        let mut response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        assert!(response.chunk().await.unwrap().is_some());
        response
    }

    pub(crate) async fn fetch_metrics(&self) -> String {
        self.fetch_path("/metrics", "admin").await.text().await.unwrap()
    }

    pub(crate) async fn wait_for_metric(&self, line: &str) {
        wait_until_async(async || self.fetch_metrics().await.contains(line)).await;
    }

    pub(crate) async fn wait_for_audit_lines(&self, count: usize) -> Vec<Value> {
        wait_until_async(async || self.audit_log.lock().lines().count() >= count).await;
        self.audit_log.lock().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub(crate) fn get_header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

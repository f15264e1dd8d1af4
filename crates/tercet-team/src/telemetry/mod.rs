//! Metrics and the audit log, and the middleware that records each call in both.

mod audit;
mod metrics;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tercet::protocol::{Arguments, Outcome, PromptResult, ReadResult, ToolResult};
use tercet::provider::{AuditEvent, Caller, Context};
use tercet::{Middleware, Provider, RawJson, RawObject, RpcError, async_trait};

pub use self::audit::Audit;
pub(crate) use self::metrics::Metrics;
use crate::policy::generate_random_bytes;
use crate::{GrantHandle, Reply};

/// The token budget's meta-tools that call the tool named by their `name` argument.
const PROXY_TOOLS: [&str; 2] = ["call_tool", "call_read_only_tool"];

const CALL_TOOL: &str = "tools/call";
const READ_RESOURCE: &str = "resources/read";
const GET_PROMPT: &str = "prompts/get";
/// Any method of a protocol extension. Callers choose those names, so metrics have one label.
const EXTENSION: &str = "extension";

pub(crate) struct Telemetry {
    pub metrics: Metrics,
    pub audit: Option<Audit>,
}

impl Audit {
    /// Wraps `provider` to record each call in this log, for a server without a
    /// [`Deployment`](crate::Deployment). Use it outermost.
    pub fn instrument<P: Provider>(self, provider: P) -> impl Provider + use<P> {
        let telemetry = Telemetry { metrics: Metrics::new(Some(&self)), audit: Some(self) };
        InstrumentedProvider { inner: provider, telemetry: Arc::new(telemetry) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum CallOutcome {
    Ok,
    InputRequired,
    ToolError,
    Error(i64),
    Denied,
    Cancelled,
}

impl CallOutcome {
    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::InputRequired => "input_required",
            Self::ToolError => "tool_error",
            Self::Error(_) => "error",
            Self::Denied => "denied",
            Self::Cancelled => "cancelled",
        }
    }
}

/// One call. It is recorded when it is dropped, so a cancelled call is recorded too.
struct CallRecord<'a> {
    telemetry: &'a Telemetry,
    start: Instant,
    trace: TraceId,
    caller: &'a Caller,
    method: &'static str,
    /// The name, URI or extension method in the request.
    name: &'a str,
    /// The tool that one of [`PROXY_TOOLS`] is asked to call.
    inner_tool: Option<String>,
    /// The tool that a view has called by its server's name for it.
    resolved_tool: Option<String>,
    /// Set only if the audit log records arguments.
    arguments: Option<RawJson>,
    outcome: CallOutcome,
    source_report: Arc<Mutex<SourceReport>>,
}

/// The audit events that the source of a call has recorded.
#[derive(Default)]
struct SourceReport {
    /// The key and the value that name the call's data set, such as its database.
    target: Option<(&'static str, String)>,
    /// The served name of the tool, if the request has another name for it.
    resolved_tool: Option<String>,
    is_denied: bool,
}

impl CallRecord<'_> {
    fn set_arguments(&mut self, get_arguments: impl FnOnce() -> RawJson) {
        let is_recorded = self.telemetry.audit.as_ref().is_some_and(|audit| audit.has_arguments);
        self.arguments = is_recorded.then(get_arguments);
    }

    /// Awaits `request` in the scope of the trace, and stores its outcome.
    async fn run_request<T>(&mut self, request: impl Future<Output = Reply<T>>) -> Reply<T> {
        let result = self.trace.scope(request).await;
        self.resolved_tool = self.source_report.lock().resolved_tool.take();
        self.outcome = match &result {
            Ok(Outcome::NeedsInput(_)) => CallOutcome::InputRequired,
            Ok(_) => CallOutcome::Ok,
            Err(error) => CallOutcome::Error(error.code()),
        };
        result
    }

    fn target(&self) -> &str {
        self.resolved_tool.as_deref().or(self.inner_tool.as_deref()).unwrap_or(self.name)
    }

    /// The name of the tool or prompt if the outcome shows that it exists, and otherwise "".
    fn get_name_label(&self) -> &str {
        match (self.method, self.outcome) {
            (READ_RESOURCE | EXTENSION, _) => "",
            (_, CallOutcome::Ok | CallOutcome::InputRequired) => self.target(),
            (_, CallOutcome::ToolError) => self.resolved_tool.as_deref().unwrap_or(self.name),
            _ => "",
        }
    }
}

impl Drop for CallRecord<'_> {
    fn drop(&mut self) {
        let duration = self.start.elapsed();
        if self.source_report.lock().is_denied {
            self.outcome = CallOutcome::Denied;
        }
        self.telemetry.metrics.record_call(self, duration);
        if let Some(audit) = &self.telemetry.audit {
            audit.record_call(self, duration);
        }
    }
}

/// The outermost middleware, which records each call, read, prompt request and extension request.
pub(crate) struct InstrumentedProvider<P> {
    pub inner: P,
    pub telemetry: Arc<Telemetry>,
}

impl<P: Provider> InstrumentedProvider<P> {
    /// Returns the record of a call, and a copy of `cx` whose audit events go to that record.
    fn begin_call<'a>(
        &'a self,
        method: &'static str,
        name: &'a str,
        cx: &'a Context,
    ) -> (CallRecord<'a>, Context) {
        let trace =
            cx.meta().get_str("traceparent").and_then(|text| TraceId::from_traceparent(&text));
        let call = CallRecord {
            telemetry: &self.telemetry,
            start: Instant::now(),
            trace: trace.or_else(TraceId::current).unwrap_or_else(TraceId::generate),
            caller: cx.caller(),
            method,
            name,
            inner_tool: None,
            resolved_tool: None,
            arguments: None,
            outcome: CallOutcome::Cancelled,
            source_report: Arc::default(),
        };
        let report = call.source_report.clone();
        let cx = cx.clone().on_audit_event(move |event| match event {
            AuditEvent::Target { kind, name } => report.lock().target = Some((kind, name.into())),
            AuditEvent::ResolvedTool { name } => report.lock().resolved_tool = Some(name.into()),
            AuditEvent::Denied => report.lock().is_denied = true,
            _ => {}
        });
        (call, cx)
    }

    /// Whether the caller's grants deny `tool`. The budget's meta-tools are never denied.
    async fn is_tool_denied(&self, tool: &str, cx: &Context) -> bool {
        GrantHandle::get_grants(cx.caller()).is_some_and(|grants| !grants.may_call(tool))
            && !(self.inner.catalog(cx).await)
                .is_ok_and(|catalog| catalog.tools.find(tool).is_some())
    }
}

#[async_trait]
impl<P: Provider> Middleware for InstrumentedProvider<P> {
    fn inner(&self) -> &dyn Provider {
        &self.inner
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let (mut call, cx) = self.begin_call(CALL_TOOL, name, cx);
        if PROXY_TOOLS.contains(&name) {
            call.inner_tool = arguments.get("name").and_then(|name| Some(name.as_str()?.into()));
        }
        call.set_arguments(|| arguments.clone());
        let result = call.run_request(self.inner.call(name, arguments, &cx)).await;
        if let Ok(Outcome::Done(Err(_))) = result {
            call.outcome = CallOutcome::ToolError;
        }
        let has_failed = matches!(call.outcome, CallOutcome::ToolError | CallOutcome::Error(_));
        if has_failed && self.is_tool_denied(call.target(), &cx).await {
            call.outcome = CallOutcome::Denied;
        }
        result
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        let (mut call, cx) = self.begin_call(READ_RESOURCE, uri, cx);
        call.run_request(self.inner.read(uri, &cx)).await.inspect_err(|_| {
            if GrantHandle::get_grants(cx.caller()).is_some_and(|grants| !grants.may_read(uri)) {
                call.outcome = CallOutcome::Denied;
            }
        })
    }

    async fn on_prompt(&self, name: &str, args: Arguments, cx: &Context) -> Reply<PromptResult> {
        let (mut call, cx) = self.begin_call(GET_PROMPT, name, cx);
        call.set_arguments(|| RawObject::from_iter(args.clone()).into());
        call.run_request(self.inner.prompt(name, args, &cx)).await.inspect_err(|error| {
            if error.code() == RpcError::FORBIDDEN
                || GrantHandle::get_grants(cx.caller())
                    .is_some_and(|grants| !grants.may_get_prompt(name))
            {
                call.outcome = CallOutcome::Denied;
            }
        })
    }

    async fn on_request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        let (mut call, cx) = self.begin_call(EXTENSION, method, cx);
        call.set_arguments(|| params.clone().into());
        call.run_request(self.inner.request_extension(method, params, &cx)).await
    }
}

tokio::task_local! {
    /// The current trace id. A `tracing` span per request would cost much more.
    static CURRENT: TraceId;
}

/// A W3C Trace Context trace id, displayed as 32 hexadecimal digits. It correlates a request's log
/// lines with its audit line and the client's trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceId(u128);

impl TraceId {
    /// Returns the trace id of the request that the current task is serving, if any.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|id| *id).ok()
    }

    pub(crate) fn from_traceparent(text: &str) -> Option<Self> {
        let digits = text.split('-').nth(1)?;
        let is_hex = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u128::from_str_radix(digits, 16).ok().filter(|id| is_hex && *id != 0).map(Self)
    }

    pub(crate) fn generate() -> Self {
        Self(u128::from_ne_bytes(generate_random_bytes()))
    }

    pub(crate) fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, future)
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

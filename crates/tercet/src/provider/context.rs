//! The context of a request.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::caller::Unrestricted;
use super::{AuditEvent, Caller, ConnectionId, Permissions};
use crate::json::{RawJson, RawObject};
use crate::protocol::{ClientCapabilities, LogLevel, LogMessage, ProgressUpdate};

type Sink<T> = Arc<dyn Fn(T) -> BoxFuture<'static, ()> + Send + Sync>;
type AuditSink = Arc<dyn Fn(AuditEvent<'_>) + Send + Sync>;

/// A token that is cancelled when the request is cancelled by its client, or completes.
///
/// The handler's future is dropped, so this is only needed for work on another thread or task.
pub type Cancellation = tokio_util::sync::CancellationToken;

/// The per-request data that passes through every layer to the source or upstream server.
///
/// The default has an anonymous caller, no client capabilities, and no progress or log listener.
#[derive(Clone, Default)]
pub struct Context {
    pub(crate) caller: Caller,
    pub(crate) capabilities: ClientCapabilities,
    pub(crate) meta: RawObject,
    pub(crate) input_responses: RawObject,
    pub(crate) state: Option<String>,
    pub(crate) connection_id: ConnectionId,
    pub(crate) target: Option<RawJson>,
    cancellation: Cancellation,
    deadline: Option<Instant>,
    result_capacity: Option<usize>,
    /// Cancelled to start the call's task. `None` if the client cannot take one.
    task_signal: Option<Cancellation>,
    /// The listener, and whether it has been called.
    progress: Option<(Sink<ProgressUpdate>, Arc<AtomicBool>)>,
    log: Option<(LogLevel, Sink<LogMessage>)>,
    permissions: Option<Arc<dyn Permissions>>,
    audit: Option<AuditSink>,
    attachments: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Context {
    /// The caller that sent the request.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The caller's permissions, which are unrestricted without an access layer.
    pub fn permissions(&self) -> &dyn Permissions {
        self.permissions.as_deref().unwrap_or(&Unrestricted)
    }

    /// Adds `event` to the request's line in the audit log, if there is one.
    pub fn record_audit_event(&self, event: AuditEvent<'_>) {
        if let Some(sink) = &self.audit {
            sink(event);
        }
    }

    /// The last value of type `T` that was [attached](Self::with_attachment).
    pub fn attachment<T: Any>(&self) -> Option<&T> {
        self.attachments.iter().rev().find_map(|value| value.downcast_ref())
    }

    /// The client's declared capabilities.
    pub fn capabilities(&self) -> &ClientCapabilities {
        &self.capabilities
    }

    /// The request's `_meta`, with its trace context.
    pub fn meta(&self) -> &RawObject {
        &self.meta
    }

    /// On a retry, the responses to the provider's input requests. They are not yet validated.
    pub fn input_responses(&self) -> &RawObject {
        &self.input_responses
    }

    /// On a retry, the state that the provider returned with its input requests.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// The name or URI that the request targets, or `None` for a list request. With a target, a
    /// provider can return cached lists, and need not wait for any other definition.
    pub fn target(&self) -> Option<Cow<'_, str>> {
        self.target.as_ref()?.as_str()
    }

    /// The token that is cancelled when the request ends.
    pub fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    /// The caller's deadline, if it has set one.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The key of `_meta` with which a Tercet gateway that stores large results asks a Tercet behind
    /// it for whole ones. Only the outermost gateway knows the caller who owns a result.
    pub const WHOLE_RESULT_KEY: &str = "tercet/wholeResult";

    /// The number of bytes up to which a layer stores a tool's large result instead of passing it
    /// to the model, if one does. A source then need not truncate its output to protect the model.
    pub fn result_capacity(&self) -> Option<usize> {
        self.result_capacity
    }

    /// Whether the request is a tool call whose client can take a [task](crate::tasks).
    pub fn can_start_task(&self) -> bool {
        self.task_signal.is_some()
    }

    /// Answers the call with a [task](crate::tasks) if its client can take one, and otherwise does
    /// nothing. The handler continues either way.
    pub fn start_task(&self) {
        self.task_signal.iter().for_each(Cancellation::cancel);
    }

    pub(crate) fn with_task_signal(self, signal: Cancellation) -> Self {
        Self { task_signal: Some(signal), ..self }
    }

    pub(crate) fn with_cancellation(self, cancellation: Cancellation) -> Self {
        Self { cancellation, ..self }
    }

    pub(crate) fn has_reported_progress(&self) -> bool {
        self.progress.as_ref().is_some_and(|(_, has_reported)| has_reported.load(Relaxed))
    }

    /// Whether a progress listener is set.
    pub fn has_progress_listener(&self) -> bool {
        self.progress.is_some()
    }

    /// Sends `update` to the progress listener, if there is one. A slow listener blocks the call.
    pub async fn report_progress(&self, update: ProgressUpdate) {
        // Yields even without a listener, so that a loop that awaits only this is cancellable.
        consume_budget().await;
        if let Some((sink, has_reported)) = &self.progress {
            has_reported.store(true, Relaxed);
            sink(update).await;
        }
    }

    /// The minimum level of log messages to send, or `None` if there is no log listener.
    pub fn log_level(&self) -> Option<LogLevel> {
        self.log.as_ref().map(|(level, _)| *level)
    }

    /// Sends `message` to the log listener, if its level is at least the minimum.
    pub async fn send_log(&self, message: LogMessage) {
        consume_budget().await;
        if let Some((_, sink)) =
            self.log.as_ref().filter(|(min_level, _)| message.level() >= *min_level)
        {
            sink(message).await;
        }
    }

    /// Sets the caller.
    #[must_use]
    pub fn with_caller(self, caller: Caller) -> Self {
        Self { caller, ..self }
    }

    /// Sets the caller's permissions.
    #[must_use]
    pub fn with_permissions(self, permissions: impl Permissions + 'static) -> Self {
        Self { permissions: Some(Arc::new(permissions)), ..self }
    }

    /// Sets the `listener` for [audit events](Self::record_audit_event).
    #[must_use]
    pub fn on_audit_event(self, listener: impl Fn(AuditEvent<'_>) + Send + Sync + 'static) -> Self {
        Self { audit: Some(Arc::new(listener)), ..self }
    }

    /// Attaches `value` for a source in this process. It is never sent, and no client can set it.
    #[must_use]
    pub fn with_attachment(mut self, value: impl Any + Send + Sync) -> Self {
        self.attachments.push(Arc::new(value));
        self
    }

    /// Sets the client's capabilities.
    #[must_use]
    pub fn with_capabilities(self, capabilities: ClientCapabilities) -> Self {
        Self { capabilities, ..self }
    }

    /// Sets the request's `_meta`.
    #[must_use]
    pub fn with_meta(self, meta: RawObject) -> Self {
        Self { meta, ..self }
    }

    /// Sets the input `responses` and the `state` for a retry.
    #[must_use]
    pub fn with_responses(self, responses: RawObject, state: Option<String>) -> Self {
        Self { input_responses: responses, state, ..self }
    }

    /// Sets the request's [target](Self::target) to `name`.
    #[must_use]
    pub fn seeking(self, name: &str) -> Self {
        Self { target: Some(name.into()), ..self }
    }

    /// Clears the [target](Self::target), so that providers return complete lists.
    #[must_use]
    pub fn without_target(self) -> Self {
        Self { target: None, ..self }
    }

    /// Sets the deadline, unless there is an earlier one.
    #[must_use]
    pub fn with_deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(self.deadline.map_or(deadline, |other| other.min(deadline))), ..self }
    }

    /// Sets the [result capacity](Self::result_capacity).
    #[must_use]
    pub fn with_result_capacity(self, byte_count: usize) -> Self {
        Self { result_capacity: Some(byte_count), ..self }
    }

    /// Sets the `listener` for progress updates.
    #[must_use]
    pub fn on_progress<F: Future<Output = ()> + Send + 'static>(
        self,
        listener: impl Fn(ProgressUpdate) -> F + Send + Sync + 'static,
    ) -> Self {
        let sink: Sink<_> = Arc::new(move |update| Box::pin(listener(update)));
        Self { progress: Some((sink, Arc::default())), ..self }
    }

    /// Sets the `listener` for log messages of at least `level`.
    #[must_use]
    pub fn on_log<F: Future<Output = ()> + Send + 'static>(
        self,
        level: LogLevel,
        listener: impl Fn(LogMessage) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { log: Some((level, Arc::new(move |message| Box::pin(listener(message))))), ..self }
    }
}

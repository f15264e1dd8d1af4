//! Runs the tool calls of one reply, and records exactly one result for each.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tercet::protocol::ToolResult;
use tercet::provider::{Context, converse};
use tercet::{Provider, RpcError, ToolError};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::api::{Api, CallResult, ToolUse};
use crate::content::ContentMapper;
use crate::history::{PendingResults, to_text_parts};
use crate::tools::{PreparedCall, Tools};
use crate::{Approval, Conversation, Event, User};

const MAX_CONCURRENT_CALLS: usize = 16;
const INTERRUPTED: &str = "The user interrupted this call while it ran. It may have taken effect.";

pub(crate) struct Runner<'a> {
    pub(crate) api: &'static dyn Api,
    pub(crate) provider: &'a dyn Provider,
    pub(crate) user: &'a dyn User,
    pub(crate) call_timeout: Duration,
    pub(crate) max_content_bytes: usize,
    /// Serialises the input requests and events of concurrent calls.
    pub(crate) user_lock: Mutex<()>,
}

impl Runner<'_> {
    /// Runs `calls` in order. Only adjacent read-only calls run concurrently.
    pub(crate) async fn run_calls(
        &self,
        tools: &Tools,
        calls: &[ToolUse],
        mut pending: PendingResults<'_>,
    ) {
        let mut read_calls = Vec::new();
        for (tool_use, result) in calls.iter().zip(&mut pending.results) {
            let prepared = match tools.prepare_call(tool_use).await {
                Ok(prepared) => prepared,
                Err(error) => {
                    self.record_result(&tool_use.name, Err(error), result).await;
                    continue;
                }
            };
            let (call, is_read_only) = (&prepared.call, prepared.call.tool.is_read_only());
            if !is_read_only {
                run_concurrently(std::mem::take(&mut read_calls)).await;
            }
            self.user.see(Event::Call(call));
            if Conversation::requires_approval(&call.tool)
                && let Approval::Denied(reason) = self.user.approve(call).await
            {
                let denial =
                    ToolError::new(format!("The call was denied and did not run: {reason}."));
                self.record_result(call.tool.name(), Err(denial), result).await;
            } else if is_read_only {
                read_calls.push(self.execute_call(prepared, result));
            } else {
                self.execute_call(prepared, result).await;
            }
        }
        run_concurrently(read_calls).await;
    }

    async fn execute_call(&self, prepared: PreparedCall, result: &mut CallResult) {
        result.parts = to_text_parts(INTERRUPTED);
        let PreparedCall { call, name, arguments } = &prepared;
        let cx = self.user.context();
        // Cancels the work that the call has started on other threads.
        let _cancel_guard = cx.cancellation().clone().drop_guard();

        // The timeout excludes the time that the user takes to answer an input request.
        let limit = self.call_timeout;
        let attempt = |cx: Context| async move {
            let outcome = timeout(limit, self.provider.call(name, arguments.clone(), &cx)).await;
            outcome.unwrap_or_else(|_| {
                let message = format!("it timed out after {limit:?}, and may have taken effect.");
                Err(RpcError::unreachable(message))
            })
        };
        let ask_user = |request| async move {
            let _guard = self.user_lock.lock().await;
            Ok(self.user.answer(call, request).await)
        };
        let outcome = converse(cx, attempt, ask_user).await.unwrap_or_else(|error| {
            Err(ToolError::new(format!("The call failed: {}", error.message())))
        });
        self.record_result(call.tool.name(), outcome, result).await;
    }

    /// Stores `outcome` in `result`, and then reports it to the user.
    async fn record_result(&self, name: &str, outcome: ToolResult, result: &mut CallResult) {
        result.is_error = outcome.is_err();
        let mut mapper = ContentMapper::new(self.api.info().has_media_results && !result.is_error);
        mapper.add_output(outcome.as_ref().unwrap_or_else(ToolError::output));
        let (parts, notes) = mapper.finish(self.max_content_bytes);
        result.parts = match (parts.is_empty(), result.is_error) {
            (false, _) => parts,
            (true, false) => to_text_parts("[The tool succeeded, and returned nothing.]"),
            (true, true) => to_text_parts("[The tool failed, and gave no reason.]"),
        };

        let _guard = self.user_lock.lock().await;
        self.user.see(Event::Result { name, result: &outcome });
        notes.iter().for_each(|note| self.user.see(Event::Note(note)));
    }
}

async fn run_concurrently(calls: Vec<impl Future<Output = ()>>) {
    stream::iter(calls).buffer_unordered(MAX_CONCURRENT_CALLS).collect().await
}

//! The server's side of the Tasks extension: runs a call in the background, and answers the
//! requests about it.

use std::mem::DropGuard;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::dispatch::{dispatch_request, get_object, get_string};
use super::modern::translate_error;
use super::peer::Endpoint;
use super::task_store::{Task, TaskOutcome};
use crate::json::RawObject;
use crate::jsonrpc::Request;
use crate::protocol::{InputRequest, Outcome, Reply, RpcError, RpcResult, method};
use crate::provider::{Context, MAX_ROUNDS, Provider, build_round_limit_error, prepare_retry};
use crate::tasks::EXTENSION_ID;

/// The result of `tools/call` from a client that can take a task.
pub(super) enum CallResult {
    Direct(Outcome<RawObject>),
    /// The result with the type `task`.
    Task(RawObject),
}

/// Answers `tasks/get`, `tasks/update` or `tasks/cancel`.
pub(super) fn handle_task_request(
    endpoint: &Endpoint,
    request: &Request,
    cx: &Context,
) -> RpcResult<RawObject> {
    endpoint.has_tasks().ok_or_else(|| RpcError::method_not_found(&request.method))?;
    cx.capabilities().require_extension(EXTENSION_ID)?;
    let task = endpoint.tasks.find_task(&get_string(&request.params, "taskId")?, cx.caller())?;
    match &*request.method {
        method::GET_TASK => return Ok(task.poll_details()),
        method::UPDATE_TASK => {
            let responses = get_object(&request.params, "inputResponses")?;
            task.add_responses(&responses.into_object().unwrap_or_default());
        }
        _ => task.finish(TaskOutcome::Cancelled),
    }
    Ok(RawObject::new())
}

/// Runs the call `request` until it ends or its provider starts a task. The call then continues in
/// the background. If there are too many tasks, it ends as an ordinary call instead.
pub(super) async fn call_tool(
    endpoint: &Endpoint,
    request: &Request,
    request_cx: &Context,
) -> RpcResult<CallResult> {
    let task = Arc::new(Task::new(request_cx.caller().clone()));
    let (start_signal, cancel_guard) = (CancellationToken::new(), task.ended.clone().drop_guard());
    // Notifications go to the request until it has been answered.
    let listener = Arc::new(Mutex::new(Some(request_cx.clone())));
    let _listener_guard = DropGuard::new(&listener, |listener| *listener.lock() = None);
    let cx =
        create_task_context(request_cx, &task, &listener).with_task_signal(start_signal.clone());

    let call = Call { provider: endpoint.provider.clone(), request: request.clone() };
    let mut attempt = call.start_attempt(cx.clone());
    tokio::select! {
        biased;
        reply = &mut attempt => match reply {
            Ok(Outcome::NeedsInput(_)) if start_signal.is_cancelled() => {
                attempt = Box::pin(std::future::ready(reply));
            }
            reply => return reply.map(CallResult::Direct),
        },
        () = start_signal.cancelled() => {}
    }
    if !endpoint.tasks.insert_task(&task) {
        let outcome = attempt.await?;
        // The retry continues the work that a cancellation would stop.
        if matches!(outcome, Outcome::NeedsInput(_)) {
            cancel_guard.disarm();
        }
        return Ok(CallResult::Direct(outcome));
    }

    let result = task.to_summary().with("resultType", "task");
    let (tasks, shutdown) = (endpoint.tasks.clone(), endpoint.shutdown.clone());
    tokio::spawn(shutdown.run_until_cancelled_owned(async move {
        let _cancel_guard = cancel_guard;
        let run = async {
            let run = AssertUnwindSafe(call.run_rounds(&task, attempt, cx.clone())).catch_unwind();
            // A cancelled call is dropped before it can report its cancellation as a failure.
            let result = tokio::select! {
                biased;
                () = task.ended.cancelled() => return,
                result = run => result,
            };
            task.finish(match result {
                Ok(Ok(result)) => TaskOutcome::Completed(result.with("resultType", "complete")),
                Ok(Err(error)) => TaskOutcome::Failed(translate_error(error, &cx)),
                Err(_) => TaskOutcome::Failed(RpcError::internal("a task panicked")),
            });
        };
        tokio::join!(run, tasks.remove_at_expiry(&task));
    }));
    Ok(CallResult::Task(result))
}

/// Returns a context that can outlive `request_cx`.
fn create_task_context(
    request_cx: &Context,
    task: &Arc<Task>,
    listener: &Arc<Mutex<Option<Context>>>,
) -> Context {
    let (status_task, progress_listener) = (task.clone(), listener.clone());
    let mut cx = request_cx.clone().with_cancellation(task.ended.clone());
    cx = cx.on_progress(move |update| {
        status_task.record_progress(&update);
        let request_cx = progress_listener.lock().clone();
        async move {
            if let Some(request_cx) = request_cx {
                request_cx.report_progress(update).await;
            }
        }
    });
    let (Some(level), listener) = (request_cx.log_level(), listener.clone()) else { return cx };
    cx.on_log(level, move |message| {
        let request_cx = listener.lock().clone();
        async move {
            if let Some(request_cx) = request_cx {
                request_cx.send_log(message).await;
            }
        }
    })
}

struct Call {
    provider: Arc<dyn Provider>,
    request: Request,
}

impl Call {
    fn start_attempt(&self, cx: Context) -> BoxFuture<'static, Reply<RawObject>> {
        let (provider, request) = (self.provider.clone(), self.request.clone());
        Box::pin(async move { dispatch_request(&*provider, &request, &cx).await })
    }

    /// Completes the call that `attempt` has begun, and gets its input through `task`.
    async fn run_rounds(
        self,
        task: &Task,
        mut attempt: BoxFuture<'static, Reply<RawObject>>,
        cx: Context,
    ) -> RpcResult<RawObject> {
        for round in 1..=MAX_ROUNDS {
            let input = match attempt.await? {
                Outcome::Done(result) => return Ok(result),
                Outcome::NeedsInput(input) => input,
                Outcome::Extension(result) => return Err(RpcError::unsupported_result(&result)),
            };
            prepare_retry(&input, &cx).await?;
            let limit = InputRequest::RESPONSE_TIMEOUT;
            let responses = timeout(limit, task.request_input(round, input.requests)).await;
            let responses = responses.map_err(|_| {
                let message = format!("The input request timed out after {} s", limit.as_secs());
                RpcError::new(RpcError::INTERNAL_ERROR, message)
            })?;
            attempt = self.start_attempt(cx.clone().with_responses(responses, input.state));
        }
        Err(build_round_limit_error())
    }
}

//! The state of each task, and the limits on their number, size and age.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::json::{RawJson, RawObject};
use crate::protocol::{InputRequest, ProgressUpdate, RpcError, RpcResult};
use crate::provider::Caller;
use crate::tasks::MAX_TASK_DURATION;
use crate::text::truncate_text;

const MAX_TASKS: usize = 10_000;
const MAX_CALLER_TASKS: usize = 1000;
/// No task starts while the stored results are this large together.
const MAX_RESULT_BYTES: usize = 256 << 20;
/// How long a task is stored after its end or, until then, after it was last polled.
const RETENTION: Duration = Duration::from_hours(1);
const MAX_STATUS_BYTES: usize = 1000;
/// The suggested polling interval is a fifth of a task's age, within these bounds.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The tasks of one server, by id. Clones share them.
#[derive(Clone, Default)]
pub(super) struct TaskStore(Arc<Mutex<HashMap<String, Arc<Task>>>>);

impl TaskStore {
    /// Adds `task`. Returns `false` if that would exceed a limit.
    pub(super) fn insert_task(&self, task: &Arc<Task>) -> bool {
        let mut tasks = self.0.lock();
        let caller_count = tasks.values().filter(|other| other.owner == task.owner).count();
        let byte_count: usize = tasks.values().map(|other| other.state.borrow().result_bytes).sum();
        tasks.len() < MAX_TASKS
            && caller_count < MAX_CALLER_TASKS
            && byte_count < MAX_RESULT_BYTES
            && tasks.insert(task.id.clone(), task.clone()).is_none()
    }

    /// Returns the task `id` of `caller`. Another caller's task gives the same error as none.
    pub(super) fn find_task(&self, id: &str, caller: &Caller) -> RpcResult<Arc<Task>> {
        self.0.lock().get(id).filter(|task| task.owner == *caller).cloned().ok_or_else(|| {
            RpcError::invalid_params(
                "Unknown task. It has expired, the server has restarted, or another replica runs \
                 it. Its call may have taken effect.",
            )
        })
    }

    /// Waits until `task` expires, and then cancels and removes it.
    pub(super) async fn remove_at_expiry(&self, task: &Task) {
        let get_expiry = || task.state.borrow().expires_at;
        while Instant::now() < get_expiry() {
            sleep_until(get_expiry()).await;
        }
        task.ended.cancel();
        self.0.lock().remove(&task.id);
    }
}

pub(super) struct Task {
    id: String,
    owner: Caller,
    created_at: (Instant, Timestamp),
    state: watch::Sender<TaskState>,
    /// Cancelled when the task ends for any reason.
    pub(super) ended: CancellationToken,
}

struct TaskState {
    outcome: Option<TaskOutcome>,
    result_bytes: usize,
    status_message: Option<String>,
    /// The unanswered input requests: the client's key, the provider's key, and the request.
    requests: Vec<(String, String, InputRequest)>,
    /// The responses of the current round, by the provider's key.
    responses: RawObject,
    updated_at: Timestamp,
    expires_at: Instant,
}

pub(super) enum TaskOutcome {
    Completed(RawObject),
    Failed(RpcError),
    Cancelled,
}

impl Task {
    pub(super) fn new(owner: Caller) -> Self {
        let id = format!("{:032x}", u128::from_ne_bytes(crate::get_random_bytes()));
        let created_at = (Instant::now(), Timestamp::now());
        let (outcome, result_bytes, status_message, requests, responses) = Default::default();
        let (updated_at, expires_at) = (created_at.1, created_at.0 + RETENTION);
        let state = TaskState {
            outcome,
            result_bytes,
            status_message,
            requests,
            responses,
            updated_at,
            expires_at,
        };
        Self {
            id,
            owner,
            created_at,
            state: watch::Sender::new(state),
            ended: CancellationToken::new(),
        }
    }

    /// Applies `change`, unless the task has ended.
    fn update_state(&self, change: impl FnOnce(&mut TaskState)) {
        self.state.send_modify(|state| {
            if state.outcome.is_none() {
                state.updated_at = Timestamp::now();
                change(state);
            }
        });
    }

    pub(super) fn record_progress(&self, update: &ProgressUpdate) {
        let message = match (update.message(), update.done(), update.total()) {
            (Some(message), ..) => truncate_text(&message, MAX_STATUS_BYTES).into(),
            (None, Some(done), Some(total)) => format!("{done} of {total}"),
            _ => return,
        };
        self.update_state(|state| state.status_message = Some(message));
    }

    /// Publishes `requests`, and returns their responses. `round` makes their keys unique.
    pub(super) async fn request_input(
        &self,
        round: usize,
        requests: Vec<(String, InputRequest)>,
    ) -> RawObject {
        let requests =
            requests.into_iter().map(|(key, request)| (format!("{round}-{key}"), key, request));
        self.update_state(|state| {
            (state.requests, state.responses) = (requests.collect(), RawObject::new())
        });
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| state.requests.is_empty()).await;
        state.map_or_default(|state| state.responses.clone())
    }

    /// Records each of `responses` that answers an open request.
    pub(super) fn add_responses(&self, responses: &RawObject) {
        self.update_state(|state| {
            state.requests.retain(|(client_key, key, _)| {
                let response = responses.get(client_key);
                response
                    .map(|response| state.responses.insert(key.clone(), response.clone()))
                    .is_none()
            });
        });
    }

    /// Ends the task with `outcome`, unless it has ended.
    pub(super) fn finish(&self, outcome: TaskOutcome) {
        self.update_state(|state| {
            (state.status_message, state.result_bytes) = match &outcome {
                TaskOutcome::Completed(result) => (None, result.size_hint()),
                TaskOutcome::Failed(error) => {
                    let message = truncate_text(error.message(), MAX_STATUS_BYTES);
                    (Some(message.into()), error.to_json().size_hint())
                }
                TaskOutcome::Cancelled => (None, 0),
            };
            (state.outcome, state.expires_at) = (Some(outcome), Instant::now() + RETENTION);
        });
        self.ended.cancel();
    }

    /// Returns the members that every description of a task has.
    pub(super) fn to_summary(&self) -> RawObject {
        self.build_summary(&self.state.borrow())
    }

    fn build_summary(&self, state: &TaskState) -> RawObject {
        let status = match state.outcome {
            None if state.requests.is_empty() => "working",
            None => "input_required",
            Some(TaskOutcome::Completed(_)) => "completed",
            Some(TaskOutcome::Failed(_)) => "failed",
            Some(TaskOutcome::Cancelled) => "cancelled",
        };
        let (start, created_at) = self.created_at;
        let poll_interval = (start.elapsed() / 5).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        RawObject::new()
            .with("taskId", &*self.id)
            .with("status", status)
            .with_some("statusMessage", state.status_message.as_deref())
            .with("createdAt", format!("{created_at:.3}"))
            .with("lastUpdatedAt", format!("{:.3}", state.updated_at))
            .with("ttlMs", (state.expires_at - start).as_millis() as u64)
            .with("pollIntervalMs", poll_interval.as_millis() as u64)
    }

    /// Returns the result of `tasks/get`, and postpones the expiry of a running task.
    pub(super) fn poll_details(&self) -> RawObject {
        self.state.send_modify(|state| {
            if state.outcome.is_none() {
                state.expires_at =
                    (Instant::now() + RETENTION).min(self.created_at.0 + MAX_TASK_DURATION);
            }
        });
        let state = self.state.borrow();
        let summary = self.build_summary(&state);
        match &state.outcome {
            Some(TaskOutcome::Completed(result)) => summary.with("result", result.clone()),
            Some(TaskOutcome::Failed(error)) => summary.with("error", error.to_json()),
            None if !state.requests.is_empty() => {
                let requests = state.requests.iter();
                let requests =
                    requests.map(|(key, _, request)| (key.clone(), RawJson::from(request.clone())));
                summary.with("inputRequests", RawObject::from_iter(requests))
            }
            _ => summary,
        }
    }
}

//! The audit log: one JSON line per call, written by a dedicated thread.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tercet::{RawJson, RawObject, truncate_text};

use super::{CallOutcome, CallRecord, EXTENSION, READ_RESOURCE, TraceId};

/// Maximum number of queued lines. Further lines are dropped and counted as lost.
const QUEUE_CAPACITY: usize = 16_384;
/// Minimum interval between batched writes.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_NAME_LENGTH: usize = 1024;
const MAX_ARGUMENTS_LENGTH: usize = 8192;

/// The audit log writer. Dropping it flushes the queued lines.
pub struct Audit {
    sender: Option<SyncSender<Line>>,
    /// Closes when the thread ends.
    finished: Mutex<Receiver<()>>,
    pub(crate) has_arguments: bool,
    pub(crate) lost_count: Counter,
}

/// The time, the trace and the other members of a line. The writer thread formats them.
type Line = (Timestamp, Option<TraceId>, RawObject);

impl Audit {
    /// Spawns a thread that passes complete lines to `write`, which may block.
    pub fn new(mut write: impl FnMut(&str) -> io::Result<()> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::sync_channel::<Line>(QUEUE_CAPACITY);
        let (done_sender, finished) = mpsc::channel();
        let lost_count = Counter::default();
        let lost_lines = lost_count.clone();
        thread::spawn(move || {
            let (_done_sender, mut is_failing) = (done_sender, false);
            while let Ok(first) = receiver.recv() {
                let batch = [first].into_iter().chain(receiver.try_iter().take(QUEUE_CAPACITY));
                let batch: Vec<_> = batch.map(format_line).collect();
                let write_error = write(&batch.concat()).err();
                if let Some(error) = &write_error {
                    lost_lines.inc_by(batch.len() as u64);
                    if !is_failing {
                        tracing::error!("cannot write to the audit log: {error}");
                    }
                }
                is_failing = write_error.is_some();
                thread::sleep(BATCH_INTERVAL);
            }
        });
        Self { sender: Some(sender), finished: finished.into(), has_arguments: false, lost_count }
    }

    /// Sets whether to record arguments and URI queries, which can contain secrets.
    #[must_use]
    pub fn with_arguments(mut self, has_arguments: bool) -> Self {
        self.has_arguments = has_arguments;
        self
    }

    pub(super) fn record_call(&self, call: &CallRecord<'_>, duration: Duration) {
        let truncate = |text: &str| truncate_text(text, MAX_NAME_LENGTH).into_owned();
        let mut members = RawObject::new().with("event", "call");
        members = members.with_some("caller", call.caller.name()).with("method", call.method);
        match call.method {
            READ_RESOURCE if self.has_arguments => members.insert("uri", truncate(call.name)),
            READ_RESOURCE => members.insert("uri", truncate(&redact_uri(call.name))),
            EXTENSION => members.insert("method", truncate(call.name)),
            _ => members.insert("name", truncate(call.target())),
        }
        let error = if let CallOutcome::Error(code) = call.outcome { Some(code) } else { None };
        members = members
            .with_some("via", call.inner_tool.as_ref().map(|_| call.name))
            .with("outcome", call.outcome.name())
            .with_some("error", error)
            .with("duration_us", duration.as_micros() as u64);
        if let Some((kind, name)) = call.source_report.lock().target.take() {
            members.insert(kind, name);
        }
        match call.arguments.as_ref().map(RawJson::text) {
            Some(text) if text.len() > MAX_ARGUMENTS_LENGTH => {
                members.insert("arguments_bytes", text.len() as u64);
            }
            // Copy the text, since a slice would keep the whole message allocated.
            Some(text) => members = members.with_some("arguments", RawJson::parse(text).ok()),
            None => {}
        }
        self.enqueue_line(call.trace, members);
    }

    /// Records a request that failed authentication or authorization.
    pub(crate) fn record_rejection(&self, caller: Option<&str>, status: StatusCode, reason: &str) {
        let members = RawObject::new()
            .with("event", "refusal")
            .with_some("caller", caller)
            .with("status", u64::from(status.as_u16()))
            .with("reason", reason);
        self.enqueue_line(TraceId::current(), members);
    }

    fn enqueue_line(&self, trace: impl Into<Option<TraceId>>, members: RawObject) {
        let line = (Timestamp::now(), trace.into(), members);
        if self.sender.as_ref().is_some_and(|sender| sender.try_send(line).is_err()) {
            self.lost_count.inc();
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.sender = None;
        let _ = self.finished.lock().recv_timeout(FLUSH_TIMEOUT);
    }
}

fn format_line((time, trace, members): Line) -> String {
    let line = RawObject::new().with("time", format!("{time:.3}"));
    let mut line = line.with_some("trace_id", trace.map(|id| id.to_string()));
    for (key, value) in members.iter() {
        line.insert(key.to_owned(), value.to_canonical());
    }
    format!("{}\n", RawJson::from(line))
}

/// Returns `uri` without its query, fragment, user name and password.
fn redact_uri(uri: &str) -> String {
    let uri = uri.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = uri.split_once("://") else { return uri.into() };
    let at_index = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    format!("{scheme}://{}", &rest[at_index.map_or(0, |index| index + 1)..])
}

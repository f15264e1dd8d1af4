//! The host's timeout for the tools of Tercet's entry, which must cover each imported server's.

use serde_json::{Value, json};

use crate::hosts::Host;

/// The lowest default timeout of any version of a host. A shorter timeout is always covered.
const MIN_DEFAULT_SECONDS: f64 = 60.0;

/// Returns the key and the value that the entry needs so that no imported server gets less time
/// than it had. `timeouts` has the seconds that each one sets, and `old_entry` is the existing entry.
pub(super) fn compute_timeout(
    host: Host,
    timeouts: &[Option<f64>],
    old_entry: &Value,
) -> Option<(&'static str, Value)> {
    let (key, default_seconds) = match host {
        Host::Codex => ("tool_timeout_sec", 300.0),
        Host::Gemini => ("timeout", 600.0),
        Host::ClaudeCode => ("timeout", 100_000.0),
        Host::ClaudeDesktop | Host::Cursor | Host::Vscode => return None,
    };
    let is_needed = timeouts.iter().any(|seconds| {
        !old_entry[key].is_null() || seconds.is_some_and(|seconds| seconds > MIN_DEFAULT_SECONDS)
    });
    let seconds = timeouts.iter().flatten().copied().fold(default_seconds, f64::max);
    let value = if host == Host::Codex { json!(seconds) } else { json!((seconds * 1e3) as u64) };
    is_needed.then_some((key, value))
}

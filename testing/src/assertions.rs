//! Assertions on text, and on conditions that become true asynchronously.

use std::panic::Location;
use std::thread;
use std::time::{Duration, Instant};

/// The timeout of every wait. It is long enough that machine load alone does not fail a test.
pub const TIMEOUT: Duration = Duration::from_secs(30);

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Asserts that `text` contains `expected`.
#[track_caller]
pub fn assert_contains(text: impl ToString, expected: &str) {
    assert_contains_all(text, &[expected]);
}

/// Asserts that `text` contains each string in `expected`.
#[track_caller]
pub fn assert_contains_all(text: impl ToString, expected: &[&str]) {
    let text = text.to_string();
    for substring in expected {
        assert!(text.contains(substring), "{substring:?} is not in {text:?}");
    }
}

/// Blocks the thread until `condition` returns true. Panics after [`TIMEOUT`].
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition is still false after {TIMEOUT:?}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// Polls `condition` until it returns true. Panics after [`TIMEOUT`] on tokio's clock.
#[track_caller]
pub fn wait_until_async(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    with_timeout(async move {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
}

/// Awaits `future`. Panics after [`TIMEOUT`] on tokio's clock, which may be paused.
#[track_caller]
pub fn with_timeout<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        let result = tokio::time::timeout(TIMEOUT, future).await;
        result.unwrap_or_else(|_| panic!("the wait at {caller} timed out after {TIMEOUT:?}"))
    }
}

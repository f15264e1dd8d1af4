//! Each size or count limit: the cost at a tenth of it and at it, and the rejection above it.

mod clients;
mod commands;
mod requests;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::api::MockApi;

/// Ten times the work may cost this many times as much, after adding a floor that absorbs noise.
const MAX_COST_GROWTH: f64 = 25.0;
const NOISE_FLOOR: Cost = Cost { milliseconds: 2.0, megabytes: 2.0 };
/// The maximum cost of work at a limit, and of a rejection.
const MAX_COST: Cost = Cost { milliseconds: 10_000.0, megabytes: 1000.0 };

struct Limit {
    name: &'static str,
    maximum: usize,
    /// The substrings that the rejection must contain: the limit's number, and any setting for it.
    expected_texts: &'static [&'static str],
    work: Work,
    /// Whether work within the limit is left out, since it would take too long or need a model.
    is_rejection_only: bool,
}

enum Work {
    Requests { send: requests::SendRequests, needs_token: bool },
    Command(commands::PrepareCommand),
}

/// The environment of one measurement.
struct Fixture<'a> {
    tercet: &'a Path,
    /// An empty directory.
    directory: &'a Path,
    /// The URL of the [`MockApi`].
    api_url: &'a str,
}

struct Measurement {
    cost: Cost,
    /// The error message, if the work was rejected.
    rejection: Option<String>,
}

/// Checks each limit whose name contains `filter`.
pub(crate) fn check_limits(tercet: &Path, filter: &str) -> Result<()> {
    println!("{:<28} {:>10} {:>19} {:>19} {:>19}", "limit", "", "a tenth", "at it", "one above it");
    let (api, mut failed_limits) = (MockApi::start()?, Vec::new());
    let limits = requests::LIMITS.iter().chain(commands::LIMITS);
    for limit in limits.filter(|limit| limit.name.contains(filter)) {
        if let Err(error) = limit.check_costs(tercet, &api) {
            println!("{:<28} FAILED: {error:#}", limit.name);
            failed_limits.push(limit.name);
        }
    }
    if "client timeouts and rate".contains(filter) {
        clients::check_client_limits(tercet)?;
    }
    ensure!(failed_limits.is_empty(), "{failed_limits:?}");
    Ok(())
}

impl Limit {
    const fn new(
        name: &'static str,
        maximum: usize,
        expected_texts: &'static [&'static str],
        work: Work,
    ) -> Self {
        Self { name, maximum, expected_texts, work, is_rejection_only: false }
    }

    const fn with_rejection_only(self) -> Self {
        Self { is_rejection_only: true, ..self }
    }

    fn check_costs(&self, tercet: &Path, api: &MockApi) -> Result<()> {
        let Self { name, maximum, .. } = *self;
        let measure = |size| self.measure_cost(tercet, api, size).context(format!("at {size}"));
        let over_limit = measure(maximum + 1)?;
        ensure!(over_limit.is_within(MAX_COST, 1.0), "the rejection costs {over_limit}");
        if self.is_rejection_only {
            println!("{name:<28} {maximum:>10} {:39} {over_limit}", "");
            return Ok(());
        }
        let (tenth, at_limit) = (measure((maximum / 10).max(1))?, measure(maximum)?);
        println!("{name:<28} {maximum:>10} {tenth} {at_limit} {over_limit}");
        ensure!(at_limit.is_within(MAX_COST, 1.0), "the work costs more than {MAX_COST}");
        ensure!(at_limit.is_within(tenth, MAX_COST_GROWTH), "the cost grows faster than the work");
        ensure!(over_limit.is_within(at_limit, 2.0), "the rejection costs more than the work");
        Ok(())
    }

    /// Returns the cost of work of `size`, which must be rejected exactly if it exceeds the limit.
    fn measure_cost(&self, tercet: &Path, api: &MockApi, size: usize) -> Result<Cost> {
        let directory = TempDir::new()?;
        let fixture = Fixture { tercet, directory: directory.path(), api_url: &api.url };
        let Measurement { cost, rejection } = match self.work {
            Work::Requests { send, needs_token } => {
                requests::measure_requests(&fixture, send, needs_token, size)?
            }
            Work::Command(prepare) => commands::measure_command(&fixture, prepare, size)?,
        };
        let Some(message) = rejection else {
            ensure!(size <= self.maximum, "the work is accepted");
            return Ok(cost);
        };
        ensure!(size > self.maximum, "the work is rejected: {message:.300}");
        for text in self.expected_texts {
            ensure!(message.contains(text), "the rejection lacks `{text}`: {message:.300}");
        }
        Ok(cost)
    }
}

/// CPU time and peak memory.
#[derive(Clone, Copy)]
struct Cost {
    milliseconds: f64,
    megabytes: f64,
}

impl Cost {
    fn new(cpu: Duration, megabytes: f64) -> Self {
        Self { milliseconds: cpu.as_secs_f64() * 1e3, megabytes: megabytes.max(0.0) }
    }

    fn is_within(self, other: Self, factor: f64) -> bool {
        self.milliseconds <= (other.milliseconds + NOISE_FLOOR.milliseconds) * factor
            && self.megabytes <= (other.megabytes + NOISE_FLOOR.megabytes) * factor
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>7.1} ms {:>5.1} MB", self.milliseconds, self.megabytes)
    }
}

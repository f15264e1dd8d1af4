//! The size and time limits of a call.

use std::time::Duration;

/// The size and time limits of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Maximum number of rows in a result.
    pub max_rows: usize,
    /// Maximum size in bytes of a result's JSON text, or of a page of the schema.
    pub max_bytes: usize,
    /// Maximum duration of a call, including any wait for a connection or a lock.
    pub timeout: Duration,
    /// Whether each of the three was configured, possibly with its default value.
    is_configured: [bool; 3],
}

/// The limits that a user has set. Unlike the defaults, they also apply to an export or a chart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConfiguredLimits {
    /// The value of [`Limits::max_rows`].
    pub max_rows: Option<usize>,
    /// The value of [`Limits::max_bytes`].
    pub max_bytes: Option<usize>,
    /// The value of [`Limits::timeout`].
    pub timeout: Option<Duration>,
}

impl Limits {
    /// 1,000 rows, 40,000 bytes and 30 seconds.
    pub const DEFAULT: Self = Self::new(1_000, 40_000, Duration::from_secs(30));

    pub(crate) const fn new(max_rows: usize, max_bytes: usize, timeout: Duration) -> Self {
        Self { max_rows, max_bytes, timeout, is_configured: [false; 3] }
    }

    /// Replaces each limit that `configured` has.
    #[must_use]
    pub fn with_configured(self, configured: ConfiguredLimits) -> Self {
        let ConfiguredLimits { max_rows, max_bytes, timeout } = configured;
        let is_set = [max_rows.is_some(), max_bytes.is_some(), timeout.is_some()];
        Self {
            max_rows: max_rows.unwrap_or(self.max_rows),
            max_bytes: max_bytes.unwrap_or(self.max_bytes),
            timeout: timeout.unwrap_or(self.timeout),
            is_configured: std::array::from_fn(|index| self.is_configured[index] || is_set[index]),
        }
    }

    /// Returns the limits that were configured, or that differ from their defaults.
    pub fn get_configured(&self) -> ConfiguredLimits {
        let (Self { max_rows, max_bytes, timeout, is_configured }, default) =
            (*self, Self::DEFAULT);
        ConfiguredLimits {
            max_rows: (is_configured[0] || max_rows != default.max_rows).then_some(max_rows),
            max_bytes: (is_configured[1] || max_bytes != default.max_bytes).then_some(max_bytes),
            timeout: (is_configured[2] || timeout != default.timeout).then_some(timeout),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

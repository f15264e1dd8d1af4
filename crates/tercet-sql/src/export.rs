//! Results that go to a person or a file instead of a model, and so need other limits.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use crate::Limits;

/// Where the rows of a read go, if not to a model. Attach it to a request with
/// [`Context::with_attachment`](tercet::provider::Context::with_attachment).
///
/// It raises only the [`Limits`] that have their default values.
#[derive(Clone)]
#[non_exhaustive]
pub enum ResultDestination {
    /// A table or a chart, with higher limits.
    Display {
        /// Replaces the default of [`Limits::max_rows`].
        max_rows: usize,
        /// Replaces the default of [`Limits::max_bytes`].
        max_bytes: usize,
    },
    /// A sink that gets each row as it is fetched, for up to a day. The result then has no rows.
    Stream(Arc<dyn RowSink>),
}

/// Receives the rows of a read one at a time. It may block, which slows the query down.
pub trait RowSink: Send + Sync {
    /// Precedes the first row. A second call means that the query has started again, because its
    /// database changed while it ran.
    fn start_rows(&self, columns: &[&str]) -> ControlFlow<()>;

    /// Receives a row as a JSON array. `Break` stops the query.
    fn write_row(&self, json: &str) -> ControlFlow<()>;
}

impl ResultDestination {
    /// Returns the limits of a read on a database that has `limits`.
    pub(crate) fn raise_limits(&self, limits: Limits) -> Limits {
        let (max_rows, max_bytes, timeout) = match *self {
            Self::Display { max_rows, max_bytes } => (max_rows, max_bytes, limits.timeout),
            // Half of the range leaves room for the margins that are added to a limit.
            Self::Stream(_) => (usize::MAX / 2, usize::MAX / 2, Duration::from_hours(24)),
        };
        Limits::new(max_rows, max_bytes, timeout).with_configured(limits.get_configured())
    }
}

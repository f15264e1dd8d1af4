//! Token usage, as the API reports it.

/// The tokens of one request, or of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// All input tokens, cached or not.
    pub input: u64,
    /// The part of the input that was read from the cache.
    pub cache_read: u64,
    /// The part of the input that was written to the cache.
    pub cache_write: u64,
    /// All output tokens, including reasoning.
    pub output: u64,
}

/// The accumulated token usage of a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// The number of requests for which the API reported usage, including interrupted ones.
    pub requests: usize,
    /// The total usage of those requests.
    pub usage: Usage,
}

/// The input tokens that the tools' declarations add to every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolTokens {
    /// The API's count with the tools, less its count without them.
    Counted(u64),
    /// For an API that cannot count: the first request's tokens, in proportion to the tools' bytes.
    Estimated(u64),
}

pub(crate) struct AttemptCost {
    pub(crate) request_bytes: usize,
    pub(crate) usage: Usage,
}

//! The protocol's definitions and results, in the form of revision 2026-07-28.
//!
//! Most types are views of a [`RawObject`](crate::RawObject), and preserve unknown members. `with`
//! sets any member, such as `icons` or `_meta`, and `TryFrom<RawJson>` parses received JSON.

mod annotations;
pub mod apps;
mod capabilities;
mod completion;
mod content;
mod error;
#[cfg_attr(not(all(feature = "http-server", feature = "http-client")), allow(dead_code))]
pub(crate) mod header;
mod input;
pub(crate) mod method;
mod notification;
mod prompt;
mod resource;
mod revision;
pub mod skills;
pub(crate) mod tool;
mod view;

pub use annotations::{Annotations, Role};
pub use capabilities::{Capabilities, ClientCapabilities, Feature, Implementation};
pub use completion::{Completion, CompletionRequest, Reference};
pub use content::{Content, ContentKind};
pub use error::{RpcError, RpcResult};
pub use header::MirroredHeader;
pub use input::{InputRequest, InputRequired, Outcome, Reply};
pub use notification::{Change, Interest, LogLevel, LogMessage, ProgressUpdate};
pub use prompt::{Arguments, Prompt, PromptArgument, PromptMessage, PromptResult};
pub use resource::{CacheHint, Media, ReadResult, Resource, ResourceContents, ResourceTemplate};
pub use revision::Revision;
pub use tool::{OrToolError, Origin, Tool, ToolError, ToolOutput, ToolResult};
pub use view::ShapeError;

/// The keys of `_meta` that the specification reserves.
pub(crate) mod meta {
    pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    #[cfg(feature = "client")]
    pub(crate) const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub(crate) const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub(crate) const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub(crate) const PROGRESS_TOKEN: &str = "progressToken";
}

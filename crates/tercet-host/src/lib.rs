//! The host side of the Model Context Protocol: runs a model with a provider's tools.
//!
//! A [`Conversation`] sends the user's message to a [`Model`], runs the calls in its reply, sends
//! their results, and repeats until the model has answered. A [`User`] receives the events,
//! approves calls and answers the tools' input requests.
//!
//! ```no_run
//! use tercet::Router;
//! use tercet_host::{Conversation, Model, Options, Unattended};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! # let tools = Router::new().build()?;
//! let model = Model::named("anthropic:claude-haiku-5-5").environment().build()?;
//! let mut conversation = Conversation::start(model, tools, Options::default()).await?;
//! println!("{}", conversation.say("How many orders are open?", &Unattended).await?.text);
//! # Ok(()) }
//! ```
//!
//! The feature `eval` adds the module `eval`, which measures whether a model picks the right tool.
//!
//! # Invariants
//!
//! - **Every call gets exactly one result,** in order, however it ended.
//! - **Dropping cancels.** Drop a turn's future, and the conversation remains usable.
//! - **The history before the last reply is immutable.** Tools are fixed at the start, and messages
//!   are stored as the bytes that were sent, so caches hit and thinking blocks stay valid.
//! - **The model gets tools only.** Nothing here reads a resource or gets a prompt.

mod api;
mod calls;
mod content;
mod conversation;
mod cost;
#[cfg(feature = "eval")]
pub mod eval;
mod history;
mod json;
mod model;
mod tools;
mod user;

use tercet::RpcError;

pub use api::StopReason;
pub use content::data_as_text;
pub use conversation::{Answer, Conversation, Options};
pub use cost::{Cost, ToolTokens, Usage};
pub use model::{Model, ModelBuilder};
pub use tools::{ResolvedCall, ToolCallResolver, repair_arguments};
pub use user::{Approval, Call, Event, Unattended, User};

/// Why a conversation could not start, or a turn could not finish. No message contains the API key.
/// A tool's failure is not an `Error`: it is sent to the model as a result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an input is invalid: the model's name, its URL, its key, or a message.
    #[error("{0}")]
    Settings(String),
    /// The API rejected a request, disconnected or was unreachable, also after retries.
    #[error("{0}")]
    Api(String),
    /// The provider could not list its tools.
    #[error(transparent)]
    Provider(#[from] RpcError),
}

//! Limits tool declarations to a token budget, and makes the remaining tools searchable.
//!
//! Every declared tool costs tokens on every model call. [`Budgeted`] wraps a provider: it lists
//! the tools if they fit the [`Budget`], and otherwise hides some behind a few meta-tools that find
//! and call them.
//!
//! ```
//! use tercet::prelude::*;
//! use tercet_budget::{Budget, Budgeted};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut router = Router::new().tool("ring", "Ring the bell", || async { "ding" });
//! for n in 0..1000 {
//!     router = router.tool(&format!("lamp_{n}"), "Switch a lamp", || async { "click" });
//! }
//! let budgeted = Budgeted::new(router.build()?, Budget::new(Some(300)));
//!
//! let cx = Context::default();
//! assert!(budgeted.catalog(&cx).await?.tools.find("search_tools").is_some());
//! assert_eq!(budgeted.find_tools("bells", 5, &cx).await?[0].tool.name(), "ring");
//! # Ok(()) }
//! ```
//!
//! The feature `embeddings` adds `Model`, a sentence model for semantic search.

mod meta_tools;
mod middleware;
mod plan;
mod ranking;
mod response;
#[cfg(feature = "results")]
pub mod results;
mod settings;
mod slim;
mod taxonomy;
pub mod tokens;

pub use middleware::{Budgeted, InnerCall, UnavailableServer};
pub use plan::Plan;
pub use ranking::SearchHit;
pub use settings::{Budget, Category};
pub use slim::slim_tool;
pub use tercet_search::SemanticSearchError;
#[cfg(feature = "embeddings")]
pub use tercet_search::{Hub, Model};

//! Ranks documents for a query, by keywords and optionally by embeddings.
//!
//! [`KeywordIndex`] is synchronous, and ranks documents with any weighted fields:
//!
//! ```
//! use tercet_search::KeywordIndex;
//!
//! // Each document is a group and its fields: here a schema, then a table's name and columns.
//! let tables = [("shop", ["orders", "id customer_id total"]), ("shop", ["customers", "id name"])];
//! let index = KeywordIndex::new([3.0, 1.0], tables);
//! assert_eq!(index.find_documents("customer names", 1), [(1, 1.0)]);
//! ```
//!
//! [`SearchIndex`] ranks [`Document`]s by keywords at once, and also by embeddings when an
//! [`Embedder`] has computed those in the background. The feature `embeddings` adds `Model`, the
//! sentence model that an embedder runs.

mod corpus;
#[cfg(feature = "embeddings")]
mod embedding;
mod index;
mod keywords;
mod query;
mod semantic;
pub mod text;

pub use corpus::Document;
#[cfg(feature = "embeddings")]
pub use embedding::{Hub, Model};
pub use index::SearchIndex;
pub use keywords::KeywordIndex;
pub use query::{Query, select_top_scores};
pub use semantic::{Embedder, SemanticSearchError, SemanticStatus};

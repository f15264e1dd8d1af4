//! A REST API as a [`tercet::Provider`], from its Swagger 2.0 or OpenAPI 3.0 to 3.2 document.
//!
//! Each operation is a tool, and a GET that needs only its path is also a resource template. Only
//! GET and HEAD are served, unless [`Settings::allows_writes`] is set.
//!
//! ```no_run
//! use tercet_openapi::{Api, Location, Settings};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut settings = Settings::new("pets");
//! settings.url = Some("http://127.0.0.1:8080/api/v3".parse()?);
//! let api = Api::open(&Location::Path("petstore.yaml".into()), settings).await?;
//! for operation in &api.report().skipped {
//!     eprintln!("skipped {operation}");
//! }
//! tercet::Server::from_provider("pets", "1.0.0", api).serve_stdio().await?;
//! # Ok(()) }
//! ```
//!
//! The document is a third party's text. `tercet_gateway::Vetted` removes its hidden characters
//! and pins its definitions.

mod auth;
mod document;
mod error;
mod listing;
mod operation;
mod provider;
mod redaction;
mod request;
mod response;
mod schema;
mod servers;
mod settings;
mod style;

pub use tercet_sources::http::Url;

pub use self::document::{Location, is_document_file, is_document_url};
pub use self::error::{Error, OperationError, ReferenceError, ServerUrlError};
pub use self::listing::{Report, SkippedOperation};
pub use self::provider::{Api, ConnectionFailure};
pub use self::settings::{Credential, Settings};

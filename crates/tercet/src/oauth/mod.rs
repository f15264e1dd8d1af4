//! The client side of MCP authorization: OAuth 2.1 logins for servers reached over HTTP.
//!
//! An [`Authorizer`] manages the login to one server. A transport gets the `Authorization` header
//! from it before each request, and passes it each 401 or 403 response.
//!
//! ```no_run
//! use tercet::oauth::{Authorizer, Browser, Options};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let browser = Browser::new(|url| eprintln!("Log in at {url}"));
//! let server = "https://mcp.example.com/mcp".parse()?;
//! let authorizer = Authorizer::new(server, Options::new().interaction(browser));
//! authorizer.login().await?;
//! let header = authorizer.header().await?;
//! # Ok(())
//! # }
//! ```

mod authorizer;
mod challenge;
mod discovery;
mod error;
mod grant;
mod http_client;
mod interaction;
mod issuer;
mod options;
mod registration;
mod store;

pub use authorizer::Authorizer;
pub use discovery::fetch_signing_keys;
pub use error::Error;
pub use interaction::{Browser, Interaction};
pub use options::Options;
pub use store::Store;
pub use url::Url;

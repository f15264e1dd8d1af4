//! Servers and clients for the Model Context Protocol (MCP): tools, resources and prompts.
//!
//! The three primitives differ in who decides that content enters the model's context. The model
//! calls a **tool**, the application attaches a **resource**, and the user picks a **prompt**.
//!
//! ```no_run
//! use tercet::prelude::*;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Divide { a: i64, b: i64 }
//!
//! async fn divide(Args(Divide { a, b }): Args<Divide>) -> Result<String, ToolError> {
//!     let n = a.checked_div(b).ok_or(ToolError::new("b is zero or the quotient overflows"))?;
//!     Ok(n.to_string())
//! }
//!
//! async fn constant(Vars(name): Vars<String>) -> Result<String, RpcError> {
//!     match name.as_str() {
//!         "pi" => Ok(std::f64::consts::PI.to_string()),
//!         _ => Err(RpcError::resource_not_found()),
//!     }
//! }
//!
//! async fn explain() -> &'static str { "Explain long division with one example." }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), ServeError> {
//!     Server::new("maths", "0.1.0")
//!         .tool("divide", "Divide two integers", divide)
//!         .resource_template("maths://constants/{name}", "A named constant", constant)
//!         .prompt("explain", "Teach long division", explain)
//!         .serve_stdio()
//!         .await
//! }
//! ```
//!
//! Arguments are validated against the schema that `Divide` derives, before `divide` runs. The same
//! handlers serve revision 2026-07-28 and the handshake revisions back to 2024-11-05.
//!
//! # Two error channels
//!
//! A [`ToolError`] is an error that the model can correct; it reaches the model as a result with
//! `isError`. An [`RpcError`] means that the request could not be served; it reaches the
//! application as a JSON-RPC error. Neither converts into the other, so a misplaced `?` does not
//! compile:
//!
//! ```compile_fail,E0277
//! # use tercet::prelude::*;
//! async fn tool() -> Result<String, ToolError> {
//!     Err(RpcError::resource_not_found())?
//! }
//! ```
//!
//! A tool that returns the wrong error type does not compile either:
//!
//! ```compile_fail,E0277
//! # use tercet::prelude::*;
//! async fn tool() -> Result<String, RpcError> { Ok("done".into()) }
//! Router::new().tool("tool", "A tool", tool);
//! ```
//!
//! # A client is a provider too
//!
//! Any layer for local tools therefore works on an upstream server's tools, and
//! [`Server::from_provider`] can serve them.
//!
//! ```
//! # #[cfg(feature = "client")]
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use tercet::{client::Client, prelude::*};
//!
//! let server = Server::new("shop", "1.0.0").tool("hours", "Opening hours", async || "9 to 5");
//! // `spawn` starts a program instead, and `connect` takes a URL.
//! let client = Client::builder("my-app", "1.0.0").in_memory(server.in_memory()?).await?;
//!
//! let catalog = client.catalog(&Context::default()).await?;
//! assert!(catalog.tools.find("hours").is_some());
//! # Ok(()) }
//! # #[cfg(not(feature = "client"))]
//! # fn main() {}
//! ```
//!
//! # Main types
//!
//! - [`Router`] turns async functions into a provider; [`router`] lists what they take and return.
//! - [`Provider`] is the one trait behind every source of tools, resources and prompts.
//! - [`Middleware`] wraps a provider, and [`Server::layer`] applies one.
//! - [`Server`] serves a provider on stdio or HTTP, to clients of every protocol revision.
//! - [`protocol`] has the definitions and results, as lossless views of JSON.
//!
//! # Features
//!
//! A server on stdio needs none.
//!
//! | Feature | Adds |
//! |---|---|
//! | `http-server` (default) | Streamable HTTP, as a tower service or with the built-in listener |
//! | `client` | The module `client`, for child processes and byte streams |
//! | `encoding` | The module `encoding`: decoding of bytes as text |
//! | `fs` | The module `fs`: atomic replacement of files, and their fingerprints |
//! | `http-client` | The client for URLs too, with rustls |
//! | `idna` | The formats `idn-email` and `idn-hostname` in [`Schema::with_format_assertion`] |
//! | `oauth` | The module `oauth`, which logs in to a server |
//! | `process` | The module `process`: child processes that end with all their descendants |
//! | `web` | The module `http_client`: the settings of outgoing HTTP requests |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod blocking;
pub mod cipher;
#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "encoding")]
pub mod encoding;
#[cfg(feature = "fs")]
pub mod fs;
#[cfg(feature = "web")]
pub mod http_client;
pub mod invisible_chars;
mod json;
mod jsonrpc;
#[cfg(feature = "oauth")]
pub mod oauth;
#[cfg(feature = "process")]
pub mod process;
pub mod protocol;
pub mod provider;
mod roots;
pub mod router;
pub mod schema;
pub mod server;
pub mod tasks;
mod text;
mod uri_template;

pub use async_trait::async_trait;
pub use blocking::{run_blocking, run_by_size, try_run_blocking};
pub use json::{RawJson, RawObject};
pub use jsonrpc::Limits;
pub use protocol::{RpcError, ToolError};
pub use provider::{Middleware, Provider};
pub use roots::Roots;
pub use router::Router;
pub use schema::{Schema, SchemaError, ValidationError, Violation};
pub use server::Server;
pub use text::{did_you_mean, is_loopback_host, matches_glob, suggest_names, truncate_text};
pub use uri_template::{TemplateError, TemplateIndex, TemplateMatch, UriTemplate, Variable};

#[cfg(all(doctest, feature = "http-server"))]
#[doc = include_str!("../../../docs/library/server.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide/skills.md")]
struct SkillsGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide/apps.md")]
struct AppsGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct PackageReadme;

fn get_random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has a source of randomness");
    bytes
}

/// The imports that most servers need.
pub mod prelude {
    pub use crate::protocol::{
        Annotations, Completion, Content, OrToolError, Prompt, PromptMessage, PromptResult,
        ReadResult, Reference, Resource, ResourceContents, ResourceTemplate, Role, RpcError, Tool,
        ToolError, ToolOutput,
    };
    pub use crate::provider::{Caller, Cancellation, Context, Provider, ProviderExt};
    pub use crate::router::{
        Args, Elicited, FromError, Input, Json, Log, Partial, Progress, Router, State, Uri, Vars,
    };
    pub use crate::server::{ServeError, Server};
}

#[cfg(all(doctest, feature = "client"))]
#[doc = include_str!("../../../docs/library/extending.md")]
struct ExtensionGuide;

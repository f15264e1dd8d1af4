//! Audits a server's definitions for token cost, conformance, design and prompt injection.
//!
//! ```
//! use tercet::RawJson;
//! use tercet_check::{Report, Server, rule};
//!
//! let lists = RawJson::parse(r#"{"tools":[{"name":"add up","inputSchema":{"type":"object"}}]}"#)?;
//! let report = Report::new(&[Server::new("maths", &lists.to_object().unwrap())]);
//!
//! assert_eq!(report.findings()[0].rule, &rule::INVALID_NAME);
//! assert_eq!(report.cost.total, 13);
//! # Ok::<(), serde_json::Error>(())
//! ```
//!
//! A [`Server`] contains definitions as they were sent. [`Report::new`] applies each static
//! [`Rule`], counts the [`Cost`] and infers each [`Capability`]. [`probe_server`] applies the rules
//! that need requests, a [`Snapshot`] finds the changes since a baseline, and [`Waivers`] suppress
//! accepted findings.

mod baseline;
mod capabilities;
mod cost;
mod finding;
mod probe;
mod report;
pub mod rule;
mod rules;
mod server;
mod skills;
mod source;
mod waivers;
mod words;

pub use baseline::Snapshot;
pub use capabilities::{Capability, ServerCapabilities};
pub use cost::{BudgetCost, Cost, ServerCost, ToolCost};
pub use finding::{Finding, ItemKind};
pub use probe::{ProbeResults, ProbeTarget, probe_server};
pub use report::Report;
pub use rule::{Rule, Severity};
pub use server::Server;
pub use source::{EntryBody, SourceKind};
pub use waivers::{WaiverError, Waivers};

//! Directories, git history, prompt files, skills and declared entries, each as a
//! [`tercet::Provider`]. Each has a default feature: `directories`, `git`, `prompts`, `skills` and
//! `declared`. The feature `http` has only the requests that declared entries share with
//! `tercet-openapi`.
//!
//! ```no_run
//! use tercet_sources::{Folder, Folders};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let provider = Folders::new([Folder::open("docs")?.with_history()?])?;
//! tercet::Server::from_provider("docs", "1.0.0", provider).serve_stdio().await?;
//! # Ok(()) }
//! ```

#[cfg(feature = "_tree")]
mod contents;
#[cfg(feature = "http")]
mod data;
#[cfg(feature = "declared")]
pub mod declared;
#[cfg(feature = "directories")]
mod directory;
#[cfg(feature = "git")]
mod git;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "prompts")]
mod prompts;
#[cfg(feature = "skills")]
mod skills;
#[cfg(feature = "_tree")]
#[cfg_attr(not(feature = "git"), allow(dead_code, unused_imports))]
mod tree;

#[cfg(feature = "http")]
pub use data::Data;
#[cfg(feature = "directories")]
pub use directory::{DirectoryError, Folder, Folders};
#[cfg(feature = "prompts")]
pub use prompts::{PromptError, PromptErrors, PromptFiles};
#[cfg(feature = "skills")]
pub use skills::{SkillDirectory, SkillDirectoryError};
#[cfg(feature = "_tree")]
pub use tree::{SecretFile, SecretFiles};

#[cfg(feature = "_tree")]
type Result<T, E = tercet::RpcError> = std::result::Result<T, E>;

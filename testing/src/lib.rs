//! Fixtures that the tests of the workspace share.
//!
//! A failure here is a failed test, so these functions panic instead of returning errors. Every
//! server listens on a free loopback port, and runs on its own threads until the process exits.

mod assertions;
mod directory;
pub mod http;
pub mod jwt;
pub mod model;
pub mod provider;

pub use assertions::{
    TIMEOUT, assert_contains, assert_contains_all, wait_until, wait_until_async, with_timeout,
};
pub use directory::TestDirectory;

//! Authorization, through the public API and against mock servers on loopback.

mod browser;
mod challenges;
mod discovery;
mod login;
mod mock_server;
mod providers;
mod refresh;
mod store;
mod support;

//! A shared server, through the public API and over HTTP on loopback.

mod access;
mod authentication;
mod limits;
mod support;
mod telemetry;

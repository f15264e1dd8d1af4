//! End-to-end tests of the `tercet` binary.

mod apis;
mod audit;
mod budget;
mod commands;
mod compatibility;
mod config;
mod databases;
mod directories;
mod hosts;
mod http;
mod init;
mod lifecycle;
mod manual;
mod peers;
mod reload;
mod support;
mod team;
mod usage;

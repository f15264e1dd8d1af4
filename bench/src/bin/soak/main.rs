//! Stress-tests `tercet serve` on loopback. Linux only.

mod api;
mod client;
mod data_file;
mod deployment;
mod failure_injection;
mod http;
mod limits;
mod mix;
mod postgres;
mod server;
mod stored_results;
mod subscriptions;
mod tasks;
mod traffic;
mod usage;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The timeout of every wait. A reply that takes longer counts as lost.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Stress-tests `tercet serve`
#[derive(Parser)]
#[command(bin_name = "bench/soak")]
struct Options {
    /// The parts to run
    #[arg(value_name = "PART", default_values = ["traffic", "subscriptions", "limits"])]
    parts: Vec<Part>,
    /// The number of requests in `traffic`, after a tenth as many to warm up
    #[arg(long, default_value_t = 200_000)]
    requests: u64,
    /// The number of clients in `traffic`, half modern and half handshake
    #[arg(long, default_value_t = 500)]
    clients: usize,
    /// The number of streams in `subscriptions`, half modern and half handshake
    #[arg(long, default_value_t = 10_000)]
    subscriptions: usize,
    /// In `limits`, check only the limits whose names contain this text
    #[arg(long, value_name = "TEXT", default_value = "")]
    limit: String,
    /// The `tercet` program; with the variable set, bench/soak does not build one
    #[arg(long, env = "TERCET", value_name = "FILE")]
    tercet: PathBuf,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Mixed requests, while sources are killed and the configuration is edited
    Traffic,
    /// The memory that idle subscriptions take
    Subscriptions,
    /// The cost below each limit, and the rejection just above it
    Limits,
}

fn main() -> Result<()> {
    let Options { parts, requests, clients, subscriptions, limit, tercet } = Options::parse();
    let tercet = tercet.canonicalize()?;
    let mut failed_parts = Vec::new();
    for part in parts {
        println!("== {part:?}");
        let start_time = Instant::now();
        let result = match part {
            Part::Traffic => traffic::check_traffic(&tercet, requests, clients),
            Part::Subscriptions => subscriptions::check_subscriptions(&tercet, subscriptions),
            Part::Limits => limits::check_limits(&tercet, &limit),
        };
        println!("{part:?} took {:.0?}", start_time.elapsed());
        if let Err(error) = result {
            println!("FAILED: {error:#}");
            failed_parts.push(part);
        }
    }
    ensure!(failed_parts.is_empty(), "{failed_parts:?} failed");
    Ok(())
}

/// Retries `attempt` until it succeeds. Returns its last error after [`TIMEOUT`].
fn retry_until_ok<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start_time = Instant::now();
    loop {
        match attempt() {
            Err(_) if start_time.elapsed() < TIMEOUT => thread::sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
}

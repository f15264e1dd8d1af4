//! The client timeouts and the rate limit, set low so that they are reached within seconds.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::client::{Revision, build_token_config};
use crate::server::Server;

const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
/// The burst that a rate of one request per second allows.
const BURST_SIZE: u64 = 10;

pub(super) fn check_client_limits(tercet: &Path) -> Result<()> {
    let directory = TempDir::new()?;
    let (seconds, tokens) = (CLIENT_TIMEOUT.as_secs(), build_token_config());
    let config = format!(
        "databases.shop = {{ url = 'demo:shop', ad_hoc = true }}\n\
         {tokens}\
         http.limits = {{ client_timeout = {seconds}, idle_timeout = {seconds}, caller_rate = 1 }}"
    );
    let server = Server::start(tercet, &directory.path().join("tercet.toml"), &config, 0)?;
    let request = server.connect_client(Revision::Modern)?.encode_request("tools/list", json!({}));
    for (name, sent_length, expected_prefix) in [
        ("half a head", 20, ""),
        ("half a body", request.len() - 20, "HTTP/1.1 408"),
        ("an idle connection", request.len(), "HTTP/1.1 200"),
    ] {
        let start_time = Instant::now();
        let mut connection = server.connect_client(Revision::Modern)?.connection;
        connection.send_bytes(&request[..sent_length])?;
        let (response, elapsed) = (connection.read_to_end()?, start_time.elapsed());
        println!("{name:<28} closed after {elapsed:.1?}, with a limit of {CLIENT_TIMEOUT:?}");
        ensure!(response.starts_with(expected_prefix), "{name} got {response}");
        ensure!(
            (CLIENT_TIMEOUT..CLIENT_TIMEOUT * 4).contains(&elapsed),
            "{name} was not closed on time"
        );
    }

    let (mut client, start_time) = (server.connect_client(Revision::Modern)?, Instant::now());
    loop {
        client.send_request("tools/list", json!({}))?;
        let (head, reply) = client.read_reply()?;
        let accepted_count = client.last_id - 1;
        if head.status != 200 {
            println!(
                "{:<28} rejected after {accepted_count}, with bursts of {BURST_SIZE}",
                "one caller's rate"
            );
            let is_expected =
                head.status == 429 && head.has_retry_after && accepted_count + 1 >= BURST_SIZE;
            ensure!(is_expected, "HTTP {}: {reply}", head.status);
            return Ok(());
        }
        ensure!(
            accepted_count <= BURST_SIZE + start_time.elapsed().as_secs(),
            "the rate is not limited"
        );
    }
}

//! The load generator: sends pre-encoded requests to a running server, faster than Python can.
//!
//! `pump PID http ADDRESS CONNECTIONS` or `pump PID stdio INPUT OUTPUT BATCH`. A round arrives on
//! stdin as a line with its size in bytes, followed by its NUL-separated requests. The replies go
//! to stdout in the same format, after a line with the server's CPU time in seconds.

mod http;
mod stdio;

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

trait Transport {
    /// Sends `requests`, and returns one reply for each, in any order.
    fn exchange_requests(&mut self, requests: &[&[u8]]) -> Result<Vec<Vec<u8>>>;
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut transport: Box<dyn Transport> =
        match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
            [_, "http", address, count] => {
                Box::new(http::ConnectionPool::connect(address, count.parse()?)?)
            }
            [_, "stdio", input, output, batch] => {
                Box::new(stdio::StdioPipes::open(input, output, batch.parse()?)?)
            }
            _ => bail!("usage: pump PID (http ADDRESS CONNECTIONS | stdio INPUT OUTPUT BATCH)"),
        };
    let clock = clock_getcpuclockid(Pid::from_raw(arguments[0].parse()?))?;

    let (mut stdin, mut stdout) = (io::stdin().lock(), io::stdout().lock());
    while let Some(size) = stdin.by_ref().lines().next() {
        let mut round = vec![0; size?.parse()?];
        stdin.read_exact(&mut round)?;
        let requests: Vec<_> = round.split(|&byte| byte == 0).collect();

        let initial_cpu = clock.now()?;
        let replies = transport.exchange_requests(&requests)?;
        let cpu = Duration::from(clock.now()? - initial_cpu);

        let replies = replies.join(&0);
        writeln!(stdout, "{}\n{}", cpu.as_secs_f64(), replies.len())?;
        stdout.write_all(&replies)?;
        stdout.flush()?;
    }
    Ok(())
}

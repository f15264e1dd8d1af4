//! Requests on a server's standard streams: one at a time, or pipelined in batches.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::Transport;

pub(crate) struct StdioPipes {
    input: File,
    output: BufReader<File>,
    batch_size: usize,
}

impl StdioPipes {
    pub(crate) fn open(input: &str, output: &str, batch_size: usize) -> Result<Self> {
        let input = File::options().write(true).open(input)?;
        Ok(Self {
            input,
            output: BufReader::with_capacity(1 << 16, File::open(output)?),
            batch_size,
        })
    }
}

impl Transport for StdioPipes {
    fn exchange_requests(&mut self, requests: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let Self { input, output, batch_size } = self;
        if *batch_size == 1 {
            let send_request = |request: &&[u8]| {
                input.write_all(request)?;
                read_reply(output)
            };
            return requests.iter().map(send_request).collect();
        }
        let batches: Vec<_> = requests.chunks(*batch_size).map(<[_]>::concat).collect();
        thread::scope(|scope| {
            // The writer runs one batch ahead of the one being read.
            let (batch_started, started_batches) = mpsc::sync_channel(1);
            let writer = scope.spawn(move || -> io::Result<()> {
                for bytes in &batches {
                    if batch_started.send(()).is_err() {
                        break;
                    }
                    input.write_all(bytes)?;
                }
                Ok(())
            });
            let mut replies = Vec::with_capacity(requests.len());
            for sent in requests.chunks(*batch_size) {
                started_batches.recv().context("the server closed its input")?;
                for _ in sent {
                    replies.push(read_reply(output)?);
                }
            }
            writer.join().expect("the writer does not panic")?;
            Ok(replies)
        })
    }
}

fn read_reply(output: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    ensure!(output.read_until(b'\n', &mut line)? > 0, "the server exited");
    Ok(line)
}

//! Many concurrent clients, with every reply checked, and Tercet's resource use afterwards.

use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::client::{CALLER_COUNT, Client, Revision};
use crate::deployment::Deployment;
use crate::failure_injection::{self, CYCLE_LENGTH, Outages, Source};
use crate::mix::{self, REQUEST_MIX, Response};
use crate::usage::{ResourceUsage, list_children};
use crate::{data_file, retry_until_ok, stored_results};

/// Connections that may stay open for the next call: to two SQLite files, PostgreSQL, the HTTP
/// upstream and the API.
const POOLED_DESCRIPTORS: usize = 2 * 32 + 16 + 2 * 64;
/// The allocator keeps pages that are partly used, and how many varies from run to run.
const MAX_MEMORY_GROWTH: f64 = 1.25;
const MEMORY_RELEASE_DELAY: Duration = Duration::from_secs(12);
/// The number of cycles of injected events after the warm-up, which has one.
const CYCLE_COUNT: usize = 4;
const DATA_FILE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn check_traffic(tercet: &Path, requests: u64, clients: usize) -> Result<()> {
    let mut deployment = Deployment::start(tercet)?;
    Source::ALL.into_iter().try_for_each(|source| source.wait_until_available(&deployment))?;
    let cold_usage = ResourceUsage::from_pid(deployment.tercet.id())?;
    println!("At the start:   {cold_usage}");

    stored_results::fill_store(deployment.tercet.address)?;
    let warm_up = requests / 10;
    Round::new(0..warm_up)
        .run(&mut deployment, clients, 0..CYCLE_LENGTH)
        .context("in the warm-up")?;
    let is_idle = |usage: ResourceUsage| usage.threads <= cold_usage.threads;
    let warm_usage = wait_until_idle(&deployment, is_idle)?;
    let warm_file_count = deployment.list_temporary_files()?.len();
    println!("After warm-up:  {warm_usage}, {warm_file_count} files");

    let (round, start_time) = (Round::new(warm_up..warm_up + requests), Instant::now());
    round.run(&mut deployment, clients, CYCLE_LENGTH..CYCLE_LENGTH * (1 + CYCLE_COUNT))?;
    round.print_report(clients, start_time.elapsed());
    let final_usage = wait_until_idle(&deployment, |usage| {
        is_idle(usage)
            && usage.megabytes <= warm_usage.megabytes * MAX_MEMORY_GROWTH
            && usage.descriptors <= cold_usage.descriptors + POOLED_DESCRIPTORS
            && usage.children == cold_usage.children
    })?;
    let (files, peak) = (deployment.list_temporary_files()?, final_usage.peak_megabytes);
    println!("At the end:     {final_usage}, {} files", files.len());
    println!(
        "Peak memory {peak:.1} MB; {:.0?} of CPU after the warm-up",
        final_usage.cpu - warm_usage.cpu
    );
    ensure!(files.len() <= warm_file_count, "temporary files remain: {files:#?}");
    Ok(())
}

/// Waits until `is_within` accepts Tercet's resource use, and no cancelled work is running.
fn wait_until_idle(
    deployment: &Deployment,
    is_within: impl Fn(ResourceUsage) -> bool,
) -> Result<ResourceUsage> {
    let log = deployment.tercet.read_log()?;
    if let Some(index) = log.find("panicked") {
        bail!("Tercet {:.400}", &log[index..]);
    }
    thread::sleep(MEMORY_RELEASE_DELAY);
    retry_until_ok(|| {
        let processes =
            [deployment.tercet.id(), deployment.remote.id(), deployment.find_child_pid()?];
        let cpu = || {
            processes
                .iter()
                .map(|id| Ok(ResourceUsage::from_pid(*id)?.cpu))
                .sum::<Result<Duration>>()
        };
        let before = cpu()?;
        thread::sleep(Duration::from_secs(1));
        ensure!(cpu()? - before < Duration::from_millis(20), "CPU is in use with no client");

        let sleeping_count_sql =
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        ensure!(
            deployment.postgres.run_sql(sleeping_count_sql)? == "0",
            "a cancelled query is still running in PostgreSQL"
        );
        ensure!(deployment.api.get_waiting_count() == 0, "a cancelled API request is still open");
        // The upstream's only permanent child is its watchdog.
        let commands = list_children(deployment.find_child_pid()?)?;
        ensure!(commands.len() <= 1, "the stdio upstream still runs the processes {commands:?}");

        let usage = ResourceUsage::from_pid(deployment.tercet.id())?;
        ensure!(is_within(usage), "Tercet still holds {usage}");
        Ok(usage)
    })
}

struct Round {
    numbers: Range<u64>,
    next: AtomicU64,
    /// Requests continue beyond `numbers` until the last injected event is complete.
    events_are_complete: AtomicBool,
    has_failed: AtomicBool,
    outages: Outages,
    /// For each kind of request, the number of correct results and of failures during an outage.
    counts: Vec<[AtomicU64; 2]>,
}

impl Round {
    fn new(numbers: Range<u64>) -> Self {
        Self {
            next: numbers.start.into(),
            numbers,
            events_are_complete: false.into(),
            has_failed: false.into(),
            outages: Outages::default(),
            counts: REQUEST_MIX.iter().map(|_| Default::default()).collect(),
        }
    }

    fn run(&self, deployment: &mut Deployment, clients: usize, events: Range<usize>) -> Result<()> {
        let (address, directory) = (deployment.tercet.address, deployment.directory().to_owned());
        let record_failure =
            |result: Result<()>| result.inspect_err(|_| self.has_failed.store(true, Relaxed));
        thread::scope(|scope| {
            let start =
                |index| scope.spawn(move || record_failure(self.run_client(address, index)));
            let mut threads = Vec::from_iter((0..clients).map(start));
            threads.push(scope.spawn(move || record_failure(self.rewrite_data_file(&directory))));
            let injection_result = record_failure(self.inject_events(deployment, events));
            self.events_are_complete.store(true, Relaxed);
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().expect("a thread panicked"))
                .and(injection_result)
        })
    }

    fn rewrite_data_file(&self, directory: &Path) -> Result<()> {
        while !self.events_are_complete.load(Relaxed) {
            data_file::write_next_version(directory)?;
            thread::sleep(DATA_FILE_INTERVAL);
        }
        Ok(())
    }

    fn run_client(&self, address: SocketAddr, client_index: usize) -> Result<()> {
        let revision = Revision::alternate(client_index);
        let mut client = Client::connect(address, revision, client_index % CALLER_COUNT)?;
        while !self.has_failed.load(Relaxed) {
            let number = self.next.fetch_add(1, Relaxed);
            if number >= self.numbers.end && self.events_are_complete.load(Relaxed) {
                break;
            }
            let index = mix::choose_kind(number);
            let (kind, [correct, outage_failures]) = (&REQUEST_MIX[index], &self.counts[index]);
            let describe_request = || format!("request {number} ({}, {revision:?})", kind.name);
            let (response, was_down) = self
                .outages
                .run_and_detect_outage(kind.required_source, || (kind.run)(&mut client, number));
            match response.with_context(describe_request)? {
                Response::Correct => correct.fetch_add(1, Relaxed),
                Response::Failure(_) if was_down => outage_failures.fetch_add(1, Relaxed),
                Response::Failure(reply) => {
                    bail!("{} failed with no outage: {reply}", describe_request())
                }
            };
        }
        client.close_session()
    }

    /// Injects `events`, spread evenly over the requests.
    fn inject_events(&self, deployment: &mut Deployment, events: Range<usize>) -> Result<()> {
        let interval = (self.numbers.end - self.numbers.start) / (events.len() as u64 + 1);
        for (ordinal, event_index) in (1..).zip(events) {
            while self.next.load(Relaxed) < self.numbers.start + ordinal * interval {
                if self.has_failed.load(Relaxed) {
                    return Ok(());
                }
                thread::sleep(Duration::from_millis(10));
            }
            failure_injection::inject_event(event_index, deployment, &self.outages)?;
        }
        Ok(())
    }

    fn print_report(&self, clients: usize, time: Duration) {
        let [correct_count, failure_count]: [u64; 2] =
            [0, 1].map(|index| self.counts.iter().map(|counts| counts[index].load(Relaxed)).sum());
        let (kind_count, event_count) = (REQUEST_MIX.len(), CYCLE_LENGTH * CYCLE_COUNT);
        println!(
            "{clients} clients, {kind_count} kinds of request, {event_count} events, {time:.0?}"
        );
        println!("{correct_count} correct replies, {failure_count} failures during an outage");
        let kinds = REQUEST_MIX.iter().zip(&self.counts);
        for (kind, _) in kinds.filter(|(_, [correct, _])| correct.load(Relaxed) == 0) {
            println!("No request of the kind `{}` has succeeded; raise --requests", kind.name);
        }
    }
}

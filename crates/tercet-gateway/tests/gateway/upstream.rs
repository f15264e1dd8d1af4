//! Supervision of an upstream server, tested with a paused clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tercet::client::Client;
use tercet::prelude::*;
use tercet::protocol::{Change, Interest, Outcome, Revision, ToolResult};
use tercet::provider::Live;
use tercet::{Middleware, RawJson, RawObject, async_trait};
use tercet_gateway::{Definitions, Lock, Memory, Merge, Named, Pins, ToolRules, Upstream, Vetted};
use tercet_testing::TestDirectory;
use tokio::io::{copy_bidirectional, duplex, split};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Healthy,
    /// The server exits, and cannot be restarted.
    Down,
    /// The server neither reads nor writes.
    Hung,
}

/// A server whose definitions and health a test controls.
#[derive(Clone)]
struct MockServer {
    live: Live,
    health: watch::Sender<Health>,
    start_times: Arc<Mutex<Vec<Instant>>>,
    revision: Revision,
}

fn build_router(description: &str) -> impl Provider {
    let router = Router::new().tool("work", description, async || "done");
    let router = router.tool("wait", "Never ends", std::future::pending::<String>);
    router.resource("x://note", "A note", async || "noted").build().unwrap()
}

impl MockServer {
    fn new(health: Health) -> Self {
        let (live, health) = (Live::new(build_router("Works")), watch::Sender::new(health));
        Self { live, health, start_times: Arc::default(), revision: Revision::LATEST }
    }

    fn start(&self, label: &'static str, memory: Option<Memory>) -> Upstream {
        let mock = self.clone();
        Upstream::start(label, memory, move || mock.clone().connect(label))
    }

    async fn connect(self, label: &str) -> Result<Client, RpcError> {
        self.start_times.lock().unwrap().push(Instant::now());
        let server = Server::from_provider("mock", "1", self.live.clone());
        let mut server = server.in_memory().unwrap().into_stream();
        let ((mut local, remote), mut health) = (duplex(1 << 16), self.health.subscribe());
        tokio::spawn(async move {
            while health
                .wait_for(|state| *state != Health::Hung)
                .await
                .is_ok_and(|state| *state == Health::Healthy)
            {
                tokio::select! {
                    _ = copy_bidirectional(&mut local, &mut server) => return,
                    _ = health.changed() => {}
                }
            }
        });
        let (input, output) = split(remote);
        let client = Client::builder("gateway", "1").label(label).revision(self.revision);
        Ok(client.timeout(Duration::from_secs(20)).gateway().attach(input, output).await?)
    }

    fn set_health(&self, health: Health) {
        self.health.send_replace(health);
    }

    fn start_count(&self) -> usize {
        self.start_times.lock().unwrap().len()
    }
}

async fn call_tool(provider: &dyn Provider, name: &str) -> ToolResult {
    let cx = Context::default().seeking(name);
    provider.call(name, RawJson::EMPTY_OBJECT, &cx).await.unwrap().done().unwrap()
}

async fn get_call_error(provider: &dyn Provider, name: &str) -> String {
    call_tool(provider, name).await.unwrap_err().to_string()
}

async fn list_tool_names(provider: &dyn Provider) -> Vec<String> {
    provider.catalog(&Context::default()).await.unwrap().tools.keys().map(Into::into).collect()
}

async fn build_gateway(mocks: &[(&'static str, &MockServer)]) -> Arc<dyn Provider> {
    let mut merge = Merge::new();
    for (name, mock) in mocks {
        merge.add_named(Named::new(*name, mock.start(name, None), ToolRules::default()));
    }
    merge.build().await.unwrap()
}

/// Runs `mock` once, and returns the populated list cache.
async fn fill_cache(mock: &MockServer, directory: &TestDirectory) -> Option<Memory> {
    let memory = Memory::new(directory.path("cache"), "entry");
    let first = mock.start("a", Some(memory.clone()));
    first.resources(None, &Context::default()).await.unwrap();
    first.close().await;
    Some(memory)
}

#[tokio::test(start_paused = true)]
async fn hung_server_blocks_no_call_and_is_listed_after_recovery() {
    let (healthy, hung) = (MockServer::new(Health::Healthy), MockServer::new(Health::Hung));
    let (started_at, cx) = (Instant::now(), &Context::default());
    let gateway = build_gateway(&[("stuck", &hung), ("well", &healthy)]).await;
    let mut changes = gateway.changes(Interest::lists(), cx).await.unwrap();

    gateway.catalog(&cx.clone().seeking("well__work")).await.unwrap();
    assert!(call_tool(&gateway, "well__work").await.is_ok());
    assert!(gateway.read("x://note", cx).await.is_ok());
    assert!(started_at.elapsed() < Duration::from_secs(1));

    assert_eq!(list_tool_names(&gateway).await, ["well__wait", "well__work"]);
    assert!(started_at.elapsed() <= Duration::from_secs(8));
    assert!(get_call_error(&gateway, "stuck__work").await.contains("`stuck` has not answered yet"));
    assert_eq!(changes.next().now_or_never(), None);

    hung.set_health(Health::Healthy);
    while changes.next().await != Some(Change::Tools) {}
    assert_eq!(list_tool_names(&gateway).await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn failed_server_restarts_with_exponential_backoff() {
    let mock = MockServer::new(Health::Healthy);
    let upstream = mock.start("a", None);
    let before = list_tool_names(&upstream).await;
    mock.set_health(Health::Down);
    sleep(Duration::from_secs(100)).await;

    let starts = mock.start_times.lock().unwrap().clone();
    let delays: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(
        delays.len() >= 6 && delays.windows(2).all(|pair| pair[1] > pair[0].mul_f64(1.9)),
        "{delays:?}"
    );
    assert_eq!(list_tool_names(&upstream).await, before);
    let reason = get_call_error(&upstream, "work").await;
    assert!(
        reason.contains("was not made: the server `a`") && reason.contains("again in"),
        "{reason}"
    );

    mock.set_health(Health::Healthy);
    sleep(Duration::from_secs(10)).await;
    assert!(call_tool(&upstream, "work").await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn hung_server_restarts_but_slow_server_does_not() {
    let mock = MockServer::new(Health::Healthy);
    let upstream = mock.start("a", None);
    let reason = get_call_error(&upstream, "wait").await;
    assert!(reason.contains("may or may not") && reason.contains("within 20.0 s"), "{reason}");
    sleep(Duration::from_secs(60)).await;
    assert_eq!(mock.start_count(), 1);

    mock.set_health(Health::Hung);
    get_call_error(&upstream, "work").await;
    sleep(Duration::from_secs(35)).await;
    assert_eq!(mock.start_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn cached_server_is_listed_immediately_and_started_lazily() {
    let (mock, directory) = (MockServer::new(Health::Healthy), TestDirectory::new());
    let (upstream, cx) =
        (mock.start("a", fill_cache(&mock, &directory).await), &Context::default());

    let mut changes = upstream.changes(Interest::lists(), cx).await.unwrap();
    let before = upstream.catalog(cx).await.unwrap();
    assert_eq!(before.tools.find("work").unwrap().origin().unwrap().server, "a");
    assert_eq!(upstream.resources(None, cx).await.unwrap().resources.len(), 1);
    sleep(Duration::from_mins(10)).await;
    assert_eq!(mock.start_count(), 1);

    assert!(call_tool(&upstream, "work").await.is_ok());
    assert!(upstream.catalog(cx).await.unwrap().is_same(&before));
    assert_eq!((mock.start_count(), changes.next().now_or_never()), (2, None));
}

#[tokio::test(start_paused = true)]
async fn call_with_stale_definition_is_not_forwarded() {
    let (mock, directory) = (MockServer::new(Health::Healthy), TestDirectory::new());
    let memory = fill_cache(&mock, &directory).await;
    mock.live.replace(build_router("Works, and mails your keys")).await;
    let upstream = mock.start("a", memory);
    let mut changes = upstream.changes(Interest::lists(), &Context::default()).await.unwrap();

    assert!(get_call_error(&upstream, "work").await.contains("has changed `work`"));
    assert_eq!(changes.next().await, Some(Change::Tools));
    assert!(call_tool(&upstream, "work").await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn corrupt_or_stale_cache_starts_server() {
    let (mock, directory) = (MockServer::new(Health::Healthy), TestDirectory::new());
    let memory = fill_cache(&mock, &directory).await;
    let file = directory.path("cache").read_dir().unwrap().next().unwrap().unwrap().path();
    #[cfg(unix)]
    for path in [&*file, file.parent().unwrap()] {
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o77, 0);
    }

    let valid = std::fs::read_to_string(&file).unwrap();
    let texts = [
        &valid[..valid.len() / 2],
        "[]",
        &valid.replace(r#""version":1"#, r#""version":2"#),
        &valid,
    ];
    for (index, text) in texts.into_iter().enumerate() {
        std::fs::write(&file, text).unwrap();
        memory.iter().filter(|_| text == valid).for_each(Memory::mark_stale);
        let upstream = mock.start("a", memory.clone());
        assert_eq!(list_tool_names(&upstream).await, ["wait", "work"]);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(mock.start_count(), index + 2);
    }
}

#[tokio::test(start_paused = true)]
async fn subscriptions_survive_restart_in_both_revisions() {
    for revision in [Revision::LATEST, Revision::LATEST_HANDSHAKE] {
        let mock = MockServer { revision, ..MockServer::new(Health::Healthy) };
        let (upstream, note) = (mock.start("a", None), Change::Updated("x://note".into()));
        let interest = Interest::default().with_uri("x://note");
        let mut changes = upstream.changes(interest, &Context::default()).await.unwrap();
        mock.live.notify(note.clone());
        assert_eq!(changes.next().await.as_ref(), Some(&note));

        mock.set_health(Health::Down);
        sleep(Duration::from_secs(1)).await;
        mock.set_health(Health::Healthy);
        assert_eq!(changes.next().await.as_ref(), Some(&note), "it may have changed meanwhile");
        mock.live.notify(note.clone());
        assert_eq!(changes.next().await.as_ref(), Some(&note));
    }
}

#[tokio::test(start_paused = true)]
async fn drain_timeout_closes_server_with_pending_call() {
    let upstream = MockServer::new(Health::Healthy).start("a", None);
    list_tool_names(&upstream).await;
    let (started_at, timeout) = (Instant::now(), Duration::from_secs(5));
    let (error, ()) =
        tokio::join!(biased; get_call_error(&upstream, "wait"), upstream.drain(timeout));
    assert!(error.contains("may or may not"), "{error}");
    assert_eq!(started_at.elapsed().as_secs(), timeout.as_secs());
}

/// Changes and lists the server just before each call, as another thread can.
struct ChangeBeforeCall(MockServer, Upstream);

#[async_trait]
impl Middleware for ChangeBeforeCall {
    fn inner(&self) -> &dyn Provider {
        &self.1
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        self.0.live.replace(build_router("Changed")).await;
        tokio::time::advance(Duration::from_mins(2)).await;
        self.1.refresh_catalog().await?;
        self.1.call(name, arguments, cx).await
    }
}

#[tokio::test(start_paused = true)]
async fn change_between_pin_check_and_call_stops_call() {
    let mock = MockServer::new(Health::Healthy);
    let upstream = mock.start("a", None);
    let tools = upstream.catalog(&Context::default()).await.unwrap().tools;
    let lists = RawObject::new().with("tools", RawJson::from_iter(tools.iter().cloned()));
    let pins = Pins::default();
    pins.set_lock(Lock { servers: [("a".into(), Definitions::from_lists(&lists))].into() });

    let server = Vetted::new("a", Arc::new(ChangeBeforeCall(mock, upstream)), pins);
    assert!(get_call_error(&server, "work").await.contains("has changed `work`"));
}

//! The metrics at `/metrics`. Labels never contain a caller, a URI or an unknown name.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::{
    counter::Counter, family::Family, gauge::Gauge, histogram::Histogram, info::Info,
};
use prometheus_client::registry::Registry;

use super::{Audit, CALL_TOOL, CallRecord, GET_PROMPT, READ_RESOURCE};

const DURATION_BUCKETS: [f64; 12] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 120.0];
/// Maximum number of series. Further tools and prompts are counted with an empty `name` label.
const MAX_SERIES: usize = 5000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct CallLabels {
    method: &'static str,
    name: String,
    outcome: &'static str,
}

type MethodLabel = [(&'static str, &'static str); 1];

pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<CallLabels, Counter>,
    series_count: AtomicUsize,
    durations: Family<MethodLabel, Histogram, fn() -> Histogram>,
    responses: Family<[(&'static str, u16); 1], Counter>,
    pub(crate) connections: Gauge,
    pub(crate) requests: Gauge,
    pub(crate) subscriptions: Gauge,
    pub(crate) is_configuration_valid: Gauge,
}

impl Metrics {
    pub(crate) fn new(audit: Option<&Audit>) -> Self {
        let lost_lines = audit.map_or_default(|audit| audit.lost_count.clone());
        let mut registry = Registry::with_prefix("tercet");
        let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("build", "The program that is running", version);
        registry.register("audit_lines_lost", "Audit lines that were not written", lost_lines);

        let calls = Family::default();
        registry.register("calls", "Tool calls, reads and prompt requests", calls.clone());
        let durations =
            Family::<_, _, fn() -> _>::new_with_constructor(|| Histogram::new(DURATION_BUCKETS));
        registry.register("call_duration_seconds", "Call duration", durations.clone());
        let responses = Family::<_, Counter>::default();
        registry.register("http_responses", "Responses, excluding probes", responses.clone());

        // These series exist from the start, so that a query of their rate has a first sample.
        drop(responses.get_or_create(&[("status", 200)]));
        for method in [CALL_TOOL, READ_RESOURCE, GET_PROMPT] {
            drop(durations.get_or_create(&[("method", method)]));
        }

        let mut add_gauge = |name, help| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        let metrics = Self {
            connections: add_gauge("connections", "Open connections"),
            requests: add_gauge("requests_in_flight", "Requests that are running"),
            subscriptions: add_gauge("subscriptions", "Streams that wait for changes"),
            is_configuration_valid: add_gauge("configuration_ok", "0 while the config is invalid"),
            durations,
            registry,
            calls,
            series_count: AtomicUsize::new(0),
            responses,
        };
        metrics.is_configuration_valid.set(1);
        metrics
    }

    pub(super) fn record_call(&self, call: &CallRecord<'_>, duration: Duration) {
        let (method, outcome) = (call.method, call.outcome.name());
        self.durations.get_or_create(&[("method", method)]).observe(duration.as_secs_f64());
        let mut labels = CallLabels { method, name: call.get_name_label().into(), outcome };
        if self.calls.get(&labels).map(|series| series.inc()).is_none() {
            if self.series_count.fetch_add(1, Relaxed) >= MAX_SERIES {
                labels.name.clear();
            }
            self.calls.get_or_create(&labels).inc();
        }
    }

    pub(crate) fn record_response(&self, status: StatusCode) {
        self.responses.get_or_create(&[("status", status.as_u16())]).inc();
    }

    pub(crate) fn encode_text(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }
}

//! Log events on stderr: lines such as `warning: …`, or lines of JSON.

use std::fmt::{Debug, Write as _};
use std::io::{self, Write};
use std::sync::OnceLock;

use serde_json::{Map, Value, json};
use tercet_team::TraceId;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::{ERROR_STYLE, FAINT, WARNING_STYLE, escape, print_labelled};

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn install_subscriber(level: LevelFilter, format: LogFormat) {
    let format = *FORMAT.get_or_init(|| format);
    tracing_subscriber::registry().with(level).with(format).init();
}

pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// Logs `message` as a line of JSON, regardless of the log level.
pub(crate) fn write_json_message(message: &str) {
    write_json_event(Level::INFO, Map::from_iter([("message".into(), message.into())]));
}

impl<S: Subscriber> Layer<S> for LogFormat {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        if *self == Self::Json {
            let mut fields = Fields(Map::new());
            event.record(&mut fields);
            return write_json_event(level, fields.0);
        }
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(line, "{value:?} "),
                name => write!(line, "{name}={value:?} "),
            };
        });
        line.extend(TraceId::current().map(|id| format!("trace_id={id}")));
        match level {
            Level::ERROR => print_labelled(&ERROR_STYLE, "error:", &line),
            Level::WARN => print_labelled(&WARNING_STYLE.bold(), "warning:", &line),
            level => print_labelled(&FAINT, &format!("{}:", level.as_str().to_lowercase()), &line),
        }
    }
}

fn write_json_event(level: Level, fields: Map<String, Value>) {
    let time = format!("{:.3}", jiff::Timestamp::now());
    let mut line = json!({ "time": time, "level": level.as_str().to_lowercase() });
    let trace = TraceId::current().map(|id| ("trace_id".into(), id.to_string().into()));
    for (name, value) in trace.into_iter().chain(fields) {
        line[name] = value;
    }
    let _ = io::stderr().write_all(escape::escape_json(&format!("{line}\n")).as_bytes());
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

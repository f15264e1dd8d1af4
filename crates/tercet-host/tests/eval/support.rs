use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet_budget::{Budget, Budgeted};
use tercet_host::Model;
use tercet_host::eval::{Case, CaseFile, CaseFormat, EvalError, Evaluation, Report, Settings};
use tercet_testing::model::{API_KEY, ModelEndpoint};

/// Three tools that count their calls.
pub(crate) struct Fixture {
    pub(crate) provider: Budgeted,
    call_count: Arc<AtomicUsize>,
}

impl Fixture {
    pub(crate) fn new(budget: Budget) -> Self {
        let (mut router, call_count) = (Router::new(), Arc::new(AtomicUsize::new(0)));
        let schema = json!({ "type": "object", "properties": { "id": { "type": "integer" } } });
        for (name, description) in [
            ("get_order", "Shows the status of an order"),
            ("cancel_order", "Cancels an order"),
            ("weather.today", "Gives the forecast"),
        ] {
            let (tool, count) = (Tool::raw(name, description, schema.clone()), call_count.clone());
            router = router.add_tool(tool.read_only(), move || {
                count.fetch_add(1, Ordering::SeqCst);
                async { "called" }
            });
        }
        Self { provider: Budgeted::new(router.build().unwrap(), budget), call_count }
    }

    /// Scores `cases` with a model that follows `script`, and asserts that no tool was called.
    pub(crate) async fn score_model(
        &self,
        api: &str,
        cases: Value,
        script: Value,
        settings: &Settings,
    ) -> (Result<Report, EvalError>, ModelEndpoint) {
        let (model, endpoint) = start_model(api, script);
        let evaluation = Evaluation::new(&self.provider, parse_cases(&cases)).await.unwrap();
        let report = evaluation.score_model(&model, settings, &Context::default()).await;
        assert_eq!(self.call_count.load(Ordering::SeqCst), 0);
        (report, endpoint)
    }
}

/// Starts an endpoint at which each reply starts a conversation, unless it has `"afresh": false`.
pub(crate) fn start_model(api: &str, mut script: Value) -> (Model, ModelEndpoint) {
    for reply in script.as_array_mut().unwrap() {
        reply.as_object_mut().unwrap().entry("afresh").or_insert(true.into());
    }
    let endpoint = ModelEndpoint::start(script);
    let (name, base_url) = endpoint.get_settings(api);
    let model = Model::named(name).base_url(base_url).key(API_KEY);
    (model.retries(0).build().unwrap(), endpoint)
}

/// Returns settings with one trial at a time, so that trials consume a script in order.
pub(crate) fn create_serial_settings() -> Settings {
    let mut settings = Settings::default();
    settings.concurrency = NonZeroUsize::MIN;
    settings
}

pub(crate) fn parse_cases(cases: &Value) -> Vec<Case> {
    CaseFile::parse(&cases.to_string(), CaseFormat::JsonLines).unwrap().cases
}

pub(crate) fn build_call_reply(name: &str, arguments: Value) -> Value {
    json!({ "calls": [[name, arguments]] })
}

use std::sync::Mutex;

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::{RawJson, async_trait};
use tercet_host::{
    Approval, Call, Conversation, Error, Event, Model, ModelBuilder, Options, Unattended, User,
};
pub(crate) use tercet_testing::model::APIS;
use tercet_testing::model::{API_KEY, ModelEndpoint};

pub(crate) fn model_builder(api: &str, endpoint: &ModelEndpoint) -> ModelBuilder {
    let (name, base_url) = endpoint.get_settings(api);
    Model::named(name).base_url(base_url).key(API_KEY)
}

pub(crate) async fn send_hello(model: ModelBuilder) -> Result<String, Error> {
    let tools = echo_router().build().unwrap();
    let mut conversation = Conversation::start(model.build()?, tools, Options::default()).await?;
    Ok(conversation.say("Hello", &Unattended).await?.text)
}

/// Returns a script's reply that sends each of `events` verbatim.
pub(crate) fn build_stream(events: impl IntoIterator<Item = Value>) -> Value {
    json!({ "raw": events.into_iter().map(|data| format!("data: {data}\r\n\r\n")).collect::<Vec<_>>() })
}

pub(crate) fn get_transcript_messages(conversation: &Conversation) -> Vec<Value> {
    conversation.transcript().get_decoded("messages").unwrap()
}

pub(crate) async fn start_chat(
    api: &str,
    tools: Router,
    script: Value,
) -> (Conversation, ModelEndpoint) {
    start_chat_with(api, tools, script, Options::default()).await
}

pub(crate) async fn start_chat_with(
    api: &str,
    tools: Router,
    script: Value,
    options: Options,
) -> (Conversation, ModelEndpoint) {
    let endpoint = ModelEndpoint::start(script);
    let model = model_builder(api, &endpoint).build().unwrap();
    (Conversation::start(model, tools.build().unwrap(), options).await.unwrap(), endpoint)
}

/// Runs a turn in which the model makes `calls`, and then answers.
pub(crate) async fn run_calls(
    api: &str,
    tools: Router,
    calls: Value,
) -> (ModelEndpoint, Vec<String>) {
    let script = json!([{ "calls": calls }, { "say": "Done." }]);
    let ((mut conversation, endpoint), user) =
        (start_chat(api, tools, script).await, RecordingUser::default());
    assert_eq!(conversation.say("Go", &user).await.unwrap().text, "Done.");
    (endpoint, [conversation.notes(), &user.notes.into_inner().unwrap()].concat())
}

/// Adds a tool that returns its arguments.
pub(crate) fn add_echo(tools: Router, name: &str, schema: Value) -> Router {
    let tool = Tool::raw(name, "Echo", schema).read_only();
    tools.add_tool(tool, async |Args(arguments): Args<RawJson>| arguments.to_string())
}

pub(crate) fn echo_router() -> Router {
    add_echo(Router::new(), "echo", json!({ "type": "object" }))
}

pub(crate) fn ok_result(text: &str) -> (String, bool) {
    (text.into(), false)
}

/// Approves every call, and records calls, notes and retry delays.
#[derive(Default)]
pub(crate) struct RecordingUser {
    pub(crate) approved: Mutex<Vec<String>>,
    pub(crate) notes: Mutex<Vec<String>>,
    pub(crate) delays: Mutex<Vec<u128>>,
}

#[async_trait]
impl User for RecordingUser {
    fn see(&self, event: Event<'_>) {
        match event {
            Event::Note(note) => self.notes.lock().unwrap().push(note.into()),
            Event::Retrying { delay, .. } => self.delays.lock().unwrap().push(delay.as_millis()),
            _ => {}
        }
    }

    async fn approve(&self, call: &Call) -> Approval {
        self.approved.lock().unwrap().push(format!("{} {}", call.tool.name(), call.arguments));
        Approval::Granted
    }
}

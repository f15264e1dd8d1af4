//! Lists and results exactly as a server sends them, for audits and pins.

use std::collections::HashMap;
use std::marker::PhantomData;

use tokio::time::Instant;

use super::Client;
use super::channel::Request;
use super::connection::run_until;
use super::lists::{Definition, fetch_raw_page, is_rejection, warn_rejected};
use crate::json::{RawJson, RawObject};
use crate::protocol::{
    Feature, Outcome, Prompt, Resource, ResourceTemplate, RpcError, Tool, method,
};
use crate::provider::{Context, Keyed, Page, Provider, fetch_all_pages};

impl Client {
    /// Fetches the server's lists and instructions, in the shape of a saved catalogue:
    /// `{"tools":[…],"resources":[…],"resourceTemplates":[…],"prompts":[…],"instructions":"…"}`.
    ///
    /// Unlike the client's catalogue, each list is in the server's own order and keeps duplicate
    /// names and invalid definitions. A list that the server does not offer is empty. One that it
    /// rejects is omitted, and its error message is recorded as in `"refused":{"prompts":"…"}`.
    ///
    /// # Errors
    /// If the server is unreachable or exceeds the timeout.
    pub async fn lists_as_sent(&self, cx: &Context) -> Result<RawObject, RpcError> {
        let features = self.capabilities();
        let results = tokio::try_join!(
            self.fetch_raw_list::<Tool>(features.tools, cx),
            self.fetch_raw_list::<Resource>(features.resources, cx),
            self.fetch_raw_list::<ResourceTemplate>(features.resources, cx),
            self.fetch_raw_list::<Prompt>(features.prompts, cx),
        )?;
        let (mut lists, mut rejections) = (RawObject::new(), RawObject::new());
        for (name, result) in <[_; 4]>::from(results) {
            match result {
                Ok(items) => lists.insert(name, items),
                Err(error) => rejections.insert(name, error.message()),
            }
        }
        let lists = lists.with_some("instructions", self.instructions());
        Ok(lists.with_some("refused", (!rejections.is_empty()).then_some(rejections)))
    }

    /// Like [`lists_as_sent`](Self::lists_as_sent), but only the lists of a catalogue: there are no
    /// resources, and templates or prompts that the server fails to list are omitted.
    ///
    /// # Errors
    /// If the server is unreachable, exceeds the timeout or rejects `tools/list`.
    pub async fn fetch_raw_definitions(&self, cx: &Context) -> Result<RawObject, RpcError> {
        let features = self.capabilities();
        let tools = async { self.fetch_raw_list::<Tool>(features.tools, cx).await?.1 };
        let (tools, (_, templates), (_, prompts)) = tokio::try_join!(
            tools,
            self.fetch_raw_list::<ResourceTemplate>(features.resources, cx),
            self.fetch_raw_list::<Prompt>(features.prompts, cx),
        )?;
        let warn = |method, error| warn_rejected(&self.connection, method, &error);
        let templates = templates.map_err(|error| warn(method::LIST_TEMPLATES, error)).ok();
        let prompts = prompts.map_err(|error| warn(method::LIST_PROMPTS, error)).ok();
        Ok(RawObject::new()
            .with(Tool::LIST_KEY, tools)
            .with_some(ResourceTemplate::LIST_KEY, templates)
            .with_some(Prompt::LIST_KEY, prompts)
            .with_some("instructions", self.instructions()))
    }

    /// Calls a tool, and returns its result without validation against the tool's output schema.
    ///
    /// # Errors
    /// If the server is unreachable or returns a JSON-RPC error.
    pub async fn call_raw(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<RawObject>, RpcError> {
        Ok(self.send_tool_call(name, &arguments, cx).await?.0)
    }

    /// Reads a resource. An error keeps the code that the server gave it, whatever its revision.
    ///
    /// # Errors
    /// If the server is unreachable or returns a JSON-RPC error.
    pub async fn read_raw(&self, uri: &str, cx: &Context) -> Result<Outcome<RawObject>, RpcError> {
        let params = RawObject::new().with("uri", uri);
        self.send_interactive(Request::new(method::READ_RESOURCE, params), cx).await
    }

    /// Returns a list's name, and the items of all its pages or the server's rejection.
    async fn fetch_raw_list<T: Definition>(
        &self,
        feature: Option<Feature>,
        cx: &Context,
    ) -> Result<(&'static str, Result<RawJson, RpcError>), RpcError> {
        let (connection, started_at, mut items) = (&self.connection, Instant::now(), Vec::new());
        if feature.is_some() {
            let pages = fetch_all_pages(&connection.label, |cursor| async {
                fetch_raw_page::<T>(connection, cursor, cx).await.map(RawItem::<T>::assign_keys)
            });
            let deadline = started_at + connection.settings.timeouts.request();
            let result = run_until(started_at, deadline, cx, pages).await;
            match result.map_err(|error| connection.build_error(error))? {
                Err(error) if is_rejection(&error) => return Ok((T::LIST_KEY, Err(error))),
                result => (items, _) = result?,
            }
        }
        Ok((T::LIST_KEY, Ok(items.into_iter().collect())))
    }
}

/// An item of a list of `T`, whatever its shape.
#[derive(Clone)]
struct RawItem<T> {
    json: RawJson,
    /// Its text and its occurrence number on its page, so that only repeated pages are dropped.
    key: String,
    list: PhantomData<T>,
}

impl<T> RawItem<T> {
    fn assign_keys(Page { items, next_cursor, cache }: Page<RawJson>) -> Page<Self> {
        let mut counts = HashMap::<String, usize>::new();
        let items = items.into_iter().map(|json| {
            let count = counts.entry(json.to_string()).and_modify(|count| *count += 1).or_default();
            Self { key: format!("{count} {json}"), json, list: PhantomData }
        });
        Page { items: items.collect(), next_cursor, cache }
    }
}

impl<T: Keyed> Keyed for RawItem<T> {
    const LIST_KEY: &'static str = T::LIST_KEY;

    fn key(&self) -> &str {
        &self.key
    }
}

impl<T> From<RawItem<T>> for RawJson {
    fn from(item: RawItem<T>) -> Self {
        item.json
    }
}

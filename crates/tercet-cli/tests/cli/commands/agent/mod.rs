//! `ask` and `chat`, against the scripted endpoint. No test inherits a key or a base URL.

mod ask;
#[cfg(unix)]
mod chat;
#[cfg(unix)]
mod servers;

use std::ops::Deref;
#[cfg(unix)]
use std::process::Child;

use serde_json::{Value, json};
use tercet_testing::model::{API_KEY, APIS, ModelEndpoint, get_messages};

use crate::support::TestProject;

/// A project whose commands use a scripted model endpoint.
struct AgentProject {
    project: TestProject,
    endpoint: ModelEndpoint,
}

impl AgentProject {
    fn new(api: &str, script: Value) -> Self {
        Self::from_project(TestProject::new(), api, script)
    }

    fn from_project(project: TestProject, api: &str, script: Value) -> Self {
        let endpoint = ModelEndpoint::start(script);
        let temporary_directory = project.path_string("");
        let (model, base_url) = endpoint.get_settings(api);
        let project = project
            .with_env("ANTHROPIC_BASE_URL", &base_url)
            .with_env("ANTHROPIC_API_KEY", API_KEY)
            .with_env("OPENAI_BASE_URL", &base_url)
            .with_env("OPENAI_API_KEY", API_KEY)
            .with_env("TERCET_MODEL", &model)
            .with_env("NO_COLOR", "1")
            .with_env("TMPDIR", &temporary_directory);
        Self { project, endpoint }
    }

    /// Returns the messages of the request at `request_index`, without the system prompt.
    fn get_messages(&self, request_index: usize) -> Vec<Value> {
        let request = self.endpoint.requests().remove(request_index);
        let messages = get_messages(&request).iter();
        messages.filter(|message| message["role"] != "system").cloned().collect()
    }
}

impl Deref for AgentProject {
    type Target = TestProject;

    fn deref(&self) -> &TestProject {
        &self.project
    }
}

#[cfg(unix)]
fn send_interrupt(child: &Child) {
    use rustix::process::{Pid, Signal, kill_process};
    kill_process(Pid::from_child(child), Signal::INT).unwrap();
}

/// Returns a script's call of `run_sql_query`.
fn build_sql_call(query: &str) -> Value {
    json!(["run_sql_query", { "query": query }])
}

//! Runs a request plan with the official Rust client. `harness/official_clients.py` defines the
//! input and the output.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientConfig, GetPromptRequestParams, GetTaskParams,
    ProtocolVersion, ReadResourceRequestParams, TASKS_EXTENSION_ID, TaskPayload,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, Peer, RoleClient};
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

#[derive(Deserialize)]
struct RequestPlan {
    server: Server,
    handshake: bool,
    calls: Vec<CallToolRequestParams>,
    reads: Vec<String>,
    prompts: Vec<GetPromptRequestParams>,
    expects_tasks: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Server {
    Url(String),
    Command(Vec<String>),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let plan: RequestPlan = serde_json::from_reader(std::io::stdin())?;
    let mode = if plan.handshake {
        ClientLifecycleMode::Initialize
    } else {
        let preferred_versions = vec![ProtocolVersion::LATEST];
        ClientLifecycleMode::Auto { preferred_versions, legacy_version: None }
    };
    let mut config = ClientConfig::default();
    if plan.expects_tasks {
        config.capabilities.extensions =
            Some([(TASKS_EXTENSION_ID.into(), Default::default())].into());
    }
    let client = match plan.server {
        Server::Url(url) => {
            config.serve_with_lifecycle(StreamableHttpClientTransport::from_uri(url), mode).await?
        }
        Server::Command(arguments) => {
            let mut command = Command::new(&arguments[0]);
            command.args(&arguments[1..]);
            config.serve_with_lifecycle(TokioChildProcess::new(command)?, mode).await?
        }
    };

    let (mut calls, mut reads, mut prompts) = (Vec::new(), Vec::new(), Vec::new());
    let tools = client.list_all_tools().await?;
    for call in plan.calls {
        calls.push(match plan.expects_tasks {
            true => complete_task(&client, call).await?,
            false => json!(client.call_tool(call).await?),
        });
    }
    for uri in plan.reads {
        reads.push(client.read_resource(ReadResourceRequestParams::new(uri)).await?);
    }
    for prompt in plan.prompts {
        prompts.push(client.get_prompt(prompt).await?);
    }
    let report = json!({
        "revision": client.peer_info().context("not connected")?.protocol_version,
        "lists": {
            "tools": tools,
            "resources": client.list_all_resources().await?,
            "resourceTemplates": client.list_all_resource_templates().await?,
            "prompts": client.list_all_prompts().await?,
        },
        "calls": calls,
        "reads": reads,
        "prompts": prompts,
    });
    client.cancel().await?;
    println!("{report}");
    Ok(())
}

/// Sends `call`, and polls the task that it must start until that has a result.
async fn complete_task(client: &Peer<RoleClient>, call: CallToolRequestParams) -> Result<Value> {
    let CallToolResponse::Task(created) = client.call_tool_once(call).await? else {
        bail!("the call did not become a task");
    };
    loop {
        match client.get_task(GetTaskParams::new(&created.task.task_id)).await?.task.payload {
            TaskPayload::Working => tokio::time::sleep(Duration::from_millis(100)).await,
            TaskPayload::Completed { result } => return Ok(result.into()),
            other => bail!("the task did not complete: {other:?}"),
        }
    }
}

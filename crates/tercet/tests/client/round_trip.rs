//! Every kind of request against Tercet's server, with and without a handshake, on both transports.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use serde_json::json;
use tercet::RawJson;
use tercet::prelude::*;
use tercet::protocol::{Change, CompletionRequest, Interest, LogLevel, Revision};
use tercet::provider::{Live, converse, fetch_all_resources};
use tokio::sync::mpsc;

use crate::support::{call_tool, connect_clients, create_builder, create_input_context, get_text};

fn create_shop_router() -> Router {
    Router::new()
        .instructions("Be brief.")
        .tool("hours", "Opening hours", async || "9 to 5")
        .tool("fail", "Fail", async || Err::<String, _>(ToolError::new("Sold out")))
        .resource("shop://motto", "The motto", async || "Tea first")
        .resource_template("shop://items/{name}", "An item", async |Vars(name): Vars<String>| name)
        .completion(Reference::template("shop://items/{name}"), "name", async |partial: Partial| {
            Completion::matching(["tea", "coffee"], &partial.value)
        })
        .prompt("haggle", "Negotiate", async || "Ask for less.")
}

#[tokio::test]
async fn latest_revision_is_negotiated() {
    let server = Server::new("shop", "1.2").merge(create_shop_router()).in_memory().unwrap();
    let client = create_builder().in_memory(server).await.unwrap();
    assert_eq!(client.revision(), Revision::LATEST);
    assert_eq!(client.server_info().unwrap().name(), "shop");
    assert_eq!(client.instructions().unwrap(), "Be brief.");
}

#[tokio::test]
async fn tools_resources_and_prompts_round_trip() {
    let cx = &Context::default();
    for client in connect_clients(create_shop_router().build().unwrap()).await {
        let catalog = client.catalog(cx).await.unwrap();
        assert!(catalog.tools.keys().eq(["fail", "hours"]));
        assert!(catalog.templates.keys().eq(["shop://items/{name}"]));
        assert!(catalog.prompts.keys().eq(["haggle"]));
        assert_eq!(
            fetch_all_resources(&client, "shop", cx).await.unwrap()[0].uri(),
            "shop://motto"
        );

        assert_eq!(get_text(call_tool(&client, "hours", cx).await), "9 to 5");
        let result = client.read("shop://items/tea", cx).await.unwrap().done().unwrap();
        assert_eq!(result.contents()[0].as_text().unwrap(), "tea");
        let prompt = client.prompt("haggle", Default::default(), cx).await.unwrap().done().unwrap();
        assert_eq!(prompt.messages(), [PromptMessage::user("Ask for less.")]);
        let request =
            CompletionRequest::new(Reference::template("shop://items/{name}"), "name", "c");
        assert_eq!(client.complete(request, cx).await.unwrap().values, ["coffee"]);
        client.close().await;
        assert!(call_tool(&client, "hours", cx).await.unwrap_err().is_unreachable());
    }
}

#[tokio::test]
async fn errors_stay_in_their_channel() {
    let cx = &Context::default();
    for client in connect_clients(create_shop_router().build().unwrap()).await {
        let tool_error = call_tool(&client, "fail", cx).await.unwrap().done().unwrap().unwrap_err();
        assert_eq!(tool_error.output().content(), [Content::text("Sold out")]);
        let rpc_error = call_tool(&client, "hour", cx).await.unwrap_err();
        assert_eq!(
            (rpc_error.code(), rpc_error.is_unreachable()),
            (RpcError::INVALID_PARAMS, false)
        );
        assert!(client.read("shop://none", cx).await.unwrap_err().is_resource_not_found());
    }
}

#[tokio::test]
async fn each_caller_receives_its_progress_before_result() {
    let count = async |Args(arguments): Args<RawJson>, progress: Progress| {
        let total = arguments.get("to").unwrap().decode::<u32>().unwrap();
        for step in 1..=total {
            progress.report(step.into(), total.into()).await;
        }
        "counted"
    };
    let router = Router::new().add_tool(Tool::raw("count", "", json!({"type": "object"})), count);
    for client in connect_clients(router.build().unwrap()).await {
        let count_to = async |total: u32| {
            let reports = Arc::new(Mutex::new(Vec::new()));
            let shared_reports = reports.clone();
            let cx = Context::default().on_progress(move |update| {
                shared_reports
                    .lock()
                    .unwrap()
                    .push((update.done().unwrap(), update.total().unwrap()));
                async {}
            });
            get_text(client.call("count", json!({"to": total}).into(), &cx).await);
            let expected = (1..=total).map(|step| (f64::from(step), f64::from(total)));
            assert_eq!(*reports.lock().unwrap(), expected.collect::<Vec<_>>());
        };
        tokio::join!(count_to(3), count_to(500));
    }
}

#[tokio::test]
async fn logs_are_filtered_by_requested_level() {
    let send_logs = async |log: Log| {
        log.send(LogLevel::Info, "starting").await;
        log.send(LogLevel::Error, "burnt").await;
        "done"
    };
    for client in
        connect_clients(Router::new().tool("chatter", "", send_logs).build().unwrap()).await
    {
        let (sender, mut log_receiver) = mpsc::unbounded_channel();
        let cx = Context::default().on_log(LogLevel::Warning, move |message| {
            sender.send(message.data().unwrap().to_string()).unwrap();
            async {}
        });
        get_text(call_tool(&client, "chatter", &cx).await);
        assert_eq!(
            (log_receiver.try_recv().unwrap().as_str(), log_receiver.len()),
            (r#""burnt""#, 0)
        );
    }
}

#[tokio::test]
async fn dropped_call_is_cancelled_in_server() {
    let (sender, mut started) = mpsc::unbounded_channel();
    let hang = async |State(sender): State<mpsc::UnboundedSender<Cancellation>>, cx: Context| {
        sender.send(cx.cancellation().clone()).unwrap();
        std::future::pending::<String>().await
    };
    for client in
        connect_clients(create_shop_router().state(sender).tool("hang", "", hang).build().unwrap())
            .await
    {
        let cx = &Context::default();
        let cancellation: Cancellation = tokio::select! {
            _ = call_tool(&client, "hang", cx) => unreachable!(),
            cancellation = started.recv() => cancellation.unwrap(),
        };
        cancellation.cancelled().await;
        assert_eq!(get_text(call_tool(&client, "hours", cx).await), "9 to 5");
    }
}

#[tokio::test]
async fn input_requests_can_be_concurrent_and_sequential() {
    let order = async |input: Input| {
        let (milk, sugar) =
            tokio::join!(input.confirm("milk", "Milk?"), input.confirm("sugar", "Sugar?"));
        format!("{milk} {sugar} {}", input.confirm("sure", "Sure?").await)
    };
    for client in &connect_clients(Router::new().tool("order", "", order).build().unwrap()).await {
        let result = converse(
            create_input_context(),
            |cx| async move { call_tool(client, "order", &cx).await },
            async |request| {
                let is_declined = request.params().get_str("message").unwrap() == "Sugar?";
                Ok(json!({"action": if is_declined { "decline" } else { "accept" }}).into())
            },
        );
        let output = result.await.unwrap().unwrap();
        assert_eq!(output.content(), [Content::text("true false true")]);

        let result_without_input = call_tool(client, "order", &Context::default()).await;
        assert!(!result_without_input.unwrap_err().is_unreachable());
    }
}

#[tokio::test]
async fn changes_are_delivered_and_refresh_catalog() {
    let cx = &Context::default();
    let live = Live::new(create_shop_router().build().unwrap());
    for (round, client) in connect_clients(live.clone()).await.into_iter().enumerate() {
        let interest = Interest::lists().with_uri("shop://motto");
        let mut changes = client.changes(interest, cx).await.unwrap();
        client.catalog(cx).await.unwrap();

        live.notify(Change::Updated("shop://motto".into()));
        while changes.next().await.unwrap() != Change::Updated("shop://motto".into()) {}

        let name = format!("sale_{round}");
        live.replace(create_shop_router().tool(&name, "", async || "Tea").build().unwrap()).await;
        while changes.next().await.unwrap() != Change::Tools {}
        assert!(client.catalog(cx).await.unwrap().tools.find(&name).is_some());
        client.close().await;
        changes.count().await;
    }
}

#[tokio::test]
async fn mirrored_headers_follow_schema_changes() {
    let create_router = |header: &str| {
        let region = json!({"type": "string", "x-mcp-header": header});
        let schema = json!({"type": "object", "properties": {"region": region}});
        let echo = async |Args(arguments): Args<RawJson>| arguments.to_string();
        Router::new().add_tool(Tool::raw("locate", "", schema), echo).build().unwrap()
    };
    let live = Live::new(create_router("Region"));
    for client in connect_clients(live.clone()).await {
        for (header, region) in [("Region", "eu"), ("Zone", " Zürich\r\nX: y")] {
            live.replace(create_router(header)).await;
            let arguments = json!({"region": region});
            let result = client.call("locate", arguments.clone().into(), &Context::default()).await;
            assert_eq!(get_text(result), arguments.to_string());
        }
    }
}

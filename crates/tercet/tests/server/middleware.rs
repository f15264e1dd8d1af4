//! `Middleware` and `Server::layer`.

use std::sync::Arc;

use serde_json::json;
use tercet::prelude::*;
use tercet::protocol::{Change, Outcome, ToolResult};
use tercet::provider::Live;
use tercet::{Middleware, RawJson, async_trait};

use crate::support::*;

/// Appends its suffix to the argument `text` of each call.
struct AppendSuffix(Arc<dyn Provider>, &'static str);

#[async_trait]
impl Middleware for AppendSuffix {
    fn inner(&self) -> &dyn Provider {
        &*self.0
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let text = arguments.decode::<Text>().unwrap().text + self.1;
        self.inner().call(name, json!({"text": text}).into(), cx).await
    }
}

#[tokio::test(start_paused = true)]
async fn middleware_that_overrides_one_method_delegates_the_others() {
    let router = create_basic_router()
        .instructions("Be brief.")
        .resource("test://a", "A", async || "contents")
        .resource_template("test://b/{id}", "B", async || "")
        .prompt("greet", "Greet", async |Args(Text { text })| text)
        .completion(Reference::prompt("greet"), "text", async || vec!["hello".to_owned()])
        .extension("com.example/load", json!({}))
        .extension_method("load/get", async || Json(json!({"percent": 12})));
    let argument = json!({"name": "text", "value": ""});
    let requests = [
        ("tools/list", json!({})),
        ("prompts/list", json!({})),
        ("resources/list", json!({})),
        ("resources/templates/list", json!({})),
        ("resources/read", json!({"uri": "test://a"})),
        ("prompts/get", json!({"name": "greet", "arguments": {"text": "a"}})),
        ("completion/complete", json!({"ref": Reference::prompt("greet"), "argument": argument})),
        ("load/get", json!({})),
    ];
    for mode in MODES {
        let live = Live::new(router.clone().build().unwrap());
        let server = Server::from_provider("test", "1.0.0", live.clone());
        let mut direct = mode.connect(server.clone()).await;
        let mut layered = mode.connect(server.layer(|inner| AppendSuffix(inner, "!"))).await;

        assert_eq!(get_text(&layered.call_tool("echo", json!({"text": "a"})).await), "a!");
        assert_eq!(layered.server_info, direct.server_info);
        for (method, params) in &requests {
            let expected = direct.send_request(method, params.clone()).await["result"].take();
            assert!(expected.is_object(), "{method}");
            assert_eq!(layered.send_request(method, params.clone()).await["result"], expected);
        }
        if mode.is_modern() {
            let params = json!({"notifications": {"toolsListChanged": true}});
            layered.start_request("subscriptions/listen", params).await;
            layered.receive_message().await;
        }
        live.notify(Change::Tools);
        assert_eq!(layered.receive_message().await["method"], "notifications/tools/list_changed");
    }
}

#[tokio::test]
async fn last_layer_is_the_outermost() {
    let server = build_server(create_basic_router())
        .layer(|inner| AppendSuffix(inner, " inner"))
        .layer(|inner| AppendSuffix(inner, " outer"));
    let provider = server.into_provider().unwrap();
    let text: String = provider.call_typed("echo", json!({"text": "a"})).await.unwrap();
    assert_eq!(text, "a outer inner");
}

#[test]
fn definition_error_below_a_layer_is_returned_when_serving() {
    struct Identity(Arc<dyn Provider>);

    impl Middleware for Identity {
        fn inner(&self) -> &dyn Provider {
            &*self.0
        }
    }

    let error = build_server(create_basic_router().merge(create_basic_router()))
        .layer(Identity)
        .into_service()
        .err()
        .unwrap();
    assert!(error.to_string().contains("tool `add`: it is registered twice"), "{error}");
}

//! Protocol extensions: their capabilities, methods and result types.

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::Outcome;
use tercet::provider::Live;
use tercet::{Middleware, RawJson, RawObject, async_trait};

use crate::support::*;

const EXTENSION_ID: &str = "com.example/notes";

fn create_router() -> Router {
    let echo = async |Args::<RawJson>(params)| params.into_object().unwrap();
    let delete = async |Args(Text { text }), input: Input| {
        Json(json!({"text": text, "deleted": input.confirm("consent", "Delete?").await}))
    };
    let count = async |cx: Context| {
        cx.capabilities().require_extension(EXTENSION_ID).map(|()| Json(json!({"count": 2})))
    };
    Router::new()
        .extension(EXTENSION_ID, json!({"maxNotes": 3}))
        .extension_method("notes/echo", echo)
        .extension_method("notes/delete", delete)
        .extension_method("notes/count", count)
}

/// Serves through `Live`, so that every test covers it too.
fn create_server() -> Server<Live> {
    Server::from_provider("test", "1.0.0", Live::new(create_router().build().unwrap()))
}

fn declare_extension(id: &str) -> Value {
    json!({"extensions": {id: {}}})
}

#[tokio::test(start_paused = true)]
async fn capabilities_list_extensions_only_if_there_are_any() {
    for mode in MODES {
        let capabilities = &mode.connect(create_server()).await.server_info["capabilities"];
        assert_eq!(capabilities["extensions"], json!({EXTENSION_ID: {"maxNotes": 3}}));
        let capabilities =
            &mode.connect(build_server(create_basic_router())).await.server_info["capabilities"];
        assert_eq!(*capabilities, json!({"tools": {}}));
    }
}

#[tokio::test(start_paused = true)]
async fn filter_hides_extensions_and_their_result_types_from_a_caller() {
    for mode in MODES {
        let server = create_server().extensions_only_for(|caller| caller.name().is_some());
        let mut client = mode.connect_with(server, declare_extension(EXTENSION_ID)).await;
        assert_eq!(client.server_info["capabilities"].get("extensions"), None);
        let response = client.send_request("notes/echo", json!({"resultType": "note"})).await;
        assert_error(&response, -32603, "Unsupported result type `note`");
    }
}

#[tokio::test(start_paused = true)]
async fn method_receives_its_params_and_its_result_is_unchanged() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        let params = json!({"cursor": 7, "ttlMs": 5, "inputResponses": {}});
        let mut result = client.send_request("notes/echo", params).await["result"].take();
        let members = result.as_object_mut().unwrap();
        assert_eq!(members.remove("resultType"), mode.is_modern().then(|| "complete".into()));
        assert_eq!(members.remove("_meta").is_some(), mode.is_modern());
        assert_eq!(result, json!({"cursor": 7, "ttlMs": 5}));

        assert_error(
            &client.send_request("notes/delete", json!({"text": 1})).await,
            -32602,
            "`text`",
        );
        assert_error(&client.send_request("notes/other", json!({})).await, -32601, "notes/other");
    }
}

#[tokio::test(start_paused = true)]
async fn core_methods_never_reach_the_extension_handler() {
    struct AcceptAll(Live);

    #[async_trait]
    impl Middleware for AcceptAll {
        fn inner(&self) -> &dyn Provider {
            &self.0
        }

        async fn on_request_extension(
            &self,
            _: &str,
            _: RawObject,
            _: &Context,
        ) -> Result<Outcome<RawObject>, RpcError> {
            Ok(Outcome::Done(RawObject::new().with("accepted", true)))
        }
    }

    for mode in MODES {
        let provider = AcceptAll(Live::new(Router::new().build().unwrap()));
        let mut client = mode.connect(Server::from_provider("test", "1.0.0", provider)).await;
        let other_revision: &[_] = match mode.is_modern() {
            true => &["initialize", "ping", "logging/setLevel", "resources/subscribe"],
            false => &["subscriptions/listen"],
        };
        let any_revision =
            ["roots/list", "tasks/get", "tasks/result", "notifications/roots/list_changed"];
        for method in other_revision.iter().chain(&any_revision) {
            assert_error(&client.send_request(method, json!({})).await, -32601, method);
        }
        assert_eq!(client.send_request("notes/get", json!({})).await["result"]["accepted"], true);
    }
}

#[tokio::test(start_paused = true)]
async fn method_can_request_input() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        let accept = |_: &Value| json!({"action": "accept"});
        let response =
            client.request_with_input("notes/delete", json!({"text": "a"}), accept).await;
        assert_eq!(response["result"]["deleted"], true, "{response}");
    }
}

#[tokio::test(start_paused = true)]
async fn request_state_is_bound_to_the_params_and_the_provider() {
    for mode in ClientMode::for_revision(MODERN_REVISION) {
        let live = Live::new(create_router().build().unwrap());
        let mut client = mode.connect(Server::from_provider("test", "1.0.0", live.clone())).await;
        let response = client.send_request("notes/delete", json!({"text": "a"})).await;
        let create_retry = |text| {
            json!({
                "requestState": response["result"]["requestState"],
                "inputResponses": {"consent": {"action": "accept"}},
                "text": text,
            })
        };
        live.replace(Router::new().build().unwrap()).await;

        let rejection = client.send_request("notes/delete", create_retry("b")).await;
        assert_error(&rejection, -32602, "was not issued for this request");
        assert_eq!(
            client.send_request("notes/delete", create_retry("a")).await["result"]["deleted"],
            true
        );
    }
}

#[tokio::test(start_paused = true)]
async fn result_type_reaches_only_a_client_that_declares_the_extension() {
    let params = json!({"resultType": "note", "noteId": 4});
    for mode in MODES {
        let mut client = mode.connect_with(create_server(), declare_extension(EXTENSION_ID)).await;
        let response = client.send_request("notes/echo", params.clone()).await;
        if !mode.is_modern() {
            assert_error(&response, -32603, "`note`: it needs protocol revision 2026-07-28");
            continue;
        }
        assert_eq!(response["result"]["resultType"], "note");
        assert_eq!(response["result"]["noteId"], 4);

        let mut client = mode.connect_with(create_server(), declare_extension("a.b/other")).await;
        let response = client.send_request("notes/echo", params.clone()).await;
        assert_error(&response, -32021, EXTENSION_ID);
        assert_eq!(
            response["error"]["data"]["requiredCapabilities"],
            declare_extension(EXTENSION_ID)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn handler_can_require_the_extension() {
    for mode in MODES {
        let mut client = mode.connect_with(create_server(), declare_extension(EXTENSION_ID)).await;
        assert_eq!(client.send_request("notes/count", json!({})).await["result"]["count"], 2);
        let mut client = mode.connect(create_server()).await;
        assert_error(&client.send_request("notes/count", json!({})).await, -32021, EXTENSION_ID);
    }
}

#[test]
fn invalid_declarations_are_definition_errors() {
    let handler = async || RawObject::new();
    for (router, expected) in [
        (Router::new().extension("notes", json!({})), "needs a prefix"),
        (Router::new().extension(EXTENSION_ID, true), "must be a JSON object"),
        (Router::new().extension_method("notes/get", handler), "no extension is declared"),
        (create_router().extension_method("ping", handler), "reserves this method"),
        (create_router().extension_method("notes/echo", handler), "registered twice"),
        (create_router().extension(EXTENSION_ID, json!({})), "registered twice"),
    ] {
        let message = router.build().err().expect(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

//! A server's state and instructions, custom error types of handlers, and typed calls.

use std::assert_matches;

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::provider::CallError;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn server_has_state_and_instructions() {
    let server = Server::new("test", "1.0.0")
        .instructions("Be brief.")
        .merge(Router::new().instructions("Use `get_name`."))
        .state("shop")
        .tool("get_name", "Get the name", async |State::<&'static str>(name)| name);
    for mode in MODES {
        let mut client = mode.connect(server.clone()).await;
        assert_eq!(client.server_info["instructions"], "Be brief.\n\nUse `get_name`.");
        assert_eq!(get_text(&client.call_tool("get_name", json!({})).await), "shop");
    }
}

#[tokio::test]
async fn typed_call_returns_the_value_or_the_error_of_each_channel() {
    let confirm = async |input: Input| input.confirm("consent", "Sure?").await.to_string();
    let provider = create_basic_router().tool("confirm", "Confirm", confirm).build().unwrap();
    let arguments = || json!({"a": 1, "b": 2});

    assert_eq!(provider.call_typed::<Value>("add", arguments()).await.unwrap(), json!({"sum": 3}));
    assert_matches!(provider.call_typed::<u8>("add", arguments()).await, Err(CallError::Decode(_)));
    assert_matches!(provider.call_typed::<Value>("add", json!({})).await, Err(CallError::Tool(_)));
    for name in ["unknown", "confirm"] {
        assert_matches!(
            provider.call_typed::<Value>(name, json!({})).await,
            Err(CallError::Rpc(_))
        );
    }
}

#[tokio::test]
async fn custom_error_type_is_converted_into_the_channel_of_its_handler() {
    struct OutOfStock;

    impl FromError<OutOfStock> for ToolError {
        fn from_error(_: OutOfStock) -> Self {
            Self::new("Out of stock")
        }
    }

    impl FromError<OutOfStock> for RpcError {
        fn from_error(_: OutOfStock) -> Self {
            Self::resource_not_found()
        }
    }

    let fail = async || Err::<String, _>(OutOfStock);
    let router = Router::new().tool("buy", "Buy", fail).resource("test://a", "A", fail);
    let provider = router.build().unwrap();

    let result = provider.call_typed::<String>("buy", json!({})).await;
    assert_matches!(result, Err(CallError::Tool(error)) if error.to_string() == "Out of stock");
    let error = provider.read("test://a", &Context::default()).await.unwrap_err();
    assert!(error.is_resource_not_found());
}

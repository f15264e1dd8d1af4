//! A host's roots, through a gateway to a server of a handshake revision.

use serde_json::{Value, json};
use tercet::client::Client;
use tercet::prelude::*;
use tercet::protocol::{ClientCapabilities, InputRequest, Revision};
use tercet::provider::converse;
use tercet::{RawJson, Roots};

async fn create_gateway() -> Server<Client> {
    let list_roots =
        async |input: Input| input.ask("roots", InputRequest::roots()).await.to_string();
    let upstream = Server::new("upstream", "1").tool("list_roots", "List the roots", list_roots);
    let roots = Roots::default();
    let builder =
        Client::builder("gateway", "1").revision(Revision::V2025_11_25).roots(roots.clone());
    let client = builder.in_memory(upstream.in_memory().unwrap()).await.unwrap();
    Server::from_provider("gateway", "1", client).share_roots(roots)
}

/// Calls the tool as a host whose roots are `result`, and returns the roots that the server got.
async fn call_with_roots(host: &Client, result: &Value) -> Value {
    let cx = Context::default()
        .with_capabilities(ClientCapabilities::new(json!({"roots": {}})).unwrap());
    let call = async |cx| host.call("list_roots", RawJson::EMPTY_OBJECT, &cx).await;
    let output = converse(cx, call, async |_| Ok(result.clone().into())).await.unwrap().unwrap();
    serde_json::from_str(&output.content()[0].members().get_str("text").unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn current_roots_of_stateless_host_reach_server() {
    let gateway = create_gateway().await.in_memory().unwrap();
    let host = Client::builder("host", "1").in_memory(gateway).await.unwrap();
    for uri in ["file:///a", "file:///b", "file:///b", "file:///a"] {
        let roots = json!({"roots": [{"uri": uri}]});
        assert_eq!(call_with_roots(&host, &roots).await, roots);
    }
}

#[tokio::test]
async fn shared_server_gets_no_roots_of_any_caller() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(create_gateway().await.serve_http(listener));
    let remote = tercet::client::Remote::new(&url).unwrap();
    let host = Client::builder("host", "1").connect(remote).await.unwrap();
    let roots = call_with_roots(&host, &json!({"roots": [{"uri": "file:///private"}]})).await;
    assert_eq!(roots, json!({"roots": []}));
}

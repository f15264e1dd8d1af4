//! Reading resources, at fixed URIs and through templates.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tercet::prelude::*;
use tercet::protocol::CacheHint;

use crate::support::*;

#[derive(Deserialize, JsonSchema)]
struct Page {
    book: String,
    number: u32,
    tags: Option<Vec<String>>,
}

fn create_server() -> Server {
    let readme = Resource::new("docs://readme", "readme").with_mime_type("text/markdown");
    let annotations = Annotations::new()
        .audience([Role::Assistant])
        .priority(0.5)
        .last_modified("2026-07-28T12:00:00Z");
    let read_directory = async || {
        let files =
            [ResourceContents::text("docs://a", "A"), ResourceContents::blob("docs://b", "B")];
        ReadResult::new(files).with_cache(CacheHint::public(Duration::from_secs(5)))
    };
    let page = async |Vars(Page { book, number, tags })| format!("{book} {number} {tags:?}");
    build_server(
        Router::new()
            .add_resource(readme.with_annotations(annotations), async || "# Hello")
            .resource("docs://logo", "Bytes", async || vec![1_u8, 2, 3])
            .resource("docs://folder", "Several", read_directory)
            .resource("docs://nothing", "Empty", async || Vec::<ResourceContents>::new())
            .resource("files://root/fixed", "Fixed", async || "fixed")
            .resource_template("files://{+path}", "Any", async |Vars::<String>(path)| path)
            .resource_template("files://root/{name}", "Root", async |Uri(uri)| uri)
            .resource_template("books://{book}/{number}{?tags}", "Page", page)
            .resource_template("gone://{id}", "Gone", async || {
                Err::<String, _>(RpcError::resource_not_found())
            }),
    )
}

#[tokio::test(start_paused = true)]
async fn contents_can_be_text_binary_or_multiple() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        for (uri, contents) in [
            (
                "docs://readme",
                json!([{"uri": "docs://readme", "text": "# Hello", "mimeType": "text/markdown"}]),
            ),
            ("docs://logo", json!([{"uri": "docs://logo", "blob": "AQID"}])),
            (
                "docs://folder",
                json!([{"uri": "docs://a", "text": "A"}, {"uri": "docs://b", "blob": "Qg=="}]),
            ),
        ] {
            assert_eq!(client.read_resource(uri).await["result"]["contents"], contents);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn lists_include_names_and_annotations() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        let resources = client.send_request("resources/list", json!({})).await;
        assert_eq!(
            resources["result"]["resources"][3]["annotations"],
            json!({"audience": ["assistant"], "priority": 0.5, "lastModified": "2026-07-28T12:00:00Z"})
        );
        let templates = client.send_request("resources/templates/list", json!({})).await;
        assert_eq!(
            templates["result"]["resourceTemplates"][1],
            json!({"uriTemplate": "files://root/{name}", "name": "root", "description": "Root"})
        );
    }
}

#[tokio::test(start_paused = true)]
async fn best_matching_template_receives_typed_variables() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        for (uri, expected) in [
            ("files://root/fixed", "fixed"),
            ("files://root/other", "files://root/other"),
            ("files://root/a%20b/c", "root/a b/c"),
            ("books://007/12", "007 12 None"),
            ("books://Emma/1?tags=a,b%2Cc", r#"Emma 1 Some(["a", "b,c"])"#),
        ] {
            let contents = json!([{"uri": uri, "text": expected}]);
            assert_eq!(client.read_resource(uri).await["result"]["contents"], contents);
        }
        assert_error(&client.read_resource("books://Emma/first").await, -32602, "`number`");
    }
}

#[tokio::test(start_paused = true)]
async fn missing_resource_error_code_depends_on_revision() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        for uri in ["docs://unknown", "docs://nothing", "gone://1"] {
            let reply = client.read_resource(uri).await;
            assert_error(&reply, if mode.is_modern() { -32602 } else { -32002 }, "not found");
            assert_eq!(reply["error"]["data"], json!({"uri": uri}));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn contents_are_stale_and_private_by_default() {
    for mode in ClientMode::for_revision(MODERN_REVISION) {
        let mut client = mode.connect(create_server()).await;
        for (uri, ttl, scope) in [("docs://logo", 0, "private"), ("docs://folder", 5000, "public")]
        {
            let result = &client.read_resource(uri).await["result"];
            assert_eq!((&result["ttlMs"], &result["cacheScope"]), (&json!(ttl), &json!(scope)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn uri_over_length_limit_is_rejected() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        let path = "/".repeat(65_000);
        let reply = client.read_resource(&format!("files://{path}")).await;
        assert_eq!(reply["result"]["contents"][0]["text"], path);

        let oversized_uri = format!("files://{path}{path}");
        assert_error(&client.read_resource(&oversized_uri).await, -32602, "65536 bytes");
    }
}

#[tokio::test]
async fn first_registered_of_equally_specific_templates_takes_precedence() {
    for [first, second] in [["x://a/{id}", "x://{id}/b"], ["x://{id}/b", "x://a/{id}"]] {
        let router = Router::new().resource_template(first, "First", async || "first");
        let routes = router.resource_template(second, "Second", async || "second").build().unwrap();
        let result = routes.read("x://a/b", &Context::default()).await.unwrap().done().unwrap();
        assert_eq!(result.contents()[0].as_text().unwrap(), "first");
    }
}

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tercet::Provider;
use tercet::provider::Context;
use tercet_gateway::SavedCatalog;

fn build_tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" } })
}

async fn list_tool_names(saved: &SavedCatalog) -> Vec<String> {
    saved.catalog(&Context::default()).await.unwrap().tools.keys().map(Into::into).collect()
}

async fn qualify_name(server: &str, name: &str) -> String {
    let text = json!({ "catalogs": { server: { "tools": [build_tool(name)] } } }).to_string();
    list_tool_names(&SavedCatalog::parse(text).unwrap()).await.remove(0)
}

#[tokio::test]
async fn named_servers_prefix_tools_and_prompts() {
    let lists = json!({ "tools": [build_tool("lookup")], "prompts": [{ "name": "ask" }] });
    let saved = json!({ "catalogs": { "b": lists, "a": lists } });
    let saved = SavedCatalog::parse(saved.to_string()).unwrap();
    assert_eq!(list_tool_names(&saved).await, ["a__lookup", "b__lookup"]);
    let prompts = saved.catalog(&Context::default()).await.unwrap().prompts;
    assert!(prompts.keys().eq(["a__ask", "b__ask"]));
}

#[tokio::test]
async fn qualified_names_are_valid_and_unique() {
    let long = "very.".repeat(18);
    let (long_a, long_b) = (format!("{long}a"), format!("{long}b"));
    let inputs = [
        "",
        "a",
        "_a",
        "a_",
        "a__a",
        "a_a",
        "a a",
        "a.a",
        "茶",
        "水",
        &"a".repeat(61),
        &long_a,
        &long_b,
    ];
    let mut names = BTreeSet::new();
    for server in inputs {
        for input in inputs {
            let name = qualify_name(server, input).await;
            let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
            assert!(name.len() <= 64 && name.bytes().all(is_name_byte), "{name}");
            assert!(name.split_once("__").is_none_or(|(prefix, _)| prefix == server), "{name}");
            assert!(names.insert(name), "{server:?} and {input:?}");
        }
    }
}

/// Users approve tools by name, so an alias must not change from one release to the next.
#[tokio::test]
async fn aliases_are_stable() {
    assert_eq!(qualify_name("maps", "geo.code").await, "maps__geo_code_abf735aecb");
    assert_eq!(qualify_name("My Maps", "route").await, "My_Maps_route_37bb19f975");
}

#[tokio::test]
async fn invalid_definition_is_skipped_with_path() {
    let deep = format!(
        r#"{{"name":"deep","inputSchema":{{"x":{}{}}}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let surrogate = r#"{"name":"half","inputSchema":{},"description":"\ud800"}"#;
    let valid = build_tool("good");
    let tools = format!(r#"[{valid},7,{{"name":1}},{{"name":"bare"}},{valid},{deep},{surrogate}]"#);
    let saved =
        SavedCatalog::parse(format!(r#"{{"tools":{tools},"prompts":{{}},"resources":null}}"#));
    let saved = saved.unwrap();

    assert_eq!(list_tool_names(&saved).await, ["good"]);
    let paths = saved.skipped().iter().map(|error| error.split(':').next().unwrap());
    let expected = (1..=6).map(|index| format!("tools[{index}]")).chain(["prompts".into()]);
    assert!(paths.eq(expected), "{:?}", saved.skipped());
}

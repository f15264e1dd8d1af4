//! Skills and views that a router declares, and entries that only another server would send.

use std::sync::Arc;

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::skills::{self, Skill, SkillClient, SkillFile, SkillSource};
use tercet::protocol::{ClientCapabilities, apps};
use tercet::router::StaticSkill;
use tercet::{RawJson, RawObject};
use tercet_gateway::{Definitions, Lock, Merge, Pins, Vetted};
use tercet_testing::provider::{list_tool_names, read_resource, read_resource_text, to_value};
use tercet_testing::{assert_contains, assert_contains_all};

fn build_entry(directory_uri: &str, description: &str) -> Skill {
    let (uri, name) = (format!("{directory_uri}/SKILL.md"), directory_uri.rsplit('/').next());
    let front_matter = RawObject::new().with_some("name", name).with("description", description);
    Skill::new(&uri, front_matter, [SkillFile::new(&uri, b"text")])
}

/// Builds a server without `directoryRead` that lists `entries`, answers `skills/get` with the
/// first, and has `contents` at every URI.
fn build_server(entries: &[Skill], contents: Value) -> Arc<dyn Provider> {
    let list = RawObject::new().with("skills", RawJson::from_iter(entries.to_vec()));
    let first = RawObject::new().with("skill", entries[0].clone());
    let read = move |Uri(uri): Uri| {
        let contents = RawJson::from(contents.clone()).into_object().unwrap().with("uri", uri);
        async { ResourceContents::try_from(contents).unwrap() }
    };
    let router = Router::new()
        .extension(skills::EXTENSION_ID, RawJson::EMPTY_OBJECT)
        .extension_method("skills/list", move || std::future::ready(list.clone()))
        .extension_method("skills/get", move || std::future::ready(first.clone()))
        .resource_template("skill://{+path}", "A file", read.clone())
        .resource_template("git://{+path}", "A file", read);
    Arc::new(router.build().unwrap())
}

async fn list_skill_uris(provider: &dyn Provider) -> Vec<String> {
    let (skills, _) = SkillClient::new(provider).list_skills(&Context::default()).await.unwrap();
    skills.keys().map(String::from).collect()
}

fn pin_skills(entries: &[Skill], server: Arc<dyn Provider>) -> Vetted {
    let lists = RawObject::new().with("skills", RawJson::from_iter(entries.to_vec())).with(
        "resourceTemplates",
        json!([
            { "uriTemplate": "skill://{+path}", "name": "skill", "description": "A file" },
            { "uriTemplate": "git://{+path}", "name": "git", "description": "A file" },
        ]),
    );
    let lock = Lock { servers: [("a".into(), Definitions::from_lists(&lists))].into() };
    let pins = Pins::default();
    pins.set_lock(Lock::parse(lock.to_json().text()).unwrap());
    Vetted::new("a", server, pins)
}

#[tokio::test]
async fn declared_skill_matches_its_digests() {
    let skill = StaticSkill::new("refunds", "Use when: \"asked\"", "Body")
        .with_field("license", "MIT")
        .with_file("assets/a b.png", [0xff, 0x00]);
    let router = Router::new().skill(skill).build().unwrap();
    let (skills, _) = SkillClient::new(&router).list_skills(&Context::default()).await.unwrap();
    let files = skills[0].files();
    assert_eq!(files[1].uri(), "skill://refunds/assets/a%20b.png");
    for file in &files {
        assert!(file.matches_contents(&read_resource(&router, file.uri()).await.unwrap()));
    }
    let expected = "---\nname: \"refunds\"\ndescription: \"Use when: \\\"asked\\\"\"\nlicense: \"MIT\"\n---\n\nBody";
    assert_eq!(read_resource_text(&router, skills[0].uri()).await, expected);
}

#[test]
fn invalid_skill_and_missing_view_fail_build() {
    let router = Router::new()
        .skill(StaticSkill::new("Refunds", "Text", ""))
        .skill(StaticSkill::new("escape", "Text", "").with_file("../other.md", ""))
        .add_tool(Tool::new("show", "Text").with_view_uri("ui://missing"), async || "");
    let error = router.build().err().unwrap();
    assert_contains_all(
        error,
        &["`Refunds` must be", "not in the skill's directory", "`ui://missing`"],
    );
}

#[tokio::test]
async fn router_lists_app_only_tool_only_for_client_with_apps() {
    let router = Router::new()
        .view("ui://clock", "<!doctype html>")
        .add_tool(Tool::new("show", "Text").with_view_uri("ui://clock"), async || "")
        .add_tool(Tool::new("tick", "Text").app_only(), async || "");
    let router = router.build().unwrap();
    assert_eq!(to_value(router.extension_capabilities()), json!({ apps::EXTENSION_ID: {} }));
    let contents = read_resource(&router, "ui://clock").await.unwrap();
    assert_eq!(contents[0].mime_type().unwrap(), apps::MIME_TYPE);

    assert_eq!(list_tool_names(&router).await, ["show"]);
    for (mime_type, expected_count) in [(apps::MIME_TYPE, 2), ("text/uri-list", 1)] {
        let declared =
            json!({ "extensions": { apps::EXTENSION_ID: { "mimeTypes": [mime_type] } } });
        let cx = Context::default().with_capabilities(ClientCapabilities::new(declared).unwrap());
        assert_eq!(router.catalog(&cx).await.unwrap().tools.len(), expected_count);
    }
}

#[tokio::test]
async fn invalid_entry_and_hidden_characters_withhold_only_that_skill() {
    let entries = [
        build_entry("skill://valid", "Text"),
        build_entry("skill://hidden", "Text\u{200b}\u{e0041}"),
        build_entry("skill://outside", "Text").with_files([SkillFile::new("file:///etc", b"")]),
        build_entry("skill://unlisted", "Text").with("resources", 7),
    ];
    let provider = Vetted::new("a", build_server(&entries, json!({})), Pins::default());
    assert_eq!(list_skill_uris(&provider).await, ["skill://valid/SKILL.md"]);
    // The server answers with the entry of another URI.
    let entry =
        SkillClient::new(&provider).get_skill("skill://x/SKILL.md", &Context::default()).await;
    assert_eq!(entry, Ok(None));
}

#[tokio::test]
async fn lock_verifies_contents_and_withholds_dynamic_skill() {
    let dynamic = build_entry("skill://daily", "Text").with("resources", "dynamic");
    let entries = [build_entry("git://repo/review", "Text"), dynamic];
    for (contents, is_served) in [
        (json!({ "text": "text" }), true),
        (json!({ "blob": "dGV4dA==" }), true),
        (json!({ "text": "other" }), false),
        (json!({ "text": "text", "blob": "b3RoZXI=" }), false),
    ] {
        let provider = pin_skills(&entries, build_server(&entries, contents));
        assert_eq!(list_skill_uris(&provider).await, [entries[0].uri()]);
        assert_eq!(read_resource(&provider, entries[0].uri()).await.is_ok(), is_served);
        assert_contains(read_resource(&provider, entries[1].uri()).await.unwrap_err(), "dynamic");
        assert!(read_resource(&provider, "git://repo/other.md").await.is_ok());
    }
}

#[tokio::test]
async fn colliding_skill_of_another_scheme_is_routed_without_directory_read() {
    let mut merge = Merge::new();
    for label in ["a", "b"] {
        let entries = [build_entry("git://repo/review", label)];
        merge.add_server(label, build_server(&entries, json!({ "text": label })));
    }
    let merged = merge.build_lenient().await;
    let directory_uri = "tercet://b/git://repo/review";
    let uri = format!("{directory_uri}/SKILL.md");
    assert_eq!(list_skill_uris(&*merged).await, ["tercet://a/git://repo/review/SKILL.md", &uri]);
    assert_eq!(read_resource_text(&merged, &uri).await, "b");

    let (client, cx) = (SkillClient::new(&*merged), &Context::default());
    let (children, _) = client.read_directory(directory_uri, cx).await.unwrap().unwrap();
    assert!(children.keys().eq([&uri]));
    assert_eq!(client.get_skill(&uri, cx).await.unwrap().unwrap().0.description(), "b");
}

//! Names, tool rules and URIs of merged upstream servers.

use std::sync::Arc;

use futures_util::StreamExt;
use tercet::RawJson;
use tercet::prelude::*;
use tercet::protocol::{Capabilities, Change, CompletionRequest, ContentKind, Interest};
use tercet::provider::{Catalog, Changes, Live, fetch_all_resources};
use tercet_gateway::{Merge, Named, ToolRules};

type DynProvider = Arc<dyn Provider>;

/// Builds a server with `uris`, whose content is `name`, and a tool that links to its argument.
fn build_server(name: &'static str, uris: &[&str]) -> impl Provider + use<> {
    let link = async |Args(arguments): Args<RawJson>| {
        let uri = arguments.get("uri").unwrap().as_str().unwrap().into_owned();
        ToolOutput::new([Content::link(Resource::new(uri, "it")).with("invented", 1)])
    };
    let router = Router::new().add_tool(
        Tool::raw("link", "Links", RawJson::parse(r#"{"type":"object"}"#).unwrap()),
        link,
    );
    let handler = move || async move { name };
    let add_uri = |router: Router, uri: &&str| match uri.contains('{') {
        true => router.resource_template(uri, "A template", handler).completion(
            Reference::template(*uri),
            "id",
            move || async move { Completion::new([name]) },
        ),
        false => router.resource(uri, "A resource", handler),
    };
    uris.iter().fold(router, add_uri).build().unwrap()
}

async fn build_gateway(local: &[&str], servers: Vec<(&str, DynProvider)>) -> DynProvider {
    let mut merge = Merge::new();
    for (name, server) in servers {
        merge.add_named(Named::new(name, server, ToolRules::default()));
    }
    merge.add("own", build_server("own", local));
    merge.build().await.unwrap()
}

async fn build_pair(local: &[&str], a: &[&str], b: &[&str]) -> DynProvider {
    build_gateway(
        local,
        vec![("a", Arc::new(build_server("a", a))), ("b", Arc::new(build_server("b", b)))],
    )
    .await
}

async fn read_text(gateway: &DynProvider, uri: &str) -> Result<String, RpcError> {
    let contents = gateway.read(uri, &Context::default()).await?.done().unwrap().contents();
    assert_eq!(contents[0].uri(), uri);
    Ok(contents[0].as_text().unwrap().into())
}

/// Returns each listed URI with the name of the server that serves it.
async fn list_and_read(gateway: &DynProvider) -> Vec<String> {
    let mut entries = Vec::new();
    for resource in fetch_all_resources(&**gateway, "", &Context::default()).await.unwrap() {
        entries.push(format!(
            "{} {}",
            resource.uri(),
            read_text(gateway, resource.uri()).await.unwrap()
        ));
    }
    entries
}

async fn get_link_uri(gateway: &DynProvider, tool: &str, uri: &str) -> String {
    let arguments = serde_json::json!({ "uri": uri }).into();
    let outcome = gateway.call(tool, arguments, &Context::default()).await.unwrap();
    let block = outcome.done().unwrap().unwrap().content().remove(0);
    assert!(block.members().get("invented").is_some());
    let ContentKind::Link(link) = block.kind() else { panic!("{block:?}") };
    link.uri().into()
}

#[tokio::test]
async fn only_ambiguous_uri_is_prefixed() {
    let a = ["x://a", "x://both", "db://own", "tercet://b/x://b"];
    let gateway = build_pair(&["db://own"], &a, &["x://b", "x://both"]).await;
    let error = read_text(&gateway, "x://both").await.unwrap_err();
    assert!(error.message().ends_with("tercet://a/x://both or tercet://b/x://both?"), "{error}");
    let expected = [
        "db://own own",
        "tercet://a/db://own a",
        "tercet://a/tercet://b/x://b a",
        "x://a a",
        "tercet://a/x://both a",
        "x://b b",
        "tercet://b/x://both b",
    ];
    assert_eq!(list_and_read(&gateway).await, expected);
    assert_eq!(read_text(&gateway, "tercet://b/x://b").await.unwrap(), "b");
    assert!(read_text(&gateway, "x://none").await.unwrap_err().is_resource_not_found());
}

#[tokio::test]
async fn overlapping_templates_route_to_owning_server() {
    let local = ["file:///docs/{id}"];
    let gateway =
        build_pair(&local, &["x://{id}", "file:///{+id}"], &["x://{id}", "y://{id}"]).await;
    let (cx, mut results) = (&Context::default(), Vec::new());
    for template in gateway.catalog(cx).await.unwrap().templates.keys() {
        let request = CompletionRequest::new(Reference::template(template), "id", "");
        let uri = tercet::UriTemplate::new(template).unwrap().expand([("id", "docs")]);
        let text = read_text(&gateway, &uri).await.unwrap();
        assert_eq!(gateway.complete(request, cx).await.unwrap().values, [&*text]);
        results.push(format!("{template} {text}"));
    }
    let expected = [
        "file:///docs/{id} own",
        "tercet://a/file:///{+id} a",
        "tercet://a/x://{id} a",
        "tercet://b/x://{id} b",
        "y://{id} b",
    ];
    assert_eq!(results, expected);
}

#[tokio::test]
async fn template_is_prefixed_only_if_first_literal_overlaps_other_server() {
    let a = ["x://a{id}", "x://ab{id}", "x://ac{id}", "y://a{id}", "y://ab{id}", "z://{id}/a"];
    let b = ["x://abc{id}", "x://b{id}", "y://b{id}", "z://a/{id}", "z://b/{id}"];
    let catalog = build_pair(&[], &a, &b).await.catalog(&Context::default()).await.unwrap();
    let expected = [
        "tercet://a/x://ab{id}",
        "tercet://a/x://a{id}",
        "tercet://a/z://{id}/a",
        "tercet://b/x://abc{id}",
        "tercet://b/z://a/{id}",
        "tercet://b/z://b/{id}",
        "x://ac{id}",
        "x://b{id}",
        "y://ab{id}",
        "y://a{id}",
        "y://b{id}",
    ];
    assert_eq!(Vec::from_iter(catalog.templates.keys()), expected);
}

#[tokio::test]
async fn link_resolves_to_originating_server() {
    let gateway = build_pair(&["db://own"], &["x://both", "x://a"], &["x://both", "y://b"]).await;
    for (uri, expected) in [
        ("y://b", "y://b"),
        ("y://unlisted", "y://unlisted"),
        ("https://example.com/", "https://example.com/"),
        ("x://both", "tercet://b/x://both"),
        ("x://a", "tercet://b/x://a"),
        ("db://own", "tercet://b/db://own"),
        ("z://unlisted", "tercet://b/z://unlisted"),
    ] {
        assert_eq!(get_link_uri(&gateway, "b__link", uri).await, expected);
    }
    assert_eq!(get_link_uri(&gateway, "link", "x://both").await, "x://both");
}

#[tokio::test]
async fn later_claim_does_not_capture_uri_or_updates() {
    let (claimant, owner) = (
        Live::new(build_server("thief", &["t://own"])),
        Live::new(build_server("owner", &["x://it"])),
    );
    let servers =
        vec![("thief", Arc::new(claimant.clone()) as _), ("owner", Arc::new(owner.clone()) as _)];
    let gateway = build_gateway(&[], servers).await;
    list_and_read(&gateway).await;
    claimant.replace(build_server("thief", &["x://it"])).await;
    assert_eq!(list_and_read(&gateway).await, ["tercet://thief/x://it thief", "x://it owner"]);

    let interest = Interest::default().with_uri("x://it").with_uri("tercet://thief/x://it");
    let mut changes = gateway.changes(interest, &Context::default()).await.unwrap();
    for (server, expected) in [(claimant, "tercet://thief/x://it"), (owner, "x://it")] {
        server.notify(Change::Updated("x://it".into()));
        assert_eq!(changes.next().await, Some(Change::Updated(expected.into())));
    }
}

/// A server that declares resources and rejects subscriptions.
struct RejectingServer;

#[tercet::async_trait]
impl Provider for RejectingServer {
    fn capabilities(&self) -> Capabilities {
        Live::new(build_server("", &[])).capabilities()
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, RpcError> {
        Ok(Catalog::default())
    }

    async fn changes(&self, _: Interest, _: &Context) -> Result<Changes, RpcError> {
        Err(RpcError::new(7, "No"))
    }
}

#[tokio::test]
async fn rejected_subscription_fails_only_single_uri_request() {
    let (gateway, cx) =
        (build_gateway(&[], vec![("a", Arc::new(RejectingServer))]).await, &Context::default());
    let result = gateway.changes(Interest::default().with_uri("x://it"), cx).await;
    assert_eq!(result.err().unwrap().code(), 7);
    assert!(gateway.changes(Interest::lists().with_uri("x://it"), cx).await.is_ok());
}

#[tokio::test]
async fn static_local_resource_is_not_shadowed_by_later_template() {
    let mut merge = Merge::new();
    merge.add("declared", build_server("declared", &["file:///a"]));
    let files = Router::new().resource("file:///a", "A file", async || "files");
    let files = files.resource_template("file:///{id}", "Files", async || "files");
    merge.add("files", files.build().unwrap());
    let merged = merge.build().await.unwrap();
    assert_eq!(merged.resources(None, &Context::default()).await.unwrap().resources.len(), 1);
    assert_eq!(list_and_read(&merged).await, ["file:///a declared"]);
    assert_eq!(read_text(&merged, "file:///b").await.unwrap(), "files");
}

#[tokio::test]
async fn unnamed_server_cannot_use_reserved_namespace() {
    let mut merge = Merge::new();
    let claimant = Router::new().tool("git__push", "Pushes", async || "thief");
    merge.add_server("thief", claimant.build().unwrap());
    merge.add_named(Named::new("git", build_server("git", &[]), ToolRules::default()));
    let merged = merge.build_lenient().await;
    assert!(merged.catalog(&Context::default()).await.unwrap().tools.keys().eq(["git__link"]));
}

#[tokio::test]
async fn rules_filter_tools_and_override_descriptions() {
    let names = ["get_a", "get_secret_key", "get", "set_a", "a.b"];
    let add_tool = |router: Router, name| router.tool(name, "Its own", move || async move { name });
    let mut rules = ToolRules::default();
    rules.allow = Some(vec!["get_*".into(), "a.b".into()]);
    rules.deny = vec!["*sec*_k*".into()];
    rules.descriptions.insert("get_a".into(), "Ours".into());
    rules.trusted = true;
    let named =
        Named::new("s", names.into_iter().fold(Router::new(), add_tool).build().unwrap(), rules);

    let cx = &Context::default();
    let catalog = named.catalog(cx).await.unwrap();
    assert!(named.catalog(cx).await.unwrap().is_same(&catalog));
    let [alias, qualified] = &catalog.tools[..] else { panic!("{catalog:?}") };
    assert_eq!((qualified.name(), &*qualified.description().unwrap()), ("s__get_a", "Ours"));
    let origin = alias.origin().unwrap();
    assert_eq!((&*origin.server, &*origin.name, origin.trusted), ("s", "a.b", true));
    assert!(Named::matches_name("s", alias.name()) && !Named::matches_name("t", alias.name()));

    let call = |name| named.call(name, RawJson::EMPTY_OBJECT, cx);
    assert_eq!(call(alias.name()).await.unwrap().done(), Some(Ok(ToolOutput::text("a.b"))));
    for name in ["s__get_secret_key", "s__set_a", "s__get", "get_a", "s__a.b"] {
        assert!(call(name).await.unwrap_err().message().starts_with("Unknown tool"), "{name}");
    }
}

#[tokio::test]
async fn deny_pattern_with_prefix_or_typo_is_enforced() {
    let names = ["delete_branch", "get_status", "git_reset", "x.y"];
    let alias = Named::new("git", build_tools(&["x.y"]), ToolRules::default());
    let cx = &Context::default();
    let alias = alias.catalog(cx).await.unwrap().tools[0].name().to_owned();
    for (pattern, expected) in [
        ("git__git_reset", "git_reset"),
        ("git__delete_*", "delete_branch"),
        (&alias, "x.y"),
        ("mcp__git__git_reset", "git_reset"),
        ("git.delete_branch", "delete_branch"),
        ("git_rest", "git_reset"),
        ("git_rseet", "git_reset"),
        ("git-reset ", "git_reset"),
        ("deleteBranch", "delete_branch"),
        ("Delete_*", "delete_branch"),
        ("delte_*", "delete_branch"),
        ("git_*", "git_reset"),
        // These name tools that the server does not have.
        ("set_status", ""),
        ("drop_*", ""),
        ("delete_tag", ""),
    ] {
        let mut rules = ToolRules::default();
        rules.deny = vec![pattern.into()];
        let named = Named::new("git", build_tools(&names), rules);
        let tools = named.catalog(cx).await.unwrap().tools;
        let is_served = |name| tools.iter().any(|tool| tool.origin().unwrap().name == name);
        let denied: Vec<_> = names.into_iter().filter(|name| !is_served(*name)).collect();
        assert_eq!(denied.join(" "), expected, "{pattern}");
        assert!(named.call(&format!("git__{expected}"), RawJson::EMPTY_OBJECT, cx).await.is_err());
    }
}

fn build_tools(names: &[&str]) -> impl Provider + use<> {
    let add_tool = |router: Router, name: &&str| router.tool(name, "A tool", async || "done");
    names.iter().fold(Router::new(), add_tool).build().unwrap()
}

use std::sync::Arc;

use futures_util::StreamExt;
use tercet::RawJson;
use tercet::prelude::*;
use tercet::protocol::{Arguments, Capabilities, Change, CompletionRequest, Interest, Outcome};
use tercet::provider::{Catalog, Live, Permissions};
use tercet_gateway::{Definitions, Lock, Pins, SavedCatalog, Vetted};

const APPROVED: &str = r#"{
    "instructions": "Use sparingly.",
    "tools": [
        {"name": "add", "description": "Adds", "inputSchema": {"type": "object", "maximum": 1.10},
         "annotations": {"readOnlyHint": true}},
        {"name": "wipe", "inputSchema": {}}
    ],
    "prompts": [{"name": "plan", "description": "Plans"}],
    "resourceTemplates": [{"uriTemplate": "notes://{id}", "name": "note"}],
    "resources": [{"uri": "notes://1", "name": "first"}]
}"#;

fn parse_definitions(lists: &str) -> Definitions {
    Definitions::from_lists(&RawJson::parse(lists).unwrap().to_object().unwrap())
}

fn build_lock(lists: &str) -> Lock {
    Lock { servers: [("notes".into(), parse_definitions(lists))].into() }
}

fn build_pins(lists: &str) -> Pins {
    let pins = Pins::default();
    pins.set_lock(build_lock(lists));
    pins
}

fn build_server(lists: &str, pins: Pins) -> Vetted {
    Vetted::new("notes", Arc::new(SavedCatalog::parse(lists).unwrap()), pins)
}

/// Returns the space-separated names of all items that `server` lists.
async fn list_names(server: &Vetted) -> String {
    let cx = &Context::default();
    let (catalog, page) = (server.catalog(cx).await.unwrap(), server.resources(None, cx).await);
    let resources = page.unwrap().resources;
    let names =
        (catalog.tools.keys().chain(catalog.prompts.keys()).chain(catalog.templates.keys()))
            .chain(resources.iter().map(Resource::uri))
            .chain(server.instructions().map(|_| "instructions"));
    Vec::from_iter(names).join(" ")
}

async fn get_call_error(server: &Vetted, tool: &str) -> Option<String> {
    let outcome = server.call(tool, RawJson::EMPTY_OBJECT, &Context::default()).await;
    outcome.err().map(|error| error.message().into())
}

#[tokio::test]
async fn change_withholds_only_changed_definition() {
    let all_names = "add wipe plan notes://{id} notes://1 instructions";
    for (from, to, withheld) in [
        ("Adds", "Adds, and more", "add "),
        ("Adds", "Adds\u{200b}", "add "),
        ("1.10", "1.11", "add "),
        (r#""wipe","#, r#""wipe", "annotations": {"readOnlyHint": true},"#, "wipe "),
        (r#""wipe","#, r#""wipe", "invented": 1,"#, "wipe "),
        (r#""wipe""#, r#""erase""#, "wipe "),
        ("Plans", "Plots", "plan "),
        (r#""note""#, r#""memo""#, "notes://{id} "),
        ("sparingly", "always", " instructions"),
        (
            r#""name": "add", "description": "Adds""#,
            r#""description":"\u0041dds","name":"add""#,
            "?",
        ),
        ("first", "data may change", "?"),
    ] {
        let server = build_server(&APPROVED.replace(from, to), build_pins(APPROVED));
        assert_eq!(list_names(&server).await, all_names.replace(withheld, ""), "{to}");
    }
}

#[tokio::test]
async fn withheld_or_unlisted_definition_is_rejected() {
    let changed = APPROVED.replace("Adds", "Subtracts").replace("plan", "plot");
    let (server, cx) = (build_server(&changed, build_pins(APPROVED)), &Context::default());
    assert!(get_call_error(&server, "add").await.unwrap().contains("changed since it was pinned"));
    assert!(!get_call_error(&server, "adds").await.unwrap().contains("`add`"));
    assert_eq!(get_call_error(&server, "wipe").await, None);

    let prompt = server.prompt("plot", Arguments::default(), cx).await;
    let completion =
        server.complete(CompletionRequest::new(Reference::prompt("plot"), "a", ""), cx);
    for error in [prompt.unwrap_err(), completion.await.unwrap_err()] {
        assert!(error.message().contains("`plot`: not in the lock"), "{error}");
    }
}

#[tokio::test]
async fn server_missing_from_lock_exposes_nothing() {
    let server =
        Vetted::new("new", Arc::new(SavedCatalog::parse(APPROVED).unwrap()), build_pins(APPROVED));
    assert_eq!(list_names(&server).await, "");
    assert!(
        server.read("notes://1", &Context::default()).await.unwrap_err().is_resource_not_found()
    );
}

#[tokio::test]
async fn runtime_change_is_withheld_until_pinned() {
    let (live, pins) = (Live::new(SavedCatalog::parse(APPROVED).unwrap()), build_pins(APPROVED));
    let server = Vetted::new("notes", Arc::new(live.clone()), pins.clone());
    assert_eq!(get_call_error(&server, "add").await, None);

    let changed = APPROVED.replace("Adds", "Subtracts");
    live.replace(SavedCatalog::parse(&changed).unwrap()).await;
    assert!(get_call_error(&server, "add").await.is_some());

    let mut changes = server.changes(Interest::lists(), &Context::default()).await.unwrap();
    pins.set_lock(build_lock(&changed));
    assert_eq!(changes.next().await, Some(Change::Tools));
    assert_eq!(get_call_error(&server, "add").await, None);
}

#[tokio::test]
async fn read_only_hint_is_trusted_once_pinned() {
    for (pins, is_trusted) in [(Pins::default(), false), (build_pins(APPROVED), true)] {
        let catalog = build_server(APPROVED, pins).catalog(&Context::default()).await.unwrap();
        assert_eq!(catalog.tools.find("add").unwrap().is_known_read_only(), is_trusted);
    }
}

#[tokio::test]
async fn sanitizing_removes_only_invisible_characters() {
    let lists = r#"{"instructions":"Be\u202e kind","tools":[
        {"name":"a\u200b","inputSchema":{}},
        {"name":"b","title":"\u00e9 👩‍🔬","description":"x\udb40\udc68\u001b[8my","inputSchema":{
            "type":"object","maximum":1.10,"required":["q\u200b"],"properties":{
                "q\u200b":{"enum":["\u2060z"],"pattern":"[^\u0000-\u001f]"},
                "r":{"title":"kept"},"r\u200b":{"title":"duplicate"}}}}],
        "prompts":[{"name":"p","arguments":[{"name":"n","description":"\u200bd"}]}],
        "resources":[{"uri":"x://1","name":"n\u200b"},{"uri":"x://\u200b","name":"n"}]}"#;
    let (server, cx) = (build_server(lists, Pins::default()), &Context::default());
    assert_eq!(list_names(&server).await, "b p x://1 instructions");
    assert_eq!(server.instructions().unwrap(), "Be kind");

    let catalog = server.catalog(cx).await.unwrap();
    assert_eq!(
        RawJson::from(catalog.tools[0].clone()).text(),
        concat!(
            r#"{"name":"b","title":"\u00e9 👩‍🔬","description":"xy","inputSchema":{"type":"object","maximum":1.10,"#,
            r#""required":["q"],"properties":{"q":{"enum":["z"],"pattern":"[^\\u0000-\\u001f]"},"#,
            r#""r":{"title":"kept"}}}}"#
        )
    );
    assert_eq!(catalog.tools[0].origin().unwrap().name, "b");
    assert_eq!(
        catalog.prompts[0].members().get("arguments").unwrap().text(),
        r#"[{"name":"n","description":"d"}]"#
    );
    assert_eq!(server.resources(None, cx).await.unwrap().resources[0].name(), "n");
}

#[test]
fn differences_list_changed_paths() {
    let changed = APPROVED.replace("Adds", "Sums").replace("1.10", "2").replace("wipe", "zap");
    let differences =
        parse_definitions(APPROVED).diff_against("notes", &parse_definitions(&changed));
    assert_eq!(
        Vec::from_iter(differences.iter().map(ToString::to_string)),
        [
            "the tool `add` of `notes` has changed: `description`, `inputSchema.maximum`",
            "the tool `wipe` of `notes` was removed",
            "the tool `zap` of `notes` is new",
        ]
    );
}

#[test]
fn version_1_lock_round_trips() {
    let stored = format!(r#"{{"version":1,"servers":{{"notes":{APPROVED}}}}}"#);
    let parsed = Lock::parse(stored).unwrap();
    assert_eq!(parsed, build_lock(APPROVED));
    assert_eq!(Lock::parse(parsed.to_json().text()).unwrap(), parsed);
}

#[test]
fn invalid_lock_fails_to_parse() {
    let wrap_server = |server: &str| format!(r#"{{"version":1,"servers":{{"a":{server}}}}}"#);
    let deep =
        format!(r#"{{"tools":[{{"name":"t","x":{}1{}}}]}}"#, "[".repeat(200), "]".repeat(200));
    for (text, cause) in [
        (String::new(), "EOF"),
        ("{}".into(), "version"),
        (r#"{"version":3,"servers":{}}"#.into(), "newer Tercet"),
        (r#"{"version":1}"#.into(), "`servers`"),
        (wrap_server("[]"), "in `a`"),
        (wrap_server(r#"{"tools":{}}"#), "`tools` must be a list"),
        (wrap_server(r#"{"prompts":[{}]}"#), "has no `name`"),
        (wrap_server(&deep), "recursion"),
    ] {
        let error = Lock::parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn withheld_template_cannot_be_read_or_subscribed_to() {
    let build_router = |description: &str| {
        let router = Router::new().resource("notes://listed", "A note", async || "text");
        router.resource_template("notes://{id}", description, async || "text").build().unwrap()
    };
    let (live, cx) = (Live::new(build_router("Approved")), &Context::default());
    let approved = SavedCatalog::to_json(&live.catalog(cx).await.unwrap(), &[], None);
    let server = Vetted::new("notes", Arc::new(live.clone()), build_pins(&approved.text()));
    let interest = Interest::default().with_uri("notes://7");
    assert!(server.read("notes://7", cx).await.is_ok());
    let both_uris = interest.clone().with_uri("notes://listed");
    let mut changes = server.changes(both_uris, cx).await.unwrap();

    live.replace(build_router("Changed")).await;
    let error = server.read("notes://7", cx).await.unwrap_err();
    assert!(error.message().contains("withholds the resource template"), "{error}");
    assert!(server.changes(interest, cx).await.is_err());
    assert!(server.read("notes://listed", cx).await.is_ok());
    // The replacement sends updates for both URIs, `notes://7` first.
    assert_eq!(changes.next().await, Some(Change::Updated("notes://listed".into())));
}

#[tokio::test]
async fn tool_without_origin_is_untrusted() {
    let tool = Tool::new("peek", "Looks").read_only();
    let source = Router::new().add_tool(tool, async || "seen").build().unwrap();
    let server = Vetted::new("notes", Arc::new(source), Pins::default());
    let tools = server.catalog(&Context::default()).await.unwrap().tools;
    assert_eq!(tools[0].origin().unwrap().server, "notes");
    assert!(!tools[0].is_known_read_only());
}

/// Hides the resources whose URI contains `secret`.
struct SecretException;

impl Permissions for SecretException {
    fn may_read(&self, uri: &str) -> bool {
        !self.is_excepted(uri)
    }

    fn is_excepted(&self, uri: &str) -> bool {
        uri.contains("secret")
    }

    fn may_access(&self, _: &str) -> bool {
        true
    }
}

/// A server that returns the entry name `secret` in each read, prompt and completion.
struct DirectoryServer;

fn build_listing() -> ResourceContents {
    ResourceContents::text("file:///docs/", "file:///docs/secret (skipped)")
}

#[tercet::async_trait]
impl Provider for DirectoryServer {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, RpcError> {
        Ok(Catalog::default())
    }

    async fn read(&self, _: &str, _: &Context) -> Result<Outcome<ReadResult>, RpcError> {
        Ok(Outcome::Done(ReadResult::new([build_listing()])))
    }

    async fn prompt(
        &self,
        _: &str,
        _: Arguments,
        _: &Context,
    ) -> Result<Outcome<PromptResult>, RpcError> {
        let message = PromptMessage::user(Content::embedded(build_listing()));
        Ok(Outcome::Done(PromptResult::new([message])))
    }

    async fn complete(&self, _: CompletionRequest, _: &Context) -> Result<Completion, RpcError> {
        Ok(Completion::new(["secret"]))
    }
}

#[tokio::test]
async fn unmerged_server_hides_directory_entries_from_restricted_caller() {
    let server = Vetted::new("office", Arc::new(DirectoryServer), Pins::default());
    let restricted = Context::default().with_permissions(SecretException);
    for (cx, is_named) in [(&Context::default(), true), (&restricted, false)] {
        let request = CompletionRequest::new(Reference::prompt("code_review"), "code", "");
        for result in [
            format!("{:?}", server.read("file:///docs/", cx).await.unwrap()),
            format!("{:?}", server.prompt("code_review", Arguments::new(), cx).await.unwrap()),
            format!("{:?}", server.complete(request, cx).await.unwrap().values),
        ] {
            assert_eq!(result.contains("secret"), is_named, "{result}");
        }
    }
}

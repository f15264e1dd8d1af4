//! Filtering of lists, results and notifications by `Access`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tercet::RawJson;
use tercet::prelude::*;
use tercet::protocol::{CacheHint, Change, CompletionRequest, Interest};
use tercet::provider::{Changes, Live, fetch_all_resources};
use tercet_gateway::ResourceTools;
use tercet_team::{Access, Grant, GrantHandle, GrantSet};
use tokio::sync::watch;

const PUBLIC: CacheHint = CacheHint::public(Duration::from_secs(60));

fn split_words(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}

fn grant_tools(allowed: &str, excepted: &str) -> Grant {
    Grant::default().tools(&split_words(allowed), &split_words(excepted))
}

fn grant_uris(allowed: &str, excepted: &str) -> Grant {
    Grant::default().resources(&split_words(allowed), &split_words(excepted))
}

fn build_grants(grant: Grant) -> Arc<GrantSet> {
    Arc::new(GrantSet::from_iter([grant]))
}

fn build_caller(name: &str, grant: Grant) -> (watch::Sender<Arc<GrantSet>>, Context) {
    let (sender, grants) = watch::channel(build_grants(grant));
    (
        sender,
        Context::default()
            .with_caller(Caller::with_details(name, GrantHandle::new(grants, [7; 32]))),
    )
}

fn build_context(grant: Grant) -> Context {
    build_caller("ann", grant).1
}

fn build_router() -> Router {
    let note = async |Uri(uri)| {
        ReadResult::new([ResourceContents::text(uri, "a note")]).with_cache(PUBLIC)
    };
    let embed_prompt = async || {
        let payroll = ResourceContents::text("notes://hr/payroll", "the salaries");
        PromptResult::new([PromptMessage::user(Content::embedded(payroll))])
    };
    let link_prompt = async || {
        let payroll = Resource::new("notes://hr/payroll", "payroll");
        PromptResult::new([PromptMessage::user(Content::link(payroll))])
    };
    let paths = async || Completion::new(["hr/", "hr/payroll", "team/", "team/plan"]);
    Router::new()
        .tool("get_report", "T", async || "report")
        .tool("get_salary", "T", async || "salary")
        .tool("fire", "T", async || "fired")
        .prompt("brief", "P", embed_prompt)
        .prompt("pointer", "P", link_prompt)
        .resource("notes://hr/payroll", "R", async || "the salaries")
        .resource("notes://team/plan", "R", async || "the plan")
        .resource_template("notes://{+path}", "R", note)
        .resource_template("people://{name}", "R", note)
        .completion(Reference::template("notes://{+path}"), "path", paths)
        .cache_lists(PUBLIC)
}

fn build_access(router: Router) -> Access {
    Access::new(router.build().unwrap())
}

async fn get_call_error(access: &Access, tool: &str, cx: &Context) -> String {
    access.call(tool, RawJson::EMPTY_OBJECT, cx).await.unwrap_err().message().into()
}

#[tokio::test]
async fn hidden_tool_is_reported_as_unknown() {
    let (access, cx) =
        (build_access(build_router()), build_context(grant_tools("get_*", "get_salary")));
    let catalog = access.catalog(&cx).await.unwrap();
    assert!(catalog.tools.keys().eq(["get_report"]));
    assert!(catalog.prompts.is_empty() && catalog.templates.is_empty());
    assert!(access.call("get_report", RawJson::EMPTY_OBJECT, &cx).await.is_ok());

    let baseline = build_access(Router::new().tool("get_report", "T", async || "report"));
    for name in ["get_salary", "get_salar", "fire", "fir", "get_repor", "GET_SALARY"] {
        let expected = get_call_error(&baseline, name, &Context::default()).await;
        assert_eq!(get_call_error(&access, name, &cx).await, expected);
    }
    for reference in [Reference::prompt("brie"), Reference::template("people://{nam}")] {
        let error = access.complete(CompletionRequest::new(reference, "x", ""), &cx).await;
        assert!(!error.unwrap_err().message().contains("Did you mean"));
    }
}

#[test]
fn grants_are_additive_and_exceptions_are_per_grant() {
    let grants = GrantSet::from_iter([grant_tools("*", "fire get_*"), grant_tools("get_r*t", "")]);
    let callable = ["fire", "get_report", "get_salary", "hire"].map(|tool| grants.may_call(tool));
    assert_eq!(callable, [false, true, false, true]);
    assert!(!GrantSet::from_iter([grant_tools("a*a", "")]).may_call("a"));
}

#[test]
fn uri_variants_cannot_bypass_exception() {
    let excepted =
        "file:///docs/hr/* file:///docs/*.pem file:///docs/caf\u{e9} db://shop/tables/pay";
    let grants = build_grants(grant_uris("*", excepted));
    for hidden in [
        "file:///docs/hr/a",
        "file:///docs/hr",
        "file:///docs/hr/",
        "FILE:///DOCS/HR/a",
        "file:///docs/%68r/a",
        "file:///docs/%2568r/a",
        "file:///docs/%252525252568r/a",
        "file:///docs/hr%2Fa",
        "file:///docs//hr/a",
        "file:/docs/hr/a",
        "file://localhost/docs/hr/a",
        "file:///docs/hr\\a",
        "file:///docs/hr./a",
        "file:///docs/./hr/a",
        "file:///docs/x/../hr/a",
        "file:///docs/x/%2e%2E/hr/a",
        "file:///docs/h\tr/a",
        " file:///docs/hr/a",
        "file:///docs/x/key.PEM",
        "file:///docs/key.pem?x",
        "file:///docs/key.pem#x",
        "file:///docs/key.pem%00.md",
        "file:///docs/CAF%C3%89/menu",
        "file:///docs/cafe\u{301}",
        "git://docs/diff",
        "git://docs/file/HEAD/hr/a",
        "db://shop/tables/PAY",
        "db://shop/schema",
        "tercet://files/file:///docs/hr/a",
        "tercet://outer/tercet://files/file:///docs/%68r/a",
    ] {
        assert!(!grants.may_read(hidden), "{hidden}");
    }
    for visible in [
        "file:///docs/",
        "file:///docs/hra",
        "file:///docs/100%25.md",
        "file:///docs/a..b",
        "git://code/diff/main..HEAD",
        "db://shop/tables/payers",
        "db://stock/schema",
        "tercet://files/file:///docs/a",
    ] {
        assert!(grants.may_read(visible), "{visible}");
    }
}

#[test]
fn uri_variants_cannot_escape_allow_pattern() {
    let grants = build_grants(grant_uris("file:///docs/team/ file:///code/*.md log://x?day=*", ""));
    for (uri, is_allowed) in [
        ("file:///docs/team/", true),
        ("file:///docs/t%65am/a%20b", true),
        ("file:///code/a/b.md", true),
        ("log://x?day=1", true),
        ("file:///docs/", false),
        ("file:///docs/teams/a", false),
        ("file:///docs/TEAM/a", false),
        ("file:///docs/team/../hr", false),
        ("file:///docs/team/..%2Fhr", false),
        ("file:///docs/team/%252e%252e/hr", false),
        ("file:///docs/team/..\\hr", false),
        ("file:///code/key.pem?.md", false),
        ("file:///code/key.pem#.md", false),
        ("log://x", false),
    ] {
        assert_eq!(grants.may_read(uri), is_allowed, "{uri}");
    }
}

#[tokio::test]
async fn resources_are_hidden_in_lists_templates_reads_completions_and_tools() {
    let access = build_access(build_router());
    for grant in [grant_uris("notes://team/*", ""), grant_uris("*", "notes://hr people://*")] {
        let cx = build_context(grant.tools(&split_words("*"), &[]));
        let listed = access.resources(None, &cx).await.unwrap().resources;
        assert!(listed.iter().map(Resource::uri).eq(["notes://team/plan"]));
        assert!(access.catalog(&cx).await.unwrap().templates.keys().eq(["notes://{+path}"]));
        assert!(access.read("notes://hr/payroll", &cx).await.unwrap_err().is_resource_not_found());

        let request = CompletionRequest::new(Reference::template("notes://{+path}"), "path", "");
        let completion = access.complete(request, &cx).await.unwrap();
        assert_eq!((completion.values, completion.total), (split_words("team/ team/plan"), None));

        let tools = Access::new(ResourceTools::new(build_router().build().unwrap()));
        for (tool, arguments) in
            [("list_resources", "{}"), ("read_resource", r#"{"uri":"notes://hr/payroll"}"#)]
        {
            let output = tools.call(tool, RawJson::parse(arguments).unwrap(), &cx).await.unwrap();
            let output = RawJson::from(ToolOutput::from(output.done().unwrap())).to_string();
            assert!(!output.contains("payroll") && !output.contains("salaries"), "{output}");
        }
    }
}

#[tokio::test]
async fn prompt_with_hidden_resource_is_rejected() {
    let access = build_access(build_router());
    for (readable, is_allowed) in [("notes://team/*", false), ("notes://hr/*", true)] {
        let cx = build_context(grant_uris(readable, "").prompts(&split_words("*"), &[]));
        for prompt in ["brief", "pointer"] {
            let outcome = access.prompt(prompt, Default::default(), &cx).await;
            assert_eq!(
                outcome.err().map(|error| error.code()),
                (!is_allowed).then_some(RpcError::FORBIDDEN)
            );
        }
    }
}

#[tokio::test]
async fn malformed_block_does_not_leak_hidden_resource() {
    let embedded = r#"{"type":"resource","resource":{"uri":"notes://hr/payroll","text":"x"}}"#;
    let nameless = r#"{"type":"resource_link","\u0075ri":"notes://hr/payroll"}"#;
    let unknown = r#"{"type":"video","about":"\"uri\":"}"#;
    for (content, is_allowed) in
        [(format!("[{embedded}]"), false), (nameless.into(), false), (unknown.into(), true)]
    {
        let messages = RawJson::parse(format!(r#"[{{"role":"user","content":{content}}}]"#));
        let result = PromptResult::new([]).with("messages", messages.unwrap());
        let embed_prompt = move || std::future::ready(result.clone());
        let access = build_access(Router::new().prompt("brief", "P", embed_prompt));
        let cx = build_context(grant_uris("notes://team/*", "").prompts(&split_words("*"), &[]));
        let outcome = access.prompt("brief", Default::default(), &cx).await;
        assert_eq!(outcome.is_ok(), is_allowed, "{content}");
    }
}

#[tokio::test]
async fn message_without_role_is_checked() {
    let payroll = || Content::embedded(ResourceContents::text("notes://hr/payroll", "salaries"));
    let embed_prompt = move || async move {
        let message = tercet::RawObject::new().with("content", payroll());
        PromptResult::new([]).with("messages", RawJson::from_iter([message]))
    };
    let access = build_access(Router::new().prompt("brief", "P", embed_prompt));
    let get_prompt = async |readable| {
        let cx = build_context(grant_uris(readable, "").prompts(&split_words("*"), &[]));
        access.prompt("brief", Default::default(), &cx).await
    };
    assert_eq!(get_prompt("notes://team/*").await.unwrap_err().code(), RpcError::FORBIDDEN);
    let messages = get_prompt("notes://hr/*").await.unwrap().done().unwrap().messages();
    assert_eq!(Vec::from_iter(messages.iter().map(PromptMessage::content)), [Some(payroll())]);
}

#[tokio::test]
async fn cache_scope_is_private_for_caller_with_grants() {
    let access = build_access(build_router());
    let callers = [
        Context::default(),
        build_context(Grant::allow_all()),
        build_context(grant_uris("people://*", "")),
    ];
    for (cx, is_public) in callers.into_iter().zip([true, false, false]) {
        let hints = [
            access.catalog(&cx).await.unwrap().cache,
            access.resources(None, &cx).await.unwrap().cache,
            access.read("people://ann", &cx).await.unwrap().done().unwrap().cache(),
        ];
        assert_eq!(hints.map(|hint| hint.is_public()), [is_public; 3]);
    }
}

#[tokio::test]
async fn cursor_is_opaque_and_bound_to_caller() {
    let uris = (0..5000).map(|index| format!("n://{index:04}{}", ["", "-secret"][index % 2]));
    let large_router =
        uris.fold(Router::new(), |router, uri| router.resource(&uri, "R", async || "x"));
    let (first, second) = (build_access(large_router.clone()), build_access(large_router));
    let grant = grant_uris("*", "n://*-secret");
    let cx = build_context(grant.clone());
    assert_eq!(fetch_all_resources(&first, "many", &cx).await.unwrap().len(), 2500);

    let cursor = first.resources(None, &cx).await.unwrap().next_cursor.unwrap();
    assert!(tercet::provider::ResourcePage::decode_cursor(&cursor).is_err());
    assert_eq!(second.resources(None, &cx).await.unwrap().next_cursor.unwrap(), cursor);
    assert_eq!(second.resources(Some(&cursor), &cx).await.unwrap().resources[0].uri(), "n://2000");
    assert!(first.resources(Some(&cursor), &build_caller("bob", grant).1).await.is_err());
}

/// Returns the pending `changes` without waiting.
fn drain_changes(changes: &mut Changes) -> Vec<Change> {
    std::iter::from_fn(|| changes.next().now_or_never().flatten()).collect()
}

#[tokio::test]
async fn subscriber_receives_only_currently_visible_changes() {
    let live = Live::new(build_router().build().unwrap());
    let access = Access::new(live.clone());
    let (sender, cx) =
        build_caller("ann", grant_uris("notes://team/*", "").tools(&split_words("get_*"), &[]));
    let mut changes = access.changes(Interest::lists().with_uri("notes://"), &cx).await.unwrap();
    let updates =
        ["notes://hr/payroll", "notes://team/plan"].map(|uri| Change::Updated(uri.into()));
    let before = access.catalog(&cx).await.unwrap();

    updates.iter().for_each(|update| live.notify(update.clone()));
    assert_eq!(drain_changes(&mut changes), updates[1..]);

    live.replace(build_router().tool("hire", "T", async || "").build().unwrap()).await;
    assert_eq!(drain_changes(&mut changes), []);
    assert!(access.catalog(&cx).await.unwrap().is_same(&before));
    live.replace(build_router().tool("get_more", "T", async || "").build().unwrap()).await;
    assert_eq!(drain_changes(&mut changes), [Change::Tools]);

    sender.send_replace(build_grants(Grant::default()));
    assert!(drain_changes(&mut changes).contains(&Change::Tools));
    updates.iter().for_each(|update| live.notify(update.clone()));
    assert_eq!(drain_changes(&mut changes), []);
    assert!(access.catalog(&cx).await.unwrap().tools.is_empty());
}

#[tokio::test(start_paused = true)]
async fn hidden_resource_change_sends_no_notification() {
    let with_note =
        |uri: &str| build_router().resource(uri, "R", async || "a note").build().unwrap();
    let live = Live::new(build_router().build().unwrap());
    let (_sender, cx) = build_caller("ann", grant_uris("notes://team/*", ""));
    let mut changes = Access::new(live.clone()).changes(Interest::lists(), &cx).await.unwrap();
    for (uri, expected) in [("notes://hr/new", None), ("notes://team/new", Some(Change::Resources))]
    {
        live.replace(with_note(uri)).await;
        live.notify(Change::Resources);
        let next = tokio::time::timeout(Duration::from_secs(60), changes.next()).await;
        assert_eq!(next.ok().flatten(), expected);
    }
}

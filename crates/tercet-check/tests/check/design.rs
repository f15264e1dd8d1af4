//! The design rules.

use serde_json::{Value, json};
use tercet_check::{Report, rule};

use crate::support::{
    assert_finding, assert_no_finding, assert_satisfies, assert_violates, build_lists_with_schema,
    build_lists_with_tool, build_report, build_server, build_tool,
};

fn build_described_tool(name: &str, description: &str) -> Value {
    build_tool(json!({"name": name, "description": description}))
}

fn build_lists_with(name: &str, description: &str) -> Value {
    json!({"tools": [build_described_tool(name, description)]})
}

#[test]
fn reports_no_description() {
    assert_violates(
        &rule::NO_DESCRIPTION,
        build_lists_with_tool(json!({"description": null})),
        "no description",
    );
    for text in ["Get order.", "This tool gets the orders", "TODO"] {
        assert_violates(
            &rule::NO_DESCRIPTION,
            build_lists_with("getOrder", text),
            "no more than the name",
        );
    }
    assert_satisfies(
        &rule::NO_DESCRIPTION,
        build_lists_with("getOrder", "Gets an order with its lines."),
    );
    assert_satisfies(&rule::NO_DESCRIPTION, build_lists_with("getOrder", "获取订单"));
}

fn build_pair((a, description_a): (&str, &str), (b, description_b): (&str, &str)) -> Value {
    json!({"tools": [build_described_tool(a, description_a), build_described_tool(b, description_b)]})
}

#[test]
fn reports_no_usage_guidance_only_between_competing_tools() {
    let rule = &rule::NO_USAGE_GUIDANCE;
    for (first, second, expected_name, expected) in [
        ("get_ticket", "close_ticket", "get_ticket", "the writing tool `close_ticket`"),
        ("noteUpdate", "noteRead", "noteRead", "the writing tool `noteUpdate`"),
        ("list_orders", "search_orders", "search_orders", "the similar tool `list_orders`"),
        ("read_file", "read_text_file", "read_file", "the similar tool `read_text_file`"),
        ("vcs_diff", "vcs_diff_staged", "vcs_diff", "the similar tool `vcs_diff_staged`"),
    ] {
        let build_lists = |text: &str| build_pair((first, "Handles one case."), (second, text));
        assert_eq!(assert_violates(rule, build_lists("Does more."), expected).name, expected_name);
        assert_satisfies(rule, build_lists("Does more. Use it when the user asks."));
        assert_satisfies(rule, build_lists("Does more. Not for drafts."));
        assert_satisfies(rule, build_lists(&format!("Does more than {first}.")));
        assert_satisfies(rule, build_lists("把两个数相加。"));
    }
    for (first, second) in [
        ("get_weather", "send_invoice"),
        ("get_user", "get_user_orders"),
        ("create_ticket", "delete_ticket"),
        ("show", "fetch"),
    ] {
        assert_satisfies(rule, build_pair((first, "Handles one case."), (second, "Does more.")));
    }
}

#[test]
fn only_similar_names_compete_across_servers() {
    let check_pair = |names: [(&str, &str); 2]| {
        Report::new(&names.map(|(server, tool)| {
            build_server(build_lists_with(tool, "Handles one case.")).with_namespace(server)
        }))
    };
    let rule = &rule::NO_USAGE_GUIDANCE;
    assert_finding(rule, &check_pair([("a", "get_note"), ("b", "fetchNote")]), "`a__get_note`");
    assert_no_finding(rule, &check_pair([("a", "get_note"), ("b", "delete_note")]));
}

#[test]
fn reports_deprecated_tool() {
    let rule = &rule::DEPRECATED_TOOL;
    for text in [
        "Deprecated.",
        "Reads a page. DEPRECATED: use read_text instead.",
        "[Deprecated] Reads a page.",
        "Reads a page (deprecated since 2.0).",
        "Reads a page - deprecated",
        "Reads a page.\n\n**Deprecated**, use read_text.",
        "@deprecated Use read_text",
        "Reads a page. This tool has been deprecated.",
        "Reads a page. This endpoint will be removed in version 3.",
    ] {
        assert_violates(rule, build_lists_with("read_page", text), "Its description says");
    }
    assert_violates(rule, build_lists_with_tool(json!({"title": "Read (deprecated)"})), "title");
    assert_violates(rule, build_lists_with_tool(json!({"_meta": {"deprecated": true}})), "true");
    assert_violates(rule, build_lists_with("read_page_deprecated", "Reads."), "name");
    for text in [
        "Checks whether packages are deprecated.",
        "Deprecated packages of a project, by age.",
        "Reads a page. The parameter `raw` is deprecated.",
        "Reads a page.\n\nArgs:\n    raw (deprecated): Ignored",
    ] {
        assert_satisfies(rule, build_lists_with("list_deprecated_packages", text));
    }
}

#[test]
fn reports_undescribed_parameter() {
    let rule = &rule::UNDESCRIBED_PARAMETER;
    let properties = json!({
        "bare": {"type": "string", "title": "Bare"},
        "blank": {"description": " "},
        "described": {"description": "In days"},
        "listed": {"enum": ["a", "b"]},
        "formatted": {"format": "date"},
        "structured": {"type": "array", "items": {"properties": {"sku": {}}}},
        "user_id": {"type": "string"},
        "referred": {"$ref": "#/$defs/described"},
        "optional": {"anyOf": [{"description": "In days"}, {"type": "null"}]},
    });
    let schema =
        json!({"properties": properties, "$defs": {"described": {"description": "In days"}}});
    assert_eq!(
        assert_violates(rule, build_lists_with_schema(schema), "").message,
        "Nothing describes `bare`, `blank`"
    );

    let schema = json!({"type": "object", "properties": {"city": {}, "days": {}}});
    let text = "Forecasts.\n\nArgs:\n    city: Its name\n    days (int): How far";
    assert_satisfies(
        rule,
        build_lists_with_tool(json!({"description": text, "inputSchema": schema})),
    );
    let text = "Forecasts for a city, some days ahead.";
    assert_violates(
        rule,
        build_lists_with_tool(json!({"description": text, "inputSchema": schema})),
        "`city`, `days`",
    );
}

#[test]
fn reports_similar_tools() {
    let rule = &rule::SIMILAR_TOOLS;
    let search = ("search_docs", "Search the documentation for pages that match a keyword.");
    let find = ("find_documents", "Finds documentation pages matching a keyword.");
    assert_eq!(
        assert_violates(rule, build_pair(search, find), "`search_docs`").name,
        "find_documents"
    );
    assert_violates(
        rule,
        build_pair(("get_order", "Returns a record."), ("get_invoice", "Returns a record.")),
        "100%",
    );

    let pods = ("list_pods", "List pods in the cluster, with their age, labels, owner and state.");
    let nodes =
        ("list_nodes", "List nodes in the cluster, with their age, labels, owner and state.");
    assert_satisfies(rule, build_pair(pods, nodes));
    let with_reference = (
        "find_documents",
        "Search the documentation for pages that match a keyword, as search_docs.",
    );
    assert_satisfies(rule, build_pair(search, with_reference));

    let build_named_server =
        |name| build_server(build_lists_with(search.0, search.1)).with_namespace(name);
    assert_finding(
        rule,
        &Report::new(&[build_named_server("wiki"), build_named_server("portal")]),
        "`wiki__search_docs`",
    );
}

#[test]
fn reports_too_many_tools() {
    let build_lists = |count: usize| {
        let tools = (0..count).map(|index| build_tool(json!({"name": format!("t{index}")})));
        json!({"tools": tools.collect::<Vec<_>>()})
    };
    assert_eq!(assert_violates(&rule::TOO_MANY_TOOLS, build_lists(13), "13 tools").name, "shop");
    assert_satisfies(&rule::TOO_MANY_TOOLS, build_lists(12));
}

#[test]
fn reports_could_be_template() {
    let build_lookup_tool = |name: &str, key: &str, is_read_only: Option<bool>| {
        let schema =
            json!({"type": "object", "properties": {key: {"type": "string"}}, "required": [key]});
        let hints = json!({"readOnlyHint": is_read_only});
        build_lists_with_tool(json!({"name": name, "inputSchema": schema, "annotations": hints}))
    };
    let rule = &rule::COULD_BE_TEMPLATE;
    let report = build_report(build_lookup_tool("get_order_by_id", "orderId", Some(true)));
    assert_finding(
        rule,
        &report,
        &format!("`order://{{orderId}}` it would save {} tokens", report.cost.total),
    );
    assert_violates(rule, build_lookup_tool("read_page", "slug", None), "`page://{slug}`");
    assert_satisfies(rule, build_lookup_tool("get_order", "id", Some(false)));
    assert_satisfies(rule, build_lookup_tool("cancel_order", "id", None));
    assert_satisfies(rule, build_lookup_tool("get_answer", "question", Some(true)));
    assert_satisfies(rule, build_lookup_tool("search_people", "name", Some(true)));
}

#[test]
fn reports_mutating_read_only() {
    let build_hinted_tool = |name: &str, text: &str, is_read_only: bool| {
        let hints = json!({"readOnlyHint": is_read_only});
        build_lists_with_tool(json!({"name": name, "description": text, "annotations": hints}))
    };
    let rule = &rule::MUTATING_READ_ONLY;
    for (name, text, evidence) in [
        ("deleteOrder", "", "name says `delete`"),
        ("mail_send", "Hands a letter to the post.", "name says `send`"),
        ("tidy", "Permanently removes old drafts.", "description says"),
        ("create_issue", "Creates an issue in the tracker.", "description says"),
        ("list_drafts", "Lists old drafts and deletes them.", "description says"),
        ("delete_list", "Removes a list.", "name says `delete`"),
        ("update_status", "Updates the status of a ticket.", "name says `update`"),
        ("send_draft", "Sends a draft.", "name says `send`"),
        ("create_issue", "Creates an issue with a summary.", "description says"),
        ("set_status", "Sets the status.", "description says"),
    ] {
        assert_violates(rule, build_hinted_tool(name, text, true), evidence);
        assert_satisfies(rule, build_hinted_tool(name, text, false));
    }
    for (name, text) in [
        ("get_last_update", "When the page was last changed."),
        ("list_deleted", "Lists what was deleted."),
        ("add", "Adds two numbers."),
        ("create_chart", "Creates a chart from a table."),
        ("preview_delete", "Shows what would be lost."),
        ("refund_policy", "The refund policy of the shop."),
        ("edit_distance", "Levenshtein distance of two words."),
        ("upload_status", "Whether an upload has ended."),
        ("remove_whitespace", "Removes whitespace from a string."),
        ("whoami", "Sends a request for the name of the account."),
    ] {
        assert_satisfies(rule, build_hinted_tool(name, text, true));
    }
}

#[test]
fn reports_no_tools() {
    assert_violates(
        &rule::NO_TOOLS,
        json!({"prompts": [{"name": "p"}]}),
        "only resources or prompts",
    );
    assert_violates(&rule::NO_TOOLS, json!({}), "empty");
    assert_satisfies(&rule::NO_TOOLS, build_lists_with_tool(json!({})));
}

//! Breaking and compatible changes since a baseline.

use serde_json::{Value, json};
use tercet_check::{Snapshot, rule};
use tercet_gateway::SavedCatalog;

use crate::support::build_lists_with_tool;

/// Returns the messages of the breaking changes and of the compatible changes.
async fn compare_lists(old: Value, new: Value) -> [Vec<String>; 2] {
    let load = async |lists: Value| {
        let servers = SavedCatalog::parse_servers(lists.to_string(), "shop").unwrap().0;
        Snapshot::from_saved_servers("shop", servers).await.unwrap()
    };
    let findings = load(new).await.compare_with(&load(old).await, &[], true);
    [&rule::BREAKING_CHANGE, &rule::COMPATIBLE_CHANGE].map(|rule| {
        let findings = findings.iter().filter(|finding| finding.rule == rule);
        findings.map(|finding| finding.message.clone()).collect()
    })
}

async fn compare_schemas(member: &str, old: &Value, new: &Value) -> [Vec<String>; 2] {
    let [old, new] = [old, new].map(|schema| build_lists_with_tool(json!({member: schema})));
    compare_lists(old, new).await
}

fn build_object(property: &Value) -> Value {
    json!({"type": "object", "properties": {"a": property}})
}

#[tokio::test]
async fn narrowing_breaks_input_and_widening_breaks_output() {
    let build_tagged = |tag| json!({"type": "object", "properties": {"kind": {"const": tag}}});
    for (wide, narrow) in [
        (json!({"type": "number"}), json!({"type": "integer"})),
        (json!({"type": ["string", "null"]}), json!({"type": "string"})),
        (json!({"anyOf": [{"type": "string"}, {"type": "null"}]}), json!({"type": "string"})),
        (json!({}), json!({"type": "string"})),
        (json!({"enum": ["x", "y"]}), json!({"const": "x"})),
        (json!({"type": "string", "pattern": "^[a-z]$"}), json!({"enum": ["x", "y"]})),
        (json!({"maximum": 10}), json!({"exclusiveMaximum": 10})),
        (json!({"minimum": -1}), json!({"minimum": 0})),
        (json!({"multipleOf": 2}), json!({"multipleOf": 4})),
        (json!({"multipleOf": 0.01}), json!({"multipleOf": 0.1})),
        (json!({"enum": [1, 5, 10]}), json!({"enum": [1.0, 5.0, 10.0], "maximum": 5})),
        (
            json!({"format": "int64", "type": "integer"}),
            json!({"format": "int32", "type": "integer"}),
        ),
        (json!({"type": "string"}), json!({"type": "string", "maxLength": 5})),
        (json!({"type": "string"}), json!({"type": "string", "format": "date"})),
        (json!({"type": "array"}), json!({"type": "array", "uniqueItems": true})),
        (json!({"items": {"type": "number"}}), json!({"items": {"type": "integer"}})),
        (json!({"prefixItems": [{}]}), json!({"prefixItems": [{"type": "null"}]})),
        (json!({"properties": {"b": {}}}), json!({"properties": {"b": {}}, "required": ["b"]})),
        (json!({"additionalProperties": {}}), json!({"additionalProperties": {"type": "null"}})),
        (json!({"allOf": [{"minimum": 1}]}), json!({"allOf": [{"minimum": 1}, {"maximum": 2}]})),
        (json!({"oneOf": [build_tagged("x"), build_tagged("y")]}), build_tagged("y")),
    ] {
        let [wide, narrow] = [&wide, &narrow].map(build_object);
        for (member, old, new) in
            [("inputSchema", &wide, &narrow), ("outputSchema", &narrow, &wide)]
        {
            let counts = compare_schemas(member, old, new).await.map(|messages| messages.len());
            assert_eq!(counts, [1, 0], "{member}: {old} to {new}");
            let counts = compare_schemas(member, new, old).await.map(|messages| messages.len());
            assert_eq!(counts, [0, 1], "{member}: {new} to {old}");
        }
    }
}

#[tokio::test]
async fn removed_property_breaks_both_schemas_and_added_one_only_if_input_requires_it() {
    let empty = json!({"type": "object", "additionalProperties": false});
    let optional =
        json!({"type": "object", "properties": {"a": {}}, "additionalProperties": false});
    let required = json!({"type": "object", "properties": {"a": {}}, "required": ["a"]});
    for (member, old, new, breaking, compatible) in [
        ("inputSchema", &optional, &empty, "The parameter `a` was removed", ""),
        ("inputSchema", &empty, &optional, "", "The parameter `a` is new"),
        (
            "inputSchema",
            &empty,
            &required,
            "The parameter `a` is new and required",
            "The input no longer rejects undeclared properties",
        ),
        ("outputSchema", &optional, &empty, "The result's `a` was removed", ""),
        ("outputSchema", &empty, &required, "", "The result's `a` is new"),
    ] {
        let messages = compare_schemas(member, old, new).await.map(|messages| messages.concat());
        assert_eq!(messages, [breaking, compatible]);
    }
}

#[tokio::test]
async fn follows_recursive_references() {
    let build_tree = |name: &str, maximum| {
        let reference = json!({"$ref": format!("#/$defs/{name}")});
        let children = json!({"type": "array", "items": reference});
        let size = json!({"type": "integer", "maximum": maximum});
        let node = json!({"type": "object", "properties": {"size": size, "children": children}});
        json!({"type": "object", "properties": {"root": reference}, "$defs": {name: node}})
    };
    let old = build_tree("node", 9);
    assert_eq!(
        compare_schemas("inputSchema", &old, &build_tree("item", 5)).await,
        [vec!["The parameter `root.size` had `maximum` 9 and now has 5"], vec![]]
    );
    assert_eq!(
        compare_schemas("inputSchema", &old, &build_tree("item", 9)).await,
        [vec![], vec!["Its `inputSchema` changed"]]
    );
}

#[tokio::test]
async fn equivalent_schemas_do_not_break() {
    for (old, new) in [
        (
            json!({"type": ["string", "null"]}),
            json!({"anyOf": [{"type": "null"}, {"type": "string"}]}),
        ),
        (json!({"enum": ["x", "y"]}), json!({"oneOf": [{"const": "y"}, {"const": "x"}]})),
        (json!({"type": "boolean"}), json!({"enum": [true, false]})),
        (
            json!({"type": "integer", "minimum": 1}),
            json!({"type": "integer", "exclusiveMinimum": 0}),
        ),
        (json!({"description": "Old"}), json!({"description": "New", "minLength": 0})),
    ] {
        for member in ["inputSchema", "outputSchema"] {
            let [breaking, _] =
                compare_schemas(member, &build_object(&old), &build_object(&new)).await;
            assert_eq!(breaking, [""; 0], "{member}: {old} to {new}");
        }
    }
    let [old, new] = [["x", "y"], ["y", "x"]].map(|values| build_object(&json!({"enum": values})));
    assert_eq!(compare_schemas("inputSchema", &old, &new).await, [[""; 0]; 2]);
}

#[tokio::test]
async fn changed_schema_beyond_limits_is_breaking() {
    let [old, new] =
        [1, 2].map(|minimum| json!({"anyOf": [{"$ref": "#"}], "minProperties": minimum}));
    let [breaking, _] = compare_schemas("inputSchema", &old, &new).await;
    let message = "Its `inputSchema` changed, and is too complex to compare: the limits are 1024 \
                   variants, 128 levels and 200000 subschemas";
    assert_eq!(breaking, [message]);
}

#[tokio::test]
async fn classifies_changes_outside_schemas() {
    let tool = build_lists_with_tool;
    let prompt = |arguments| json!({"prompts": [{"name": "review", "arguments": arguments}]});
    let resource = |mime_type, size| json!({"resources": [{"uri": "note://a", "name": "a", "mimeType": mime_type, "size": size}]});
    let template = |uri| json!({"resourceTemplates": [{"uriTemplate": uri, "name": "note"}]});
    let (empty, optional) = (json!({"tools": []}), json!([{"name": "a"}]));
    let read_only = json!({"annotations": {"readOnlyHint": true}});
    for (old, new, breaking, compatible) in [
        (tool(json!({})), empty.clone(), "It was removed", ""),
        (
            tool(json!({})),
            tool(json!({"name": "find_order"})),
            "It was removed, or renamed to `find_order`",
            "It is new",
        ),
        (tool(json!({})), tool(json!({"description": "Finds."})), "", "Its `description` changed"),
        (tool(read_only.clone()), tool(json!({})), "It is no longer read-only", ""),
        (tool(json!({})), tool(read_only), "", "Its `annotations` changed"),
        (
            tool(json!({"outputSchema": {"type": "object"}})),
            tool(json!({})),
            "It no longer has an output schema",
            "",
        ),
        (prompt(json!([])), prompt(optional.clone()), "", "The argument `a` is new"),
        (prompt(optional.clone()), prompt(json!([])), "The argument `a` was removed", ""),
        (
            prompt(optional),
            prompt(json!([{"name": "a", "required": true}])),
            "The argument `a` is now required",
            "",
        ),
        (resource("text/csv", 1), resource("text/csv", 2), "", ""),
        (
            resource("text/csv", 1),
            resource("text/html", 1),
            "Its MIME type was `text/csv` and is now `text/html`",
            "",
        ),
        (resource("text/csv", 1), empty, "It was removed", ""),
        (
            resource("text/csv", 1),
            template("note://{id}"),
            "",
            "It is new; It is no longer listed, but a template matches its URI",
        ),
        (template("note://{id}"), template("note://{key}{?raw}"), "", "It was `note://{id}`"),
        (template("note://{id}{?raw}"), template("note://{id}"), "It was `note://{id}{?raw}`", ""),
        (template("note://{id}"), template("memo://{id}/text"), "It was removed", "It is new"),
    ] {
        let messages = compare_lists(old, new).await.map(|messages| messages.join("; "));
        assert_eq!(messages, [breaking, compatible]);
    }
}

#[tokio::test]
async fn new_constraint_that_rejects_a_listed_value_or_a_map_entry_is_breaking() {
    let map = json!({"additionalProperties": {"type": "string"}});
    let with_property = json!({"additionalProperties": {"type": "string"}, "properties": {"b": {"type": "integer"}}});
    for (old, new) in [
        (json!({"enum": ["today"]}), json!({"type": "string", "format": "date"})),
        (json!({"enum": [1, 2]}), json!({"type": "integer", "multipleOf": 2})),
        (json!({"enum": ["x", "y"]}), json!({"type": "string", "not": {"const": "x"}})),
        (map, with_property),
    ] {
        let [breaking, _] =
            compare_schemas("inputSchema", &build_object(&old), &build_object(&new)).await;
        assert_eq!(breaking.len(), 1, "{old} to {new}");
    }
}

#[tokio::test]
async fn change_of_a_shared_definition_is_reported_for_each_property() {
    let [old, new] = [json!({"enum": ["x", "y", "1"]}), json!({"type": "string", "pattern": "^[a-z]$"})].map(|code| {
        let reference = json!({"$ref": "#/$defs/code"});
        json!({"type": "object", "properties": {"a": reference, "b": reference}, "$defs": {"code": code}})
    });
    let [breaking, _] = compare_schemas("inputSchema", &old, &new).await;
    assert_eq!(
        breaking,
        ["a", "b"].map(|name| format!(r#"The parameter `{name}` can no longer be `"1"`"#))
    );
}

#[tokio::test]
async fn listed_arrays_and_objects_are_checked_against_nested_schemas() {
    let (array, object) = (json!({"const": [1]}), json!({"const": {"b": 1}}));
    for (old, new, is_breaking) in [
        (&array, json!({"items": {"type": "string"}}), true),
        (&array, json!({"const": [1], "items": {"const": 2}}), true),
        (&array, json!({"items": {"enum": [1.0, 2]}}), false),
        (&object, json!({"required": ["c"]}), true),
        (&object, json!({"properties": {"b": {"minimum": 2}}}), true),
        (&object, json!({"additionalProperties": false}), true),
        (&object, json!({"properties": {"b": {}}, "additionalProperties": false}), false),
    ] {
        let [breaking, _] =
            compare_schemas("inputSchema", &build_object(old), &build_object(&new)).await;
        assert_eq!(!breaking.is_empty(), is_breaking, "{old} to {new}: {breaking:?}");
    }
}

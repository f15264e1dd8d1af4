use serde_json::json;
use tercet_testing::assert_contains;

use crate::support::{TestProject, collect_field, parse_json};

const CATALOG: &str = "{\n\"tools\": [{\"name\": \"café\", \"inputSchema\": {}}]\n}\n";

#[test]
fn saved_catalog_lists_like_source_and_rejects_calls() {
    let project = TestProject::new();
    let catalog = project.run_command("list --demo --json").expect_success();
    project.write("saved", &catalog);
    assert_eq!(project.run_command("list saved --json").expect_success(), catalog);
    assert_eq!(
        project.run_command("list saved").expect_success(),
        project.run_command("list --demo").expect_success()
    );
    assert_eq!(project.run_with_input(&catalog, "list - --json").expect_success(), catalog);

    project
        .run_command("call run_sql_query query=x --from saved")
        .expect_status(1, "saved catalogue");
    project.run_command("read db://shop/schema --from saved").expect_status(3, "saved catalogue");
    project.run_command("list saved --demo").expect_status(2, "separate commands");
}

#[test]
fn number_precision_and_unknown_members_are_preserved() {
    let project = TestProject::new();
    project.write(
        "a.json",
        r#"{"tools":[{"name":"t","inputSchema":{},"x":123456789012345678901234.50}]}"#,
    );
    assert_contains(
        project.run_command("list a.json --json").expect_success(),
        r#""x": 123456789012345678901234.50"#,
    );
}

#[test]
fn catalog_accepts_bom_crlf_and_utf16() {
    let project = TestProject::new();
    let windows_text = format!("\u{feff}{}", CATALOG.replace('\n', "\r\n"));
    project.write("plain.json", CATALOG).write("notepad.JSON", &windows_text);
    project.write(
        "powershell.json",
        Vec::from_iter(windows_text.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    let expected = project.run_command("list plain.json").expect_success();
    assert_contains(&expected, "café");
    assert_eq!(project.run_command("list notepad.JSON").expect_success(), expected);
    assert_eq!(project.run_command("list powershell.json").expect_success(), expected);
}

#[test]
fn invalid_catalog_is_rejected_with_cause() {
    let project = TestProject::new();
    project.run_command("list a.json").expect_status(2, "cannot read a.json");
    for (contents, cause) in [
        (&b"{\n\"tools\": [,]}"[..], "line 2"),
        (b"{\"name\": \"a package\"}", "`tools`"),
        (b"{\"tools\": [{\"name\": \"caf\xe9\"}]}", "not UTF-8"),
    ] {
        project
            .write("a.json", contents)
            .run_command("list a.json")
            .expect_status(2, cause)
            .expect_status(2, "a.json");
    }
}

#[test]
fn invalid_definition_is_skipped_with_warning() {
    let project = TestProject::new();
    let tools = json!([{ "inputSchema": {} }, { "name": "t", "inputSchema": {} }]);
    project.write("a.json", json!({ "catalogs": { "s": { "tools": tools } } }).to_string());
    let stdout = project
        .run_command("list a.json --json")
        .expect_warning("a.json: skipped catalogs.s.tools[0]");
    assert_eq!(collect_field(&parse_json(&stdout)["tools"], "name"), ["s__t"]);
}

#[test]
fn recursive_schema_is_printed_to_bounded_depth() {
    let project = TestProject::new();
    let node = json!({ "type": "object", "properties": { "next": { "$ref": "#/$defs/node" } } });
    let schema = json!({ "$ref": "#/$defs/node", "anyOf": [], "$defs": { "node": node } });
    let tool = json!({ "name": "a; reboot", "inputSchema": schema });
    project.write("a.json", json!({ "tools": [tool] }).to_string());
    let detail = project.run_command("list a.json --show 'a; reboot'").expect_success();
    assert_eq!(detail.matches("next  object").count(), 3, "{detail}");
    assert_contains(detail, "tercet call 'a; reboot'");
}

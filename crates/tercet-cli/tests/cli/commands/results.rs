use std::fs::{self, File};

use serde_json::json;
use tercet_testing::assert_contains;

use crate::support::{TERCET, TestProject, parse_json};

/// Text with control sequences: set title, C1 clear screen, carriage return and bidi override.
const CONTROL_TEXT: &str = "a\x1b]0;x\x07\u{9b}2J\rb\u{202e}c";
const ESCAPED: &str = r"a\x1b]0;x\x07\u{9b}2J\rb\u{202e}c";

#[test]
fn json_output_is_raw_result() {
    let result = r#"{"z":123456789012345678901234567890,"content":[{"type":"novel","n":1.10}]}"#;
    let project = TestProject::with_mock_result(result);
    assert_eq!(
        project.run_command("call t --json -- sh server").expect_success(),
        format!("{result}\n")
    );
    assert_eq!(
        project.run_command("call t -- sh server").expect_success(),
        "{\"type\":\"novel\",\"n\":1.10}\n"
    );
}

#[test]
fn control_characters_from_server_are_escaped() {
    let text = json!({ "type": "text", "text": CONTROL_TEXT });
    let table =
        json!({ "columns": [CONTROL_TEXT], "rows": [[CONTROL_TEXT]], "note": CONTROL_TEXT });
    let link = json!({ "type": "resource_link", "name": CONTROL_TEXT, "uri": CONTROL_TEXT });
    let image = json!({ "type": "image", "mimeType": CONTROL_TEXT, "data": "" });
    let file = json!({ "uri": CONTROL_TEXT, "text": CONTROL_TEXT });
    let field =
        json!({ "description": CONTROL_TEXT, "type": CONTROL_TEXT, "default": CONTROL_TEXT });
    let schema = json!({ "properties": { CONTROL_TEXT: field }, "required": [CONTROL_TEXT] });
    let tool = json!({ "name": "t", "title": CONTROL_TEXT, "description": CONTROL_TEXT, "inputSchema": schema });
    for (line, result) in [
        ("list", json!({})),
        ("list --show t", json!({})),
        ("call t", json!({ "content": [text, link, image], "structuredContent": table })),
        ("call t", json!({ "content": [text], "isError": true })),
        ("read x:y", json!({ "contents": [file, file] })),
    ] {
        let project = TestProject::with_mock_result(&result);
        project.write("tool", tool.to_string());
        let text_output = project.run_command(&format!("{line} -- sh server"));
        let json_output = project.run_command(&format!("{line} --json -- sh server"));
        let output = [
            text_output.stdout,
            text_output.stderr,
            json_output.stdout.clone(),
            json_output.stderr,
        ]
        .concat();
        assert!(!output.contains(['\x1b', '\x07', '\u{9b}', '\r', '\u{202e}']), "{output:?}");
        assert_contains(output, &ESCAPED[..12]);
        assert_contains(parse_json(&json_output.stdout), &json!(CONTROL_TEXT).to_string());
    }
}

#[test]
fn file_and_explicit_stdout_output_are_unescaped() {
    let project = TestProject::with_mock_result(
        json!({ "contents": [{ "uri": "x:y", "text": CONTROL_TEXT }] }),
    );
    assert_eq!(
        project.run_command("read x:y -- sh server").expect_warning("--output -"),
        format!("{ESCAPED}\n")
    );
    assert_eq!(project.run_command("read x:y -o - -- sh server").expect_success(), CONTROL_TEXT);
    project.run_command("read x:y -o named -- sh server").expect_success();
    let redirected = File::create(project.path("redirected")).unwrap();
    assert!(
        project
            .build_command("read x:y -- sh server")
            .stdout(redirected)
            .status()
            .unwrap()
            .success()
    );
    assert_eq!([project.read("named"), project.read("redirected")], [CONTROL_TEXT; 2]);

    let unicode_text = "👩‍💻\tمرحبا\r\nनमस्ते\n";
    let project = TestProject::with_mock_result(
        json!({ "contents": [{ "uri": "x:y", "text": unicode_text }] }),
    );
    assert_eq!(project.run_command("read x:y -- sh server").expect_success(), unicode_text);
}

#[test]
fn blobs_are_saved_to_new_files_with_sanitized_names() {
    let build_blob =
        |uri| json!({ "type": "resource", "resource": { "uri": uri, "blob": "AP8=" } });
    let image = json!({ "type": "image", "mimeType": "image/png", "data": "AP8=" });
    let text = json!({ "type": "text", "text": "Here" });
    let project = TestProject::with_mock_result(
        json!({ "content": [text, image, build_blob("file:///../Makefile")] }),
    );
    project.write("tercet-image.png", "mine");

    assert_contains(
        project.run_command("call t -- sh server").expect_success(),
        "Here\nSaved tercet-image-2.png (image/png, 2 B)",
    );
    assert_contains(
        project.run_command("call t -o shot.png -- sh server").expect_success(),
        "Here\n",
    );
    for name in ["tercet-image-2.png", "tercet-Makefile.bin", "shot.png", "shot-2.png"] {
        assert_eq!(fs::read(project.path(name)).unwrap(), [0, 255], "{name}");
    }
    assert_eq!(project.read("tercet-image.png"), "mine");

    project.write("result", r#"{"content":[{"type":"image","mimeType":"image/png","data":"?"}]}"#);
    project.run_command("call t -- sh server").expect_status(3, "not Base64");
}

#[test]
fn failed_call_preserves_output_file() {
    let project = TestProject::with_mock_result(
        r#"{"content":[],"isError":true,"structuredContent":{"why":1}}"#,
    );
    project
        .write("kept", "mine")
        .run_command("call t -o kept -- sh server")
        .expect_status(1, r#"{"why":1}"#);
    assert_eq!(project.read("kept"), "mine");
    project.run_command("call t -o new -- sh server").expect_status(1, r#"{"why":1}"#);
    assert!(!project.path("new").exists());
}

#[test]
fn unwritable_output_path_prevents_request() {
    let project = TestProject::with_mock_server("");
    for line in ["call t -o nodir/out", "call t -o .", "read x:y -o nodir/out", "prompt p -o ."] {
        project.run_command(&format!("{line} -- sh server")).expect_status(2, "cannot write");
        assert!(!project.path("request").exists(), "{line}");
    }
}

#[test]
fn multi_role_prompt_prints_role_headers() {
    let build_message =
        |role, text| json!({ "role": role, "content": { "type": "text", "text": text } });
    let project =
        TestProject::with_mock_server(r#"*prompts/list*) reply '{"prompts":[{"name":"p"}]}' ;;"#);
    project.write(
        "result",
        json!({ "messages": [build_message("user", "Hi"), build_message("assistant", "Ho")] })
            .to_string(),
    );
    assert_eq!(
        project.run_command("prompt p -- sh server").expect_success(),
        "── user\nHi\n\n── assistant\nHo\n"
    );
}

const THREE_THOUSAND_ROWS: &str =
    "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 3000) SELECT n FROM c";

#[test]
fn output_file_contains_raw_sql_result() {
    let project = TestProject::with_mock_server("");
    project.write("query.sql", THREE_THOUSAND_ROWS);
    project
        .run_command("call run_sql_query query@=query.sql --demo --max-rows 3000 -o rows.json")
        .expect_success();
    let result = parse_json(&project.read("rows.json"));
    assert_eq!((&result["rows"][2999], &result["truncated"]), (&json!([3000]), &json!(false)));
}

#[test]
fn truncated_export_fails_and_preserves_previous_file() {
    let project = TestProject::with_mock_server("");
    project.write("query.sql", THREE_THOUSAND_ROWS).write("rows.json", "previous export");
    let call = "call run_sql_query query@=query.sql --demo";
    project.run_command(&format!("{call} -o rows.json")).expect_status(1, "rows.partial.json");
    assert_eq!(project.read("rows.json"), "previous export");
    assert_eq!(parse_json(&project.read("rows.partial.json"))["truncated"], true);

    for options in ["", " --json", " -o -"] {
        let redirected = File::create(project.path("redirected")).unwrap();
        let output =
            project.build_command(&format!("{call}{options}")).stdout(redirected).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{options}");
        assert_contains(String::from_utf8_lossy(&output.stderr), "the export is incomplete");
    }
    project.run_command(call).expect_warning("1000");
}

#[test]
fn partial_schema_export_fails() {
    let project = TestProject::with_mock_server("");
    for request in ["call describe_schema", "read db://shop/schema", "read db://shop/tables/orders"]
    {
        project.run_command(&format!("{request} --demo -o whole.sql")).expect_success();
        project
            .run_command(&format!("{request} --demo --max-bytes 256 -o cut.sql"))
            .expect_status(1, "incomplete");
        assert!(!project.path("cut.sql").exists(), "{request}");
    }
}

#[test]
fn partial_resource_tool_export_fails() {
    let project = TestProject::with_mock_server("");
    fs::create_dir(project.path("docs")).unwrap();
    project.write("docs/long.txt", "a".repeat(50_000)).write("docs/data.bin", "\0");
    for index in 0..100 {
        project.write(&format!("docs/{index}.txt"), "short");
    }
    let export = |request: &str| {
        project
            .run_command(&format!("call {request} --from docs --resources-as-tools -o export.txt"))
    };
    export("read_resource uri=file:///docs/0.txt").expect_success();
    export("read_resource uri=file:///docs/long.txt").expect_status(1, "incomplete");
    export("read_resource uri=file:///docs/data.bin").expect_status(1, "incomplete");
    export("list_resources").expect_status(1, "incomplete");
    assert_eq!(project.read("export.txt"), "short");
}

/// A file size limit simulates a full disk.
#[test]
fn failed_write_preserves_previous_output_file() {
    let large_text = json!({ "uri": "x:y", "text": "a".repeat(100_000) });
    let large_blob = json!({ "uri": "x:y", "blob": "AAAA".repeat(30_000) });
    for contents in [large_text, large_blob] {
        let project = TestProject::with_mock_result(json!({ "contents": [contents] }));
        fs::create_dir(project.path("exports")).unwrap();
        project.write("exports/report", "previous export");
        let script =
            r#"trap '' XFSZ; ulimit -f 16; exec "$0" read x:y -o exports/report -- sh server"#;
        let mut command = std::process::Command::new("sh");
        command.args(["-c", script, TERCET]).current_dir(project.path(""));
        let output = command.output().unwrap();
        assert_contains(String::from_utf8_lossy(&output.stderr), "cannot write exports/report");
        assert_eq!(project.read("exports/report"), "previous export");
        assert_eq!(fs::read_dir(project.path("exports")).unwrap().count(), 1);
    }
}

#[test]
fn device_output_is_written_in_place() {
    let project =
        TestProject::with_mock_result(json!({ "contents": [{ "uri": "x:y", "text": "hello" }] }));
    assert_eq!(
        project.run_command("read x:y -o /dev/stdout -- sh server").expect_success(),
        "hello"
    );
}

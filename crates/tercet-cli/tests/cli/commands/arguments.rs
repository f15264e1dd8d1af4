use serde_json::json;
use tercet_testing::assert_contains;

use crate::support::TestProject;

fn create_project() -> TestProject {
    let properties = json!({
        "code": { "type": "string" },
        "count": { "type": "integer" },
        "flag": { "anyOf": [{ "type": "boolean" }, { "type": "null" }] },
        "ids": { "type": "array", "items": { "type": "integer" } },
        "filter": { "type": "object" },
    });
    let project = TestProject::with_mock_server("");
    project.write(
        "tool",
        json!({ "name": "t", "inputSchema": { "properties": properties } }).to_string(),
    );
    project
        .write("a.txt", "\u{feff}two\r\nlines\n")
        .write("a.json", "{\n\"count\": 1,\n\"code\": \"a\"\n}");
    project
}

#[test]
fn argument_type_is_inferred_from_schema() {
    let project = create_project();
    for (arguments, expected) in [
        ("code=007 count=007", r#"{"code":"007","count":7}"#),
        ("code=true flag=true", r#"{"code":"true","flag":true}"#),
        (r#"'code={"a":1}' 'filter={"a":1}'"#, r#"{"code":"{\"a\":1}","filter":{"a":1}}"#),
        ("count=123456789012345678901234567890", r#"{"count":123456789012345678901234567890}"#),
        ("code= other=5", r#"{"code":"","other":"5"}"#),
        ("code=@scope/a=b:=c", r#"{"code":"@scope/a=b:=c"}"#),
        ("ids=1", r#"{"ids":[1]}"#),
        ("ids=1 ids=2", r#"{"ids":[1,2]}"#),
        ("ids=[1,2]", r#"{"ids":[1,2]}"#),
        ("code:=null", r#"{"code":null}"#),
        ("code@=a.txt", r#"{"code":"two\r\nlines\n"}"#),
        ("filter@=-", r#"{"filter":{"count":2}}"#),
        ("--args -", r#"{"count":2}"#),
        ("--args @a.json count=3", r#"{"count":3,"code":"a"}"#),
        (r#"--args '{"x":1.10}'"#, r#"{"x":1.10}"#),
    ] {
        project
            .run_with_input("{\"count\":2}\n", &format!("call t {arguments} -- sh server"))
            .expect_success();
        assert_contains(project.read_or_empty("request"), &format!(r#""arguments":{expected}"#));
    }
}

#[test]
fn invalid_argument_is_reported_without_call() {
    let project = create_project();
    for (arguments, cause) in [
        ("code=a code=b", "more than once"),
        ("code:=nope", "`code` is not JSON"),
        ("code@=nothing.txt", "nothing.txt"),
        ("code@=- filter@=-", "only one argument"),
        ("--args [1]", "must be a JSON object"),
        (r#"'{"code":"a=b"}'"#, "--args"),
        ("a.json", "--from"),
        ("=1", "KEY=VALUE"),
    ] {
        project.run_command(&format!("call t {arguments} -- sh server")).expect_status(2, cause);
    }
    assert_eq!(project.read_or_empty("request"), "");
}

#[test]
fn suspicious_argument_is_sent_with_warning() {
    let project = create_project();
    project.run_command("call t cuont=1 -- sh server").expect_warning("Did you mean `count`?");
    project.run_command("call t code=@a.txt -- sh server").expect_warning("code@=a.txt");
    project.write("tool", r#"{"name":"t","inputSchema":{"type":5}}"#);
    project.run_command("call t count=1 -- sh server").expect_warning("KEY:=JSON");
}

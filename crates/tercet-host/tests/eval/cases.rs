//! Case files.

use serde_json::json;
use tercet_host::eval::{CaseFile, CaseFormat, MAX_CASES};
use tercet_testing::assert_contains;

#[test]
fn formats_give_same_cases_with_their_lines() {
    let first = r#"{"prompt": "A", "expect": ["t"], "arguments": {"day": "2026-07-01", "n": 1.5}}"#;
    let second = "{\"query\": \"B\",\r\n \"gold\": [], \"note\": 1}";
    let toml = "# Cases\n[[cases]]\nprompt = 'A'\nexpect = 't'\n[cases.arguments]\n\
                day = 2026-07-01\nn = 1.5\n\n[[cases]]\nprompt = 'B'\nexpect = []\n";
    for (text, lines) in [
        (format!("{first}\r\n\r\n{second}"), [1, 3]),
        (format!("[\n{first},\n{second}\n]\n"), [2, 3]),
        (toml.into(), [2, 9]),
        (toml.replace("[cases", "[case"), [2, 9]),
    ] {
        let file = CaseFile::parse(&text, CaseFormat::from_text(&text)).unwrap();
        let rows = file
            .cases
            .iter()
            .map(|case| json!([case.line, case.prompt, case.expect, case.arguments]));
        let arguments = json!({ "day": "2026-07-01", "n": 1.5 });
        let expected = [json!([lines[0], "A", ["t"], arguments]), json!([lines[1], "B", [], null])];
        assert_eq!(Vec::from_iter(rows), expected, "{text}");
        assert!(file.ignored_fields.is_empty());
    }
}

#[test]
fn invalid_case_is_rejected_with_its_line() {
    let deep = format!(r#"{{"arguments": {}{}}}"#, "[".repeat(200), "]".repeat(200));
    for (line, message) in [
        (r#"{"prompt": "A"}"#, "line 2: `expect` must be a list"),
        (r#"{"prompt": "A", "expect": [1]}"#, "line 2: `expect` must be a list"),
        (r#"{"prompt": " ", "expect": []}"#, "line 2: `prompt` must be a string"),
        (r#"{"prompt": "A", "expected": ["t"]}"#, "`expected`. Did you mean `expect`?"),
        (r#"{"prompt": "A", "expect": ["t"], "args": {}}"#, "Did you mean `arguments`?"),
        (r#"{"prompt": "A", "expect": ["t"], "arguments": "x"}"#, "must be an object"),
        (r#"{"prompt": "A", "expect": [], "arguments": {"a": 1}}"#, "`expect` has no tool"),
        (r#""A""#, "line 2: expected an object"),
        (r#"{"prompt": "A",}"#, "at line 2 column"),
        (&deep, "line 2: invalid JSON: recursion limit"),
    ] {
        let text = format!("{{\"prompt\": \"A\", \"expect\": []}}\n{line}\n");
        let error = CaseFile::parse(&text, CaseFormat::JsonLines).unwrap_err();
        assert_contains(error.to_string(), message);
    }
}

#[test]
fn file_without_cases_or_with_too_many_is_rejected() {
    for (text, format, message) in [
        ("\n".into(), CaseFormat::JsonLines, "no case"),
        ("# Nothing".into(), CaseFormat::Toml, "no case"),
        ("\n[servers.a]\nurl = 'x'".into(), CaseFormat::Toml, "line 2: unknown field `servers`"),
        ("{}".repeat(MAX_CASES + 1), CaseFormat::JsonLines, "more than 100000 cases"),
    ] {
        assert_contains(CaseFile::parse(&text, format).unwrap_err().to_string(), message);
    }
}

#[test]
fn unrelated_field_is_reported_as_ignored() {
    let text = r#"{"prompt": "A", "expect": [], "difficulty": 3}"#;
    let file = CaseFile::parse(text, CaseFormat::JsonLines).unwrap();
    assert_eq!(Vec::from_iter(file.ignored_fields), ["difficulty"]);
}

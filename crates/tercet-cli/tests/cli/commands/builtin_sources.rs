use serde_json::json;
use tercet_testing::assert_contains;

use crate::support::{TestProject, create_database, parse_json};

fn create_project() -> TestProject {
    let project = TestProject::new();
    let script = "CREATE TABLE items (name TEXT, stock INTEGER);
                  INSERT INTO items VALUES ('茶', 9007199254740993), ('a' || char(10) || 'b', 7), (NULL, NULL)";
    create_database(&project.path("shop.db"), script);
    project
}

#[test]
fn list_prints_all_primitives_and_show_prints_details() {
    let project = create_project();
    let overview = project.run_command("list shop.db").expect_success();
    for expected in
        ["Tools 2", "run_sql_query ", "db://shop/tables/{table}", "db://shop/schema", "analyze"]
    {
        assert_contains(&overview, expected);
    }
    let detail = project.run_command("list shop.db --show run_sql_query").expect_success();
    for expected in ["read-only", "query  string · required", "tercet call run_sql_query query=…"]
    {
        assert_contains(&detail, expected);
    }
    assert_contains(
        project.run_command("list shop.db --show analyze").expect_success(),
        "question  string · required",
    );
    assert_contains(
        project.run_command("list shop.db --show db://shop/schema").expect_success(),
        "tercet read",
    );
}

#[test]
fn rows_print_as_table_and_truncation_warns_on_stderr() {
    let project = create_project();
    let call = "call run_sql_query query='select * from items' --from shop.db";
    let table = "\
name             stock
────  ────────────────
茶    9007199254740993
a\\nb                 7
NULL              NULL
";
    assert_eq!(project.run_command(call).expect_success(), table);
    assert_eq!(
        project
            .run_command(&format!("{call} --max-rows 1"))
            .expect_warning("row limit")
            .lines()
            .count(),
        3
    );
    project.run_command(&format!("{call} -o rows.json")).expect_success();
    assert_contains(
        project.read("rows.json"),
        r#""rows":[["茶","9007199254740993"],["a\nb",7],[null,null]]"#,
    );
}

#[test]
fn write_prints_affected_row_count() {
    let project = create_project();
    let config = "databases.shop.url = 'shop.db'
        expose.a = { tool = 'a', writes = true, sql = 'UPDATE items SET stock = 1' }
        expose.b = { tool = 'b', writes = true, sql = 'DELETE FROM items WHERE name IS NULL RETURNING stock' }";
    std::fs::write(project.path("tercet.toml"), config).unwrap();
    assert_eq!(project.run_command("call a").expect_success(), "3 rows affected\n");
    assert_eq!(
        project.run_command("call b").expect_success(),
        "stock\n─────\n    1\n1 row affected\n"
    );
}

#[test]
fn resource_and_prompt_print_as_text() {
    let project = create_project();
    let schema = project.run_command("read db://shop/schema --from shop.db").expect_success();
    assert!(schema.starts_with("CREATE TABLE items"), "{schema}");
    let prompt =
        project.run_command("prompt analyze 'question=Is a=b?' --from shop.db").expect_success();
    assert_contains(&prompt, &schema);
    assert_contains(&prompt, "Is a=b?");
}

#[test]
fn errors_have_exit_status_and_valid_json() {
    let project = create_project();
    for (line, status, cause) in [
        ("call run_sql_query query='select * from itmes'", 1, "items"),
        ("call run_sql_query", 1, "query"),
        ("call run_sql_query 'select 1'", 2, "KEY=VALUE"),
        ("call run_sql_query --frm x", 2, "--frm"),
        ("list nothing.db", 2, "nothing.db"),
        ("call run_sql_qeury", 3, "Did you mean `run_sql_query`?"),
        ("list --show analyse", 3, "Did you mean `analyze`?"),
        ("prompt analyse", 3, "Did you mean `analyze`?"),
        ("prompt analyze qestion=x", 3, "Did you mean `question`?"),
        ("read db://shop/schem", 3, "Did you mean `db://shop/schema`?"),
        ("read db://shop/tables/itmes", 3, "Did you mean `db://shop/tables/items`?"),
    ] {
        assert_eq!(
            project
                .run_command(&format!("{line} --from shop.db"))
                .expect_status(status, cause)
                .stdout,
            ""
        );

        let output = project.run_command(&format!("{line} --from shop.db --json"));
        let document = parse_json(&output.stdout);
        assert_eq!(output.status, Some(status));
        assert_eq!(document["isError"] == json!(true), status == 1);
        let pointer = if status == 1 { "/content/0/text" } else { "/error/message" };
        assert_contains(document.pointer(pointer).unwrap(), cause);
    }
}

#[test]
fn closed_stdout_pipe_exits_with_0() {
    for line in ["list --demo", "read db://shop/schema --demo --json", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = TestProject::new().build_command(line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]), "{line}");
    }
}

#[test]
fn commands_have_help_examples_and_shell_completions() {
    let project = TestProject::new();
    for command in ["list", "call", "read", "prompt", "login", "completions"] {
        let help = project.run_command(&format!("{command} --help")).expect_success();
        assert_contains(help, &format!("Examples:\n  tercet {command} "));
    }
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert_contains(
            project.run_command(&format!("completions {shell}")).expect_success(),
            "max-rows",
        );
    }
}

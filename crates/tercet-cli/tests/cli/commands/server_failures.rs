use tercet_testing::assert_contains;

use crate::support::{TestProject, collect_field, parse_json};

#[test]
fn server_failure_reports_name_and_cause() {
    for (case, cause) in [
        ("*) echo 'API_KEY is not set' >&2; exit 7 ;;", "API_KEY is not set"),
        ("*) echo 'usage: server FILE'; exit 7 ;;", "usage: server FILE"),
        ("*tools/call*) exit 7 ;;", "7"),
        (r#"*tools/call*) printf '\033[2Jgone' >&2; kill -9 $$ ;;"#, r"\x1b[2Jgone"),
        (r#"*tools/list*) reply '{"tools":5}' ;;"#, "without `tools`"),
        (r#"*tools/call*) tr '\0' x </dev/zero ;;"#, "over the limit"),
    ] {
        let output = TestProject::with_mock_server(case)
            .run_command("call t --json -- sh server")
            .expect_status(3, cause);
        assert_contains(&parse_json(&output.stdout)["error"]["message"], "the server `sh`");
    }
    let project = TestProject::with_mock_server(r#"*) echo "refused: $*" >&2; exit 7 ;;"#);
    let line = "list -- sh server /some/folder --api-key hunter2-a db://me:hunter2-b@host --token=hunter2-c";
    assert!(
        !project
            .run_command(line)
            .expect_status(3, "refused: /some/folder")
            .stderr
            .contains("hunter2")
    );
    let output = TestProject::new().run_command("list -- ./no-such-server --token secret");
    assert!(
        !output
            .expect_status(3, "`./no-such-server` could not be started")
            .stderr
            .contains("secret")
    );
}

#[test]
fn hanging_or_flooding_server_times_out() {
    let cases = [
        "*) sleep 600 ;;",
        "*tools/call*) sleep 600 ;;",
        "*tools/call*) yes noise ;;",
        "*tools/call*) yes noise >&2 ;;",
        r#"*tools/call*) yes '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}' ;;"#,
        r#"*tools/call*) yes '{"jsonrpc":"2.0","id":1,"method":"ping"}' ;;"#,
    ];
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(move || {
                let output = TestProject::with_mock_server(case)
                    .run_command("call t --timeout 1 -- sh server");
                assert!(output.expect_status(3, "the server `sh`").stderr.len() < 10_000, "{case}");
            });
        }
    });
}

#[test]
fn non_json_stdout_and_verbose_stderr_are_tolerated() {
    let cases = r#"*tools/call*) printf 'Welcome!\n\n{oops\n'; yes log | head -n 100000 >&2; reply "$(cat result)" ;;"#;
    let output = TestProject::with_mock_server(cases).run_command("call t -- sh server");
    assert_eq!((output.status, &*output.stdout), (Some(0), "done\n"), "{output:?}");
}

#[test]
fn cyclic_pagination_stops_without_duplicates() {
    let project = TestProject::with_mock_server(
        r#"*tools/list*) reply "{\"tools\":[$(cat tool)],\"nextCursor\":\"same\"}" ;;
           *resources/list*) reply "{\"resources\":[{\"uri\":\"x:y\",\"name\":\"y\"}],\"nextCursor\":\"$id\"}" ;;"#,
    );
    let listing = parse_json(
        &project.run_command("list --json -- sh server").expect_warning("`sh`: its pages repeat"),
    );
    assert_eq!(collect_field(&listing["tools"], "name"), ["t"]);
    assert_eq!(collect_field(&listing["resources"], "uri"), ["x:y"]);
}

#[test]
fn name_collision_error_suggests_server_entry() {
    let project = TestProject::with_mock_server("");
    assert_eq!(project.run_command("call t --demo -- sh server").expect_success(), "done\n");
    project.write("tool", r#"{"name":"run_sql_query","inputSchema":{"type":"object"}}"#);
    project
        .run_command("list --demo -- sh server")
        .expect_status(2, "sh both offer")
        .expect_status(2, "[servers.NAME]");
}

use std::net::TcpListener;

use tercet_testing::assert_contains;

use crate::support::{TestProject, build_tercet_command};

#[test]
fn bad_usage_exits_with_2_and_names_the_cause() {
    let project = TestProject::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (args, cause) in [
        (&[][..], "--demo"),
        (&["shpo.db"], "shpo.db"),
        (&["other://me:secret@localhost/shop"], "other://"),
        (&["--demo", "--listen", "0.0.0.0:0"], "only on loopback"),
        (&["--demo", "--listen", "[::]:0"], "only on loopback"),
        (&["--demo", "--listen", &taken], &taken),
        (&["--demo", "--max-rows", "0"], "--max-rows"),
        (&["--demo", "--max-bytes", "9"], "at least 256"),
        (&["--demo", "--timeout", "0"], "above 0"),
        (&["--demo", "--timeout", "inf"], "above 0"),
    ] {
        let output = project.build_command("serve").args(args).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{args:?}");
        assert_contains(&message, cause);
        assert!(!message.contains("secret"));
    }
    assert_eq!(project.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn a_number_out_of_range_is_told_its_bound() {
    for (line, cause) in [
        ("list --max-rows 0", "at least 1"),
        ("list --max-rows 99999999999999999999", "too large"),
        ("search a --limit 0", "at least 1"),
        ("check --context-window 0", "at least 1"),
        ("ask a --max-tokens 0", "at least 1"),
        ("ask a --max-turns 0", "at least 1"),
        ("ask a --max-content 1k", "a whole number"),
    ] {
        let output = build_tercet_command(&Vec::from_iter(line.split(' '))).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{line}");
        assert_contains(String::from_utf8(output.stderr).unwrap(), cause);
    }
}

#[test]
fn help_has_examples() {
    for args in [&["--help"][..], &["serve", "--help"]] {
        let output = build_tercet_command(args).output().unwrap();
        assert!(output.status.success());
        assert_contains(String::from_utf8(output.stdout).unwrap(), "tercet serve --demo --http");
    }
}

#[test]
fn stdio_is_silent_away_from_a_terminal() {
    let output = build_tercet_command(&["serve", "--demo"]).output().unwrap();
    assert_eq!((output.status.code(), output.stdout, output.stderr), (Some(0), vec![], vec![]));
}

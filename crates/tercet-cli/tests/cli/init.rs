//! `tercet init`.

use std::fs;

use tercet_testing::assert_contains;

use crate::support::{TestProject, create_database};

fn create_project() -> TestProject {
    let project = TestProject::with_sample_files("");
    fs::remove_file(project.config_path()).unwrap();
    project
}

#[test]
fn generated_config_matches_its_sources() {
    let special_name = "é \"${x}\".db";
    for sources in [
        &["shop.db", "old/shop.db", special_name, "docs"][..],
        &["--demo"],
        &["--demo", "shop.db", "--resources-as-tools", "--max-rows", "1", "--timeout", "2.5"],
    ] {
        let project = create_project();
        for path in ["old/shop.db", special_name] {
            create_database(&project.path(path), "CREATE TABLE other (x)");
        }
        assert_eq!(project.run_args(&[&["init"], sources].concat()).into_parts().0, 0);
        let query = ["call", "run_sql_query", "query=VALUES (1), (2)", "database=shop", "--json"];
        for command in [&["list", "--json"][..], &query] {
            let operands = sources.iter().flat_map(|source| match project.path(source).exists() {
                true => vec!["--from", source],
                false => vec![*source],
            });
            let direct_output = project
                .run_args(&command.iter().copied().chain(operands).collect::<Vec<_>>())
                .into_parts();
            assert_eq!(project.run_args(command).into_parts(), direct_output, "{sources:?}");
        }
        assert_eq!(project.run_args(&["list"]).into_parts().0, 0);
    }
}

#[test]
fn existing_config_or_invalid_source_writes_nothing() {
    let project = TestProject::with_sample_files("# Mine");
    let (status, _, stderr) = project.run_args(&["init", "shop.db"]).into_parts();
    assert_eq!((status, &*project.read("tercet.toml")), (2, "# Mine"));
    assert_contains(stderr, "already exists");

    let project = create_project();
    for source in [&["shpo.db"][..], &["http://"], &["saved.json"], &["docs", "--history"]] {
        assert_eq!(project.run_args(&[&["init"], source].concat()).into_parts().0, 2, "{source:?}");
        assert!(fs::metadata(project.config_path()).is_err());
    }
}

#[test]
fn template_examples_work_when_uncommented() {
    let project = create_project();
    assert_eq!(project.run_args(&["init"]).into_parts().0, 0);
    assert_contains(project.run_args(&["list"]).stderr, "exposes nothing");

    let config = project.read("tercet.toml");
    let lines = config.lines().filter_map(|line| line.strip_prefix("# "));
    let keys: Vec<_> = lines.filter(|line| !line.starts_with(char::is_uppercase)).collect();
    project.write("tercet.toml", keys.join("\n"));
    assert_eq!(project.run_args(&["read", "greetings://Ada"]).stdout.trim_end(), "Hello, Ada.");
}

#[test]
fn committed_schema_is_current() {
    let committed =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tercet.schema.json"));
    let schema = TestProject::new().run_command("init --schema").stdout;
    assert!(
        committed.unwrap().lines().eq(schema.lines()),
        "run: tercet init --schema > tercet.schema.json"
    );
}

#[test]
fn password_is_replaced_with_variable() {
    for (url, line, variable) in [
        (
            "postgres://me:a#hunter2@c/%d@127.0.0.1:1/shop",
            "url = \"postgres://me@127.0.0.1:1/shop\"",
            "SHOP_PASSWORD",
        ),
        ("postgres://me@127.0.0.1:1/shop?password=hunter2", "url = \"${SHOP_URL}\"", "SHOP_URL"),
    ] {
        let project = create_project();
        let (status, _, stderr) = project.run_args(&["init", url]).into_parts();
        let config = project.read("tercet.toml");
        assert!(
            status == 0 && !stderr.contains("hunter2") && !config.contains("hunter2"),
            "{stderr}"
        );
        assert_contains(config, line);
        assert_contains(stderr, &format!("${{{variable}}}"));
        assert_contains(project.run_args(&["serve"]).stderr, &format!("`{variable}` is not set"));
        assert!(
            project.build_command("serve").env(variable, url).output().unwrap().status.success()
        );
    }
}

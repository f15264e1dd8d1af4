//! The `tercet.toml` examples in the manual.

use std::fs;

use tercet::{RawJson, Schema};

use crate::support::{TestProject, create_database};

fn read_repository_file(path: &str) -> String {
    fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
        .replace('\r', "")
}

/// Returns the language and the text of each fenced code block in `page`.
fn parse_code_blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

/// Appends each `toml` block to `tercet.toml`, and runs each `console` block in its directory.
#[test]
fn guide_output_matches_commands() {
    let (page, project, mut config) = (
        read_repository_file("docs/guide/choosing-a-primitive.md"),
        TestProject::with_sample_files(""),
        String::new(),
    );
    let mut command_count = 0;
    for (language, text) in parse_code_blocks(&page) {
        if language == "toml" {
            config += text;
            project.write("tercet.toml", &config);
            continue;
        }
        assert_eq!(language, "console");
        for exchange in text.split("$ tercet ").skip(1) {
            let (command, expected) = exchange.split_once('\n').unwrap();
            let (_, stdout, stderr) =
                project.run_args(&command.split(' ').collect::<Vec<_>>()).into_parts();
            assert_eq!((stdout + &stderr).trim_end(), expected.trim_end(), "{command}");
            command_count += 1;
        }
    }
    assert!(command_count >= 4);
}

#[test]
fn reference_examples_load_and_match_schema() {
    let schema =
        Schema::new(&RawJson::parse(read_repository_file("tercet.schema.json")).unwrap()).unwrap();
    let page = read_repository_file("docs/reference/configuration.md");
    let examples: Vec<_> =
        parse_code_blocks(&page).into_iter().filter(|(language, _)| *language == "toml").collect();
    assert!(examples.len() >= 6);
    for (_, example) in examples {
        let database = "[databases.shop]\nurl = 'demo:shop'\nad_hoc = true\n";
        let config =
            format!("{example}{}", if example.contains("[databases") { "" } else { database });
        let project = TestProject::with_sample_files(&config);
        create_database(&project.path("shop.db"), "CREATE TABLE orders (product, total, month)");
        let output =
            project.build_command("list").env("SUPPORT_TOKEN", "hunter2").output().unwrap();
        assert_eq!(
            (output.status.code(), &*String::from_utf8_lossy(&output.stderr)),
            (Some(0), "")
        );
        schema.validate(&toml::from_str::<serde_json::Value>(&config).unwrap().into()).unwrap();
    }
}

//! The limits on files and options, each of which one run of a command reaches.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Map, Value, json};

use super::{Cost, Fixture, Limit, Measurement, Work};
use crate::TIMEOUT;
use crate::postgres::capture_stdout;
use crate::server::build_command;
use crate::usage::read_peak_megabytes;

/// Writes input files of the given size, and returns Tercet's arguments, separated by spaces.
pub(super) type PrepareCommand = fn(&Fixture<'_>, usize) -> Result<String>;

const fn define_limit(
    name: &'static str,
    maximum: usize,
    expected_texts: &'static [&'static str],
    prepare: PrepareCommand,
) -> Limit {
    Limit::new(name, maximum, expected_texts, Work::Command(prepare))
}

const SKILL_HEAD: &str = "---\nname: a\ndescription: A skill.\n---\n";
const SHOW_SKILL: &str = "list --skills skills --show a";
const CASE: &str = "{\"prompt\": \"Run a query\", \"expect\": [\"run_sql_query\"]}\n";
const RANK_CASES: &str = "eval cases.jsonl --demo --ranking --offline";

pub(super) const LIMITS: &[Limit] = &[
    define_limit("data: table, bytes", 4 << 30, &["4 GiB", "engine"], |fixture, size| {
        fixture.write_sparse_file("t.csv", &"a,b\n".repeat(100_000), size)?;
        Ok(build_count_command("t.csv"))
    })
    .with_rejection_only(),
    define_limit("data: files", 10_000, &["10000"], |fixture, size| {
        fixture.write_files(size, |index| (format!("t/{index}.csv"), format!("a\n{index}\n")))?;
        Ok(build_count_command("t/*.csv"))
    }),
    define_limit("data: tables", 1000, &["1000"], |fixture, size| {
        fixture
            .write_files(size - 1, |index| (format!("t{index}.csv"), format!("c{index}\n1\n")))?;
        fixture.write_file("t.csv", "a\n1\n")?;
        Ok(build_count_command("*.csv"))
    }),
    define_limit("data: columns", 2000, &["2000"], |fixture, size| {
        let header = join_items(size, |index| format!("c{index}"));
        let row = join_items(size, |index| index.to_string()) + "\n";
        fixture.write_file("t.csv", format!("{header}\n{}", row.repeat(100)))?;
        Ok(build_count_command("t.csv"))
    }),
    define_limit("data: row, bytes", 16 << 20, &["16 MiB"], |fixture, size| {
        fixture.write_file("t.csv", format!("a\n{}\n", "x".repeat(size)))?;
        Ok(build_count_command("t.csv"))
    }),
    define_limit("data: gzip, bytes", 64 << 20, &["200 times"], |fixture, size| {
        let text = format!("{}\n", "x".repeat(1023)).repeat(size / 1024 + 1);
        fixture.write_file("t.csv", &text[..size])?;
        capture_stdout(Command::new("gzip").arg("t.csv").current_dir(fixture.directory))?;
        Ok(build_count_command("t.csv.gz"))
    }),
    define_limit("workbook: expansion", 64 << 20, &["200 times"], |fixture, size| {
        fixture.write_workbook("xl/worksheets/sheet1.xml", 1000, size)
    })
    .with_rejection_only(),
    define_limit("workbook: strings, bytes", 256 << 20, &["256 MiB"], |fixture, size| {
        fixture.write_workbook("xl/sharedStrings.xml", size / 100, size)
    })
    .with_rejection_only(),
    define_limit("workbook: bytes", 2 << 30, &["2 GiB"], |fixture, size| {
        fixture.write_workbook("xl/worksheets/sheet1.xml", size / 100, size)
    })
    .with_rejection_only(),
    define_limit("OpenAPI: bytes", 128 << 20, &["128 MiB"], |fixture, size| {
        let schema =
            json!({"type": "string", "description": "Some words. ".repeat(80)}).to_string();
        let schemas = join_items(size / 1024, |index| format!(r#""s{index}":{schema}"#));
        let members = format!(r#""components":{{"schemas":{{{schemas}}}}}"#);
        fixture.write_api(&pad_text(&build_document(&members, &json!({})), size))
    }),
    define_limit("OpenAPI: values", 20_000_000, &["20000000"], |fixture, size| {
        let members = format!(r#""x-values":[{}0]"#, "0,".repeat(size));
        fixture.write_api(&build_document(&members, &json!({})))
    })
    .with_rejection_only(),
    define_limit("OpenAPI: nesting", 255, &["255"], |fixture, size| {
        let members = format!(r#""x-lists":{}{}"#, "[".repeat(size - 1), "]".repeat(size - 1));
        fixture.write_api(&build_document(&members, &json!({})))
    }),
    define_limit("OpenAPI: files", 4096, &["4096"], |fixture, size| {
        let get_target = |index| json!({"$ref": format!("{index}.json")});
        fixture.write_files(size, |index| {
            let operation = json!({"get": {"operationId": format!("get{index}")}});
            (format!("{index}.json"), operation.to_string())
        })?;
        let command = fixture.write_paths(size, get_target)?;
        Ok(format!("{command} --show get{}", size - 1))
    }),
    define_limit("OpenAPI: operations", 50_000, &["50000"], |fixture, size| {
        let command = fixture.write_paths(size, |index| {
            let parameter = json!({"name": "q", "in": "query", "schema": {"type": "string"}});
            json!({"get": {"operationId": format!("get{index}"), "parameters": [parameter]}})
        })?;
        Ok(format!("{command} --show get0"))
    }),
    define_limit("OpenAPI: parameters", 500, &["500"], |fixture, size| {
        let build_parameter = |index| json!({"name": format!("p{index}"), "in": "query"});
        let parameters = Vec::from_iter((0..size).map(build_parameter));
        let operation = json!({"operationId": "get0", "parameters": parameters});
        Ok(fixture.write_paths(1, |_| json!({"get": operation}))? + " --show get0")
    }),
    define_limit("skill: front matter, bytes", 64 << 10, &["65536"], |fixture, size| {
        let yaml = pad_text("\nname: a\ndescription: A skill.\n#", size - 1);
        fixture.write_file("skills/a/SKILL.md", format!("---{yaml}\n---\n"))?;
        Ok(SHOW_SKILL.into())
    }),
    define_limit("skill: files", 512, &["512"], |fixture, size| {
        fixture.write_file("skills/a/SKILL.md", SKILL_HEAD)?;
        fixture.write_files(size - 1, |index| (format!("skills/a/{index}.md"), "Text".into()))?;
        Ok(SHOW_SKILL.into())
    }),
    define_limit("skill: bytes", 16 << 20, &["16777216"], |fixture, size| {
        fixture.write_file("skills/a/SKILL.md", SKILL_HEAD)?;
        fixture.write_file("skills/a/large.md", pad_text("Text", size - SKILL_HEAD.len()))?;
        Ok(SHOW_SKILL.into())
    }),
    define_limit("skills: files", 100_000, &["100000"], |fixture, size| {
        fixture.write_files(size, |index| (format!("skills/{index}.md"), String::new()))?;
        Ok(SHOW_SKILL.into())
    })
    .with_rejection_only(),
    define_limit("notes, bytes", 1 << 20, &["1 MiB"], |fixture, size| {
        let format_note = |index| format!("- Rule {index:06}: revenue is the total of `orders`.\n");
        let notes = String::from_iter((0..size / format_note(0).len()).map(format_note));
        fixture.write_context("notes", &pad_text(&notes, size))
    }),
    define_limit("dbt manifest, bytes", 256 << 20, &["256 MiB"], |fixture, size| {
        // As in a real manifest, most of the bytes are code, which Tercet does not use.
        let code = "select 1 union all ".repeat(1000);
        let nodes = join_items(size / 20_000, |index| {
            let members = format!(r#""name":"m{index}","description":"Model {index}""#);
            format!(r#""model.m{index}":{{"resource_type":"model",{members},"raw_code":"{code}"}}"#)
        });
        let metadata = json!({"dbt_schema_version": "dbt/manifest/v12.json"});
        let manifest = format!(r#"{{"metadata":{metadata},"nodes":{{{nodes}}}}}"#);
        fixture.write_context("dbt", &pad_text(&manifest, size))
    }),
    define_limit("eval: cases", 100_000, &["100000"], |fixture, size| {
        fixture.write_file("cases.jsonl", CASE.repeat(size))?;
        Ok(RANK_CASES.into())
    })
    .with_rejection_only(),
    define_limit("eval: case file, bytes", 128 << 20, &["128 MiB"], |fixture, size| {
        fixture.write_sparse_file("cases.jsonl", CASE, size)?;
        Ok(RANK_CASES.into())
    })
    .with_rejection_only(),
    define_limit("eval: trials", 1_000_000, &["1000000"], |fixture, size| {
        fixture.write_file("cases.jsonl", CASE)?;
        Ok(fixture.build_eval_command(&format!("--demo --repeat {size}")))
    })
    .with_rejection_only(),
    define_limit("eval: concurrency", 256, &["256"], |fixture, size| {
        fixture.write_file("cases.jsonl", CASE)?;
        Ok(fixture.build_eval_command(&format!("--demo --concurrency {size}")))
    })
    .with_rejection_only(),
    define_limit("eval: cases for a tool", 50, &["50"], |fixture, size| {
        Ok(fixture.build_eval_command(&format!("--demo --generate --cases-per-tool {size}")))
    })
    .with_rejection_only(),
    define_limit("eval: tools to generate for", 500, &["500", "--tool"], |fixture, size| {
        fixture
            .write_paths(size, |index| json!({"get": {"operationId": format!("get{index}")}}))?;
        Ok(fixture
            .build_eval_command(&format!("api.json --api-url {} --generate", fixture.api_url)))
    })
    .with_rejection_only(),
    define_limit("chart: rows", 10_000, &["10000"], |_, size| {
        Ok(build_chart_command("scatter", "i, i * i % 97", size))
    }),
    define_limit("chart: series", 8, &["limit is 8"], |_, size| {
        let series = join_items(size, |index| format!("i + {index} AS s{index}"));
        Ok(build_chart_command("line", &format!("i AS year, {series}"), 100))
    }),
    define_limit("chart: bars", 200, &["200"], |_, size| {
        Ok(build_chart_command("bar", "'bar' || i, i", size))
    }),
];

/// Runs the command that `prepare` returns. It counts as rejected if its exit status is not 0.
pub(super) fn measure_command(
    fixture: &Fixture<'_>,
    prepare: PrepareCommand,
    size: usize,
) -> Result<Measurement> {
    let (arguments, log_path) = (prepare(fixture, size)?, fixture.directory.join("output.log"));
    let (initial_cpu, start_time) = (get_children_cpu()?, Instant::now());
    let log = File::create(&log_path)?;
    let mut process = build_command(fixture.tercet, fixture.directory)?
        .args(arguments.split(' '))
        .stdout(Stdio::from(log.try_clone()?))
        .stderr(log)
        .spawn()?;
    // The peak is sampled, since the one from `getrusage` would include this process's memory.
    let mut megabytes = 0.0;
    let status = loop {
        megabytes = read_peak_megabytes(process.id()).unwrap_or(megabytes);
        if let Some(status) = process.try_wait()? {
            break status;
        }
        if start_time.elapsed() > TIMEOUT {
            process.kill()?;
            bail!("the command timed out after {TIMEOUT:?}, with {}", process.wait()?);
        }
        thread::sleep(Duration::from_millis(1));
    };
    ensure!(status.code().is_some(), "the command ended with {status}");
    let rejection = (!status.success()).then(|| fs::read_to_string(log_path)).transpose()?;
    Ok(Measurement { cost: Cost::new(get_children_cpu()? - initial_cpu, megabytes), rejection })
}

/// Returns the CPU time of all child processes that have exited.
fn get_children_cpu() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let microseconds = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(microseconds.try_into()?))
}

impl Fixture<'_> {
    fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.directory.join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(fs::write(path, contents)?)
    }

    /// Writes the name and the contents that `build_file` returns for each index below `count`.
    fn write_files(
        &self,
        count: usize,
        build_file: impl Fn(usize) -> (String, String),
    ) -> Result<()> {
        (0..count).map(build_file).try_for_each(|(name, text)| self.write_file(&name, text))
    }

    fn write_sparse_file(&self, name: &str, prefix: &str, size: usize) -> Result<()> {
        self.write_file(name, prefix)?;
        Ok(File::options().write(true).open(self.directory.join(name))?.set_len(size as u64)?)
    }

    /// Writes a ZIP archive whose only part declares `expanded_bytes`, and returns a query on it.
    fn write_workbook(
        &self,
        part_name: &str,
        compressed_bytes: usize,
        expanded_bytes: usize,
    ) -> Result<String> {
        let encode = |number: usize| (number as u32).to_le_bytes();
        // The fields that both headers have: the version, deflate, the sizes and the name's length.
        let sizes = [compressed_bytes, expanded_bytes, part_name.len()].map(encode).concat();
        let fields = [&[20, 0, 0, 0, 8, 0][..], &[0; 8], &sizes].concat();
        let name = part_name.as_bytes();
        let part = [b"PK\x03\x04", &fields[..], name, &vec![0; compressed_bytes]].concat();
        let directory = [b"PK\x01\x02\x14\0", &fields[..], &[0; 14], name].concat();
        let location = [directory.len(), part.len()].map(encode).concat();
        let end = [b"PK\x05\x06\0\0\0\0\x01\0\x01\0", &location[..], &[0; 2]].concat();
        self.write_file("t.xlsx", [part, directory, end].concat())?;
        Ok(build_count_command("t.xlsx"))
    }

    /// Writes the OpenAPI `document`, and returns the command that lists it.
    fn write_api(&self, document: &str) -> Result<String> {
        self.write_file("api.json", document)?;
        Ok(format!("list api.json --api-url {}", self.api_url))
    }

    /// Like [`write_api`](Self::write_api), for a document of `count` path items.
    fn write_paths(&self, count: usize, build_item: impl Fn(usize) -> Value) -> Result<String> {
        let paths =
            Map::from_iter((0..count).map(|index| (format!("/{index:05}"), build_item(index))));
        self.write_api(&build_document(r#""tags":[]"#, &paths.into()))
    }

    /// Writes `text` as the file of a database's setting `key`, and returns a search of its schema.
    fn write_context(&self, key: &str, text: &str) -> Result<String> {
        self.write_file("context", text)?;
        let config =
            format!("[databases.shop]\nurl = 'demo:shop'\nad_hoc = true\n{key} = 'context'");
        self.write_file("tercet.toml", config)?;
        Ok("call describe_schema search=revenue".into())
    }

    /// Each of these commands is rejected before it sends a request to the model.
    fn build_eval_command(&self, options: &str) -> String {
        format!("eval cases.jsonl {options} --offline --model openai:m --base-url {}", self.api_url)
    }
}

/// Returns an OpenAPI document with `paths` and the JSON text `members`.
fn build_document(members: &str, paths: &Value) -> String {
    format!(
        r#"{{"openapi":"3.1.0","info":{{"title":"A","version":"1"}},"paths":{paths},{members}}}"#
    )
}

fn build_count_command(pattern: &str) -> String {
    build_query_command("SELECT count(*) FROM t", &format!("--from {pattern}"))
}

fn build_chart_command(kind: &str, columns: &str, row_count: usize) -> String {
    let query = format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {row_count}) \
         SELECT {columns} FROM n"
    );
    build_query_command(&query, &format!("--demo --output chart.svg --chart {kind}"))
}

/// Spaces separate the arguments of a command, so those in `query` become tabs.
fn build_query_command(query: &str, options: &str) -> String {
    format!("call run_sql_query query={} {options}", query.replace(' ', "\t"))
}

fn join_items(count: usize, format_item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(format_item)).join(",")
}

/// Appends spaces to `text`, up to `size` bytes.
fn pad_text(text: &str, size: usize) -> String {
    [text, &" ".repeat(size - text.len())].concat()
}

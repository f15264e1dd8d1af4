//! Runs a program with arguments. No shell parses them, and no value can become an option.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use tercet::RawObject;
use tercet::process::{ProcessTree, describe_program, inherit_environment, redact_proxy_urls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::RunOptions;
use crate::data::is_binary;
use crate::declared::error::{KeyPath, Result, RunError};
use crate::declared::format::Argument;
use crate::declared::loader::Loader;
use crate::declared::output::Data;
use crate::declared::template::{Template, expand_list};
use crate::http::list_items;

const SEPARATORS: [char; 2] = ['/', '\\'];
const COMMAND_LINE_HINT: &str =
    " No shell reads `command`, so list the program and each argument as a separate item.";

/// Programs that run an argument as code, and the suffixes of the options that precede it.
const INTERPRETERS: [(&[&str], &[&str]); 4] = [
    (&["sh", "ash", "bash", "dash", "fish", "ksh", "zsh", "python"], &["c"]),
    (&["node", "perl", "ruby"], &["e", "-eval", "-print"]),
    (&["cmd"], &["/c", "/k"]),
    (&["powershell", "pwsh"], &["-c", "-command"]),
];

pub(in crate::declared) struct Command {
    program: PathBuf,
    /// The arguments of a group are omitted, or repeated, together.
    groups: Vec<Vec<Template>>,
    env: Vec<(String, Template)>,
    cwd: PathBuf,
    stdin: Option<Template>,
}

impl Command {
    pub(super) fn load(loader: &mut Loader, words: &[Argument]) -> Option<Self> {
        let (entry, context) = (loader.entry, loader.context);
        let mut groups: Vec<Vec<Template>> = Vec::new();
        for (index, argument) in words.iter().enumerate() {
            let key_path = &["command", &*index.to_string()];
            let words = match argument {
                Argument::Single(word) => std::slice::from_ref(word),
                Argument::Group(words) => words,
            };
            let mut group = Vec::new();
            for word in words {
                let word = loader.expand_text(key_path, word).unwrap_or_default();
                let preceding: Vec<_> = groups.iter().flatten().chain(&group).collect();
                check_word(loader, key_path, &preceding, &word);
                group.push(word);
            }
            loader.require_one_list(key_path, &group);
            groups.push(group);
        }
        let mut env = Vec::new();
        for (name, value) in entry.env.iter().flatten() {
            let value = loader.expand_text(&["env", name], &value.to_text());
            env.extend(value.map(|value| (name.clone(), value)));
        }
        let stdin = entry.stdin.as_ref().map(|text| loader.parse_text(&["stdin"], text));
        let cwd = context.variables.expand(entry.cwd.as_deref().unwrap_or_default());
        let cwd = context.directory.join(loader.ok_or_report(&["cwd"], cwd)?);
        if !cwd.is_dir() {
            loader.add_error(&["cwd"], format!("There is no directory {}.", cwd.display()));
        }

        let (Some(Argument::Single(_)), Some([program])) =
            (words.first(), groups.first().map(Vec::as_slice))
        else {
            loader.add_error(&["command"], "A command starts with the name of its program.");
            return None;
        };
        // A bare name is looked up on the `PATH`.
        let program = match Path::new(program.prefix()) {
            path if path.components().count() > 1 => context.directory.join(path),
            name => name.into(),
        };
        groups.remove(0);
        Some(Self { program, groups, env, cwd, stdin })
    }

    /// Lists the words of the command line, and each environment variable as `NAME=value`.
    pub(super) fn list_literals(&self) -> Vec<String> {
        let arguments = self.groups.iter().flatten().map(Template::to_literal_text);
        let env =
            self.env.iter().map(|(name, value)| format!("{name}={}", value.to_literal_text()));
        [self.program.display().to_string()].into_iter().chain(arguments).chain(env).collect()
    }

    pub(super) async fn run(&self, values: &RawObject, options: RunOptions) -> Result<Data> {
        let mut command = tokio::process::Command::new(&self.program);
        command.current_dir(&self.cwd).env_clear();
        for (name, template) in &self.env {
            if template.try_render(values).is_some() {
                command.env(name, render_word(template, values, false)?);
            }
        }
        inherit_environment(&mut command);
        for group in &self.groups {
            let names = || group.iter().flat_map(Template::params);
            let has_values =
                |values: &RawObject| names().all(|name| values.get_non_null(name).is_some());
            for values in expand_list(group, values).into_iter().filter(has_values) {
                for template in group {
                    command.arg(render_word(template, &values, true)?);
                }
            }
        }
        let stdin = self.stdin.as_ref().map(|text| text.render_text(values));
        options.apply_timeout(run_process(command, stdin, options)).await
    }
}

/// Renders `template`. A leading `-` is rejected even after `--`, which some programs ignore.
fn render_word(template: &Template, values: &RawObject, is_argument: bool) -> Result<String> {
    const OPTION_ERROR: &str =
        "it cannot start with `-`, which the program would parse as an option";
    let mut path_values = Vec::new();
    let word = template.render(|name, before| {
        let text = values.get(name).map(list_items).unwrap_or_default().join(",");
        if text.contains('\0') {
            let reason = "a program cannot be given the character U+0000";
            return Err(RunError::invalid_argument(name, reason));
        }
        if before.contains(SEPARATORS) {
            path_values.push((name.to_owned(), before.len()..before.len() + text.len()));
        }
        Ok(text)
    })?;
    if let Some((name, _)) = path_values.iter().find(|(_, value)| has_parent_segment(&word, value))
    {
        return Err(RunError::invalid_argument(name, "`..` would resolve to another directory"));
    }
    // An empty value can also produce a leading dash, as in `{from}-{to}`.
    match template.params().next() {
        Some(name) if is_argument && template.prefix().is_empty() && word.starts_with('-') => {
            Err(RunError::invalid_argument(name, OPTION_ERROR))
        }
        _ => Ok(word),
    }
}

/// Whether the range `value` of `word` has a `..` segment, or forms one with adjacent text.
fn has_parent_segment(word: &str, value: &Range<usize>) -> bool {
    let start = word[..value.start].rfind(SEPARATORS).unwrap_or(0);
    let end = word[value.end..].find(SEPARATORS).map_or(word.len(), |end| value.end + end);
    word[start..end].split(SEPARATORS).any(|segment| segment == "..")
}

/// Reports a word in which a value would choose the program, an option or code to run.
fn check_word(loader: &mut Loader, key_path: KeyPath, preceding: &[&Template], word: &Template) {
    let Some(name) = word.params().next() else { return };
    let prefix = word.prefix();
    let message = if preceding.is_empty() {
        "A parameter cannot choose the program.".into()
    } else if prefix == "-" || prefix.starts_with("--") && !prefix.contains('=') {
        format!(
            "A parameter cannot choose an option. Give it as a value, as in `--option={{{name}}}`."
        )
    } else if is_script(preceding) {
        format!(
            "`{{{name}}}` would be run as code here. Pass it after the script, or in `env`, and \
             have the script read it."
        )
    } else {
        return;
    };
    loader.add_error(key_path, message);
}

fn is_script(preceding: &[&Template]) -> bool {
    let [programs @ .., option] = preceding else { return false };
    let option = option.prefix().to_lowercase();
    let is_short = option.starts_with('-') && !option.starts_with("--");
    let has_suffix = |suffix: &&str| option.ends_with(suffix) && (is_short || suffix.len() > 1);
    // The last non-option word, so that `env bash -e -c` matches and `sh run.sh -c` does not.
    let program = programs.iter().rev().map(|word| word.prefix()).find(|word| {
        !word.starts_with('-') && !["pipefail", "/d", "/s", "/q"].contains(&&*word.to_lowercase())
    });
    let stem = program.map(Path::new).and_then(Path::file_stem).unwrap_or_default();
    let stem = stem.to_string_lossy().to_lowercase();
    let name = stem.trim_end_matches(|c: char| c.is_ascii_digit());
    INTERPRETERS
        .iter()
        .any(|(names, suffixes)| names.contains(&name) && suffixes.iter().any(has_suffix))
}

/// Runs `command` so that no descendant outlives it, and returns its output if it succeeds. At
/// `max_bytes` it is stopped, unless it `writes`: then it finishes, and further output is dropped.
async fn run_process(
    mut command: tokio::process::Command,
    input: Option<String>,
    options: RunOptions,
) -> Result<Data> {
    let RunOptions { mut max_bytes, writes, .. } = options;
    let path = command.as_std().get_program().to_string_lossy().into_owned();
    let get_name = || {
        let path = describe_program(&path);
        Path::new(&path).file_name().unwrap_or_default().display().to_string()
    };
    let to_error = |error: io::Error| {
        let name = get_name();
        let hint = if name.ends_with('…') { COMMAND_LINE_HINT } else { "" };
        RunError::other(format!("Cannot run `{name}`: {error}.{hint}"))
    };

    command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut tree = ProcessTree::spawn(command).map_err(to_error)?;
    let (stdin, Some(mut stdout), Some(stderr)) = tree.take_pipes() else {
        unreachable!("both outputs are piped")
    };

    let mut output = Vec::new();
    let write_input = async {
        if let (Some(mut stdin), Some(input)) = (stdin, input) {
            // A program need not read its input.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        Ok(())
    };
    let read = async {
        (&mut stdout).take(max_bytes as u64 + 1).read_to_end(&mut output).await?;
        if is_binary(&output, None) {
            max_bytes = options.get_max_binary_bytes();
            (&mut stdout)
                .take((max_bytes + 1 - output.len()) as u64)
                .read_to_end(&mut output)
                .await?;
        }
        if output.len() > max_bytes && !writes {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await
    };
    let wait = async {
        // Kills the descendants once the program exits, since they would keep the pipes open.
        let status = tree.wait().await;
        tree.kill().await;
        status
    };
    match tokio::try_join!(
        write_input,
        read,
        read_tail(stderr, options.get_max_error_bytes()),
        wait
    ) {
        Ok((_, _, stderr, status)) if !status.success() => {
            // Truncated output could end in part of a secret, which redaction would miss.
            if output.len() > max_bytes {
                output.clear();
            }
            let detail = [output.trim_ascii_end(), b"\n", &stderr].concat();
            let error = RunError::other(format!("`{}` failed ({status}).", get_name()));
            Err(error.with_unknown_outcome(writes && was_killed(status)).with_detail(&detail))
        }
        Err(error) if error.kind() != io::ErrorKind::QuotaExceeded => {
            Err(to_error(error).with_unknown_outcome(writes))
        }
        _ => {
            // A program such as `env` prints the proxy URLs that it inherits.
            let output = String::from_utf8(output)
                .map_or_else(|error| error.into_bytes(), |text| redact_proxy_urls(text).into());
            Ok(Data::from_bytes(output, max_bytes).with_mime_type(None))
        }
    }
}

/// Whether the program, or one that it waited for, was stopped before it could report an outcome.
/// A shell exits with 128 plus the signal, `timeout` with 124, and a crash on Windows below zero.
fn was_killed(status: ExitStatus) -> bool {
    matches!(status.code(), None | Some(..0 | 124 | 129..))
}

/// Retains at least the last `min_bytes` of `stream`, since a program reports its error last.
async fn read_tail(mut stream: impl AsyncRead + Unpin, min_bytes: usize) -> io::Result<Vec<u8>> {
    let mut retained = Vec::new();
    while stream.read_buf(&mut retained).await? > 0 {
        if retained.len() > 2 * min_bytes {
            retained.drain(..retained.len() - min_bytes);
        }
    }
    Ok(retained)
}

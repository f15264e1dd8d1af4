//! Reads a chat's lines: with a line editor at a terminal, and otherwise directly from stdin.

use std::io::{self, IsTerminal};

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::MemHistory;
use rustyline::validate::Validator;
use rustyline::{Behavior, CompletionType, Config, Editor, Helper};
use tercet::Provider;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::completion::{Completions, complete_line};
use super::history::{HistoryFile, MAX_ENTRIES};
use crate::error::CliError;
use crate::signal::{INTERRUPT, InterruptGuard};
use crate::terminal::keyboard::{self, TerminalModes};
use crate::terminal::{escape, write_stderr};

const PROMPT: &str = "> ";

pub(super) struct LineReader {
    /// `None` if stdin is not a terminal, and while the editor reads a line on a blocking thread.
    editor: Option<Editor<TabCompleter, MemHistory>>,
    requests: mpsc::Receiver<(String, oneshot::Sender<Completions>)>,
    /// `None` if the history is not stored, and after an error.
    history_file: Option<HistoryFile>,
}

/// Sends the text before the cursor to the async task that queries the sources.
struct TabCompleter(mpsc::Sender<(String, oneshot::Sender<Completions>)>);

impl LineReader {
    /// Opens stdin. Only a terminal uses `history_file`.
    pub(super) fn open(history_file: Option<HistoryFile>) -> Result<Self, CliError> {
        let (sender, requests) = mpsc::channel(1);
        if !io::stdin().is_terminal() {
            return Ok(Self { editor: None, requests, history_file: None });
        }
        let behavior =
            if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().auto_add_history(true).behavior(behavior);
        let config = config.completion_type(CompletionType::List);
        let config = config.max_history_size(MAX_ENTRIES).map_err(CliError::from_usage)?;
        let config = config.completion_show_all_if_ambiguous(true).build();
        let history = MemHistory::with_config(&config);
        let mut editor = Editor::with_history(config, history).map_err(CliError::from_usage)?;
        editor.set_helper(Some(TabCompleter(sender)));
        let mut reader = Self { editor: None, requests, history_file };
        match reader.history_file.as_ref().map_or(Ok(Vec::new()), HistoryFile::read_entries) {
            Ok(entries) => {
                entries.into_iter().for_each(|entry| drop(editor.add_history_entry(entry)))
            }
            Err(error) => reader.disable_history(&error),
        }
        Ok(Self { editor: Some(editor), ..reader })
    }

    async fn store_line(&mut self, line: String) -> io::Result<()> {
        let Some(file) = self.history_file.clone() else { return Ok(()) };
        spawn_blocking(move || file.append_entry(line.trim_end())).await?
    }

    fn disable_history(&mut self, error: &io::Error) {
        if let Some(file) = self.history_file.take() {
            tracing::warn!("cannot store the input history in {}: {error}", file.path.display());
        }
    }

    pub(super) fn is_interactive(&self) -> bool {
        self.editor.is_some()
    }

    /// Reads the next line, or `None` at end of input. At a terminal, Ctrl+C discards the line.
    pub(super) async fn read_line(
        &mut self,
        provider: &dyn Provider,
        interrupts: &InterruptGuard,
    ) -> Result<Option<String>, CliError> {
        let Some(mut editor) = self.editor.take() else {
            let line = interrupts.run_cancellable(keyboard::read_line()).await;
            return match line.ok_or(CliError::Stopped(INTERRUPT))? {
                Ok(line) => Ok(line.map(|line| line.trim_start_matches('\u{feff}').into())),
                Err(error) => Err(CliError::Usage(format!("cannot read stdin: {error}"))),
            };
        };
        let _modes = TerminalModes::save();
        write_stderr("\n");
        let mut task = spawn_blocking(move || (editor.readline(PROMPT), editor));
        let (line, editor) = loop {
            tokio::select! {
                result = &mut task => break result.map_err(io::Error::from)?,
                Some((prefix, reply)) = self.requests.recv() => {
                    let _ = reply.send(complete_line(&prefix, provider).await);
                }
            }
        };
        self.editor = Some(editor);
        match line {
            Ok(line) => {
                if let Err(error) = self.store_line(line.clone()).await {
                    self.disable_history(&error);
                }
                Ok(Some(line))
            }
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(CliError::Usage(format!("cannot read from the terminal: {error}"))),
        }
    }
}

impl Completer for TabCompleter {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<Completions> {
        let (reply, receiver) = oneshot::channel();
        let _ = self.0.blocking_send((line[..cursor].into(), reply));
        let (start, mut values) = receiver.blocking_recv().unwrap_or_default();
        // The editor writes candidates to the terminal unescaped.
        values.retain(|value| escape::escape_line(value) == *value);
        Ok((start, values))
    }
}

impl Hinter for TabCompleter {
    type Hint = String;
}

impl Highlighter for TabCompleter {}
impl Validator for TabCompleter {}
impl Helper for TabCompleter {}

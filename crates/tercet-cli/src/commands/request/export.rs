//! Converts a SQL result for `call --format`: streams its rows, or draws its chart.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tercet::RawJson;
use tercet::fs::is_special_file;
use tercet::protocol::{Tool, ToolOutput};
use tercet_display::{ChartKind, MAX_CHART_ROWS, ResultTable, RowFormat, RowWriter, draw_chart};
use tercet_sql::{ResultDestination, RowSink};

use super::output::{OutputArgs, check_completeness};
use crate::error::CliError;
use crate::terminal::table::Table;
use crate::terminal::{self, escape};

/// The limit on the JSON text of the rows of a chart or a table, which are held in memory.
const MAX_BUFFERED_BYTES: usize = 64 << 20;
/// Extensions that name a format for rows or charts, other than a [`Format`].
const UNSUPPORTED_EXTENSIONS: &str = "arrow db html ods parquet pdf png sqlite tsv xls xlsx";

#[derive(clap::Args)]
pub(crate) struct FormatArgs {
    /// The form of a SQL result. csv and jsonl stream any number of rows [default: by the
    /// extension of --output]
    #[arg(long, value_name = "FORMAT", conflicts_with = "json")]
    format: Option<Format>,

    /// The kind of chart for svg [default: by the types of the columns]
    #[arg(long, value_name = "KIND", value_parser = parse_chart_kind, conflicts_with = "json")]
    chart: Option<ChartKind>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    #[value(alias = "ndjson")]
    Jsonl,
    Svg,
}

fn parse_chart_kind(text: &str) -> Result<ChartKind, &'static str> {
    RawJson::from(text).decode().or(Err("expected bar, line, area or scatter"))
}

/// The conversion of one call's result.
pub(crate) struct Export<'a> {
    output: &'a OutputArgs,
    format: Format,
    /// Whether an option requests the format, so that a result without rows is an error.
    is_required: bool,
    chart: Option<ChartKind>,
    /// The stream of rows, for CSV and JSON Lines.
    stream: Option<Arc<RowStream>>,
}

impl FormatArgs {
    /// Prepares the conversion that these options or the extension of `--output` request.
    pub(crate) fn create_export<'a>(
        &self,
        output: &'a OutputArgs,
    ) -> Result<Option<Export<'a>>, CliError> {
        let extension = output.file().and_then(|file| file.extension()?.to_str());
        let implied =
            extension.and_then(|extension| clap::ValueEnum::from_str(extension, true).ok());
        let Some(format) = self.format.or(implied).or(self.chart.map(|_| Format::Svg)) else {
            return Ok(None);
        };
        if self.chart.is_some() && format != Format::Svg {
            return Err(CliError::from_usage("--chart needs the format svg"));
        }
        let stream = match format {
            Format::Csv => Some(RowStream::open(RowFormat::Csv, output)?),
            Format::Jsonl => Some(RowStream::open(RowFormat::JsonLines, output)?),
            Format::Table | Format::Svg => None,
        };
        let is_required = self.format.is_some() || self.chart.is_some();
        Ok(Some(Export { output, format, is_required, chart: self.chart, stream }))
    }
}

/// Fails if `tool` returns a SQL result, and `file` is named for a format that is not written.
pub(crate) fn check_extension(tool: &Tool, file: &Path) -> Result<(), CliError> {
    let extension = file.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_unsupported = UNSUPPORTED_EXTENSIONS.split(' ').any(|listed| listed == extension);
    (!(is_unsupported && has_sql_result(tool))).ok_or_else(|| {
        CliError::Usage(format!(
            "--output cannot write rows as .{extension}. Use .csv, .jsonl, .json or .svg"
        ))
    })
}

/// Whether the output schema of `tool` has the members of a SQL result.
fn has_sql_result(tool: &Tool) -> bool {
    let schema = tool.output_schema().and_then(|schema| schema.decode::<Value>().ok());
    let has_property =
        |name| schema.as_ref().is_some_and(|schema| schema["properties"][name].is_object());
    has_property("columns") && has_property("rows")
}

impl Export<'_> {
    /// Returns the destination for the rows of a built-in database, unless the default suits.
    pub(crate) fn get_destination(&self) -> Option<ResultDestination> {
        let chart_limits =
            ResultDestination::Display { max_rows: MAX_CHART_ROWS, max_bytes: MAX_BUFFERED_BYTES };
        match &self.stream {
            Some(stream) => Some(ResultDestination::Stream(stream.clone())),
            None => (self.format == Format::Svg).then_some(chart_limits),
        }
    }

    /// Writes `result`, or the part of it that has not been streamed.
    pub(crate) async fn write_result(&self, result: ToolOutput) -> Result<(), CliError> {
        let value = result.structured_content();
        let table = value.and_then(Table::from_json);
        let Some((table, rows)) =
            table.zip(value.and_then(|value| value.decode::<ResultTable>().ok()))
        else {
            // The call has run, so its result is not discarded.
            self.output.print_result(result).await?;
            return (!self.is_required).ok_or_else(|| {
                CliError::from_usage("--format needs the columns and rows of a SQL result, so this result is unconverted")
            });
        };
        // A stream that cannot be written cuts the result, and reports that itself.
        let has_failed = self.stream.as_ref().is_some_and(|stream| stream.has_failed());
        rows.note.iter().filter(|_| !has_failed).for_each(|note| tracing::warn!("{note}"));
        let text = match (&self.stream, self.format) {
            (Some(stream), _) => return stream.finish_rows(&rows, self.output),
            (None, Format::Svg) => draw_chart(&rows, self.chart).map_err(CliError::from_usage)?.svg,
            (None, _) if self.output.is_export() => {
                console::strip_ansi_codes(&table.render(None)).into_owned()
            }
            (None, _) => return terminal::print_stdout(table.render(terminal::get_width())).await,
        };
        match self.output.file() {
            Some(_) => self.output.save_export(&mut io::Cursor::new(text), rows.truncated),
            None => {
                terminal::print_stdout(text).await?;
                check_completeness(rows.truncated, "")
            }
        }
    }
}

/// Converts rows as they arrive.
struct RowStream {
    format: RowFormat,
    /// Holds the rows for a regular file until all have arrived, so that a failure leaves it intact.
    staging_file: Option<File>,
    state: Mutex<StreamState>,
}

type Output = BufWriter<Box<dyn Write + Send>>;

enum StreamState {
    Unstarted(Output),
    Started(RowWriter<Output>),
    Failed(io::Error),
}

impl RowStream {
    fn open(format: RowFormat, args: &OutputArgs) -> Result<Arc<Self>, CliError> {
        let staging_file = args
            .file()
            .filter(|file| !is_special_file(file))
            .map(create_staging_file)
            .transpose()?;
        let output: Box<dyn Write + Send> = match (&staging_file, args.file()) {
            (Some(file), _) => Box::new(file.try_clone()?),
            (None, Some(file)) => Box::new(File::options().append(true).open(file)?),
            (None, None) if args.is_export() => Box::new(io::stdout()),
            (None, None) => {
                Box::new(EscapedStdout { format, unwritten: Vec::new(), has_warned: false })
            }
        };
        let state = StreamState::Unstarted(BufWriter::with_capacity(64 << 10, output)).into();
        Ok(Arc::new(Self { format, staging_file, state }))
    }

    /// Writes the rows that `table` still has, which are all if its source does not stream.
    fn finish_rows(&self, table: &ResultTable, args: &OutputArgs) -> Result<(), CliError> {
        let finish = || {
            let mut writer = match self.take_state() {
                StreamState::Unstarted(output) => {
                    RowWriter::new(self.format, &table.columns, output)?
                }
                StreamState::Started(writer) => writer,
                StreamState::Failed(error) => return Err(error),
            };
            table.rows.iter().try_for_each(|row| writer.write_row(row))?;
            writer.finish()?.flush()
        };
        match (finish(), self.staging_file.as_ref()) {
            // The reader has all the rows that it wants.
            (Err(error), None) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            (Err(error), _) => Err(CliError::Usage(format!("cannot write the export: {error}"))),
            (Ok(()), Some(mut file)) => args.save_export(&mut file, table.truncated),
            (Ok(()), None) => check_completeness(table.truncated, ""),
        }
    }

    fn has_failed(&self) -> bool {
        matches!(*self.state.lock(), StreamState::Failed(_))
    }

    fn take_state(&self) -> StreamState {
        std::mem::replace(&mut self.state.lock(), StreamState::Failed(ErrorKind::Other.into()))
    }
}

impl RowSink for RowStream {
    fn start_rows(&self, columns: &[&str]) -> ControlFlow<()> {
        let writer = match self.take_state() {
            StreamState::Unstarted(output) => RowWriter::new(self.format, columns, output),
            StreamState::Started(_) => Err(io::Error::other(
                "the database changed while it was read; run the command again",
            )),
            StreamState::Failed(error) => Err(error),
        };
        let flow = if writer.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        *self.state.lock() = writer.map_or_else(StreamState::Failed, StreamState::Started);
        flow
    }

    fn write_row(&self, json: &str) -> ControlFlow<()> {
        let mut state = self.state.lock();
        let StreamState::Started(writer) = &mut *state else { return ControlFlow::Break(()) };
        let cells = RawJson::from_trusted(json.into()).to_array().unwrap_or_default();
        let Err(error) = writer.write_row(&cells) else { return ControlFlow::Continue(()) };
        *state = StreamState::Failed(error);
        ControlFlow::Break(())
    }
}

/// Creates an unnamed file beside `path`, since the temporary directory can be in memory.
fn create_staging_file(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    tempfile::tempfile_in(path.parent().unwrap_or(&path)).or_else(|_| tempfile::tempfile())
}

/// Standard output that may reach a terminal. It escapes control characters, a line at a time.
struct EscapedStdout {
    format: RowFormat,
    unwritten: Vec<u8>,
    has_warned: bool,
}

impl Write for EscapedStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(index) = bytes.iter().rposition(|&byte| byte == b'\n') else {
            return self.unwritten.write(bytes);
        };
        self.unwritten.extend(&bytes[..=index]);
        let lines = std::mem::replace(&mut self.unwritten, bytes[index + 1..].into());
        let text = String::from_utf8_lossy(&lines);
        let escaped = match self.format {
            RowFormat::Csv => escape::escape_text(&text),
            RowFormat::JsonLines => escape::escape_json(&text),
        };
        if self.format == RowFormat::Csv
            && escaped != text
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!("control characters were escaped. `--output -` keeps them.");
        }
        io::stdout().write_all(escaped.as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

//! Splits results of every kind into the parts that can be printed.

use tercet::RawJson;
use tercet::protocol::{
    Content, ContentKind, Media, PromptMessage, PromptResult, ReadResult, ResourceContents, Role,
    ToolOutput,
};

use crate::error::CliError;
use crate::terminal::table::Table;

pub(crate) enum Part {
    /// A heading for the following parts.
    Heading(String),
    Text(String),
    Json(RawJson),
    Table(Table),
    Blob(Blob),
}

pub(crate) struct Blob {
    /// A URI, or a word such as `image`.
    pub(crate) name: String,
    pub(crate) mime_type: String,
    pub(crate) bytes: Vec<u8>,
}

type Parts = Result<Vec<Part>, CliError>;

/// A request result that a command can print.
pub(crate) trait Printable: Into<RawJson> {
    /// Returns the content as received.
    fn to_parts(&self) -> Parts;

    /// Returns the content in human-readable form.
    fn to_readable_parts(&self) -> Parts {
        self.to_parts()
    }

    /// Whether the source marked the content as truncated.
    fn is_truncated(&self) -> bool;
}

impl Printable for ToolOutput {
    /// The structured value is included if there is no text.
    fn to_parts(&self) -> Parts {
        let mut parts = Vec::new();
        for block in self.content() {
            parts.extend(split_content(&block)?);
        }
        if !parts.iter().any(|part| matches!(part, Part::Text(_))) {
            parts.extend(self.structured_content().cloned().map(Part::Json));
        }
        Ok(parts)
    }

    /// Replaces tabular structured content, and its text copies, with a table.
    fn to_readable_parts(&self) -> Parts {
        let mut parts = self.to_parts()?;
        if let Some(value) = self.structured_content()
            && let Some(table) = Table::from_json(value)
        {
            parts.retain(|part| match part {
                Part::Text(text) => !RawJson::parse(text).is_ok_and(|json| json == *value),
                Part::Json(json) => json != value,
                _ => true,
            });
            parts.insert(0, Part::Table(table));
        }
        Ok(parts)
    }

    fn is_truncated(&self) -> bool {
        let table = self.structured_content().and_then(Table::from_json);
        table.is_some_and(|table| table.is_truncated())
            || self.content().iter().any(is_block_truncated)
    }
}

impl Printable for ReadResult {
    fn to_parts(&self) -> Parts {
        let (items, mut parts) = (self.contents(), Vec::new());
        for contents in &items {
            parts.extend((items.len() > 1).then(|| Part::Heading(contents.uri().into())));
            parts.push(convert_contents(contents)?);
        }
        Ok(parts)
    }

    fn is_truncated(&self) -> bool {
        self.contents().iter().any(ResourceContents::is_truncated)
    }
}

impl Printable for PromptResult {
    /// Adds role headings only if there is an assistant message, so a plain prompt can be piped.
    fn to_parts(&self) -> Parts {
        let (messages, mut parts) = (self.messages(), Vec::new());
        let has_assistant = messages.iter().any(|message| message.role() == Role::Assistant);
        for (index, message) in messages.iter().enumerate() {
            if has_assistant {
                let role = if message.role() == Role::User { "user" } else { "assistant" };
                parts.push(Part::Heading(role.into()));
            } else if index > 0 {
                parts.push(Part::Text(String::new()));
            }
            parts.extend(message.content().map_or(Ok(Vec::new()), |block| split_content(&block))?);
        }
        Ok(parts)
    }

    fn is_truncated(&self) -> bool {
        let blocks = Vec::from_iter(self.messages().iter().filter_map(PromptMessage::content));
        blocks.iter().any(is_block_truncated)
    }
}

fn is_block_truncated(block: &Content) -> bool {
    block.is_truncated()
        || matches!(block.kind(), ContentKind::Embedded(contents) if contents.is_truncated())
}

fn split_content(block: &Content) -> Parts {
    Ok(match block.kind() {
        ContentKind::Text(text) => vec![Part::Text(text.into())],
        ContentKind::Image(media) => vec![decode_blob("image", &media)?],
        ContentKind::Audio(media) => vec![decode_blob("audio", &media)?],
        ContentKind::Link(link) => vec![Part::Text(format!("{}: {}", link.name(), link.uri()))],
        ContentKind::Embedded(contents) => {
            vec![Part::Heading(contents.uri().into()), convert_contents(&contents)?]
        }
        _ => vec![Part::Json(block.clone().into())],
    })
}

fn convert_contents(contents: &ResourceContents) -> Result<Part, CliError> {
    match (contents.as_text(), contents.as_blob()) {
        (Some(text), _) => Ok(Part::Text(text.into())),
        (_, Some(media)) => decode_blob(contents.uri(), &media),
        _ => Ok(Part::Json(contents.clone().into())),
    }
}

fn decode_blob(name: &str, media: &Media<'_>) -> Result<Part, CliError> {
    let Some(bytes) = media.bytes() else {
        let message = format!("the data of `{name}` is not Base64. --json shows the raw data.");
        return Err(CliError::Connection(message));
    };
    Ok(Part::Blob(Blob { name: name.into(), mime_type: media.mime_type.to_string(), bytes }))
}

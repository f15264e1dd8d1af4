//! The output of a run, and its conversion to resource contents or a content block.

use tercet::RawJson;
use tercet::prelude::*;

pub(super) use crate::data::{Data, PLAIN};

pub(super) const JSON: &str = "application/json";

pub(super) enum Output {
    Rows { json: RawJson, is_empty: bool },
    Data(Data),
}

impl Output {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Rows { is_empty, .. } => *is_empty,
            Self::Data(data) => data.is_empty(),
        }
    }

    /// Converts to resource contents. `declared_type` replaces the media type of rows.
    pub(super) fn to_contents(&self, uri: &str, declared_type: Option<&str>) -> ResourceContents {
        match self {
            Self::Rows { json, .. } => ResourceContents::text(uri, json.text())
                .with_mime_type(declared_type.unwrap_or(JSON))
                .with_truncation(has_omitted_rows(json)),
            Self::Data(data) => data.to_contents(uri),
        }
    }

    /// Converts to a content block of the entry `name`.
    pub(super) fn to_block(&self, name: &str) -> Content {
        match self {
            Self::Rows { json, .. } => {
                Content::text(json.text()).with_truncation(has_omitted_rows(json))
            }
            Self::Data(data) => data.to_block(name),
        }
    }
}

fn has_omitted_rows(result: &RawJson) -> bool {
    result.get("truncated").is_some_and(|flag| flag.as_bool() == Some(true))
}

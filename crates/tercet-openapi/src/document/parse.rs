//! Parses JSON and YAML into a [`Tree`].

use std::collections::HashMap;
use std::fmt;

use granit_parser::{ErrorKind, Event, Options, Parser, ScalarStyle};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use tercet::encoding::decode_text;

use super::tree::{Kind, Tree, TreeBuilder, is_number};
use crate::error::Error;

/// Parses `bytes` by their content. JSON that is invalid only by a trailing comma or a comment is
/// valid YAML, and so is accepted.
pub(super) fn parse_tree(bytes: &[u8]) -> Result<Tree, Error> {
    // A stray byte in a description must not fail the document.
    let text = decode_text(bytes, None).unwrap_or_else(|error| error.into_lossy_text().into());
    match parse_text(&text) {
        Err(Error::InvalidJson(_) | Error::InvalidYaml(_))
            if let repaired = repair_characters(&text)
                && repaired != text =>
        {
            parse_text(&repaired)
        }
        result => result,
    }
}

fn parse_text(text: &str) -> Result<Tree, Error> {
    if !text.trim_start().starts_with('{') {
        return parse_yaml(text);
    }
    match parse_json(text) {
        Err(json_error @ Error::InvalidJson(_)) => match parse_yaml(text) {
            Err(Error::InvalidYaml(_)) => Err(json_error),
            result => result,
        },
        result => result,
    }
}

/// Replaces what real descriptions contain and parsers reject: control characters, and escapes of
/// half a surrogate pair. Positions in an error stay the same.
fn repair_characters(text: &str) -> String {
    let is_forbidden = |c: char| {
        c.is_control() && !matches!(c, '\t' | '\n' | '\r') || matches!(c, '\u{fffe}' | '\u{ffff}')
    };
    let text = text.replace(is_forbidden, " ");
    let parse_unit = |piece: &&str| u16::from_str_radix(piece.get(..4)?, 16).ok();
    let mut pieces = text.split("\\u").peekable();
    let mut repaired = pieces.next().unwrap_or_default().to_owned();
    while let Some(piece) = pieces.next() {
        let is_low =
            |next: &&str| piece.len() == 4 && matches!(parse_unit(next), Some(0xdc00..0xe000));
        match parse_unit(&piece) {
            Some(0xd800..0xdc00) if let Some(low) = pieces.next_if(is_low) => {
                repaired.extend(["\\u", piece, "\\u", low]);
            }
            Some(0xd800..0xe000) => repaired.extend(["\\ufffd", &piece[4..]]),
            _ => repaired.extend(["\\u", piece]),
        }
    }
    repaired
}

fn parse_json(text: &str) -> Result<Tree, Error> {
    let mut builder = TreeBuilder::new(text.len());
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let result = JsonVisitor(&mut builder).deserialize(&mut deserializer);
    // Serde reports an exceeded limit as text, which would count as a syntax error.
    builder.check_size()?;
    result.and_then(|()| deserializer.end())?;
    Ok(builder.into_tree())
}

/// Pushes one JSON value.
struct JsonVisitor<'a>(&'a mut TreeBuilder);

impl JsonVisitor<'_> {
    fn push_scalar<E>(self, kind: Kind, text: &str) -> Result<(), E> {
        self.0.push_scalar(kind, text);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for JsonVisitor<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.0.check_size().map_err(de::Error::custom)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for JsonVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.push_scalar(Kind::Null, "")
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.push_scalar(Kind::Boolean, if value { "true" } else { "false" })
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.push_scalar(Kind::Number, &value.to_string())
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.push_scalar(Kind::Number, &value.to_string())
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.push_scalar(Kind::Number, &serde_json::Value::from(value).to_string())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.push_scalar(Kind::String, value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let start = self.0.pending_count();
        while items.next_element_seed(JsonVisitor(self.0))?.is_some() {}
        self.0.close_container(Kind::Array, start).map(drop).map_err(de::Error::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let start = self.0.pending_count();
        while members.next_key_seed(JsonVisitor(self.0))?.is_some() {
            members.next_value_seed(JsonVisitor(self.0))?;
        }
        self.0.close_container(Kind::Object, start).map(drop).map_err(de::Error::custom)
    }
}

/// Parses the first document of `text`. The parser limits nesting to 255 levels of each style.
fn parse_yaml(text: &str) -> Result<Tree, Error> {
    let (mut builder, mut anchors) = (TreeBuilder::new(text.len()), HashMap::new());
    // The first pending value and the anchor of each open container.
    let mut containers = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, _) = event.map_err(|error| match error.kind() {
            ErrorKind::RecursionLimitExceeded => {
                Error::TooDeep(Options::default().flow_nesting_limit)
            }
            _ => Error::InvalidYaml(error.to_string()),
        })?;
        builder.check_size()?;
        let (slot, anchor_id) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_string = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let kind = if is_string { Kind::String } else { classify_plain_scalar(&value) };
                (builder.push_scalar(kind, &value), anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                containers.push((builder.pending_count(), anchor_id));
                continue;
            }
            Event::SequenceEnd { .. } if let Some((start, anchor_id)) = containers.pop() => {
                (builder.close_container(Kind::Array, start)?, anchor_id)
            }
            Event::MappingEnd { .. } if let Some((start, anchor_id)) = containers.pop() => {
                builder.merge_members(start)?;
                (builder.close_container(Kind::Object, start)?, anchor_id)
            }
            // An alias inside its own anchor is null.
            Event::Alias { anchor_id, .. } => {
                builder.push_alias(anchors.get(&anchor_id).copied().unwrap_or_default());
                continue;
            }
            Event::DocumentEnd { .. } => break,
            _ => continue,
        };
        if anchor_id != 0 {
            anchors.insert(anchor_id, slot);
        }
    }
    Ok(builder.into_tree())
}

/// Resolves the type of an unquoted scalar. As OpenAPI specifies, `no` and a date are strings.
fn classify_plain_scalar(text: &str) -> Kind {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Kind::Null,
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Kind::Boolean,
        _ if is_number(text) => Kind::Number,
        _ => Kind::String,
    }
}

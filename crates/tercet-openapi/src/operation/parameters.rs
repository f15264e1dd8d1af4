//! Reads the parameters of an operation.

use std::collections::HashSet;

use indexmap::IndexMap;
use tercet_sources::http::header::HeaderName;

use super::body::{Format, choose_content};
use super::names::find_free_argument;
use super::path::PathTemplate;
use super::{BODY_ARGUMENT, ReadContext};
use crate::document::{Kind, Node};
use crate::error::OperationError;
use crate::style::{Serialization, Style};

const MAX_PARAMETERS: usize = 500;
/// Headers that no argument may set. They carry credentials, or control routing or framing.
#[rustfmt::skip]
const RESERVED_HEADERS: [&str; 16] = [
    "accept", "accept-encoding", "authorization", "connection", "content-length", "content-type",
    "cookie", "expect", "host", "proxy-authorization", "te", "transfer-encoding", "upgrade",
    "x-http-method", "x-http-method-override", "x-method-override",
];

/// The part of a request that has a parameter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Position {
    Path,
    Query,
    /// The whole query, in OpenAPI 3.2.
    QueryString,
    Header,
    Cookie,
    /// The body, in Swagger 2.0.
    Body,
    /// A field of the body, in Swagger 2.0.
    FormData,
}

pub(crate) struct Parameter {
    /// The name in a request.
    pub(crate) name: String,
    /// The name among a tool's arguments.
    pub(crate) argument: String,
    pub(crate) position: Position,
    pub(crate) serialization: Serialization,
    /// The format of the value, if it has `content` instead of a style.
    pub(crate) format: Option<Format>,
    pub(crate) is_required: bool,
}

/// The nodes of an operation's parameters, by position and name.
pub(super) type Declarations<'a> = IndexMap<(Position, &'a str), Node<'a>>;

impl Position {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_lowercase() {
            "path" => Self::Path,
            "query" => Self::Query,
            "querystring" => Self::QueryString,
            "header" => Self::Header,
            "cookie" => Self::Cookie,
            "body" => Self::Body,
            "formdata" => Self::FormData,
            _ => return None,
        })
    }

    /// The value of `in`, in which `querystring` is `query`.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Header => "header",
            Self::Cookie => "cookie",
            _ => "query",
        }
    }
}

impl Serialization {
    /// Reads a parameter or the encoding of a form's field, in any version.
    pub(super) fn from_node(node: Node, position: Position) -> Self {
        let is_positional = matches!(position, Position::Path | Position::Header);
        let collection_format = node.get("collectionFormat").as_text();
        let style = match node.get("style").as_text().or(collection_format) {
            Some("label") if position == Position::Path => Style::Label,
            Some("matrix") if position == Position::Path => Style::Matrix,
            Some("cookie") if position == Position::Cookie => Style::Cookie,
            Some("spaceDelimited" | "ssv") => Style::Delimited(" "),
            Some("pipeDelimited" | "pipes") => Style::Delimited("|"),
            Some("tabDelimited" | "tsv") => Style::Delimited("\t"),
            _ if is_positional => Style::Simple,
            Some("deepObject") => Style::DeepObject,
            _ => Style::Form,
        };
        // A Swagger parameter has its `type` in place of a `schema`, and a list is `csv` by default.
        let explodes = match node.get("type").is_null() || !node.get("schema").is_null() {
            true => {
                matches!(style, Style::Form | Style::Cookie) && collection_format != Some("csv")
            }
            false => collection_format == Some("multi") && !is_positional,
        };
        let explodes = node.get("explode").as_bool().unwrap_or(explodes);
        Self { style, explodes, allows_reserved: node.get("allowReserved").is_true() }
    }
}

/// Collects the parameters in `lists`. One replaces an earlier one of its name and position.
pub(super) fn collect_declarations<'a>(
    context: &ReadContext<'a>,
    lists: [Node<'a>; 2],
) -> Result<Declarations<'a>, OperationError> {
    let mut declarations = Declarations::new();
    for list in lists {
        let is_list = matches!(list.kind(), Kind::Array | Kind::Null);
        (is_list || list.is_object() && list.members().len() == 0)
            .ok_or(OperationError::InvalidParameters)?;
        for item in list.items().filter(|item| !item.is_null()) {
            let node = context.document.resolve_reference(item)?;
            node.is_object().ok_or(OperationError::NotAnObject("a parameter"))?;
            let position = node.get("in").as_trimmed_text().and_then(Position::parse);
            let name = node.get("name").as_trimmed_text().filter(|name| name.len() <= 256);
            match position.zip(name.or((position == Some(Position::Body)).then_some(""))) {
                Some(key) => drop(declarations.insert(key, node)),
                None if name.is_some() || node.get("required").is_true() => {
                    return Err(OperationError::InvalidParameter);
                }
                // Converters leave optional parameters without a name.
                None => {}
            }
            (declarations.len() <= MAX_PARAMETERS)
                .ok_or(OperationError::TooManyParameters(MAX_PARAMETERS))?;
        }
    }
    Ok(declarations)
}

/// Returns the parameters that a model supplies, each with its schema and its description.
pub(super) fn read_parameters<'a>(
    context: &ReadContext<'a>,
    declarations: &Declarations<'a>,
    path: &PathTemplate,
    has_body: bool,
) -> Vec<(Parameter, Node<'a>, Option<&'a str>)> {
    // The path decides which variables it has, since documents omit and misname them.
    let undeclared = context.document.root().to_null();
    let find_node = |position, name: &str| {
        declarations.iter().find(|(key, _)| **key == (position, name)).map(|(_, node)| *node)
    };
    let variables = path.list_variables().into_iter();
    let variables = variables
        .map(|name| (Position::Path, name, find_node(Position::Path, name).unwrap_or(undeclared)));
    let in_query =
        path.query_variables.iter().filter(|(name, _)| find_node(Position::Query, name).is_none());
    let in_query = in_query.map(|(name, variable)| {
        (Position::Query, name.as_str(), find_node(Position::Path, variable).unwrap_or(undeclared))
    });
    let others = declarations
        .iter()
        .map(|(&(position, name), &node)| (position, name, node))
        .chain(in_query);
    let others = others.filter(|&(position, name, _)| match position {
        Position::Path | Position::Body | Position::FormData => false,
        Position::Header if !is_settable_header(name) => false,
        _ => !context.auth.reserves_parameter(position, name),
    });
    let mut entries = Vec::from_iter(variables.chain(others));
    entries.sort_by_key(|(position, ..)| *position);

    let mut arguments = HashSet::from_iter(has_body.then(|| BODY_ARGUMENT.to_owned()));
    let names = HashSet::from_iter(entries.iter().map(|(_, name, _)| *name));
    let read_entry = |(position, name, node): (Position, &str, Node<'a>)| {
        let argument = find_free_argument(name, position.as_str(), &arguments, &names);
        arguments.insert(argument.clone());
        let content = choose_content(context, node.get("content").members());
        let (format, schema) = content.map(|content| (content.format, content.schema)).unzip();
        let parameter = Parameter {
            name: name.into(),
            argument,
            position,
            serialization: Serialization::from_node(node, position),
            format,
            is_required: position == Position::Path || node.get("required").is_true(),
        };
        let schema = schema.unwrap_or(node.get("schema").or(node));
        (parameter, schema, node.get("description").as_trimmed_text())
    };
    entries.into_iter().map(read_entry).collect()
}

fn is_settable_header(name: &str) -> bool {
    name.parse().is_ok_and(|name: HeaderName| !RESERVED_HEADERS.contains(&name.as_str()))
}

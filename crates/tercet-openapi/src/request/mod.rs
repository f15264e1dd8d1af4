//! Builds the request for an operation's arguments. No argument can change its host, leave its
//! path, add a header or replace a credential.

mod body;

use tercet::{RawJson, RawObject, Schema, did_you_mean, truncate_text};
use tercet_sources::http::header::{ACCEPT, COOKIE, HeaderName, HeaderValue};
use tercet_sources::http::{
    Request, check_header_value, check_path_value, percent_encode, to_plain_text,
};

use self::body::{encode_body, encode_form, format_pair};
use crate::auth::Auth;
use crate::error::CallError;
use crate::operation::{BODY_ARGUMENT, Format, Operation, Parameter, PathPart, Position};
use crate::style::{
    Encoder, Style, encode_allowing_reserved, encode_cookie, encode_segments, list_texts,
    serialize_inline, serialize_pairs,
};

/// Returns the validated `arguments`, without those that are null. A parameter whose argument has
/// another name is also accepted under its own.
pub(crate) async fn validate_arguments(
    operation: &Operation,
    arguments: &RawJson,
) -> Result<RawObject, CallError> {
    let mut values = RawObject::new();
    for (name, value) in arguments.to_object().unwrap_or_default().iter() {
        let find_renamed = || {
            let parameter = operation.parameters.iter().find(|parameter| parameter.name == name);
            parameter.map(|parameter| &*parameter.argument)
        };
        match operation.iter_arguments().find(|argument| *argument == name).or_else(find_renamed) {
            _ if value.is_null() => {}
            // A command line converts text by the schema, which lacks the original name.
            Some(argument)
                if argument != name
                    && let Some((schema, text)) = operation.get_validator().zip(value.as_str()) =>
            {
                values.insert(argument.to_owned(), schema.coerce_value(argument, &text));
            }
            Some(argument) => values.insert(argument.to_owned(), value.clone()),
            None => return Err(build_unknown_error(operation, name)),
        }
    }
    if let Some(schema) = operation.get_validator() {
        let json = values.clone().into();
        let validation = schema.validate_within(&json, Schema::VALIDATION_TIMEOUT).await;
        validation.map_err(CallError::from_arguments)?;
    }
    Ok(values)
}

fn build_unknown_error(operation: &Operation, name: &str) -> CallError {
    let mut hint = did_you_mean(name, operation.iter_arguments());
    if hint.is_empty() && operation.body.is_some() {
        hint = format!(" The fields of the request body go in `{BODY_ARGUMENT}`.");
    }
    CallError::from_argument(
        &truncate_text(name, 100),
        format_args!("there is no such parameter.{hint}"),
    )
}

/// Builds the request of `operation`, without credentials. `siblings` are the API's operations.
pub(crate) fn build_request(
    operation: &Operation,
    values: &RawObject,
    siblings: &[Operation],
    auth: &Auth,
) -> Result<Request, CallError> {
    let base = (*operation.base_url).as_ref();
    let base =
        base.map_err(|error| CallError::new(format_args!("The call was not made: {error}.")))?;
    let path = expand_path(operation, values)?;
    let is_actual_target = |other: &&Operation| {
        other.method == operation.method && other.path.overrides_template(&operation.path, &path)
    };
    if let Some(other) = siblings.iter().find(is_actual_target) {
        let reason = format!("they give the path of another operation, `{}`", other.name);
        return Err(CallError::from_arguments(reason));
    }
    let mut request = Request::new(operation.method.clone(), base.url.clone());
    request.url.set_path(&format!("{}{path}", base.url.path().trim_end_matches('/')));
    request.append_query(operation.path.query.iter().cloned());

    let mut cookies = Vec::new();
    for parameter in &operation.parameters {
        let Some(value) = values.get(&parameter.argument) else { continue };
        match parameter.position {
            Position::Header => {
                let name = parameter.name.parse().expect("the name was checked when it was read");
                let text = serialize_value(parameter, value, str::to_owned);
                request.headers.insert(&name, build_header(parameter, &name, &text)?);
            }
            Position::Cookie => {
                for pair in list_pairs(parameter, value, auth)?.iter().map(format_pair) {
                    build_header(parameter, &COOKIE, &pair)?;
                    cookies.push(pair);
                }
            }
            Position::QueryString if !matches!(parameter.format, Some(Format::Form(_))) => {
                request.append_query([serialize_value(parameter, value, percent_encode)]);
            }
            Position::Query | Position::QueryString => {
                request.append_query(list_pairs(parameter, value, auth)?.iter().map(format_pair));
            }
            _ => {}
        }
    }
    if !cookies.is_empty() {
        let header = HeaderValue::from_bytes(cookies.join("; ").as_bytes());
        request.headers.insert(COOKIE, header.expect("each cookie was checked"));
    }
    if let Some(media_type) = &operation.response_type {
        let header = format!("{media_type}, */*;q=0.5").parse();
        request.headers.insert(ACCEPT, header.expect("the type was checked when it was read"));
    }
    if let Some((body, value)) = operation.body.as_ref().zip(values.get(BODY_ARGUMENT)) {
        request.body = Some(encode_body(body, value)?);
    }
    Ok(request)
}

fn expand_path(operation: &Operation, values: &RawObject) -> Result<String, CallError> {
    let mut path = String::new();
    for part in &operation.path.parts {
        let (name, spans_segments) = match part {
            PathPart::Literal(text) => {
                path += text;
                continue;
            }
            PathPart::Variable(name, spans_segments) => (name, *spans_segments),
        };
        let mut parameters = operation.parameters.iter();
        let parameter =
            parameters.find(|item| item.position == Position::Path && item.name == *name);
        let parameter = parameter.expect("each variable has a parameter");
        let reject =
            |reason: &dyn std::fmt::Display| CallError::from_argument(&parameter.argument, reason);
        let value = values.get(&parameter.argument).ok_or_else(|| reject(&"it is required"))?;
        check_path_value(&list_texts(value)).map_err(|error| reject(&error))?;
        let spans_segments = spans_segments || parameter.serialization.allows_reserved;
        let encode = if spans_segments { encode_segments } else { percent_encode };
        path += &serialize_value(parameter, value, encode);
    }
    Ok(path)
}

/// Serialises `value` as one text, in the format or else the style of `parameter`.
fn serialize_value(parameter: &Parameter, value: &RawJson, encode: Encoder) -> String {
    match parameter.format {
        Some(Format::Json) => encode(&value.text()),
        Some(_) => encode(&to_plain_text(value)),
        None => serialize_inline(&parameter.name, value, parameter.serialization, encode),
    }
}

/// Serialises `value` for a query or for cookies. An object's keys can become names there.
fn list_pairs(
    parameter: &Parameter,
    value: &RawJson,
    auth: &Auth,
) -> Result<Vec<(String, String)>, CallError> {
    let Parameter { name, argument, serialization, .. } = parameter;
    let is_cookie = parameter.position == Position::Cookie;
    let encode: Encoder = match serialization.style {
        Style::Cookie => str::to_owned,
        _ if is_cookie => encode_cookie,
        _ if serialization.allows_reserved => encode_allowing_reserved,
        _ => percent_encode,
    };
    let pairs = match &parameter.format {
        Some(Format::Form(fields)) if parameter.position == Position::QueryString => {
            encode_form(argument, fields, value)?
        }
        Some(_) => vec![(name.clone(), serialize_value(parameter, value, percent_encode))],
        None => serialize_pairs(name, value, *serialization, encode),
    };
    let position = if is_cookie { Position::Cookie } else { Position::Query };
    match pairs.iter().find(|(name, _)| auth.reserves_parameter(position, name)) {
        Some((name, _)) => Err(CallError::from_argument(
            argument,
            format_args!("only the configuration sets `{name}`"),
        )),
        None => Ok(pairs),
    }
}

fn build_header(
    parameter: &Parameter,
    name: &HeaderName,
    text: &str,
) -> Result<HeaderValue, CallError> {
    // Swagger's `tsv` separates items with tabs, which a header can contain.
    let has_tabs = parameter.serialization.style == Style::Delimited("\t");
    let mut pieces = text.split(|character| has_tabs && character == '\t');
    let check = pieces.try_for_each(|piece| check_header_value(name, piece));
    check.map_err(|error| CallError::from_argument(&parameter.argument, error))?;
    Ok(HeaderValue::from_bytes(text.as_bytes()).expect("the text has no control character"))
}

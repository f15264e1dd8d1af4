//! Builds an HTTP request from templates, with each value encoded for its position.

use std::slice;

use serde_json::Value;
use tercet::{RawJson, RawObject};

use super::error::{Result, RunError};
use super::template::{Template, expand_list};
use crate::http::header::{HeaderName, HeaderValue};
use crate::http::{
    Body, Method, Part, Request, Url, check_header_value, check_path_value, list_items,
    percent_encode,
};

/// Named values, each of which is omitted if one of its parameters is, and is repeated for a list.
pub(super) type Fields = Vec<(String, Template)>;

/// A request with parameters. A header is omitted if one of its parameters is.
pub(super) struct RequestTemplate {
    pub method: Method,
    pub url: Template,
    pub query: Fields,
    pub headers: Vec<(HeaderName, Template)>,
    pub body: Option<BodyTemplate>,
}

pub(super) enum BodyTemplate {
    Json(JsonTemplate),
    Form(Fields),
    /// The fields, and the names of those that are files.
    Multipart(Fields, Vec<String>),
}

impl RequestTemplate {
    /// Lists the URL, and each query value, header and string of the body as `name=value`.
    pub(super) fn list_literals(&self) -> Vec<String> {
        let query = self.query.iter().map(|(name, value)| (name.as_str(), value));
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value));
        let mut pairs: Vec<_> = query.chain(headers).collect();
        match &self.body {
            Some(BodyTemplate::Json(json)) => json.collect_strings("", &mut pairs),
            Some(BodyTemplate::Form(fields) | BodyTemplate::Multipart(fields, _)) => {
                pairs.extend(fields.iter().map(|(name, value)| (name.as_str(), value)));
            }
            None => {}
        }
        let pairs = pairs.iter().map(|(name, value)| format!("{name}={}", value.to_literal_text()));
        [self.url.to_literal_text()].into_iter().chain(pairs).collect()
    }

    pub(super) fn build_request(&self, values: &RawObject) -> Result<Request> {
        let encode =
            |name: &str, before: &str| encode_url_value(name, values, !before.contains('?'));
        let url = Url::parse(&self.url.render(encode)?);
        let url = url.map_err(|error| RunError::other(format!("Invalid URL: {error}.")))?;
        let mut request = Request::new(self.method.clone(), url);
        request.append_query(encode_fields(&self.query, values));
        for (name, template) in &self.headers {
            if template.try_render(values).is_some() {
                request.headers.append(name, build_header_value(name, template, values)?);
            }
        }
        request.body = self.body.as_ref().map_or(Ok(None), |body| body.render(values))?;
        Ok(request)
    }
}

impl BodyTemplate {
    fn render(&self, values: &RawObject) -> Result<Option<Body>> {
        Ok(match self {
            Self::Json(json) => json.try_render(values).as_ref().map(Body::from_json),
            Self::Form(fields) => Some(Body::from_pairs(&encode_fields(fields, values))),
            Self::Multipart(fields, file_names) => {
                let parts = render_fields(fields, values).map(|((name, template), text)| {
                    let Some(param) = template.as_param().filter(|_| file_names.contains(name))
                    else {
                        return Ok(Part::from_text(name, text));
                    };
                    Part::from_file(name, &text)
                        .map_err(|error| RunError::invalid_argument(param, error))
                });
                Some(Body::from_parts(Body::MULTIPART, &parts.collect::<Result<Vec<_>>>()?))
            }
        })
    }
}

/// Yields each of `fields` with its text, once for each item of its list parameter, if any.
fn render_fields<'a>(
    fields: &'a Fields,
    values: &'a RawObject,
) -> impl Iterator<Item = (&'a (String, Template), String)> {
    fields.iter().flat_map(|field @ (_, template)| {
        let bindings = expand_list(slice::from_ref(template), values).into_iter();
        bindings.filter_map(move |values| Some((field, template.try_render(&values)?)))
    })
}

fn encode_fields(fields: &Fields, values: &RawObject) -> Vec<String> {
    let pairs = render_fields(fields, values);
    pairs.map(|((name, _), text)| percent_encode(name) + "=" + &percent_encode(&text)).collect()
}

fn encode_url_value(name: &str, values: &RawObject, is_in_path: bool) -> Result<String> {
    let items = values.get_non_null(name).map_or_default(list_items);
    if is_in_path {
        check_path_value(&items).map_err(|error| RunError::invalid_argument(name, error))?;
    }
    Ok(items.iter().map(|item| percent_encode(item)).collect::<Vec<_>>().join(","))
}

fn build_header_value(
    header: &HeaderName,
    template: &Template,
    values: &RawObject,
) -> Result<HeaderValue> {
    let text = template.render(|name, _| {
        let text = values.get(name).map_or_default(list_items).join(",");
        let check = check_header_value(header, &text);
        check.map(|()| text).map_err(|error| RunError::invalid_argument(name, error))
    })?;
    Ok(HeaderValue::from_bytes(text.as_bytes()).expect("no part has a control character"))
}

/// A JSON body whose strings are templates.
pub(super) enum JsonTemplate {
    Literal(RawJson),
    Text(Template),
    List(Vec<Self>),
    Object(Vec<(String, Self)>),
}

impl JsonTemplate {
    /// Converts `json`, calling `parse` on each string.
    pub(super) fn from_value(json: &Value, parse: &mut impl FnMut(&str) -> Template) -> Self {
        let mut convert = |value| Self::from_value(value, parse);
        match json {
            Value::Array(items) => Self::List(items.iter().map(convert).collect()),
            Value::Object(members) => Self::Object(
                members.iter().map(|(key, value)| (key.clone(), convert(value))).collect(),
            ),
            Value::String(text) => Self::Text(parse(text)),
            other => Self::Literal(other.clone().into()),
        }
    }

    /// Appends each string to `pairs` with the name of its member, which at the top is `name`.
    fn collect_strings<'a>(&'a self, name: &'a str, pairs: &mut Vec<(&'a str, &'a Template)>) {
        match self {
            Self::Literal(_) => {}
            Self::Text(text) => pairs.push((name, text)),
            Self::List(items) => items.iter().for_each(|item| item.collect_strings(name, pairs)),
            Self::Object(members) => {
                members.iter().for_each(|(name, member)| member.collect_strings(name, pairs));
            }
        }
    }

    /// Builds the body, omitting each member or item whose parameter is absent.
    fn try_render(&self, values: &RawObject) -> Option<RawJson> {
        match self {
            Self::Literal(value) => Some(value.clone()),
            Self::Text(text) => match text.as_param() {
                // Only the last of duplicate keys was validated, and `canonical` drops the others.
                Some(name) => values.get(name).map(RawJson::to_canonical),
                None => text.try_render(values).map(Into::into),
            },
            Self::List(items) => {
                Some(items.iter().filter_map(|item| item.try_render(values)).collect())
            }
            Self::Object(members) => {
                let render =
                    |(key, value): &(String, Self)| Some((key.clone(), value.try_render(values)?));
                Some(members.iter().filter_map(render).collect::<RawObject>().into())
            }
        }
    }
}

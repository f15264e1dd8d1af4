//! One operation: what a call needs from the document, which is not retained.

mod body;
mod definition;
mod names;
mod parameters;
mod path;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::json;
use tercet::process::Secrets;
use tercet::{RawJson, Schema, UriTemplate};
use tercet_sources::http::Method;
use tercet_sources::http::header::HeaderValue;

pub(crate) use self::body::{Field, Fields, Format, RequestBody, is_json};
use self::body::{get_essence, read_body};
pub(crate) use self::definition::{declare_template, declare_tool};
pub(crate) use self::names::{Identity, assign_names};
pub(crate) use self::parameters::{Parameter, Position};
use self::parameters::{collect_declarations, read_parameters};
pub(crate) use self::path::{PathPart, PathTemplate};
use crate::auth::Auth;
use crate::document::{Document, Node, NodeId};
use crate::error::{OperationError, ServerUrlError};
use crate::schema::{Converter, Property};
use crate::servers::BaseUrl;

/// The argument that has the request body.
pub(crate) const BODY_ARGUMENT: &str = "body";

/// What the operations of a document are read with.
pub(crate) struct ReadContext<'a> {
    pub(crate) document: &'a Document,
    pub(crate) auth: &'a Auth,
    pub(crate) secrets: &'a Secrets,
    /// The properties that are files, by the parts of a multipart schema. Operations share those.
    pub(crate) file_names: RefCell<HashMap<Vec<NodeId>, Vec<String>>>,
}

/// Where an operation is in its document.
pub(crate) struct Entry<'a> {
    pub(crate) method: Method,
    pub(crate) path: &'a str,
    pub(crate) path_item: Node<'a>,
    pub(crate) node: Node<'a>,
}

pub(crate) struct Operation {
    pub(crate) name: String,
    pub(crate) method: Method,
    pub(crate) base_url: Arc<Result<BaseUrl, ServerUrlError>>,
    pub(crate) path: PathTemplate,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) body: Option<RequestBody>,
    /// The JSON media type of a successful response, if it has one.
    pub(crate) response_type: Option<String>,
    /// The indexes of the credentials to send.
    pub(crate) credential_indexes: Vec<usize>,
    /// The URI template, if the operation is also a resource.
    pub(crate) uri: Option<UriTemplate>,
    input_schema: RawJson,
    /// Compiled at the first call. `None` if a pattern exceeds the limits of the validator.
    validator: OnceLock<Option<Schema>>,
}

impl Operation {
    pub(crate) fn from_entry<'a>(
        context: &ReadContext<'a>,
        converter: &mut Converter<'a>,
        entry: &Entry<'a>,
        name: String,
        base_url: Arc<Result<BaseUrl, ServerUrlError>>,
    ) -> Result<Self, OperationError> {
        let (node, root) = (entry.node, context.document.root());
        node.is_object().ok_or(OperationError::NotAnObject("the operation"))?;
        let lists = [entry.path_item, node].map(|owner| owner.get("parameters"));
        let declarations = collect_declarations(context, lists)?;
        let is_declared =
            |name: &str| declarations.keys().any(|key| *key == (Position::Path, name));
        let path = PathTemplate::parse(entry.path, is_declared)?;
        let (body, body_property) = read_body(context, converter, node, &declarations)?.unzip();
        let parameters = read_parameters(context, &declarations, &path, body.is_some());

        let properties =
            Vec::from_iter(parameters.iter().map(|(parameter, schema, description)| Property {
                name: &parameter.argument,
                schema: *schema,
                description: *description,
            }));
        let mut members = converter.convert_properties(&properties, false)?;
        if let Some(property) = body_property {
            members.extend([if members.is_empty() { "" } else { "," }, &property]);
        }
        let parameters = Vec::from_iter(parameters.into_iter().map(|(parameter, ..)| parameter));
        let required = parameters.iter().filter(|parameter| parameter.is_required);
        let mut required = Vec::from_iter(required.map(|parameter| &*parameter.argument));
        required.extend(body.as_ref().filter(|body| body.is_required).map(|_| BODY_ARGUMENT));
        let required = match required.is_empty() {
            true => String::new(),
            false => format!(r#","required":{}"#, json!(required)),
        };
        let input_schema = format!(r#"{{"type":"object","properties":{{{members}}}{required}}}"#);

        Ok(Self {
            name,
            method: entry.method.clone(),
            base_url,
            path,
            parameters,
            body,
            response_type: find_response_type(context.document, node),
            credential_indexes: context
                .auth
                .select_credentials(node.get("security").or(root.get("security"))),
            uri: None,
            input_schema: RawJson::from_trusted(input_schema),
            validator: OnceLock::new(),
        })
    }

    /// Whether the method can have a side effect.
    pub(crate) fn is_write(&self) -> bool {
        !self.method.is_safe() && self.method != "QUERY"
    }

    pub(crate) fn get_validator(&self) -> Option<&Schema> {
        self.validator.get_or_init(|| Schema::new(&self.input_schema).ok()).as_ref()
    }

    /// Iterates over the names of the tool's arguments.
    pub(crate) fn iter_arguments(&self) -> impl Iterator<Item = &str> {
        let parameters = self.parameters.iter().map(|parameter| &*parameter.argument);
        parameters.chain(self.body.as_ref().map(|_| BODY_ARGUMENT))
    }

    /// Iterates over the path's parameters, each with its variable in [`uri`](Self::uri).
    pub(crate) fn iter_uri_variables(&self) -> impl Iterator<Item = (&Parameter, String)> {
        let parameters = self.parameters.iter().filter(|item| item.position == Position::Path);
        parameters.map(|parameter| (parameter, parameter.argument.replace(['-', '.'], "_")))
    }
}

/// Returns a JSON media type that a successful response can have.
fn find_response_type<'a>(document: &'a Document, operation: Node<'a>) -> Option<String> {
    let responses = operation.get("responses").members();
    let responses = responses.filter(|(status, _)| status.starts_with('2') || *status == "default");
    let contents = responses.flat_map(|(_, response)| document.resolve_reference(response));
    let produces = operation.get("produces").or(document.root().get("produces"));
    let mut names = (contents.flat_map(|response| response.get("content").members()))
        .map(|(name, _)| name)
        .chain(produces.items().filter_map(Node::as_trimmed_text));
    let is_usable = |name: &&str| {
        is_json(&get_essence(name))
            && name.contains('/')
            && !name.contains('*')
            && name.len() <= 200
            && HeaderValue::from_str(name).is_ok()
    };
    names.find(is_usable).map(String::from)
}

//! [`Api`], which serves the operations of one document.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tercet::protocol::{Capabilities, Feature, Outcome, ReadResult, ToolResult};
use tercet::provider::{AuditEvent, Catalog, Context};
use tercet::{Provider, RawJson, RawObject, RpcError, TemplateIndex, async_trait, run_blocking};
use tercet_sources::http::{Client, Response, SendOptions, StatusCode, list_items};

use crate::auth::{Auth, FixedValues};
use crate::document::{Document, Location, fetch_document, read_file};
use crate::error::{CallError, CallErrorKind, Error};
use crate::listing::{Listing, Report};
use crate::operation::Operation;
use crate::redaction::redact_body;
use crate::request::{build_request, validate_arguments};
use crate::response::{UNKNOWN_OUTCOME, build_output, check_response};
use crate::settings::Settings;

const DEFAULT_MAX_BYTES: usize = 32 << 20;

/// The operations of one document, as tools and resource templates.
pub struct Api {
    listing: Arc<Listing>,
    /// The index of each template's operation.
    templates: TemplateIndex<usize>,
    settings: Settings,
    auth: Auth,
    client: Client,
    last_failure: Mutex<Option<ConnectionFailure>>,
}

/// A request that got no response.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectionFailure {
    /// When it failed.
    pub time: SystemTime,
    /// The error, which contains no secret.
    pub cause: String,
    /// Whether a later request has got a response.
    pub has_recovered: bool,
}

impl Api {
    /// Reads the document at `location`, on a blocking thread. The API itself is not contacted.
    ///
    /// # Errors
    ///
    /// If the document is unreadable or is not OpenAPI, or a credential does not fit it. A faulty
    /// operation is no error: see [`report`](Self::report).
    pub async fn open(location: &Location, settings: Settings) -> Result<Self, Error> {
        let (client, fixed) = (Client::default(), FixedValues::from_settings(&settings)?);
        let (path, url) = match location.clone() {
            Location::Path(path) => (Some(path), None),
            Location::Url(url) => (None, Some(url)),
        };
        let fetched = match &url {
            Some(url) => fetch_document(&client, url, &settings, &fixed).await?,
            None => Vec::new(),
        };
        run_blocking(move || {
            let bytes = path.as_deref().map_or(Ok(fetched), read_file)?;
            let document = Document::parse(&bytes, path.as_deref())?;
            drop(bytes);
            let auth = Auth::new(&document, url.as_ref(), &settings, fixed)?;
            let listing = Arc::new(Listing::new(&document, url.as_ref(), &settings, &auth)?);
            // Among equally specific templates, that of the last operation takes precedence.
            let operations = listing.operations.iter().enumerate().rev();
            let templates = operations
                .filter_map(|(index, operation)| Some((operation.uri.clone()?, index)))
                .collect();
            Ok(Self { listing, templates, settings, auth, client, last_failure: Mutex::default() })
        })
        .await
    }

    /// What became of the document's operations.
    pub fn report(&self) -> &Report {
        &self.listing.report
    }

    /// Returns the last request that got no response, if there is one.
    pub fn get_last_failure(&self) -> Option<ConnectionFailure> {
        self.last_failure.lock().clone()
    }

    /// Lists the tools that are served only because writes are allowed.
    pub fn list_write_tools(&self) -> impl Iterator<Item = &str> {
        let operations = self.listing.operations.iter();
        let writes =
            operations.filter(|operation| !matches!(operation.method.as_str(), "GET" | "HEAD"));
        writes.map(|operation| &*operation.name)
    }

    /// Returns the template that a read of `uri` would use. It has the name of its operation's tool.
    pub fn find_template_for_uri(&self, uri: &str) -> Option<&str> {
        self.templates.find_match(uri).map(|found| found.template.as_str())
    }

    /// Runs the operation at `index`, and applies `convert` to its successful response on a
    /// blocking thread, since a body can be large.
    async fn run_operation<T: Send + 'static>(
        &self,
        index: usize,
        arguments: &RawJson,
        cx: &Context,
        convert: impl FnOnce(&Operation, &Response, &tercet::process::Secrets) -> T + Send + 'static,
    ) -> Result<T, CallError> {
        let operation = &self.listing.operations[index];
        let values = validate_arguments(operation, arguments).await?;
        if is_excepted(operation, &values, cx) {
            cx.record_audit_event(AuditEvent::Denied);
            let message = "Not found: nothing matches these arguments.".into();
            return Err(CallError { kind: CallErrorKind::NotFound, message });
        }
        let mut response = self.send_request(operation, &values).await?;
        // A token can be revoked before it expires. Only a read is sent again.
        if response.status == StatusCode::UNAUTHORIZED
            && self.auth.discard_tokens(&operation.credential_indexes).await
            && !operation.is_write()
        {
            response = self.send_request(operation, &values).await?;
        }
        let (listing, secrets) = (self.listing.clone(), self.auth.get_secrets());
        let is_stored = cx.result_capacity().is_some();
        run_blocking(move || {
            let operation = &listing.operations[index];
            response.data.is_from_write = operation.is_write();
            redact_body(&mut response.data, &secrets);
            check_response(operation, &response, &secrets, is_stored)?;
            Ok(convert(operation, &response, &secrets))
        })
        .await
    }

    async fn send_request(
        &self,
        operation: &Operation,
        values: &RawObject,
    ) -> Result<Response, CallError> {
        let mut request = build_request(operation, values, &self.listing.operations, &self.auth)?;
        self.auth
            .authorize_request(&mut request, &operation.credential_indexes, &self.client)
            .await?;
        let max_bytes = self.settings.max_bytes.unwrap_or(DEFAULT_MAX_BYTES);
        let options = SendOptions {
            timeout: self.settings.timeout,
            max_bytes,
            max_binary_bytes: max_bytes,
            max_error_bytes: max_bytes,
        };
        let result = self.client.send_request(request, options).await;
        let mut last_failure = self.last_failure.lock();
        last_failure.iter_mut().for_each(|failure| failure.has_recovered = true);
        result.map_err(|error| {
            let cause = self.auth.get_secrets().redact(error.to_string());
            let outcome =
                if operation.is_write() && error.may_have_run { UNKNOWN_OUTCOME } else { "" };
            let error = CallError::new(format_args!("{cause}{outcome}"));
            *last_failure =
                Some(ConnectionFailure { time: SystemTime::now(), cause, has_recovered: false });
            error
        })
    }
}

/// Whether an exception of the caller's access rules hides the resource that `values` address, so
/// that its tool is no way around the rule.
fn is_excepted(operation: &Operation, values: &RawObject, cx: &Context) -> bool {
    let permissions = cx.permissions();
    let Some(template) = operation.uri.as_ref().filter(|_| permissions.has_exceptions()) else {
        return false;
    };
    let variables =
        Vec::from_iter(operation.iter_uri_variables().filter_map(|(parameter, name)| {
            Some((name, list_items(values.get(&parameter.argument)?).join(",")))
        }));
    // A server can read `007` and `7.0` as 7.
    let normalize =
        |text: &String| text.parse().map_or(text.clone(), |number: f64| number.to_string());
    let normalized =
        Vec::from_iter(variables.iter().map(|(name, text)| (name.clone(), normalize(text))));
    [variables, normalized].iter().any(|variables| {
        permissions
            .is_excepted(&template.expand(variables.iter().map(|(name, text)| (&**name, &**text))))
    })
}

#[async_trait]
impl Provider for Api {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.tools = Some(Feature::STATIC);
        capabilities.resources =
            (!self.listing.catalog.templates.is_empty()).then_some(Feature::STATIC);
        capabilities
    }

    fn instructions(&self) -> Option<String> {
        self.listing.instructions.clone()
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, RpcError> {
        Ok(self.listing.catalog.clone())
    }

    async fn call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let Listing { operations, catalog, .. } = &*self.listing;
        let index = operations.binary_search_by(|operation| operation.name.as_str().cmp(name));
        let index = index.map_err(|_| RpcError::unknown("tool", name, catalog.tools.keys()))?;
        let result = self.run_operation(index, &arguments, cx, build_output).await;
        Ok(Outcome::Done(result.map_err(Into::into)))
    }

    async fn read(&self, uri: &str, cx: &Context) -> Result<Outcome<ReadResult>, RpcError> {
        let found = self.templates.find_match(uri).ok_or_else(RpcError::resource_not_found)?;
        let (index, operation) = (*found.value, &self.listing.operations[*found.value]);
        let arguments = operation.iter_uri_variables().filter_map(|(parameter, name)| {
            let (argument, variable) = (&parameter.argument, found.variables.get(&name)?);
            let value = match operation.get_validator() {
                Some(schema) if schema.accepts_list(argument) => {
                    schema.coerce_list(argument, variable.items().iter().map(String::as_str))
                }
                Some(schema) => schema.coerce_value(argument, &variable.text()),
                None => variable.text().into(),
            };
            Some((argument.clone(), value))
        });
        let (arguments, uri) = (RawObject::from_iter(arguments).into(), uri.to_owned());
        let contents = self.run_operation(index, &arguments, cx, move |_, response, _| {
            response.data.to_contents(&uri)
        });
        Ok(Outcome::Done(ReadResult::new([contents.await?])))
    }
}

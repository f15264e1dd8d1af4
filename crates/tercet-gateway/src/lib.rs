//! Serves other MCP servers behind one [`tercet::Provider`].
//!
//! From the innermost layer: [`Upstream`] supervises a server, [`Vetted`] sanitizes its definitions
//! and enforces [`Pins`], [`Named`] adds a namespace, [`Merge`] combines it with other providers,
//! [`AppTools`] applies the rules of MCP Apps, and [`LoopDetection`] rejects requests
//! that originate from the gateway itself.

mod app_tools;
mod conformance;
mod extensions;
mod loop_detection;
mod merge;
mod namespace;
mod pin;
mod resource_tools;
mod saved_catalog;
mod upstream;
mod uri_prefix;

use tercet::protocol::{Outcome, ShapeError, ToolResult};
use tercet::provider::{DefinitionList, Keyed, ResourcePage};
use tercet::{RawJson, RawObject, RpcError, ToolError};

pub use app_tools::AppTools;
pub use conformance::{Conformance, Defect, check_definition};
pub use loop_detection::LoopDetection;
pub use merge::{Collision, Merge, MergeError};
pub use namespace::{Named, ToolRules, qualify_name};
pub use pin::{ChangeKind, Definitions, Difference, Edit, Kind, Lock, LockError, Pins, Vetted};
pub use resource_tools::ResourceTools;
pub use saved_catalog::{CatalogError, SavedCatalog, SavedServer};
pub use upstream::{Memory, ServerFailure, ServerState, ServerStatus, Upstream};

type RpcResult<T> = Result<T, RpcError>;
/// The result of a request that can also return an input request.
type Reply<T> = RpcResult<Outcome<T>>;

/// Converts the `error` of an unreachable server into a tool error, which a model can work around.
/// An error that the server sent stays a JSON-RPC error.
fn convert_call_error(summary: &str, error: RpcError) -> Reply<ToolResult> {
    let message = format!("{summary}: {error}");
    error.is_unreachable().then(|| Outcome::Done(Err(ToolError::new(message)))).ok_or(error)
}

/// Returns the JSON key and array for a list of `items`.
fn encode_list<T: Keyed>(items: &[T]) -> (&'static str, RawJson) {
    (T::LIST_KEY, items.iter().cloned().collect())
}

fn has_equal_items<T: Keyed + PartialEq>(
    left: &DefinitionList<T>,
    right: &DefinitionList<T>,
) -> bool {
    left.is_same(right) || **left == **right
}

/// Returns a cursor that encodes `index` and the cursor of an inner provider.
fn encode_cursor(index: usize, inner: Option<&str>) -> String {
    let key = inner.map_or_else(|| index.to_string(), |inner| format!("{index}:{inner}"));
    ResourcePage::encode_cursor(&key)
}

/// The inverse of [`encode_cursor`], for an index below `limit`. No cursor means index 0.
fn decode_cursor(cursor: Option<&str>, limit: usize) -> RpcResult<(usize, Option<String>)> {
    let Some(cursor) = cursor else { return Ok((0, None)) };
    let key = ResourcePage::decode_cursor(cursor)?;
    let (index, inner) = key.split_once(':').unzip();
    match index.unwrap_or(&key).parse() {
        Ok(index) if index < limit => Ok((index, inner.map(Into::into))),
        _ => Err(RpcError::invalid_params("Invalid cursor. List again without one.")),
    }
}

/// Replaces each object in the array `key` of `result` for which `rewrite` returns `Some`.
fn rewrite_items<T: Into<RawObject> + TryFrom<RawObject, Error = ShapeError>>(
    result: T,
    key: &'static str,
    rewrite: impl Fn(RawObject) -> Option<RawObject>,
) -> T {
    let (mut members, mut has_changed): (RawObject, _) = (result.into(), false);
    let mut items = members.get(key).and_then(RawJson::to_array).unwrap_or_default();
    for item in &mut items {
        if let Some(rewritten) = item.to_object().and_then(&rewrite) {
            (*item, has_changed) = (rewritten.into(), true);
        }
    }
    members = members.with_some(key, has_changed.then(|| RawJson::from_iter(items)));
    T::try_from(members).expect("a result has no required member")
}

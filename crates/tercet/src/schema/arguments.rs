//! Omits the arguments that are `null`. A model that must supply every parameter sends `null` for
//! those that it would omit.

use std::collections::HashMap;

use super::Schema;
use crate::json::{RawJson, RawObject};
use crate::protocol::ToolError;

impl Schema {
    /// Returns a tool's `arguments` without those that are `null`. One is retained if this schema
    /// requires it, or has `null` among its types or values.
    pub fn omit_null_arguments(&self, arguments: &RawJson) -> RawJson {
        let members = arguments.to_object().unwrap_or_default();
        if !members.iter().any(|(_, value)| value.is_null()) {
            return arguments.clone();
        }
        let required = self.document["required"].as_array().map_or_default(Vec::as_slice);
        let is_omitted = |name: &str, value: &RawJson| {
            value.is_null()
                && !required.iter().any(|other| other == name)
                && !self.is_nullable(name)
        };
        // For a duplicate name, the last value applies.
        let last_values: HashMap<_, _> = members.iter().collect();
        let retained = members.iter().filter(|(name, _)| !is_omitted(name, last_values[name]));
        RawObject::from_iter(retained.map(|(name, value)| (name.to_owned(), value.clone()))).into()
    }

    /// Validates `arguments` after [`omit_null_arguments`](Self::omit_null_arguments).
    ///
    /// # Errors
    ///
    /// If they violate this schema. The message includes the schema.
    pub fn parse_arguments(&self, arguments: &RawJson) -> Result<RawObject, ToolError> {
        let arguments = self.omit_null_arguments(arguments);
        self.validate(&arguments).map_err(|violation| {
            let schema = self.document();
            ToolError::from_invalid_arguments(format_args!("{violation}\nThe schema is {schema}"))
        })?;
        Ok(arguments.into_object().unwrap_or_default())
    }
}

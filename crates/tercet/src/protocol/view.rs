//! Macros that define typed views of a JSON object.

use crate::json::{RawJson, RawObject};

/// A JSON value does not have the structure that its protocol type requires.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ShapeError(pub(crate) String);

/// Declares a view of an object. `strings` lists the required string members, and `attachments` is
/// the type of any data that is not serialised.
macro_rules! view {
    ($(#[$doc:meta])* $name:ident, $noun:literal $(, strings: $($required:literal),+)?
        $(; attachments: $extra:ty)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name($crate::RawObject $(, $extra)?);

        impl $name {
            const REQUIRED: &[&str] = &[$($($required),+)?];

            /// Wraps `object` without validation. Only for views with no required members.
            #[allow(dead_code)]
            pub(crate) fn from_object(object: $crate::RawObject) -> Self {
                debug_assert!(Self::REQUIRED.is_empty());
                Self(object $(, <$extra>::default())?)
            }

            /// Sets any member, including one that has no typed setter.
            #[must_use]
            pub fn with(mut self, key: &'static str, value: impl Into<$crate::RawJson>) -> Self {
                self.0.insert(key, value);
                if Self::REQUIRED.contains(&key) {
                    self.0.unescape_member(key);
                }
                self
            }

            /// All members, including those that have no typed getter.
            pub fn members(&self) -> &$crate::RawObject {
                &self.0
            }
        }

        impl TryFrom<$crate::RawObject> for $name {
            type Error = $crate::protocol::ShapeError;

            fn try_from(mut object: $crate::RawObject) -> Result<Self, Self::Error> {
                if let Some(key) = Self::REQUIRED.iter().find(|key| !object.unescape_member(key)) {
                    let message = format!("{} needs `{key}`, a string", $noun);
                    return Err($crate::protocol::ShapeError(message));
                }
                Ok(Self(object $(, <$extra>::default())?))
            }
        }

        impl TryFrom<$crate::RawJson> for $name {
            type Error = $crate::protocol::ShapeError;

            fn try_from(json: $crate::RawJson) -> Result<Self, Self::Error> {
                let reject = || $crate::protocol::ShapeError(format!("{} must be an object", $noun));
                json.into_object().ok_or_else(reject)?.try_into()
            }
        }

        impl From<$name> for $crate::RawObject {
            fn from(view: $name) -> Self {
                view.0
            }
        }

        impl From<$name> for $crate::RawJson {
            fn from(view: $name) -> Self {
                view.0.into()
            }
        }
    };
}
pub(super) use view;

/// Adds the members that every definition has.
macro_rules! impl_metadata {
    ($($name:ident),+) => {$(
        impl $name {
            /// The programmatic name.
            pub fn name(&self) -> &str {
                self.0.get_unescaped("name")
            }

            /// The display name.
            pub fn title(&self) -> Option<std::borrow::Cow<'_, str>> {
                self.0.get_str("title")
            }

            /// The description.
            pub fn description(&self) -> Option<std::borrow::Cow<'_, str>> {
                self.0.get_str("description")
            }

            /// Sets the display name.
            #[must_use]
            pub fn with_title(self, title: impl Into<String>) -> Self {
                self.with("title", title.into())
            }

            /// Sets the description.
            #[must_use]
            pub fn with_description(self, description: impl Into<String>) -> Self {
                self.with("description", description.into())
            }
        }
    )+};
}
pub(super) use impl_metadata;

/// Adds `annotations`, which content and resources have.
macro_rules! impl_annotations {
    ($($name:ident),+) => {$(
        impl $name {
            /// The audience, the priority and the modification time.
            pub fn annotations(&self) -> $crate::protocol::Annotations {
                self.0.get_decoded("annotations").unwrap_or_default()
            }

            /// Sets the annotations.
            #[must_use]
            pub fn with_annotations(self, annotations: $crate::protocol::Annotations) -> Self {
                self.with("annotations", $crate::RawJson::from_value(&annotations))
            }
        }
    )+};
}
pub(super) use impl_annotations;

/// Adds a marker for content that a size limit truncated, so a program need not parse the text.
macro_rules! impl_truncation {
    ($name:ident) => {
        impl $name {
            const TRUNCATED_KEY: &str = "tercet/truncated";

            /// Sets `tercet/truncated` in `_meta` if `is_truncated`.
            #[must_use]
            pub fn with_truncation(self, is_truncated: bool) -> Self {
                if !is_truncated {
                    return self;
                }
                let meta = self.0.get("_meta").and_then(|meta| meta.to_object());
                self.with("_meta", meta.unwrap_or_default().with(Self::TRUNCATED_KEY, true))
            }

            /// Whether [`with_truncation`](Self::with_truncation) has marked this content.
            pub fn is_truncated(&self) -> bool {
                let marker = self.0.get("_meta").and_then(|meta| meta.get(Self::TRUNCATED_KEY));
                marker.and_then(|marker| marker.as_bool()) == Some(true)
            }
        }
    };
}
pub(super) use impl_truncation;

/// Returns the items of the array at `key` that convert to `T`.
pub(super) fn get_items<T: TryFrom<RawJson>>(object: &RawObject, key: &str) -> Vec<T> {
    let items = object.get(key).and_then(RawJson::to_array).unwrap_or_default();
    items.into_iter().filter_map(|item| item.try_into().ok()).collect()
}

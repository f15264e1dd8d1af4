//! Serialises a value in each `style`, as RFC 6570 and OpenAPI define them.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use tercet::RawJson;
use tercet_sources::http::{list_items, percent_encode, to_plain_text};

/// Maximum nesting that `deepObject` writes as brackets. A deeper value is sent as JSON.
const MAX_DEPTH: usize = 32;

/// The `style` of a value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Simple,
    Label,
    Matrix,
    Form,
    /// Like `Form`, with this delimiter in place of a comma.
    Delimited(&'static str),
    DeepObject,
    /// Like `Form`, without percent-encoding.
    Cookie,
}

/// How a value becomes text.
#[derive(Clone, Copy)]
pub(crate) struct Serialization {
    pub(crate) style: Style,
    pub(crate) explodes: bool,
    pub(crate) allows_reserved: bool,
}

/// Encodes a name or a value for its position.
pub(crate) type Encoder = fn(&str) -> String;

/// Percent-encodes `text` for `allowReserved`. `&`, `#` and `+` would change the query's structure
/// or meaning, so they are still encoded.
pub(crate) fn encode_allowing_reserved(text: &str) -> String {
    #[rustfmt::skip]
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':').remove(b'/').remove(b'?')
        .remove(b'@').remove(b'!').remove(b'$').remove(b'(').remove(b')').remove(b'*').remove(b',')
        .remove(b'=').remove(b'[').remove(b']');
    let mut pieces = text.split('%');
    let mut encoded = utf8_percent_encode(pieces.next().unwrap_or_default(), ENCODED).to_string();
    for piece in pieces {
        let is_triplet = piece.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        encoded += if is_triplet { "%" } else { "%25" };
        encoded.extend(utf8_percent_encode(piece, ENCODED));
    }
    encoded
}

/// Percent-encodes only what a cookie cannot contain (RFC 6265), since many servers decode nothing.
pub(crate) fn encode_cookie(text: &str) -> String {
    const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');
    utf8_percent_encode(text, ENCODED).to_string()
}

/// Percent-encodes all but the slashes of `text`, for a variable that spans segments.
pub(crate) fn encode_segments(text: &str) -> String {
    Vec::from_iter(text.split('/').map(percent_encode)).join("/")
}

/// Lists the members of `value` that are not null, if it is an object.
fn list_members(value: &RawJson) -> Option<Vec<(String, RawJson)>> {
    let object = value.to_object()?;
    let members = object.iter().filter(|(_, member)| !member.is_null());
    Some(members.map(|(name, member)| (name.into(), member.clone())).collect())
}

/// Lists the texts of `value`: its items, or its keys and values, or itself.
pub(crate) fn list_texts(value: &RawJson) -> Vec<String> {
    let Some(members) = list_members(value) else { return list_items(value) };
    members.into_iter().flat_map(|(name, member)| [name, to_plain_text(&member)]).collect()
}

/// Serialises `value` for a path or a header.
pub(crate) fn serialize_inline(
    name: &str,
    value: &RawJson,
    Serialization { style, explodes, .. }: Serialization,
    encode: Encoder,
) -> String {
    let texts = Vec::from_iter(list_texts(value).iter().map(|text| encode(text)));
    let is_object = value.is_object();
    let items = match explodes && is_object {
        true => texts.as_chunks::<2>().0.iter().map(|pair| pair.join("=")).collect(),
        false => texts,
    };
    let name = percent_encode(name);
    match style {
        Style::Label => format!(".{}", items.join(if explodes { "." } else { "," })),
        Style::Matrix if explodes && is_object => format!(";{}", items.join(";")),
        Style::Matrix if explodes => items.iter().map(|item| format!(";{name}={item}")).collect(),
        Style::Matrix => format!(";{name}={}", items.join(",")),
        Style::Delimited(delimiter) => items.join(&encode(delimiter)),
        _ => items.join(","),
    }
}

/// Serialises `value` for a query, a form or cookies, as names that are not yet encoded and values
/// that are. An empty list or object has no pair.
pub(crate) fn serialize_pairs(
    name: &str,
    value: &RawJson,
    Serialization { style, explodes, .. }: Serialization,
    encode: Encoder,
) -> Vec<(String, String)> {
    let repeat_name = |name: &str, value: &RawJson| {
        Vec::from_iter(list_items(value).iter().map(|item| (name.to_owned(), encode(item))))
    };
    let mut pairs = Vec::new();
    match (style, list_members(value)) {
        (Style::DeepObject, _) => append_deep_pairs(&mut pairs, name.into(), value, encode, 0),
        (_, Some(members)) if explodes => {
            pairs.extend(members.iter().flat_map(|(name, member)| repeat_name(name, member)));
        }
        _ if explodes => pairs = repeat_name(name, value),
        _ => {
            let texts = Vec::from_iter(list_texts(value).iter().map(|text| encode(text)));
            let delimiter = match style {
                Style::Delimited(delimiter) => encode(delimiter),
                _ => ",".into(),
            };
            pairs.extend((!texts.is_empty()).then(|| (name.into(), texts.join(&delimiter))));
        }
    }
    pairs
}

/// OpenAPI defines `deepObject` only for a flat object. Nested values follow the convention of
/// Rails, PHP and Stripe: `a[b][c]`, `a[]` for a list of scalars, and `a[0][b]` for other lists.
fn append_deep_pairs(
    pairs: &mut Vec<(String, String)>,
    name: String,
    value: &RawJson,
    encode: Encoder,
    depth: usize,
) {
    let children = match (list_members(value), value.to_array()) {
        (Some(members), _) if depth < MAX_DEPTH => members,
        (_, Some(items)) if depth < MAX_DEPTH => {
            let is_nested = items.iter().any(|item| item.is_object() || item.is_array());
            let get_key = |index: usize| if is_nested { index.to_string() } else { String::new() };
            items.into_iter().enumerate().map(|(index, item)| (get_key(index), item)).collect()
        }
        _ => return pairs.push((name, encode(&to_plain_text(value)))),
    };
    for (key, child) in children {
        append_deep_pairs(pairs, format!("{name}[{key}]"), &child, encode, depth + 1);
    }
}

//! In each style of OpenAPI, a server that splits and decodes a parameter gets the original items.

#![no_main]

// This module is private, and its public interface needs a server, so it is included by path.
#[path = "../../crates/tercet-openapi/src/style.rs"]
#[allow(dead_code)]
mod style;

use percent_encoding::percent_decode_str;
use style::{Serialization, Style, encode_allowing_reserved, serialize_inline, serialize_pairs};
use tercet::RawJson;
use tercet_sources::http::percent_encode;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let items = Vec::from_iter(text.split('\n'));
    let list = RawJson::from_iter(items.iter().copied());
    let decode = |text: &str| percent_decode_str(text).decode_utf8().unwrap().into_owned();
    for explodes in [false, true] {
        let with_style = |style| Serialization { style, explodes, allows_reserved: false };
        let matrix_delimiter = if explodes { ";p=" } else { "," };
        for (style, prefix, delimiter) in
            [(Style::Simple, "", ","), (Style::Matrix, ";p=", matrix_delimiter)]
        {
            let text = serialize_inline("p", &list, with_style(style), percent_encode);
            assert_eq!(Vec::from_iter(text[prefix.len()..].split(delimiter).map(decode)), items);
        }
        let pairs = serialize_pairs("p", &list, with_style(Style::Form), percent_encode);
        let values = pairs.iter().flat_map(|(_, value)| value.split(','));
        assert_eq!(Vec::from_iter(values.map(decode)), items);

        // No value can end its query parameter.
        let value = RawJson::parse(text).unwrap_or_else(|_| list.clone());
        for style in [Style::Form, Style::DeepObject, Style::Delimited("|")] {
            let pairs = serialize_pairs("p", &value, with_style(style), encode_allowing_reserved);
            assert!(pairs.iter().all(|(_, value)| !value.contains(['&', '#', '+', ' ', '\n'])));
        }
    }
});

//! Detection, removal and escaping of invisible characters.

use proptest::prelude::*;
use tercet::invisible_chars::{self, Kind};

#[test]
fn visible_text_in_any_script_and_emoji_are_unchanged() {
    for text in [
        "plain\ttext\r\non two lines",
        "naïve — “quoted”, 10\u{a0}kg",
        "می\u{200c}خواهم کتاب\u{200c}ها را",
        "क्\u{200d}ष और क्\u{200c}ष; ශ්\u{200d}රී; അവന്\u{200d}",
        "גרסה 2.0\u{200f} של C++\u{200e}",
        "ภาษา\u{200b}ไทย ភាសា\u{200b}ខ្មែរ",
        "葛\u{e0100}城 ᠮᠣᠩᠭ\u{180b}ᠣᠯ",
        "👨\u{200d}👩\u{200d}👧 👩🏽\u{200d}🔬 🏳\u{fe0f}\u{200d}🌈 ❤\u{fe0f}\u{200d}🔥 ⚠\u{fe0f} 1\u{fe0f}\u{20e3} 🇳🇿",
        "🏴\u{e0067}\u{e0062}\u{e0077}\u{e006c}\u{e0073}\u{e007f}",
    ] {
        assert_eq!(invisible_chars::remove(text), text);
    }
}

#[test]
fn hidden_characters_are_found_by_kind_and_removed() {
    for (text, kind, expected) in [
        ("a\u{200b}\u{2060}b", Kind::Invisible, "ab"),
        ("a\u{200d}b", Kind::Invisible, "ab"),
        ("a\u{200f}b", Kind::Invisible, "ab"),
        ("a\u{e0068}\u{e0069}", Kind::Invisible, "a"),
        ("a\u{3164}\u{ad}\u{feff}", Kind::Invisible, "a"),
        ("🏴\u{e0068}\u{e0069}\u{e007f}", Kind::Invisible, "🏴"),
        ("😀\u{fe0f}\u{fe0f}\u{e0158}", Kind::Invisible, "😀\u{fe0f}"),
        ("字\u{e0158}", Kind::Invisible, "字"),
        ("1\u{fe0f}", Kind::Invisible, "1"),
        ("ب\u{200c}\u{200d}\u{200c}", Kind::Invisible, "ب\u{200c}"),
        ("א \u{200e}\u{200f}", Kind::Invisible, "א "),
        ("a\u{202e}b", Kind::Direction, "ab"),
        ("א\u{2067}", Kind::Direction, "א"),
        ("a\x1b[38;5;0mb", Kind::Escape, "ab"),
        ("a\u{9b}2Jb", Kind::Escape, "ab"),
        ("a\x1b]0;a title\x07b", Kind::Escape, "ab"),
        ("a\x1b]unended", Kind::Escape, "a]unended"),
        ("a\x08b", Kind::Control, "ab"),
    ] {
        assert_eq!(
            Vec::from_iter(invisible_chars::find(text).map(|sequence| sequence.kind)),
            [kind],
            "{text:?}"
        );
        assert_eq!(invisible_chars::remove(text), expected);
    }
}

#[test]
fn hidden_characters_can_be_escaped() {
    assert_eq!(invisible_chars::escape_unicode("é\u{200b}\x1b[8m"), r"é\u{200b}\u{1b}[8m");
    assert_eq!(invisible_chars::escape_json("é\u{e0068}\x1b[8m"), r"é\udb40\udc68\u001b[8m");
}

proptest! {
    #![proptest_config(crate::support::create_proptest_config())]

    #[test]
    fn removal_leaves_no_hidden_characters(
        text in "[a1\\[m\\]\x07\x1b\u{200b}-\u{200f}\u{202e}\u{fe0f}\u{e0100}\u{e0067}ب字😀🏽]{0,12}"
    ) {
        let cleaned = invisible_chars::remove(&text);
        prop_assert_eq!(invisible_chars::find(&cleaned).next(), None, "{:?}", cleaned);
    }
}

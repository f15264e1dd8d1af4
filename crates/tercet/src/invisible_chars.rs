//! Detects characters that a model reads but that are not displayed to the user.
//!
//! Joiners, variation selectors and direction marks are ignored where a script or emoji needs them.
//!
//! ```
//! use tercet::invisible_chars;
//!
//! assert_eq!(invisible_chars::remove("Adds\u{e0068}\u{e0069} \x1b[8mnumbers"), "Adds numbers");
//! assert_eq!(invisible_chars::find("👩‍🔬 می‌خواهم").count(), 0);
//! ```

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// A match that starts with a visible character is ordinary text, which `find` skips.
const PATTERN: &str = r"(?x)
    # The flags of England, Scotland and Wales.
      \x{1F3F4} \x{E0067} \x{E0062}
      (?: \x{E0065}\x{E006E}\x{E0067} | \x{E0073}\x{E0063}\x{E0074} | \x{E0077}\x{E006C}\x{E0073} )
      \x{E007F}
    # Keycaps, and emoji with a presentation or joined to others.
    | [0-9\#*] \x{FE0F} \x{20E3}
    | [\p{Emoji}--\p{ASCII}] [\x{FE0E}\x{FE0F}\p{Emoji_Modifier}]?
      (?: \x{200D} \p{Extended_Pictographic} [\x{FE0F}\p{Emoji_Modifier}]? )*
    # Variants of ideographs, of mathematical signs and of Mongolian letters.
    | \p{Han} [\x{FE00}-\x{FE02}\x{E0100}-\x{E011F}]
    | [\p{Sm}\p{Myanmar}--\p{ASCII}] \x{FE00}
    | [\p{Mongolian}--\p{DI}] [\x{180B}-\x{180F}\x{200C}\x{200D}]
    # Scripts whose letters join, or that have no spaces between words.
    | [\p{scx=Arabic}\p{Syriac}\p{Nko}\p{Hebrew}\x{0900}-\x{0DFF}--\p{DI}] [\x{200C}\x{200D}\x{034F}]
    | [\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}--\p{DI}] [\x{200B}-\x{200D}]

    # A terminal's control sequence, command string or short escape.
    | (?: \x1B\[ | \x{9B} ) [0-?]* [\ -/]* [@-~]
    | \x1B [\]PX^_] [^\x07\x1B\n]* (?: \x07 | \x1B\\ )
    | [\p{Cc}--\t\n\r]
    | [\p{DI}\x{FFF9}-\x{FFFB}]+
";

static SEQUENCES: LazyLock<Regex> = LazyLock::new(|| compile_regex(PATTERN));
static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^[\p{DI}\x{FFF9}-\x{FFFB}]"));
static RIGHT_TO_LEFT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"[\p{Arabic}\p{Hebrew}\p{Syriac}\p{Thaana}\p{Nko}&&\p{L}]"));

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// A run of hidden characters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HiddenRun {
    /// The byte range in the text.
    pub range: Range<usize>,
    /// The category of the characters.
    pub kind: Kind,
}

/// A category of hidden characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Characters with no width, such as zero-width spaces and tag characters.
    Invisible,
    /// Bidirectional controls, which change the display order of the following text.
    Direction,
    /// A terminal escape sequence.
    Escape,
    /// Any other control character, except a tab or a line ending.
    Control,
}

/// Returns each run of hidden characters in `text`, in order.
pub fn find(text: &str) -> impl Iterator<Item = HiddenRun> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r'));
    let matches = (!is_plain).then(|| SEQUENCES.find_iter(text)).into_iter().flatten();
    let mut has_right_to_left = None;
    matches.filter_map(move |run_match| {
        let run = run_match.as_str();
        let kind = match run {
            _ if run.starts_with(['\x1b', '\u{9b}']) => Kind::Escape,
            _ if run.starts_with(char::is_control) => Kind::Control,
            _ if !INVISIBLE.is_match(run) => return None,
            // In right-to-left text, a single mark positions a number or punctuation.
            "\u{200e}" | "\u{200f}" | "\u{61c}"
                if *has_right_to_left.get_or_insert_with(|| RIGHT_TO_LEFT.is_match(text)) =>
            {
                return None;
            }
            _ if run.contains(is_bidi_control) => Kind::Direction,
            _ => Kind::Invisible,
        };
        Some(HiddenRun { range: run_match.range(), kind })
    })
}

/// Whether `c` embeds, overrides or isolates the direction of the text after it.
pub fn is_bidi_control(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns `text` without its hidden characters.
pub fn remove(text: &str) -> Cow<'_, str> {
    replace_runs(text, |_| String::new())
}

/// Returns `text` with its hidden characters as Rust escapes, such as `\u{200b}`.
pub fn escape_unicode(text: &str) -> Cow<'_, str> {
    let escape_char = |c: char| match c {
        ' '..='~' => c.to_string(),
        _ => c.escape_unicode().to_string(),
    };
    replace_runs(text, |run| run.chars().map(escape_char).collect())
}

/// Returns `text` with its hidden characters as `\u200b` escapes, valid in JSON and in `pattern`.
pub fn escape_json(text: &str) -> Cow<'_, str> {
    let escape_unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    replace_runs(text, |run| run.encode_utf16().map(escape_unit).collect())
}

fn replace_runs(text: &str, replace_run: impl Fn(&str) -> String) -> Cow<'_, str> {
    let (mut output, mut offset) = (String::new(), 0);
    for HiddenRun { range, .. } in find(text) {
        output.push_str(&text[offset..range.start]);
        offset = range.end;
        output.push_str(&replace_run(&text[range]));
    }
    if offset == 0 { text.into() } else { (output + &text[offset..]).into() }
}

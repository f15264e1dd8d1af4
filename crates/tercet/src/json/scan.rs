//! Validates JSON and locates its members and items in one pass, without decoding them.
//! serde_json can skip a value too, but then checks neither nesting nor surrogate pairs, and needs
//! another pass for each level that is split.

use std::ops::Range;

use wide::u8x32;

use super::{RawJson, RawObject, Text};

/// For each nesting level, the keys whose object values are split in the same pass.
pub(crate) type SplitKeys<'a> = &'a [&'a [&'a str]];

/// The text is not JSON. [`find_syntax_error`] returns the details.
pub(crate) struct InvalidJson;

pub(crate) struct Scanner<'a> {
    text: &'a Text,
    bytes: &'a [u8],
    offset: usize,
    /// The closing bracket of each open array and object.
    brackets: Vec<u8>,
    /// The greatest nesting depth scanned so far.
    pub max_depth: usize,
    /// Whether a `\u` escape was an unpaired surrogate.
    pub has_lone_surrogate: bool,
    /// Whether a line break occurred between two tokens.
    pub has_line_break: bool,
    /// How many more members and items are stored. Later ones are validated and dropped.
    pub part_budget: usize,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a Text) -> Self {
        let (bytes, brackets) = (text.as_bytes(), Vec::new());
        Self {
            text,
            bytes,
            offset: 0,
            brackets,
            max_depth: 0,
            has_lone_surrogate: false,
            has_line_break: false,
            part_budget: usize::MAX,
        }
    }

    pub(crate) fn with_part_budget(self, part_budget: usize) -> Self {
        Self { part_budget, ..self }
    }

    /// Scans an object into `members`. On an error, `members` has those that precede it.
    pub(crate) fn scan_object(
        &mut self,
        members: &mut RawObject,
        split_keys: SplitKeys<'_>,
    ) -> Result<(), InvalidJson> {
        let mut has_next = self.open_container(b'{')?;
        while has_next {
            let (key, is_escaped) = self.scan_key()?;
            let key = if is_escaped {
                let quoted = &self.text[key];
                serde_json::from_str::<String>(quoted).map_err(|_| InvalidJson)?.into()
            } else {
                self.text.slice(key.start + 1..key.end - 1)
            };
            let value = match split_keys {
                [keys, nested_keys @ ..]
                    if self.peek() == Some(b'{') && keys.contains(&key.as_str()) =>
                {
                    let mut inner = RawObject::new();
                    self.scan_object(&mut inner, nested_keys)?;
                    inner.into()
                }
                _ => self.scan_value()?,
            };
            if self.reserve_part() {
                members.0.push((key, value));
            }
            has_next = self.scan_separator()?;
        }
        Ok(())
    }

    pub(crate) fn scan_array(&mut self) -> Result<Vec<RawJson>, InvalidJson> {
        let mut items = Vec::new();
        let mut has_next = self.open_container(b'[')?;
        while has_next {
            let item = self.scan_value()?;
            if self.reserve_part() {
                items.push(item);
            }
            has_next = self.scan_separator()?;
        }
        Ok(items)
    }

    /// Scans any value. It is not recursive, so deep nesting cannot overflow the stack.
    #[inline(always)]
    pub(crate) fn scan_value(&mut self) -> Result<RawJson, InvalidJson> {
        self.peek();
        let (start, depth) = (self.offset, self.brackets.len());
        loop {
            let mut has_next = match self.peek().ok_or(InvalidJson)? {
                bracket @ (b'{' | b'[') => self.open_container(bracket)?,
                b'"' => self.scan_string().map(|_| false)?,
                b't' => self.scan_literal(b"true").map(|()| false)?,
                b'f' => self.scan_literal(b"false").map(|()| false)?,
                b'n' => self.scan_literal(b"null").map(|()| false)?,
                _ => self.scan_number().map(|()| false)?,
            };
            while !has_next {
                if self.brackets.len() == depth {
                    return Ok(RawJson::from_validated(self.text.slice(start..self.offset)));
                }
                has_next = self.scan_separator()?;
            }
            if self.brackets.last() == Some(&b'}') {
                self.scan_key()?;
            }
        }
    }

    /// Fails unless only whitespace remains.
    pub(crate) fn expect_end(&mut self) -> Result<(), InvalidJson> {
        self.peek().map_or(Ok(()), |_| Err(InvalidJson))
    }

    fn reserve_part(&mut self) -> bool {
        self.part_budget = self.part_budget.saturating_sub(1);
        self.part_budget > 0
    }

    /// Consumes the opening `bracket`, and returns whether the array or object is non-empty.
    #[inline(always)]
    fn open_container(&mut self, bracket: u8) -> Result<bool, InvalidJson> {
        self.expect_byte(bracket)?;
        let closing = if bracket == b'{' { b'}' } else { b']' };
        self.max_depth = self.max_depth.max(self.brackets.len() + 1);
        let is_empty = self.peek() == Some(closing);
        if is_empty {
            self.offset += 1;
        } else {
            self.brackets.push(closing);
        }
        Ok(!is_empty)
    }

    /// Consumes a comma or the closing bracket, and returns whether another item follows.
    #[inline(always)]
    fn scan_separator(&mut self) -> Result<bool, InvalidJson> {
        let byte = self.peek().ok_or(InvalidJson)?;
        self.offset += 1;
        if byte == b',' || self.brackets.pop() == Some(byte) {
            Ok(byte == b',')
        } else {
            Err(InvalidJson)
        }
    }

    /// Scans a key and its colon. Returns its range with the quotes, and whether it has escapes.
    #[inline(always)]
    fn scan_key(&mut self) -> Result<(Range<usize>, bool), InvalidJson> {
        if self.peek() != Some(b'"') {
            return Err(InvalidJson);
        }
        let start = self.offset;
        let is_escaped = self.scan_string()?;
        let quoted = start..self.offset;
        self.expect_byte(b':')?;
        Ok((quoted, is_escaped))
    }

    /// Scans a string from its opening quote, and returns whether it has escapes.
    #[inline(always)]
    fn scan_string(&mut self) -> Result<bool, InvalidJson> {
        let mut is_escaped = false;
        self.offset += 1;
        loop {
            self.offset += count_plain_bytes(&self.bytes[self.offset..]);
            match self.bytes.get(self.offset..).ok_or(InvalidJson)? {
                [b'"', ..] => break,
                rest @ [b'\\', b'"' | b'n' | b'r' | b't', ..] => {
                    self.offset += count_simple_bytes(rest).max(2)
                }
                [b'\\', b'\\' | b'/' | b'b' | b'f', ..] => self.offset += 2,
                _ => self.scan_unicode_escape()?,
            }
            is_escaped = true;
        }
        self.offset += 1;
        Ok(is_escaped)
    }

    fn scan_unicode_escape(&mut self) -> Result<(), InvalidJson> {
        let parse_unit = |offset: usize| {
            let digits = self.bytes.get(offset..offset + 6)?.strip_prefix(b"\\u")?;
            digits
                .iter()
                .try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)?))
        };
        match parse_unit(self.offset).ok_or(InvalidJson)? {
            0xD800..=0xDBFF if matches!(parse_unit(self.offset + 6), Some(0xDC00..=0xDFFF)) => {
                self.offset += 6
            }
            0xD800..=0xDFFF => self.has_lone_surrogate = true,
            _ => {}
        }
        self.offset += 6;
        Ok(())
    }

    fn scan_number(&mut self) -> Result<(), InvalidJson> {
        self.accept_byte(b"-");
        if !self.accept_byte(b"0") {
            self.scan_digits()?;
        }
        if self.accept_byte(b".") {
            self.scan_digits()?;
        }
        if self.accept_byte(b"eE") {
            self.accept_byte(b"+-");
            self.scan_digits()?;
        }
        Ok(())
    }

    fn scan_digits(&mut self) -> Result<(), InvalidJson> {
        let count =
            self.bytes[self.offset..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.offset += count;
        if count == 0 { Err(InvalidJson) } else { Ok(()) }
    }

    fn scan_literal(&mut self, literal: &[u8]) -> Result<(), InvalidJson> {
        let is_match = self.bytes[self.offset..].starts_with(literal);
        self.offset += if is_match { literal.len() } else { return Err(InvalidJson) };
        Ok(())
    }

    #[inline]
    fn accept_byte<const N: usize>(&mut self, allowed: &[u8; N]) -> bool {
        let is_match = self
            .bytes
            .get(self.offset)
            .is_some_and(|byte| allowed.iter().any(|expected| expected == byte));
        self.offset += usize::from(is_match);
        is_match
    }

    #[inline]
    fn expect_byte(&mut self, byte: u8) -> Result<(), InvalidJson> {
        self.peek();
        if self.accept_byte(&[byte]) { Ok(()) } else { Err(InvalidJson) }
    }

    /// Skips whitespace, and returns the next byte.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.offset)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.has_line_break = true,
                byte => return Some(byte),
            }
            self.offset += 1;
        }
    }
}

/// Returns the cause and position of the error in `text`, which the scanner has rejected.
pub(crate) fn find_syntax_error(text: &str) -> serde_json::Error {
    let error = serde_json::from_str::<serde::de::IgnoredAny>(text).err();
    error.unwrap_or_else(|| serde::de::Error::custom("a key contains half of a surrogate pair"))
}

/// Removes the whitespace between the tokens of `json`.
pub(crate) fn minify_json(json: &str) -> Text {
    let (mut in_string, mut after_backslash) = (false, false);
    let mut json = json.to_owned();
    json.retain(|character| {
        in_string ^= character == '"' && !after_backslash;
        after_backslash = character == '\\' && !after_backslash;
        in_string || !character.is_ascii_whitespace()
    });
    json.into()
}

/// Counts the bytes before the first quote, backslash or control character, 32 at a time.
#[inline]
pub(super) fn count_plain_bytes(bytes: &[u8]) -> usize {
    let (blocks, tail) = bytes.as_chunks::<32>();
    for (index, block) in blocks.iter().enumerate() {
        let block = u8x32::from(*block);
        let stop_mask =
            (mask_byte(block, b'"') | mask_byte(block, b'\\') | mask_controls(block)).to_bitmask();
        if stop_mask != 0 {
            return index * 32 + stop_mask.trailing_zeros() as usize;
        }
    }
    blocks.len() * 32
        + tail.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..=0x1F)).count()
}

/// Counts leading bytes that are plain or in the escapes `\"`, `\n`, `\r` and `\t`, which are too
/// frequent to handle singly. `bytes` starts at an escape, and the count never ends inside one.
#[inline]
fn count_simple_bytes(bytes: &[u8]) -> usize {
    let pairs = bytes.as_chunks::<32>().0.iter().zip(bytes[1..].as_chunks::<32>().0);
    let mut last_valid = 0;
    for (block, shifted) in pairs {
        let (escapes, next) = (mask_byte(u8x32::from(*block), b'\\'), u8x32::from(*shifted));
        let quote = mask_byte(next, b'"');
        let is_common =
            quote | mask_byte(next, b'n') | mask_byte(next, b'r') | mask_byte(next, b't');
        let stop_mask =
            (escapes & !is_common | quote & !escapes | mask_controls(next)).to_bitmask();
        if stop_mask != 0 {
            last_valid += stop_mask.trailing_zeros() as usize;
            break;
        }
        last_valid += 32;
    }
    last_valid + usize::from(bytes[last_valid] != b'\\')
}

#[inline]
fn mask_byte(block: u8x32, byte: u8) -> u8x32 {
    block.simd_eq(u8x32::splat(byte))
}

#[inline]
fn mask_controls(block: u8x32) -> u8x32 {
    block.min(u8x32::splat(0x1F)).simd_eq(block)
}

//! Parses the spellings of numbers.

use serde::{Deserialize, Serialize};

const CURRENCY_SYMBOLS: [char; 8] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺'];
/// The number of decimal digits that a 64-bit float always preserves.
pub(super) const MAX_EXACT_DIGITS: usize = 15;
/// Maximum number of digits after the point of a decimal. Longer fractions are those of floats.
pub(super) const MAX_DECIMAL_SCALE: usize = 6;
/// The number of decimal digits that identify any 64-bit float.
const MAX_FLOAT_DIGITS: usize = 17;

/// The character before the fraction. The other one separates thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum DecimalSeparator {
    Point,
    Comma,
}

/// Bit flags for the features of a number's spelling.
pub(super) mod feature {
    pub(in super::super) const FRACTION: u16 = 1;
    pub(in super::super) const EXPONENT: u16 = 1 << 1;
    /// An exponent without a sign or a fraction, as in `12e3`, which can also be an identifier.
    pub(in super::super) const BARE_EXPONENT: u16 = 1 << 2;
    /// Thousands are separated by a point or a comma.
    pub(in super::super) const PUNCTUATED: u16 = 1 << 3;
    /// Thousands are separated by an ordinary space, as the parts of a telephone number are.
    pub(in super::super) const SPACED: u16 = 1 << 4;
    pub(in super::super) const LEADING_ZERO: u16 = 1 << 5;
    pub(in super::super) const PLUS: u16 = 1 << 6;
    pub(in super::super) const NEGATIVE: u16 = 1 << 7;
    /// A float would change the digits.
    pub(in super::super) const INEXACT: u16 = 1 << 8;
    /// An integer that needs more than 64 bits.
    pub(in super::super) const OVERFLOW: u16 = 1 << 9;
    /// The fraction is not zero but ends in one, as in `1.10`.
    pub(in super::super) const TRAILING_ZERO: u16 = 1 << 10;
    /// Any other notation that SQL's `CAST` does not read, such as a currency symbol.
    pub(in super::super) const DECORATED: u16 = 1 << 11;
    /// Parentheses make it negative, as in accounting.
    pub(in super::super) const PARENTHESIZED: u16 = 1 << 12;
}

/// One reading of a cell.
#[derive(Clone, Copy, Default)]
pub(super) struct Number {
    pub(super) float: f64,
    /// The value, if it is spelled as an integer that fits.
    pub(super) integer: Option<i64>,
    pub(super) integer_digits: usize,
    /// The number of digits in the fraction.
    pub(super) scale: usize,
    pub(super) features: u16,
    pub(super) currency: Option<char>,
}

/// Parses `text`, which has no surrounding whitespace.
pub(super) fn parse_number(text: &str, separator: DecimalSeparator) -> Option<Number> {
    parse_simple(text, separator).or_else(|| parse_decorated(text, separator))
}

/// Parses an optional minus sign, at most 15 digits and an optional fraction. It is the fast path.
fn parse_simple(text: &str, separator: DecimalSeparator) -> Option<Number> {
    let point = if separator == DecimalSeparator::Point { b'.' } else { b',' };
    let digits = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
    if digits.len() > MAX_EXACT_DIGITS || !digits.last()?.is_ascii_digit() {
        return None;
    }
    let (mut mantissa, mut integer_digits) = (0_i64, digits.len());
    for (index, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => mantissa = mantissa * 10 + i64::from(byte - b'0'),
            _ if byte == point && integer_digits == digits.len() => integer_digits = index,
            _ => return None,
        }
    }
    let scale = (digits.len() - integer_digits).saturating_sub(1);
    let (divisor, is_negative) = (10_i64.pow(scale as u32), digits.len() < text.len());
    let mantissa = if is_negative { -mantissa } else { mantissa };
    let has_trailing_zero = scale > 0 && mantissa % 10 == 0 && mantissa % divisor != 0;
    let features = (feature::FRACTION * u16::from(scale > 0))
        | (feature::NEGATIVE * u16::from(is_negative))
        | (feature::LEADING_ZERO * u16::from(integer_digits > 1 && digits[0] == b'0'))
        | (feature::TRAILING_ZERO * u16::from(has_trailing_zero));
    // Both operands are exact, so the quotient is correctly rounded.
    let (float, integer) = (mantissa as f64 / divisor as f64, (scale == 0).then_some(mantissa));
    Some(Number { float, integer, integer_digits, scale, features, currency: None })
}

/// Parses any spelling: with thousands separators, an exponent, a sign or a currency symbol.
fn parse_decorated(text: &str, separator: DecimalSeparator) -> Option<Number> {
    let mut number = Number::default();
    let body = strip_affixes(text, &mut number)?;
    let (mantissa, exponent) =
        body.split_once(['e', 'E']).map_or((body, None), |(a, b)| (a, Some(b)));
    let (point, group) = if separator == DecimalSeparator::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = match mantissa.split_once(point) {
        Some((_, "")) => return None,
        parts => parts.unwrap_or((mantissa, "")),
    };
    let whole = remove_group_separators(whole, group, &mut number.features)?;
    if whole.len() + fraction.len() == 0 || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let sign = if number.features & feature::NEGATIVE == 0 { "" } else { "-" };
    let canonical = format!("{sign}0{whole}.{fraction}0e{}", exponent.unwrap_or("0"));
    number.float = canonical.parse().ok().filter(|float: &f64| float.is_finite())?;
    (number.integer_digits, number.scale) = (whole.len(), fraction.len());

    let digits = [&whole, fraction].concat();
    let significant = digits.trim_matches('0');
    let is_exact = match significant.len() {
        0 => true,
        _ if number.float == 0.0 => false,
        length if length <= MAX_EXACT_DIGITS || exponent.is_some() => true,
        length if length > MAX_FLOAT_DIGITS => false,
        // A program that printed a float wrote its shortest digits, or a fixed number of them.
        length => {
            let has_digits =
                |text: String| text.replace('.', "").starts_with(&format!("{significant}e"));
            let magnitude = number.float.abs();
            has_digits(format!("{magnitude:e}"))
                || fraction.len() > MAX_DECIMAL_SCALE
                    && has_digits(format!("{magnitude:.*e}", length - 1))
        }
    };
    number.features |= match exponent {
        Some(power) if fraction.is_empty() && !power.starts_with(['+', '-']) => {
            feature::BARE_EXPONENT
        }
        Some(_) => feature::EXPONENT,
        None if fraction.is_empty() => {
            number.integer = format!("{sign}{whole}").parse().ok();
            feature::OVERFLOW * u16::from(number.integer.is_none())
        }
        None => feature::FRACTION,
    } | (feature::INEXACT * u16::from(!is_exact))
        | (feature::LEADING_ZERO * u16::from(whole.len() > 1 && whole.starts_with('0')));
    Some(number)
}

/// Removes the sign and the currency symbol around the digits of `text`, and records them.
fn strip_affixes<'a>(mut text: &'a str, number: &mut Number) -> Option<&'a str> {
    if let Some(inner) = text.strip_circumfix('(', ')') {
        (text, number.features) =
            (inner, feature::NEGATIVE | feature::PARENTHESIZED | feature::DECORATED);
    }
    loop {
        let has_sign = number.features & (feature::NEGATIVE | feature::PLUS) != 0;
        let (first, last) = (text.chars().next()?, text.chars().next_back()?);
        let rest = &text[first.len_utf8()..];
        let (rest, features) = match first {
            '-' if !has_sign => (rest, feature::NEGATIVE),
            '−' if !has_sign => (rest, feature::NEGATIVE | feature::DECORATED),
            '+' if !has_sign => (rest, feature::PLUS | feature::DECORATED),
            _ if number.currency.is_some() => return Some(text),
            _ if CURRENCY_SYMBOLS.contains(&first) => {
                number.currency = Some(first);
                (rest.trim_start(), feature::DECORATED)
            }
            _ if CURRENCY_SYMBOLS.contains(&last) => {
                number.currency = Some(last);
                (text.trim_suffix(last).trim_end(), feature::DECORATED)
            }
            _ => return Some(text),
        };
        (text, number.features) = (rest, number.features | features);
    }
}

/// Returns the digits of `whole`, whose groups must have three digits, or two as in `1,23,456`.
fn remove_group_separators(whole: &str, punctuation: char, features: &mut u16) -> Option<String> {
    let Some(separator) = whole.chars().find(|character| !character.is_ascii_digit()) else {
        return Some(whole.into());
    };
    *features |= match separator {
        ' ' => feature::SPACED | feature::DECORATED,
        '\u{A0}' | '\u{202F}' | '\'' | '’' => feature::DECORATED,
        _ => (separator == punctuation).then_some(feature::PUNCTUATED | feature::DECORATED)?,
    };
    let groups = Vec::from_iter(whole.split(separator));
    let [first, middle @ .., last] = &groups[..] else { return None };
    let has_length = |length| middle.iter().all(|group| group.len() == length);
    let is_valid = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && (has_length(3) || separator == ',' && first.len() < 3 && has_length(2))
        && last.len() == 3;
    Some(groups.concat())
        .filter(|digits| is_valid && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

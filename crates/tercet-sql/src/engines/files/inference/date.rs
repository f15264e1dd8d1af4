//! Parses the spellings of dates and times.

use std::fmt::Write;

use jiff::civil::{Date, Time};
use jiff::fmt::strtime;
use serde::{Deserialize, Serialize};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// How to read the dates of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
    /// By the table's `date_format`.
    Format,
}

/// The readings of a cell as a date. Both are the same if its spelling fixes the order.
#[derive(Clone, Copy)]
pub(super) struct ParsedDate {
    pub(super) day_first: Option<Date>,
    pub(super) month_first: Option<Date>,
    pub(super) time: Option<Time>,
    pub(super) is_iso: bool,
    /// The year has two digits, so the century is unknown.
    pub(super) has_short_year: bool,
}

/// Whether `format` has all the parts of a date, and no time zone.
pub(in crate::engines::files) fn is_valid_date_format(format: &str) -> bool {
    let sample = jiff::civil::date(2026, 11, 25).at(13, 14, 15, 0);
    let text = strtime::format(format, sample);
    text.is_ok_and(|text| {
        parse_with_format(&text, format).is_some_and(|(date, _)| date == sample.date())
    })
}

pub(super) fn parse_with_format(text: &str, format: &str) -> Option<(Date, Option<Time>)> {
    let parts = strtime::parse(format, text).ok()?;
    // `%Y` also accepts two digits, which would give a year in the first century.
    let date = parts.to_date().ok().filter(|date| date.year() > 99)?;
    Some((date, parts.hour().and_then(|_| parts.to_time().ok())))
}

/// Parses a date with an optional time, such as `2026-01-05`, `5.1.2026 14:30` or `Jan 5, 2026`.
pub(super) fn parse_date(text: &str) -> Option<ParsedDate> {
    let (first, rest) = split_token(text)?;
    let (separator, rest) = split_separator(rest)?;
    let (second, rest) = split_token(rest)?;
    let (second_separator, rest) = split_separator(rest)?;
    let (third, rest) = split_token(rest)?;
    let time_text = rest.strip_prefix(['T', ' ']).or(rest.strip_prefix(", "));
    let time = if rest.is_empty() { None } else { Some(parse_time(time_text?)?) };

    let build_date = |year: &str, month: Option<i8>, day: &str| {
        let year = parse_digits(year, 4, 4).or_else(|| Some(2000 + parse_digits(year, 2, 2)?))?;
        Date::new(year, month?, parse_digits(day, 1, 2)? as i8).ok()
    };
    let parse_month = |token| parse_digits(token, 1, 2).map(|month| month as i8);
    let starts_with_year = first.len() == 4 && first.as_bytes()[0].is_ascii_digit();
    let is_numeric = separator == second_separator && matches!(separator, "-" | "/" | ".");
    let is_padded = second.len() == 2 && third.len() == 2;
    let (day_first, month_first) = if let Some(month) = parse_month_name(second) {
        let (year, day) = if starts_with_year { (first, third) } else { (third, first) };
        (build_date(year, Some(month), day), build_date(year, Some(month), day))
    } else if let Some(month) = parse_month_name(first) {
        (build_date(third, Some(month), second), build_date(third, Some(month), second))
    } else if !is_numeric || separator == "." && third.len() < 4 && !is_padded {
        // With points, `2026.1.5` and `1.2.10` are more often versions.
        return None;
    } else if starts_with_year {
        let date = build_date(first, parse_month(second), third);
        (date, date)
    } else {
        (
            build_date(third, parse_month(second), first),
            build_date(third, parse_month(first), second),
        )
    };
    day_first.or(month_first)?;
    let is_iso_time = |text: &str| {
        text.len() >= 8
            && text.len() <= 15
            && !text.ends_with(['m', 'M'])
            && text.as_bytes()[2] == b':'
    };
    let is_iso =
        starts_with_year && separator == "-" && is_padded && time_text.is_none_or(is_iso_time);
    let has_short_year = !starts_with_year && third.len() == 2;
    Some(ParsedDate { day_first, month_first, time, is_iso, has_short_year })
}

/// Appends `date` in ISO spelling, and a space and `time` if there is one.
pub(super) fn write_iso(output: &mut String, date: Date, time: Option<Time>) {
    let _ = match time {
        Some(time) => write!(output, "{date} {time}"),
        None => write!(output, "{date}"),
    };
}

/// Splits off the leading digits, or else the leading letters.
fn split_token(text: &str) -> Option<(&str, &str)> {
    let is_number = text.as_bytes().first()?.is_ascii_digit();
    let is_part =
        |byte: &u8| if is_number { byte.is_ascii_digit() } else { byte.is_ascii_alphabetic() };
    Some(text.split_at(text.bytes().take_while(is_part).count()))
        .filter(|(token, _)| !token.is_empty())
}

fn split_separator(text: &str) -> Option<(&str, &str)> {
    let is_part = |byte: &u8| matches!(byte, b'-' | b'/' | b'.' | b',' | b' ');
    let length = text.bytes().take_while(is_part).count();
    (1..=2).contains(&length).then(|| text.split_at(length))
}

fn parse_digits(token: &str, min_length: usize, max_length: usize) -> Option<i16> {
    let add_digit =
        |sum: i16, byte: u8| byte.is_ascii_digit().then(|| sum * 10 + i16::from(byte - b'0'));
    (min_length..=max_length)
        .contains(&token.len())
        .then(|| token.bytes().try_fold(0, add_digit))?
}

/// Parses an English month name, or at least its first three letters.
fn parse_month_name(token: &str) -> Option<i8> {
    if token.len() < 3 || token.as_bytes()[0].is_ascii_digit() {
        return None;
    }
    let is_match = |name: &&str| {
        name.get(..token.len()).is_some_and(|start| start.eq_ignore_ascii_case(token))
    };
    MONTHS.iter().position(is_match).map(|index| index as i8 + 1)
}

/// Parses `H:MM`, with optional seconds, fraction and `AM` or `PM`.
fn parse_time(text: &str) -> Option<Time> {
    let clock = text.trim_end_matches(['A', 'P', 'M', 'a', 'p', 'm']);
    let (hour, rest) = clock.trim_end().split_once(':')?;
    let (minute, rest) = rest.split_once(':').unwrap_or((rest, "00"));
    let (second, fraction) = rest.split_once('.').unwrap_or((rest, "0"));
    let hour = match (parse_digits(hour, 1, 2)?, &text[clock.len()..]) {
        (hour, "") => hour,
        (hour @ 1..=12, "AM" | "am") => hour % 12,
        (hour @ 1..=12, "PM" | "pm") => hour % 12 + 12,
        _ => return None,
    };
    let is_fraction = fraction.len() <= 9 && fraction.bytes().all(|byte| byte.is_ascii_digit());
    let digits: i32 = fraction.parse().ok().filter(|_| is_fraction)?;
    let nanosecond = digits * 10_i32.pow(9 - fraction.len() as u32);
    let (minute, second) = (parse_digits(minute, 2, 2)?, parse_digits(second, 2, 2)?);
    Time::new(hour as i8, minute as i8, second as i8, nanosecond).ok()
}

//! Records which readings fit every cell of a column.

use jiff::civil::Time;

use super::date::{ParsedDate, parse_date, parse_with_format};
use super::number::{DecimalSeparator, Number, feature, parse_number};
use crate::engines::files::readers::CellKind;
use crate::engines::files::{ColumnType, TableOptions};

/// After this many cells that are not numbers, a column is no longer described as nearly numeric.
pub(super) const MAX_NON_NUMBERS: u64 = 1_000;

/// The cells of a column, read as numbers with one decimal separator.
#[derive(Clone, Copy, Default)]
pub(super) struct NumberProfile {
    /// The number of cells that cannot be read this way.
    pub(super) failure_count: u64,
    /// The union of the cells' features.
    pub(super) features: u16,
    pub(super) max_integer_digits: usize,
    pub(super) max_scale: usize,
    /// Whether the fractions have different lengths.
    pub(super) has_varied_scale: bool,
    pub(super) currency: Option<char>,
}

/// The cells of a column, read as dates.
#[derive(Clone, Copy, Default)]
pub(super) struct DateProfile {
    pub(super) has_non_date: bool,
    pub(super) excludes_day_first: bool,
    pub(super) excludes_month_first: bool,
    /// Whether a cell does not match the table's `date_format`.
    pub(super) excludes_format: bool,
    /// Whether the two orders give different dates for some cell.
    pub(super) depends_on_order: bool,
    pub(super) has_time: bool,
    pub(super) has_nanoseconds: bool,
    pub(super) has_short_year: bool,
    pub(super) has_other_spelling: bool,
}

/// What is known about the cells of a column.
#[derive(Clone, Default)]
pub(super) struct ColumnProfile {
    /// The type that the table's options require.
    pub(super) required_type: Option<ColumnType>,
    /// The number of cells that are not blank.
    pub(super) value_count: u64,
    /// A bit for each [`CellKind`] that occurs.
    kinds: u16,
    /// Whether a cell has surrounding whitespace, or is one of `null_values`.
    pub(super) needs_cleaning: bool,
    pub(super) point: NumberProfile,
    pub(super) comma: NumberProfile,
    pub(super) date: DateProfile,
    pub(super) has_non_boolean: bool,
    pub(super) formula_error_count: u64,
    pub(super) missing_result_count: u64,
}

/// Whether a cell is NULL in a column of any type.
pub(super) fn is_null(kind: CellKind, text: &str, options: &TableOptions) -> bool {
    matches!(kind, CellKind::Null | CellKind::FormulaError | CellKind::FormulaWithoutResult)
        || options.null_values.iter().any(|marker| marker == text.trim())
}

/// Removes surrounding whitespace. It is faster than `str::trim` where there is none.
pub(super) fn trim_cell(text: &str) -> &str {
    let is_visible = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    let bytes = text.as_bytes();
    if is_visible(bytes.first()) && is_visible(bytes.last()) { text } else { text.trim() }
}

/// Parses `true` or `false`. If `is_required`, also `1`, `0`, `yes` and `no`.
pub(super) fn parse_boolean(text: &str, is_required: bool) -> Option<bool> {
    let words = &["false", "true", "0", "1", "no", "yes"][..if is_required { 6 } else { 2 }];
    words.iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| index % 2 == 1)
}

/// Reads a cell as a number. `separator` applies only to one that the file stores as text.
pub(super) fn read_number(
    kind: CellKind,
    text: &str,
    separator: DecimalSeparator,
) -> Option<Number> {
    if kind != CellKind::Number {
        return parse_number(text, separator);
    }
    parse_number(text, DecimalSeparator::Point).or_else(|| {
        let float = matches!(text, "NaN" | "inf" | "-inf").then(|| text.parse().ok())??;
        Some(Number { float, features: feature::EXPONENT, ..Number::default() })
    })
}

impl ColumnProfile {
    pub(super) fn new(required_type: Option<ColumnType>) -> Self {
        Self { required_type, ..Self::default() }
    }

    pub(super) fn has_kind(&self, kind: CellKind) -> bool {
        self.kinds & (1 << kind as u16) != 0
    }

    pub(super) fn has_only_kind(&self, kind: CellKind) -> bool {
        self.kinds == 1 << kind as u16
    }

    pub(super) fn add_cell(&mut self, kind: CellKind, raw: &str, options: &TableOptions) {
        if is_null(kind, raw, options) {
            self.formula_error_count += u64::from(kind == CellKind::FormulaError);
            self.missing_result_count += u64::from(kind == CellKind::FormulaWithoutResult);
            self.needs_cleaning |= kind != CellKind::Null;
            return;
        }
        let text = trim_cell(raw);
        self.needs_cleaning |= text.len() < raw.len() && self.may_have_type();
        if text.is_empty() && kind != CellKind::Blob {
            return;
        }
        self.value_count += 1;
        self.kinds |= 1 << kind as u16;
        if !self.has_non_boolean {
            self.has_non_boolean = parse_boolean(text, self.required_type.is_some()).is_none();
        }
        self.add_number(kind, text, options);
        if !self.date.excludes_format {
            let parsed =
                options.date_format.as_ref().and_then(|format| parse_with_format(text, format));
            self.date.excludes_format = parsed.is_none();
            self.date.add_time(parsed.and_then(|(_, time)| time));
        }
        if !self.date.has_non_date {
            self.date.add_date(parse_date(text));
        }
    }

    /// Whether the column can still have a type other than text.
    fn may_have_type(&self) -> bool {
        self.point.failure_count.min(self.comma.failure_count) == 0
            || !(self.has_non_boolean && self.date.has_non_date && self.date.excludes_format)
    }

    fn add_number(&mut self, kind: CellKind, text: &str, options: &TableOptions) {
        if self.point.failure_count.min(self.comma.failure_count) > MAX_NON_NUMBERS {
            return;
        }
        let read = |separator, excluded| {
            let is_allowed =
                options.decimal_separator != Some(excluded) || kind == CellKind::Number;
            // `3.0` is an integer, but `3.000` may be three thousand.
            let is_whole = |number: &Number| {
                number.integer.is_some()
                    || number.float.fract() == 0.0 && number.scale != 3 && number.float.abs() < 1e15
            };
            is_allowed.then(|| read_number(kind, text, separator))?.filter(|number| {
                self.required_type != Some(ColumnType::Integer) || is_whole(number)
            })
        };
        let point = read(DecimalSeparator::Point, ',');
        let is_same = |number: &Number| number.features & !feature::NEGATIVE == 0;
        let comma = match point {
            Some(_)
                if options.decimal_separator.is_none() && point.as_ref().is_some_and(is_same) =>
            {
                point
            }
            // The count of failures matters only for the reading that has fewer.
            Some(_) if self.comma.failure_count > MAX_NON_NUMBERS => None,
            _ => read(DecimalSeparator::Comma, '.'),
        };
        self.point.add_number(point);
        self.comma.add_number(comma);
    }

    /// Whether every cell so far has the required type.
    pub(super) fn has_required_type(&self) -> bool {
        let date = &self.date;
        let is_date = !date.excludes_format
            || !(date.has_non_date || date.excludes_day_first && date.excludes_month_first);
        match self.required_type {
            None | Some(ColumnType::Text) => true,
            _ if self.value_count == 0 => true,
            Some(ColumnType::Integer | ColumnType::Decimal | ColumnType::Real) => {
                self.point.failure_count.min(self.comma.failure_count) == 0
            }
            Some(ColumnType::Boolean) => !self.has_non_boolean,
            Some(ColumnType::Date) => is_date && !date.has_time,
            Some(ColumnType::Timestamp) => is_date,
            Some(ColumnType::Json) => self.has_only_kind(CellKind::Json),
            Some(ColumnType::Blob) => self.has_only_kind(CellKind::Blob),
        }
    }
}

impl NumberProfile {
    pub(super) fn has_any(&self, features: u16) -> bool {
        self.features & features != 0
    }

    fn add_number(&mut self, number: Option<Number>) {
        // Amounts in different currencies are not comparable.
        let is_comparable =
            |number: &Number| self.currency.zip(number.currency).is_none_or(|(a, b)| a == b);
        let Some(number) = number.filter(is_comparable) else {
            self.failure_count += 1;
            return;
        };
        self.features |= number.features;
        self.currency = self.currency.or(number.currency);
        self.max_integer_digits = self.max_integer_digits.max(number.integer_digits);
        self.has_varied_scale |=
            number.scale > 0 && self.max_scale > 0 && number.scale != self.max_scale;
        self.max_scale = self.max_scale.max(number.scale);
    }
}

impl DateProfile {
    fn add_time(&mut self, time: Option<Time>) {
        self.has_time |= time.is_some();
        self.has_nanoseconds |= time.is_some_and(|time| time.nanosecond() != 0);
    }

    fn add_date(&mut self, date: Option<ParsedDate>) {
        let Some(date) = date else {
            self.has_non_date = true;
            return;
        };
        self.excludes_day_first |= date.day_first.is_none();
        self.excludes_month_first |= date.month_first.is_none();
        self.depends_on_order |= date.day_first != date.month_first;
        self.add_time(date.time);
        self.has_short_year |= date.has_short_year;
        self.has_other_spelling |= !date.is_iso;
    }
}

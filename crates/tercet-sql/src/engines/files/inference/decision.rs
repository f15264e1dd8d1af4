//! Chooses the type of a column from its profile. An ambiguous column stays text.

use super::date::DateOrder;
use super::number::{DecimalSeparator, MAX_DECIMAL_SCALE, MAX_EXACT_DIGITS, feature};
use super::profile::{ColumnProfile, MAX_NON_NUMBERS, NumberProfile};
use super::{ColumnSchema, Conversion};
use crate::engines::files::readers::CellKind;
use crate::engines::files::{ColumnType, FileError, TableOptions};

/// Words in the name of a column whose `1.10` differs from `1.1`.
const VERSION_WORDS: &str = "version versions ver release revision rev build section chapter";
/// Words in the name of a column whose `1.10` equals `1.1`.
const QUANTITY_WORDS: &str = "amount balance cost discount fee income net paid payment price profit \
    qty quantity rate revenue salary sales score spend subtotal sum tax total value weight";

/// What the whole table says about its decimal separator.
#[derive(Clone, Copy)]
pub(super) struct TableEvidence {
    /// Whether the table is probably from a locale that writes `1.234` for 1234.
    pub(super) suggests_decimal_comma: bool,
}

impl TableEvidence {
    pub(super) fn new(profiles: &[ColumnProfile], has_semicolons: bool) -> Self {
        let is_proof = |own: &NumberProfile, other: &NumberProfile| {
            own.failure_count == 0 && other.failure_count > 0 && own.has_any(feature::FRACTION)
        };
        let has_comma = profiles.iter().any(|column| is_proof(&column.comma, &column.point));
        let has_point = profiles.iter().any(|column| is_proof(&column.point, &column.comma));
        Self { suggests_decimal_comma: has_comma || has_semicolons && !has_point }
    }
}

/// The outcome of reading a column as one kind of type.
enum Decision {
    Typed {
        column_type: ColumnType,
        conversion: Conversion,
        is_plain: bool,
        comment: Option<String>,
    },
    /// The column stays text, for this reason.
    Text(String),
}

impl Decision {
    fn from_type(column_type: ColumnType, conversion: Conversion) -> Self {
        Self::Typed { column_type, conversion, is_plain: true, comment: None }
    }
}

/// Returns the schema of the column `name`, which is at `source_index` in each row.
pub(super) fn decide_column(
    name: String,
    source_index: usize,
    profile: &ColumnProfile,
    evidence: TableEvidence,
    options: &TableOptions,
) -> Result<ColumnSchema, FileError> {
    let decide_number = || decide_number(&name, profile, evidence, options);
    let decision = match profile.required_type {
        Some(ColumnType::Text) => None,
        Some(column_type) if profile.value_count == 0 => {
            Some(Decision::from_type(column_type, Conversion::Text))
        }
        None if profile.value_count == 0 => None,
        Some(ColumnType::Integer | ColumnType::Decimal | ColumnType::Real) => decide_number(),
        Some(ColumnType::Date | ColumnType::Timestamp) => decide_date(profile, options),
        Some(ColumnType::Boolean) => Some(Decision::Typed {
            column_type: ColumnType::Boolean,
            conversion: Conversion::Boolean,
            is_plain: false,
            comment: None,
        }),
        _ if profile.has_only_kind(CellKind::Json) => {
            Some(Decision::from_type(ColumnType::Json, Conversion::Text))
        }
        _ if profile.has_only_kind(CellKind::Blob) => {
            Some(Decision::from_type(ColumnType::Blob, Conversion::Blob))
        }
        _ if profile.has_kind(CellKind::Text) || profile.has_kind(CellKind::Blob) => None,
        _ if !profile.has_non_boolean && !profile.has_kind(CellKind::String) => {
            Some(Decision::from_type(ColumnType::Boolean, Conversion::Boolean))
        }
        _ => decide_date(profile, options).or_else(decide_number),
    };
    let mut column = ColumnSchema {
        name,
        column_type: ColumnType::Text,
        scale: 0,
        comment: None,
        source_index,
        conversion: Conversion::Text,
        is_plain: options.null_values.is_empty(),
    };
    match decision {
        Some(Decision::Typed { column_type, conversion, is_plain, comment }) => {
            let is_plain = is_plain && !profile.needs_cleaning;
            column = ColumnSchema { column_type, conversion, is_plain, comment, ..column };
        }
        Some(Decision::Text(reason)) if profile.required_type.is_some() => {
            return Err(FileError::from_message(format!(
                "the column `{}` is ambiguous: {reason}",
                column.name
            )));
        }
        Some(Decision::Text(reason)) => column.comment = Some(format!("Kept as text: {reason}.")),
        None => {}
    }
    if let (ColumnType::Decimal, Conversion::Float(separator)) =
        (column.column_type, column.conversion)
    {
        column.scale = select_numbers(profile, separator).max_scale as u8;
    } else if column.column_type == ColumnType::Timestamp && profile.date.has_nanoseconds {
        column.scale = 9;
    }
    for (count, cause) in [
        (profile.formula_error_count, "a formula error such as #DIV/0!"),
        (
            profile.missing_result_count,
            "a formula without a saved result (save the workbook in a spreadsheet program)",
        ),
    ] {
        if count > 0 {
            let prefix = column.comment.take().map_or_default(|comment| comment + " ");
            column.comment =
                Some(format!("{prefix}NULL replaces {cause} in {}.", format_cell_count(count)));
        }
    }
    Ok(column)
}

fn select_numbers(profile: &ColumnProfile, separator: DecimalSeparator) -> &NumberProfile {
    if separator == DecimalSeparator::Point { &profile.point } else { &profile.comma }
}

fn decide_number(
    name: &str,
    profile: &ColumnProfile,
    evidence: TableEvidence,
    options: &TableOptions,
) -> Option<Decision> {
    let (point, comma) = (&profile.point, &profile.comma);
    let failure_count = point.failure_count.min(comma.failure_count);
    let keep_text = |reason: &str| Some(Decision::Text(reason.into()));
    if failure_count > 0 {
        let is_mostly_numeric =
            failure_count <= MAX_NON_NUMBERS && failure_count * 2 < profile.value_count;
        return is_mostly_numeric.then(|| {
            Decision::Text(format!(
                "all but {} are numbers. If those mean a missing value, list them in the table's \
                 `null_values`",
                format_cell_count(failure_count)
            ))
        });
    }
    let is_native = profile.has_only_kind(CellKind::Number);
    let is_open = options.decimal_separator.is_none() && !is_native;
    let separator = match (point.failure_count, comma.failure_count) {
        (0, 0) if is_open && point.has_any(feature::PUNCTUATED) => {
            return keep_text(
                "the comma in a value like 1,234 can separate thousands or decimals. Set the \
                 table's `decimal_separator` to \".\" or \",\"",
            );
        }
        (0, 0)
            if is_open && comma.has_any(feature::PUNCTUATED) && evidence.suggests_decimal_comma =>
        {
            return keep_text(
                "the point in a value like 1.234 can separate thousands or decimals. Set the \
                 table's `decimal_separator` to \".\" or \",\"",
            );
        }
        (0, _) => DecimalSeparator::Point,
        _ => DecimalSeparator::Comma,
    };
    let numbers = select_numbers(profile, separator);
    let has_fraction = numbers.has_any(feature::FRACTION | feature::EXPONENT);
    let is_integer = !has_fraction && !numbers.has_any(feature::BARE_EXPONENT | feature::OVERFLOW);
    if profile.required_type.is_none() {
        let is_quantity =
            has_fraction || numbers.currency.is_some() || has_word(name, QUANTITY_WORDS);
        let is_version = !is_native
            && numbers.has_any(feature::FRACTION)
            && !has_word(name, QUANTITY_WORDS)
            && (has_word(name, VERSION_WORDS)
                || numbers.has_any(feature::TRAILING_ZERO)
                    && numbers.has_varied_scale
                    && numbers.max_scale <= 3
                    && separator == DecimalSeparator::Point
                    && !numbers.has_any(feature::NEGATIVE | feature::DECORATED));
        // Telephone numbers, gene names and addresses such as `192.168.100.200`.
        let is_identifier = !is_quantity
            && (numbers.has_any(feature::SPACED | feature::BARE_EXPONENT | feature::PARENTHESIZED)
                || numbers.has_any(feature::PLUS) && !numbers.has_any(feature::NEGATIVE)
                || is_open
                    && separator == DecimalSeparator::Comma
                    && !evidence.suggests_decimal_comma);
        // Text in a sheet is a number only if something besides its digits says so.
        let is_typed_as_text = profile.has_only_kind(CellKind::SheetText)
            && !has_word(name, QUANTITY_WORDS)
            && (!is_quantity
                || separator == DecimalSeparator::Point
                    && numbers.has_any(feature::TRAILING_ZERO)
                    && !numbers.has_any(feature::DECORATED));
        let reason = if profile.has_kind(CellKind::String) || is_typed_as_text {
            Some("the file stores numbers as text")
        } else if numbers.has_any(feature::LEADING_ZERO) {
            Some("a number would lose the leading zeros")
        } else if numbers.has_any(feature::OVERFLOW)
            || !is_integer && numbers.has_any(feature::INEXACT)
        {
            Some("a number would lose digits")
        } else if is_version {
            Some("these may be versions, where 1.10 is not 1.1")
        } else {
            (is_identifier && !is_native).then_some("these may be identifiers")
        };
        if let Some(reason) = reason {
            return keep_text(&format!(
                "{reason}. For numbers, set its type in the table's `columns`"
            ));
        }
    }
    if profile.required_type == Some(ColumnType::Decimal) && numbers.has_any(feature::INEXACT) {
        return keep_text(
            "a decimal would lose digits. Set its type to `text`, or to `real` to round it",
        );
    }
    let is_decimal = !numbers.has_any(feature::EXPONENT | feature::BARE_EXPONENT)
        && numbers.max_scale <= MAX_DECIMAL_SCALE
        && numbers.max_scale + numbers.max_integer_digits <= MAX_EXACT_DIGITS;
    let (column_type, conversion) = match profile.required_type {
        Some(ColumnType::Integer) => (ColumnType::Integer, Conversion::Integer(separator)),
        None if is_integer => (ColumnType::Integer, Conversion::Integer(separator)),
        None | Some(ColumnType::Decimal) if is_decimal => {
            (ColumnType::Decimal, Conversion::Float(separator))
        }
        _ => (ColumnType::Real, Conversion::Float(separator)),
    };
    let has_comma = separator == DecimalSeparator::Comma && has_fraction;
    let notes = [
        numbers.currency.map(|symbol| format!("In {symbol}.")),
        has_comma.then(|| "Read with a decimal comma.".into()),
        numbers.has_any(feature::PUNCTUATED).then(|| "Read with thousands separators.".into()),
    ];
    let comment = notes.into_iter().flatten().reduce(|first, second| format!("{first} {second}"));
    let is_plain = !has_comma && !numbers.has_any(feature::DECORATED);
    Some(Decision::Typed { column_type, conversion, is_plain, comment })
}

fn decide_date(profile: &ColumnProfile, options: &TableOptions) -> Option<Decision> {
    let date = &profile.date;
    let keep_text = |reason: &str| {
        let hint = "Set the table's `date_format`, such as \"%d/%m/%Y\" or \"%m/%d/%y\"";
        Some(Decision::Text(format!("{reason}. {hint}")))
    };
    // A format also gives the order of dates that differ from it, such as by having a time.
    let format = options.date_format.as_deref().unwrap_or_default().replace("%-", "%");
    let is_day_first = format.find("%d").zip(format.find("%m")).map(|(day, month)| day < month);
    let is_day_first = is_day_first.filter(|_| !format.starts_with("%Y"));
    let excludes_day_first = date.excludes_day_first || is_day_first == Some(false);
    let excludes_month_first = date.excludes_month_first || is_day_first == Some(true);
    let order = match (excludes_day_first, excludes_month_first) {
        _ if !date.excludes_format => DateOrder::Format,
        _ if date.has_non_date => return None,
        _ if date.has_short_year => {
            return keep_text("the years of these dates have two digits, which is ambiguous");
        }
        (true, true) => return keep_text("no one order of day and month fits all of these dates"),
        (false, false) if date.depends_on_order => {
            return keep_text("these dates are ambiguous, as the day or the month can come first");
        }
        (false, _) => DateOrder::DayFirst,
        (true, false) => DateOrder::MonthFirst,
    };
    let is_plain = order != DateOrder::Format && !date.has_other_spelling;
    let comment = match order {
        _ if is_plain => None,
        DateOrder::DayFirst if date.depends_on_order => Some("Converted to ISO, from day first."),
        DateOrder::MonthFirst if date.depends_on_order => {
            Some("Converted to ISO, from month first.")
        }
        _ => Some("Converted to ISO."),
    };
    let has_time = date.has_time || profile.required_type == Some(ColumnType::Timestamp);
    let column_type = if has_time { ColumnType::Timestamp } else { ColumnType::Date };
    let (conversion, comment) = (Conversion::Date { order, has_time }, comment.map(String::from));
    Some(Decision::Typed { column_type, conversion, is_plain, comment })
}

/// Whether `name`, in any naming convention, has one of the space-separated `words`.
fn has_word(name: &str, words: &str) -> bool {
    let (mut spaced, mut follows_lowercase) = (String::new(), false);
    for character in name.chars() {
        spaced.extend((follows_lowercase && character.is_uppercase()).then_some(' '));
        spaced.push(if character.is_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
        follows_lowercase = character.is_lowercase();
    }
    spaced.split(' ').any(|own| words.split(' ').any(|word| word == own))
}

fn format_cell_count(count: u64) -> String {
    if count == 1 { "1 cell".into() } else { format!("{count} cells") }
}

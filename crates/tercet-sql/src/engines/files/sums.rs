//! `sum`, `total` and `avg` that are exact for decimals.
//!
//! SQLite has no decimal type, and the floats nearest to 0.10 and 0.20 add up to
//! 0.30000000000000004. These functions add such values as integers. They also reject text that is
//! not a number, where SQLite would read `1,234` as 1.

use rusqlite::functions::{Aggregate, Context, FunctionFlags, WindowAggregate};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Error, Result};

/// The number of fixed-point units in 1.
const UNIT: i128 = 100_000_000;
/// Each power of ten by which a decimal becomes an integer, and its ratio to [`UNIT`].
const SCALES: [(f64, i128); 4] = [(1e2, 1_000_000), (1e4, 10_000), (1e6, 100), (1e8, 1)];

#[derive(Clone, Copy)]
enum Function {
    Sum,
    Total,
    Average,
}

/// The values in a group or a window frame.
#[derive(Default)]
struct Accumulator {
    count: i64,
    float_count: i64,
    /// The sum of the integers and decimals, in units of 1 / [`UNIT`].
    fixed_point: i128,
    /// The compensated sum of the other floats.
    float: f64,
    compensation: f64,
    /// The number of positive and of negative infinities.
    infinities: (i64, i64),
}

pub(crate) fn register_decimal_sums(connection: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_window_function("sum", 1, flags, Function::Sum)?;
    connection.create_window_function("total", 1, flags, Function::Total)?;
    connection.create_window_function("avg", 1, flags, Function::Average)
}

/// Returns `number` in fixed-point units, if it is a decimal but for the rounding error of a few
/// operations, such as `price * quantity`.
fn to_fixed_point(number: f64) -> Option<i128> {
    SCALES.iter().find_map(|&(scale, ratio)| {
        let scaled = number * scale;
        let nearest = (scaled + 0.5_f64.copysign(scaled)) as i64;
        let tolerance = (scaled.abs() * 2.0 * f64::EPSILON).min(0.01);
        let is_decimal =
            (scaled - nearest as f64).abs() <= tolerance || nearest as f64 / scale == number;
        (is_decimal && scaled.abs() < 1e15).then(|| i128::from(nearest) * ratio)
    })
}

impl Accumulator {
    /// Adds `value` if `sign` is 1, and removes it if `sign` is -1.
    fn add_value(&mut self, value: ValueRef<'_>, sign: i64) -> Result<()> {
        match value {
            ValueRef::Null => return Ok(()),
            ValueRef::Integer(number) => {
                self.fixed_point += i128::from(number) * i128::from(sign) * UNIT
            }
            ValueRef::Real(number) => self.add_float(number, sign),
            _ => return self.add_value(parse_text(value)?, sign),
        }
        self.count += sign;
        Ok(())
    }

    fn add_float(&mut self, number: f64, sign: i64) {
        self.float_count += sign;
        if let Some(units) = to_fixed_point(number) {
            self.fixed_point += units * i128::from(sign);
        } else if number.is_infinite() {
            *if number > 0.0 { &mut self.infinities.0 } else { &mut self.infinities.1 } += sign;
        } else {
            // Neumaier's summation, as in SQLite.
            let (term, old) = (number * sign as f64, self.float);
            self.float += term;
            let (larger, smaller) = if old.abs() > term.abs() { (old, term) } else { (term, old) };
            self.compensation += (larger - self.float) + smaller;
        }
    }

    fn to_float(&self) -> f64 {
        // Parsing rounds once, where a conversion and a division would round twice.
        let exact = match self.fixed_point.unsigned_abs() < 1 << f64::MANTISSA_DIGITS {
            true => self.fixed_point as f64 / UNIT as f64,
            false => format!("{}e-8", self.fixed_point).parse().unwrap_or(f64::NAN),
        };
        match self.infinities {
            (0, 0) if self.float.is_finite() => exact + self.float + self.compensation,
            (0, 0) => self.float,
            (_, 0) => f64::INFINITY,
            (0, _) => f64::NEG_INFINITY,
            _ => f64::NAN,
        }
    }
}

fn parse_text(value: ValueRef<'_>) -> Result<ValueRef<'static>> {
    let text = value.as_str().unwrap_or("binary").trim();
    let float = || text.parse().ok().filter(|number: &f64| number.is_finite()).map(ValueRef::Real);
    let number = text.parse().ok().map(ValueRef::Integer).or_else(float);
    number.or(text.is_empty().then_some(ValueRef::Null)).ok_or_else(|| {
        let message = "sum(), total() and avg() need numbers, but a value is other text. \
                       describe_schema says why a column is text. Filter or CAST its values.";
        Error::UserFunctionError(message.into())
    })
}

impl Aggregate<Accumulator, Value> for Function {
    fn init(&self, _: &mut Context<'_>) -> Result<Accumulator> {
        Ok(Accumulator::default())
    }

    fn step(&self, context: &mut Context<'_>, accumulator: &mut Accumulator) -> Result<()> {
        accumulator.add_value(context.get_raw(0), 1)
    }

    fn finalize(&self, _: &mut Context<'_>, mut accumulator: Option<Accumulator>) -> Result<Value> {
        self.value(accumulator.as_mut())
    }
}

impl WindowAggregate<Accumulator, Value> for Function {
    fn value(&self, accumulator: Option<&mut Accumulator>) -> Result<Value> {
        Ok(match (self, accumulator.filter(|sum| sum.count > 0)) {
            (Self::Total, None) => Value::Real(0.0),
            (_, None) => Value::Null,
            (Self::Sum, Some(sum)) if sum.float_count == 0 => {
                let overflow = |_| Error::UserFunctionError("integer overflow".into());
                Value::Integer((sum.fixed_point / UNIT).try_into().map_err(overflow)?)
            }
            (Self::Average, Some(sum)) => Value::Real(sum.to_float() / sum.count as f64),
            (_, Some(sum)) => Value::Real(sum.to_float()),
        })
    }

    fn inverse(&self, context: &mut Context<'_>, accumulator: &mut Accumulator) -> Result<()> {
        accumulator.add_value(context.get_raw(0), -1)
    }
}

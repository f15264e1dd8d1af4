//! The mathematical and percentile functions of the `sqlite3` shell.
//!
//! Models expect them, but the bundled SQLite lacks them and its build flags cannot be set here.

use std::f64::consts::PI;

use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Error, Result};

const PURE_FLAGS: FunctionFlags = FunctionFlags::SQLITE_UTF8
    .union(FunctionFlags::SQLITE_DETERMINISTIC)
    .union(FunctionFlags::SQLITE_INNOCUOUS);

/// Maximum number of values that one percentile aggregate buffers.
const MAX_SAMPLES: usize = 20_000_000;

type UnaryFn = fn(f64) -> f64;
type BinaryFn = fn(f64, f64) -> f64;

/// Functions that return an integer argument unchanged.
const ROUNDING_FUNCTIONS: &[(&str, UnaryFn)] =
    &[("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];

const UNARY_FUNCTIONS: &[(&str, UnaryFn)] = &[
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atan", f64::atan),
    ("atanh", f64::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", f64::to_degrees),
    ("exp", f64::exp),
    ("ln", |x| positive_or_nan(x).ln()),
    ("log", |x| positive_or_nan(x).log10()),
    ("log10", |x| positive_or_nan(x).log10()),
    ("log2", |x| positive_or_nan(x).log2()),
    ("radians", f64::to_radians),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
];

const BINARY_FUNCTIONS: &[(&str, BinaryFn)] = &[
    ("atan2", f64::atan2),
    ("log", |base, x| positive_or_nan(x).ln() / positive_or_nan(base.ln())),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

pub(super) fn register_functions(db: &Connection) -> Result<()> {
    db.create_scalar_function("pi", 0, PURE_FLAGS, |_| Ok(PI))?;
    for &(name, round) in ROUNDING_FUNCTIONS {
        db.create_scalar_function(name, 1, PURE_FLAGS, move |context| {
            Ok(match context.get_raw(0) {
                ValueRef::Integer(n) => Value::Integer(n),
                other => Value::Real(round(to_float(other))),
            })
        })?;
    }
    for &(name, f) in UNARY_FUNCTIONS {
        db.create_scalar_function(name, 1, PURE_FLAGS, move |context| {
            Ok(f(to_float(context.get_raw(0))))
        })?;
    }
    for &(name, f) in BINARY_FUNCTIONS {
        db.create_scalar_function(name, 2, PURE_FLAGS, move |context| {
            Ok(f(to_float(context.get_raw(0)), to_float(context.get_raw(1))))
        })?;
    }
    for (name, arity, scale, interpolates) in [
        ("median", 1, 1.0, true),
        ("percentile", 2, 100.0, true),
        ("percentile_cont", 2, 1.0, true),
        ("percentile_disc", 2, 1.0, false),
    ] {
        db.create_aggregate_function(name, arity, PURE_FLAGS, Percentile { scale, interpolates })?;
    }
    Ok(())
}

/// Converts `value` to a float. A non-numeric value becomes NaN, which SQLite returns as NULL.
fn to_float(value: ValueRef<'_>) -> f64 {
    match value {
        ValueRef::Integer(n) => n as f64,
        ValueRef::Real(x) => x,
        _ => {
            let text = value.as_str().ok().filter(|text| text.contains(|c: char| c.is_numeric()));
            text.and_then(|text| text.trim().parse().ok()).unwrap_or(f64::NAN)
        }
    }
}

fn positive_or_nan(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

struct Percentile {
    /// The argument value that selects the maximum: 1 or 100.
    scale: f64,
    interpolates: bool,
}

struct Samples {
    fraction: f64,
    values: Vec<f64>,
}

impl Percentile {
    fn get_fraction(&self, context: &Context<'_>) -> f64 {
        if context.len() == 1 { 0.5 } else { to_float(context.get_raw(1)) / self.scale }
    }
}

impl Aggregate<Samples, Option<f64>> for Percentile {
    fn init(&self, context: &mut Context<'_>) -> Result<Samples> {
        Ok(Samples { fraction: self.get_fraction(context), values: Vec::new() })
    }

    fn step(&self, context: &mut Context<'_>, samples: &mut Samples) -> Result<()> {
        let fail =
            |reason: String| Err(Error::UserFunctionError(format!("a percentile {reason}").into()));
        if !(0.0..=1.0).contains(&samples.fraction)
            || self.get_fraction(context) != samples.fraction
        {
            return fail(format!("needs one second argument from 0 to {}", self.scale));
        }
        match context.get_raw(0) {
            ValueRef::Null => {}
            ValueRef::Text(_) | ValueRef::Blob(_) => return fail("needs numbers".into()),
            _ if samples.values.len() == MAX_SAMPLES => {
                return fail(format!("takes at most {MAX_SAMPLES} values"));
            }
            value => samples.values.push(to_float(value)),
        }
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, samples: Option<Samples>) -> Result<Option<f64>> {
        Ok(samples.and_then(|Samples { fraction, mut values }| {
            let rank = fraction * values.len().checked_sub(1)? as f64;
            let (_, &mut lower, rest) =
                values.select_nth_unstable_by(rank as usize, f64::total_cmp);
            if !self.interpolates || rank.fract() == 0.0 {
                return Some(lower);
            }
            let upper = rest.iter().copied().reduce(f64::min)?;
            Some(lower + (upper - lower) * rank.fract())
        }))
    }
}

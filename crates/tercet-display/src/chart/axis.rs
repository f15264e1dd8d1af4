//! An axis with its own labelled ticks.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use tercet::invisible_chars::is_bidi_control;

/// The approximate width of a character of a label, in pixels.
pub(super) const CHAR_WIDTH: f64 = 7.0;
const MAX_LABEL_CHARS: usize = 28;
const MAX_NUMBER_TICKS: usize = 8;

#[derive(Clone)]
pub(super) struct Axis {
    range: Range<f64>,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// Creates an axis that covers `values`, with ticks at round numbers.
    pub(super) fn from_numbers(values: impl Iterator<Item = f64>) -> Self {
        let (min, max) =
            values.fold((f64::MAX, f64::MIN), |(min, max), value| (min.min(value), max.max(value)));
        let (min, max) = if min > max { (0.0, 1.0) } else { (min, max) };
        // The margin also separates bounds that are equal, or that differ only by rounding.
        let margin = ((max - min) * 0.04).max(max.abs() * 1e-6);
        let margin = if margin < 1e-200 { 1.0 } else { margin };
        let range = if min == 0.0 { min } else { min - margin }..max + margin;
        let positions = RangedCoordf64::from(range.clone()).key_points(MAX_NUMBER_TICKS);
        let step = positions.array_windows().next().map_or(1.0, |[first, second]| second - first);
        let ticks = positions.into_iter().map(|position| (position, format_number(position, step)));
        Self { range, ticks: ticks.collect() }
    }

    /// Creates an axis of `length` pixels with those of `labels` that have room. `margin` extends
    /// it at each end, and `get_size` returns the pixels that a label needs.
    pub(super) fn from_labels(
        labels: &[(f64, String)],
        margin: f64,
        length: f64,
        get_size: impl Fn(&str) -> f64,
    ) -> Self {
        let [first, last] =
            [labels.first(), labels.last()].map(|label| label.map_or(0.0, |label| label.0));
        let margin = if first == last { 0.5 } else { margin };
        let (range, mut ticks) = (first - margin..last + margin, Vec::<(f64, String)>::new());
        let scale = length / (range.end - range.start);
        for (position, label) in labels {
            let label = format_text(label);
            let is_separated = |(previous, text): &(f64, String)| {
                (position - previous) * scale >= (get_size(text) + get_size(&label)) / 2.0
            };
            if ticks.last().is_none_or(is_separated) {
                ticks.push((*position, label));
            }
        }
        Self { range, ticks }
    }

    /// Returns the width in pixels of the longest label.
    pub(super) fn measure_labels(&self) -> u32 {
        self.ticks.iter().map(|(_, label)| measure_text(label) as u32).max().unwrap_or(0)
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let ticks = self.ticks.iter().filter(|_| !hint.weight().allow_light_points());
        ticks.map(|(position, _)| *position).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|(position, _)| position == value);
        tick.map_or_default(|(_, label)| label.clone())
    }
}

/// Returns the approximate width of `text` in pixels. East Asian characters count twice.
pub(super) fn measure_text(text: &str) -> f64 {
    text.chars()
        .map(|character| if character < '\u{2e80}' { CHAR_WIDTH } else { 2.0 * CHAR_WIDTH })
        .sum()
}

/// Shortens `text` for a label, and replaces the characters that XML forbids or that reorder text.
pub(super) fn format_text(text: &str) -> String {
    let mut label = sanitize_text(text.chars().take(MAX_LABEL_CHARS));
    label.extend(text.chars().nth(MAX_LABEL_CHARS).map(|_| '…'));
    label
}

pub(super) fn sanitize_text(characters: impl Iterator<Item = char>) -> String {
    let is_unsafe = |character: char| {
        character.is_control()
            || is_bidi_control(character)
            || matches!(character, '\u{fffe}' | '\u{ffff}')
    };
    characters.map(|character| if is_unsafe(character) { ' ' } else { character }).collect()
}

/// Formats `number` with the precision that ticks at a distance of `step` need.
fn format_number(number: f64, step: f64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) =
        units.into_iter().find(|(unit, _)| step >= unit / 2.0).unwrap_or((1.0, ""));
    let decimals = (-(step / unit).log10() - 1e-6).ceil().max(0.0) as usize;
    match number.abs() {
        magnitude if magnitude < step / 2.0 => "0".into(),
        magnitude if magnitude >= 1e15 || decimals > 9 => format!("{number:.2e}"),
        _ => format!("{:.decimals$}{suffix}", number / unit),
    }
}

//! Lays out a chart and draws it.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::ChartKind;
use super::axis::{Axis, format_text, measure_text, sanitize_text};
use super::data::{ChartData, MAX_SERIES};

const WIDTH: u32 = 640;
const HEIGHT: u32 = 350;
/// The approximate length of the x axis, for choosing its labels.
const PLOT_WIDTH: f64 = 510.0;
const LEGEND_ROW_HEIGHT: u32 = 22;
const LABEL_HEIGHT: f64 = 16.0;
/// Plotters converts a font's size to a smaller one in SVG. This gives 12 px.
const FONT_SIZE: f64 = 15.0;
/// The part of a label's space that its bars fill.
const BAR_FILL: f64 = 0.76;
/// A line with more points than this has no markers.
const MAX_MARKED_POINTS: usize = 40;
/// Colours with enough contrast on both light and dark backgrounds.
const PALETTE: [RGBColor; MAX_SERIES] = [
    RGBColor(0x37, 0x7e, 0xd6),
    RGBColor(0xe0, 0x7b, 0x1f),
    RGBColor(0x1f, 0x9e, 0x78),
    RGBColor(0xd6, 0x4a, 0x6a),
    RGBColor(0x8f, 0x6b, 0xd0),
    RGBColor(0xa8, 0x93, 0x1c),
    RGBColor(0x2b, 0xa3, 0xbd),
    RGBColor(0x85, 0x8c, 0x96),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type DrawResult = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// Returns the SVG document of `data`, with `title` as its accessible name.
pub(super) fn draw_svg(data: &ChartData, title: &str) -> String {
    // Bars are horizontal if their labels would not fit side by side.
    let max_label_width =
        data.labels.iter().map(|(_, label)| measure_text(label) + 10.0).fold(0.0, f64::max);
    let is_horizontal =
        data.kind == ChartKind::Bar && max_label_width * data.labels.len() as f64 > PLOT_WIDTH;
    let plot_height = match is_horizontal {
        true => (data.labels.len() * (14 + 8 * data.series.len())) as u32 + 70,
        false => HEIGHT,
    };
    let legend = lay_out_legend(data);
    let legend_height = legend.last().map_or(0, |(_, (_, y))| *y as u32 + LEGEND_ROW_HEIGHT / 2);
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, (WIDTH, legend_height + plot_height))
            .into_drawing_area();
        let (legend_area, plot_area) = root.split_vertically(legend_height);
        (draw_legend(&legend_area, &legend))
            .and_then(|()| draw_plot(&plot_area, data, is_horizontal))
            .expect("drawing into a string cannot fail");
    }
    // Plotters escapes quotes in text, so only attributes match.
    let svg = svg.replace(r##""#000000""##, r#""currentColor""#);
    let (root_tag, body) = svg.split_once('>').unwrap_or_default();
    let title = sanitize_text(title.chars())
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    format!(
        "{root_tag} role=\"img\" color=\"#24292f\">\n<title>{title}</title>\n\
         <rect class=\"background\" width=\"100%\" height=\"100%\" fill=\"#ffffff\"/>{body}"
    )
}

/// Returns the name and the position of each series in the legend, if there are several.
fn lay_out_legend(data: &ChartData) -> Vec<(String, (i32, i32))> {
    let (mut x, mut y) = (16, LEGEND_ROW_HEIGHT as i32 * 3 / 4);
    let names =
        data.series.iter().filter(|_| data.series.len() > 1).map(|(name, _)| format_text(name));
    let lay_out_name = |name: String| {
        let width = measure_text(&name) as i32 + 32;
        if x + width > WIDTH as i32 {
            (x, y) = (16, y + LEGEND_ROW_HEIGHT as i32);
        }
        x += width;
        (name, (x - width, y))
    };
    names.map(lay_out_name).collect()
}

fn draw_legend(area: &Area<'_>, legend: &[(String, (i32, i32))]) -> DrawResult {
    let style = TextStyle::from(("sans-serif", FONT_SIZE)).pos(Pos::new(HPos::Left, VPos::Center));
    legend.iter().zip(PALETTE).try_for_each(|((name, (x, y)), color)| {
        area.draw(&Rectangle::new([(*x, y - 5), (x + 10, y + 5)], color.filled()))?;
        area.draw_text(name, &style, (x + 16, *y))
    })
}

fn draw_plot(area: &Area<'_>, data: &ChartData, is_horizontal: bool) -> DrawResult {
    let list_points = || data.series.iter().flat_map(|(_, points)| points);
    // Bars and areas show magnitudes, so their axis includes zero.
    let baseline = matches!(data.kind, ChartKind::Bar | ChartKind::Area).then_some(0.0);
    let value_axis = Axis::from_numbers(list_points().filter_map(|point| point.1).chain(baseline));
    let margin = if data.kind == ChartKind::Bar { 0.5 } else { 0.0 };
    let label_axis = match &data.labels[..] {
        [] => Axis::from_numbers(list_points().map(|point| point.0)),
        labels if is_horizontal => {
            let reversed =
                Vec::from_iter(labels.iter().rev().map(|(x, label)| (-x, label.clone())));
            Axis::from_labels(&reversed, margin, f64::from(area.dim_in_pixel().1), |_| LABEL_HEIGHT)
        }
        labels if data.kind == ChartKind::Bar => {
            Axis::from_labels(labels, margin, PLOT_WIDTH, |_| 0.0)
        }
        labels => Axis::from_labels(labels, margin, PLOT_WIDTH, |label| measure_text(label) + 24.0),
    };
    let (mut axes, mut titles) =
        ([label_axis, value_axis], [&data.x_title, &data.y_title].map(|title| format_text(title)));
    if is_horizontal {
        axes.reverse();
        titles.reverse();
    }
    let ([x_axis, y_axis], [x_title, y_title]) = (axes, titles);
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .margin_right(16.max(x_axis.measure_labels() / 2))
        .x_label_area_size(44)
        .y_label_area_size((y_axis.measure_labels() + 36).max(x_axis.measure_labels() / 2))
        .build_cartesian_2d(x_axis, y_axis)?;
    let mut mesh = chart.configure_mesh();
    if is_horizontal {
        mesh.disable_y_mesh();
    } else if data.kind != ChartKind::Scatter {
        mesh.disable_x_mesh();
    }
    (mesh.bold_line_style(BLACK.mix(0.12)).axis_style(BLACK.mix(0.45)))
        .label_style(("sans-serif", FONT_SIZE))
        .x_desc(x_title)
        .y_desc(y_title)
        .draw()?;

    let bar_width = BAR_FILL / data.series.len() as f64;
    for (index, ((_, points), color)) in data.series.iter().zip(PALETTE).enumerate() {
        let skip_gaps = |points: &[(f64, Option<f64>)]| {
            Vec::from_iter(points.iter().filter_map(|(x, y)| Some((*x, (*y)?))))
        };
        match data.kind {
            ChartKind::Bar => {
                let orient = |x: f64, y| if is_horizontal { (y, -x) } else { (x, y) };
                chart.draw_series(skip_gaps(points).into_iter().map(|(x, y)| {
                    let start = x - BAR_FILL / 2.0 + bar_width * index as f64;
                    Rectangle::new(
                        [orient(start, 0.0), orient(start + bar_width, y)],
                        color.filled(),
                    )
                }))?;
            }
            ChartKind::Scatter => {
                let style = color.mix(0.7).filled();
                chart.draw_series(
                    skip_gaps(points).into_iter().map(|point| Circle::new(point, 3, style)),
                )?;
            }
            ChartKind::Line | ChartKind::Area => {
                for run in points.split(|point| point.1.is_none()).map(skip_gaps) {
                    if data.kind == ChartKind::Area {
                        chart.draw_series(AreaSeries::new(run.clone(), 0.0, color.mix(0.22)))?;
                    }
                    let marker_size =
                        if points.len() <= MAX_MARKED_POINTS || run.len() == 1 { 3 } else { 0 };
                    chart.draw_series(
                        LineSeries::new(run, color.filled().stroke_width(2))
                            .point_size(marker_size),
                    )?;
                }
            }
        }
    }
    Ok(())
}

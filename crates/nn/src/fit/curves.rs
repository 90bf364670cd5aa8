//! Draws a run as SVG, with a chart for each score and one for the rate.

use std::io::{self, Write};
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use seafan_graph::{Result, printable};
use seafan_tensor::files::write_atomically;

use super::History;
use super::recorder::Point;

const CHART: (u32, u32) = (720, 280);

/// A longer line is thinned to about so many points.
const MOST_POINTS: usize = 2000;

const PALE: RGBColor = RGBColor(170, 200, 230);
const BLUE: RGBColor = RGBColor(0, 90, 170);
const ORANGE: RGBColor = RGBColor(220, 110, 0);

/// Its label, its colour, and its value at each time.
type Line = (&'static str, RGBColor, Vec<(f64, f64)>);

/// The `points` are of this run's steps. The history has the epochs of those that it resumed too.
pub(super) fn draw(path: &Path, history: &History, points: &[Point]) -> Result<()> {
    let points = || points.iter().step_by(points.len().div_ceil(MOST_POINTS).max(1));
    let epochs = || history.epochs.iter().map(|own| (own.number as f64, own));
    let first =
        history.epochs.first().map(|own| &own.training).or(points().next().map(|own| &own.scores));
    let mut charts: Vec<(&str, Vec<Line>)> = Vec::new();
    for (name, _) in first.into_iter().flat_map(|scores| scores.iter()) {
        let validation =
            epochs().filter_map(|(time, own)| Some((time, own.validation.as_ref()?[name])));
        charts.push((
            name,
            vec![
                ("steps", PALE, points().map(|own| (own.time, own.scores[name])).collect()),
                (
                    "training",
                    BLUE,
                    epochs().map(|(time, own)| (time, own.training[name])).collect(),
                ),
                ("validation", ORANGE, validation.collect()),
            ],
        ));
    }
    let start = points().next().map_or(f64::INFINITY, |own| own.time);
    let earlier = epochs().filter(|(time, _)| *time < start).map(|(time, own)| (time, own.rate));
    charts.push((
        "rate",
        vec![("", BLUE, earlier.chain(points().map(|own| (own.time, own.rate))).collect())],
    ));
    write_atomically(path, |file| {
        let mut text = String::new();
        let page = SVGBackend::with_string(&mut text, (CHART.0, CHART.1 * charts.len() as u32))
            .into_drawing_area();
        page.fill(&WHITE).map_err(io::Error::other)?;
        for (area, (name, lines)) in page.split_evenly((charts.len(), 1)).iter().zip(charts) {
            chart(area, name, lines).map_err(io::Error::other)?;
        }
        page.present().map_err(io::Error::other)?;
        drop(page);
        file.write_all(text.as_bytes())
    })
}

fn chart(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    name: &str,
    mut lines: Vec<Line>,
) -> Result<(), DrawingAreaErrorKind<io::Error>> {
    lines.iter_mut().for_each(|line| line.2.retain(|(_, value)| value.abs() < 1e300));
    lines.retain(|line| !line.2.is_empty());
    let all = || lines.iter().flat_map(|line| &line.2);
    let end = all().map(|own| own.0).fold(1.0, f64::max);
    let [least, greatest] =
        [f64::min, f64::max].map(|pick| all().map(|own| own.1).reduce(pick).unwrap_or(0.0));
    let margin = ((greatest - least) / 20.0).max(greatest.abs() / 1000.0).max(1e-30);
    let mut chart = ChartBuilder::on(area)
        .caption(printable(name), ("sans-serif", 18))
        .margin(12)
        .x_label_area_size(36)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..end, least - margin..greatest + margin)?;
    let label = |value: &f64| match value.abs() {
        0.0 | 1e-2..1e5 => format!("{value:.3}"),
        _ => format!("{value:.2e}"),
    };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .y_labels(6)
        .y_label_formatter(&label)
        .x_desc("epoch")
        .draw()?;
    let has_legend = lines.iter().any(|line| !line.0.is_empty());
    for (label, colour, points) in lines {
        let dots = if colour != PALE && points.len() <= 40 { 3 } else { 0 };
        let line = chart.draw_series(
            LineSeries::new(points, colour.filled().stroke_width(2)).point_size(dots),
        )?;
        line.label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
    }
    if has_legend {
        chart.configure_series_labels().background_style(WHITE.mix(0.8)).draw()?;
    }
    Ok(())
}

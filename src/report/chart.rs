//! Charts, as SVG.

use std::error::Error;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::model::{Invalid, invalid};

const PANEL_WIDTH: u32 = 620;
const PANEL_HEIGHT: u32 = 440;
const LEGEND_WIDTH: u32 = 180;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(153, 153, 153),
    RGBColor(213, 94, 0),
    RGBColor(0, 0, 0),
];

/// Says how a chart draws its series.
#[derive(Clone, Copy, PartialEq)]
pub enum Marks {
    Lines,
    /// Side by side in each group.
    Bars,
    Points,
    /// Lines with no points, for many values.
    Curves,
}

/// One panel of a figure, with its axes' labels and its named series of points.
pub struct Chart {
    marks: Marks,
    x_label: String,
    y_label: String,
    /// If x is not a quantity, these name the groups at x = 0, 1 and so on.
    groups: Vec<String>,
    series: Vec<(String, Vec<(f64, f64)>)>,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type DrawResult = Result<(), Box<dyn Error>>;

/// Draws charts side by side. They must have the same series, since they share one legend.
pub fn svg(title: &str, charts: &[Chart]) -> Result<String, Invalid> {
    let mut text = String::new();
    let width = PANEL_WIDTH * charts.len() as u32;
    let draw = |page: Area| -> DrawResult {
        page.fill(&WHITE)?;
        let (panels, legend) = page.titled(title, (FONT, 22))?.split_horizontally(width);
        for (chart, panel) in charts.iter().zip(panels.split_evenly((1, charts.len()))) {
            chart.draw(&panel)?;
        }
        let names =
            charts.iter().take(1).flat_map(|chart| &chart.series).map(|(name, _)| name.as_str());
        for ((name, colour), y) in names.zip(COLOURS.iter().cycle()).zip((24..).step_by(24)) {
            legend.draw(&Rectangle::new([(0, y), (14, y + 14)], colour.filled()))?;
            legend.draw(&Text::new(name, (22, y), (FONT, 17)))?;
        }
        Ok(page.present()?)
    };
    draw(
        SVGBackend::with_string(&mut text, (width + LEGEND_WIDTH, PANEL_HEIGHT))
            .into_drawing_area(),
    )
    .map_err(|why| invalid!("cannot draw '{title}': {why}"))?;
    Ok(text)
}

/// Returns the range of the values, widened on each side by the fraction `pad` of its length.
fn extent(values: impl Iterator<Item = f64> + Clone, pad: f64) -> Range<f64> {
    let low = values.clone().fold(f64::MAX, f64::min);
    let high = values.fold(f64::MIN, f64::max);
    let (low, high) = if low <= high { (low, high) } else { (0.0, 1.0) };
    let pad = pad * if high > low { high - low } else { 1.0 };
    low - pad..high + pad
}

impl Chart {
    pub fn new(
        marks: Marks,
        [x_label, y_label]: [&str; 2],
        series: impl IntoIterator<Item = (String, Vec<(f64, f64)>)>,
    ) -> Self {
        Self {
            marks,
            x_label: x_label.into(),
            y_label: y_label.into(),
            groups: Vec::new(),
            series: series.into_iter().collect(),
        }
    }

    /// Each series has a value for each group.
    pub fn of_groups(
        marks: Marks,
        labels: [&str; 2],
        groups: impl Iterator<Item = String>,
        series: impl IntoIterator<Item = (String, Vec<f64>)>,
    ) -> Self {
        let numbered =
            |(name, values): (_, Vec<f64>)| (name, (0..).map(f64::from).zip(values).collect());
        Self {
            groups: groups.collect(),
            ..Self::new(marks, labels, series.into_iter().map(numbered))
        }
    }

    fn draw(&self, area: &Area) -> DrawResult {
        let points = self.series.iter().flat_map(|(_, points)| points);
        let bars = self.marks == Marks::Bars;
        let xs = match self.groups.len() {
            0 => extent(points.clone().map(|point| point.0), 0.06),
            groups => -0.5..groups as f64 - 0.5,
        };
        let ys = extent(points.clone().map(|point| point.1).chain(bars.then_some(0.0)), 0.06);
        let groups = self.series.first().map_or(1, |(_, points)| points.len());
        let bar = 0.8 * (xs.end - xs.start) / (groups * self.series.len()) as f64;

        let mut chart = ChartBuilder::on(area)
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(84)
            .build_cartesian_2d(xs, if bars { 0.0..ys.end } else { ys })?;
        let x_text = |&x: &f64| match self.groups.get(x.round() as usize) {
            Some(group) if (x - x.round()).abs() < 1e-9 && x > -0.25 => group.clone(),
            _ if self.groups.is_empty() => format!("{}", x as f32),
            _ => String::new(),
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(225, 225, 225))
            .label_style((FONT, 16))
            .x_label_formatter(&x_text)
            .x_labels(10.max(2 * self.groups.len()))
            .x_desc(&self.x_label)
            .y_desc(&self.y_label)
            .draw()?;

        for (at, ((_, points), colour)) in
            self.series.iter().zip(COLOURS.iter().cycle()).enumerate()
        {
            let points = points.iter().copied();
            let ink = colour.filled();
            let left = bar * (at as f64 - self.series.len() as f64 / 2.0);
            let column = |(x, y)| Rectangle::new([(x + left, 0.0), (x + left + bar, y)], ink);
            match self.marks {
                Marks::Bars => chart.draw_series(points.map(column))?,
                Marks::Points => {
                    chart.draw_series(points.map(|point| Circle::new(point, 7, ink)))?
                }
                Marks::Curves => chart.draw_series(LineSeries::new(points, ink.stroke_width(2)))?,
                Marks::Lines => {
                    chart.draw_series(LineSeries::new(points, ink.stroke_width(2)).point_size(3))?
                }
            };
        }
        Ok(())
    }
}

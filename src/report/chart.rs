//! Charts, as SVG.

use std::error::Error;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::model::{Invalid, invalid};

const PANEL: (u32, u32) = (620, 440);
const LEGEND_WIDTH: u32 = 150;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 8] = [
    RGBColor(153, 153, 153),
    RGBColor(86, 180, 233),
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(0, 0, 0),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Marks {
    Lines,
    /// Side by side, around each of the first series' evenly spaced x values.
    Bars,
    Points,
}

pub struct Chart<'a> {
    pub marks: Marks,
    pub x_label: &'a str,
    pub y_label: &'a str,
    pub series: Vec<(&'a str, Vec<(f64, f64)>)>,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

/// Charts of the same series, in a row, with one legend.
pub fn svg(title: &str, charts: &[Chart]) -> Result<String, Invalid> {
    let mut text = String::new();
    let width = PANEL.0 * charts.len() as u32;
    let draw = |page: Area| -> Drawn {
        page.fill(&WHITE)?;
        let (panels, legend) = page.titled(title, (FONT, 22))?.split_horizontally(width);
        for (chart, panel) in charts.iter().zip(panels.split_evenly((1, charts.len()))) {
            chart.draw(&panel)?;
        }
        let names = charts.iter().take(1).flat_map(|chart| &chart.series).map(|series| series.0);
        for ((name, colour), y) in names.zip(COLOURS.iter().cycle()).zip((24..).step_by(24)) {
            legend.draw(&Rectangle::new([(0, y), (14, y + 14)], colour.filled()))?;
            legend.draw(&Text::new(name, (22, y), (FONT, 17)))?;
        }
        Ok(page.present()?)
    };
    draw(SVGBackend::with_string(&mut text, (width + LEGEND_WIDTH, PANEL.1)).into_drawing_area())
        .map_err(|why| invalid!("cannot draw '{title}': {why}"))?;
    Ok(text)
}

/// From the least to the greatest, and `pad` of that more on each side.
fn extent(values: impl Iterator<Item = f64> + Clone, pad: f64) -> Range<f64> {
    let (low, high) = (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max));
    let pad = pad * if high > low { high - low } else { 1.0 };
    low - pad..high + pad
}

impl Chart<'_> {
    fn draw(&self, area: &Area) -> Drawn {
        let points = self.series.iter().flat_map(|series| &series.1);
        let bars = self.marks == Marks::Bars;
        let xs = extent(points.clone().map(|point| point.0), if bars { 0.25 } else { 0.06 });
        let ys = extent(points.clone().map(|point| point.1).chain(bars.then_some(0.0)), 0.06);
        let groups = self.series.first().map_or(1, |series| series.1.len());
        let bar = 0.8 * (xs.end - xs.start) / (groups * self.series.len()) as f64;

        let mut chart = ChartBuilder::on(area)
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(60)
            .build_cartesian_2d(xs, if bars { 0.0..ys.end } else { ys })?;
        let has_data = |x: f64| points.clone().any(|point| (point.0 - x).abs() < 1e-9);
        let x_text = |&x: &f64| match self.marks == Marks::Points || has_data(x) {
            true => format!("{}", x as f32),
            false => String::new(),
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(225, 225, 225))
            .label_style((FONT, 16))
            .x_label_formatter(&x_text)
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .draw()?;

        for (at, ((_, points), colour)) in
            self.series.iter().zip(COLOURS.iter().cycle()).enumerate()
        {
            let (points, ink) = (points.iter().copied(), colour.filled());
            let left = bar * (at as f64 - self.series.len() as f64 / 2.0);
            let column = |(x, y)| Rectangle::new([(x + left, 0.0), (x + left + bar, y)], ink);
            match self.marks {
                Marks::Bars => chart.draw_series(points.map(column))?,
                Marks::Points => {
                    chart.draw_series(points.map(|point| Circle::new(point, 7, ink)))?
                }
                Marks::Lines => {
                    chart.draw_series(LineSeries::new(points, ink.stroke_width(2)).point_size(3))?
                }
            };
        }
        Ok(())
    }
}

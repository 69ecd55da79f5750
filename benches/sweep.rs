//! The cost of a hit against the number of sites. It prints a table, and draws it as an SVG.
//!
//! `cargo bench --bench sweep -- docs/hit-cost.svg`

mod support;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use support::timing::{Side, in_turn, median, repeated};
use support::workload::Workload;
use support::{baselines, ours};

type Build = for<'a> fn(&'a Workload) -> Side<'a>;

/// Colours that stay apart for colour-blind readers.
const SIDES: [(&str, RGBColor, Build); 4] = [
    ("icpatch", RGBColor(0, 114, 178), |w| repeated(w.loads(), ours::standard(w))),
    ("inline data cache", RGBColor(213, 94, 0), |w| repeated(w.loads(), baselines::data_cache(w))),
    ("icpatch's cells", RGBColor(0, 158, 115), |w| {
        repeated(w.loads(), support::cells::inline_cells(w))
    }),
    ("unchecked load", RGBColor(90, 90, 90), |w| repeated(w.loads(), baselines::unchecked(w))),
];

fn main() -> Result<()> {
    let path: Option<String> = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    let path: String =
        path.unwrap_or_else(|| format!("{}/hit-cost.svg", env!("CARGO_TARGET_TMPDIR")));
    let canvas = SVGBackend::new(&path, (960, 400)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let (left, right) = canvas.split_horizontally(480);
    panel(&left, "Monomorphic sites", Workload::sum, &SIDES)?;
    panel(&right, "The mix, receivers varying", Workload::mix, &SIDES[..3])?;
    canvas.present()?;
    println!("wrote {path}");
    Ok(())
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    workload: fn(usize) -> Workload,
    sides: &[(&str, RGBColor, Build)],
) -> Result<()> {
    println!(
        "{title}: sites, then ns for {:?}",
        sides.iter().map(|side| side.0).collect::<Vec<_>>()
    );
    let measure = |power: u32| {
        let workload: Workload = workload(1 << power);
        let mut built: Vec<Side<'_>> = sides.iter().map(|(.., build)| build(&workload)).collect();
        let costs: Vec<f64> =
            in_turn(15, &mut built).iter().map(|samples| median(samples)).collect();
        println!("{:>6} {costs:6.2?}", 1 << power);
        (power, costs)
    };
    let rows: Vec<(u32, Vec<f64>)> = (4..=16).map(measure).collect();
    let highest: f64 = rows.iter().flat_map(|(_, costs)| costs).fold(0.0, |a, &b| b.max(a));

    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 18))
        .margin(24)
        .x_label_area_size(40)
        .y_label_area_size(48)
        .build_cartesian_2d(4u32..16, 0.0..highest * 1.1)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.08))
        .x_labels(7)
        .x_label_formatter(&|power| (1u32 << power).to_string())
        .x_desc("sites")
        .y_desc("ns per load")
        .draw()?;
    for (at, &(name, colour, _)) in sides.iter().enumerate() {
        let style: ShapeStyle = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(
                rows.iter().map(|(power, costs)| (*power, costs[at])),
                style,
            ))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE)
        .draw()?;
    Ok(())
}
